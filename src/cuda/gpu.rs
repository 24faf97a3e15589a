//! A GPU context, and what its streams share. It lives as long as the process.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{CudaContext, CudaStream, DriverError};
use gpu_fuse_codegen::Arch;
use gpu_fuse_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::Stream;
use super::context::{Current, Entered};
use super::driver::{self, Driver, Status};
use super::module::Modules;
use super::pinned::Words;
use super::pool::Memory;
use super::queue::{LEGACY, PER_THREAD, Queue};
use super::transfer::Staging;

/// How many of the user's cudarc streams keep their pools between calls although no array is left on them.
const REMEMBERED_STREAMS: usize = 16;

/// A GPU's properties.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// Its number among the process's GPUs.
    pub ordinal: usize,
    /// Its product name.
    pub name: String,
    /// Its architecture, or the older one that `FUSE_ARCH` names.
    pub arch: Arch,
    /// The size of its memory, in bytes.
    pub memory: usize,
    /// The most bytes a second that its memory's clock and bus allow.
    pub peak_bandwidth: u64,
    /// The size of its L2 cache, in bytes.
    pub l2_cache: usize,
    /// The number of multiprocessors.
    pub multiprocessors: u32,
    /// The most threads that a multiprocessor holds at once.
    pub threads_per_multiprocessor: u32,
}

type CleanUp = Box<dyn FnMut() -> Result<()> + Send>;

pub(crate) struct Gpu {
    pub info: GpuInfo,
    /// The hardware's own architecture, whatever `FUSE_ARCH` says.
    pub(super) actual_arch: Arch,
    /// What kernels are generated for, unless a stream has too few multiprocessors for their clusters.
    pub limits: gpu_fuse_codegen::Gpu,
    pub modules: Modules,
    pub memory: Memory,
    pub driver: &'static Driver,
    pub(super) words: Words,
    pub(super) staging: Staging,
    postponed: Mutex<Vec<CleanUp>>,
    pub context: Arc<CudaContext>,
    default_stream: OnceLock<Arc<Stream>>,
    streams: Mutex<Vec<Registered>>,
    adopted: Mutex<VecDeque<Arc<Stream>>>,
}

fn failed(error: DriverError) -> Error {
    driver::failure(error.0, "be opened")
}

impl Gpu {
    /// The primary context of a GPU.
    pub fn open(ordinal: usize) -> Result<&'static Gpu> {
        let count = driver::gpu_count()?;
        if ordinal >= count {
            return Err(Error::new(
                ErrorKind::Device,
                format!("there is no cuda:{ordinal}: the driver sees {count} GPUs"),
            )
            .with_help("GPUs are numbered from 0; check `nvidia-smi` and CUDA_VISIBLE_DEVICES"));
        }
        let mut previous = std::ptr::null_mut();
        // SAFETY: the driver is loaded. The guard puts back the context that cudarc is about to replace.
        let _current = unsafe {
            sys::cuCtxGetCurrent(&mut previous).or("find the current context")?;
            Current::restoring(previous)
        };
        Gpu::of(&CudaContext::new(ordinal).map_err(failed)?)
    }

    pub fn of(context: &Arc<CudaContext>) -> Result<&'static Gpu> {
        static OPEN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        if let Some(gpu) = open.iter().find(|gpu| gpu.context.cu_ctx() == context.cu_ctx()) {
            return Ok(gpu);
        }
        let driver = driver::load()?;
        let mut info = properties(context).map_err(failed)?;
        if info.arch < Arch::OLDEST {
            return Err(Error::new(ErrorKind::Device, format!("{} ({}) is too old", info.name, info.arch))
                .with_help(format!("use a GPU from {} up, or set FUSE_DEVICE=cpu", Arch::OLDEST)));
        }
        let actual_arch = info.arch;
        info.arch = chosen_arch(&info)?;
        let mut limits = gpu_fuse_codegen::Gpu::from(info.arch);
        limits.multiprocessors = Some(info.multiprocessors as usize);
        let gpu = Box::leak(Box::new(Gpu {
            actual_arch,
            limits,
            memory: Memory::new(info.memory / 4),
            info,
            modules: Modules::default(),
            driver,
            words: Words::default(),
            staging: Staging::default(),
            postponed: Mutex::default(),
            context: context.clone(),
            default_stream: OnceLock::new(),
            streams: Mutex::default(),
            adopted: Mutex::default(),
        }));
        open.push(gpu);
        Ok(gpu)
    }

    /// A number that no other context has, and that is not 0.
    #[inline]
    pub fn place(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    /// Makes the context current: enough to queue work.
    #[inline]
    pub fn bind(&self) -> Result<Current> {
        // SAFETY: `self.context` keeps it alive.
        unsafe { Current::new(self.context.cu_ctx()) }
    }

    /// Makes the context current, for calls that allocate, free or wait.
    pub fn enter(&self) -> Result<Entered> {
        Entered::new(self.bind()?)
    }

    pub fn default_stream(&'static self) -> Result<Arc<Stream>> {
        if self.default_stream.get().is_none() {
            let stream = Stream::new(Queue::create(self)?, true);
            register(&mut self.streams.lock(), &stream);
            let _ = self.default_stream.set(stream);
        }
        Ok(self.default_stream.wait().clone())
    }

    /// Whether it has programmatic dependent launch. A kernel that is `captured` has had that since CUDA 12.3.
    #[inline]
    pub fn has_dependent_launch(&self, captured: bool) -> bool {
        self.info.arch.has_clusters() && (!captured || self.driver.version >= (12, 3))
    }

    /// A stream on the same multiprocessors as `beside`.
    pub fn new_stream(&'static self, beside: &Queue) -> Result<Arc<Stream>> {
        let stream = Stream::new(beside.create_sibling()?, false);
        register(&mut self.streams.lock(), &stream);
        Ok(stream)
    }

    /// The one [`Stream`] for the user's `raw` stream, which `owner` keeps alive if there is one.
    pub fn adopt(&'static self, raw: sys::CUstream, owner: Option<Arc<CudaStream>>) -> Result<Arc<Stream>> {
        let raw = if raw as usize == LEGACY { std::ptr::null_mut() } else { raw };
        // Declared first, so that streams which this call is the last to hold are dropped with no lock held.
        let mut live = Vec::new();
        let mut adopted = self.adopted.lock();
        if let Some(stream) = adopted.iter().find(|stream| stream.queue.handle() == raw) {
            return Ok(stream.clone());
        }
        live.extend(self.streams());
        let known = live.iter().find(|stream| stream.queue.handle() == raw).cloned();
        let stream = known.unwrap_or_else(|| {
            let stream = Stream::new(Queue::borrow(self, raw), false);
            register(&mut self.streams.lock(), &stream);
            stream
        });
        if owner.is_some() || raw as usize <= PER_THREAD {
            owner.into_iter().for_each(|owner| stream.queue.keep(owner));
            adopted.push_front(stream.clone());
            let kept = adopted.len().min(REMEMBERED_STREAMS);
            live.extend(adopted.drain(kept..));
        }
        Ok(stream)
    }

    pub(super) fn streams(&self) -> Vec<Arc<Stream>> {
        self.streams.lock().iter().filter_map(|own| own.stream.upgrade()).collect()
    }

    /// The queues of its streams, with those of streams that are being dropped and may still have work.
    pub(super) fn queues(&self) -> Vec<Arc<Queue>> {
        self.streams.lock().iter().filter_map(|own| own.queue.upgrade()).collect()
    }

    pub fn free_memory(&self) -> Result<usize> {
        let _entered = self.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the context is current.
        unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }.or("report its free memory")?;
        Ok(free)
    }

    /// Runs a clean-up that has to wait for a stream, which it cannot do while the user captures that stream.
    pub(super) fn now_or_later(&self, mut clean_up: impl FnMut() -> Result<()> + Send + 'static) {
        if clean_up().is_err() {
            self.later(clean_up);
        }
    }

    /// Tries `clean_up` at each [`Gpu::sweep`] until it succeeds, then drops it. This makes no driver call.
    pub fn later(&self, clean_up: impl FnMut() -> Result<()> + Send + 'static) {
        self.postponed.lock().push(Box::new(clean_up));
    }

    /// Call it with no lock held: it may drop foreign memory, whose owner runs the user's code.
    pub fn sweep(&self) {
        let mut postponed = std::mem::take(&mut *self.postponed.lock());
        postponed.retain_mut(|clean_up| clean_up().is_err());
        self.postponed.lock().append(&mut postponed);
    }

    pub fn release_memory(&self) {
        self.sweep();
        self.empty_pools();
        self.staging.release();
    }
}

/// The GPU's architecture, unless `FUSE_ARCH` asks for the kernels that an older one would get.
fn chosen_arch(info: &GpuInfo) -> Result<Arch> {
    let Some(name) = std::env::var_os("FUSE_ARCH").filter(|name| !name.is_empty()) else {
        return Ok(info.arch);
    };
    let chosen = name.to_string_lossy().parse().ok().filter(|arch| *arch <= info.arch);
    chosen.ok_or_else(|| {
        Error::new(
            ErrorKind::Argument,
            format!("{} cannot run kernels for FUSE_ARCH={}", info.name, name.display()),
        )
        .with_help(format!(
            "unset it, or name an architecture from `{}` to `{}`",
            Arch::OLDEST,
            info.arch
        ))
    })
}

struct Registered {
    stream: Weak<Stream>,
    queue: Weak<Queue>,
}

fn register(streams: &mut Vec<Registered>, stream: &Arc<Stream>) {
    streams.retain(|own| own.queue.strong_count() > 0);
    streams.push(Registered { stream: Arc::downgrade(stream), queue: Arc::downgrade(&stream.queue) });
}

fn properties(context: &CudaContext) -> Result<GpuInfo, DriverError> {
    use cudarc::driver::result::device;
    // SAFETY: the device is the context's.
    let attribute =
        |attribute| unsafe { device::get_attribute(context.cu_device(), attribute) }.map(|n| n as u32);
    let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let kilohertz = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?;
    let bus_bits = attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?;
    Ok(GpuInfo {
        ordinal: context.ordinal(),
        name: device::get_name(context.cu_device())?,
        arch: Arch(10 * major + minor),
        // SAFETY: as above.
        memory: unsafe { device::total_mem(context.cu_device()) }?,
        // Two transfers a cycle.
        peak_bandwidth: 2 * 1000 * u64::from(kilohertz) * u64::from(bus_bits) / 8,
        l2_cache: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize,
        multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        threads_per_multiprocessor: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
    })
}
