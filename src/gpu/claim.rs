//! Readies storages for a piece of work on one stream, and passes their faults on to what it writes.

use std::sync::Arc;

use gpu_fuse_core::Result;

use crate::cuda::Stream;
use crate::cuda::fault::{self, Mark, Sources};
use crate::storage::{self, Access, Locks, Storage, Uses};

/// The stream that made `storage`, and in whose order its memory is released.
pub(super) fn home(storage: &Storage) -> &Arc<Stream> {
    storage.device.stream().expect("a call's arrays are on its GPU")
}

/// Storages that are locked and ready for work on one stream. They stay locked until that work is queued.
#[derive(Default)]
pub(super) struct Claim<'a> {
    pub locks: Locks<'a>,
    /// What could spoil the work's results.
    pub sources: Sources,
}

impl<'a> Claim<'a> {
    #[inline]
    pub fn take(&mut self, stream: &Stream, uses: &mut Uses<'a>) -> Result<()> {
        let queue = &stream.queue;
        storage::lock(uses, &mut self.locks, |storage, state| {
            state.history.is_readable_on(home(storage), queue)
        });
        for held in &mut self.locks {
            let (storage, access) = (held.storage, held.access);
            if let Some(state) = held.exclusive() {
                state.history.admit(home(storage), storage.range(), queue, access.writes())?;
            }
            if let Some(mark) = held.history.mark.as_ref().filter(|_| access != Access::Replace) {
                fault::inherit(&mut self.sources, mark);
            }
        }
        Ok(())
    }

    /// Marks what the work, which has now been queued, writes. It gives the mark for its fresh results.
    #[inline]
    pub fn queued(&mut self, stream: &Stream) -> Option<Mark> {
        let mark = stream.ledger.mark(std::mem::take(&mut self.sources));
        self.mark_written(mark.as_ref());
        mark
    }

    /// Marks and unlocks what the work, which has now been queued and has no fresh results, uses.
    pub fn release(mut self, stream: &Stream) -> Result<()> {
        let mark = self.queued(stream);
        drop(self);
        stream.pace(mark.as_ref())
    }

    #[inline]
    pub fn mark_written(&mut self, mark: Option<&Mark>) {
        for held in self.locks.iter_mut().filter(|held| held.access.writes()) {
            held.exclusive().into_iter().for_each(|state| state.history.mark = mark.cloned());
        }
    }
}

/// Marks a call's fresh results.
pub(super) fn mark_all(made: &[Arc<Storage>], mark: &Mark) {
    made.iter().for_each(|storage| storage.update(|state| state.history.mark = Some(mark.clone())));
}

/// Readies `storage` for work that someone else queues on `stream`.
pub(crate) fn hand_over(stream: &Stream, storage: &Storage) -> Result<()> {
    storage.update(|state| {
        state.history.admit(home(storage), storage.range(), &stream.queue, !storage.read_only)
    })
}
