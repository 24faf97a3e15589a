//! Comparisons whose operands are not simply promoted.

use std::cmp::Ordering;

use gpu_fuse_core::DType;

use super::Value;
use super::cell::Cell::{self, Between, Float, Int, Unknown};
use super::cell::{over_samples, spoiled};
use super::functions::{Meaning, on_floats, predicate};
use crate::floats::Format;

/// The meaning of the comparison `name` on the cells of `a` and `b` as they are, if their types call for that.
pub fn of_mixed_types(name: &str, a: &Value, b: &Value) -> Option<Meaning> {
    let test = predicate(name)?;
    let is_narrow_beside_scalar = |x: &Value, other: &Value| x.dtype != x.dtype.wide() && other.weak;
    if is_narrow_beside_scalar(a, b) || is_narrow_beside_scalar(b, a) {
        let (array, dtype) = if b.weak { (0, a.dtype) } else { (1, b.dtype) };
        let compare = on_floats(name, DType::F32)?;
        return Some(Box::new(move |cells| {
            let mut cells = cells.to_vec();
            cells[1 - array] = scalar_beside(cells[array], cells[1 - array].cast(DType::F64), dtype);
            compare(&cells)
        }));
    }
    let (integer, float) = if b.dtype.is_float() { (a, b) } else { (b, a) };
    if integer.dtype.is_float() || !float.dtype.is_float() || integer.weak && !float.weak {
        return None;
    }
    let is_equality = ["==", "!="].contains(&name);
    Some(Box::new(move |cells| {
        let (integer, float, sign) = match *cells {
            [Int(integer), float] => (integer, float, 1.0),
            [float, Int(integer)] => (integer, float, -1.0),
            _ => return spoiled(cells).expect("one operand is an integer"),
        };
        match float {
            Between(low, high) if is_equality && order(integer, low) != order(integer, high) => Unknown,
            _ => over_samples(&[float], &|x| test(&[sign * order(integer, x[0]), 0.0]).into()),
        }
    }))
}

/// The sign of `integer - float`.
fn order(integer: i128, float: f64) -> f64 {
    match integer.cmp(&(float.floor() as i128)) {
        _ if float.is_nan() => f64::NAN,
        Ordering::Equal if float == float.floor() => 0.0,
        Ordering::Greater => 1.0,
        _ => -1.0,
    }
}

/// A scalar takes the narrow `dtype`. Past its range it keeps its size, unless it would overflow to the very
/// infinity that `element` may be.
fn scalar_beside(element: Cell, scalar: Cell, dtype: DType) -> Cell {
    let format = Format::of(dtype);
    let may_be_infinite = element.ends().is_some_and(|(low, high)| low.is_infinite() || high.is_infinite());
    over_samples(&[scalar], &|x| {
        let unbounded = (x[0] / format.ulp(x[0])).round_ties_even() * format.ulp(x[0]);
        match (format.round(x[0]), element) {
            (stored, Float(_)) if stored.is_infinite() && may_be_infinite => Float(stored),
            (stored, _) if stored.is_infinite() && may_be_infinite => Unknown,
            _ => Float(unbounded).cast(DType::F32),
        }
    })
}
