//! Other libraries' arrays, users' own functions, and shards. `FUSE_DEVICE=cuda` runs them on a GPU,
//! and `--all-features` adds those of DLPack, ndarray and NCCL.

mod cudarc;
mod custom;
#[cfg(feature = "dlpack")]
mod dlpack;
#[cfg(all(feature = "nccl", target_os = "linux"))]
mod nccl;
#[cfg(feature = "ndarray")]
mod ndarray;
mod shards;

use std::io::Write;
use std::sync::Arc;

use gpu_fuse::cudarc::driver::{CudaContext, CudaStream};
use gpu_fuse::{Device, ErrorKind, Result};

/// A stream of this test's own, so that other tests' counts and faults stay out of it.
fn device() -> Device {
    Device::auto().unwrap().new_stream().unwrap()
}

/// Says that a test did not run, past the harness's capture of output.
fn skip(need: &str) {
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: it needs {need}", thread.name().unwrap_or("a test"));
}

/// A stream of the user's own, if tests run on a GPU. Otherwise it says that the test did not run.
fn user_stream() -> Option<Arc<CudaStream>> {
    let ordinal = device().gpu_info().map(|gpu| gpu.ordinal);
    if ordinal.is_none() {
        skip("a GPU");
    }
    Some(CudaContext::new(ordinal?).unwrap().new_stream().unwrap())
}

/// Queues some milliseconds of work on a GPU, so that whatever fails to wait for the stream overtakes it.
fn hold_up(device: &Device) {
    if !device.is_cpu() {
        gpu_fuse::program! { sum(normal(1, [4_000_000_000])) }.unwrap().call_on(device, &[]).unwrap();
    }
}

/// Asserts that `result` is an error of `kind` whose text has `words` in it.
#[track_caller]
fn refused<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("expected an error that says {words:?}") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{:?}: {error}", error.kind());
}
