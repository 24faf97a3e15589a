//! What every reduction shares: which elements go together, whether by axes, a filter, segments or keys.

use std::rc::Rc;

use super::exchange::Exchange;
use super::groups::Groups;
use super::monoids::End;
use super::rows::{self, Form};
use super::segments::Segments;
use super::{Call, Tensor};
use super::{masks, monoids, selection};
use crate::term::{Combiner, Expr, Primitive, RowFunction};
use crate::{DType, Error, ErrorKind, Op, Result};

/// The groups of elements that one reduction folds. Its results keep the folded axes until [`Folding::finish`].
pub(super) struct Folding<'t> {
    source: Tensor<'t>,
    shape: Vec<usize>,
    axes: Vec<usize>,
    keepdims: bool,
    /// Whether it is of one vector, and the call names no axis.
    is_whole: bool,
    segments: Option<Segments<'t>>,
    groups: Option<Groups<'t>>,
    /// The mask of the results, if the source's lies along an axis that is not folded.
    remaining: Option<Expr<'t>>,
    /// Set where the groups go on in other shards.
    exchange: Option<Rc<Exchange<'t>>>,
}

impl<'t> Folding<'t> {
    /// The groups of a reduction's options.
    pub fn of_reduction(call: &Call<'t>, source: Tensor<'t>) -> Result<Folding<'t>> {
        if let Some(groups) = Groups::of(call, source)? {
            return Ok(Folding::keyed(source, groups));
        }
        if let Some(segments) = Segments::of(call, source)? {
            return Ok(Folding::segmented(source, segments));
        }
        let rank = source.x.rank();
        let axes = call.get("axis").axes(rank, 0..rank)?;
        let (keepdims, exchange) = (call.get("keepdims").flag()?, call.exchange.clone());
        let is_whole = rank == 1 && call.get("axis").given().is_none();
        let kept =
            |axis: usize| axis - if keepdims { 0 } else { axes.partition_point(|&folded| folded < axis) };
        let remaining =
            source.mask.filter(|_| source.masked_axis().is_some_and(|axis| !axes.contains(&axis)));
        let remaining = remaining.map(|mask| {
            masks::moved(mask, rank, kept(rank), |axis| (!axes.contains(&axis)).then(|| kept(axis)))
        });
        Ok(Folding {
            keepdims,
            is_whole,
            exchange,
            remaining: remaining.transpose()?,
            ..Folding::along(source, axes)
        })
    }

    fn keyed(source: Tensor<'t>, groups: Groups<'t>) -> Folding<'t> {
        Folding { groups: Some(groups), ..Folding::along(source, vec![groups.axis]) }
    }

    /// Whether keys say which elements go together, and no mask leaves any out.
    pub fn has_plain_keys(&self) -> bool {
        self.groups.is_some() && self.source.mask.is_none()
    }

    /// Whether the data says which elements go together.
    fn is_irregular(&self) -> bool {
        self.segments.is_some() || self.groups.is_some()
    }

    fn segmented(source: Tensor<'t>, segments: Segments<'t>) -> Folding<'t> {
        Folding { segments: Some(segments), ..Folding::along(source, vec![segments.axis]) }
    }

    /// The elements of `source` along `axes`, which ascend.
    pub fn along(source: Tensor<'t>, axes: Vec<usize>) -> Folding<'t> {
        let (segments, groups, remaining, exchange) = Default::default();
        Folding {
            source,
            shape: source.x.shape(),
            axes,
            keepdims: true,
            is_whole: false,
            segments,
            groups,
            remaining,
            exchange,
        }
    }

    /// A row function. `body` is given the rows, which are segments, groups or lie along `axis`, and the values as floats.
    pub fn map_rows(
        call: &Call<'t>,
        body: impl FnOnce(&Folding<'t>, Expr<'t>) -> Result<Expr<'t>>,
    ) -> Result<Tensor<'t>> {
        let x = call.array("x")?.floating();
        let rows = Folding::of_rows(call, x)?;
        let y = body(&rows, x.x)?;
        Ok(x.with(rows.segments.map_or(y, |segments| segments.or_outside(y, x.x.like(0)))))
    }

    /// The groups of a row function's options.
    pub fn of_rows(call: &Call<'t>, source: Tensor<'t>) -> Result<Folding<'t>> {
        if let Some(groups) = Groups::of(call, source)? {
            return Ok(Folding::keyed(source, groups));
        }
        if let Some(segments) = Segments::of(call, source)? {
            return Ok(Folding::segmented(source, segments));
        }
        let rank = source.x.rank();
        Ok(Folding::along(source, call.get("axis").axes(rank, rank.saturating_sub(1)..rank)?))
    }

    /// The axes that it folds, if each group is all of them.
    pub fn plain_axes(&self) -> Option<&[usize]> {
        (!self.is_irregular()).then_some(&self.axes)
    }

    /// Which elements are in a group, unless all are.
    pub fn members(&self) -> Option<Expr<'t>> {
        self.segments.map(|segments| segments.inside()).or(self.source.mask)
    }

    /// `function` of the rows as one term, for the rewrite pass to expand. Segments have one form on every back end.
    pub fn deferred(&self, function: RowFunction, scalars: &[Expr<'t>]) -> Expr<'t> {
        let x = self.source.x;
        let is_norm = !matches!(function, RowFunction::Softmax | RowFunction::LogSoftmax);
        // In groups, a maximum and a sum need no sort. The rewrite pass cannot add the faults of an unscaled sum.
        if self.groups.is_some() || is_norm && x.terms.options.unscaled_sums {
            return rows::apply(function, self, x, scalars, Form::TwoFolds);
        }
        if self.segments.is_some() {
            // Each fold of segments takes stages of its own. But the single fold of a norm needs each row's first element.
            return rows::apply(
                function,
                self,
                x,
                scalars,
                if is_norm { Form::TwoFolds } else { Form::OneFold },
            );
        }
        let operands: Vec<_> = [x]
            .into_iter()
            .chain(self.source.mask.map(|mask| mask.broadcast(&self.shape)))
            .chain(scalars.iter().copied())
            .collect();
        x.terms.push(Primitive::Rows { function, axes: self.axes.clone() }, &operands, x.dtype(), &self.shape)
    }

    /// A value for each group, in a shape that broadcasts over the group's elements.
    pub fn spread(&self, totals: Expr<'t>) -> Expr<'t> {
        let totals = self.groups.map_or(totals, |groups| groups.spread(totals));
        self.segments.map_or(totals, |segments| segments.spread(totals))
    }

    /// Whether a second fold, over what [`Folding::spread`] gives, costs little more than the first.
    pub fn can_spread(&self) -> bool {
        self.exchange.is_none() && (self.groups.is_some() || self.first(self.source.x).is_some())
    }

    /// The first element of each group, unless a mask may leave it out.
    pub fn first(&self, x: Expr<'t>) -> Option<Expr<'t>> {
        let is_plain = self.source.mask.is_none() && !self.is_irregular() && x.len() > 0;
        is_plain.then(|| self.axes.iter().fold(x, |x, &axis| x.slice(axis, 0, 1)))
    }

    /// Whether each group is from one to `most` elements of one array.
    pub fn has_at_most(&self, most: usize) -> bool {
        (1..=most).contains(&self.len()) && !self.is_irregular() && self.exchange.is_none()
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
        match (self.segments, self.groups) {
            (Some(segments), _) => segments.fold(combiner, &parts),
            (_, Some(groups)) => groups.fold(combiner, &parts),
            _ if self.is_whole => combiner.fold_whole(&parts),
            _ => combiner.fold(&parts, &self.axes),
        }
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
            && !self.is_irregular()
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
            (Some(segments), _) => segments.lengths(),
            (_, mask) if let Some(groups) = self.groups => groups.sizes(mask, self.shape.len()),
            (_, Some(mask)) if !self.axes.is_empty() => self.own_sum(mask.cast(DType::I64)),
            _ => self.source.x.terms.number(self.len()),
        }
    }

    /// The position of each group's first extreme element: within the group, or where groups have keys, along the axis.
    pub fn find(&self, x: Expr<'t>, end: End) -> Expr<'t> {
        if let Some(groups) = self.groups {
            // Two plain folds need no sort.
            let best = groups.spread(self.fold(&monoids::extreme(x, end), &[x])[0]);
            let positions = x
                .terms
                .iota(self.len(), selection::position_dtype(self.len()))
                .spread(&self.axes, &self.shape);
            let first = monoids::extreme(positions, End::Least);
            return self.fold(&first, &[(x.eq(best) | x.is_nan()).select(positions, first.identity[0])])[0]
                .cast(DType::I64);
        }
        let has_gaps = |mask: Expr<'t>| {
            self.axes.contains(&masks::masked_axis(mask, self.shape.len()))
                && (self.axes.len() > 1 || !matches!(mask.primitive(), Primitive::Prefix(_)))
        };
        let positions = match self.source.mask {
            Some(mask) if has_gaps(mask) => {
                let ones = mask.broadcast(&self.shape).cast(selection::position_dtype(self.len()));
                monoids::sum(ones).scan(&[ones], &self.axes, true, false)[0]
            }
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
            (_, Some(segments)) => (found - segments.starts()).max(0),
            _ => found,
        }
    }

    /// `result`, for a reduction that has none for an empty group.
    pub fn nonempty(&self, name: &str, result: Expr<'t>) -> Result<Expr<'t>> {
        let message = format!("`{name}` of an empty set of elements has no value");
        if self.len() == 0 && self.exchange.is_none() && !self.is_irregular() && self.source.mask.is_none() {
            return Err(self.source.shape_error(message));
        }
        // A mask along another axis leaves out whole groups, and a gradient would meet their faults.
        if self.remaining.is_some() && self.len() > 0 && self.exchange.is_none() {
            return Ok(result);
        }
        let error = Error::new(ErrorKind::Data, message).with_help(if name.starts_with("arg") {
            "test the count first with `if`"
        } else {
            "give it a value to start from, with `initial = v`"
        });
        Ok(result.guard(self.count().eq(0), error))
    }

    /// The reduction's value, from a result with the folded axes kept.
    pub fn finish(&self, like: Tensor<'t>, result: Expr<'t>) -> Tensor<'t> {
        let result = if self.keepdims { result } else { result.squeeze(&self.axes) };
        Tensor { mask: self.remaining, ..like.with(result).as_total() }
    }
}
