//! Guards that make a context current on this thread, and put back what was there.

use std::ptr::null_mut;

use cudarc::driver::sys;
use gpu_fuse_core::Result;

use super::driver::Status;

/// Keeps a context current on this thread. Another that was current before is put back afterwards.
pub(crate) struct Current {
    previous: sys::CUcontext,
}

impl Current {
    /// # Safety
    /// `previous` is null or is current on this thread.
    pub unsafe fn restoring(previous: sys::CUcontext) -> Current {
        Current { previous }
    }

    /// # Safety
    /// `context` is live.
    #[inline]
    pub unsafe fn new(context: sys::CUcontext) -> Result<Current> {
        let mut previous = null_mut();
        // SAFETY: a live context means that the driver is loaded.
        unsafe {
            sys::cuCtxGetCurrent(&mut previous).or("find the current context")?;
            if previous == context {
                return Ok(Current { previous: null_mut() });
            }
            sys::cuCtxSetCurrent(context).or("make its context current")?;
        }
        Ok(Current { previous })
    }
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if !self.previous.is_null() {
            // SAFETY: it was current on this thread a moment ago.
            unsafe { sys::cuCtxSetCurrent(self.previous) };
        }
    }
}

/// A current context, and leave to allocate and wait although some thread may be capturing a graph.
/// Without that leave the driver would refuse, and would spoil the capture as well.
pub(crate) struct Entered {
    mode: sys::CUstreamCaptureMode,
    _current: Current,
}

impl Entered {
    pub fn new(current: Current) -> Result<Entered> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: it swaps a thread-local setting.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.or("set the capture mode")?;
        Ok(Entered { mode, _current: current })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: it swaps the setting back.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut self.mode) };
    }
}
