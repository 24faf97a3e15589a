//! Devices: the CPU, or one stream of one GPU.

use std::ffi::c_void;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock, OnceLock};

use cudarc::driver::CudaStream;
use gpu_fuse_codegen::{Arch, Kernel};
use gpu_fuse_core::{Error, ErrorKind, Result};

use crate::Stats;
use crate::cuda::{self, Gpu, GpuInfo, Stream};
use crate::stats::Counts;

/// Where arrays live and programs run: the CPU, or one stream of one GPU. Clones are the same stream.
///
/// Calls on a GPU return once their work is queued. Reading an array waits for the work that makes it.
#[derive(Clone)]
pub struct Device(pub(crate) Backend);

#[derive(Clone)]
pub(crate) enum Backend {
    Cpu(Arc<Counts>),
    Cuda(Arc<Stream>),
}

/// A promise that a raw stream is valid for now: see [`Device::borrow_stream`].
#[must_use = "the loan ends when it is dropped"]
pub struct StreamLoan {
    _loan: Option<cuda::queue::Loan>,
}

impl Device {
    /// The device that `FUSE_DEVICE` names (`cpu`, `cuda` or `cuda:N`). Without it, the first GPU,
    /// or the CPU where there is no GPU. A GPU that is there but cannot be used is an error.
    pub fn auto() -> Result<Device> {
        static CHOSEN: OnceLock<Device> = OnceLock::new();
        if let Some(device) = CHOSEN.get() {
            return Ok(device.clone());
        }
        let device = match std::env::var_os("FUSE_DEVICE").filter(|name| !name.is_empty()) {
            Some(name) => name.to_string_lossy().parse()?,
            None if cuda::has_gpu()? => Device::cuda(0)?,
            None => Device::cpu(),
        };
        Ok(CHOSEN.get_or_init(|| device).clone())
    }

    /// The host's processors.
    pub fn cpu() -> Device {
        static COUNTS: LazyLock<Arc<Counts>> = LazyLock::new(Arc::default);
        Device(Backend::Cpu(COUNTS.clone()))
    }

    /// GPU number `ordinal`, on the one stream that the whole process gets from this function.
    pub fn cuda(ordinal: usize) -> Result<Device> {
        Ok(Device(Backend::Cuda(Gpu::open(ordinal)?.default_stream()?)))
    }

    /// The number of GPUs. It is an error if there is no usable driver.
    pub fn cuda_count() -> Result<usize> {
        cuda::gpu_count()
    }

    /// The same memory with a stream of its own, which has its own [`Stats`] and its own faults. One that is
    /// made from a green context's stream is in that green context too.
    pub fn new_stream(&self) -> Result<Device> {
        Ok(Device(match &self.0 {
            Backend::Cpu(_) => Backend::Cpu(Arc::default()),
            Backend::Cuda(stream) => Backend::Cuda(stream.gpu().new_stream(&stream.queue)?),
        }))
    }

    /// The user's own cudarc stream, in its context. Calls may be made while it is being captured.
    pub fn from_cudarc(stream: &Arc<CudaStream>) -> Result<Device> {
        let gpu = Gpu::of(stream.context())?;
        Ok(Device(Backend::Cuda(gpu.adopt(stream.cu_stream(), Some(stream.clone()))?)))
    }

    /// A `CUstream` of the primary context of GPU `ordinal`; null is the legacy default stream.
    /// Keep the device between calls: its pooled memory goes with its last clone and array.
    ///
    /// # Safety
    /// A green context that the stream is in outlives the streams and replays that are made from the device.
    /// The stream stays valid until the device, its clones and its arrays are all dropped, or for
    /// as long as [`borrow_stream`](Device::borrow_stream) asks.
    pub unsafe fn from_raw_stream(ordinal: usize, stream: *mut c_void) -> Result<Device> {
        Ok(Device(Backend::Cuda(Gpu::open(ordinal)?.adopt(stream.cast(), None)?)))
    }

    /// For a raw stream that its owner may destroy at any time: from now on, it need be valid only
    /// while a loan lives. Take one round each use. A thread has one stream on loan at a time.
    ///
    /// Without a loan, whatever has to wait for the stream's earlier work waits for the whole GPU.
    ///
    /// # Safety
    /// The stream stays valid while the loan lives. From now on, a thread with no loan only synchronizes
    /// or drops the device, and uses its arrays only after [`to_device`](crate::Array::to_device).
    pub unsafe fn borrow_stream(&self) -> StreamLoan {
        StreamLoan { _loan: self.stream().map(|stream| cuda::queue::Loan::new(&stream.queue)) }
    }

    /// The `CUstream`, for queueing other work in order with programs; `None` on the CPU. To
    /// capture it, use [`capture`](Device::capture), or make the device from a stream of your own.
    pub fn raw_stream(&self) -> Option<*mut c_void> {
        self.stream().map(|stream| stream.queue.raw().cast())
    }

    /// Waits for the work on this stream. The `Err` is the first fault in it that nothing has reported yet.
    pub fn synchronize(&self) -> Result<()> {
        crate::replay::forbid("synchronize")?;
        self.stream().map_or(Ok(()), |stream| stream.synchronize())
    }

    /// Whether a call made now would go into a graph, and not run.
    pub fn is_captured(&self) -> Result<bool> {
        match self.stream() {
            _ if crate::replay::is_capturing() => Ok(true),
            Some(stream) => Ok(stream.queue.foreign_capture()?.is_some()),
            None => Ok(false),
        }
    }

    /// Whether this is the CPU.
    pub fn is_cpu(&self) -> bool {
        self.stream().is_none()
    }

    /// The architecture that kernels are compiled for; `None` on the CPU.
    pub fn arch(&self) -> Option<Arch> {
        self.gpu_info().map(|info| info.arch)
    }

    /// The GPU's properties; `None` on the CPU.
    pub fn gpu_info(&self) -> Option<&GpuInfo> {
        self.stream().map(|stream| &stream.gpu().info)
    }

    /// The bytes of GPU memory that no process is using.
    pub fn free_memory(&self) -> Result<usize> {
        self.require_gpu("free memory")?.gpu().free_memory()
    }

    /// How many blocks of `kernel` fit on one multiprocessor at once. It compiles the kernel if need be.
    pub fn resident_blocks(&self, kernel: &Kernel) -> Result<u32> {
        let stream = self.require_gpu("occupancy")?;
        stream.gpu().modules.get(stream, kernel)?.resident_blocks(kernel)
    }

    /// Counts of the work on this stream, and of the memory held.
    pub fn stats(&self) -> Stats {
        let on_cpu =
            || Stats { pooled_bytes: gpu_fuse_cpu::block::pooled_bytes() as u64, ..self.counts().snapshot() };
        self.stream().map_or_else(on_cpu, |stream| stream.stats())
    }

    /// Bounds the memory that dropped arrays leave in this GPU's pools: by default a quarter of the GPU's.
    pub fn set_pool_limit(&self, bytes: usize) {
        if let Some(stream) = self.stream() {
            stream.gpu().set_pool_limit(bytes);
        }
    }

    /// Gives pooled memory back to the system. On a GPU it waits for the streams that had some.
    pub fn release_memory(&self) {
        self.stream().map_or_else(gpu_fuse_cpu::block::release, |stream| stream.gpu().release_memory());
    }

    /// Unloads this GPU's kernels, other than those that graphs use. Later calls load them again.
    pub fn release_kernels(&self) {
        if let Some(stream) = self.stream() {
            stream.gpu().modules.release();
        }
    }

    #[inline]
    pub(crate) fn stream(&self) -> Option<&Arc<Stream>> {
        match &self.0 {
            Backend::Cpu(_) => None,
            Backend::Cuda(stream) => Some(stream),
        }
    }

    fn require_gpu(&self, what: &str) -> Result<&Arc<Stream>> {
        self.stream().ok_or_else(|| Error::new(ErrorKind::Device, format!("only a GPU reports {what}")))
    }

    pub(crate) fn counts(&self) -> &Counts {
        match &self.0 {
            Backend::Cpu(counts) => counts,
            Backend::Cuda(stream) => &stream.counts,
        }
    }

    /// A number that the streams of one GPU context share, and 0 for the CPU.
    #[inline]
    pub(crate) fn place(&self) -> usize {
        self.stream().map_or(0, |stream| stream.gpu().place())
    }

    #[inline]
    pub(crate) fn shares_memory_with(&self, other: &Device) -> bool {
        self.place() == other.place()
    }
}

/// `cpu`, `cuda` or `cuda:N`.
impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Device> {
        match (name, name.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok())) {
            ("cpu", _) => Ok(Device::cpu()),
            ("cuda", _) => Device::cuda(0),
            (_, Some(ordinal)) => Device::cuda(ordinal),
            _ => Err(Error::new(ErrorKind::Argument, format!("{name:?} is not a device"))
                .with_help("FUSE_DEVICE and device names are `cpu`, `cuda` or `cuda:N`")),
        }
    }
}

/// Two devices are equal if they are the CPU, or the same stream.
impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        self.stream().map(Arc::as_ptr) == other.stream().map(Arc::as_ptr)
    }
}

impl Eq for Device {}

/// `cpu` or `cuda:0`.
impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gpu_info() {
            None => f.write_str("cpu"),
            Some(info) => write!(f, "cuda:{}", info.ordinal),
        }
    }
}

/// `cpu`, or `cuda:0 (NVIDIA H100 80GB HBM3, sm_90)`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")?;
        self.gpu_info().map_or(Ok(()), |info| write!(f, " ({}, {})", info.name, info.arch))
    }
}
