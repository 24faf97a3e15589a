//! Graphs of our own: recorded on a private stream, and launched on the stream that asked for them.

use std::collections::BTreeSet;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys;
use gpu_fuse_core::Result;
use parking_lot::Mutex;

use super::Launches;
use super::capture::Capture;
use super::claim::Claim;
use super::kernel::Launch;
use crate::Array;
use crate::cuda::Stream;
use crate::cuda::driver::Status;
use crate::cuda::fault::{self, Mark, Source};
use crate::cuda::queue::Queue;
use crate::program::call::Call;
use crate::storage::Storage;

/// A capture in progress. Its stream is private, so other threads' work cannot stray into it.
pub(crate) struct Recorder {
    queue: Queue,
    /// Taken when the capture ends.
    capture: Option<Capture>,
    /// The last kernel, with its arguments. It is held back, since one of them depends on which kernel follows.
    pending: Option<(Launch, Vec<u64>)>,
    /// The start and the end of all the memory that the calls so far write.
    written: BTreeSet<(usize, usize)>,
}

impl Recorder {
    pub fn begin(home: &Arc<Stream>) -> Result<Recorder> {
        home.queue.forbid_capture("begin another capture")?;
        let queue = home.queue.create_sibling()?;
        let _current = home.gpu().bind()?;
        // SAFETY: the stream is live and idle.
        unsafe {
            sys::cuStreamBeginCapture_v2(
                queue.raw(),
                sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
            )
        }
        .or("begin a capture")?;
        Ok(Recorder {
            queue,
            capture: Some(Capture::new(home, true)),
            pending: None,
            written: BTreeSet::new(),
        })
    }

    pub(super) fn record(&mut self, launches: &Launches, call: &mut Call<'_>) -> Result<()> {
        let capture = self.capture.as_mut().expect("the capture has not ended");
        let workspace = capture.admit(launches, call)?;
        let written = call.uses().into_iter().filter(|(_, access)| access.writes()).map(|used| used.0);
        self.written.extend(
            written.chain(&call.frame.made).map(|storage| (storage.address, storage.address + storage.bytes)),
        );
        for kernel in &launches.kernels {
            kernel.bind(call.frame, &workspace);
            let mut values = call.frame.values.clone();
            if let Some((last, last_values)) = &mut self.pending
                && let (Some(before), Some(own)) = (&last.overlap, &kernel.overlap)
            {
                // By address, since two storages may be the same foreign memory.
                let is_written = |array: &&Array| {
                    let Storage { address, bytes, .. } = **array.storage();
                    self.written.range(..(address + bytes, 0)).any(|&(_, end)| end > address)
                };
                let mut early = own.early_inputs.iter().flat_map(|&input| call.arrays(input));
                values[own.flags + 2] = (!early.any(is_written)).into();
                (values[own.flags], last_values[before.flags + 1]) = (1, 1);
            }
            self.start_pending()?;
            self.pending = Some((kernel.clone(), values));
        }
        Ok(())
    }

    /// If that fails the kernel stays pending, so the graph is never finished without it.
    fn start_pending(&mut self) -> Result<()> {
        if let Some((kernel, values)) = &mut self.pending {
            kernel.start(self.queue.gpu, self.queue.raw(), true, values, &mut Vec::new())?;
        }
        self.pending = None;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Graph> {
        let _entered = self.queue.gpu.enter()?;
        self.start_pending()?;
        let mut capture = self.capture.take().expect("the capture has not ended");
        let (mut graph, mut executable) = (null_mut(), null_mut());
        // SAFETY: the stream is being captured. The executable does not need the graph that it is made from.
        unsafe {
            sys::cuStreamEndCapture(self.queue.raw(), &mut graph).or("end a capture")?;
            let status = sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0);
            sys::cuGraphDestroy(graph);
            status.or("instantiate a graph")?;
        }
        capture.uses.retain(|_, used| used.storage.strong_count() > 0);
        Ok(Graph { executable: executable as usize, capture, last: Mutex::new(None) })
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if self.capture.is_some()
            && let Ok(_entered) = self.queue.gpu.enter()
        {
            let mut graph = null_mut();
            // SAFETY: the stream is being captured, and the graph, if there is one, is ours.
            unsafe {
                if sys::cuStreamEndCapture(self.queue.raw(), &mut graph) == sys::CUresult::CUDA_SUCCESS {
                    sys::cuGraphDestroy(graph);
                }
            }
        }
    }
}

pub(crate) struct Graph {
    executable: usize,
    capture: Capture,
    /// The mark of the last launch. The lock also keeps two threads from launching at once, which CUDA forbids.
    last: Mutex<Option<Mark>>,
}

impl Graph {
    pub fn launch(&self) -> Result<()> {
        let stream = &self.capture.arena.home;
        let _current = stream.gpu().bind()?;
        stream.queue.forbid_capture("launch a replay")?;
        let live: Vec<_> = self
            .capture
            .uses
            .values()
            .filter_map(|used| Some((used.storage.upgrade()?, used.access)))
            .collect();
        let mut claim = Claim::default();
        claim.take(stream, &mut live.iter().map(|(storage, access)| (storage, *access)).collect())?;
        let mut last = self.last.lock();
        if !self.capture.alarms.is_empty() {
            // Launches share their alarms. One that is still unsettled may be given the blame for this
            // one's fault, so this one takes its verdict too.
            if let Some(mark @ Mark::Watch(watch)) = &*last
                && !watch.is_settled()
            {
                fault::inherit(&mut claim.sources, mark);
            }
            claim.sources.push(Source::Replay(self.capture.alarms.clone()));
        }
        // SAFETY: the capture keeps alive all that the graph uses, and `claim` has ordered other streams.
        unsafe { sys::cuGraphLaunch(self.executable as _, stream.queue.raw()) }.or("launch a graph")?;
        let mark = claim.queued(stream);
        last.clone_from(&mark);
        drop((last, claim));
        stream.pace(mark.as_ref())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Ok(_entered) = self.capture.arena.home.gpu().enter() {
            // SAFETY: it is ours, and the driver lets a launch that is still queued finish.
            unsafe { sys::cuGraphExecDestroy(self.executable as _) };
        }
    }
}
