//! Host memory that a GPU copies at the full speed of its link.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use gpu_fuse_core::Result;
use gpu_fuse_cpu::block::HostBlock;

use crate::array::layout::Layout;
use crate::cuda::PinnedBytes;
use crate::{Device, Element};

/// A slice of page-locked host memory, from [`Device::pinned`]. Uploads, downloads and
/// [`Program::stream`](crate::Program::stream) use it where it lies, with no staging copy.
pub struct Pinned<T> {
    address: usize,
    len: usize,
    _memory: (Option<PinnedBytes>, Option<HostBlock>),
    _elements: PhantomData<T>,
}

impl Device {
    /// `len` zeros in page-locked host memory; for the CPU, in ordinary memory.
    pub fn pinned<T: Element>(&self, len: usize) -> Result<Pinned<T>> {
        let bytes = Layout::dense(T::DTYPE, &[len])?.bytes();
        let (address, memory) = match self.stream() {
            Some(stream) => {
                let pinned = PinnedBytes::new(stream.gpu(), bytes)?;
                (pinned.address, (Some(pinned), None))
            }
            None => {
                let mut block = HostBlock::new(bytes, true)?;
                (block.address() as usize, (None, Some(block)))
            }
        };
        Ok(Pinned { address, len, _memory: memory, _elements: PhantomData })
    }
}

impl<T: Element> Deref for Pinned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is ours, aligned and started as zeros, which are a value of every element
        // type. No copy outlasts the borrow that it was given.
        unsafe { std::slice::from_raw_parts(self.address as *const T, self.len) }
    }
}

impl<T: Element> DerefMut for Pinned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut T, self.len) }
    }
}

impl<T: Element> fmt::Debug for Pinned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pinned({}[{}])", T::DTYPE, self.len)
    }
}
