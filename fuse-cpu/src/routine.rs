//! A routine: a stage, prepared. It is lists of instructions, each of which works on a whole tile.

use gpu_fuse_core::plan::{BufferId, MonoidId};
use pulp::Arch;

use crate::kernel::Kernel;
use crate::kernel::movers::Movers;
use crate::kernel::search::Search;
use crate::kernel::tight::Tight;
use crate::tiling::Tiling;
use crate::walk::Walk;

/// A position in [`Routine::homes`].
pub type Value = usize;
/// A position in [`Routine::tallies`].
pub type TallyId = usize;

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
    /// A position.
    Index(Walk),
    /// Elements of a buffer, at the offsets of its input if it has one. They are `stable` if the stage cannot overwrite them.
    Load { buffer: BufferId, walk: Walk, stable: bool },
    /// A value with a lane for each row, repeated for each item.
    Spread,
    /// Comes before the instruction that makes `value`, and has it write where a store would put it.
    Aim { value: Value, buffer: BufferId, walk: Walk },
    /// Writes its input, unless it is there already.
    Store { buffer: BufferId, walk: Walk },
    /// Of offsets, values and a mask: writes the values.
    Scatter(BufferId),
    /// Of offsets, values and a mask: adds the values.
    Add(BufferId),
    /// Reports its input as a fault, unless it is 0.
    Raise,
    /// Takes its inputs into a tally.
    Fold(TallyId),
    /// The result of a tally.
    Finish(TallyId),
    /// The running results of a tally.
    Scan { tally: TallyId, exclusive: bool },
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

/// What a fold or scan remembers from tile to tile.
#[derive(Debug)]
pub struct Tally {
    pub monoid: MonoidId,
    /// How many tiles may be combined lane by lane before they enter the tree.
    pub batch: usize,
    /// Its memory.
    pub shelf: Shelf,
}

/// Working memory for several tiles of states.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shelf {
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
    /// Runs once in each thread, for values that are the same everywhere.
    pub setup: Vec<Instruction>,
    /// Runs once in each thread, for values that are the same in each tile.
    pub pattern: Vec<Instruction>,
    /// The last has no items.
    pub sweeps: Vec<Sweep>,
    /// Where threads share a row: folds what each scan scans, so that later chunks can start.
    pub preview: Vec<Instruction>,
    /// Each scan's tally, with that of its fold in the preview.
    pub previewed: Vec<(TallyId, TallyId)>,
    /// One for each of the plan's monoids; empty for those that the stage does not use.
    pub combiners: Vec<Combiner>,
    pub tallies: Vec<Tally>,
    /// The memory that any combining may use for a moment.
    pub bench: Shelf,
    /// The offsets of the rows that one sweep keeps for the next. They count as buffers, after the plan's.
    pub kept_rows: Vec<usize>,
    /// The buffers that are added to, with their lengths.
    pub sums: Vec<(BufferId, usize)>,
    pub homes: Vec<Home>,
    /// The lanes that a home, or a part on a shelf, has room for.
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
    pub fn shelf(&mut self, state_size: usize, slots: usize) -> Shelf {
        let pitch = state_size * self.capacity;
        Shelf { offset: self.reserve(pitch * slots), pitch }
    }

    /// Gives each value of a tile a home. One that a single list writes and reads gives its home up
    /// after its last use, so that few homes are in use and they stay in cache.
    pub fn find_homes(&mut self) {
        let mut lists = vec![&self.setup, &self.pattern, &self.preview];
        lists.extend(self.sweeps.iter().flat_map(|sweep| [&sweep.per_row, &sweep.per_item]));
        // Monoids run in the midst of the other lists, so they share homes only with each other.
        let first_monoid = lists.len();
        lists.extend(self.combiners.iter().map(|combiner| &combiner.instructions));

        let mut last_use = vec![(0, 0); self.homes.len()];
        let mut lasting = vec![false; self.homes.len()];
        for (list, instructions) in lists.iter().enumerate() {
            for (position, instruction) in instructions.iter().enumerate() {
                instruction.outputs.iter().for_each(|&value| last_use[value] = (list, position));
                for &value in &instruction.inputs {
                    lasting[value] |= last_use[value].0 != list;
                    last_use[value] = (list, position);
                }
            }
        }
        let mut free: Vec<Home> = Vec::new();
        let mut bytes = self.bytes;
        for (list, instructions) in lists.iter().enumerate() {
            if list == first_monoid {
                free.clear();
            }
            for (position, instruction) in instructions.iter().enumerate() {
                for &value in &instruction.outputs {
                    lasting[value] |= list == 0;
                    let home = &mut self.homes[value];
                    match free.iter().rposition(|free| free.size == home.size && !lasting[value]) {
                        Some(found) => *home = free.remove(found),
                        None => {
                            home.offset = bytes;
                            bytes +=
                                (home.size * if list == 0 { 64 } else { self.capacity }).next_multiple_of(64);
                        }
                    }
                }
                for &value in instruction.inputs.iter().chain(&instruction.outputs) {
                    if last_use[value] == (list, position) && !std::mem::replace(&mut lasting[value], true) {
                        free.push(self.homes[value]);
                    }
                }
            }
        }
        self.bytes = bytes;
    }
}
