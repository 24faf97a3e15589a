//! Cuts a stage's per-item steps into phases: unrolled passes over the items of a tile.
//!
//! Loads at known positions come before the first phase. A phase ends where a thread would have to
//! wait: for a fold, a scan, a loop or a gathered element. A value is computed in the first phase that uses
//! it, and kept in registers for later ones unless it is cheaper to make again. Eager
//! phases compute each value as soon as they can instead, which may leave less to keep.

use std::collections::BTreeSet;

use gpu_fuse_core::DType;
use gpu_fuse_core::plan::{Action, Stage, Step, StepId};

use crate::loops::Loop;

pub(crate) struct Phases {
    /// The sweep of each phase.
    pub sweeps: Vec<usize>,
    /// For each step, the phase that evaluates it. For a per-row step, the first phase that needs
    /// it, or the number of phases if only the row's own effects do.
    pub home: Vec<usize>,
    /// For each step, whether a later phase reads what its home computed.
    pub kept: Vec<bool>,
    /// The per-item steps that each phase evaluates, in order.
    pub steps: Vec<Vec<StepId>>,
    /// Roughly, the most bits of each item that are kept from one phase to the next.
    pub held_bits: usize,
}

/// Whether it loads a whole vector before the first phase, or before the first sweep if it is per row.
pub(crate) fn is_preloaded(action: &Action) -> bool {
    matches!(action, Action::Load(access) if access.position.dynamic.is_none())
}

impl Phases {
    /// The kept values that are parked in shared memory, if any are. Truth values take less room as bits.
    pub fn parked<'a>(&'a self, stage: &'a Stage) -> impl Iterator<Item = (StepId, DType)> + 'a {
        let steps = stage.steps.iter().map(|step| step.dtype).enumerate();
        steps.filter(|&(id, dtype)| self.kept[id] && dtype != DType::Bool)
    }

    pub fn of(stage: &Stage, eager: bool) -> Phases {
        let steps = &stage.steps;
        // A loop stands for the steps inside it, which belong to no phase.
        let (loops, counts) = (Loop::all(stage), stage.loop_counts());
        let operands = |(id, step): (StepId, &Step)| match loops.get(&id) {
            Some(own) => [own.reads.clone(), own.rest.to_vec()].concat(),
            None if counts[id].is_some() => Vec::new(),
            None => step.action.operands(),
        };
        let operands: Vec<_> = steps.iter().enumerate().map(operands).collect();
        let waits = |id: StepId| {
            steps[id].per_item
                && counts[id].is_none()
                && !is_preloaded(&steps[id].action)
                && matches!(steps[id].action, Action::Load(_) | Action::Scan { .. } | Action::Loop { .. })
        };
        let anchored = |id: StepId| {
            steps[id].per_item
                && (waits(id) || steps[id].action.is_effect() || steps[id].action.monoid().is_some())
        };

        // How many waits within its sweep precede each step.
        let mut depth = vec![0; steps.len()];
        for id in (0..steps.len()).filter(|&id| steps[id].per_item) {
            let same_sweep = operands[id].iter().filter(|&&operand| steps[operand].sweep == steps[id].sweep);
            depth[id] =
                same_sweep.map(|&operand| depth[operand] + usize::from(waits(operand))).max().unwrap_or(0);
        }
        let moment = |id: StepId| (steps[id].sweep, depth[id]);
        let moments: BTreeSet<_> = (0..steps.len()).filter(|&id| anchored(id)).map(moment).collect();
        let moments: Vec<_> = moments.into_iter().collect();

        let remade = |id: StepId| match &steps[id].action {
            Action::Cast(operand) => {
                is_preloaded(&steps[*operand].action) || steps[*operand].dtype == DType::Bool
            }
            Action::Index(position) => position.dynamic.is_none(),
            action => is_preloaded(action),
        };
        let mut phases = Phases {
            sweeps: moments.iter().map(|moment| moment.0).collect(),
            home: vec![moments.len(); steps.len()],
            kept: vec![false; steps.len()],
            steps: vec![Vec::new(); moments.len()],
            held_bits: 0,
        };
        let mut held_after = vec![0; moments.len()];
        let mut users: Vec<BTreeSet<usize>> = vec![BTreeSet::new(); steps.len()];
        for id in (0..steps.len()).rev().filter(|&id| counts[id].is_none()) {
            let used = std::mem::take(&mut users[id]);
            let first_use = used.first().copied().unwrap_or(moments.len());
            phases.home[id] = if anchored(id) {
                moments.binary_search(&moment(id)).expect("it is one of the moments")
            } else if eager && steps[id].per_item && !remade(id) {
                moments.partition_point(|&earlier| earlier < moment(id)).min(first_use)
            } else {
                first_use
            };
            let mut evaluated = BTreeSet::from([phases.home[id]]);
            if matches!(steps[id].action, Action::Scan { .. }) || steps[id].per_item && remade(id) {
                // A scan runs through each vector again in the phase that takes its parts.
                evaluated.extend(&used);
            } else {
                phases.kept[id] = steps[id].per_item
                    && steps[id].action.monoid().is_none()
                    && !loops.contains_key(&id)
                    && used.last().is_some_and(|&last| last > phases.home[id]);
            }
            phases.kept[id] |= steps[id].per_item && loops.values().any(|own| own.reads.contains(&id));
            let is_held_load = steps[id].per_item && is_preloaded(&steps[id].action);
            if let Some(&last) = used.last().filter(|_| phases.kept[id] || is_held_load) {
                let bits = if phases.kept[id] && steps[id].dtype == DType::Bool {
                    1
                } else {
                    8 * steps[id].dtype.size()
                };
                let first = if is_held_load { 0 } else { phases.home[id] };
                held_after[first..last].iter_mut().for_each(|held| *held += bits);
            }
            for &phase in evaluated.iter().filter(|_| steps[id].per_item) {
                phases.steps[phase].push(id);
            }
            for &operand in &operands[id] {
                users[operand].extend(&evaluated);
            }
        }
        phases.steps.iter_mut().for_each(|steps| steps.reverse());
        phases.held_bits = held_after.into_iter().max().unwrap_or(0);
        phases
    }
}
