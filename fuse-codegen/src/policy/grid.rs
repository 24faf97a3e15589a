//! How a kernel's blocks share out its stages, and how many copies of a histogram each keeps.

use gpu_fuse_core::Plan;

use super::Policy;
use super::budget::floor_power;
use crate::Schedule;
use crate::demand::Demand;
use crate::schedule::blocks;

impl Policy<'_> {
    /// Whether stages that wait for each other are so small that one block is quicker than tickets:
    /// all but one have a single block, and that one has at most two.
    pub fn fits_one_block(self, schedules: &[Schedule]) -> bool {
        blocks(schedules) <= schedules.len() + 1
    }

    /// Whether the blocks of the `early` stages should persist and go on to the `later` ones. That spares them
    /// the wait for a ticket, which would also deal the early pieces unevenly among multiprocessors.
    pub fn suits_crew(self, early: &[Schedule], later: &[Schedule]) -> bool {
        let (early, later, grid) = (blocks(early), blocks(later), &self.tuning.grid);
        early + later > self.tuning.wave_blocks
            && early.max(later) <= grid.max_persistent_blocks
            && later <= grid.max_later_work * early
    }

    /// For a kernel that is one long scan, the persistent blocks that should take its tiles one after another.
    /// That takes registers, which only a scan that spills its values to shared memory has to spare.
    pub fn streaming_blocks(self, schedules: &[Schedule]) -> Option<usize> {
        let ([schedule], full) = (schedules, self.tuning.full_grid_blocks) else { return None };
        let each = self.tuning.grid.scan_blocks_per_multiprocessor;
        let persistent = self.gpu.multiprocessors.map_or(full, |count| full.min(count * each));
        (schedule.parks && schedule.blocks() > full).then_some(persistent)
    }

    /// How many copies of a privatised histogram a block keeps, if it has `room` for so many and makes
    /// `additions` to each bin.
    pub fn tally_copies(self, plan: &Plan, schedule: &Schedule, room: usize, additions: usize) -> usize {
        let grid = &self.tuning.grid;
        let copies = floor_power(room.min(grid.histogram_max_copies));
        if copies == 1 || additions < grid.histogram_additions_per_copy * copies {
            return 1;
        }
        let streams = Demand::of(plan, &plan.stages[schedule.stage]).streams;
        let item_bytes: usize = streams.iter().map(|stream| stream.size).sum();
        if item_bytes <= grid.histogram_narrow_item_bytes { copies } else { 1 }
    }
}
