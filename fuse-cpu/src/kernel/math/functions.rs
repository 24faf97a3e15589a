//! Transcendental functions with no branches and no tables, so that loops over them vectorise.
//!
//! Each reduces its argument to a small range and sums a Taylor series there. The trigonometric and
//! hyperbolic ones, `cbrt`, `pow` and `hypot` give NaN for the rare arguments that they cannot do.

use gpu_fuse_core::number::invert_erf;

use super::precision::Precision;

/// The coefficients of a series: `$term` for each `$k` from 0, as many as `f32` or `f64` needs.
macro_rules! series {
    ($single:literal or $double:literal, |$k:ident| $term:expr) => {{
        const TERMS: [f64; $double] = {
            let (mut terms, mut $k) = ([0.0; $double], 0);
            while $k < $double {
                terms[$k] = $term;
                $k += 1;
            }
            terms
        };
        &TERMS[..if size_of::<T>() == 4 { $single } else { $double }]
    }};
}

const fn factorial(n: usize) -> f64 {
    if n == 0 { 1.0 } else { n as f64 * factorial(n - 1) }
}

/// -1 for an even `k`, and 1 for an odd one.
const fn alternate(k: usize) -> f64 {
    if k.is_multiple_of(2) { -1.0 } else { 1.0 }
}

#[inline(always)]
fn polynomial<T: Precision>(x: T, coefficients: &[f64]) -> T {
    let mut k = coefficients.len() - 1;
    let mut sum = T::of(coefficients[k]);
    while k > 0 {
        k -= 1;
        sum = sum.mul_add(x, T::of(coefficients[k]));
    }
    sum
}

#[inline(always)]
fn pick<T>(condition: bool, yes: T, no: T) -> T {
    if condition { yes } else { no }
}

/// NaN stays NaN.
#[inline(always)]
fn clamp<T: Precision>(x: T, low: T, high: T) -> T {
    let x = pick(x < low, low, x);
    pick(x > high, high, x)
}

/// `k + ROUNDER` and `r`, such that `x = k * ln(2) + r` with a small `r`.
#[inline(always)]
fn by_ln_2<T: Precision>(x: T) -> (T, T) {
    let x = clamp(x, -T::EXP_LIMIT, T::EXP_LIMIT);
    let rounded = x.mul_add(T::LOG2_E(), T::ROUNDER);
    let k = rounded - T::ROUNDER;
    (rounded, k.mul_add(-T::LN_2_REST, k.mul_add(-T::LN_2(), x)))
}

/// `(exp(r) - 1 - r) / r²`.
#[inline(always)]
fn exp_tail<T: Precision>(r: T) -> T {
    polynomial(r, series!(6 or 12, |k| 1.0 / factorial(k + 2)))
}

#[inline(always)]
fn exp_small<T: Precision>(r: T) -> T {
    exp_tail(r).mul_add(r, T::one()).mul_add(r, T::one())
}

#[inline(always)]
pub fn exp<T: Precision>(x: T) -> T {
    let (rounded, r) = by_ln_2(x);
    exp_small(r).scale(rounded)
}

#[inline(always)]
pub fn exp2<T: Precision>(x: T) -> T {
    let x = clamp(x, -T::EXP_LIMIT, T::EXP_LIMIT);
    let rounded = x + T::ROUNDER;
    exp_small((x - (rounded - T::ROUNDER)) * T::LN_2()).scale(rounded)
}

#[inline(always)]
pub fn expm1<T: Precision>(x: T) -> T {
    let (rounded, r) = by_ln_2(clamp(x, T::of(-40.0), T::infinity()));
    let one_scaled_back = T::one().scale(T::ROUNDER - (rounded - T::ROUNDER));
    (T::one() - one_scaled_back + exp_tail(r).mul_add(r * r, r)).scale(rounded).copysign(x)
}

#[inline(always)]
pub fn tanh<T: Precision>(x: T) -> T {
    let grown = expm1(clamp(x.abs() + x.abs(), T::zero(), T::of(40.0)));
    (grown / (grown + T::of(2.0))).copysign(x)
}

#[inline(always)]
pub fn sinh<T: Precision>(x: T) -> T {
    let grown = expm1(x.abs());
    ((grown + grown / (grown + T::one())) * T::of(0.5)).copysign(x)
}

#[inline(always)]
pub fn cosh<T: Precision>(x: T) -> T {
    let grown = exp(x.abs());
    pick(grown < T::infinity(), (grown + grown.recip()) * T::of(0.5), T::nan())
}

/// `k` and `f`, such that a positive finite `x` is `(1 + f) * 2^k` with a small `f`.
#[inline(always)]
fn by_powers_of_two<T: Precision>(x: T) -> (T, T) {
    let subnormal = x < T::min_positive_value();
    let (k, m) = pick(subnormal, x * T::of(2f64.powi(60)), x).split();
    (pick(subnormal, k - T::of(60.0), k), m - T::one())
}

/// `(log(1 + f) - 2 * s) / s`, where `s` is `f / (2 + f)`.
#[inline(always)]
fn log_tail<T: Precision>(s: T) -> T {
    s * s * polynomial(s * s, series!(5 or 11, |k| 2.0 / (2 * k + 3) as f64))
}

/// `k` and `log(x / 2^k)`.
#[inline(always)]
fn log_parts<T: Precision>(x: T) -> (T, T) {
    let (k, f) = by_powers_of_two(x);
    let s = f / (f + T::of(2.0));
    (k, s.mul_add(log_tail(s) - f, f))
}

/// `usual` for a positive finite `x`, and otherwise what a logarithm is.
#[inline(always)]
fn log_edges<T: Precision>(x: T, usual: T) -> T {
    let positive = pick(x < T::infinity(), usual, x);
    pick(x > T::zero(), positive, pick(x == T::zero(), T::neg_infinity(), T::nan()))
}

#[inline(always)]
fn log_plus<T: Precision>(x: T, correction: T) -> T {
    let (k, rest) = log_parts(x);
    log_edges(x, k.mul_add(T::LN_2(), rest + k.mul_add(T::LN_2_REST, correction)))
}

#[inline(always)]
pub fn log<T: Precision>(x: T) -> T {
    log_plus(x, T::neg_zero())
}

#[inline(always)]
pub fn log2<T: Precision>(x: T) -> T {
    let (k, rest) = log_parts(x);
    log_edges(x, rest.mul_add(T::LOG2_E(), k))
}

#[inline(always)]
pub fn log1p<T: Precision>(x: T) -> T {
    let sum = T::one() + x;
    log_plus(sum, (x - (sum - T::one())) / sum).copysign(x)
}

#[inline(always)]
pub fn asinh<T: Precision>(x: T) -> T {
    log1p(x.abs() + x * x / (T::one() + x.mul_add(x, T::one()).sqrt())).copysign(x)
}

#[inline(always)]
pub fn acosh<T: Precision>(x: T) -> T {
    let excess = x - T::one();
    let square = excess.mul_add(excess, excess + excess);
    pick((excess >= T::zero()) & (square < T::infinity()), log1p(excess + square.sqrt()), T::nan())
}

#[inline(always)]
pub fn atanh<T: Precision>(x: T) -> T {
    (log1p((x.abs() + x.abs()) / (T::one() - x.abs())) * T::of(0.5)).copysign(x)
}

/// A sum, and what rounding took from it. `large` is zero or the larger.
#[inline(always)]
fn exact_sum<T: Precision>(large: T, small: T) -> (T, T) {
    let sum = large + small;
    (sum, small - (sum - large))
}

/// The logarithm of a positive finite number, with about six more bits in a second part.
#[inline(always)]
fn long_log<T: Precision>(x: T) -> (T, T) {
    let (k, f) = by_powers_of_two(x);
    let (divisor, divisor_rest) = exact_sum(T::of(2.0), f);
    let inverse = divisor.recip();
    let s = f * inverse;
    let s_rest = (-s).mul_add(divisor_rest, (-s).mul_add(divisor, f)) * inverse;
    let whole = k * T::LN_2();
    let whole_rest = k.mul_add(T::LN_2_REST, k.mul_add(T::LN_2(), -whole));
    let (sum, sum_rest) = exact_sum(whole, s + s);
    let rest = (s_rest + s_rest).mul_add(s.mul_add(s, T::one()), whole_rest + sum_rest);
    exact_sum(sum, s.mul_add(log_tail(s), rest))
}

#[inline(always)]
pub fn log10<T: Precision>(x: T) -> T {
    // The extra bits make powers of ten exact.
    let (log, rest) = long_log(x);
    log_edges(x, log.mul_add(T::LOG10_E(), log.mul_add(T::LOG10_E_REST, rest * T::LOG10_E())))
}

#[inline(always)]
pub fn pow<T: Precision>(x: T, y: T) -> T {
    let (log, log_rest) = long_log(x.abs());
    let product = y * log_edges(x.abs(), log);
    let (rounded, r) = by_ln_2(product);
    let rest = y.mul_add(log_rest, y.mul_add(log, -product));
    let magnitude = exp_small(pick(product.abs() < T::EXP_LIMIT, r + rest, r)).scale(rounded);
    let half = y * T::of(0.5);
    let signed = pick(half.floor() == half, magnitude, magnitude.copysign(x));
    // A larger exponent would magnify the logarithm's error.
    let known = (y.abs() <= T::of(64.0)) & ((T::one().copysign(x) > T::zero()) | (y.floor() == y));
    pick(known, signed, T::nan())
}

/// An estimate by way of the logarithm, and one step of Newton's method on an exact residual.
#[inline(always)]
pub fn cbrt<T: Precision>(x: T) -> T {
    let root = exp2(log2(x.abs()) * T::of(1.0 / 3.0)).copysign(x);
    let square = root * root;
    let residual = root.mul_add(root, -square).mul_add(root, square.mul_add(root, -x));
    // The residual of a tiny argument would underflow.
    let tiny = x.abs() < T::min_positive_value() * T::of(2f64.powi(60));
    pick(tiny, pick(x == T::zero(), x, T::nan()), root - residual / (square * T::of(3.0)))
}

#[inline(always)]
pub fn hypot<T: Precision>(a: T, b: T) -> T {
    let square = a.mul_add(a, b * b);
    let large_enough = (square > T::min_positive_value() / T::epsilon()) | (a.abs() + b.abs() == T::zero());
    pick(large_enough & (square < T::infinity()), square.sqrt(), T::nan())
}

/// `k + ROUNDER`, and the sine and cosine of `r`, such that `|x| = k * π/2 + r` with a small `r`.
#[inline(always)]
fn by_quarter_turns<T: Precision>(x: T) -> (T, T, T) {
    let x = pick(x.abs() < T::epsilon().recip().sqrt() * T::of(32.0), x.abs(), T::nan());
    let rounded = x.mul_add(T::FRAC_2_PI(), T::ROUNDER);
    let (k, [second, third]) = (T::ROUNDER - rounded, T::FRAC_PI_2_REST);
    let r = k.mul_add(third, k.mul_add(second, k.mul_add(T::FRAC_PI_2(), x)));
    let sine = polynomial(r * r, series!(4 or 8, |k| alternate(k) / factorial(2 * k + 3)));
    let cosine = polynomial(r * r, series!(5 or 8, |k| alternate(k) / factorial(2 * k + 2)));
    (rounded, sine.mul_add(r * r * r, r), cosine.mul_add(r * r, T::one()))
}

#[inline(always)]
pub fn sin<T: Precision>(x: T) -> T {
    let (turns, sine, cosine) = by_quarter_turns(x);
    let value = pick(turns.has_bit(1), cosine, sine);
    pick(turns.has_bit(2), -value, value) * T::one().copysign(x)
}

#[inline(always)]
pub fn cos<T: Precision>(x: T) -> T {
    let (turns, sine, cosine) = by_quarter_turns(x);
    let value = pick(turns.has_bit(1), -sine, cosine);
    pick(turns.has_bit(2), -value, value)
}

#[inline(always)]
pub fn tan<T: Precision>(x: T) -> T {
    let (turns, sine, cosine) = by_quarter_turns(x);
    pick(turns.has_bit(1), -cosine, sine) / pick(turns.has_bit(1), sine, cosine) * T::one().copysign(x)
}

#[inline(always)]
pub fn atan2<T: Precision>(y: T, x: T) -> T {
    let steep = y.abs() > x.abs();
    let (low, high) = (pick(steep, x.abs(), y.abs()), pick(steep, y.abs(), x.abs()));
    // Past a half, the angle is measured from the diagonal.
    let diagonal = low + low > high;
    let t = pick(diagonal, low - high, low) / pick(diagonal, low + high, high);
    let small =
        polynomial(t * t, series!(10 or 24, |k| alternate(k) / (2 * k + 3) as f64)).mul_add(t * t * t, t);
    let (eighths, backwards) = (pick(diagonal, T::one(), T::zero()), T::one().copysign(x) < T::zero());
    let eighths = pick(steep, T::of(2.0) - eighths, eighths);
    let eighths = pick(backwards, T::of(4.0) - eighths, eighths);
    let rest = eighths.mul_add(T::FRAC_PI_2_REST[0] * T::of(0.5), pick(steep != backwards, -small, small));
    pick(high + high < T::infinity(), eighths.mul_add(T::FRAC_PI_4(), rest).copysign(y), T::nan())
}

#[inline(always)]
pub fn atan<T: Precision>(x: T) -> T {
    atan2(x, T::one())
}

#[inline(always)]
pub fn asin<T: Precision>(x: T) -> T {
    atan2(x, x.mul_add(-x, T::one()).sqrt())
}

#[inline(always)]
pub fn acos<T: Precision>(x: T) -> T {
    atan2(x.mul_add(-x, T::one()).sqrt(), x)
}

/// `erfc(|x|)`.
#[inline(always)]
fn erfc_of_magnitude<T: Precision>(x: T) -> T {
    let x = pick(x.abs() > T::ERFC_LIMIT, T::ERFC_LIMIT, x.abs());
    let (rounded, r) = by_ln_2(-(x * x));
    let inverse = (x + T::of(2.0)).recip();
    let fitted = polynomial((x - T::of(2.0)) * inverse, T::ERFC) * inverse;
    (exp_small(r - x.mul_add(x, -(x * x))) * fitted).scale(rounded)
}

#[inline(always)]
pub fn erfc<T: Precision>(x: T) -> T {
    let tail = erfc_of_magnitude(x);
    pick(x > T::zero(), tail, pick(x == T::zero(), T::one(), T::of(2.0) - tail))
}

#[inline(always)]
pub fn erf<T: Precision>(x: T) -> T {
    use std::f64::consts::FRAC_2_SQRT_PI;
    // The first term is less 1, which is added last and exactly.
    let terms = series!(11 or 19, |k| {
        -alternate(k) * FRAC_2_SQRT_PI / (factorial(k) * (2 * k + 1) as f64) - if k == 0 { 1.0 } else { 0.0 }
    });
    let near_zero = polynomial(x * x, terms).mul_add(x, x);
    pick(x.abs() < T::one(), near_zero, (T::one() - erfc_of_magnitude(x)).copysign(x))
}

#[inline(always)]
pub fn erfinv<T: Precision>(x: T) -> T {
    invert_erf(x, erf, erfc_of_magnitude, exp, log1p)
}
