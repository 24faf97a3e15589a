//! How one stage is spread over threads. Plain data: the policy fills it in and the emitter follows it.
//!
//! A row is cut into `parts` of `span` items, each given to a team of `lanes` threads. The team walks
//! its part in tiles. In a tile, lane `l` has vectors `l`, `l + lanes`, … (`unroll` of them), each of
//! `vector` neighbouring items. A fold combines a vector as a balanced tree, a lane's vectors in
//! chains of a fixed length, and then chains, lanes and parts as balanced trees. So its order depends
//! on `vector`, `lanes` and `span` alone.

use std::fmt;

use gpu_fuse_core::plan::{Stage, StepId};

/// How one stage is spread over threads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// The stage's position in the plan.
    pub stage: usize,
    /// Threads per block.
    pub threads: usize,
    /// Threads in a team.
    pub lanes: usize,
    /// The distance between a team's threads. Above 1, neighbouring threads have neighbouring rows.
    pub spacing: usize,
    /// Neighbouring items that a thread takes together.
    pub vector: usize,
    /// Vectors that a thread has in each tile, all loaded before any is used.
    pub unroll: usize,
    /// Rows that a team works on at once.
    pub rows: usize,
    /// Whether those rows are neighbours, so that one access can serve them all.
    pub adjacent_rows: bool,
    /// How many items of a row one team takes.
    pub span: usize,
    /// How many teams, each in another block, share a row.
    pub parts: usize,
    /// Whether the parts take the row's tiles in rotation, rather than a stretch each. Blocks that run
    /// together then read neighbouring memory, so what a stencil reads twice is still in the cache.
    pub interleaved: bool,
    /// How many times a block moves on to further rows.
    pub turns: usize,
    /// How many blocks it takes to give every row a team.
    pub row_blocks: usize,
    /// Where the axis has several dimensions, the length that its last is padded to so that no tile
    /// crosses from one run of it to the next. `span` then counts the padding too.
    pub padded_run: Option<usize>,
    /// How many neighbouring runs a padded tile covers. Above 1 it is a patch, within which a stencil finds its neighbours.
    pub tile_runs: usize,
    /// How threads cover such a patch.
    pub patch: Patch,
    /// How many chains a thread's vectors make, or the rows of its group.
    pub chains: usize,
    /// How many other tiles' totals each lane reads at a level of a look-back.
    pub siblings: usize,
    /// How many of a tile's first vectors every thread is sure to have, so that they need no test.
    pub sure_vectors: usize,
    /// Whether whole tiles need no test, because what is left over goes a round at a time, in code of its own.
    /// In a scan, each round of that is a further part.
    pub has_tail: bool,
    /// How far ahead a team asks the cache for data: in rows if it takes several in turn, else in tiles.
    pub prefetch: usize,
    /// Whether a row stays in registers from one sweep to the next.
    pub keeps_row: bool,
    /// Where loads that run across the rows go through shared memory, how many rows a thread fetches together.
    pub staged_rows: Option<usize>,
    /// How many parts' states each lane of a row's finisher asks for at once.
    pub gathered_parts: usize,
    /// Whether values that outlive a scan wait in shared memory, so that more tiles can be in flight.
    pub parks: bool,
    /// A store to positions that depend on data, whose items each warp deals out among its lanes first.
    pub dealt_store: Option<StepId>,
    /// Whether lanes take each other's items, in a ring, so that each warp's stores start a sector however the row lies.
    pub rotates: bool,
    /// Whether loading an element brings its whole line into the cache, for the blocks that have the rest of it.
    pub fetches_lines: bool,
    /// Whether positions need 64 bits.
    pub wide_positions: bool,
}

/// How threads cover a tile that has several runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Patch {
    /// Neighbouring lanes are on one run, and so are all of a thread's vectors.
    Along,
    /// Neighbouring lanes are on neighbouring runs, which suits an array and its transpose alike.
    Alternating,
    /// A thread's vectors are on neighbouring runs, so that a stencil loads what they share once.
    Down,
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
    /// The number of blocks.
    pub fn blocks(&self) -> usize {
        self.row_blocks * self.parts
    }

    /// The number of items in a tile.
    pub fn tile(&self) -> usize {
        self.unroll * self.lanes * self.vector
    }

    /// The number of teams in a block.
    pub fn teams(&self) -> usize {
        self.threads / self.lanes
    }

    /// Who shares a row.
    pub fn scope(&self) -> Scope {
        match self.parts {
            1 if self.lanes == 1 => Scope::Thread,
            1 if self.warps() == 1 => Scope::Warp,
            1 => Scope::Block,
            _ if self.keeps_row => Scope::Cluster,
            _ => Scope::Grid,
        }
    }

    /// How many of a team's lanes are in each of its warps.
    pub(crate) fn lanes_in_warp(&self) -> usize {
        self.lanes.min(32 / self.spacing)
    }

    pub(crate) fn warps(&self) -> usize {
        self.lanes / self.lanes_in_warp()
    }

    /// How many states the block's warps exchange at once, in a scan or else in a fold.
    pub(crate) fn exchanged_states(&self, in_rounds: bool) -> usize {
        let each = match (in_rounds, self.rotates) {
            (true, _) => self.unroll * self.warps() + 1,
            (false, true) => self.lanes,
            (false, false) => self.warps(),
        };
        if self.warps() == 1 { 0 } else { self.teams() * each }
    }

    /// The length of a row with its padding.
    pub(crate) fn padded_len(&self, stage: &Stage) -> usize {
        self.padded_run.zip(stage.axis.last()).map_or(stage.row_len(), |(padded, run)| {
            let runs = self.patched_runs(stage);
            stage.row_len() / (runs * run) * runs.next_multiple_of(self.tile_runs) * padded
        })
    }

    /// How many runs follow each other before patches start afresh. A thread that goes down stays in one plane.
    pub(crate) fn patched_runs(&self, stage: &Stage) -> usize {
        let runs = &stage.axis[..stage.axis.len() - 1];
        if self.patch == Patch::Down { runs[runs.len() - 1] } else { runs.iter().product() }
    }

    /// The items from one of a lane's vectors to its next.
    pub(crate) fn round(&self) -> usize {
        if self.patch == Patch::Down { 0 } else { self.lanes / self.tile_runs * self.vector }
    }

    /// The schedule of what is left over after the whole tiles.
    pub(crate) fn tail(&self) -> Schedule {
        Schedule { unroll: 1, sure_vectors: 0, prefetch: 0, has_tail: false, ..self.clone() }
    }

    /// Whether a team's part is more than one tile.
    pub(crate) fn loops(&self) -> bool {
        self.span > self.tile()
    }
}

/// The number of blocks of all of `schedules`.
pub(crate) fn blocks(schedules: &[Schedule]) -> usize {
    schedules.iter().map(Schedule::blocks).sum()
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
