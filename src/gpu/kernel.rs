//! Starting one kernel.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

use cudarc::driver::sys;
use gpu_fuse_codegen::{Argument, Kernel, Overlap};
use gpu_fuse_core::Result;

use crate::cuda::driver::Status;
use crate::cuda::{Gpu, Module};
use crate::program::call::Frame;

#[derive(Clone)]
pub(super) struct Launch {
    pub module: Weak<Module>,
    /// Valid while the module lives.
    function: usize,
    grid: u32,
    block: u32,
    cooperative: bool,
    pub overlap: Option<Overlap>,
    shared_bytes: u32,
    arguments: Vec<Argument>,
}

/// The addresses of what kernels use besides the plan's buffers.
#[derive(Default)]
pub(super) struct Workspace {
    pub scratch: usize,
    pub counters: Range<usize>,
    pub fault: usize,
}

impl Launch {
    pub fn new(module: &Arc<Module>, kernel: &Kernel) -> Launch {
        Launch {
            module: Arc::downgrade(module),
            function: module.function() as usize,
            grid: kernel.grid,
            block: kernel.block,
            cooperative: kernel.cooperative,
            overlap: kernel.overlap.clone(),
            shared_bytes: kernel.shared_bytes,
            arguments: kernel.arguments.clone(),
        }
    }

    /// Puts the bits of its arguments in the frame's `values`.
    #[inline]
    pub fn bind(&self, frame: &mut Frame, workspace: &Workspace) {
        frame.values.clear();
        frame.values.extend(self.arguments.iter().map(|argument| match *argument {
            Argument::Buffer(buffer) => frame.addresses[buffer] as u64,
            Argument::Scratch(offset) => (workspace.scratch + offset) as u64,
            Argument::Counters(offset) => (workspace.counters.start + offset) as u64,
            Argument::Status(offset) => {
                (workspace.counters.start + workspace.counters.len() / 2 + offset) as u64
            }
            Argument::Fault => workspace.fault as u64,
            Argument::Uniform(position) => frame.uniforms[position],
            Argument::Value(bits) => bits,
        }));
    }

    /// Queues it on `raw` with the `values` that were bound. The context must be current, and the module must stay loaded.
    #[inline]
    pub fn start(
        &self,
        gpu: &Gpu,
        raw: sys::CUstream,
        captured: bool,
        values: &mut [u64],
        pointers: &mut Vec<*mut c_void>,
    ) -> Result<()> {
        pointers.clear();
        pointers.extend(values.iter_mut().map(|value| std::ptr::from_mut(value).cast()));
        // A kernel may start before the one ahead of it ends, since it waits for that one itself.
        // Graphs have had such edges since CUDA 12.3.
        let overlaps = gpu.info.arch.has_clusters() && (!captured || gpu.driver.version >= (12, 3));
        let mut attribute = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { pad: [0; 64] },
        };
        attribute.value.programmaticStreamSerializationAllowed = 1;
        // The driver then starts no block until all can be resident.
        let mut together = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
            ..attribute
        };
        together.value.cooperative = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: self.grid,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.block,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            hStream: raw,
            attrs: if self.cooperative { &mut together } else { &mut attribute },
            numAttrs: (overlaps || self.cooperative).into(),
        };
        // SAFETY: the kernel was generated for these arguments and layouts, and stays within them. Its
        // memory is reused only by work that follows it, and its module is unloaded only when idle.
        unsafe { sys::cuLaunchKernelEx(&config, self.function as _, pointers.as_mut_ptr(), null_mut()) }
            .or("launch a kernel")
    }
}
