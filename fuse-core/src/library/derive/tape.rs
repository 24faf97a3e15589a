//! What differentiation must know of a program beyond its terms.
//!
//! Equal terms are shared, so a term does not say which call made it. A [mark](crate::term::Primitive::Mark) is a copy
//! that is shared with nothing. Variables get one, and so do values that have a rule of their own.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Linear, Tangent};
use crate::Result;
use crate::library::{Argument, Call, Tensor, Value};
use crate::term::{Expr, TermId};

/// The tangent of a mark, which is the second argument.
type Derivative<'t> = dyn for<'a> Fn(&'a Linear<'t>, Expr<'t>) -> Result<Tangent<'a, 't>> + 't;

/// The rule of a mark, which stands in for those of the terms beneath it.
#[derive(Clone)]
pub(super) struct Entry<'t> {
    /// All that the value depends on.
    pub inputs: Vec<Expr<'t>>,
    pub derivative: Rc<Derivative<'t>>,
}

#[derive(Default)]
pub(crate) struct Tape<'t> {
    entries: RefCell<FxHashMap<TermId, Entry<'t>>>,
    marks: Cell<usize>,
}

impl<'t> Tape<'t> {
    /// `value` as one that a derivative may be taken by.
    pub fn variable(&self, value: Value<'t>) -> Value<'t> {
        match value {
            Value::Tensor(tensor) if tensor.dtype.is_float() => {
                Tensor { x: self.mark(tensor.x), ..tensor }.into()
            }
            Value::List(items) => Value::List(items.into_iter().map(|item| self.variable(item)).collect()),
            other => other,
        }
    }

    /// `result`, which `call` gave, with the rule of the function's row if there is one.
    pub fn record(&self, call: Call<'t>, result: Tensor<'t>) -> Tensor<'t> {
        let Some(rule) = call.function.rule().filter(|_| result.dtype.is_float()) else { return result };
        let tensors = call.arguments.iter().flat_map(Argument::items).filter_map(|item| item.tensor().ok());
        let inputs = tensors.map(|tensor| scalar_or_array(tensor.x)).collect();
        // The tape must not own itself.
        let call = Call { tape: None, ..call };
        Tensor { x: self.with_rule(result.x, inputs, move |linear, y| rule(linear, &call, y)), ..result }
    }

    pub(super) fn mark(&self, x: Expr<'t>) -> Expr<'t> {
        scalar_or_array(x).marked(self.marks.replace(self.marks.get() + 1))
    }

    /// `x`, which depends on `inputs` alone, and has this `derivative`.
    pub(super) fn with_rule(
        &self,
        x: Expr<'t>,
        inputs: Vec<Expr<'t>>,
        derivative: impl for<'a> Fn(&'a Linear<'t>, Expr<'t>) -> Result<Tangent<'a, 't>> + 't,
    ) -> Expr<'t> {
        let mark = self.mark(x);
        self.entries.borrow_mut().insert(mark.id, Entry { inputs, derivative: Rc::new(derivative) });
        mark
    }

    pub(super) fn entry(&self, x: Expr<'t>) -> Option<Entry<'t>> {
        self.entries.borrow().get(&x.id).cloned()
    }
}

/// A choice among scalars takes its dtype, since no term is made from it before then.
fn scalar_or_array(x: Expr<'_>) -> Expr<'_> {
    if x.host().is_some() { x } else { x.strong() }
}
