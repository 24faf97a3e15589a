//! Straight-line code, which is what both a monoid and a stage of a plan are made of.

mod print;
mod sorting;

use smallvec::SmallVec;
use typed_index_collections::TiVec;

pub use self::sorting::{DIGIT_BITS, MOST_LEAST, Sorting};
pub use crate::id::{BufferId, MonoidId, StepId};
use crate::scalar::Constant;
use crate::{DType, Op};

/// An associative way to combine two states, each a tuple of values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Monoid {
    /// What the docs and the generated code call it.
    pub name: &'static str,
    /// Straight-line code: constants, uniforms, [`Action::State`] and elementwise steps.
    pub steps: TiVec<StepId, (Action, DType)>,
    /// The step that holds each part of the identity. None depends on [`Action::State`].
    pub identity: Vec<StepId>,
    /// The step that holds each part of the combined state.
    pub combined: Vec<StepId>,
    /// The same where all the left state's items come before the right's, in as few steps or fewer.
    pub in_order: Vec<StepId>,
    /// Whether states may be combined out of order.
    pub commutes: bool,
    /// Whether every order and grouping gives the same bits.
    pub exact: bool,
    /// Set if `in_order` only chooses between whole states by their first parts, as `argmax` does. The left state
    /// stays if this comparison of it with the right one holds, or if it is NaN.
    pub ranking: Option<Op>,
    /// Whether its folds always get a stage of their own, however short, because that shares them among more threads.
    pub stands_alone: bool,
    /// Set if it folds a whole vector, which is in no batch: roughly, the instructions that the program has for each item.
    /// That ignores the layout, so an order may depend on it.
    pub item_instructions: Option<usize>,
}

impl Monoid {
    /// Whether it has other steps for items that come in order.
    pub fn appends(&self) -> bool {
        self.in_order != self.combined
    }

    /// Whether it may take its items in any order, by the same steps.
    pub fn takes_any_order(&self) -> bool {
        self.commutes && !self.appends()
    }

    /// The op of a built-in monoid that only adds two values, or takes the lesser or the greater.
    pub(crate) fn only_op(&self) -> Option<Op> {
        let &[combined] = &self.combined[..] else { return None };
        let Action::Map(op @ (Op::Add | Op::Minimum | Op::Maximum), operands) = &self.steps[combined].0
        else {
            return None;
        };
        let of_states = operands.iter().all(|&operand| matches!(self.steps[operand].0, Action::State { .. }));
        (of_states && self.commutes).then_some(*op)
    }

    /// Combines `states` in order as a balanced tree, with steps that `add` makes. No states give no steps.
    pub(crate) fn tree(
        &self,
        mut states: Vec<Vec<StepId>>,
        mut add: impl FnMut(Action, DType) -> StepId,
    ) -> Vec<StepId> {
        let mut combine = |pair: &[Vec<StepId>]| match pair {
            [left, right] => self.evaluate(&self.in_order, [left, right], &mut add),
            _ => pair[0].clone(),
        };
        while states.len() > 1 {
            states = states.chunks(2).map(&mut combine).collect();
        }
        states.pop().unwrap_or_default()
    }

    /// Makes its steps anew with `add`, for a left and a right state, and gives those that stand for `results`.
    pub(crate) fn evaluate(
        &self,
        results: &[StepId],
        states: [&[StepId]; 2],
        mut add: impl FnMut(Action, DType) -> StepId,
    ) -> Vec<StepId> {
        let mut steps: TiVec<StepId, StepId> = TiVec::new();
        for (mut action, dtype) in self.steps.iter().cloned() {
            action.for_each_operand(|operand| *operand = steps[*operand]);
            steps.push(match action {
                Action::State { right, part } => states[usize::from(right)][part],
                action => add(action, dtype),
            });
        }
        results.iter().map(|&step| steps[step]).collect()
    }

    /// The dtype of each part of a state.
    pub fn part_dtypes(&self) -> impl Iterator<Item = DType> + Clone {
        self.identity.iter().map(|&step| self.steps[step].1)
    }
}

/// What a step does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// A constant.
    Constant(Constant),
    /// The value at this position of [`HostProgram::uniforms`](crate::host::HostProgram::uniforms).
    Uniform(usize),
    /// Inside a monoid: one part of the left or right state.
    State {
        /// Whether it is the right-hand, later state.
        right: bool,
        /// Its position in the tuple.
        part: usize,
    },
    /// A position, as `i64` or `i32`.
    Index(Position),
    /// An element of a buffer.
    Load(Access),
    /// A primitive op. `bool` operands reach only `& | ^`, comparisons, `minimum` and `maximum`.
    Map(Op, Vec<StepId>),
    /// The second operand where the first is true, otherwise the third.
    Select([StepId; 3]),
    /// Rust's `as`, to the step's dtype; to `bool` it is `!= 0`. A float under 32 bits is made only
    /// from `f32` or `f64`, with one rounding to nearest even.
    Cast(StepId),
    /// The same bits, as the step's dtype: between a float and the unsigned integer of its width.
    Bits(StepId),
    /// Combines the operands, a state for each item, over the whole row. They may be per-row values.
    Fold(MonoidId, Vec<StepId>),
    /// The running combination of the operands along the row.
    Scan {
        /// How states combine.
        monoid: MonoidId,
        /// The state of each item.
        operands: Vec<StepId>,
        /// Whether an item's own state is left out.
        exclusive: bool,
    },
    /// Puts the operands of a row's items in order, in this way.
    Sorting(Sorting, Vec<StepId>),
    /// Inside a loop of `count` passes: the number of the pass times `step`, as `i64`.
    Counter {
        /// The passes of the loop.
        count: usize,
        /// The passes that an item is expected to take, for estimates of cost. It is at least 1.
        usual: usize,
        /// What each pass adds.
        step: i64,
    },
    /// For each item, the balanced tree of one state from each of `count` passes, and then `rest`. Loops do not nest.
    Loop {
        /// How states combine.
        monoid: MonoidId,
        /// The number of passes.
        count: usize,
        /// An `i32` step, at most `count`, if the item takes only so many passes. Their states then follow
        /// `rest`, one after another. The steps of its other passes may still run, to no effect.
        passes: Option<StepId>,
        /// The state of a pass.
        state: Vec<StepId>,
        /// The state that follows the last pass's, or no steps if none does.
        rest: Vec<StepId>,
    },
    /// The fold of a stretch of a buffer, in an order that follows from its bounds. Only the CPU has these.
    Span {
        /// How the items combine, and how they lie.
        span: Box<Span>,
        /// Where item 0 is. Its dtype has 32 or 64 bits.
        access: Access,
        /// The `i64` positions of the stretch's first item and of the one after its last.
        bounds: [StepId; 2],
        /// The total of no items, which is the same at every point.
        identity: StepId,
    },
    /// The sum of `left` times `right` along the stage's inner axis at `depth`: see [`Products`](crate::plan::Products).
    Product {
        /// How many products have it as part of their left operand, one within another.
        depth: usize,
        /// The left factor, which all the products at this depth share. For a softmax, the score.
        left: StepId,
        /// The right factor. Both may be floats of 16 bits.
        right: StepId,
        /// An `i64` step, at most the axis's length, if only so many terms count. The others are not evaluated.
        length: Option<StepId>,
    },
    /// One part of the state that a fold, scan or loop gives.
    Part(StepId, usize),
    /// Writes `value`, where `mask` holds. No two points write different values to one element, unless the stage is
    /// [serial](crate::plan::Stage::serial).
    Store {
        /// Where.
        access: Access,
        /// What, in the buffer's dtype.
        value: StepId,
        /// A `bool` step, or `None` for everywhere.
        mask: Option<StepId>,
    },
    /// Accumulates `value` into an element of a buffer, where `mask` holds. Many points may share one element. An
    /// earlier stage has zeroed the buffer.
    Add {
        /// [`Op::Add`], which wraps, for an `i64` buffer, or [`Op::Maximum`] for one of `u32` or `u64`.
        /// Only the CPU has sums of `f64`. It adds those in the order of the points.
        op: Op,
        /// Whether the next element collects the rounding errors of such a sum.
        compensated: bool,
        /// Where.
        access: Access,
        /// What, in the buffer's dtype.
        value: StepId,
        /// A `bool` step, or `None` for everywhere.
        mask: Option<StepId>,
    },
    /// Combines each item's state down [`Stage::group`](crate::plan::Stage::group) consecutive rows (fewer in the last group),
    /// in order, and writes each part to element `group number × row length + item` of its buffer.
    Across {
        /// How states combine.
        monoid: MonoidId,
        /// The state of each item.
        operands: Vec<StepId>,
        /// A buffer for each part.
        buffers: Vec<BufferId>,
        /// Whether a back end may deal the rows out to the groups in another way.
        any_rows: bool,
    },
    /// Reports the fault that this `u32` step names, unless it is 0. If several are, any one is reported.
    Raise(StepId),
}

/// The items of an [`Action::Span`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// [`Op::Add`], [`Op::Minimum`] or [`Op::Maximum`].
    pub op: Op,
    /// The step from one to the next, in elements.
    pub stride: isize,
    /// How many there are: at least [`SHORTEST_SPANNED_AXIS`](crate::plan::SHORTEST_SPANNED_AXIS).
    pub extent: usize,
    /// How many a point is expected to take, for estimates of cost.
    pub usual: usize,
}

/// `offset + Σ strides[d] × coordinate[d] + dynamic`, over a stage's row and then axis dimensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// The value at the stage's first point.
    pub offset: i64,
    /// The step along each of [`Stage::rows`](crate::plan::Stage::rows), then each of [`Stage::axis`](crate::plan::Stage::axis).
    pub strides: Vec<i64>,
    /// An `i64` step to add, for gathers and scatters.
    pub dynamic: Option<StepId>,
}

/// An element of a buffer, for each point of a stage.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The buffer.
    pub buffer: BufferId,
    /// The element's offset, which is negative where an input has negative strides.
    pub position: Position,
}

impl Access {
    /// Whether two of `accesses` are about one or two steps apart along `dimension`, as a stencil's are.
    pub fn any_neighbours(accesses: &[&Access], dimension: usize) -> bool {
        let neighbours = |a: &Access, b: &Access| {
            let (step, gap) = (a.position.strides[dimension], b.position.offset - a.position.offset);
            a.buffer == b.buffer && (1..=2).any(|steps| (gap - steps * step).abs() < step / 8)
        };
        // Enough to tell, and few enough to compare each with each.
        let some = || accesses.iter().take(32);
        some().any(|a| some().any(|b| neighbours(a, b)))
    }
}

/// Calls `$visit` on each operand of `$action`, with the same kind of reference as that is.
macro_rules! visit_operands {
    ($action:expr, $visit:ident) => {
        match $action {
            Action::Constant(_) | Action::Uniform(_) | Action::State { .. } | Action::Counter { .. } => {}
            Action::Index(Position { dynamic, .. })
            | Action::Load(Access { position: Position { dynamic, .. }, .. }) => {
                dynamic.into_iter().for_each($visit)
            }
            Action::Loop { state, rest, passes, .. } => {
                state.into_iter().chain(rest).chain(passes).for_each($visit)
            }
            Action::Span {
                access: Access { position: Position { dynamic, .. }, .. },
                bounds,
                identity,
                ..
            } => dynamic.into_iter().chain(bounds).chain([identity]).for_each($visit),
            Action::Map(_, operands)
            | Action::Fold(_, operands)
            | Action::Sorting(_, operands)
            | Action::Scan { operands, .. }
            | Action::Across { operands, .. } => operands.into_iter().for_each($visit),
            Action::Product { left, right, length, .. } => {
                [left, right].into_iter().chain(length).for_each($visit)
            }
            Action::Select(operands) => operands.into_iter().for_each($visit),
            Action::Cast(operand)
            | Action::Bits(operand)
            | Action::Part(operand, _)
            | Action::Raise(operand) => [operand].into_iter().for_each($visit),
            Action::Store { access: Access { position: Position { dynamic, .. }, .. }, value, mask }
            | Action::Add {
                access: Access { position: Position { dynamic, .. }, .. }, value, mask, ..
            } => dynamic.into_iter().chain([value]).chain(mask).for_each($visit),
        }
    };
}

impl Action {
    /// The steps that it reads.
    pub fn operands(&self) -> SmallVec<[StepId; 4]> {
        let mut operands = SmallVec::new();
        let visit = |operand: &StepId| operands.push(*operand);
        visit_operands!(self, visit);
        operands
    }

    /// Lets `visit` read or renumber each of those steps.
    pub fn for_each_operand(&mut self, visit: impl FnMut(&mut StepId)) {
        visit_operands!(self, visit)
    }

    /// The memory that it reads or writes by position.
    pub fn access(&self) -> Option<&Access> {
        match self {
            Action::Load(access)
            | Action::Store { access, .. }
            | Action::Add { access, .. }
            | Action::Span { access, .. } => Some(access),
            _ => None,
        }
    }

    /// The memory that it reads by position.
    pub fn read(&self) -> Option<&Access> {
        self.access().filter(|_| !self.is_effect())
    }

    /// The buffers that it reads or writes.
    pub fn buffers(&self) -> &[BufferId] {
        match self {
            Action::Across { buffers, .. } => buffers,
            _ => self.access().map(|access| std::slice::from_ref(&access.buffer)).unwrap_or_default(),
        }
    }

    /// The position that it computes or accesses.
    pub fn position(&self) -> Option<&Position> {
        match self {
            Action::Index(position) => Some(position),
            _ => self.access().map(|access| &access.position),
        }
    }

    /// The same, to be changed.
    pub fn position_mut(&mut self) -> Option<&mut Position> {
        match self {
            Action::Index(position) => Some(position),
            Action::Load(access)
            | Action::Store { access, .. }
            | Action::Add { access, .. }
            | Action::Span { access, .. } => Some(&mut access.position),
            _ => None,
        }
    }

    /// How it combines the states of different points, if it does.
    pub fn monoid(&self) -> Option<MonoidId> {
        match self {
            Action::Fold(monoid, _) | Action::Scan { monoid, .. } | Action::Across { monoid, .. } => {
                Some(*monoid)
            }
            _ => None,
        }
    }

    /// Whether it takes the operands of several points together.
    pub fn joins_points(&self) -> bool {
        self.monoid().is_some() || matches!(self, Action::Sorting(..))
    }

    /// Whether it gives one result for a whole row, which the next sweep has.
    pub fn reduces(&self) -> bool {
        matches!(self, Action::Fold(..) | Action::Sorting(Sorting::Select, _))
    }

    /// Roughly, the instructions that it takes on a GPU, not counting an address or a combination of states.
    /// A power, a remainder, `erfc` and the trigonometric functions are dear because of their long slow paths.
    pub fn instructions(&self) -> usize {
        match self {
            Action::Constant(_) | Action::Uniform(_) | Action::State { .. } | Action::Part(..) => 0,
            Action::Map(Op::Div | Op::Sqrt | Op::Rsqrt | Op::Exp | Op::Exp2, _) | Action::Add { .. } => 8,
            Action::Map(Op::Pow | Op::Rem | Op::Sin | Op::Cos | Op::Tan | Op::Erfc | Op::Atan2, _) => 80,
            Action::Map(Op::Lgamma, _) => 80,
            Action::Map(Op::Fma | Op::Copysign, _) => 1,
            Action::Map(op, _) if op.row().cuda_integer.is_none() => 25,
            _ => 1,
        }
    }

    /// Whether it works on one point of its stage, in no loop.
    pub fn is_pointwise(&self) -> bool {
        use Action::*;
        let is_value = matches!(self, Constant(_) | Uniform(_) | Index(_) | Load(_) | Part(..));
        is_value
            || matches!(self, Map(..) | Select(_) | Cast(_) | Bits(_) | Store { .. } | Add { .. } | Raise(_))
    }

    /// Whether it exists for its effect rather than its value.
    pub fn is_effect(&self) -> bool {
        matches!(self, Action::Store { .. } | Action::Add { .. } | Action::Across { .. } | Action::Raise(_))
    }
}
