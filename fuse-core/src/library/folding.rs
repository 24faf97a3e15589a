//! What every reduction shares: which elements go together, whether by axes, a filter or segments.

use std::rc::Rc;

use super::exchange::Exchange;
use super::monoids::End;
use super::{Call, Tensor};
use super::{monoids, selection};
use crate::target::TINY_FOLD;
use crate::term::{Combiner, Expr, Primitive, RowFunction, Scatter};
use crate::{DType, Error, ErrorKind, Op, Result};

/// The groups of elements that one reduction folds. Its results keep the folded axes until [`Folding::finish`].
pub(super) struct Folding<'t> {
    source: Tensor<'t>,
    shape: Vec<usize>,
    axes: Vec<usize>,
    keepdims: bool,
    segments: Option<Segments<'t>>,
    /// Set where the groups go on in other shards.
    exchange: Option<Rc<Exchange<'t>>>,
}

/// Segment `k` is `starts[k]..ends[k]`. Both are in range, and faulted where the user's were not.
#[derive(Clone, Copy)]
struct Segments<'t> {
    starts: Expr<'t>,
    ends: Expr<'t>,
}

impl<'t> Folding<'t> {
    /// The groups of a reduction's options.
    pub fn of_reduction(call: &Call<'t>, source: Tensor<'t>) -> Result<Folding<'t>> {
        let shape = source.x.shape();
        let Some(offsets) = call.get("segments").given() else {
            let axes = call.get("axis").axes(shape.len(), 0..shape.len())?;
            let (keepdims, exchange) = (call.get("keepdims").flag()?, call.exchange.clone());
            return Ok(Folding { source, shape, axes, keepdims, segments: None, exchange });
        };
        if source.unfiltered()?.x.rank() == 0 {
            return Err(source.shape_error("a value with no axes has no segments".into()));
        }
        let axis = call.get("axis").given().map_or(Ok(0), |axis| axis.axis(shape.len()))?;
        let segments = Some(Segments::new(offsets.tensor()?.unfiltered()?, shape[axis])?);
        Ok(Folding { source, shape, axes: vec![axis], keepdims: true, segments, exchange: None })
    }

    /// The elements of `source` along `axes`, which ascend.
    pub fn along(source: Tensor<'t>, axes: Vec<usize>) -> Folding<'t> {
        Folding { source, shape: source.x.shape(), axes, keepdims: true, segments: None, exchange: None }
    }

    /// A row function. `body` is given the rows, along `axis` or the last, and the values as floats.
    pub fn map_rows(
        call: &Call<'t>,
        body: impl FnOnce(&Folding<'t>, Expr<'t>) -> Result<Expr<'t>>,
    ) -> Result<Tensor<'t>> {
        let (x, axis) = (call.array("x")?.floating(), call.get("axis"));
        let rank = x.x.rank();
        Ok(x.with(body(&Folding::along(x, axis.axes(rank, rank.saturating_sub(1)..rank)?), x.x)?))
    }

    /// `function` of the rows as one term, for the rewrite pass to expand.
    pub fn deferred(&self, function: RowFunction, scalars: &[Expr<'t>]) -> Expr<'t> {
        let x = self.source.x;
        let operands: Vec<_> =
            [x].into_iter().chain(self.source.mask).chain(scalars.iter().copied()).collect();
        x.terms.push(Primitive::Rows { function, axes: self.axes.clone() }, &operands, x.dtype(), &self.shape)
    }

    /// The first element of each group, unless a mask may leave it out.
    pub fn first(&self, x: Expr<'t>) -> Option<Expr<'t>> {
        let is_plain = self.source.mask.is_none() && self.segments.is_none() && x.len() > 0;
        is_plain.then(|| self.axes.iter().fold(x, |x, &axis| x.slice(axis, 0, 1)))
    }

    /// Whether each group is so few elements of one array that a thread takes them all.
    pub fn is_tiny(&self) -> bool {
        (1..=TINY_FOLD).contains(&self.len()) && self.segments.is_none() && self.exchange.is_none()
    }

    /// How many elements a group has at most.
    pub fn len(&self) -> usize {
        self.axes.iter().map(|&axis| self.shape[axis]).product()
    }

    pub fn fold(&self, combiner: &Combiner<'t>, parts: &[Expr<'t>]) -> Vec<Expr<'t>> {
        self.join_shards(combiner, self.fold_own(combiner, parts))
    }

    fn join_shards(&self, combiner: &Combiner<'t>, own: Vec<Expr<'t>>) -> Vec<Expr<'t>> {
        let Some(exchange) = &self.exchange else { return own };
        combiner.fold(&own.iter().map(|&part| exchange.stack(part)).collect::<Vec<_>>(), &[0])
    }

    fn fold_own(&self, combiner: &Combiner<'t>, parts: &[Expr<'t>]) -> Vec<Expr<'t>> {
        let parts = selection::masked(self.source.mask, combiner, parts, &self.shape);
        let Some(segments) = self.segments else { return combiner.fold(&parts, &self.axes) };
        // A scan that restarts at each segment costs the same however uneven they are.
        let (terms, len) = (segments.starts.terms, self.len());
        let [starts, ends] = [segments.starts, segments.ends]
            .map(|bounds| bounds.spread_along(self.axes[0], self.shape.len()));
        let last = terms.number(len.saturating_sub(1));
        let mark =
            [segments.starts.min(last), terms.literal(true).strong(), segments.starts.lt(segments.ends)];
        let restarts = terms.scatter(Scatter::StoreOverZeros, len, &segments.starts.shape(), &[mark]);
        let running = combiner.scan_segments(restarts.spread(&self.axes, &self.shape), &parts, self.axes[0]);
        let total = |(part, &identity): (&Expr<'t>, &Expr<'t>)| {
            starts.lt(ends).select(part.take(self.axes[0], (segments.ends - 1).max(0)), identity)
        };
        running.iter().zip(&combiner.identity).map(total).collect()
    }

    /// Each group's sum within this shard, which for floats may be -0.
    fn own_sum(&self, x: Expr<'t>) -> Expr<'t> {
        let terms = monoids::narrowed(x, self.len());
        self.fold_own(&monoids::sum(terms), &[terms])[0].cast(x.dtype())
    }

    pub fn sum(&self, x: Expr<'t>) -> Expr<'t> {
        let total = self.join_shards(&monoids::sum(x), vec![self.own_sum(x)])[0];
        // An inner sum of squares is common, and cannot be -0.
        let squares = x.primitive() == Primitive::Map(Op::Mul) && x.operands()[0].id == x.operands()[1].id;
        if squares
            && self.len() > 0
            && self.source.mask.is_none()
            && self.segments.is_none()
            && self.exchange.is_none()
        {
            total
        } else {
            total + 0
        }
    }

    /// How many elements each group has.
    pub fn count(&self) -> Expr<'t> {
        let Some(exchange) = &self.exchange else { return self.own_count() };
        let counts = self.counts_by_shard(exchange);
        monoids::sum(counts).fold(&[counts], &[0])[0]
    }

    fn counts_by_shard(&self, exchange: &Exchange<'t>) -> Expr<'t> {
        exchange.stack(self.own_count().cast(DType::I64).broadcast(&vec![1; self.shape.len()]))
    }

    fn own_count(&self) -> Expr<'t> {
        match (self.segments, self.source.mask) {
            (Some(segments), _) => {
                (segments.ends - segments.starts).spread_along(self.axes[0], self.shape.len())
            }
            (_, Some(mask)) if !self.axes.is_empty() => self.own_sum(mask.cast(DType::I64)),
            _ => self.source.x.terms.number(self.len()),
        }
    }

    /// The position within each group of its first extreme element.
    pub fn find(&self, x: Expr<'t>, end: End) -> Expr<'t> {
        let positions = match self.source.mask {
            Some(mask) if !self.axes.is_empty() => selection::ranks(mask),
            _ => x
                .terms
                .iota(self.len(), selection::position_dtype(self.len()))
                .spread(&self.axes, &self.shape),
        };
        let state = self.fold_own(&monoids::extreme_position(x, positions, end), &[x, positions]);
        let found = state[1].cast(DType::I64);
        match (&self.exchange, self.segments) {
            (Some(exchange), _) => {
                let counts = self.counts_by_shard(exchange);
                let found =
                    exchange.stack(found) + monoids::sum(counts).scan(&[counts], &[0], true, false)[0];
                monoids::extreme_position(x, found, end).fold(&[exchange.stack(state[0]), found], &[0])[1]
            }
            (_, Some(segments)) => {
                (found - segments.starts.spread_along(self.axes[0], self.shape.len())).max(0)
            }
            _ => found,
        }
    }

    /// `result`, for a reduction that has none for an empty group.
    pub fn nonempty(&self, name: &str, result: Expr<'t>) -> Result<Expr<'t>> {
        let message = format!("`{name}` of an empty set of elements has no value");
        if self.len() == 0 && self.exchange.is_none() && self.segments.is_none() && self.source.mask.is_none()
        {
            return Err(self.source.shape_error(message));
        }
        let error = Error::new(ErrorKind::Data, message)
            .with_help("test the count first with `if`, or use `reduce` with an initial value");
        Ok(result.guard(self.count().eq(0), error))
    }

    /// The reduction's value, from a result with the folded axes kept.
    pub fn finish(&self, like: Tensor<'t>, result: Expr<'t>) -> Tensor<'t> {
        let result = if self.keepdims { result } else { result.squeeze(&self.axes) };
        Tensor { mask: self.source.mask.filter(|_| self.axes.is_empty()), ..like.with(result).as_total() }
    }
}

impl<'t> Segments<'t> {
    fn new(offsets: Tensor<'t>, len: usize) -> Result<Segments<'t>> {
        let index = offsets.index()?;
        if index.rank() != 1 || index.len() == 0 {
            return Err(offsets.shape_error(
                "`segments` takes one-dimensional offsets, one more than there are segments".into(),
            ));
        }
        let [starts, ends] = [0, 1].map(|first| index.slice(0, first, index.len() - 1));
        let len = index.terms.number(len);
        let error = Error::new(ErrorKind::Data, "segment offsets are out of order or out of range")
            .at(offsets.node)
            .with_help("offsets must not decrease, and lie from 0 to the length of the axis");
        let bad = starts.lt(0) | starts.gt(ends) | ends.gt(len);
        Ok(Segments { starts: starts.max(0).min(len), ends: ends.max(0).min(len).guard(bad, error) })
    }
}
