//! Builds the host program: arithmetic on scalars that have met no array.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use typed_index_collections::{TiVec, ti_vec};

use super::{Expr, Primitive, Terms};
use crate::host::{Check, Computed, Conversion, HostId, HostProgram, HostStep};
use crate::{DType, Error, ErrorKind, NodeId, Result, Scalar};

/// The most changeable thing that a scalar depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    /// It may be written into the kernel.
    Literal,
    /// Fixed for the plan, but a kernel argument, so that other shapes share the kernel.
    Shape,
    Input,
}

#[derive(Clone, Copy, Debug)]
struct Facts {
    source: Source,
    /// A `bool` step that is true where an integer operation on the way had no result.
    fault: Option<HostId>,
    /// Whether arithmetic on integers went into it, so that it may be [flawed](crate::host::Flaw).
    from_integers: bool,
    pinned: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Scalars {
    /// A number from a shape is keyed on its node too, so that chance equalities do not change the kernel.
    steps: IndexMap<(HostStep, Option<NodeId>), Facts, FxBuildHasher>,
    /// What each step gives for the inputs at hand.
    values: TiVec<HostId, Computed>,
    uniforms: IndexSet<(HostId, DType), FxBuildHasher>,
    /// The conversions that some values fail, and where each is first made.
    checks: IndexMap<(HostId, DType, Conversion), NodeId, FxBuildHasher>,
    pinned: Vec<(usize, Scalar)>,
}

impl Scalars {
    fn push(
        &mut self,
        key: (HostStep, Option<NodeId>),
        value: Computed,
        source: Source,
        fault: Option<HostId>,
    ) -> HostId {
        let from_integers = matches!((&key.0, value.value), (HostStep::Map(..), Scalar::Int(_)))
            || key.0.operands().iter().any(|&id| self.steps[id.index()].from_integers);
        let entry = self.steps.entry(key);
        let id = entry.index().into();
        entry.or_insert_with(|| {
            self.values.push(value);
            Facts { source, fault, from_integers, pinned: false }
        });
        id
    }

    fn given(&mut self, key: (HostStep, Option<NodeId>), value: Scalar, source: Source) -> HostId {
        self.push(key, Computed { value, flaw: None }, source, None)
    }

    fn compute(&mut self, step: HostStep, fault: Option<HostId>) -> HostId {
        let value = step.evaluate(|_| unreachable!("inputs are pushed with their values"), &self.values);
        let source =
            step.operands().iter().map(|&id| self.steps[id.index()].source).max().unwrap_or(Source::Literal);
        self.push((step, None), value, source, fault)
    }

    fn either(&mut self, a: Option<HostId>, b: Option<HostId>) -> Option<HostId> {
        match (a, b) {
            (Some(a), Some(b)) => Some(self.compute(HostStep::Map(crate::Op::Or, vec![a, b]), None)),
            _ => a.or(b),
        }
    }

    /// A kernel argument that holds `value`, for the planner's own arithmetic.
    pub fn number(&mut self, value: i64, dtype: DType, origin: NodeId) -> usize {
        let id = self.given((HostStep::Value(value.into()), Some(origin)), value.into(), Source::Shape);
        self.uniforms.insert_full((id, dtype)).0
    }

    /// What a uniform holds, if that is the same at every call of the plan.
    pub fn fixed(&self, uniform: usize) -> Option<Scalar> {
        let (id, dtype) = self.uniforms[uniform];
        (self.steps[id.index()].source < Source::Input).then(|| self.values[id].value.cast(dtype).value())
    }

    fn pin(&mut self, id: HostId) {
        let mut pending = vec![id];
        while let Some(id) = pending.pop() {
            if !std::mem::replace(&mut self.steps[id.index()].pinned, true) {
                let step = &self.steps.get_index(id.index()).expect("steps are never removed").0.0;
                pending.extend(step.operands());
                if let HostStep::Input(position) = *step {
                    self.pinned.push((position, self.values[id].value));
                }
            }
        }
    }

    /// The steps that a call must still evaluate. A conversion that no call could make is refused here.
    pub fn finish(self, locate: impl Fn(Error) -> Error) -> Result<HostProgram> {
        let mut checks = Vec::new();
        for (&(step, dtype, conversion), &origin) in &self.checks {
            if self.steps[step.index()].source == Source::Input {
                let kind =
                    if let Conversion::Position(_) = conversion { ErrorKind::Shape } else { ErrorKind::Type };
                let place = locate(Error::new(kind, "").at(origin));
                checks.push(Check { step, dtype, conversion, place });
            } else {
                self.values[step].check(dtype, conversion).map_err(|error| locate(error.at(origin)))?;
            }
        }
        let mut kept: TiVec<HostId, _> = ti_vec![false; self.steps.len()];
        let used = self.uniforms.iter().map(|uniform| uniform.0).chain(checks.iter().map(|check| check.step));
        used.for_each(|id| kept[id] = true);
        let fixed = |Computed { value, flaw }| {
            flaw.map_or(HostStep::Value(value), |flaw| HostStep::Flawed(value, flaw))
        };
        let mut steps: TiVec<HostId, _> = (self.steps.into_iter().zip(self.values))
            .map(
                |(((step, _), facts), value)| if facts.source == Source::Input { step } else { fixed(value) },
            )
            .collect();
        for id in steps.keys().rev() {
            if kept[id] {
                steps[id].operands().iter().for_each(|&operand| kept[operand] = true);
            }
        }
        let new_ids: TiVec<HostId, HostId> = kept
            .iter()
            .scan(0, |next, &keep| Some(std::mem::replace(next, *next + usize::from(keep)).into()))
            .collect();
        let mut keep = kept.into_iter();
        steps.retain(|_| keep.next() == Some(true));
        steps.iter_mut().flat_map(HostStep::operands_mut).for_each(|id| *id = new_ids[*id]);
        checks.iter_mut().for_each(|check| check.step = new_ids[check.step]);
        let uniforms = self.uniforms.into_iter().map(|(id, dtype)| (new_ids[id], dtype)).collect();
        Ok(HostProgram { steps, uniforms, checks, pinned: self.pinned })
    }
}

impl Terms {
    fn host_term(&self, id: HostId) -> Expr<'_> {
        let dtype = self.scalars.borrow().values[id].value.default_dtype();
        self.push(Primitive::Host(id), &[], dtype, &[])
    }

    pub fn literal(&self, value: impl Into<Scalar>) -> Expr<'_> {
        self.host(HostStep::Value(value.into()))
    }

    /// A number that comes from a shape.
    pub fn number(&self, value: impl Into<Scalar>) -> Expr<'_> {
        let value = value.into();
        let key = (HostStep::Value(value), Some(self.origin.get()));
        let id = self.scalars.borrow_mut().given(key, value, Source::Shape);
        self.host_term(id)
    }

    pub fn scalar_input(&self, position: usize, value: Scalar) -> Expr<'_> {
        let id = self.scalars.borrow_mut().given((HostStep::Input(position), None), value, Source::Input);
        self.host_term(id)
    }

    pub(super) fn host(&self, step: HostStep) -> Expr<'_> {
        let mut scalars = self.scalars.borrow_mut();
        let faults: Vec<_> = step.operands().iter().map(|&id| scalars.steps[id.index()].fault).collect();
        let fault = match (&step, faults.as_slice()) {
            (&HostStep::Select([condition, ..]), &[own, yes, no]) if yes.or(no).is_some() => {
                let none = scalars.compute(HostStep::Value(false.into()), None);
                let taken = scalars
                    .compute(HostStep::Select([condition, yes.unwrap_or(none), no.unwrap_or(none)]), None);
                scalars.either(own, Some(taken))
            }
            _ => faults.into_iter().fold(None, |a, b| scalars.either(a, b)),
        };
        let id = scalars.compute(step, fault);
        drop(scalars);
        self.host_term(id)
    }

    /// What a uniform holds for the inputs at hand.
    pub fn uniform_value(&self, uniform: usize) -> Scalar {
        let scalars = self.scalars.borrow();
        let (id, dtype) = scalars.uniforms[uniform];
        scalars.values[id].value.cast(dtype).value()
    }

    /// Makes the plan hold only for the inputs at hand that a uniform depends on.
    pub fn pin_uniform(&self, uniform: usize) {
        let id = self.scalars.borrow().uniforms[uniform].0;
        self.scalars.borrow_mut().pin(id);
    }

    /// `value`, with a fault wherever `bad` holds.
    pub(super) fn guard_scalar(&self, value: HostId, bad: HostId) -> Expr<'_> {
        let mut scalars = self.scalars.borrow_mut();
        let inherited = scalars.steps[value.index()].fault;
        let fault = scalars.either(inherited, Some(bad));
        let id = scalars.compute(HostStep::Select([bad, value, value]), fault);
        drop(scalars);
        self.host_term(id)
    }

    /// `value`, as a step that only the node being checked has.
    pub(super) fn marked_scalar(&self, value: HostId) -> Expr<'_> {
        let always = self.literal(true).host().expect("a literal is a host value");
        let key = (HostStep::Select([always, value, value]), Some(self.origin.get()));
        let mut scalars = self.scalars.borrow_mut();
        let (Facts { source, fault, .. }, computed) = (scalars.steps[value.index()], scalars.values[value]);
        let id = scalars.push(key, computed, source, fault);
        drop(scalars);
        self.host_term(id)
    }

    /// The scalar as a constant or a uniform of `dtype`.
    pub(super) fn settle(&self, id: HostId, dtype: DType, conversion: Conversion) -> Expr<'_> {
        let mut scalars = self.scalars.borrow_mut();
        let (facts, value) = (scalars.steps[id.index()], scalars.values[id].value);
        if facts.from_integers
            || matches!(conversion, Conversion::Position(_))
            || conversion == Conversion::Implicit && dtype.is_integer()
        {
            scalars.checks.entry((id, dtype, conversion)).or_insert(self.origin.get());
        }
        let primitive = match facts.source {
            Source::Literal => Primitive::Constant(value.cast(dtype)),
            _ => Primitive::Uniform(scalars.uniforms.insert_full((id, dtype)).0),
        };
        drop(scalars);
        let settled = self.push(primitive, &[], dtype, &[]);
        facts.fault.map_or(settled, |fault| settled.guard(self.host_term(fault), no_result()))
    }
}

fn no_result() -> Error {
    Error::new(ErrorKind::Data, "an integer scalar is divided by zero, or raised to a negative power")
}

impl<'t> Expr<'t> {
    pub fn host(self) -> Option<HostId> {
        match self.term().primitive {
            Primitive::Host(id) => Some(id),
            _ => None,
        }
    }

    /// How a host value is computed.
    pub fn host_step(self) -> Option<HostStep> {
        Some(self.terms.scalars.borrow().steps.get_index(self.host()?.index())?.0.0.clone())
    }

    /// The host values that this one, or this uniform, is computed from.
    pub fn scalar_operands(self) -> Vec<Expr<'t>> {
        let ids = match self.primitive() {
            Primitive::Uniform(uniform) => vec![self.terms.scalars.borrow().uniforms[uniform].0],
            _ => self.host_step().map_or(Vec::new(), |step| step.operands().to_vec()),
        };
        ids.into_iter().map(|id| self.terms.host_term(id)).collect()
    }

    /// Whether it is a host value that comes from literals alone.
    pub fn is_literal(self) -> bool {
        self.host().is_some_and(|id| self.terms.scalars.borrow().steps[id.index()].source == Source::Literal)
    }

    /// A host value as one of the family of `dtype`.
    pub fn host_as(self, dtype: DType) -> Expr<'t> {
        match self.host() {
            Some(id) if dtype.is_float() && !self.dtype().is_float() => self.terms.host(HostStep::Float(id)),
            Some(id) if dtype.is_integer() && self.dtype() == DType::Bool => {
                self.terms.host(HostStep::Int(id))
            }
            _ => self,
        }
    }

    /// A host float as an integer, cut towards zero.
    pub fn host_integer(self) -> Expr<'t> {
        self.terms.host(HostStep::Int(self.host().expect("it is a host value")))
    }

    /// A host value with the precision of the float `dtype`.
    pub fn host_rounded(self, dtype: DType) -> Expr<'t> {
        self.terms.host(HostStep::Round(self.host_as(dtype).host().expect("it is a host value"), dtype))
    }

    /// Whether it is a scalar that is false at every call of this plan.
    pub fn is_never(self) -> bool {
        let scalars = self.terms.scalars.borrow();
        self.host().is_some_and(|id| {
            scalars.steps[id.index()].source < Source::Input && scalars.values[id].value == false.into()
        })
    }

    /// The value of a scalar, which the plan then holds for alone. `None` for an array.
    pub fn pin(self) -> Option<Result<Scalar>> {
        let (id, value) = match self.primitive() {
            Primitive::Constant(constant) => return Some(Ok(constant.value())),
            Primitive::Host(id) => (id, self.terms.scalars.borrow().values[id].value),
            Primitive::Uniform(uniform) => {
                (self.terms.scalars.borrow().uniforms[uniform].0, self.terms.uniform_value(uniform))
            }
            _ => return None,
        };
        let mut scalars = self.terms.scalars.borrow_mut();
        if scalars.steps[id.index()].fault.is_some_and(|fault| scalars.values[fault].value == true.into()) {
            return Some(Err(no_result()));
        }
        scalars.pin(id);
        // All of an untyped scalar's bits count here. A typed one was checked when it took its dtype.
        let whole =
            if self.is_weak() { scalars.values[id].check(DType::F64, Conversion::Cast) } else { Ok(()) };
        Some(whole.map(|()| value))
    }
}
