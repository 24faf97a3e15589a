//! What the builder's methods accept: expressions, Rust numbers, and lists of either.

use super::Expr;
use crate::{DType, Scalar};

/// An [`Expr`], or a Rust number or `bool`, which becomes a literal.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'b>(pub(super) Term<'b>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Term<'b> {
    Expr(Expr<'b>),
    Number(Scalar),
}

impl<'b> From<Expr<'b>> for Operand<'b> {
    fn from(expr: Expr<'b>) -> Operand<'b> {
        Operand(Term::Expr(expr))
    }
}

impl<T: Into<Scalar>> From<T> for Operand<'_> {
    fn from(value: T) -> Self {
        Operand(Term::Number(value.into()))
    }
}

/// One [`Operand`], a string, or an array, slice or `Vec` of these: a shape, axes, or the arrays to concatenate.
#[derive(Clone, Debug)]
pub enum Operands<'b> {
    /// `a`.
    One(Operand<'b>),
    /// `[a, b, …]`.
    List(Vec<Operands<'b>>),
    /// `"a"`.
    Text(String),
}

impl From<&str> for Operands<'_> {
    fn from(text: &str) -> Self {
        Operands::Text(text.to_owned())
    }
}

impl From<DType> for Operands<'_> {
    fn from(dtype: DType) -> Self {
        dtype.name().into()
    }
}

impl<'b, T: Into<Operand<'b>>> From<T> for Operands<'b> {
    fn from(operand: T) -> Operands<'b> {
        Operands::One(operand.into())
    }
}

impl<'b, T: Into<Operands<'b>>> From<Vec<T>> for Operands<'b> {
    fn from(items: Vec<T>) -> Operands<'b> {
        Operands::List(items.into_iter().map(Into::into).collect())
    }
}

impl<'b, T: Into<Operands<'b>>, const N: usize> From<[T; N]> for Operands<'b> {
    fn from(items: [T; N]) -> Operands<'b> {
        Vec::from(items).into()
    }
}

impl<'b, T: Into<Operands<'b>> + Clone> From<&[T]> for Operands<'b> {
    fn from(items: &[T]) -> Operands<'b> {
        items.to_vec().into()
    }
}
