//! The functions of the language, written in primitives. No back end knows any of them.

pub(crate) mod closures;
mod comparisons;
pub(crate) mod elementwise;
mod folding;
pub(crate) mod grouping;
mod laws;
mod monoids;
pub(crate) mod random;
pub(crate) mod reductions;
pub(crate) mod rows;
pub(crate) mod scans;
pub(crate) mod selection;
pub(crate) mod sources;
mod squares;
pub(crate) mod views;
