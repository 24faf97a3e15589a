//! Whether every block runs a kernel's first stages for itself, as the norm before a product of few rows.
//!
//! Waiting for another block takes about 2 µs. Repeating a little work in shared memory takes less.

use std::collections::BTreeSet;

use gpu_fuse_core::plan::{Action, BufferId, Role};
use gpu_fuse_core::{ArraySpec, Plan};

use crate::policy::Policy;
use crate::schedule::{Dispatch, blocks, needed_stages, written};
use crate::{Loads, Schedule, Scope};

impl Policy<'_> {
    /// [`Dispatch::Replicated`] and its number of blocks, if it suits the kernel.
    pub(in crate::policy) fn replicated(
        self,
        plan: &Plan,
        schedules: &[Schedule],
    ) -> Option<(Dispatch, usize)> {
        let needed = needed_stages(plan);
        let (first, later): (Vec<Schedule>, Vec<_>) =
            schedules.iter().partition(|own| needed.contains(&own.stage));
        let stores = |schedules: &[Schedule]| -> BTreeSet<BufferId> {
            schedules.iter().flat_map(|own| written(&plan.stages[own.stage])).collect()
        };
        let (private, results) = (stores(&first), stores(&later));
        let is_plain = |own: &Schedule| own.scope() <= Scope::Block && own.loads == Loads::Direct;
        let can_repeat = |action: &Action| match action {
            Action::Load(access) => !results.contains(&access.buffer),
            Action::Store { access, .. } => plan.buffers[access.buffer].role == Role::Temporary,
            Action::Fold(..) | Action::Raise(_) => true,
            _ => !action.is_effect() && !action.joins_points() && !matches!(action, Action::Product { .. }),
        };
        let mut actions = first.iter().flat_map(|own| &plan.stages[own.stage].steps).map(|step| &step.action);
        let suits = !first.is_empty()
            && later.iter().any(|own| own.tiling.is_some())
            && blocks(&first) <= self.tuning.products.max_replicated_pieces
            && schedules.iter().all(|own| own.tiling.is_some() || is_plain(own))
            && private.is_disjoint(&results)
            && actions.all(can_repeat);
        let bytes = |&id: &BufferId| {
            (plan.buffers[id].len * plan.buffers[id].dtype.size()).next_multiple_of(ArraySpec::ALIGNMENT)
        };
        let stage_bytes = |&own: &Schedule| {
            let chosen = self.schedule_steps(plan, own);
            let is_simple =
                chosen.histograms.is_empty() && chosen.workspace_words == 0 && !chosen.stage.scans();
            let plain = if is_simple { 2 * chosen.exchange_bytes } else { self.shared_bytes() };
            chosen.product.map_or(plain, |product| product.shared_bytes)
        };
        let fits = || {
            private.iter().map(bytes).sum::<usize>() + schedules.iter().map(stage_bytes).max().unwrap_or(0)
                <= self.shared_bytes()
        };
        (suits && fits()).then(|| (Dispatch::Replicated, blocks(&later)))
    }
}
