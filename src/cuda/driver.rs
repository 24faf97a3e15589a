//! Finding the driver, and turning its failures into errors.
//!
//! cudarc panics where a library or a symbol is missing. So nothing calls it until [`load`] has
//! found a driver of CUDA 12.1 or later, and only symbols that every such driver has are used.

use std::ffi::c_int;
use std::sync::OnceLock;

use cudarc::driver::DriverError;
use cudarc::driver::sys::{self, CUresult};
use gpu_fuse_core::{Error, ErrorKind, Result};
use libloading::Library;

/// Of both the driver and NVRTC. 12.0 lacks `st.async`, `f8e4m3` on `sm_89`, and kernel parameters past 4 KiB.
pub(super) const OLDEST_CUDA: (u32, u32) = (12, 1);
/// In cudarc's order, so that both find the same library.
const NAMES: &[&str] = if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };

type CaptureInfo = unsafe extern "C" fn(
    sys::CUstream,
    *mut sys::CUstreamCaptureStatus,
    *mut u64,
    *mut sys::CUgraph,
    *mut *const sys::CUgraphNode,
    *mut usize,
) -> CUresult;

/// A `CUdevResource`, with room for what later drivers add to it.
#[repr(C, align(8))]
pub(super) struct Resource {
    head: [u8; 96],
    pub multiprocessors: u32,
    tail: [u8; 156],
}

type ContextResource = unsafe extern "C" fn(sys::CUcontext, *mut Resource, u32) -> CUresult;

pub(crate) struct Driver {
    pub version: (u32, u32),
    /// `cuStreamGetCaptureInfo_v2`. cudarc's CUDA 13 bindings have only its successor, which needs a 12.3 driver.
    pub capture_info: CaptureInfo,
    /// `cuCtxGetDevResource`, which came with green contexts, in CUDA 12.4.
    pub(super) context_resource: Option<ContextResource>,
    _library: Library,
}

struct Unusable {
    /// Whether the machine simply has no GPU, so that the CPU is the right device.
    no_gpu: bool,
    error: Error,
}

static DRIVER: OnceLock<Result<Driver, Unusable>> = OnceLock::new();

fn probe() -> &'static Result<Driver, Unusable> {
    let unusable = |no_gpu, message: &str, help: &str| Unusable {
        no_gpu,
        error: Error::new(ErrorKind::Device, message).with_help(format!("{help}, or set FUSE_DEVICE=cpu")),
    };
    DRIVER.get_or_init(|| {
        // SAFETY: NVIDIA's driver is safe to load.
        let open = |name: &&str| unsafe { Library::new(*name) }.ok();
        let library = NAMES.iter().find_map(open).ok_or_else(|| {
            unusable(true, "no NVIDIA driver was found", "install one (in a container, pass `--gpus all`)")
        })?;
        let update = "install NVIDIA driver 530 or later";
        let Some(number) = version_number(&library) else {
            // Unloaded first, since a stub goes by the real driver's name too.
            drop(library);
            let hides_a_driver = NAMES.iter().filter_map(open).any(|other| version_number(&other).is_some());
            let help = "take the toolkit's `stubs` folder off the library path";
            return Err(unusable(!hides_a_driver, "the NVIDIA driver that was found is only a stub", help));
        };
        // SAFETY: the type is that of cuda.h, and the library outlives the pointer.
        let capture_info = unsafe { library.get::<CaptureInfo>("cuStreamGetCaptureInfo_v2").map(|f| *f) };
        // SAFETY: likewise.
        let context_resource =
            unsafe { library.get::<ContextResource>("cuCtxGetDevResource").map(|f| *f).ok() };
        let version = (number / 1000, number % 1000 / 10);
        let Some(capture_info) = capture_info.ok().filter(|_| version >= OLDEST_CUDA) else {
            let message =
                format!("the NVIDIA driver is too old: it supports CUDA {}.{}", version.0, version.1);
            return Err(unusable(false, &message, update));
        };
        // SAFETY: the driver is loaded.
        match unsafe { sys::cuInit(0) } {
            CUresult::CUDA_SUCCESS => {
                Ok(Driver { version, capture_info, context_resource, _library: library })
            }
            CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY => Err(unusable(
                true,
                "the NVIDIA driver sees no GPU",
                "check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
            )),
            status => {
                let message = format!("the NVIDIA driver did not start: {}", describe(status));
                Err(unusable(false, &message, "check `nvidia-smi`; reboot if the driver was just updated"))
            }
        }
    })
}

/// The library's CUDA version, as `cuDriverGetVersion` gives it. `None` for the toolkit's stub, which is only for linking.
fn version_number(library: &Library) -> Option<u32> {
    let mut number = 0;
    // SAFETY: the type is that of cuda.h. It writes one int, and needs no `cuInit`.
    let status = unsafe {
        library
            .get::<unsafe extern "C" fn(*mut c_int) -> c_int>("cuDriverGetVersion")
            .map(|get| get(&mut number))
    };
    (!status.is_ok_and(|status| status == CUresult::CUDA_ERROR_STUB_LIBRARY as c_int))
        .then_some(number as u32)
}

pub(super) fn load() -> Result<&'static Driver> {
    probe().as_ref().map_err(|unusable| unusable.error.clone())
}

pub(super) fn loaded_version() -> Option<(u32, u32)> {
    Some(DRIVER.get()?.as_ref().ok()?.version)
}

/// The newest CUDA version that the driver supports, as major and minor.
pub fn driver_version() -> Result<(u32, u32)> {
    Ok(load()?.version)
}

pub(crate) fn gpu_count() -> Result<usize> {
    load()?;
    let mut count = 0;
    // SAFETY: the driver is loaded.
    unsafe { sys::cuDeviceGetCount(&mut count) }.or("count the GPUs")?;
    Ok(count as usize)
}

/// Whether the machine has a GPU. A driver that is there but does not work is an error.
pub(crate) fn has_gpu() -> Result<bool> {
    match probe() {
        Err(Unusable { no_gpu: true, .. }) => Ok(false),
        _ => Ok(gpu_count()? > 0),
    }
}

fn describe(status: CUresult) -> String {
    let error = DriverError(status);
    match (error.error_string(), error.error_name()) {
        (Ok(text), Ok(name)) => format!("{} ({})", text.to_string_lossy(), name.to_string_lossy()),
        _ => format!("error {}", status as u32),
    }
}

/// The status of a driver call.
pub(crate) trait Status {
    /// An error that says that `action` failed, unless it did not.
    fn or(self, action: &str) -> Result<()>;
}

impl Status for CUresult {
    #[inline]
    fn or(self, action: &str) -> Result<()> {
        if self == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(self, action)) }
    }
}

#[cold]
pub(super) fn failure(status: CUresult, action: &str) -> Error {
    let (kind, help) = match status as u32 {
        2 => (ErrorKind::OutOfMemory, "drop arrays that are no longer needed, or use `Program::stream`"),
        200 | 209 | 218 | 222 => {
            (ErrorKind::Device, "use an NVRTC no newer than the driver; `fuse doctor` shows both")
        }
        214 | 700 | 702 | 710 | 714..=719 => (
            ErrorKind::Device,
            "a kernel in this process crashed, and CUDA cannot recover; restart the process",
        ),
        900..=908 => (
            ErrorKind::Device,
            "a stream is being captured into a graph; do this before or after the capture",
        ),
        _ => (ErrorKind::Device, "check the GPU with `nvidia-smi` and `fuse doctor`"),
    };
    Error::new(kind, format!("the GPU could not {action}: {}", describe(status))).with_help(help)
}
