//! Arrays: a layout over shared storage.
//!
//! Every element of an array lies inside its storage, and inside its bounds where it has some.

mod display;
mod filtered;
mod footprint;
mod foreign;
pub(crate) mod layout;
mod transfer;
mod view;

use std::sync::Arc;

use gpu_fuse_core::{ArraySpec, DType, Result};

use crate::Device;
use crate::storage::Storage;
use filtered::Filtered;
pub(crate) use filtered::{is_worth_shrinking, read_length};
use layout::Layout;
pub(crate) use transfer::expect_len;

/// An n-dimensional array on a [`Device`].
///
/// Clones and views share memory, and an assignment through one shows through all. Any number of
/// threads and streams may share an array: each call sees the whole effect of another, or none of it.
#[derive(Clone)]
pub struct Array {
    memory: Memory,
    /// The byte of the storage that holds element `[0, 0, …]`.
    offset: usize,
    /// For a filtered array, that of the longest result.
    layout: Arc<Layout>,
    /// Where some of the storage may not be the array's to touch, the layout of the array that this is a
    /// view of: a foreign one, or a filter's result. Its lowest element starts the storage.
    bounds: Option<Arc<Layout>>,
    /// The stream that calls on it use, where that is not the storage's.
    moved_to: Option<Device>,
}

#[derive(Clone)]
enum Memory {
    Fixed(Arc<Storage>),
    Filtered(Arc<Filtered>),
}

impl Array {
    #[inline]
    pub(crate) fn new(storage: Arc<Storage>, layout: Arc<Layout>) -> Array {
        Array { memory: Memory::Fixed(storage), offset: 0, layout, bounds: None, moved_to: None }
    }

    /// The start of the array `longest`, with the extent along `axis` that the `i64` in `length` says.
    pub(crate) fn filtered(
        storage: Arc<Storage>,
        longest: Arc<Layout>,
        axis: usize,
        length: Arc<Storage>,
    ) -> Array {
        let is_finished = length.device.is_cpu() && !length.replayed;
        let memory = Memory::Filtered(Arc::new(Filtered::new(storage, axis, length)));
        let array = Array { memory, offset: 0, layout: longest, bounds: None, moved_to: None };
        if is_finished { array.with_length_known().unwrap_or(array) } else { array }
    }

    /// The same elements, in an array whose length no longer depends on the device.
    fn with_length_known(&self) -> Result<Array> {
        let Memory::Filtered(_) = self.memory else { return Ok(self.clone()) };
        let layout = self.layout()?.clone();
        let (memory, moved_to) = (Memory::Fixed(self.storage().clone()), Some(self.device().clone()));
        Ok(Array { memory, offset: 0, bounds: Some(layout.clone()), layout, moved_to })
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.layout.dtype
    }

    /// Its extent along each axis.
    ///
    /// For the result of `filter` this waits for the device. If that work failed, or cannot be
    /// waited for inside a capture, it is the longest possible, and reading the array gives the error.
    pub fn shape(&self) -> &[usize] {
        &self.layout_or_longest().shape
    }

    /// The step along each axis, in elements. It may be zero or negative.
    pub fn strides(&self) -> &[isize] {
        &self.layout.strides
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.layout.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout_or_longest().len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether its elements follow one another in row-major order.
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_dense()
    }

    /// The device that holds it, on the stream that calls on it use.
    #[inline]
    pub fn device(&self) -> &Device {
        match (&self.moved_to, &self.memory) {
            (Some(device), _) => device,
            (None, Memory::Fixed(storage)) => &storage.device,
            (None, Memory::Filtered(filtered)) => &filtered.length.device,
        }
    }

    /// Its dtype and layout, as the planner sees them.
    pub fn spec(&self) -> ArraySpec {
        self.layout_or_longest().spec(self.address())
    }

    /// For a filtered array, ask for the layout first: after this, its memory can no longer shrink.
    #[inline]
    pub(crate) fn storage(&self) -> &Arc<Storage> {
        match &self.memory {
            Memory::Fixed(storage) => storage,
            Memory::Filtered(filtered) => filtered.storage(),
        }
    }

    /// The address of element `[0, 0, …]`.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.storage().address + self.offset
    }

    #[inline]
    pub(crate) fn layout(&self) -> Result<&Arc<Layout>> {
        match &self.memory {
            Memory::Fixed(_) => Ok(&self.layout),
            Memory::Filtered(filtered) => filtered.layout(self.device(), &self.layout),
        }
    }

    fn layout_or_longest(&self) -> &Layout {
        self.layout().unwrap_or(&self.layout)
    }
}
