//! Comparisons between values of different types. Promotion would round one side, and so change the answer.

use super::{Tensor, common_shape, meet};
use crate::term::Expr;
use crate::{DType, Op, Result};

pub(super) fn compare<'t>(op: Op, a: Tensor<'t>, b: Tensor<'t>) -> Result<Tensor<'t>> {
    let mask = common_shape(&[a, b])?.1;
    let result = match mixed(op, a, b).or_else(|| mixed(mirrored(op), b, a)) {
        Some(result) => result,
        None => meet([a, b]).map(|[a, b]| a.x.apply(op, &[b.x]))?,
    };
    Ok(Tensor { mask, ..Tensor::new(result) })
}

/// The comparison that gives the same with its operands swapped.
fn mirrored(op: Op) -> Op {
    match op {
        Op::Lt => Op::Gt,
        Op::Le => Op::Ge,
        Op::Gt => Op::Lt,
        Op::Ge => Op::Le,
        symmetric => symmetric,
    }
}

/// `a op b`, if `a` is an integer and `b` a float, or `a` a narrow float and `b` a scalar.
fn mixed<'t>(op: Op, a: Tensor<'t>, b: Tensor<'t>) -> Option<Expr<'t>> {
    if a.dtype != a.dtype.wide() && b.x.is_weak() {
        return Some(a.x.apply(op, &[in_dtype_of(a, b.x)]));
    }
    // An integer scalar takes the dtype of a float array, as any scalar does.
    if a.dtype.is_float() || !b.dtype.is_float() || a.x.is_weak() && !b.x.is_weak() {
        return None;
    }
    Some(match (a.x.host(), b.x.host()) {
        (Some(_), Some(_)) => with_scalar(op, a.x.host_as(DType::I64), b.x, (i128::MIN, i128::MAX)),
        (_, Some(_)) => with_scalar(op, a.x.strong(), b.x, a.dtype.integer_range()?),
        _ if b.x.is_weak() => with_array(op, a.x.strong(), b.x.convert(DType::F64)),
        _ => with_array(op, a.x, b.x),
    })
}

/// `scalar` as `array` would store it, so that an element that was set to 0.1 equals 0.1.
fn in_dtype_of<'t>(array: Tensor<'t>, scalar: Expr<'t>) -> Expr<'t> {
    let dtype = array.dtype;
    scalar.map_scalars(&|scalar| {
        // Results are held as `f32`, and may lie past the dtype's range. So the scalar overflows
        // only beside an infinity, and never saturates.
        let rounded = scalar.host_rounded(dtype);
        let overflows = rounded.abs().gt(dtype.format().greatest);
        if dtype == DType::F8E4M3 || overflows.is_never() {
            return rounded;
        }
        let stored = overflows.select(rounded * f64::INFINITY, rounded);
        array.x.abs().eq(f64::INFINITY).select(stored, rounded)
    })
}

/// Compares integers from `low` to `high` with a float scalar. The host finds the integer that gives the same answers.
fn with_scalar<'t>(op: Op, integer: Expr<'t>, float: Expr<'t>, (low, high): (i128, i128)) -> Expr<'t> {
    let whole = if matches!(op, Op::Lt | Op::Ge) { -(-float).floor() } else { float.floor() };
    let mut stands_in = whole.ge(low as f64) & whole.lt(((high >> 1) + 1) as f64 * 2.0);
    if matches!(op, Op::Eq | Op::Ne) {
        stands_in = stands_in & whole.eq(float);
    }
    let threshold = if integer.is_weak() { whole.host_integer() } else { whole.cast(integer.dtype()) };
    let compared = integer.apply(op, &[threshold]);
    if (!stands_in).is_never() {
        return compared;
    }
    // Where no integer can stand in for the float, all give the answer that 0 gives.
    compared & stands_in | float.like(0).apply(op, &[float]) & !stands_in
}

/// Compares integers with floats. Rounding is monotone, so the rounded integer decides unless it equals the float.
fn with_array<'t>(op: Op, integer: Expr<'t>, float: Expr<'t>) -> Expr<'t> {
    let (rounded, precision) = (integer.cast(float.dtype()), float.dtype().format().fraction_bits + 1);
    let limit = integer.dtype().integer_range().map_or(0, |(_, high)| high + 1);
    if limit <= 1 << precision {
        return rounded.apply(op, &[float]);
    }
    // The greatest integers round up to a float that their dtype cannot hold.
    let rounded = rounded.min((limit - (limit >> precision)) as f64);
    rounded.eq(float).select(integer.apply(op, &[float.cast(integer.dtype())]), rounded.apply(op, &[float]))
}
