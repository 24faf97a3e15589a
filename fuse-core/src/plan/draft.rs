//! Stages while they are being filled, and the steps that belong to them.

use std::collections::BTreeSet;

use typed_index_collections::TiVec;

use super::index::{Affine, Index, Variable};
use super::products::Contraction;
use super::space::{Level, Space};
use super::{Access, Action, BufferId, Position, StepId};
use crate::signature::row_major_strides;
use crate::term::Scalars;
use crate::{DType, NodeId, Op, Scalar};

/// How many recent stages of a shape are tried for a new result. It keeps planning linear.
const STAGES_TRIED: usize = 8;

#[derive(Clone)]
pub(super) struct Draft {
    pub space: Space,
    pub effects: Vec<(StepId, Level)>,
    pub needs: BTreeSet<usize>,
    pub group: Option<usize>,
    pub pairwise: bool,
    pub one_tree: bool,
    pub serial: bool,
    /// Whether a fold runs over overlapping windows.
    pub windowed: bool,
    /// In an unfused plan, the one operation whose results may join it. In a fused one, set if it only zeroes tables.
    owner: Option<NodeId>,
    pub closed: bool,
    /// The last dimensions of its space, along which products add.
    pub contractions: Vec<Contraction>,
}

/// A step is reserved when it is asked for, and defined when the planner reaches its term.
#[derive(Clone)]
pub(super) enum Definition {
    /// Its operands are slots, and its strides run over the dimensions of its draft's space.
    Step(Action),
    Same(StepId),
    /// The parts of a fold that was unrolled.
    Tuple(Vec<StepId>),
}

#[derive(Clone)]
pub(super) struct Slot {
    pub definition: Option<Definition>,
    pub dtype: DType,
    pub origin: NodeId,
}

pub(super) struct Drafts<'t> {
    pub stages: Vec<Draft>,
    pub slots: TiVec<StepId, Slot>,
    /// The node that new steps are put down to.
    pub origin: NodeId,
    pub scalars: &'t mut Scalars,
}

impl<'t> Drafts<'t> {
    pub fn new(scalars: &'t mut Scalars, origin: NodeId) -> Drafts<'t> {
        Drafts { stages: Vec::new(), slots: TiVec::new(), origin, scalars }
    }

    fn open(&mut self, space: Space, owner: Option<NodeId>) -> usize {
        self.stages.push(Draft {
            space,
            effects: Vec::new(),
            needs: BTreeSet::new(),
            group: None,
            pairwise: false,
            one_tree: false,
            serial: false,
            windowed: false,
            owner,
            closed: false,
            contractions: Vec::new(),
        });
        self.stages.len() - 1
    }

    /// A stage that nothing else will join.
    pub fn open_closed(&mut self, space: Space, origin: NodeId) -> usize {
        self.origin = origin;
        let stage = self.open(space, None);
        self.stages[stage].closed = true;
        stage
    }

    /// An existing stage in `space` that can finish before all of `readers`.
    pub fn find(&self, space: &Space, owner: Option<NodeId>, readers: &BTreeSet<usize>) -> Option<usize> {
        self.suitable(space, owner).find(|&stage| !self.waits_for_any(stage, readers))
    }

    /// A few of the stages that work in `space` could join, those that run first first.
    pub fn suitable(&self, space: &Space, owner: Option<NodeId>) -> impl Iterator<Item = usize> {
        let suits = move |draft: &Draft| {
            let open = draft.space.along.is_none() && !space.reversed;
            !draft.closed
                && draft.owner == owner
                && draft.space.has_segments == space.has_segments
                && draft.space.partitions == space.partitions
                && (&draft.space.extents, draft.space.rank) == (&space.extents, space.rank)
                && (open || space.along.is_none() || draft.space == *space)
        };
        let recent = (0..self.stages.len())
            .rev()
            .take(STAGES_TRIED * STAGES_TRIED)
            .filter(move |&stage| suits(&self.stages[stage]));
        recent.take(STAGES_TRIED)
    }

    /// That stage or a new one, which `readers` now wait for.
    pub fn join(&mut self, space: Space, owner: Option<NodeId>, readers: &BTreeSet<usize>) -> usize {
        let stage = self.find(&space, owner, readers).unwrap_or_else(|| self.open(space.clone(), owner));
        if space.along.is_some() {
            self.stages[stage].space = space;
        }
        readers.iter().for_each(|&reader| _ = self.stages[reader].needs.insert(stage));
        stage
    }

    /// Whether `stage` is one of `others`, or cannot start until one of them has finished.
    pub fn waits_for_any(&self, stage: usize, others: &BTreeSet<usize>) -> bool {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![stage]);
        while let Some(stage) = pending.pop().filter(|_| !others.is_empty()) {
            if others.contains(&stage) {
                return true;
            }
            pending.extend(self.stages[stage].needs.iter().filter(|&&need| seen.insert(need)));
        }
        false
    }

    pub fn reserve(&mut self, dtype: DType, origin: NodeId) -> StepId {
        self.slots.push_and_get_key(Slot { definition: None, dtype, origin })
    }

    pub fn step(&mut self, action: Action, dtype: DType) -> StepId {
        let slot = self.reserve(dtype, self.origin);
        self.slots[slot].definition = Some(Definition::Step(action));
        slot
    }

    pub fn effect(&mut self, stage: usize, level: Level, action: Action) {
        let slot = self.step(action, DType::Bool);
        self.stages[stage].effects.push((slot, level));
    }

    /// `op` of a step and a number, which is a kernel argument.
    pub fn with_number(&mut self, op: Op, step: StepId, number: i64) -> StepId {
        let uniform = self.scalars.number(number, self.slots[step].dtype, self.origin);
        self.with(op, step, Action::Uniform(uniform))
    }

    /// `op` of a step and a number that is the same for every shape.
    pub fn with_constant(&mut self, op: Op, step: StepId, number: i64) -> StepId {
        self.with(op, step, Action::Constant(Scalar::from(number).cast(self.slots[step].dtype)))
    }

    fn with(&mut self, op: Op, step: StepId, other: Action) -> StepId {
        let other = self.step(other, self.slots[step].dtype);
        self.map(op, step, other)
    }

    pub fn map(&mut self, op: Op, a: StepId, b: StepId) -> StepId {
        self.step(
            Action::Map(op, vec![a, b]),
            if op.row().compares { DType::Bool } else { self.slots[a].dtype },
        )
    }

    pub fn cast(&mut self, step: StepId, dtype: DType) -> StepId {
        if self.slots[step].dtype == dtype { step } else { self.step(Action::Cast(step), dtype) }
    }

    /// The value of `affine`, as a step.
    pub fn index(&mut self, stage: usize, affine: &Affine, dtype: DType) -> StepId {
        let position = self.position(stage, affine);
        self.step(Action::Index(position), dtype)
    }

    pub fn position(&mut self, stage: usize, affine: &Affine) -> Position {
        let mut position = Position {
            offset: affine.offset,
            strides: vec![0; self.stages[stage].space.extents.len()],
            dynamic: None,
        };
        for &(variable, factor) in &affine.terms {
            let scaled = match variable {
                Variable::Dimension(dimension) => {
                    position.strides[dimension] = factor;
                    continue;
                }
                Variable::Step(step) if factor == 1 => step,
                Variable::Step(step) => self.with_number(Op::Mul, step, factor),
                Variable::Counter(count) => {
                    self.step(Action::Counter { count, usual: count, step: factor }, DType::I64)
                }
            };
            let sum =
                position.dynamic.map(|sum| self.step(Action::Map(Op::Add, vec![sum, scaled]), DType::I64));
            position.dynamic = sum.or(Some(scaled));
        }
        position
    }

    /// The index along each axis, dividing at run time where it must.
    pub fn axes(&mut self, stage: usize, index: &Index, shape: &[usize]) -> Vec<Affine> {
        let flat = match index {
            Index::Axes(indices) => return indices.clone(),
            Index::Flat(flat) => self.position(stage, flat),
        };
        let narrow =
            if u32::try_from(crate::term::element_count(shape)).is_ok() { DType::U32 } else { DType::U64 };
        let flat = self.step(Action::Index(flat), DType::I64);
        let mut rest = self.step(Action::Cast(flat), narrow);
        let mut indices = vec![Affine::default(); shape.len()];
        let mut axes = (0..shape.len()).rev().filter(|&axis| shape[axis] != 1).peekable();
        while let Some(axis) = axes.next() {
            let digit = if axes.peek().is_some() {
                self.with_number(Op::Rem, rest, shape[axis] as i64)
            } else {
                rest
            };
            indices[axis] = Affine::variable(Variable::Step(self.step(Action::Cast(digit), DType::I64)));
            rest = self.with_number(Op::Div, rest, shape[axis] as i64);
        }
        indices
    }

    /// The element `index` of an array of `shape` that lies in a buffer.
    pub fn access(&mut self, stage: usize, place: &Place, index: &Index, shape: &[usize]) -> Access {
        let affine = match place.spacing(shape) {
            Some(spacing) => Affine::default().plus(spacing as i64, &index.flat(shape)),
            None => Affine::dot(&self.axes(stage, index, shape), &place.strides(shape)),
        };
        Access {
            buffer: place.buffer,
            position: self.position(stage, &Affine::constant(place.offset).plus(1, &affine)),
        }
    }
}

/// Where an array lies.
#[derive(Clone)]
pub(super) struct Place {
    pub buffer: BufferId,
    pub offset: i64,
    /// `None` if it is dense and row-major.
    pub strides: Option<Vec<isize>>,
    /// Whether it is a list of arrays, and so is no one run of memory.
    pub is_list: bool,
}

impl Place {
    pub fn dense(buffer: BufferId) -> Place {
        Place { buffer, offset: 0, strides: None, is_list: false }
    }

    /// The strides of an array of `shape` that lies here.
    pub fn strides(&self, shape: &[usize]) -> Vec<isize> {
        self.strides.clone().unwrap_or_else(|| row_major_strides(shape))
    }

    /// The step from each element of such an array to the next in row-major order, if that is always the same.
    pub fn spacing(&self, shape: &[usize]) -> Option<isize> {
        let dense = row_major_strides(shape);
        let strides = self.strides.as_ref().unwrap_or(&dense);
        let mut axes = (0..shape.len()).filter(|&axis| shape[axis] != 1);
        let spacing = axes.clone().next_back().map_or(0, |last| strides[last]);
        axes.all(|axis| dense[axis].checked_mul(spacing) == Some(strides[axis])).then_some(spacing)
    }
}
