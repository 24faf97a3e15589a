//! Turns a program into CUDA source and the figures needed to launch it. Nothing here needs CUDA.
//!
//! The planner says what each stage computes, and the [`policy`] decides how it runs. The lowering builds a typed IR
//! from those two and decides nothing, and the printer alone makes text.

mod abi;
mod bundle;
mod ir;
mod loops;
mod lower;
mod phases;
pub mod policy;
mod print;
mod schedule;
mod sources;

use std::sync::Arc;

pub use abi::{Arch, Argument, Compiled, Flag, Kernel, Overlap, STATUS_RUNS};
use gpu_fuse_core::plan::{PlanOptions, Sorting};
use gpu_fuse_core::{Checked, Error, ErrorKind, Graph, InputSpec, Plan, Result};
pub use policy::Gpu;
use policy::{Policy, Tuning};
pub use print::KERNEL_MARKER;
pub use schedule::{
    Cover, Cut, Home, Loads, LoopHome, Patch, RowOrder, Schedule, Scope, Sharing, Split, Stores, Tiling, Walk,
};
use schedule::{Dispatch, KernelSchedule};
use sources::Sources;

/// Plans, schedules, lowers and prints `graph` for a [`Gpu`] or an [`Arch`]: one kernel if `fuse`, otherwise one for each operation.
pub fn generate(graph: &Graph, inputs: &[InputSpec], gpu: impl Into<Gpu>, fuse: bool) -> Result<Compiled> {
    generate_with(
        graph,
        inputs,
        Policy { gpu: &gpu.into(), tuning: &Tuning::H100 },
        fuse,
        &Sources::default(),
    )
}

/// The same with the schedules of far larger arrays, for tests. Its sums have another order.
pub fn generate_miniature(graph: &Graph, inputs: &[InputSpec], gpu: Gpu, fuse: bool) -> Result<Compiled> {
    generate_with(graph, inputs, Policy { gpu: &gpu, tuning: &Tuning::MINIATURE }, fuse, &Sources::default())
}

/// Generates one graph for many layouts, and prints each class's source once.
pub struct Generator {
    graph: Arc<Graph>,
    sources: Sources,
}

impl Generator {
    /// One that has printed nothing yet.
    pub fn new(graph: Arc<Graph>) -> Generator {
        Generator { graph, sources: Sources::default() }
    }

    /// What [`generate`] gives for its graph.
    pub fn generate(&self, inputs: &[InputSpec], gpu: Gpu, fuse: bool) -> Result<Compiled> {
        generate_with(&self.graph, inputs, Policy { gpu: &gpu, tuning: &Tuning::H100 }, fuse, &self.sources)
    }
}

fn generate_with(
    graph: &Graph,
    inputs: &[InputSpec],
    policy: Policy<'_>,
    fuse: bool,
    sources: &Sources,
) -> Result<Compiled> {
    let mut held = Vec::new();
    let (checked, row_vector) = (Checked::new(graph, inputs)?, policy.row_vector(inputs));
    for longest_row in policy.longest_rows() {
        let mut plan = Plan::of(
            &checked,
            PlanOptions {
                fuse,
                longest_row,
                loops: true,
                many_threads: true,
                row_vector,
                unscaled_sums: false,
            },
        )?;
        if fuse {
            policy.frame_loops(&mut plan, inputs);
        }
        // No host comes between the passes of a loop, so even unfused stages then share a kernel.
        let fuse = fuse || !plan.loops.is_empty();
        let stages: Vec<usize> = (0..plan.stages.len()).filter(|&stage| !plan.is_resident(stage)).collect();
        let kernels: Vec<_> = by_kernel(&plan, &stages, fuse)
            .map(|stages| policy.schedule(&plan, stages, inputs, &held))
            .collect();
        if kernels.iter().all(|schedules| policy.can_run(&plan, schedules)) {
            let schedules = policy.split_large_clusters(&mut plan, kernels.concat());
            plan.on_chip = policy.on_chip(&plan, inputs, &schedules);
            let mut memory = lower::Memory::new(policy.scratch(&mut plan, fuse), policy.gpu.line_bytes);
            let kernels = by_kernel(&plan, &schedules, fuse)
                .map(|schedules| {
                    let schedule = policy.schedule_kernel(&plan, inputs, schedules, &memory.scratch)?;
                    let lowered = lower::kernel(&plan, &schedule, policy.gpu.arch, &mut memory)?;
                    Ok(assemble(graph, &plan, &schedule, lowered, sources))
                })
                .collect::<Result<_>>()?;
            return Ok(Compiled {
                plan,
                kernels,
                scratch_bytes: memory.scratch.bytes.saturating_add(memory.private_bytes),
                counter_bytes: memory.counter_bytes,
                status_bytes: memory.status_bytes,
            });
        }
        held.extend(plan.stages.into_iter().filter(|stage| stage.sweeps() > 1 || stage.has(Sorting::Select)));
    }
    Err(Error::new(
        ErrorKind::Limit,
        "the state of a `reduce` or `scan` is too large for a GPU's shared memory",
    ))
}

fn assemble(
    graph: &Graph,
    plan: &Plan,
    schedule: &KernelSchedule<'_>,
    lowered: lower::Lowered,
    sources: &Sources,
) -> Kernel {
    let source = sources.get(graph, lowered.ir);
    let mut schedules: Vec<_> = schedule.stages.iter().map(|stage| stage.tile.schedule).collect();
    schedules.extend(schedule.loops.iter().flat_map(|own| own.schedules()));
    schedules.sort_by_key(|own| own.stage);
    let products = schedule.stages.iter().flat_map(|stage| &stage.product);
    Kernel {
        name: source.ir.declaration.name.clone(),
        source: source.text.clone(),
        digest: source.digest,
        options: source.ir.declaration.options(),
        has_warpgroups: products.flat_map(|product| &product.contractions).any(|own| own.by_warpgroups),
        grid: schedule.grid as u32,
        cooperative: matches!(schedule.dispatch, Dispatch::Cooperative),
        overlap: schedule.overlap.clone(),
        block: schedule.threads as u32,
        cluster: schedule.cluster as u32,
        shared_bytes: schedule.loops.iter().map(|own| own.shared_bytes as u32).max().unwrap_or(0),
        schedules,
        loops: plan.loops.iter().map(|own| LoopHome::of(plan, own, &schedule.loops)).collect(),
        arguments: lowered.arguments,
    }
}

/// Each kernel's share of `stages`, which lack those of resident loops. So a fused kernel may have none of them.
fn by_kernel<'a, T>(plan: &Plan, stages: &'a [T], fuse: bool) -> impl Iterator<Item = &'a [T]> + use<'a, T> {
    let together = (fuse && !plan.stages.is_empty()).then_some(stages);
    together.into_iter().chain(stages.chunks(1).filter(move |_| !fuse))
}
