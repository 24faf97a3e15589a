//! Histograms. Every addition is of integers, so the order in which threads arrive changes nothing.

use super::monoids;
use super::selection::position_dtype;
use super::{Call, Tensor, common_shape};
use crate::limits::check_size;
use crate::term::{Expr, Scatter};
use crate::{DType, Error, ErrorKind, Result};

/// Up to this many bins, `f32` finds the nearest edge.
const MOST_F32_BINS: usize = 1 << 16;

pub(crate) fn histogram<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let data = call.array("x")?;
    let x = if data.dtype.is_float() { data.x } else { data.x.cast(DType::F64) };
    let bins = call.get("bins").extent()?;
    if bins == 0 || bins > i32::MAX as usize {
        return Err(Error::new(
            ErrorKind::Shape,
            format!("a histogram has from 1 to 2^31 - 1 bins, not {bins}"),
        ));
    }
    let bound = |name| {
        let bound = call.get(name).single()?.numeric()?.x;
        Result::Ok(if bound.host().is_some() { bound.host_as(DType::F64) } else { bound.cast(DType::F64) })
    };
    let (mut low, mut high) = (bound("min")?, bound("max")?);
    if low.is_weak() != high.is_weak() {
        (low, high) = (low.cast(DType::F64), high.cast(DType::F64));
    }
    let bad_range = !(low.le(high) & (high - low).lt(f64::INFINITY));
    // NumPy widens an empty range by a half on each side.
    let margin = low.eq(high).select(0.5, 0.0);
    let (low, high) = (low - margin, high + margin);
    let count = call.terms.number(bins);
    // NumPy's edges are computed in f64 and rounded to the data's type. The nearest one decides.
    let rough = if bins > MOST_F32_BINS { DType::F64 } else { x.dtype() };
    let nearest = ((x.cast(rough) - low.cast(rough)) * (count / (high - low)).cast(rough)).round();
    let edge = (nearest.cast(DType::F64) * ((high - low) / count) + low).cast(x.dtype());
    let bin = (nearest.cast(DType::I32) - x.lt(edge).cast(DType::I32)).max(0).min(count - 1);
    let inside = x.ge(low.cast(x.dtype())) & x.le(high.cast(x.dtype()));
    let totals = binned(call, data.with(bin), inside, bins)?;
    let error = Error::new(ErrorKind::Data, "a histogram's range must be finite, with `min` at most `max`");
    Ok(totals.with(totals.x.guard(bad_range, error)))
}

pub(crate) fn bincount<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let (data, bins) = (call.array("index")?, call.get("length").extent()?);
    let (index, count) = (data.index()?, call.terms.number(bins));
    if bins == 0 && index.len() > 0 {
        return Err(Error::new(ErrorKind::Shape, "every index is out of range for a length of 0"));
    }
    let narrow = data.dtype.promote(DType::I32) == Some(DType::I32);
    let index = if narrow { data.x.strong().cast(position_dtype(bins)) } else { index };
    let error = Error::new(ErrorKind::Data, "an index is out of range for `bincount`")
        .with_help("indices lie from 0 to `length - 1`");
    let always_in_range =
        data.dtype.integer_range().is_some_and(|(least, most)| least == 0 && most < bins as i128);
    let bin = if always_in_range {
        index
    } else {
        index.max(0).min(count - 1).guard(index.lt(0) | index.ge(count), error)
    };
    binned(call, data.with(bin), call.terms.literal(true).strong(), bins)
}

/// For each of `bins` bins, the number or the weight of the elements in it that are `counted`.
fn binned<'t>(call: &Call<'t>, bin: Tensor<'t>, counted: Expr<'t>, bins: usize) -> Result<Tensor<'t>> {
    let weights = match call.get("weights").given() {
        Some(weights) => monoids::accumulated(weights.tensor()?.strong()),
        None => Tensor::new(bin.x.cast(DType::I64).like(1)),
    };
    let (shape, mask) = common_shape(&[bin, weights])?;
    if shape != bin.x.shape() {
        return Err(weights.shape_error(format!("the weights do not fit data of shape {:?}", bin.x.shape())));
    }
    let counted = mask.map_or(counted, |mask| mask.select(counted, false));
    let totals = if weights.dtype.is_float() {
        exact_sums(bin.x, weights.x, counted, bins)?
    } else {
        call.terms.scatter(
            Scatter::AddToZeros,
            bins,
            &shape,
            &[[bin.x.cast(DType::I64), weights.x.cast(DType::I64), counted]],
        )
    };
    Ok(Tensor { mask: None, ..weights.with(totals.cast(weights.x.dtype())) })
}

/// Adds floats as fixed-point numbers that span their whole range, and gives each bin's total as `f64`.
///
/// A bin is a column of 64-bit limbs, each worth 2^28 of the one before, so 2^35 elements cannot overflow one.
/// Weights of like size use few limbs, so the part of the table that is in use is dense.
/// Two more limbs count the infinities of each sign; a NaN counts as both.
pub(super) fn exact_sums<'t>(
    bin: Expr<'t>,
    weight: Expr<'t>,
    counted: Expr<'t>,
    bins: usize,
) -> Result<Expr<'t>> {
    const LIMB_BITS: i64 = 28;
    let terms = bin.terms;
    let (raw, signed, fraction_bits, top_exponent) = match weight.dtype() {
        DType::F32 => (DType::U32, DType::I32, 23, 255),
        _ => (DType::U64, DType::I64, 52, 2047),
    };
    let pieces = (fraction_bits + 2 * LIMB_BITS - 1) / LIMB_BITS;
    let limbs = (top_exponent - 2) / LIMB_BITS + pieces;
    let row = limbs as usize + 2;
    check_size(&[bins, row])?;

    let bits = weight.abs().bits(raw);
    let exponent = (bits >> fraction_bits).cast(DType::I32) & top_exponent;
    let fraction = (bits & ((1i64 << fraction_bits) - 1)).cast(signed);
    let significand = exponent.eq(0).select(fraction, fraction | (1i64 << fraction_bits));
    let place = exponent.max(1) - 1;
    let positions = position_dtype(bins * row);
    let (first, shift) = ((place / LIMB_BITS).cast(positions), (place % LIMB_BITS).cast(signed));
    let finite = exponent.ne(top_exponent);
    let write = |piece: i64| {
        let aligned = if piece == 0 {
            significand << shift
        } else {
            significand >> (shift.like(piece * LIMB_BITS) - shift)
        };
        let digit = aligned & ((1i64 << LIMB_BITS) - 1);
        let infinite = [!weight.lt(0), !weight.gt(0)]
            .get(piece as usize)
            .map_or(digit.like(0), |counts| counts.cast(signed));
        let value = finite.select(weight.lt(0).select(-digit, digit), infinite);
        [
            (finite.select(first + piece, limbs + piece.min(1)) * terms.number(bins) + bin.cast(positions))
                .cast(DType::I64),
            value.cast(DType::I64),
            // A zero is not worth adding, but its index must still be in range.
            counted.select(value.ne(0).failing_with(bin), false),
        ]
    };
    let table = terms.scatter(
        Scatter::AddToZeros,
        bins * row,
        &bin.shape(),
        &(0..pieces).map(write).collect::<Vec<_>>(),
    );

    // A limb's worth may be subnormal, so it is applied as two normal powers of two.
    let limb = terms.iota(row, DType::I64).reshape(&[row, 1]);
    let worth = limb.min(limbs - 1) * LIMB_BITS + (1 - top_exponent / 2 - fraction_bits);
    let power = |exponent: Expr<'t>| ((exponent + 1023).cast(DType::U64) << 52).bits(DType::F64);
    let digits = table.reshape(&[row, bins]);
    let scaled = digits.cast(DType::F64) * power(worth >> 1) * power(worth - (worth >> 1));
    let infinity = limb.eq(limbs).select(f64::INFINITY, f64::NEG_INFINITY);
    let values = limb.lt(limbs).select(scaled, digits.eq(0).select(scaled, infinity));
    Ok(monoids::sum(values).fold(&[values], &[0])[0].reshape(&[bins]))
}
