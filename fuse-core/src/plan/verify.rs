//! The invariants of a [`Plan`], on which the back ends' unchecked accesses rest. Builds with debug assertions,
//! and so all tests, check them for every plan.
//!
//! - A step's operands come before it, in its own sweep or an earlier one, and have the dtypes that it takes.
//! - A step that is evaluated once a row has no operand that varies along the row, unless that is a finished fold.
//! - A position has a stride for each dimension. One with no dynamic part stays inside its buffer, but for a
//!   resident loop's loads.
//! - A stage waits only for earlier ones. A buffer that is no input is read only after a stage that writes it.

use std::collections::BTreeSet;

use typed_index_collections::ti_vec;

use super::{
    Access, Action, BufferId, MonoidId, Plan, PlanOptions, Role, SHORTEST_SPANNED_AXIS, Stage, Step, StepId,
};
use crate::term::ends;
use crate::{DType, InputSpec};

impl Plan {
    pub(super) fn verify(&self, inputs: &[InputSpec], options: PlanOptions) -> Result<(), String> {
        let mut writers = ti_vec![BTreeSet::new(); self.buffers.len()];
        for (number, stage) in self.stages.iter().enumerate() {
            if stage.needs.iter().any(|&need| need >= number) {
                return Err(format!("stage {number} waits for a later one"));
            }
            for (id, step) in stage.steps.iter_enumerated() {
                let is_written = |buffer: BufferId| {
                    matches!(self.buffers[buffer].role, Role::Input(_))
                        || if options.fuse {
                            self.waits_for(number, &writers[buffer])
                        } else {
                            !writers[buffer].is_empty()
                        }
                };
                let broken = match &step.action {
                    action if action.operands().iter().any(|&operand| operand >= id) => {
                        "comes before an operand"
                    }
                    _ if !is_in_order(stage, step) => "is evaluated before its operands are known",
                    _ if !self.has_right_dtypes(stage, step) => "has the wrong dtypes",
                    action
                        if action.position().is_some_and(|at| at.strides.len() != stage.extents().len()) =>
                    {
                        "has the wrong number of strides"
                    }
                    action
                        if action.access().is_some_and(|access| !self.is_inside(stage, access, inputs))
                            && (action.is_effect() || !self.is_resident(number)) =>
                    {
                        "leaves its buffer"
                    }
                    action if action.read().is_some_and(|access| !is_written(access.buffer)) => {
                        "reads a buffer that may not be written yet"
                    }
                    _ => continue,
                };
                return Err(format!("step {id} of stage {number} {broken}"));
            }
            for step in stage.steps.iter().filter(|step| step.action.is_effect()) {
                step.action.buffers().iter().for_each(|&buffer| _ = writers[buffer].insert(number));
            }
        }
        Ok(())
    }

    /// Whether `stage` starts only after all of `writers`, of which there is one at least.
    fn waits_for(&self, stage: usize, writers: &BTreeSet<usize>) -> bool {
        let (mut missing, mut seen, mut pending) = (writers.clone(), BTreeSet::new(), vec![stage]);
        while let Some(stage) = pending.pop().filter(|_| !missing.is_empty()) {
            for &need in self.stages[stage].needs.iter().filter(|&&need| seen.insert(need)) {
                missing.remove(&need);
                pending.push(need);
            }
        }
        !writers.is_empty() && missing.is_empty()
    }

    fn has_right_dtypes(&self, stage: &Stage, step: &Step) -> bool {
        let dtype = |id: &StepId| stage.steps[*id].dtype;
        let is_state = |monoid: &MonoidId, parts: &[StepId]| {
            self.monoids[*monoid].part_dtypes().eq(parts.iter().map(dtype))
        };
        let dynamic = step.action.position().and_then(|position| position.dynamic);
        let is_mask = |mask: &Option<StepId>| mask.iter().all(|mask| dtype(mask) == DType::Bool);
        dynamic.iter().all(|dynamic| dtype(dynamic) == DType::I64)
            && match &step.action {
                Action::Constant(constant) => constant.dtype == step.dtype,
                Action::Uniform(uniform) => self.host.uniforms[*uniform].1 == step.dtype,
                Action::State { .. } => false,
                Action::Index(_) | Action::Counter { .. } => matches!(step.dtype, DType::I32 | DType::I64),
                Action::Load(access) => self.buffers[access.buffer].dtype == step.dtype,
                Action::Map(op, operands) => {
                    let first = dtype(&operands[0]);
                    operands.iter().all(|operand| dtype(operand) == first.wide())
                        && step.dtype == if op.row().compares { DType::Bool } else { first }
                }
                Action::Select(operands) => {
                    operands.each_ref().map(dtype) == [DType::Bool, step.dtype, step.dtype]
                }
                Action::Cast(_) | Action::Part(..) => true,
                Action::Bits(operand) => dtype(operand).size() == step.dtype.size(),
                Action::Fold(monoid, operands)
                | Action::Scan { monoid, operands, .. }
                | Action::Across { monoid, operands, .. } => is_state(monoid, operands),
                Action::Loop { monoid, state, rest, passes, .. } => {
                    passes.iter().all(|passes| dtype(passes) == DType::I32)
                        && is_state(monoid, state)
                        && (rest.is_empty() || is_state(monoid, rest))
                }
                Action::Store { access, value, mask } | Action::Add { access, value, mask, .. } => {
                    self.buffers[access.buffer].dtype == dtype(value) && is_mask(mask)
                }
                Action::Span { span, access, bounds, identity } => {
                    [self.buffers[access.buffer].dtype, dtype(identity)] == [step.dtype; 2]
                        && bounds.each_ref().map(dtype) == [DType::I64; 2]
                        && step.dtype.size() >= 4
                        && span.extent >= SHORTEST_SPANNED_AXIS
                }
                Action::Sorting(sorting, operands) => {
                    sorting.takes(&Vec::from_iter(operands.iter().map(dtype)))
                }
                Action::Product { left, right, length, .. } => {
                    [left, right].map(|factor| dtype(factor).wide()) == [step.dtype; 2]
                        && length.iter().all(|length| dtype(length) == DType::I64)
                }
                Action::Raise(code) => dtype(code) == DType::U32,
            }
    }

    fn is_inside(&self, stage: &Stage, access: &Access, inputs: &[InputSpec]) -> bool {
        let buffer = &self.buffers[access.buffer];
        let (first, last) = match buffer.role {
            Role::Input(position) if let Some(spec) = inputs[position].array() => {
                ends(0, spec.strides.iter().map(|&stride| stride as i64).zip(spec.shape.iter().copied()))
            }
            _ => (0, buffer.len as i64 - 1),
        };
        let position = &access.position;
        let (low, high) = ends(position.offset, position.strides.iter().copied().zip(stage.extents()));
        position.dynamic.is_some() || first <= low && high <= last
    }
}

fn is_in_order(stage: &Stage, step: &Step) -> bool {
    step.action.operands().into_iter().map(|operand| &stage.steps[operand]).all(|operand| {
        match operand.action {
            ref action if action.reduces() => operand.sweep < step.sweep,
            _ => operand.sweep <= step.sweep && (step.per_item || !operand.per_item),
        }
    })
}
