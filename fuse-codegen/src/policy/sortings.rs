//! Stages that sort, select or partition. Each team has one tile, with a power of two of items for each thread.

use gpu_fuse_core::plan::{Action, DIGIT_BITS, LONGEST_BLOCK_ROW, LONGEST_TREE_ROW, Sorting, Stage, Step};

use super::budget::span_for;
use super::gpu::{PORTABLE_CLUSTER, WARP};
use super::{Context, Policy, full_vector, rows, tiles};
use crate::{Home, Schedule, Split, Stores, schedule};

/// The bins of each of the two histograms of a selection in a cluster.
const CLUSTER_BINS: usize = 2048;

/// `None` for a stage that has nothing to do with a sorting.
pub fn schedule(context: &Context<'_>, base: Schedule) -> Option<Schedule> {
    let (demand, is_long) = (context.demand, context.demand.len > LONGEST_BLOCK_ROW);
    match demand.stage.sortings().next() {
        Some(Sorting::Partition) => Some(partitioning(context, base)),
        Some(_) => Some(if is_long { in_cluster(context, base) } else { holding(context, base) }),
        None if let Some(schedule) = ranking(context, base) => Some(schedule),
        None if !is_long || base.home == Home::Row => None,
        // The row was in a cluster, in a plan that this GPU or this batch could not have.
        None if context.was_selected && !demand.exact && demand.stage.fixed_order => {
            let split = if demand.scans {
                Split::LookBack { siblings: 1, batch: 1 }
            } else {
                Split::Gather { batch: 1 }
            };
            Some(Schedule { split, home: Home::Tile, ..in_cluster(context, base) })
        }
        None => filling_histograms(context, base),
    }
}

/// The blocks of a cluster hold a row. A selection needs a key beside each value, so a thread has fewer items than usual.
fn in_cluster(context: &Context<'_>, base: Schedule) -> Schedule {
    let (len, items) = (context.demand.len, context.tuning.held_items);
    let team_size =
        len.div_ceil(PORTABLE_CLUSTER * items).next_power_of_two().max(context.tuning.block_threads);
    let vector = rows::order(context, true).vector;
    let span = span_for(len, len.div_ceil(team_size * items).next_power_of_two(), vector);
    let unroll = context.held_vectors(span.div_ceil(team_size * vector));
    let threads = context.threads.unwrap_or(team_size);
    laid_out(context, Schedule { threads, team_size, vector, unroll, span, home: Home::Row, ..base })
}

/// A pass of a radix selection over several long rows, each of which has a histogram of its own. A block has one row,
/// and as much of it as leaves the GPU full, so that few histograms are cleared and flushed.
fn filling_histograms(context: &Context<'_>, base: Schedule) -> Option<Schedule> {
    let &Context { tuning, demand, .. } = context;
    let by_rows = |step: &Step| matches!(&step.action, Action::Add { access, .. } if matches!(access.position.strides[..], [row, 0] if row > 1));
    if !demand.exact || demand.scans || demand.lies_in_columns() || !demand.stage.steps.iter().any(by_rows) {
        return None;
    }
    let (threads, vector) = (context.threads.unwrap_or(tuning.wide_block_threads), context.widest_vector());
    let unroll = context.affordable(vector, tuning.rows.unroll);
    let span =
        span_for(demand.len, tuning.sortings.histogram_blocks / demand.rows, threads * vector * unroll);
    Some(laid_out(context, Schedule { threads, team_size: threads, vector, unroll, span, ..base }))
}

/// Counts the items that precede each item, and stores that at its count. A thread has several such rows, which share
/// each key that it loads and encodes.
fn ranking(context: &Context<'_>, base: Schedule) -> Option<Schedule> {
    let &Context { tuning, demand, .. } = context;
    let (sortings, actions) = (&tuning.sortings, || demand.stage.steps.iter().map(|step| &step.action));
    let stands_alone =
        actions().filter_map(Action::monoid).any(|monoid| demand.plan.monoids[monoid].stands_alone);
    let scatters = actions().any(|action| matches!(action, Action::Store { mask: Some(_), .. }));
    let is_ranking = stands_alone && scatters && demand.len >= sortings.ranking_threads;
    if !is_ranking || !demand.exact || demand.scans || base.home == Home::Row {
        return None;
    }
    let team_size = sortings.ranking_threads;
    let rows =
        context.repeats_in_tile(1, (demand.rows / sortings.ranking_teams).min(tuning.max_rows_per_thread));
    let unroll = context.repeats_in_long_tile(
        rows,
        demand.len.div_ceil(team_size).next_power_of_two().min(tuning.items_per_thread),
    );
    let threads = context.threads.unwrap_or(team_size);
    Some(laid_out(context, Schedule { threads, team_size, rows, unroll, ..base }))
}

fn laid_out(context: &Context<'_>, mut schedule: Schedule) -> Schedule {
    tiles::lay_out(context, &mut schedule);
    Schedule { ragged: !context.demand.len.is_multiple_of(schedule.vector), ..schedule }
}

/// A team holds a whole row.
fn holding(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    let (sortings, len, padded) = (&tuning.sortings, demand.len, demand.len.next_power_of_two());
    let is_small = demand.exact && demand.points() <= sortings.small_points;
    // A few short rows, such as the results of a top-k, take a warp each. Then many lengths share a kernel.
    let has_any_order = demand.exact || len <= LONGEST_TREE_ROW;
    if has_any_order && len <= WARP * sortings.vector && demand.rows <= sortings.few_rows {
        let (threads, unroll) = (context.threads.unwrap_or(sortings.block_threads), padded.div_ceil(WARP));
        return Schedule {
            sure_vectors: 0,
            ..laid_out(context, Schedule { threads, team_size: WARP, unroll, ..base })
        };
    }
    let wanted = sortings.vector.min(full_vector(context.main_size));
    let (vector, team_size) = if len <= LONGEST_TREE_ROW && !len.is_multiple_of(wanted) {
        (padded, 1)
    } else {
        let most = match demand.stage.has(Sorting::Select) && demand.scans && demand.exact {
            _ if is_small || len <= LONGEST_TREE_ROW => wanted,
            true => sortings.compacted_items,
            false => sortings.items,
        };
        let items = (padded / sortings.threads_before_unrolling).clamp(wanted, most);
        let least = if demand.stage.has(Sorting::Select) { WARP } else { 1 };
        let team_size = match demand.stage.has(Sorting::Least) {
            true => WARP,
            false => (padded / items).clamp(least, tuning.wide_block_threads),
        };
        // Gathers take one element each, so they are coalesced only if neighbouring lanes have neighbouring items.
        let takes_vectors =
            len.is_multiple_of(wanted) && !(demand.exact && demand.gathers > sortings.max_vector_gathers);
        (if takes_vectors { wanted.min(padded / team_size) } else { 1 }, team_size)
    };
    let useful = (team_size * demand.rows).next_power_of_two().min(sortings.block_threads);
    let threads = context.threads.unwrap_or(useful.max(team_size).max(WARP));
    laid_out(context, Schedule { threads, team_size, vector, unroll: padded / (team_size * vector), ..base })
}

/// Each block has one tile of a long row.
fn partitioning(context: &Context<'_>, base: Schedule) -> Schedule {
    let (sortings, len) = (&context.tuning.sortings, context.demand.len);
    let threads = context.threads.unwrap_or(sortings.partition_threads);
    let unroll = match len <= sortings.short_partition_max_len {
        true => context.scattered_items(threads, sortings.short_partition_items),
        false => sortings.partition_items,
    };
    let span = threads * unroll;
    Schedule {
        threads,
        team_size: threads,
        unroll,
        span,
        parts: len.div_ceil(span),
        row_blocks: context.demand.rows,
        sure_vectors: if len.is_multiple_of(span) { unroll } else { 0 },
        split: Split::LookBack { siblings: 1, batch: 1 },
        stores: Stores::Partitioned,
        ..base
    }
}

/// The 32-bit words of shared memory that the stage's sortings take in turn. The headers check that they suffice.
pub fn workspace_words(stage: &Stage, schedule: &Schedule) -> usize {
    let (items, digits) = (schedule.threads * schedule.items(), 1 << DIGIT_BITS);
    let words = |sorting| match sorting {
        Sorting::Sort if schedule.team_size <= WARP && (schedule.unroll == 1 || schedule.team_size == 1) => 1,
        Sorting::Least => 1,
        Sorting::Sort | Sorting::First { .. } => items + items / WARP,
        Sorting::Select if schedule.parts > 1 => 2 * CLUSTER_BINS,
        Sorting::Select => schedule.threads * 8 + schedule.threads / WARP * 8,
        Sorting::Partition => {
            items.max(schedule.threads / WARP * digits) + items / 4 + 2 * digits + digits / WARP
        }
    };
    stage.sortings().map(words).max().unwrap_or(0)
}

pub fn workspace_bytes(stage: &Stage, schedule: &Schedule) -> usize {
    workspace_words(stage, schedule) * size_of::<u32>()
}

/// The second number of `__launch_bounds__` for a kernel with a sorting. Its barriers are many, so a large grid
/// needs other blocks to work meanwhile.
pub fn resident_blocks(policy: Policy<'_>, schedules: &[Schedule]) -> usize {
    let Policy { gpu, tuning } = policy;
    // A cluster's threads hold so many items that they need all the registers that they can have.
    if schedules[0].split == Split::Cluster {
        return tuning.wide_block_threads / schedules[0].threads;
    }
    match schedule::blocks(schedules) > tuning.occupancy.small_grid_blocks {
        true => gpu.registers_per_multiprocessor / (schedules[0].threads * tuning.sortings.registers),
        false => 1,
    }
}
