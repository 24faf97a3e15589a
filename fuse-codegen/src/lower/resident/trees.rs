//! The balanced tree of a thread's items, with which a resident loop's folds and scans begin.

use gpu_fuse_core::ArraySpec;

use super::Scope;
use super::points::{Loader, Points};
use crate::bundle::Bundle;
use crate::ir::Intrinsic::Append;
use crate::ir::{Expr, Name, Space, Type, Var, call, select};
use crate::lower::monoid::Operator;
use crate::schedule::WARP;

/// A bundle of one stage, with its monoid and the team that shares each row.
pub struct Tree<'a> {
    pub bundle: Bundle<'a>,
    pub operator: Operator,
    pub team: Var,
}

/// One of a thread's items, and the largest subtree that ends with it.
#[derive(Clone, Copy)]
pub struct Leaf {
    pub state: Var,
    pub subtree: Var,
    /// The subtree's first item.
    pub first: usize,
}

impl<'a> Tree<'a> {
    /// Declares what `bundle` needs in the stage with this `number`.
    pub fn declare(scope: &Scope<'a>, number: usize, bundle: Bundle<'a>) -> Tree<'a> {
        let (b, resident) = (scope.b, scope.resident);
        let size = resident.layouts[&number].team.min(resident.threads);
        let bytes = if size > WARP { resident.threads / WARP * bundle.state().bytes } else { 1 }
            .next_multiple_of(ArraySpec::ALIGNMENT);
        let exchange = b.variable(
            Name { stage: Some(number), ..("team", bundle.id()).into() },
            Type::Exchange(bytes),
            &[],
            Space::Shared { stage: Some(resident.own.stages.start) },
        );
        Tree {
            operator: Operator::of_stage(scope.parameters, Some(number), &bundle),
            team: b.construct("team", Type::Team { size, spacing: 1, bytes }, &[exchange]),
            bundle,
        }
    }

    /// Declares the state of the items of `left` and then those of `right`.
    pub fn join(&self, scope: &Scope<'_>, left: Var, right: Var) -> Var {
        scope.b.bind("state", self.operator.state(), call!(Append, self.operator.var, left, right))
    }

    /// Computes the thread's items, and all their subtrees of a power of two.
    pub fn leaves(&self, at: &mut Points<'_>, load: &mut Loader<'_>) -> Vec<Leaf> {
        let (operator, mut leaves) = (self.operator, Vec::<Leaf>::new());
        for item in 0..at.list.len() {
            let parts =
                self.bundle.operands(at.stage).into_iter().map(|id| at.value(id, item, load)).collect();
            let state = Expr::New(operator.state(), parts);
            let exists = at.list[item].exists.clone();
            let state = exists.map_or(state.clone(), |exists| select(exists, state, operator.identity()));
            let state = at.scope.b.bind("item", operator.state(), state);
            let mut leaf = Leaf { state, subtree: state, first: item };
            for _ in 0..item.trailing_ones() {
                let left = leaves[leaf.first - 1];
                leaf = Leaf {
                    subtree: self.join(at.scope, left.subtree, leaf.subtree),
                    first: left.first,
                    state,
                };
            }
            leaves.push(leaf);
        }
        leaves
    }

    /// The tree of all `leaves`.
    pub fn root(&self, scope: &Scope<'_>, leaves: &[Leaf]) -> Var {
        let subtrees = std::iter::successors(leaves.last(), |later| leaves[..later.first].last());
        let root = subtrees.map(|leaf| leaf.subtree).reduce(|right, left| self.join(scope, left, right));
        root.expect("a thread has items")
    }
}
