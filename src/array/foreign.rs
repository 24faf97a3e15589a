//! Arrays over memory that someone else owns, and addresses for code outside this library.

use std::any::Any;
use std::sync::Arc;

use gpu_fuse_core::{DType, Error, ErrorKind, Result};

use super::{Array, Layout, Memory};
use crate::device::Backend;
use crate::storage::{Owner, Storage};
use crate::{Device, gpu};

impl Array {
    /// An array over existing memory, with no copy. `pointer` is element `[0, 0, …]`, and `strides`
    /// count elements. `owner` is dropped with the last clone or view. Programs refuse to assign a
    /// `read_only` array. In a `bool` array, any byte but 0 is true.
    ///
    /// # Safety
    /// - Until `owner` is dropped, every element is memory of `device` that may be read and, unless
    ///   `read_only`, written. On a GPU the gaps between them may be read too, by a wide load.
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
        let layout = Layout::new(dtype, shape, strides)?;
        let address =
            if layout.reach.is_empty() { gpu_fuse_core::ArraySpec::ALIGNMENT } else { pointer as usize };
        let start = address.checked_add_signed(layout.reach.start).filter(|start| *start != 0);
        let Some(start) = start.filter(|start| start.is_multiple_of(dtype.size())) else {
            let message = format!("{pointer:p} is null, or is not aligned for {dtype}");
            return Err(Error::new(ErrorKind::Argument, message));
        };
        let mut storage = Storage::new(device.clone(), start, layout.reach.len(), Owner::Foreign(owner));
        storage.read_only = read_only;
        let (memory, layout) = (Memory::Fixed(Arc::new(storage)), Arc::new(layout));
        Ok(Array { memory, offset: address - start, bounds: Some(layout.clone()), layout, moved_to: None })
    }

    /// Whether programs refuse to assign it.
    pub fn is_read_only(&self) -> bool {
        matches!(&self.memory, Memory::Fixed(storage) if storage.read_only)
    }

    /// A contiguous array of the same elements that nothing else can reach, and that are all values of
    /// their Rust type. It is a copy unless this array is such already.
    pub(crate) fn into_exclusive(self) -> Result<Array> {
        let mut array = self.with_length_known()?;
        drop(self);
        let is_bool = array.dtype() == DType::Bool;
        let Memory::Fixed(storage) = &mut array.memory else { unreachable!("its length is known") };
        let is_exclusive = Arc::get_mut(storage).is_some_and(|storage| {
            let may_hold_other_bytes = is_bool && matches!(storage.owner, Owner::Foreign(_));
            !storage.read_only && !may_hold_other_bytes
        });
        if is_exclusive { array.contiguous() } else { array.copy() }
    }

    /// The address of element `[0, 0, …]`, valid while a clone of the array lives.
    ///
    /// On a GPU, work that is queued next on [`device`](Array::device)'s stream may read and write
    /// there: it follows all earlier use of the array, on any stream. This does not wait, so it does
    /// not report a fault; [`Device::synchronize`] does.
    pub fn as_ptr(&self) -> Result<*mut u8> {
        if let Backend::Cuda(stream) = &self.device().0 {
            gpu::hand_over(stream, self.storage())?;
        }
        Ok(self.address() as *mut u8)
    }
}
