//! A handle to a term, with the arithmetic that library functions are written in.

use std::cell::Ref;
use std::ops;

use super::{Primitive, Term, TermId, Terms};
use crate::host::{Conversion, HostStep};
use crate::{DType, NodeId, Op, Scalar};

/// A term. Operators broadcast, and give a scalar the dtype of the other operand.
#[derive(Clone, Copy)]
pub(crate) struct Expr<'t> {
    pub terms: &'t Terms,
    pub id: TermId,
}

/// An [`Expr`], or a Rust number that becomes a literal.
pub(crate) trait Operand<'t> {
    fn expr(self, terms: &'t Terms) -> Expr<'t>;
}

impl<'t> Operand<'t> for Expr<'t> {
    fn expr(self, _: &'t Terms) -> Expr<'t> {
        self
    }
}

impl<'t, T: Into<Scalar>> Operand<'t> for T {
    fn expr(self, terms: &'t Terms) -> Expr<'t> {
        terms.literal(self)
    }
}

/// More scalars than this in one chain of `if`s take their default dtype, which bounds the recursion.
const MOST_CHOICES: usize = 256;

impl<'t> Expr<'t> {
    pub fn term(self) -> Ref<'t, Term> {
        Ref::map(self.terms.terms.borrow(), |terms| {
            terms.get_index(self.id.index()).expect("terms are never removed").0
        })
    }

    pub fn primitive(self) -> Primitive {
        self.term().primitive.clone()
    }

    pub fn operands(self) -> Vec<Expr<'t>> {
        self.term().operands.iter().map(|&id| self.terms.expr(id)).collect()
    }

    pub fn dtype(self) -> DType {
        self.term().dtype
    }

    pub fn shape(self) -> Vec<usize> {
        self.term().shape.to_vec()
    }

    pub fn rank(self) -> usize {
        self.term().shape.len()
    }

    pub fn len(self) -> usize {
        self.term().len()
    }

    /// How many untyped scalars it chooses among; 0 if it has a dtype of its own.
    fn choices(self) -> usize {
        match self.term().primitive {
            Primitive::Host(_) => 1,
            Primitive::Choice(count) => count,
            _ => 0,
        }
    }

    /// Whether it still takes the dtype of the array that it meets.
    pub fn is_weak(self) -> bool {
        self.choices() > 0
    }

    /// The value with a dtype: its own, or a scalar's default.
    pub fn strong(self) -> Expr<'t> {
        self.convert(self.dtype())
    }

    /// The implicit conversion, in which an integer scalar must fit.
    pub fn convert(self, dtype: DType) -> Expr<'t> {
        self.to(dtype, Conversion::Implicit)
    }

    /// Rust's `as`.
    pub fn cast(self, dtype: DType) -> Expr<'t> {
        self.to(dtype, Conversion::Cast)
    }

    /// The same elements before they were widened from `dtype`, if they have only been moved since.
    fn widened_from(self, dtype: DType) -> Option<Expr<'t>> {
        let mut moves = vec![self];
        let source = loop {
            let last = moves[moves.len() - 1];
            match last.primitive() {
                Primitive::View(_) | Primitive::Reshape => moves.push(last.operands()[0]),
                Primitive::Cast => break moves.pop()?.operands().pop().filter(|x| x.dtype() == dtype)?,
                _ => return None,
            }
        };
        Some(
            moves
                .iter()
                .rev()
                .fold(source, |x, own| self.terms.push(own.primitive(), &[x], dtype, &own.shape())),
        )
    }

    fn to(self, dtype: DType, conversion: Conversion) -> Expr<'t> {
        let from = self.dtype();
        // Through `f64`, so that a value with more than 24 bits is rounded once.
        if dtype != dtype.wide() && from != dtype && (self.is_weak() || !from.is_float()) {
            let exact = if self.is_weak() || from.size() > 2 { DType::F64 } else { DType::F32 };
            if dtype != DType::BF16 || !from.is_integer() || from.size() < 8 || self.choices() > 1 {
                return self.to(exact, conversion).cast(dtype);
            }
            // Bits that `f64` cannot hold leave the last one that it can set.
            let inexact = self.to(exact, conversion).abs().ge(2f64.powi(53)) & (self & 0x7ff).ne(0);
            return inexact.select(((self >> 11) | 1) << 11, self).cast(exact).cast(dtype);
        }
        match (self.primitive(), self.operands().as_slice()) {
            (Primitive::Host(id), _) => self.terms.settle(id, dtype, conversion),
            (Primitive::Choice(_), [condition, yes, no]) => {
                condition.select(yes.to(dtype, conversion), no.to(dtype, conversion))
            }
            _ if from == dtype => self,
            _ if from == DType::F32
                && dtype.wide() == from
                && let Some(narrow) = self.widened_from(dtype) =>
            {
                narrow
            }
            _ => self.terms.push(Primitive::Cast, &[self], dtype, &self.shape()),
        }
    }

    /// An untyped value with `f` applied to each of the scalars that it chooses among.
    pub fn map_scalars(self, f: &dyn Fn(Expr<'t>) -> Expr<'t>) -> Expr<'t> {
        match (self.primitive(), self.operands().as_slice()) {
            (Primitive::Choice(_), [condition, yes, no]) => {
                condition.select(yes.map_scalars(f), no.map_scalars(f))
            }
            _ => f(self),
        }
    }

    /// The same bits as another dtype of the same width.
    pub fn bits(self, dtype: DType) -> Expr<'t> {
        self.terms.push(Primitive::Bits, &[self], dtype, &self.shape())
    }

    /// A constant of this value's type.
    pub fn like(self, value: impl Into<Scalar>) -> Expr<'t> {
        let literal = self.terms.literal(value);
        if self.host().is_some() { literal.host_as(self.dtype()) } else { literal.cast(self.dtype()) }
    }

    /// `op` of this and the other operands.
    pub fn apply(self, op: Op, others: &[Expr<'t>]) -> Expr<'t> {
        let operands: Vec<_> = std::iter::once(self).chain(others.iter().copied()).collect();
        let dtype = common_dtype(&operands);
        if let Some(ids) = operands.iter().map(|x| x.host().and_then(|_| x.host_as(dtype).host())).collect() {
            return self.terms.host(HostStep::Map(op, ids));
        }
        let operands: Vec<_> = operands.iter().map(|operand| operand.convert(dtype)).collect();
        elementwise(Primitive::Map(op), &operands, if op.row().compares { DType::Bool } else { dtype })
    }

    /// `yes` where this is true, otherwise `no`.
    pub fn select(self, yes: impl Operand<'t>, no: impl Operand<'t>) -> Expr<'t> {
        let (yes, no) = (yes.expr(self.terms), no.expr(self.terms));
        let dtype = common_dtype(&[yes, no]);
        if let (Some(condition), Some(_), Some(_)) = (self.host(), yes.host(), no.host()) {
            let [yes, no] = [yes, no].map(|branch| branch.host_as(dtype).host().expect("it is a host value"));
            return self.terms.host(HostStep::Select([condition, yes, no]));
        }
        let choices = yes.choices() + no.choices();
        if yes.is_weak() && no.is_weak() && choices <= MOST_CHOICES {
            return elementwise(Primitive::Choice(choices), &[self.strong(), yes, no], dtype);
        }
        elementwise(Primitive::Select, &[self.strong(), yes.convert(dtype), no.convert(dtype)], dtype)
    }

    pub fn is_nan(self) -> Expr<'t> {
        self.ne(self)
    }

    pub fn fma(self, factor: Expr<'t>, addend: Expr<'t>) -> Expr<'t> {
        self.apply(Op::Fma, &[factor, addend])
    }

    /// The same value as a [mark](Primitive::Mark) with this number. A scalar stays one.
    pub fn marked(self, number: usize) -> Expr<'t> {
        match self.host() {
            Some(id) => self.terms.marked_scalar(id),
            None => self.terms.push(Primitive::Mark(number), &[self], self.dtype(), &self.shape()),
        }
    }

    /// The node that first needed it.
    pub fn origin(self) -> NodeId {
        self.terms.terms.borrow()[self.id.index()].origin
    }

    /// Has an unfused run store this value, or the array that it is a view of.
    pub fn mark_boundary(mut self) {
        while matches!(self.term().primitive, Primitive::View(_) | Primitive::Reshape | Primitive::Guard) {
            self = self.operands()[0];
        }
        self.terms.terms.borrow_mut()[self.id.index()].boundary = true;
    }
}

/// The dtype of the first operand that has one, or else the default of the most general scalar.
fn common_dtype(operands: &[Expr<'_>]) -> DType {
    let strong = operands.iter().find(|operand| !operand.is_weak()).map(|operand| operand.dtype());
    let weak = || operands.iter().map(|operand| operand.dtype()).reduce(|a, b| a.promote(b).unwrap_or(a));
    strong.or_else(weak).expect("an op has operands")
}

fn elementwise<'t>(primitive: Primitive, operands: &[Expr<'t>], dtype: DType) -> Expr<'t> {
    let shape = operands
        .iter()
        .try_fold(Vec::new(), |shape, operand| broadcast_shapes(&shape, &operand.term().shape));
    let shape = shape.expect("the checker has compared the shapes");
    let fit = |operand: &Expr<'t>| {
        if operand.len() == 1 || operand.is_weak() { *operand } else { operand.broadcast(&shape) }
    };
    operands[0].terms.push(primitive, &operands.iter().map(fit).collect::<Vec<_>>(), dtype, &shape)
}

/// NumPy's broadcasting rule.
pub(crate) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == 1 {
            *extent = other;
        } else if other != 1 && other != *extent {
            return None;
        }
    }
    Some(shape)
}

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident)*; binary: $($binary:ident $binary_op:ident)*) => {
        impl<'t> Expr<'t> {
            $(pub fn $unary(self) -> Expr<'t> {
                self.apply(Op::$unary_op, &[])
            })*
            $(pub fn $binary(self, other: impl Operand<'t>) -> Expr<'t> {
                self.apply(Op::$binary_op, &[other.expr(self.terms)])
            })*
        }
    };
}

methods! {
    unary: abs Abs sqrt Sqrt rsqrt Rsqrt exp Exp log Log log1p Log1p erfc Erfc floor Floor round Round;
    binary: eq Eq ne Ne lt Lt le Le gt Gt ge Ge min Minimum max Maximum copysign Copysign
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident)*) => {$(
        impl<'t, R: Operand<'t>> ops::$trait<R> for Expr<'t> {
            type Output = Expr<'t>;

            fn $method(self, other: R) -> Expr<'t> {
                self.apply(Op::$op, &[other.expr(self.terms)])
            }
        }
    )*};
}

operators! {
    Add add Add Sub sub Sub Mul mul Mul Div div Div Rem rem Rem
    BitAnd bitand And BitOr bitor Or BitXor bitxor Xor Shl shl Shl Shr shr Shr
}

impl<'t> ops::Neg for Expr<'t> {
    type Output = Expr<'t>;

    fn neg(self) -> Expr<'t> {
        self.apply(Op::Neg, &[])
    }
}

impl<'t> ops::Not for Expr<'t> {
    type Output = Expr<'t>;

    fn not(self) -> Expr<'t> {
        self ^ if self.dtype() == DType::Bool { self.like(true) } else { self.like(-1) }
    }
}
