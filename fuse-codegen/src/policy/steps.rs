//! Once a stage has its [`Schedule`]: which folds run together, where values wait, and what its histograms are.

use gpu_fuse_core::plan::{Action, BufferId, Guard, Position, Stage, Step, StepId};
use gpu_fuse_core::{ArraySpec, DType, Op, Plan, Scalar};
use indexmap::IndexMap;

use super::budget::floor_power;
use super::demand::{Demand, without_overlaps};
use super::{Policy, sortings, transfers};
use crate::bundle::{Bundle, Kind};
use crate::loops::Loop;
use crate::phases::{Phases, is_preloaded};
use crate::schedule::{BlockOrder, Edge, Histogram, LoopSchedule, StageSchedule, Storage};
use crate::{Home, Loads, Schedule, Scope, Walk};

impl Policy<'_> {
    pub(super) fn schedule_steps<'a>(self, plan: &'a Plan, schedule: Schedule) -> StageSchedule<'a> {
        let (stage, spills) = (&plan.stages[schedule.stage], schedule.home == Home::Shared);
        let phases = Phases::of(stage, spills);
        let bundles = self.bundles(plan, &schedule, &phases);
        let exchanged = bundles.iter().filter(|bundle| bundle.kind != Kind::Across);
        let exchange_bytes =
            exchanged.map(|bundle| schedule.exchanged_states(bundle.in_rounds) * bundle.state().bytes);
        let exchange_bytes = exchange_bytes.fold(1, usize::max).next_multiple_of(ArraySpec::ALIGNMENT);
        let storage = |(step, &kept): (&Step, &bool)| match (kept, spills) {
            (false, _) => Storage::Recomputed,
            (true, false) => Storage::Registers,
            (true, true) if step.dtype == DType::Bool => Storage::Bits,
            (true, true) => Storage::Shared,
        };
        let schedule_loop = |(id, own): (StepId, Loop<'a>)| {
            let levels = Some(levels(own.count, self.tuning.steps.pass_levels_step));
            let bundle = Bundle {
                levels,
                ..Bundle::new(Kind::Loop, phases.home[id], (id, &plan.monoids[own.monoid]))
            };
            // With no test between them, the compiler shares loads among items. But only those that exist have kept values.
            let edge =
                if own.reads.iter().any(|&read| phases.kept[read]) { Edge::Tested } else { Edge::Clamped };
            let (shared, packed) = transfers::share_within_vectors(plan, stage, &own, schedule.vector);
            LoopSchedule {
                merged: transfers::merge_loads(plan, stage, &own),
                shared,
                packed,
                own,
                bundle,
                edge,
            }
        };
        let loads = stage
            .steps
            .iter()
            .filter(|step| schedule.prefetch > 0 && step.per_item && is_preloaded(&step.action));
        let spanning =
            loads.filter_map(|step| step.action.access()).filter(|load| !load.position.strides.contains(&0));
        let tail = Schedule { unroll: 1, sure_vectors: 0, prefetch: 0, walk: Walk::Contiguous, ..schedule };
        StageSchedule {
            stage,
            tile: self.schedule_tile(plan, schedule),
            tail: (schedule.walk == Walk::WithTail).then(|| self.schedule_tile(plan, tail)),
            block_order: if schedule.spacing > 1 && !bundles.is_empty() {
                BlockOrder::AcrossRows
            } else {
                BlockOrder::AlongRows
            },
            backwards: false,
            product: self.schedule_products(plan, &schedule),
            wait: None,
            guard: self.guard(plan, &schedule, &bundles),
            gives_up_places: false,
            // Where a thread has a short row as one vector, tests of its length would be most of the work.
            literal_len: schedule.team_size == 1 && schedule.vector > schedule.padded_len(stage),
            storage: stage.steps.iter().zip(&phases.kept).map(storage).collect(),
            loops: Loop::all(stage).into_iter().map(schedule_loop).collect(),
            histograms: self.histograms(plan, &schedule, exchange_bytes),
            prefetched: without_overlaps(self.tuning, spanning.collect()),
            ordinary_divisions: stage.steps.keys().filter(|&id| is_ordinary_division(stage, id)).collect(),
            ordinary_reciprocals: stage
                .steps
                .keys()
                .filter(|&id| !plan.fast_math && is_ordinary_reciprocal(stage, id))
                .collect(),
            phases,
            bundles,
            exchange_bytes,
            workspace_words: sortings::workspace_words(stage, &schedule),
        }
    }

    /// The stage's guard, where it saves more than the wait for its condition costs, and threads need not meet inside a tile.
    fn guard(self, plan: &Plan, schedule: &Schedule, bundles: &[Bundle<'_>]) -> Option<Guard> {
        let stage = &plan.stages[schedule.stage];
        let is_apart = schedule.home == Home::Tile
            && !matches!(schedule.loads, Loads::Staged { .. })
            && !bundles.iter().any(|bundle| bundle.in_rounds);
        (is_apart && stage.row_count() * stage.row_len() >= self.tuning.steps.guarded_min_points)
            .then(|| stage.guard(&plan.monoids))?
    }

    fn bundles<'a>(self, plan: &'a Plan, schedule: &Schedule, phases: &Phases) -> Vec<Bundle<'a>> {
        let stage = &plan.stages[schedule.stage];
        let tuning = &self.tuning.steps;
        let mut bundles = Vec::<Bundle<'a>>::new();
        let (scans, mut totals) = (stage.scans() && schedule.scope() != Scope::Cluster, Vec::new());
        for (id, step) in stage.steps.iter_enumerated() {
            let (Some(monoid), phase) =
                (step.action.monoid().map(|monoid| &plan.monoids[monoid]), phases.home[id])
            else {
                continue;
            };
            let kind = match &step.action {
                // A scan's last state serves as a fold only if every order gives the same bits.
                fold if scans
                    && monoid.exact
                    && let Some(scan) = scan_of(stage, fold) =>
                {
                    totals.push((scan, id));
                    continue;
                }
                Action::Fold(..) if monoid.commutes => Kind::Fold,
                Action::Fold(..) => Kind::OrderedFold,
                Action::Scan { .. } => Kind::Scan,
                _ => Kind::Across,
            };
            // A scan exchanges a state for every vector of a tile, so each has its own turn at shared memory.
            let joins = |bundle: &&mut Bundle<'a>| {
                [kind, bundle.kind] == [Kind::Fold; 2]
                    && bundle.phase == phase
                    && bundle.state().bytes < tuning.full_state_bytes
            };
            match bundles.iter_mut().rev().take(tuning.open_bundles).find(joins) {
                Some(bundle) => bundle.members.push((id, monoid)),
                None => bundles.push(Bundle::new(kind, phase, (id, monoid))),
            }
        }
        let interleaves = schedule.team_size > 1 && (schedule.unroll > 1 || schedule.loops());
        let chained =
            if bundles.iter().any(|bundle| bundle.kind == Kind::Across) { Kind::Across } else { Kind::Fold };
        for bundle in &mut bundles {
            bundle.totals =
                totals.iter().filter(|total| total.0 == bundle.id()).map(|total| total.1).collect();
            bundle.in_rounds = bundle.kind == Kind::Scan || bundle.kind == Kind::OrderedFold && interleaves;
            let has_chains = schedule.chains > 1 && bundle.kind == chained && !bundle.is_exact();
            bundle.levels = has_chains.then(|| levels(schedule.chains, tuning.chain_levels_step));
        }
        bundles
    }

    /// The histograms of a stage whose team takes `exchange_bytes` for each half of its exchange.
    pub(super) fn histograms(
        self,
        plan: &Plan,
        schedule: &Schedule,
        exchange_bytes: usize,
    ) -> Vec<Histogram> {
        let (stage, grid) = (&plan.stages[schedule.stage], &self.tuning.grid);
        let points = schedule.span * schedule.block_rows() * schedule.turns;
        let mut wide: IndexMap<(BufferId, Op), bool> = IndexMap::new();
        for step in &stage.steps {
            if let Action::Add { op, access, value, .. } = &step.action {
                let adds_one = matches!(stage.steps[*value].action, Action::Constant(one) if one.value() == Scalar::Int(1));
                *wide.entry((access.buffer, *op)).or_default() |= match op {
                    Op::Add => !adds_one || u32::try_from(points).is_err(),
                    _ => plan.buffers[access.buffer].dtype == DType::U64,
                };
            }
        }
        let budget = self
            .shared_bytes()
            .saturating_sub(2 * exchange_bytes + sortings::workspace_bytes(stage, schedule))
            / wide.len().max(1);
        let word = size_of::<u32>();
        let histogram = |((buffer, op), wide): ((BufferId, Op), bool)| {
            let keeps_maximum = op == Op::Maximum;
            let window =
                row_stretch(plan, stage, buffer).map(|len| len * schedule.block_rows() * schedule.turns);
            let (len, bin_bytes) = (
                window.unwrap_or(usize::MAX).min(plan.buffers[buffer].len),
                if wide { size_of::<u64>() } else { word },
            );
            let own_bins =
                len.max(grid.histogram_min_bins).next_power_of_two().min((budget / bin_bytes).max(1));
            // A hashed bin also records which element owns it.
            let (hashed, hashed_bins) = (own_bins < len, (budget / (bin_bytes + word)).max(1));
            let bins = if hashed { hashed_bins } else { own_bins };
            let copies = if wide || hashed || keeps_maximum {
                1
            } else {
                floor_power((budget / (bin_bytes * bins)).min(grid.histogram_max_copies))
            };
            let item_bytes: usize =
                Demand::of(self.tuning, plan, stage).streams.iter().map(|stream| stream.size).sum();
            let repays = points / bins >= grid.histogram_additions_per_copy * copies
                && item_bytes <= grid.histogram_narrow_item_bytes;
            Histogram {
                buffer,
                bins,
                keeps_maximum,
                wide,
                hashed,
                window,
                copies: if repays { copies } else { 1 },
            }
        };
        wide.into_iter().map(histogram).collect()
    }
}

/// The elements of `buffer` that each row of `stage` has, if each adds to its own and they lie end to end.
fn row_stretch(plan: &Plan, stage: &Stage, buffer: BufferId) -> Option<usize> {
    let len = plan.buffers[buffer].len / stage.row_count();
    let is_own = |position: &Position| position.strides == [len as i64, 0] && position.offset == 0;
    let mut accesses = stage.steps.iter().filter_map(|step| step.action.access());
    let are_own = accesses.all(|access| access.buffer != buffer || is_own(&access.position));
    (are_own && stage.rows.len() == 1 && stage.group == 1 && len > 1).then_some(len)
}

/// The levels of a balanced tree of `leaves`, rounded up to a multiple of `step`.
fn levels(leaves: usize, step: usize) -> usize {
    (leaves.ilog2() as usize + 1).next_multiple_of(step)
}

/// The scan of the same items and monoid as `fold`.
fn scan_of(stage: &Stage, fold: &Action) -> Option<StepId> {
    let Action::Fold(folded, items) = fold else { return None };
    stage.steps.position(|step| matches!(&step.action, Action::Scan { monoid, operands, .. } if (monoid, operands) == (folded, items)))
}

/// Whether a step is like `pixel as f32 / 255.0`, and `fuse::divide_ordinary` gets it right for every byte.
fn is_ordinary_division(Stage { steps, .. }: &Stage, id: StepId) -> bool {
    let Action::Map(Op::Div, operands) = &steps[id].action else { return false };
    let (&Action::Cast(byte), Action::Constant(by)) =
        (&steps[operands[0]].action, &steps[operands[1]].action)
    else {
        return false;
    };
    let b = f32::from_bits(by.bits as u32);
    let is_right = |a: f32| {
        let rough = a * b.recip();
        (-b).mul_add(rough, a).mul_add(b.recip(), rough).to_bits() == (a / b).to_bits() && rough.is_finite()
    };
    let bytes = i16::from(i8::MIN)..=u8::MAX.into();
    by.dtype == DType::F32
        && matches!(steps[byte].dtype, DType::U8 | DType::I8)
        && bytes.map(f32::from).all(is_right)
}

/// Whether a step is 1 over an `f32` that lies from 1 to 2, unless it is NaN: the `1 / (exp(-abs(x)) + 1)` of a sigmoid.
fn is_ordinary_reciprocal(Stage { steps, .. }: &Stage, id: StepId) -> bool {
    let operands = |id: StepId, op| match &steps[id].action {
        Action::Map(own, operands) if *own == op => Some(&operands[..]),
        _ => None,
    };
    let is_one = |id: StepId| matches!(steps[id].action, Action::Constant(one) if one == Scalar::Int(1).cast(DType::F32));
    let is_at_most_one = |id| {
        [Op::Exp, Op::Neg, Op::Abs].into_iter().try_fold(id, |id, op| Some(operands(id, op)?[0])).is_some()
    };
    matches!(operands(id, Op::Div), Some(&[one, sum]) if is_one(one)
        && matches!(operands(sum, Op::Add), Some(&[small, one]) if is_one(one) && is_at_most_one(small)))
}
