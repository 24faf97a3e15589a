//! The policy makes every decision about a kernel, from its plan, a [`Gpu`]'s limits and a `Tuning`'s figures.
//! It gives each stage a [`Schedule`], and then settles how each step runs and how blocks get their work.
//!
//! For a fold over the last axis, the vector, team size and span fix the order of combination, so they
//! come from the row's length and the program alone. All else may follow the batch and the layout.

mod budget;
mod classes;
mod clusters;
mod columns;
mod demand;
mod frames;
mod gpu;
mod grid;
mod homes;
mod loops;
mod maps;
mod occupancy;
mod overlap;
mod pairs;
mod patches;
mod products;
mod records;
mod rows;
mod scans;
mod sortings;
mod spread;
mod stencils;
mod steps;
mod subroutines;
mod tiles;
mod transfers;
mod tuning;

pub(crate) use self::transfers::zero_bits;
use demand::Demand;
pub use gpu::Gpu;
use gpu::REGISTER_BYTES;
use gpu_fuse_core::plan::{Action, LONGEST_BLOCK_ROW, LONGEST_HELD_ROW, Sorting, Stage};
use gpu_fuse_core::{ArraySpec, DType, InputSpec, Plan};
pub(crate) use tuning::{Literals, Tuning};

use crate::loops::items_in_step;
use crate::{Home, Loads, RowOrder, Schedule, Scope};

/// The most vectors that a thread adds in turn. The documented bound on a sum's error rests on it.
pub const LONGEST_CHAIN: usize = 64;
/// Up to this many items, a fold over pairs is one balanced tree, as it is where the planner unrolls a short one.
const SHORT_PAIRWISE_ROW: usize = 128;

/// The lengths at which a schedule may change, for tests to try on either side.
pub fn thresholds() -> Vec<usize> {
    let tuning = &Tuning::H100;
    let powers = (1..=tuning.large_points.ilog2() + 2).map(|power| 1 << power);
    let teams = tuning.rows.min_team_size.ilog2()..=(LONGEST_BLOCK_ROW / tuning.held_items).ilog2();
    let lengths =
        teams.map(|power| tuning.rows.items_per_thread << power).chain([tuning.rows.small_team_max_len]);
    let parts = (3..LONGEST_HELD_ROW / LONGEST_BLOCK_ROW).map(|blocks| blocks * LONGEST_BLOCK_ROW);
    powers.chain(lengths).chain(parts).collect()
}

/// All that the policy reads beside the plan.
#[derive(Clone, Copy)]
pub(crate) struct Policy<'a> {
    pub gpu: &'a Gpu,
    pub tuning: &'a Tuning,
}

impl Policy<'_> {
    /// The longest rows that a plan may hold on chip, to be tried in turn until it [`can_run`](Self::can_run).
    /// They ignore the GPU, so that every GPU starts from the same plan and adds in the same order.
    pub fn longest_rows(self) -> [usize; 3] {
        [LONGEST_HELD_ROW, LONGEST_BLOCK_ROW, self.tuning.rows.warp_held_max_len]
    }

    /// The most neighbouring items that a thread takes of a row whose order is fixed.
    pub fn row_vector(self, inputs: &[InputSpec]) -> usize {
        full_vector(main_element_size(inputs)).max(self.tuning.pairs.vector)
    }

    /// The bytes of shared memory that a stage may use.
    pub fn shared_bytes(self) -> usize {
        self.gpu.shared_bytes_per_block - self.tuning.reserved_shared_bytes
    }

    /// Whether one kernel can follow `schedules`, and is not held up by a row that should leave the chip.
    pub fn can_run(self, plan: &Plan, schedules: &[Schedule]) -> bool {
        let points = |schedule: &Schedule| {
            let stage = &plan.stages[schedule.stage];
            stage.row_count() * stage.row_len()
        };
        let most_points = schedules.iter().map(points).max();
        schedules.iter().all(|schedule| {
            let demand = Demand::of(self.tuning, plan, &plan.stages[schedule.stage]);
            // A cluster's blocks are fixed by their numbers, so they cannot take tickets, as scans and most other stages need.
            // Beside a selection, a scan stays in the cluster too, and the stage cannot be split where there is none.
            let selects = demand.stage.has(Sorting::Select);
            let takes_tickets = !self.can_follow_clusters(plan, schedules)
                || if selects { schedule.parts > self.gpu.largest_cluster } else { demand.scans };
            let is_held_freely = demand.stage.sweeps() > 1 && !demand.stage.fixed_order && !demand.scans;
            // Light work gains more by staying on chip than by having more blocks.
            let is_heavy = demand.work > self.tuning.occupancy.light_instructions;
            let holds_up = is_held_freely
                && is_heavy
                && Some(demand.points()) == most_points
                && overloads(self.tuning, &demand, schedule.span);
            !(holds_up || schedule.scope() == Scope::Cluster && takes_tickets)
                && budget::exchange_bytes(&demand, schedule)
                    + sortings::workspace_bytes(demand.stage, schedule) / 2
                    <= self.tuning.max_exchange_bytes
        })
    }

    /// Schedules for `stages`, which share one kernel and so one size of block.
    ///
    /// `held` are the stages of rejected plans that held their rows on chip. Whether it is rejected
    /// may depend on the batch, so such rows keep the order of held ones.
    pub fn schedule(
        self,
        plan: &Plan,
        stages: &[usize],
        inputs: &[InputSpec],
        held: &[Stage],
    ) -> Vec<Schedule> {
        let Policy { gpu, tuning } = self;
        let demands: Vec<_> =
            stages.iter().map(|&stage| Demand::of(self.tuning, plan, &plan.stages[stage])).collect();
        let (alone, main_size) = (stages.len() == 1 && plan.loops.is_empty(), main_element_size(inputs));
        let waits = !alone && demands.iter().any(|demand| demand.scans || !demand.stage.needs.is_empty());
        let most_points = demands.iter().map(Demand::points).max().unwrap_or(0);
        let has_segments = demands.iter().any(|demand| items_in_step(demand.stage).is_some());
        let has_few_registers = self.has_few_registers(demands.iter().map(|demand| demand.stage));
        let is_brief = most_points < tuning.large_points && demands.iter().any(|demand| demand.across);
        let beside_sorting = demands.iter().any(|demand| demand.stage.sortings().next().is_some());
        let choose = |threads| {
            stages.iter().zip(&demands).map(move |(&stage, demand)| {
                let mut alike = held.iter().filter(|stage| stage.row_len() == demand.len).peekable();
                let was_held = alike.peek().is_some();
                let was_selected = alike.any(|stage| stage.has(Sorting::Select));
                choose(
                    &Context {
                        gpu,
                        tuning,
                        demand,
                        threads,
                        alone,
                        waits,
                        most_points,
                        main_size,
                        was_held,
                        was_selected,
                        has_segments,
                        has_few_registers,
                        beside_sorting,
                        is_brief,
                    },
                    stage,
                )
            })
        };
        let threads = choose(None).map(|schedule| schedule.threads).chain(self.resident_threads(plan)).max();
        let schedules: Vec<_> = choose(threads).collect();
        // Stages that wait for each other are quickest in one block, even a large one.
        let in_one_block = |schedules: &Vec<Schedule>| schedules.iter().all(|each| each.blocks() == 1);
        let wide = Some(tuning.wide_block_threads);
        let could_widen = !alone && plan.loops.is_empty() && threads < wide && !in_one_block(&schedules);
        let mut schedules =
            could_widen.then(|| choose(wide).collect()).filter(in_one_block).unwrap_or(schedules);
        products::count_other_blocks(plan, &mut schedules);
        schedules
    }
}

/// All that one stage's schedule depends on.
struct Context<'a> {
    gpu: &'a Gpu,
    tuning: &'a Tuning,
    demand: &'a Demand<'a>,
    /// The size of the kernel's blocks, once every stage has said what it would like.
    threads: Option<usize>,
    /// Whether the stage has the kernel to itself.
    alone: bool,
    /// Whether some of the kernel's stages wait for others, so that a block may cost a ticket.
    waits: bool,
    /// The points of the kernel's largest stage.
    most_points: usize,
    /// The bytes of an element of the program's main input. Unlike the stage's streams, it does not follow the batch.
    main_size: usize,
    /// Whether its rows must fold in the order of held ones.
    was_held: bool,
    /// Whether those had a selection beside them, which gives folds and scans an order of its own.
    was_selected: bool,
    /// Whether some stage of the kernel folds segments in loops.
    has_segments: bool,
    /// Whether its threads get few registers, if it is large.
    has_few_registers: bool,
    /// Whether some stage of the kernel sorts or selects.
    beside_sorting: bool,
    /// Whether the kernel folds down groups of rows and then across the groups, on so little data that its time is latency.
    is_brief: bool,
}

impl Context<'_> {
    fn is_small(&self) -> bool {
        self.demand.points() <= self.tuning.small_points
    }

    /// Whether the kernel's time is set by another, large stage.
    fn is_minor(&self) -> bool {
        self.most_points >= self.tuning.large_points
            && self.demand.points() <= self.most_points / self.tuning.minor_share
    }

    fn is_large(&self) -> bool {
        self.demand.points() >= self.tuning.large_points
    }

    fn shared_bytes(&self) -> usize {
        Policy { gpu: self.gpu, tuning: self.tuning }.shared_bytes()
    }
}

/// Whether a stage has one row, and a block with `span` items of it takes longer than more blocks would take to meet.
fn overloads(tuning: &Tuning, demand: &Demand<'_>, span: usize) -> bool {
    demand.rows == 1
        && span > tuning.grid.unshared_len
        && span.saturating_mul(demand.work) > demand.stage.sweeps() * tuning.grid.meeting_instructions
}

/// The main input is the widest float among the arrays of the highest rank.
fn main_element_size(inputs: &[InputSpec]) -> usize {
    let arrays = inputs.iter().filter_map(InputSpec::array);
    let main = arrays.map(|spec| (spec.shape.len(), spec.dtype.is_float(), spec.dtype.size())).max();
    main.map_or(REGISTER_BYTES, |(.., size)| size)
}

/// For a thread that has `rows` rows, which lie side by side in memory.
fn side_by_side(rows: usize) -> RowOrder {
    if rows > 1 { RowOrder::Adjacent } else { RowOrder::Strided }
}

/// The items of `size` bytes in the widest access that a thread can make.
fn full_vector(size: usize) -> usize {
    ArraySpec::ALIGNMENT / size
}

fn choose(context: &Context<'_>, stage: usize) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    let base = Schedule {
        stage,
        threads: context.threads.unwrap_or(tuning.block_threads),
        span: demand.len,
        turns: demand.stage.group,
        interleaves: demand.stage.group > 1
            && !demand
                .stage
                .steps
                .iter()
                .any(|step| matches!(step.action, Action::Across { any_rows: false, .. })),
        prefetch: if demand.across { tuning.rows.group_prefetch_rows } else { 0 },
        positions: if demand.needs_wide_positions() { DType::I64 } else { DType::I32 },
        home: if demand.stage.sweeps() > 1 || demand.across { Home::Row } else { Home::Tile },
        ..Schedule::PLAIN
    };
    if demand.stage.products.is_some() {
        return products::schedule(context, base);
    }
    if let Some(schedule) = sortings::schedule(context, base) {
        return schedule;
    }
    let (combines, streams) = (demand.folds || demand.scans || demand.across, base.home != Home::Row);
    let promised = demand.stage.fixed_order && demand.folds && !demand.exact;
    let columns_fit =
        !demand.across && (streams || demand.len <= LONGEST_BLOCK_ROW / tuning.columns.min_spacing);
    let narrowed = match context.threads {
        None if context.is_brief => Schedule { threads: tuning.rows.brief_threads, ..base },
        _ => base,
    };
    let mut schedule = if !combines && (demand.stage.rows.is_empty() || demand.is_stencil()) {
        maps::flat(context, base)
    } else if !combines && demand.has_transposed_stream() {
        maps::transposing(context, base)
    } else if demand.lies_in_columns() && !promised && columns_fit {
        columns::schedule(context, narrowed)
    } else if streams && demand.scans && demand.len > tuning.scans.look_back_above_len {
        scans::schedule(context, base)
    } else if streams && demand.stage.pairwise && !demand.scans && !context.was_held && !demand.stage.one_tree
    {
        pairs::schedule(context, base)
    } else {
        rows::schedule(context, narrowed)
    };
    let is_plain_map = !combines && schedule.rows == 1 && schedule.loads == Loads::Direct;
    let is_minor_fold =
        demand.exact && streams && !demand.scans && demand.rows == 1 && demand.points() < context.most_points;
    if context.has_segments && (is_plain_map || is_minor_fold) {
        schedule.unroll = schedule.unroll.min((tuning.maps.items_beside_segments / schedule.vector).max(1));
    }
    context.fit_exchange(&mut schedule);
    let sure_vectors = classes::round_tile(context, &mut schedule);
    tiles::lay_out(context, &mut schedule);
    classes::test_bounds(context, &mut schedule, sure_vectors);
    schedule
}
