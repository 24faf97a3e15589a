//! Stages whose rows run along memory: a team's lanes take neighbouring vectors.

use super::budget::{
    affordable, floor_power, free_vector, held_vectors, row_vector, span_for, widest_vector, within_work,
};
use super::table::*;
use super::{Context, pairs};
use crate::Schedule;
use crate::demand::Demand;

/// The vector, from the row's length. Rows that it does not divide start at every alignment. That
/// costs a short vector's load little, but a row that is held or stored is then best taken an element a lane.
fn vector(demand: &Demand<'_>, context: Context, held: bool) -> usize {
    if !demand.is_flat() {
        return free_vector(demand);
    }
    let full = if demand.stage.fixed_order { context.full_vector } else { widest_vector(demand) };
    let ragged = demand.len >= SHORTEST_RAGGED_ROW && !held && !demand.stores_items();
    match demand.len {
        len if len > LONGEST_HELD_ROW || len.is_multiple_of(full) => full,
        len if ragged || len.is_multiple_of(full.min(4)) => full.min(4),
        _ => 1,
    }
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

/// The vector, the lanes and the span. They depart from [`order`] only where that changes no promised bit.
fn teams(demand: &Demand<'_>, context: Context) -> (usize, usize, usize) {
    let (len, points, flat) = (demand.len, demand.points(), demand.is_flat());
    let held = is_held(demand) || context.was_held && demand.stage.fixed_order;
    if demand.stage.one_tree {
        // With one vector each, the lanes' trees join into one.
        let vector = len.div_ceil(32).next_power_of_two().clamp(4, SHORT_ROW);
        return (vector, len.div_ceil(vector).next_power_of_two(), len);
    }
    let vector = vector(demand, context, held);
    let (lanes, span) = order(len, vector, held);
    let lanes = if vector == 1 { lanes_for_singles(demand, context, held).unwrap_or(lanes) } else { lanes };
    let any_order = demand.exact || !demand.stage.fixed_order && !demand.scans;
    let streams = !is_held(demand) && !demand.across;
    let short_and_many = len <= SHORT_ROW && flat && points > SMALL && !demand.scans;
    if short_and_many && (demand.lies_in_columns() || vector < 4 && !demand.stores_items()) {
        // The cache can serve a thread its own short row, and the tree is the same.
        (len.next_power_of_two(), 1, len)
    } else if any_order && streams && !held && len > LONGEST_BLOCK_ROW && points <= 4 * LONGEST_BLOCK_ROW {
        // There are too few rows to keep the GPU busy.
        (vector, lanes, SHORTEST_PART[1])
    } else if demand.exact && streams && span == len && demand.rows >= 16 * FULL_GRID {
        // With rows to spare, a warp needs no barrier.
        (vector, lanes.min(32), span)
    } else if any_order && demand.rows == 1 && span == len {
        // No other row needs the rest of the block.
        let most = context.threads.unwrap_or(if context.alone { WIDE_THREADS } else { THREADS });
        (vector, lanes.max(len.div_ceil(vector).next_power_of_two().min(most)), span)
    } else if !flat && !held && len > 4 * LONGEST_BLOCK_ROW {
        // With short parts, what runs together lies together, even as blocks drift apart.
        let parts = (MOST_PARTS / 2 / demand.rows).max(len / (THREADS * vector * LONGEST_CHAIN));
        (vector, lanes, span_for(len, parts.min(MOST_PARTS), SHORTEST_PART[1]).min(len))
    } else {
        (vector, lanes, span)
    }
}

/// Where a row that goes an element a lane is better off with fewer lanes than [`order`] gives it.
fn lanes_for_singles(demand: &Demand<'_>, context: Context, held: bool) -> Option<usize> {
    if held {
        // Narrow elements arrive too fast for a large team to fold them.
        let gains = context.full_vector > 4 && !demand.scans && FULL_LANES_ROWS.contains(&demand.len);
        gains.then(|| demand.len.div_ceil(MOST_HELD_ITEMS).next_power_of_two())
    } else {
        // They leave less of their last round empty.
        (FEW_LANES_ROWS.contains(&demand.len) && !demand.stores_items()).then_some(FEWEST_LANES / 2)
    }
}

fn is_held(demand: &Demand<'_>) -> bool {
    demand.stage.sweeps() > 1 || demand.scans
}

/// How many of its `rounds` vectors a lane takes at once.
fn unroll(demand: &Demand<'_>, vector: usize, rounds: usize) -> usize {
    let points = demand.points();
    // A second trip to memory would be much of a small or medium stage's time.
    let medium = points < LARGE && demand.len > LONGEST_BLOCK_ROW && !demand.stores_items();
    match rounds {
        _ if is_held(demand) || demand.across => held_vectors(rounds),
        8.. if medium && (rounds > 8 || demand.work > 4) => within_work(demand, vector, 8, 2),
        ..=4 if points <= SMALL && vector > 1 => within_work(demand, vector, rounds.next_power_of_two(), 2),
        2.. if demand.adds => affordable(demand, vector, rounds.min(4)).max(2),
        _ => {
            let narrow = vector * demand.element_size() <= 8 && demand.len <= LONGEST_BLOCK_ROW;
            let most = if vector == 1 { ITEMS_PER_THREAD } else { 4 << usize::from(narrow) };
            affordable(demand, vector, rounds.next_power_of_two().min(most))
        }
    }
}

pub fn schedule(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let (len, points, held) = (demand.len, demand.points(), is_held(demand));
    let (vector, lanes, span) = teams(demand, context);
    let unroll = unroll(demand, vector, span.div_ceil(lanes * vector));
    let wanted_threads = match points {
        _ if points <= SMALL => THREADS / 4,
        _ if held && span < len => lanes,
        _ if held && lanes > 32 => HOLDING_THREADS,
        _ => THREADS,
    };
    let spacing =
        if demand.scans || demand.across || span < len { 1 } else { pairs::spacing(demand, context, lanes) };
    let threads = context.threads.unwrap_or(
        wanted_threads.min((lanes * demand.rows).next_power_of_two()).max(lanes * spacing).max(32),
    );
    let mut schedule = Schedule { threads, lanes, spacing, vector, unroll, span, ..base };
    if (demand.lies_in_columns() || demand.has_transposed_stream())
        && !held
        && !demand.across
        && demand.commutes
    {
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
            let few_lanes = vector == 1 && lanes < FEWEST_LANES && len > SHORT_ROW;
            let wanted = ITEMS_PER_THREAD >> usize::from(few_lanes);
            affordable(demand, items, (wanted / items).min(8))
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
    let single = schedule.vector == 1 && demand.is_flat();
    plain && dense && one_team && held && single && demand.state_bytes <= SMALL_STATE_BYTES
}
