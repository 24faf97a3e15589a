//! A tile's loads and stores at known positions, a pack at a time.

use gpu_fuse_core::ArraySpec;
use gpu_fuse_core::DType;
use gpu_fuse_core::plan::{Access, StepId};

use super::point::{Axis, Point, Registers};
use crate::ir::Intrinsic::*;
use crate::ir::{Expr, Type, call, select};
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
pub fn address(at: Point<'_>, access: &Access) -> Expr {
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
            Lie::Records { fields, .. } => at.schedule().vector * fields,
            Lie::Forwards | Lie::Backwards => at.schedule().vector,
        };
        let dtype = at.cx.parameters.plan.buffers[access(at, id).buffer].dtype;
        let ty = Type::Pack { dtype, len, width: packing.width };
        let stores = at.cx.stage.steps[id].action.is_effect();
        let axes: Vec<_> =
            (!stores).then_some(Axis::Vector).into_iter().chain(Packs::axis(packing)).collect();
        let registers = at.registers_with(("pack", id), ty, &axes, &[], stores.then(|| Expr::zero(ty)));
        Packs { id, packing, registers }
    }

    /// The pack that holds the current item, and the place in it of the item's `field`.
    pub fn element(self, at: Point<'_>, field: usize) -> (Expr, Expr) {
        let e = at.counter(Axis::Element);
        let from_end = || Expr::from(at.schedule().vector - 1) - e;
        let place = match self.packing.lie {
            Lie::Forwards => e.into(),
            Lie::Backwards => from_end(),
            Lie::AcrossRows => at.counter(Axis::Row).into(),
            Lie::Records { fields, backwards } => {
                (if backwards { from_end() } else { e.into() }) * fields + field
            }
        };
        (self.registers.at(at), place)
    }

    /// Loads or stores the packs of the current vector.
    pub fn transfer(self, at: Point<'_>) {
        let (cx, access, vector, lie) = (at.cx, access(at, self.id), at.schedule().vector, self.packing.lie);
        let stores = cx.stage.steps[self.id].action.is_effect();
        let buffer = cx.parameters.buffer(access.buffer);
        let count = || {
            let count = match (at.tile.ragged, at.schedule().sure_vectors) {
                (false, _) => Expr::from(vector).cast(cx.int),
                (true, 0) => at.end - at.item,
                (true, sure) => select(at.counter(Axis::Vector).below(sure), vector, at.end - at.item),
            };
            if let Lie::Records { fields, .. } = lie {
                call!(LesserAs, cx.int, count, vector) * fields
            } else {
                count
            }
        };
        at.each(Packs::axis(self.packing), |at| {
            let first: Expr = if matches!(lie, Lie::Backwards | Lie::Records { backwards: true, .. }) {
                (vector - 1).into()
            } else {
                at.counter(Axis::Element).into()
            };
            let address = buffer + at.position(Some(access.buffer), &access.position, first);
            let strided = || vec![cx.item_stride(&access.position).cast(cx.int), count()];
            let ([load, store], more) = match self.packing.instruction {
                Instruction::Whole => ([Load, Store], Vec::new()),
                Instruction::Bounded => ([LoadFirst, StoreFirst], vec![count()]),
                Instruction::Strided => ([Gather, Scatter], strided()),
                Instruction::StridedWithLines => ([GatherLines, Scatter], strided()),
            };
            let operands = [self.registers.at(at), address].into_iter().chain(more).collect();
            let transfer = if stores { store } else { load }.of(operands);
            let guards = [
                at.row_guard().filter(|_| stores),
                at.item_guard().filter(|_| lie == Lie::AcrossRows),
                at.vector_guard().filter(|_| stores),
            ];
            cx.b.when(guards.into_iter().flatten(), || cx.b.run(transfer));
        });
    }
}

/// Asks the cache for what the tile would load.
pub fn prefetch(at: Point<'_>) {
    let (b, loads) = (at.cx.b, &at.cx.chosen.prefetched);
    at.vectors(Edge::Tested, |at| {
        loads.iter().for_each(|access| b.run(call!(Prefetch, address(at, access))))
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
