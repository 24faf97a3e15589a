//! How a kernel's blocks share out its stages, and how late each can wait for those that it needs.

use std::collections::BTreeSet;

use gpu_fuse_core::plan::{Access, Action, BufferId, Scratch, Step};
use gpu_fuse_core::{Error, ErrorKind, InputSpec, Plan, Result};

use super::{Policy, products};
use crate::phases::is_preloaded;
use crate::schedule::{Dispatch, KernelSchedule, StageSchedule, Wait, blocks, written};
use crate::{Home, Schedule, Split};

impl<'a> Policy<'a> {
    /// Where the temporaries lie. In a `fused` kernel, a stage may have to wait for the last users of a place.
    pub fn scratch(self, plan: &mut Plan, fused: bool) -> Scratch {
        match fused {
            true => plan.scratch_in_parallel(self.gpu.line_bytes, self.tuning.grid.scratch_slack_bytes),
            false => plan.scratch_in_sequence(self.gpu.line_bytes),
        }
    }

    /// Every remaining choice for the kernel whose stages have `schedules`.
    pub fn schedule_kernel(
        self,
        plan: &'a Plan,
        inputs: &[InputSpec],
        schedules: &[Schedule],
        scratch: &Scratch,
    ) -> Result<KernelSchedule<'a>> {
        if schedules
            .iter()
            .try_fold(0i32, |total, schedule| total.checked_add(schedule.blocks().try_into().ok()?))
            .is_none()
        {
            let message =
                "the program needs more than 2^31 blocks of threads, which is past what one launch can have";
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let waits =
            |schedule: &Schedule| schedules.len() > 1 && !plan.stages[schedule.stage].needs.is_empty();
        let threads = self.block_threads(plan, schedules).expect("a kernel has a stage");
        let loops = self.schedule_loops(plan, inputs, threads);
        let (dispatch, grid) = match plan.loops.is_empty() {
            true => self
                .replicated(plan, schedules)
                .unwrap_or_else(|| self.dispatch(schedules, schedules.iter().position(waits))),
            false => (Dispatch::Cooperative, self.cooperative_blocks(plan, schedules, &loops, threads)),
        };
        let writes = |schedule: &Schedule| {
            written(&plan.stages[schedule.stage]).zip(std::iter::repeat(schedule.stage))
        };
        let writers = schedules.iter().flat_map(writes).collect();
        let backwards = self.backward_stages(plan, schedules);
        let stage = |schedule: &Schedule| {
            let wait = waits(schedule).then(|| self.latest_wait(plan, schedule, &writers));
            let mut buffers = plan.stages[schedule.stage].steps.iter().flat_map(|step| step.action.buffers());
            let gives_up_places = buffers.any(|buffer| scratch.overwritten.contains(buffer));
            let backwards = backwards.contains(&schedule.stage);
            let steps = self.schedule_steps(plan, *schedule);
            // A guard decides what is loaded.
            let wait = wait.map(|wait| if steps.guard.is_some() { Wait::AtStart } else { wait });
            StageSchedule { wait, gives_up_places, backwards, ..steps }
        };
        let kernel = KernelSchedule {
            stages: schedules.iter().map(stage).collect(),
            dispatch,
            grid,
            threads,
            cluster: schedules
                .first()
                .filter(|first| first.split == Split::Cluster)
                .map_or(1, |first| first.parts),
            min_resident_blocks: if loops.is_empty() {
                self.resident_blocks(plan, schedules)
            } else {
                Some(1)
            },
            loops,
            subroutines: self.subroutines(plan, schedules),
            literals: &self.tuning.literals,
            sector_bytes: self.gpu.sector_bytes,
            can_invite: false,
            overlap: None,
            head_start: None,
        };
        Ok(self.with_overlap(plan, inputs, kernel))
    }

    /// The stages that pass over a large array that the large stage before them has just passed over forwards. Only
    /// blocks that need nothing of each other may start in any order.
    fn backward_stages(self, plan: &Plan, schedules: &[Schedule]) -> BTreeSet<usize> {
        let (mut backwards, mut cached) = (BTreeSet::new(), BTreeSet::new());
        for schedule in schedules {
            let buffers = plan.stages[schedule.stage].steps.iter().flat_map(|step| step.action.buffers());
            let is_large = |&id: &&BufferId| {
                plan.buffers[*id].len * plan.buffers[*id].dtype.size() >= self.tuning.grid.evicting_bytes
            };
            let touched: BTreeSet<_> = buffers.filter(is_large).collect();
            let stage = &plan.stages[schedule.stage];
            if touched.is_empty() || stage.row_count() * stage.row_len() < self.tuning.large_points {
                continue;
            }
            let is_free = matches!(schedule.split, Split::Whole | Split::Independent);
            if is_free && !stage.needs.is_empty() && !touched.is_disjoint(&cached) {
                backwards.insert(schedule.stage);
                cached.clear();
            } else {
                cached = touched;
            }
        }
        backwards
    }

    /// The dispatch and its number of blocks, given the position of the first stage that waits for another.
    fn dispatch(self, schedules: &[Schedule], first_waiter: Option<usize>) -> (Dispatch, usize) {
        let tuning = self.tuning;
        let grid = &self.tuning.grid;
        let leading = first_waiter.unwrap_or(schedules.len());
        let early = blocks(&schedules[..leading]);
        let later = blocks(&schedules[leading..]);
        let full = tuning.full_grid_blocks;
        // One block is quicker than tickets if all stages but one have a single block, and that one has at most two.
        let fits_one_block = |schedules: &[Schedule]| blocks(schedules) <= schedules.len() + 1;
        // Persisting spares blocks the wait for a ticket, which would also spread the early pieces unevenly over multiprocessors.
        let persists = early + later > tuning.wave_blocks
            && early.max(later) <= grid.max_persistent_blocks
            && later <= grid.max_later_work * early;
        match schedules {
            [first, ..] if first.split == Split::Cluster => (Dispatch::Direct { leading: 1 }, first.blocks()),
            // A loop of tickets takes registers, which only a scan that spills to shared memory has to spare.
            [scan] if scan.home == Home::Shared && early > full => {
                let resident =
                    self.gpu.multiprocessors.map(|count| count * grid.scan_blocks_per_multiprocessor);
                (Dispatch::TicketLoop, full.min(resident.unwrap_or(full)))
            }
            _ if schedules.iter().any(|schedule| matches!(schedule.split, Split::LookBack { .. })) => {
                (Dispatch::Tickets, early + later)
            }
            _ if first_waiter.is_some() && fits_one_block(schedules) => (Dispatch::Direct { leading: 0 }, 1),
            _ if fits_one_block(&schedules[leading..]) => (Dispatch::Direct { leading }, early.max(1)),
            _ if persists => (Dispatch::Persistent { leading }, early.max(later)),
            _ => (Dispatch::Tickets, early + later),
        }
    }

    /// The last point before the stage does anything that another could affect, or be affected by.
    /// `writers` has each buffer that is written, with each stage that writes it.
    fn latest_wait(self, plan: &Plan, schedule: &Schedule, writers: &BTreeSet<(BufferId, usize)>) -> Wait {
        let steps = &plan.stages[schedule.stage].steps;
        let is_written = |buffer: BufferId| {
            writers.range((buffer, 0)..=(buffer, usize::MAX)).any(|&(_, writer)| writer != schedule.stage)
        };
        let is_settled =
            |step: &Step| !matches!(step.action, Action::Load(Access { buffer, .. }) if is_written(buffer));
        let is_private = |step: &Step| match step.action {
            Action::Add { .. } => true,
            // The rows' own effects follow the flush, unless the block takes several turns.
            _ if step.action.is_effect() => !step.per_item && schedule.turns == 1,
            _ => is_settled(step),
        };
        // A hashed histogram sends some additions straight to global memory.
        let histograms = self.histograms(plan, schedule, self.tuning.max_exchange_bytes);
        let adds_only_on_flush =
            !histograms.is_empty() && histograms.iter().all(|histogram| !histogram.hashed);
        let mut loads = steps.iter().filter(|step| step.per_item && is_preloaded(&step.action)).peekable();
        if schedule.tiling.is_some() {
            let first = products::read_before_waiting(&plan.stages[schedule.stage]);
            if first.into_iter().any(is_written) { Wait::AtStart } else { Wait::AfterLoads }
        } else if adds_only_on_flush && steps.iter().all(is_private) {
            Wait::AfterSweeps
        } else if schedule.is_one_tile()
            && schedule.turns == 1
            && loads.peek().is_some()
            && loads.all(is_settled)
        {
            Wait::AfterLoads
        } else {
            Wait::AtStart
        }
    }
}
