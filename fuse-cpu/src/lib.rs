//! Runs a [`Plan`] on the host.
//!
//! Each stage is cut into tiles that fit the first-level cache (`tiling`), and its steps become
//! instructions (`lower`, `routine`). An instruction is one vectorised loop over a tile (`kernel`),
//! so the cost of interpreting it (`machine`) is shared by about a thousand elements. Folds and
//! scans run their monoid's instructions on tiles of states. Threads share the tiles (`team`).

pub mod block;
mod interrupt;
mod kernel;
mod lists;
mod loops;
mod lower;
mod machine;
mod pool;
mod process;
mod product;
mod routine;
mod sorting;
mod strips;
mod team;
mod tiling;
mod walk;

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicBool;

use gpu_fuse_core::plan::{Buffer, BufferId, LONGEST_HELD_ROW, PlanOptions, Role};
use gpu_fuse_core::{Error, Plan, Result, ti_vec};
use pulp::Arch;

use crate::block::HostBlock;
pub use crate::interrupt::interruptible;
pub use crate::kernel::custom::CustomLoop;
use crate::loops::Task;
use crate::machine::Arguments;
pub use crate::pool::parallel_for;
pub use crate::process::{PerProcess, generation};
use crate::product::Product;
use crate::routine::Routine;
use crate::sorting::Sorter;

/// How this back end wants a fused plan.
pub const PLAN_OPTIONS: PlanOptions = PlanOptions {
    fuse: true,
    longest_row: LONGEST_HELD_ROW,
    loops: false,
    many_threads: false,
    row_vector: 1,
    unscaled_sums: false,
};

/// A plan, prepared to run many times and from many threads.
#[derive(Debug)]
pub struct Executable {
    routines: Vec<Prepared>,
    /// For each routine, the sortings that precede it, and how many buffers there are with theirs.
    sorters: Vec<Vec<Sorter>>,
    buffers: usize,
    /// The stages and their loops.
    tasks: Vec<Task>,
    /// For each routine, the temporaries that it is the first to use.
    temporaries: Vec<Vec<Lifetime>>,
    faults: Vec<Error>,
    lists: Vec<(BufferId, Buffer)>,
    threads: Option<usize>,
}

/// How a stage runs.
#[derive(Debug)]
enum Prepared {
    Tiles(Box<Routine>),
    Product(Box<Product>),
}

#[derive(Clone, Debug)]
struct Lifetime {
    id: BufferId,
    buffer: Buffer,
    last_stage: usize,
}

impl Executable {
    /// Prepares `plan` for the best vector instructions that this processor has.
    pub fn new(plan: &Plan) -> Executable {
        Executable::for_arch(plan, Arch::new())
    }

    /// Prepares `plan` for the instructions that every processor of the target has. Only the last
    /// bits of transcendental functions may differ from what [`Executable::new`] gives.
    pub fn portable(plan: &Plan) -> Executable {
        Executable::for_arch(plan, Arch::Scalar)
    }

    fn for_arch(plan: &Plan, arch: Arch) -> Executable {
        let mut users = ti_vec![None; plan.buffers.len()];
        for (number, stage) in plan.stages.iter().enumerate() {
            for step in &stage.steps {
                let buffers = step.action.buffers();
                buffers.iter().for_each(|&id| users[id].get_or_insert((number, number)).1 = number);
            }
        }
        for (id, stages) in plan.lives_in_loops() {
            let (first, last) = users[id].get_or_insert((stages.start, 0));
            (*first, *last) = (stages.start.min(*first), (stages.end - 1).max(*last));
        }
        let mut temporaries = vec![Vec::new(); plan.stages.len()];
        for (id, buffer) in plan.buffers.iter_enumerated() {
            if let (Role::Temporary, Some((first_stage, last_stage))) = (buffer.role, users[id]) {
                temporaries[first_stage].push(Lifetime { id, buffer: buffer.clone(), last_stage });
            }
        }
        let (routines, sorters, buffers) = sorting::lower(plan, arch);
        let tasks = loops::prepare(plan, &plan.regions(), arch);
        Executable {
            tasks,
            routines,
            sorters,
            buffers,
            temporaries,
            faults: plan.faults.clone(),
            lists: plan.lists.iter().map(|&id| (id, plan.buffers[id].clone())).collect(),
            threads: None,
        }
    }

    /// Sets the most threads that a stage is shared among. The default is one for each core, or
    /// `RAYON_NUM_THREADS`. Results do not depend on it.
    pub fn with_threads(self, threads: NonZeroUsize) -> Executable {
        Executable { threads: Some(threads.get()), ..self }
    }

    /// Runs the plan. The calling thread does its share, and runs no other work while it waits.
    ///
    /// # Errors
    /// A fault in the data, too little memory for a temporary, or an [interrupt](interruptible). What the
    /// plan writes is then unspecified, and fresh outputs may be uninitialised.
    ///
    /// # Safety
    /// The plan keeps the promises of [its module](gpu_fuse_core::plan), as those from [`Plan::new`] do.
    /// `buffers` has the address of offset 0 of each of its buffers, aligned for the dtype; those of
    /// temporaries, and any further ones, are ignored, and that of a list is its table's. Until this returns, nothing else writes the buffers, or reads those
    /// that the plan writes. `uniforms` has the results of [`Plan::host`].
    pub unsafe fn run(&self, buffers: &[*mut u8], uniforms: &[u64]) -> Result<()> {
        // A machine puts its own buffers after these, so there must be just so many.
        let mut buffers = Cow::Borrowed(&buffers[..buffers.len().min(self.buffers)]);
        if buffers.len() < self.buffers {
            buffers.to_mut().resize(self.buffers, std::ptr::null_mut());
        }
        let (mut run, mut live) = (Run { executable: self, buffers, uniforms, stop: None }, Vec::new());
        for task in &self.tasks {
            for lifetime in self.temporaries[task.stages()].iter().flatten() {
                let (_, memory) =
                    live.push_mut((lifetime.last_stage, HostBlock::for_buffer(&lifetime.buffer)?));
                run.buffers.to_mut()[lifetime.id.index()] = memory.address();
            }
            // SAFETY: the caller vouches for its buffers, and the task's temporaries are live.
            unsafe { run.task(task) }?;
            live.retain(|(last_stage, _)| *last_stage >= task.stages().end);
        }
        Ok(())
    }
}

/// One run of an [`Executable`].
struct Run<'a> {
    executable: &'a Executable,
    buffers: Cow<'a, [*mut u8]>,
    uniforms: &'a [u64],
    /// Where threads run strips of one loop, what tells them all of an interrupt.
    stop: Option<&'a AtomicBool>,
}

impl Run<'_> {
    fn arguments(&self) -> Arguments<'_> {
        Arguments { buffers: &self.buffers, uniforms: self.uniforms }
    }

    /// # Safety
    /// As for [`Run::task`].
    unsafe fn stage(&mut self, number: usize) -> Result<()> {
        let (&Executable { ref routines, ref sorters, ref faults, threads, .. }, uniforms) =
            (self.executable, self.uniforms);
        // SAFETY: as for the routine, which reads what these leave in their temporaries.
        let sort = |sorter: &Sorter| unsafe { sorter.run(self.buffers.to_mut(), uniforms, threads) };
        let _sorted = sorters[number].iter().map(sort).collect::<Result<Vec<_>>>()?;
        // SAFETY: the caller vouches for the buffers.
        match unsafe {
            match &routines[number] {
                Prepared::Tiles(routine) => {
                    team::run(routine, Arguments { buffers: &self.buffers, uniforms }, threads)
                }
                Prepared::Product(product) => {
                    let lists = self.executable.lists.iter().filter(|(id, _)| product.reads(*id));
                    let (buffers, _copies) = lists::joined(&self.buffers, lists)?;
                    product.run(&buffers, threads).map(|()| 0)
                }
            }
        }? {
            0 => Ok(()),
            fault => Err(faults[fault as usize - 1].clone()),
        }
    }
}
