//! Starting one kernel.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

use cudarc::driver::sys;
use gpu_fuse_codegen::{Argument, Flag, Kernel, Overlap};
use gpu_fuse_core::Result;

use crate::cuda::driver::Status;
use crate::cuda::queue::Node;
use crate::cuda::{Gpu, Module};
use crate::program::call::Frame;

#[derive(Clone)]
pub(super) struct Launch {
    pub module: Weak<Module>,
    /// Valid while the module lives.
    function: usize,
    pub grid: u32,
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
            Argument::Flag(_) => 0,
            Argument::Value(bits) => bits,
        }));
    }

    /// Changes a flag among the `values` that were bound, if the kernel has that one.
    pub fn set(&self, flag: Flag, is_set: bool, values: &mut [u64]) {
        if let Some(position) = self.arguments.iter().position(|&own| own == Argument::Flag(flag)) {
            values[position] = is_set.into();
        }
    }

    /// Gives other `values` to the `node` that it was captured as. The context must be current.
    pub fn update(&self, node: Node, values: &mut [u64]) -> Result<()> {
        let mut pointers = Vec::from_iter(pointers_to(values));
        let parameters = sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.function as _,
            gridDimX: self.grid,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.block,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            kernelParams: pointers.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        // SAFETY: the node's graph is being captured, and keeps the module loaded. The driver copies the values.
        unsafe { sys::cuGraphKernelNodeSetParams_v2(node.raw(), &parameters) }
            .or("change a kernel of a graph")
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
        pointers.extend(pointers_to(values));
        // A kernel may start before the one ahead of it ends, since it waits for that one itself.
        let overlaps = gpu.has_dependent_launch(captured);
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

#[inline]
fn pointers_to(values: &mut [u64]) -> impl Iterator<Item = *mut c_void> {
    values.iter_mut().map(|value| std::ptr::from_mut(value).cast())
}
