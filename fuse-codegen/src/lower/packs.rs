//! A tile's loads and stores at known positions, a pack at a time.

use gpu_fuse_core::ArraySpec;
use gpu_fuse_core::DType::{self, I32};
use gpu_fuse_core::plan::{Access, StepId};

use super::frame;
use super::point::{Axis, Point, Registers};
use crate::ir::Intrinsic::*;
use crate::ir::{Expr, Stmt, Type, Var, exprs, lesser, select};
use crate::schedule::{Edge, Instruction, Lie, Packing};

/// The type of a pack of `len` elements that is aligned to its size.
pub fn aligned(dtype: DType, len: usize) -> Type {
    let bytes = (len * dtype.size()).min(ArraySpec::ALIGNMENT);
    Type::Pack { dtype, len, width: if bytes < size_of::<u32>() { dtype.size() } else { bytes } }
}

fn access<'a>(at: Point<'a>, id: StepId) -> &'a Access {
    at.cx.stage.steps[id].action.access().expect("only loads and stores have packs")
}

/// The address of the first element of the current vector.
fn address(at: Point<'_>, access: &Access) -> Expr {
    let offset = at.position(Some(access.buffer), &access.position, 0);
    at.cx.parameters.buffer(access.buffer) + offset
}

/// The packs of a load, for a whole tile, or of a store, for one vector.
#[derive(Clone, Copy)]
pub struct Packs {
    id: StepId,
    packing: Packing,
    registers: Registers,
}

impl Packs {
    /// The axis along which a vector has several packs.
    fn axis(packing: Packing) -> Option<Axis> {
        if packing.lie == Lie::AcrossRows {
            Some(Axis::Element)
        } else {
            packing.per_row.then_some(Axis::Row)
        }
    }

    pub fn declare(at: Point<'_>, id: StepId, packing: Packing) -> Packs {
        let len = match packing.lie {
            Lie::AcrossRows => at.schedule().rows,
            Lie::Window { fields } => at.schedule().vector * fields,
            Lie::Forwards | Lie::Backwards => at.schedule().vector,
        };
        let ty = Type::Pack {
            dtype: at.cx.parameters.plan.buffers[access(at, id).buffer].dtype,
            len,
            width: packing.width,
        };
        let stores = at.cx.stage.steps[id].action.is_effect();
        let axes: Vec<_> =
            (!stores).then_some(Axis::Vector).into_iter().chain(Packs::axis(packing)).collect();
        let zero = stores.then(|| Expr::New(ty, Vec::new()));
        Packs { id, packing, registers: at.registers(("pack", id), ty, &axes, &[], zero) }
    }

    /// The pack that holds the current item, and the place in it of the item's `field`.
    pub fn element(self, at: Point<'_>, field: usize) -> Vec<Expr> {
        let e = at.counter(Axis::Element);
        let place = match self.packing.lie {
            Lie::Forwards => e.into(),
            Lie::Backwards => Expr::from(at.schedule().vector - 1) - e,
            Lie::AcrossRows => at.counter(Axis::Row).into(),
            Lie::Window { fields } => e * fields + field,
        };
        vec![self.registers.at(at), place]
    }

    /// Loads or stores the packs of the current vector.
    pub fn transfer(self, at: Point<'_>) {
        let (cx, access, vector, lie) = (at.cx, access(at, self.id), at.schedule().vector, self.packing.lie);
        let (stores, buffer) =
            (cx.stage.steps[self.id].action.is_effect(), cx.parameters.buffer(access.buffer));
        let count = || {
            let count = match (at.tile.ragged, at.schedule().sure_vectors) {
                (false, _) => Expr::from(vector).cast(cx.int),
                (true, 0) => at.end - at.item,
                (true, sure) => select(at.counter(Axis::Vector).below(sure), vector, at.end - at.item),
            };
            if let Lie::Window { fields } = lie {
                LesserAs.of(exprs![cx.int, count, vector]) * fields
            } else {
                count
            }
        };
        at.each(Packs::axis(self.packing), |at| {
            let first: Expr =
                if lie == Lie::Backwards { (vector - 1).into() } else { at.counter(Axis::Element).into() };
            let mut operands = vec![
                self.registers.at(at),
                buffer + at.position(Some(access.buffer), &access.position, first),
            ];
            let strided = || vec![cx.item_stride(&access.position).cast(cx.int), count()];
            let ([load, store], more) = match self.packing.instruction {
                Instruction::Whole => ([Load, Store], Vec::new()),
                Instruction::Bounded => ([LoadFirst, StoreFirst], vec![count()]),
                Instruction::Strided => ([Gather, Scatter], strided()),
                Instruction::StridedWithLines => ([GatherLines, Scatter], strided()),
            };
            operands.extend(more);
            let guards =
                [at.row_guard().filter(|_| stores), at.item_guard().filter(|_| lie == Lie::AcrossRows)];
            cx.b.when(guards.into_iter().flatten(), || {
                cx.b.run(if stores { store } else { load }.of(operands))
            });
        });
    }
}

/// Asks the cache for what the tile would load.
pub fn prefetch(at: Point<'_>) {
    let (b, loads) = (at.cx.b, &at.cx.chosen.prefetched);
    at.vectors(Edge::Tested, |at| {
        loads.iter().for_each(|access| b.run(Prefetch.of(vec![address(at, access)])))
    });
}

/// The same for a tile further along the row.
pub fn prefetch_ahead(at: Point<'_>) {
    let (cx, tile) = (at.cx, at.schedule().tile());
    let len = cx.number("len", cx.stage.row_len());
    cx.b.block(|| {
        let ahead = cx.bind("ahead", at.first + at.schedule().prefetch * tile);
        cx.b.when([(ahead + tile).below(len)], || {
            prefetch(Point { first: cx.bind("first", ahead), end: cx.bind("end", len), ..at })
        });
    });
}

/// A load that runs across the block's rows. Threads fetch it that way, and transpose it in shared memory.
#[derive(Clone, Copy)]
pub struct Staged {
    id: StepId,
    width: usize,
    shared: Var,
}

impl Staged {
    pub fn declare(cx: &super::address::Context<'_>, id: StepId, width: usize) -> Staged {
        let schedule = &cx.chosen.tile.schedule;
        // The extra row spreads an item's neighbours over the banks.
        let bounds = [schedule.tile(), schedule.teams() * schedule.rows + 1];
        Staged { id, width, shared: cx.shared(("staged", id), cx.stage.steps[id].dtype.into(), &bounds) }
    }

    pub fn element(self, at: Point<'_>) -> Expr {
        let ([r, u, e], schedule) = (at.counters, at.schedule());
        let item = at.block.rank * schedule.vector + u * schedule.round() + e;
        self.shared.at(item).at(r * schedule.teams() + TeamIndex.of(exprs![at.block.team]))
    }

    /// Fetches the tile of each of `loads`. A thread takes `together` rows at a time.
    pub fn fetch(at: Point<'_>, loads: &[Staged], together: usize) {
        let (cx, b, schedule) = (at.cx, at.cx.b, at.schedule());
        let (block_rows, rows) = (schedule.teams() * schedule.rows, cx.number("rows", cx.stage.row_count()));
        let across = block_rows / together;
        let step = schedule.threads / across;
        let count = schedule.tile() / step;
        b.block(|| {
            let down = b.bind("down", I32, Expr::from(ThreadIndex) % across * together);
            let along = b.bind("along", I32, Expr::from(ThreadIndex) / across);
            let at = Point { rows: &frame::declare_rows(at), ..at };
            let base = at.base.map_or(at.block.row_block * block_rows, Expr::from);
            frame::set_row(at, lesser(base + down, rows - together));
            let declare = |&Staged { id, width, .. }: &Staged| {
                b.declare(
                    ("pack", id),
                    Type::Pack { dtype: cx.stage.steps[id].dtype, len: together, width },
                    &[count],
                    None,
                )
            };
            let packs: Vec<_> = loads.iter().map(declare).zip(loads).collect();
            b.unrolled("k", count, |k| {
                let last = cx
                    .bind("item", LesserAs.of(exprs![cx.int, at.block.begin + along + k * step, at.end - 1]));
                for (pack, load) in &packs {
                    b.run(Load.of(vec![pack.at(k), address(Point { last, ..at }, access(at, load.id))]));
                }
            });
            if at.base.is_some() {
                b.push(Stmt::Barrier);
            }
            for (pack, load) in &packs {
                let copy = |k: Var, r: Var| {
                    load.shared.at(along + k * step).at(down + r).set(Get.of(exprs![pack.at(k), r]))
                };
                b.unrolled("k", count, |k| b.unrolled("r", together, |r| b.run(copy(k, r))));
            }
        });
        b.push(Stmt::Barrier);
    }
}
