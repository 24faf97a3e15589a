//! Scans of long rows: each block takes one tile, and looks back for what precedes it.

use gpu_fuse_core::plan::{Action, StepId};

use super::Context;
use super::budget::{exchange_bytes, free_vector, widest_vector, within_work};
use super::table::*;
use crate::Schedule;
use crate::demand::Demand;
use crate::phases::Phases;

/// A scan pays in shuffles for each vector, so it takes whole ones even if they must be loaded piecemeal.
pub fn schedule(demand: &Demand<'_>, context: Context, base: Schedule) -> Schedule {
    let (flat, large) = (demand.is_flat(), demand.len >= LARGE);
    let vector = if flat { widest_vector(demand) } else { free_vector(demand) };
    let size = usize::from(demand.len > ONE_WAVE * THREADS * SCAN_ITEMS[0]) + usize::from(large);
    // Wide items take many registers. Half the threads have twice as many each, and need as few for other things.
    let halved = usize::from(demand.element_size() > 4 && context.alone && large);
    let threads = if halved > 0 { THREADS / 2 } else { base.threads };
    let [loaded, stored] = demand.item_bytes();
    let registers = (loaded * vector).div_ceil(4).max(1).max((demand.state_bytes / 2) << halved);
    let wanted = (SCAN_ITEMS[size] / vector).min(16).min(((2 * TILE_REGISTERS) << halved) / registers);
    let unroll = within_work(demand, vector, wanted, 2);
    let mut schedule =
        Schedule { threads, lanes: threads, vector, unroll, span: threads * vector * unroll, ..base };
    if large && !demand.adds && demand.loop_bytes == 0 {
        schedule.parks = gains_by_parking(demand, &schedule);
        schedule.dealt_store =
            compacting_store(demand).filter(|_| !schedule.parks && can_deal(demand, &schedule));
    }
    if flat && demand.len >= 2 * LARGE && loaded > 0 {
        // What is stored meanwhile takes room in the cache too.
        let bytes = loaded.max((loaded + stored) / 2) * schedule.tile();
        schedule.prefetch = SCAN_PREFETCH_BYTES / bytes.max(4 * THREADS);
    }
    schedule
}

/// Whether the tile's values take much less room than what they are computed from, and fit in shared memory.
fn gains_by_parking(demand: &Demand<'_>, schedule: &Schedule) -> bool {
    let [lazy, eager] = [false, true].map(|eager| Phases::of(demand.stage, eager));
    let bytes = eager.parked(demand.stage).map(|(_, dtype)| dtype.size() * schedule.tile()).sum::<usize>();
    4 * eager.held_bits <= 3 * lazy.held_bits && bytes + 2 * EXCHANGE_BYTES <= SHARED_BYTES
}

/// Whether one long row has vectors that are worth dealing out, and the room for that.
fn can_deal(demand: &Demand<'_>, schedule: &Schedule) -> bool {
    let bytes =
        8 * schedule.threads * schedule.vector + 2 * exchange_bytes(demand, schedule).next_multiple_of(16);
    demand.is_flat() && demand.rows == 1 && (4..=8).contains(&schedule.vector) && bytes <= SHARED_BYTES
}

/// The stage's store to positions that depend on data, if it has just one, and its values and positions fit 32 bits.
fn compacting_store(demand: &Demand<'_>) -> Option<StepId> {
    let steps = demand.stage.steps.iter().enumerate().filter(|(_, step)| step.per_item);
    let mut stores = steps.filter_map(|(id, step)| match &step.action {
        Action::Store { access, .. } => {
            access.position.dynamic.map(|_| (id, &demand.plan.buffers[access.buffer]))
        }
        _ => None,
    });
    let (id, buffer) = stores.next().filter(|_| stores.next().is_none())?;
    (buffer.dtype.size() <= 4 && i32::try_from(buffer.len).is_ok()).then_some(id)
}
