//! The items of each segment or group in order, for their quantiles.

use super::groups::Groups;
use super::monoids::{self, End};
use super::order::{last_moved_to, moved_last};
use super::segments::Segments;
use super::{Call, Tensor, selection};
use crate::term::{Expr, Neighbour, Places};
use crate::{DType, Result};

/// The segments or groups of an axis. A value for each has the source's other axes, then the parts, then one more axis.
#[derive(Clone, Copy)]
pub(super) struct Parts<'t> {
    pub axis: usize,
    /// For each slice, its part. One that is in none has their number, and so sorts last.
    keys: Expr<'t>,
    pub sizes: Expr<'t>,
    /// The greatest item of each. It is NaN where any item is, and has the faults of them all.
    pub greatest: Expr<'t>,
}

impl<'t> Parts<'t> {
    /// The parts of `source`, if the call has any.
    pub fn of(call: &Call<'t>, source: Tensor<'t>) -> Result<Option<Parts<'t>>> {
        let (rank, maximum) = (source.x.rank(), monoids::extreme(source.x, End::Greatest));
        let items = || selection::masked(source.mask, &maximum, &[source.x], &source.x.shape());
        let parts = |axis,
                     sizes: Expr<'t>,
                     exists: Option<Expr<'t>>,
                     spread: &dyn Fn(Expr<'t>) -> Expr<'t>,
                     greatest| {
            let (count, greatest) = (sizes.len(), moved_last(greatest, &[axis]));
            let none = call.terms.number(count).cast(DType::I64);
            let keys = if count == 0 {
                none
            } else {
                spread(call.terms.iota(count, DType::I64).spread_along(axis, rank))
            };
            Parts {
                axis,
                keys: exists.map_or(keys, |exists| exists.select(keys, none)).flatten().unguarded(),
                sizes: sizes.reshape(&[count, 1]).unguarded(),
                greatest: greatest.reshape(&[greatest.shape(), vec![1]].concat()),
            }
        };
        if let Some(groups) = Groups::of(call, source)? {
            let (sizes, greatest) = (groups.sizes(source.mask, rank), groups.fold(&maximum, &items())[0]);
            return Ok(Some(parts(groups.axis, sizes, source.mask, &|x| groups.spread(x), greatest)));
        }
        Ok(Segments::of(call, source)?.map(|segments| {
            let (inside, greatest) = (segments.inside(), segments.fold(&maximum, &items())[0]);
            parts(segments.axis, segments.lengths(), Some(inside), &|x| segments.spread(x), greatest)
        }))
    }

    /// The item of each part at each of its `ranks`, or the one after it. Each row of `items` runs along the axis.
    pub fn ranked(&self, items: Expr<'t>, ranks: Expr<'t>, neighbour: Neighbour) -> Expr<'t> {
        let (len, count) = (items.row_len(), self.sizes.len());
        let by_value = items.positions(Places::Leading { descending: false, bits: None }, &[], len);
        let keys = self.keys.cast(selection::position_dtype(count + 1)).pick(by_value);
        // The second sort is stable, so each part stays in order.
        let sorted = items.pick(by_value).pick(keys.sorted_below(count + 1)[1]);
        let starts = monoids::sum(self.sizes).scan(&[self.sizes], &[0], true, false)[0];
        let ranks = if neighbour == Neighbour::Upper { (ranks + 1).min(self.sizes - 1) } else { ranks };
        let positions = (starts + ranks).max(0).min(items.terms.number(len - 1));
        let in_rows = positions.reshape(&items.shape_with_rows_of(count * ranks.row_len()));
        sorted.pick(in_rows).reshape(&ranks.shape())
    }

    /// Values for each part, with the parts moved back to the axis that they came from.
    pub fn put_back(&self, values: Expr<'t>) -> Expr<'t> {
        last_moved_to(moved_last(values, &[values.rank() - 2]), self.axis)
    }
}
