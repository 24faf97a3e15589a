//! Tiles a stage that has matrix products.
//!
//! With few rows, the right operand's bytes set the time. Each warp then streams a few of its columns straight into
//! registers, and the inner axis is shared out until there are warps enough. With many, warps take large tiles, and
//! those that need the same operand compute it between them in shared memory.

use gpu_fuse_core::plan::{Action, Inner, Stage, StepId, Weights};
use gpu_fuse_core::{ArraySpec, DType, Plan};

use super::budget::floor_power;
use super::gpu::REGISTER_BYTES;
use super::{Context, Policy, Tuning, fragments};
use crate::schedule::{Contraction, LINE_LANES, Order, ProductSchedule, RUN_LANES, Share, WARP, cone};
use crate::{Cut, Schedule, Sharing, Split, Tiling};

/// The inner axis of one tensor instruction, as a run.
const SHORTEST_RUN: usize = 4;
/// The most rows that a thread has, and the most where it also has whole rows of columns.
const MOST_ROWS: usize = 8;
const MOST_WHOLE_ROWS: usize = 4;

/// The products at one depth.
struct Level<'a> {
    inner: &'a Inner,
    products: Vec<StepId>,
    /// The dtype of the factors.
    dtype: DType,
    order: Order,
}

impl Level<'_> {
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

/// The steps that a block may evaluate before it waits for earlier stages: the lengths, and the outermost right operands.
pub(super) fn before_waiting(stage: &Stage) -> Vec<StepId> {
    let roots = stage.steps.iter().flat_map(|step| match step.action {
        Action::Product { depth, right, length, .. } => [length, (depth == 0).then_some(right)],
        _ => [None; 2],
    });
    cone(stage, &Vec::from_iter(roots.flatten()), |_| false)
}

/// It knows nothing of the rows or the batch.
fn order(tuning: &Tuning, inner: &Inner, dtype: DType) -> Order {
    let (tuning, len) = (&tuning.products, inner.len());
    if inner.weights == Weights::Softmax {
        // A pass has about as many bytes of keys and values however wide they are.
        let granule = RUN_LANES * SHORTEST_RUN * if inner.columns * dtype.size() <= 128 { 2 } else { 1 };
        let granule = granule;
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
    let segments = segments;
    let parts = (len / (segments * tuning.long_segment_len)).min(wanted / segments).max(1);
    Order { run, granule: RUN_LANES * run, segments, parts }
}

/// At most, the shared memory through which a block's warps join their sums.
fn exchanged_bytes(top: &Level<'_>, threads: usize, rows: usize, columns: usize) -> usize {
    threads * rows * (columns * top.products.len() + 2) * top.dtype.wide().size()
}

/// The number of matrices, of their rows and of their columns.
fn shape(stage: &Stage) -> [usize; 3] {
    let (batch, rows) = stage.rows.split_at(stage.products.as_ref().map_or(0, |products| products.batch));
    [batch.iter().product(), rows.iter().product(), stage.row_len()]
}

pub(super) fn schedule(context: &Context<'_>, base: Schedule) -> Schedule {
    let (stage, tuning, folds) = (context.demand.stage, &context.tuning.products, context.demand.folds);
    let (levels, [batch, m, n]) = (levels(context.tuning, stage), shape(stage));
    let (top, Order { segments, parts, .. }) = (&levels[0], levels[0].order);
    let is_softmax = top.inner.weights == Weights::Softmax;
    // The left operand would be computed again for each further tile of columns.
    let is_chain = levels.len() > 1 || is_softmax;
    let has_whole_rows = is_chain || folds;
    let is_large = !has_whole_rows && m > LINE_LANES * MOST_ROWS && top.dtype.size() == 2;
    let registers = match is_large {
        true => tuning.large_sum_registers,
        false if has_whole_rows || top.dtype.size() > 2 => tuning.sum_registers,
        false => tuning.light_sum_registers,
    };
    // Another stage may have set a size of block that leaves a thread fewer.
    let room = context.gpu.registers_per_multiprocessor / context.threads.unwrap_or(WARP) / 2;
    let budget = registers.min(room) / top.sum_registers();

    let mut rows = m.div_ceil(LINE_LANES).next_power_of_two().min(if has_whole_rows {
        MOST_WHOLE_ROWS
    } else {
        MOST_ROWS
    });
    let mut columns =
        n.div_ceil(RUN_LANES).next_power_of_two().clamp(2, if is_chain && !folds { 32 } else { 16 });
    while rows * columns > budget {
        if rows > 1 && (has_whole_rows || columns == 2) { rows /= 2 } else { columns /= 2 }
    }
    let tiles = |rows: usize, columns: usize| {
        [m.div_ceil(LINE_LANES * rows), if folds { 1 } else { n.div_ceil(RUN_LANES * columns) }]
    };
    let warps = |rows, columns| batch * tiles(rows, columns).iter().product::<usize>();
    let most_warps = |rows, columns| warps(rows, columns) * if folds { 1 } else { segments * parts };
    let narrowest = |rows: usize| (2 * rows.min(2) / top.products.len()).max(2);
    if !has_whole_rows && m <= LINE_LANES * MOST_WHOLE_ROWS {
        columns = columns.min(2 * narrowest(rows));
    }
    while !has_whole_rows && columns > narrowest(rows) && most_warps(rows, columns) < tuning.full_warps {
        columns /= 2;
    }
    while rows > 2 && most_warps(rows, columns) < tuning.few_warps {
        rows /= 2;
    }

    let (count, full) = (warps(rows, columns), tuning.full_warps);
    let sharing = match count {
        _ if folds || count >= full => Sharing::None,
        _ if (2..=tuning.max_segments).contains(&parts) && count * parts >= tuning.full_warps / 2 => {
            Sharing::PartsInWarps
        }
        _ => Sharing::SegmentsInWarps,
    };
    let sharers = match sharing {
        Sharing::PartsInWarps => parts,
        Sharing::SegmentsInWarps => segments,
        _ => 1,
    };
    let wanted = match sharers {
        // More warps then share each tile of the left operand.
        1 if !has_whole_rows && rows > columns * top.products.len() => 2 * tuning.block_warps,
        _ => sharers * (tuning.block_warps / sharers).clamp(1, (count / batch).next_power_of_two()),
    };
    let block_warps = context.threads.map_or(wanted, |threads| threads / WARP);
    let fits = block_warps.is_multiple_of(sharers)
        && exchanged_bytes(top, block_warps * WARP, rows, columns) <= context.shared_bytes();
    let (sharing, inner_warps) = match sharing {
        Sharing::None => (sharing, 1),
        _ if sharers > 1 && fits => (sharing, sharers),
        _ => (if parts > 1 { Sharing::PartsInBlocks } else { Sharing::None }, 1),
    };
    let inner_blocks = if matches!(sharing, Sharing::None | Sharing::PartsInWarps) { 1 } else { parts };

    let (others, [down, across]) =
        (block_warps / inner_warps, tiles(rows, columns).map(usize::next_power_of_two));
    let square = if has_whole_rows { others } else { floor_power(others.isqrt()).max(others / across) };
    let row_warps = if folds { others } else { square.min(down).min(1 << others.trailing_zeros()) };
    let column_warps = others / row_warps;
    while columns > 2 && RUN_LANES * columns * column_warps >= 2 * n {
        columns /= 2;
    }
    let run = columns.min(fragments::column_run(stage, top.dtype));
    let tiling = Tiling {
        rows,
        columns: Cut { tiles: columns / run, run },
        row_warps,
        column_warps,
        sharing,
        inner_warps,
        inner_blocks,
    };
    let parts = inner_blocks * if folds { 1 } else { n.div_ceil(tiling.block()[1]) };
    Schedule {
        threads: block_warps * WARP,
        team_size: RUN_LANES,
        vector: run,
        unroll: columns / run,
        rows,
        parts,
        row_blocks: batch * m.div_ceil(tiling.block()[0]),
        split: if parts > 1 { Split::Independent } else { Split::Whole },
        tiling: Some(tiling),
        ..base
    }
}

impl Policy<'_> {
    /// For a kernel with products, the blocks that a multiprocessor must hold.
    pub(super) fn resident_product_blocks(self, plan: &Plan, schedules: &[Schedule]) -> Option<usize> {
        let tuning = &self.tuning.products;
        let threads = |schedule: &Schedule| {
            let levels = levels(self.tuning, &plan.stages[schedule.stage]);
            let is_light = schedule.items() * levels.first()?.sum_registers() <= tuning.light_sum_registers;
            Some(if is_light { tuning.resident_threads[usize::from(levels.len() > 1)] } else { 0 })
        };
        Some((schedules.iter().filter_map(threads).min()? / schedules[0].threads).max(1))
    }

    /// Every remaining choice for a stage that has a [`Tiling`].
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
            part_batch: floor_power(tuning.gather_registers / sums),
        };
        for depth in 0..levels.len() {
            chosen.contractions.push(self.contraction(stage, &chosen, &levels, depth));
        }
        let exchanges = tiling.sharing != Sharing::None;
        let staged: usize = chosen.contractions.iter().map(|own| own.shared_bytes).sum();
        let exchanged = exchanged_bytes(&levels[0], schedule.threads, tiling.rows, tiling.columns.items());
        chosen.shared_bytes = staged + if exchanges { exchanged } else { 0 };
        chosen.packed = fragments::packed(plan, stage, &chosen);
        Some(chosen)
    }

    fn contraction(
        self,
        stage: &Stage,
        outer: &ProductSchedule,
        levels: &[Level<'_>],
        depth: usize,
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
        let mut sharers = [
            meet(tiling.column_warps, nested.is_none() && !is_softmax && !holds_left),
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
        let tiles = match span / tile {
            _ if is_softmax => fewest,
            all if all <= most(tuning.single_pass_registers, 1) => all,
            all => {
                let most = most(tuning.load_registers, 2).max(1);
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
        // The pass after a segment's last must be the next segment's first.
        let takes_segments = order.segments > 1 && (depth > 0 || tiling.sharing != Sharing::SegmentsInWarps);
        let is_pipelined = if takes_segments {
            order.granule % cut.reach() == 0 || length.is_none() && span % cut.reach() == 0
        } else {
            loops
        };
        let is_pipelined = is_pipelined;
        let is_in_loop = outer.contractions.last().map_or(outer.folds, |own| own.is_pipelined);
        let is_preloaded = is_in_loop && !loops && stretches == 1 && nested.is_none();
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
            loads_before_product: usize::from(nested.is_none() && (is_pipelined || sharers[1] > 1)) == 1,
            holds_left: holds_left && !loops,
            shares: [0, 1].map(|side| share(sharers[side], tiles, pieces[side])),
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
