//! Interval arithmetic.

use crate::{DType, Op};

/// Every value lies from `low` to `high`. Both are within 64 bits, so sums of two cannot overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    pub low: i128,
    pub high: i128,
}

impl Range {
    pub fn point(value: i128) -> Range {
        Range { low: value, high: value }
    }

    /// All the values of an integer dtype or `bool`.
    pub fn of(dtype: DType) -> Option<Range> {
        dtype.integer_range().map(|(low, high)| Range { low, high })
    }

    pub fn value(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    pub fn fits(self, dtype: DType) -> bool {
        Range::of(dtype).is_some_and(|all| all.low <= self.low && self.high <= all.high)
    }

    pub fn union(self, other: Range) -> Range {
        Range { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// The range of `op` on values of `dtype` in `a` and `b`, before any wrapping. An op of one operand ignores `b`.
    pub fn after(op: Op, dtype: DType, a: Range, b: Range) -> Option<Range> {
        let range = |low, high| Some(Range { low, high });
        // Right for an op that is monotone in each operand.
        let corners = |f: fn(i128, i128) -> Option<i128>| {
            let ends = [f(a.low, b.low)?, f(a.low, b.high)?, f(a.high, b.low)?, f(a.high, b.high)?];
            ends.into_iter().map(Range::point).reduce(Range::union)
        };
        let truth = |always: bool, never: bool| range(always.into(), (!never).into());
        let (apart, same) = (a.high < b.low || b.high < a.low, a.value().is_some() && a == b);
        let is_count = 0 <= b.low && b.high < 8 * dtype.size() as i128;
        let exact = a.value().zip(b.value());
        match op {
            Op::Add => range(a.low + b.low, a.high + b.high),
            Op::Sub => range(a.low - b.high, a.high - b.low),
            Op::Mul => corners(i128::checked_mul),
            Op::Neg => range(-a.high, -a.low),
            Op::Abs => range(a.low.max(-a.high).max(0), a.high.max(-a.low)),
            Op::Minimum => range(a.low.min(b.low), a.high.min(b.high)),
            Op::Maximum => range(a.low.max(b.low), a.high.max(b.high)),
            Op::Div if b.low > 0 => corners(i128::checked_div),
            Op::Rem if b.low > 0 => match exact {
                Some((a, b)) => Some(Range::point(a % b)),
                None => range(a.low.clamp(1 - b.high, 0), a.high.clamp(0, b.high - 1)),
            },
            Op::Shl if is_count => corners(|a, b| a.checked_mul(1 << b)),
            Op::Shr if is_count => corners(|a, b| Some(a >> b)),
            Op::And | Op::Or | Op::Xor if let Some((a, b)) = exact => {
                Some(Range::point(op.evaluate(|k| [a, b][k].into())?.to_i128()))
            }
            Op::And => range(0, [a, b].into_iter().filter(|x| x.low >= 0).map(|x| x.high).min()?),
            Op::Or | Op::Xor if a.low >= 0 && b.low >= 0 => {
                let ones = (a.high.max(b.high) as u128 + 1).next_power_of_two() as i128 - 1;
                range(if op == Op::Or { a.low.max(b.low) } else { 0 }, ones)
            }
            Op::Eq => truth(same, apart),
            Op::Ne => truth(apart, same),
            Op::Lt => truth(a.high < b.low, a.low >= b.high),
            Op::Le => truth(a.high <= b.low, a.low > b.high),
            Op::Gt => truth(a.low > b.high, a.high <= b.low),
            Op::Ge => truth(a.low >= b.high, a.high < b.low),
            _ => None,
        }
    }
}

/// Bounds on `op`, which is `+`, `-`, `*` or `/`, of floats within `a` and `b`. They hold in `f32`, and with `fast_math`.
pub(crate) fn rounded_ends(op: Op, a: (f64, f64), b: (f64, f64)) -> Option<(f64, f64)> {
    /// Far from overflow, and from a divisor whose reciprocal is flushed to 0.
    const LARGEST: f64 = 1e30;
    const RELATIVE_ERROR: f64 = 1e-6;
    let apply = |(a, b): (f64, f64)| match op {
        Op::Add => a + b,
        Op::Sub => a - b,
        Op::Mul => a * b,
        _ => a / b,
    };
    let corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(apply);
    let is_ordinary = corners.iter().chain(&[a.0, a.1, b.0, b.1]).all(|end| end.abs() < LARGEST);
    let [low, high] = [f64::min, f64::max].map(|pick| corners.into_iter().fold(corners[0], pick));
    let error = |end: f64| end.abs() * RELATIVE_ERROR + 1.0 / LARGEST;
    (is_ordinary && (op != Op::Div || b.0 > 1.0 / LARGEST)).then(|| (low - error(low), high + error(high)))
}
