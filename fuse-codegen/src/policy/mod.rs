//! The tuning policy: a [`Schedule`] for each class of stage.
//!
//! For a fold over the last axis, the vector, lanes and span fix the order of combination, so they
//! come from the row's length and the program alone. All else may follow the batch and the layout.

mod budget;
mod columns;
mod maps;
mod occupancy;
mod rows;
mod table;

use gpu_fuse_core::plan::Stage;
use gpu_fuse_core::{ArraySpec, InputSpec, Plan};
pub(crate) use occupancy::resident_blocks;
use table::*;
pub(crate) use table::{MOST_EXCHANGE_BYTES, SHARED_BYTES};

use crate::demand::Demand;
use crate::{Arch, Schedule, Scope};

/// The lengths at which a schedule may change, for tests to try on either side.
pub fn thresholds() -> Vec<usize> {
    let powers = (1..=LARGE.ilog2() + 2).map(|power| 1 << power);
    let lanes = (4..=MOST_LANES.ilog2()).map(|power| ITEMS_PER_LANE << power);
    powers.chain(lanes).chain((3..8).map(|blocks| blocks * LONGEST_BLOCK_ROW)).collect()
}

/// The longest rows that `arch` may hold on chip, to be tried in turn until the plan [`can_run`].
pub(crate) fn longest_rows(arch: Arch) -> impl Iterator<Item = usize> {
    [LONGEST_CLUSTER_ROW, LONGEST_BLOCK_ROW, LONGEST_WARP_ROW]
        .into_iter()
        .skip(usize::from(!arch.has_clusters()))
}

/// Whether one kernel can follow `schedules`.
pub(crate) fn can_run(plan: &Plan, schedules: &[Schedule]) -> bool {
    schedules.iter().all(|schedule| {
        let demand = Demand::of(plan, &plan.stages[schedule.stage]);
        // A cluster's blocks are fixed by their numbers, so they cannot take tickets, as scans and other stages need.
        let takes_tickets = demand.scans || schedules.len() > 1;
        !(schedule.scope() == Scope::Cluster && takes_tickets)
            && budget::exchange_bytes(&demand, schedule) <= MOST_EXCHANGE_BYTES
    })
}

/// Schedules for `stages`, which share one kernel and so one size of block.
///
/// `held_lengths` are those of the rows that a rejected plan held on chip. Whether it is rejected
/// may depend on the batch, so such rows keep the order of held ones.
pub(crate) fn schedule(
    plan: &Plan,
    stages: &[usize],
    inputs: &[InputSpec],
    held_lengths: &[usize],
) -> Vec<Schedule> {
    let demands: Vec<_> = stages.iter().map(|&stage| Demand::of(plan, &plan.stages[stage])).collect();
    let (alone, full_vector) = (stages.len() == 1, full_vector(inputs));
    let choose = |threads| {
        stages.iter().zip(&demands).map(move |(&stage, demand)| {
            choose(
                stage,
                demand,
                Context { threads, alone, full_vector, was_held: held_lengths.contains(&demand.len) },
            )
        })
    };
    let threads = choose(None).map(|schedule| schedule.threads).max();
    let schedules: Vec<_> = choose(threads).collect();
    // Stages that wait for each other are quickest in one block, even a large one.
    let in_one_block = |schedules: &Vec<Schedule>| schedules.iter().all(|schedule| schedule.blocks() == 1);
    let could_widen = !alone && threads < Some(WIDE_THREADS) && !in_one_block(&schedules);
    could_widen.then(|| choose(Some(WIDE_THREADS)).collect()).filter(in_one_block).unwrap_or(schedules)
}

#[derive(Clone, Copy)]
struct Context {
    /// The size of the kernel's blocks, once every stage has said what it would like.
    threads: Option<usize>,
    /// Whether the stage has the kernel to itself, so that a block costs no ticket.
    alone: bool,
    full_vector: usize,
    /// Whether its rows must fold in the order of held ones.
    was_held: bool,
}

/// The items in a 16-byte access to the program's main input: of those of the highest rank, the widest float.
fn full_vector(inputs: &[InputSpec]) -> usize {
    let arrays =
        inputs.iter().filter_map(|input| if let InputSpec::Array(spec) = input { Some(spec) } else { None });
    let main = arrays.map(|spec| (spec.shape.len(), spec.dtype.is_float(), spec.dtype.size())).max();
    ArraySpec::ALIGNMENT / main.map_or(4, |(.., size)| size)
}

fn choose(stage: usize, demand: &Demand<'_>, context: Context) -> Schedule {
    let base = Schedule {
        stage,
        threads: context.threads.unwrap_or(THREADS),
        lanes: 1,
        spacing: 1,
        vector: 1,
        unroll: 1,
        rows: 1,
        adjacent_rows: false,
        span: demand.len,
        parts: 1,
        interleaved: false,
        turns: demand.stage.group,
        row_blocks: 1,
        padded_run: None,
        tile_runs: 1,
        runs_alternate: false,
        siblings: 1,
        sure_vectors: 0,
        has_tail: false,
        prefetch: if demand.across { GROUP_PREFETCH } else { 0 },
        keeps_row: demand.stage.sweeps() > 1 || demand.across,
        staged_rows: None,
        gathered_parts: 1,
        parks: false,
        rotates: false,
        wide_positions: demand.needs_wide_positions(),
    };
    let (combines, streams) = (demand.folds || demand.scans || demand.across, !base.keeps_row);
    let promised = demand.stage.fixed_order && demand.folds && !demand.exact;
    let columns_fit = !demand.across && (streams || demand.len <= LONGEST_BLOCK_ROW / COLUMN_SPACING);
    let mut schedule = if !combines && demand.stage.rows.is_empty() {
        maps::flat(demand, context, base)
    } else if !combines && demand.has_transposed_stream() {
        maps::transposing(demand, base)
    } else if demand.lies_in_columns() && !promised && columns_fit {
        columns::schedule(demand, context, base)
    } else if streams && demand.scans && demand.len > LONGEST_BLOCK_ROW / 2 {
        rows::long_scan(demand, base)
    } else if streams && demand.stage.pairwise && !demand.scans && !context.was_held {
        rows::pairs(demand, context, base)
    } else {
        rows::schedule(demand, context, base)
    };
    budget::fit_exchange(demand, &mut schedule);
    if streams && !demand.scans {
        pad_runs(demand, &mut schedule);
    }
    count_blocks(demand, context, &mut schedule);
    schedule.sure_vectors = sure_vectors(demand.stage, &schedule);
    cut_tail(demand, &mut schedule);
    if demand.scans && schedule.parts > 1 {
        schedule.siblings = budget::floor_power(4 * LOOK_BACK_WORDS / demand.state_bytes);
    }
    if schedule.parts > schedule.lanes {
        let words = (schedule.rows * demand.state_bytes).div_ceil(4).max(1);
        let many = words == 1 && schedule.parts > 4 * schedule.lanes;
        schedule.gathered_parts = (GATHERED_WORDS[usize::from(many)] / words).max(1);
    }
    schedule
}

/// Lets a tile find its coordinates once, rather than for each vector, where little of it would be padding.
fn pad_runs(demand: &Demand<'_>, schedule: &mut Schedule) {
    let [_, .., run] = demand.stage.axis[..] else { return };
    let (transposed, stencil) = (demand.is_transposed_along_axis(), demand.is_stencil());
    let in_patches = demand.commutes && schedule.lanes >= THREADS && (transposed || stencil);
    let tile_runs = if in_patches { PATCH_RUNS } else { 1 };
    let mut wanted = schedule.unroll;
    if in_patches && !transposed {
        // Most of its loads hit the cache, so they need not all be in flight together.
        let items = STENCIL_BYTES[usize::from(demand.len >= LARGE)] / demand.element_size();
        wanted = budget::within_work(demand, schedule.vector, (items / schedule.vector).min(8), 1);
    }
    let padded = |unroll: usize| run.next_multiple_of(unroll * schedule.lanes / tile_runs * schedule.vector);
    let unrolls = [wanted, wanted.div_ceil(2), if in_patches { wanted.div_ceil(4) } else { wanted }];
    let room = schedule.wide_positions || demand.len < 1 << 30;
    let Some(unroll) = unrolls.into_iter().find(|&unroll| room && 4 * run >= 3 * padded(unroll)) else {
        return;
    };
    let (parts, one_tile) = (demand.len.div_ceil(schedule.span), !schedule.loops());
    (schedule.padded_run, schedule.unroll, schedule.tile_runs) = (Some(padded(unroll)), unroll, tile_runs);
    schedule.runs_alternate = in_patches && transposed;
    schedule.span = if one_tile && parts > 1 {
        schedule.tile()
    } else {
        budget::span_for(schedule.padded_len(demand.stage), parts, schedule.tile())
    };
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
    let flat = demand.stage.axis.len() == 1 && schedule.spacing == 1 && !schedule.keeps_row;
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

/// Whether stages that wait for each other are so small that one block is quicker than tickets.
pub(crate) fn fits_one_block(schedules: &[Schedule]) -> bool {
    schedules.iter().map(Schedule::blocks).sum::<usize>() <= schedules.len() + 1
}

/// For a kernel that is one long scan, the few blocks that should take its tiles one after another.
pub(crate) fn streaming_blocks(schedules: &[Schedule]) -> Option<usize> {
    let [schedule] = schedules else { return None };
    (schedule.warps() > 1 && schedule.blocks() > FULL_GRID).then_some(FULL_GRID)
}
