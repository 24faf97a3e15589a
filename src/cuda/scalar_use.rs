//! Scalar results that a kernel writes straight to the host.

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use super::pinned::Word;
use super::{History, Stream};

/// How a program's scalar results have been used so far. If the last was read on the host, the next is
/// written there by its kernel, which saves a copy. Once such a result has been needed on the GPU
/// after all, the rest stay there.
pub(crate) struct ScalarUse(AtomicU8);

impl ScalarUse {
    const UNREAD: u8 = 0;
    const READ: u8 = 1;
    const USED_ON_GPU: u8 = 2;

    /// An entry of a fixed table, so that results need not count references to it. Entries are reused in
    /// turn: two programs that share one may place a result badly, which costs a copy and nothing more.
    pub fn new() -> &'static ScalarUse {
        static TABLE: [ScalarUse; 1 << 14] = [const { ScalarUse(AtomicU8::new(ScalarUse::UNREAD)) }; _];
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let scalar_use = &TABLE[NEXT.fetch_add(1, Relaxed) % TABLE.len()];
        scalar_use.0.store(ScalarUse::UNREAD, Relaxed);
        scalar_use
    }

    pub fn note_read(&self) {
        let _ = self.0.compare_exchange(ScalarUse::UNREAD, ScalarUse::READ, Relaxed, Relaxed);
    }

    pub fn note_used_on_gpu(&self) {
        self.0.store(ScalarUse::USED_ON_GPU, Relaxed);
    }

    /// Whether the next result goes to the host.
    #[inline]
    fn take(&self) -> bool {
        self.0.load(Relaxed) == ScalarUse::READ
            && self.0.compare_exchange(ScalarUse::READ, ScalarUse::UNREAD, Relaxed, Relaxed).is_ok()
    }
}

/// The address in host memory for a scalar result, if it is to go there.
#[inline]
pub(crate) fn place_scalar(
    stream: &Stream,
    history: &mut History,
    scalar_use: &'static ScalarUse,
) -> Option<usize> {
    history.scalar_use = Some(scalar_use);
    // Moving it to the GPU later would need a copy on this stream, which might be inside a capture by then.
    if !scalar_use.take() || stream.queue.may_be_captured() {
        return None;
    }
    let spare = stream.spare_words.lock().pop();
    history.on_host = spare.or_else(|| Word::new(stream.gpu()).ok());
    Some(history.on_host.as_ref()?.address)
}
