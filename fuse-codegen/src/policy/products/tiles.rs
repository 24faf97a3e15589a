//! How large a warp's tile of the result is, and how a block's warps share out rows, columns and the inner axis.
//!
//! A plain product takes the tiling with the least [estimate](super::cost). A warp that folds its results, or whose left
//! operand has products or a softmax, needs [whole rows](super::whole_rows), which leaves little to choose.

use std::iter::successors;

use gpu_fuse_core::plan::Weights;

use super::cost::Estimator;
use super::{Level, exchanged_bytes, fragments, levels, shape, whole_rows};
use crate::policy::Context;
use crate::schedule::{LINE_LANES, Order, RUN_LANES, WARP};
use crate::{Cut, Schedule, Sharing, Split, Tiling};

/// The most rows that a thread has, and the most columns of each product.
const MOST_ROWS: usize = 8;
pub(super) const MOST_COLUMNS: usize = 32;
/// Smaller blocks are too many to start quickly.
const FEWEST_WARPS: usize = 2;

/// A thread's rows, and its columns of each product.
pub(super) type Tile = [usize; 2];

pub(in crate::policy) fn schedule(context: &Context<'_>, base: Schedule) -> Schedule {
    let (stage, folds) = (context.demand.stage, context.demand.folds);
    let (levels, shape @ [batch, m, n]) = (levels(context.tuning, stage), shape(stage));
    let (top, is_chain) = (&levels[0], levels.len() > 1 || levels[0].inner.weights == Weights::Softmax);
    let tiling = match is_chain || folds {
        true => whole_rows::tiling(context, top, shape, is_chain),
        false => quickest(context, top, shape),
    };
    let parts = tiling.inner_blocks * if folds { 1 } else { n.div_ceil(tiling.block()[1]) };
    Schedule {
        threads: tiling.warps() * WARP,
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

fn quickest(context: &Context<'_>, top: &Level<'_>, [batch, m, n]: [usize; 3]) -> Tiling {
    let tuning = &context.tuning.products;
    // Batches of like size then share a kernel.
    let [batch, m] = [batch, m].map(usize::next_power_of_two);
    let estimator = Estimator::new(context, top, [batch, m, n]);
    let powers = |least: usize, most: usize| {
        successors(Some(least), |count| Some(2 * count)).take_while(move |&count| count <= most.max(least))
    };
    let (down, across) = (m.div_ceil(LINE_LANES), n.next_power_of_two().div_ceil(RUN_LANES));
    // Another stage may have set the size of a block, which then has warps to spare, and fewer registers for each thread.
    let [fewest_warps, most_warps] =
        context.threads.map_or([FEWEST_WARPS, 2 * tuning.block_warps], |threads| [threads / WARP; 2]);
    let room = context.gpu.registers_per_multiprocessor / (most_warps * WARP) / 2;
    let (longest_run, mut best) = (fragments::column_run(context.demand.stage, top.dtype), None);
    // A tensor instruction takes rows in pairs.
    let fewest_rows = if top.suits_tensor_cores() { down.min(2) } else { 1 };
    for rows in powers(fewest_rows, down.min(MOST_ROWS)) {
        let by_registers = tuning.large_sum_registers.min(room) / (rows * top.sum_registers());
        for columns in powers(2, across.min(by_registers).min(MOST_COLUMNS))
            .filter(|_| rows == fewest_rows || by_registers >= 2)
        {
            for sharing in sharings(top.order) {
                let alone = of_one_tile(top.order, [rows, columns], longest_run, sharing);
                for warps in powers(fewest_warps, most_warps).filter(|warps| warps % alone.inner_warps == 0) {
                    let others = warps / alone.inner_warps;
                    for row_warps in powers(1, (down / rows).min(1 << others.trailing_zeros())) {
                        let tiling = Tiling { row_warps, column_warps: others / row_warps, ..alone };
                        let is_idle = warps > fewest_warps && columns * tiling.column_warps > across.max(2);
                        let joined = estimator.blocks(tiling).saturating_mul(estimator.sum_bytes(tiling));
                        if is_idle
                            || tiling.inner_warps > 1
                                && exchanged_bytes(top, warps * WARP, rows, columns) > context.shared_bytes()
                            || tiling.inner_blocks > 1 && joined > tuning.max_joined_bytes
                        {
                            continue;
                        }
                        let cycles = estimator.cycles(tiling);
                        if best.is_none_or(|(least, _)| cycles < least) {
                            best = Some((cycles, tiling));
                        }
                    }
                }
            }
        }
    }
    best.expect("each warp may take the smallest tile alone").1
}

/// The different ways to share out an inner axis that has this `order`.
fn sharings(Order { segments, parts, .. }: Order) -> impl Iterator<Item = Sharing> {
    let all = [
        (Sharing::None, true),
        (Sharing::PartsInWarps, parts > 1),
        (Sharing::SegmentsInWarps, segments > 1),
        (Sharing::PartsInBlocks, parts > 1),
        (Sharing::SegmentsInBlocks, segments > 1 && parts == 1),
    ];
    all.into_iter().filter_map(|(sharing, differs)| differs.then_some(sharing))
}

/// The tiling whose blocks have one `tile` each, with runs of up to `longest_run` columns.
pub(super) fn of_one_tile(
    order: Order,
    [rows, columns]: Tile,
    longest_run: usize,
    sharing: Sharing,
) -> Tiling {
    let (inner_warps, inner_blocks) = match sharing {
        Sharing::None => (1, 1),
        Sharing::PartsInWarps => (order.parts, 1),
        Sharing::SegmentsInWarps => (order.segments, order.parts),
        Sharing::PartsInBlocks => (1, order.parts),
        Sharing::SegmentsInBlocks => (1, order.segments),
    };
    let run = columns.min(longest_run);
    Tiling {
        rows,
        columns: Cut { tiles: columns / run, run },
        row_warps: 1,
        column_warps: 1,
        matrices: 1,
        sharing,
        inner_warps,
        inner_blocks,
        other_blocks: 0,
    }
}
