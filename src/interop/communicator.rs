//! An NCCL communicator that works with NVIDIA's pip package, and is an error where there is no NCCL.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};

use cudarc::driver::sys::{CUdeviceptr, CUstream};
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut};
use gpu_fuse_core::{Error, ErrorKind, Result};

use super::cudarc::failure;
use super::nccl::nccl_failure;
use crate::cuda::Gpu;
use crate::cuda::libraries::{bindings, candidates};
use crate::{Arg, Array, Device, Sharded};

/// `ncclUint64`, as nccl.h numbers its types.
const UINT64: c_int = 5;

type Handle = *mut c_void;

bindings! {
    Api {
        fn ncclGetErrorString(c_int) -> *const c_char;
        fn ncclGetUniqueId(*mut CommunicatorId) -> c_int;
        fn ncclCommInitRank(*mut Handle, c_int, CommunicatorId, c_int) -> c_int;
        fn ncclAllGather(CUdeviceptr, CUdeviceptr, usize, c_int, Handle, CUstream) -> c_int;
        fn ncclCommAbort(Handle) -> c_int;
    }
}

impl Api {
    fn get() -> Result<&'static Api> {
        static API: LazyLock<Option<Api>> =
            LazyLock::new(|| candidates("libnccl.so.2".into()).find_map(|path| Api::open(&path)));
        API.as_ref().ok_or_else(|| {
            Error::new(ErrorKind::Device, "NCCL (libnccl.so.2) was not found").with_help(
                "install it with `pip install nvidia-nccl-cu13` (`nvidia-nccl-cu12` for a CUDA 12 driver) or \
                 `conda install -c conda-forge nccl`, or put its folder on the library path",
            )
        })
    }

    fn check(&self, status: c_int, action: &str) -> Result<()> {
        // SAFETY: it gives static text for any number.
        let cause = || unsafe { CStr::from_ptr((self.ncclGetErrorString)(status)) }.to_string_lossy();
        if status == 0 { Ok(()) } else { Err(nccl_failure(action, cause())) }
    }
}

/// Where the ranks of a [`Communicator`] meet. One rank makes it, and sends its bytes to the others by any means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct CommunicatorId(pub [u8; 128]);

impl CommunicatorId {
    /// A new id, which serves one communicator. This process must live until all the ranks have joined.
    pub fn new() -> Result<CommunicatorId> {
        let (api, mut id) = (Api::get()?, CommunicatorId([0; _]));
        // SAFETY: the id has the layout of `ncclUniqueId`.
        api.check(unsafe { (api.ncclGetUniqueId)(&mut id) }, "make an id")?;
        Ok(id)
    }
}

/// One rank of a group of GPUs that reduce shards together, through NCCL.
pub struct Communicator {
    api: &'static Api,
    handle: Handle,
    gpu: &'static Gpu,
    stream: Arc<CudaStream>,
    ranks: usize,
}

// SAFETY: NCCL lets any thread use a communicator, so long as one does at a time. It is not `Sync`.
unsafe impl Send for Communicator {}

impl Communicator {
    /// Joins the group `id` as number `rank` of `ranks`, on the GPU of `device`. It returns once all have joined.
    pub fn join(device: &Device, id: CommunicatorId, rank: usize, ranks: usize) -> Result<Communicator> {
        let Some(gpu) = device.stream().map(|stream| stream.gpu()) else {
            return Err(Error::new(ErrorKind::Device, "NCCL works only on a GPU").with_help(
                "on the CPU, move the states between `Sharded::partial` and `Sharded::merge` yourself",
            ));
        };
        let Some(count) = c_int::try_from(ranks).ok().filter(|_| rank < ranks) else {
            return Err(Error::new(ErrorKind::Argument, format!("there is no rank {rank} of {ranks}"))
                .with_help("ranks are numbered from 0"));
        };
        let (api, _entered, mut handle) = (Api::get()?, gpu.enter()?, null_mut());
        let stream = gpu.context.new_stream().map_err(failure)?;
        // SAFETY: the GPU's context is current, which is how NCCL learns the device.
        let status = unsafe { (api.ncclCommInitRank)(&mut handle, count, id, rank as c_int) };
        api.check(status, "join the ranks")?;
        Ok(Communicator { api, handle, gpu, stream, ranks })
    }

    /// The outputs of `program` over the shards of all ranks, taken in the order of the ranks. Each rank
    /// calls this with its own shard, from its own thread or process, and all get the same bits.
    ///
    /// It waits for every rank's partial state, so that a mistake or fault on one is an error on all.
    pub fn all_reduce(&self, program: &Sharded, args: &[Arg<'_>]) -> Result<Vec<Array>> {
        let (_current, stream) = (self.gpu.bind()?, &self.stream);
        program.gather_and_merge(stream, self.ranks, args, |own, all| {
            let ((from, _read), (to, _written)) = (own.device_ptr(stream), all.device_ptr_mut(stream));
            // SAFETY: `all` has room for each rank's words, and both are freed only in the order of the stream.
            let status = unsafe {
                (self.api.ncclAllGather)(from, to, own.len(), UINT64, self.handle, stream.cu_stream())
            };
            self.api.check(status, "gather the states")
        })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if let Ok(_entered) = self.gpu.enter() {
            // Aborting, unlike destroying, does not wait for the other ranks. It would cut short a gather that is queued.
            let _ = self.stream.synchronize();
            // SAFETY: it is ours, and idle.
            unsafe { (self.api.ncclCommAbort)(self.handle) };
        }
    }
}
