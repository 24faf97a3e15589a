//! The row functions that divide by a root mean square.

use super::folding::Folding;
use super::squares::{Scales, Squares};
use super::{Call, Tensor};
use crate::Result;
use crate::term::Expr;

/// The option `eps`, and the scales at which the squares of data like `x` are summed beside it.
fn eps<'t>(call: &Call<'t>, x: Expr<'t>) -> Result<(Expr<'t>, Scales)> {
    let eps = match call.get("eps").given() {
        Some(eps) => eps.single()?.numeric()?.x,
        None => call.terms.literal(1e-5),
    };
    // Squares that underflow are lost beside an ordinary `eps` anyway.
    let is_ordinary = eps.host().is_some() && eps.lt(1e-30).is_never();
    let scales = match Scales::for_data(x) {
        Scales::DownAndUp if is_ordinary => Scales::Down,
        scales => scales,
    };
    Ok((eps.convert(x.dtype()), scales))
}

/// `eps` at the scale of `squares`. It stays positive, so that a row with no spread gives zeros.
fn scaled_eps<'t>(eps: Expr<'t>, squares: &Squares<'t>) -> Expr<'t> {
    (eps * squares.scale * squares.scale).max(eps.min(2f64.powi(eps.dtype().format().least_exponent)))
}

/// The corrected two-pass algorithm (Chan, Golub and LeVeque, 1983). The first mean is off by some ULPs of the
/// data, which may be all of the spread, so the second pass also finds the mean of what is left.
pub(crate) fn layer_norm<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    Folding::map_rows(call, |rows, x| {
        let (eps, scales) = eps(call, x)?;
        let count = rows.count().cast(x.dtype());
        // Neither the shrunken sum nor the differences of halves can overflow.
        let shrink = call.terms.number(0.5 / rows.len().next_power_of_two() as f64);
        let half_mean = rows.sum(x * shrink) / (count * (shrink * 2));
        let (offset, eps) = (x.fma(x.like(0.5), -half_mean), eps * 0.25);
        let (residue, squares) = (rows.sum(offset), scales.sum(rows, offset, Some(eps)));
        // Where this sum overflows, the spread dwarfs the correction.
        let correction = residue.abs().lt(f64::INFINITY).select(residue, 0) * squares.scale / count;
        let variance = (squares.sum / count - correction * correction).max(0);
        Ok(offset.fma(squares.scale, -correction) * (variance + scaled_eps(eps, &squares)).rsqrt())
    })
}

pub(crate) fn rms_norm<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    Folding::map_rows(call, |rows, x| {
        let (eps, scales) = eps(call, x)?;
        let squares = scales.sum(rows, x, Some(eps));
        let mean_square = squares.sum / rows.count().cast(x.dtype());
        Ok(x * squares.scale * (mean_square + scaled_eps(eps, &squares)).rsqrt())
    })
}
