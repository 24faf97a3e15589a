//! Vectors on the host, and copies within its memory.

use gpu_fuse_core::Result;
use gpu_fuse_cpu::block::exhausted;

/// What one thread copies at a time.
const PIECE: usize = 256 << 10;

/// A vector of `len` zeros, or an error where there is no room for it.
pub(crate) fn zeroed_vec<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| exhausted(len.saturating_mul(size_of::<T>())))
}

/// `copy_from_slice`, shared among the CPU device's threads where it is large.
pub(crate) fn copy(to: &mut [u8], from: &[u8]) {
    if from.len() < 4 * PIECE {
        return to.copy_from_slice(from);
    }
    gpu_fuse_cpu::parallel_for(to.chunks_mut(PIECE).zip(from.chunks(PIECE)), |(to, from)| {
        to.copy_from_slice(from)
    });
}
