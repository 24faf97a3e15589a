//! What a stage asks of the hardware: the few facts that the policy is keyed on.

use std::collections::BTreeSet;

use gpu_fuse_core::plan::{Access, Action, Plan, Position, Stage, Step, StepId};
use gpu_fuse_core::{ArraySpec, Op, TiSlice, TiVec};

use super::Tuning;
use super::gpu::REGISTER_BYTES;
use crate::bundle::StateSize;
use crate::loops::Loop;
use crate::phases::is_preloaded;
use crate::schedule::run_dimension;

pub struct Demand<'a> {
    tuning: &'a Tuning,
    pub plan: &'a Plan,
    pub stage: &'a Stage,
    pub rows: usize,
    pub len: usize,
    pub folds: bool,
    pub scans: bool,
    pub adds: bool,
    pub across: bool,
    /// Whether it loads items one at a time from positions that follow from their own alone, as at a clamped edge.
    /// Neighbouring items then mostly have neighbouring elements.
    pub computes_addresses: bool,
    /// How many loads each item makes from positions that it computes.
    pub gathers: usize,
    /// The bytes of the states that each item has in loops.
    pub loop_bytes: usize,
    /// Whether every fold gives the same bits in any order.
    pub exact: bool,
    /// Whether every fold may combine its items out of order.
    pub commutes: bool,
    /// Whether a thread must still take its own items in order, for the sake of a cheaper way to combine them.
    pub appends: bool,
    /// The bytes of registers that the largest state takes.
    pub state_bytes: usize,
    /// Those that all the states take together.
    pub all_state_bytes: usize,
    /// Those of them that belong to folds, which a row's last block gathers.
    pub fold_state_bytes: usize,
    /// Roughly, the instructions for one item.
    pub work: usize,
    /// The accesses made for each item at positions that do not depend on data.
    pub streams: Vec<Stream<'a>>,
}

#[derive(Clone, Copy)]
pub struct Stream<'a> {
    pub access: &'a Access,
    pub size: usize,
    pub stores: bool,
    /// The stride along the fastest row dimension, and along the fastest dimension of the axis.
    pub row_stride: i64,
    pub item_stride: i64,
    /// Whether it touches a different element at every point.
    pub spans_stage: bool,
}

impl Stream<'_> {
    fn load_registers(&self, count: usize) -> usize {
        if self.stores { 0 } else { (count * self.size).div_ceil(REGISTER_BYTES) }
    }
}

impl<'a> Demand<'a> {
    pub fn of(tuning: &'a Tuning, plan: &'a Plan, stage: &'a Stage) -> Demand<'a> {
        let actions = || stage.steps.iter().map(|step| &step.action);
        let monoids = || actions().filter_map(Action::monoid).map(|monoid| &plan.monoids[monoid]);
        let items = || stage.steps.iter().filter(|step| step.per_item).map(|step| &step.action);
        let stream = |action: &'a Action| {
            let access = action.access().filter(|access| access.position.dynamic.is_none())?;
            let (rows, axis) = access.position.strides.split_at(stage.rows.len());
            Some(Stream {
                access,
                size: plan.buffers[access.buffer].dtype.size(),
                stores: action.is_effect(),
                row_stride: rows.last().copied().unwrap_or(0),
                item_stride: axis.last().copied().unwrap_or(0),
                spans_stage: !access.position.strides.contains(&0),
            })
        };
        let combining = actions().flat_map(|action| steps_for_each_item(plan, stage, action));
        let state_bytes = |monoid| StateSize::of([monoid]).register_bytes;
        let folded = actions().filter(|action| matches!(action, Action::Fold(..))).filter_map(Action::monoid);
        Demand {
            tuning,
            plan,
            stage,
            rows: stage.row_count(),
            len: stage.row_len(),
            folds: actions().any(|action| matches!(action, Action::Fold(..))),
            scans: stage.scans(),
            adds: actions().any(|action| matches!(action, Action::Add { .. })),
            across: actions().any(|action| matches!(action, Action::Across { .. })),
            computes_addresses: computes_addresses(stage),
            gathers: items()
                .filter(|action| matches!(action, Action::Load(_)) && !is_preloaded(action))
                .count(),
            exact: monoids().all(|monoid| monoid.exact),
            commutes: monoids().all(|monoid| monoid.commutes),
            appends: monoids().any(|monoid| monoid.appends()),
            loop_bytes: Loop::all(stage).values().map(|own| state_bytes(&plan.monoids[own.monoid])).sum(),
            state_bytes: monoids().map(state_bytes).max().unwrap_or(0),
            all_state_bytes: monoids().map(state_bytes).sum(),
            fold_state_bytes: folded.map(|monoid| state_bytes(&plan.monoids[monoid])).sum(),
            work: items()
                .map(|action| instructions(tuning, &stage.steps, action))
                .chain(combining.map(|action| instructions(tuning, &TiVec::new(), action)))
                .sum(),
            streams: items().filter_map(stream).collect(),
        }
    }

    pub fn points(&self) -> usize {
        self.rows * self.len
    }

    /// The position of the axis's fastest dimension among all of the stage's.
    pub fn last_dimension(&self) -> usize {
        (self.stage.rows.len() + self.stage.axis.len()).saturating_sub(1)
    }

    /// Whether the axis has one dimension.
    pub fn is_flat(&self) -> bool {
        self.stage.axis.len() == 1
    }

    /// Whether a row's items must go in the order that they would have in one dimension.
    pub fn keeps_flat_order(&self) -> bool {
        self.is_flat() || self.stage.fixed_order
    }

    /// The streams that decide the layout: those that span the stage, if any do.
    pub fn main_streams(&self) -> impl Iterator<Item = &Stream<'a>> + Clone {
        let any_spans = self.streams.iter().any(|stream| stream.spans_stage);
        self.streams.iter().filter(move |stream| stream.spans_stage || !any_spans)
    }

    /// Whether every main load steps further along a row than from one row to the next.
    pub fn lies_in_columns(&self) -> bool {
        let mut loads = self.main_streams().filter(|stream| !stream.stores).peekable();
        let across = |stream: &Stream<'_>| (1..stream.item_stride.abs()).contains(&stream.row_stride.abs());
        loads.peek().is_some() && loads.all(across) || self.gathers_columns()
    }

    /// Whether its main load is a gather that takes neighbouring elements for neighbouring rows, as from a table, or
    /// whose items lie far apart, so that only neighbouring rows can share sectors.
    pub fn gathers_columns(&self) -> bool {
        let gathers = |step: &Step| match &step.action {
            Action::Load(Access { position, .. }) if step.per_item && position.dynamic.is_some() => {
                match position.strides.split_at(self.stage.rows.len()) {
                    ([.., 1], [.., 0]) => true,
                    ([.., 0], [.., apart]) => apart.unsigned_abs() >= self.tuning.steps.far_stride,
                    _ => false,
                }
            }
            _ => false,
        };
        let has_other = self.streams.iter().any(|stream| stream.spans_stage && !stream.stores);
        self.loop_bytes == 0 && !has_other && self.stage.steps.iter().any(gathers)
    }

    /// Whether some stream is dense across rows but not along them, and rows are long enough to tile.
    pub fn has_transposed_stream(&self) -> bool {
        self.len >= self.tuning.steps.min_tiled_side
            && self.streams.iter().any(|stream| is_transposed(self.stage, stream.access))
    }

    fn has_many_runs(&self) -> bool {
        matches!(self.stage.axis[..], [.., runs, _] if runs >= self.tuning.steps.min_tiled_side)
    }

    /// Whether some stream is dense from one run of the axis to the next, but not within a run.
    pub fn is_transposed_along_axis(&self) -> bool {
        let side = self.tuning.steps.min_tiled_side;
        self.has_many_runs()
            && self.streams.iter().any(|stream| crosses(stream.access, run_dimension(self.stage), side))
    }

    /// Whether the axis has a few runs, each of which takes one field of the same records.
    pub fn splits_records(&self) -> bool {
        let [.., fields, _] = self.stage.axis[..] else { return false };
        !self.has_many_runs()
            && self.main_streams().any(|stream| crosses(stream.access, run_dimension(self.stage), fields))
    }

    /// Whether some array is read both in one run of the axis and in the next.
    pub fn is_stencil(&self) -> bool {
        let dense = self.streams.iter().filter(|stream| stream.item_stride == 1);
        let accesses: Vec<_> = dense.map(|stream| stream.access).collect();
        self.has_many_runs() && Access::any_neighbours(&accesses, run_dimension(self.stage))
    }

    pub fn stores_items(&self) -> bool {
        self.streams.iter().any(|stream| stream.stores)
    }

    /// The size of the widest element that streams through.
    pub fn element_size(&self) -> usize {
        self.main_streams().map(|stream| stream.size).max().unwrap_or(REGISTER_BYTES)
    }

    /// Registers for the loads of one vector of `count` items.
    pub fn load_registers(&self, count: usize) -> usize {
        self.streams.iter().map(|stream| stream.load_registers(count)).sum()
    }

    /// Those of them, or else one, for loads that the same vector of the run before has not made too.
    pub fn registers_for_a_run(&self, count: usize) -> usize {
        let key = |stream: &Stream<'a>, runs: i64| {
            let Access { buffer, position } = stream.access;
            (*buffer, &position.strides, position.offset + runs * position.strides[run_dimension(self.stage)])
        };
        let earlier: BTreeSet<_> = self.streams.iter().map(|stream| key(stream, -1)).collect();
        let new = self.streams.iter().filter(|stream| !earlier.contains(&key(stream, 0)));
        new.map(|stream| stream.load_registers(count)).sum::<usize>().max(1)
    }

    /// The bytes of each item that are loaded, [`without_overlaps`], and that are stored.
    pub fn item_bytes(&self) -> [usize; 2] {
        let side = |stores| self.streams.iter().filter(move |stream| stream.stores == stores);
        let loads = without_overlaps(self.tuning, side(false).map(|stream| stream.access).collect());
        let loaded = loads.iter().map(|load| self.plan.buffers[load.buffer].dtype.size()).sum();
        [loaded, side(true).map(|stream| stream.size).sum()]
    }

    /// Whether `stream`, if it is dense along `dimension`, can move `count` elements in whole aligned accesses.
    pub fn is_aligned(&self, stream: &Stream<'_>, dimension: usize, count: usize) -> bool {
        access_width(self.plan, stream.access, dimension, count)
            == (count * stream.size).min(ArraySpec::ALIGNMENT)
    }

    /// Whether some count or offset is too near 2^31 for 32-bit arithmetic.
    pub fn needs_wide_positions(&self) -> bool {
        // The last quarter is for positions past the end, as those of a last tile are.
        const LIMIT: u64 = 3 << 29;
        let extents = self.stage.extents();
        let positions = self.stage.steps.iter().filter_map(|step| step.action.position());
        let reaches = positions.map(|position| {
            let reach = position
                .strides
                .iter()
                .zip(&extents)
                .map(|(stride, &extent)| stride.unsigned_abs() * (extent as u64 - 1));
            position.offset.unsigned_abs() + reach.sum::<u64>()
        });
        let inner =
            self.stage.products.iter().flat_map(|products| &products.inner).map(|inner| inner.len() as u64);
        reaches.chain([self.rows as u64, self.len as u64]).chain(inner).any(|reach| reach > LIMIT)
    }
}

/// Whether `access` is dense along `dimension`, and steps at least `gap` elements along the last one.
fn crosses(access: &Access, dimension: usize, gap: usize) -> bool {
    let Position { strides, dynamic, .. } = &access.position;
    dynamic.is_none()
        && matches!(strides[dimension..], [1 | -1, .., last] if last.unsigned_abs() >= gap as u64)
}

/// Whether `access` is dense across the stage's rows, but not along them.
pub fn is_transposed(stage: &Stage, access: &Access) -> bool {
    !stage.rows.is_empty() && crosses(access, stage.rows.len() - 1, 2)
}

/// `loads`, less each whose elements nearly all come into the cache with one of the few before it.
pub fn without_overlaps<'a>(tuning: &Tuning, loads: Vec<&'a Access>) -> Vec<&'a Access> {
    let overlap = |a: &Access, b: &Access| {
        (a.buffer, &a.position.strides) == (b.buffer, &b.position.strides)
            && a.position.offset.abs_diff(b.position.offset) <= tuning.steps.overlap_elements
    };
    let earlier = |k: usize| loads[..k].iter().rev().take(tuning.steps.overlap_candidates);
    (0..loads.len()).filter(|&k| !earlier(k).any(|load| overlap(load, loads[k]))).map(|k| loads[k]).collect()
}

/// The bytes that one instruction can move of `count` neighbours along `dimension`, the first at a multiple of `count`.
pub fn access_width(plan: &Plan, access: &Access, dimension: usize, count: usize) -> usize {
    let (buffer, position) = (&plan.buffers[access.buffer], &access.position);
    let size = buffer.dtype.size() as i64;
    let lowest = match position.strides.get(dimension) {
        Some(1) => position.offset,
        Some(-1) => position.offset + 1 - count as i64,
        _ => return size as usize,
    };
    let others = position
        .strides
        .iter()
        .enumerate()
        .filter(|(other, _)| *other != dimension)
        .map(|(_, stride)| stride * size);
    let bits = others.fold(
        (buffer.misalignment as i64 + lowest * size) | (count as i64 * size) | ArraySpec::ALIGNMENT as i64,
        |bits, step| bits | step,
    );
    // Pairs of bytes save too little to be a class of their own.
    Some(1 << bits.trailing_zeros())
        .filter(|&width| width >= REGISTER_BYTES.max(size as usize))
        .unwrap_or(size as usize)
}

/// Roughly, the instructions of `action`. If it is a step of a stage, `steps` are the others.
fn instructions(tuning: &Tuning, steps: &TiSlice<StepId, Step>, action: &Action) -> usize {
    let is_whole_constant =
        |step: &Step| step.dtype.is_integer() && matches!(step.action, Action::Constant(_));
    match action {
        Action::Map(Op::Div | Op::Rem, operands) if steps.get(operands[1]).is_some_and(is_whole_constant) => {
            tuning.steps.constant_division_instructions
        }
        _ => action.instructions(),
    }
}

/// The steps of the monoid of `action` that run for every item. Those on a count are known within a vector.
fn steps_for_each_item<'a>(plan: &'a Plan, stage: &Stage, action: &Action) -> Vec<&'a Action> {
    let Some(monoid) = action.monoid().map(|monoid| &plan.monoids[monoid]) else { return Vec::new() };
    let operands = action.operands();
    let is_count = |part: usize| {
        let adds_its_own = matches!(&monoid.steps[monoid.in_order[part]].0, Action::Map(Op::Add, sides)
            if sides.iter().all(|&side| matches!(monoid.steps[side].0, Action::State { part: own, .. } if own == part)));
        adds_its_own
            && operands.len() > 1
            && matches!(stage.steps[operands[part]].action, Action::Constant(_))
    };
    let mut varies = TiVec::with_capacity(monoid.steps.len());
    let steps = monoid.steps.iter().map(|step| &step.0).filter(|action| {
        let id = varies.push_and_get_key(match action {
            Action::State { part, .. } => !is_count(*part),
            _ => action.operands().into_iter().any(|operand| varies[operand]),
        });
        varies[id]
    });
    steps.collect()
}

fn computes_addresses(stage: &Stage) -> bool {
    // For each step, whether it depends on a load or on the pass of a loop.
    let mut from_data = TiVec::with_capacity(stage.steps.len());
    stage.steps.iter().any(|step| {
        let inherits = step.action.operands().into_iter().any(|operand| from_data[operand]);
        from_data.push(inherits || matches!(step.action, Action::Load(_) | Action::Counter { .. }));
        let dynamic = if let Action::Load(access) = &step.action { access.position.dynamic } else { None };
        !inherits && dynamic.is_some_and(|dynamic| stage.steps[dynamic].per_item)
    })
}
