//! Builds a kernel's IR from its plan and its schedule. It decides nothing.
//!
//! [`dispatch`] gives each block its work, and [`stage`] lowers that from start to end. The other modules each build
//! one kind of code for it, and meet through typed variables. Throughout, `b` is the IR's builder, `cx` is the stage's
//! [`address::Context`], and `at` is the [`point::Point`] that says where in the stage a thread is.

mod address;
mod cooperative;
mod dispatch;
mod folds;
mod frame;
mod gathers;
mod loops;
mod monoid;
mod packs;
mod parameters;
mod point;
mod product;
mod resident;
mod shared;
mod sortings;
mod stage;
mod tile;
mod values;

use gpu_fuse_core::plan::BufferId;
use gpu_fuse_core::{DType, Plan, Result};
pub(crate) use parameters::Memory;
use parameters::Parameters;

use crate::ir::{self, Builder, Intrinsic, Var, call};
use crate::schedule::KernelSchedule;
use crate::{Arch, Argument};

/// A kernel's IR, which its class shares, and what one layout passes to it.
pub(crate) struct Lowered {
    pub ir: ir::Kernel,
    pub arguments: Vec<Argument>,
    /// See [`Kernel::overlap_flags`](crate::Kernel::overlap_flags).
    pub overlap_flags: Option<usize>,
}

pub(crate) fn kernel(
    plan: &Plan,
    schedule: &KernelSchedule<'_>,
    arch: Arch,
    memory: &mut Memory,
) -> Result<Lowered> {
    let b = Builder::default();
    let parameters = Parameters::new(&b, plan, schedule, memory);
    let first_flag = await_previous_kernel(&parameters);
    dispatch::lower(&parameters);
    let (private_bytes, counter_bytes, status_bytes) = parameters.claimed();
    let (ir, arguments) = parameters.finish(ir::Declaration {
        name: format!("fuse_{}_{}", plan.name, plan.buffers[BufferId::from(0)].dtype),
        arch,
        fast_math: plan.fast_math,
        threads: schedule.threads,
        min_resident_blocks: schedule.min_resident_blocks,
        cluster: schedule.cluster,
        subroutines: schedule.subroutines.clone(),
    })?;
    memory.private_bytes = memory.private_bytes.max(private_bytes);
    memory.counter_bytes = memory.counter_bytes.max(counter_bytes);
    memory.status_bytes = memory.status_bytes.max(status_bytes);
    debug_assert_eq!(ir::verify(&ir), Ok(()));
    let overlap_flags = ir.parameters.iter().position(|&parameter| Some(parameter) == first_flag);
    Ok(Lowered { ir, arguments, overlap_flags })
}

/// Gives the first of the two flags of an overlap, if the kernel has one.
fn await_previous_kernel(parameters: &Parameters<'_>) -> Option<Var> {
    let b = parameters.b;
    let Some(prefetches) = &parameters.schedule.overlap else {
        b.run(Intrinsic::AwaitPreviousKernel.into());
        return None;
    };
    let [is_invited, invites] = ["is_invited", "invites"].map(|name| parameters.number(name, DType::U32, 0));
    b.when([is_invited.equals(1)], || {
        for own in prefetches {
            let [total, share, bytes] = [("total", own.total), ("share", own.share), ("early", own.bytes)]
                .map(|(name, value)| parameters.number((name, own.buffer), DType::I64, value as i64));
            b.run(call!(Intrinsic::PrefetchShare, parameters.buffer(own.buffer), total, share, bytes));
        }
    });
    b.run(Intrinsic::AwaitPreviousKernel.into());
    b.when([invites.equals(1)], || b.run(Intrinsic::InviteNextKernel.into()));
    Some(is_invited)
}
