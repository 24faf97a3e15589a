//! Once a stage has its teams: how their tiles cover it, and how their parts meet.

use super::budget::floor_power;
use super::gpu::REGISTER_BYTES;
use super::{Context, LONGEST_CHAIN, patches};
use crate::{Cover, Home, Schedule, Scope, Split, Walk};

pub fn lay_out(context: &Context<'_>, schedule: &mut Schedule) {
    let demand = context.demand;
    if schedule.home != Home::Row && !demand.scans && !demand.stage.fixed_order {
        patches::pad_runs(context, schedule);
    }
    cut_chains(context, schedule);
    count_blocks(context, schedule);
    schedule.sure_vectors = sure_vectors(context, schedule);
    cut_tail(context, schedule);
}

/// Cuts what a thread adds in turn into chains, to bound the rounding error. A scan's carry from tile to tile
/// is a chain too, which a look-back replaces by a tree.
fn cut_chains(context: &Context<'_>, schedule: &mut Schedule) {
    let demand = context.demand;
    let tiles = |schedule: &Schedule| schedule.span.div_ceil(schedule.tile());
    if demand.scans && !demand.exact && tiles(schedule) > LONGEST_CHAIN {
        schedule.span = schedule.tile();
    }
    let links = match schedule.loops() {
        _ if demand.across => schedule.turns,
        true => tiles(schedule) * schedule.unroll,
        false => 1,
    };
    // Counting links costs a long row little, and spares the longer ones a kernel of their own.
    let fewest = if demand.folds
        && context.is_general(schedule)
        && context.is_large()
        && has_many_tiles(context, schedule)
    {
        2
    } else {
        1
    };
    schedule.chains = links.div_ceil(LONGEST_CHAIN).max(fewest);
}

fn count_blocks(context: &Context<'_>, schedule: &mut Schedule) {
    let demand = context.demand;
    split(context, schedule, schedule.padded_len(demand.stage).div_ceil(schedule.span));
    if schedule.scope() == Scope::Grid && schedule.loops() && demand.commutes && !demand.keeps_flat_order() {
        schedule.walk = Walk::Interleaved;
    }
    let row_blocks =
        |schedule: &Schedule| demand.rows.div_ceil(schedule.turns).div_ceil(schedule.block_rows());
    if !demand.across && schedule.parts == 1 && (context.waits || demand.adds) {
        schedule.turns = row_blocks(schedule).div_ceil(context.most_costly_blocks());
    }
    schedule.row_blocks = row_blocks(schedule);
}

fn has_many_tiles(context: &Context<'_>, schedule: &Schedule) -> bool {
    schedule.span.min(context.demand.len) >= context.tuning.grid.tail_min_tiles * schedule.tile()
}

/// Gives a long row's last items code of their own. That spares its whole tiles their bounds tests, which cost
/// instructions, and registers that a scan needs.
fn cut_tail(context: &Context<'_>, schedule: &mut Schedule) {
    let demand = context.demand;
    let is_shared = demand.folds && context.is_general(schedule);
    let tested = (schedule.sure_vectors < schedule.unroll || is_shared) && schedule.unroll > 1;
    let along = schedule.spacing == 1 || demand.lies_in_columns() && !demand.scans;
    let flat = demand.is_flat() && along && schedule.home != Home::Row;
    let long_scan = demand.scans && schedule.parts > 1 && !schedule.loops();
    if tested && flat && (long_scan || has_many_tiles(context, schedule) && schedule.parts > 1) {
        (schedule.walk, schedule.sure_vectors) = (Walk::WithTail, schedule.unroll);
        if long_scan {
            let rounds = (demand.len % schedule.span).div_ceil(schedule.round());
            split(context, schedule, demand.len / schedule.span + rounds);
        }
    }
}

/// How many of a tile's first vectors need no bounds test, since every thread has them.
fn sure_vectors(context: &Context<'_>, schedule: &Schedule) -> usize {
    let (stage, tested) = (context.demand.stage, context.tuning.grid.tested_vectors);
    if schedule.tile_runs() > 1 {
        return 0;
    }
    let (len, tile, unroll) = (stage.row_len(), schedule.tile(), schedule.unroll);
    let pieces = match (schedule.cover, schedule.walk) {
        (Cover::Padded { .. }, _) | (_, Walk::Interleaved) => [schedule.run_len(stage); 2],
        _ => [schedule.span.min(len), len - (schedule.parts - 1) * schedule.span],
    };
    let [first, last] = pieces.map(|len| (len - 1) % tile + 1);
    let sure = first.min(last) / (schedule.team_size * schedule.vector);
    let one_tile = !schedule.loops() && schedule.scope() != Scope::Grid;
    let nearly =
        [tested, 2 * tested].into_iter().map(|tested| unroll.saturating_sub(tested)).filter(|_| one_tile);
    [unroll].into_iter().chain(nearly).find(|&count| count <= sure).unwrap_or(0)
}

/// Cuts a row into `parts`, and says how they meet.
fn split(context: &Context<'_>, schedule: &mut Schedule, parts: usize) {
    let (demand, scans, grid) = (context.demand, &context.tuning.scans, &context.tuning.grid);
    let words = (schedule.rows * demand.fold_state_bytes).div_ceil(REGISTER_BYTES).max(1);
    let many = words == 1 && (parts > grid.gathered_words * schedule.team_size || schedule.chains > 1);
    let wanted = if many { grid.many_gathered_words } else { grid.gathered_words };
    let batch = if parts > schedule.team_size || demand.rows == 1 && context.shares_a_kernel() {
        floor_power(wanted / words)
    } else {
        1
    };
    schedule.parts = parts;
    schedule.split = match parts {
        1 => Split::Whole,
        _ if schedule.home == Home::Row => Split::Cluster,
        _ if demand.scans => {
            let coalesced = demand.commutes || schedule.spacing > 1;
            let words = if coalesced { scans.look_back_words } else { scans.ordered_look_back_words };
            Split::LookBack { siblings: floor_power(REGISTER_BYTES * words / demand.state_bytes), batch }
        }
        _ if demand.folds => Split::Gather { batch },
        _ => Split::Independent,
    };
}
