//! The row functions that divide by a root mean square.

use super::folding::Folding;
use super::monoids;
use super::rows::Form;
use super::squares::{self, Scales, Squares};
use super::{Call, Tensor};
use crate::Result;
use crate::term::{Expr, RowFunction};

/// The option `eps` in the dtype of `x`, and whether it is known to dwarf any square that underflows.
pub(super) fn eps<'t>(call: &Call<'t>, x: Expr<'t>) -> Result<(Expr<'t>, bool)> {
    let eps = match call.get("eps").given() {
        Some(eps) => eps.single()?.numeric()?.x,
        None => call.terms.literal(1e-5),
    };
    Ok((eps.convert(x.dtype()), eps.host().is_some() && eps.lt(1e-30).is_never()))
}

/// The scales at which the squares of data like `x` are summed.
fn scales(x: Expr<'_>, ordinary_eps: bool) -> Scales {
    match Scales::for_data(x) {
        Scales::DownAndUp if ordinary_eps => Scales::Down,
        scales => scales,
    }
}

/// One over the root of `mean_square` plus `eps`, at the scale of `squares`. A positive `eps` stays
/// positive there, so that a row with no spread gives zeros.
fn reciprocal_root<'t>(mean_square: Expr<'t>, eps: Expr<'t>, squares: &Squares<'t>) -> Expr<'t> {
    let least = eps.min(2f64.powi(eps.dtype().format().least_exponent));
    (mean_square + (eps * squares.scale * squares.scale).max(least)).rsqrt()
}

pub(crate) fn rms_norm<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    Folding::map_rows(call, |rows, x| {
        let (eps, ordinary_eps) = eps(call, x)?;
        let [scale, root] = rms_factors(rows, x, eps, ordinary_eps);
        Ok(x * rows.spread(scale) * rows.spread(root))
    })
}

/// The two factors that normalise each row. Their product may be subnormal.
pub(super) fn rms_factors<'t>(
    rows: &Folding<'t>,
    x: Expr<'t>,
    eps: Expr<'t>,
    ordinary_eps: bool,
) -> [Expr<'t>; 2] {
    let squares = scales(x, ordinary_eps).sum(rows, x, Some(eps));
    [squares.scale, reciprocal_root(squares.sum / rows.count().cast(x.dtype()), eps, &squares)]
}

pub(crate) fn layer_norm<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    Folding::map_rows(call, |rows, x| {
        let (eps, ordinary_eps) = eps(call, x)?;
        Ok(rows.deferred(RowFunction::LayerNorm { ordinary_eps }, &[eps]))
    })
}

/// A layer norm, and the factor that it gives the deviations.
///
/// A mean is off by some ULPs of the data, which may be all of the spread. So both forms take the data's offsets
/// from a value near the mean, and then subtract the mean of those. They work on halves, whose differences cannot overflow.
pub(super) fn expand<'t>(
    rows: &Folding<'t>,
    x: Expr<'t>,
    eps: Expr<'t>,
    ordinary_eps: bool,
    form: Form,
) -> [Expr<'t>; 2] {
    let (scales, count, eps) = (scales(x, ordinary_eps), rows.count().cast(x.dtype()), eps * 0.25);
    let (offset, correction, variance, squares);
    if let Some(first) = rows.first(x).filter(|_| form == Form::OneFold) {
        offset = x.fma(x.like(0.5), first * -0.5);
        let state = rows.fold(&monoids::moments(x, scales), &monoids::moments_of(offset, scales));
        squares = Squares::best(&state[2..], Some(eps));
        (correction, variance) = (state[1] * squares.scale, squares.sum / count);
    } else {
        // The sum is shrunk so as not to overflow.
        let shrink = x.terms.number(0.5 / rows.len().next_power_of_two() as f64);
        offset = x.fma(x.like(0.5), rows.spread(-(rows.sum(x * shrink) / (count * (shrink * 2)))));
        (squares, [correction, variance]) = squares::corrected(rows, offset, scales, Some(eps));
    }
    let deviations = offset.fma(rows.spread(squares.scale), rows.spread(-correction));
    let root = reciprocal_root(variance, eps, &squares);
    [deviations * rows.spread(root), rows.spread(root * 0.5 * squares.scale).broadcast(&x.shape())]
}
