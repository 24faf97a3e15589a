//! Finds the first `k` items of each row's order, and sorts those alone.
//!
//! A long row is cut into chunks, and a plain fold finds the first item of each. The row's first `k` items all lie in
//! the `k` chunks whose own come first, so only those are looked at again. That is one read of the row, whatever
//! computes it and whatever its values are. Both smaller problems are solved in the same way.

use super::select::Found;
use super::{Items, Order, placed, positions_in, running_sums};
use crate::DType;
use crate::library::monoids::{self, End};
use crate::target::{LONGEST_BLOCK_ROW, LONGEST_TREE_ROW};
use crate::term::Expr;

/// A row of up to this many items is sorted whole. A selection takes a warp, which would have too little to do.
const LONGEST_SORTED_WHOLE: usize = 64;
/// A longer row than this is cut into chunks. Selecting takes some 50 instructions for each item, and a fold two or three.
const LONGEST_UNCHUNKED: usize = 2048;
/// Up to this many items in all, the stages that chunks add cost more than they save.
const FEW_ITEMS: usize = 1 << 21;
/// Chunks must leave at most one item in so many.
const LEAST_REDUCTION: usize = 4;
/// The planner unrolls a short fold into the block that selects. A longer row than this is too much for one block to read.
const LONGEST_FOR_ONE_BLOCK: usize = 1 << 16;

impl Order {
    pub(super) fn leading<'t>(self, x: Expr<'t>, k: usize) -> Items<'t> {
        let (len, positions) = (x.row_len(), positions_in(x));
        if len <= LONGEST_SORTED_WHOLE || 2 * k > len {
            let is_kept = positions.lt(x.terms.number(k));
            return self.sorted(x, positions).map(|all| match k {
                _ if k == len => all,
                _ if len <= LONGEST_BLOCK_ROW / 2 => placed(all, positions, is_kept, k),
                _ => all.slice(x.rank() - 1, 0, k),
            });
        }
        // The batch has no say here, since a float sum that shares the selection's stage takes its order.
        let [values, positions] = self.first(x, positions, k, LONGEST_UNCHUNKED);
        self.sorted(values, positions)
    }

    /// The first `k` items of the order and their `positions`, in the order that they have in `x`.
    fn first<'t>(
        self,
        x: Expr<'t>,
        positions: Expr<'t>,
        k: usize,
        longest_unchunked: usize,
    ) -> [Expr<'t>; 2] {
        let (len, last) = (x.row_len(), x.rank() - 1);
        if len <= longest_unchunked || len / k < LEAST_REDUCTION * LEAST_REDUCTION {
            return self.compacted(x, positions, k);
        }
        let mut chunk = (len / k).isqrt().next_power_of_two();
        if len > LONGEST_FOR_ONE_BLOCK && len / k >= LEAST_REDUCTION * 2 * LONGEST_TREE_ROW {
            chunk = chunk.max(2 * LONGEST_TREE_ROW);
        }
        let first_of = |x: Expr<'t>, positions: Expr<'t>| {
            let is_small = self.options.many_threads && x.len() <= FEW_ITEMS;
            self.first(x, positions, k, if is_small { LONGEST_BLOCK_ROW / 2 } else { LONGEST_UNCHUNKED })
        };
        let (chunks, rest) = (len / chunk, len % chunk);
        let in_chunks = |count| [x.shape_with_rows_of(count), vec![chunk]].concat();
        let leaders = self.leaders(x.slice(last, 0, len - rest).reshape(&in_chunks(chunks)));
        let leaders = leaders.reshape(&x.shape_with_rows_of(chunks));
        let mut chosen = first_of(leaders, positions_in(leaders))[1];
        if rest > 0 {
            // The items after the whole chunks are candidates too.
            let tail = x.terms.number(chunks).cast(chosen.dtype()).broadcast(&x.shape_with_rows_of(1));
            chosen = Expr::join(&[chosen, tail], last);
        }
        let starts = (chosen.cast(DType::I64) << chunk.ilog2()).reshape(&[chosen.shape(), vec![1]].concat());
        let candidates = starts + x.terms.iota(chunk, DType::I64);
        let candidates = candidates.reshape(&x.shape_with_rows_of(chosen.row_len() * chunk));
        let candidates = candidates.slice(last, 0, k * chunk + rest);
        first_of(x.pick(candidates), positions.pick(candidates))
    }

    /// The value that comes first in each row of `x`, but for the sign of a zero.
    fn leaders(self, x: Expr<'_>) -> Expr<'_> {
        let end = if self.keys.descending { End::Greatest } else { End::Least };
        let combiner = if self.keys.are_floats() && end == End::Least {
            monoids::least_number(x)
        } else {
            monoids::extreme(x, end)
        };
        combiner.fold(&[x], &[x.rank() - 1])[0]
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
