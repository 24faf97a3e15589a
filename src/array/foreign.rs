//! Arrays over memory that someone else owns, and addresses for code outside this library.

use std::any::Any;
use std::sync::Arc;

use gpu_fuse_core::{DType, Error, ErrorKind, Result};

use super::{Array, Layout};
use crate::device::Backend;
use crate::storage::{Owner, Storage};
use crate::{Device, gpu};

impl Array {
    /// An array over existing memory, with no copy. `pointer` is element `[0, 0, …]`, and `strides`
    /// count elements. `owner` is dropped with the last clone or view. Programs refuse to assign a
    /// `read_only` array.
    ///
    /// # Safety
    /// - Until `owner` is dropped, every byte from the lowest element to the highest is memory of
    ///   `device` that may be read and, unless `read_only`, written. A `bool` is 0 or 1.
    /// - Nothing else writes the elements while a call uses them, or reads them while a call assigns
    ///   them. On a GPU that means that other work on them, the release of the memory included, is in
    ///   order with `device`'s stream: `owner` may be dropped while work is still queued there.
    pub unsafe fn from_raw_parts(
        device: &Device,
        pointer: *mut u8,
        dtype: DType,
        shape: &[usize],
        strides: &[isize],
        owner: Box<dyn Any + Send + Sync>,
        read_only: bool,
    ) -> Result<Array> {
        let layout = Layout::new(dtype, shape.to_vec(), strides.to_vec())?;
        let address =
            if layout.reach.is_empty() { gpu_fuse_core::ArraySpec::ALIGNMENT } else { pointer as usize };
        let start = address.checked_add_signed(layout.reach.start).filter(|start| *start != 0);
        let Some(start) = start.filter(|start| start.is_multiple_of(dtype.size())) else {
            let message = format!("{pointer:p} is null, or is not aligned for {dtype}");
            return Err(Error::new(ErrorKind::Argument, message));
        };
        let mut storage = Storage::new(device.clone(), start, layout.reach.len(), Owner::Foreign(owner));
        storage.read_only = read_only;
        Ok(Array { offset: address - start, ..Array::new(Arc::new(storage), Arc::new(layout)) })
    }

    /// Whether programs refuse to assign it.
    pub fn is_read_only(&self) -> bool {
        self.storage.read_only
    }

    /// The address of element `[0, 0, …]`, valid while a clone of the array lives.
    ///
    /// On a GPU, work that is queued next on [`device`](Array::device)'s stream may read and write
    /// there: it follows all earlier use of the array, on any stream. This does not wait, so it does
    /// not report a fault; [`Device::synchronize`] does.
    pub fn as_ptr(&self) -> Result<*mut u8> {
        if let Backend::Cuda(stream) = &self.device().0 {
            gpu::hand_over(stream, &self.storage)?;
        }
        Ok(self.address() as *mut u8)
    }
}
