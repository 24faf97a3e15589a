//! Which of a plan's repeated reads the GPU's cache serves.
//!
//! A byte is taken to be in the cache if fewer than [`CACHE_BYTES`] others have been touched since it was.

use gpu_fuse_core::plan::Stage;

use super::Schedule;
use super::traffic::{Traffic, Walk};

/// What an H100's L2 cache keeps of a stream. Its two halves duplicate some of their 50 MB.
pub(super) const CACHE_BYTES: u64 = 32 << 20;
/// About how many blocks run at once. They fetch a line once between them.
const RESIDENT_BLOCKS: usize = 1024;

/// How many times a load that ignores the dimensions `repeated` fetches its elements. `footprint(d)` is the bytes
/// that the whole stage touches in one step of dimension `d`.
pub(super) fn fetches(
    stage: &Stage,
    schedule: &Schedule,
    repeated: impl Iterator<Item = usize>,
    footprint: impl Fn(usize) -> u64,
) -> u64 {
    let extents = [&stage.rows[..], &stage.axis[..]].concat();
    let combines = stage.steps.iter().any(|step| step.action.monoid().is_some());
    // Blocks take rows in order, and the items too where there is one row. Columns are taken side by side instead.
    let ordered = match stage.rows.len() {
        // The blocks of a product that read the same part of its larger operand run together.
        _ if schedule.tiling.is_some() => 0,
        _ if combines && schedule.spacing > 1 && schedule.parts > 1 => 0,
        0 => extents.len(),
        rows => rows,
    };
    let at_once = (RESIDENT_BLOCKS * schedule.block_rows() / schedule.parts).max(1);
    let rounds = |dimension: usize| {
        let faster_rows: usize = stage.rows.iter().skip(dimension + 1).product();
        let together = if stage.rows.is_empty() { 1 } else { (at_once / faster_rows).max(1) };
        extents[dimension].div_ceil(together) as u64
    };
    let missing = repeated.filter(|&dimension| dimension < ordered && footprint(dimension) > CACHE_BYTES);
    missing.map(rounds).fold(1, u64::saturating_mul)
}

/// How many of `asked` bytes from anywhere in a `window` of bytes miss the cache, once that is full.
pub(super) fn scattered(asked: u64, window: u64) -> u64 {
    (asked as f64 * (1.0 - CACHE_BYTES as f64 / window.max(CACHE_BYTES) as f64)) as u64
}

/// Marks each read of what a recent walk has read or written. `walks` are in the order of their stages.
pub(super) fn mark_hits(walks: &mut [Walk]) {
    let stages: Vec<_> = walks.chunk_by(|a, b| a.stage == b.stage).map(<[Walk]>::len).collect();
    // The walks from `oldest` on are in the cache.
    let (mut oldest, mut start, mut held) = (0, 0, 0u64);
    for len in stages {
        let own = Traffic::of(&walks[start..start + len]).total();
        for later in start..start + len {
            let recent = &walks[oldest..if own <= CACHE_BYTES { later } else { start }];
            let same = recent.iter().filter(|earlier| earlier.buffer == walks[later].buffer);
            let known = same.map(|earlier| earlier.reach).reduce(|a, b| a.union(b));
            walks[later].cached =
                !walks[later].writes && known.is_some_and(|known| known.covers(walks[later].reach));
        }
        held = walks[start..start + len].iter().fold(held, |held, walk| held.saturating_add(walk.moved()));
        start += len;
        while held > CACHE_BYTES && oldest < start {
            held = held.saturating_sub(walks[oldest].moved());
            oldest += 1;
        }
        // Of a stage that overflows the cache, no walk is left whole.
        if own > CACHE_BYTES {
            (oldest, held) = (start, 0);
        }
    }
}
