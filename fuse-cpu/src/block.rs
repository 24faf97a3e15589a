//! Memory on the host, for arrays and temporaries. It is aligned to a cache line and never uninitialised.
//!
//! Touching fresh pages costs several times more than a memory-bound program, so large blocks ask
//! for huge pages, and the last few that were dropped are kept for reuse.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpu_fuse_core::plan::Buffer;
use gpu_fuse_core::{Error, ErrorKind, Result};
use memmap2::MmapMut;

use crate::PerProcess;

const SMALLEST_MAPPING: usize = 128 << 10;
const MOST_SPARE_BLOCKS: usize = 32;
const MOST_SPARE_BYTES: usize = 1 << 30;

/// The blocks that are kept for reuse, oldest first. A forked child starts with none, since another
/// thread may have held the lock.
fn spare() -> MutexGuard<'static, VecDeque<MmapMut>> {
    static SPARE: PerProcess<Mutex<VecDeque<MmapMut>>> = PerProcess::new(Mutex::default);
    SPARE.get().lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// Memory that stays where it is until it is dropped.
pub struct HostBlock {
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

    pub(crate) fn for_buffer(buffer: &Buffer) -> Result<HostBlock> {
        HostBlock::new(buffer.len.saturating_mul(buffer.dtype.size()), false)
    }

    /// Its first byte.
    pub fn address(&mut self) -> *mut u8 {
        self.bytes().as_mut_ptr()
    }

    /// Its first `len` elements.
    pub(crate) fn elements<T: bytemuck::Pod>(&mut self, len: usize) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.bytes()[..len * size_of::<T>()])
    }

    fn bytes(&mut self) -> &mut [u8] {
        self.mapping.as_deref_mut().unwrap_or(bytemuck::cast_slice_mut(&mut self.lines))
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

/// The error of an allocation of `bytes` that failed.
pub fn exhausted(bytes: usize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("the host is out of memory: cannot allocate {bytes} bytes"))
        .with_help("drop arrays that are no longer needed, or work on a part of the data at a time")
}

/// The size of the blocks that are kept for reuse.
pub fn pooled_bytes() -> usize {
    total(&spare())
}

/// Gives those blocks back to the system.
pub fn release() {
    spare().clear();
}
