//! Scans of long rows: each block takes one tile, and looks back for what precedes it.

use super::budget::{free_vector, widest_vector, within_work};
use super::table::*;
use crate::Schedule;
use crate::demand::Demand;
use crate::phases::Phases;

/// A scan pays in shuffles for each vector, so it takes whole ones even if they must be loaded piecemeal.
pub fn schedule(demand: &Demand<'_>, base: Schedule) -> Schedule {
    let flat = demand.stage.axis.len() == 1;
    let vector = if flat { widest_vector(demand).max(4) } else { free_vector(demand) };
    let by_registers = 2 * TILE_REGISTERS / demand.load_registers(vector).max(1).max(demand.state_bytes / 2);
    let size =
        usize::from(demand.len > ONE_WAVE * THREADS * SCAN_ITEMS[0]) + usize::from(demand.len >= LARGE);
    let wanted = (SCAN_ITEMS[size] / vector).min(16).min(by_registers);
    let mut schedule =
        Schedule { lanes: base.threads, vector, unroll: within_work(demand, vector, wanted, 2), ..base };
    schedule.span = schedule.tile();
    schedule.parks = demand.len >= LARGE && demand.loop_bytes == 0 && gains_by_parking(demand, &schedule);
    if flat && demand.len >= 2 * LARGE && !demand.streams.is_empty() {
        schedule.prefetch =
            SCAN_PREFETCH_BYTES / (4 * demand.load_registers(schedule.tile())).max(4 * THREADS);
    }
    schedule
}

/// Whether the tile's values take much less room than what they are computed from, and fit in shared memory.
fn gains_by_parking(demand: &Demand<'_>, schedule: &Schedule) -> bool {
    let [lazy, eager] = [false, true].map(|eager| Phases::of(demand.stage, eager));
    let bytes = eager.parked(demand.stage).map(|(_, dtype)| dtype.size() * schedule.tile()).sum::<usize>();
    4 * eager.held_bits <= 3 * lazy.held_bits && !demand.adds && bytes + 2 * EXCHANGE_BYTES <= SHARED_BYTES
}
