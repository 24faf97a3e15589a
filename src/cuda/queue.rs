//! A driver stream, and the events that order one after another.

use std::cell::Cell;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{self, CUstreamCaptureStatus};
use gpu_fuse_core::{Error, ErrorKind, Result};

use super::Gpu;
use super::context::Current;
use super::driver::Status;

/// CUDA's special handles for the legacy default stream, which null means too, and for the calling thread's own.
pub(super) const LEGACY: usize = 1;
pub(super) const PER_THREAD: usize = 2;

thread_local! {
    /// The transient queue whose stream this thread has on loan, or null.
    static ON_LOAN: Cell<*const Queue> = const { Cell::new(null()) };
}

pub(crate) struct Queue {
    pub gpu: &'static Gpu,
    /// The stream as the user names it, which is the one that they may capture.
    handle: usize,
    is_ours: bool,
    owner: OnceLock<Arc<CudaStream>>,
    /// Set once all its work is done and it will get no more. Its handle may then be invalid.
    retired: AtomicBool,
    /// Whether its owner may destroy it at any time, other than while a thread has it [on loan](Loan).
    transient: AtomicBool,
}

/// A capture that the user has begun on a stream of theirs.
pub(crate) struct ForeignCapture {
    pub id: u64,
    pub graph: sys::CUgraph,
}

/// A node of a graph. It lives as long as that does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Node(usize);

impl Node {
    pub fn raw(self) -> sys::CUgraphNode {
        self.0 as _
    }
}

#[cold]
pub(crate) fn not_in_capture(action: &str) -> Error {
    Error::new(ErrorKind::Argument, format!("cannot {action} inside a capture"))
        .with_help("a capture holds only calls of programs, and runs them later; do this before or after it")
}

impl Queue {
    /// A new stream, which does not wait for the legacy default stream.
    pub fn create(gpu: &'static Gpu) -> Result<Queue> {
        let _entered = gpu.enter()?;
        Queue::create_in_current_context(gpu)
    }

    /// A new stream in this one's green context, if it is in one, so that work stays on the same multiprocessors.
    pub fn create_sibling(&self) -> Result<Queue> {
        let _entered = self.gpu.enter()?;
        // SAFETY: a live stream's context is live.
        let _current = unsafe { Current::new(self.context()?) }?;
        Queue::create_in_current_context(self.gpu)
    }

    /// Its green context, or else the GPU's context, which must be current.
    fn context(&self) -> Result<sys::CUcontext> {
        let (stream, mut context) = (if self.may_be_gone() { null_mut() } else { self.raw() }, null_mut());
        // SAFETY: the stream is live.
        unsafe { sys::cuStreamGetCtx(stream, &mut context) }.or("find a stream's context")?;
        Ok(context)
    }

    /// Whether it is in a green context. The GPU's context must be current.
    pub fn is_green(&self) -> Result<bool> {
        Ok(self.context()? != self.gpu.context.cu_ctx())
    }

    /// A number that streams share only if they run on the same multiprocessors. Unlike a handle, it is never reused.
    pub fn context_id(&self) -> Result<u64> {
        let (_current, mut id) = (self.gpu.bind()?, 0);
        // SAFETY: a live stream's context is live.
        unsafe { sys::cuCtxGetId(self.context()?, &mut id) }.or("find a stream's context")?;
        Ok(id)
    }

    /// How many multiprocessors it runs on: those of its green context, or else the GPU's.
    pub fn multiprocessors(&self) -> Result<u32> {
        /// `CU_DEV_RESOURCE_TYPE_SM`.
        const MULTIPROCESSORS: u32 = 1;
        let (_current, all) = (self.gpu.bind()?, self.gpu.info.multiprocessors);
        let Some(find) = self.gpu.driver.context_resource else { return Ok(all) };
        // SAFETY: zero is valid for each field, and a live stream's context is live.
        unsafe {
            let mut resource = std::mem::zeroed();
            find(self.context()?, &mut resource, MULTIPROCESSORS).or("count a stream's multiprocessors")?;
            Ok(resource.multiprocessors.min(all))
        }
    }

    fn create_in_current_context(gpu: &'static Gpu) -> Result<Queue> {
        let mut raw = null_mut();
        // SAFETY: the context is current.
        unsafe { sys::cuStreamCreate(&mut raw, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32) }
            .or("create a stream")?;
        let mut queue = Queue::borrow(gpu, raw);
        queue.is_ours = true;
        Ok(queue)
    }

    pub fn borrow(gpu: &'static Gpu, raw: sys::CUstream) -> Queue {
        Queue {
            gpu,
            handle: raw as usize,
            is_ours: false,
            owner: OnceLock::new(),
            retired: AtomicBool::new(false),
            transient: AtomicBool::new(false),
        }
    }

    pub fn keep(&self, owner: Arc<CudaStream>) {
        let _ = self.owner.set(owner);
    }

    #[inline]
    pub fn handle(&self) -> sys::CUstream {
        self.handle as sys::CUstream
    }

    /// The stream for work that is not being captured. Each thread has another per-thread stream, so work
    /// for that handle goes to the legacy default stream, which keeps order with them all.
    #[inline]
    pub fn raw(&self) -> sys::CUstream {
        if self.handle == PER_THREAD { null_mut() } else { self.handle() }
    }

    /// Whether this thread must not use the handle, because the stream may have been destroyed.
    #[inline]
    fn may_be_gone(&self) -> bool {
        self.transient.load(Ordering::Relaxed) && !std::ptr::eq(ON_LOAN.get(), self)
    }

    /// Whether the user can begin a capture on it. The legacy default stream cannot be captured.
    #[inline]
    pub fn may_be_captured(&self) -> bool {
        !self.is_ours && self.handle != 0
    }

    #[inline]
    pub fn foreign_capture(&self) -> Result<Option<ForeignCapture>> {
        if !self.may_be_captured() || self.is_retired() || self.may_be_gone() {
            return Ok(None);
        }
        let _current = self.gpu.bind()?;
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (mut id, mut graph) = (0, null_mut());
        // SAFETY: the stream is live, and the last two results are optional.
        unsafe {
            (self.gpu.driver.capture_info)(
                self.handle(),
                &mut status,
                &mut id,
                &mut graph,
                null_mut(),
                null_mut(),
            )
        }
        .or("ask whether a stream is being captured")?;
        match status {
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE => Ok(None),
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE => Ok(Some(ForeignCapture { id, graph })),
            _ => Err(super::driver::failure(
                sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
                "use a stream",
            )),
        }
    }

    /// While it is being captured: the node that its next work would follow, if that is only one.
    pub fn last_node(&self) -> Result<Option<Node>> {
        /// `CUDA_ERROR_LOSSY_QUERY`: the user has given the next edge a kind of their own.
        const SPECIAL_EDGE: u32 = 402;
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let (mut id, mut graph, mut nodes, mut count) = (0, null_mut(), null(), 0);
        // SAFETY: the stream is live, and its list of nodes lasts until the next call on it.
        unsafe {
            let ask = self.gpu.driver.capture_info;
            match ask(self.handle(), &mut status, &mut id, &mut graph, &mut nodes, &mut count) {
                result if result as u32 == SPECIAL_EDGE => return Ok(None),
                result => result.or("find the end of a capture")?,
            }
            Ok((count == 1).then(|| Node(*nodes as usize)))
        }
    }

    /// An error if the user is capturing it: the driver would spoil their graph.
    pub fn forbid_capture(&self, action: &str) -> Result<()> {
        self.foreign_capture()?.map_or(Ok(()), |_| Err(not_in_capture(action)))
    }

    /// Blocks until its work is done.
    pub fn finish(&self) -> Result<()> {
        if self.is_retired() {
            return Ok(());
        }
        self.forbid_capture("wait for a stream")?;
        let _entered = self.gpu.enter()?;
        if self.may_be_gone() {
            // SAFETY: the context is current. Its work includes that of streams that have been destroyed.
            return unsafe { sys::cuCtxSynchronize() }.or("finish its work");
        }
        // SAFETY: the stream is live.
        unsafe { sys::cuStreamSynchronize(self.raw()) }.or("finish its work")
    }

    /// Makes its later work wait for all that `other` has been given so far.
    pub fn follow(&self, other: &Queue) -> Result<()> {
        if std::ptr::eq(self, other) || other.is_retired() {
            return Ok(());
        }
        if self.may_be_gone() || other.may_be_gone() {
            // An event needs both handles, so the host waits instead.
            self.forbid_capture("wait for a stream that may have been destroyed")?;
            return other.finish();
        }
        let id = |queue: &Queue| queue.foreign_capture().map(|capture| capture.map(|capture| capture.id));
        match (id(self)?, id(other)?) {
            (mine, theirs) if mine == theirs => {
                let event = Event::new(self.gpu)?;
                let stream = if mine.is_some() { Queue::handle } else { Queue::raw };
                event.record_on(stream(other))?;
                event.hold_up(stream(self))
            }
            // A graph cannot wait for work outside it, so the host does.
            (_, None) => other.finish(),
            _ => Err(not_in_capture("share an array with a stream that is")),
        }
    }

    pub fn retire(&self) {
        self.retired.store(true, Ordering::Release);
    }

    #[inline]
    pub fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Acquire)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.is_ours
            && let Ok(_entered) = self.gpu.enter()
        {
            // SAFETY: it is ours, and the driver lets work that is still queued finish.
            unsafe { sys::cuStreamDestroy_v2(self.raw()) };
        }
    }
}

/// While it lives, this thread may use the handle of a queue, which is transient from then on.
pub(crate) struct Loan {
    /// The loan that this one interrupts.
    outer: *const Queue,
}

impl Loan {
    pub fn new(queue: &Queue) -> Loan {
        // The default streams are never destroyed, and nor are ours while they are in use.
        if !queue.is_ours && queue.handle > PER_THREAD {
            queue.transient.store(true, Ordering::Relaxed);
        }
        Loan { outer: ON_LOAN.replace(queue) }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        ON_LOAN.set(self.outer);
    }
}

/// A point in a queue's work. One that was never recorded has been reached.
pub(crate) struct Event {
    gpu: &'static Gpu,
    raw: usize,
}

impl Event {
    pub fn new(gpu: &'static Gpu) -> Result<Event> {
        let _entered = gpu.enter()?;
        let mut raw = null_mut();
        // SAFETY: the context is current.
        unsafe { sys::cuEventCreate(&mut raw, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32) }
            .or("create an event")?;
        Ok(Event { gpu, raw: raw as usize })
    }

    pub fn record(&self, queue: &Queue) -> Result<()> {
        self.record_on(queue.raw())
    }

    fn record_on(&self, stream: sys::CUstream) -> Result<()> {
        let _current = self.gpu.bind()?;
        // SAFETY: both are live and of this context.
        unsafe { sys::cuEventRecord(self.raw as _, stream) }.or("record an event")
    }

    /// Makes the later work of `stream` wait for this point.
    fn hold_up(&self, stream: sys::CUstream) -> Result<()> {
        let _current = self.gpu.bind()?;
        // SAFETY: both are live.
        unsafe { sys::cuStreamWaitEvent(stream, self.raw as _, 0) }.or("order two streams")
    }

    pub fn is_reached(&self) -> bool {
        // SAFETY: it is live.
        self.gpu.enter().is_ok_and(|_entered| unsafe { sys::cuEventQuery(self.raw as _) }.result().is_ok())
    }

    pub fn wait(&self) -> Result<()> {
        let _entered = self.gpu.enter()?;
        // SAFETY: it is live.
        unsafe { sys::cuEventSynchronize(self.raw as _) }.or("finish its work")
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        if let Ok(_entered) = self.gpu.enter() {
            // SAFETY: it is ours, and the driver keeps it for as long as a stream waits for it.
            unsafe { sys::cuEventDestroy_v2(self.raw as _) };
        }
    }
}
