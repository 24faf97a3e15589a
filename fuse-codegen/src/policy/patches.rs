//! Tiles of an axis that has several dimensions.

use super::budget;
use super::table::*;
use crate::demand::Demand;
use crate::{Patch, Schedule};

/// Lets a tile find its coordinates once, rather than for each vector, where little of it would be padding.
pub fn pad_runs(demand: &Demand<'_>, schedule: &mut Schedule) {
    let [.., runs, run] = demand.stage.axis[..] else { return };
    let padded = |unroll: usize, tile_runs| {
        run.next_multiple_of(unroll * schedule.lanes / tile_runs * schedule.vector)
    };
    let room = schedule.wide_positions || demand.len < 1 << 30;
    let mut shapes =
        patches_down(demand, schedule, runs).into_iter().chain(patches_along(demand, schedule, runs));
    let Some((patch, unroll, tile_runs)) =
        shapes.find(|&(_, unroll, tile_runs)| room && pads_little(run, padded(unroll, tile_runs)))
    else {
        return;
    };
    let (parts, one_tile) = (demand.len.div_ceil(schedule.span), !schedule.loops());
    *schedule = Schedule {
        padded_run: Some(padded(unroll, tile_runs)),
        patch,
        unroll,
        tile_runs,
        ..schedule.clone()
    };
    schedule.span = if one_tile && parts > 1 {
        schedule.tile()
    } else {
        budget::span_for(schedule.padded_len(demand.stage), parts, schedule.tile())
    };
}

/// A tile's patch, unrolling and runs.
type Shape = (Patch, usize, usize);

fn pads_little(len: usize, padded: usize) -> bool {
    4 * len >= 3 * padded
}

fn suits_patches(demand: &Demand<'_>, schedule: &Schedule) -> bool {
    demand.commutes && schedule.lanes >= THREADS
}

/// The shapes to try in turn, where the runs share what they load: records, or a stencil's many neighbours.
fn patches_down(demand: &Demand<'_>, schedule: &Schedule, runs: usize) -> Vec<Shape> {
    // A thread's next tile may start above where this one ends.
    if !suits_patches(demand, schedule) || demand.appends || demand.loop_bytes > 0 {
        return Vec::new();
    }
    if demand.splits_records() && !demand.folds {
        let affordable = budget::within_work(demand, schedule.vector * runs, 2, 4) > 1;
        return affordable.then_some((Patch::Down, runs, runs)).into_iter().collect();
    }
    let is_flat_stencil = demand.is_stencil() && !demand.is_transposed_along_axis() && schedule.rows == 1;
    let items =
        DOWN_ITEMS.into_iter().rfind(|&(points, _)| demand.points() > points).map_or(0, |(_, items)| items);
    let unroll = budget::within_work(demand, schedule.vector, items.div_ceil(schedule.vector).min(8), 2);
    let gains = is_flat_stencil && demand.streams.len() >= FEWEST_DOWN_STREAMS && unroll > 1;
    let shapes = DOWN_LANES.into_iter().map(|along| (Patch::Down, unroll, schedule.lanes / along * unroll));
    shapes.filter(|&(.., tile_runs)| gains && pads_little(runs, runs.next_multiple_of(tile_runs))).collect()
}

fn patches_along(demand: &Demand<'_>, schedule: &Schedule, runs: usize) -> [Shape; 3] {
    let (wanted, large) = (schedule.unroll, demand.points() >= LARGE);
    let transposed = demand.is_transposed_along_axis();
    if !suits_patches(demand, schedule) || !transposed && !demand.is_stencil() {
        return [1, 2, 2].map(|share| (Patch::Along, wanted.div_ceil(share), 1));
    }
    let affordable = |vectors| budget::within_work(demand, schedule.vector, vectors, 1);
    let (patch, wanted, tile_runs) = match transposed {
        true if large && runs >= PATCH_RUNS[1] => {
            (Patch::Alternating, affordable(ITEMS_PER_THREAD / schedule.vector), PATCH_RUNS[1])
        }
        true => (Patch::Alternating, wanted, PATCH_RUNS[0]),
        false if schedule.rows == 1 => {
            // Most of its loads hit the cache, so they need not all be in flight together.
            let vectors = STENCIL_BYTES[usize::from(large)] / demand.element_size() / schedule.vector;
            (
                Patch::Along,
                affordable(vectors.min(8).min(STENCIL_LOADS / demand.streams.len())),
                PATCH_RUNS[0],
            )
        }
        false => (Patch::Along, wanted, PATCH_RUNS[0]),
    };
    [1, 2, 4].map(|share| (patch, wanted.div_ceil(share), tile_runs))
}
