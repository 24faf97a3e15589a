//! Reductions over data that is cut along its first axis: a state for each shard, then one merge.

use gpu_fuse_core::Result;
use gpu_fuse_core::shards::{Sharding, Step};

use super::Program;
use super::call::Targets;
use crate::{Arg, Array, Device};

/// A program whose reductions run along the first axis of inputs that are cut into shards.
///
/// States are those of the reductions themselves, so `var`, `argmax` and closures that do not
/// commute come out right. They are plain `u64` words, which may travel between GPUs and machines.
///
/// ```
/// use gpu_fuse::{Device, Program};
///
/// let device = Device::auto()?;
/// let sharded = Program::parse("argmax(x)")?.sharded(&["x"])?;
/// let shards = [device.upload(&[1.0f32, 5.0])?, device.upload(&[2.0f32, 9.0, 4.0])?];
/// let mut words = Vec::new();
/// for shard in &shards {
///     words.extend(sharded.partial(&[shard.into()])?.to_vec::<u64>()?);
/// }
/// let states = device.upload_shaped(&words, &[2, words.len() / 2])?;
/// assert_eq!(sharded.merge(&[(&shards[0]).into()], &states)?[0].item::<i64>()?, 3);
/// # Ok::<(), gpu_fuse::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sharded {
    pub(super) partial: Program,
    merge: Program,
}

impl Program {
    /// The program for shards of the inputs named in `split`. Its other inputs are the same for
    /// every shard. Whether it can be computed a shard at a time is found at the first call.
    pub fn sharded(&self, split: &[&str]) -> Result<Sharded> {
        Ok(Sharded { partial: self.step(split, Step::Partial)?, merge: self.step(split, Step::Merge)? })
    }

    pub(super) fn step(&self, names: &[&str], step: Step) -> Result<Program> {
        let mut split = vec![false; self.inputs().len()];
        for name in names {
            split[self.position(name)?] = true;
        }
        Ok(Program { fuse: self.fuse, ..Program::from(self.graph.sharded(Sharding { split, step })) })
    }
}

impl Sharded {
    /// The names of the inputs, in the order that both steps take them.
    pub fn inputs(&self) -> &[String] {
        self.partial.inputs()
    }

    /// The state of one shard: a `u64` array of shape `[1, words]`.
    pub fn partial(&self, args: &[Arg<'_>]) -> Result<Array> {
        self.partial_on(None, args)
    }

    pub(super) fn partial_on(&self, device: Option<&Device>, args: &[Arg<'_>]) -> Result<Array> {
        self.partial.execute(device, args, Targets::default(), |mut state| {
            state.next().expect("a shard has one state")
        })
    }

    /// The program's outputs, from every shard's state in order, as `[shards, words]`. `args` are
    /// those of any shard: of the split inputs only the dtype and the shape of a row matter.
    pub fn merge(&self, args: &[Arg<'_>], states: &Array) -> Result<Vec<Array>> {
        self.partial.expect_arguments(args.len())?;
        self.merge.call_on(states.device(), &[args, &[states.into()]].concat())
    }
}
