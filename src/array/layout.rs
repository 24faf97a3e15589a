//! Where an array's elements lie in its storage.
//!
//! A `Layout` is checked when it is made: its element count and its reach in bytes fit an `isize`.

use std::ops::Range;

use gpu_fuse_core::signature::row_major_strides;
use gpu_fuse_core::{ArraySpec, DType, Error, ErrorKind, Result};
use smallvec::SmallVec;

const MOST_AXES: usize = 64;

/// A value for each axis. Up to four need no allocation, which a call on foreign arrays would make for each of them.
pub(crate) type Axes<T> = SmallVec<[T; 4]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub dtype: DType,
    pub shape: Axes<usize>,
    pub strides: Axes<isize>,
    /// The bytes that the elements touch, from element `[0, 0, …]`. Empty where there are none.
    pub reach: Range<isize>,
}

impl Layout {
    pub fn dense(dtype: DType, shape: &[usize]) -> Result<Layout> {
        Layout::new(dtype, shape, &row_major_strides(shape))
    }

    pub fn new(dtype: DType, shape: &[usize], strides: &[isize]) -> Result<Layout> {
        if shape.len() > MOST_AXES {
            let message = format!("an array has at most {MOST_AXES} axes, not {}", shape.len());
            return Err(Error::new(ErrorKind::Limit, message));
        }
        if shape.len() != strides.len() {
            let message = format!("shape {shape:?} needs {} strides, not {}", shape.len(), strides.len());
            return Err(Error::new(ErrorKind::Shape, message));
        }
        let reach = reach(dtype, shape, strides).ok_or_else(|| {
            Error::new(ErrorKind::Limit, format!("an array of {dtype} with shape {shape:?} is too large"))
                .with_help("its size, and the distance between its ends, must be under 2^63 bytes")
        })?;
        Ok(Layout { dtype, shape: Axes::from_slice(shape), strides: Axes::from_slice(strides), reach })
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of a dense copy.
    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    pub fn spec(&self, address: usize) -> ArraySpec {
        let (shape, strides) = (self.shape.to_vec(), self.strides.to_vec());
        ArraySpec { dtype: self.dtype, shape, strides, misalignment: address % ArraySpec::ALIGNMENT }
    }

    /// The extent and stride of each axis that is longer than one.
    pub fn long_axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|(extent, _)| *extent > 1)
    }

    /// Whether the elements follow one another in row-major order.
    pub fn is_dense(&self) -> bool {
        let follow = |next: isize, (extent, stride)| (stride == next).then(|| next * extent as isize);
        self.reach.is_empty() || self.long_axes().rev().try_fold(1, follow).is_some()
    }

    /// Whether two positions might be one element. It errs towards yes.
    pub fn may_overlap_itself(&self) -> bool {
        let mut axes: Vec<_> =
            self.long_axes().map(|(extent, stride)| (stride.unsigned_abs(), extent)).collect();
        axes.sort_unstable();
        let clear =
            |span: usize, &(stride, extent): &_| (stride > span).then(|| span + stride * (extent - 1));
        !self.reach.is_empty() && axes.iter().try_fold(0, clear).is_none()
    }

    /// Whether an element might share a byte with one of `other`, which starts `distance` bytes
    /// later. It errs towards yes, but tells interleaved views apart: columns, even and odd items.
    #[inline]
    pub fn may_overlap(&self, other: &Layout, distance: isize) -> bool {
        let (mine, theirs) = (&self.reach, &other.reach);
        let ranges_meet = mine.start.max(theirs.start.saturating_add(distance))
            < mine.end.min(theirs.end.saturating_add(distance));
        let interleaved = |(_, stride): (usize, isize)| {
            let period = (stride * self.dtype.size() as isize).abs();
            period != 0 && {
                let (mine, theirs) = (self.reach_modulo(period), other.reach_modulo(period));
                let gap = (theirs.start + distance - mine.start).rem_euclid(period);
                gap >= mine.end - mine.start && theirs.end - theirs.start <= period - gap
            }
        };
        ranges_meet && !self.long_axes().any(interleaved)
    }

    /// The reach of the axes that do not step by a multiple of `period` bytes.
    fn reach_modulo(&self, period: isize) -> Range<isize> {
        let size = self.dtype.size() as isize;
        let within = self.long_axes().filter(|(_, stride)| stride * size % period != 0);
        within.fold(0..size, |reach, (extent, stride)| {
            let far = stride * size * (extent as isize - 1);
            reach.start + far.min(0)..reach.end + far.max(0)
        })
    }

    /// Copies the elements, in row-major order, out of the bytes of their reach.
    pub fn gather(&self, reach: &[u8], to: &mut [u8]) {
        let size = self.dtype.size();
        let mut axes: Vec<_> = self.long_axes().collect();
        let run = axes.pop_if(|(_, stride)| *stride == 1).map_or(size, |(extent, _)| extent * size);
        let mut position = vec![0; axes.len()];
        let mut from = -self.reach.start;
        for to in to.chunks_exact_mut(run) {
            to.copy_from_slice(&reach[from as usize..][..run]);
            for (index, &(extent, stride)) in position.iter_mut().zip(&axes).rev() {
                *index += 1;
                if *index < extent {
                    from += stride * size as isize;
                    break;
                }
                *index = 0;
                from -= stride * (size * (extent - 1)) as isize;
            }
        }
    }
}

fn reach(dtype: DType, shape: &[usize], strides: &[isize]) -> Option<Range<isize>> {
    let size = dtype.size() as isize;
    let (mut bytes, mut reach) = (size, 0..size);
    for (&extent, &stride) in shape.iter().zip(strides) {
        let extent = isize::try_from(extent).ok()?.max(1);
        bytes = bytes.checked_mul(extent)?;
        let far = stride.checked_mul(size)?.checked_mul(extent - 1)?;
        reach = reach.start.checked_add(far.min(0))?..reach.end.checked_add(far.max(0))?;
    }
    reach.end.checked_sub(reach.start)?;
    Some(if shape.contains(&0) { 0..0 } else { reach })
}
