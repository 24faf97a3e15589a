//! A routine: a stage, prepared. It is lists of instructions, each of which works on a whole tile.

use gpu_fuse_core::TiVec;
use gpu_fuse_core::plan::{BufferId, MonoidId, Span};
use pulp::Arch;

use crate::kernel::Kernel;
use crate::kernel::accumulate::Accumulation;
use crate::kernel::movers::Movers;
use crate::kernel::search::Search;
use crate::kernel::span::Spans;
use crate::kernel::tight::{Factors, Tight};
use crate::tiling::Tiling;
use crate::walk::Walk;

/// A position in [`Routine::homes`].
pub type Value = usize;
/// A position in [`Routine::accumulators`].
pub type AccumulatorId = usize;

/// The place in a thread's working memory where a value's lanes go, unless they can be read where they are.
#[derive(Clone, Copy, Debug)]
pub struct Home {
    /// Bytes from the start.
    pub offset: usize,
    /// Bytes per lane.
    pub size: usize,
}

#[derive(Debug)]
pub struct Instruction {
    pub work: Work,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
}

#[derive(Debug)]
pub enum Work {
    /// These bits in every lane.
    Constant(u64),
    /// The uniform at this position, in every lane.
    Uniform(usize),
    /// A kernel of three inputs. It takes the last again in place of those that it lacks.
    Map(Kernel),
    /// Like a map, of a condition and two branches. Where the condition is alike in all lanes, the
    /// result is that branch, where it lies.
    Select(Kernel),
    /// The first level of a sum of products: each pair of neighbouring items of its inputs, multiplied and added.
    Dot(Kernel<Factors>),
    /// Makes each input a splat if its lanes turn out alike, which spares its users their loops.
    NoteAlike,
    /// If its input is false in every lane, the tile takes these instructions in the place of those that follow.
    Guard(Vec<Instruction>),
    /// A position.
    Index(Walk),
    /// Elements of a buffer, at the offsets of its input if it has one. They are `stable` if the stage cannot overwrite them.
    Load { buffer: BufferId, walk: Walk, stable: bool },
    /// Elements of a buffer, at the offset that its input has for each row. The lanes run along the rows.
    LoadRows { buffer: BufferId, walk: Walk },
    /// Of an offset for each row, values, and a mask for each row: writes the values. The lanes run along the rows.
    StoreRows { buffer: BufferId, walk: Walk },
    /// Of the offset of item 0, the two bounds and the identity: the fold of a stretch of a buffer.
    Span { buffer: BufferId, span: Span, kernel: Kernel<Spans> },
    /// A value with a lane for each row, repeated for each item.
    Spread,
    /// Comes before the instruction that makes `value`, and has it write where a store would put it.
    Aim { value: Value, buffer: BufferId, walk: Walk },
    /// Writes its input, unless it is there already.
    Store { buffer: BufferId, walk: Walk },
    /// Of offsets, values and a mask: writes the values.
    Scatter(BufferId),
    /// Of offsets, values and a mask: adds the values.
    Add(BufferId, Accumulation),
    /// Reports its input as a fault, unless it is 0.
    Raise,
    /// Takes its inputs into an accumulator.
    Fold(AccumulatorId),
    /// The result of an accumulator.
    Finish(AccumulatorId),
    /// The running results of an accumulator.
    Scan { accumulator: AccumulatorId, exclusive: bool },
    /// Combines its inputs down the rows, and into a buffer for each.
    Across { monoid: MonoidId, buffers: Vec<BufferId> },
}

/// One part of a monoid's state.
#[derive(Debug)]
pub struct Part {
    /// Bytes per lane.
    pub size: usize,
    /// The sum of the sizes of the parts before it.
    pub before: usize,
    /// The values that are pointed at the two states to combine, and at where the result goes.
    pub left: Value,
    pub right: Value,
    pub result: Value,
}

/// A monoid, prepared.
#[derive(Debug, Default)]
pub struct Combiner {
    pub parts: Vec<Part>,
    pub identity: Vec<Value>,
    /// All are [`Work::Map`].
    pub instructions: Vec<Instruction>,
    /// Kernels that do the same a whole tree at a time, if it is a single common op.
    pub tight: Option<Tight>,
    /// A kernel that finds the state which a whole tree would give, if it only chooses by the first part.
    pub search: Option<Kernel<Search>>,
}

impl Combiner {
    /// Bytes per lane, over all parts.
    pub fn state_size(&self) -> usize {
        self.parts.iter().map(|part| part.size).sum()
    }
}

/// The state that a fold or scan carries from one tile to the next.
#[derive(Debug)]
pub struct Accumulator {
    pub monoid: MonoidId,
    /// How many tiles may be combined lane by lane before they enter the tree.
    pub batch: usize,
    /// Whether its input comes from a [`Work::Dot`], and so has a state for each two items.
    pub takes_pairs: bool,
    /// Where it keeps the states of the subtrees that it has yet to combine.
    pub slots: StateSlots,
}

/// A stretch of working memory, cut into slots that each hold one tile of states.
#[derive(Clone, Copy, Debug, Default)]
pub struct StateSlots {
    /// Bytes from the start of the working memory.
    pub offset: usize,
    /// Bytes from one tile of states to the next.
    pub pitch: usize,
}

/// One sweep along a tile's rows.
#[derive(Debug, Default)]
pub struct Sweep {
    /// Runs first, with a lane for each row.
    pub per_row: Vec<Instruction>,
    /// Runs for each tile.
    pub per_item: Vec<Instruction>,
}

#[derive(Debug)]
pub struct Routine {
    pub arch: Arch,
    /// For elements of 1, 2, 4 and 8 bytes.
    pub movers: [Movers; 4],
    pub row_count: usize,
    pub row_len: usize,
    /// The rows that a [`Work::Across`] combines, or all of them. No tile spans two groups.
    pub group: usize,
    pub tiling: Tiling,
    /// Whether one thread must take all its tiles, in order.
    pub serial: bool,
    /// Runs once in each thread, for values that are the same everywhere.
    pub setup: Vec<Instruction>,
    /// Runs once in each thread, for values that are the same in each tile.
    pub pattern: Vec<Instruction>,
    /// The last has no items.
    pub sweeps: Vec<Sweep>,
    /// Where threads share a row: folds what each scan scans, so that later chunks can start.
    pub preview: Vec<Instruction>,
    /// Each scan's accumulator, with that of its fold in the preview.
    pub previewed: Vec<(AccumulatorId, AccumulatorId)>,
    /// One for each of the plan's monoids; empty for those that the stage does not use.
    pub combiners: TiVec<MonoidId, Combiner>,
    pub accumulators: Vec<Accumulator>,
    /// Slots for intermediate states, which every fold and scan shares. They hold nothing between instructions.
    pub scratch: StateSlots,
    /// The offsets of the rows that one sweep keeps for the next. They count as buffers, after the plan's.
    pub kept_rows: Vec<usize>,
    /// The buffers that are added to, with their lengths.
    pub sums: Vec<(BufferId, usize, Accumulation)>,
    /// The buffers that are lists of arrays.
    pub lists: Vec<BufferId>,
    pub homes: Vec<Home>,
    /// The lanes that a home, or one part of a slot of states, has room for.
    pub capacity: usize,
    /// The size of a thread's working memory.
    pub bytes: usize,
}

impl Routine {
    /// Sets `bytes` of working memory aside, and gives their offset.
    pub fn reserve(&mut self, bytes: usize) -> usize {
        let offset = self.bytes;
        self.bytes += bytes.next_multiple_of(64);
        offset
    }

    /// Sets aside room for `slots` tiles of states.
    pub fn reserve_slots(&mut self, state_size: usize, slots: usize) -> StateSlots {
        let pitch = state_size * self.capacity;
        StateSlots { offset: self.reserve(pitch * slots), pitch }
    }
}
