//! Cuts a stage's per-item steps into phases. A phase is one unrolled loop over the items that a thread has in a tile.
//!
//! Loads at known positions all start before the first phase. A phase ends where a thread must wait for something: a
//! fold or a scan across its team, a loop, or a load whose position it has just computed. So a softmax has three
//! phases: one that feeds the maximum, one that feeds the sum, and one that stores.
//!
//! A value is computed in the first phase that uses it, which is its *home*. If a later phase uses it too it is *kept*,
//! unless it is cheaper to compute again. With `eager`, its home is instead the first phase that could compute it.
//! That keeps less where a result is smaller than its operands.
//!
//! A load from a computed position starts as soon as it can. But a loop over a segment needs the registers for its own
//! loads, so one that is used only after such a loop is *prefetched* then, and made where it is used.

use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_core::plan::{Access, Action, Stage, Step, StepId};
use gpu_fuse_core::{DType, TiVec, ti_vec};

use crate::loops::Loop;

pub(crate) struct Phases {
    /// The sweep of each phase.
    pub sweeps: Vec<usize>,
    /// For each step, the phase that evaluates it. For a per-row step, the first phase that needs
    /// it, or the number of phases if only the row's own effects do.
    pub home: TiVec<StepId, usize>,
    /// For each step, whether a later phase reads what its home computed.
    pub kept: TiVec<StepId, bool>,
    /// The per-item steps that each phase evaluates, in order.
    pub steps: Vec<Vec<StepId>>,
    /// The loads that are prefetched, each after the phase that does so.
    pub prefetches: Vec<(usize, StepId)>,
    /// Roughly, the most bits of each item that are kept from one phase to the next.
    pub held_bits: usize,
}

/// Whether it is a load whose position does not depend on data, so that it can start before the first phase.
pub(crate) fn is_preloaded(action: &Action) -> bool {
    matches!(action, Action::Load(access) if access.position.dynamic.is_none())
}

impl Phases {
    pub fn of(stage: &Stage, eager: bool) -> Phases {
        let steps = &stage.steps;
        // A loop stands for the steps inside it, which belong to no phase.
        let (loops, counts) = (Loop::all(stage), stage.loop_counts());
        let operands = |(id, step): (StepId, &Step)| match loops.get(&id) {
            Some(own) => [own.reads.clone(), own.rest.to_vec()].concat().into(),
            None if counts[id].is_some() => Default::default(),
            None => step.action.operands(),
        };
        let operands: TiVec<StepId, _> = steps.iter_enumerated().map(operands).collect();
        let waits = |id: StepId| {
            steps[id].per_item
                && counts[id].is_none()
                && !is_preloaded(&steps[id].action)
                && matches!(
                    steps[id].action,
                    Action::Load(_) | Action::Scan { .. } | Action::Sorting(..) | Action::Loop { .. }
                )
        };
        // Such a step runs as soon as it can, and its phase exists for its sake.
        let is_pinned = |id: StepId| {
            steps[id].per_item
                && (waits(id) || steps[id].action.is_effect() || steps[id].action.monoid().is_some())
        };

        // How many waits within its sweep precede each step.
        let mut depth = ti_vec![0; steps.len()];
        for id in steps.keys().filter(|&id| steps[id].per_item) {
            let same_sweep = operands[id].iter().filter(|&&operand| steps[operand].sweep == steps[id].sweep);
            depth[id] =
                same_sweep.map(|&operand| depth[operand] + usize::from(waits(operand))).max().unwrap_or(0);
        }
        // The fields of a record are stored together, so that they can be one wide access.
        let record = |id: StepId| match &steps[id].action {
            Action::Store { access: Access { buffer, position }, mask: None, .. }
                if steps[id].per_item
                    && position.dynamic.is_none()
                    && position.strides.last().is_some_and(|stride| stride.abs() > 1) =>
            {
                Some((steps[id].sweep, *buffer))
            }
            _ => None,
        };
        let mut latest = BTreeMap::new();
        for (id, record) in steps.keys().filter_map(|id| Some((id, record(id)?))) {
            latest.entry(record).and_modify(|known| *known = depth[id].max(*known)).or_insert(depth[id]);
        }
        steps.keys().for_each(|id| depth[id] = record(id).map_or(depth[id], |record| latest[&record]));
        // A phase is known by its sweep and the number of waits before it.
        let key = |id: StepId| (steps[id].sweep, depth[id]);
        let keys: BTreeSet<_> = steps.keys().filter(|&id| is_pinned(id)).map(key).collect();
        let keys: Vec<_> = keys.into_iter().collect();

        let phase_of = |id: StepId| keys.binary_search(&key(id)).expect("it is one of the keys");
        let can_wait_until = |id: StepId, first_use: usize| {
            let Action::Load(load) = &steps[id].action else { return false };
            let mut segments = loops.iter().filter(|(_, own)| own.passes.is_some());
            let overwrites_sooner = |(other, step): (StepId, &Step)| {
                step.action.is_effect()
                    && step.action.buffers().contains(&load.buffer)
                    && (!step.per_item || other < id || phase_of(other) < first_use)
            };
            waits(id)
                && first_use < keys.len()
                && segments.any(|(&own, _)| (phase_of(id)..first_use).contains(&phase_of(own)))
                && !steps.iter_enumerated().any(overwrites_sooner)
        };
        let is_recomputed = |id: StepId| match &steps[id].action {
            Action::Cast(operand) => {
                is_preloaded(&steps[*operand].action) || steps[*operand].dtype == DType::Bool
            }
            Action::Index(position) => position.dynamic.is_none(),
            action => is_preloaded(action),
        };
        let mut phases = Phases {
            sweeps: keys.iter().map(|key| key.0).collect(),
            home: ti_vec![keys.len(); steps.len()],
            kept: ti_vec![false; steps.len()],
            steps: vec![Vec::new(); keys.len()],
            prefetches: Vec::new(),
            held_bits: 0,
        };
        // Going backwards, `users` has the phases that evaluate each step's users.
        let mut held_after = vec![0; keys.len()];
        let mut users: TiVec<StepId, BTreeSet<usize>> = ti_vec![BTreeSet::new(); steps.len()];
        for id in steps.keys().rev().filter(|&id| counts[id].is_none()) {
            let used = std::mem::take(&mut users[id]);
            let first_use = used.first().copied().unwrap_or(keys.len());
            let prefetch = can_wait_until(id, first_use).then(|| phase_of(id));
            phases.prefetches.extend(prefetch.map(|phase| (phase, id)));
            phases.home[id] = if prefetch.is_some() {
                first_use
            } else if is_pinned(id) {
                phase_of(id)
            } else if eager && steps[id].per_item && !is_recomputed(id) {
                keys.partition_point(|&earlier| earlier < key(id)).min(first_use)
            } else {
                first_use
            };
            let mut evaluated = BTreeSet::from([phases.home[id]]);
            if matches!(steps[id].action, Action::Scan { .. }) || steps[id].per_item && is_recomputed(id) {
                // A scan runs through each vector again in the phase that takes its parts.
                evaluated.extend(&used);
            } else {
                phases.kept[id] = steps[id].per_item
                    && !steps[id].action.joins_points()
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
                users[operand].extend(evaluated.iter().chain(&prefetch));
            }
        }
        phases.steps.iter_mut().for_each(|steps| steps.reverse());
        phases.held_bits = held_after.into_iter().max().unwrap_or(0);
        phases
    }
}
