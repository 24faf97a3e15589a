//! How a stage is spread over threads. Plain data: the policy fills it in, and the lowering follows it.
//!
//! A row is cut into `parts` of `span` items, each given to a team of `team_size` threads. The team walks its part
//! in tiles. In a tile, the thread of rank `k` has vectors `k`, `k + team_size`, … (`unroll` of them), each of
//! `vector` neighbouring items. A fold combines a vector as a balanced tree, a thread's vectors in chains of a fixed
//! length, and then chains, threads and parts as balanced trees. So its order depends on `vector`, `team_size` and
//! `span` alone.

mod kernel;
mod product;
mod resident;
mod rounds;

use std::fmt;

use gpu_fuse_core::DType;
use gpu_fuse_core::plan::{Stage, StepId};
pub(crate) use kernel::*;
pub use product::*;
pub use resident::LoopHome;
pub(crate) use resident::{
    Blocking, Dimensions, Layout, Memory, Residence, Resident, SharedArray, Spread, shift_of,
};
pub(crate) use rounds::{Round, rounds};

/// The threads of a warp.
pub(crate) const WARP: usize = 32;

/// How one stage is spread over threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// The stage's position in the plan.
    pub stage: usize,
    /// Threads per block.
    pub threads: usize,
    /// Threads in a team.
    pub team_size: usize,
    /// The distance between a team's threads. Above 1, neighbouring threads have neighbouring rows.
    pub spacing: usize,
    /// Neighbouring items that a thread takes together.
    pub vector: usize,
    /// Vectors that a thread has in each tile, all loaded before any is used.
    pub unroll: usize,
    /// Rows that a team works on at once.
    pub rows: usize,
    /// How many items of a row one team takes, with any padding.
    pub span: usize,
    /// How many teams, each in another block, share a row.
    pub parts: usize,
    /// How many times a block moves on to further rows.
    pub turns: usize,
    /// Whether a group's rows are as far apart as there are groups, so that the whole grid reads one stretch of memory at a time.
    pub interleaves: bool,
    /// How many blocks it takes to give every row a team.
    pub row_blocks: usize,
    /// How many chains a thread's vectors make, or the rows of its group.
    pub chains: usize,
    /// How many of a tile's first vectors every thread is sure to have, so that they need no bounds test.
    pub sure_vectors: usize,
    /// Whether a row may end inside a vector.
    pub ragged: bool,
    /// How far ahead a team asks the cache for data: in rows if it takes several in turn, else in tiles.
    pub prefetch: usize,
    /// The type of positions: `i32` or `i64`.
    pub positions: DType,
    /// Which rows a thread has.
    pub row_order: RowOrder,
    /// How a row's parts meet.
    pub split: Split,
    /// Which tiles a part has.
    pub walk: Walk,
    /// How tiles lie on an axis of several dimensions.
    pub cover: Cover,
    /// Where values wait.
    pub home: Home,
    /// How a tile is loaded.
    pub loads: Loads,
    /// How it is stored.
    pub stores: Stores,
    /// For a stage with matrix products, how warps share them. A team is then the lanes that have a row of a tile.
    pub tiling: Option<Tiling>,
}

/// Which rows a thread has, if it has several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowOrder {
    /// The block's teams take rows in turn.
    Strided,
    /// Neighbours, so that one access can serve them all.
    Adjacent,
}

/// How the parts of a row meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Split {
    /// There is one part.
    Whole,
    /// They need nothing of each other.
    Independent,
    /// In the distributed shared memory of a thread-block cluster.
    Cluster,
    /// Each publishes its fold in global memory, and the block that started last gathers them.
    Gather {
        /// How many states each of its threads asks for at once.
        batch: usize,
    },
    /// Each is one tile of a scan with a decoupled look-back.
    LookBack {
        /// How many tiles' totals each lane reads at a level of the look-back.
        siblings: usize,
        /// As in `Gather`, for any folds beside the scan.
        batch: usize,
    },
}

/// Which tiles a part has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Walk {
    /// A stretch of the row.
    Contiguous,
    /// The same, but what is left after the whole tiles goes one vector a thread at a time, in code of its own, so
    /// that whole tiles need no bounds tests. In a scan, each such round is a further part.
    WithTail,
    /// Every `parts`-th tile. Blocks that run together then read neighbouring memory, so what a stencil reads twice is still cached.
    Interleaved,
}

/// How tiles lie on the axis. A *run* is one stretch of its last dimension, such as a line of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cover {
    /// With no regard to runs, so each vector finds its own coordinates.
    Flat,
    /// Each run is padded to whole tiles, so a tile finds its coordinates once.
    Padded {
        /// The items of a padded run.
        run: usize,
        /// How many neighbouring runs a tile covers. Above 1 it is a patch, within which a stencil finds its neighbours.
        runs: usize,
        /// How threads cover such a patch.
        patch: Patch,
    },
}

/// How threads cover a tile that has several runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Patch {
    /// Neighbouring threads are on one run, and so are all of a thread's vectors.
    Along,
    /// Neighbouring threads are on neighbouring runs, which suits an array and its transpose alike.
    Alternating,
    /// A thread's vectors are on neighbouring runs, so that a stencil loads what they share once.
    Down,
}

/// Where a thread's values wait while its team or its blocks combine states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Home {
    /// In registers, until their tile is done.
    Tile,
    /// In registers, from one sweep of the row to the next.
    Row,
    /// Spilled to shared memory during a look-back, so that more tiles can be in flight.
    Shared,
}

/// How a tile is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loads {
    /// Each thread loads its own items.
    Direct,
    /// The same, but loading an element brings its whole line into the cache, for the blocks that have the rest of it.
    WithLines,
    /// Loads that run across the rows are transposed in shared memory.
    Staged {
        /// How many rows a thread fetches together.
        rows: usize,
    },
}

/// How a tile is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stores {
    /// Each thread stores its own items.
    Direct,
    /// Threads take each other's items, in a ring, so that each warp's stores start a sector however the row lies.
    Rotated,
    /// Each warp first compacts the items of this store, whose positions depend on data.
    Compacted(StepId),
    /// The block first sorts its tile by a digit. For that, each warp has a stretch of the tile to itself.
    Partitioned,
}

/// The narrowest group of threads that holds a whole row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// One thread.
    Thread,
    /// A warp, or some lanes of one.
    Warp,
    /// Several warps of a block.
    Block,
    /// The blocks of a cluster.
    Cluster,
    /// Blocks that meet only in global memory.
    Grid,
}

impl Schedule {
    /// One thread with one item, and the first of each choice.
    pub(crate) const PLAIN: Schedule = Schedule {
        stage: 0,
        threads: 1,
        team_size: 1,
        spacing: 1,
        vector: 1,
        unroll: 1,
        rows: 1,
        span: 1,
        parts: 1,
        turns: 1,
        interleaves: false,
        row_blocks: 1,
        chains: 1,
        sure_vectors: 0,
        ragged: false,
        prefetch: 0,
        positions: DType::I32,
        row_order: RowOrder::Strided,
        split: Split::Whole,
        walk: Walk::Contiguous,
        cover: Cover::Flat,
        home: Home::Tile,
        loads: Loads::Direct,
        stores: Stores::Direct,
        tiling: None,
    };

    /// The number of blocks.
    pub fn blocks(&self) -> usize {
        self.row_blocks * self.parts
    }

    /// The number of items in a tile.
    pub fn tile(&self) -> usize {
        self.unroll * self.team_size * self.vector
    }

    /// The number of items that a thread has at once.
    pub fn items(&self) -> usize {
        self.rows * self.unroll * self.vector
    }

    /// The number of teams in a block.
    pub fn teams(&self) -> usize {
        self.threads / self.team_size
    }

    /// The number of rows that a block has at once.
    pub fn block_rows(&self) -> usize {
        self.teams() * self.rows
    }

    /// Who shares a row.
    pub fn scope(&self) -> Scope {
        match self.split {
            Split::Whole if self.team_size == 1 => Scope::Thread,
            Split::Whole if self.warps() == 1 => Scope::Warp,
            Split::Whole => Scope::Block,
            Split::Cluster => Scope::Cluster,
            _ => Scope::Grid,
        }
    }

    /// How many lanes a team has in each of its warps.
    pub(crate) fn lanes(&self) -> usize {
        self.team_size.min(WARP / self.spacing)
    }

    pub(crate) fn warps(&self) -> usize {
        self.team_size / self.lanes()
    }

    /// How many states the block's warps exchange at once: for a scan, which goes in rounds, or else for a fold.
    pub(crate) fn exchanged_states(&self, in_rounds: bool) -> usize {
        let each = match self.stores {
            _ if in_rounds => self.unroll * self.warps() + 1,
            Stores::Rotated => self.team_size,
            _ => self.warps(),
        };
        if self.warps() == 1 { 0 } else { self.teams() * each }
    }

    pub(crate) fn tile_runs(&self) -> usize {
        if let Cover::Padded { runs, .. } = self.cover { runs } else { 1 }
    }

    pub(crate) fn goes_down(&self) -> bool {
        matches!(self.cover, Cover::Padded { patch: Patch::Down, .. })
    }

    /// The length of a row with its padding.
    pub(crate) fn padded_len(&self, stage: &Stage) -> usize {
        let Cover::Padded { run, runs: together, .. } = self.cover else { return stage.row_len() };
        let runs = self.patched_runs(stage);
        stage.row_len() / (runs * self.run_len(stage)) * runs.next_multiple_of(together) * run
    }

    /// The length of what a tile's items count through: a run if tiles keep to those, and otherwise the row.
    pub(crate) fn run_len(&self, stage: &Stage) -> usize {
        if self.cover == Cover::Flat { stage.row_len() } else { stage.axis[stage.axis.len() - 1] }
    }

    /// How many runs follow each other before patches start afresh. A thread that goes down stays in one plane.
    pub(crate) fn patched_runs(&self, stage: &Stage) -> usize {
        let runs = &stage.axis[..stage.axis.len() - 1];
        if self.goes_down() { runs[runs.len() - 1] } else { runs.iter().product() }
    }

    /// The items from one of a thread's vectors to its next.
    pub(crate) fn round(&self) -> usize {
        match self.stores {
            _ if self.goes_down() => 0,
            Stores::Partitioned => WARP,
            _ => self.team_size / self.tile_runs() * self.vector,
        }
    }

    /// Whether a team's part is more than one tile.
    pub(crate) fn loops(&self) -> bool {
        self.span > self.tile()
    }

    /// Whether every team has one tile, and the same code for it.
    pub(crate) fn is_one_tile(&self) -> bool {
        !self.loops() && self.walk != Walk::WithTail
    }
}

/// The number of blocks of all of `schedules`.
pub(crate) fn blocks(schedules: &[Schedule]) -> usize {
    schedules.iter().map(Schedule::blocks).sum()
}

/// The dimension that counts the runs of an axis that has several.
pub(crate) fn run_dimension(stage: &Stage) -> usize {
    stage.rows.len() + stage.axis.len() - 2
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
