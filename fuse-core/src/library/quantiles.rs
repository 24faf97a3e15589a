//! Medians and quantiles.

use super::monoids;
use super::order::{last_moved_to, moved_last, row_maxima};
use super::parts::Parts;
use super::{Call, Tensor, common_shape};
use crate::limits::{check_count, check_size};
use crate::term::{Expr, Neighbour, Places, Primitive, RowFunction};
use crate::{DType, Error, ErrorKind, Op, Result};

/// The bits of a row's total weight, in fixed point.
const TOTAL_BITS: i32 = 62;

/// The elements that a call reduces together, as rows along the last axis.
struct Rows<'t> {
    source: Tensor<'t>,
    axes: Vec<usize>,
    /// An element that `mask` leaves out is as great as any can be, short of NaN.
    items: Expr<'t>,
    /// The source's mask, if that sets the length of a row.
    mask: Option<Expr<'t>>,
    /// The parts of each row, if each has a result of its own.
    parts: Option<Parts<'t>>,
}

impl<'t> Rows<'t> {
    fn of(call: &Call<'t>) -> Result<Rows<'t>> {
        let source = call.array("x")?;
        let (x, parts) = (source.x, Parts::of(call, source)?);
        let axes = match parts {
            Some(parts) => vec![parts.axis],
            None => call.get("axis").axes(x.rank(), 0..x.rank())?,
        };
        let mask = source.mask.filter(|_| source.masked_axis().is_some_and(|axis| axes.contains(&axis)));
        let greatest = x.dtype().integer_range().map_or(x.like(f64::INFINITY), |(_, most)| x.like(most));
        let rows = Rows { source, axes, items: x, mask, parts };
        Ok(Rows { items: rows.as_rows(mask.map_or(x, |mask| mask.select(x, greatest))), ..rows })
    }

    fn as_rows(&self, x: Expr<'t>) -> Expr<'t> {
        let moved = moved_last(x.broadcast(&self.source.x.shape()), &self.axes);
        let shape = moved.shape();
        let (rows, items) = shape.split_at(shape.len() - self.axes.len());
        moved.reshape(&[rows, &[items.iter().product()]].concat())
    }

    /// The items at `places`, which `others` name.
    fn at(&self, places: Places, others: &[Expr<'t>]) -> Expr<'t> {
        let (items, others) = (self.items.unguarded(), Vec::from_iter(others.iter().map(|x| x.unguarded())));
        unsigned_zeros(items.pick(items.positions(places, &others, others[0].row_len())))
    }

    /// The quantiles that lie between two items. `between` is given those, and how far it is from one to the other.
    fn interpolated(
        &self,
        q: Expr<'t>,
        is_median: bool,
        between: fn([Expr<'t>; 2], Expr<'t>) -> Expr<'t>,
    ) -> Expr<'t> {
        let (items, len) = (self.items, self.items.row_len());
        let dtype = if items.dtype().is_float() { items.dtype() } else { DType::F64 };
        let mut shape = items.shape_with_rows_of(q.len());
        if let Some(parts) = self.parts {
            shape.insert(shape.len() - 1, parts.sizes.len());
        }
        let nan = items.terms.literal(f64::NAN).cast(dtype);
        if len == 0 || shape.contains(&0) {
            return nan.broadcast(&shape);
        }
        let varying_count = self.parts.map(|parts| parts.sizes).or_else(|| {
            let ones = self.as_rows(self.mask?).cast(DType::I64);
            Some(monoids::sum(ones).fold(&[ones], &[ones.rank() - 1])[0])
        });
        let place = as_f64((varying_count.unwrap_or(items.terms.number(len)) - 1).max(0)) * q;
        let rank = place.floor().cast(DType::I64).broadcast(&shape);
        let item = |neighbour| match self.parts {
            Some(parts) => unsigned_zeros(parts.ranked(items.unguarded(), rank, neighbour)).cast(dtype),
            None => self.at(Places::Ranked(neighbour), &[rank]).cast(dtype),
        };
        if is_median && len % 2 == 1 && varying_count.is_none() {
            return item(Neighbour::Alone);
        }
        let (pair, share) =
            ([Neighbour::Lower, Neighbour::Upper].map(item), (place - place.floor()).cast(dtype));
        let value = (share.eq(0) | pair[0].eq(pair[1])).select(pair[0], between(pair, share));
        varying_count.map_or(value, |count| count.eq(0).select(nan, value))
    }

    /// NumPy's `inverted_cdf`: the least item that, with those before it, has the share `q` of the weight.
    fn weighted(&self, q: Expr<'t>, given: Tensor<'t>) -> Result<Expr<'t>> {
        if self.parts.is_some() {
            let error =
                Error::new(ErrorKind::Type, "a quantile of `segments` or `groups` takes no `weights`");
            return Err(error.at(given.node));
        }
        let (shape, mut weights) = (self.source.x.shape(), given.floating());
        if let ([axis], 1) = (&self.axes[..], weights.x.rank()) {
            weights = weights.moved_to(weights.x.spread_along(*axis, shape.len()), |_| Some(*axis))?;
        }
        if common_shape(&[self.source, weights])?.0 != shape
            || weights.mask.is_some() && self.source.mask.is_none()
        {
            return Err(given.shape_error(format!("the weights do not fit data of shape {shape:?}")));
        }
        let logits = match (weights.x.primitive(), &weights.x.operands()[..]) {
            (Primitive::Rows { function: RowFunction::Softmax, axes }, &[logits]) if axes == self.axes => {
                Some(logits)
            }
            _ => None,
        };
        let weights = self.as_rows(self.mask.map_or(weights.x, |mask| mask.select(weights.x, 0)));
        let (q, len) =
            (q.cast(DType::F64).broadcast(&weights.shape_with_rows_of(q.len())), weights.row_len());
        let find = |weights| match len {
            0 => self.items.like(0).broadcast(&q.shape()),
            _ => self.at(Places::Weighted, &[q, weights]),
        };
        let (found, is_nan, is_bad) = match logits.filter(|logits| logits.shape() == shape && len > 0) {
            // A softmax adds up to 1 unless it is NaN, so no pass need look at its weights first.
            Some(logits) => {
                let is_nan = !row_maxima(self.as_rows(logits)).abs().lt(f64::INFINITY);
                let are_short = weights.dtype() == DType::F32 && len <= Places::LONGEST_SHARED_ROW;
                let weights =
                    if are_short { weights } else { rounded_up(weights * 2f64.powi(TOTAL_BITS - 1)) };
                (find(weights), is_nan, q.terms.literal(false))
            }
            None => {
                let heaviest = row_maxima(weights.lt(0).select(f64::INFINITY, weights));
                let is_bad = heaviest.le(0) | heaviest.eq(f64::INFINITY);
                (find(fixed_point(weights, heaviest)), heaviest.is_nan(), is_bad)
            }
        };
        let error =
            Error::new(ErrorKind::Data, "a quantile's `weights` must be finite, not negative, and not all 0");
        Ok(match found.dtype().is_float() {
            true => is_nan.select(f64::NAN, found).guard(is_bad, error),
            false => found.guard(is_bad | is_nan, error),
        })
    }

    /// The call's value. `find` gives the results of each row, which become a first axis if they are a `vector`.
    fn finish(
        &self,
        call: &Call<'t>,
        vector: bool,
        find: impl FnOnce() -> Result<Expr<'t>>,
    ) -> Result<Tensor<'t>> {
        // This fold is built first, so that the planner has it join a pass of the selection.
        let greatest = self.parts.map_or_else(|| row_maxima(self.items), |parts| parts.greatest);
        let found = find()?;
        let found = match greatest.dtype().is_float() {
            true => greatest.is_nan().select(greatest, found),
            false => found.failing_with(greatest.broadcast(&found.shape())),
        };
        let keepdims = call.get("keepdims").flag()?;
        let (found, reduced_extent) = match self.parts {
            Some(parts) => (parts.put_back(found), Some(parts.sizes.len())),
            None => (found, keepdims.then_some(1)),
        };
        let (extents, is_reduced) = (self.source.x.shape(), |axis| self.axes.contains(&axis));
        let kept = |axis: usize| if is_reduced(axis) { reduced_extent } else { Some(extents[axis]) };
        let before = |axis| vector.then(|| found.row_len()).into_iter().chain((0..axis).filter_map(kept));
        let shape: Vec<_> = before(extents.len()).collect();
        check_size(&shape)?;
        let result = if vector { last_moved_to(found, 0) } else { found }.reshape(&shape);
        let source = Tensor { mask: self.source.mask.filter(|_| self.mask.is_none()), ..self.source };
        Ok(source.moved_to(result, |axis| (!is_reduced(axis)).then(|| before(axis).count()))?.as_total())
    }
}

/// Which of several equal zeros has a place is not worth finding out.
fn unsigned_zeros(x: Expr<'_>) -> Expr<'_> {
    if x.dtype().is_float() { x + 0 } else { x }
}

/// `x` as `f64`. A scalar stays one.
fn as_f64(x: Expr<'_>) -> Expr<'_> {
    if x.host().is_some() { x.host_as(DType::F64) } else { x.cast(DType::F64) }
}

/// `weights` as integers, whose sums are the same in any order. Each row is scaled by a power of two, so that a row
/// full of its `heaviest` weight would fit [`TOTAL_BITS`].
fn fixed_point<'t>(weights: Expr<'t>, heaviest: Expr<'t>) -> Expr<'t> {
    let (raw, fraction_bits, bias) = match weights.dtype() {
        DType::F32 => (DType::U32, 23, 127),
        _ => (DType::U64, 52, 1023),
    };
    // Times this, the heaviest is below 4.
    let exponent = (heaviest.bits(raw) >> fraction_bits).min(2 * bias - 1);
    let unit = ((exponent.like(2 * bias) - exponent) << fraction_bits).bits(weights.dtype());
    let scale =
        weights.terms.number((1u64 << (TOTAL_BITS - 2)) / weights.row_len().next_power_of_two() as u64);
    rounded_up(weights * unit * scale.host_as(DType::F64))
}

/// A weight above 0 stays so.
fn rounded_up(weights: Expr<'_>) -> Expr<'_> {
    weights.apply(Op::Ceil, &[]).cast(DType::I64)
}

pub(crate) fn median<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let rows = Rows::of(call)?;
    let mean =
        |[a, b]: [Expr<'t>; 2], _| (a + b).abs().lt(f64::INFINITY).select((a + b) * 0.5, a * 0.5 + b * 0.5);
    rows.finish(call, false, || Ok(rows.interpolated(call.terms.literal(0.5), true, mean)))
}

/// NumPy's interpolation, from the nearer end. Where the gap overflows, each end has its share instead.
fn interpolate<'t>([a, b]: [Expr<'t>; 2], share: Expr<'t>) -> Expr<'t> {
    let (gap, rest) = (b - a, share.like(1) - share);
    gap.lt(f64::INFINITY).select(share.lt(0.5).select(a + gap * share, b - gap * rest), a * rest + b * share)
}

pub(crate) fn quantile<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let (rows, given) = (Rows::of(call)?, call.get("q").tensor()?.unfiltered()?.numeric()?);
    if given.x.rank() > 1 {
        return Err(given.shape_error("`q` is one value, or a one-dimensional array".into()));
    }
    let parts = rows.parts.map_or(1, |parts| parts.sizes.len());
    check_count(&[rows.items.shape_with_rows_of(parts), vec![given.x.len()]].concat())?;
    let q = as_f64(given.x);
    let is_bad = !(q.ge(0) & q.le(1));
    let q = is_bad.select(0.0, q);
    rows.finish(call, given.x.rank() == 1, || {
        let found = match call.get("weights").given() {
            Some(weights) => rows.weighted(q, weights.tensor()?.strong())?,
            None => rows.interpolated(q, false, interpolate),
        };
        Ok(found.guard(is_bad, Error::new(ErrorKind::Data, "a quantile's `q` must lie from 0 to 1")))
    })
}
