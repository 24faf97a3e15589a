//! Runs calls on the host. A call has finished when it returns, so its fault is its own `Err`.

use std::sync::Arc;

use gpu_fuse_core::graph::Node;
use gpu_fuse_core::host::HostProgram;
use gpu_fuse_core::plan::{BufferId, PlanOptions};
use gpu_fuse_core::{ErrorKind, InputSpec, Plan, Result, TiSlice, TiVec};
use gpu_fuse_cpu::{Executable, PLAN_OPTIONS};
use smallvec::SmallVec;

use crate::program::call::{Call, Frame};
use crate::program::prepared::{Prepared, Work};
use crate::storage::{self, Access, Locks, Storage, Uses};
use crate::{Device, Program, replay};

/// What the CPU runs for one set of layouts.
pub(crate) struct Executables {
    first: Executable,
    /// Where the first has unscaled sums, what runs after it has failed. It has the same inputs and outputs.
    scaled: Option<Box<(Executable, HostProgram)>>,
}

impl Executables {
    /// `first` is what [`plan`] gives.
    pub fn new(program: &Program, inputs: &[InputSpec], first: &Plan) -> Result<Executables> {
        let scaled = first.has_unscaled_sums().then(|| plan_with(program, inputs, false));
        let scaled = scaled.transpose()?.map(|plan| Box::new((Executable::new(&plan), plan.host)));
        Ok(Executables { first: Executable::new(first), scaled })
    }
}

/// The plan that the CPU runs first. Its errors and faults point at the program's text.
pub(crate) fn plan(program: &Program, inputs: &[InputSpec]) -> Result<Plan> {
    let graph = program.graph();
    // An assignment cannot be made twice, and a loop would have to carry the faults through its passes.
    // The shards of a program must agree on the sums that they exchange, and a derivative may not see a fault.
    let can_retry = graph.assignments().is_empty()
        && graph.sharding().is_none()
        && graph.ids().all(|id| *graph.node(id) != Node::Repeat && !graph.is_derivative(id));
    plan_with(program, inputs, can_retry)
}

fn plan_with(program: &Program, inputs: &[InputSpec], unscaled_sums: bool) -> Result<Plan> {
    let graph = program.graph();
    let options = PlanOptions { fuse: program.is_fused(), unscaled_sums, ..PLAN_OPTIONS };
    let mut plan = Plan::new(graph, inputs, options).map_err(|error| graph.locate(error))?;
    plan.faults = plan.faults.into_iter().map(|fault| graph.locate(fault)).collect();
    Ok(plan)
}

/// The uniforms of the call's plan with scaled sums, if it has one.
fn scaled_uniforms(call: &Call<'_>) -> Result<Vec<u64>> {
    let mut uniforms = Vec::new();
    if let Work::Cpu(Executables { scaled: Some(scaled), .. }) = &call.prepared.work {
        scaled.1.evaluate(|position| call.scalar(position), &mut Vec::new(), &mut uniforms)?;
    }
    Ok(uniforms)
}

pub(crate) fn run(device: &Device, call: &mut Call<'_>) -> Result<()> {
    let capturing = replay::is_capturing();
    for fresh in call.wanted() {
        let mut storage = Storage::allocate(device, fresh.bytes, false)?;
        storage.replayed = capturing;
        call.frame.addresses[fresh.buffer] = storage.address;
        call.frame.made.push(Arc::new(storage));
    }
    device.counts().launches.add(1);
    if !capturing {
        let Frame { addresses, uniforms, .. } = &call.frame;
        return execute(call.prepared, addresses, uniforms, || scaled_uniforms(call), &mut call.uses());
    }
    let used = call.uses().into_iter().map(|(storage, access)| (storage.clone(), access));
    let step = Step {
        prepared: call.prepared.clone(),
        addresses: call.frame.addresses.clone(),
        uniforms: call.frame.uniforms.clone(),
        scaled_uniforms: scaled_uniforms(call)?,
        uses: used.chain(call.frame.made.iter().map(|storage| (storage.clone(), Access::Replace))).collect(),
    };
    replay::record_step(device, step)
}

/// A captured call. It keeps alive the memory at its addresses.
pub(crate) struct Step {
    prepared: Arc<Prepared>,
    addresses: TiVec<BufferId, usize>,
    uniforms: Vec<u64>,
    scaled_uniforms: Vec<u64>,
    uses: Vec<(Arc<Storage>, Access)>,
}

impl Step {
    pub fn run(&self) -> Result<()> {
        let mut uses = self.uses.iter().map(|(storage, access)| (storage, *access)).collect();
        execute(
            &self.prepared,
            &self.addresses,
            &self.uniforms,
            || Ok(self.scaled_uniforms.clone()),
            &mut uses,
        )
    }
}

fn execute(
    prepared: &Prepared,
    addresses: &TiSlice<BufferId, usize>,
    uniforms: &[u64],
    scaled_uniforms: impl FnOnce() -> Result<Vec<u64>>,
    uses: &mut Uses<'_>,
) -> Result<()> {
    let Work::Cpu(Executables { first, scaled }) = &prepared.work else {
        unreachable!("a call is prepared for its device")
    };
    let mut locks = Locks::new();
    storage::lock(uses, &mut locks, |_, _| true);
    let inherited =
        locks.iter().filter(|held| held.access != Access::Replace).find_map(|held| held.failure.clone());
    let result = inherited.map_or(Ok(()), Err).and_then(|()| {
        let buffers: SmallVec<[*mut u8; 16]> = addresses.iter().map(|&address| address as *mut u8).collect();
        // SAFETY: each address is that of an array with the layout that the plan was made for. What
        // the plan writes is fresh or locked exclusively, and overlaps nothing else that it touches.
        let run = |executable: &Executable, uniforms: &[u64]| unsafe { executable.run(&buffers, uniforms) };
        match (run(first, uniforms), scaled.as_deref()) {
            // A sum that is out of range may cause any other fault.
            (Err(error), Some((scaled, _))) if error.kind() == ErrorKind::Data => {
                run(scaled, &scaled_uniforms()?)
            }
            (result, _) => result,
        }
    });
    for state in locks.iter_mut().filter_map(|held| held.exclusive()) {
        state.failure = result.clone().err();
    }
    result
}
