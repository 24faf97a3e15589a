//! Runs calls and copies on a GPU, as [`crate::cpu`] does on the host.
//!
//! Work first claims its storages, which locks them and orders its stream after their earlier users.
//! [`Launches`] then queues a call's kernels, or adds them to a graph that is being captured.
//!
//! Locks are taken in this order: storages, a capture, a stream's resources, any other.

mod capture;
mod claim;
mod graph;
mod kernel;
mod launch;
mod overlap;
mod transfer;

pub(crate) use claim::hand_over;
pub(crate) use graph::{Graph, Recorder};
pub(crate) use launch::{Launches, Loaded};
pub(crate) use transfer::{copy, download, upload};
