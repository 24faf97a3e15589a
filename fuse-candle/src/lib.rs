//! [gpu-fuse](gpu_fuse) on candle's tensors, on the CPU and on CUDA, with no copy. `backward()` goes through a
//! program, by one more kernel.
//!
//! ```
//! use candle_core::{Device, Tensor, Var};
//! use gpu_fuse_candle::fuse;
//!
//! let x = Tensor::new(&[1.0f32, 2.0], &Device::Cpu)?;
//! let w = Var::new(&[3.0f32, 4.0], &Device::Cpu)?;
//! let loss = fuse! { sum(x * w * w) }?;
//! assert_eq!(loss.backward()?.get(&w).unwrap().to_vec1::<f32>()?, [6.0, 16.0]);
//! # Ok::<(), candle_core::Error>(())
//! ```

mod backward;
mod input;
#[doc(hidden)]
pub mod macros;
mod memory;
mod program;

#[doc(hidden)]
pub use gpu_fuse::Element;
pub use gpu_fuse::define;
pub use input::{AsInput, Input};
pub use program::Program;
