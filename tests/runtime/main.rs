//! Devices, arrays and calls. `FUSE_DEVICE=cuda` runs them on a GPU; `mock` covers the driver's side without one.

mod arrays;
mod calls;
mod faults;
mod filters;
mod foreign;
mod graphs;
mod indices;
mod lists;
#[cfg(target_os = "linux")]
mod mock;
mod streaming;
mod threads;

use std::io::Write;
use std::sync::{Arc, LazyLock};

use gpu_fuse::cudarc::driver::sys::{CUgraphInstantiate_flags as Flags, CUstreamCaptureMode as Mode};
use gpu_fuse::cudarc::driver::{CudaContext, CudaGraph, CudaStream};
use gpu_fuse::{Arg, Array, Device, ErrorKind, Program, Result};

/// A stream of this test's own, so that other tests' counts and faults stay out of it.
fn device() -> Device {
    Device::auto().unwrap().new_stream().unwrap()
}

/// [`device`] if it is a GPU. Otherwise it says that the test did not run.
fn gpu(test: &str) -> Option<Device> {
    let device = Some(device()).filter(|device| !device.is_cpu());
    if device.is_none() {
        skip(test, "a GPU");
    }
    device
}

/// Says that a test did not run, past the harness's capture of output.
#[allow(clippy::explicit_write, reason = "the harness would capture `eprintln!`")]
fn skip(test: &str, need: &str) {
    writeln!(std::io::stderr(), "SKIPPED {test}: it needs {need}").unwrap();
}

fn program(text: &str) -> Program {
    Program::parse(text).unwrap()
}

/// The one output of `program`.
fn one(program: &Program, args: &[Arg<'_>]) -> Result<Array> {
    program.call_fixed(args).map(|[output]| output)
}

/// Asserts that `result` is an error of `kind` whose text has `words` in it.
#[track_caller]
fn refused<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("expected an error that says {words:?}") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}

/// The user's own cudarc stream, and the device on it.
fn user_stream() -> (Arc<CudaStream>, Device) {
    static CONTEXT: LazyLock<Arc<CudaContext>> = LazyLock::new(|| {
        let context = CudaContext::new(0).unwrap();
        // SAFETY: no slice is made. With tracking on, cudarc would synchronize the context under other tests' captures.
        unsafe { context.disable_event_tracking() };
        context
    });
    let stream = CONTEXT.new_stream().unwrap();
    let device = Device::from_cudarc(&stream).unwrap();
    (stream, device)
}

/// Captures `calls` on the user's stream as the user would, in the strictest mode that spares other threads.
fn user_capture<T>(stream: &Arc<CudaStream>, calls: impl FnOnce() -> Result<T>) -> Result<(CudaGraph, T)> {
    stream.begin_capture(Mode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    let value = calls();
    let graph = stream.end_capture(Flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH).unwrap().unwrap();
    Ok((graph, value?))
}
