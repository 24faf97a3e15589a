//! Kernels with `for` loops.

use gpu_fuse_core::Plan;

use super::Policy;
use crate::Schedule;

impl Policy<'_> {
    /// How many blocks the kernel can use. Each makes every barrier longer, so the stages that repeat decide.
    pub(super) fn cooperative_blocks(self, plan: &Plan, schedules: &[Schedule]) -> usize {
        let repeats =
            |schedule: &&Schedule| plan.loops.iter().any(|own| own.stages.contains(&schedule.stage));
        let pieces = schedules.iter().filter(repeats).map(Schedule::blocks).max().unwrap_or(1);
        let all = schedules.iter().map(Schedule::blocks).max().unwrap_or(1);
        pieces.max(all.min(self.tuning.wave_blocks)).min(self.tuning.full_grid_blocks)
    }
}
