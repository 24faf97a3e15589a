//! The stated limits of a program. Past one of them comes an error of kind [`Limit`](crate::ErrorKind::Limit).

use crate::{Error, ErrorKind, Result};

/// The most arrays that a program may read, and the most that it may return.
pub const MAX_ARRAYS: usize = 64;

/// The most arrays in one list, which counts as one array otherwise.
pub const MAX_LIST_ARRAYS: usize = 1024;

/// The most inputs that a program may name, arrays and scalars together.
pub const MAX_INPUTS: usize = 128;

/// The most axes that an array may have.
pub const MAX_RANK: usize = 8;

/// How deep brackets, conditions and closures may nest, and how deep closures may call each other.
pub const MAX_NESTING: usize = 128;

/// The most distinct operators, calls, casts, `if`s, slices and assignments that the results may need.
/// Each item of a call's list past the first [`MAX_RANK`] counts as one more.
pub const MAX_OPERATIONS: usize = 10_000;

/// The most `for` loops in a program, counting one in a closure at each call.
pub const MAX_LOOPS: usize = 64;

/// How deep `for` loops may nest.
pub const MAX_LOOP_NESTING: usize = 4;

/// The most names, numbers and operations that may be met while closures are expanded, repeats included.
pub const MAX_EXPANSION: usize = 200_000;

/// The longest text of a program, in bytes.
pub const MAX_SOURCE_BYTES: usize = 1 << 20;

/// The longest name or number, in bytes.
pub const MAX_TOKEN_BYTES: usize = 400;

/// The longest row that can be sorted, and the greatest `k` of `topk`.
pub const MAX_SORTED_ROW: usize = 4_000_000_000;

/// The most elements that an array may have, stored or not.
pub const MAX_ELEMENTS: u64 = 1 << 44;

/// Refuses a shape that is past the limits.
pub(crate) fn check_size(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_RANK {
        return Err(Error::new(
            ErrorKind::Limit,
            format!("an array of rank {} is past the limit of rank {MAX_RANK}", shape.len()),
        ));
    }
    check_count(shape)
}

/// Refuses a shape with too many elements. One that a function only works in may have any rank.
pub(crate) fn check_count(shape: &[usize]) -> Result<()> {
    if shape.iter().fold(1u64, |count, &extent| count.saturating_mul(extent.max(1) as u64)) > MAX_ELEMENTS {
        return Err(Error::new(
            ErrorKind::Limit,
            format!("the shape {shape:?} is past the limit of 2^{} elements", MAX_ELEMENTS.ilog2()),
        ));
    }
    Ok(())
}
