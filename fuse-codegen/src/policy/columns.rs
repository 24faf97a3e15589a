//! Stages whose rows lie side by side in memory: neighbouring threads take neighbouring rows.

use super::Context;
use super::budget::{affordable, floor_power, held_vectors, row_vector, span_for, within_work};
use super::table::*;
use crate::Schedule;
use crate::demand::Demand;

pub fn schedule(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    if base.keeps_row {
        let lanes = demand.len.div_ceil(MOST_HELD_ITEMS).next_power_of_two();
        let threads = base.threads.max(COLUMN_SPACING * lanes);
        let unroll = held_vectors(demand.len.div_ceil(lanes));
        return Schedule { threads, lanes, spacing: (threads / lanes).min(32), unroll, ..base };
    }
    let points = demand.rows * demand.len;
    if demand.scans && demand.rows >= SCANNING_THREADS && demand.len >= 4 * MOST_HELD_ITEMS {
        let (threads, unroll) =
            (context.threads.unwrap_or(THREADS / 4), affordable(demand, 1, MOST_HELD_ITEMS));
        return Schedule { threads, unroll, ..base };
    }
    let mut schedule = teams(demand, context, base);
    let blocks = match points {
        _ if points < LARGE => COLUMN_BLOCKS[0],
        _ if shares_sectors(demand) => 2 * ONE_WAVE,
        _ => COLUMN_BLOCKS[1],
    };
    let wanted_parts = blocks / demand.rows.div_ceil(schedule.teams() * schedule.rows);
    if demand.scans && schedule.lanes > 1 {
        // A scan pays for each vector, however its items are loaded.
        if schedule.unroll >= 8 && demand.stage.axis.len() == 1 {
            (schedule.vector, schedule.unroll) = (8, schedule.unroll / 8);
        }
        if wanted_parts > 2 {
            schedule.span = schedule.tile();
        }
    } else if !demand.scans && points > SMALL {
        let near = demand.main_streams().all(|stream| stream.item_stride.abs() <= NEAR_STRIDE);
        if near && schedule.unroll >= 4 && demand.stage.axis.len() == 1 {
            (schedule.vector, schedule.unroll) = (4, schedule.unroll / 4);
        }
        let for_accuracy = demand.len.div_ceil(schedule.lanes * 4 * LONGEST_CHAIN);
        schedule.span = span_for(demand.len, wanted_parts.max(for_accuracy).min(MOST_PARTS), schedule.tile());
    }
    schedule
}

/// Whether a large, light fold has a few strips of columns that start anywhere. They are best wide,
/// and in few blocks, which keep in step and so find the sectors that they share in the cache.
fn shares_sectors(demand: &Demand<'_>) -> bool {
    let strips = (4 * COLUMN_SPACING..THREADS).contains(&demand.rows) && row_vector(demand) == 1;
    strips && !demand.scans && demand.rows * demand.len >= LARGE && demand.work <= LIGHT_WORK
}

fn teams(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let small = context.alone && demand.rows * demand.len <= SMALL;
    let single = demand.scans || small;
    let by_state = floor_power(TILE_REGISTERS * 2 / demand.state_bytes.max(1));
    let rows = within_work(demand, 1, if single { 1 } else { row_vector(demand).min(by_state) }, 1);
    let plenty = demand.rows >= COLUMN_SPACING * FULL_GRID * rows;
    let widest = if plenty || !demand.scans && demand.rows >= THREADS {
        (32 / rows).max(COLUMN_SPACING)
    } else if shares_sectors(demand) {
        2 * COLUMN_SPACING
    } else {
        COLUMN_SPACING
    };
    let spacing = demand.rows.div_ceil(rows).next_power_of_two().min(if plenty { 32 } else { widest });
    let unroll =
        affordable(demand, rows, if rows > 1 || small && !demand.scans { 4 } else { ITEMS_PER_THREAD })
            .min(demand.len.next_power_of_two());
    // With rows to spare, a thread needs no help with its own.
    let wanted = (FULL_GRID * THREADS * rows).div_ceil(demand.rows).max(demand.len / (4 * LONGEST_CHAIN));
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
