//! The derivative of each op. At kinks and ties, they are PyTorch's.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use super::{Linear, Tangent};
use crate::Op;
use crate::library::{powers, special};
use crate::term::{Expr, Primitive};

/// The tangent of `y`, which is `op` of the floats in `operands`.
pub(super) fn tangent<'a, 't>(
    d: &'a Linear<'t>,
    op: Op,
    operands: &[Expr<'t>],
    y: Expr<'t>,
) -> Tangent<'a, 't> {
    let (a, b) = (operands[0], operands[operands.len().min(2) - 1]);
    let (da, db, one) = (d.of(a), d.of(b), a.like(1));
    let of_a = |op| a.apply(op, &[]);
    // Equal operands get half each, and a NaN gives all to both.
    let unless = |a_loses: Expr<'t>, b_loses: Expr<'t>| {
        (da.only(!a_loses) + db.only(!b_loses)) * a.eq(b).select(a.like(0.5), one)
    };
    match op {
        Op::Add => da + db,
        Op::Sub => da - db,
        Op::Mul if a.id == b.id => da * a * 2,
        Op::Mul => da * b + db * a,
        Op::Div => (da - db * y) / b,
        Op::Rem => da - db * ((a - y) / b).round(),
        Op::Neg => -da,
        Op::Fma => da * b + db * a + d.of(operands[2]),
        Op::Abs => da * sign(a),
        Op::Copysign => da * (sign(a) * one.copysign(b)),
        Op::Minimum => unless(a.gt(b), a.lt(b)),
        Op::Maximum => unless(a.lt(b), a.gt(b)),
        Op::Fmin => da.only(a.le(b) | b.is_nan()) + db.only(!(a.le(b) | b.is_nan())),
        Op::Fmax => da.only(a.ge(b) | b.is_nan()) + db.only(!(a.ge(b) | b.is_nan())),
        Op::Pow => power(d, a, b, y),
        Op::Sqrt => da * a.rsqrt() * 0.5,
        Op::Rsqrt => da * (y * y * y) * -0.5,
        Op::Cbrt => da / (y * y * 3),
        Op::Exp => da * y,
        Op::Exp2 => da * y * LN_2,
        Op::Expm1 => da * a.exp(),
        Op::Log => da / a,
        Op::Log2 => da / (a * LN_2),
        Op::Log10 => da / (a * LN_10),
        Op::Log1p => da / (a + 1),
        Op::Sin => da * of_a(Op::Cos),
        Op::Cos => -da * of_a(Op::Sin),
        Op::Tan => da * y.fma(y, one),
        Op::Asin => da * ((one - a) * (one + a)).rsqrt(),
        Op::Acos => -da * ((one - a) * (one + a)).rsqrt(),
        Op::Atan => da / a.fma(a, one),
        Op::Atan2 => {
            let radius = a.apply(Op::Hypot, &[b]);
            ((da * (b / radius) - db * (a / radius)) / radius).only(radius.ne(0))
        }
        Op::Sinh => da * of_a(Op::Cosh),
        Op::Cosh => da * of_a(Op::Sinh),
        Op::Tanh => da * (-y).fma(y, one),
        Op::Erf => da * (-(a * a)).exp() * FRAC_2_SQRT_PI,
        Op::Erfc => da * (-(a * a)).exp() * -FRAC_2_SQRT_PI,
        Op::Hypot => da * (a / y) + db * (b / y),
        Op::Asinh => da / a.apply(Op::Hypot, &[one]),
        Op::Acosh => da * ((a - 1).rsqrt() * (a + 1).rsqrt()),
        Op::Atanh => da / ((one - a) * (one + a)),
        Op::Erfinv => da * (y * y).exp() / FRAC_2_SQRT_PI,
        Op::Lgamma => da * special::digamma_of(a),
        Op::Floor | Op::Ceil | Op::Trunc | Op::Round => d.zero(),
        _ => d.refuse(&format!("`{}`", op.row().name)),
    }
}

fn sign(x: Expr<'_>) -> Expr<'_> {
    x.gt(0).select(x.like(1), x.lt(0).select(x.like(-1), x.like(0)))
}

/// The tangent of `y`, which is `a` to the power `b`, whether or not it is computed as a product.
pub(super) fn power<'a, 't>(d: &'a Linear<'t>, a: Expr<'t>, b: Expr<'t>, y: Expr<'t>) -> Tangent<'a, 't> {
    let Primitive::Constant(exponent) = b.primitive() else {
        let by_base = b.eq(0).select(a.like(0), b * a.apply(Op::Pow, &[b - 1]));
        let by_exponent = (a.eq(0) & b.ge(0)).select(a.like(0), y * a.log());
        return d.of(a) * by_base + d.of(b) * by_exponent;
    };
    match exponent.value().to_f64() {
        0.0 => d.zero(),
        1.0 => d.of(a),
        exponent => {
            let less = a.like(exponent - 1.0);
            let lower = powers::as_product(a, less).unwrap_or_else(|| a.apply(Op::Pow, &[less]));
            d.of(a) * d.tape.with_rule(lower, vec![a], move |d, y| Ok(power(d, a, less, y))) * b
        }
    }
}
