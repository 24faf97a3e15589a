//! Every tuned figure. They were chosen by timing `benches/*.toml` on an H100.

use std::ops::RangeInclusive;

pub use gpu_fuse_core::plan::{LONGEST_BLOCK_ROW, LONGEST_HELD_ROW};

/// The threads of a block, unless a team needs more or the stage is small.
pub const THREADS: usize = 256;
/// Enough blocks to fill a large GPU about once.
pub const FULL_GRID: usize = 1024;
/// Up to this many points, a stage's time is latency, so each thread does as little as it can.
pub const SMALL: usize = 1 << 15;
/// From this many points on, it is bandwidth, so each thread keeps several loads in flight.
pub const LARGE: usize = 1 << 22;

/// The unrolled instructions of a tile, which compile time follows.
pub const TILE_WORK: usize = 640;
/// Up to this many instructions an item, work leaves a stage bound by memory and needs few registers.
pub const LIGHT_WORK: usize = 32;
/// Up to this size, a state is cheap to hold, combine and pass between lanes.
pub const SMALL_STATE_BYTES: usize = 8;
/// The registers that a tile's loads may fill.
pub const TILE_REGISTERS: usize = 32;
/// The static shared memory that a block may have, less what the kernel itself needs.
pub const SHARED_BYTES: usize = (48 << 10) - 1024;
/// The shared memory that one exchange among a block's warps takes by choice, and at most.
pub const EXCHANGE_BYTES: usize = 6 << 10;
pub const MOST_EXCHANGE_BYTES: usize = 22 << 10;
/// The most blocks of a stage whose blocks each take a ticket, and of one whose blocks each flush a tally.
pub const MOST_TICKETS: usize = 32 * FULL_GRID;
pub const MOST_TALLIES: usize = 4 * FULL_GRID;
/// The most blocks of a kernel with a crew. They should all run at once.
pub const MOST_CREW: usize = 4 * ONE_WAVE;
/// Items of up to this many bytes arrive faster than shared memory can count them, unless each lane has a copy of
/// the counts in its own bank. A copy must get enough additions to pay for its flush.
pub const NARROW_ITEM_BYTES: usize = 2;
pub const TALLY_COPIES: usize = 32;
pub const ADDITIONS_PER_COPY: usize = 4;
/// The threads of a block that flushes a tally, or that has a small stage's only row to itself.
pub const WIDE_THREADS: usize = 512;
/// About a block for each multiprocessor. Blocks that send mail should be no more, until they have much to do.
pub const ONE_WAVE: usize = FULL_GRID / 8;
/// The registers of a multiprocessor, and those that a thread needs beside its items: for plain work, and for any other.
pub const REGISTERS: usize = 1 << 16;
pub const SPARE_REGISTERS: [usize; 2] = [16, 38];
/// Up to this stride, the first-level cache makes a vector gathered piecemeal as quick as a whole one.
pub const NEAR_STRIDE: i64 = 4;

/// The bytes of its widest stream that a thread of a map loads at once: for a medium stage, a large
/// one, and one whose blocks are costly.
pub const MAP_BYTES: [usize; 3] = [16, 32, 64];
/// From this many points, a medium map that follows another stage takes so many items a thread, to suit a crew.
pub const CREW_MAP: (usize, usize) = (1 << 20, 32);
/// The lanes of a transposing map that loads as things lie, and their spacing.
pub const TRANSPOSE_LANES: usize = 16;
pub const TRANSPOSE_SPACING: usize = 4;
/// The items, and at most the rows, of a patch that goes through shared memory.
pub const STAGED_SIDE: usize = 64;

/// The runs that a patch covers, and that it may cover of a large array that meets its transpose.
pub const PATCH_RUNS: [usize; 2] = [8, 32];
/// The bytes that a thread of a stencil takes together, and in a medium and a large stage.
pub const STENCIL_VECTOR_BYTES: usize = 8;
pub const STENCIL_BYTES: [usize; 2] = [16, 64];
/// The most accesses that such a thread makes.
pub const STENCIL_LOADS: usize = 48;
/// From this many accesses an item, it goes down the runs instead. Above so many points, it then takes so many items.
pub const FEWEST_DOWN_STREAMS: usize = 6;
pub const DOWN_ITEMS: [(usize, usize); 3] = [(SMALL, 4), (LARGE / 8, 8), (LARGE, 16)];
/// The lanes side by side of such a patch, to be tried in turn.
pub const DOWN_LANES: [usize; 3] = [128, 64, 32];
/// Where a stencil reaches across planes, a thread instead takes one vector of this many.
pub const STENCIL_PLANES: [usize; 2] = [2, 4];

/// Up to this length a row folds as one balanced tree, however it is spread over threads.
pub const SHORT_ROW: usize = 16;
/// A row gets a lane for about this many items, but no fewer lanes than fill some sectors at a time.
pub const ITEMS_PER_LANE: usize = 24;
pub const FEWEST_LANES: usize = 16;
/// Rows of single elements: the lengths that get half those lanes if they are only read, and that fill each lane if held.
pub const FEW_LANES_ROWS: RangeInclusive<usize> = SHORT_ROW + 1..=96;
pub const FULL_LANES_ROWS: RangeInclusive<usize> = 1025..=LONGEST_BLOCK_ROW;
/// A thread takes more short rows until it has this many items.
pub const ITEMS_PER_THREAD: usize = 16;
/// The largest team that holds a row in registers, and the items that each lane then holds.
pub const MOST_LANES: usize = LONGEST_BLOCK_ROW / MOST_HELD_ITEMS;
pub const MOST_HELD_ITEMS: usize = 32;
/// The longest row that a warp holds.
pub const LONGEST_WARP_ROW: usize = 512;
/// A cluster's blocks are small, so that a multiprocessor has several to turn to while one waits for its peers.
pub const CLUSTER_LANES: usize = 128;
pub const CLUSTER_ITEMS: usize = 64;
/// The threads of a block whose teams hold their rows, unless one team needs more.
pub const HOLDING_THREADS: usize = 128;
/// From this length on, a row that is only read takes whole vectors even if they do not divide it.
pub const SHORTEST_RAGGED_ROW: usize = 256;
/// The least part of a row: of one of which there are often many, and of a longer one.
pub const SHORTEST_PART: [usize; 2] = [16384, 4096];
/// The most parts of a row: their states must stay small, and quick for one block to fold.
pub const MOST_PARTS: usize = 8192;
/// From this many tiles to a part, a tail that goes a round at a time costs less than tests in every tile.
pub const TILES_BEFORE_TAIL: usize = 4;
/// The words of mail that a lane of a finisher asks for at once: as a rule, and among many one-word states.
pub const GATHERED_WORDS: [usize; 2] = [4, 16];
/// The most that a thread adds in turn, which bounds rounding error. A row gets more than `FULL_GRID` parts first.
pub const LONGEST_CHAIN: usize = 64;
/// How many rows ahead a team that walks down a group asks the cache for.
pub const GROUP_PREFETCH: usize = 1;

/// The threads side by side across columns: enough for a sector of single elements, or a line of vectors.
pub const COLUMN_SPACING: usize = 8;
/// The bytes of a cache line, and of the units in which it is read and written.
pub const LINE_BYTES: usize = 128;
pub const SECTOR_BYTES: usize = 32;
/// The items that a thread of a strip takes together, and the shortest columns that a fold takes in strips.
pub const STRIP_VECTOR: usize = 8;
pub const SHORTEST_STRIP: usize = 256;
/// Up to so many folded strips count as few, and a thread then loads so many vectors at once.
pub const FEW_STRIPS: [(usize, usize); 2] = [(4, 4), (32, 2)];
/// The most lanes that a scanned strip has, rather than look back.
pub const MOST_STRIP_LANES: usize = 8;
/// The blocks that a fold down columns aims for, in a medium and a large stage.
pub const COLUMN_BLOCKS: [usize; 2] = [ONE_WAVE, FULL_GRID / 2];

/// The items that a thread of a long scan takes: while its tiles are one wave, in a medium stage, and in a
/// large one. A look-back costs microseconds, so a large one fills the registers.
pub const SCAN_ITEMS: [usize; 3] = [16, 32, 64];
/// The blocks that a multiprocessor holds of a large scan of 64-bit items.
pub const WIDE_SCAN_BLOCKS: usize = 3;
/// The words of mail that a lane reads at each level of a look-back: if a warp must take them in order, and if not.
pub const LOOK_BACK_WORDS: [usize; 2] = [4, 8];
/// How far ahead a large scan asks the cache for its input, so that its tiles need not wait for memory.
pub const SCAN_PREFETCH_BYTES: usize = 8 << 20;

/// Up to this length a fold over pairs is one balanced tree, as it is where the planner unrolls a short one.
pub const SHORT_PAIRWISE_ROW: usize = 128;
/// From this length on, it takes its items four at a time.
pub const SHORTEST_WIDE_PAIR_ROW: usize = 2048;
/// The threads that a fold over pairs keeps busy before each takes several rows, and the most rows that it takes.
pub const PAIR_THREADS: usize = 1 << 17;
pub const MOST_PAIR_ROWS: usize = 8;
/// The same threads where each pair runs a loop, and the bytes of the states that each of them then takes through it.
pub const LOOPING_THREADS: usize = 1 << 15;
pub const LOOP_BYTES: usize = 64;
/// The rows and the items that such a thread takes, and the rows that a warp's threads have side by side.
pub const LOOP_SIDE: usize = 4;
