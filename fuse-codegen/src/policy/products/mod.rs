//! Schedules a stage that has matrix products.
//!
//! With few rows, the right operand's bytes set the time. Each warp then streams a few of its columns straight into
//! registers, and the inner axis is shared out until there are warps enough. With many, warps take large tiles, and
//! those that need the same operand compute it between them in shared memory.

mod cost;
mod fragments;
mod passes;
mod prologue;
mod tiles;
mod whole_rows;

use std::collections::BTreeSet;

use gpu_fuse_core::plan::{Action, BufferId, Inner, Stage, StepId, Weights};
use gpu_fuse_core::{ArraySpec, DType, Plan};

pub(super) use self::tiles::schedule;
use super::budget::floor_power;
use super::gpu::REGISTER_BYTES;
use super::tuning::Products;
use super::{Gpu, Policy, Tuning};
use crate::schedule::{Order, ProductSchedule, RUN_LANES, cone};
use crate::{Arch, Schedule, Tiling};

/// The inner axis of one tensor instruction, as a run.
const SHORTEST_RUN: usize = 4;
/// The products at one depth.
struct Level<'a> {
    inner: &'a Inner,
    products: Vec<StepId>,
    /// The dtype of the factors.
    dtype: DType,
    order: Order,
}

impl Level<'_> {
    fn suits_tensor_cores(&self) -> bool {
        matches!(self.dtype, DType::F16 | DType::BF16 | DType::F64)
    }

    /// The registers of a thread's sums, for each row and column that it has.
    fn sum_registers(&self) -> usize {
        self.products.len() * self.dtype.wide().size() / REGISTER_BYTES
    }
}

fn levels<'a>(tuning: &Tuning, stage: &'a Stage) -> Vec<Level<'a>> {
    let level = |(own, inner): (usize, &'a Inner)| {
        let is_own =
            |id: &StepId| matches!(stage.steps[*id].action, Action::Product { depth, .. } if depth == own);
        let products: Vec<_> = stage.steps.keys().filter(is_own).collect();
        let dtype = stage.steps[factors(stage, products[0]).1].dtype;
        Level { inner, products, dtype, order: order(tuning, inner, dtype) }
    };
    stage.products.iter().flat_map(|products| products.inner.iter().enumerate()).map(level).collect()
}

fn factors(stage: &Stage, product: StepId) -> (StepId, StepId, Option<StepId>) {
    let Action::Product { left, right, length, .. } = stage.steps[product].action else {
        unreachable!("it is a product")
    };
    (left, right, length)
}

/// What a block may read before it waits for others: the buffers of the lengths and of the right operands.
pub(super) fn read_before_waiting(stage: &Stage) -> BTreeSet<BufferId> {
    let roots = stage.steps.iter().flat_map(|step| match step.action {
        Action::Product { right, length, .. } => [length, Some(right)],
        _ => [None; 2],
    });
    let steps = cone(stage, &Vec::from_iter(roots.flatten()), |_| false);
    steps.into_iter().flat_map(|id| stage.steps[id].action.buffers()).copied().collect()
}

/// It knows nothing of the rows or the batch.
fn order(tuning: &Tuning, inner: &Inner, dtype: DType) -> Order {
    let (tuning, len) = (&tuning.products, inner.len());
    if inner.weights == Weights::Softmax {
        // A pass has about as many bytes of keys and values however wide they are.
        let granule = RUN_LANES * SHORTEST_RUN * if inner.columns * dtype.size() <= 128 { 2 } else { 1 };
        let (passes, most) = (len.div_ceil(granule), tuning.max_segments);
        let segments = floor_power(passes).min(if len <= tuning.few_keys { most / 2 } else { most });
        let parts = floor_power(len / tuning.keys_per_part).clamp(most, tuning.max_key_parts);
        return Order {
            run: SHORTEST_RUN,
            granule,
            segments,
            parts: parts.min(floor_power(passes / segments)),
        };
    }
    let bytes = if inner.is_packed && dtype.size() == 2 { 1 } else { dtype.size() };
    let run =
        (ArraySpec::ALIGNMENT / bytes).min(len.div_ceil(RUN_LANES).next_power_of_two().max(SHORTEST_RUN));
    let wanted = tuning.segmented_warps.div_ceil(inner.columns.div_ceil(16));
    let segments =
        floor_power(len / tuning.min_segment_len).min(wanted.next_power_of_two()).min(tuning.max_segments);
    let parts = floor_power((len / (segments * tuning.long_segment_len)).min(wanted / segments));
    Order { run, granule: RUN_LANES * run, segments, parts }
}

/// At most, the shared memory through which a block's warps join their sums.
fn exchanged_bytes(top: &Level<'_>, threads: usize, rows: usize, columns: usize) -> usize {
    threads * rows * (columns * top.products.len() + 2) * top.dtype.wide().size()
}

/// Whether factors of `dtype` can go to `wgmma`.
fn has_warpgroups(gpu: &Gpu, dtype: DType) -> bool {
    gpu.arch == Arch(90) && dtype.size() == 2
}

/// Whether the threads of a product with no other inside it can do with half the most registers.
fn is_light(tuning: &Products, level: &Level<'_>, tiling: Tiling) -> bool {
    // The warpgroups of one block multiply while those of another load.
    let has_groups = tiling.rows == 2 && tiling.row_warps > tuning.block_warps;
    has_groups || tiling.rows * tiling.columns.items() * level.sum_registers() <= tuning.light_sum_registers
}

/// Whether a GPU holds so many `threads` at once only if they are light.
fn crowds(tuning: &Tuning, threads: usize) -> bool {
    threads > tuning.wave_blocks * tuning.products.resident_threads / 2
}

/// Whether the stage's products have few rows and go to the tensor cores, so that their time is that of their loads.
pub(super) fn is_thin(tuning: &Tuning, stage: &Stage) -> bool {
    shape(stage)[1] <= tuning.products.thin_rows
        && levels(tuning, stage).iter().all(|level| level.dtype.size() == 2)
}

/// The number of matrices, of their rows and of their columns.
fn shape(stage: &Stage) -> [usize; 3] {
    let (batch, rows) = stage.rows.split_at(stage.products.as_ref().map_or(0, |products| products.batch));
    [batch.iter().product(), rows.iter().product(), stage.row_len()]
}

/// Tells each stage with products how many blocks run beside it: those of the others that wait for the same stages.
pub(super) fn count_other_blocks(plan: &Plan, schedules: &mut [Schedule]) {
    let all = Vec::from_iter(schedules.iter().filter(|own| own.tiling.is_some()).copied());
    for schedule in schedules {
        let needs = &plan.stages[schedule.stage].needs;
        let others =
            all.iter().filter(|own| own.stage != schedule.stage && plan.stages[own.stage].needs == *needs);
        let blocks = others.map(Schedule::blocks).sum();
        schedule.tiling.iter_mut().for_each(|tiling| tiling.other_blocks = blocks);
    }
}

impl Policy<'_> {
    /// For a kernel with products, the blocks that a multiprocessor must hold.
    pub(super) fn resident_product_blocks(self, plan: &Plan, schedules: &[Schedule]) -> Option<usize> {
        let is_crowded = |schedule: &Schedule| {
            let levels = levels(self.tuning, &plan.stages[schedule.stage]);
            (!levels.is_empty()).then(|| self.is_crowded(schedule, &levels))
        };
        let all = schedules.iter().filter_map(is_crowded).reduce(|a, b| a && b)?;
        Some(if all { self.tuning.products.resident_threads / schedules[0].threads } else { 1 }.max(1))
    }

    /// Whether a thread must do with half the most registers, so that enough warps run at once.
    fn is_crowded(self, schedule: &Schedule, levels: &[Level<'_>]) -> bool {
        let tuning = &self.tuning.products;
        let is_light =
            levels.len() == 1 && schedule.tiling.is_some_and(|own| is_light(tuning, &levels[0], own));
        let threads =
            (schedule.blocks() + schedule.tiling.map_or(0, |own| own.other_blocks)) * schedule.threads;
        schedule.threads >= tuning.resident_threads || is_light && crowds(self.tuning, threads)
    }

    /// Every remaining choice for a stage that has a [`Tiling`](crate::Tiling).
    pub(super) fn schedule_products(self, plan: &Plan, schedule: &Schedule) -> Option<ProductSchedule> {
        let (tiling, stage, tuning) = (schedule.tiling?, &plan.stages[schedule.stage], &self.tuning.products);
        let (levels, [_, m, n]) = (levels(self.tuning, stage), shape(stage));
        let (rows, outer) = (stage.rows.len(), stage.rows.len() + stage.axis.len());
        let folds = stage.steps.iter().any(|step| matches!(step.action, Action::Fold(..)));
        let sums =
            tiling.rows * (tiling.columns.items() * levels[0].sum_registers() / tiling.inner_warps + 2);
        let mut chosen = ProductSchedule {
            tiling,
            dimensions: [stage.products.as_ref()?.batch..rows, rows..outer],
            rows_first: m <= n,
            folds,
            contractions: Vec::new(),
            packed: Default::default(),
            shared_bytes: 0,
            loads_early: stage.needs.is_empty() && !folds && schedule.items() <= tuning.early_load_items,
            read_before_waiting: read_before_waiting(stage),
            part_batch: floor_power(tuning.gather_registers / sums).min(tiling.inner_blocks),
        };
        for depth in 0..levels.len() {
            chosen.contractions.push(self.contraction(
                stage,
                &chosen,
                &levels,
                depth,
                self.is_crowded(schedule, &levels),
            ));
        }
        let exchanges = tiling.inner_warps > 1;
        let staged: usize = chosen.contractions.iter().map(|own| own.shared_bytes).sum();
        let exchanged = exchanged_bytes(&levels[0], schedule.threads, tiling.rows, tiling.columns.items());
        chosen.shared_bytes = staged + if exchanges { exchanged } else { 0 };
        chosen.packed = fragments::packed(plan, stage, &chosen);
        Some(chosen)
    }
}
