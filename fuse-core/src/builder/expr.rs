//! A value in a program under construction, and the forms that are not plain functions.

use std::fmt;

use super::{Builder, Operand, Operands};
use crate::{DType, NodeId};

/// An array, a scalar or a list of extents in a program under construction.
///
/// Arithmetic and bit operators work as in the language, with a number on either side. On the left
/// that is an `f64`, `i64` or `bool`, so that `(2.0 * x).sum()` needs no annotation; wrap other
/// types in [`Builder::literal`]. Options follow their call: `x.sum().axis(0).keepdims(true)`.
#[derive(Clone, Copy)]
pub struct Expr<'b> {
    pub(super) builder: &'b Builder,
    pub(super) id: NodeId,
}

impl<'b> Expr<'b> {
    /// The builder that it belongs to.
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    /// `self as dtype`.
    pub fn cast(self, dtype: DType) -> Expr<'b> {
        self.builder.add(|draft| draft.cast(self.id, dtype))
    }

    /// `if self { then } else { otherwise }`.
    pub fn select(self, then: impl Into<Operand<'b>>, otherwise: impl Into<Operand<'b>>) -> Expr<'b> {
        let (then, otherwise) = (self.builder.node(then), self.builder.node(otherwise));
        self.builder.add(|draft| draft.select(self.id, then, otherwise))
    }

    /// `map(self, f)`. The closure runs once, now, and describes what becomes of each element.
    pub fn map(self, f: impl FnOnce(Expr<'b>) -> Expr<'b>) -> Expr<'b> {
        let result = self.builder.node(f(self));
        self.builder.add(|draft| draft.check_map(&[self.id], &[result]).map(|_| result))
    }

    /// `reduce(self, init, combine)`. [`Builder::reduce`] takes a tuple.
    pub fn reduce(
        self,
        init: impl Into<Operand<'b>>,
        combine: impl FnOnce(Expr<'b>, Expr<'b>) -> Expr<'b>,
    ) -> Expr<'b> {
        self.builder.reduce([self], [init], |[a], [b]| [combine(a, b)])[0]
    }

    /// `scan(self, init, combine)`. [`Builder::scan`] takes a tuple.
    pub fn scan(
        self,
        init: impl Into<Operand<'b>>,
        combine: impl FnOnce(Expr<'b>, Expr<'b>) -> Expr<'b>,
    ) -> Expr<'b> {
        self.builder.scan([self], [init], |[a], [b]| [combine(a, b)])[0]
    }

    /// `histogram(self, bins = bins, min = min, max = max)`.
    pub fn histogram(
        self,
        bins: impl Into<Operand<'b>>,
        min: impl Into<Operand<'b>>,
        max: impl Into<Operand<'b>>,
    ) -> Expr<'b> {
        let call = self.builder.call("histogram", [self]);
        call.option("bins", bins.into()).option("min", min.into()).option("max", max.into())
    }

    /// `bincount(self, length = length)`.
    pub fn bincount(self, length: impl Into<Operand<'b>>) -> Expr<'b> {
        self.builder.call("bincount", [self]).option("length", length.into())
    }

    /// `let [a, b, …] = self;`, for a list such as [`Expr::shape`] gives.
    pub fn unpack<const N: usize>(self) -> [Expr<'b>; N] {
        let items = self.unpack_all(N);
        std::array::from_fn(|position| items[position])
    }

    /// [`Expr::unpack`], for a length that is known only at run time.
    pub fn unpack_all(self, length: usize) -> Vec<Expr<'b>> {
        let items =
            self.builder.attempt(|draft| draft.unpack(self.id, length).map_err(|error| error.at(self.id)));
        items.map_or(vec![self; length], |items| items.into_iter().map(|id| Expr { id, ..self }).collect())
    }

    /// This call, with the option `name = value` added.
    pub fn option(self, name: &str, value: impl Into<Operands<'b>>) -> Expr<'b> {
        let value = self.builder.node_or_list(value);
        self.builder.add(|draft| draft.with_option(self.id, name, value))
    }
}

impl fmt::Debug for Expr<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let description = self.builder.draft.borrow().graph().describe(self.id);
        f.write_str(&description)
    }
}
