//! Groups of neighbouring blocks, each of which takes entries of a loop in turn and has a barrier of its own.
//!
//! The launch is cooperative, so a group's blocks are all resident. Blocks that make no whole group stay idle.

use gpu_fuse_core::DType::U32;
use gpu_fuse_core::plan::Loop;

use super::Scope;
use crate::ir::Intrinsic::{BlockIndex, FinishGrid, GridSize, LesserAs};
use crate::ir::{Name, Type, Var, call};
use crate::lower::cooperative::Grid;

/// The counters of each group's barrier have a cache line to themselves.
const COUNTERS_APART: usize = 32;
/// It bounds the memory for those counters.
const MOST_GROUPS: usize = 256;

pub struct Group {
    pub barrier: Var,
    blocks: usize,
    /// The block's group, and how many there are.
    number: Var,
    count: Var,
}

impl Group {
    /// That of the thread's block, where each has so many `blocks`.
    pub fn declare(Grid { b, parameters, .. }: Grid<'_>, own: &Loop, blocks: usize) -> Group {
        let name = Name { stage: Some(own.stages.start), .."group_barriers".into() };
        let counters = parameters.counters(name, U32, MOST_GROUPS * COUNTERS_APART);
        let number = b.bind("group", U32, call!(BlockIndex) / blocks);
        let count = b.bind("groups", U32, call!(LesserAs, U32, call!(GridSize) / blocks, MOST_GROUPS));
        let counters =
            b.mutable("counters", Type::Pointer(U32, true, false), counters + number * COUNTERS_APART);
        let barrier =
            b.construct("group_barrier", Type::GridBarrier, &[counters, b.bind("blocks", U32, blocks)]);
        Group { barrier, blocks, number, count }
    }

    /// Runs `piece` for the block's share of each entry that falls to its group.
    pub fn each_piece(&self, scope: &Scope<'_>, piece: impl FnOnce(Var)) {
        let (b, &Group { barrier, blocks, number, count }) = (scope.b, self);
        b.when([number.below(count)], || {
            let range = [number.into(), scope.parameter(scope.resident.own.entries).into(), count.into()];
            b.count("entry", scope.resident.positions, range, true, |entry| {
                piece(scope.bind("piece", entry * blocks + call!(BlockIndex) % blocks))
            });
            b.run(call!(FinishGrid, barrier));
        });
    }
}
