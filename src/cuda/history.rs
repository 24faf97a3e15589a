//! Which streams have used a storage, so that the next can be put after them.
//!
//! A reader follows the last writer, once. A writer follows the last writer and every reader since.
//! A storage that stays on one stream, or is only read, therefore costs no driver call.

use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::sys;
use gpu_fuse_core::Result;

use super::Stream;
use super::driver::Status;
use super::fault::Mark;
use super::pinned::Word;
use super::queue::Queue;
use super::scalar_use::ScalarUse;

#[derive(Default)]
pub(crate) struct History {
    /// `None` for the storage's own stream.
    writer: Option<Arc<Queue>>,
    readers: Vec<Arc<Queue>>,
    pub mark: Option<Mark>,
    /// Where a scalar result is, if its kernel wrote it to the host and not to the storage's memory.
    pub on_host: Option<Word>,
    /// For a scalar result, how those of its program have been used.
    pub scalar_use: Option<&'static ScalarUse>,
}

impl History {
    /// Whether only the storage's own stream has a claim on it, and no fault hangs over it.
    #[inline]
    pub fn is_blank(&self) -> bool {
        self.writer.is_none() && self.readers.is_empty() && self.mark.is_none() && self.on_host.is_none()
    }

    #[inline]
    fn writer<'a>(&'a self, home: &'a Stream) -> &'a Arc<Queue> {
        self.writer.as_ref().unwrap_or(&home.queue)
    }

    /// Whether work queued on `queue` now may read the storage.
    #[inline]
    pub fn is_readable_on(&self, home: &Stream, queue: &Arc<Queue>) -> bool {
        self.on_host.is_none()
            && (Arc::ptr_eq(self.writer(home), queue)
                || self.readers.iter().any(|reader| Arc::ptr_eq(reader, queue)))
    }

    /// Orders `queue` after the earlier users, and notes it as the latest. `memory` is the storage's.
    #[inline]
    pub fn admit(
        &mut self,
        home: &Stream,
        memory: Range<usize>,
        queue: &Arc<Queue>,
        writes: bool,
    ) -> Result<()> {
        if self.on_host.is_some() {
            self.move_to_gpu(home, memory)?;
        }
        let is_readable = self.is_readable_on(home, queue);
        // The writer's stream may have read it since, and is not listed among the readers.
        if writes || !is_readable {
            queue.follow(self.writer(home))?;
        }
        if writes {
            self.readers.iter().try_for_each(|reader| queue.follow(reader))?;
            self.readers.clear();
            self.writer = (!Arc::ptr_eq(queue, &home.queue)).then(|| queue.clone());
        } else if !is_readable {
            self.readers.retain(|reader| !reader.is_retired());
            self.readers.push(queue.clone());
        }
        Ok(())
    }

    #[cold]
    fn move_to_gpu(&mut self, home: &Stream, memory: Range<usize>) -> Result<()> {
        let Some(word) = &self.on_host else { return Ok(()) };
        let _current = home.gpu().bind()?;
        home.counts.copies.add(1);
        // SAFETY: both hold `memory.len()` bytes, and both are reused only by later work on this stream.
        unsafe {
            sys::cuMemcpyHtoDAsync_v2(memory.start as _, word.address as _, memory.len(), home.queue.raw())
        }
        .or("copy a scalar from the host")?;
        home.spare_words.lock().extend(self.on_host.take());
        self.scalar_use.iter().for_each(|scalar_use| scalar_use.note_used_on_gpu());
        Ok(())
    }

    /// Orders the storage's own stream after every user, so that its memory can be released there.
    #[inline]
    pub fn close(&mut self, home: &Stream) -> Result<()> {
        if let Some(word) = self.on_host.take() {
            home.spare_words.lock().push(word);
        }
        self.writer.iter().chain(&self.readers).try_for_each(|user| home.queue.follow(user))
    }

    pub fn wait_for_users(&self) -> Result<()> {
        self.writer.iter().chain(&self.readers).try_for_each(|user| user.finish())
    }

    pub fn forget_fault(&mut self) {
        self.mark = None;
    }
}
