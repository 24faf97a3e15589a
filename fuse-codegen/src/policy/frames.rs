//! Takes the stages that make a loop's first values, and those that use its last ones, on chip with it.
//!
//! They and the loop become the body of a *frame*: a loop of one pass. So a block takes its entries from the inputs to
//! the outputs, and the variables never reach global memory. Whether that happens depends on the batch, so those stages
//! may have no fold whose order matters.

use std::collections::BTreeSet;

use gpu_fuse_core::plan::{Access, Action, BufferId, Form, Loop, Region, Role, Stage, StepId};
use gpu_fuse_core::{DType, InputSpec, Plan, Scalar};

use super::Policy;
use super::loops::points;
use crate::schedule::{Dimensions, Spread, written};

impl Policy<'_> {
    /// Puts a frame round each outermost loop whose blocks have whole entries, unless it would then run differently.
    pub fn frame_loops(self, plan: &mut Plan, inputs: &[InputSpec]) {
        for number in (0..plan.loops.len()).rev() {
            let Some(frame) = frame(plan, &plan.loops[number]) else { continue };
            plan.loops.insert(number, frame);
            let [framed, alone] =
                [number, number + 1].map(|own| self.schedule_alone(plan, inputs, &plan.loops[own]));
            let is_held = |own @ &(stage, step): &(usize, StepId)| {
                let homes = plan.stages[stage].steps[step]
                    .action
                    .buffers()
                    .iter()
                    .filter_map(|id| framed.homes.get(id));
                framed.hoisted.contains(own) || { homes }.any(|home| home.owner.is_some())
            };
            let is_same = framed.spread == alone.spread
                && alone.layouts.iter().all(|(stage, layout)| framed.layouts[stage] == *layout)
                && alone.hoisted.iter().all(is_held);
            if !(is_same && matches!(alone.spread, Spread::Blocks { .. })) {
                plan.loops.remove(number);
            }
        }
    }
}

/// The frame of `own`, if it can have one.
fn frame(plan: &Plan, own: &Loop) -> Option<Loop> {
    let has_variable = |stage: &Stage| own.variables.iter().any(|variable| stage.uses(variable.current));
    let stages = plan.stages.iter().position(has_variable)?.min(own.stages.start)
        ..(plan.stages.iter().rposition(has_variable)? + 1).max(own.stages.end);
    let is_outermost =
        plan.regions().iter().any(|region| matches!(region, Region::Loop(other, _) if *other == own));
    let (inner, others): (Vec<_>, Vec<_>) = plan.loops.iter().partition(|other| own.holds(other));
    let is_apart = |other: &&Loop| other.stages.end <= stages.start || stages.end <= other.stages.start;
    if own.form == Form::Streamed || !is_outermost || !others.iter().all(is_apart) {
        return None;
    }

    let borders =
        || stages.clone().filter(|stage| !own.stages.contains(stage)).map(|stage| &plan.stages[stage]);
    let of_borders: BTreeSet<_> = borders().flat_map(written).collect();
    let is_variable = |id: &BufferId| own.variables.iter().any(|variable| variable.current == *id);
    let keeps_to_entries = |stage: &Stage, is_shared: &dyn Fn(&BufferId) -> bool| {
        let mut accesses = stage.steps.iter().filter_map(|step| step.action.access());
        accesses.all(|access| !is_shared(&access.buffer) || is_confined(plan, stage, access, own.entries))
    };
    // A pass keeps to its entries in its variables, but not in what it updates: a history has them last.
    let mut updated = inner.iter().flat_map(|inner| &inner.updated);
    let is_captured = |id: &BufferId| of_borders.contains(id) && !is_variable(id);
    let divides = borders().all(|stage| is_plain(plan, stage, own.entries))
        && !updated.any(|&id| borders().any(|stage| stage.uses(id)))
        && borders().all(|stage| keeps_to_entries(stage, &|id| of_borders.contains(id)))
        && plan.stages[own.stages.clone()].iter().all(|stage| keeps_to_entries(stage, &is_captured));

    let is_used_outside = |&id: &BufferId| {
        plan.buffers[id].role != Role::Temporary
            || plan.stages[..stages.start]
                .iter()
                .chain(&plan.stages[stages.end..])
                .any(|stage| stage.uses(id))
            || others.iter().any(|other| other.passes.buffers().contains(&id))
    };
    let updated: Vec<_> = of_borders.iter().copied().filter(is_used_outside).collect();
    // Every block has its own copy of a scalar, and an input may lie in any way.
    let can_be_global = |id: &BufferId| {
        plan.buffers[*id].len > 1 && !matches!(plan.buffers[*id].role, Role::Input(_)) && !is_variable(id)
    };
    (own.entries > 1 && divides && updated.iter().all(can_be_global)).then(|| Loop {
        stages,
        passes: Action::Constant(Scalar::Int(1).cast(DType::I64)),
        variables: Vec::new(),
        updated,
        running: None,
        form: Form::Resident { plane: None },
        is_frame: true,
        ..own.clone()
    })
}

/// Whether a resident loop of so many `entries` can run `stage`, with the bits that it has elsewhere.
fn is_plain(plan: &Plan, stage: &Stage, entries: usize) -> bool {
    let folds = stage.steps.iter().any(|step| matches!(step.action, Action::Fold(..)));
    let divides = match folds {
        true => stage.row_count().is_multiple_of(entries),
        false => stage.rows.is_empty() && (points(stage) == 1 || points(stage).is_multiple_of(entries)),
    };
    divides
        && stage.steps.iter().all(|step| match &step.action {
            Action::Store { access, mask, .. } => {
                mask.is_none()
                    && access.position.dynamic.is_none()
                    && (folds || step.per_item || points(stage) == 1)
            }
            Action::Fold(monoid, _) => plan.monoids[*monoid].exact,
            Action::Load(access) => !plan.lists.contains(&access.buffer),
            other => {
                !other.is_effect()
                    && !other.joins_points()
                    && !matches!(other, Action::Product { .. } | Action::Loop { .. } | Action::Counter { .. })
            }
        })
}

/// Whether each of the stage's `entries` reaches only its own share of the buffer, unless that is a scalar.
fn is_confined(plan: &Plan, stage: &Stage, Access { buffer, position }: &Access, entries: usize) -> bool {
    let len = plan.buffers[*buffer].len;
    let is_within = |(outer, inner): (Dimensions, Dimensions)| {
        let ((low, high), each) = (inner.ends(position.offset), (len / entries) as i64);
        outer.steps_by(each) && 0 <= low && high < each
    };
    len == 1
        || position.dynamic.is_none()
            && len.is_multiple_of(entries)
            && points(stage).is_multiple_of(entries)
            && Dimensions::of(stage, position).split(points(stage) / entries).is_some_and(is_within)
}
