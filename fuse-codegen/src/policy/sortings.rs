//! Stages that sort, select or partition. Each team has one tile, with a power of two of items for each thread.

use gpu_fuse_core::plan::{DIGIT_BITS, LONGEST_TREE_ROW, Sorting, Stage};

use super::gpu::WARP;
use super::{Context, Policy, full_vector, tiles};
use crate::{Schedule, Split, Stores, schedule};

pub fn schedule(context: &Context<'_>, base: Schedule) -> Schedule {
    if context.demand.stage.has(Sorting::Partition) {
        partitioning(context, base)
    } else {
        holding(context, base)
    }
}

/// A team holds a whole row.
fn holding(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    let (sortings, len, padded) = (&tuning.sortings, demand.len, demand.len.next_power_of_two());
    let is_small = demand.exact && demand.points() <= sortings.small_points;
    let wanted = sortings.vector.min(full_vector(context.main_size));
    let (vector, team_size) = if len <= LONGEST_TREE_ROW && !len.is_multiple_of(wanted) {
        (padded, 1)
    } else {
        let most = if is_small || len <= LONGEST_TREE_ROW { wanted } else { sortings.items };
        let items = (padded / sortings.threads_before_unrolling).clamp(wanted, most);
        let least = if demand.stage.has(Sorting::Select) { WARP } else { 1 };
        let team_size = (padded / items).clamp(least, tuning.wide_block_threads);
        (if len.is_multiple_of(wanted) { wanted.min(padded / team_size) } else { 1 }, team_size)
    };
    let useful = (team_size * demand.rows).next_power_of_two().min(sortings.block_threads);
    let threads = context.threads.unwrap_or(useful.max(team_size).max(WARP));
    let mut schedule = Schedule { threads, team_size, vector, unroll: padded / (team_size * vector), ..base };
    tiles::lay_out(context, &mut schedule);
    schedule.ragged = !len.is_multiple_of(vector);
    schedule
}

/// Each block has one tile of a long row.
fn partitioning(context: &Context<'_>, base: Schedule) -> Schedule {
    let (sortings, len) = (&context.tuning.sortings, context.demand.len);
    let (threads, unroll) = (context.threads.unwrap_or(sortings.partition_threads), sortings.partition_items);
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
        Sorting::Sort => items + items / WARP,
        Sorting::Select => schedule.threads * 8 + schedule.threads / WARP * 8,
        Sorting::Partition => items + items / 4 + 2 * digits + digits / WARP,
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
    match schedule::blocks(schedules) > tuning.occupancy.small_grid_blocks {
        true => gpu.registers_per_multiprocessor / (schedules[0].threads * tuning.sortings.registers),
        false => 1,
    }
}
