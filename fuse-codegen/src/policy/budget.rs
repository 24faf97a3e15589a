//! What a thread can afford: vectors, code, registers and shared memory.

use gpu_fuse_core::ArraySpec;

use super::table::*;
use crate::Schedule;
use crate::demand::{Demand, Stream};

pub fn floor_power(n: usize) -> usize {
    1 << n.max(1).ilog2()
}

/// The span that cuts `len` items into about `parts` parts, each a multiple of `granule`.
pub fn span_for(len: usize, parts: usize, granule: usize) -> usize {
    len.div_ceil(parts.max(1)).next_multiple_of(granule)
}

/// The vectors that a thread sets aside to hold `rounds` of them. Few counts are told apart, because each is another kernel.
pub fn held_vectors(rounds: usize) -> usize {
    if rounds > 4 { rounds.next_multiple_of(4) } else { rounds }
}

/// How many times a thread can repeat the work on `items` items within `tiles` tiles' worth of code, up to `wanted`.
pub fn within_work(demand: &Demand<'_>, items: usize, wanted: usize, tiles: usize) -> usize {
    floor_power(wanted.min(tiles * TILE_WORK / (demand.work * items).max(1)))
}

/// How many times a thread can repeat both the work and the loads for `items` items, up to `wanted`.
pub fn affordable(demand: &Demand<'_>, items: usize, wanted: usize) -> usize {
    within_work(demand, items, wanted.min(TILE_REGISTERS / demand.load_registers(items).max(1)), 1)
}

/// The most blocks for a stage whose blocks cost more than their start.
pub fn most_costly_blocks(demand: &Demand<'_>) -> usize {
    if demand.adds { MOST_TALLIES } else { MOST_TICKETS }
}

/// The items in the widest access to the stage's widest stream.
pub fn widest_vector(demand: &Demand<'_>) -> usize {
    ArraySpec::ALIGNMENT / demand.element_size()
}

/// Whether `vector` items never cross from one run of the axis to the next, and each of `streams` can move them whole.
pub fn moves_whole<'s>(
    demand: &Demand<'_>,
    vector: usize,
    mut streams: impl Iterator<Item = &'s Stream<'s>>,
) -> bool {
    let axis = &demand.stage.axis;
    let last = (demand.stage.rows.len() + axis.len()).saturating_sub(1);
    (axis.len() == 1 || axis.last().is_some_and(|run| run % vector == 0))
        && streams.all(|stream| stream.item_stride == 0 || demand.is_aligned(stream, last, vector))
}

/// The vector for a stage whose order is free. Stores must be whole, since no cache merges them.
pub fn free_vector(demand: &Demand<'_>) -> usize {
    let near = demand.main_streams().all(|stream| stream.item_stride.abs() <= NEAR_STRIDE);
    // Few of a stencil's loads are aligned, and a wide vector spreads each over more cache lines.
    let most = if demand.is_stencil() {
        STENCIL_VECTOR_BYTES / demand.element_size()
    } else {
        widest_vector(demand)
    };
    let widest = within_work(demand, 1, if near { most } else { 1 }, 2);
    let suits = |&vector: &usize| {
        vector <= widest && moves_whole(demand, vector, demand.streams.iter().filter(|stream| stream.stores))
    };
    [16, 8, 4, 2].into_iter().find(suits).unwrap_or(1)
}

/// How many neighbouring rows the streams that are dense across rows can move in one access.
pub fn row_vector(demand: &Demand<'_>) -> usize {
    let dense: Vec<_> = demand.streams.iter().filter(|stream| stream.row_stride == 1).collect();
    // Rows that are gathered together share the work on their index.
    let gathered = if demand.gathers_columns() { 4 } else { 1 };
    let most = if dense.is_empty() { gathered } else { 8 };
    let Some((extent, slower)) = demand.stage.rows.split_last() else { return 1 };
    let whole = |stream: &Stream<'_>, rows: usize| {
        rows * stream.size <= ArraySpec::ALIGNMENT && demand.is_aligned(stream, slower.len(), rows)
    };
    [8, 4, 2]
        .into_iter()
        .find(|&rows| rows <= most && extent % rows == 0 && dense.iter().all(|stream| whole(stream, rows)))
        .unwrap_or(1)
}

/// At most, the shared memory for the largest exchange among the block's warps.
pub fn exchange_bytes(demand: &Demand<'_>, schedule: &Schedule) -> usize {
    schedule.exchanged_states(demand.scans || !demand.commutes) * demand.state_bytes
}

/// Shrinks a schedule whose states would crowd shared memory.
pub fn fit_exchange(demand: &Demand<'_>, schedule: &mut Schedule) {
    let crowded = |schedule: &Schedule| exchange_bytes(demand, schedule) > EXCHANGE_BYTES;
    while crowded(schedule)
        && (demand.scans || !demand.commutes)
        && schedule.unroll > 1
        && !schedule.keeps_row
    {
        schedule.unroll = floor_power(schedule.unroll - 1);
        if demand.scans && schedule.span < demand.len {
            schedule.span = schedule.tile();
        }
    }
    while crowded(schedule) && schedule.spacing > 1 {
        schedule.spacing /= 2;
    }
}
