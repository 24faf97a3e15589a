//! Turns a program into CUDA source and the figures needed to launch it. Nothing here needs CUDA.
//!
//! The planner says what each stage computes, [`policy`] gives each a [`Schedule`], and the emitter
//! writes what those two say and decides nothing.

mod abi;
mod demand;
mod emit;
mod loops;
mod phases;
pub mod policy;
mod schedule;

pub use abi::{Arch, Argument, Compiled, Kernel, MAIL_RUNS};
pub use emit::KERNEL_MARKER;
use gpu_fuse_core::plan::{PlanOptions, Stage};
use gpu_fuse_core::{Error, ErrorKind, Graph, InputSpec, Plan, Result};
pub use policy::Gpu;
use policy::{Policy, Tuning};
pub use schedule::{Patch, Schedule, Scope};

/// Plans, schedules and emits `graph` for a [`Gpu`] or an [`Arch`]: one kernel if `fuse`, otherwise one for each operation.
pub fn generate(graph: &Graph, inputs: &[InputSpec], gpu: impl Into<Gpu>, fuse: bool) -> Result<Compiled> {
    generate_with(graph, inputs, Policy { gpu: &gpu.into(), tuning: &Tuning::H100 }, fuse)
}

fn generate_with(graph: &Graph, inputs: &[InputSpec], policy: Policy<'_>, fuse: bool) -> Result<Compiled> {
    let (stages_per_kernel, mut held_lengths) = (if fuse { usize::MAX } else { 1 }, Vec::new());
    for longest_row in policy.longest_rows() {
        let mut plan =
            Plan::new(graph, inputs, PlanOptions { fuse, longest_row, loops: true, many_threads: true })?;
        let stages: Vec<usize> = (0..plan.stages.len()).collect();
        let kernels: Vec<_> = stages
            .chunks(stages_per_kernel)
            .map(|stages| policy.schedule(&plan, stages, inputs, &held_lengths))
            .collect();
        if kernels.iter().all(|schedules| policy.can_run(&plan, schedules)) {
            let schedules = policy.split_large_clusters(&mut plan, kernels.concat());
            let mut memory = emit::Memory::for_temporaries(&plan);
            let kernels = schedules
                .chunks(stages_per_kernel)
                .map(|schedules| emit::kernel(graph, &plan, schedules.to_vec(), policy, &mut memory))
                .collect::<Result<_>>()?;
            return Ok(Compiled {
                plan,
                kernels,
                scratch_bytes: memory.scratch_bytes,
                counter_bytes: memory.counter_bytes,
                mail_bytes: memory.mail_bytes,
            });
        }
        held_lengths.extend(plan.stages.iter().filter(|stage| stage.sweeps() > 1).map(Stage::row_len));
    }
    Err(Error::new(
        ErrorKind::Limit,
        "the state of a `reduce` or `scan` is too large for a GPU's shared memory",
    ))
}
