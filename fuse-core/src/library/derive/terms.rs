//! The tangent of each term, from those of its operands.

use super::linear::{Linear, State, Tangent, tangent_dtype};
use super::{indices, loops, moves, ops, recurrence};
use crate::host::HostStep;
use crate::term::{Expr, Primitive};
use crate::{DType, Error, ErrorKind};

impl<'t> Linear<'t> {
    /// The tangent of `x`, in its shape.
    pub(super) fn of(&self, x: Expr<'t>) -> Tangent<'_, 't> {
        let known =
            |x: Expr<'t>| self.known.borrow().get(&x.id).map(|&state| Tangent { linear: self, state });
        let mut pending = vec![x];
        while let Some(&next) = pending.last() {
            if known(next).is_some() {
                pending.pop();
                continue;
            }
            let inputs = self.inputs(next);
            match inputs.iter().map(|&input| known(input)).collect::<Option<Vec<_>>>() {
                Some(tangents) => self.visit(next, &tangents),
                None => pending.extend(inputs.into_iter().rev()),
            }
        }
        known(x).expect("it has been visited")
    }

    /// Says that the tangent of `x` is `tangent`, so that the terms beneath it are not visited.
    pub(super) fn assume(&self, x: Expr<'t>, tangent: Tangent<'_, 't>) {
        self.known.borrow_mut().insert(x.id, tangent.state);
    }

    /// The terms through which `x` may depend on a variable.
    fn inputs(&self, x: Expr<'t>) -> Vec<Expr<'t>> {
        if let Some(entry) = self.tape.entry(x) {
            return entry.inputs;
        }
        match x.primitive() {
            Primitive::Part(_) => recurrence::inputs(x.operands()[0]),
            Primitive::Final(_) => x.operands()[0].operands(),
            _ if x.dtype() == DType::Bool || x.len() == 0 => Vec::new(),
            Primitive::Host(_) | Primitive::Uniform(_) => x.scalar_operands(),
            Primitive::Gather(_) | Primitive::Guard => x.operands()[..1].to_vec(),
            _ => x.operands(),
        }
    }

    fn visit<'a>(&'a self, x: Expr<'t>, inputs: &[Tangent<'a, 't>]) {
        // What a rule takes from a shape is then the same term as in the function itself.
        let origin = self.terms.origin.replace(x.origin());
        let missing = inputs.iter().copied().find(|input| input.is_missing());
        let inherited = match self.tape.entry(x) {
            _ if inputs.iter().all(|input| input.is_zero()) || x.len() == 0 => self.zero(),
            _ if x.primitive() == Primitive::Bits => {
                missing.unwrap_or_else(|| self.refuse("a reinterpretation of bits"))
            }
            // Integers are steps, but for those that hold a float's bits.
            _ if !x.dtype().is_float() => missing.unwrap_or(self.zero()),
            Some(entry) => (entry.derivative)(self, x).unwrap_or_else(|error| self.missing(error)),
            None => missing.unwrap_or_else(|| self.by_primitive(x, inputs)),
        };
        let own =
            Tangent { linear: self, state: self.seeds.borrow().get(&x.id).copied().unwrap_or(State::Zero) };
        self.assume(x, (own + inherited).broadcast(&x.shape()));
        self.terms.origin.set(origin);
    }

    fn by_primitive<'a>(&'a self, y: Expr<'t>, tangents: &[Tangent<'a, 't>]) -> Tangent<'a, 't> {
        let operands = self.inputs(y);
        let chosen =
            |condition: Expr<'t>| tangents[1].only(condition) + tangents[2].only(!condition.strong());
        match y.primitive() {
            Primitive::Host(_) => match y.host_step() {
                Some(HostStep::Map(op, _)) => ops::tangent(self, op, &operands, y),
                Some(HostStep::Select([_, yes, no])) if yes == no => tangents[1],
                Some(HostStep::Select(_)) => chosen(operands[0]),
                _ => tangents[0],
            },
            Primitive::Map(op) => ops::tangent(self, op, &operands, y),
            Primitive::Select => chosen(operands[0]),
            Primitive::Uniform(_) | Primitive::Cast => tangents[0].cast(tangent_dtype(y)),
            Primitive::Guard | Primitive::Mark(_) => tangents[0],
            Primitive::View(maps) => moves::view(tangents[0], maps, operands[0], y),
            Primitive::Reshape => moves::reshape(tangents[0], operands[0], y),
            Primitive::Join(axis) => moves::join(self, axis, y),
            Primitive::Gather(axis) => tangents[0].gather(axis, y.operands()[1]),
            Primitive::Scatter(_) => indices::scatter(self, y),
            Primitive::Update(update) => indices::update(self, update, y),
            Primitive::Product(..) => moves::product(self, y),
            Primitive::Final(part) => loops::last(self, y.operands()[0], part),
            Primitive::Part(part) => recurrence::part(self, y.operands()[0], part),
            _ => self.refuse("this"),
        }
    }

    /// The tangent of the node being visited, which has none because of `what`.
    pub(super) fn refuse(&self, what: &str) -> Tangent<'_, 't> {
        let error =
            Error::new(ErrorKind::Type, format!("{what} has no derivative")).at(self.terms.origin.get());
        self.missing(error.with_help("to treat it as a constant, wrap it in `stop_gradient`"))
    }
}
