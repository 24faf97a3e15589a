//! Calls that go into a CUDA graph, ours or the user's, and all that they need kept alive.
//!
//! A graph has its own scratch, counters and alarms, since it runs at times of its own.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

use cudarc::driver::sys;
use gpu_fuse_core::Result;
use parking_lot::Mutex;

use super::claim::{self, Claim};
use super::kernel::Workspace;
use super::launch::Launches;
use super::overlap::Sequence;
use crate::cuda::arena::Arena;
use crate::cuda::driver::Status;
use crate::cuda::fault::{Alarm, Alarms, Mark};
use crate::cuda::queue::{ForeignCapture, Queue};
use crate::cuda::{Block, Gpu, Module, Stream};
use crate::device::{Backend, Device};
use crate::program::call::Call;
use crate::storage::{Access, Owner, Storage};

pub(super) struct Capture {
    pub arena: Arc<Arena>,
    pub alarms: Arc<Alarms>,
    /// By address.
    pub uses: BTreeMap<usize, Use>,
    /// Each larger than the last. Earlier calls still use the earlier ones.
    counters: Vec<Block>,
    modules: Vec<Arc<Module>>,
    sequence: Sequence,
}

/// A storage that the graph touches.
pub(super) struct Use {
    pub storage: Weak<Storage>,
    pub access: Access,
    /// The graph's own outputs are not held: the arena keeps their memory, and later calls may reuse it.
    _held: Option<Arc<Storage>>,
}

impl Capture {
    /// `in_order` says whether the graph will run on `home` only.
    pub fn new(home: &Arc<Stream>, in_order: bool) -> Capture {
        let arena = Arena::new(home, in_order);
        Capture {
            arena,
            alarms: Arc::default(),
            uses: BTreeMap::new(),
            counters: Vec::new(),
            modules: Vec::new(),
            sequence: Sequence::default(),
        }
    }

    /// Adds a call to the graph that `queue` is being captured into.
    pub fn record(&mut self, queue: &Queue, launches: &Launches, call: &mut Call<'_>) -> Result<()> {
        let workspace = self.admit(launches, call)?;
        self.sequence.append(queue, launches, call, &workspace)
    }

    /// Gives a call its memory, and keeps all that it uses.
    fn admit(&mut self, launches: &Launches, call: &mut Call<'_>) -> Result<Workspace> {
        let home = self.arena.home.clone();
        for fresh in call.wanted() {
            let (device, block) = (Device(Backend::Cuda(home.clone())), self.arena.take(fresh.bytes)?);
            let mut storage = Storage::new(device, block.span.address, fresh.bytes, Owner::Graph(block));
            storage.replayed = true;
            call.frame.addresses[fresh.buffer] = storage.address;
            call.frame.made.push(Arc::new(storage));
        }
        let scratch = (launches.scratch_bytes > 0 && call.scratch.is_none())
            .then(|| self.arena.take(launches.scratch_bytes))
            .transpose()?;
        let mut workspace = Workspace {
            scratch: scratch.as_ref().map(|block| block.span.address).or(call.scratch).unwrap_or(0),
            ..Workspace::default()
        };
        if launches.counter_bytes > 0 {
            workspace.counters = self.counters(launches.counter_bytes)?;
        }
        if !launches.faults.is_empty() {
            let alarm = Alarm::new(home.gpu(), &launches.faults)?;
            workspace.fault = alarm.address();
            self.alarms.push(alarm);
        }
        for module in &call.frame.loaded {
            if !self.modules.iter().any(|known| Arc::ptr_eq(known, module)) {
                self.modules.push(module.clone());
            }
        }
        self.note_uses(call);
        Ok(workspace)
    }

    fn note_uses(&mut self, call: &Call<'_>) {
        let mut uses = call.uses();
        uses.sort_unstable_by_key(|(_, access)| *access == Access::Replace);
        for (storage, access) in
            uses.iter().copied().chain(call.frame.made.iter().map(|made| (made, Access::Replace)))
        {
            let is_own =
                matches!(&storage.owner, Owner::Graph(block) if Arc::ptr_eq(&block.arena, &self.arena));
            let new = || Use {
                storage: Arc::downgrade(storage),
                access,
                _held: (!is_own).then(|| storage.clone()),
            };
            let known = self.uses.entry(Arc::as_ptr(storage) as usize).or_insert_with(new);
            // What the graph replaces first, it reads nothing old from.
            if known.access != Access::Replace {
                known.access = known.access.and(access);
            }
        }
    }

    fn counters(&mut self, bytes: usize) -> Result<Range<usize>> {
        if let Some(block) = self.counters.last().filter(|block| block.span.bytes >= bytes) {
            return Ok(block.span.range());
        }
        let (home, block) = (&self.arena.home, self.arena.unused(bytes)?);
        if home.queue.foreign_capture()?.is_some() {
            let aside = Queue::create(home.gpu())?;
            home.zero_on(&aside, block.span.address, block.span.bytes)?;
            aside.finish()?;
        } else {
            home.zero_on(&home.queue, block.span.address, block.span.bytes)?;
        }
        Ok(self.counters.push_mut(block).span.range())
    }
}

/// One stream's part in a graph that the user is capturing. That graph owns it.
struct Joined {
    id: u64,
    gpu: &'static Gpu,
    capture: Mutex<Capture>,
}

/// Adds a call to the user's capture of `stream`.
pub(super) fn join(
    stream: &Arc<Stream>,
    foreign: ForeignCapture,
    launches: &Launches,
    call: &mut Call<'_>,
) -> Result<()> {
    let of_this_capture = |last: &Option<Weak<dyn Any + Send + Sync>>| {
        last.as_ref()?.upgrade()?.downcast::<Joined>().ok().filter(|joined| joined.id == foreign.id)
    };
    // Graphs that the user has destroyed give their memory back here.
    if of_this_capture(&stream.joined.lock()).is_none() {
        stream.gpu().sweep();
    }
    let joined = {
        let mut last = stream.joined.lock();
        match of_this_capture(&last) {
            Some(joined) => joined,
            None => {
                let capture = Capture::new(stream, false);
                stream.ledger.stand_by(&capture.alarms);
                let joined =
                    Arc::new(Joined { id: foreign.id, gpu: stream.gpu(), capture: Mutex::new(capture) });
                give_to_graph(joined.clone(), foreign.graph)?;
                *last = Some(Arc::downgrade(&joined) as Weak<_>);
                joined
            }
        }
    };
    let mut claim = Claim::default();
    claim.take(stream, &mut call.uses())?;
    let mut capture = joined.capture.lock();
    capture.record(&stream.queue, launches, call)?;
    let mark = Mark::Standing(capture.alarms.clone());
    claim.mark_written(Some(&mark));
    claim::mark_all(&call.frame.made, &mark);
    Ok(())
}

/// Has the driver keep `joined` until the graph, its copies and their launches are all gone.
fn give_to_graph(joined: Arc<Joined>, graph: sys::CUgraph) -> Result<()> {
    /// The driver calls this on a thread of its own, where no driver call is allowed.
    unsafe extern "C" fn release(joined: *mut c_void) {
        // SAFETY: it is the pointer from `into_raw` below, and comes here once.
        let joined = unsafe { Arc::from_raw(joined.cast::<Joined>()) };
        let gpu = joined.gpu;
        gpu.later(move || {
            let _kept = &joined;
            Ok(())
        });
    }

    let _entered = joined.gpu.enter()?;
    let (mut object, pointer) = (null_mut(), Arc::into_raw(joined).cast_mut().cast());
    let no_sync = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
    let moved = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
    // SAFETY: the graph is being captured, so it is live. The object's one reference moves to it.
    unsafe {
        sys::cuUserObjectCreate(&mut object, pointer, Some(release), 1, no_sync)
            .or("tie memory to a graph")
            .inspect_err(|_| release(pointer))?;
        sys::cuGraphRetainUserObject(graph, object, 1, moved)
            .or("tie memory to a graph")
            .inspect_err(|_| _ = sys::cuUserObjectRelease(object, 1))
    }
}
