//! Views: new layouts over an array's storage. None copies, and all are checked.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use gpu_fuse_core::{Error, ErrorKind, Result};

use super::footprint::Footprint;
use super::{Array, Layout};

fn mistake(message: String) -> Error {
    Error::new(ErrorKind::Shape, message)
}

/// `index` as a position among `count`, with negative ones counted from the end.
fn position(index: isize, count: usize) -> Option<usize> {
    let position = if index < 0 { count.checked_add_signed(index)? } else { index as usize };
    (position < count).then_some(position)
}

fn axis_among(axis: isize, count: usize) -> Result<usize> {
    position(axis, count).ok_or_else(|| mistake(format!("axis {axis} is out of range for {count} axes")))
}

impl Array {
    /// A view with any shape and strides, whose first element is `offset` elements from the start
    /// of the memory that this array is a view of. It must stay inside that memory.
    ///
    /// The memory of a foreign array is its own elements and not the gaps between them, and that of
    /// a filter's result ends with its last element.
    pub fn as_strided(&self, shape: &[usize], strides: &[isize], offset: usize) -> Result<Array> {
        let view = self.relaid(shape, strides, offset)?;
        match &view.bounds {
            Some(bounds) if !Footprint::of(bounds).contains(&view.layout, offset) => Err(mistake(format!(
                "shape {shape:?} with strides {strides:?} at offset {offset} leaves the array's own elements, \
                 which have shape {:?} and strides {:?}",
                bounds.shape, bounds.strides
            ))
            .with_help("take the view of a `copy()`")),
            _ => Ok(view),
        }
    }

    /// [`as_strided`](Array::as_strided), for a caller that keeps to this array's elements.
    fn relaid(&self, shape: &[usize], strides: &[isize], offset: usize) -> Result<Array> {
        let (layout, whole) = (Layout::new(self.dtype(), shape, strides)?, self.with_length_known()?);
        let (size, bytes) = (self.dtype().size(), whole.storage().bytes);
        let start = offset as i128 * size as i128;
        let (low, high) = (start + layout.reach.start as i128, start + layout.reach.end as i128);
        if low < 0 || high > bytes as i128 {
            return Err(mistake(format!(
                "shape {shape:?} with strides {strides:?} at offset {offset} leaves the {} elements of the array's memory",
                bytes / size
            )));
        }
        Ok(Array { offset: start as usize, layout: Arc::new(layout), ..whole })
    }

    /// The view that `change` makes of the shape and strides. It gives the first element's move.
    fn view(&self, change: impl FnOnce(&mut Vec<usize>, &mut Vec<isize>) -> Result<isize>) -> Result<Array> {
        let layout = self.layout()?;
        let (mut shape, mut strides) = (layout.shape.to_vec(), layout.strides.to_vec());
        let moved = change(&mut shape, &mut strides)?;
        let moved = if shape.contains(&0) { 0 } else { moved };
        self.relaid(&shape, &strides, (self.offset / self.dtype().size()).wrapping_add_signed(moved))
    }

    /// A range of one axis. As in programs, negative numbers count from the end, and bounds past
    /// an end stop there.
    ///
    /// ```
    /// # let x = gpu_fuse::Device::auto()?.upload_shaped(&[0, 1, 2, 3, 4, 5], &[2, 3])?;
    /// assert_eq!(x.slice(-1, 1..)?.to_vec::<i32>()?, [1, 2, 4, 5]);
    /// # Ok::<(), gpu_fuse::Error>(())
    /// ```
    pub fn slice(&self, axis: isize, range: impl RangeBounds<isize>) -> Result<Array> {
        self.slice_by(axis, range, 1)
    }

    /// Every `step`th item of a range of one axis.
    pub fn slice_by(&self, axis: isize, range: impl RangeBounds<isize>, step: usize) -> Result<Array> {
        if step == 0 {
            return Err(mistake("a slice's step cannot be 0".into()));
        }
        self.view(|shape, strides| {
            let axis = axis_among(axis, shape.len())?;
            let extent = shape[axis] as isize;
            let edge = |index: isize, past: isize| {
                (if index < 0 { index + extent } else { index }).saturating_add(past).clamp(0, extent)
            };
            let start = match range.start_bound() {
                Bound::Included(&index) => edge(index, 0),
                Bound::Excluded(&index) => edge(index, 1),
                Bound::Unbounded => 0,
            };
            let end = match range.end_bound() {
                Bound::Included(&index) => edge(index, 1),
                Bound::Excluded(&index) => edge(index, 0),
                Bound::Unbounded => extent,
            };
            let moved = start.wrapping_mul(strides[axis]);
            shape[axis] = ((end - start).max(0) as usize).div_ceil(step);
            if shape[axis] > 1 {
                strides[axis] *= step as isize;
            }
            Ok(moved)
        })
    }

    /// One position of an axis, with that axis removed.
    pub fn index(&self, axis: isize, index: isize) -> Result<Array> {
        self.view(|shape, strides| {
            let axis = axis_among(axis, shape.len())?;
            let extent = shape.remove(axis);
            let index = position(index, extent).ok_or_else(|| {
                mistake(format!("index {index} is out of range for axis {axis}, of length {extent}"))
            })?;
            Ok(index as isize * strides.remove(axis))
        })
    }

    /// The axes in reverse order.
    pub fn transpose(&self) -> Result<Array> {
        self.permute(&(0..self.ndim() as isize).rev().collect::<Vec<_>>())
    }

    /// The axes in the order `axes`, which names each once.
    pub fn permute(&self, axes: &[isize]) -> Result<Array> {
        self.view(|shape, strides| {
            let order = axes.iter().map(|&axis| axis_among(axis, shape.len())).collect::<Result<Vec<_>>>()?;
            if order.len() != shape.len() || (0..shape.len()).any(|axis| !order.contains(&axis)) {
                return Err(mistake(format!("{axes:?} does not name each axis of shape {shape:?} once")));
            }
            (*shape, *strides) = order.iter().map(|&axis| (shape[axis], strides[axis])).unzip();
            Ok(0)
        })
    }

    /// One axis in reverse order.
    pub fn flip(&self, axis: isize) -> Result<Array> {
        self.view(|shape, strides| {
            let axis = axis_among(axis, shape.len())?;
            let moved = shape[axis].saturating_sub(1) as isize * strides[axis];
            strides[axis] = strides[axis].wrapping_neg();
            Ok(moved)
        })
    }

    /// A new axis of length 1, which is `axis` of the result.
    pub fn new_axis(&self, axis: isize) -> Result<Array> {
        self.view(|shape, strides| {
            let axis = axis_among(axis, shape.len() + 1)?;
            shape.insert(axis, 1);
            strides.insert(axis, 0);
            Ok(0)
        })
    }

    /// The array repeated to `shape`, by NumPy's rules.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Array> {
        self.view(|old, strides| {
            if old.len() > shape.len()
                || old.iter().rev().zip(shape.iter().rev()).any(|(a, b)| a != b && *a != 1)
            {
                return Err(mistake(format!("cannot broadcast {old:?} to {shape:?}")));
            }
            let kept =
                old.iter().zip(&*strides).map(|(&extent, &stride)| if extent == 1 { 0 } else { stride });
            *strides = std::iter::repeat_n(0, shape.len() - old.len()).chain(kept).collect();
            *old = shape.to_vec();
            Ok(0)
        })
    }

    /// The same elements, in row-major order, with a new shape. It is an error where strides cannot
    /// express that; [`contiguous`](Array::contiguous) makes an array that can take any shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Array> {
        let (old, dense) = (self.layout()?, Layout::dense(self.dtype(), shape)?);
        if old.len() != dense.len() {
            return Err(mistake(format!("cannot reshape {:?} to {shape:?}: their sizes differ", old.shape)));
        }
        let strides = if old.is_dense() { Some(dense.strides.to_vec()) } else { regroup(old, shape) };
        let strides = strides.ok_or_else(|| {
            mistake(format!("cannot view {:?} with strides {:?} as {shape:?}", old.shape, old.strides))
                .with_help("copy it first with `contiguous()`, or call `reshape` inside the program")
        })?;
        self.relaid(shape, &strides, self.offset / self.dtype().size())
    }
}

/// Strides for `shape`, if each of its axes lies within one evenly spaced run of `old`.
fn regroup(old: &Layout, shape: &[usize]) -> Option<Vec<isize>> {
    let mut axes = old.long_axes().rev();
    let mut strides = vec![0; shape.len()];
    let (mut left, mut step) = (1, 0isize);
    for (axis, &extent) in shape.iter().enumerate().rev() {
        while left % extent != 0 {
            let (more, stride) = axes.next()?;
            if left == 1 {
                step = stride;
            } else if Some(stride) != step.checked_mul(left as isize) {
                return None;
            }
            left *= more;
        }
        strides[axis] = step;
        left /= extent;
        step = if left == 1 { 0 } else { step * extent as isize };
    }
    Some(strides)
}
