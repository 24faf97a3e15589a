//! The plan: what a back end runs.
//!
//! A plan is a list of stages. A stage is an index space, rows × axis, and steps that are evaluated
//! at its points. Each row is independent of the others. A step that needs a finished fold of its
//! row belongs to a later sweep along the axis. Views and broadcasting are gone: they have become
//! the strides of loads. Every number here is concrete; the emitter decides which are kernel arguments.
//!
//! Every access is in bounds at every point of its stage, whatever the data. A stage reads a
//! buffer that it also stores to only at the very element that the same point stores.

mod draft;
mod hints;
mod index;
mod inline;
mod lower;
mod passes;
mod print;
mod sequence;
mod space;
mod stage;

use crate::host::HostProgram;
use crate::scalar::Constant;
use crate::{DType, Error, NodeId, Op};

/// A position in [`Plan::buffers`].
pub type BufferId = usize;
/// A position in [`Plan::monoids`].
pub type MonoidId = usize;
/// A position in [`Stage::steps`] or [`Monoid::steps`].
pub type StepId = usize;

/// The longest row that one block of a GPU holds. A longer one stays on chip only in a kernel of one stage.
pub const LONGEST_BLOCK_ROW: usize = 1 << 14;
/// No back end holds a longer row on chip. On a GPU, that takes a cluster of blocks.
pub const LONGEST_HELD_ROW: usize = 8 * LONGEST_BLOCK_ROW;
/// Neighbouring columns must be held together, so only short ones stay on chip.
pub(crate) const LONGEST_HELD_COLUMN: usize = 1024;

/// How a back end wants its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PlanOptions {
    /// Whether to fuse. If not, each operation of the program stores its result, at [wide](DType::wide)
    /// precision so that the arithmetic is unchanged, and the stages must run one after another.
    pub fuse: bool,
    /// The longest row that one stage may sweep more than once. A longer one is folded by one
    /// stage and used by the next, so that many threads can share it.
    pub longest_row: usize,
    /// Whether it runs [`Action::Loop`]. If not, such folds are unrolled.
    pub loops: bool,
    /// Whether it has threads and arithmetic to spare, as a GPU has. It then gets smaller groups of
    /// rows, and a costlier fold where that saves a pass over memory.
    pub many_threads: bool,
}

/// A program, planned for inputs of given types and layouts.
#[derive(Clone, Debug)]
pub struct Plan {
    /// A few of the program's functions, joined by `_`: `sum_abs`.
    pub name: String,
    /// Whether contraction and approximate functions are allowed.
    pub fast_math: bool,
    /// The arithmetic on scalars, to run before the stages.
    pub host: HostProgram,
    /// The memory that the stages touch.
    pub buffers: Vec<Buffer>,
    /// What the program returns.
    pub outputs: Vec<Output>,
    /// The ways in which folds and scans combine.
    pub monoids: Vec<Monoid>,
    /// The stages, each after those that it needs.
    pub stages: Vec<Stage>,
    /// What can go wrong with the data. [`Action::Raise`] names one by its position plus one.
    pub faults: Vec<Error>,
}

/// A run of memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// Whose it is.
    pub role: Role,
    /// The type of its elements.
    pub dtype: DType,
    /// How many elements it has. For an input, how many distinct ones its layout reaches at most.
    pub len: usize,
    /// The address of offset 0, modulo 16. Only inputs are misaligned.
    pub misalignment: usize,
}

/// Whose a [`Buffer`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The input at this position of the graph's inputs. Offset 0 is its element `[0, 0, …]`.
    Input(usize),
    /// Fresh, uninitialised memory that the caller keeps: see [`Plan::outputs`].
    Output,
    /// Uninitialised memory that lives for one run.
    Temporary,
}

/// One array that the program returns. It is dense and row-major.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// Its memory, which no other output shares.
    pub buffer: BufferId,
    /// Its shape. For a filtered value, the longest that it can be.
    pub shape: Vec<usize>,
    /// For a filtered value, the [`Role::Output`] buffer of one `i64` that holds its true length.
    pub length: Option<BufferId>,
}

/// An associative way to combine two states, each a tuple of values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Monoid {
    /// What the docs and the generated code call it.
    pub name: &'static str,
    /// Straight-line code: constants, uniforms, [`Action::State`] and elementwise steps.
    pub steps: Vec<(Action, DType)>,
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
}

/// An index space and the steps evaluated in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage {
    /// The extents of the row dimensions, slowest first. None is 0 or 1; there may be none (one row).
    pub rows: Vec<usize>,
    /// The extents of the dimensions along a row, slowest first. Folds and scans run through them in
    /// row-major order. None is 0 or 1; there may be none (one item).
    pub axis: Vec<usize>,
    /// The steps, operands first and in order of sweep.
    pub steps: Vec<Step>,
    /// How many consecutive rows each [`Action::Across`] combines; 1 if there is none.
    pub group: usize,
    /// Whether a fold runs over the last axis of its operand, so that its order is promised to
    /// depend on the row's length alone.
    pub fixed_order: bool,
    /// Whether a fold runs over pairs, of which one array gives the row's half and another the
    /// item's. It follows from the program and its inputs' ranks, so an order may depend on it.
    pub pairwise: bool,
    /// Whether a fold must be one balanced tree, because in another batch it would be unrolled or a loop.
    pub one_tree: bool,
    /// The earlier stages that must have finished before this one starts.
    pub needs: Vec<usize>,
}

impl Stage {
    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.rows.iter().product()
    }

    /// The number of items in a row.
    pub fn row_len(&self) -> usize {
        self.axis.iter().product()
    }

    /// Whether any step is a scan.
    pub fn scans(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.action, Action::Scan { .. }))
    }

    /// For each step that depends on a loop's [`Action::Counter`], and so runs in each pass, the number of passes.
    pub fn loop_counts(&self) -> Vec<Option<usize>> {
        let mut counts = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            counts.push(match &step.action {
                Action::Counter { count, .. } => Some(*count),
                Action::Loop { .. } => None,
                action => action.operands().into_iter().find_map(|operand| counts[operand]),
            });
        }
        counts
    }

    /// How far `position` moves from one pass of its loop to the next, if its dynamic part is just a counter.
    pub fn pass_stride(&self, position: &Position) -> Option<i64> {
        let Action::Counter { step, .. } = self.steps[position.dynamic?].action else { return None };
        Some(step)
    }

    /// The number of sweeps along the axis.
    pub fn sweeps(&self) -> usize {
        self.steps.iter().filter(|step| step.per_item).map(|step| step.sweep + 1).max().unwrap_or(0)
    }
}

/// One value or effect in a stage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// What it does.
    pub action: Action,
    /// The type of its value. Only loads and casts give floats under 32 bits, and only casts (to `f32`)
    /// and stores take them. Steps with no value, or a tuple, have `bool`.
    pub dtype: DType,
    /// Whether it is evaluated at each item of a row, rather than once a row. A fold is evaluated
    /// per item; its [`Action::Part`]s are per row, in the next sweep.
    pub per_item: bool,
    /// The first sweep that can evaluate it. A per-row step comes before the items of its sweep.
    /// A later sweep that uses a per-item value may keep it or compute it again, scans included.
    pub sweep: usize,
    /// The node of the user's program that it came from.
    pub origin: NodeId,
}

/// What a step does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// A constant.
    Constant(Constant),
    /// The value at this position of [`HostProgram::uniforms`].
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
    /// The same bits, as the step's dtype: between `f32` and `u32`, or `f64` and `u64`.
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
    /// Inside a loop of `count` passes: the number of the pass times `step`, as `i64`.
    Counter {
        /// The passes of the loop.
        count: usize,
        /// What each pass adds.
        step: i64,
    },
    /// For each item, the balanced tree of one state from each of `count` passes, and then `rest`. Loops do not nest.
    Loop {
        /// How states combine.
        monoid: MonoidId,
        /// The number of passes.
        count: usize,
        /// The state of a pass.
        state: Vec<StepId>,
        /// The state that follows the last pass's, or no steps if none does.
        rest: Vec<StepId>,
    },
    /// One part of the state that a fold, scan or loop gives.
    Part(StepId, usize),
    /// Writes `value`, where `mask` holds. No two points write different values to one element.
    Store {
        /// Where.
        access: Access,
        /// What, in the buffer's dtype.
        value: StepId,
        /// A `bool` step, or `None` for everywhere.
        mask: Option<StepId>,
    },
    /// Adds `value` to an element of an `i64` buffer, wrapping, where `mask` holds. Many points may
    /// add to one element. An earlier stage has zeroed the buffer.
    Add {
        /// Where.
        access: Access,
        /// An `i64` step.
        value: StepId,
        /// A `bool` step, or `None` for everywhere.
        mask: Option<StepId>,
    },
    /// Combines each item's state down [`Stage::group`] consecutive rows (fewer in the last group),
    /// in order, and writes each part to element `group number × row length + item` of its buffer.
    Across {
        /// How states combine.
        monoid: MonoidId,
        /// The state of each item.
        operands: Vec<StepId>,
        /// A buffer for each part.
        buffers: Vec<BufferId>,
    },
    /// Reports the fault that this `u32` step names, unless it is 0. If several are, any one is reported.
    Raise(StepId),
}

/// `offset + Σ strides[d] × coordinate[d] + dynamic`, over a stage's row and then axis dimensions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// The value at the stage's first point.
    pub offset: i64,
    /// The step along each of [`Stage::rows`], then each of [`Stage::axis`].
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

impl Action {
    /// The steps that it reads.
    pub fn operands(&self) -> Vec<StepId> {
        let mut operands = Vec::new();
        self.clone().for_each_operand(|operand| operands.push(*operand));
        operands
    }

    /// Lets `visit` read or renumber each of those steps.
    pub fn for_each_operand(&mut self, mut visit: impl FnMut(&mut StepId)) {
        if let Some(dynamic) = self.position_mut().and_then(|position| position.dynamic.as_mut()) {
            visit(dynamic);
        }
        match self {
            Action::Constant(_)
            | Action::Uniform(_)
            | Action::State { .. }
            | Action::Counter { .. }
            | Action::Index(_)
            | Action::Load(_) => {}
            Action::Loop { state, rest, .. } => state.iter_mut().chain(rest).for_each(visit),
            Action::Map(_, operands)
            | Action::Fold(_, operands)
            | Action::Scan { operands, .. }
            | Action::Across { operands, .. } => {
                operands.iter_mut().for_each(visit);
            }
            Action::Select(operands) => operands.iter_mut().for_each(visit),
            Action::Cast(operand)
            | Action::Bits(operand)
            | Action::Part(operand, _)
            | Action::Raise(operand) => visit(operand),
            Action::Store { value, mask, .. } | Action::Add { value, mask, .. } => {
                std::iter::once(value).chain(mask).for_each(visit);
            }
        }
    }

    /// The memory that it reads or writes by position.
    pub fn access(&self) -> Option<&Access> {
        match self {
            Action::Load(access) | Action::Store { access, .. } | Action::Add { access, .. } => Some(access),
            _ => None,
        }
    }

    /// The position that it computes or accesses.
    pub fn position(&self) -> Option<&Position> {
        match self {
            Action::Index(position) => Some(position),
            _ => self.access().map(|access| &access.position),
        }
    }

    pub(crate) fn position_mut(&mut self) -> Option<&mut Position> {
        match self {
            Action::Index(position) => Some(position),
            Action::Load(access) | Action::Store { access, .. } | Action::Add { access, .. } => {
                Some(&mut access.position)
            }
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

    /// Whether it exists for its effect rather than its value.
    pub fn is_effect(&self) -> bool {
        matches!(self, Action::Store { .. } | Action::Add { .. } | Action::Across { .. } | Action::Raise(_))
    }
}
