//! Finds the first `k` items of each row's order, and sorts those alone.
//!
//! A long row is cut into chunks, and a plain fold finds the first item of each. The row's first `k` items all lie in
//! the `k` chunks whose own come first, so only those are looked at again. That is one read of the row, whatever
//! computes it and whatever its values are. Both smaller problems are solved in the same way.

use std::collections::BTreeSet;

use super::products::Scores;
use super::select::Found;
use super::{Items, Order, placed, positions_in, running_sums};
use crate::DType;
use crate::action::{MOST_LEAST, Sorting};
use crate::library::monoids::{self, End};
use crate::target::LONGEST_SORTED_ROW;
use crate::term::{AxisMap, Combiner, Expr, TermId};

/// One warp finds the first few items of a row of such a length, one after another.
const WARP_ROW_LENGTHS: std::ops::RangeInclusive<usize> = 33..=512;
/// A row of up to this many items is sorted whole. A selection takes a warp, which would have too little to do.
const LONGEST_SORTED_WHOLE: usize = 64;
/// A longer row than this is cut into chunks. Selecting takes some 50 instructions for each item, and a fold two or three.
const LONGEST_UNCHUNKED: usize = 2048;
/// Up to this many items in all, a further stage costs more than selecting from them all does.
const FEW_ITEMS: usize = 1 << 20;
/// A shorter chunk would leave most of each sector that it gathers unused.
const SHORTEST_CHUNK: usize = 16;
/// Chunks or groups must leave at most one item in so many.
const LEAST_REDUCTION: usize = 4;

/// The first `count` pieces of `len` items of each row, as rows of their own. Unlike a reshape, a view leaves the
/// planner its knowledge of pairs.
fn in_pieces(x: Expr<'_>, count: usize, len: usize) -> Expr<'_> {
    let mut maps: Vec<_> = (0..x.rank()).map(AxisMap::along).collect();
    maps[x.rank() - 1].steps = vec![(x.rank() - 1, len as i64), (x.rank(), 1)];
    x.view(maps, &[x.shape_with_rows_of(count), vec![len]].concat())
}

impl Order {
    /// `ranked` are the products that nothing but a top-k reads.
    pub(super) fn leading<'t>(self, x: Expr<'t>, k: usize, ranked: &BTreeSet<TermId>) -> Items<'t> {
        let (len, positions) = (x.row_len(), positions_in(x));
        let sliced = |all: Items<'t>| all.map(|all| all.slice(x.rank() - 1, 0, k));
        if !self.options.many_threads {
            let [values, positions] = self.narrowed(x, positions, k, false);
            return sliced(self.in_memory(values, positions, k));
        }
        // A GPU stores only the first `k`. The constant `most` tells its compiler which of a thread's items never are.
        let first_of = |all: Items<'t>, most: usize| {
            if len > LONGEST_SORTED_ROW {
                return sliced(all);
            }
            let is_kept = positions.lt(most) & positions.lt(x.terms.number(k));
            let all = Items { positions: all.positions.map(|own| own.cast(DType::I64)), ..all };
            all.map(|all| placed(all, positions, is_kept, k))
        };
        if WARP_ROW_LENGTHS.contains(&len) && k <= MOST_LEAST {
            let count = x.terms.number(k).cast(DType::U32);
            let least = self.with_ties(x, positions, |key, tie| key.sorting(Sorting::Least, &[tie, count]));
            return first_of(least, MOST_LEAST);
        }
        if self.gains_by_counting(x) {
            return self.by_counting(x, positions, k);
        }
        if len <= LONGEST_SORTED_WHOLE || 2 * k > len {
            let all = self.sorted(x, positions);
            return if k == len { all } else { first_of(all, LONGEST_SORTED_ROW) };
        }
        // The batch has no say here if a float sum could share a selection's stage, since it would take its order.
        let is_large = len > LONGEST_UNCHUNKED && !(self.is_exact && x.len() <= FEW_ITEMS);
        let [values, positions] = match is_large.then(|| Scores::of(x, k, ranked)).flatten() {
            Some(scores) => {
                let candidates = self.candidates(x, k, scores.chunk);
                self.narrowed_further(scores.pick(candidates), positions.pick(candidates), k)
            }
            None => self.narrowed(x, positions, k, false),
        };
        if self.gains_by_counting(values) {
            return self.by_counting(values, positions, k);
        }
        let [values, positions] = self.compacted(values, positions, k);
        self.sorted(values, positions)
    }

    /// Some items of `x` and their `positions`, in the order that they have there. The first `k` are among them.
    fn narrowed<'t>(self, x: Expr<'t>, positions: Expr<'t>, k: usize, is_few: bool) -> [Expr<'t>; 2] {
        let len = x.row_len();
        if len > LONGEST_UNCHUNKED && !is_few && len / k >= LEAST_REDUCTION * SHORTEST_CHUNK {
            self.by_chunks(x, positions, k)
        } else if self.options.many_threads
            && len > LONGEST_SORTED_ROW
            && k <= LONGEST_SORTED_ROW / (2 * LEAST_REDUCTION)
        {
            self.by_groups(x, positions, k)
        } else {
            [x, positions]
        }
    }

    /// The same for what an earlier step has left.
    fn narrowed_further<'t>(self, x: Expr<'t>, positions: Expr<'t>, k: usize) -> [Expr<'t>; 2] {
        self.narrowed(x, positions, k, self.options.many_threads && x.len() <= FEW_ITEMS)
    }

    /// Takes the first `k` of each group of items that a block can hold.
    fn by_groups<'t>(self, x: Expr<'t>, positions: Expr<'t>, k: usize) -> [Expr<'t>; 2] {
        let (len, last, groups) = (x.row_len(), x.rank() - 1, x.row_len().div_ceil(LONGEST_SORTED_ROW));
        let [items, own] = [x, positions].map(|all| in_pieces(all, groups, len / groups));
        let [items, own] = self.compacted(items, own, k);
        let [x, positions] = [(items, x), (own, positions)].map(|(kept, all)| {
            let rest = all.slice(last, len - len % groups, len % groups);
            Expr::join(&[kept.reshape(&all.shape_with_rows_of(groups * k)), rest], last)
        });
        self.narrowed_further(x, positions, k)
    }

    fn by_chunks<'t>(self, x: Expr<'t>, positions: Expr<'t>, k: usize) -> [Expr<'t>; 2] {
        // That leaves about as many leaders as candidates, or more, since the candidates must be gathered.
        let chunk = (1 << (x.row_len() / k).isqrt().ilog2()).max(SHORTEST_CHUNK);
        let candidates = self.candidates(x, k, chunk);
        self.narrowed_further(x.pick(candidates), positions.pick(candidates), k)
    }

    /// The `i64` positions of the items of the `k` chunks whose leaders come first, and of those after the last chunk.
    fn candidates(self, x: Expr<'_>, k: usize, chunk: usize) -> Expr<'_> {
        let (len, last) = (x.row_len(), x.rank() - 1);
        let (chunks, rest) = (len / chunk, len % chunk);
        let leaders = self.leaders(in_pieces(x, chunks, chunk));
        let leaders = leaders.reshape(&x.shape_with_rows_of(chunks));
        let [leaders, numbers] = self.narrowed_further(leaders, positions_in(leaders), k);
        let mut chosen = self.compacted(leaders, numbers, k)[1];
        if rest > 0 {
            // The items after the whole chunks are candidates too.
            let tail = x.terms.number(chunks).cast(chosen.dtype()).broadcast(&x.shape_with_rows_of(1));
            chosen = Expr::join(&[chosen, tail], last);
        }
        let starts = (chosen.cast(positions_in(x).dtype()) << chunk.ilog2())
            .reshape(&[chosen.shape(), vec![1]].concat());
        let candidates = starts + x.terms.iota(chunk, DType::I32).cast(starts.dtype());
        let candidates = candidates.reshape(&x.shape_with_rows_of(chosen.row_len() * chunk));
        candidates.slice(last, 0, k * chunk + rest).cast(DType::I64)
    }

    /// The value that comes first in each row of `x`, but for the sign of a zero.
    fn leaders(self, x: Expr<'_>) -> Expr<'_> {
        let end = if self.keys.descending { End::Greatest } else { End::Least };
        let combiner = if self.keys.are_floats() && end == End::Least {
            monoids::least_number(x)
        } else {
            monoids::extreme(x, end)
        };
        Combiner { stands_alone: true, ..combiner }.fold(&[x], &[x.rank() - 1])[0]
    }

    /// Selects the last key that is wanted, and keeps those before it, and as many of its equals as are wanted.
    fn compacted<'t>(self, x: Expr<'t>, positions: Expr<'t>, k: usize) -> [Expr<'t>; 2] {
        if x.row_len() == k {
            return [x, positions];
        }
        let key = self.keys.encode(x);
        let rank = x.terms.number(k - 1).cast(DType::I64).broadcast(&x.shape_with_rows_of(1));
        let Found { key: last, earlier_equals } = self.select(key, rank);
        let (is_before, is_equal) = (key.lt(last), key.eq(last));
        let [before, equal] = if x.row_len() < 1 << u16::BITS {
            // One scan has room for both counts.
            let both =
                running_sums(is_before.cast(DType::U32) | is_equal.cast(DType::U32) << u16::BITS, true);
            [both & u16::MAX, both >> u16::BITS]
        } else {
            [is_before, is_equal].map(|flag| running_sums(flag.cast(positions_in(x).dtype()), true))
        };
        let equals_kept = earlier_equals.cast(equal.dtype()) + 1;
        let (place, is_kept) =
            (before + equal.min(equals_kept), is_before | is_equal & equal.lt(equals_kept));
        [x, positions].map(|all| placed(all, place, is_kept, k))
    }
}
