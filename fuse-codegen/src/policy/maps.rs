//! Stages with no fold or scan.

use super::Context;
use super::budget::{
    affordable, floor_power, free_vector, most_costly_blocks, moves_whole, row_vector, span_for,
    widest_vector, within_work,
};
use super::table::*;
use crate::Schedule;
use crate::demand::{Demand, Stream, is_transposed};

/// A block takes a tile of the flattened space.
pub fn flat(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let small = demand.len <= if context.alone { SMALL } else { THREADS };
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
        let bytes = MAP_BYTES[if context.alone && demand.len < LARGE { 0 } else { 1 + usize::from(costly) }];
        schedule.vector = free_vector(demand);
        schedule.unroll =
            affordable(demand, schedule.vector, (bytes / (schedule.vector * demand.element_size())).min(8));
        if demand.adds {
            schedule.unroll = schedule.unroll.min(floor_power(demand.len / (threads * schedule.vector)));
        }
    }
    // A ticket is worth it for a full tile; lesser ones share theirs.
    let full = schedule.unroll * schedule.vector * demand.element_size() >= MAP_BYTES[2];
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
pub fn transposing(demand: &Demand<'_>, base: Schedule) -> Schedule {
    let patch = Schedule { lanes: TRANSPOSE_LANES, spacing: TRANSPOSE_SPACING, ..base };
    let schedule = if demand.rows * demand.len <= SMALL {
        patch
    } else {
        let direct = Schedule { unroll: affordable(demand, 2, 4), rows: affordable(demand, 4, 4), ..patch };
        staged(demand, base).unwrap_or(direct)
    };
    Schedule { span: schedule.tile(), ..schedule }
}

fn staged(demand: &Demand<'_>, base: Schedule) -> Option<Schedule> {
    let (across, along): (Vec<&Stream<'_>>, Vec<_>) =
        demand.streams.iter().partition(|stream| is_transposed(demand.stage, stream.access));
    let forwards = across.iter().all(|stream| !stream.stores && stream.row_stride == 1);
    let widest = widest_vector(demand).min(8);
    let stores = along.into_iter().filter(|stream| stream.stores);
    let vector =
        if demand.len.is_multiple_of(widest) && moves_whole(demand, widest, stores) { widest } else { 1 };
    // Rows that start anywhere share a sector with the next patch, which is slow, so theirs are longer.
    let side = if vector == 1 && demand.len > STAGED_SIDE { 2 * STAGED_SIDE } else { STAGED_SIDE };
    let lanes = (side / vector).clamp(8, 32);
    let bytes = across.iter().map(|stream| stream.size).sum::<usize>();
    let rows = floor_power(SHARED_BYTES / 2 / (bytes * side)).min(STAGED_SIDE) * lanes / base.threads;
    let rows = rows.min(within_work(demand, side / lanes, rows, 2));
    let block_rows = rows * base.threads / lanes;
    let fills = 2 * demand.len >= side && 2 * demand.rows >= block_rows && block_rows >= STAGED_SIDE / 4;
    let together = row_vector(demand).min(block_rows * side / base.threads).max(1);
    (forwards && fills && demand.stage.axis.len() == 1 && !demand.adds).then_some(Schedule {
        lanes,
        vector,
        unroll: side / (lanes * vector),
        rows,
        staged_rows: Some(together),
        ..base
    })
}
