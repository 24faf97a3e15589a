//! Stages whose rows lie side by side in memory: neighbouring threads take neighbouring rows.

use super::Context;
use super::budget::{affordable, floor_power, held_vectors, row_vector, span_for, within_work};
use super::table::*;
use crate::Schedule;
use crate::demand::Demand;

pub fn schedule(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let large = demand.points() >= LARGE && demand.rows >= 32;
    let misaligned = large && row_vector(demand) == 1;
    let flat = demand.is_flat();
    if base.keeps_row {
        held(demand, context, Schedule { fetches_lines: misaligned, ..base })
    } else if large && flat && demand.scans && demand.len >= 4 * MOST_HELD_ITEMS {
        scanned_strips(demand, context, Schedule { fetches_lines: misaligned, ..base })
    } else if misaligned && flat && !demand.scans && demand.len >= SHORTEST_STRIP {
        folded_strips(demand, base)
    } else {
        streamed(demand, teams(demand, context, base))
    }
}

/// Columns that stay in registers. Where they start anywhere, wide blocks leave fewer sectors for others to finish.
/// Where a block would be under two sectors wide, a thread takes two columns.
fn held(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let lanes = demand.len.div_ceil(MOST_HELD_ITEMS).next_power_of_two();
    let wanted = if base.fetches_lines && context.alone { WIDE_THREADS } else { base.threads };
    let threads = wanted.max(COLUMN_SPACING * lanes);
    let unroll = held_vectors(demand.len.div_ceil(lanes));
    let spacing = (threads / lanes).min(32);
    let thin = spacing * demand.element_size() < 2 * SECTOR_BYTES && demand.points() >= LARGE;
    let has_room = demand.load_registers(1) == 1 && !demand.scans && threads == THREADS;
    let rows = if thin && has_room { within_work(demand, unroll, row_vector(demand).min(2), 4) } else { 1 };
    Schedule { threads, lanes, spacing, unroll, rows, adjacent_rows: rows > 1, ..base }
}

/// A large scan. With columns to spare, a block takes a strip from top to bottom, and looks back at nothing.
fn scanned_strips(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let threads = context.threads.unwrap_or(WIDE_THREADS);
    let spacing = if demand.rows < THREADS { 16 } else { 32 };
    let vector = affordable(demand, 1, STRIP_VECTOR);
    let for_accuracy = if demand.exact { 1 } else { demand.len.div_ceil(2 * vector * LONGEST_CHAIN) };
    let wanted = (ONE_WAVE * threads).div_ceil(demand.rows).max(for_accuracy).next_power_of_two().max(2);
    let looks_back = wanted > MOST_STRIP_LANES;
    let lanes = if looks_back { threads / spacing } else { wanted };
    let unroll = affordable(demand, vector, if looks_back { (32 / lanes).max(2) } else { 2 });
    let span = if looks_back { lanes * vector * unroll } else { demand.len };
    Schedule { threads, lanes, spacing, vector, unroll, span, ..base }
}

/// A large fold of columns that start anywhere, in strips a line wide. Few strips are best in few
/// blocks, which keep in step and so find the lines that they share in the cache.
fn folded_strips(demand: &Demand<'_>, base: Schedule) -> Schedule {
    let spacing = (LINE_BYTES / demand.element_size()).min(32);
    let (lanes, vector) = (base.threads / spacing, affordable(demand, 1, STRIP_VECTOR));
    // A warp of narrow elements is less than a line wide.
    let rows = within_work(demand, vector, if demand.element_size() < 4 { 2 } else { 1 }, 2);
    let strips = demand.rows.div_ceil(spacing * rows);
    let few = FEW_STRIPS.into_iter().find(|&(most, _)| strips <= most);
    let (wanted, blocks) = few.map_or((1, FULL_GRID), |(_, unroll)| (unroll, 2 * ONE_WAVE));
    let by_registers = TILE_REGISTERS / demand.load_registers(rows * vector).max(1);
    let unroll = within_work(demand, rows * vector, if rows > 1 { 2 } else { wanted }.min(by_registers), 2);
    let span = span_for(demand.len, blocks / strips, lanes * vector * unroll);
    Schedule { lanes, spacing, vector, unroll, rows, span, fetches_lines: true, ..base }
}

/// Gives the teams of `schedule` their vectors and parts.
fn streamed(demand: &Demand<'_>, mut schedule: Schedule) -> Schedule {
    let points = demand.points();
    let blocks = COLUMN_BLOCKS[usize::from(points >= LARGE)];
    let wanted_parts = blocks / demand.rows.div_ceil(schedule.teams() * schedule.rows);
    if demand.scans && schedule.lanes > 1 {
        // A scan pays for each vector, however its items are loaded.
        if schedule.unroll >= 8 && demand.is_flat() {
            (schedule.vector, schedule.unroll) = (8, schedule.unroll / 8);
        }
        if wanted_parts > 2 {
            schedule.span = schedule.tile();
        }
    } else if !demand.scans && points > SMALL {
        let near = demand.main_streams().all(|stream| stream.item_stride.abs() <= NEAR_STRIDE);
        if (near || points >= LARGE) && schedule.unroll >= 4 && demand.is_flat() {
            // A large state combines more cheaply within a vector, where much of it is constant.
            let vector =
                if demand.state_bytes > SMALL_STATE_BYTES && demand.element_size() <= 2 && points >= LARGE {
                    8
                } else {
                    4
                };
            (schedule.vector, schedule.unroll) = (vector, schedule.unroll.div_ceil(vector));
        }
        // Twice the parts are quicker than two chains, but each lane of their finisher makes a chain of them.
        let unchained = demand.len.div_ceil(schedule.lanes * schedule.vector * LONGEST_CHAIN);
        let most = (2 * wanted_parts).min(schedule.lanes * LONGEST_CHAIN);
        let parts = if !demand.exact && (wanted_parts..=most).contains(&unchained) {
            unchained
        } else {
            wanted_parts
        };
        schedule.span = span_for(demand.len, parts, schedule.tile());
    }
    schedule
}

fn teams(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let small = context.alone && demand.points() <= SMALL;
    let single = demand.scans || small;
    let by_state = floor_power(TILE_REGISTERS * 2 / demand.state_bytes.max(1));
    let rows = within_work(demand, 1, if single { 1 } else { row_vector(demand).min(by_state) }, 1);
    let plenty = demand.rows >= COLUMN_SPACING * FULL_GRID * rows;
    let narrow_loads = rows > 1 && rows * demand.element_size() <= 4 && demand.points() >= LARGE;
    let widest = if narrow_loads {
        32
    } else if plenty || !demand.scans && demand.rows >= THREADS {
        (32 / rows).max(COLUMN_SPACING)
    } else {
        COLUMN_SPACING
    };
    let spacing = demand.rows.div_ceil(rows).next_power_of_two().min(if plenty { 32 } else { widest });
    let loads = match rows > 1 || small && !demand.scans {
        _ if narrow_loads => 8,
        true => 4,
        false => ITEMS_PER_THREAD,
    };
    let unroll = affordable(demand, rows, loads).min(demand.len.next_power_of_two());
    // With rows to spare, a thread needs no help with its own, unless that is long.
    let longest = if demand.scans { LONGEST_CHAIN } else { 4 * LONGEST_CHAIN };
    let wanted = (FULL_GRID * THREADS * rows).div_ceil(demand.rows).max(demand.len.div_ceil(longest));
    let lanes = (base.threads / spacing).min(wanted.min(demand.len.div_ceil(unroll)).next_power_of_two());
    Schedule {
        lanes,
        spacing: if lanes == 1 { 1 } else { spacing },
        unroll,
        rows,
        adjacent_rows: rows > 1,
        ..base
    }
}
