//! Write an array expression in Rust; get one CUDA kernel.
//!
//! ```
//! use gpu_fuse::{Device, fuse};
//!
//! let device = Device::auto()?; // The first CUDA GPU, or the CPU where there is none.
//! let x = device.upload(&[-1.0f32, 2.0, -3.0])?;
//! let total: f32 = fuse! { sum(abs(x)) }?.item()?;
//! assert_eq!(total, 6.0);
//! # Ok::<(), gpu_fuse::Error>(())
//! ```
//!
//! A [`Device`] holds [`Array`]s, and [`fuse!`] runs a program over them. [`Program::parse`] and
//! [`Program::build`] make the same programs at run time. The [`manual`] describes the language.

mod arg;
mod array;
pub mod bench;
pub mod cache;
mod cpu;
mod cuda;
pub mod custom;
mod device;
mod dump;
mod element;
pub mod explain;
mod gpu;
mod host_memory;
mod interop;
#[doc(hidden)]
pub mod macros;
pub mod manual;
mod pinned;
mod program;
mod replay;
mod stats;
mod storage;

pub use arg::{Arg, AsArg, AsTarget, ListItem};
pub use array::Array;
pub use cuda::{Cubin, GpuInfo, NvrtcInfo, compile_cubin, driver_version, nvrtc_info};
pub use device::{Device, StreamLoan};
#[cfg(feature = "dlpack")]
pub use dlpark;
pub use element::Element;
pub use float8::{F8E4M3, F8E5M2};
pub use gpu_fuse_codegen::{Arch, Compiled, Kernel};
pub use gpu_fuse_core::{ArraySpec, DType, Error, ErrorKind, Graph, InputSpec, Result, Scalar, builder};
pub use gpu_fuse_cpu::interruptible;
pub use half::{bf16, f16};
pub use interop::CudaResult;
#[cfg(feature = "nccl")]
pub use interop::{Communicator, CommunicatorId};
pub use pinned::Pinned;
pub use program::{Derivative, HostArray, HostOutput, Kept, Outline, Program, Sharded};
pub use replay::Replay;
pub use stats::Stats;
pub use {cudarc, float8, half};
