//! The folds of a resident loop. Each is one balanced tree: of a thread's items, its team's threads, and then the blocks.

use std::collections::BTreeMap;

use gpu_fuse_core::plan::{Action, StepId};
use gpu_fuse_core::{ArraySpec, DType};

use super::Scope;
use super::points::{Loader, Points};
use crate::bundle::{Bundle, Kind};
use crate::ir::Collective::{FoldPutParts, TeamFold};
use crate::ir::Intrinsic::{Append, PutPart, Swap, ThreadIndex};
use crate::ir::{Expr, Name, Space, Type, Var, call, select};
use crate::lower::monoid::Operator;
use crate::schedule::WARP;

/// The folds of one sweep of a stage, as one monoid.
pub struct Folds<'a> {
    bundle: Bundle<'a>,
    operator: Operator,
    team: Var,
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
            let name = |stem| Name { stage: Some(number), ..(stem, bundle.id()).into() };
            let (size, state) = (layout.team.min(resident.threads), bundle.state().bytes);
            let bytes = if size > WARP { resident.threads / WARP * state } else { 1 }
                .next_multiple_of(ArraySpec::ALIGNMENT);
            let exchange = b.variable(
                name("team"),
                Type::Exchange(bytes),
                &[],
                Space::Shared { stage: Some(resident.own.stages.start) },
            );
            let words = (layout.rows * resident.parts(layout) * state).div_ceil(size_of::<u64>());
            let half = |stem| {
                b.mutable(
                    stem,
                    Type::Pointer(DType::U64, true, false),
                    parameters.scratch(name(stem), DType::U64, words),
                )
            };
            let folds = Folds {
                operator: Operator::of_stage(parameters, Some(number), &bundle),
                team: b.construct("team", Type::Team { size, spacing: 1, bytes }, &[exchange]),
                parts: (resident.parts(layout) > 1).then(|| ["parts", "later_parts"].map(half)),
                bundle,
            };
            all.insert((number, sweep), folds);
        }
    }
    all
}

impl Folds<'_> {
    /// Whether the totals come only after a barrier over the grid, from [`Folds::gather`].
    pub fn spans_blocks(&self) -> bool {
        self.parts.is_some()
    }

    /// Comes once in each pass, before any block takes its items.
    pub fn begin(&self, scope: &Scope<'_>) {
        self.parts.into_iter().for_each(|[own, later]| scope.b.run(call!(Swap, own, later)));
    }

    /// Folds the items of the thread's team, as far as they are in its block.
    pub fn take(&self, at: &mut Points<'_>, load: &mut Loader<'_>) {
        let (scope, b, operator) = (at.scope, at.scope.b, self.operator);
        let join = |left: Var, right: Var| {
            b.bind("state", operator.state(), call!(Append, operator.var, left, right))
        };
        // A binary counter of subtrees, each with its number of items.
        let mut subtrees: Vec<(Var, usize)> = Vec::new();
        for item in 0..at.list.len() {
            let parts =
                self.bundle.operands(at.stage).into_iter().map(|id| at.value(id, item, load)).collect();
            let state = Expr::New(operator.state(), parts);
            let state = at.list[item]
                .exists
                .clone()
                .map_or(state.clone(), |exists| select(exists, state, operator.identity()));
            let mut tree = (b.bind("item", operator.state(), state), 1);
            while let Some((left, count)) = subtrees.pop_if(|left| left.1 == tree.1) {
                tree = (join(left, tree.0), 2 * count);
            }
            subtrees.push(tree);
        }
        let own = subtrees
            .into_iter()
            .map(|tree| tree.0)
            .rev()
            .reduce(|right, left| join(left, right))
            .expect("a thread has items");
        let layout = scope.resident.layouts[&at.number];
        let total = if layout.team > 1 {
            b.bind("total", operator.state(), call!(TeamFold, self.team, operator.var, own))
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
        let total = call!(FoldPutParts, each, self.operator.var, parts, at.row * count.clone(), count);
        self.define(at, scope.b.bind("total", self.operator.state(), total));
    }

    fn define(&self, at: &mut Points<'_>, total: Var) {
        let is_own = |fold: StepId| self.bundle.members.iter().any(|member| member.0 == fold);
        for (id, step) in at.stage.steps.iter_enumerated() {
            if let Action::Part(fold, part) = step.action
                && is_own(fold)
            {
                at.define(id, Expr::from(total).field((fold, part)));
            }
        }
    }
}
