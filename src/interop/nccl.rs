//! Reductions over several GPUs and machines: each rank reduces its shard, and merges the states of all.

use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream};
use cudarc::nccl::Comm;
use cudarc::nccl::result::NcclError;
use gpu_fuse_core::{Error, ErrorKind, Result};

use super::cudarc::failure;
use crate::{Arg, Array, Device, Sharded};

/// What a rank announces in place of its state's size.
const FAILED: u64 = u64::MAX;

pub(super) fn nccl_failure(action: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Device, format!("NCCL could not {action}: {cause}"))
        .with_help("NCCL_DEBUG=WARN prints the cause")
}

impl Sharded {
    /// As [`Communicator::all_reduce`](crate::Communicator::all_reduce), over a communicator that cudarc has made.
    pub fn all_reduce(&self, comm: &Comm, args: &[Arg<'_>]) -> Result<Vec<Array>> {
        self.gather_and_merge(&comm.stream(), comm.world_size(), args, |own, all| {
            let failed = |error: NcclError| nccl_failure("gather the states", format_args!("{:?}", error.0));
            comm.all_gather(own, all).map(drop).map_err(failed)
        })
    }

    /// Reduces this rank's shard, and merges the states of all `ranks`. `all_gather` queues its work on `stream`.
    pub(super) fn gather_and_merge(
        &self,
        stream: &Arc<CudaStream>,
        ranks: usize,
        args: &[Arg<'_>],
        all_gather: impl Fn(&CudaSlice<u64>, &mut CudaSlice<u64>) -> Result<()>,
    ) -> Result<Vec<Array>> {
        let room_for = |words: usize| stream.alloc_zeros::<u64>((ranks * words).max(1)).map_err(failure);
        // Whatever can fail on this rank alone comes before it announces its state, so that no other waits in vain.
        let ready = self.partial(args).and_then(|state| {
            // Reading any of it gives its fault.
            state.slice(-1, ..1)?.to_bytes()?;
            let state = state.into_cudarc::<u64>(stream)?;
            Ok((room_for(state.len())?, state))
        });
        let words = ready.as_ref().map_or(FAILED, |(_, state)| state.len() as u64);
        let (own_size, mut sizes) = (Device::from_cudarc(stream)?.upload(&[words])?, room_for(1)?);
        all_gather(&*own_size.into_cudarc(stream)?, &mut sizes)?;
        let sizes = Array::try_from(sizes)?.to_vec::<u64>()?;
        let (mut states, state) = ready?;
        check_sizes(&sizes)?;

        all_gather(&state, &mut states)?;
        let shape = [ranks, state.len()];
        self.merge(args, &Array::try_from(states)?.as_strided(&shape, &[state.len() as isize, 1], 0)?)
    }
}

fn check_sizes(sizes: &[u64]) -> Result<()> {
    if let Some(rank) = sizes.iter().position(|words| *words == FAILED) {
        return Err(Error::new(ErrorKind::Data, format!("rank {rank} could not reduce its shard"))
            .with_help("that rank's own error gives the cause"));
    }
    sizes.iter().position(|words| *words != sizes[0]).map_or(Ok(()), |rank| {
        let message = format!("rank {rank} has a state of {} words, but rank 0 of {}", sizes[rank], sizes[0]);
        Err(Error::new(ErrorKind::Shape, message).with_help(
            "every rank runs the same program, on shards that differ only in their number of rows",
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_that_failed_or_disagree_are_named() {
        assert_eq!(check_sizes(&[3, 3, 3]), Ok(()));
        assert!(check_sizes(&[3, 4, FAILED]).unwrap_err().message().starts_with("rank 2 could not"));
        assert!(check_sizes(&[3, 4, 3]).unwrap_err().message().starts_with("rank 1 has a state of 4"));
    }
}
