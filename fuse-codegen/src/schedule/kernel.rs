//! The rest of a kernel's schedule: how its blocks get their work, and how each step of each stage runs.

use std::collections::BTreeSet;

use gpu_fuse_core::plan::{Access, Action, BufferId, Guard, Stage, StepId};
use gpu_fuse_core::{DType, Op, TiVec};

use super::{ProductSchedule, Schedule, Scope};
use crate::Overlap;
use crate::bundle::{Bundle, Kind};
use crate::loops::Loop;
use crate::phases::Phases;
use crate::policy::Literals;

pub struct KernelSchedule<'a> {
    pub stages: Vec<StageSchedule<'a>>,
    /// The loops that keep their state on chip. Their stages are not among the others.
    pub loops: Vec<super::Resident<'a>>,
    pub dispatch: Dispatch,
    /// Blocks in all, threads in a block, and blocks in a cluster.
    pub grid: usize,
    pub threads: usize,
    pub cluster: usize,
    /// The second number of `__launch_bounds__`.
    pub min_resident_blocks: Option<usize>,
    /// The ops that are called rather than inlined, each with the dtype of its operands.
    pub subroutines: Vec<(Op, DType)>,
    pub literals: &'a Literals,
    pub sector_bytes: usize,
    /// Whether it can let the next kernel start early. Its size does not decide that, so that sizes share a kernel.
    pub can_invite: bool,
    pub overlap: Option<Overlap>,
    /// Set if it has a use for the time until the kernel ahead has ended.
    pub head_start: Option<HeadStart>,
}

/// What a kernel does while the one ahead ends.
pub struct HeadStart {
    pub prefetches: Vec<Prefetch>,
    /// Set if each block can start its first loads too: the inputs that those read.
    pub early_inputs: Option<Vec<usize>>,
}

/// An input that the blocks have the L2 cache fetch before they wait for the previous kernel.
pub struct Prefetch {
    pub buffer: BufferId,
    /// The bytes of the input, of each block's share of it, and of the start of that share which the block asks for.
    pub total: usize,
    pub share: usize,
    pub bytes: usize,
}

/// How blocks get their pieces of work. A block waits only for blocks that are known to have started.
#[derive(Clone, Copy)]
pub enum Dispatch {
    /// Blocks take the pieces of the `leading` stages by their own numbers. The last to finish runs any other stages alone.
    Direct { leading: usize },
    /// The same, but all the blocks that finish late persist, and share out the other stages.
    Persistent { leading: usize },
    /// Each block takes the next piece from an atomic counter.
    Tickets,
    /// Persistent blocks take one ticket after another.
    TicketLoop,
    /// Every block runs the stages that others need, with their temporaries in its shared memory. It then takes a
    /// piece of the others by its own number.
    Replicated,
    /// All blocks are resident, and go through the stages and their loops in step.
    Cooperative,
}

/// When a stage's block waits for the stages that it needs.
#[derive(Clone, Copy)]
pub enum Wait {
    AtStart,
    /// Once the loads of its one tile are under way.
    AfterLoads,
    /// Once it has been through its items, and before it flushes its histograms.
    AfterSweeps,
}

/// Which rows and parts neighbouring blocks have. They run together, so they should touch neighbouring memory.
#[derive(Clone, Copy)]
pub enum BlockOrder {
    AlongRows,
    AcrossRows,
}

pub struct StageSchedule<'a> {
    pub stage: &'a Stage,
    pub tile: TileSchedule,
    /// For what is left after the whole tiles, if that has code of its own.
    pub tail: Option<TileSchedule>,
    pub product: Option<ProductSchedule>,
    pub block_order: BlockOrder,
    /// Whether its pieces run last to first, so that it starts with what an earlier stage has left in the cache.
    pub backwards: bool,
    pub wait: Option<Wait>,
    /// Whether a later stage overwrites scratch memory that this one uses.
    pub gives_up_places: bool,
    /// Whether the row's length is written into the source.
    pub literal_len: bool,
    /// Set if a thread skips the tiles in which it has nothing to do.
    pub guard: Option<Guard>,
    pub phases: Phases,
    /// One for each step.
    pub storage: TiVec<StepId, Storage>,
    pub bundles: Vec<Bundle<'a>>,
    /// The bytes of each half of the shared memory through which a team's warps exchange states.
    pub exchange_bytes: usize,
    /// The 32-bit words of shared memory for its sortings.
    pub workspace_words: usize,
    /// In the order of their steps.
    pub loops: Vec<LoopSchedule<'a>>,
    pub histograms: Vec<Histogram>,
    pub prefetched: Vec<&'a Access>,
    /// The divisions that need no test for rare cases.
    pub ordinary_divisions: Vec<StepId>,
    /// Likewise, the divisions of 1.
    pub ordinary_reciprocals: BTreeSet<StepId>,
}

/// Where a per-item value is from one phase to a later one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// Nowhere: each phase that needs it computes it.
    Recomputed,
    Registers,
    Shared,
    /// In one bit of a register.
    Bits,
}

pub struct TileSchedule {
    pub schedule: Schedule,
    /// Whether a row can end inside a vector.
    pub ragged: bool,
    /// One for each step.
    pub transfers: TiVec<StepId, Transfer>,
    pub load_edge: Edge,
    pub work_edge: Edge,
    /// Whether the assembler must be stopped from putting some loads off until others have arrived.
    pub fences_loads: bool,
}

/// What a thread does with its vectors that lie past the end of the row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    /// It skips them.
    Tested,
    /// It takes the row's last vector instead, which needs no branch.
    Clamped,
    /// It works on what it has loaded in their place, and leaves the results out. That needs no branch either.
    Masked,
}

/// How a step moves its elements to or from global memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    /// One at a time where they are used, if it moves any.
    Element,
    Pack(Packing),
    /// As this field of each record in the packs of the step `record`.
    Field {
        record: StepId,
        field: usize,
    },
    /// Through shared memory, in accesses of this many bytes.
    Staged {
        width: usize,
    },
    Compacted,
    /// A vector at a time where it is used, in accesses of this many bytes. Its items share a mask, or a position that the data gives.
    Gathered {
        width: usize,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Packing {
    pub lie: Lie,
    pub instruction: Instruction,
    /// The bytes of each access.
    pub width: usize,
    /// Whether the thread's rows have different elements.
    pub per_row: bool,
}

/// What a pack holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lie {
    /// A vector.
    Forwards,
    /// A vector, last item first.
    Backwards,
    /// One item of each of the thread's rows.
    AcrossRows,
    /// A vector of records, such as points with their x, y and z, which several loads or stores move between them.
    Records { fields: usize, backwards: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Instruction {
    /// Wide accesses.
    Whole,
    /// The same, unless the row ends inside the pack.
    Bounded,
    /// An access for each element.
    Strided,
    /// The same, fetching whole cache lines.
    StridedWithLines,
}

pub struct LoopSchedule<'a> {
    pub own: Loop<'a>,
    pub bundle: Bundle<'a>,
    pub merged: Vec<MergedLoads<'a>>,
    /// Where the passes depend on the data, the steps of a pass that a vector's items share. They run once for it.
    pub shared: Vec<StepId>,
    /// Its loads that take a whole vector from a shared position, with the bytes of each access.
    pub packed: Vec<(StepId, usize)>,
    pub edge: Edge,
}

/// Loads of a loop's pass that are neighbours in memory, and so are one access of `width` bytes.
pub struct MergedLoads<'a> {
    pub first: &'a Access,
    pub loads: Vec<StepId>,
    pub width: usize,
}

/// A privatised histogram: a block's additions to a buffer, gathered in shared memory. See `histogram.cuh`.
pub struct Histogram {
    pub buffer: BufferId,
    pub bins: usize,
    /// Whether a bin keeps the greatest of its values, rather than their sum.
    pub keeps_maximum: bool,
    /// Whether a bin needs 64 bits.
    pub wide: bool,
    /// Whether the buffer has more elements than there are bins.
    pub hashed: bool,
    pub copies: usize,
    /// If each row adds to a stretch of its own, the elements of the stretches of a block's rows. Its bins are for those.
    pub window: Option<usize>,
}

impl<'a> KernelSchedule<'a> {
    /// Whether its products wait for the previous kernel themselves, once their first loads have started.
    pub fn loads_before_awaiting(&self) -> bool {
        self.head_start.as_ref().is_some_and(|own| own.early_inputs.is_some())
    }

    /// The schedule of the plan's stage at `position`, which is one of the kernel's.
    pub fn stage(&self, position: usize) -> &StageSchedule<'a> {
        &self.stages[self.stages.partition_point(|own| own.tile.schedule.stage < position)]
    }
}

impl StageSchedule<'_> {
    pub fn blocks(&self) -> usize {
        self.tile.schedule.blocks()
    }

    /// Whether it folds down groups of rows.
    pub fn has_groups(&self) -> bool {
        self.bundles.iter().any(|bundle| bundle.kind == Kind::Across)
    }

    /// Whether the blocks that share a row leave its folds to one of them.
    pub fn has_finisher(&self) -> bool {
        self.tile.schedule.scope() == Scope::Grid
            && self.stage.steps.iter().any(|step| matches!(step.action, Action::Fold(..)))
    }

    /// How many blocks must signal before the stage is finished: those that write, or read what is overwritten.
    pub fn signals(&self) -> usize {
        let only_finishers = self.has_finisher()
            && !self.gives_up_places
            && !self.stage.steps.iter().any(|step| step.per_item && step.action.is_effect());
        if only_finishers { self.tile.schedule.row_blocks } else { self.blocks() }
    }
}

/// The buffers that `stage` writes.
pub fn written(stage: &Stage) -> impl Iterator<Item = BufferId> {
    stage.steps.iter().filter(|step| step.action.is_effect()).flat_map(|step| match &step.action {
        Action::Across { buffers, .. } => buffers.clone(),
        action => Vec::from_iter(action.access().map(|access| access.buffer)),
    })
}
