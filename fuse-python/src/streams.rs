//! The callers' streams as devices. Each is kept for good, with its pooled memory and its faults.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpu_fuse::{Device, StreamLoan};
use pyo3::prelude::*;

use crate::error::OrRaise;

/// DLPack's number for the legacy default stream, whose handle is null.
const LEGACY: usize = 1;
pub const PER_THREAD: usize = 2;

/// A device that this thread may queue work on for as long as the value lives.
pub struct Place {
    pub device: Device,
    _loan: Option<StreamLoan>,
}

impl From<Device> for Place {
    /// For the CPU, or a stream that is never destroyed.
    fn from(device: Device) -> Place {
        Place { device, _loan: None }
    }
}

struct Known {
    device: Device,
    /// Whether someone else may destroy the stream between calls.
    is_borrowed: bool,
    /// The library's stream object, since CuPy destroys a stream with it.
    _owner: Option<Py<PyAny>>,
}

/// By GPU and handle. `None` is gpu-fuse's own stream. No Python code runs while it is locked.
fn known() -> MutexGuard<'static, BTreeMap<(usize, Option<usize>), Known>> {
    static KNOWN: Mutex<BTreeMap<(usize, Option<usize>), Known>> = Mutex::new(BTreeMap::new());
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The stream `handle` of GPU `ordinal`, or gpu-fuse's own. For a stream that is new, it asks for the `owner`.
///
/// # Safety
/// The stream lives as long as its owner. If that is Python's `None`, it lives as long as the result.
pub unsafe fn place<'py>(
    py: Python<'py>,
    ordinal: usize,
    handle: Option<usize>,
    owner: impl Fn() -> PyResult<Option<Bound<'py, PyAny>>>,
) -> PyResult<Place> {
    loop {
        if let Some(Known { device, is_borrowed, .. }) = known().get(&(ordinal, handle)) {
            // SAFETY: the caller's promise. Results that stay `gpu_fuse.Array`s are never made on such a stream.
            let _loan = is_borrowed.then(|| unsafe { device.borrow_stream() });
            return Ok(Place { device: device.clone(), _loan });
        }
        py.import("gpu_fuse._nvrtc")?.call_method0("preload")?;
        let owner = owner()?.filter(|owner| !owner.is_none()).map(Bound::unbind);
        let is_borrowed = owner.is_none() && handle.is_some_and(|handle| handle > PER_THREAD);
        // SAFETY: the caller's promise. The owner is kept, or else each use takes a loan.
        let adopt = |handle| unsafe { Device::from_raw_stream(ordinal, handle as _) };
        let device = handle.map_or_else(|| Device::cuda(ordinal), adopt).or_raise()?;
        known().entry((ordinal, handle)).or_insert(Known { device, is_borrowed, _owner: owner });
    }
}

/// Where a program with no array runs, as `FUSE_DEVICE` says.
pub fn automatic(py: Python<'_>) -> PyResult<Place> {
    own(py, Device::auto().or_raise()?)
}

/// `device`, which is the CPU or gpu-fuse's own stream of a GPU.
pub fn own(py: Python<'_>, device: Device) -> PyResult<Place> {
    match device.gpu_info() {
        // SAFETY: there is no handle.
        Some(gpu) => unsafe { place(py, gpu.ordinal, None, || Ok(None)) },
        None => Ok(device.into()),
    }
}

/// What `__dlpack__` calls the device's stream.
pub fn dlpack_number(device: &Device) -> Option<usize> {
    device.raw_stream().map(|handle| (handle as usize).max(LEGACY))
}

/// Whether work queued on `handle` is in order with the device's.
pub fn is_on(device: &Device, handle: usize) -> bool {
    dlpack_number(device).is_none_or(|number| number == if handle <= PER_THREAD { LEGACY } else { handle })
}

/// Waits for every stream that programs have run on, and raises the first fault that has not been raised yet.
#[pyfunction]
pub fn synchronize(py: Python<'_>) -> PyResult<()> {
    let devices: Vec<_> = known().values().map(|known| known.device.clone()).collect();
    py.detach(|| devices.iter().try_for_each(Device::synchronize)).or_raise()
}

/// The stream that a consumer names in `__dlpack__`.
pub fn of_consumer(py: Python<'_>, ordinal: usize, handle: usize) -> PyResult<Place> {
    let owner =
        || py.import("gpu_fuse._libraries")?.call_method1("owner_of_stream", (ordinal, handle)).map(Some);
    // SAFETY: the consumer is using the stream now, and `owner_of_stream` says how long it lives.
    unsafe { place(py, ordinal, Some(handle), owner) }
}
