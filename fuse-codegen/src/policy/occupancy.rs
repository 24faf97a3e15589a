//! How many blocks the compiler is told to fit on a multiprocessor, where it would guess badly.
//!
//! Left to itself it saves registers that a small grid or a plain fold has to spare, and on a long row it spends too
//! many for one block to load while another waits.

use gpu_fuse_core::plan::{Action, Stage, Step};
use gpu_fuse_core::{Op, Plan};

use super::demand::Demand;
use super::gpu::{REGISTER_BYTES, REGISTER_GRANULE};
use super::{Policy, scans, sortings};
use crate::phases::Phases;
use crate::{Home, Loads, Schedule, Scope, schedule};

impl Policy<'_> {
    /// The second number of the kernel's `__launch_bounds__`. The assembler would ignore one that
    /// came to more threads than a multiprocessor holds.
    pub fn resident_blocks(self, plan: &Plan, schedules: &[Schedule]) -> Option<usize> {
        let most = self.gpu.threads_per_multiprocessor / schedules[0].threads;
        self.wanted_blocks(plan, schedules).map(|blocks| blocks.min(most))
    }

    fn wanted_blocks(self, plan: &Plan, schedules: &[Schedule]) -> Option<usize> {
        let (tuning, occupancy) = (self.tuning, &self.tuning.occupancy);
        let stages = || schedules.iter().map(|schedule| &plan.stages[schedule.stage]);
        let any = |test: fn(&Step) -> bool| stages().flat_map(|stage| &stage.steps).any(test);
        if let Some(blocks) = self.resident_product_blocks(plan, schedules) {
            return Some(blocks);
        }
        if orders(stages()) {
            return Some(sortings::resident_blocks(self, schedules));
        }
        if self.waits_on_scattered_accesses(stages())
            && schedule::blocks(schedules) > occupancy.small_grid_blocks
        {
            return Some(
                self.gpu.registers_per_multiprocessor / (schedules[0].threads * occupancy.segment_registers),
            );
        }
        if any(|step| matches!(step.action, Action::Add { .. }))
            || !any(|step| step.action.monoid().is_some())
        {
            return None;
        }
        let only_reads = !any(|step| step.per_item && step.action.is_effect());
        let (first, blocks) = (&schedules[0], schedule::blocks(schedules));
        let is_light_pairwise = |stage: &Stage| {
            Demand::of(self.tuning, plan, stage).work <= occupancy.light_instructions
                && stage.pairwise
                && stage.sweeps() == 1
        };
        if (occupancy.small_grid_blocks + 1..=tuning.full_grid_blocks).contains(&blocks)
            && first.threads < tuning.block_threads
            && stages().all(is_light_pairwise)
        {
            // The whole grid then runs at once.
            return Some(tuning.full_grid_blocks / tuning.wave_blocks);
        }
        // Such a kernel serves many lengths, whose grids are small and large.
        let is_shared =
            schedules.len() > 1 && first.ragged && first.row_blocks == 1 && blocks > tuning.wave_blocks;
        if blocks <= occupancy.small_grid_blocks && !is_shared
            || only_reads && first.scope() == Scope::Grid && first.loops()
            || first.loads == Loads::WithLines && first.parts == 1
        {
            return Some(1);
        }
        let schedule = Some(first).filter(|_| schedules.len() == 1 || first.scope() == Scope::Cluster)?;
        let demand = Demand::of(self.tuning, plan, &plan.stages[schedule.stage]);
        let holds_long_row =
            schedule.home == Home::Row && !demand.across && demand.len > occupancy.long_held_len;
        let scans_long_row = demand.scans && schedule.parts > 1 && schedule.spacing == 1;
        let blocks_with = |registers: usize| {
            self.gpu.registers_per_multiprocessor
                / (schedule.threads * registers.next_multiple_of(REGISTER_GRANULE))
        };
        if scans_long_row && schedule.team_size < tuning.block_threads {
            return Some(occupancy.wide_scan_blocks);
        }
        if self.holds_many_singles(&demand, schedule) {
            return Some(blocks_with(occupancy.held_singles_registers));
        }
        // With one block to a multiprocessor, nothing would load while it works. Spilling some of the row costs less.
        let held_bits = Phases::of(demand.stage, false).held_bits * schedule.vector * schedule.unroll;
        if schedule.scope() == Scope::Cluster
            && blocks_with(held_bits.div_ceil(u32::BITS as usize) + occupancy.spare_registers) < 2
        {
            return Some(2).filter(|_| schedule.threads <= tuning.block_threads);
        }
        let registers = self.registers(&demand, schedule).filter(|_| holds_long_row || scans_long_row)?;
        Some(blocks_with(registers)).filter(|&blocks| blocks > 1)
    }

    /// Whether a large kernel of these `stages` is told to use few registers, whatever its hungriest stage needs.
    pub fn has_few_registers<'s>(self, stages: impl Iterator<Item = &'s Stage> + Clone) -> bool {
        orders(stages.clone()) || self.waits_on_scattered_accesses(stages)
    }

    /// Such a kernel needs many threads more than its hungriest stage needs registers.
    fn waits_on_scattered_accesses<'s>(self, stages: impl Iterator<Item = &'s Stage> + Clone) -> bool {
        let are_many = stages.clone().count() >= self.tuning.occupancy.many_stages;
        stages.flat_map(|stage| &stage.steps).any(|step| match step.action {
            Action::Add { .. } => are_many,
            Action::Loop { passes, .. } => passes.is_some(),
            _ => false,
        })
    }

    /// Whether a thread holds many narrow elements, each in a register of its own, beside a large state.
    fn holds_many_singles(self, demand: &Demand<'_>, schedule: &Schedule) -> bool {
        let holds = schedule.home == Home::Row && !demand.across && schedule.parts == 1;
        let two_would_share_a_register = demand.load_registers(2) == 1;
        holds
            && schedule.vector == 1
            && two_would_share_a_register
            && schedule.unroll > self.tuning.items_per_thread
            && demand.state_bytes > self.tuning.small_state_bytes
    }

    /// The registers that a thread needs, unless its work is too involved to tell.
    fn registers(self, demand: &Demand<'_>, schedule: &Schedule) -> Option<usize> {
        let occupancy = &self.tuning.occupancy;
        let items =
            || demand.stage.steps.iter().filter(|step| step.per_item && step.action.monoid().is_none());
        let is_wide = |step: &Step| {
            step.dtype.size() > REGISTER_BYTES
                && !matches!(step.action, Action::Cast(_) | Action::Constant(_))
        };
        // The rare cases of a division and a square root are subroutines.
        let calls = items().any(|step| matches!(step.action, Action::Map(Op::Div | Op::Sqrt, _)));
        let plain = !demand.scans
            && !calls
            && demand.is_flat()
            && demand.state_bytes <= self.tuning.small_state_bytes;
        let spare = if plain { occupancy.plain_spare_registers } else { occupancy.spare_registers };
        let held_bits = Phases::of(demand.stage, schedule.home == Home::Shared).held_bits
            * schedule.vector
            * schedule.unroll;
        let scan_states =
            if demand.scans { schedule.unroll * demand.state_bytes / REGISTER_BYTES } else { 0 };
        let masks = scans::mask_registers(demand.stage, schedule);
        let while_waiting = held_bits.div_ceil(u32::BITS as usize) + masks + scan_states + spare;
        let vectors = schedule.unroll + usize::from(!demand.len.is_multiple_of(schedule.vector));
        let while_loading =
            demand.load_registers(schedule.vector) * vectors + occupancy.plain_spare_registers;
        let is_light = demand.work <= occupancy.light_instructions && !items().any(is_wide);
        is_light.then_some(while_waiting.max(while_loading))
    }
}

/// Whether the stages sort or select. Histograms that are then scanned make a radix selection.
fn orders<'s>(mut stages: impl Iterator<Item = &'s Stage> + Clone) -> bool {
    let mut actions = stages.clone().flat_map(|stage| &stage.steps).map(|step| &step.action);
    actions.clone().any(|action| matches!(action, Action::Sorting(..)))
        || actions.any(|action| matches!(action, Action::Add { .. })) && stages.any(Stage::scans)
}
