//! The tiling of a product whose warps need whole rows: to fold them, or because each further tile of columns would
//! repeat the products or the softmax in the left operand.

use gpu_fuse_core::plan::Weights;

use super::tiles::{self, MOST_COLUMNS, Tile};
use super::{Level, exchanged_bytes, factors, fragments, has_warpgroups};
use crate::policy::Context;
use crate::schedule::{LINE_LANES, Order, RUN_LANES, WARP};
use crate::{Sharing, Tiling};

/// The most rows that a thread has.
const MOST_ROWS: usize = 4;
/// The most where warpgroups or a softmax set the time. A warp waits for either, so it takes many small warps to keep busy.
const MOST_WAITING_ROWS: usize = 2;
/// The most columns that a thread has of each product, where its warp takes them tile after tile.
const MOST_FOLDED_COLUMNS: usize = 16;

/// `shape` is the number of matrices, of their rows and of their columns.
pub(super) fn tiling(context: &Context<'_>, top: &Level<'_>, shape: [usize; 3], is_chain: bool) -> Tiling {
    let problem = Problem { context, top, shape, folds: context.demand.folds, is_chain };
    problem.tiling(problem.tile())
}

struct Problem<'a> {
    context: &'a Context<'a>,
    top: &'a Level<'a>,
    shape: [usize; 3],
    folds: bool,
    /// Whether the left operand has products or a softmax.
    is_chain: bool,
}

impl Problem<'_> {
    /// Whether a fold's matrix has rows for one warp at most, so that a block should have several matrices.
    /// Those must make the same passes, which a length on the device would not ensure.
    fn folds_few_rows(&self) -> bool {
        let has_length = factors(self.context.demand.stage, self.top.products[0]).2.is_some();
        self.folds && !self.is_chain && !has_length && self.shape[1] <= LINE_LANES * MOST_ROWS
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
        let tuning = &context.tuning.products;
        let waits = self.folds_by_groups() || top.inner.weights == Weights::Softmax && top.dtype.size() == 2;
        let mut rows =
            m.div_ceil(LINE_LANES).next_power_of_two().min(if waits { MOST_WAITING_ROWS } else { MOST_ROWS });
        let most_columns = if self.folds { MOST_FOLDED_COLUMNS } else { MOST_COLUMNS };
        let mut columns = n.div_ceil(RUN_LANES).next_power_of_two().clamp(2, most_columns);

        // Another stage may have set a size of block that leaves a thread fewer.
        let room = context.gpu.registers_per_multiprocessor / context.threads.unwrap_or(WARP) / 2;
        while rows * columns * top.sum_registers() > tuning.sum_registers.min(room) && rows * columns > 2 {
            if rows > 1 { rows /= 2 } else { columns /= 2 }
        }
        if self.folds_few_rows() {
            // Each warp reads the whole left operand, so it takes at least half as many columns as rows.
            let narrowest = (rows.max(2 * rows.min(2)) / top.products.len()).max(2);
            columns = columns.min(narrowest * if rows <= 2 { 2 } else { 1 });
        }
        let stretches = if self.folds { 1 } else { top.order.segments * top.order.parts };
        while rows > 2 && self.warps([rows, columns]) * stretches < tuning.few_warps {
            rows /= 2;
        }
        [rows, columns]
    }

    /// How the inner axis would best be shared out, and among how many warps of a block.
    fn sharing(&self, tile: Tile) -> (Sharing, usize) {
        let (tuning, Order { segments, parts, .. }) = (&self.context.tuning.products, self.top.order);
        match self.warps(tile) {
            warps if self.folds || warps >= tuning.full_warps => (Sharing::None, 1),
            warps if (2..=tuning.max_segments).contains(&parts) && 2 * warps * parts >= tuning.full_warps => {
                (Sharing::PartsInWarps, parts)
            }
            _ => (Sharing::SegmentsInWarps, segments),
        }
    }

    /// The warps that a block should have, where `sharers` of them share out the inner axis.
    fn block_warps(&self, tile: Tile, sharers: usize) -> usize {
        let matrix_warps = (self.warps(tile) / self.shape[0]).next_power_of_two();
        // The more warps share an operand, the less of it each loads.
        match self.context.tuning.products.block_warps {
            usual if self.folds_few_rows() => usual,
            usual if self.folds_by_groups() => 2 * usual,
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
        let (others, down) = (warps / inner_warps, self.tiles(tile)[0].next_power_of_two());
        let row_warps = match self.folds && !self.folds_few_rows() {
            true => others,
            false => down.min(1 << others.trailing_zeros()),
        };
        let column_warps = others / row_warps;
        let matrices = if self.folds { column_warps } else { 1 };
        while columns > 2 && RUN_LANES * columns * column_warps / matrices >= 2 * self.shape[2] {
            columns /= 2;
        }
        let longest_run = fragments::column_run(context.demand.stage, top.dtype);
        Tiling {
            row_warps,
            column_warps,
            matrices,
            ..tiles::of_one_tile(top.order, [rows, columns], longest_run, sharing)
        }
    }
}
