//! What a call will return and need, for a caller that allocates that memory itself.

use std::sync::Arc;

use gpu_fuse_core::{DType, Error, ErrorKind, Result};
use smallvec::SmallVec;

use super::Program;
use super::call::{Input, Targets};
use super::prepared::{Prepared, Work};
use crate::array::{is_worth_shrinking, read_length};
use crate::cuda::queue::not_in_capture;
use crate::gpu::Loaded;
use crate::{Arg, Array, Device};

/// The outputs and the scratch memory of a call that has not been made: see [`Program::outline`].
pub struct Outline(Arc<Prepared>);

/// What [`Program::call_outlined`] wrote to the array for a filtered output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kept {
    /// The output's position.
    pub output: usize,
    /// The number of its elements, which are at the start of the array. The rest are unspecified.
    pub len: usize,
    /// The axis that was filtered.
    pub axis: usize,
    /// Its true extent. The elements are dense in the shape that has it.
    pub extent: usize,
    /// Whether they fill so little of the array that [`Program::call`] would copy them to a smaller one.
    pub is_worth_shrinking: bool,
}

impl Program {
    /// The memory that a call with `args` on `device` needs, to allocate for [`call_into`](Program::call_into)
    /// or [`call_outlined`](Program::call_outlined). It compiles the kernel if need be, and runs nothing.
    pub fn outline(&self, device: &Device, args: &[Arg<'_>]) -> Result<Outline> {
        self.recent.get(self, device, &self.inputs_of(args)?, &mut Loaded::new()).map(Outline)
    }

    /// The [`outline`](Program::outline), if the program has met such arguments lately. It never plans or
    /// compiles, and waits only for the length of an argument that is a filter's result.
    pub fn ready_outline(&self, device: &Device, args: &[Arg<'_>]) -> Option<Outline> {
        self.recent.find(device, &self.inputs_of(args).ok()?).map(Outline)
    }

    #[inline]
    fn inputs_of<'a>(&self, args: &'a [Arg<'_>]) -> Result<SmallVec<[Input<'a>; 6]>> {
        self.expect_arguments(args.len())?;
        let mut inputs = SmallVec::new();
        for arg in args {
            inputs.push(Input::of(arg)?);
        }
        Ok(inputs)
    }

    /// [`call_into`](Program::call_into), with all the large memory from the caller's own allocator.
    ///
    /// A filtered output takes an array of its longest length, and the call then waits for the true one.
    /// `scratch` is a contiguous array of at least [`Outline::scratch_bytes`], or `None` to use the device's pool.
    pub fn call_outlined(
        &self,
        outline: &Outline,
        args: &[Arg<'_>],
        outputs: &mut [&mut Array],
        scratch: Option<&mut Array>,
    ) -> Result<Vec<Kept>> {
        self.expect_outputs(outputs.len())?;
        if outline.0.program != self.recent.id {
            return Err(Error::new(ErrorKind::Argument, "the outline is another program's"));
        }
        let filtered = || outline.0.outputs.iter().enumerate().filter(|(_, (_, axis))| axis.is_some());
        if let Some((output, _)) = filtered().next()
            && outputs[output].device().is_captured()?
        {
            return Err(not_in_capture("wait for the length of a filter's result"));
        }
        let arrays: SmallVec<[_; 8]> =
            outputs.iter_mut().map(|output| &mut **output).chain(scratch).collect();
        let targets = Targets { arrays: &arrays, take_filtered: true };
        let lengths = self.execute(None, args, targets, |outputs| outputs.lengths())?;
        let mut kept = Vec::new();
        for ((output, (longest, axis)), length) in filtered().zip(&lengths) {
            let (axis, extent) = (axis.unwrap_or(0), read_length(&length.device, length)?);
            let len = longest.with_extent(axis, extent)?.len();
            let is_worth_shrinking = is_worth_shrinking(len * longest.dtype.size(), longest.bytes());
            kept.push(Kept { output, len, axis, extent, is_worth_shrinking });
        }
        Ok(kept)
    }
}

impl Outline {
    /// The dtype and shape of each output. For a filtered one, that is the longest possible.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (DType, &[usize])> {
        self.0.outputs.iter().map(|(layout, _)| (layout.dtype, &layout.shape[..]))
    }

    /// The GPU memory that the call uses only while it runs. On the CPU it is 0.
    pub fn scratch_bytes(&self) -> usize {
        self.0.scratch_bytes()
    }

    /// Whether the length of some output depends on the data.
    pub fn is_filtered(&self) -> bool {
        self.0.outputs.iter().any(|(_, axis)| axis.is_some())
    }

    /// Whether the call may return before a fault in its data is found, as a gather on a GPU may.
    pub fn may_fault_later(&self) -> bool {
        matches!(&self.0.work, Work::Cuda(launches) if launches.can_fault())
    }
}

impl std::fmt::Debug for Outline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.outputs()).finish()
    }
}
