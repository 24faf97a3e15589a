//! What the planner needs to know of a program's inputs.

use crate::{DType, Scalar};

/// One input, with no data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum InputSpec {
    /// An array.
    Array(ArraySpec),
    /// A list of arrays, as the contiguous array with one axis that it stands for: see [`InputSpec::list`].
    List(ArraySpec),
    /// A scalar. A plan depends on its variant, and on its value only where that sets a shape:
    /// see [`HostProgram::pinned`](crate::host::HostProgram::pinned).
    Scalar(Scalar),
    /// A list of integers, such as a shape or axes.
    Integers(Vec<i64>),
    /// A dtype to convert to.
    DType(DType),
}

impl InputSpec {
    /// A list of arrays of `dtype`, with `len` elements in all.
    pub fn list(dtype: DType, len: usize) -> InputSpec {
        InputSpec::List(ArraySpec::contiguous(dtype, &[len]))
    }

    /// The elements that a kernel can read, if it has any.
    pub fn array(&self) -> Option<&ArraySpec> {
        if let InputSpec::Array(spec) | InputSpec::List(spec) = self { Some(spec) } else { None }
    }
}

/// An array's type and layout.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArraySpec {
    /// The type of its elements.
    pub dtype: DType,
    /// Its extent along each axis.
    pub shape: Vec<usize>,
    /// The step along each axis, in elements. It may be zero or negative.
    pub strides: Vec<isize>,
    /// The address of element `[0, 0, …]`, modulo [`ArraySpec::ALIGNMENT`].
    pub misalignment: usize,
}

impl ArraySpec {
    /// The widest memory access, in bytes.
    pub const ALIGNMENT: usize = 16;

    /// A row-major array at an aligned address.
    pub fn contiguous(dtype: DType, shape: &[usize]) -> ArraySpec {
        ArraySpec { dtype, shape: shape.to_vec(), strides: row_major_strides(shape), misalignment: 0 }
    }
}

/// The strides, in elements, of a dense array whose last axis varies fastest.
pub fn row_major_strides(shape: &[usize]) -> Vec<isize> {
    let mut strides = vec![1isize; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].wrapping_mul(shape[axis].max(1) as isize);
    }
    strides
}
