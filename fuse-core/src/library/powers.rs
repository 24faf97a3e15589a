//! Small literal powers as products. `pow(x, 2)` is how a square is written, and the general function takes some
//! seventy instructions.

use crate::term::{Expr, Primitive};
use crate::{DType, Scalar};

/// `pow(x, exponent)` for a float `x`, if the exponent is a multiple of a half and the product is as accurate as `pow`.
pub(super) fn as_product<'t>(x: Expr<'t>, exponent: Expr<'t>) -> Option<Expr<'t>> {
    let is_float_array = x.dtype().is_float() && !x.is_weak();
    let Primitive::Constant(constant) = is_float_array.then(|| exponent.convert(x.dtype()))?.primitive()
    else {
        return None;
    };
    let Scalar::Float(power) = constant.value() else { return None };
    let (whole, has_half, inverts) = (power.abs().floor(), power.fract() != 0.0, power < 0.0);
    // Each rounding adds at most one ULP, and that of a reciprocal counts for every factor.
    let roundings = match (has_half, inverts) {
        (false, false) => whole - 1.0,
        (false, true) => 2.0 * whole - 1.0,
        (true, false) => whole + 1.0,
        (true, true) => (2.0 * whole + 1.0).max(2.0),
    };
    let bound = documented_ulps(x.dtype());
    if power == 0.0 || (2.0 * power).fract() != 0.0 || roundings > bound || exponent.rank() > 0 {
        return None;
    }
    // A root of `-INF` is NaN, but its power is that of `INF`.
    let x = if has_half { x.eq(f64::NEG_INFINITY).select(x.like(f64::INFINITY), x) } else { x };
    // The reciprocal comes first, since the product may overflow where the result is only subnormal.
    let product = whole_power(if inverts { x.like(1) / x } else { x }, whole as u32);
    Some(match (has_half, inverts) {
        (false, _) => product,
        (true, false) => (product * x.sqrt()).abs(),
        (true, true) => (product / x.sqrt()).abs(),
    })
}

fn documented_ulps(dtype: DType) -> f64 {
    if dtype == DType::F64 { 2.0 } else { 4.0 }
}

fn whole_power(x: Expr<'_>, power: u32) -> Expr<'_> {
    match power {
        0 => x.like(1),
        1 => x,
        _ => whole_power(x, power / 2) * whole_power(x, power - power / 2),
    }
}
