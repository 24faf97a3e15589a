//! Capturing a sequence of calls, to launch again and again.
//!
//! A capture belongs to the thread that began it. Other threads go on using the device.

use std::cell::{Cell, RefCell};
use std::fmt;

use gpu_fuse_core::Result;

use crate::Device;
use crate::cpu::Step;
use crate::cuda::Gpu;
use crate::cuda::queue::not_in_capture;
use crate::gpu::{Graph, Recorder};

/// Calls that were captured by [`Device::capture`]: on a GPU, a CUDA graph. It keeps alive all
/// the memory and kernels that they use.
pub struct Replay {
    device: Device,
    work: Captured<Graph>,
}

enum Captured<G> {
    Cpu(Vec<Step>),
    Cuda(G),
}

thread_local! {
    /// Apart from `CAPTURE`, which has a destructor and so costs more to reach.
    static IS_CAPTURING: Cell<bool> = const { Cell::new(false) };
    static CAPTURE: RefCell<Option<(Device, Captured<Recorder>)>> = const { RefCell::new(None) };
}

impl Device {
    /// Captures the calls that `calls` makes on this thread, and launches them once. Each
    /// [`Replay::launch`] runs them again: on the same arrays, into the same outputs, with the same scalars.
    ///
    /// Inside `calls` nothing runs yet, so it is an error to read, upload or synchronize there.
    ///
    /// ```
    /// use gpu_fuse::{Device, Program};
    ///
    /// let device = Device::auto()?;
    /// let (program, mut x) = (Program::parse("sum(x * x)")?, device.upload(&[1, 2])?);
    /// let (replay, [total]) = device.capture(|| program.call_fixed(&[(&x).into()]))?;
    /// x.upload_from(&[3, 4])?;
    /// replay.launch()?;
    /// assert_eq!(total.item::<i64>()?, 25);
    /// # Ok::<(), gpu_fuse::Error>(())
    /// ```
    pub fn capture<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<(Replay, T)> {
        /// Ends the capture even if `calls` fails or panics.
        struct End;
        impl Drop for End {
            fn drop(&mut self) {
                IS_CAPTURING.set(false);
                CAPTURE.take();
            }
        }

        forbid("begin another capture")?;
        let work = match self.stream() {
            None => Captured::Cpu(Vec::new()),
            Some(stream) => Captured::Cuda(Recorder::begin(stream)?),
        };
        CAPTURE.set(Some((self.clone(), work)));
        IS_CAPTURING.set(true);
        let end = End;
        let value = calls()?;
        let (device, work) = CAPTURE.take().expect("only `End` ends a capture");
        drop(end);
        let work = match work {
            Captured::Cpu(steps) => Captured::Cpu(steps),
            Captured::Cuda(recorder) => Captured::Cuda(recorder.finish()?),
        };
        let replay = Replay { device, work };
        replay.launch()?;
        Ok((replay, value))
    }
}

impl Replay {
    /// Runs the captured calls again, on the stream that captured them.
    pub fn launch(&self) -> Result<()> {
        forbid("launch a replay")?;
        self.device.counts().replays.add(1);
        match &self.work {
            // Every step runs, so that a fault reaches the outputs that depend on it and no others.
            Captured::Cpu(steps) => steps.iter().map(Step::run).fold(Ok(()), Result::and),
            Captured::Cuda(graph) => graph.launch(),
        }
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("device", &self.device).finish_non_exhaustive()
    }
}

#[inline]
pub(crate) fn is_capturing() -> bool {
    IS_CAPTURING.get()
}

pub(crate) fn capturing_device() -> Option<Device> {
    is_capturing().then(|| CAPTURE.with_borrow(|capture| Some(capture.as_ref()?.0.clone())))?
}

/// An error if this thread is capturing.
#[inline]
pub(crate) fn forbid(action: &str) -> Result<()> {
    if is_capturing() { Err(not_in_capture(action)) } else { Ok(()) }
}

pub(crate) fn record_step(device: &Device, step: Step) -> Result<()> {
    CAPTURE.with_borrow_mut(|capture| match capture {
        Some((_, Captured::Cpu(steps))) => {
            steps.push(step);
            Ok(())
        }
        _ => Err(not_in_capture(&format!("use another device ({device:?})"))),
    })
}

/// Calls `record` with this thread's capture, which must be on `gpu`.
pub(crate) fn with_recorder(gpu: &Gpu, record: impl FnOnce(&mut Recorder) -> Result<()>) -> Result<()> {
    CAPTURE.with_borrow_mut(|capture| match capture {
        Some((device, Captured::Cuda(recorder))) if device.place() == gpu.place() => record(recorder),
        _ => Err(not_in_capture("use another device")),
    })
}
