//! How a stage with matrix products is spread over threads. `cuda/product.cuh` has the layout within a warp.
//!
//! An inner axis is cut into stretches, as equal as can be: `parts`, each of `segments`. A segment is added tile by tile, then a
//! part's segments in order, and then the parts in order. That fixes the bits. It changes none whether the segments
//! go to a block's warps and the parts to several blocks, as suits few rows, or whether one warp takes them in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gpu_fuse_core::plan::{Action, BufferId, Stage, StepId};
use gpu_fuse_core::{Plan, ti_vec};

/// The lanes of a warp that have different lines of a matrix, and those that share a line.
pub(crate) const LINE_LANES: usize = 8;
pub(crate) const RUN_LANES: usize = 4;
/// The warps of a warpgroup, and the columns that its instruction gives each thread.
const GROUP_WARPS: usize = 4;
const GROUP_COLUMNS: usize = 16;

/// How the result of a stage's products is shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// The rows that a thread has. Its warp has eight times as many.
    pub rows: usize,
    /// The columns that it has of each product. Its warp has four times as many.
    pub columns: Cut,
    /// How many of a block's warps have different rows.
    pub row_warps: usize,
    /// How many have different columns.
    pub column_warps: usize,
    /// How many matrices a block has. Warps that fold have all the columns, so each of those has another matrix.
    pub matrices: usize,
    /// How the inner axis is shared out.
    pub sharing: Sharing,
    /// How many warps have different stretches of it.
    pub inner_warps: usize,
    /// How many blocks have different parts of it.
    pub inner_blocks: usize,
    /// How many blocks the kernel's other products have, which share the GPU with these.
    pub other_blocks: usize,
}

/// Who takes the stretches of an inner axis that a warp does not take in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// A warp takes them all.
    None,
    /// Each warp of a block takes a part.
    PartsInWarps,
    /// Each block takes a part, and each of its warps a segment.
    SegmentsInWarps,
    /// Each block takes a part.
    PartsInBlocks,
    /// There is one part, and each block takes a segment.
    SegmentsInBlocks,
}

impl Sharing {
    pub(crate) fn shares_segments(self) -> bool {
        matches!(self, Sharing::SegmentsInWarps | Sharing::SegmentsInBlocks)
    }
}

/// A thread's elements along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    /// How many tiles its warp has at once.
    pub tiles: usize,
    /// The neighbouring elements that it has in each.
    pub run: usize,
}

impl Cut {
    /// The thread's elements.
    pub fn items(self) -> usize {
        self.tiles * self.run
    }

    /// The elements that its warp covers, where the thread has them as runs.
    pub fn reach(self) -> usize {
        RUN_LANES * self.items()
    }
}

impl Tiling {
    /// The warps of a block.
    pub(crate) fn warps(self) -> usize {
        self.row_warps * self.column_warps * self.inner_warps
    }

    /// Whether warpgroups can take a product of which a thread has so many `columns`.
    pub(crate) fn suits_warpgroups(self, columns: usize) -> bool {
        self.column_warps * self.inner_warps == 1
            && self.row_warps.is_multiple_of(GROUP_WARPS)
            && self.rows > 1
            && columns.is_multiple_of(GROUP_COLUMNS)
    }

    /// The rows and the columns of a block.
    pub fn block(self) -> [usize; 2] {
        [LINE_LANES * self.rows * self.row_warps, self.columns.reach() * self.column_warps / self.matrices]
    }
}

/// The steps that are evaluated over one pair of axes: the operands of the products at some depth, or all that follows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Region {
    Left(usize),
    Right(usize),
    Result,
}

pub(crate) struct ProductSchedule {
    pub tiling: Tiling,
    /// The dimensions of the rows and of the columns. Those before them count the matrices.
    pub dimensions: [Range<usize>; 2],
    /// Whether neighbouring blocks have different rows rather than columns, so that they read the larger operand together.
    pub rows_first: bool,
    /// Whether a block takes all the columns in turn, to fold them.
    pub folds: bool,
    /// One for each depth.
    pub contractions: Vec<Contraction>,
    /// The loads and stores that move a thread's neighbouring elements together.
    pub packed: BTreeMap<(Region, StepId), Packed>,
    /// Whether the result's own loads start before the products do.
    pub loads_early: bool,
    /// What a block may read before it waits for earlier stages, or for the previous kernel.
    pub read_before_waiting: BTreeSet<BufferId>,
    /// The bytes of shared memory that it takes.
    pub shared_bytes: usize,
    /// How many parts' sums a thread asks for at once.
    pub part_batch: usize,
}

/// How the products at one depth go along their inner axis.
pub(crate) struct Contraction {
    pub dimensions: Range<usize>,
    pub len: usize,
    pub products: Vec<StepId>,
    pub left: StepId,
    pub rights: Vec<StepId>,
    pub length: Option<StepId>,
    pub is_softmax: bool,
    pub order: Order,
    /// What a thread takes in one pass.
    pub cut: Cut,
    /// Whether a segment takes several passes, and whether a pass can go past its end.
    pub loops: bool,
    pub masked: bool,
    /// Whether each pass starts the loads of the next. Where the axis is one pass, those of the next columns may start instead.
    pub is_pipelined: bool,
    pub is_preloaded: bool,
    /// Whether that comes before the pass's product, which takes more registers unless the operands are in shared memory.
    pub loads_before_product: bool,
    /// Whether the left operand is computed once, and stays in registers for all the columns.
    pub holds_left: bool,
    /// For each operand, how the warps that need it compute it between them, if they meet in shared memory.
    pub shares: [Option<Share>; 2],
    /// Whether each four warps multiply together, by instructions that read the right operand there.
    pub by_warpgroups: bool,
    /// The copies of that memory. With two, a pass needs one barrier.
    pub buffers: usize,
    /// The bytes of them all.
    pub shared_bytes: usize,
    /// Whether the matrix has one row and no tensor cores to take it, so that lanes pass on sums rather than operands.
    pub by_row: bool,
}

/// All that an order of additions depends on.
#[derive(Clone, Copy)]
pub(crate) struct Order {
    pub run: usize,
    /// A segment's length is a multiple of this.
    pub granule: usize,
    pub segments: usize,
    pub parts: usize,
}

impl Order {
    /// The length of the longest segment, in an axis of `len`.
    pub fn span(self, len: usize) -> usize {
        len.div_ceil(self.segments * self.parts).next_multiple_of(self.granule)
    }
}

/// Into how many pieces a fragment is cut along the inner axis's tiles, its lines' tiles, and their runs.
pub(crate) type Share = [usize; 3];

/// An access that moves the elements of a run together.
#[derive(Clone, Copy)]
pub(crate) struct Packed {
    /// Which of the region's two axes the run lies along.
    pub side: usize,
    /// How many neighbours use each element, as the nibbles of a word do.
    pub repeat: usize,
    /// The bytes of each access.
    pub width: usize,
}

/// A thread's elements along one of a region's axes.
#[derive(Clone)]
pub(crate) struct Side {
    pub dimensions: Range<usize>,
    pub cut: Cut,
    /// The elements from one tile to the next.
    pub step: usize,
    /// Set if every run lies wholly inside the axis or outside it, and crosses no dimension part way.
    pub nesting: Option<Nesting>,
}

/// A run covers so many of the fastest dimensions whole, which have so many points, and then moves along the next.
#[derive(Clone, Copy)]
pub(crate) struct Nesting {
    pub dimensions: usize,
    pub points: usize,
}

impl Nesting {
    fn of(extents: &[usize], run: usize) -> Option<Nesting> {
        let mut own = Nesting { dimensions: 0, points: 1 };
        for &extent in extents.iter().rev() {
            if !run.is_multiple_of(own.points * extent) {
                return extent.is_multiple_of(run / own.points).then_some(own);
            }
            own = Nesting { dimensions: own.dimensions + 1, points: own.points * extent };
        }
        (own.points == run).then_some(own)
    }
}

impl ProductSchedule {
    /// A thread's columns of the products at `depth`.
    pub fn columns(&self, depth: usize) -> Cut {
        depth.checked_sub(1).map_or(self.tiling.columns, |outer| self.contractions[outer].cut)
    }

    /// What a thread computes of `region`: its lines, and its runs.
    pub fn sides(&self, stage: &Stage, region: Region) -> [Side; 2] {
        let extents = stage.extents();
        let side = |(dimensions, is_bounded): (&Range<usize>, bool), cut: Cut, step| Side {
            nesting: Nesting::of(&extents[dimensions.clone()], cut.run).filter(|_| !is_bounded),
            dimensions: dimensions.clone(),
            cut,
            step,
        };
        let inner =
            |depth: usize| (&self.contractions[depth].dimensions, self.contractions[depth].length.is_some());
        let (rows, columns) = ((&self.dimensions[0], false), (&self.dimensions[1], false));
        let own_rows = Cut { tiles: 1, run: self.tiling.rows };
        let (depth, axis, lines, operand) = match region {
            Region::Left(depth) => (depth, rows, own_rows, 0),
            Region::Right(depth) => {
                let Cut { tiles, run } = self.columns(depth);
                (depth, depth.checked_sub(1).map_or(columns, inner), Cut { tiles, run: run / 2 }, 1)
            }
            Region::Result => {
                let cut = self.tiling.columns;
                return [side(rows, own_rows, 0), side(columns, cut, RUN_LANES * cut.run)];
            }
        };
        let Contraction { cut, shares, .. } = self.contractions[depth];
        let [along, tiles, run] = shares[operand].unwrap_or([1; 3]);
        [
            side(axis, Cut { tiles: lines.tiles / tiles, run: lines.run / run }, LINE_LANES * lines.run),
            side(inner(depth), Cut { tiles: cut.tiles / along, ..cut }, RUN_LANES * cut.run),
        ]
    }

    /// The steps that `region` is for.
    pub fn roots(&self, stage: &Stage, region: Region) -> Vec<StepId> {
        match region {
            Region::Left(depth) => vec![self.contractions[depth].left],
            Region::Right(depth) => self.contractions[depth].rights.clone(),
            Region::Result => {
                let is_used = |action: &Action| action.is_effect() || matches!(action, Action::Fold(..));
                stage
                    .steps
                    .keys()
                    .filter(|&id| stage.steps[id].per_item && is_used(&stage.steps[id].action))
                    .collect()
            }
        }
    }
}

/// The stages that others need.
pub(crate) fn needed_stages(plan: &Plan) -> BTreeSet<usize> {
    plan.stages.iter().flat_map(|stage| &stage.needs).copied().collect()
}

/// `roots` and all that they are computed from, in order. Products and folds are leaves, as are those that `is_leaf`.
pub(crate) fn cone(stage: &Stage, roots: &[StepId], is_leaf: impl Fn(StepId) -> bool) -> Vec<StepId> {
    let mut needed = ti_vec![false; stage.steps.len()];
    roots.iter().for_each(|&root| needed[root] = true);
    for (id, step) in stage.steps.iter_enumerated().rev() {
        if needed[id] && !is_leaf(id) && !matches!(step.action, Action::Product { .. } | Action::Part(..)) {
            step.action.operands().into_iter().for_each(|operand| needed[operand] = true);
        }
    }
    stage.steps.keys().filter(|&id| needed[id]).collect()
}
