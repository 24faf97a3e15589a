//! Once a stage has its teams: how their tiles cover it, and how their parts meet.

use gpu_fuse_core::plan::Stage;

use super::table::*;
use super::{Context, budget};
use crate::demand::Demand;
use crate::{Patch, Schedule, Scope};

pub fn lay_out(demand: &Demand<'_>, context: Context, schedule: &mut Schedule) {
    if !schedule.keeps_row && !demand.scans {
        pad_runs(demand, schedule);
    }
    cut_chains(demand, schedule);
    count_blocks(demand, context, schedule);
    schedule.sure_vectors = sure_vectors(demand.stage, schedule);
    cut_tail(demand, schedule);
    size_mail(demand, schedule);
}

/// Lets a tile find its coordinates once, rather than for each vector, where little of it would be padding.
fn pad_runs(demand: &Demand<'_>, schedule: &mut Schedule) {
    let [.., _, run] = demand.stage.axis[..] else { return };
    let padded = |unroll: usize, tile_runs| {
        run.next_multiple_of(unroll * schedule.lanes / tile_runs * schedule.vector)
    };
    let room = schedule.wide_positions || demand.len < 1 << 30;
    let mut shapes = patches_down(demand, schedule).into_iter().chain(patches_along(demand, schedule));
    let Some((patch, unroll, tile_runs)) =
        shapes.find(|&(_, unroll, tile_runs)| room && 4 * run >= 3 * padded(unroll, tile_runs))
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

fn suits_patches(demand: &Demand<'_>, schedule: &Schedule) -> bool {
    demand.commutes && schedule.lanes >= THREADS && (demand.is_transposed_along_axis() || demand.is_stencil())
}

/// The shapes to try in turn, where the runs share what they load: records, or a stencil's many neighbours.
fn patches_down(demand: &Demand<'_>, schedule: &Schedule) -> Vec<Shape> {
    let runs = demand.stage.axis[demand.stage.axis.len() - 2];
    if demand.splits_records() && demand.commutes && demand.loop_bytes == 0 && schedule.lanes >= THREADS {
        let affordable = budget::within_work(demand, schedule.vector * runs, 2, 4) > 1;
        return affordable.then_some((Patch::Down, runs, runs)).into_iter().collect();
    }
    let plain = !demand.is_transposed_along_axis() && schedule.rows == 1 && demand.loop_bytes == 0;
    let gains = demand.streams.len() >= FEWEST_DOWN_STREAMS;
    let items =
        DOWN_ITEMS.into_iter().rfind(|&(points, _)| demand.points() > points).map_or(0, |(_, items)| items);
    let unroll = budget::within_work(demand, schedule.vector, items.div_ceil(schedule.vector).min(8), 2);
    let shapes = DOWN_LANES.into_iter().map(|along| (Patch::Down, unroll, schedule.lanes / along * unroll));
    let fits = |&(.., tile_runs): &Shape| 4 * runs >= 3 * runs.next_multiple_of(tile_runs);
    shapes.filter(|_| plain && gains && unroll > 1 && suits_patches(demand, schedule)).filter(fits).collect()
}

fn patches_along(demand: &Demand<'_>, schedule: &Schedule) -> [Shape; 3] {
    let (wanted, runs) = (schedule.unroll, demand.stage.axis[demand.stage.axis.len() - 2]);
    let large = demand.points() >= LARGE;
    if !suits_patches(demand, schedule) {
        return [1, 2, 2].map(|share| (Patch::Along, wanted.div_ceil(share), 1));
    }
    let affordable = |vectors| budget::within_work(demand, schedule.vector, vectors, 1);
    let (patch, wanted, tile_runs) = match demand.is_transposed_along_axis() {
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

/// Bounds rounding error. A scan's carry is a chain too, which a look-back replaces by a tree.
fn cut_chains(demand: &Demand<'_>, schedule: &mut Schedule) {
    let tiles = |schedule: &Schedule| schedule.span.div_ceil(schedule.tile());
    if demand.scans && !demand.exact && tiles(schedule) > LONGEST_CHAIN {
        schedule.span = schedule.tile();
    }
    let links = match schedule.loops() {
        _ if demand.across => schedule.turns,
        true => tiles(schedule) * schedule.unroll,
        false => 1,
    };
    schedule.chains = links.div_ceil(LONGEST_CHAIN);
}

fn count_blocks(demand: &Demand<'_>, context: Context, schedule: &mut Schedule) {
    schedule.parts = schedule.padded_len(demand.stage).div_ceil(schedule.span);
    schedule.interleaved =
        schedule.scope() == Scope::Grid && schedule.loops() && demand.commutes && demand.stage.axis.len() > 1;
    let row_blocks =
        |schedule: &Schedule| demand.rows.div_ceil(schedule.turns).div_ceil(schedule.teams() * schedule.rows);
    if !demand.across && schedule.parts == 1 && (!context.alone || demand.adds) {
        schedule.turns = row_blocks(schedule).div_ceil(budget::most_costly_blocks(demand));
    }
    schedule.row_blocks = row_blocks(schedule);
}

/// Spares a long row's tiles their tests, which cost instructions, and registers that a scan needs.
fn cut_tail(demand: &Demand<'_>, schedule: &mut Schedule) {
    let tested = schedule.sure_vectors < schedule.unroll && schedule.unroll > 1;
    let along = schedule.spacing == 1 || demand.lies_in_columns() && !demand.scans;
    let flat = demand.is_flat() && along && !schedule.keeps_row;
    let long_scan = demand.scans && schedule.parts > 1 && !schedule.loops();
    let many_tiles = schedule.span.min(demand.len) >= TILES_BEFORE_TAIL * schedule.tile();
    schedule.has_tail = tested && flat && (long_scan || many_tiles && schedule.parts > 1);
    if schedule.has_tail {
        schedule.sure_vectors = schedule.unroll;
    }
    if schedule.has_tail && long_scan {
        schedule.parts = demand.len / schedule.span + (demand.len % schedule.span).div_ceil(schedule.round());
    }
}

/// Few counts are told apart, because each is another kernel.
fn sure_vectors(stage: &Stage, schedule: &Schedule) -> usize {
    if schedule.tile_runs > 1 {
        return 0;
    }
    let (len, tile, unroll) = (stage.row_len(), schedule.tile(), schedule.unroll);
    let pieces = match schedule.padded_run.and(stage.axis.last()) {
        Some(&run) => [run; 2],
        None if schedule.interleaved => [len; 2],
        None => [schedule.span.min(len), len - (schedule.parts - 1) * schedule.span],
    };
    let [first, last] = pieces.map(|len| (len - 1) % tile + 1);
    let sure = first.min(last) / (schedule.lanes * schedule.vector);
    let one_tile = !schedule.loops() && schedule.scope() != Scope::Grid;
    let nearly = [4, 8].into_iter().map(|doubtful| unroll.saturating_sub(doubtful)).filter(|_| one_tile);
    [unroll].into_iter().chain(nearly).find(|&count| count <= sure).unwrap_or(0)
}

/// How much mail a lane asks for at once. Each request is a trip to memory, and each word takes registers.
fn size_mail(demand: &Demand<'_>, schedule: &mut Schedule) {
    if demand.scans && schedule.parts > 1 {
        schedule.siblings = budget::floor_power(4 * LOOK_BACK_WORDS / demand.state_bytes);
    }
    if schedule.parts > schedule.lanes {
        let words = (schedule.rows * demand.state_bytes).div_ceil(4).max(1);
        let many = words == 1 && schedule.parts > 4 * schedule.lanes;
        schedule.gathered_parts = (GATHERED_WORDS[usize::from(many)] / words).max(1);
    }
}
