//! Running a program on data that is cut into shards along its first axis.
//!
//! A reduction along that axis is done in two steps. [`Step::Partial`] gives one shard's raw states,
//! and [`Step::Merge`] combines the states of all shards in order and finishes the program. States
//! are exact, so `var`, `argmax` and closures that do not commute come out right.

/// How a program is run on shards: see [`Graph::sharded`](crate::Graph::sharded).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    /// For each of the program's inputs, whether it is cut. The others are the same for every shard.
    pub split: Vec<bool>,
    /// Which part of the work the program does.
    pub step: Step,
}

/// One part of the work on shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// The program as it is. It is refused unless each row of every output comes from the same row of the shard.
    Rows,
    /// The one output is the shard's state, a `u64` array of shape `[1, words]`.
    Partial,
    /// The program's own outputs. One more input, the last, holds every shard's state in order, as
    /// `[shards, words]`. The split inputs are not read, so they may have no rows.
    Merge,
}
