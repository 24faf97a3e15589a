//! Copies to, from and within a GPU.
//!
//! Ordinary host memory goes through a ring of pinned buffers: several threads fill or empty one
//! while the link carries another. When a transfer returns, the caller's memory is free again. The driver
//! never sees ordinary memory, since it does not promise when an asynchronous copy has finished with that.

use std::collections::VecDeque;

use cudarc::driver::sys;
use gpu_fuse_core::Result;
use parking_lot::Mutex;

use super::driver::Status;
use super::pinned::{PinnedBytes, is_pinned};
use super::queue::{Event, Queue};
use super::{Gpu, Stream};
use crate::host_memory;

const BUFFER_BYTES: usize = 8 << 20;
const BUFFERS_IN_RING: usize = 3;
const MOST_IDLE_RINGS: usize = 4;
/// An upload of up to this many bytes gets a small buffer of its own, so that it need not wait for the stream.
const SMALL: usize = 64 << 10;
/// With this many small uploads queued, the next waits for the oldest.
const MOST_SMALL_BUFFERS: usize = 64;

struct Buffer {
    memory: PinnedBytes,
    bytes: usize,
    /// The end of the last copy that uses it.
    idle: Event,
}

impl Buffer {
    fn new(gpu: &'static Gpu, bytes: usize) -> Result<Buffer> {
        Ok(Buffer { memory: PinnedBytes::new(gpu, bytes)?, bytes, idle: Event::new(gpu)? })
    }

    /// Its first `len` bytes, once no copy uses them.
    fn wait(&mut self, len: usize) -> Result<&mut [u8]> {
        self.idle.wait()?;
        // SAFETY: it is ours and idle.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.memory.address as *mut u8, len.min(self.bytes)) })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let _ = self.idle.wait();
    }
}

#[derive(Default)]
struct Ring {
    buffers: Vec<Buffer>,
    /// Where the next upload starts, so that it does not wait for the end of the last.
    turn: usize,
}

impl Ring {
    fn buffer(&mut self, gpu: &'static Gpu, turn: usize) -> Result<&mut Buffer> {
        while self.buffers.len() <= turn % BUFFERS_IN_RING {
            self.buffers.push(Buffer::new(gpu, BUFFER_BYTES)?);
        }
        Ok(&mut self.buffers[turn % BUFFERS_IN_RING])
    }
}

/// A GPU's pinned buffers that no thread is using.
#[derive(Default)]
pub(super) struct Staging {
    rings: Mutex<Vec<Ring>>,
    /// In the order of their last use.
    small: Mutex<VecDeque<Buffer>>,
}

impl Staging {
    fn with(&self, queue: &Queue, transfer: impl FnOnce(&mut Ring) -> Result<()>) -> Result<()> {
        let mut ring = self.rings.lock().pop().unwrap_or_default();
        // After a failure, a copy may be under way that no event follows.
        transfer(&mut ring).inspect_err(|_| _ = queue.finish())?;
        let mut idle = self.rings.lock();
        if idle.len() < MOST_IDLE_RINGS {
            idle.push(ring);
        }
        Ok(())
    }

    fn with_small(&self, queue: &Queue, transfer: impl FnOnce(&mut Buffer) -> Result<()>) -> Result<()> {
        let mut small = self.small.lock();
        let oldest = (small.len() >= MOST_SMALL_BUFFERS).then_some(0);
        let reused = small.iter().position(|buffer| buffer.idle.is_reached()).or(oldest);
        let reused = reused.and_then(|position| small.remove(position));
        drop(small);
        let mut buffer = reused.map_or_else(|| Buffer::new(queue.gpu, SMALL), Ok)?;
        transfer(&mut buffer).inspect_err(|_| _ = queue.finish())?;
        self.small.lock().push_back(buffer);
        Ok(())
    }

    pub fn release(&self) {
        let rings = std::mem::take(&mut *self.rings.lock());
        let small = std::mem::take(&mut *self.small.lock());
        drop((rings, small));
    }
}

impl Stream {
    /// Copies `from` to the address `to`, in a storage that the caller has claimed.
    pub fn send(&self, to: usize, from: &[u8]) -> Result<()> {
        self.send_on(&self.queue, to, from)
    }

    /// The same, in the order of another `queue` than its own.
    pub fn send_on(&self, queue: &Queue, to: usize, from: &[u8]) -> Result<()> {
        let gpu = self.gpu();
        let _entered = gpu.enter()?;
        let send = |to: usize, from: &[u8]| {
            // SAFETY: the range is inside the storage, and `from` stays put until the copy has read it.
            unsafe { sys::cuMemcpyHtoDAsync_v2(to as _, from.as_ptr().cast(), from.len(), queue.raw()) }
                .or("copy from the host")
        };
        let send_through = |buffer: &mut Buffer, to: usize, from: &[u8]| {
            let staged = buffer.wait(from.len())?;
            host_memory::copy(staged, from);
            send(to, staged)?;
            buffer.idle.record(queue)
        };
        self.counts.copies.add(1);
        match from.len() {
            0 => Ok(()),
            1..=SMALL => gpu.staging.with_small(queue, |buffer| send_through(buffer, to, from)),
            _ if is_pinned(from) => send(to, from).and_then(|()| queue.finish()),
            _ => gpu.staging.with(queue, |ring| {
                from.chunks(BUFFER_BYTES).enumerate().try_for_each(|(number, piece)| {
                    let turn = ring.turn;
                    ring.turn = (turn + 1) % BUFFERS_IN_RING;
                    send_through(ring.buffer(gpu, turn)?, to + number * BUFFER_BYTES, piece)
                })
            }),
        }
    }

    /// Fills `to`, and returns when the stream has reached the end of that copy.
    pub fn fetch(&self, from: usize, to: &mut [u8]) -> Result<()> {
        let (gpu, len) = (self.gpu(), to.len());
        let _entered = gpu.enter()?;
        let receive = |to: usize, from: usize, len: usize| {
            // SAFETY: the range is inside a storage, and `to` is not touched until the copy is done.
            unsafe { sys::cuMemcpyDtoHAsync_v2(to as _, from as _, len, self.queue.raw()) }
                .or("copy to the host")
        };
        if to.is_empty() {
            return self.queue.finish();
        }
        self.counts.copies.add(1);
        if len > SMALL && is_pinned(to) {
            receive(to.as_mut_ptr() as usize, from, len)?;
            return self.queue.finish();
        }
        gpu.staging.with(&self.queue, |ring| {
            let (pieces, mut asked) = (len.div_ceil(BUFFER_BYTES), 0);
            for (number, piece) in to.chunks_mut(BUFFER_BYTES).enumerate() {
                while asked < pieces.min(number + BUFFERS_IN_RING) {
                    let (buffer, start) = (ring.buffer(gpu, asked)?, asked * BUFFER_BYTES);
                    buffer.idle.wait()?;
                    receive(buffer.memory.address, from + start, BUFFER_BYTES.min(len - start))?;
                    buffer.idle.record(&self.queue)?;
                    asked += 1;
                }
                let staged = ring.buffer(gpu, number)?.wait(piece.len())?;
                host_memory::copy(piece, staged);
            }
            Ok(())
        })
    }

    /// Copies `bytes` between two addresses, in storages that the caller has claimed. They do not overlap.
    pub fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let _current = self.gpu().bind()?;
        self.counts.copies.add(1);
        // SAFETY: both ranges are inside their storages.
        unsafe { sys::cuMemcpyDtoDAsync_v2(to as _, from as _, bytes, self.queue.raw()) }.or("copy an array")
    }
}
