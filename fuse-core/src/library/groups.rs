//! The slices of an axis that share a key, as the option `groups` gives them.

use super::monoids;
use super::selection::{for_each_slice, position_dtype};
use super::{Call, Tensor};
use crate::limits::check_size;
use crate::target::LONGEST_SORTED_ROW;
use crate::term::{Combiner, Expr, Scatter, element_count};
use crate::{DType, Error, ErrorKind, Result};

#[derive(Clone, Copy)]
pub(super) struct Groups<'t> {
    pub axis: usize,
    /// How many there are.
    count: usize,
    /// For each slice, its group. It is in range, and an error where the user's was not.
    key: Expr<'t>,
}

/// `given` as keys below `count`, in the narrowest type that holds them. One out of range is clamped, and an `error`.
pub(super) fn checked_keys<'t>(given: Tensor<'t>, count: usize, error: Error) -> Result<Expr<'t>> {
    let (index, count_term) = (given.index()?, given.x.terms.number(count));
    if count == 0 && index.len() > 0 {
        return Err(Error::new(ErrorKind::Shape, "every index is out of range for a length of 0"));
    }
    let narrow = given.dtype.promote(DType::I32) == Some(DType::I32);
    let index = if narrow { given.x.strong().cast(position_dtype(count)) } else { index };
    let always_in_range =
        given.dtype.integer_range().is_some_and(|(least, most)| least == 0 && most < count as i128);
    Ok(if always_in_range {
        index
    } else {
        index.max(0).min(count_term - 1).guard(index.lt(0) | index.ge(count_term), error)
    })
}

impl<'t> Groups<'t> {
    /// The groups of `source`, if the call has any.
    pub fn of(call: &Call<'t>, source: Tensor<'t>) -> Result<Option<Groups<'t>>> {
        let refuse = |message: &str, help: &str| Err(Error::new(ErrorKind::Type, message).with_help(help));
        let (given, count) = match (call.get("groups").given(), call.get("length").given()) {
            (None, None) => return Ok(None),
            (None, _) => {
                return refuse(
                    "`length` is the number of groups",
                    "give each slice's group too, as `groups = key`",
                );
            }
            (_, None) => {
                return refuse(
                    "`groups` needs the number of groups",
                    "add `length = n`, where the keys lie from 0 to `n - 1`",
                );
            }
            _ if call.get("segments").given().is_some() => {
                return refuse(
                    "a call takes `groups` or `segments`, but not both",
                    "segments are for sorted keys",
                );
            }
            (Some(given), Some(count)) => (given.tensor()?.strong(), count.extent()?),
        };
        let mut shape = source.x.shape();
        if shape.is_empty() {
            return Err(source.shape_error("a value with no axes has no groups".into()));
        }
        let axis = call.get("axis").given().map_or(Ok(0), |axis| axis.axis(shape.len()))?;
        shape[axis] = count;
        check_size(&shape)?;
        for_each_slice(given, "groups", source, axis)?;
        let error = Error::new(ErrorKind::Data, "a key is out of range for `groups`")
            .at(given.node)
            .with_help("keys lie from 0 to `length - 1`");
        // The reductions of one key then have the same terms for it, and so sort it once.
        let key = call.terms.blaming(given.node, || checked_keys(given, count, error))?.cast(DType::I64);
        Ok(Some(Groups { axis, count, key: given.mask.map_or(key, |mask| mask.select(key, 0)) }))
    }

    pub fn fold(&self, combiner: &Combiner<'t>, parts: &[Expr<'t>]) -> Vec<Expr<'t>> {
        combiner.fold_groups(parts, self.axis, self.key, self.count)
    }

    /// How many slices each has, laid along the axis of `rank` axes. `mask` says which exist.
    pub fn sizes(&self, mask: Option<Expr<'t>>, rank: usize) -> Expr<'t> {
        let ones = mask
            .map_or(self.key.like(1).broadcast(&self.key.shape()), |mask| mask.flatten().cast(DType::I64));
        monoids::sum(ones).fold_groups(&[ones], 0, self.key, self.count)[0].spread_along(self.axis, rank)
    }

    /// For each slice, what `totals` has for its group.
    pub fn spread(&self, totals: Expr<'t>) -> Expr<'t> {
        if totals.rank() == 0 { totals } else { totals.take(self.axis, self.key.unguarded()) }
    }
}

/// `key` in stable order, the positions that it came from, and where each of `count` groups starts and ends in that order.
pub(crate) fn sorted<'t>(key: Expr<'t>, count: usize) -> ([Expr<'t>; 2], [Expr<'t>; 2]) {
    let (terms, [keys, order]) = (key.terms, key.cast(position_dtype(count)).sorted_below(count));
    let len = key.len();
    let positions = terms.iota(len, position_dtype(len + 1));
    // One block sorts a short row, and would do so again for the stage that wanted its second result.
    let keys = if len <= LONGEST_SORTED_ROW { key.pick(order).cast(keys.dtype()) } else { keys };
    // Each run of equal keys writes its own bounds, so a group that has none keeps 0 for both.
    let bound = |bound: Expr<'t>, neighbour: Expr<'t>| {
        let inside = neighbour.max(0).min(terms.number(len - 1));
        let is_last = inside.ne(neighbour) | keys.pick(inside.cast(DType::I64)).ne(keys);
        terms
            .scatter(Scatter::StoreOverZeros, count, &[len], &[[keys.cast(DType::I64), bound, is_last]])
            .cast(DType::I64)
    };
    ([keys, order], [bound(positions, positions - 1), bound(positions + 1, positions + 1)])
}

/// For each element of `shape`, its row-major position once its slice of `axis` has gone to its place among `count`.
pub(crate) fn flat_positions<'t>(
    places: Expr<'t>,
    count: impl FnOnce() -> Expr<'t>,
    axis: usize,
    shape: &[usize],
) -> Expr<'t> {
    let along = |axes: std::ops::Range<usize>| {
        let len = element_count(&shape[axes.clone()]);
        (len != 1).then(|| (places.terms.iota(len, DType::I64).spread(&axes.collect::<Vec<_>>(), shape), len))
    };
    let places = places.spread(&[axis], shape);
    let slice = along(0..axis).map_or(places, |(batch, _)| batch * count() + places);
    along(axis + 1..shape.len()).map_or(slice, |(column, len)| slice * places.terms.number(len) + column)
}
