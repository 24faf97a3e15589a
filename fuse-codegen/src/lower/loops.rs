//! Folds that each item runs by itself. All of a thread's items go through a pass together, so they share its loads.

use std::collections::BTreeMap;

use gpu_fuse_core::DType::{I64, U32};
use gpu_fuse_core::plan::Action;

use super::monoid::Operator;
use super::point::{Axis, Point};
use super::values::Values;
use crate::ir::Intrinsic::*;
use crate::ir::{Expr, Name, Type, Var, call};
use crate::schedule::{Edge, LoopSchedule};

/// Declares a state for each of the thread's items.
pub fn declare_states(at: Point<'_>, name: impl Into<Name>, operator: Operator) -> Var {
    let ty = operator.state();
    at.cx.b.define(name.into(), ty, &[at.schedule().items()], Some(Expr::zero(ty)))
}

/// Puts the tree of all passes before each item's state in `results`.
pub fn run(at: Point<'_>, chosen: &LoopSchedule<'_>, operator: Operator, results: Var, values: &mut Values) {
    let (cx, b, own) = (at.cx, at.cx.b, &chosen.own);
    let count = cx.count(("passes", chosen.bundle.id()), own.count);
    let ty = Type::Passes {
        monoid: operator.monoid,
        items: at.schedule().items(),
        levels: chosen.bundle.levels.unwrap_or(1),
    };
    b.block(|| {
        let passes = b.declare("passes", ty, &[]);
        b.count("pass", U32, [0.into(), count.into(), 1.into()], true, |pass| {
            let states = declare_states(at, "states", operator);
            let item = |at: Point<'_>| {
                b.when(at.item_guard(), || {
                    steps(at, chosen, pass, values);
                    b.run(states.at(at.item_number()).set(values.state(at, operator, own.state)));
                });
            };
            let edge = if at.tile.ragged { Edge::Tested } else { chosen.edge };
            at.vectors(edge, |at| at.each(Axis::Row, |at| at.each(Axis::Element, item)));
            b.run(call!(TakePass, passes, operator.var, states, pass));
        });
        b.run(call!(FinishPasses, passes, operator.var, results, count));
    });
}

/// One item's steps of one pass.
fn steps(at: Point<'_>, chosen: &LoopSchedule<'_>, pass: Var, values: &mut Values) {
    let (cx, mut loaded) = (at.cx, BTreeMap::new());
    for &id in &chosen.own.body {
        let step = &cx.stage.steps[id];
        if let Some(merged) = chosen.merged.iter().find(|merged| merged.loads.iter().min() == Some(&id)) {
            let ty = Type::Pack { dtype: step.dtype, len: merged.loads.len(), width: merged.width };
            let pack = cx.b.declare(("pack", id), ty, &[]);
            cx.b.run(call!(Load, pack, call!(ElementAddress, values.load(at, merged.first))));
            loaded.extend(
                merged.loads.iter().enumerate().map(|(place, &load)| (load, call!(Get, pack, place))),
            );
        }
        let value = match step.action {
            Action::Counter { step, .. } => pass * cx.parameters.number(cx.name(("step", id)), I64, step),
            _ => loaded.remove(&id).unwrap_or_else(|| values.compute(at, id)),
        };
        values.set(at, id, value, false);
    }
}
