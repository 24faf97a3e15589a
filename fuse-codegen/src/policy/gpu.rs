//! A GPU's limits: facts about the hardware, where [`Tuning`](super::Tuning) holds choices.
//!
//! No limit that differs between GPUs decides an order of additions, so all GPUs add alike.

use crate::Arch;
pub(super) use crate::schedule::WARP;

/// The bytes of a register.
pub(super) const REGISTER_BYTES: usize = 4;
/// A thread's registers are allotted in multiples of this.
pub(super) const REGISTER_GRANULE: usize = 8;
/// The blocks of the largest cluster that CUDA calls portable, and so of the largest that any schedule has.
pub(super) const PORTABLE_CLUSTER: usize = 8;

/// The limits of a GPU, or of the share of one that a green context or a MIG instance has.
///
/// `Gpu::from(arch)` is a whole GPU of that architecture. Its multiprocessors reach only the size of a
/// grid, so kernels that are compiled ahead of time for an architecture serve every model of it. A loop that
/// keeps its state on chip is the exception: it is fitted to the multiprocessors, though its bits do not follow them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gpu {
    /// Its architecture.
    pub arch: Arch,
    /// The most blocks in a thread-block cluster; 1 if it has no clusters.
    pub largest_cluster: usize,
    /// The bytes of static shared memory that a block may have.
    pub shared_bytes_per_block: usize,
    /// The bytes of dynamic shared memory that it may have besides.
    pub dynamic_shared_bytes: usize,
    /// The 32-bit registers of a multiprocessor.
    pub registers_per_multiprocessor: usize,
    /// The most threads that a multiprocessor holds at once.
    pub threads_per_multiprocessor: usize,
    /// The number of multiprocessors, where the model is known.
    pub multiprocessors: Option<usize>,
    /// The bytes of a cache line.
    pub line_bytes: usize,
    /// The bytes of a sector, the unit in which a line is read and written.
    pub sector_bytes: usize,
}

impl From<Arch> for Gpu {
    fn from(arch: Arch) -> Gpu {
        Gpu {
            arch,
            largest_cluster: if arch.has_clusters() { PORTABLE_CLUSTER } else { 1 },
            shared_bytes_per_block: 48 << 10,
            dynamic_shared_bytes: match arch.0 {
                75 => 64 - 48,
                80 | 87 => 163 - 48,
                90 | 100 | 103 => 227 - 48,
                _ => 99 - 48,
            } << 10,
            registers_per_multiprocessor: 1 << 16,
            threads_per_multiprocessor: match arch.0 {
                75 => 1024,
                80 | 90 | 100 | 103 => 2048,
                _ => 1536,
            },
            multiprocessors: None,
            line_bytes: 128,
            sector_bytes: 32,
        }
    }
}
