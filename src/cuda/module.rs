//! Loaded kernels: found in memory, else in the disk cache, else compiled.
//!
//! Threads that want the same new kernel wait for one of them to make it; no one else waits.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys;
use gpu_fuse_codegen::{Arch, Kernel};
use gpu_fuse_core::{ErrorKind, Result};
use parking_lot::Mutex;

use super::compile::{Cubin, Job, UNOPTIMISED};
use super::driver::Status;
use super::nvrtc;
use super::queue::Queue;
use super::{Gpu, Stream};
use crate::cache::{self, Key};

/// Beyond this many, the half that was asked for least recently is unloaded.
const MOST_LOADED: usize = 2048;

pub(crate) struct Module {
    gpu: &'static Gpu,
    raw: usize,
    function: usize,
}

impl Module {
    fn load(gpu: &'static Gpu, cubin: &Cubin, kernel: &Kernel) -> Result<Module> {
        let _entered = gpu.enter()?;
        let (mut raw, mut function) = (null_mut(), null_mut());
        let name = CString::new(kernel.name.as_str()).unwrap_or_default();
        let image = cubin.bytes.as_ptr().cast();
        let (mut option, mut level_zero) = (sys::CUjit_option::CU_JIT_OPTIMIZATION_LEVEL, null_mut());
        // SAFETY: the image is a whole cubin or PTX, from NVRTC or checked against its checksum.
        unsafe {
            match gpu.actual_arch != gpu.info.arch && cubin.log.starts_with(UNOPTIMISED) {
                true => sys::cuModuleLoadDataEx(&mut raw, image, 1, &mut option, &mut level_zero),
                false => sys::cuModuleLoadData(&mut raw, image),
            }
            .or("load a kernel")?;
            sys::cuModuleGetFunction(&mut function, raw, name.as_ptr())
                .or("load a kernel")
                .inspect_err(|_| _ = sys::cuModuleUnload(raw))?;
        }
        let module = Module { gpu, raw: raw as usize, function: function as usize };
        if kernel.shared_bytes > 0 {
            // Kernels with one source may differ in this, so each may have all that is there.
            let (most, bytes) = (
                sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                gpu.limits.dynamic_shared_bytes,
            );
            // SAFETY: the function is loaded.
            unsafe { sys::cuFuncSetAttribute(function, most, bytes as _) }
                .or("give a kernel its shared memory")?;
        }
        Ok(module)
    }

    #[inline]
    pub fn function(&self) -> sys::CUfunction {
        self.function as sys::CUfunction
    }

    pub fn resident_blocks(&self, kernel: &Kernel) -> Result<u32> {
        let _entered = self.gpu.enter()?;
        let mut blocks = 0;
        // SAFETY: the function is loaded.
        unsafe {
            sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.function(),
                kernel.block as _,
                kernel.shared_bytes as _,
            )
        }
        .or("work out a kernel's occupancy")?;
        Ok(blocks as u32)
    }

    /// Whether the multiprocessors that `queue` runs on can hold one of the clusters of `kernel`, which this
    /// module is. Those of a green context or a small MIG instance may be too few, or too far apart.
    pub fn fits_a_cluster(&self, kernel: &Kernel, queue: &Queue) -> Result<bool> {
        let _entered = self.gpu.enter()?;
        // SAFETY: zero is valid for each field.
        let empty = unsafe { std::mem::zeroed() };
        let config = sys::CUlaunchConfig {
            gridDimX: kernel.cluster,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: kernel.block,
            blockDimY: 1,
            blockDimZ: 1,
            hStream: queue.raw(),
            ..empty
        };
        let mut clusters = 0;
        // SAFETY: the function is loaded, and declares the size of its clusters. The stream is live.
        match unsafe { sys::cuOccupancyMaxActiveClusters(&mut clusters, self.function(), &config) } {
            sys::CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE => Ok(false),
            status => status.or("work out a kernel's occupancy").map(|()| clusters > 0),
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let (gpu, raw) = (self.gpu, self.raw);
        gpu.now_or_later(move || {
            // A warm call does not hold its modules: it checks that they live, with its resources locked.
            gpu.streams().iter().for_each(|stream| stream.await_calls());
            gpu.queues().iter().try_for_each(|queue| queue.finish())?;
            let _entered = gpu.enter()?;
            // SAFETY: no graph holds it, and no stream is running it.
            unsafe { sys::cuModuleUnload(raw as _) };
            Ok(())
        });
    }
}

type Slot = Arc<Mutex<Option<Arc<Module>>>>;

/// A GPU's kernels.
#[derive(Default)]
pub(crate) struct Modules(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// Each with the request that last asked for it.
    slots: HashMap<Key, (Slot, usize)>,
    requests: usize,
}

impl Modules {
    /// The loaded `kernel`. Whatever work that takes is counted as `stream`'s.
    pub fn get(&self, stream: &Stream, kernel: &Kernel) -> Result<Arc<Module>> {
        let gpu = stream.gpu();
        let job = Job::for_gpu(kernel, gpu.info.arch, gpu.actual_arch);
        let slot = self.slot(job.key());
        let mut slot = slot.lock();
        if let Some(module) = &*slot {
            return Ok(module.clone());
        }
        let load = |cubin: &Cubin| match Module::load(gpu, cubin, kernel) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                gpu.empty_pools();
                Module::load(gpu, cubin, kernel)
            }
            module => module,
        };
        // An entry that this driver refuses, as it does those of a newer NVRTC, is replaced.
        let module = match cached(&job).as_ref().map(load) {
            Some(Ok(module)) => {
                stream.counts.disk_hits.add(1);
                module
            }
            refused => {
                let cubin = job.compile().map_err(|error| refused.and_then(Result::err).unwrap_or(error))?;
                stream.counts.compiles.add(1);
                let _ = cache::store(&job.key(), &cubin);
                load(&cubin)?
            }
        };
        Ok(slot.insert(Arc::new(module)).clone())
    }

    fn slot(&self, key: Key) -> Slot {
        // Declared first, so that they are unloaded after the table is unlocked.
        let mut evicted = Vec::new();
        let table = &mut *self.0.lock();
        table.requests += 1;
        if table.slots.len() >= MOST_LOADED && !table.slots.contains_key(&key) {
            let mut ages: Vec<_> = table.slots.values().map(|(_, asked)| *asked).collect();
            let median = *ages.select_nth_unstable(MOST_LOADED / 2).1;
            evicted.extend(table.slots.extract_if(|_, (_, asked)| *asked < median));
        }
        let (slot, asked) = table.slots.entry(key).or_default();
        *asked = table.requests;
        slot.clone()
    }

    pub fn len(&self) -> usize {
        self.0
            .lock()
            .slots
            .values()
            .filter(|(slot, _)| slot.try_lock().is_some_and(|slot| slot.is_some()))
            .count()
    }

    pub fn release(&self) {
        let slots = std::mem::take(&mut self.0.lock().slots);
        drop(slots);
    }
}

/// The disk cache's entry, unless this process has loaded another NVRTC than the one that made it.
fn cached(job: &Job<'_>) -> Option<Cubin> {
    cache::load(&job.key())
        .filter(|cubin| nvrtc::loaded_version().is_none_or(|version| version == cubin.nvrtc))
}

/// Sees to it that the disk cache has `kernel`, as this machine's NVRTC compiles it.
pub(crate) fn precompile(kernel: &Kernel, arch: Arch) -> Result<()> {
    nvrtc::nvrtc_info()?;
    let job = Job::new(kernel, arch);
    if cached(&job).is_some() { Ok(()) } else { cache::store(&job.key(), &job.compile()?) }
}

/// What the assembler says of `kernel`: its registers, spills and shared memory.
pub(crate) fn register_report(kernel: &Kernel, arch: Arch) -> Result<String> {
    let job = Job::new(kernel, arch);
    let compile = || job.compile().inspect(|cubin| _ = cache::store(&job.key(), cubin));
    Ok(cached(&job).map_or_else(compile, Ok)?.log)
}
