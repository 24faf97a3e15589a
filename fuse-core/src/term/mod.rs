//! Terms: a program in primitives, with concrete dtypes and shapes.
//!
//! Terms are appended, operands first, and equal terms are shared. Building is infallible: the checker
//! has refused whatever does not fit before it builds. [`verify`] lists what holds of the result.

mod combine;
mod expr;
mod fault;
mod indices;
mod order;
mod print;
mod product;
mod program;
mod repeat;
mod scalars;
mod verify;
mod view;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

pub(crate) use self::combine::{Combiner, Order, reachable};
pub(crate) use self::expr::{Expr, Operand, broadcast_shapes};
pub(crate) use self::fault::Faultiness;
pub(crate) use self::indices::{Overlap, Update};
pub(crate) use self::order::{Neighbour, Places};
pub use self::product::Weights;
pub(crate) use self::program::{Program, Results, Returned};
pub(crate) use self::repeat::{OpenLoop, loops_round};
pub(crate) use self::scalars::Scalars;
pub(crate) use self::view::{AxisMap, ends};
use crate::action::{Action, Monoid, MonoidId, Sorting, StepId};
use crate::host::HostId;
pub(crate) use crate::id::TermId;
use crate::scalar::Constant;
use crate::target::CheckOptions;
use crate::{DType, Error, NodeId, Op};

/// What a term computes from its operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Primitive {
    Input(usize),
    Constant(Constant),
    Uniform(usize),
    /// A scalar that has met no array yet. It never reaches the planner.
    Host(HostId),
    /// A `Select` between scalars that have met no array yet, and how many there are. Likewise.
    Choice(usize),
    State {
        right: bool,
        part: usize,
    },
    /// 0, 1, 2, … along its one axis.
    Iota,
    Map(Op),
    Select,
    Cast,
    Bits,
    /// The first operand. The second is its fault code. With no second, it has no faults at all.
    Guard,
    /// The operand, as a term that is shared with no other, so that differentiation can tell its uses apart. The rewrite
    /// pass removes it.
    Mark(usize),
    /// For each axis of the operand, where its index comes from.
    View(Vec<AxisMap>),
    Reshape,
    /// The operands, none of which is empty, end to end along this axis.
    Join(usize),
    /// Operands: a source, and an in-range index with the result's shape, which stands for this axis.
    Gather(usize),
    /// The folded axes keep extent 1.
    Fold {
        monoid: MonoidId,
        axes: Vec<usize>,
    },
    Scan {
        monoid: MonoidId,
        axes: Vec<usize>,
        exclusive: bool,
        reverse: bool,
        /// Whether it starts afresh wherever its first operand holds.
        restarts: bool,
    },
    /// Folds stretches of `axis`, each of which becomes one position along it. The operands are the items' states, the
    /// state that precedes each stretch, and lists of the stretches' starts and ends, which are in range. The planner
    /// makes it a loop, so the rewrite pass leaves only short ones.
    Segments {
        monoid: MonoidId,
        axis: usize,
        lengths: Lengths,
    },
    /// Folds the slices of `axis` that share a key. The operands are the items' states, and then an `i64` key for each
    /// slice, which is a position along `axis` of the result. The rewrite pass expands it.
    Groups {
        monoid: MonoidId,
        axis: usize,
        /// Whether a key may also be the number of groups, which puts its slice in none.
        has_outsiders: bool,
    },
    /// Folds each `group` consecutive rows. The first `row_axes` axes number the rows.
    Across {
        monoid: MonoidId,
        row_axes: usize,
        group: usize,
        /// Whether any rows may share a group, since the results are only folded together, in any order.
        any_rows: bool,
    },
    /// Matrices times matrices: see [`Expr::matmul`]. It adds in the order of a product with so many columns, which is
    /// more than it has where it repeats some of another's.
    Product(Weights, usize),
    /// The positions in each row of the first operand of the items that have these places in its order. The rewrite
    /// pass expands it, so it never reaches the planner.
    Positions(Places),
    /// A step of that name along the last axis, which a selection leaves with extent 1.
    Sorting(Sorting),
    /// One part of the state of a fold, a scan or an `Across`.
    Part(usize),
    /// An array made from operands in threes: in-range index, value, mask. If it has several axes, it has the
    /// operands' rows, and each of those writes its own.
    Scatter(Scatter),
    /// What a variable of the loop with the number `repeat` holds at the start of a pass.
    Carried {
        repeat: usize,
        part: usize,
    },
    /// The end of a loop. See [`Term::loop_terms`] for its operands, and [`OpenLoop::end`] for `running`.
    Repeat {
        number: usize,
        running: Option<usize>,
    },
    /// What this variable holds after the loop that its operand ends.
    Final(usize),
    /// The first operand, with some elements replaced by the second. In that one's shape there follow the in-range
    /// `i64` indices, and perhaps a `bool` mask. The faults of all but the first are raised where it is written.
    Update(Update),
    /// Whether the position along this axis is below the operand, which has extent 1 there.
    Prefix(usize),
    /// A function of rows along `axes`. The operands are the data, a `bool` mask of the elements that take part if
    /// there is one, and any scalars. The rewrite pass expands it, so it never reaches the planner.
    Rows {
        function: RowFunction,
        axes: Vec<usize>,
    },
}

/// How many items the stretches of a [`Primitive::Segments`] have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lengths {
    /// Only bad offsets give more, and the rest may then be left out.
    pub longest: usize,
    /// The average, were the user's segments even. It only serves estimates of cost.
    pub usual: usize,
}

/// A row function that has one form with two folds in turn, and another with a single, costlier fold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RowFunction {
    Softmax,
    LogSoftmax,
    /// Its scalar is `eps`.
    LayerNorm {
        /// Whether `eps` is known to dwarf any square that underflows.
        ordinary_eps: bool,
    },
    /// What a layer norm multiplies the deviations by, for its derivative.
    LayerNormFactor {
        ordinary_eps: bool,
    },
}

impl Primitive {
    /// The step for a term that needs no position, if this is one.
    pub fn action(&self, operands: &[StepId]) -> Option<Action> {
        Some(match *self {
            Primitive::Constant(constant) => Action::Constant(constant),
            Primitive::Uniform(uniform) => Action::Uniform(uniform),
            Primitive::State { right, part } => Action::State { right, part },
            Primitive::Map(op) => Action::Map(op, operands.to_vec()),
            Primitive::Select => Action::Select([operands[0], operands[1], operands[2]]),
            Primitive::Cast => Action::Cast(operands[0]),
            Primitive::Bits => Action::Bits(operands[0]),
            _ => return None,
        })
    }

    /// The monoid of a fold, a scan or an `Across`.
    pub fn monoid_mut(&mut self) -> Option<&mut MonoidId> {
        match self {
            Primitive::Fold { monoid, .. }
            | Primitive::Scan { monoid, .. }
            | Primitive::Segments { monoid, .. }
            | Primitive::Groups { monoid, .. }
            | Primitive::Across { monoid, .. } => Some(monoid),
            _ => None,
        }
    }

    /// Whether it is a view that only adds or drops axes of extent 1, in going from `source` to `shape`.
    pub fn only_renames_axes(&self, source: &[usize], shape: &[usize]) -> bool {
        let Primitive::View(maps) = self else { return false };
        let whole = |(map, &extent): (&AxisMap, &usize)| {
            extent == 1 || matches!(map.steps[..], [(from, 1)] if shape[from] == extent)
        };
        self.keeps_order()
            && element_count(shape) == element_count(source)
            && maps.iter().zip(source).all(whole)
    }

    /// Whether it is no view that transposes or reverses.
    pub fn keeps_order(&self) -> bool {
        let Primitive::View(maps) = self else { return true };
        let steps = maps.iter().flat_map(|map| &map.steps);
        steps.clone().is_sorted_by_key(|step| step.0) && steps.clone().all(|step| step.1 >= 0)
    }
}

/// How a scatter writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scatter {
    /// Elements that get no value are never read.
    Store,
    StoreOverZeros,
    AddToZeros,
    /// The same for `f64`s at even positions. The next element collects the rounding errors.
    CompensatedAddToZeros,
    /// Each element is the greatest of its values, which are unsigned, and 0.
    MaximumOfZeros,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub primitive: Primitive,
    pub operands: SmallVec<[TermId; 4]>,
    pub dtype: DType,
    pub shape: SmallVec<[usize; 4]>,
    /// Whether it computes a fault code. Such a term has no faults of its own, so it is never
    /// shared with a user's term, which may.
    pub shadow: bool,
}

impl Term {
    pub fn len(&self) -> usize {
        element_count(&self.shape)
    }

    /// For a term with a monoid, the operands that are the parts of each item's state.
    pub fn state_operands(&self) -> &[TermId] {
        let count = self.operands.len();
        if let Primitive::Groups { .. } = self.primitive {
            return &self.operands[..count - 1];
        }
        &self.operands
            [..if matches!(self.primitive, Primitive::Segments { .. }) { count / 2 - 1 } else { count }]
    }

    /// The operands that its value comes from. A guard's others only say when it faults.
    pub fn value_operands(&self) -> &[TermId] {
        if self.primitive == Primitive::Guard { &self.operands[..1] } else { &self.operands }
    }
}

pub(crate) fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Facts {
    /// The node that first needed the term.
    pub origin: NodeId,
    /// The `u32` term, of the same shape, that is nonzero where this one's value is not to be trusted.
    pub fault: Option<TermId>,
    /// Whether an unfused run stores it.
    pub boundary: bool,
}

/// A [`Program`] while it grows. [`Expr`]s borrow it, so it changes through cells.
pub(crate) struct Terms {
    terms: RefCell<IndexMap<Term, Facts, FxBuildHasher>>,
    monoids: RefCell<IndexSet<Monoid, FxBuildHasher>>,
    faults: RefCell<Vec<Error>>,
    scalars: RefCell<Scalars>,
    /// The first and the last value of each loop's counter whose bounds are fixed.
    counters: RefCell<BTreeMap<TermId, (i128, i128)>>,
    /// The node being checked.
    pub origin: Cell<NodeId>,
    shadowing: Cell<bool>,
    pub options: CheckOptions,
}

impl Terms {
    pub fn new(origin: NodeId) -> Terms {
        Terms {
            terms: RefCell::default(),
            monoids: RefCell::default(),
            faults: RefCell::default(),
            scalars: RefCell::default(),
            counters: RefCell::default(),
            origin: Cell::new(origin),
            shadowing: Cell::new(false),
            options: CheckOptions::default(),
        }
    }

    pub fn push<'t>(
        &'t self,
        primitive: Primitive,
        operands: &[Expr<'t>],
        dtype: DType,
        shape: &[usize],
    ) -> Expr<'t> {
        let ids = operands.iter().map(|operand| operand.id).collect();
        let term =
            Term { primitive, operands: ids, dtype, shape: shape.into(), shadow: self.shadowing.get() };
        if let Some(id) = self.terms.borrow().get_index_of(&term) {
            return self.expr(id.into());
        }
        let facts =
            Facts { origin: self.origin.get(), fault: self.fault_of(&term, operands), boundary: false };
        self.expr(self.terms.borrow_mut().insert_full(term, facts).0.into())
    }

    pub fn expr(&self, id: TermId) -> Expr<'_> {
        Expr { terms: self, id }
    }

    pub fn iota(&self, len: usize, dtype: DType) -> Expr<'_> {
        self.push(Primitive::Iota, &[], dtype, &[len])
    }

    /// An array of `len` elements, written where each `[index, value, mask]` says.
    pub fn scatter<'t>(
        &'t self,
        how: Scatter,
        len: usize,
        shape: &[usize],
        writes: &[[Expr<'t>; 3]],
    ) -> Expr<'t> {
        let operands: Vec<_> = writes.iter().flatten().map(|operand| operand.broadcast(shape)).collect();
        self.push(Primitive::Scatter(how), &operands, operands[1].dtype(), &[len])
    }
}
