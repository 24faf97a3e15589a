//! What a call will return, for a caller that allocates the results itself.

use std::sync::Arc;

use gpu_fuse_core::{DType, Result};
use smallvec::SmallVec;

use super::Program;
use super::call::Input;
use super::prepared::{Prepared, Work};
use crate::gpu::Loaded;
use crate::{Arg, Device};

/// The outputs of a call that has not been made: see [`Program::outline`].
pub struct Outline(Arc<Prepared>);

impl Program {
    /// The outputs that a call with `args` on `device` gives, to allocate for
    /// [`call_into`](Program::call_into). It compiles the kernel if need be, and runs nothing.
    pub fn outline(&self, device: &Device, args: &[Arg<'_>]) -> Result<Outline> {
        self.expect_arguments(args.len())?;
        let mut inputs = SmallVec::<[Input<'_>; 12]>::new();
        for arg in args {
            inputs.push(Input::of(arg)?);
        }
        self.recent.get(self, device, &inputs, &mut Loaded::new()).map(Outline)
    }
}

impl Outline {
    /// The dtype and shape of each output. For a filtered one, that is the longest possible.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (DType, &[usize])> {
        self.0.outputs.iter().map(|(layout, _)| (layout.dtype, &layout.shape[..]))
    }

    /// Whether the length of some output depends on the data.
    pub fn is_filtered(&self) -> bool {
        self.0.outputs.iter().any(|(_, filtered)| *filtered)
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
