//! A rough estimate of a call's time on an H100, and of where it goes.
//!
//! A stage takes as long as its bytes or its instructions do, whichever is longer, on the multiprocessors that it
//! fills. Stages share the GPU, so their times add up, and each link in the longest chain of waits adds its latency.

use gpu_fuse_core::plan::{Action, MonoidId, Plan, Stage, Step, StepId};
use gpu_fuse_core::{DType, Op};

use super::traffic::{self, Traffic, Walk};
use super::{Schedule, Scope, schedules};
use crate::Compiled;

/// The rate of a large copy.
const BYTES_PER_US: f64 = 3.0e6;
/// The rate at which the cache serves scattered sectors.
const SECTORS_PER_US: f64 = 1.6e5;
/// A table of up to this many bytes stays in each multiprocessor's own cache.
const L1_BYTES: u64 = 128 << 10;
/// A thread's instructions, over the whole GPU: 70% of the peak.
const INSTRUCTIONS_PER_US: f64 = 2.1e7;
/// Additions to scattered elements of global memory.
const ADDITIONS_PER_US: f64 = 1.0e5;
/// The most bins of a histogram that a block counts in shared memory.
const SHARED_BINS: usize = 8192;
const MULTIPROCESSORS: f64 = 132.0;
/// The threads that keep one multiprocessor busy.
const BUSY_THREADS: f64 = 256.0;
/// A multiprocessor can draw this many times its share of the bandwidth.
const BANDWIDTH_HEADROOM: f64 = 2.5;
/// The least device time of a kernel.
const LAUNCH_US: f64 = 1.5;
/// One stage's wait for another, and the meeting of the blocks that share a row.
const WAIT_US: f64 = 2.0;
const MEETING_US: f64 = 0.7;
/// The instructions of an address that is computed for each item, and of a scan's shuffles for each item.
const ADDRESS_INSTRUCTIONS: usize = 4;
const SCAN_INSTRUCTIONS: usize = 6;
/// This many neighbouring items share the unsigned arithmetic on their coordinates, which is mostly Philox's.
const SHARING_ITEMS: usize = 4;
/// The most instructions on a function's usual path. [`Action::instructions`] counts its slow path too.
const USUAL_PATH: usize = 40;
/// How much dearer arithmetic on `f64` is, and a function of it.
const DOUBLE_ARITHMETIC: usize = 2;
const DOUBLE_FUNCTION: usize = 3;

/// The time that a call takes if it only moves `needed`, in microseconds.
pub(super) fn least_us(needed: Traffic) -> f64 {
    LAUNCH_US + needed.total() as f64 / BYTES_PER_US
}

/// One stage's time, in microseconds, if each of these were the only limit on the whole GPU.
pub(super) struct StageTime {
    pub memory: f64,
    pub arithmetic: f64,
    /// For gathers and additions whose addresses come from data.
    pub scattering: f64,
    /// What it takes longer for want of threads.
    pub idling: f64,
    /// The instructions for each item.
    pub instructions: usize,
}

impl StageTime {
    fn of(plan: &Plan, schedule: &Schedule, walks: &[Walk]) -> StageTime {
        let stage = &plan.stages[schedule.stage];
        let (rows, len) = (stage.row_count() as f64, stage.row_len() as f64);
        let (mut for_item, mut for_row, mut additions) = (0, 0, 0.0);
        let (mut shared, from_data) = (0, traffic::from_data(stage));
        for ((step, passes), from_data) in stage.steps.iter().zip(stage.loop_counts()).zip(from_data) {
            let total = match step.dtype {
                _ if !step.per_item => &mut for_row,
                DType::U32 | DType::U64 if !from_data => &mut shared,
                _ => &mut for_item,
            };
            *total += instructions(plan, stage, step) * passes.unwrap_or(1);
            if matches!(&step.action, Action::Add { access, .. } if plan.buffers[access.buffer].len > SHARED_BINS)
            {
                additions += rows * if step.per_item { len } else { 1.0 };
            }
        }
        for_item += shared / SHARING_ITEMS;
        let memory = Traffic::of(walks).total() as f64 / BYTES_PER_US;
        let of_products = super::products::instructions(stage, |step| instructions(plan, stage, step));
        let arithmetic =
            of_products.unwrap_or(rows * (len * for_item as f64 + for_row as f64)) / INSTRUCTIONS_PER_US;
        let sectors: f64 =
            walks.iter().filter(|walk| walk.window > L1_BYTES).map(|walk| walk.gathered_sectors as f64).sum();
        let scattering = sectors / SECTORS_PER_US + additions / ADDITIONS_PER_US;
        let busy = schedule.blocks() as f64 * (schedule.threads as f64 / BUSY_THREADS).min(1.0);
        let share = (busy / MULTIPROCESSORS).min(1.0);
        let full = memory.max(arithmetic).max(scattering);
        let actual = (arithmetic.max(scattering) / share).max(memory / (share * BANDWIDTH_HEADROOM).min(1.0));
        StageTime { memory, arithmetic, scattering, idling: actual - full, instructions: for_item }
    }

    pub fn total(&self) -> f64 {
        self.memory.max(self.arithmetic).max(self.scattering) + self.idling
    }
}

/// The instructions that a step issues each time that it runs.
fn instructions(plan: &Plan, stage: &Stage, step: &Step) -> usize {
    let weigh = |action: &Action, dtype: DType| match (action.instructions().min(USUAL_PATH), dtype) {
        (1, DType::F64) => DOUBLE_ARITHMETIC,
        (count, DType::F64) => count * DOUBLE_FUNCTION,
        (count, _) => count,
    };
    let combination = |monoid: MonoidId| -> usize {
        plan.monoids[monoid].steps.iter().map(|(action, dtype)| weigh(action, *dtype)).sum()
    };
    let is_constant = |id: StepId| matches!(stage.steps[id].action, Action::Constant(_));
    match &step.action {
        Action::Map(Op::Div | Op::Rem, operands) if step.dtype.is_integer() && is_constant(operands[1]) => {
            ADDRESS_INSTRUCTIONS
        }
        Action::Scan { monoid, operands, .. } => {
            2 * combination(*monoid) + SCAN_INSTRUCTIONS * operands.len()
        }
        Action::Sorting(sorting, operands) => sorting.instructions(stage.row_len(), operands.len()),
        Action::Loop { monoid, count, .. } => count * combination(*monoid),
        action if let Some(monoid) = action.monoid() => combination(monoid),
        action
            if action
                .position()
                .is_some_and(|at| at.dynamic.is_some() && stage.pass_stride(at).is_none()) =>
        {
            action.instructions() + ADDRESS_INSTRUCTIONS
        }
        // These move as whole vectors.
        Action::Load(_) | Action::Store { .. } => 0,
        action => weigh(action, step.dtype),
    }
}

/// Where a call's time goes.
pub(super) struct Estimate {
    pub stages: Vec<StageTime>,
    /// The stages in the longest chain of waits, and the microseconds that its waits take.
    pub chain: usize,
    pub waiting: f64,
}

impl Estimate {
    pub fn of(compiled: &Compiled, walks: &[Walk]) -> Estimate {
        let (plan, mut chains, mut stages) = (&compiled.plan, Vec::<(f64, usize)>::new(), Vec::new());
        let longest = |a: (f64, usize), b: (f64, usize)| if b.0 > a.0 { b } else { a };
        for schedule in schedules(compiled) {
            let needs = plan.stages[schedule.stage].needs.iter();
            let (waiting, chain) =
                needs.map(|&need| (chains[need].0 + WAIT_US, chains[need].1)).fold((0.0, 0), longest);
            let meets = schedule.scope() == Scope::Grid
                && plan.stages[schedule.stage].steps.iter().any(|step| step.action.monoid().is_some());
            chains.push((waiting + if meets { MEETING_US } else { 0.0 }, chain + 1));
            let [first, end] =
                [0, 1].map(|past| walks.partition_point(|walk| walk.stage < schedule.stage + past));
            stages.push(StageTime::of(plan, schedule, &walks[first..end]));
        }
        let (waiting, chain) = chains.into_iter().fold((0.0, 1), longest);
        // Within one block, a wait is only a barrier.
        let waiting = if compiled.kernels.iter().all(|kernel| kernel.grid == 1) { 0.0 } else { waiting };
        Estimate { stages, chain, waiting }
    }

    pub fn total_us(&self) -> f64 {
        LAUNCH_US + self.waiting + self.stages.iter().map(StageTime::total).sum::<f64>()
    }
}
