//! The result of a filter, whose length stays on the device until someone asks for it.
//!
//! The call writes into memory for the longest possible result. If the length is read before
//! anything has used that memory, and is much less, the elements move to memory of their own size.

use std::sync::{Arc, OnceLock};

use elsa::sync::FrozenMap;
use gpu_fuse_core::Result;
use parking_lot::Mutex;

use super::Layout;
use super::transfer::read_bytes;
use crate::storage::Storage;
use crate::{Device, gpu};

/// A result moves if it fills at most one part in this many of its memory. The copy then adds at
/// most 40% to the bytes that the filter has moved, and a result that stays holds under four times its size.
const SHRINK_FACTOR: usize = 4;
/// Memory of up to this many bytes is not worth a copy.
const SMALL_BYTES: usize = 4 << 10;

/// Whether `kept` bytes of a filter's result should move out of the `held` bytes that they were written to.
pub(crate) fn is_worth_shrinking(kept: usize, held: usize) -> bool {
    held > SMALL_BYTES && kept <= held / SHRINK_FACTOR
}

/// The `i64` in `length`, once the work that makes it is done.
pub(crate) fn read_length(device: &Device, length: &Arc<Storage>) -> Result<usize> {
    let mut word = [0; 8];
    read_bytes(device, length, 0, &mut word)?;
    Ok(u64::from_ne_bytes(word) as usize)
}

impl Layout {
    /// The dense layout that has `extent` along `axis`, and is otherwise like this one.
    pub(crate) fn with_extent(&self, axis: usize, extent: usize) -> Result<Layout> {
        let mut shape = self.shape.clone();
        shape[axis] = extent;
        Layout::dense(self.dtype, &shape)
    }
}

pub(super) struct Filtered {
    /// One `i64`.
    pub length: Arc<Storage>,
    /// The axis whose extent that is.
    axis: usize,
    known: OnceLock<usize>,
    /// A graph may give a new length at each replay, while the last shape is still borrowed.
    #[allow(clippy::redundant_allocation, reason = "the map lends out what the box points to")]
    layouts: FrozenMap<usize, Box<Arc<Layout>>>,
    /// The memory that the call wrote, until `elements` is set.
    written: Mutex<Option<Arc<Storage>>>,
    elements: OnceLock<Arc<Storage>>,
}

impl Filtered {
    pub fn new(written: Arc<Storage>, axis: usize, length: Arc<Storage>) -> Filtered {
        let (known, layouts, elements) = Default::default();
        Filtered { length, axis, known, layouts, written: Mutex::new(Some(written)), elements }
    }

    /// The memory of its elements. From the first call on, they stay there.
    pub fn storage(&self) -> &Arc<Storage> {
        self.settle(|_| None)
    }

    /// Fixes where the elements lie, unless that is done: in what `moved` gives, or else where they were written.
    fn settle(&self, moved: impl FnOnce(&Arc<Storage>) -> Option<Arc<Storage>>) -> &Arc<Storage> {
        self.elements.get_or_init(|| {
            let written = self.written.lock().take().expect("it is taken once");
            moved(&written).unwrap_or(written)
        })
    }

    /// Its true layout. It waits for `device` if the length is not known yet.
    pub fn layout(&self, device: &Device, longest: &Layout) -> Result<&Arc<Layout>> {
        let len = self.known.get().copied().map_or_else(|| self.learn_length(device, longest), Ok)?;
        match self.layouts.get(&len) {
            Some(layout) => Ok(layout),
            None => Ok(self.layouts.insert(len, Box::new(Arc::new(longest.with_extent(self.axis, len)?)))),
        }
    }

    fn learn_length(&self, device: &Device, longest: &Layout) -> Result<usize> {
        let len = read_length(device, &self.length)?.min(longest.shape[self.axis]);
        if self.length.replayed {
            return Ok(len);
        }
        let bytes = longest.with_extent(self.axis, len)?.bytes();
        if is_worth_shrinking(bytes, longest.bytes()) {
            // With no room for the copy, the elements are as good where they are.
            self.settle(|written| copy_start(device, written, bytes).ok());
        }
        Ok(*self.known.get_or_init(|| len))
    }
}

/// A new storage with the first `bytes` of `from`.
fn copy_start(device: &Device, from: &Arc<Storage>, bytes: usize) -> Result<Arc<Storage>> {
    let to = Arc::new(Storage::allocate(device, bytes, false)?);
    match device.stream() {
        Some(stream) => gpu::copy(stream, (&to, 0), (from, 0), bytes)?,
        // SAFETY: the host memory is fresh, initialised and `bytes` long, and nothing else has it yet.
        None => from.read_on_host(0, unsafe { std::slice::from_raw_parts_mut(to.address as _, bytes) })?,
    }
    Ok(to)
}
