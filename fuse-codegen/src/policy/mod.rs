//! The tuning policy: a [`Schedule`] for each class of stage.
//!
//! For a fold over the last axis, the vector, lanes and span fix the order of combination, so they
//! come from the row's length and the program alone. All else may follow the batch and the layout.

mod budget;
mod columns;
mod maps;
mod occupancy;
mod pairs;
mod patches;
mod rows;
mod scans;
mod table;
mod tiles;

use gpu_fuse_core::{ArraySpec, InputSpec, Plan};
pub(crate) use occupancy::resident_blocks;
pub use table::LONGEST_CHAIN;
use table::*;
pub(crate) use table::{MOST_EXCHANGE_BYTES, SECTOR_BYTES, SHARED_BYTES};

use crate::demand::Demand;
use crate::schedule::blocks;
use crate::{Arch, Patch, Schedule, Scope};

/// The lengths at which a schedule may change, for tests to try on either side.
pub fn thresholds() -> Vec<usize> {
    let powers = (1..=LARGE.ilog2() + 2).map(|power| 1 << power);
    let lanes = (4..=MOST_LANES.ilog2()).map(|power| ITEMS_PER_LANE << power);
    let lanes = lanes.chain([*FEW_LANES_ROWS.end()]);
    powers.chain(lanes).chain((3..8).map(|blocks| blocks * LONGEST_BLOCK_ROW)).collect()
}

/// The longest rows that `arch` may hold on chip, to be tried in turn until the plan [`can_run`].
pub(crate) fn longest_rows(arch: Arch) -> impl Iterator<Item = usize> {
    [LONGEST_HELD_ROW, LONGEST_BLOCK_ROW, LONGEST_WARP_ROW]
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
        patch: Patch::Along,
        chains: 1,
        siblings: 1,
        sure_vectors: 0,
        has_tail: false,
        prefetch: if demand.across { GROUP_PREFETCH } else { 0 },
        keeps_row: demand.stage.sweeps() > 1 || demand.across,
        staged_rows: None,
        gathered_parts: 1,
        parks: false,
        dealt_store: None,
        rotates: false,
        fetches_lines: false,
        wide_positions: demand.needs_wide_positions(),
    };
    let (combines, streams) = (demand.folds || demand.scans || demand.across, !base.keeps_row);
    let promised = demand.stage.fixed_order && demand.folds && !demand.exact;
    let columns_fit = !demand.across && (streams || demand.len <= LONGEST_BLOCK_ROW / COLUMN_SPACING);
    let mut schedule = if !combines && (demand.stage.rows.is_empty() || demand.is_stencil()) {
        maps::flat(demand, context, base)
    } else if !combines && demand.has_transposed_stream() {
        maps::transposing(demand, context, base)
    } else if demand.lies_in_columns() && !promised && columns_fit {
        columns::schedule(demand, context, base)
    } else if streams && demand.scans && demand.len > LONGEST_BLOCK_ROW / 2 {
        scans::schedule(demand, context, base)
    } else if streams && demand.stage.pairwise && !demand.scans && !context.was_held && !demand.stage.one_tree
    {
        pairs::schedule(demand, context, base)
    } else {
        rows::schedule(demand, context, base)
    };
    budget::fit_exchange(demand, &mut schedule);
    tiles::lay_out(demand, context, &mut schedule);
    schedule
}

/// Whether stages that wait for each other are so small that one block is quicker than tickets.
pub(crate) fn fits_one_block(schedules: &[Schedule]) -> bool {
    blocks(schedules) <= schedules.len() + 1
}

/// Whether the blocks of the `early` stages should go on to the `later` ones. That spares all a wait for their
/// tickets, which would also deal the early pieces unevenly among multiprocessors.
pub(crate) fn suits_crew(early: &[Schedule], later: &[Schedule]) -> bool {
    let (early, later) = (blocks(early), blocks(later));
    early + later > ONE_WAVE && early.max(later) <= MOST_CREW && later <= 2 * early
}

/// For a kernel that is one long scan, the few blocks that should take its tiles one after another.
/// That takes registers, which only a scan that parks its values has to spare.
pub(crate) fn streaming_blocks(schedules: &[Schedule]) -> Option<usize> {
    let [schedule] = schedules else { return None };
    (schedule.parks && schedule.blocks() > FULL_GRID).then_some(FULL_GRID)
}

/// How many copies of each count a block keeps, if it has `room` for so many and makes `additions` to each count.
pub(crate) fn tally_copies(plan: &Plan, schedule: &Schedule, room: usize, additions: usize) -> usize {
    let copies = budget::floor_power(room.min(TALLY_COPIES));
    if copies == 1 || additions < ADDITIONS_PER_COPY * copies {
        return 1;
    }
    let streams = Demand::of(plan, &plan.stages[schedule.stage]).streams;
    if streams.iter().map(|stream| stream.size).sum::<usize>() <= NARROW_ITEM_BYTES { copies } else { 1 }
}
