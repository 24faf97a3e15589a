//! Copies to, from and between storages on a GPU, in order with their other users.

use std::sync::Arc;

use gpu_fuse_core::Result;
use smallvec::smallvec;

use super::claim::{Claim, home};
use crate::cuda::Stream;
use crate::storage::{Access, Storage};

/// Copies `from` over the bytes of `storage` from `offset` on.
pub(crate) fn upload(stream: &Stream, storage: &Arc<Storage>, offset: usize, from: &[u8]) -> Result<()> {
    assert!(offset + from.len() <= storage.bytes && !storage.read_only);
    stream.queue.forbid_capture("upload")?;
    let mut claim = Claim::default();
    claim.take(stream, &mut smallvec![(storage, storage.written(from.len()))])?;
    stream.send(storage.address + offset, from)?;
    claim.release(stream)
}

/// Copies the bytes of `storage` from `offset` on into `to`. A fault in the work that made them is the `Err`.
pub(crate) fn download(stream: &Stream, storage: &Arc<Storage>, offset: usize, to: &mut [u8]) -> Result<()> {
    assert!(offset + to.len() <= storage.bytes);
    stream.queue.forbid_capture("read an array")?;
    {
        let history = &storage.state().history;
        history.scalar_use.iter().for_each(|scalar_use| scalar_use.note_read());
        if let Some(word) = &history.on_host {
            home(storage).settle()?;
            // SAFETY: the word stands for the storage, its kernel has finished, and the lock keeps it.
            to.copy_from_slice(unsafe { std::slice::from_raw_parts((word.address + offset) as _, to.len()) });
            return history.mark.as_ref().map_or(Ok(()), |mark| mark.check());
        }
    }
    let mut claim = Claim::default();
    claim.take(stream, &mut smallvec![(storage, Access::Read)])?;
    stream.ledger.settle_after(|| stream.fetch(storage.address + offset, to))?;
    claim.locks[0].history.mark.as_ref().map_or(Ok(()), |mark| mark.check())
}

/// Copies `bytes` between two places that do not overlap, each a storage and an offset.
pub(crate) fn copy(
    stream: &Stream,
    (to, to_offset): (&Arc<Storage>, usize),
    (from, from_offset): (&Arc<Storage>, usize),
    bytes: usize,
) -> Result<()> {
    let mut claim = Claim::default();
    claim.take(stream, &mut smallvec![(to, to.written(bytes)), (from, Access::Read)])?;
    stream.copy(to.address + to_offset, from.address + from_offset, bytes)?;
    claim.release(stream)
}
