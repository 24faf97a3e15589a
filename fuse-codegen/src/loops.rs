//! What each loop of a stage runs, and what it needs from outside.

use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_core::plan::{Action, MonoidId, Stage, StepId};

pub(crate) struct Loop<'a> {
    pub monoid: MonoidId,
    pub count: usize,
    pub state: &'a [StepId],
    pub rest: &'a [StepId],
    /// The steps of a pass, in order. Another loop may have some of them too.
    pub body: Vec<StepId>,
    /// The steps outside the loop that a pass reads.
    pub reads: Vec<StepId>,
}

impl<'a> Loop<'a> {
    pub fn all(stage: &'a Stage) -> BTreeMap<StepId, Loop<'a>> {
        let counts = stage.loop_counts();
        let of = |action: &'a Action| {
            let Action::Loop { monoid, count, state, rest } = action else { return None };
            let (mut reached, mut pending) = (BTreeSet::new(), state.clone());
            while let Some(id) = pending.pop() {
                if reached.insert(id) && counts[id].is_some() {
                    pending.extend(stage.steps[id].action.operands());
                }
            }
            let (body, reads) = reached.into_iter().partition(|&id| counts[id].is_some());
            Some(Loop { monoid: *monoid, count: *count, state, rest, body, reads })
        };
        stage.steps.iter().enumerate().filter_map(|(id, step)| Some((id, of(&step.action)?))).collect()
    }
}
