//! A stream: a queue, and all that is used only in that queue's order.

use std::any::Any;
use std::sync::{Arc, Weak};

use cudarc::driver::sys;
use gpu_fuse_codegen::{Compiled, STATUS_RUNS};
use gpu_fuse_core::Result;
use parking_lot::{Mutex, MutexGuard};

use super::Gpu;
use super::driver::Status;
use super::fault::{Ledger, Mark};
use super::pinned::Word;
use super::pool::{Pool, Span};
use super::queue::Queue;
use crate::stats::{Counts, Stats};

pub(crate) struct Stream {
    pub queue: Arc<Queue>,
    /// Whether it is the one that `Device::cuda` gives.
    pub is_default: bool,
    pub counts: Counts,
    pub resources: Mutex<Resources>,
    pub ledger: Ledger,
    /// Words of host memory that held scalar results. Queued work may still write them.
    pub spare_words: Mutex<Vec<Word>>,
    /// What calls on this stream have added to the user's latest capture of it.
    pub joined: Mutex<Option<Weak<dyn Any + Send + Sync>>>,
}

/// The memory that calls on a stream share. It stays locked while the call's kernels are queued.
#[derive(Default)]
pub(crate) struct Resources {
    pub pool: Pool,
    /// The kernels' counters and status memory.
    pub counters: Option<Span>,
    /// What `launches` will be when the status memory must be zeroed again.
    status_expires: u64,
    /// The launches that `Stream::counts` leaves out, which need no atomic addition here.
    pub launches: u64,
}

pub(crate) type ResourcesGuard<'a> = MutexGuard<'a, Resources>;

impl Stream {
    pub fn new(queue: Queue, is_default: bool) -> Arc<Stream> {
        Arc::new(Stream {
            queue: Arc::new(queue),
            is_default,
            counts: Counts::default(),
            resources: Mutex::default(),
            ledger: Ledger::default(),
            spare_words: Mutex::default(),
            joined: Mutex::default(),
        })
    }

    #[inline]
    pub fn gpu(&self) -> &'static Gpu {
        self.queue.gpu
    }

    /// Keeps the list of unsettled watches short. Call it with no lock held, after work that got `mark`.
    #[inline]
    pub fn pace(&self, mark: Option<&Mark>) -> Result<()> {
        if mark.is_some() && self.ledger.is_full() { self.settle() } else { Ok(()) }
    }

    /// Waits for the work so far, and finds out which of it had faults.
    pub fn settle(&self) -> Result<()> {
        self.ledger.settle_after(|| self.queue.finish())
    }

    pub fn synchronize(&self) -> Result<()> {
        self.settle()?;
        self.gpu().sweep();
        self.ledger.report()
    }

    /// Drops `owner` once the work so far is done.
    #[cfg(feature = "dlpack")]
    pub fn drop_when_idle(&self, owner: impl Send + 'static) {
        let queue = self.queue.clone();
        self.gpu().now_or_later(move || {
            let _kept = &owner;
            queue.finish()
        });
    }

    pub fn zero(&self, address: usize, bytes: usize) -> Result<()> {
        self.queue.forbid_capture("make an array of zeros")?;
        self.zero_on(&self.queue, address, bytes)
    }

    pub fn zero_on(&self, queue: &Queue, address: usize, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let _current = self.gpu().bind()?;
        self.counts.memsets.add(1);
        // SAFETY: callers pass memory that they have just allocated.
        unsafe { sys::cuMemsetD8Async(address as _, 0, bytes, queue.raw()) }.or("fill memory with zeros")
    }

    /// Gives the resources at least `bytes` of zeroed counters. If they have too few, they are unlocked for a while.
    #[inline]
    pub fn provide_counters(&self, resources: &mut ResourcesGuard<'_>, bytes: usize) -> Result<()> {
        let usable = resources.counters.as_ref().filter(|_| resources.launches < resources.status_expires);
        if usable.map_or(0, |span| span.bytes) >= bytes {
            return Ok(());
        }
        let span = self.take_locked(resources, bytes)?;
        let zeroed = self.zero_on(&self.queue, span.address, span.bytes);
        let spare = if zeroed.is_ok() { resources.counters.replace(span) } else { Some(span) };
        if zeroed.is_ok() {
            resources.status_expires = resources.launches + STATUS_RUNS;
        }
        spare.into_iter().for_each(|span| _ = resources.pool.give(self.gpu(), span));
        zeroed
    }

    /// Returns once no call that had locked the resources before is still queueing its kernels.
    pub fn await_calls(&self) {
        drop(self.resources.lock());
    }

    pub fn stats(&self) -> Stats {
        let (gpu, counts) = (self.gpu(), self.counts.snapshot());
        let launches = counts.launches + self.resources.lock().launches;
        Stats {
            launches,
            held_bytes: gpu.memory.held.get(),
            pooled_bytes: gpu.streams().iter().map(|stream| stream.resources.lock().pool.bytes as u64).sum(),
            kernels: gpu.modules.len() as u64,
            ..counts
        }
    }
}

/// The memory that a stream or graph zeroes for `compiled`. Its first half is counters, and its second status memory.
pub(crate) fn counter_size(compiled: &Compiled) -> usize {
    /// Enough for most programs, so that a stream fills its counters once.
    const LEAST: usize = 16 << 10;
    let bytes = compiled.counter_bytes.max(compiled.status_bytes);
    if bytes == 0 { 0 } else { 2 * bytes.next_power_of_two().max(LEAST) }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let (gpu, queue) = (self.gpu(), self.queue.clone());
        let mut spans = self.resources.get_mut().pool.drain(gpu);
        spans.extend(self.resources.get_mut().counters.take());
        let (ledger, mut words) =
            (std::mem::take(&mut self.ledger), std::mem::take(self.spare_words.get_mut()));
        gpu.now_or_later(move || {
            ledger.settle_after(|| queue.finish())?;
            queue.retire();
            words.clear();
            gpu.free(std::mem::take(&mut spans));
            Ok(())
        });
    }
}
