//! Loads of neighbouring fields, such as each point's x, y and z, served by one wide load.

use std::collections::BTreeMap;

use gpu_fuse_core::Plan;
use gpu_fuse_core::plan::{Access, Action, Stage, StepId};

use crate::Schedule;
use crate::demand::access_width;

/// A load's place among those that together read every element of a stretch of memory.
#[derive(Clone, Copy)]
pub(super) struct Window {
    /// The load of the first field, whose pack holds them all.
    pub first: StepId,
    pub field: usize,
    pub fields: usize,
    /// The bytes of each access.
    pub width: usize,
}

/// The loads of `stage` that gain by sharing a window.
pub(super) fn windows(plan: &Plan, stage: &Stage, schedule: &Schedule) -> BTreeMap<StepId, Window> {
    let mut loads: BTreeMap<_, (StepId, &Access)> = BTreeMap::new();
    for (id, step) in stage.steps.iter().enumerate().filter(|(_, step)| step.per_item) {
        if let Action::Load(access) = &step.action
            && access.position.dynamic.is_none()
        {
            loads.insert((access.buffer, &access.position.strides, access.position.offset), (id, access));
        }
    }
    let mut windows = BTreeMap::new();
    let lies_along_items =
        !stage.axis.is_empty() && !schedule.adjacent_rows && schedule.staged_rows.is_none();
    for (&(buffer, strides, offset), &(first, access)) in loads.iter().filter(|_| lies_along_items) {
        let last = strides.len() - 1;
        let fields = usize::try_from(strides[last]).unwrap_or(0);
        if fields < 2 || fields > loads.len() || windows.contains_key(&first) {
            continue;
        }
        let members = (0..fields).map(|field| Some(loads.get(&(buffer, strides, offset + field as i64))?.0));
        let mut dense = access.clone();
        dense.position.strides[last] = 1;
        let width = access_width(plan, &dense, last, fields * schedule.vector);
        if let Some(members) =
            members.collect::<Option<Vec<_>>>().filter(|_| width > plan.buffers[buffer].dtype.size())
        {
            windows.extend(
                members
                    .into_iter()
                    .enumerate()
                    .map(|(field, id)| (id, Window { first, field, fields, width })),
            );
        }
    }
    windows
}
