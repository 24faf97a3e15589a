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
    /// See [`Overlap::flags`](crate::Overlap::flags).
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
    let first_flag = begin(&parameters);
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

/// Gives the first of the flags of an overlap, if the kernel has one.
fn begin(parameters: &Parameters<'_>) -> Option<Var> {
    let b = parameters.b;
    let Some(overlap) = &parameters.schedule.overlap else {
        b.run(Intrinsic::AwaitPreviousKernel.into());
        return None;
    };
    let [is_invited, _, loads_early] = overlap_flags(parameters);
    b.when([is_invited.equals(1)], || {
        for own in &overlap.prefetches {
            let [total, share, bytes] = [("total", own.total), ("share", own.share), ("early", own.bytes)]
                .map(|(name, value)| parameters.number((name, own.buffer), DType::I64, value as i64));
            b.run(call!(Intrinsic::PrefetchShare, parameters.buffer(own.buffer), total, share, bytes));
        }
    });
    match overlap.early_inputs {
        Some(_) => b.when([loads_early.equals(0)], || b.run(Intrinsic::AwaitPreviousKernel.into())),
        None => await_and_invite(parameters),
    }
    Some(is_invited)
}

fn overlap_flags(parameters: &Parameters<'_>) -> [Var; 3] {
    ["is_invited", "invites", "loads_early"].map(|name| parameters.number(name, DType::U32, 0))
}

/// Waits for the previous kernel, which costs nothing a second time, and may then let the next one start.
fn await_and_invite(parameters: &Parameters<'_>) {
    let (b, [_, invites, _]) = (parameters.b, overlap_flags(parameters));
    b.run(Intrinsic::AwaitPreviousKernel.into());
    b.when([invites.equals(1)], || b.run(Intrinsic::InviteNextKernel.into()));
}
