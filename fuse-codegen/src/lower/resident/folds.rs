//! The folds of a resident loop. Each is one balanced tree: of a thread's items, its team's threads, and then the blocks.

use std::collections::BTreeMap;

use gpu_fuse_core::DType;
use gpu_fuse_core::plan::Action;

use super::Scope;
use super::points::{Loader, Points};
use super::trees::Tree;
use crate::bundle::{Bundle, Kind};
use crate::ir::Collective::{FoldPutParts, TeamFold};
use crate::ir::Intrinsic::{PutPart, Swap, ThreadIndex};
use crate::ir::{Name, Type, Var, call};
use crate::schedule::WARP;

/// The folds of one sweep of a stage, as one monoid.
pub struct Folds<'a> {
    tree: Tree<'a>,
    /// Where blocks share a row: the memory for their states, and that for the next pass, so that none is overwritten early.
    parts: Option<[Var; 2]>,
}

/// Declares what each sweep with folds needs, by its stage and its number.
pub fn declare<'a>(scope: &Scope<'a>) -> BTreeMap<(usize, usize), Folds<'a>> {
    let (b, parameters, resident, mut all) = (scope.b, scope.parameters, scope.resident, BTreeMap::new());
    for (&number, &layout) in &resident.layouts {
        let mut bundles: BTreeMap<usize, Bundle<'a>> = BTreeMap::new();
        for (id, step) in parameters.plan.stages[number].steps.iter_enumerated() {
            if let Action::Fold(monoid, _) = step.action {
                let member = (id, &parameters.plan.monoids[monoid]);
                bundles
                    .entry(step.sweep)
                    .and_modify(|bundle| bundle.members.push(member))
                    .or_insert(Bundle::new(Kind::OrderedFold, 0, member));
            }
        }
        for (sweep, bundle) in bundles {
            let tree = Tree::declare(scope, number, bundle);
            let name = |stem| Name { stage: Some(number), ..(stem, tree.bundle.id()).into() };
            let words =
                (layout.rows * resident.parts(layout) * tree.bundle.state().bytes).div_ceil(size_of::<u64>());
            let half = |stem| {
                b.mutable(
                    stem,
                    Type::Pointer(DType::U64, true, false),
                    parameters.scratch(name(stem), DType::U64, words),
                )
            };
            let parts = (resident.parts(layout) > 1).then(|| ["parts", "later_parts"].map(half));
            all.insert((number, sweep), Folds { tree, parts });
        }
    }
    all
}

impl Folds<'_> {
    /// Whether the totals come only after the blocks have met, from [`Folds::gather`].
    pub fn spans_blocks(&self) -> bool {
        self.parts.is_some()
    }

    /// Comes once in each pass, before any block takes its items.
    pub fn begin(&self, scope: &Scope<'_>) {
        self.parts.into_iter().for_each(|[own, later]| scope.b.run(call!(Swap, own, later)));
    }

    /// Folds the items of the thread's team, as far as they are in its block.
    pub fn take(&self, at: &mut Points<'_>, load: &mut Loader<'_>) {
        let (scope, b, operator) = (at.scope, at.scope.b, self.tree.operator);
        let own = self.tree.root(scope, &self.tree.leaves(at, load));
        let layout = scope.resident.layouts[&at.number];
        let total = if layout.team > 1 {
            b.bind("total", operator.state(), call!(TeamFold, self.tree.team, operator.var, own))
        } else {
            own
        };
        let Some([parts, _]) = self.parts else { return self.define(at, total) };
        let slot = at.row * scope.number(scope.resident.parts(layout)) + at.rank / scope.resident.threads;
        let is_first = [call!(ThreadIndex).equals(0)].into_iter().chain(at.live[1].clone());
        b.when(is_first, || b.run(call!(PutPart, parts, slot, total)));
    }

    /// Folds the states of the blocks that share the thread's row. Each warp does so for itself, which takes no barrier.
    pub fn gather(&self, at: &mut Points<'_>) {
        let (scope, Some([parts, _])) = (at.scope, self.parts) else { return };
        let count = scope.resident.parts(scope.resident.layouts[&at.number]);
        let (each, count) = (count.div_ceil(WARP).next_power_of_two(), scope.number(count));
        let total = call!(FoldPutParts, each, self.tree.operator.var, parts, at.row * count.clone(), count);
        self.define(at, scope.b.bind("total", self.tree.operator.state(), total));
    }

    fn define(&self, at: &mut Points<'_>, total: Var) {
        self.tree.bundle.members.iter().for_each(|&(fold, _)| at.define(fold, 0, total));
    }
}
