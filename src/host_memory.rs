//! Memory on the host, and copies within it. It is aligned to a cache line and never uninitialised.
//!
//! Touching fresh pages costs several times more than a memory-bound program, so large blocks ask
//! for huge pages, and the last few that were dropped are kept for reuse.

use std::collections::VecDeque;

use gpu_fuse_core::{Error, ErrorKind, Result};
use gpu_fuse_cpu::PerProcess;
use memmap2::MmapMut;
use parking_lot::{Mutex, MutexGuard};

const SMALLEST_MAPPING: usize = 128 << 10;
const MOST_SPARE_BLOCKS: usize = 32;
const MOST_SPARE_BYTES: usize = 1 << 30;
/// What one thread copies at a time.
const PIECE: usize = 256 << 10;

/// The blocks that are kept for reuse, oldest first. A forked child starts with none, since another
/// thread may have held the lock.
fn spare() -> MutexGuard<'static, VecDeque<MmapMut>> {
    static SPARE: PerProcess<Mutex<VecDeque<MmapMut>>> = PerProcess::new(Mutex::default);
    SPARE.get().lock()
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[allow(dead_code)] [u8; 64]);

pub(crate) struct HostBlock {
    lines: Vec<Line>,
    mapping: Option<MmapMut>,
}

impl HostBlock {
    /// At least `bytes` bytes: zeros if `zeroed`, otherwise perhaps an earlier array's.
    pub fn new(bytes: usize, zeroed: bool) -> Result<HostBlock> {
        if bytes < SMALLEST_MAPPING {
            return Ok(HostBlock { lines: vec![Line([0; 64]); bytes.div_ceil(64)], mapping: None });
        }
        let reuse = || {
            let mut spare = spare();
            let found = spare.iter().rposition(|block| (bytes..=bytes + bytes / 4).contains(&block.len()))?;
            spare.remove(found)
        };
        let mapping = match (!zeroed).then(reuse).flatten() {
            Some(mapping) => mapping,
            None => map(bytes).or_else(|_| {
                release();
                map(bytes)
            })?,
        };
        Ok(HostBlock { lines: Vec::new(), mapping: Some(mapping) })
    }

    pub fn address(&mut self) -> usize {
        match &mut self.mapping {
            Some(mapping) => mapping.as_mut_ptr() as usize,
            None => self.lines.as_mut_ptr() as usize,
        }
    }
}

impl Drop for HostBlock {
    fn drop(&mut self) {
        let Some(mapping) = self.mapping.take().filter(|block| block.len() <= MOST_SPARE_BYTES) else {
            return;
        };
        let mut spare = spare();
        spare.push_back(mapping);
        while spare.len() > MOST_SPARE_BLOCKS || total(&spare) > MOST_SPARE_BYTES {
            spare.pop_front();
        }
    }
}

fn total(blocks: &VecDeque<MmapMut>) -> usize {
    blocks.iter().map(|block| block.len()).sum()
}

fn map(bytes: usize) -> Result<MmapMut> {
    let mapping = MmapMut::map_anon(bytes).map_err(|_| exhausted(bytes))?;
    // Only a hint: a kernel without huge pages refuses it.
    #[cfg(target_os = "linux")]
    let _ = mapping.advise(memmap2::Advice::HugePage);
    Ok(mapping)
}

/// A vector of `len` zeros, or an error where there is no room for it.
pub(crate) fn zeroed_vec<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| exhausted(len.saturating_mul(size_of::<T>())))
}

fn exhausted(bytes: usize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("the host is out of memory: cannot allocate {bytes} bytes"))
        .with_help("drop arrays that are no longer needed, or work on a part of the data at a time")
}

pub(crate) fn pooled_bytes() -> usize {
    total(&spare())
}

pub(crate) fn release() {
    spare().clear();
}

/// `copy_from_slice`, shared among the CPU device's threads where it is large.
pub(crate) fn copy(to: &mut [u8], from: &[u8]) {
    if from.len() < 4 * PIECE {
        return to.copy_from_slice(from);
    }
    let pieces: Vec<_> = to.chunks_mut(PIECE).map(Mutex::new).zip(from.chunks(PIECE)).collect();
    gpu_fuse_cpu::parallel_for(pieces.len(), &|number| {
        let (to, from) = &pieces[number];
        to.lock().copy_from_slice(from);
    });
}
