//! A tile's sortings. A phase puts each item's operands in arrays, and collectives then turn those into the results.

use gpu_fuse_core::DType::{U32, U64};
use gpu_fuse_core::Scalar;
use gpu_fuse_core::plan::{Action, DIGIT_BITS, Sorting, StepId};

use super::address::Context;
use super::point::Point;
use super::values::{Place, Values};
use crate::Split;
use crate::ir::Collective::*;
use crate::ir::Intrinsic::TicketStamp;
use crate::ir::{Expr, Type, Var, call, select};

const DIGITS: usize = 1 << DIGIT_BITS;
/// The most words that each block of a cluster sends to the others in a selection.
pub const SELECTED_BINS: usize = 64;

/// The block's shared memory for the stage's sortings, if it has any.
pub fn declare_workspace(cx: &Context<'_>) -> Option<Var> {
    let (schedule, words) = (cx.schedule, cx.chosen.workspace_words);
    let tile = [schedule.threads, schedule.team_size, schedule.unroll, schedule.vector];
    (words > 0).then(|| cx.shared("workspace", Type::Workspace { tile, words }, &[]))
}

/// One sorting of the current phase.
pub struct Sorter<'a> {
    id: StepId,
    sorting: Sorting,
    operands: &'a [StepId],
    /// For each operand that varies along the row, the thread's items.
    arrays: Vec<Var>,
}

impl<'a> Sorter<'a> {
    /// Those of `phase`, with every item as if it lay past the row's end.
    pub fn declare_all(at: Point<'a>, phase: usize) -> Vec<Sorter<'a>> {
        let (cx, b, items) = (at.cx, at.cx.b, at.schedule().items());
        let declare = |&id: &StepId| {
            let Action::Sorting(sorting, ref operands) = cx.stage.steps[id].action else { return None };
            let mut sorter = Sorter { id, sorting, operands, arrays: Vec::new() };
            for operand in sorter.varying() {
                let array = b.declare(("items", operand), cx.stage.steps[operand].dtype, &[items]);
                b.unrolled("k", items, |k| b.run(array.at(k).set(sorter.padding(at, operand))));
                sorter.arrays.push(array);
            }
            Some(sorter)
        };
        cx.chosen.phases.steps[phase].iter().filter_map(declare).collect()
    }

    fn varying(&self) -> Vec<StepId> {
        let operands = self.operands.iter().enumerate();
        operands.filter(|&(part, _)| self.sorting.varies(part)).map(|(_, &operand)| operand).collect()
    }

    /// What puts an item after all that exist, or gives it no weight.
    fn padding(&self, at: Point<'_>, operand: StepId) -> Expr {
        let dtype = at.cx.stage.steps[operand].dtype;
        let value = match self.sorting {
            _ if dtype.is_float() => Scalar::Int(0),
            Sorting::Partition => (DIGITS - 1).into(),
            _ => Scalar::Int(-1),
        };
        Expr::Constant(value.cast(dtype))
    }

    /// Takes the current item's operands.
    pub fn collect(&self, at: Point<'_>, values: &Values) {
        for (array, operand) in self.arrays.iter().zip(self.varying()) {
            let mut value = values.get(at, operand);
            if let Some(exists) = at.item_guard() {
                value = select(exists, value, self.padding(at, operand));
            }
            at.cx.b.run(array.at(at.item_number()).set(value));
        }
    }

    pub fn run(&self, at: Point<'_>, workspace: Var, ticket: Option<Var>, values: &mut Values) {
        let (cx, b, id) = (at.cx, at.cx.b, self.id);
        let mut parts: Vec<_> = self.arrays.iter().copied().map(Place::Items).collect();
        match (self.sorting, &self.arrays[..]) {
            (Sorting::Sort, &[keys]) => b.run(call!(SortKeys, workspace, keys)),
            (Sorting::Sort, &[keys, ties]) => b.run(call!(SortPairs, workspace, keys, ties)),
            (Sorting::Least, &[keys, ties]) => {
                b.run(call!(FindLeast, workspace, keys, ties, values.get(at, self.operands[2])))
            }
            (Sorting::Select, &[keys, ref shares @ ..]) => {
                let rank = b.mutable(("rank", id), U32, values.get(at, self.operands[1]));
                let found = match (at.schedule().split, shares) {
                    (_, &[shares]) => {
                        call!(ClusterSelectByShares, workspace, at.block.cluster, keys, rank, shares)
                    }
                    (Split::Cluster, _) => call!(ClusterSelect, workspace, at.block.cluster, keys, rank),
                    _ => call!(SelectKey, workspace, keys, rank, at.end),
                };
                let key = b.bind(("key", id), cx.stage.steps[self.operands[0]].dtype, found);
                parts = [key, rank].map(|part| Place::Registers(part.into())).into();
            }
            (Sorting::Partition, &[digits, places, ref moved @ ..]) => {
                let (schedule, block) = (at.schedule(), at.block);
                let row_words = schedule.parts * DIGITS;
                let slots = cx.parameters.status(cx.name(("slots", id)), schedule.row_blocks * row_words);
                let slots = slots + block.row_block.cast(U64) * cx.count("row_words", row_words);
                let stamp = call!(TicketStamp, ticket.expect("a look-back has tickets"));
                b.run(call!(RankDigits, workspace, digits, places, slots.clone(), block.part, stamp.clone()));
                moved.iter().for_each(|&array| b.run(call!(Reorder, workspace, places, array)));
                b.run(call!(CountEarlier, workspace, digits, places, slots, block.part, stamp));
            }
            _ => unreachable!("the plan's verifier has counted the operands"),
        }
        values.put_parts(id, parts);
    }
}
