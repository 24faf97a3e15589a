//! The monoids of the built-in reductions and scans, and that of a user's closure.

use crate::check::{Call, Tensor, common_dtype, common_shape};
use crate::dtype::Kind;
use crate::term::{Combiner, Expr, Order, Primitive};
use crate::{DType, Error, ErrorKind, Result};

/// `x` in the type that its sums and products have.
pub(super) fn accumulated(x: Tensor<'_>) -> Tensor<'_> {
    match x.dtype.kind() {
        Kind::Float => x,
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
pub(super) fn sum(x: Expr<'_>) -> Combiner<'_> {
    Combiner::of_one("sum", x.like(-0.0), arithmetic_order(x), |a, b| a + b)
}

pub(super) fn product(x: Expr<'_>) -> Combiner<'_> {
    Combiner::of_one("product", x.like(1), arithmetic_order(x), |a, b| a * b)
}

/// Which end of the order a reduction seeks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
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

pub(super) fn extreme(x: Expr<'_>, end: End) -> Combiner<'_> {
    match end {
        End::Least => Combiner::of_one("min", loser(x, end), Order::Exact, Expr::min),
        End::Greatest => Combiner::of_one("max", loser(x, end), Order::Exact, Expr::max),
    }
}

/// State: a value and its position. The identity has position 0, which is right where it survives:
/// then every element equals it.
pub(super) fn extreme_position<'t>(x: Expr<'t>, position: Expr<'t>, end: End) -> Combiner<'t> {
    let beats = |a: Expr<'t>, b: Expr<'t>| !if end == End::Least { b.le(a) } else { b.ge(a) } & b.eq(b);
    let pick = |right: Expr<'t>, a: &[Expr<'t>], b: &[Expr<'t>]| {
        vec![right.select(b[0], a[0]), right.select(b[1], a[1])]
    };
    let name = if end == End::Least { "argmin" } else { "argmax" };
    let identity = [loser(x, end), position.like(0)];
    let in_order = Combiner::new(name, &identity, Order::Exact, |a, b| pick(beats(b[0], a[0]), a, b));
    let any_order = Combiner::new(name, &identity, Order::Exact, |a, b| {
        pick(beats(b[0], a[0]) | (!beats(a[0], b[0]) & b[1].lt(a[1])), a, b)
    });
    Combiner { in_order: in_order.combined, ..any_order }
}

/// State: count, mean, and the sum of squared distances from the mean (Chan, Golub and LeVeque).
pub(super) fn moments(x: Expr<'_>) -> Combiner<'_> {
    Combiner::new("moments", &[x.like(0); 3], Order::Free, |a, b| {
        let count = a[0] + b[0];
        // The share only scales a gap, so a few ULPs do no harm, and a division would be most of the cost.
        let root = count.max(1).rsqrt();
        let share = a[0].eq(b[0]).select(0.5, a[0].eq(0).select(1, b[0] * root * root));
        let gap = b[1] - a[1];
        // Grouped so that an empty side gives 0 even where the gap's square overflows.
        vec![count, gap.fma(share, a[1]), gap.fma(gap * (a[0] * share), a[2] + b[2])]
    })
}

/// State: the greatest value, and the sum of `exp(value - greatest)`.
pub(super) fn scaled_exponentials(x: Expr<'_>) -> Combiner<'_> {
    Combiner::new("logsumexp", &[x.like(f64::NEG_INFINITY), x.like(0)], Order::Free, |a, b| {
        // Equal infinities have no difference.
        let scale = a[0].eq(b[0]).select(0, -(a[0] - b[0]).abs()).exp();
        let left = a[0].gt(b[0]);
        vec![a[0].max(b[0]), left.select(b[1], a[1]).fma(scale, left.select(a[1], b[1]))]
    })
}

/// The data of a `reduce` or `scan`, in the state's dtypes and one shape, and its closure.
pub(super) fn custom<'t>(call: &Call<'t>) -> Result<(Vec<Tensor<'t>>, Combiner<'t>)> {
    let data =
        call.get("x").items().iter().map(|item| Ok(item.tensor()?.strong())).collect::<Result<Vec<_>>>()?;
    let (shape, mask) = common_shape(&data)?;
    let (mut parts, mut identity, mut combined) = (Vec::new(), Vec::new(), Vec::new());
    for ((x, init), result) in data.into_iter().zip(call.get("init").items()).zip(call.get("combine").items())
    {
        let (init, result) = (init.single()?, result.single()?);
        let dtype = common_dtype(&[x, init])?;
        let part = x.promoted(dtype);
        if common_dtype(&[part, result])?.wide() != dtype.wide() {
            let message = format!("the closure gives {} for a state of {dtype}", result.dtype);
            return Err(Error::new(ErrorKind::Type, message)
                .at(result.node)
                .with_help("convert the data or the result with `as`"));
        }
        for (value, list) in [(init, &mut identity), (result, &mut combined)] {
            list.push(value.x.convert(dtype.wide()));
            if !Combiner::can_compute(&list[list.len() - 1..]) {
                let error = Error::new(
                    ErrorKind::Type,
                    "a closure and its initial value may use only the two states and scalars",
                );
                return Err(error.at(value.node).with_help("make the array one more part of the state"));
            }
        }
        parts.push(Tensor { mask, ..part.with(part.x.broadcast(&shape)) });
    }
    Ok((
        parts,
        Combiner { name: "closure", order: Order::Kept, identity, in_order: combined.clone(), combined },
    ))
}
