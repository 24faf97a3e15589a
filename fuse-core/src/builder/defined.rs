//! What the Rust function that `define!` makes is written in. None of it is a stable interface.

use super::{Builder, Expr, Operands};
use crate::syntax::Embedded;

/// The first argument of a defined function: an expression, or the builder if the function has no parameters.
#[diagnostic::on_unimplemented(
    message = "a defined function cannot be called on a `{Self}`",
    note = "call it inside `fuse!`, or on an `Expr` of a builder"
)]
pub trait Caller<'b> {
    /// What the call gives. `P` turns arrays into the function's result.
    type Output<P>;

    /// Calls `function` with `self`, and then `others`.
    fn call<P>(self, function: &'static Embedded, others: Vec<Operands<'b>>, pack: P) -> Self::Output<P>;
}

impl<'b> Caller<'b> for &'b Builder {
    type Output<P> = Expr<'b>;

    fn call<P>(self, function: &'static Embedded, others: Vec<Operands<'b>>, _: P) -> Expr<'b> {
        let arguments: Vec<_> = others.into_iter().map(|argument| self.node_or_list(argument)).collect();
        self.add(|draft| self.library.borrow_mut().call(draft, function, &arguments))
    }
}

impl<'b> Caller<'b> for Expr<'b> {
    type Output<P> = Expr<'b>;

    fn call<P>(self, function: &'static Embedded, mut others: Vec<Operands<'b>>, pack: P) -> Expr<'b> {
        others.insert(0, self.into());
        Caller::call(self.builder, function, others, pack)
    }
}

/// The first argument with which a macro asks a defined function for its text.
#[derive(Debug)]
pub struct Probe;

impl<'b> Caller<'b> for Probe {
    type Output<P> = (&'static Embedded, P);

    fn call<P>(self, function: &'static Embedded, _: Vec<Operands<'b>>, pack: P) -> Self::Output<P> {
        (function, pack)
    }
}
