//! Finds the equal ones among the indices of an assignment, in time and memory that follow their number.

use super::monoids::{self, End};
use super::order::count_before;
use super::selection::position_dtype;
use crate::DType;
use crate::term::{Combiner, Expr, Scatter, element_count};

/// Up to this many keys, each finds its equals by looking at all the others.
const MOST_COMPARED_KEYS: usize = 1024;
/// The same where there are no idle threads to do that.
const MOST_SERIALLY_COMPARED_KEYS: usize = 64;
/// More keys meet in a table with an entry for each possible one, unless most of that would be idle. They are then sorted.
const MOST_TABLE_ENTRIES_PER_KEY: usize = 64;
/// In an assignment of up to this many elements, a further stage would take longer than a comparison for each element.
const MOST_COMPARING_ELEMENTS: usize = 1 << 18;
/// So many elements of a slice stay in the registers of a few warps.
const LONGEST_COMPARING_SLICE: usize = 4096;

/// The most elements that a thread takes together.
const SHARING_ELEMENTS: usize = 8;

pub(super) struct Duplicates<'t> {
    /// For each slice of `axis`, an `i64` below `count`.
    pub keys: Expr<'t>,
    pub count: usize,
    pub axis: usize,
}

impl<'t> Duplicates<'t> {
    fn compares_all(&self) -> bool {
        let few_threads = self.keys.terms.options.few_threads;
        self.keys.len() <= if few_threads { MOST_SERIALLY_COMPARED_KEYS } else { MOST_COMPARED_KEYS }
    }

    fn narrow_keys(&self) -> Expr<'t> {
        self.keys.cast(position_dtype(self.count))
    }

    fn positions(&self) -> Expr<'t> {
        self.keys.terms.iota(self.keys.len(), position_dtype(self.keys.len()))
    }

    /// For each element of `shape`, whether no later slice has the key of its own.
    pub fn is_last(&self, shape: &[usize]) -> Expr<'t> {
        let (terms, len, axis) = (self.keys.terms, self.keys.len(), self.axis);
        let (within, width) = (Vec::from_iter(axis + 1..shape.len()), element_count(&shape[axis + 1..]));
        if !(len..=LONGEST_COMPARING_SLICE).contains(&width) || element_count(shape) > MOST_COMPARING_ELEMENTS
        {
            return self.equal_at(End::Greatest).eq(self.positions()).spread(&[axis], shape);
        }
        // Each element of a slice looks at one other key, so the stage that writes the slice can find the answer.
        // Where there are elements to spare, neighbours look at the same one, which a thread then loads once.
        let shift = (width / len).min(SHARING_ELEMENTS).ilog2();
        let others = terms.blaming(self.keys.origin(), || {
            (terms.iota(width, DType::I32) >> shift).min(terms.number(len - 1))
        });
        let keys = self.narrow_keys();
        let is_equal =
            keys.take(0, others.cast(DType::I64)).spread(&within, shape).eq(keys.spread(&[axis], shape));
        let is_later = is_equal & others.spread(&within, shape).gt(self.positions().spread(&[axis], shape));
        !monoids::extreme(is_later, End::Greatest).fold(&[is_later], &within)[0].broadcast(shape)
    }

    /// A choice of one key from each set of equals, and for each of those, the total of the slices of `items` that have it.
    pub fn totals(&self, monoid: &Combiner<'t>, items: Expr<'t>) -> (Expr<'t>, Expr<'t>) {
        let (len, positions) = (self.keys.len(), self.positions());
        if !self.compares_all() {
            // A frequent key first occurs early, so the longest totals start first and no thread is left with one at the end.
            let first = self.equal_at(End::Least).cast(DType::I64);
            // Flags spare each slice that is not written a second trip to memory.
            let is_first = first.marks(first.terms.literal(true).strong(), len);
            return (monoid.fold_groups(&[items], self.axis, first, len)[0], is_first);
        }
        // Counting gives each key its place in a stable order, and the bounds of its equals there.
        let (keys, always) = (self.narrow_keys(), self.keys.terms.literal(true).strong());
        let count = |holds: Expr<'t>| {
            let ones = holds.cast(DType::I32);
            monoids::sum(ones).fold(&[ones], &[1])[0].flatten()
        };
        let (own, is_earlier) = (keys.reshape(&[len, 1]), positions.lt(positions.reshape(&[len, 1])));
        let (start, end) = (count(keys.lt(own)), count(keys.le(own)));
        let place = start + count(keys.eq(own) & is_earlier);
        let order = self.keys.terms.scatter(
            Scatter::Store,
            len,
            &[len],
            &[[place.cast(DType::I64), positions, always]],
        );
        let is_last = (place + 1).eq(end);
        let bounds = [is_last.select(start, end), end].map(|bound| bound.cast(DType::I64));
        (
            monoid.fold_segments(&[items.take(self.axis, order.cast(DType::I64))], self.axis, bounds)[0],
            is_last,
        )
    }

    /// For each key, the least or the greatest position of one that equals it.
    fn equal_at(&self, end: End) -> Expr<'t> {
        let (len, keys, positions) = (self.keys.len(), self.narrow_keys(), self.positions());
        let extreme = monoids::extreme(positions, end);
        if self.compares_all() {
            let equals = keys.reshape(&[len, 1]).eq(keys).select(positions, extreme.identity[0]);
            extreme.fold(&[equals], &[1])[0].flatten()
        } else if self.count <= MOST_TABLE_ENTRIES_PER_KEY * len {
            extreme.fold_groups(&[positions], 0, self.keys, self.count)[0].take(0, self.keys)
        } else {
            let [sorted, order] = keys.sorted_below(self.count);
            let count = |test: fn(Expr<'t>, Expr<'t>) -> Expr<'t>| {
                count_before(keys.terms, len, &[len], |position| test(sorted.pick(position), keys))
            };
            let place = match end {
                End::Least => count(|other, own| other.lt(own)).min(keys.terms.number(len - 1)),
                End::Greatest => (count(|other, own| other.le(own)) - 1).max(0),
            };
            order.pick(place).cast(positions.dtype())
        }
    }
}
