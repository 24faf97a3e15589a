//! Runs calls on the host. A call has finished when it returns, so its fault is its own `Err`.

use std::sync::Arc;

use gpu_fuse_core::plan::{BufferId, PlanOptions};
use gpu_fuse_core::{InputSpec, Plan, Result, TiSlice, TiVec};
use gpu_fuse_cpu::PLAN_OPTIONS;
use smallvec::SmallVec;

use crate::program::call::Call;
use crate::program::prepared::{Prepared, Work};
use crate::storage::{self, Access, Locks, Storage, Uses};
use crate::{Device, Program, replay};

/// The plan that the CPU runs. Its errors and faults point at the program's text.
pub(crate) fn plan(program: &Program, inputs: &[InputSpec]) -> Result<Plan> {
    let graph = program.graph();
    let options = PlanOptions { fuse: program.is_fused(), ..PLAN_OPTIONS };
    let mut plan = Plan::new(graph, inputs, options).map_err(|error| graph.locate(error))?;
    plan.faults = plan.faults.into_iter().map(|fault| graph.locate(fault)).collect();
    Ok(plan)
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
        return execute(call.prepared, &call.frame.addresses, &call.frame.uniforms, &mut call.uses());
    }
    let used = call.uses().into_iter().map(|(storage, access)| (storage.clone(), access));
    let step = Step {
        prepared: call.prepared.clone(),
        addresses: call.frame.addresses.clone(),
        uniforms: call.frame.uniforms.clone(),
        uses: used.chain(call.frame.made.iter().map(|storage| (storage.clone(), Access::Replace))).collect(),
    };
    replay::record_step(device, step)
}

/// A captured call. It keeps alive the memory at its addresses.
pub(crate) struct Step {
    prepared: Arc<Prepared>,
    addresses: TiVec<BufferId, usize>,
    uniforms: Vec<u64>,
    uses: Vec<(Arc<Storage>, Access)>,
}

impl Step {
    pub fn run(&self) -> Result<()> {
        let mut uses = self.uses.iter().map(|(storage, access)| (storage, *access)).collect();
        execute(&self.prepared, &self.addresses, &self.uniforms, &mut uses)
    }
}

fn execute(
    prepared: &Prepared,
    addresses: &TiSlice<BufferId, usize>,
    uniforms: &[u64],
    uses: &mut Uses<'_>,
) -> Result<()> {
    let Work::Cpu(executable) = &prepared.work else { unreachable!("a call is prepared for its device") };
    let mut locks = Locks::new();
    storage::lock(uses, &mut locks, |_, _| true);
    let inherited =
        locks.iter().filter(|held| held.access != Access::Replace).find_map(|held| held.failure.clone());
    let result = inherited.map_or(Ok(()), Err).and_then(|()| {
        let buffers: SmallVec<[*mut u8; 16]> = addresses.iter().map(|&address| address as *mut u8).collect();
        // SAFETY: each address is that of an array with the layout that the plan was made for. What
        // the plan writes is fresh or locked exclusively, and overlaps nothing else that it touches.
        unsafe { executable.run(&buffers, uniforms) }
    });
    for state in locks.iter_mut().filter_map(|held| held.exclusive()) {
        state.failure = result.clone().err();
    }
    result
}
