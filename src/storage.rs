//! The memory behind arrays, and the locks that keep its users apart.
//!
//! Clones and views share one `Storage`. Whoever touches its bytes holds its lock: shared to read,
//! exclusive to write. On the CPU the lock is held while the work runs; on a GPU, while the work is
//! queued, and [`History`] orders it after that of other streams. Several locks are always taken in
//! order of address.
//!
//! A warm call on a GPU skips these locks. While it has its stream's resources locked, it may use any
//! storage of that stream that [is free](Storage::is_free). So whoever locks such a storage then
//! waits for those resources, after which no call is using it or can begin to.

use std::any::Any;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};

use gpu_fuse_core::{Error, Result};
use gpu_fuse_cpu::block::HostBlock;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use smallvec::SmallVec;

use crate::Device;
use crate::cuda::{Block, History, Span, Stream};
use crate::device::Backend;
use crate::host_memory;

pub(crate) struct Storage {
    /// The device that made it. On a GPU, its memory is released in that stream's order.
    pub device: Device,
    pub address: usize,
    pub bytes: usize,
    pub read_only: bool,
    /// Whether a graph writes it, so that its contents change with no call.
    pub replayed: bool,
    /// Whether its history is [blank](History::is_blank). It changes under the exclusive lock.
    blank: AtomicBool,
    state: RwLock<State>,
    pub owner: Owner,
}

/// What keeps the memory alive.
pub(crate) enum Owner {
    Host(#[allow(dead_code)] HostBlock),
    /// From the pool of the storage's stream.
    Pool(Span),
    Graph(Block),
    Foreign(#[allow(dead_code)] Box<dyn Any + Send + Sync>),
}

#[derive(Default)]
pub(crate) struct State {
    /// On the CPU, the fault that interrupted a write.
    pub failure: Option<Error>,
    pub history: History,
}

impl Storage {
    #[inline]
    pub fn new(device: Device, address: usize, bytes: usize, owner: Owner) -> Storage {
        let (blank, state) = (AtomicBool::new(true), RwLock::default());
        Storage { device, address, bytes, read_only: false, replayed: false, blank, state, owner }
    }

    #[inline]
    pub fn pooled(stream: &Arc<Stream>, span: Span, bytes: usize) -> Storage {
        Storage::new(Device(Backend::Cuda(stream.clone())), span.address, bytes, Owner::Pool(span))
    }

    /// Whether a call on `stream`, whose resources are locked, may read and write it without claiming it.
    #[inline]
    pub fn is_free(&self, stream: &Arc<Stream>) -> bool {
        let is_unlocked = !self.state.is_locked();
        fence(Ordering::Acquire);
        is_unlocked
            && self.blank.load(Ordering::Acquire)
            && self.device.stream().is_some_and(|home| Arc::ptr_eq(home, stream))
    }

    /// Changes the history of a storage that no one else has yet.
    #[inline]
    pub fn prepare<T>(&mut self, change: impl FnOnce(&mut History) -> T) -> T {
        let history = &mut self.state.get_mut().history;
        let result = change(history);
        *self.blank.get_mut() = history.is_blank();
        result
    }

    /// Changes its state, under the exclusive lock.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut held = self.held(Access::Update, Guard::Exclusive(self.state.write()));
        change(held.exclusive().expect("the lock is exclusive"))
    }

    /// Its state, for looking at. This does not keep warm calls from its bytes.
    pub fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    fn held<'a>(&'a self, access: Access, guard: Guard<'a>) -> Held<'a> {
        if let Some(home) = self.device.stream().filter(|_| self.blank.load(Ordering::Acquire)) {
            home.await_calls();
        }
        Held { storage: self, access, guard }
    }

    /// Fresh memory, which holds zeros if `zeroed` and anything otherwise.
    pub fn allocate(device: &Device, bytes: usize, zeroed: bool) -> Result<Storage> {
        match &device.0 {
            Backend::Cpu(_) => {
                let mut block = HostBlock::new(bytes, zeroed)?;
                Ok(Storage::new(device.clone(), block.address() as usize, bytes, Owner::Host(block)))
            }
            Backend::Cuda(stream) => {
                stream.gpu().sweep();
                let storage = Storage::pooled(stream, stream.take(bytes)?, bytes);
                if zeroed {
                    stream.zero(storage.address, bytes)?;
                }
                Ok(storage)
            }
        }
    }

    /// Copies the bytes of host memory from `offset` on into `to`. A fault in the work that made them is the `Err`.
    pub fn read_on_host(&self, offset: usize, to: &mut [u8]) -> Result<()> {
        assert!(self.device.is_cpu() && offset + to.len() <= self.bytes);
        let state = self.state.read();
        state.failure.clone().map_or(Ok(()), Err)?;
        // SAFETY: the range is inside the storage, and the lock keeps writers out.
        let from = unsafe { std::slice::from_raw_parts((self.address + offset) as *const u8, to.len()) };
        host_memory::copy(to, from);
        Ok(())
    }

    /// Copies `from` over the bytes of host memory from `offset` on.
    pub fn write_on_host(&self, offset: usize, from: &[u8]) {
        assert!(self.device.is_cpu() && offset + from.len() <= self.bytes && !self.read_only);
        let mut state = self.state.write();
        // SAFETY: the range is inside the storage, and the lock keeps everyone else out.
        let to = unsafe { std::slice::from_raw_parts_mut((self.address + offset) as *mut u8, from.len()) };
        host_memory::copy(to, from);
        state.failure.take_if(|_| from.len() == self.bytes);
    }

    /// The addresses of its bytes.
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.address..self.address + self.bytes
    }

    /// How a write of `bytes` distinct bytes uses it.
    pub fn written(&self, bytes: usize) -> Access {
        if bytes == self.bytes { Access::Replace } else { Access::Update }
    }
}

impl Drop for Storage {
    #[inline]
    fn drop(&mut self) {
        let Backend::Cuda(home) = &self.device.0 else { return };
        let history = &mut self.state.get_mut().history;
        if *self.blank.get_mut() || history.close(home).is_ok() {
            self.owner.give_back(home);
        } else {
            // Another stream may still use the memory, and cannot be waited for now.
            let owner = std::mem::replace(&mut self.owner, Owner::Foreign(Box::new(())));
            let (home, history) = (home.clone(), std::mem::take(history));
            home.gpu().later(move || history.wait_for_users().map(|()| owner.give_back(&home)));
        }
    }
}

impl Owner {
    /// Called once, before it is dropped.
    #[inline]
    fn give_back(&self, home: &Stream) {
        if let Owner::Pool(span) = self {
            home.give(Span { ..*span });
        }
    }
}

/// How a piece of work uses a storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// Writes it, and reads or leaves some of what was there.
    Update,
    /// Writes all of it, so that nothing of the old contents matters, a fault included.
    Replace,
}

impl Access {
    pub fn writes(self) -> bool {
        self != Access::Read
    }

    pub fn and(self, other: Access) -> Access {
        if self == other { self } else { Access::Update }
    }
}

pub(crate) type Uses<'a> = SmallVec<[(&'a Arc<Storage>, Access); 8]>;

/// A locked storage.
pub(crate) struct Held<'a> {
    pub storage: &'a Storage,
    pub access: Access,
    guard: Guard<'a>,
}

enum Guard<'a> {
    Shared(RwLockReadGuard<'a, State>),
    Exclusive(RwLockWriteGuard<'a, State>),
}

impl Held<'_> {
    /// The state, if the lock is exclusive.
    pub fn exclusive(&mut self) -> Option<&mut State> {
        match &mut self.guard {
            Guard::Shared(_) => None,
            Guard::Exclusive(state) => Some(state),
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if let Guard::Exclusive(state) = &self.guard {
            self.storage.blank.store(state.history.is_blank(), Ordering::Release);
        }
    }
}

impl Deref for Held<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        match &self.guard {
            Guard::Shared(state) => state,
            Guard::Exclusive(state) => state,
        }
    }
}

pub(crate) type Locks<'a> = SmallVec<[Held<'a>; 8]>;

/// Locks each storage once: shared where it is only read and `can_share` agrees, otherwise exclusively.
#[inline]
pub(crate) fn lock<'a>(
    uses: &mut Uses<'a>,
    locks: &mut Locks<'a>,
    can_share: impl Fn(&Storage, &State) -> bool,
) {
    uses.sort_unstable_by_key(|(storage, _)| Arc::as_ptr(storage));
    for same in uses.chunk_by(|a, b| Arc::ptr_eq(a.0, b.0)) {
        let (storage, first) = same[0];
        let access = same.iter().fold(first, |all, (_, access)| all.and(*access));
        let shared =
            (!access.writes()).then(|| storage.state.read()).filter(|state| can_share(storage, state));
        let guard = shared.map_or_else(|| Guard::Exclusive(storage.state.write()), Guard::Shared);
        locks.push(storage.held(access, guard));
    }
}
