//! The rules of elementwise functions and scans whose terms would give a longer derivative, or another at a kink.

use super::{Linear, Tangent, ops};
use crate::Result;
use crate::library::monoids::{self, End};
use crate::library::{Call, Tensor, elementwise, scans};
use crate::term::{Combiner, Expr, Order};

fn floats<'t, const N: usize>(call: &Call<'t>) -> Result<[Expr<'t>; N]> {
    Ok(call.met()?.map(|operand| Tensor::floating(operand).x))
}

pub(crate) fn pow<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let [a, b] = floats(call)?;
    Ok(ops::power(d, a, b, y))
}

pub(crate) fn steps<'a, 't>(d: &'a Linear<'t>, _: &Call<'t>, _: Expr<'t>) -> Result<Tangent<'a, 't>> {
    Ok(d.zero())
}

pub(crate) fn remainder<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    Ok(ops::tangent(d, crate::Op::Rem, &floats::<2>(call)?, y))
}

pub(crate) fn clamp<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, _: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let [x, low, high] = floats(call)?;
    let bounds = d.of(low).only(x.lt(low) & low.le(high)) + d.of(high).only(x.gt(high) | high.lt(low));
    Ok(d.of(x).only(x.ge(low) & x.le(high)) + bounds)
}

pub(crate) fn relu<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, _: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let [x] = floats(call)?;
    Ok(d.of(x).only(!x.le(0)))
}

/// `sigmoid(x)`, for use in a rule.
fn logistic<'t>(d: &Linear<'t>, x: Expr<'t>) -> Expr<'t> {
    d.tape.with_rule(elementwise::logistic(x.like(1), x), vec![x], move |d, y| Ok(d.of(x) * bell(y)))
}

/// The derivative of a sigmoid, from its value.
fn bell(y: Expr<'_>) -> Expr<'_> {
    (-y).fma(y, y)
}

pub(crate) fn sigmoid<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    Ok(d.of(floats::<1>(call)?[0]) * bell(y))
}

pub(crate) fn silu<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, _: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let [x] = floats(call)?;
    let gate = logistic(d, x);
    Ok(d.of(x) * x.fma(bell(gate), gate))
}

pub(crate) fn softplus<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, _: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let [x] = floats(call)?;
    Ok(d.of(x) * logistic(d, x))
}

pub(crate) fn logaddexp<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, _: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let [a, b] = floats(call)?;
    Ok(d.of(a) * logistic(d, a - b) + d.of(b) * logistic(d, b - a))
}

/// The latest of equal extremes gets it all.
fn running_extreme<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, end: End) -> Result<Tangent<'a, 't>> {
    let x = call.array("x")?;
    let latest = Combiner::new("latest", &monoids::extreme(x.x, end).identity, Order::Kept, |a, b| {
        let takes_over = if end == End::Least { b[0].le(a[0]) } else { b[0].ge(a[0]) };
        vec![(takes_over | b[0].is_nan()).select(b[0], a[0])]
    });
    Ok(d.of(scans::running(call, &latest, &[x])?[0].x))
}

pub(crate) fn cummin<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, _: Expr<'t>) -> Result<Tangent<'a, 't>> {
    running_extreme(d, call, End::Least)
}

pub(crate) fn cummax<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, _: Expr<'t>) -> Result<Tangent<'a, 't>> {
    running_extreme(d, call, End::Greatest)
}
