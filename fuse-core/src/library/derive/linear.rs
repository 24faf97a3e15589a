//! Linear programs: the tangents of a program's values, as functions of those of its variables.
//!
//! A node's coefficients are terms. Nodes are appended, operands first, and the operands of an elementwise node
//! have its shape.

use std::cell::RefCell;
use std::ops;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Tape;
use crate::term::{Expr, Operand, TermId, Terms, broadcast_shapes};
use crate::{DType, Error, NodeId, Result};

type Function<'t> = Rc<dyn Fn(&[Expr<'t>]) -> Vec<Expr<'t>> + 't>;

/// A linear function of arrays, with its transpose.
#[derive(Clone)]
pub(super) struct LinearMap<'t> {
    pub apply: Function<'t>,
    pub transpose: Result<Function<'t>>,
    /// Whether some elements of its results, and of its transpose's, may get nothing.
    pub leaves_zeros: [bool; 2],
    /// Whether it has one operand and one result, and holds nothing that has a derivative. It is then its own
    /// derivative, whatever terms it is made of.
    pub is_fixed: bool,
}

impl<'t> LinearMap<'t> {
    pub fn fixed(
        apply: impl Fn(Expr<'t>) -> Expr<'t> + 't,
        transpose: impl Fn(Expr<'t>) -> Expr<'t> + 't,
        leaves_zeros: [bool; 2],
    ) -> LinearMap<'t> {
        let (apply, transpose) = (move |x: &[_]| vec![apply(x[0])], move |x: &[_]| vec![transpose(x[0])]);
        LinearMap { apply: Rc::new(apply), transpose: Ok(Rc::new(transpose)), leaves_zeros, is_fixed: true }
    }

    pub fn of_several(
        apply: impl Fn(&[Expr<'t>]) -> Vec<Expr<'t>> + 't,
        transpose: impl Fn(&[Expr<'t>]) -> Vec<Expr<'t>> + 't,
        leaves_zeros: [bool; 2],
    ) -> LinearMap<'t> {
        LinearMap { apply: Rc::new(apply), transpose: Ok(Rc::new(transpose)), leaves_zeros, is_fixed: false }
    }

    /// A map whose transpose it is an `error` to ask for.
    pub fn one_way(apply: impl Fn(&[Expr<'t>]) -> Vec<Expr<'t>> + 't, error: Error) -> LinearMap<'t> {
        LinearMap { apply: Rc::new(apply), transpose: Err(error), leaves_zeros: [false; 2], is_fixed: false }
    }

    pub fn transposed(&self) -> Result<LinearMap<'t>> {
        let (LinearMap { apply, transpose, is_fixed, .. }, [own, other]) = (self.clone(), self.leaves_zeros);
        Ok(LinearMap { apply: transpose?, transpose: Ok(apply), leaves_zeros: [other, own], is_fixed })
    }
}

/// What an elementwise node does to its operand. Each is its own transpose.
#[derive(Clone, Copy)]
pub(super) enum Scaling<'t> {
    Times(Expr<'t>),
    Over(Expr<'t>),
    Negated,
    /// Zero, but where this holds.
    Only(Expr<'t>),
}

#[derive(Clone)]
pub(super) enum Operation<'t> {
    /// A variable's own tangent, or with no value given, zeros.
    Source,
    /// The tangent of a loop's variable, at the start of a pass.
    Given(Expr<'t>),
    Scale(Scaling<'t>),
    Add,
    Cast,
    Broadcast,
    /// Along the axes where the node has extent 1.
    Sum,
    /// A [gather](Expr::gather) along this axis.
    Gather(usize, Expr<'t>),
    /// The first of a map's results. The others are the nodes that follow it, so many in all.
    Map(LinearMap<'t>, usize),
    /// A later result of the map that is its operand.
    Further,
}

#[derive(Clone)]
pub(super) struct Node<'t> {
    pub operation: Operation<'t>,
    pub operands: Vec<usize>,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub origin: NodeId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Zero,
    Node(usize),
    /// It passes through something with no derivative, for this one of the [`Linear::refusals`].
    Missing(usize),
}

pub(crate) struct Linear<'t> {
    pub(super) terms: &'t Terms,
    pub(super) tape: Rc<Tape<'t>>,
    pub(super) nodes: RefCell<Vec<Node<'t>>>,
    pub(super) refusals: RefCell<Vec<Error>>,
    /// The tangent of each term that has been visited.
    pub(super) known: RefCell<FxHashMap<TermId, State>>,
    /// The source of each variable.
    pub(super) seeds: RefCell<FxHashMap<TermId, State>>,
}

/// The tangent of a value. Operators broadcast.
#[derive(Clone, Copy)]
pub(crate) struct Tangent<'a, 't> {
    pub(super) linear: &'a Linear<'t>,
    pub(super) state: State,
}

/// Scalars are computed in `f64`, and no tangent is rounded to a narrow float.
pub(super) fn tangent_dtype(x: Expr<'_>) -> DType {
    if x.host().is_some() { DType::F64 } else { x.dtype().wide() }
}

/// The tangent of a constant like `x`, as an array.
pub(super) fn zeros(x: Expr<'_>) -> Expr<'_> {
    x.terms.literal(0).cast(tangent_dtype(x)).broadcast(&x.shape())
}

impl<'t> Linear<'t> {
    pub(super) fn new(terms: &'t Terms, tape: Rc<Tape<'t>>) -> Linear<'t> {
        let (nodes, refusals, known, seeds) = Default::default();
        Linear { terms, tape, nodes, refusals, known, seeds }
    }

    pub(super) fn zero(&self) -> Tangent<'_, 't> {
        Tangent { linear: self, state: State::Zero }
    }

    /// A tangent that is `error` to ask for.
    pub(super) fn missing(&self, error: Error) -> Tangent<'_, 't> {
        let mut refusals = self.refusals.borrow_mut();
        refusals.push(error);
        Tangent { linear: self, state: State::Missing(refusals.len() - 1) }
    }

    /// Makes the mark `x` a variable, and gives its own tangent.
    pub(super) fn seed(&self, x: Expr<'t>) -> Tangent<'_, 't> {
        let source = self.like(x, Operation::Source, Vec::new());
        self.seeds.borrow_mut().insert(x.id, source.state);
        source
    }

    pub(super) fn given(&self, value: Expr<'t>) -> Tangent<'_, 't> {
        self.like(value, Operation::Given(value), Vec::new())
    }

    /// A node for a tangent of `model`.
    fn like(&self, model: Expr<'t>, operation: Operation<'t>, operands: Vec<usize>) -> Tangent<'_, 't> {
        let (dtype, shape, origin) = (tangent_dtype(model), model.shape(), model.terms.origin.get());
        self.push(Node { operation, operands, dtype, shape, origin })
    }

    fn push(&self, node: Node<'t>) -> Tangent<'_, 't> {
        let mut nodes = self.nodes.borrow_mut();
        nodes.push(node);
        Tangent { linear: self, state: State::Node(nodes.len() - 1) }
    }

    /// `map` of the tangents in `operands`, each beside a value like its own. `results` are values like those it gives.
    pub(super) fn map<'a>(
        &'a self,
        map: LinearMap<'t>,
        operands: &[(Tangent<'a, 't>, Expr<'t>)],
        results: &[Expr<'t>],
    ) -> Vec<Tangent<'a, 't>> {
        let all = operands.iter().map(|operand| operand.0);
        if let Some(same) =
            all.clone().find(|t| t.is_missing()).or(all.clone().all(Tangent::is_zero).then(|| self.zero()))
        {
            return vec![same; results.len()];
        }
        let node = |&(tangent, model): &(Tangent<'a, 't>, Expr<'t>)| {
            let whole = tangent.broadcast(&model.shape());
            whole.node().or_else(|| self.like(model, Operation::Source, Vec::new()).node())
        };
        let operands = operands.iter().filter_map(node).collect();
        let first = self.like(results[0], Operation::Map(map, results.len()), operands);
        let others =
            results[1..].iter().map(|&y| self.like(y, Operation::Further, Vec::from_iter(first.node())));
        std::iter::once(first).chain(others).collect()
    }
}

impl<'a, 't> Tangent<'a, 't> {
    pub(super) fn is_zero(self) -> bool {
        self.state == State::Zero
    }

    pub(super) fn is_missing(self) -> bool {
        matches!(self.state, State::Missing(_))
    }

    pub(super) fn node(self) -> Option<usize> {
        if let State::Node(node) = self.state { Some(node) } else { None }
    }

    /// A node over this one, as `change` makes it of a copy, unless that says it would change nothing.
    fn then(self, operation: Operation<'t>, change: impl FnOnce(&mut Node<'t>) -> bool) -> Self {
        let Some(operand) = self.node() else { return self };
        let (operands, origin) = (vec![operand], self.linear.terms.origin.get());
        let mut node = Node { operation, operands, origin, ..self.linear.nodes.borrow()[operand].clone() };
        if change(&mut node) { self.linear.push(node) } else { self }
    }

    pub(super) fn cast(self, dtype: DType) -> Self {
        self.then(Operation::Cast, |node| std::mem::replace(&mut node.dtype, dtype) != dtype)
    }

    /// Repeated so that it covers `shape`, if it does not yet.
    pub(super) fn broadcast(self, shape: &[usize]) -> Self {
        self.then(Operation::Broadcast, |node| {
            let whole = broadcast_shapes(&node.shape, shape).expect("a tangent has the shape of its value");
            std::mem::replace(&mut node.shape, whole.clone()) != whole
        })
    }

    /// The sums along `axes`, which keep extent 1.
    pub(super) fn sum(self, axes: &[usize]) -> Self {
        self.then(Operation::Sum, |node| {
            axes.iter().filter(|&&axis| std::mem::replace(&mut node.shape[axis], 1) != 1).count() > 0
        })
    }

    pub(super) fn gather(self, axis: usize, index: Expr<'t>) -> Self {
        self.then(Operation::Gather(axis, index), |node| {
            node.shape = index.shape();
            true
        })
    }

    /// `map` of this tangent of a value like `x`, which gives a value like `y`.
    pub(super) fn through(self, map: LinearMap<'t>, x: Expr<'t>, y: Expr<'t>) -> Self {
        self.linear.map(map, &[(self, x)], &[y])[0]
    }

    /// Exactly zero where `mask` does not hold, even if it is not finite there.
    pub(super) fn only(self, mask: Expr<'t>) -> Self {
        self.broadcast(&mask.shape()).then(Operation::Scale(Scaling::Only(mask.strong())), |_| true)
    }

    pub(super) fn only_where(self, mask: Option<Expr<'t>>) -> Self {
        mask.map_or(self, |mask| self.only(mask))
    }

    fn scaled(self, scaling: fn(Expr<'t>) -> Scaling<'t>, factor: impl Operand<'t>) -> Self {
        let Some(node) = self.node() else { return self };
        let dtype = self.linear.nodes.borrow()[node].dtype;
        let factor = factor.expr(self.linear.terms).convert(dtype);
        self.broadcast(&factor.shape()).then(Operation::Scale(scaling(factor)), |_| true)
    }
}

impl<'t, F: Operand<'t>> ops::Mul<F> for Tangent<'_, 't> {
    type Output = Self;

    fn mul(self, factor: F) -> Self {
        self.scaled(Scaling::Times, factor)
    }
}

impl<'t, F: Operand<'t>> ops::Div<F> for Tangent<'_, 't> {
    type Output = Self;

    fn div(self, divisor: F) -> Self {
        self.scaled(Scaling::Over, divisor)
    }
}

impl ops::Neg for Tangent<'_, '_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.then(Operation::Scale(Scaling::Negated), |_| true)
    }
}

impl ops::Add for Tangent<'_, '_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        match (self.state, other.state) {
            (State::Node(left), State::Node(right)) => {
                let [left, right] = [left, right].map(|node| self.linear.nodes.borrow()[node].shape.clone());
                let other = other.broadcast(&left).node();
                self.broadcast(&right).then(Operation::Add, |node| {
                    node.operands.extend(other);
                    true
                })
            }
            (State::Missing(_), _) | (_, State::Zero) => self,
            _ => other,
        }
    }
}

impl ops::Sub for Tangent<'_, '_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}
