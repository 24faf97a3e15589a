//! Stages with no fold or scan.

use super::Context;
use super::budget::{
    affordable, floor_power, free_vector, most_costly_blocks, moves_whole, row_vector, span_for,
    widest_vector, within_work,
};
use super::table::*;
use crate::Schedule;
use crate::demand::{Demand, Stream, is_transposed};

/// A block takes a tile of the flattened axis. Only a stencil has rows, which are its planes.
pub fn flat(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let points = demand.points();
    let small = points <= if context.alone { SMALL } else { THREADS };
    let wanted = if demand.adds {
        WIDE_THREADS
    } else if small {
        THREADS / 2
    } else {
        THREADS
    };
    let threads = context.threads.unwrap_or(wanted);
    let costly = !context.alone || demand.adds;
    let mut schedule = Schedule { threads, lanes: threads, ..base };
    if !small {
        let mut bytes = MAP_BYTES[if context.alone && points < LARGE { 0 } else { 1 + usize::from(costly) }];
        if !context.alone && !demand.adds && (CREW_MAP.0..LARGE).contains(&points) {
            bytes = bytes.max(CREW_MAP.1 * demand.element_size().min(4));
        }
        schedule.vector = free_vector(demand);
        let wanted = (bytes / (schedule.vector * demand.element_size())).min(8 << usize::from(costly));
        let main_loads = demand.main_streams().filter(|stream| !stream.stores).count();
        schedule.unroll = if costly && main_loads == 1 {
            // The other loads are small enough to hit the cache, so they need not be in flight together.
            within_work(demand, schedule.vector, wanted, 1)
        } else {
            affordable(demand, schedule.vector, wanted)
        };
        if demand.adds {
            schedule.unroll = schedule.unroll.min(floor_power(demand.len / (threads * schedule.vector)));
        }
    }
    if !small && demand.rows > 1 {
        let planes = STENCIL_PLANES[usize::from(points >= LARGE)].min(demand.rows);
        (schedule.rows, schedule.unroll) = (within_work(demand, schedule.vector, planes, 1), 1);
    }
    // A ticket is worth it for a full tile. Lesser ones share theirs, as do those that load a table again and again.
    let items = schedule.unroll * schedule.vector;
    let full = (items >= ITEMS_PER_THREAD || items * demand.element_size() >= MAP_BYTES[2])
        && demand.streams.iter().all(|stream| stream.spans_stage || stream.item_stride == 0);
    let most_blocks = match (costly, full) {
        (false, _) => 1 << 30,
        (true, true) => most_costly_blocks(demand).max(demand.len >> 31),
        (true, false) => MOST_TALLIES.max(demand.len >> 31),
    };
    schedule.span = span_for(demand.len, most_blocks, schedule.tile());
    schedule
}

/// Layouts disagree, so a block takes a patch that is some sectors wide both ways. A small or narrow
/// one is loaded as it lies. Otherwise, what runs across the rows is turned round in shared memory.
pub fn transposing(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let patch = Schedule { lanes: TRANSPOSE_LANES, spacing: TRANSPOSE_SPACING, ..base };
    let schedule = if demand.points() <= SMALL {
        patch
    } else {
        let direct = Schedule { unroll: affordable(demand, 2, 4), rows: affordable(demand, 4, 4), ..patch };
        staged(demand, context, base).unwrap_or(direct)
    };
    Schedule { span: schedule.tile(), ..schedule }
}

fn staged(demand: &Demand<'_>, context: Context, base: Schedule) -> Option<Schedule> {
    let (across, along): (Vec<&Stream<'_>>, Vec<_>) =
        demand.streams.iter().partition(|stream| is_transposed(demand.stage, stream.access));
    let forwards = across.iter().all(|stream| !stream.stores && stream.row_stride == 1);
    let widest = widest_vector(demand).min(8);
    let stores = along.into_iter().filter(|stream| stream.stores);
    let vector =
        if demand.len.is_multiple_of(widest) && moves_whole(demand, widest, stores) { widest } else { 1 };
    // Rows that start anywhere share sectors with other patches, so theirs are small and soon finished.
    // Short ones are best taken whole.
    let (bytes, size) = (across.iter().map(|stream| stream.size).sum::<usize>(), demand.element_size());
    let (threads, side, most_rows) = match vector {
        1 if demand.len > STAGED_SIDE => {
            let whole = bytes <= 4 && demand.len <= 32 * within_work(demand, 1, 8, 1);
            let usual = (2 * LINE_BYTES / size).clamp(STAGED_SIDE, 2 * STAGED_SIDE);
            let side = if whole { demand.len.next_power_of_two() } else { usual };
            let threads = context.threads.unwrap_or(WIDE_THREADS);
            (threads, side, threads / if side * size > 4 * LINE_BYTES { 32 } else { 16 })
        }
        _ => (base.threads, STAGED_SIDE, STAGED_SIDE),
    };
    let lanes = (side / vector).clamp(8, 32);
    let rows = floor_power(SHARED_BYTES / 2 / (bytes * side)).min(most_rows) * lanes / threads;
    let rows = rows.min(within_work(demand, side / lanes, rows, 2));
    let block_rows = rows * threads / lanes;
    let fills = 2 * demand.len >= side && 2 * demand.rows >= block_rows && block_rows >= STAGED_SIDE / 4;
    let together = row_vector(demand).min(block_rows * side / threads).max(1);
    (forwards && fills && demand.is_flat() && !demand.adds).then_some(Schedule {
        threads,
        lanes,
        vector,
        unroll: side / (lanes * vector),
        rows,
        staged_rows: Some(together),
        ..base
    })
}
