//! Lets a kernel in a graph start before the one ahead has ended, where both gain by that.
//!
//! The earlier kernel must invite the later one, and which that is shows only when it is captured. So the earlier
//! one's node is then changed, which CUDA allows during a capture.

use std::collections::BTreeSet;

use gpu_fuse_codegen::{Flag, Overlap};
use gpu_fuse_core::Result;

use super::Launches;
use super::kernel::{Launch, Workspace};
use crate::Array;
use crate::cuda::queue::{Node, Queue};
use crate::program::call::Call;
use crate::storage::Storage;

/// What a capture has seen of the calls on one stream.
#[derive(Default)]
pub(super) struct Sequence {
    /// The last kernel, if it may overlap the next, with its arguments.
    last: Option<(Node, Launch, Vec<u64>)>,
    /// The start and the end of all the memory that the calls write. Other work in the graph has ended by the time
    /// that one of our kernels invites the next.
    written: BTreeSet<(usize, usize)>,
}

impl Sequence {
    /// Launches the call's kernels on `queue`, which is being captured. The context must be current.
    pub fn append(
        &mut self,
        queue: &Queue,
        launches: &Launches,
        call: &mut Call<'_>,
        workspace: &Workspace,
    ) -> Result<()> {
        let written = call.uses().into_iter().filter(|(_, access)| access.writes()).map(|used| used.0);
        self.written.extend(
            written.chain(&call.frame.made).map(|storage| (storage.address, storage.address + storage.bytes)),
        );
        // A node that is changed runs in its function's context, so it would leave a green one.
        let can_overlap = queue.gpu.has_dependent_launch(true) && !queue.is_green()?;
        for kernel in &launches.kernels {
            kernel.bind(call.frame, workspace);
            let (mut values, overlap) =
                (call.frame.values.clone(), kernel.overlap.as_ref().filter(|_| can_overlap));
            if let (Some((node, last, mut last_values)), Some(own)) = (self.last.take(), overlap)
                && (own.may_crowd || last.grid + kernel.grid <= queue.gpu.info.multiprocessors)
                && queue.last_node()? == Some(node)
            {
                last.set(Flag::Invites, true, &mut last_values);
                last.update(node, &mut last_values)?;
                kernel.set(Flag::IsInvited, true, &mut values);
                kernel.set(Flag::LoadsEarly, !self.writes_early_inputs(own, call), &mut values);
            }
            kernel.start(queue.gpu, queue.handle(), true, &mut values, &mut Vec::new())?;
            if overlap.is_some() {
                self.last = queue.last_node()?.map(|node| (node, kernel.clone(), values));
            }
        }
        Ok(())
    }

    /// It goes by address, since two storages may be the same foreign memory.
    fn writes_early_inputs(&self, overlap: &Overlap, call: &Call<'_>) -> bool {
        let is_written = |array: &Array| {
            let Storage { address, bytes, .. } = **array.storage();
            self.written.range(..(address + bytes, 0)).any(|&(_, end)| end > address)
        };
        overlap.early_inputs.iter().flat_map(|&input| call.arrays(input)).any(|array| is_written(array))
    }
}
