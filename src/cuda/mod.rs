//! The CUDA driver and NVRTC, as Rust values. This layer knows addresses and streams, but no array,
//! storage or call: [`crate::gpu`] runs calls with it.
//!
//! A [`Gpu`] is a context, with its loaded kernels. A [`Stream`] has a queue of work, a pool of
//! memory and a list of faults to report. A [`History`] orders the streams that share some memory.

pub(crate) mod arena;
mod compile;
mod context;
pub(crate) mod driver;
pub(crate) mod fault;
mod gpu;
mod history;
pub(crate) mod libraries;
mod module;
mod negation;
mod nvrtc;
mod pinned;
pub(crate) mod pool;
pub(crate) mod queue;
pub(crate) mod scalar_use;
pub(crate) mod stream;
mod transfer;

pub(crate) use arena::Block;
pub(crate) use compile::UNOPTIMISED;
pub use compile::{Cubin, compile_cubin};
pub use driver::driver_version;
pub(crate) use driver::{gpu_count, has_gpu};
pub(crate) use gpu::Gpu;
pub use gpu::GpuInfo;
pub(crate) use history::History;
pub(crate) use module::{Module, precompile, register_report};
pub use nvrtc::{NvrtcInfo, nvrtc_info};
pub(crate) use pinned::PinnedBytes;
pub(crate) use pool::{Span, allocation_size};
pub(crate) use stream::{Stream, counter_size};
