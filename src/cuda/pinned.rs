//! Page-locked host memory, which a GPU reaches at the same address as the host.

use std::ptr::null_mut;
use std::sync::atomic::AtomicU32;

use cudarc::driver::sys;
use gpu_fuse_core::Result;
use parking_lot::Mutex;

use super::Gpu;
use super::driver::Status;

/// An allocation, which starts as zeros. Its owner sees to it that no queued work uses it when it is dropped.
pub(crate) struct PinnedBytes {
    gpu: &'static Gpu,
    pub address: usize,
}

impl PinnedBytes {
    pub fn new(gpu: &'static Gpu, bytes: usize) -> Result<PinnedBytes> {
        let _entered = gpu.enter()?;
        let mut pointer = null_mut();
        // Not write-combined, which the host would be slow to read.
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the context is current.
        unsafe { sys::cuMemHostAlloc(&mut pointer, bytes.max(1), flags) }.or("pin host memory")?;
        // SAFETY: it was just allocated.
        unsafe { pointer.cast::<u8>().write_bytes(0, bytes) };
        Ok(PinnedBytes { gpu, address: pointer as usize })
    }
}

impl Drop for PinnedBytes {
    fn drop(&mut self) {
        if let Ok(_entered) = self.gpu.enter() {
            // SAFETY: it is ours, and idle.
            unsafe { sys::cuMemFreeHost(self.address as _) };
        }
    }
}

/// Whether `bytes` lie within one page-locked allocation, ours or anyone's. The context must be current.
pub(crate) fn is_pinned(bytes: &[u8]) -> bool {
    use sys::CUpointer_attribute as Attribute;
    let mut attributes = [
        Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ];
    let (mut kind, mut start, mut size) = (0u32, 0usize, 0usize);
    let mut results = [(&raw mut kind).cast(), (&raw mut start).cast(), (&raw mut size).cast()];
    // SAFETY: each result has its attribute's type. For ordinary memory the call succeeds and gives zeros.
    let status = unsafe {
        sys::cuPointerGetAttributes(3, attributes.as_mut_ptr(), results.as_mut_ptr(), bytes.as_ptr() as _)
    };
    status == sys::CUresult::CUDA_SUCCESS
        && kind == sys::CUmemorytype::CU_MEMORYTYPE_HOST as u32
        && bytes.as_ptr_range().end as usize <= start + size
}

/// A GPU's idle [`Word`]s. Their pages are never freed; there are as many as were ever in use at once.
#[derive(Default)]
pub(crate) struct Words(Mutex<Vec<usize>>);

/// Sixteen aligned bytes that kernels write and the host reads: a fault, or a scalar result. Its
/// owner sees to it that no queued work writes it when it is dropped.
pub(crate) struct Word {
    gpu: &'static Gpu,
    pub address: usize,
}

impl Word {
    pub const BYTES: usize = 16;
    const PAGE: usize = 64 << 10;

    pub fn new(gpu: &'static Gpu) -> Result<Word> {
        let mut idle = gpu.words.0.lock();
        loop {
            if let Some(address) = idle.pop() {
                return Ok(Word { gpu, address });
            }
            let page = std::mem::ManuallyDrop::new(PinnedBytes::new(gpu, Word::PAGE)?);
            idle.extend((page.address..page.address + Word::PAGE).step_by(Word::BYTES));
        }
    }

    /// Its first four bytes, which a kernel may be storing to.
    pub fn atomic(&self) -> &AtomicU32 {
        // SAFETY: the address is aligned and stays mapped, and the host touches it only through `self`.
        unsafe { AtomicU32::from_ptr(self.address as *mut u32) }
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        self.gpu.words.0.lock().push(self.address);
    }
}
