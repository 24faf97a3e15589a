//! Histograms. Counts are integers and weights are summed as groups, so the order in which threads arrive changes nothing.

use super::groups::checked_keys;
use super::monoids;
use super::{Call, Tensor, common_shape};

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
    let error = Error::new(ErrorKind::Data, "an index is out of range for `bincount`")
        .with_help("indices lie from 0 to `length - 1`");
    let bin = checked_keys(data, bins, error)?;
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
        let [key, items] =
            [bin.x.cast(DType::I64), weights.x].map(|x| counted.select(x, 0).broadcast(&shape).flatten());
        monoids::sum(items).fold_groups(&[items], 0, key, bins)[0] + 0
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
