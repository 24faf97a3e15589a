//! Stages whose rows run along memory: a team's lanes take neighbouring vectors.

use super::Context;
use super::budget::{
    affordable, floor_power, free_vector, held_vectors, row_vector, span_for, widest_vector, within_work,
};
use super::table::*;
use crate::Schedule;
use crate::demand::Demand;
use crate::phases::Phases;

/// The vector, from the row's length. Rows that it does not divide start at every alignment. That
/// costs a load little, but a row that is held or stored is then best taken an element a lane.
fn vector(demand: &Demand<'_>, context: Context, held: bool) -> usize {
    if demand.stage.axis.len() != 1 {
        return free_vector(demand);
    }
    let full = if demand.stage.fixed_order { context.full_vector } else { widest_vector(demand) };
    let ragged = demand.len > LONGEST_CLUSTER_ROW
        || demand.len >= SHORTEST_RAGGED_ROW && !held && !demand.stores_items();
    [full, full.min(4)].into_iter().find(|&vector| ragged || demand.len.is_multiple_of(vector)).unwrap_or(1)
}

/// The lanes and the span, from the row's length.
fn order(len: usize, vector: usize, held: bool) -> (usize, usize) {
    let vectors = len.div_ceil(vector);
    if len <= SHORT_ROW {
        return (vectors.next_power_of_two(), len);
    }
    if len <= LONGEST_BLOCK_ROW {
        let lanes =
            len.div_ceil(ITEMS_PER_LANE).next_power_of_two().max(FEWEST_LANES.min(floor_power(vectors)));
        return (lanes.min(if held { MOST_LANES } else { THREADS }), len);
    }
    if held {
        let lanes = len.div_ceil(8 * CLUSTER_ITEMS).next_power_of_two().max(CLUSTER_LANES);
        return (lanes, span_for(len, len.div_ceil(lanes * CLUSTER_ITEMS).next_power_of_two(), vector));
    }
    let shortest = SHORTEST_PART[usize::from(len > 4 * LONGEST_BLOCK_ROW)];
    let for_speed = (len / shortest).min(ONE_WAVE).max(len / (2 * shortest)).min(FULL_GRID);
    let parts = for_speed.max(vectors / (THREADS * LONGEST_CHAIN)).min(MOST_PARTS);
    (THREADS, span_for(len, parts, 4 * THREADS * vector))
}

pub fn schedule(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let (len, points, in_columns) = (demand.len, demand.rows * demand.len, demand.lies_in_columns());
    let held = demand.stage.sweeps() > 1 || demand.scans;
    let as_held = held || context.was_held && demand.stage.fixed_order;
    let mut vector = vector(demand, context, as_held);
    let (mut lanes, mut span) = order(len, vector, as_held);
    let any_order = demand.exact || !demand.stage.fixed_order && !demand.scans;
    if any_order && !as_held && !demand.across && len > LONGEST_BLOCK_ROW && points <= 4 * LONGEST_BLOCK_ROW {
        span = SHORTEST_PART[1];
    }
    let short_and_many = len <= SHORT_ROW && demand.stage.axis.len() == 1 && points > SMALL && !demand.scans;
    if short_and_many && (in_columns || vector < 4 && !demand.stores_items()) {
        // The cache can serve a thread its own short row, and the tree is the same.
        (lanes, vector) = (1, len.next_power_of_two());
    } else if demand.exact && !held && !demand.across && span == len && demand.rows >= 16 * FULL_GRID {
        // With rows to spare, a warp needs no barrier.
        lanes = lanes.min(32);
    } else if any_order && demand.rows == 1 && span == len {
        // No other row needs the rest of the block.
        let most = context.threads.unwrap_or(if context.alone { WIDE_THREADS } else { THREADS });
        lanes = lanes.max(len.div_ceil(vector).next_power_of_two().min(most));
    } else if demand.stage.axis.len() > 1 && !as_held && len > 4 * LONGEST_BLOCK_ROW {
        // What runs together then lies together, even as blocks drift apart.
        let parts = (MOST_PARTS / 2 / demand.rows).max(len / (THREADS * vector * LONGEST_CHAIN));
        span = span_for(len, parts.min(MOST_PARTS), SHORTEST_PART[1]).min(len);
    }
    let rounds = span.div_ceil(lanes * vector);
    let unroll = match rounds {
        _ if held || demand.across => held_vectors(rounds),
        // A second trip to memory would be much of a small or medium stage's time.
        8.. if points < LARGE
            && len > LONGEST_BLOCK_ROW
            && (rounds > 8 || demand.work > 4)
            && !demand.stores_items() =>
        {
            within_work(demand, vector, 8, 2)
        }
        ..=4 if points <= SMALL && vector > 1 => within_work(demand, vector, rounds.next_power_of_two(), 2),
        _ => affordable(
            demand,
            vector,
            rounds.next_power_of_two().min(if vector == 1 { ITEMS_PER_THREAD } else { 4 }),
        ),
    };
    let wanted_threads = match points {
        _ if points <= SMALL => THREADS / 4,
        _ if held && span < len => lanes,
        _ if held && lanes > 32 => HOLDING_THREADS,
        _ => THREADS,
    };
    let threads = context
        .threads
        .unwrap_or(wanted_threads.min((lanes * demand.rows).next_power_of_two()).max(lanes).max(32));
    let mut schedule = Schedule { threads, lanes, vector, unroll, span, ..base };
    if (in_columns || demand.has_transposed_stream()) && !held && !demand.across && demand.commutes {
        schedule.spacing = if lanes == 1 { 1 } else { schedule.teams().min(32) };
        schedule.rows = row_vector(demand).min(affordable(demand, vector, 8));
        (schedule.adjacent_rows, schedule.unroll) =
            (schedule.rows > 1, affordable(demand, vector * schedule.rows, unroll));
    } else if points >= LARGE && !demand.across && span == len {
        let items = unroll * vector;
        let shares_loads = !held && demand.streams.iter().any(|stream| stream.row_stride == 0);
        let rows = if shares_loads {
            within_work(demand, items, 4, 2)
        } else {
            affordable(demand, items, (ITEMS_PER_THREAD / items).min(8))
        };
        schedule.rows = rows.min(floor_power(demand.rows));
    }
    schedule.rotates = points >= LARGE && gains_by_rotating(demand, &schedule);
    schedule
}

/// Whether the team stores single elements of rows that start anywhere, and may hold its items in any lanes.
fn gains_by_rotating(demand: &Demand<'_>, schedule: &Schedule) -> bool {
    let mut effects = demand.stage.steps.iter().filter(|step| step.per_item && step.action.is_effect());
    let plain =
        effects.all(|step| step.action.access().is_some_and(|access| access.position.dynamic.is_none()));
    let dense =
        demand.streams.iter().find(|stream| stream.stores).is_some_and(|stream| stream.item_stride == 1);
    let one_team = schedule.warps() > 1 && schedule.teams() == 1 && schedule.rows == 1;
    let held = schedule.keeps_row && !demand.across && !demand.scans && demand.commutes;
    plain
        && dense
        && one_team
        && held
        && schedule.vector == 1
        && demand.stage.axis.len() == 1
        && demand.state_bytes <= 8
}

/// A scan of a long row: each block takes one tile. It pays in shuffles for each vector, so it
/// takes whole ones even if they must be loaded piecemeal.
pub fn long_scan(demand: &Demand<'_>, base: Schedule) -> Schedule {
    let flat = demand.stage.axis.len() == 1;
    let vector = if flat { widest_vector(demand).max(4) } else { free_vector(demand) };
    let by_registers = 2 * TILE_REGISTERS / demand.load_registers(vector).max(1).max(demand.state_bytes / 2);
    let size =
        usize::from(demand.len > ONE_WAVE * THREADS * SCAN_ITEMS[0]) + usize::from(demand.len >= LARGE);
    let wanted = (SCAN_ITEMS[size] / vector).min(16).min(by_registers);
    let mut schedule =
        Schedule { lanes: base.threads, vector, unroll: within_work(demand, vector, wanted, 2), ..base };
    schedule.span = schedule.tile();
    schedule.parks = demand.len >= LARGE && gains_by_parking(demand, &schedule);
    if flat && demand.len >= 2 * LARGE && !demand.streams.is_empty() {
        schedule.prefetch =
            SCAN_PREFETCH_BYTES / (4 * demand.load_registers(schedule.tile())).max(4 * THREADS);
    }
    schedule
}

/// Whether the tile's values take much less room than what they are computed from, and fit in shared memory.
fn gains_by_parking(demand: &Demand<'_>, schedule: &Schedule) -> bool {
    let [lazy, eager] = [false, true].map(|eager| Phases::of(demand.stage, eager));
    let bytes = eager.parked(demand.stage).map(|(_, dtype)| dtype.size() * schedule.tile()).sum::<usize>();
    4 * eager.held_bits <= 3 * lazy.held_bits && !demand.adds && bytes + 2 * EXCHANGE_BYTES <= SHARED_BYTES
}

/// A fold over pairs: a thread takes several rows, so that each item that it loads serves them all.
pub fn pairs(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let len = demand.len;
    let (vector, lanes, span) = if demand.exact && demand.rows >= SMALL / 8 {
        let wanted = (2 * FULL_GRID * THREADS).div_ceil(demand.rows).next_power_of_two();
        (1, wanted.min(32).min(floor_power(len / 32)), len)
    } else if len <= SHORT_PAIRWISE_ROW && demand.stage.axis.len() == 1 {
        (len.next_power_of_two().min(4), len.div_ceil(4).next_power_of_two(), len)
    } else {
        let lanes = floor_power(len / 8).min(32).max((len / 32).next_power_of_two()).min(THREADS);
        // Wide loads save instructions, but quick arithmetic cannot cover the longer wait for them.
        let vector = if len >= 2048
            && demand.streams.len() <= 4
            && !demand.plan.fast_math
            && demand.stage.axis.len() == 1
        {
            4
        } else {
            1
        };
        (
            vector,
            lanes,
            span_for(len, len.div_ceil(2 * LONGEST_BLOCK_ROW).min(FULL_GRID), lanes * vector).min(len),
        )
    };
    let spare = (demand.rows * len.div_ceil(span) * lanes).div_ceil(PAIR_THREADS);
    let rows = within_work(demand, vector, spare.min(demand.rows).min(MOST_PAIR_ROWS), 2);
    let threads = context
        .threads
        .unwrap_or((lanes * demand.rows.next_power_of_two()).clamp(32, THREADS / 2).max(lanes));
    let unroll =
        affordable(demand, vector, within_work(demand, rows * vector, (span / (lanes * vector)).min(4), 1));
    Schedule { threads, lanes, vector, rows, unroll, span, ..base }
}
