//! The monoids of the built-in reductions and scans.

use super::Tensor;
use super::squares::Scales;
use crate::dtype::Kind;
use crate::term::{Combiner, Expr, Order, Primitive};
use crate::{DType, Op};

/// `x` in the type that its sums and products have.
pub(super) fn accumulated(x: Tensor<'_>) -> Tensor<'_> {
    match x.dtype.kind() {
        Kind::Float => x.as_total(),
        Kind::Unsigned => x.cast(DType::U64),
        Kind::Signed | Kind::Bool => x.cast(DType::I64),
    }
}

/// `x` as `i32`, where it is a widened integer and no sum of `count` of them overflows that.
pub(super) fn narrowed(x: Expr<'_>, count: usize) -> Expr<'_> {
    let mut source = x;
    while source.primitive() == Primitive::Cast
        && source.dtype().promote(source.operands()[0].dtype()) == Some(source.dtype())
        && source.dtype().is_integer()
    {
        source = source.operands()[0];
    }
    let fits = |(least, most): (i128, i128)| most.max(-least) * count.max(1) as i128 <= i32::MAX.into();
    if source.dtype().integer_range().is_some_and(fits) { source.cast(DType::I32) } else { x }
}

fn arithmetic_order(x: Expr<'_>) -> Order {
    if x.dtype().is_float() { Order::Free } else { Order::Exact }
}

/// The identity is -0, which changes no value. Whoever may see it adds +0.
pub(crate) fn sum(x: Expr<'_>) -> Combiner<'_> {
    Combiner::of_one("sum", x.like(-0.0), arithmetic_order(x), |a, b| a + b)
}

pub(super) fn product(x: Expr<'_>) -> Combiner<'_> {
    Combiner::of_one("product", x.like(1), arithmetic_order(x), |a, b| a * b)
}

/// Which end of the order a reduction seeks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Least,
    Greatest,
}

/// The value of the type of `x` that every other one beats.
fn loser(x: Expr<'_>, end: End) -> Expr<'_> {
    match (x.dtype().integer_range(), end) {
        (Some((low, _)), End::Greatest) => x.like(low),
        (Some((_, high)), End::Least) => x.like(high),
        (None, End::Greatest) => x.like(f64::NEG_INFINITY),
        (None, End::Least) => x.like(f64::INFINITY),
    }
}

pub(crate) fn extreme(x: Expr<'_>, end: End) -> Combiner<'_> {
    match end {
        End::Least => Combiner::of_one("min", loser(x, end), Order::Exact, Expr::min),
        End::Greatest => Combiner::of_one("max", loser(x, end), Order::Exact, Expr::max),
    }
}

/// The least float, where NaN is the greatest. Either zero may stand for both.
pub(crate) fn least_number(x: Expr<'_>) -> Combiner<'_> {
    Combiner::of_one("min", x.like(f64::NAN), Order::Exact, |a, b| a.apply(Op::Fmin, &[b]))
}

/// State: a value and its position. The identity has position 0, which is right where it survives:
/// then every element equals it.
pub(super) fn extreme_position<'t>(x: Expr<'t>, position: Expr<'t>, end: End) -> Combiner<'t> {
    let holds = if end == End::Least { Op::Le } else { Op::Ge };
    let beats = |a: Expr<'t>, b: Expr<'t>| !b.apply(holds, &[a]) & b.eq(b);
    let pick = |right: Expr<'t>, a: &[Expr<'t>], b: &[Expr<'t>]| {
        vec![right.select(b[0], a[0]), right.select(b[1], a[1])]
    };
    let name = if end == End::Least { "argmin" } else { "argmax" };
    let identity = [loser(x, end), position.like(0)];
    let in_order = Combiner::new(name, &identity, Order::Exact, |a, b| pick(beats(b[0], a[0]), a, b));
    let any_order = Combiner::new(name, &identity, Order::Exact, |a, b| {
        pick(beats(b[0], a[0]) | (!beats(a[0], b[0]) & b[1].lt(a[1])), a, b)
    });
    Combiner { in_order: in_order.combined, ranking: Some(holds), ..any_order }
}

/// State: count, mean, and at each of `scales` the sum of squared distances from the mean (Chan, Golub and LeVeque).
pub(super) fn moments(x: Expr<'_>, scales: Scales) -> Combiner<'_> {
    Combiner::new("moments", &vec![x.like(0); 2 + scales.count()], Order::Free, |a, b| {
        let count = a[0] + b[0];
        // The share only scales a gap, so a few ULPs do no harm, and a division would be most of the cost.
        let root = count.max(1).rsqrt();
        let share = a[0].eq(b[0]).select(0.5, a[0].eq(0).select(1, b[0] * root * root));
        let gap = b[1] - a[1];
        let mut state = vec![count, gap.fma(share, a[1])];
        for (part, gap) in (2..).zip(scales.apply(gap)) {
            // Grouped so that an empty side gives 0 even where the gap's square overflows.
            state.push(gap.fma(gap * (a[0] * share), a[part] + b[part]));
        }
        state
    })
}

/// The [`moments`] of single elements. Adding -0 changes no value, so the compiler leaves those additions out.
pub(super) fn moments_of(x: Expr<'_>, scales: Scales) -> Vec<Expr<'_>> {
    [vec![x.like(1), x], vec![x.like(-0.0); scales.count()]].concat()
}

/// State: the greatest value, and the sum of `exp(value - greatest)` less 1. With the greatest value's own
/// term left out, a small rest keeps its precision.
pub(super) fn scaled_exponentials(x: Expr<'_>) -> Combiner<'_> {
    Combiner::new("logsumexp", &[x.like(f64::NEG_INFINITY), x.like(-1)], Order::Free, |a, b| {
        // Equal infinities have no difference.
        let scale = a[0].eq(b[0]).select(0, -(a[0] - b[0]).abs()).exp();
        let left = a[0].gt(b[0]);
        vec![a[0].max(b[0]), left.select(b[1], a[1]).fma(scale, scale) + left.select(a[1], b[1])]
    })
}
