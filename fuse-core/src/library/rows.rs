//! Functions that scale each element by something folded from its row.

use super::folding::Folding;
use super::monoids::{self, End};
use super::squares::{Scales, Squares};
use crate::Result;
use crate::check::{Call, Tensor};
use crate::plan::{LONGEST_BLOCK_ROW, LONGEST_HELD_COLUMN, LONGEST_HELD_ROW};
use crate::term::Expr;

fn row_function<'t>(
    call: &Call<'t>,
    body: impl FnOnce(&Folding<'t>, Expr<'t>) -> Result<Expr<'t>>,
) -> Result<Tensor<'t>> {
    let x = call.array("x")?.floating();
    Ok(x.with(body(&Folding::of_rows(call, x)?, x.x)?))
}

/// Past `longest_held`, each fold would be a pass over memory, so a GPU finds the peak and the sum with one costlier fold.
fn suits_one_fold(rows: &Folding<'_>, x: Expr<'_>, longest_held: usize) -> bool {
    x.terms.many_threads && rows.len() > if rows.are_columns() { LONGEST_HELD_COLUMN } else { longest_held }
}

/// `x` less its row's peak, and the sum of the exponentials of that over all the row but one peak.
fn in_one_fold<'t>(rows: &Folding<'t>, x: Expr<'t>) -> (Expr<'t>, Expr<'t>) {
    let state = rows.fold(&monoids::scaled_exponentials(x), &[x, x.like(0)]);
    // As with two folds, an infinite peak makes the whole row NaN.
    (x - state[0], state[0].fma(x.like(0), state[1]))
}

fn below_peak<'t>(rows: &Folding<'t>, x: Expr<'t>) -> Expr<'t> {
    x - rows.fold(&monoids::extreme(x, End::Greatest), &[x])[0]
}

pub(crate) fn softmax<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    row_function(call, |rows, x| {
        let (shifted, total) = if suits_one_fold(rows, x, LONGEST_HELD_ROW) {
            let (shifted, rest) = in_one_fold(rows, x);
            (shifted, rest + 1)
        } else {
            let shifted = below_peak(rows, x);
            (shifted, rows.sum(shifted.exp()))
        };
        Ok(shifted.exp() * (x.like(1) / total))
    })
}

pub(crate) fn log_softmax<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    row_function(call, |rows, x| {
        // It mostly goes on to a loss, which is another stage.
        let (shifted, rest) = if suits_one_fold(rows, x, LONGEST_BLOCK_ROW) {
            in_one_fold(rows, x)
        } else {
            let shifted = below_peak(rows, x);
            let is_peak = shifted.eq(0);
            (shifted, rows.sum(is_peak.select(0, shifted.exp())) + (rows.sum(is_peak.cast(x.dtype())) - 1))
        };
        // The peak's own term is 1, which would round a small rest away.
        Ok(shifted - rest.log1p())
    })
}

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
    row_function(call, |rows, x| {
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
    row_function(call, |rows, x| {
        let (eps, scales) = eps(call, x)?;
        let squares = scales.sum(rows, x, Some(eps));
        let mean_square = squares.sum / rows.count().cast(x.dtype());
        Ok(x * squares.scale * (mean_square + scaled_eps(eps, &squares)).rsqrt())
    })
}
