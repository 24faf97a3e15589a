//! The plan: what a back end runs.
//!
//! A plan is a list of stages. A stage is an index space, rows × axis, and steps that are evaluated
//! at its points. Each row is independent of the others. A step that needs a finished fold of its
//! row belongs to a later sweep along the axis. Views and broadcasting are gone: they have become
//! the strides of loads. Every number here is concrete; a back end decides which are kernel arguments.
//!
//! Every access is in bounds at every point of its stage, whatever the data, unless it is in a [`Form::Resident`] loop.
//! A stage reads a
//! buffer that it also stores to only at the very element that the same point stores, or would but for its mask.

mod draft;
mod forms;
mod guard;
mod hints;
mod hoist;
mod index;
mod inline;
mod inner;
mod joins;
mod loops;
mod lower;
mod nest;
mod passes;
mod print;
mod products;
mod scratch;
mod segments;
mod sequence;
mod simplify;
mod sortings;
mod space;
mod spans;
mod stage;
mod typed;
mod updates;
mod verify;

use typed_index_collections::TiVec;

pub use crate::action::{Access, Action, BufferId, Monoid, MonoidId, Position, Span, StepId};
pub use crate::action::{DIGIT_BITS, Sorting};
use crate::host::HostProgram;
pub use crate::target::{
    LONGEST_BLOCK_ROW, LONGEST_HELD_ROW, LONGEST_TREE_ROW, PlanOptions, SHORTEST_SPANNED_AXIS,
};
pub use crate::term::Weights;
use crate::{DType, Error, NodeId};
pub use forms::{Form, Plane};
pub use guard::Guard;
pub use inner::{Inner, Products};
pub use loops::{Loop, Region, Variable};
pub use scratch::Scratch;
pub use sortings::Separated;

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
    pub buffers: TiVec<BufferId, Buffer>,
    /// The inputs that are lists of arrays. The address of each is that of its [table](crate::list).
    pub lists: Vec<BufferId>,
    /// The temporaries that a back end keeps on chip, so that they need no scratch memory.
    pub on_chip: Vec<BufferId>,
    /// What the program returns.
    pub outputs: Vec<Output>,
    /// The ways in which folds and scans combine.
    pub monoids: TiVec<MonoidId, Monoid>,
    /// The stages, each after those that it needs.
    pub stages: Vec<Stage>,
    /// The runs of stages that repeat, in the order in which they start. One comes before those inside it.
    pub loops: Vec<Loop>,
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
    /// The axis that has that length. The elements are dense in the true shape.
    pub filtered_axis: usize,
}

/// An index space and the steps evaluated in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage {
    /// The extents of the row dimensions, slowest first. None is 0 or 1; there may be none (one row).
    pub rows: Vec<usize>,
    /// The extents of the dimensions along a row, slowest first. Folds and scans run through them in
    /// row-major order. None is 0 or 1; there may be none (one item).
    pub axis: Vec<usize>,
    /// The further dimensions of a stage that multiplies matrices.
    pub products: Option<Products>,
    /// The steps, operands first and in order of sweep.
    pub steps: TiVec<StepId, Step>,
    /// How many consecutive rows each [`Action::Across`] combines; 1 if there is none.
    pub group: usize,
    /// Whether a fold runs over the last axis of its operand, so that its order is promised to
    /// depend on the row's length alone. Its axis may still have several dimensions, the last of which is then a
    /// multiple of [`PlanOptions::row_vector`].
    pub fixed_order: bool,
    /// Whether a fold runs over pairs, of which one array gives the row's half and another the
    /// item's. It follows from the program and its inputs' ranks, so an order may depend on it.
    pub pairwise: bool,
    /// Whether a fold must be one balanced tree, because in another batch it would be unrolled or a loop.
    pub one_tree: bool,
    /// Whether one thread must take its points in row-major order, because it adds floats or the last of several
    /// stores to an element wins. Only the CPU has such stages.
    pub serial: bool,
    /// The earlier stages that must have finished before this one starts.
    pub needs: Vec<usize>,
}

impl Stage {
    /// Whether it reads or writes `buffer`.
    pub fn uses(&self, buffer: BufferId) -> bool {
        self.steps.iter().any(|step| step.action.buffers().contains(&buffer))
    }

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

    /// For each step that depends on a loop's [`Action::Counter`], and so runs in each pass, the usual number of passes.
    pub fn loop_counts(&self) -> TiVec<StepId, Option<usize>> {
        let mut counts = TiVec::with_capacity(self.steps.len());
        for step in &self.steps {
            counts.push(match &step.action {
                Action::Counter { usual, .. } => Some(*usual),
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
