//! Stages with no fold or scan.

use super::Context;
use super::budget::{floor_power, halves, span_for};
use super::demand::{Stream, is_transposed};
use super::gpu::{REGISTER_BYTES, WARP};
use crate::{Loads, Schedule, loops};

/// A launch has fewer than 2^31 blocks.
const MOST_BLOCKS: usize = 1 << 30;
/// A block's items must be few enough for its 32-bit histogram to count.
const MOST_COUNTED_ITEMS: usize = 1 << 31;

/// A block takes a tile of the flattened axis. Only a stencil has rows, which are its planes.
pub fn flat(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    let maps = &tuning.maps;
    // A border's code is kept short, since the kernel's hungriest stage sets the registers of all.
    let is_border = demand.computes_addresses && context.is_minor();
    let small =
        is_border || if context.alone { context.is_small() } else { demand.points() <= tuning.block_threads };
    let threads = context.threads.unwrap_or(match small {
        _ if demand.adds => tuning.wide_block_threads,
        true => maps.small_stage_threads,
        false => tuning.block_threads,
    });
    // Such blocks each take a ticket or flush a histogram.
    let costly = context.waits || demand.adds;
    let mut schedule = Schedule { threads, team_size: threads, ..base };
    if !small {
        schedule.vector = context.record_vector().unwrap_or_else(|| context.free_vector());
        schedule.unroll = unroll(context, &schedule, costly);
        // With one or two tiles, one block may run all the stages, and need no ticket.
        if context.waits && (demand.adds || demand.gathers > 0) && demand.len > 2 * schedule.tile() {
            let items = context.scattered_items(threads, schedule.items());
            schedule.unroll = (items / schedule.vector).max(1);
        }
        // A thread runs the longest loop of any of its items, so it takes only items of one segment.
        if let Some(items) = loops::items_in_step(demand.stage) {
            let suits = |&vector: &usize| {
                let stores = demand.streams.iter().filter(|stream| stream.stores);
                items % vector == 0
                    && demand.points() / vector >= maps.segment_vector_min_threads
                    && context.moves_whole(vector, stores)
            };
            (schedule.vector, schedule.unroll) = (halves(maps.segment_vector, 2).find(suits).unwrap_or(1), 1);
            let wide = halves(maps.segment_unroll, 2)
                .find(|unroll| items % (threads * schedule.vector * unroll) == 0);
            schedule.unroll = wide.filter(|_| context.is_large()).unwrap_or(1);
        }
    }
    if !small && demand.rows > 1 {
        let planes = if context.is_large() { maps.large_stencil_planes } else { maps.medium_stencil_planes };
        (schedule.rows, schedule.unroll) =
            (context.repeats_in_tile(schedule.vector, planes.min(demand.rows)), 1);
    }
    // A full tile repays a ticket. Lesser tiles share one, as do those that load a table again and again.
    let items = schedule.unroll * schedule.vector;
    let full = (items >= tuning.items_per_thread || items * demand.element_size() >= maps.costly_bytes)
        && demand.streams.iter().all(|stream| stream.spans_stage || stream.item_stride == 0);
    let most_costly =
        context.most_costly_blocks().min(if full { usize::MAX } else { tuning.grid.max_flushing_blocks });
    let most_blocks = if costly { most_costly.max(demand.len / MOST_COUNTED_ITEMS) } else { MOST_BLOCKS };
    schedule.span = span_for(demand.len, most_blocks, schedule.tile());
    schedule
}

/// How many vectors a thread of a medium or large map takes.
fn unroll(context: &Context<'_>, &Schedule { threads, vector, .. }: &Schedule, costly: bool) -> usize {
    let (demand, maps, size) = (context.demand, &context.tuning.maps, context.demand.element_size());
    let mut bytes = match context.is_large() {
        false if context.alone || !costly => maps.medium_bytes,
        _ if costly => maps.costly_bytes,
        _ => maps.large_bytes,
    };
    if context.waits && !demand.adds && !context.is_large() && demand.points() >= maps.persistent_min_points {
        bytes = bytes.max(maps.persistent_items * size.min(REGISTER_BYTES));
    }
    let fields = demand
        .streams
        .iter()
        .filter(|stream| stream.stores)
        .map(|stream| stream.item_stride.unsigned_abs() as usize)
        .max();
    let size = size * fields.filter(|_| context.record_vector().is_some()).unwrap_or(1);
    let wanted = (bytes / (vector * size)).min(if costly { maps.costly_max_unroll } else { maps.max_unroll });
    let unroll = if costly && demand.main_streams().filter(|stream| !stream.stores).count() == 1 {
        // The other loads are small enough to hit the cache, so they need not be in flight together.
        context.repeats_in_tile(vector, wanted).max(context.repeats_in_long_tile(vector, wanted.min(2)))
    } else {
        context.affordable(vector, wanted)
    };
    if demand.adds { unroll.min(floor_power(demand.len / (threads * vector))) } else { unroll }
}

/// Layouts disagree, so a block takes a tile that is some sectors wide both ways. A small or narrow
/// one is loaded as it lies. Otherwise, what runs across the rows is transposed in shared memory.
pub fn transposing(context: &Context<'_>, base: Schedule) -> Schedule {
    let transposes = &context.tuning.transposes;
    let small =
        Schedule { team_size: transposes.direct_team_size, spacing: transposes.direct_spacing, ..base };
    let schedule = if context.is_small() {
        small
    } else {
        let side = transposes.direct_side;
        let unroll = context.affordable(transposes.direct_items_costed, side);
        staged(context, base).unwrap_or(Schedule { unroll, rows: context.affordable(side, side), ..small })
    };
    Schedule { span: schedule.tile(), ..schedule }
}

/// The schedule that transposes in shared memory, if the stage fills at least half its tile each way.
fn staged(context: &Context<'_>, base: Schedule) -> Option<Schedule> {
    let &Context { gpu, tuning, demand, .. } = context;
    let transposes = &tuning.transposes;
    let (across, along): (Vec<&Stream<'_>>, Vec<_>) =
        demand.streams.iter().partition(|stream| is_transposed(demand.stage, stream.access));
    let forwards = across.iter().all(|stream| !stream.stores && stream.row_stride == 1);
    let widest = context.widest_vector().min(transposes.staged_max_vector);
    let stores = along.into_iter().filter(|stream| stream.stores);
    let vector =
        if demand.len.is_multiple_of(widest) && context.moves_whole(widest, stores) { widest } else { 1 };
    let (bytes, size) = (across.iter().map(|stream| stream.size).sum::<usize>(), demand.element_size());
    let (threads, side, most_rows) = match vector {
        // The rows start anywhere in a sector.
        1 if demand.len > transposes.staged_side => {
            let longest_whole = WARP * context.repeats_in_tile(1, transposes.unaligned_whole_items);
            let side = match bytes <= REGISTER_BYTES && demand.len <= longest_whole {
                true => demand.len.next_power_of_two(),
                false => (transposes.unaligned_lines * gpu.line_bytes / size)
                    .clamp(transposes.staged_side, transposes.unaligned_max_side),
            };
            let threads = context.threads.unwrap_or(tuning.wide_block_threads);
            let is_long = side * size > transposes.unaligned_long_lines * gpu.line_bytes;
            (threads, side, threads / if is_long { WARP } else { transposes.unaligned_threads_per_row })
        }
        _ => (base.threads, transposes.staged_side, transposes.staged_side),
    };
    let team_size = (side / vector).clamp(transposes.staged_min_team_size, WARP);
    // The tile takes at most half of the shared memory.
    let rows = floor_power(context.shared_bytes() / 2 / (bytes * side)).min(most_rows) * team_size / threads;
    let rows = rows.min(context.repeats_in_long_tile(side / team_size, rows));
    let block_rows = rows * threads / team_size;
    let fills =
        2 * demand.len >= side && 2 * demand.rows >= block_rows && block_rows >= transposes.staged_min_rows;
    let together = context.row_vector().min(block_rows * side / threads).max(1);
    (forwards && fills && demand.is_flat() && !demand.adds).then_some(Schedule {
        threads,
        team_size,
        vector,
        unroll: side / (team_size * vector),
        rows,
        loads: Loads::Staged { rows: together },
        ..base
    })
}
