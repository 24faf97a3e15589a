//! The language of gpu-fuse, with no CUDA in it.
//!
//! Text, macro tokens and builder calls all become a [`Graph`]. Given the dtypes and layouts of its inputs, a graph
//! is [`Checked`]. For a back end, that is rewritten and becomes a [`Plan`], which the back end runs.

// A module imports only from those above it here, and a test holds them to that.

mod id;

pub mod error;

pub mod dtype;
pub mod limits;
pub mod list;
pub mod scalar;
pub mod shards;
pub mod signature;
mod target;

pub mod op;

mod action;
pub mod host;
mod range;

mod term;

mod library;

pub mod graph;
pub mod syntax;

pub mod builder;
mod check;
mod rewrite;

pub mod plan;

pub use check::Checked;
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use graph::Graph;
pub use id::NodeId;
pub use library::function;
pub use library::function::Function;
pub use op::{Op, custom, number};
pub use plan::Plan;
pub use scalar::Scalar;
pub use signature::{ArraySpec, InputSpec};
pub use typed_index_collections::{TiSlice, TiVec, ti_vec};
