//! Folds over pairs: a thread takes several rows, so that each item that it loads serves them all.

use super::Context;
use super::budget::{affordable, floor_power, span_for, within_work};
use super::table::*;
use crate::Schedule;
use crate::demand::Demand;

pub fn schedule(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let (vector, lanes, span) = order(demand);
    let (busy, rounds) = (demand.rows * demand.len.div_ceil(span) * lanes, span / (lanes * vector));
    let (rows, unroll) = if let Some(states) = LOOP_BYTES.checked_div(demand.loop_bytes) {
        // A pass loads something for each row and for each item, so a square of them loads least.
        let pairs = within_work(demand, vector, states / vector, 3);
        let spare = busy.div_ceil(LOOPING_THREADS).min(demand.rows);
        let rows = floor_power(spare.min(pairs).min(if lanes < 32 { 4 } else { MOST_PAIR_ROWS }));
        (rows, floor_power((pairs / rows).min(rounds).min(4)))
    } else {
        let rows =
            within_work(demand, vector, busy.div_ceil(PAIR_THREADS).min(demand.rows).min(MOST_PAIR_ROWS), 2);
        (rows, affordable(demand, vector, within_work(demand, rows * vector, rounds.min(4), 1)))
    };
    let threads = context
        .threads
        .unwrap_or((lanes * demand.rows.next_power_of_two()).clamp(32, THREADS / 2).max(lanes));
    Schedule { threads, lanes, vector, rows, unroll, span, ..base }
}

/// The vector, the lanes and the span. Unless the fold is exact, they ignore the number of rows.
fn order(demand: &Demand<'_>) -> (usize, usize, usize) {
    let (len, flat) = (demand.len, demand.stage.axis.len() == 1);
    if demand.exact && demand.rows >= SMALL / 8 {
        let wanted = (2 * FULL_GRID * THREADS).div_ceil(demand.rows).next_power_of_two();
        return (1, wanted.min(32).min(floor_power(len / 32)), len);
    }
    if len <= SHORT_PAIRWISE_ROW && flat {
        return (len.next_power_of_two().min(4), len.div_ceil(4).next_power_of_two(), len);
    }
    let lanes = floor_power(len / 8).min(32).max((len / 32).next_power_of_two()).min(THREADS);
    // Wide loads save instructions, but quick arithmetic cannot cover the longer wait for them.
    let vector = if len >= SHORTEST_WIDE_PAIR_ROW && flat && !demand.plan.fast_math { 4 } else { 1 };
    let parts = len.div_ceil(2 * LONGEST_BLOCK_ROW).min(FULL_GRID);
    (vector, lanes, span_for(len, parts, lanes * vector).min(len))
}
