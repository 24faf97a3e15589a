//! Graphs of our own: recorded on a private stream, and launched on the stream that asked for them.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys;
use gpu_fuse_core::Result;
use parking_lot::Mutex;

use super::Launches;
use super::capture::Capture;
use super::claim::Claim;
use crate::cuda::Stream;
use crate::cuda::driver::Status;
use crate::cuda::fault::{self, Mark, Source};
use crate::cuda::queue::Queue;
use crate::program::call::Call;

/// A capture in progress. Its stream is private, so other threads' work cannot stray into it.
pub(crate) struct Recorder {
    queue: Queue,
    /// Taken when the capture ends.
    capture: Option<Capture>,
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
        Ok(Recorder { queue, capture: Some(Capture::new(home, true)) })
    }

    pub(super) fn record(&mut self, launches: &Launches, call: &mut Call<'_>) -> Result<()> {
        self.capture.as_mut().expect("the capture has not ended").record(&self.queue, launches, call)
    }

    pub fn finish(mut self) -> Result<Graph> {
        let _entered = self.queue.gpu.enter()?;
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
