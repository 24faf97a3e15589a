//! The three ways in which a tile passes values through shared memory: spills, staged loads and a compacted store.

use gpu_fuse_core::DType::I32;
use gpu_fuse_core::plan::{Access, Action, StepId};

use super::address::Context;
use super::point::{Axis, Point};
use super::values::{Place, Values};
use super::{frame, packs, sortings};
use crate::ir::Collective::StoreCompacted;
use crate::ir::Intrinsic::*;
use crate::ir::{Expr, Stmt, Type, Var, call, lesser, select};
use crate::schedule::{Storage, Transfer};

#[derive(Default)]
pub struct Shared<'a> {
    /// A pack for each vector of each thread, for values that wait out a look-back.
    spills: Vec<(StepId, Var)>,
    staged: Vec<Staged<'a>>,
    pub compactor: Option<Compactor<'a>>,
    pub workspace: Option<Var>,
}

/// A load that runs across the block's rows. Threads fetch it that way, and transpose it in `tile`.
struct Staged<'a> {
    id: StepId,
    access: &'a Access,
    width: usize,
    tile: Var,
}

/// A store to positions that depend on data. A thread collects its vector's items, and its warp stores them together.
#[derive(Clone, Copy)]
pub struct Compactor<'a> {
    pub id: StepId,
    access: &'a Access,
    value: StepId,
    mask: Option<StepId>,
    var: Var,
}

impl<'a> Shared<'a> {
    pub fn declare(cx: &Context<'a>) -> Self {
        let (steps, schedule, mut shared) = (&cx.stage.steps, cx.schedule, Shared::default());
        shared.workspace = sortings::declare_workspace(cx);
        for id in steps.keys().filter(|&id| cx.chosen.storage[id] == Storage::Shared) {
            let pack = packs::aligned(steps[id].dtype, schedule.vector);
            shared.spills.push((id, cx.shared(("spilled", id), pack, &[schedule.unroll, schedule.threads])));
        }
        for (id, step) in steps.iter_enumerated() {
            match (&step.action, cx.chosen.tile.transfers[id]) {
                (Action::Load(access), Transfer::Staged { width }) => {
                    // The extra row spreads an item's neighbours over the banks.
                    let bounds = [schedule.tile(), schedule.block_rows() + 1];
                    let tile = cx.shared(("staged", id), step.dtype.into(), &bounds);
                    shared.staged.push(Staged { id, access, width, tile });
                }
                (&Action::Store { ref access, value, mask }, Transfer::Compacted) => {
                    let (dtype, len, threads) = (steps[value].dtype, schedule.vector, schedule.threads);
                    let var = cx.shared("compactor", Type::WarpCompactor { dtype, len, threads }, &[]);
                    shared.compactor = Some(Compactor { id, access, value, mask, var });
                }
                _ => {}
            }
        }
        shared
    }

    /// Declares the current vector of each spilled value that `phase` makes or may use. Gives the writes that must
    /// follow the phase's work on the vector.
    pub fn reload(&self, at: Point<'_>, phase: usize, values: &mut Values) -> Vec<Expr> {
        let (b, home, mut writes) = (at.cx.b, &at.cx.chosen.phases.home, Vec::new());
        for &(id, shared) in self.spills.iter().filter(|spill| home[spill.0] <= phase) {
            let (ty, cell) = (b.type_of(shared), shared.at(at.counter(Axis::Vector)).at(ThreadIndex));
            let is_new = home[id] == phase;
            let pack = b.mutable(("v", id), ty, if is_new { Expr::zero(ty) } else { cell.clone() });
            values.put(id, Place::Pack(pack));
            writes.extend(is_new.then(|| cell.set(pack)));
        }
        writes
    }

    /// The current item's element of a staged load.
    pub fn staged_element(&self, at: Point<'_>, id: StepId) -> Expr {
        let ([r, u, e], schedule) = (at.counters, at.schedule());
        let load = self.staged.iter().find(|load| load.id == id).expect("it was declared");
        let item = at.block.rank * schedule.vector + u * schedule.round() + e;
        load.tile.at(item).at(r * schedule.teams() + call!(TeamIndex, at.block.team))
    }

    /// Fetches the tile of each staged load. A thread takes `together` rows at a time.
    pub fn stage_loads(&self, at: Point<'_>, together: usize) {
        let (cx, b, schedule) = (at.cx, at.cx.b, at.schedule());
        let rows = cx.number("rows", cx.stage.row_count());
        let across = schedule.block_rows() / together;
        let step = schedule.threads / across;
        let count = schedule.tile() / step;
        b.block(|| {
            let down = b.bind("down", I32, call!(ThreadIndex) % across * together);
            let along = b.bind("along", I32, call!(ThreadIndex) / across);
            let at = Point { rows: &frame::declare_rows(at), ..at };
            frame::set_row(at, lesser(at.first_row() + down, rows - together));
            let declare = |&Staged { id, width, .. }: &Staged<'_>| {
                let ty = Type::Pack { dtype: cx.stage.steps[id].dtype, len: together, width };
                b.declare(("pack", id), ty, &[count])
            };
            let packs: Vec<_> = self.staged.iter().map(declare).zip(&self.staged).collect();
            b.unrolled("k", count, |k| {
                let item = call!(LesserAs, cx.int, at.block.begin + along + k * step, at.end - 1);
                let at = Point { last: cx.bind("item", item), ..at };
                for (pack, load) in &packs {
                    b.run(call!(Load, pack.at(k), packs::address(at, load.access)));
                }
            });
            // Other threads may still be reading the last turn's tile.
            if at.base.is_some() {
                b.push(Stmt::Barrier);
            }
            for (pack, load) in &packs {
                let cell = |k: Var, r: Var| load.tile.at(along + k * step).at(down + r);
                let copy = |k, r| b.run(cell(k, r).set(call!(Get, pack.at(k), r)));
                b.unrolled("k", count, |k| b.unrolled("r", together, |r| copy(k, r)));
            }
        });
        b.push(Stmt::Barrier);
    }
}

impl Compactor<'_> {
    pub fn declare_items(self, at: Point<'_>) -> Var {
        let ty = Type::IndexedItems(at.cx.stage.steps[self.value].dtype, at.schedule().vector);
        at.cx.b.declare("indexed", ty, &[])
    }

    pub fn collect(self, at: Point<'_>, items: Var, values: &Values) {
        let position = values.position(at, Some(self.access.buffer), &self.access.position);
        let (value, e) = (values.get(at, self.value), at.counter(Axis::Element));
        let mask = self.mask.map_or(true.into(), |mask| values.get(at, mask));
        at.cx.b.run(call!(SetPosition, items, e, select(mask, position.cast(I32), -1)));
        at.cx.b.run(call!(SetItem, items, e, value));
    }

    pub fn store(self, at: Point<'_>, items: Var) {
        at.cx.b.run(call!(StoreCompacted, self.var, at.cx.parameters.buffer(self.access.buffer), items));
    }
}
