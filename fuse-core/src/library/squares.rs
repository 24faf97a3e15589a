//! Sums of squares that neither overflow nor underflow on the way to a result that is in range.
//!
//! As in Blue's algorithm for the Euclidean norm (1978), there are three sums: of the values as they
//! are, scaled down and scaled up. Unlike his, each sum takes every value, so there is no test for each
//! element, and the totals say which sum to trust. The scales are powers of two, so ordinary data gives
//! the bits of the plain sum. So a back end may ask for that alone, with a fault wherever another would be chosen.

use super::folding::Folding;
use super::monoids::{self, End};
use crate::limits::MAX_ELEMENTS;
use crate::target::TINY_FOLD;
use crate::term::{Expr, Primitive};
use crate::{DType, Error, ErrorKind};

/// The message of the fault of an unscaled sum.
pub(crate) const OUT_OF_RANGE: &str = "a sum is too near the end of its dtype's range";

/// The scaled sums that are kept beside the plain one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scales {
    None,
    Down,
    DownAndUp,
}

/// A sum of the squares of `scale` times each value.
pub(super) struct Squares<'t> {
    pub sum: Expr<'t>,
    pub scale: Expr<'t>,
    /// One over `scale`.
    pub unit: Expr<'t>,
}

/// Whether `x` was widened from a dtype whose sums and squares stay far from both ends of its new range.
pub(super) fn has_headroom(x: Expr<'_>) -> bool {
    let mut source = x;
    while matches!(
        source.primitive(),
        Primitive::View(_) | Primitive::Reshape | Primitive::Cast | Primitive::Mark(_)
    ) {
        source = source.operands()[0];
        let is_narrow = match source.dtype() {
            DType::F64 => return false,
            DType::F32 | DType::BF16 => x.dtype() == DType::F64,
            DType::I64 | DType::U64 => return x.dtype() == DType::F64,
            _ => true,
        };
        if is_narrow {
            return true;
        }
    }
    false
}

/// The plain sum `total`, with a fault unless it `suffices`.
fn unscaled<'t>(total: Expr<'t>, suffices: Expr<'t>) -> Expr<'t> {
    total.guard(!suffices, Error::new(ErrorKind::Data, OUT_OF_RANGE))
}

/// Each group's mean of `x`.
pub(super) fn mean<'t>(groups: &Folding<'t>, x: Expr<'t>) -> Expr<'t> {
    // A GPU adds at keys in a form that cannot overflow, so a wide total costs less than a second one.
    if groups.has_plain_keys() && x.dtype() == DType::F32 && !x.terms.options.few_threads && !has_headroom(x)
    {
        return mean(groups, x.cast(DType::F64)).cast(DType::F32);
    }
    let (total, count) = (groups.sum(x), groups.count().cast(x.dtype()));
    if has_headroom(x) {
        return total / count;
    }
    let (finite, unit) = (total.abs().lt(f64::INFINITY), MAX_ELEMENTS as f64);
    if x.terms.options.unscaled_sums {
        return unscaled(total, finite) / count;
    }
    // A sum may overflow where the mean does not. That of the shrunken values cannot, but it loses tiny ones.
    finite.select(total, groups.sum(x * (1.0 / unit))) / count * finite.select(1, unit)
}

/// The square root of the least normal value.
fn root_of_least(dtype: DType) -> f64 {
    2f64.powi(dtype.format().least_exponent / 2)
}

/// The power of two that makes the square of the least subnormal normal. It also leaves room for 2^44
/// squares of the greatest value.
fn step(dtype: DType) -> f64 {
    2f64.powi(dtype.format().fraction_bits) / root_of_least(dtype)
}

impl Scales {
    pub fn for_data(x: Expr<'_>) -> Scales {
        if has_headroom(x) { Scales::None } else { Scales::DownAndUp }
    }

    /// How many sums there are.
    pub fn count(self) -> usize {
        self as usize + 1
    }

    /// `x` at each scale.
    pub fn apply(self, x: Expr<'_>) -> Vec<Expr<'_>> {
        let dtype = x.dtype();
        // The addend is negligible wherever this sum is used. It keeps the squares of ordinary values
        // from being subnormal, which is very slow on a CPU.
        let down = || x.fma(x.like(1.0 / step(dtype)), x.like(root_of_least(dtype)));
        match self {
            Scales::None => vec![x],
            Scales::Down => vec![x, down()],
            Scales::DownAndUp => vec![x, down(), x * step(dtype)],
        }
    }

    /// Each group's sum of the squares of `x`. There is room to add `addend` to it, at its scale.
    pub fn sum<'t>(self, groups: &Folding<'t>, x: Expr<'t>, addend: Option<Expr<'t>>) -> Squares<'t> {
        if self == Scales::DownAndUp && addend.is_none() && groups.has_at_most(TINY_FOLD) {
            return by_peak(groups, x);
        }
        // A plain sum of 0 never suffices, and among uneven groups there is nearly always one.
        if self != Scales::None && x.terms.options.unscaled_sums && groups.plain_axes().is_some() {
            let sum = groups.sum(x * x);
            let mut suffices = sum.lt(f64::INFINITY);
            if self == Scales::DownAndUp {
                // The sum that is scaled up overflows, with room for its own rounding.
                let whole = addend.map_or(sum, |addend| sum + addend.abs());
                let up = whole * (0.25 * step(x.dtype())) * step(x.dtype());
                suffices = suffices & up.eq(f64::INFINITY);
            }
            return Squares::best(&[unscaled(sum, suffices)], addend);
        }
        Squares::best(&self.apply(x).into_iter().map(|x| groups.sum(x * x)).collect::<Vec<_>>(), addend)
    }
}

/// For a few values, such as coordinates, it costs less to scale them all by their peak.
fn by_peak<'t>(groups: &Folding<'t>, x: Expr<'t>) -> Squares<'t> {
    let (scale, unit) = peak_scale(groups, x);
    Squares { sum: groups.sum((x * scale) * (x * scale)), scale, unit }
}

/// The sum of squared deviations from the mean, in two passes, for groups that stay on chip. Offsets from the
/// `first` value keep a large mean from cancelling the spread.
pub(super) fn of_deviations<'t>(groups: &Folding<'t>, x: Expr<'t>, first: Expr<'t>) -> Squares<'t> {
    let (scale, unit) = if has_headroom(x) { (x.like(1), x.like(1)) } else { peak_scale(groups, x) };
    let offset = x.fma(scale, -(first * scale));
    let deviation = offset - groups.sum(offset) / groups.count().cast(x.dtype());
    Squares { sum: groups.sum(deviation * deviation), scale, unit }
}

/// The corrected two-pass algorithm (Chan, Golub and LeVeque, 1983), for `offset`s from a value near each group's mean.
/// It gives their squares, and at the scale of those, their mean and their variance.
pub(super) fn corrected<'t>(
    groups: &Folding<'t>,
    offset: Expr<'t>,
    scales: Scales,
    addend: Option<Expr<'t>>,
) -> (Squares<'t>, [Expr<'t>; 2]) {
    let (residue, count) = (groups.sum(offset), groups.count().cast(offset.dtype()));
    let squares = scales.sum(groups, offset, addend);
    // Where this sum overflows, the spread dwarfs the correction.
    let mean = residue.abs().lt(f64::INFINITY).select(residue, 0) * squares.scale / count;
    let variance = (squares.sum / count - mean * mean).max(0);
    (squares, [mean, variance])
}

/// One over the power of two below each group's greatest magnitude, and that power.
fn peak_scale<'t>(groups: &Folding<'t>, x: Expr<'t>) -> (Expr<'t>, Expr<'t>) {
    let (dtype, format) = (x.dtype(), x.dtype().format());
    let (least, bits) =
        (2f64.powi(format.least_exponent), if dtype == DType::F32 { DType::U32 } else { DType::U64 });
    let peak = groups.fold(&monoids::extreme(x, End::Greatest), &[x.abs()])[0].max(least).min(1.0 / least);
    let exponent = peak.bits(bits) & x.like(f64::INFINITY).bits(bits);
    (((x.like(1).bits(bits) << 1) - exponent).bits(dtype), exponent.bits(dtype))
}

impl<'t> Squares<'t> {
    /// Of `sums`, which are in the order of [`Scales::apply`], the one at the largest scale that has not overflowed.
    pub fn best(sums: &[Expr<'t>], addend: Option<Expr<'t>>) -> Squares<'t> {
        let (plain, step) = (sums[0], step(sums[0].dtype()));
        let at = |sum, scale: f64| Squares { sum, scale: plain.like(scale), unit: plain.like(1.0 / scale) };
        let mut best = at(plain, 1.0);
        if let Some(&down) = sums.get(1) {
            best = best.if_finite(plain, at(down, 1.0 / step));
        }
        if let Some(&up) = sums.get(2) {
            best = at(up, step).if_finite(addend.map_or(up, |addend| up + addend.abs() * step * step), best);
        }
        best
    }

    fn if_finite(self, total: Expr<'t>, otherwise: Squares<'t>) -> Squares<'t> {
        let finite = total.lt(f64::INFINITY);
        Squares {
            sum: finite.select(self.sum, otherwise.sum),
            scale: finite.select(self.scale, otherwise.scale),
            unit: finite.select(self.unit, otherwise.unit),
        }
    }
}
