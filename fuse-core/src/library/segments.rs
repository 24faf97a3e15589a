//! The stretches of an axis that the option `segments` marks out.

use super::monoids::{self, End};
use super::{Call, Tensor, selection};
use crate::term::{Combiner, Expr, Scatter};
use crate::{DType, Error, ErrorKind, Result};

/// Segment `k` is `starts[k]..ends[k]` along `axis`. Every bound is in range, even where the user's was not.
#[derive(Clone, Copy)]
pub(super) struct Segments<'t> {
    pub axis: usize,
    /// The data's extent along that axis, and its rank.
    len: usize,
    rank: usize,
    offsets: Expr<'t>,
    starts: Expr<'t>,
    ends: Expr<'t>,
    /// Whether the user's offsets were all in order and in range.
    are_valid: Expr<'t>,
    /// A value with no axes, which is an error unless they were.
    verdict: Expr<'t>,
}

impl<'t> Segments<'t> {
    /// The segments of `source`, if the call has any.
    pub fn of(call: &Call<'t>, source: Tensor<'t>) -> Result<Option<Segments<'t>>> {
        let Some(given) = call.get("segments").given() else { return Ok(None) };
        let shape = source.unfiltered()?.x.shape();
        if shape.is_empty() {
            return Err(source.shape_error("a value with no axes has no segments".into()));
        }
        let axis = call.get("axis").given().map_or(Ok(0), |axis| axis.axis(shape.len()))?;
        let given = given.tensor()?.unfiltered()?;
        let index = given.index()?;
        if index.rank() != 1 || index.len() == 0 {
            return Err(given.shape_error(
                "`segments` takes one-dimensional offsets, one more than there are segments".into(),
            ));
        }
        let (count, len) = (index.len() - 1, index.terms.number(shape[axis]));
        // A lone offset is checked as an empty segment.
        let [low, high] = [0, count.min(1)].map(|first| index.slice(0, first, count.max(1)));
        let valid = low.ge(0) & low.le(high) & high.le(len);
        let are_valid = monoids::extreme(valid, End::Least).fold(&[valid], &[0])[0].reshape(&[]);
        let error = Error::new(ErrorKind::Data, "segment offsets are out of order or out of range")
            .at(given.node)
            .with_help("offsets must not decrease, and lie from 0 to the length of the axis");
        let mut offsets = index.max(0).min(len);
        // The CPU reads each segment by itself, which for overlapping ones would take quadratic time.
        if call.terms.options.few_threads {
            offsets = are_valid.select(offsets, 0);
        }
        let [starts, ends] = [0, 1].map(|first| offsets.slice(0, first, count));
        let verdict = are_valid.guard(!are_valid, error);
        Ok(Some(Segments {
            axis,
            len: shape[axis],
            rank: shape.len(),
            offsets,
            starts,
            ends,
            are_valid,
            verdict,
        }))
    }

    /// Where each segment starts, laid along the axis.
    pub fn starts(&self) -> Expr<'t> {
        self.starts.spread_along(self.axis, self.rank)
    }

    /// How long each is, likewise.
    pub fn lengths(&self) -> Expr<'t> {
        (self.ends - self.starts).spread_along(self.axis, self.rank)
    }

    pub fn fold(&self, combiner: &Combiner<'t>, parts: &[Expr<'t>]) -> Vec<Expr<'t>> {
        let totals = combiner.fold_segments(parts, self.axis, [self.starts, self.ends]);
        totals.into_iter().map(|total| self.checked(total)).collect()
    }

    /// A scan of each segment by itself. What it gives outside them all is of no use.
    pub fn scan(
        &self,
        combiner: &Combiner<'t>,
        parts: &[Expr<'t>],
        exclusive: bool,
        reverse: bool,
    ) -> Vec<Expr<'t>> {
        let firsts = if reverse { self.ends - 1 } else { self.starts };
        let restarts =
            firsts.marks(self.starts.lt(self.ends), self.len).spread(&[self.axis], &parts[0].shape());
        combiner.scan_segments(restarts, parts, self.axis, exclusive, reverse)
    }

    /// For each element, what `totals` has for its segment. An element outside them all gets any segment's.
    pub fn spread(&self, totals: Expr<'t>) -> Expr<'t> {
        if totals.rank() == 0 || self.len == 0 {
            return if totals.rank() == 0 { totals } else { totals.slice(self.axis, 0, 0) };
        }
        let (terms, count) = (totals.terms, self.starts.len());
        // Only valid offsets give each segment that is not empty a first element of its own.
        let write = [
            self.starts.min(terms.number(self.len - 1)),
            terms.iota(count, selection::position_dtype(count)),
            self.starts.lt(self.ends) & self.are_valid,
        ];
        let marks = terms.scatter(Scatter::StoreOverZeros, self.len, &[count], &[write]);
        let numbers = monoids::extreme(marks, End::Greatest).scan(&[marks], &[0], false, false)[0];
        totals.take(self.axis, numbers.cast(DType::I64))
    }

    /// `x` inside the segments, and `outside` before the first and after the last.
    pub fn or_outside(&self, x: Expr<'t>, outside: Expr<'t>) -> Expr<'t> {
        self.checked(self.inside().select(x, outside))
    }

    /// Whether each position along the axis is in a segment.
    pub fn inside(&self) -> Expr<'t> {
        let positions = self.offsets.terms.iota(self.len, DType::I64);
        let [first, last] = [0, self.starts.len()].map(|end| self.offsets.slice(0, end, 1));
        (positions.ge(first) & positions.lt(last)).spread_along(self.axis, self.rank)
    }

    fn checked(&self, x: Expr<'t>) -> Expr<'t> {
        x.failing_with(self.verdict.broadcast(&x.shape()))
    }
}
