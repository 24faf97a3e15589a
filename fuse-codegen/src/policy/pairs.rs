//! Folds over pairs: a thread takes several rows, so that each item that it loads serves them all.

use super::budget::{floor_power, span_for};
use super::gpu::WARP;
use super::rows::Order;
use super::{Context, LONGEST_CHAIN, SHORT_PAIRWISE_ROW};
use crate::Schedule;
use crate::demand::Stream;

pub fn schedule(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    if demand.loop_bytes > 0 {
        return looping(context, base);
    }
    let (pairs, Order { vector, lanes, span }) = (&tuning.pairs, order(context));
    let spare = (demand.points().div_ceil(span) * lanes).div_ceil(pairs.busy_threads);
    let rows = context.repeats_in_long_tile(vector, spare.min(demand.rows).min(tuning.max_rows_per_thread));
    let code = if vector == pairs.fast_math_vector {
        tuning.long_tile_instructions
    } else {
        tuning.tile_instructions
    };
    let wanted = context.repeats_within(code, rows * vector, (span / (lanes * vector)).min(pairs.unroll));
    let (unroll, spacing) = (context.affordable(vector, wanted), spacing(context, lanes));
    Schedule {
        threads: threads(context, lanes * spacing),
        lanes,
        spacing,
        vector,
        rows,
        unroll,
        span,
        ..base
    }
}

/// Each pair runs a loop. A pass of it loads for each row and for each item, so a thread takes a square of pairs.
fn looping(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    let (pairs, side) = (&tuning.pairs, tuning.pairs.loop_side);
    let Order { vector, lanes, span } = if demand.exact {
        let lanes = floor_power(demand.len / side).min(tuning.block_threads / side);
        let parts = side * pairs.loop_busy_threads / (demand.rows * lanes);
        Order { vector: 1, lanes, span: span_for(demand.len, parts, side * lanes).min(demand.len) }
    } else {
        order(context)
    };
    let spacing = spacing(context, lanes);
    let by_state = pairs.loop_state_bytes / demand.loop_bytes / vector;
    let vectors = context.repeats_within(pairs.loop_tile_instructions, vector, by_state);
    let spare = (demand.points().div_ceil(span) * lanes).div_ceil(pairs.loop_busy_threads);
    let rows = floor_power(spare.min(demand.rows / spacing).min(vectors).min(side));
    let unroll = floor_power((vectors / rows).min(span / (lanes * vector)).min(side));
    Schedule {
        threads: threads(context, lanes * spacing),
        lanes,
        spacing,
        vector,
        rows,
        unroll,
        span,
        ..base
    }
}

/// Where each item is in a sector of its own, a warp takes a few rows side by side, so that a load touches fewer sectors.
pub fn spacing(context: &Context<'_>, lanes: usize) -> usize {
    let &Context { gpu, tuning, demand, .. } = context;
    let is_apart = |stream: &Stream<'_>| {
        stream.row_stride == 0 && stream.item_stride.unsigned_abs() as usize * stream.size >= gpu.sector_bytes
    };
    let gains = demand.loop_bytes > 0 || demand.stage.pairwise && demand.streams.iter().any(is_apart);
    let room = context.threads.unwrap_or(tuning.block_threads) / lanes;
    let rows = floor_power(tuning.pairs.loop_side.min(demand.rows).min(room));
    if gains && demand.commutes && lanes > 1 { rows } else { 1 }
}

fn threads(context: &Context<'_>, least: usize) -> usize {
    let useful = least * context.demand.rows.next_power_of_two();
    context.threads.unwrap_or(useful.clamp(WARP, context.tuning.pairs.block_threads).max(least))
}

/// Unless the fold is exact, its order ignores the number of rows.
fn order(context: &Context<'_>) -> Order {
    let &Context { tuning, demand, .. } = context;
    let (pairs, len, flat) = (&tuning.pairs, demand.len, demand.is_flat());
    if demand.exact && demand.rows >= pairs.exact_min_rows {
        let wanted = pairs.exact_threads.div_ceil(demand.rows).next_power_of_two();
        return Order {
            vector: 1,
            lanes: wanted.min(WARP).min(floor_power(len / pairs.items_per_lane)),
            span: len,
        };
    }
    if len <= SHORT_PAIRWISE_ROW && flat {
        // Each lane has one vector, so the lanes' trees join into one balanced tree.
        let lanes = len.div_ceil(pairs.vector).next_power_of_two();
        return Order { vector: len.next_power_of_two().min(pairs.vector), lanes, span: len };
    }
    let within_a_warp = floor_power(len / pairs.warp_items_per_lane).min(WARP);
    let lanes = within_a_warp.max((len / pairs.items_per_lane).next_power_of_two()).min(tuning.block_threads);
    let vector = match (flat && len >= pairs.vector_min_len, demand.plan.fast_math) {
        (true, false) => pairs.vector,
        (true, true) if len > lanes * LONGEST_CHAIN => pairs.fast_math_vector,
        _ => 1,
    };
    let parts = len.div_ceil(pairs.max_part_items).min(tuning.full_grid_blocks);
    Order { vector, lanes, span: span_for(len, parts, lanes * vector).min(len) }
}
