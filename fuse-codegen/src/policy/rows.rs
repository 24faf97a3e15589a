//! Stages whose rows run along memory: a team's threads take neighbouring vectors.
//!
//! The vector, the team's size and the span fix the order of a fold's additions, so [`order`] takes them from the
//! row's length alone. The rest of the schedule follows the batch: how many vectors a thread loads at once, how
//! many rows a thread takes, and the size of a block. A row is *held* if it stays in registers between sweeps.

use gpu_fuse_core::plan::{LONGEST_BLOCK_ROW, LONGEST_HELD_ROW, LONGEST_TREE_ROW, Plan, Role};

use super::budget::{floor_power, halves, span_for};
use super::demand::Demand;
use super::gpu::{PORTABLE_CLUSTER, REGISTER_BYTES, WARP};
use super::{Context, LONGEST_CHAIN, full_vector, overloads, pairs, side_by_side};
use crate::{Home, Schedule, Stores};

/// The three figures of a [`Schedule`] that fix the order of a fold's additions.
pub struct Order {
    pub vector: usize,
    pub team_size: usize,
    pub span: usize,
}

pub fn schedule(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    let (held, order) = (is_held(demand), order_for_batch(context));
    let streams = !(held || demand.across || context.was_held || demand.stage.one_tree);
    let Order { vector, team_size, span } = if streams { context.spread(order) } else { order };
    let (whole_rows, unroll) =
        (span == demand.len, unroll(context, vector, span.div_ceil(team_size * vector)));
    let lies_across = (demand.lies_in_columns() || demand.has_transposed_stream())
        && !held
        && !demand.across
        && demand.commutes;
    let wanted_threads = match held {
        _ if context.is_small() || whole_rows && context.has_few_teams(team_size) => {
            tuning.rows.small_stage_threads
        }
        false if lies_across => threads_abreast(base.threads, team_size),
        true if span < demand.len => team_size,
        true if team_size > WARP => tuning.rows.holding_threads,
        _ => base.threads,
    };
    let spacing = if demand.scans || demand.across || span < demand.len {
        1
    } else {
        pairs::spacing(context, team_size)
    };
    let useful_threads = wanted_threads.min((team_size * demand.rows).next_power_of_two());
    let threads = context.threads.unwrap_or(useful_threads.max(team_size * spacing).max(WARP));
    let mut schedule = Schedule { threads, team_size, spacing, vector, unroll, span, ..base };
    if lies_across {
        schedule = abreast(context, schedule);
    } else if wants_loads_in_flight(context) && !demand.across && whole_rows {
        schedule.rows = rows_per_thread(context, &schedule).min(floor_power(demand.rows));
    }
    if context.is_large() && gains_by_rotating(context, &schedule) {
        schedule.stores = Stores::Rotated;
    }
    schedule
}

/// For rows that lie across memory: neighbouring threads take neighbouring rows, which coalesces their loads and keeps the order.
pub fn abreast(context: &Context<'_>, schedule: Schedule) -> Schedule {
    let Schedule { team_size, vector, unroll, .. } = schedule;
    let rows = context.repeats_in_long_tile(vector, context.row_vector().min(context.rows_in_flight(vector)));
    Schedule {
        spacing: if team_size == 1 { 1 } else { schedule.teams().min(WARP) },
        rows,
        row_order: side_by_side(rows),
        unroll: context.affordable(vector * rows, unroll),
        ..schedule
    }
}

/// The block that suits those, in place of one of `usual` threads. It takes two teams to read whole sectors.
pub fn threads_abreast(usual: usize, team_size: usize) -> usize {
    usual.max(2 * team_size)
}

fn wants_loads_in_flight(context: &Context<'_>) -> bool {
    context.is_large()
        || context.beside_sorting && context.demand.points() >= context.tuning.sortings.large_neighbour_points
}

fn is_held(demand: &Demand<'_>) -> bool {
    demand.stage.sweeps() > 1 || demand.scans
}

/// The order that a row of this length has in any batch.
pub fn order(context: &Context<'_>, held: bool) -> Order {
    let (tuning, rows, len) = (context.tuning, &context.tuning.rows, context.demand.len);
    let vector = vector(context, held);
    let (vectors, threads) = (len.div_ceil(vector), tuning.block_threads);
    let (team_size, span) = if len <= LONGEST_TREE_ROW {
        (vectors.next_power_of_two(), len)
    } else if len <= LONGEST_BLOCK_ROW {
        let wanted = len.div_ceil(rows.items_per_thread).next_power_of_two();
        let most = if held { LONGEST_BLOCK_ROW / tuning.held_items } else { threads };
        (wanted.max(rows.min_team_size.min(floor_power(vectors))).min(most), len)
    } else if held {
        // Each block of a cluster holds one part.
        let items = rows.cluster_items_per_thread;
        // Of several results, one is mostly a total over the rows, as a loss is, and these blocks must hold its stage's
        // teams. The stages follow the batch, so they must not decide this.
        let fewest =
            if has_several_results(context.demand.plan) { threads } else { rows.cluster_min_threads };
        let team_size = len.div_ceil(PORTABLE_CLUSTER * items).next_power_of_two().max(fewest);
        (team_size, span_for(len, len.div_ceil(team_size * items).next_power_of_two(), vector))
    } else {
        let least = if len > rows.long_len { rows.min_long_part_items } else { rows.min_part_items };
        let for_speed = (len / least).min(tuning.wave_blocks).max(len / (rows.part_growth * least));
        let for_one_chain = vectors / (threads * LONGEST_CHAIN);
        let parts = for_speed.min(tuning.full_grid_blocks).max(for_one_chain).min(rows.max_parts);
        (threads, span_for(len, parts, rows.part_step_vectors * threads * vector))
    };
    let team_size =
        if vector == 1 { team_for_singles(context, held).unwrap_or(team_size) } else { team_size };
    Order { vector, team_size, span }
}

/// Whether the program has several outputs, or has one and assigns.
fn has_several_results(plan: &Plan) -> bool {
    let effects = plan.stages.iter().flat_map(|stage| &stage.steps).filter(|step| step.action.is_effect());
    let mut written = effects.filter_map(|step| step.action.access());
    let assigns = written.any(|access| matches!(plan.buffers[access.buffer].role, Role::Input(_)));
    plan.outputs.len() + usize::from(assigns) > 1
}

/// The items of a vector. Rows that it does not divide start at every alignment. That costs a short
/// vector's load little, but a row that is held or stored is then best taken one element at a time.
fn vector(context: &Context<'_>, held: bool) -> usize {
    let (demand, rows) = (context.demand, &context.tuning.rows);
    if !demand.keeps_flat_order() {
        return context.free_vector();
    }
    let full =
        if demand.stage.fixed_order { full_vector(context.main_size) } else { context.widest_vector() };
    let short = full.min(rows.short_vector);
    let may_be_ragged = demand.len >= rows.min_ragged_len && !held && !demand.stores_items();
    match demand.len {
        len if len > LONGEST_HELD_ROW || len.is_multiple_of(full) => full,
        len if may_be_ragged || len.is_multiple_of(short) => short,
        _ => 1,
    }
}

/// The team's size for a row that goes one element at a time, where it is better off with fewer than usual.
fn team_for_singles(context: &Context<'_>, held: bool) -> Option<usize> {
    let (demand, rows) = (context.demand, &context.tuning.rows);
    if held {
        let is_long = (rows.full_threads_above_len + 1..=LONGEST_BLOCK_ROW).contains(&demand.len);
        let gains = is_long && context.main_size < REGISTER_BYTES && !demand.scans;
        gains.then(|| demand.len.div_ceil(context.tuning.held_items).next_power_of_two())
    } else {
        let is_short = (LONGEST_TREE_ROW + 1..=rows.small_team_max_len).contains(&demand.len);
        (is_short && !demand.stores_items()).then_some(rows.small_team)
    }
}

/// The order for this batch. It departs from [`order`] only where that changes no promised bit.
fn order_for_batch(context: &Context<'_>) -> Order {
    let &Context { tuning, demand, .. } = context;
    let (rows, len, flat) = (&tuning.rows, demand.len, demand.keeps_flat_order());
    if demand.stage.one_tree {
        // Each thread has one vector, so the threads' trees join into one balanced tree.
        let vector = len.div_ceil(WARP).next_power_of_two().clamp(rows.short_vector, LONGEST_TREE_ROW);
        let vector = halves(vector, 1).find(|&vector| context.moves_whole(vector, [].iter())).unwrap_or(1);
        return Order { vector, team_size: len.div_ceil(vector).next_power_of_two(), span: len };
    }
    if let Some(order) = context.order_for_trees() {
        return order;
    }
    let held = is_held(demand) || context.was_held && demand.stage.fixed_order;
    if let Some(order) = context.order_for_whole_vectors().filter(|_| !held && !demand.across) {
        return order;
    }
    let usual @ Order { vector, team_size, span } = order(context, held);
    let any_order = demand.exact || !demand.stage.fixed_order && !demand.scans;
    let streams = !is_held(demand) && !demand.across;
    let short_and_many = len <= LONGEST_TREE_ROW && flat && !context.is_small() && !demand.scans;
    let long_and_few = len > LONGEST_BLOCK_ROW && demand.points() <= rows.few_rows_max_points;
    if short_and_many && (demand.lies_in_columns() || vector < rows.short_vector && !demand.stores_items()) {
        // The L1 cache can serve each thread a short row of its own, and the tree is the same.
        Order { vector: len.next_power_of_two(), team_size: 1, span: len }
    } else if any_order && streams && !held && long_and_few {
        Order { span: rows.min_long_part_items, ..usual }
    } else if any_order && streams && !held && span == len && overloads(tuning, demand, len) {
        Order { vector, team_size: tuning.block_threads, span: tuning.block_threads * vector }
    } else if demand.exact && streams && span == len && demand.rows >= rows.warp_team_min_rows {
        Order { team_size: team_size.min(WARP), ..usual }
    } else if any_order && demand.rows == 1 && span == len {
        // No other row needs the rest of the block.
        let block = if context.alone { tuning.wide_block_threads } else { tuning.block_threads };
        let useful = len.div_ceil(vector).next_power_of_two().min(context.threads.unwrap_or(block));
        Order { team_size: team_size.max(useful), ..usual }
    } else if demand.exact && held && !demand.scans && span == len && !context.is_large() {
        // Each sweep waits for the last, so while the GPU has room, a thread takes as few items as it can.
        let room = floor_power(tuning.wave_blocks * tuning.block_threads / demand.rows);
        let useful = len.div_ceil(vector).next_power_of_two().min(tuning.block_threads);
        Order { team_size: team_size.max(useful.min(room)), ..usual }
    } else if !flat && !held && len > rows.long_len {
        let for_one_chain = len / (tuning.block_threads * vector * LONGEST_CHAIN);
        let parts = (rows.strided_blocks / demand.rows).max(for_one_chain).min(rows.max_parts);
        Order { span: span_for(len, parts, rows.min_long_part_items).min(len), ..usual }
    } else {
        usual
    }
}

/// How many of the `rounds` vectors that a thread has in its part it loads at once.
fn unroll(context: &Context<'_>, vector: usize, rounds: usize) -> usize {
    let &Context { tuning, demand, .. } = context;
    let (rows, fits_a_block) = (&tuning.rows, demand.len <= LONGEST_BLOCK_ROW);
    let medium = !context.is_large() && !fits_a_block && !demand.stores_items();
    let fills_deep_tile =
        rounds > rows.deep_unroll || rounds == rows.deep_unroll && demand.work > rows.trivial_instructions;
    if is_held(demand) || demand.across {
        context.held_vectors(rounds)
    } else if medium && fills_deep_tile {
        context.repeats_in_long_tile(vector, rows.deep_unroll)
    } else if context.is_small() && rounds <= rows.unroll && vector > 1 {
        // A second trip to memory would be much of a small stage's time.
        context.repeats_in_long_tile(vector, rounds.next_power_of_two())
    } else if demand.adds && rounds >= rows.min_histogram_unroll {
        context.affordable(vector, rounds.min(rows.unroll)).max(rows.min_histogram_unroll)
    } else {
        let narrow = vector * demand.element_size() <= rows.narrow_vector_bytes && fits_a_block;
        let most = match vector {
            1 => tuning.items_per_thread,
            _ if narrow => rows.deep_unroll,
            _ => rows.unroll,
        };
        context.affordable(vector, rounds.next_power_of_two().min(most))
    }
}

/// How many rows a thread of a large stage takes: to share loads among them, or to have enough in flight.
fn rows_per_thread(context: &Context<'_>, schedule: &Schedule) -> usize {
    let &Context { tuning, demand, .. } = context;
    let (rows, items) = (&tuning.rows, schedule.unroll * schedule.vector);
    if !is_held(demand) && demand.streams.iter().any(|stream| stream.row_stride == 0) {
        return context.repeats_in_long_tile(items, context.gathering(items, rows.rows_sharing_a_load));
    }
    let small_team =
        schedule.vector == 1 && schedule.team_size < rows.min_team_size && demand.len > LONGEST_TREE_ROW;
    let wanted = if small_team { rows.small_team_items } else { tuning.items_per_thread };
    context.affordable(items, (wanted / items).min(tuning.max_rows_per_thread))
}

/// Whether a block's one team stores single elements of a held row that may start anywhere in a sector, and
/// any thread may hold any item. Its threads can then shift along the row until each warp's stores start a sector.
fn gains_by_rotating(context: &Context<'_>, schedule: &Schedule) -> bool {
    let demand = context.demand;
    let mut effects = demand.stage.steps.iter().filter(|step| step.per_item && step.action.is_effect());
    let plain =
        effects.all(|step| step.action.access().is_some_and(|access| access.position.dynamic.is_none()));
    let dense =
        demand.streams.iter().find(|stream| stream.stores).is_some_and(|stream| stream.item_stride == 1);
    let one_team = schedule.warps() > 1 && schedule.teams() == 1 && schedule.rows == 1;
    let held = schedule.home == Home::Row && !demand.across && !demand.scans && demand.commutes;
    let single = schedule.vector == 1 && demand.is_flat();
    plain && dense && one_team && held && single && demand.state_bytes <= context.tuning.small_state_bytes
}
