//! Arrays: a layout over shared storage.
//!
//! Every element of an array lies inside its storage.

mod display;
mod foreign;
pub(crate) mod layout;
mod transfer;
mod view;

use std::sync::{Arc, OnceLock};

use elsa::sync::FrozenMap;
use gpu_fuse_core::{ArraySpec, DType, Result};

use crate::Device;
use crate::storage::Storage;
use layout::Layout;
pub(crate) use transfer::expect_len;

/// An n-dimensional array on a [`Device`].
///
/// Clones and views share memory, and an assignment through one shows through all. Any number of
/// threads and streams may share an array: each call sees the whole effect of another, or none of it.
#[derive(Clone)]
pub struct Array {
    pub(crate) storage: Arc<Storage>,
    /// The byte of the storage that holds element `[0, 0, …]`.
    offset: usize,
    /// For a filtered array, that of the longest result.
    layout: Arc<Layout>,
    length: Option<Arc<Length>>,
    /// The stream that calls on it use, where that is not the storage's.
    moved_to: Option<Device>,
}

/// The length of a filtered array, which stays on the device until someone asks.
struct Length {
    storage: Arc<Storage>,
    known: OnceLock<usize>,
    /// A graph may give a new length at each replay, while the last shape is still borrowed.
    #[allow(clippy::redundant_allocation, reason = "the map lends out what the box points to")]
    layouts: FrozenMap<usize, Box<Arc<Layout>>>,
}

impl Array {
    #[inline]
    pub(crate) fn new(storage: Arc<Storage>, layout: Arc<Layout>) -> Array {
        Array { storage, offset: 0, layout, length: None, moved_to: None }
    }

    /// Cuts a one-dimensional array to the `i64` in `length`.
    pub(crate) fn cut_to(self, length: Arc<Storage>) -> Array {
        let length = Length { storage: length, known: OnceLock::new(), layouts: FrozenMap::new() };
        Array { length: Some(Arc::new(length)), ..self }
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
        self.moved_to.as_ref().unwrap_or(&self.storage.device)
    }

    /// Its dtype and layout, as the planner sees them.
    pub fn spec(&self) -> ArraySpec {
        self.layout_or_longest().spec(self.address())
    }

    /// The address of element `[0, 0, …]`.
    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.storage.address + self.offset
    }

    #[inline]
    pub(crate) fn layout(&self) -> Result<&Arc<Layout>> {
        match &self.length {
            None => Ok(&self.layout),
            Some(length) => self.filtered_layout(length),
        }
    }

    fn layout_or_longest(&self) -> &Layout {
        self.layout().unwrap_or(&self.layout)
    }

    fn filtered_layout<'a>(&self, length: &'a Length) -> Result<&'a Arc<Layout>> {
        let len = match length.known.get() {
            Some(len) => *len,
            None => {
                let mut bytes = [0; 8];
                transfer::read_bytes(self.device(), &length.storage, 0, &mut bytes)?;
                let len = (u64::from_ne_bytes(bytes) as usize).min(self.layout.len());
                if length.storage.replayed { len } else { *length.known.get_or_init(|| len) }
            }
        };
        match length.layouts.get(&len) {
            Some(layout) => Ok(layout),
            None => Ok(length.layouts.insert(len, Box::new(Arc::new(Layout::dense(self.dtype(), &[len])?)))),
        }
    }
}
