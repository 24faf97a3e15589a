//! Folds over pairs: a thread takes several rows, so that each item that it loads serves them all.

use super::budget::{floor_power, span_for};
use super::demand::Stream;
use super::gpu::{REGISTER_BYTES, WARP};
use super::rows::{self, Order};
use super::{Context, LONGEST_CHAIN, SHORT_PAIRWISE_ROW, side_by_side};
use crate::Schedule;

pub fn schedule(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    if demand.loop_bytes > 0 {
        return looping(context, base);
    }
    if let Some(schedule) = in_groups(context, base) {
        return schedule;
    }
    let (pairs, Order { vector, team_size, span }) = (&tuning.pairs, context.spread(order(context)));
    // One array may have all the pairs, as the transposed matrix of a product with a vector does.
    if demand.lies_in_columns() && demand.commutes {
        let threads = context.threads.unwrap_or(rows::threads_abreast(base.threads, team_size));
        let unroll = (span / (team_size * vector)).min(pairs.unroll);
        return rows::abreast(context, Schedule { threads, team_size, vector, unroll, span, ..base });
    }
    let spare = (demand.points().div_ceil(span) * team_size).div_ceil(pairs.busy_threads);
    let rows = context.repeats_in_long_tile(vector, spare.min(demand.rows).min(tuning.max_rows_per_thread));
    let code = if vector == pairs.fast_math_vector {
        tuning.long_tile_instructions
    } else {
        tuning.tile_instructions
    };
    let wanted = context.repeats_within(code, rows * vector, (span / (team_size * vector)).min(pairs.unroll));
    let (unroll, spacing) =
        (context.affordable(vector, context.gathering(rows * vector, wanted)), spacing(context, team_size));
    let threads = threads(context, team_size * spacing);
    Schedule { threads, team_size, spacing, vector, rows, unroll, span, ..base }
}

/// Many short rows, of which neighbours have the same items, as where a top-k takes pairs chunk by chunk. A thread has
/// several neighbours to itself, so a warp loads each item once.
fn in_groups(context: &Context<'_>, base: Schedule) -> Option<Schedule> {
    let &Context { tuning, demand, .. } = context;
    let [_, .., neighbours] = demand.stage.rows[..] else { return None };
    let are_shared = demand.streams.iter().all(|stream| stream.row_stride == 0);
    let spare = demand.rows / tuning.pairs.busy_threads;
    if !demand.exact || !are_shared || demand.gathers > 0 || spare == 0 || neighbours < WARP {
        return None;
    }
    let most = spare.min(tuning.max_rows_per_thread).min(1 << neighbours.trailing_zeros());
    let rows = context.repeats_in_tile(1, most);
    let unroll =
        context.repeats_in_tile(rows, tuning.pairs.unroll.min(context.loads_in_flight(1)).min(demand.len));
    Some(Schedule { threads: threads(context, 1), rows, unroll, row_order: side_by_side(rows), ..base })
}

/// Each pair runs a loop. A pass of it loads for each row and for each item, so a thread takes a square of pairs.
fn looping(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    let (pairs, side) = (&tuning.pairs, tuning.pairs.loop_side);
    let Order { vector, team_size, span } = if demand.exact {
        let team_size = floor_power(demand.len / side).min(tuning.block_threads / side);
        let parts = side * pairs.loop_busy_threads / (demand.rows * team_size);
        Order { vector: 1, team_size, span: span_for(demand.len, parts, side * team_size).min(demand.len) }
    } else {
        order(context)
    };
    let spacing = spacing(context, team_size);
    let by_state = pairs.loop_state_bytes / demand.loop_bytes / vector;
    let vectors = context.repeats_within(pairs.loop_tile_instructions, vector, by_state);
    let spare = (demand.points().div_ceil(span) * team_size).div_ceil(pairs.loop_busy_threads);
    let rows = floor_power(spare.min(demand.rows / spacing).min(vectors).min(side));
    let unroll = floor_power((vectors / rows).min(span / (team_size * vector)).min(side));
    let threads = threads(context, team_size * spacing);
    Schedule { threads, team_size, spacing, vector, rows, unroll, span, ..base }
}

/// Where each item is in a sector of its own, a warp takes a few rows side by side, so that a load touches fewer sectors.
pub fn spacing(context: &Context<'_>, team_size: usize) -> usize {
    let &Context { gpu, tuning, demand, .. } = context;
    let is_apart = |stream: &Stream<'_>| {
        stream.row_stride == 0 && stream.item_stride.unsigned_abs() as usize * stream.size >= gpu.sector_bytes
    };
    let gains = demand.loop_bytes > 0 || demand.stage.pairwise && demand.streams.iter().any(is_apart);
    let room = context.threads.unwrap_or(tuning.block_threads) / team_size;
    let rows = floor_power(tuning.pairs.loop_side.min(demand.rows).min(room));
    if gains && demand.commutes && team_size > 1 { rows } else { 1 }
}

fn threads(context: &Context<'_>, least: usize) -> usize {
    let useful = least * context.demand.rows.next_power_of_two();
    context.threads.unwrap_or(useful.clamp(WARP, context.tuning.pairs.block_threads).max(least))
}

/// Unless the fold is exact, its order ignores the number of rows.
fn order(context: &Context<'_>) -> Order {
    let &Context { tuning, demand, .. } = context;
    let (pairs, len, flat) = (&tuning.pairs, demand.len, demand.keeps_flat_order());
    if demand.exact && demand.rows >= pairs.exact_min_rows {
        let wanted = pairs.exact_threads.div_ceil(demand.rows).next_power_of_two();
        return Order {
            vector: 1,
            team_size: wanted.min(WARP).min(floor_power(len / pairs.items_per_thread)),
            span: len,
        };
    }
    if len <= SHORT_PAIRWISE_ROW && flat {
        // Each thread has one vector, so the threads' trees join into one balanced tree.
        let team_size = len.div_ceil(pairs.vector).next_power_of_two();
        return Order { vector: len.next_power_of_two().min(pairs.vector), team_size, span: len };
    }
    let within_a_warp = floor_power(len / pairs.warp_items_per_lane).min(WARP);
    let team_size =
        within_a_warp.max((len / pairs.items_per_thread).next_power_of_two()).min(tuning.block_threads);
    let vector = match (flat && len >= pairs.vector_min_len, demand.plan.fast_math) {
        (true, _) if context.main_size < REGISTER_BYTES => pairs.narrow_vector,
        (true, false) => pairs.vector,
        (true, true) if len > team_size * LONGEST_CHAIN => pairs.fast_math_vector,
        _ => 1,
    };
    let parts = len.div_ceil(pairs.max_part_items).min(tuning.full_grid_blocks);
    Order { vector, team_size, span: span_for(len, parts, team_size * vector).min(len) }
}
