//! The digamma function, which neither CUDA nor the C library has.

use std::f64::consts::PI;

use super::{Call, Tensor};
use crate::term::Expr;
use crate::{DType, Op, Result};

/// The positive zero of digamma, as a sum of two numbers.
const ROOT: [f64; 2] = [1.461_632_144_968_362_2, 9.549_995_429_965_697e-17];

/// `B(2k) / 2k` for the Bernoulli numbers: the coefficients of the asymptotic series, in powers of `1 / z²`.
const SERIES: [f64; 8] = [
    1.0 / 12.0,
    -1.0 / 120.0,
    1.0 / 252.0,
    -1.0 / 240.0,
    1.0 / 132.0,
    -691.0 / 32760.0,
    1.0 / 12.0,
    -3617.0 / 8160.0,
];

pub(crate) fn digamma<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let x = call.met::<1>()?[0].floating();
    Ok(x.with(digamma_of(x.x)))
}

/// Digamma of a float. A negative argument is reflected, and at a pole the result is PyTorch's.
pub(crate) fn digamma_of(x: Expr<'_>) -> Expr<'_> {
    let (is_negative, fraction) = (x.lt(0), x - x.round());
    let unreflected = of_positive(is_negative.select(x.like(1) - x, x));
    let reflected = unreflected - x.like(PI) / (fraction * PI).apply(Op::Tan, &[]);
    is_negative.select(fraction.eq(0).select(f64::NAN, reflected), unreflected)
}

/// The recurrence moves `x` up to where the series converges. Each of its terms is taken as a difference from the
/// same term at the root. All those have the sign of `x - root`, so nothing cancels, even beside the root.
fn of_positive(x: Expr<'_>) -> Expr<'_> {
    let is_double = x.dtype() == DType::F64 || x.host().is_some();
    let (shift, terms, root) = if is_double { (9, 8, ROOT[0]) } else { (4, 4, DType::F32.round(ROOT[0])) };
    let distance = x - root - (ROOT[0] - root + ROOT[1]);
    let (inverse, root_inverse) = (x.like(1) / (x + shift), 1.0 / (ROOT[0] + f64::from(shift)));
    // Horner's rule at the root gives the coefficients of the series' divided difference.
    let (mut at_root, mut slope) = (SERIES[terms - 1], x.like(SERIES[terms - 1]));
    for coefficient in SERIES[..terms - 1].iter().rev() {
        at_root = at_root * root_inverse * root_inverse + coefficient;
        slope = slope * (inverse * inverse) + at_root;
    }
    let series = distance * inverse * root_inverse * ((inverse + root_inverse) * slope + 0.5);
    let step = |k: i32| distance * (1.0 / (ROOT[0] + f64::from(k))) / if k == 0 { x } else { x + k };
    let steps = (0..shift).rev().fold(series, |sum, k| sum + step(k));
    x.eq(f64::INFINITY).select(x, (distance * root_inverse).log1p() + steps)
}
