//! Work that follows the data a vector or a tile at a time: wide accesses at a position that it gives, and skipped tiles.

use gpu_fuse_core::DType::Bool;
use gpu_fuse_core::plan::{Access, Action, Guard, StepId};

use super::point::{Axis, Point};
use super::values::Values;
use crate::ir::Intrinsic::{Get, Load, Prefetch, Set, Store};
use crate::ir::{Expr, Type, Var, call};
use crate::schedule::{Edge, Transfer};

/// Declares the pack of the [gathered](crate::schedule::Transfer::Gathered) step `id`, for the current vector.
pub fn declare(at: Point<'_>, id: StepId, width: usize) -> Var {
    let access = at.cx.stage.steps[id].action.access().expect("it is a load or a store");
    let ty = Type::Pack {
        dtype: at.cx.parameters.plan.buffers[access.buffer].dtype,
        len: at.schedule().vector,
        width,
    };
    at.cx.b.define(("pack", id).into(), ty, &[], Some(Expr::zero(ty)))
}

fn vector_address(at: Point<'_>, access: &Access, values: &Values) -> Expr {
    let (buffer, offset) = values.address(at.with(Axis::Element, Var::ZERO), access);
    buffer + offset
}

/// The current element of a load. The first one loads the whole `pack`.
pub fn load(at: Point<'_>, access: &Access, pack: Var, values: &Values) -> Expr {
    let (b, element) = (at.cx.b, at.counter(Axis::Element));
    b.when([element.equals(0)].into_iter().chain(at.vector_guard()), || {
        b.run(call!(Load, pack, vector_address(at, access, values)))
    });
    call!(Get, pack, element)
}

/// Asks the cache for what the load `id` will take for the current vector.
pub fn prefetch(at: Point<'_>, id: StepId, values: &Values) {
    let (b, access) = (at.cx.b, at.cx.stage.steps[id].action.access().expect("it is a load"));
    let is_one_access = matches!(at.tile.transfers[id], Transfer::Gathered { .. });
    let is_first = is_one_access.then(|| at.counter(Axis::Element).equals(0));
    let (buffer, offset) = values.address(at, access);
    b.when(is_first.into_iter().chain(at.item_guard()), || b.run(call!(Prefetch, buffer + offset)));
}

/// Puts the current element of the store `id` in `pack`. The last one stores it all.
pub fn store(at: Point<'_>, id: StepId, pack: Var, values: &Values) {
    let Action::Store { ref access, value, mask } = at.cx.stage.steps[id].action else {
        unreachable!("it is a store")
    };
    let (b, element) = (at.cx.b, at.counter(Axis::Element));
    b.run(call!(Set, pack, element, values.get(at, value)));
    let guards = [
        Some(element.equals(at.schedule().vector - 1)),
        at.row_guard(),
        at.vector_guard(),
        mask.map(|mask| values.get(at, mask)),
    ];
    b.when(guards.into_iter().flatten(), || b.run(call!(Store, pack, vector_address(at, access, values))));
}

/// Whether `guard` holds at the start of any of the thread's vectors in the tile.
pub fn has_work(at: Point<'_>, guard: &Guard, values: &mut Values) -> Expr {
    let has_work = at.cx.b.mutable("has_work", Bool, Var::ZERO.cast(Bool));
    at.vectors(Edge::Tested, |at| {
        at.scope(Axis::Row, |at| {
            guard.steps.iter().for_each(|&id| values.set(at, id, values.compute(at, id), false));
            at.cx.b.run(Expr::from(has_work).set(Expr::from(has_work).or(values.get(at, guard.condition))));
        });
    });
    has_work.into()
}
