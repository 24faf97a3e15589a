//! What each loop of a stage runs, and what it needs from outside.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_core::plan::{Action, MonoidId, Stage, StepId};

pub(crate) struct Loop<'a> {
    pub monoid: MonoidId,
    pub count: usize,
    /// The step that says how many of those passes an item takes, if that varies.
    pub passes: Option<StepId>,
    pub state: &'a [StepId],
    pub rest: &'a [StepId],
    /// The steps of a pass, in order. Another loop may have some of them too.
    pub body: Vec<StepId>,
    /// The steps outside the loop that a pass reads.
    pub reads: Vec<StepId>,
}

/// For a stage with loops whose passes depend on the data, how many neighbouring items are columns of one segment.
pub(crate) fn items_in_step(stage: &Stage) -> Option<usize> {
    let counts: Vec<_> = Loop::all(stage).values().filter_map(|own| own.passes).collect();
    (!counts.is_empty()).then(|| {
        let varies = stage.varies_within_runs();
        let [_, .., run] = stage.axis[..] else { return 1 };
        if counts.iter().any(|&count| varies[count]) { 1 } else { run }
    })
}

impl<'a> Loop<'a> {
    pub fn all(stage: &'a Stage) -> BTreeMap<StepId, Loop<'a>> {
        let counts = LazyCell::new(|| stage.loop_counts());
        let of = |action: &'a Action| {
            let Action::Loop { monoid, count, passes, state, rest } = action else { return None };
            let (mut reached, mut pending) = (BTreeSet::new(), [&state[..], passes.as_slice()].concat());
            while let Some(id) = pending.pop() {
                if reached.insert(id) && counts[id].is_some() {
                    pending.extend(stage.steps[id].action.operands());
                }
            }
            let (body, reads) = reached.into_iter().partition(|&id| counts[id].is_some());
            Some(Loop { monoid: *monoid, count: *count, passes: *passes, state, rest, body, reads })
        };
        stage.steps.iter_enumerated().filter_map(|(id, step)| Some((id, of(&step.action)?))).collect()
    }
}
