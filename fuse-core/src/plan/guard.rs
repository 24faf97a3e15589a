//! Finds a condition without which a stage's items do nothing, so that a back end can skip whole tiles of them.
//!
//! That is how work follows a length on the device. The analysis reads only the steps, so it also serves a length that
//! is spelt with `if`, and the points of an assignment that lose to an equal index.

use typed_index_collections::{TiSlice, TiVec, ti_vec};

use super::{Action, Monoid, MonoidId, Stage, StepId};
use crate::scalar::Constant;
use crate::{DType, Op, Scalar};

/// Where `condition` is false, an item gives each fold its identity and has no effect. It is then false for the rest
/// of the item's run too.
pub struct Guard {
    /// A `bool` step that depends on the data.
    pub condition: StepId,
    /// The per-item steps that compute it, in order. None waits for a fold or a loop.
    pub steps: Vec<StepId>,
}

impl Stage {
    /// For each step, whether it may differ between neighbours along the last dimension.
    pub fn varies_within_runs(&self) -> TiVec<StepId, bool> {
        let mut varies = TiVec::with_capacity(self.steps.len());
        for step in &self.steps {
            let stride = step.action.position().and_then(|position| position.strides.last());
            let own = stride.is_some_and(|&stride| stride != 0)
                || matches!(step.action, Action::Scan { .. } | Action::Sorting(..));
            varies.push(
                step.per_item && (own || step.action.operands().into_iter().any(|operand| varies[operand])),
            );
        }
        varies
    }

    /// The stage's guard, if it has one.
    pub fn guard(&self, monoids: &TiSlice<MonoidId, Monoid>) -> Option<Guard> {
        let is_plain = |action: &Action| {
            action.is_pointwise()
                || matches!(action, Action::Fold(..) | Action::Loop { .. } | Action::Counter { .. })
        };
        if self.sweeps() != 1 || self.axis.is_empty() || !self.steps.iter().all(|step| is_plain(&step.action))
        {
            return None;
        }
        let mut conditions = self.sinks().find_map(|sink| match *sink {
            Action::Fold(_, ref parts)
                if let Action::Select([condition, ..]) = self.steps[parts[0]].action =>
            {
                Some(vec![condition])
            }
            Action::Store { mask, .. } | Action::Add { mask, .. } => Some(Vec::from_iter(mask)),
            _ => None,
        })?;
        let varies = self.varies_within_runs();
        while let Some(condition) = conditions.pop() {
            if self.never_rises(condition, &varies)
                && self.is_idle_without(condition, monoids)
                && let Some(steps) = self.steps_from_data(condition)
            {
                return Some(Guard { condition, steps });
            }
            // Looking into both sides of every `&` could take exponential time.
            if let Action::Map(Op::And, sides) = &self.steps[condition].action
                && conditions.len() < 4
            {
                conditions.extend(sides.iter().filter(|&&side| side != sides[0] || sides[0] != sides[1]));
            }
        }
        None
    }

    /// The folds, and the effects of each item.
    fn sinks(&self) -> impl Iterator<Item = &Action> {
        let actions = self.steps.iter().filter(|step| step.per_item).map(|step| &step.action);
        actions.filter(|action| action.is_effect() || matches!(action, Action::Fold(..)))
    }

    /// Whether `condition` is the same all along a run, or says that a position is below a length that is.
    fn never_rises(&self, condition: StepId, varies: &TiSlice<StepId, bool>) -> bool {
        let Action::Map(Op::Lt, sides) = &self.steps[condition].action else { return !varies[condition] };
        let position = match self.steps[sides[0]].action {
            Action::Cast(narrow) if self.steps[sides[0]].dtype == DType::I64 => narrow,
            _ => sides[0],
        };
        let ascends = matches!(&self.steps[position].action, Action::Index(own) if own.dynamic.is_none() && own.strides.last() >= Some(&0));
        !varies[sides[1]] && (ascends || !varies[sides[0]])
    }

    fn is_idle_without(&self, condition: StepId, monoids: &TiSlice<MonoidId, Monoid>) -> bool {
        let is_zero = |known: Option<Constant>| known.is_some_and(|constant| constant.bits == 0);
        // The steps whose value is known where the condition is false.
        let mut known: TiVec<StepId, Option<Constant>> = TiVec::with_capacity(self.steps.len());
        for (id, step) in self.steps.iter_enumerated() {
            let zero = Some(Scalar::Int(0).cast(step.dtype));
            known.push(match step.action {
                _ if id == condition => zero,
                Action::Constant(constant) => Some(constant),
                Action::Select([test, _, no]) if is_zero(known[test]) => known[no],
                Action::Cast(from) if is_zero(known[from]) => zero,
                Action::Map(Op::And, ref sides) if sides.iter().any(|&side| is_zero(known[side])) => zero,
                Action::Map(Op::Maximum, ref sides) if sides.iter().all(|&side| is_zero(known[side])) => zero,
                _ => None,
            });
        }
        self.sinks().all(|sink| match *sink {
            Action::Fold(monoid, ref parts) => {
                parts.iter().zip(&monoids[monoid].identity).all(|(&part, &identity)| {
                    known[part].is_some_and(|constant| {
                        monoids[monoid].steps[identity].0 == Action::Constant(constant)
                    })
                })
            }
            Action::Store { mask, .. } | Action::Add { mask, .. } => {
                mask.is_some_and(|mask| is_zero(known[mask]))
            }
            Action::Raise(code) => is_zero(known[code]),
            _ => false,
        })
    }

    /// The per-item steps that `last` takes, if it depends on a load and on no loop.
    fn steps_from_data(&self, last: StepId) -> Option<Vec<StepId>> {
        let mut needed = ti_vec![false; self.steps.len()];
        needed[last] = true;
        for id in self.steps.keys().rev() {
            if needed[id] {
                self.steps[id].action.operands().into_iter().for_each(|operand| needed[operand] = true);
            }
        }
        let ids = || self.steps.keys().filter(|&id| needed[id]);
        let actions = || ids().map(|id| &self.steps[id].action);
        let suits =
            actions().all(Action::is_pointwise) && actions().any(|action| matches!(action, Action::Load(_)));
        suits.then(|| ids().filter(|&id| self.steps[id].per_item).collect())
    }
}
