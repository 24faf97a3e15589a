//! GPU memory, pooled by stream.
//!
//! Memory goes back to the pool of the stream that took it, while work on it may still be queued
//! there. Only later work on that stream can get it, so reuse needs no event and no driver call.
//! Sizes are rounded up by at most an eighth, so that similar requests share a list.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudarc::driver::sys;
use gpu_fuse_core::{Error, ErrorKind, Result};

use super::driver::Status;
use super::stream::ResourcesGuard;
use super::{Gpu, Stream};
use crate::stats::Count;

/// The driver's own granularity.
const SMALLEST: usize = 512;
const CLASSES_PER_DOUBLING: usize = 8;

/// The class of a request, and the size of that class.
#[inline]
pub(crate) fn class_of(bytes: usize) -> (usize, usize) {
    let units = bytes.div_ceil(SMALLEST).max(1);
    let shift = (units.ilog2()).saturating_sub(CLASSES_PER_DOUBLING.ilog2());
    let steps = units.div_ceil(1 << shift);
    (shift as usize * CLASSES_PER_DOUBLING + steps, (steps << shift).saturating_mul(SMALLEST))
}

/// The memory that a request takes.
pub(crate) fn allocation_size(bytes: usize) -> usize {
    class_of(bytes).1
}

/// One allocation of the driver's.
pub(crate) struct Span {
    pub address: usize,
    pub bytes: usize,
}

impl Span {
    pub fn range(&self) -> std::ops::Range<usize> {
        self.address..self.address + self.bytes
    }
}

/// A GPU's totals, in bytes.
pub(crate) struct Memory {
    pub held: Count,
    /// The sum of the pools' credits.
    credit: Count,
    limit: AtomicUsize,
}

impl Memory {
    pub fn new(limit: usize) -> Memory {
        Memory { held: Count::default(), credit: Count::default(), limit: limit.into() }
    }
}

/// A stream's free spans.
#[derive(Default)]
pub(crate) struct Pool {
    classes: Vec<Vec<Span>>,
    pub bytes: usize,
    /// At least `bytes`. The GPU's limit is checked against credits, which steady reuse does not change.
    credit: usize,
}

impl Pool {
    #[inline]
    fn take(&mut self, bytes: usize) -> Option<Span> {
        // A span that was allocated when memory was short is smaller than its class.
        let span = self.classes.get_mut(class_of(bytes).0)?.pop_if(|span| span.bytes >= bytes)?;
        self.bytes -= span.bytes;
        Some(span)
    }

    /// Adds `span`. True if the caller is to call [`Gpu::enforce_pool_limit`], once it has unlocked the pool.
    #[inline]
    pub fn give(&mut self, gpu: &Gpu, span: Span) -> bool {
        let class = class_of(span.bytes).0;
        if self.classes.len() <= class {
            self.classes.resize_with(class + 1, Vec::new);
        }
        self.bytes += span.bytes;
        self.classes[class].push(span);
        self.bytes > self.credit && {
            let more = self.bytes - std::mem::replace(&mut self.credit, self.bytes);
            gpu.memory.credit.add(more) > gpu.memory.limit.load(Relaxed) as u64
        }
    }

    fn return_spare_credit(&mut self, gpu: &Gpu) {
        gpu.memory.credit.subtract(std::mem::replace(&mut self.credit, self.bytes) - self.bytes);
    }

    pub fn drain(&mut self, gpu: &Gpu) -> Vec<Span> {
        self.bytes = 0;
        self.return_spare_credit(gpu);
        std::mem::take(&mut self.classes).into_iter().flatten().collect()
    }
}

impl Stream {
    pub fn take(&self, bytes: usize) -> Result<Span> {
        self.take_locked(&mut self.resources.lock(), bytes)
    }

    /// Where the pool has nothing, the resources are unlocked for a while.
    #[inline]
    pub fn take_locked(&self, resources: &mut ResourcesGuard<'_>, bytes: usize) -> Result<Span> {
        match resources.pool.take(bytes) {
            Some(span) => Ok(span),
            None => ResourcesGuard::unlocked(resources, || self.allocate(bytes)),
        }
    }

    #[inline]
    pub fn give(&self, span: Span) {
        let is_over = self.resources.lock().pool.give(self.gpu(), span);
        if is_over {
            self.gpu().enforce_pool_limit();
        }
    }

    /// Memory that no queued work uses.
    #[cold]
    pub fn allocate(&self, bytes: usize) -> Result<Span> {
        let gpu = self.gpu();
        let _entered = gpu.enter()?;
        self.counts.allocations.add(1);
        let attempt = |bytes: usize| {
            let mut address = 0;
            // SAFETY: the context is current.
            unsafe { sys::cuMemAlloc_v2(&mut address, bytes) }.or("allocate memory")?;
            gpu.memory.held.add(bytes);
            Ok(Span { address: address as usize, bytes })
        };
        let is_full =
            |result: &Result<Span>| result.as_ref().is_err_and(|e| e.kind() == ErrorKind::OutOfMemory);
        if bytes <= gpu.info.memory {
            let rounded = attempt(allocation_size(bytes));
            if !is_full(&rounded) {
                return rounded;
            }
            gpu.empty_pools();
            let exact = attempt(bytes.max(1).next_multiple_of(SMALLEST));
            if !is_full(&exact) {
                return exact;
            }
        }
        let (name, free, total) = (&gpu.info.name, gpu.free_memory()?, gpu.info.memory);
        let message =
            format!("{name} is out of memory: {bytes} bytes were asked for, and {free} of {total} are free");
        Err(Error::new(ErrorKind::OutOfMemory, message)
            .with_help("drop arrays that are no longer needed, or stream host data with `Program::stream`"))
    }
}

impl Gpu {
    /// Frees spans that no queued work uses.
    pub fn free(&self, spans: Vec<Span>) {
        let Ok(_entered) = self.enter() else { return };
        for span in spans {
            // SAFETY: the span is ours alone, and idle.
            unsafe { sys::cuMemFree_v2(span.address as _) };
            self.memory.held.subtract(span.bytes);
        }
    }

    /// Frees every stream's pool, other than that of a stream which the user is capturing.
    #[cold]
    pub fn empty_pools(&self) {
        for stream in self.streams() {
            let spans = stream.resources.lock().pool.drain(self);
            if spans.is_empty() || stream.queue.finish().is_ok() {
                self.free(spans);
            } else {
                spans.into_iter().for_each(|span| _ = stream.resources.lock().pool.give(self, span));
            }
        }
    }

    #[cold]
    pub fn enforce_pool_limit(&self) {
        self.streams().iter().for_each(|stream| stream.resources.lock().pool.return_spare_credit(self));
        if self.memory.credit.get() > self.memory.limit.load(Relaxed) as u64 {
            self.empty_pools();
        }
    }

    pub fn set_pool_limit(&self, bytes: usize) {
        self.memory.limit.store(bytes, Relaxed);
        self.enforce_pool_limit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_holds_its_requests_and_wastes_at_most_an_eighth() {
        let sizes =
            (0..100_000).chain((17..62).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]));
        let mut last = class_of(0);
        for bytes in sizes {
            let (class, size) = class_of(bytes);
            assert!(bytes <= size && size <= bytes + bytes / 8 + 2 * SMALLEST, "{bytes} gets {size}");
            assert_eq!(class_of(size), (class, size));
            assert_eq!(class.cmp(&last.0), size.cmp(&last.1));
            last = (class, size);
        }
    }
}
