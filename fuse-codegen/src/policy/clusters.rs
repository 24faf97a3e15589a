//! What may share a kernel with a cluster's stage, and how a GPU that has no cluster so large runs it with the same bits.
//!
//! There the stage becomes one stage for each sweep, which loads the row again and stores the totals of its folds for
//! the later ones. All keep the cluster's vector, team size and parts. A cluster's blocks join their states as a
//! balanced tree, and so does the block that gathers parts from global memory, so no addition changes.

use std::collections::BTreeMap;

use gpu_fuse_core::plan::{Access, Action, Buffer, BufferId, Position, Role, Stage, Step, StepId};
use gpu_fuse_core::{DType, Plan, TiVec};

use super::Policy;
use crate::{Home, Schedule, Scope, Split, Stores};

impl Policy<'_> {
    /// Whether the block that finishes the first stage last can run all the others by itself, as it can the mean of
    /// the rows' losses.
    pub fn can_follow_clusters(self, plan: &Plan, schedules: &[Schedule]) -> bool {
        let points = |schedule: &Schedule| {
            plan.stages[schedule.stage].row_count() * plan.stages[schedule.stage].row_len()
        };
        let [first, later @ ..] = schedules else { return true };
        let is_plain = |own: &Schedule| !matches!(own.split, Split::Cluster | Split::LookBack { .. });
        let is_small =
            later.iter().map(points).sum::<usize>() <= points(first) / self.tuning.grid.cluster_tail_share;
        plan.loops.is_empty()
            && (later.is_empty() || is_small && later.iter().all(is_plain) && first.teams() == 1)
    }

    /// Splits each stage whose cluster the GPU cannot launch. There is one schedule for each stage, before and after.
    pub fn split_large_clusters(self, plan: &mut Plan, schedules: Vec<Schedule>) -> Vec<Schedule> {
        // A kernel with loops has no clusters, and its resident stages have no such schedules.
        if !plan.loops.is_empty() {
            return schedules;
        }
        let (mut split, mut new_numbers) = (Vec::new(), Vec::new());
        for (mut stage, schedule) in std::mem::take(&mut plan.stages).into_iter().zip(schedules) {
            stage.needs.iter_mut().for_each(|need| *need = new_numbers[*need]);
            if schedule.scope() == Scope::Cluster && schedule.parts > self.gpu.largest_cluster {
                let (first, mut totals) = (plan.stages.len(), BTreeMap::new());
                for sweep in 0..stage.sweeps() {
                    let steps = steps_of_sweep(&stage, sweep, &mut totals, &mut plan.buffers);
                    let needs = stage.needs.iter().copied().chain(first..first + sweep).collect();
                    let folds = steps.iter().any(|step| matches!(step.action, Action::Fold(..)));
                    split.push(Schedule {
                        stage: first + sweep,
                        // A cluster has fewer blocks than a team has threads.
                        split: if folds { Split::Gather { batch: 1 } } else { Split::Independent },
                        home: Home::Tile,
                        stores: Stores::Direct,
                        ..schedule
                    });
                    plan.stages.push(Stage { steps, needs, ..stage.clone() });
                }
            } else {
                split.push(Schedule { stage: plan.stages.len(), ..schedule });
                plan.stages.push(stage);
            }
            new_numbers.push(plan.stages.len() - 1);
        }
        split
    }
}

/// The steps of the stage that stands for one sweep. `totals` says where each earlier sweep has stored the results
/// of its folds. The last sweep has all the effects, so no input is overwritten while another sweep may read it.
fn steps_of_sweep(
    stage: &Stage,
    sweep: usize,
    totals: &mut BTreeMap<StepId, Access>,
    buffers: &mut TiVec<BufferId, Buffer>,
) -> TiVec<StepId, Step> {
    let (mut steps, is_last) = (stage.steps.clone(), sweep + 1 == stage.sweeps());
    totals.iter().for_each(|(&id, access)| steps[id].action = Action::Load(access.clone()));
    let mut needed: TiVec<StepId, _> = steps.iter().map(|step| is_last && step.action.is_effect()).collect();
    for (id, step) in stage.steps.iter_enumerated().filter(|(_, step)| !is_last && step.sweep == sweep + 1) {
        if matches!(step.action, Action::Part(whole, _) if matches!(steps[whole].action, Action::Fold(..))) {
            let buffer = buffers.push_and_get_key(Buffer {
                role: Role::Temporary,
                dtype: step.dtype,
                len: stage.row_count(),
                misalignment: 0,
            });
            let access = Access { buffer, position: row_number(stage) };
            let action = Action::Store { access: access.clone(), value: id, mask: None };
            steps.push(Step { action, dtype: DType::Bool, ..step.clone() });
            needed.push(true);
            totals.insert(id, access);
        }
    }
    for id in steps.keys().rev() {
        steps[id].sweep = usize::from(steps[id].sweep > sweep);
        if needed[id] {
            steps[id].action.operands().into_iter().for_each(|operand| needed[operand] = true);
        }
    }
    let mut order: Vec<StepId> = steps.keys().filter(|&id| needed[id]).collect();
    order.sort_by_key(|&id| (steps[id].sweep, steps[id].per_item, steps[id].action.is_effect()));
    let new_ids: BTreeMap<_, _> = order.iter().copied().zip(steps.keys()).collect();
    let mut steps: TiVec<StepId, _> = order.into_iter().map(|id| steps[id].clone()).collect();
    steps.iter_mut().for_each(|step| step.action.for_each_operand(|operand| *operand = new_ids[operand]));
    steps
}

/// The position that counts the stage's rows.
fn row_number(stage: &Stage) -> Position {
    let rows = (1..=stage.rows.len()).map(|faster| stage.rows[faster..].iter().product::<usize>() as i64);
    Position { offset: 0, strides: rows.chain(stage.axis.iter().map(|_| 0)).collect(), dynamic: None }
}
