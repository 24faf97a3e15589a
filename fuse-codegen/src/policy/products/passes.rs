//! How much of an inner axis a warp takes in one pass, when its loads start, and which operands go through shared memory.

use gpu_fuse_core::plan::{Stage, Weights};

use super::{Level, factors, has_warpgroups};
use crate::Cut;
use crate::policy::Policy;
use crate::policy::budget::floor_power;
use crate::policy::gpu::REGISTER_BYTES;
use crate::schedule::{Contraction, ProductSchedule, RUN_LANES, Share, WARP};

impl Policy<'_> {
    /// The products at `depth`, where `outer` has those before it.
    pub(super) fn contraction(
        self,
        stage: &Stage,
        outer: &ProductSchedule,
        levels: &[Level<'_>],
        depth: usize,
        is_crowded: bool,
    ) -> Contraction {
        let (tuning, tiling, level) = (&self.tuning.products, outer.tiling, &levels[depth]);
        let (order, len, (left, _, length)) =
            (level.order, level.inner.len(), factors(stage, level.products[0]));
        let (is_softmax, nested) = (level.inner.weights == Weights::Softmax, levels.get(depth + 1));
        let (tile, span, stretches) = (RUN_LANES * order.run, order.span(len), order.segments * order.parts);
        let repeats = |own: &Contraction| own.loops || own.order.segments * own.order.parts > 1;
        let is_repeated = outer.folds || outer.contractions.iter().any(repeats);

        // What one tile of each operand takes: the registers of a thread that loads it all, and the block's shared memory.
        let columns = outer.columns(depth);
        let lines = [Cut { tiles: 1, run: tiling.rows }, Cut { run: columns.run / 2, ..columns }];
        let bytes = [lines[0].items(), lines[1].items() * level.products.len()]
            .map(|own| own * order.run * level.dtype.size());
        let registers = [bytes[0], bytes[1] >> usize::from(level.inner.is_packed)]
            .map(|own| own.div_ceil(REGISTER_BYTES));
        let holds_left = is_repeated
            && nested.is_none()
            && !is_softmax
            && stretches == 1
            && length.is_none()
            && registers[0] * span / tile <= tuning.sum_registers;
        // Warps with different segments make different numbers of passes, so they cannot meet.
        let meet = |warps: usize, can: bool| if can && tiling.inner_warps == 1 { warps } else { 1 };
        let has_one_left = tiling.matrices == 1
            || stage.varying_dimensions()[left].iter().all(|&own| own >= outer.dimensions[0].start);
        let mut sharers = [
            meet(tiling.column_warps, has_one_left && nested.is_none() && !is_softmax && !holds_left),
            meet(tiling.row_warps, true),
        ];
        let groups = [tiling.row_warps, tiling.column_warps];
        let shared = |sharers: [usize; 2]| {
            (0..2)
                .filter(|&side| sharers[side] > 1)
                .map(|side| WARP * bytes[side] * groups[side])
                .sum::<usize>()
        };
        let (room, fewest) = (self.shared_bytes() / levels.len(), order.granule / tile);
        if shared(sharers) * fewest > room {
            sharers = [1; 2];
        }
        let own_loads = registers[1].div_ceil(sharers[1])
            + if nested.is_some() { 0 } else { registers[0].div_ceil(sharers[0]) };
        let nested_sums = nested.map_or(1, |own| tiling.rows * order.run * own.sum_registers());
        let most = |registers: usize, buffers: usize| {
            (registers / own_loads)
                .min(tuning.sum_registers / nested_sums)
                .min(room / (buffers * shared(sharers)).max(1))
        };
        let sums = tiling.rows * columns.items() * level.sum_registers();
        let is_full = sums >= if is_crowded { tuning.sum_registers } else { tuning.large_sum_registers };
        let tiles = match span / tile {
            _ if is_softmax || is_full => fewest,
            all if all <= most(tuning.single_pass_registers[usize::from(is_crowded)], 1) => all,
            all => {
                let most = most(tuning.load_registers[usize::from(is_crowded)], 2).max(1);
                let even = (most.div_ceil(2)..=most)
                    .rev()
                    .find(|&tiles| all.is_multiple_of(tiles) && tiles.is_power_of_two());
                even.unwrap_or(floor_power(most))
            }
        };
        let (cut, first) = (
            Cut { tiles, run: order.run },
            outer.contractions.last().map_or(outer.dimensions[1].end, |own| own.dimensions.end),
        );
        let loops = span > cut.reach() || length.is_some();
        let is_reused = is_repeated || loops || stretches > 1;
        let buffers = if is_reused && 2 * tiles * shared(sharers) <= room { 2 } else { 1 };
        let takes_segments = order.segments > 1 && (depth > 0 || !tiling.sharing.shares_segments());
        let is_pipelined = loops || takes_segments;
        let is_in_loop = outer.contractions.last().map_or(outer.folds, |own| own.is_pipelined);
        let is_preloaded = is_in_loop && !loops && stretches == 1 && nested.is_none();
        let by_warpgroups = has_warpgroups(self.gpu, level.dtype)
            && sharers[1] > 1
            && tiling.suits_warpgroups(columns.items() * level.products.len());
        // A tensor instruction takes rows in pairs.
        let pieces = [Cut { run: tiling.rows.div_ceil(2), ..lines[0] }, lines[1]];
        Contraction {
            dimensions: first..first + level.inner.extents.len(),
            len,
            products: level.products.clone(),
            left,
            rights: level.products.iter().map(|&product| factors(stage, product).1).collect(),
            length,
            is_softmax,
            order,
            cut,
            loops,
            masked: length.is_some() || span * stretches != len || !span.is_multiple_of(cut.reach()),
            is_pipelined,
            is_preloaded,
            loads_before_product: nested.is_none() && (is_pipelined || sharers[1] > 1),
            holds_left: holds_left && !loops,
            shares: [0, 1].map(|side| share(sharers[side], tiles, pieces[side])),
            by_warpgroups,
            by_row: outer.dimensions[0].is_empty() && !level.suits_tensor_cores(),
            buffers,
            shared_bytes: buffers * tiles * shared(sharers),
        }
    }
}

/// How `warps` cut a fragment among as many of them as it has work for. Runs go last, since they may be whole accesses.
fn share(warps: usize, tiles: usize, lines: Cut) -> Option<Share> {
    let mut left = warps;
    let share = [tiles, lines.tiles, lines.run].map(|count| {
        let pieces = 1 << (left | count).trailing_zeros();
        left /= pieces;
        pieces
    });
    (warps > 1).then_some(share)
}
