//! The meaning of each elementwise function on single elements.
//!
//! The approximate ones are measured against pxfm, whose `f64` results are correctly rounded or very
//! nearly.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use gpu_fuse_core::DType;

use super::cell::Cell::{self, Between, Fault, Float, Int, Unknown};
use super::cell::{over_samples, spoiled, wrap};
use crate::floats::Format;

pub type Meaning = Box<dyn Fn(&[Cell]) -> Cell>;
type AtPoint = Box<dyn Fn(&[f64]) -> Cell>;
type Real = fn(&[f64]) -> f64;

/// Approximate functions, and their greatest error in ULPs of `f32` and of `f64`.
pub const ULP_BOUNDS: &[(&str, u8, u8)] = &[
    ("cbrt", 1, 1),
    ("rsqrt", 2, 2),
    ("exp exp2", 2, 1),
    ("expm1 log log2 log10 log1p", 2, 2),
    ("sin cos acos atan", 2, 2),
    ("asin atan2", 3, 2),
    ("tan", 4, 3),
    ("sinh cosh", 3, 3),
    ("tanh", 3, 4),
    ("asinh atanh", 3, 3),
    ("acosh", 4, 3),
    ("erf", 2, 2),
    ("erfc", 5, 6),
    ("erfinv", 4, 5),
    ("lgamma", 6, 5),
    ("digamma", 8, 8),
    ("hypot", 3, 2),
    ("pow", 4, 2),
    ("sigmoid softplus logaddexp", 4, 4),
    ("silu", 5, 5),
    ("gelu", 8, 8),
];

pub fn ulp_bound(name: &str, dtype: DType) -> Option<f64> {
    let &(_, single, double) =
        ULP_BOUNDS.iter().find(|(names, ..)| names.split(' ').any(|own| own == name))?;
    Some(if dtype == DType::F64 { double } else { single }.into())
}

/// The true value of an approximate function.
pub fn reference(name: &str) -> Option<Real> {
    use pxfm::*;
    Some(match name {
        "rsqrt" => |x| f_rsqrt(x[0]),
        "cbrt" => |x| f_cbrt(x[0]),
        "exp" => |x| f_exp(x[0]),
        "exp2" => |x| f_exp2(x[0]),
        "expm1" => |x| f_expm1(x[0]),
        "log" => |x| f_log(x[0]),
        "log2" => |x| f_log2(x[0]),
        "log10" => |x| f_log10(x[0]),
        "log1p" => |x| f_log1p(x[0]),
        "sin" => |x| f_sin(x[0]),
        "cos" => |x| f_cos(x[0]),
        "tan" => |x| f_tan(x[0]),
        "asin" => |x| f_asin(x[0]),
        "acos" => |x| f_acos(x[0]),
        "atan" => |x| f_atan(x[0]),
        "atan2" => |x| f_atan2(x[0], x[1]),
        "sinh" => |x| f_sinh(x[0]),
        "cosh" => |x| f_cosh(x[0]),
        "tanh" => |x| f_tanh(x[0]),
        "erf" => |x| f_erf(x[0]),
        "erfc" => |x| f_erfc(x[0]),
        "asinh" => |x| f_asinh(x[0]),
        "acosh" => |x| f_acosh(x[0]),
        "atanh" => |x| f_atanh(x[0]),
        "erfinv" => |x| f_erfinv(x[0]),
        "lgamma" => |x| f_lgamma(x[0]),
        "digamma" => |x| match x[0] {
            0.0 => -1.0 / x[0],
            pole if pole < 0.0 && pole.floor() == pole => f64::NAN,
            x => f_digamma(x),
        },
        "hypot" => |x| f_hypot(x[0], x[1]),
        "pow" => |x| f_pow(x[0], x[1]),
        "sigmoid" => |x| f_logistic(x[0]),
        "silu" => |x| x[0] * f_logistic(x[0]),
        "softplus" => |x| greater(x[0], 0.0) + f_log1p(f_exp(-x[0].abs())),
        "logaddexp" => {
            |x| greater(x[0], x[1]) + f_log1p(if x[0] == x[1] { 1.0 } else { f_exp(-(x[0] - x[1]).abs()) })
        }
        "gelu" => |x| {
            // The rounding of the argument is undone to first order, because erfc magnifies it.
            let z = -x[0] * FRAC_1_SQRT_2;
            let rest = (-x[0]).mul_add(FRAC_1_SQRT_2, -z) + x[0] * 4.833646656726457e-17;
            let correction = if z.abs() < 30.0 { rest * FRAC_2_SQRT_PI * f_exp(-z * z) } else { 0.0 };
            0.5 * x[0] * (f_erfc(z) - correction)
        },
        _ => return None,
    })
}

/// The size of the unit in which the error of `name` at `x` is counted: one ULP, but for the
/// functions whose notes in docs/promises.md say why not.
pub fn error_unit(name: &str) -> fn(Format, &[f64], f64) -> f64 {
    match name {
        "logaddexp" => |format, _, value| format.ulp(value.abs().max(0.5)),
        "silu" => |format, x, value| format.ulp(value).max(format.ulp(0.0) * x[0].abs()),
        "gelu" => |format, x, value| {
            let negative = x[0].clamp(-40.0, 0.0);
            (format.ulp(value) * (1.0 + negative * negative / 4.0)).max(format.ulp(0.0) * -negative)
        },
        "lgamma" => |format, x, value| reflected_unit(format, x[0], value, pxfm::f_lgamma),
        "digamma" => |format, x, value| reflected_unit(format, x[0], value, pxfm::f_digamma),
        _ => |format, _, value| format.ulp(value),
    }
}

/// At a negative `x`, the function `f` is a difference from its value at `1 - x`, which may cancel.
fn reflected_unit(format: Format, x: f64, value: f64, f: fn(f64) -> f64) -> f64 {
    format.ulp(if x < 0.0 { value.abs().max(f(1.0 - x)).max(1.0) } else { value })
}

/// IEEE 754's `maximum`.
fn greater(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { std::cmp::max_by(a, b, f64::total_cmp) }
}

fn lesser(a: f64, b: f64) -> f64 {
    -greater(-a, -b)
}

/// NumPy's `divmod` of floats, rounding with `round` after each operation.
fn floored(a: f64, b: f64, round: impl Fn(f64) -> f64) -> (f64, f64) {
    let rest = a % b;
    if b == 0.0 {
        return (a / b, rest);
    }
    let quotient = round(round(a - rest) / b);
    let (quotient, rest) = match rest {
        0.0 => (quotient, 0f64.copysign(b)),
        _ if (b < 0.0) != (rest < 0.0) => (round(quotient - 1.0), rest + b),
        _ => (quotient, rest),
    };
    let whole = if quotient - quotient.floor() > 0.5 { quotient.ceil() } else { quotient.floor() };
    (if quotient == 0.0 { 0f64.copysign(a / b) } else { whole }, rest)
}

/// A function whose result is its exact value, rounded once.
///
/// For `f32` operands, rounding the `f64` result of `+ - * /` or `sqrt` again gives just that.
fn exact(name: &str, dtype: DType) -> Option<Real> {
    let single = dtype == DType::F32;
    Some(match name {
        "+" => |x| x[0] + x[1],
        "-" => |x| x[0] - x[1],
        "*" => |x| x[0] * x[1],
        "/" | "divide" => |x| x[0] / x[1],
        "%" => |x| x[0] % x[1],
        "neg" => |x| -x[0],
        "abs" => |x| x[0].abs(),
        "sqrt" => |x| x[0].sqrt(),
        "fma" if single => |x| (x[0] as f32).mul_add(x[1] as f32, x[2] as f32).into(),
        "fma" => |x| x[0].mul_add(x[1], x[2]),
        "minimum" => |x| lesser(x[0], x[1]),
        "maximum" => |x| greater(x[0], x[1]),
        "fmin" => |x| if x[0].is_nan() || x[1].is_nan() { x[0].min(x[1]) } else { lesser(x[0], x[1]) },
        "fmax" => |x| if x[0].is_nan() || x[1].is_nan() { x[0].max(x[1]) } else { greater(x[0], x[1]) },
        "clamp" => |x| lesser(greater(x[0], x[1]), x[2]),
        "relu" => |x| greater(x[0], 0.0),
        "sign" => |x| if x[0] == 0.0 { 0.0 } else { x[0].signum() },
        "copysign" => |x| x[0].copysign(x[1]),
        "floor" => |x| x[0].floor(),
        "ceil" => |x| x[0].ceil(),
        "trunc" => |x| x[0].trunc(),
        "round" => |x| x[0].round_ties_even(),
        "floor_divide" if single => |x| floored(x[0], x[1], |y| y as f32 as f64).0,
        "floor_divide" => |x| floored(x[0], x[1], |y| y).0,
        "remainder" => |x| floored(x[0], x[1], |y| y).1,
        _ => return None,
    })
}

/// A function that gives `bool`, as a test of the order of two operands or of the class of one.
pub fn predicate(name: &str) -> Option<fn(&[f64]) -> bool> {
    Some(match name {
        "==" => |x| x[0] == x[1],
        "!=" => |x| x[0] != x[1],
        "<" => |x| x[0] < x[1],
        "<=" => |x| x[0] <= x[1],
        ">" => |x| x[0] > x[1],
        ">=" => |x| x[0] >= x[1],
        "isnan" => |x| x[0].is_nan(),
        "isinf" => |x| x[0].is_infinite(),
        "isfinite" => |x| x[0].is_finite(),
        _ => return None,
    })
}

/// The meaning of `name` for operands of `dtype`, which is `f32` or `f64`.
pub fn on_floats(name: &str, dtype: DType) -> Option<Meaning> {
    let format = Format::of(dtype);
    let at_point: AtPoint = if let Some(test) = predicate(name) {
        Box::new(move |x| test(x).into())
    } else if let Some(f) = exact(name, dtype) {
        Box::new(move |x| Float(format.round(f(x))))
    } else {
        let (f, unit) = (reference(name)?, error_unit(name));
        let bound =
            ulp_bound(name, dtype).unwrap_or_else(|| panic!("`ULP_BOUNDS` has no bound for `{name}`"));
        Box::new(move |x| match f(x) {
            // Such a zero is exact, or far below the least subnormal.
            zero @ 0.0 if dtype == DType::F32 && unit(format, x, zero) == format.ulp(0.0) => Float(zero),
            value => Cell::near(value, bound * unit(format, x, value), dtype),
        })
    };
    let vague = |cell: &Cell| matches!(cell, Between(..));
    // Sampling the ends of an interval is right only for a monotone function. These are the others.
    let exception: fn(&[Cell], &AtPoint, DType) -> Option<Cell> = match name {
        "%" | "remainder" | "floor_divide" | "lgamma" | "digamma" => |_, _, _| Some(Unknown),
        "pow" => |x, _, _| (matches!(x[1], Between(..)) && x[0].ends()?.0 <= 0.0).then_some(Unknown),
        "==" | "!=" => {
            |x, _, _| x[0].ends().zip(x[1].ends()).filter(|(a, b)| a.0 <= b.1 && b.0 <= a.1).map(|_| Unknown)
        }
        "tan" => |x, _, _| x[0].ends().filter(|(a, b)| !(b - a < 1.0 && a.tan() <= b.tan())).map(|_| Unknown),
        "sin" | "cos" | "silu" | "gelu" => |x, f, dtype| {
            // None of them is anywhere steeper than 1.2.
            let spread = |(middle, radius): (f64, f64)| {
                let (low, high) = f(&[middle]).ends()?;
                Some(Cell::between(low - 1.2 * radius, high + 1.2 * radius).cast(dtype).loosened(2.0, dtype))
            };
            Some(x[0].ball().and_then(spread).unwrap_or(Unknown))
        },
        _ => |_, _, _| None,
    };
    let takes_sign = name == "copysign";
    Some(Box::new(move |cells| {
        let special = match spoiled(cells) {
            None if takes_sign && cells[1].is_nan() => Some(Unknown),
            None if cells.iter().any(vague) => exception(cells, &at_point, dtype),
            spoiled => spoiled,
        };
        special.unwrap_or_else(|| over_samples(cells, &at_point))
    }))
}

/// The meaning of `name` for integers or `bool`. Scalars, whose `dtype` is `None`, do not wrap.
pub fn on_integers(name: &str, dtype: Option<DType>) -> Option<Meaning> {
    fn floor_divide(a: i128, b: i128) -> Option<i128> {
        if b < 0 { (-a).checked_div_euclid(-b) } else { a.checked_div_euclid(b) }
    }
    fn power(base: i128, exponent: i128) -> i128 {
        let half = if exponent > 1 { power(base.wrapping_mul(base), exponent / 2) } else { 1 };
        if exponent % 2 == 1 { half.wrapping_mul(base) } else { half }
    }
    // The last operand is the width in bits.
    let f: fn(&[i128; 4]) -> Option<i128> = match name {
        "+" => |x| Some(x[0].wrapping_add(x[1])),
        "-" => |x| Some(x[0].wrapping_sub(x[1])),
        "*" => |x| Some(x[0].wrapping_mul(x[1])),
        "/" => |x| x[0].checked_div(x[1]),
        "%" => |x| x[0].checked_rem(x[1]),
        "floor_divide" => |x| floor_divide(x[0], x[1]),
        "remainder" => |x| Some(x[0] - floor_divide(x[0], x[1])? * x[1]),
        "pow" => |x| (x[1] >= 0).then(|| power(x[0], x[1])),
        "neg" => |x| Some(-x[0]),
        "abs" => |x| Some(x[0].abs()),
        "sign" => |x| Some(x[0].signum()),
        "!" => |x| Some(!x[0]),
        "count_ones" => |x| Some((0..x[3]).filter(|bit| x[0] >> bit & 1 == 1).count() as i128),
        "leading_zeros" => |x| Some((0..x[3]).rev().take_while(|bit| x[0] >> bit & 1 == 0).count() as i128),
        "&" => |x| Some(x[0] & x[1]),
        "|" => |x| Some(x[0] | x[1]),
        "^" => |x| Some(x[0] ^ x[1]),
        "<<" => |x| Some(x[0] << x[1].rem_euclid(x[3])),
        ">>" => |x| Some(x[0] >> x[1].rem_euclid(x[3])),
        "minimum" | "fmin" => |x| Some(x[0].min(x[1])),
        "maximum" | "fmax" => |x| Some(x[0].max(x[1])),
        "clamp" => |x| Some(x[0].max(x[1]).min(x[2])),
        "relu" => |x| Some(x[0].max(0)),
        "floor" | "ceil" | "trunc" | "round" => |x| Some(x[0]),
        "==" => |x| Some((x[0] == x[1]).into()),
        "!=" => |x| Some((x[0] != x[1]).into()),
        "<" => |x| Some((x[0] < x[1]).into()),
        "<=" => |x| Some((x[0] <= x[1]).into()),
        ">" => |x| Some((x[0] > x[1]).into()),
        ">=" => |x| Some((x[0] >= x[1]).into()),
        _ => return None,
    };
    Some(Box::new(move |cells| {
        let mut operands = [0, 0, 0, dtype.map_or(128, |dtype| 8 * dtype.size() as i128)];
        for (operand, cell) in operands.iter_mut().zip(cells) {
            let Int(value) = cell else { return spoiled(cells).expect("the operands are integers") };
            *operand = *value;
        }
        f(&operands).map_or(Fault, |value| Int(dtype.map_or(value, |dtype| wrap(value, dtype))))
    }))
}
