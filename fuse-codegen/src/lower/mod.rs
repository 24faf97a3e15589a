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

use crate::ir::{self, Builder, Intrinsic, call};
use crate::schedule::KernelSchedule;
use crate::{Arch, Argument, Flag};

/// A kernel's IR, which its class shares, and what one layout passes to it.
pub(crate) struct Lowered {
    pub ir: ir::Kernel,
    pub arguments: Vec<Argument>,
}

pub(crate) fn kernel(
    plan: &Plan,
    schedule: &KernelSchedule<'_>,
    arch: Arch,
    memory: &mut Memory,
) -> Result<Lowered> {
    let b = Builder::default();
    let parameters = Parameters::new(&b, plan, schedule, memory);
    begin(&parameters);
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
    Ok(Lowered { ir, arguments })
}

/// Waits for the previous kernel, after any use that this one has for that time.
fn begin(parameters: &Parameters<'_>) {
    let (b, Some(head_start)) = (parameters.b, &parameters.schedule.head_start) else {
        return await_and_invite(parameters);
    };
    b.when([parameters.flag(Flag::IsInvited).equals(1)], || {
        for own in &head_start.prefetches {
            let [total, share, bytes] = [("total", own.total), ("share", own.share), ("early", own.bytes)]
                .map(|(name, value)| parameters.number((name, own.buffer), DType::I64, value as i64));
            b.run(call!(Intrinsic::PrefetchShare, parameters.buffer(own.buffer), total, share, bytes));
        }
    });
    let wait = || b.run(Intrinsic::AwaitPreviousKernel.into());
    match head_start.early_inputs {
        Some(_) => b.when([parameters.flag(Flag::LoadsEarly).equals(0)], wait),
        None => await_and_invite(parameters),
    }
}

/// Waits for the previous kernel, which costs nothing a second time, and may then let the next one start.
fn await_and_invite(parameters: &Parameters<'_>) {
    let b = parameters.b;
    b.run(Intrinsic::AwaitPreviousKernel.into());
    if parameters.schedule.can_invite {
        b.when([parameters.flag(Flag::Invites).equals(1)], || b.run(Intrinsic::InviteNextKernel.into()));
    }
}
