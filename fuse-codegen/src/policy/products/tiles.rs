//! How large a warp's tile of the result is, and how a block's warps share out rows, columns and the inner axis.

use super::{Level, exchanged_bytes, factors, fragments, has_warpgroups, levels, shape};
use crate::policy::Context;
use crate::policy::budget::floor_power;
use crate::schedule::{LINE_LANES, Order, RUN_LANES, WARP};
use crate::{Cut, Schedule, Sharing, Split, Tiling};
use gpu_fuse_core::plan::Weights;

/// The most rows that a thread has, and the most where it also has whole rows of columns.
const MOST_ROWS: usize = 8;
const MOST_WHOLE_ROWS: usize = 4;
/// The most where warpgroups set the time. A warp waits for its `wgmma`, so it takes many small ones to keep busy.
const MOST_GROUP_ROWS: usize = 2;
/// The most columns that a thread has of each product, and the most where its warp should have them all.
const MOST_COLUMNS: usize = 16;
const MOST_WHOLE_COLUMNS: usize = 32;

/// What the tiling of a stage follows from.
struct Problem<'a> {
    context: &'a Context<'a>,
    top: &'a Level<'a>,
    /// The number of matrices, of their rows and of their columns.
    shape: [usize; 3],
    folds: bool,
    /// Whether the left operand has products or a softmax, which each further tile of columns would repeat.
    is_chain: bool,
    /// Whether tensor cores set the time, and whether they then take the product by warpgroups.
    is_large: bool,
    is_wide: bool,
}

/// A thread's rows, and its columns of each product.
type Tile = [usize; 2];

pub(in crate::policy) fn schedule(context: &Context<'_>, base: Schedule) -> Schedule {
    let (stage, folds) = (context.demand.stage, context.demand.folds);
    let (levels, shape @ [batch, m, n]) = (levels(context.tuning, stage), shape(stage));
    let (top, is_chain) = (&levels[0], levels.len() > 1 || levels[0].inner.weights == Weights::Softmax);
    let is_large = !is_chain && !folds && m > LINE_LANES * MOST_ROWS && top.dtype.size() == 2;
    let mut problem = Problem { context, top, shape, folds, is_chain, is_large, is_wide: false };
    let wide_warps =
        problem.warps([MOST_GROUP_ROWS, MOST_WHOLE_COLUMNS / top.products.len().next_power_of_two()]);
    problem.is_wide =
        is_large && has_warpgroups(context.gpu, top.dtype) && wide_warps >= context.tuning.products.few_warps;

    let tiling = problem.tiling(problem.tile());
    let parts = tiling.inner_blocks * if folds { 1 } else { n.div_ceil(tiling.block()[1]) };
    Schedule {
        threads: tiling.row_warps * tiling.column_warps * tiling.inner_warps * WARP,
        team_size: RUN_LANES,
        vector: tiling.columns.run,
        unroll: tiling.columns.tiles,
        rows: tiling.rows,
        parts,
        row_blocks: batch.div_ceil(tiling.matrices) * m.div_ceil(tiling.block()[0]),
        split: if parts > 1 { Split::Independent } else { Split::Whole },
        tiling: Some(tiling),
        ..base
    }
}

impl Problem<'_> {
    fn has_whole_rows(&self) -> bool {
        self.is_chain || self.folds
    }

    /// Whether there are too many rows for each warp to load them itself, and columns enough that warps need not share
    /// out the inner axis. They then share the rows.
    fn shares_rows(&self) -> bool {
        let (tuning, [batch, m, n]) = (&self.context.tuning.products, self.shape);
        let tiles = batch
            * m.div_ceil(LINE_LANES * MOST_ROWS)
            * (n * self.top.products.len() / (RUN_LANES * MOST_ROWS));
        !self.has_whole_rows() && m > tuning.thin_rows && tiles >= tuning.few_warps
    }

    /// Whether a fold's matrix has rows for one warp at most, so that a block should have several matrices.
    /// Those must make the same passes, which a length on the device would not ensure.
    fn folds_few_rows(&self) -> bool {
        let has_length = factors(self.context.demand.stage, self.top.products[0]).2.is_some();
        self.folds && !self.is_chain && !has_length && self.shape[1] <= LINE_LANES * MOST_WHOLE_ROWS
    }

    fn folds_by_groups(&self) -> bool {
        self.folds && !self.folds_few_rows() && has_warpgroups(self.context.gpu, self.top.dtype)
    }

    /// How many warps' tiles go down a matrix, and how many across it.
    fn tiles(&self, [rows, columns]: Tile) -> [usize; 2] {
        let [_, m, n] = self.shape;
        [m.div_ceil(LINE_LANES * rows), if self.folds { 1 } else { n.div_ceil(RUN_LANES * columns) }]
    }

    fn warps(&self, tile: Tile) -> usize {
        self.shape[0] * self.tiles(tile).iter().product::<usize>()
    }

    /// The largest tile that registers hold, unless that leaves too few warps.
    fn tile(&self) -> Tile {
        let (context, top, [_, m, n]) = (self.context, self.top, self.shape);
        let (tuning, has_whole_rows) = (&context.tuning.products, self.has_whole_rows());
        let most_rows = match has_whole_rows {
            _ if self.is_wide || self.folds_by_groups() => MOST_GROUP_ROWS,
            true => MOST_WHOLE_ROWS,
            false => MOST_ROWS,
        };
        let most_columns =
            if self.is_chain && !self.folds || self.is_wide { MOST_WHOLE_COLUMNS } else { MOST_COLUMNS };
        let mut rows = m.div_ceil(LINE_LANES).next_power_of_two().min(most_rows);
        let mut columns = n.div_ceil(RUN_LANES).next_power_of_two().clamp(2, most_columns);

        let registers =
            if self.is_large && !self.is_wide { tuning.large_sum_registers } else { tuning.sum_registers };
        // Another stage may have set a size of block that leaves a thread fewer.
        let room = context.gpu.registers_per_multiprocessor / context.threads.unwrap_or(WARP) / 2;
        while rows * columns * top.sum_registers() > registers.min(room) && rows * columns > 2 {
            if rows > 1 && (has_whole_rows || columns == 2) { rows /= 2 } else { columns /= 2 }
        }
        if self.is_wide {
            return [rows, columns];
        }
        // Each warp reads the whole left operand, so it takes at least half as many columns as rows.
        let narrowest = (rows.max(2 * rows.min(2)) / top.products.len()).max(2);
        if (!has_whole_rows || self.folds_few_rows()) && m <= LINE_LANES * MOST_WHOLE_ROWS {
            columns = columns.min(narrowest * if rows <= 2 { 2 } else { 1 });
        }
        let most_warps = |tile| {
            self.warps(tile)
                * if self.folds || self.shares_rows() { 1 } else { top.order.segments * top.order.parts }
        };
        while !has_whole_rows && columns > narrowest && most_warps([rows, columns]) < tuning.full_warps {
            columns /= 2;
        }
        while rows > 2 && most_warps([rows, columns]) < tuning.few_warps {
            rows /= 2;
        }
        [rows, columns]
    }

    /// How the inner axis would best be shared out, and among how many warps of a block.
    fn sharing(&self, tile: Tile) -> (Sharing, usize) {
        let (tuning, Order { segments, parts, .. }) = (&self.context.tuning.products, self.top.order);
        match self.warps(tile) {
            warps if self.folds || self.is_wide || self.shares_rows() || warps >= tuning.full_warps => {
                (Sharing::None, 1)
            }
            warps if (2..=tuning.max_segments).contains(&parts) && 2 * warps * parts >= tuning.full_warps => {
                (Sharing::PartsInWarps, parts)
            }
            _ => (Sharing::SegmentsInWarps, segments),
        }
    }

    /// The warps that a block should have, where `sharers` of them share out the inner axis.
    fn block_warps(&self, tile @ [rows, columns]: Tile, sharers: usize) -> usize {
        let (tuning, warps) = (&self.context.tuning.products, self.warps(tile));
        let is_tall =
            sharers == 1 && !self.has_whole_rows() && rows > 2 && rows >= columns * self.top.products.len();
        let matrix_warps = (warps / self.shape[0]).next_power_of_two();
        // The more warps share an operand, the less of it each loads.
        match tuning.block_warps {
            usual if self.folds_few_rows() => usual,
            usual if self.is_wide || is_tall || self.folds_by_groups() => 2 * usual,
            usual => sharers * (usual / sharers).clamp(1, matrix_warps),
        }
    }

    fn tiling(&self, tile: Tile) -> Tiling {
        let [rows, mut columns] = tile;
        let (context, top, (sharing, sharers)) = (self.context, self.top, self.sharing(tile));
        let warps = context.threads.map_or(self.block_warps(tile, sharers), |threads| threads / WARP);
        let fits = warps.is_multiple_of(sharers)
            && exchanged_bytes(top, warps * WARP, rows, columns) <= context.shared_bytes();
        let (sharing, inner_warps) = match sharing {
            Sharing::None => (sharing, 1),
            _ if sharers > 1 && fits => (sharing, sharers),
            _ => (if top.order.parts > 1 { Sharing::PartsInBlocks } else { Sharing::None }, 1),
        };
        let inner_blocks =
            if matches!(sharing, Sharing::None | Sharing::PartsInWarps) { 1 } else { top.order.parts };

        let (others, [down, across]) = (warps / inner_warps, self.tiles(tile).map(usize::next_power_of_two));
        let is_column = self.has_whole_rows() || self.is_wide;
        let wanted = if is_column { others } else { floor_power(others.isqrt()).max(others / across) };
        let row_warps = match self.folds && !self.folds_few_rows() {
            true => others,
            false => wanted.min(down).min(1 << others.trailing_zeros()),
        };
        let column_warps = others / row_warps;
        let matrices = if self.folds { column_warps } else { 1 };
        while columns > 2 && RUN_LANES * columns * column_warps / matrices >= 2 * self.shape[2] {
            columns /= 2;
        }
        let run = columns.min(fragments::column_run(context.demand.stage, top.dtype));
        let columns = Cut { tiles: columns / run, run };
        Tiling {
            rows,
            columns,
            row_warps,
            column_warps,
            matrices,
            sharing,
            inner_warps,
            inner_blocks,
            other_blocks: 0,
        }
    }
}
