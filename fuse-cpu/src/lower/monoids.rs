//! The instructions of monoids, and the memory of folds and scans.

use gpu_fuse_core::TiVec;
use gpu_fuse_core::plan::{Action, LONGEST_TREE_ROW, MonoidId, StepId};

use super::{List, Lowering, needed};
use crate::routine::{Accumulator, AccumulatorId, Part, Value, Work};
use crate::{kernel, machine};

impl Lowering<'_> {
    /// Fresh values for the parts of a state.
    pub fn parts(&mut self, monoid: MonoidId) -> Vec<Value> {
        let monoid = &self.plan.monoids[monoid];
        monoid.identity.iter().map(|&step| self.value(monoid.steps[step].1.size())).collect()
    }

    pub fn fold(&mut self, monoid: MonoidId, operands: &[StepId]) -> AccumulatorId {
        let (accumulator, inputs) = (self.accumulator(monoid), self.operands(operands));
        self.push(self.list, Work::Fold(accumulator), inputs, Vec::new());
        accumulator
    }

    pub fn accumulator(&mut self, id: MonoidId) -> AccumulatorId {
        self.combiner(id);
        let (monoid, routine) = (&self.plan.monoids[id], &mut self.routine);
        // Whether threads share a scan's row depends on their number, so the order must not depend on that.
        let order_matters =
            self.stage.fixed_order || routine.row_len <= LONGEST_TREE_ROW || self.stage.scans();
        let batch = match monoid {
            _ if routine.tiling.items > 1 && !monoid.takes_any_order() => 1,
            _ if monoid.exact => usize::MAX,
            _ if order_matters => 1,
            _ => 16,
        };
        let slots = machine::accumulator_slots(routine.row_len.div_ceil(routine.tiling.items));
        let slots = routine.reserve_slots(routine.combiners[id].state_size(), slots);
        routine.accumulators.push(Accumulator { monoid: id, batch, takes_pairs: false, slots });
        routine.accumulators.len() - 1
    }

    /// Prepares a monoid, unless that has been done.
    pub fn combiner(&mut self, id: MonoidId) {
        if !self.routine.combiners[id].parts.is_empty() {
            return;
        }
        let (monoid, outer) = (&self.plan.monoids[id], self.list);
        let states = [self.parts(id), self.parts(id)];
        let (mut values, mut varies): (TiVec<StepId, Value>, TiVec<StepId, bool>) = Default::default();
        let is_result = |step: StepId| monoid.in_order.contains(&step) || monoid.identity.contains(&step);
        let needed = needed(monoid.steps.iter().map(|step| &step.0), is_result, |_| true);
        for ((action, dtype), needed) in monoid.steps.iter().zip(needed) {
            let operands = action.operands();
            varies.push(
                matches!(action, Action::State { .. }) || operands.iter().any(|&operand| varies[operand]),
            );
            self.list = if varies[values.next_key()] { List::Monoid(id) } else { List::Setup };
            let from = operands.first().map_or(*dtype, |&operand| monoid.steps[operand].1);
            let inputs: Vec<Value> = operands.iter().map(|&operand| values[operand]).collect();
            values.push(match *action {
                _ if !needed => Value::MAX,
                Action::State { right, part } => states[usize::from(right)][part],
                _ => self.arithmetic(action, &inputs, from, *dtype),
            });
        }
        self.list = List::Monoid(id);
        for (k, &step) in monoid.in_order.iter().enumerate() {
            let (mut result, dtype) = (values[step], monoid.steps[step].1);
            let combiner = &self.routine.combiners[id];
            // Each part of the result needs an instruction of its own to write it.
            if !combiner.instructions.iter().any(|instruction| instruction.outputs == [result])
                || combiner.parts.iter().any(|part| part.result == result)
            {
                result = self.map(kernel::map::copy(self.arch, dtype.size()), &[result], dtype);
            }
            let combiner = &mut self.routine.combiners[id];
            let (left, right, before) = (states[0][k], states[1][k], combiner.state_size());
            combiner.parts.push(Part { size: dtype.size(), before, left, right, result });
            combiner.identity.push(values[monoid.identity[k]]);
        }
        let state = |step: StepId, right| monoid.steps[step].0 == Action::State { right, part: 0 };
        if let [result] = monoid.in_order[..]
            && let (Action::Map(op, operands), dtype) = &monoid.steps[result]
            && matches!(operands[..], [left, right] if state(left, false) && state(right, true))
        {
            self.routine.combiners[id].tight = kernel::tight::tight(self.arch, *op, *dtype);
        }
        self.routine.combiners[id].search = (monoid.ranking.zip(monoid.part_dtypes().next()))
            .and_then(|(holds, dtype)| kernel::search::kernel(self.arch, holds, dtype));
        self.list = outer;
    }
}
