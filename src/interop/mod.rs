//! Other libraries' arrays as arguments, with no copy, and results in their types.
//!
//! Borrowed memory enters a call as a [`Loan`]. Memory that changes hands becomes the owner of an array.

#[cfg(feature = "nccl")]
mod communicator;
mod cudarc;
#[cfg(feature = "dlpack")]
mod dlpack;
mod loan;
#[cfg(feature = "nccl")]
mod nccl;
#[cfg(feature = "ndarray")]
mod ndarray;

#[cfg(feature = "nccl")]
pub use self::communicator::{Communicator, CommunicatorId};
pub use self::cudarc::CudaResult;
pub(crate) use self::loan::Loan;
