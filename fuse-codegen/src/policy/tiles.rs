//! Once a stage has its teams: how their tiles cover it, and how their parts meet.

use gpu_fuse_core::plan::Stage;

use super::table::*;
use super::{Context, budget, patches};
use crate::demand::Demand;
use crate::{Schedule, Scope};

pub fn lay_out(demand: &Demand<'_>, context: Context, schedule: &mut Schedule) {
    if !schedule.keeps_row && !demand.scans {
        patches::pad_runs(demand, schedule);
    }
    cut_chains(demand, schedule);
    count_blocks(demand, context, schedule);
    schedule.sure_vectors = sure_vectors(demand.stage, schedule);
    cut_tail(demand, schedule);
    size_mail(demand, schedule);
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
        let words = LOOK_BACK_WORDS[usize::from(demand.commutes || schedule.spacing > 1)];
        schedule.siblings = budget::floor_power(4 * words / demand.state_bytes);
    }
    if schedule.parts > schedule.lanes {
        let words = (schedule.rows * demand.state_bytes).div_ceil(4).max(1);
        let many = words == 1 && schedule.parts > 4 * schedule.lanes;
        schedule.gathered_parts = (GATHERED_WORDS[usize::from(many)] / words).max(1);
    }
}
