//! Folds that each item runs by itself. All of a thread's items go through a pass together, so they share its loads.

use std::collections::BTreeMap;

use gpu_fuse_core::DType::{I32, I64, U32};
use gpu_fuse_core::plan::{Access, Action, StepId};

use super::monoid::Operator;
use super::point::{Axis, Point};
use super::values::Values;
use crate::ir::Intrinsic::*;
use crate::ir::{Expr, Name, Type, Var, call, select};

use crate::schedule::{Edge, LoopSchedule};

/// Declares a state for each of the thread's items.
pub fn declare_states(at: Point<'_>, name: impl Into<Name>, operator: Operator) -> Var {
    let ty = operator.state();
    at.cx.b.define(name.into(), ty, &[at.schedule().items()], Some(Expr::zero(ty)))
}

/// Puts the tree of all passes before each item's state in `results`.
pub fn run(at: Point<'_>, chosen: &LoopSchedule<'_>, operator: Operator, results: Var, values: &mut Values) {
    let (cx, b, own) = (at.cx, at.cx.b, &chosen.own);
    if let Some(passes) = own.passes {
        return run_counted(at, chosen, operator, results, passes, values);
    }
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
            each_item(at, chosen, |at| {
                steps(at, chosen, pass, values);
                b.run(states.at(at.item_number()).set(values.state(at, operator, own.state)));
            });
            b.run(call!(TakePass, passes, operator.var, states, pass));
        });
        b.run(call!(FinishPasses, passes, operator.var, results, count));
    });
}

/// Appends to each item's state in `results` as many passes as the step `passes` says. The thread runs the most that any
/// of its items takes, with no branch between the items, so that their loads are in flight together.
fn run_counted(
    at: Point<'_>,
    chosen: &LoopSchedule<'_>,
    operator: Operator,
    results: Var,
    passes: StepId,
    values: &mut Values,
) {
    let (b, is_shared) = (at.cx.b, !chosen.shared.is_empty() && !at.cx.stage.varies_within_runs()[passes]);
    let own_passes = |at: Point<'_>, values: &Values| {
        values.get(if is_shared { at.with(Axis::Element, Var::ZERO) } else { at }, passes)
    };
    b.block(|| {
        let most = b.mutable("most", I32, Expr::Int(0));
        each_item(at, chosen, |at| {
            let own = own_passes(at, values);
            b.run(Expr::from(most).set(select(most.below(own.clone()), own, most)));
        });
        b.count("pass", I32, [0.into(), most.into(), 1.into()], true, |pass| {
            each_vector(at, chosen, |at| {
                chosen.shared.iter().for_each(|&id| step(at, id, pass, None, values));
                let load = |&(id, width): &(StepId, usize)| {
                    let access = at.cx.stage.steps[id].action.access().expect("it is a load");
                    (id, load_pack(at, id, access, [at.schedule().vector, width], values))
                };
                let packs: BTreeMap<_, _> = chosen.packed.iter().map(load).collect();
                each_element(at, |at| {
                    for &id in chosen.own.body.iter().filter(|id| !chosen.shared.contains(id)) {
                        let loaded = packs.get(&id).map(|&pack| call!(Get, pack, at.counter(Axis::Element)));
                        step(at, id, pass, loaded, values);
                    }
                    let total = results.at(at.item_number());
                    let state = values.state(at, operator, chosen.own.state);
                    let longer =
                        b.bind("longer", operator.state(), call!(Append, operator.var, total.clone(), state));
                    b.when([pass.below(own_passes(at, values))], || b.run(total.set(longer)));
                });
            });
        });
    });
}

fn each_vector(at: Point<'_>, chosen: &LoopSchedule<'_>, build: impl FnOnce(Point<'_>)) {
    at.vectors(if at.tile.ragged { Edge::Tested } else { chosen.edge }, |at| at.each(Axis::Row, build));
}

fn each_element(at: Point<'_>, build: impl FnOnce(Point<'_>)) {
    at.each(Axis::Element, |at| at.cx.b.when(at.item_guard(), || build(at)));
}

fn each_item(at: Point<'_>, chosen: &LoopSchedule<'_>, build: impl FnOnce(Point<'_>)) {
    each_vector(at, chosen, |at| each_element(at, build));
}

/// One item's steps of one pass.
fn steps(at: Point<'_>, chosen: &LoopSchedule<'_>, pass: Var, values: &mut Values) {
    let mut loaded = BTreeMap::new();
    for &id in &chosen.own.body {
        if let Some(merged) = chosen.merged.iter().find(|merged| merged.loads.iter().min() == Some(&id)) {
            let pack = load_pack(at, id, merged.first, [merged.loads.len(), merged.width], values);
            loaded.extend(
                merged.loads.iter().enumerate().map(|(place, &load)| (load, call!(Get, pack, place))),
            );
        }
        step(at, id, pass, loaded.remove(&id), values);
    }
}

/// Loads `len` neighbours from `first` on, in accesses of `width` bytes, for the step `id`.
fn load_pack(at: Point<'_>, id: StepId, first: &Access, [len, width]: [usize; 2], values: &Values) -> Var {
    let pack =
        at.cx.b.declare(("pack", id), Type::Pack { dtype: at.cx.stage.steps[id].dtype, len, width }, &[]);
    at.cx.b.run(call!(Load, pack, call!(ElementAddress, values.load(at, first))));
    pack
}

/// One step of a pass, which a pack may have `loaded`.
fn step(at: Point<'_>, id: StepId, pass: Var, loaded: Option<Expr>, values: &mut Values) {
    let cx = at.cx;
    let value = match cx.stage.steps[id].action {
        Action::Counter { step, .. } => pass * cx.parameters.number(cx.name(("step", id)), I64, step),
        _ => loaded.unwrap_or_else(|| values.compute(at, id)),
    };
    values.set(at, id, value, false);
}
