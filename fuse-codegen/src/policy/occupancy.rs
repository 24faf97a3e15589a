//! How many blocks the compiler is told to fit on a multiprocessor, where it would guess badly.
//!
//! Left to itself it saves registers that a small grid or a plain fold has to spare, and on a long row it spends too
//! many for one block to load while another waits.

use gpu_fuse_core::plan::{Action, Stage, Step};
use gpu_fuse_core::{Op, Plan};

use super::table::*;
use crate::demand::Demand;
use crate::phases::Phases;
use crate::{Schedule, Scope, schedule};

pub(crate) fn resident_blocks(plan: &Plan, schedules: &[Schedule]) -> Option<usize> {
    let stages = || schedules.iter().map(|schedule| &plan.stages[schedule.stage]);
    let any = |test: fn(&Step) -> bool| stages().flat_map(|stage| &stage.steps).any(test);
    if any(|step| matches!(step.action, Action::Add { .. })) || !any(|step| step.action.monoid().is_some()) {
        return None;
    }
    let only_reads = !any(|step| step.per_item && step.action.is_effect());
    let (first, blocks) = (&schedules[0], schedule::blocks(schedules));
    let is_light_pairwise =
        |stage: &Stage| Demand::of(plan, stage).work <= LIGHT_WORK && stage.pairwise && stage.sweeps() == 1;
    if (2 * ONE_WAVE + 1..=FULL_GRID).contains(&blocks)
        && first.threads < THREADS
        && stages().all(is_light_pairwise)
    {
        return Some(FULL_GRID / ONE_WAVE);
    }
    if blocks <= 2 * ONE_WAVE
        || only_reads && first.scope() == Scope::Grid && first.loops()
        || first.fetches_lines && first.parts == 1
    {
        return Some(1);
    }
    let [schedule] = schedules else { return None };
    let demand = Demand::of(plan, &plan.stages[schedule.stage]);
    let holds_long_row = schedule.keeps_row && !demand.across && demand.len > LONGEST_BLOCK_ROW / 2;
    let scans_long_row = demand.scans && schedule.parts > 1 && schedule.spacing == 1;
    if scans_long_row && schedule.lanes < THREADS {
        return Some(WIDE_SCAN_BLOCKS);
    }
    if holds_many_singles(&demand, schedule) {
        return Some(REGISTERS / (schedule.threads * 2 * MOST_HELD_ITEMS));
    }
    let registers = registers(&demand, schedule).filter(|_| holds_long_row || scans_long_row)?;
    Some(REGISTERS / (schedule.threads * registers.next_multiple_of(8))).filter(|&blocks| blocks > 1)
}

/// Whether a thread holds many narrow elements, each in a register of its own, beside a large state.
fn holds_many_singles(demand: &Demand<'_>, schedule: &Schedule) -> bool {
    let holds = schedule.keeps_row && !demand.across && schedule.parts == 1;
    let singles = schedule.vector == 1 && demand.load_registers(2) == 1;
    holds && singles && schedule.unroll > ITEMS_PER_THREAD && demand.state_bytes > SMALL_STATE_BYTES
}

/// The registers that a thread needs, unless its work is too involved to tell.
fn registers(demand: &Demand<'_>, schedule: &Schedule) -> Option<usize> {
    let items = || demand.stage.steps.iter().filter(|step| step.per_item && step.action.monoid().is_none());
    let is_wide =
        |step: &Step| step.dtype.size() > 4 && !matches!(step.action, Action::Cast(_) | Action::Constant(_));
    // Their rare cases are subroutines.
    let calls = items().any(|step| matches!(step.action, Action::Map(Op::Div | Op::Sqrt, _)));
    let bits = Phases::of(demand.stage, schedule.parks).held_bits * schedule.vector * schedule.unroll;
    let rounds = if demand.scans { schedule.unroll * demand.state_bytes / 4 } else { 0 };
    let plain = !demand.scans && !calls && demand.is_flat() && demand.state_bytes <= SMALL_STATE_BYTES;
    let waiting = bits.div_ceil(32) + rounds + SPARE_REGISTERS[usize::from(!plain)];
    let ragged = usize::from(!demand.len.is_multiple_of(schedule.vector));
    let loading = demand.load_registers(schedule.vector) * (schedule.unroll + ragged) + SPARE_REGISTERS[0];
    (demand.work <= LIGHT_WORK && !items().any(is_wide)).then_some(waiting.max(loading))
}
