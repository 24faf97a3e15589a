//! Scans of long rows: each block takes one tile, and looks back for what precedes it.

use gpu_fuse_core::plan::{Action, Role, Stage, Step, StepId};
use gpu_fuse_core::{ArraySpec, DType, Op};

use super::Context;
use super::budget::exchange_bytes;
use super::demand::Demand;
use super::gpu::REGISTER_BYTES;
use crate::phases::Phases;
use crate::{Home, Schedule, Stores};

/// A scan pays in shuffles for each vector, so it takes whole ones even if they must be loaded piecemeal.
pub fn schedule(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    let (scans, flat, large) = (&tuning.scans, demand.is_flat(), demand.len >= tuning.large_points);
    let vector = if flat { context.widest_vector() } else { context.free_vector() };
    // The tile sets the order, which may follow the batch only if every order gives the same bits.
    let items = if demand.exact && context.has_few_registers {
        scans.frugal_bytes / demand.element_size().max(REGISTER_BYTES)
    } else if large || demand.exact && context.is_large() {
        scans.large_items
    } else {
        scans.medium_items
    };
    let wide = demand.element_size() > REGISTER_BYTES && context.alone && large;
    let threads = if wide { scans.wide_item_threads } else { base.threads };
    // A block of fewer threads has that many times the registers for each.
    let share = if wide { tuning.block_threads / threads } else { 1 };
    let [loaded, stored] = demand.item_bytes();
    let for_state = demand.state_bytes / scans.state_bytes_per_register * share;
    let vector_registers = (loaded * vector).div_ceil(REGISTER_BYTES).max(for_state).max(1);
    let wanted = (items / vector).min(scans.max_unroll).min(scans.item_registers * share / vector_registers);
    // Whether a row's items are computed here or stored first follows the batch, so a medium tile has room for either.
    let code = if items == scans.large_items {
        tuning.long_tile_instructions
    } else {
        tuning.longest_tile_instructions
    };
    let unroll = context.repeats_within(code, vector, wanted);
    let mut schedule =
        Schedule { threads, team_size: threads, vector, unroll, span: threads * vector * unroll, ..base };
    if large && !demand.adds && demand.loop_bytes == 0 {
        if gains_by_spilling(context, &schedule) {
            schedule.home = Home::Shared;
        } else if let Some(store) = compacting_store(demand).filter(|_| can_compact(context, &schedule)) {
            schedule.stores = Stores::Compacted(store);
        }
    }
    if schedule.unroll > 1 && 2 * mask_registers(demand.stage, &schedule) > scans.item_registers {
        schedule.unroll /= 2;
        schedule.span = schedule.tile();
    }
    if flat && demand.len >= scans.prefetch_min_len && loaded > 0 {
        // What is stored meanwhile takes room in the cache too.
        let tile_bytes = loaded.max(loaded.midpoint(stored)) * schedule.tile();
        schedule.prefetch = scans.prefetch_bytes / tile_bytes.max(scans.prefetch_min_tile_bytes);
    }
    schedule
}

/// The registers that masks take beside a thread's values while its scan waits. The compiler makes most masks
/// again where it needs them, but gives a register to each one that tests a remainder.
pub fn mask_registers(stage: &Stage, schedule: &Schedule) -> usize {
    let (phases, steps) = (Phases::of(stage, false), || stage.steps.iter());
    let is_remainder = |step: &Step| {
        step.per_item && step.dtype.is_integer() && matches!(step.action, Action::Map(Op::Rem, _))
    };
    let keeps_mask = steps().zip(&phases.kept).any(|(step, &kept)| kept && step.dtype == DType::Bool);
    let holds_values = schedule.home != Home::Shared && phases.held_bits >= u32::BITS as usize;
    if stage.scans() && keeps_mask && holds_values && steps().any(is_remainder) {
        schedule.items()
    } else {
        0
    }
}

/// Whether the tile's values take much less room than what they are computed from, and fit in shared memory
/// beside both halves of the team's exchange.
fn gains_by_spilling(context: &Context<'_>, schedule: &Schedule) -> bool {
    let (tuning, stage) = (context.tuning, context.demand.stage);
    let [lazy, eager] = [false, true].map(|eager| Phases::of(stage, eager));
    // Truth values stay in registers, as bits.
    let spilled =
        stage.steps.iter().zip(&eager.kept).filter(|&(step, &kept)| kept && step.dtype != DType::Bool);
    let bytes: usize = spilled.map(|(step, _)| step.dtype.size() * schedule.tile()).sum();
    100 * eager.held_bits <= tuning.scans.spill_max_percent * lazy.held_bits
        && bytes + 2 * tuning.exchange_bytes <= context.shared_bytes()
}

/// Whether one long row has vectors that are worth a warp-compacted store, and the shared memory for one.
fn can_compact(context: &Context<'_>, schedule: &Schedule) -> bool {
    let (demand, scans) = (context.demand, &context.tuning.scans);
    // Each item needs a word for its value and one for its position.
    let items = 2 * REGISTER_BYTES * schedule.threads * schedule.vector;
    let exchange = 2 * exchange_bytes(demand, schedule).next_multiple_of(ArraySpec::ALIGNMENT);
    (scans.compaction_min_vector..=scans.compaction_max_vector).contains(&schedule.vector)
        && demand.is_flat()
        && demand.rows == 1
        && items + exchange <= context.shared_bytes()
}

/// The stage's store to positions that depend on data, if it has just one, and its values and positions fit 32 bits.
fn compacting_store(demand: &Demand<'_>) -> Option<StepId> {
    let steps = demand.stage.steps.iter_enumerated().filter(|(_, step)| step.per_item);
    let mut stores = steps.filter_map(|(id, step)| match &step.action {
        Action::Store { access, .. } => {
            access.position.dynamic.map(|_| (id, &demand.plan.buffers[access.buffer]))
        }
        _ => None,
    });
    let (id, buffer) = stores.next().filter(|_| stores.next().is_none())?;
    // An input may have any strides, so its positions may not fit where its length does.
    let is_dense = !matches!(buffer.role, Role::Input(_));
    (is_dense && buffer.dtype.size() <= REGISTER_BYTES && i32::try_from(buffer.len).is_ok()).then_some(id)
}
