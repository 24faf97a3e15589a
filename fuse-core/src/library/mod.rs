//! The functions of the language, written in primitives. No back end knows any of them.
//!
//! Each takes a [`Call`], whose arguments have dtypes and shapes, and gives terms or an error.
//! [`function`] has a row for each.

mod bits;
mod call;
pub(crate) mod closures;
mod comparisons;
pub(crate) mod derive;
mod duplicates;
pub(crate) mod elementwise;
pub(crate) mod exchange;
mod folding;
pub mod function;
mod grouping;
pub(crate) mod groups;
mod joins;
mod laws;
pub(crate) mod lists;
pub(crate) mod masks;
pub(crate) mod monoids;
mod norms;
pub(crate) mod order;
pub(crate) mod padding;
mod parts;
mod powers;
pub(crate) mod products;
mod quantiles;
mod random;
mod reductions;
pub(crate) mod rows;
mod scans;
mod segments;
pub(crate) mod selection;
mod softmax;
mod sources;
pub(crate) mod special;
mod squares;
pub(crate) mod subscripts;
pub(crate) mod updates;
mod value;
pub(crate) mod views;
pub(crate) mod windows;

pub(crate) use call::{Argument, Call};
pub(crate) use squares::OUT_OF_RANGE;
pub(crate) use value::{Tensor, Value, common_dtype};
use value::{common_shape, meet, working_dtype};
