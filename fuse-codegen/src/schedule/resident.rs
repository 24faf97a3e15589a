//! How a loop that keeps its state on chip is spread over threads. Plain data, and what follows from it.
//!
//! In each stage a thread has neighbouring points, and keeps them through all passes. A fold or a scan combines them, then
//! the threads and then the blocks as one balanced tree, so its bits depend on no choice here.

use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_core::plan::{BufferId, Loop, Position, Stage, StepId};
use gpu_fuse_core::{DType, Plan, TiVec};

use super::Scope;

/// The schedule of a loop of [`Form::Resident`](gpu_fuse_core::plan::Form::Resident), with the loops inside it.
pub struct Resident<'a> {
    pub own: &'a Loop,
    pub spread: Spread,
    pub threads: usize,
    /// One for each of its stages.
    pub layouts: BTreeMap<usize, Layout>,
    /// One for each buffer that its stages write, and for each variable's other buffer.
    pub homes: BTreeMap<BufferId, Residence>,
    /// The loads, by stage and step, that no pass changes and that wait in registers.
    pub hoisted: BTreeSet<(usize, StepId)>,
    /// The least and the greatest offset that each buffer has.
    pub ends: TiVec<BufferId, (i64, i64)>,
    /// The bytes of dynamic shared memory.
    pub shared_bytes: usize,
    /// The type of positions.
    pub positions: DType,
}

/// The narrowest group of threads that can run a loop by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// A block takes so many entries at a time through all passes. If they need no barrier, each has a thread.
    Blocks {
        /// The entries of a block.
        entries: usize,
        /// Whether threads need nothing of each other.
        by_threads: bool,
    },
    /// A group of so many blocks takes one entry at a time through all passes, and waits for no other group.
    Groups {
        /// The blocks of a group.
        blocks: usize,
    },
    /// All blocks go through each stage together, and keep the same points in every pass.
    Grid,
    /// There are too few blocks for that, so each takes many pieces, and the state is in global memory.
    GridInPieces,
    /// A block takes a tile of a stencil, with a halo, through several passes.
    Tiles(Blocking),
}

/// How a stencil's last two dimensions are cut. Pairs are for the lines and then for the columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocking {
    /// The points of a thread.
    pub patch: [usize; 2],
    /// The threads of a tile: warps down, and lanes across.
    pub threads: [usize; 2],
    /// How far a pass reads.
    pub radius: [usize; 2],
    /// The points at each edge of a tile that go stale and are not stored, unless the tiles end there.
    pub halo: [usize; 2],
    /// Whether tiles go on past the array's edges, as if its elements in row-major order were a ring.
    pub wraps: bool,
    /// How many tiles cover one plane.
    pub tiles: [usize; 2],
    /// How many tiles a block has at once. Along a single line, each warp has its own.
    pub abreast: usize,
    /// The most passes for each trip through memory.
    pub passes: usize,
}

impl Blocking {
    /// The points of a tile.
    pub fn size(&self, axis: usize) -> usize {
        self.patch[axis] * self.threads[axis]
    }

    /// How many blocks' shares a plane has.
    pub fn pieces(&self) -> usize {
        self.tiles[0] * self.tiles[1] / self.abreast
    }

    /// The elements at the top and bottom edges of all the warps' patches, with room for a warp beyond each end.
    pub fn edge_len(&self) -> usize {
        (self.threads[0] + 2) * 2 * self.radius[0] * self.size(1)
    }
}

/// A stage's points in row-major order, as `rows` of `len`. A row has a `team` of threads, each with `items` neighbours.
/// In a row of one point, all the team's threads have that point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub rows: usize,
    pub len: usize,
    pub team: usize,
    pub items: usize,
}

/// Where the elements of a buffer are during a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Residence {
    /// The threads that have them in registers, if any do.
    pub owner: Option<Layout>,
    /// Where other threads find them.
    pub memory: Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    None,
    Shared(SharedArray),
    Global,
}

/// A block's `span` elements of a buffer, with a `margin` on either side. Element `i` is in column `i / group` of line
/// `i % group`, so that threads with `group` neighbours each use different banks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedArray {
    /// Where it starts in the dynamic shared memory, in bytes.
    pub start: usize,
    pub span: usize,
    pub margin: usize,
    pub group: usize,
    /// Whether the margins hold other blocks' elements, which come through global memory after each pass.
    pub is_mirrored: bool,
}

impl SharedArray {
    /// The elements of a line.
    pub fn pitch(&self) -> usize {
        (self.span + 2 * self.margin) / self.group
    }
}

impl Layout {
    /// One point, which every thread of the grid has.
    pub const SCALAR: Layout = Layout { rows: 1, len: 1, team: 0, items: 1 };

    /// Who has the values that are computed once a row.
    pub fn per_row(self) -> Layout {
        Layout { len: 1, items: 1, ..self }
    }

    /// Whether some thread's items pass the end of their row.
    pub fn is_ragged(self) -> bool {
        !self.len.is_multiple_of(self.items)
    }
}

impl Resident<'_> {
    /// How many rows of a stage with this `layout` a block has at once.
    pub fn block_rows(&self, layout: Layout) -> usize {
        match self.spread {
            Spread::Blocks { entries, .. } => layout.rows / self.own.entries * entries,
            _ => (self.threads / layout.team.max(1)).max(1),
        }
    }

    /// Whether each thread has whole entries, and needs nothing of the others.
    pub fn is_by_threads(&self) -> bool {
        matches!(self.spread, Spread::Blocks { by_threads: true, .. })
    }

    /// How many blocks share a row.
    pub fn parts(&self, layout: Layout) -> usize {
        layout.team.div_ceil(self.threads).max(1)
    }

    /// The buffers of which it, or a loop inside it, writes only some elements.
    pub fn updated(&self, plan: &Plan) -> BTreeSet<BufferId> {
        plan.loops
            .iter()
            .filter(|inner| self.own.holds(inner))
            .flat_map(|inner| inner.updated.clone())
            .collect()
    }

    /// How many entries a block or a group has at once, if it waits for no other.
    pub fn entries_at_once(&self) -> Option<usize> {
        match self.spread {
            Spread::Blocks { entries, .. } => Some(entries),
            Spread::Groups { .. } => Some(1),
            _ => None,
        }
    }

    /// The rows of a stage that blocks divide among them: those of one entry if they are a group, and otherwise all.
    pub fn divided_rows(&self, layout: Layout) -> usize {
        layout.rows / if let Spread::Groups { .. } = self.spread { self.own.entries } else { 1 }
    }

    /// How many blocks' shares those rows have.
    pub fn pieces(&self, layout: Layout) -> usize {
        if layout == Layout::SCALAR {
            1
        } else {
            self.divided_rows(layout).div_ceil(self.block_rows(layout)) * self.parts(layout)
        }
    }

    /// Which of the reading thread's registers holds what `item` of a stage loads at `position` of `buffer`, if any does.
    pub fn register(
        &self,
        stage: &Stage,
        layout: Layout,
        (buffer, position): (BufferId, &Position),
        item: usize,
    ) -> Option<usize> {
        let owner = self.homes.get(&buffer)?.owner?;
        if owner == Layout::SCALAR {
            return Some(0);
        }
        let (outer, inner) = Dimensions::of(stage, position).split(layout.len)?;
        let is_alike = (owner.rows, owner.team) == (layout.rows, layout.team) && position.dynamic.is_none();
        let place = position.offset + inner.offset_of(item);
        let has_entry = layout.team == 1
            && layout.rows == self.own.entries
            && matches!(self.spread, Spread::Blocks { .. });
        let follows = match owner.len {
            _ if layout.team == 1 => true,
            1 => inner.steps_by(0),
            _ => owner == layout && inner.steps_by(1) && (position.offset == 0 || !layout.is_ragged()),
        };
        // What lies outside its entry is not used.
        let place = if has_entry { place.clamp(0, owner.items as i64 - 1) } else { place };
        let place = usize::try_from(place).ok().filter(|&place| place < owner.items);
        place.filter(|_| is_alike && follows && outer.steps_by(owner.len as i64))
    }
}

/// The extent of each dimension that a position moves through, slowest first, and its stride there.
#[derive(Clone)]
pub struct Dimensions(pub Vec<(usize, i64)>);

impl Dimensions {
    pub fn of(stage: &Stage, position: &Position) -> Dimensions {
        Dimensions(
            stage.rows.iter().chain(&stage.axis).copied().zip(position.strides.iter().copied()).collect(),
        )
    }

    /// How far the position moves from each point to the next in row-major order, if that never changes.
    pub fn step(&self) -> Option<i64> {
        Some(self.0.last().map_or(0, |last| last.1)).filter(|&step| self.steps_by(step))
    }

    pub fn steps_by(&self, step: i64) -> bool {
        let mut moving = self.0.iter().rev().filter(|own| own.0 > 1);
        moving
            .try_fold(step, |wanted, &(extent, stride)| (stride == wanted).then(|| wanted * extent as i64))
            .is_some()
    }

    /// The dimensions that count runs of `len` points, and those within a run, unless runs straddle dimensions.
    pub fn split(&self, len: usize) -> Option<(Dimensions, Dimensions)> {
        let points = self.0.iter().map(|own| own.0).product();
        let (mut outer, mut inner, mut left) =
            (self.step().map_or(self.0.clone(), |step| vec![(points, step)]), Vec::new(), len);
        while left > 1 {
            let (extent, stride) = outer.pop()?;
            let taken = Some(extent.min(left)).filter(|&taken| extent.max(left).is_multiple_of(taken))?;
            outer.extend((extent > taken).then_some((extent / taken, stride * taken as i64)));
            inner.insert(0, (taken, stride));
            left /= taken;
        }
        Some((Dimensions(outer), Dimensions(inner)))
    }

    /// How far the position is at this point from where it is at the first.
    pub fn offset_of(&self, mut point: usize) -> i64 {
        let digit = |&(extent, stride): &(usize, i64)| {
            let own = point % extent;
            point /= extent;
            own as i64 * stride
        };
        self.0.iter().rev().map(digit).sum()
    }

    /// The least and the greatest position that is reached from `offset`.
    pub fn ends(&self, offset: i64) -> (i64, i64) {
        let reaches = self.0.iter().map(|&(extent, stride)| (extent as i64 - 1) * stride);
        reaches.fold((offset, offset), |(low, high), reach| (low + reach.min(0), high + reach.max(0)))
    }
}

/// The fewest lines and columns that `offset` stands for, in a plane whose elements are taken as a ring.
pub fn shift_of(offset: i64, [lines, columns]: [usize; 2]) -> [i64; 2] {
    let len = (lines * columns) as i64;
    let offset = (offset + len / 2).rem_euclid(len) - len / 2;
    let lines = (offset + columns as i64 / 2).div_euclid(columns as i64);
    [lines, offset - lines * columns as i64]
}

/// Where a loop keeps its variables, and who waits for whom. A variable may be in two places.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoopHome {
    /// The narrowest group of threads that runs passes by itself. The blocks of a loop's cluster meet in the L2 cache, so
    /// any GPU has such clusters.
    pub scope: Scope,
    /// The bytes of the variables that stay in registers.
    pub register_bytes: usize,
    /// The bytes of those in shared memory.
    pub shared_bytes: usize,
    /// The bytes of those in global memory.
    pub global_bytes: usize,
    /// How many passes there are for each trip through global memory. It is above 1 for a stencil in tiles.
    pub passes_per_trip: usize,
}

impl LoopHome {
    /// Of `own`, given the schedules of the plan's resident `loops`.
    pub(crate) fn of(plan: &Plan, own: &Loop, loops: &[Resident<'_>]) -> LoopHome {
        let resident = loops.iter().find(|resident| resident.own.holds(own));
        let bytes = |is_there: fn(Residence) -> bool| {
            let home = |buffer| resident.map_or(Residence::GLOBAL, |resident| resident.homes[&buffer]);
            let there = own
                .variables
                .iter()
                .filter(|own| is_there(home(own.current)))
                .map(|own| &plan.buffers[own.current]);
            there.map(|buffer| buffer.len * buffer.dtype.size()).sum()
        };
        let (scope, passes_per_trip) = match resident.map(|resident| resident.spread) {
            Some(Spread::Blocks { by_threads, .. }) => {
                (if by_threads { Scope::Thread } else { Scope::Block }, 1)
            }
            Some(Spread::Groups { .. }) => (Scope::Cluster, 1),
            Some(Spread::Tiles(blocking)) => (Scope::Grid, blocking.passes),
            _ => (Scope::Grid, 1),
        };
        LoopHome {
            scope,
            register_bytes: bytes(|home| home.owner.is_some()),
            shared_bytes: bytes(|home| matches!(home.memory, Memory::Shared(_))),
            global_bytes: bytes(|home| home.memory == Memory::Global),
            passes_per_trip,
        }
    }
}

impl Residence {
    pub const GLOBAL: Residence = Residence { owner: None, memory: Memory::Global };
}
