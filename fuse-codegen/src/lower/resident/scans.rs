//! The scans of a resident loop.
//!
//! What precedes an item is the subtrees to its left in the row's balanced tree, joined from the largest to the smallest
//! (Blelloch's scan). So its bits do not depend on how many items a thread has.

use std::collections::BTreeMap;

use gpu_fuse_core::plan::{Action, StepId};

use super::Scope;
use super::points::{Loader, Points};
use super::trees::Tree;
use crate::bundle::{Bundle, Kind};
use crate::ir::Collective::EarlierThreads;
use crate::ir::call;

/// Declares what each scan needs, by its stage and its step.
pub fn declare<'a>(scope: &Scope<'a>) -> BTreeMap<(usize, StepId), Tree<'a>> {
    let (plan, mut all) = (scope.parameters.plan, BTreeMap::new());
    for &number in scope.resident.layouts.keys() {
        for (id, step) in plan.stages[number].steps.iter_enumerated() {
            if let Action::Scan { monoid, .. } = step.action {
                let bundle = Bundle::new(Kind::Scan, 0, (id, &plan.monoids[monoid]));
                all.insert((number, id), Tree::declare(scope, number, bundle));
            }
        }
    }
    all
}

/// Gives the scan its value at each of the thread's points.
pub fn run(tree: &Tree<'_>, at: &mut Points<'_>, load: &mut Loader<'_>) {
    let (scope, id, operator, leaves) = (at.scope, tree.bundle.id(), tree.operator, tree.leaves(at, load));
    let start = match scope.resident.layouts[&at.number].team {
        1 => operator.identity(),
        _ => call!(EarlierThreads, tree.team, operator.var, tree.root(scope, &leaves)),
    };
    let mut before = vec![scope.b.bind("before", operator.state(), start)];
    for leaf in &leaves[..leaves.len() - 1] {
        before.push(tree.join(scope, before[leaf.first], leaf.subtree));
    }
    let is_exclusive = matches!(at.stage.steps[id].action, Action::Scan { exclusive: true, .. });
    for (item, (leaf, before)) in leaves.iter().zip(before).enumerate() {
        at.define(id, item, if is_exclusive { before } else { tree.join(scope, before, leaf.state) });
    }
}
