//! Estimates how long a product takes with each tiling, so that the quickest can be chosen.
//!
//! A block's time is that of bringing its operands in, of multiplying them and of joining its sums. A multiprocessor
//! takes the sum of its blocks' times, and waits once for each pass of the blocks that it holds together.

use gpu_fuse_core::plan::{Access, Action, StepId};
use gpu_fuse_core::{ArraySpec, DType};

use super::{Level, crowds, factors, fragments, has_warpgroups, is_light};
use crate::policy::Context;
use crate::policy::demand::{Demand, access_width};
use crate::policy::gpu::REGISTER_BYTES;
use crate::schedule::{LINE_LANES, RUN_LANES, WARP, cone};
use crate::{Sharing, Tiling};

/// What an element of one operand takes.
struct Operand {
    bytes: usize,
    instructions: usize,
    /// The widest access that its alignment allows, in bytes.
    width: usize,
    /// Whether a thread's lines are neighbours in memory, so that it takes several of them to fill an access.
    lies_along_lines: bool,
}

impl Operand {
    /// That of the steps `roots`, whose lines run along `dimension`.
    fn of(demand: &Demand<'_>, roots: &[StepId], dimension: Option<usize>, bytes: usize) -> Operand {
        let (stage, steps) = (demand.stage, cone(demand.stage, roots, |_| false));
        let actions = || steps.iter().map(|&id| &stage.steps[id].action);
        let width = |access: &Access| {
            let dense = access.position.strides.iter().rposition(|&stride| stride == 1)?;
            Some(access_width(demand.plan, access, dense, ArraySpec::ALIGNMENT))
        };
        Operand {
            bytes: bytes * roots.len(),
            instructions: actions()
                .filter(|action| action.access().is_none())
                .map(Action::instructions)
                .sum(),
            width: actions()
                .filter_map(Action::access)
                .filter_map(width)
                .max()
                .unwrap_or(ArraySpec::ALIGNMENT),
            lies_along_lines: fragments::lies_along(stage, roots, dimension),
        }
    }
}

pub(super) struct Estimator<'a> {
    context: &'a Context<'a>,
    level: &'a Level<'a>,
    /// The number of matrices, of their rows and of their columns.
    shape: [usize; 3],
    operands: [Operand; 2],
}

impl<'a> Estimator<'a> {
    pub fn new(context: &'a Context<'a>, level: &'a Level<'a>, shape: [usize; 3]) -> Self {
        let (stage, size) = (context.demand.stage, level.dtype.size());
        let rights = Vec::from_iter(level.products.iter().map(|&product| factors(stage, product).1));
        let [last_row, last_column] =
            [(shape[1], stage.rows.len()), (shape[2], stage.rows.len() + stage.axis.len())]
                .map(|(count, end)| end.checked_sub(1).filter(|_| count > 1));
        let operands = [
            Operand::of(context.demand, &[factors(stage, level.products[0]).0], last_row, size),
            Operand::of(context.demand, &rights, last_column, if level.inner.is_packed { 1 } else { size }),
        ];
        Estimator { context, level, shape, operands }
    }

    pub fn blocks(&self, tiling: Tiling) -> usize {
        let ([batch, m, n], [height, width]) = (self.shape, tiling.block());
        batch.saturating_mul(m.div_ceil(height) * n.div_ceil(width) * tiling.inner_blocks)
    }

    /// The bytes of a block's sums.
    pub fn sum_bytes(&self, tiling: Tiling) -> usize {
        tiling.block().iter().product::<usize>() * self.level.sum_registers() * REGISTER_BYTES
    }

    /// In cycles of a multiprocessor, apart from what every tiling takes.
    pub fn cycles(&self, tiling: Tiling) -> f64 {
        let (tuning, order) = (self.context.tuning, self.level.order);
        let (products, costs) = (&tuning.products, &tuning.product_costs);
        let (blocks, threads) = (self.blocks(tiling), tiling.warps() * WARP);
        let sharers = tiling.inner_warps * tiling.inner_blocks;
        let terms = self.level.inner.len().div_ceil(sharers).next_multiple_of(order.granule) as f64;
        let is_light = is_light(products, self.level, tiling);
        let is_crowded = is_light && crowds(tuning, blocks.saturating_mul(threads));
        let resident = (products.resident_threads / if is_light { 1 } else { 2 } / threads).max(1);
        let own_blocks = blocks.div_ceil(tuning.wave_blocks);

        // A warp that takes stretches in turn keeps their total beside the current one. If that spills, each costs it a trip to memory.
        let takes_segments = order.segments > 1 && !tiling.sharing.shares_segments();
        let totals =
            usize::from(takes_segments) + usize::from(order.parts > 1 && tiling.sharing == Sharing::None);
        let sums = tiling.rows * tiling.columns.items() * self.level.sum_registers();
        let (held, loads) = ((sums * (1 + totals)) as f64, self.load_registers(tiling));
        let spills_totals = totals > 0 && held > costs.free_registers * if is_crowded { 1.0 } else { 2.0 };
        let trips = if spills_totals { order.segments * order.parts / sharers } else { 0 };
        let exchanges = if tiling.inner_warps > 1 { tiling.inner_warps } else { 0 };
        let block = terms * (self.loading(tiling) + self.multiplying(tiling))
            + (self.sum_bytes(tiling) * (1 + exchanges + trips)) as f64 / costs.result_bytes;
        let tiles = (products.load_registers[1] as f64 / loads).max(1.0);
        let passes = (terms / (order.granule as f64 * tiles)).max(1.0);
        let mut cycles =
            own_blocks as f64 * block + own_blocks.div_ceil(resident) as f64 * passes * costs.pass_cycles;

        // Warpgroups have their right operand in shared memory, so half the registers do for them.
        let is_short = is_crowded && sums <= products.light_sum_registers;
        let free_registers = costs.free_registers / if is_short { 2.0 } else { 1.0 };
        cycles *= 1.0 + costs.spilling * ((held + 2.0 * loads) / free_registers - 1.0).max(0.0);
        if !is_light {
            cycles *= costs.heavy_thread;
        }
        if resident == 1 && tiling.inner_warps == 1 {
            cycles *= costs.lone_block;
        }
        if tiling.inner_blocks > 1 {
            cycles +=
                costs.meeting_cycles + own_blocks as f64 * self.sum_bytes(tiling) as f64 / costs.joined_bytes;
        }
        cycles
    }

    /// A thread's lines of each operand, for one product.
    fn lines(tiling: Tiling) -> [usize; 2] {
        [tiling.rows, tiling.columns.items() / 2]
    }

    /// The registers of a thread's share of one tile of the operands.
    fn load_registers(&self, tiling: Tiling) -> f64 {
        let (lines, sharers) = (Self::lines(tiling), [tiling.column_warps, tiling.row_warps]);
        let bytes = |side: usize| {
            (lines[side] * self.level.order.run * self.operands[side].bytes) as f64 / sharers[side] as f64
        };
        (bytes(0) + bytes(1)) / REGISTER_BYTES as f64
    }

    /// A block's cycles for the operands of one term of each of its stretches.
    fn loading(&self, tiling: Tiling) -> f64 {
        let costs = &self.context.tuning.product_costs;
        let of_side = |(side, operand): (usize, &Operand)| {
            let together =
                if operand.lies_along_lines { Self::lines(tiling)[side] } else { self.level.order.run };
            let accessed = operand.width.min(together * self.level.dtype.size());
            let unfilled = (ArraySpec::ALIGNMENT / accessed - 1) as f64;
            let loading = operand.bytes as f64 * (1.0 + costs.short_access * unfilled) / costs.loaded_bytes;
            tiling.block()[side].min(self.shape[1 + side]) as f64 * loading
                + (tiling.block()[side] * operand.instructions) as f64 / costs.instructions
        };
        self.operands.iter().enumerate().map(of_side).sum::<f64>() * tiling.inner_warps as f64
    }

    /// Its cycles for multiplying them.
    fn multiplying(&self, tiling: Tiling) -> f64 {
        let (costs, dtype) = (&self.context.tuning.product_costs, self.level.dtype);
        let (rows, columns) = (tiling.rows, tiling.columns.items() * self.level.products.len());
        let staged = [(LINE_LANES * rows, tiling.column_warps), (RUN_LANES * columns, tiling.row_warps)]
            .map(|(lines, sharers)| if sharers > 1 { lines * dtype.size() } else { 0 });
        let reading = (staged[0] + staged[1]) as f64 / costs.staged_bytes;
        let warp = match dtype {
            DType::F16 | DType::BF16
                if tiling.suits_warpgroups(columns) && has_warpgroups(self.context.gpu, dtype) =>
            {
                reading / costs.warpgroup_gain
            }
            // Tensor cores keep up with any operands that reach them.
            DType::F16 | DType::BF16 => reading,
            DType::F64 => reading + (rows.max(2) * columns * WARP) as f64 / costs.double_products,
            _ if self.shape[1] == 1 => columns as f64 * costs.shuffled_operand_cycles / LINE_LANES as f64,
            _ => {
                let fetch = |sharers| {
                    if sharers > 1 { costs.staged_operand_cycles } else { costs.shuffled_operand_cycles }
                };
                (rows * columns * WARP) as f64 / costs.plain_products
                    + rows as f64 * fetch(tiling.column_warps)
                    + columns as f64 * fetch(tiling.row_warps)
            }
        };
        warp * tiling.warps() as f64
    }
}
