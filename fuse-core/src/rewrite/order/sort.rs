//! Sorts whole rows: on chip, by merging runs that were sorted there, or by a radix sort from the last digit to the first.
//!
//! The radix sort is Onesweep (Adinets and Merrill): one read counts all digits, and each digit then takes one read
//! and one write.

use super::keys::ZERO_KEYS;
use super::{Items, Order, placed, positions_in, running_sums};
use crate::DType;
use crate::action::{DIGIT_BITS, Sorting};
use crate::library::monoids;
use crate::library::order::count_before;
use crate::target::LONGEST_SORTED_ROW;
use crate::term::{AxisMap, Combiner, Expr, Scatter};

const DIGITS: usize = 1 << DIGIT_BITS;
/// Comparing all pairs takes the whole GPU less time than a network takes one block, for longer rows than this and
/// up to so many items in all.
const SHORTEST_COUNTED_ROW: usize = 256;
const MOST_COUNTED_ITEMS: usize = 4096;
/// Up to this many items in all, a longer row is sorted in runs of this length, which are then merged.
const MOST_MERGED_ITEMS: usize = 1 << 15;
const MERGED_RUN: usize = 1024;
/// A radix sort of two passes is as quick.
const MOST_UNMERGED_BITS: usize = 2 * DIGIT_BITS as usize;

impl Order {
    /// The rows of `x` in order. `positions` ascend along each row, and move with their items.
    pub(super) fn sorted<'t>(self, x: Expr<'t>, positions: Expr<'t>) -> Items<'t> {
        let (Order { keys, uses, .. }, len) = (self, x.row_len());
        let values = match (uses.positions, keys.are_floats()) {
            _ if len == 1 || !self.options.many_threads => return self.in_memory(x, positions, len),
            _ if self.gains_by_merging(x) => return self.by_merging(x, positions),
            _ if len > LONGEST_SORTED_ROW => return self.by_digits(x, positions),
            _ if self.gains_by_counting(x) => return self.by_counting(x, positions, len),
            (false, false) => keys.decode(keys.encode(x).sorting(Sorting::Sort, &[])[0]),
            (false, true) => self.floats_alone(x),
            _ => return self.with_ties(x, positions, |key, tie| key.sorting(Sorting::Sort, &[tie])),
        };
        Items { values: Some(values), positions: None }
    }

    /// The same for the first `count` items, on the CPU, which orders a row of any length in one step.
    pub(super) fn in_memory<'t>(self, x: Expr<'t>, positions: Expr<'t>, count: usize) -> Items<'t> {
        let (keys, sort) = (self.keys, |tied| Sorting::First { count, tied });
        let values = match (self.uses.positions, keys.are_floats()) {
            _ if x.row_len() == 1 => return Items { values: Some(x), positions: Some(positions) },
            (false, false) => keys.decode(keys.encode(x).sorting(sort(None), &[])[0]),
            (false, true) => keys.with_all_bits(x, |key, zeros| key.sorting(sort(Some(zeros)), &[])[0]),
            _ => return self.with_ties(x, positions, |key, tie| key.sorting(sort(None), &[tie])),
        };
        Items { values: Some(values), positions: None }
    }

    /// The items that `sort` gives the keys and tie-breaks of. A tie-break is a position, which for floats also keeps
    /// the sign that a zero's key has lost.
    pub(super) fn with_ties<'t>(
        self,
        x: Expr<'t>,
        positions: Expr<'t>,
        sort: impl Fn(Expr<'t>, Expr<'t>) -> Vec<Expr<'t>>,
    ) -> Items<'t> {
        let (keys, has_signs) = (self.keys, self.uses.values && self.keys.are_floats());
        let sorted = sort(keys.encode(x), if has_signs { keys.with_sign(positions, x) } else { positions });
        let (key, tie, values) = (sorted[0], sorted[1], keys.decode(sorted[0]));
        match has_signs {
            true => Items {
                values: Some(key.eq(keys.zero()).select(keys.signed_zero(tie), values)),
                positions: Some(tie >> 1),
            },
            false => Items { values: self.uses.values.then_some(values), positions: Some(tie) },
        }
    }

    /// Whether the number of rows may choose the form. The keys of groups are one row in any batch.
    fn may_follow_batch(self) -> bool {
        self.is_exact || self.keys.are_bounded
    }

    /// Whether there are so few rows that a block for each would leave most of a GPU idle.
    pub(super) fn gains_by_counting(self, x: Expr<'_>) -> bool {
        self.may_follow_batch() && x.row_len() > SHORTEST_COUNTED_ROW && x.len() <= MOST_COUNTED_ITEMS
    }

    /// The first `k` items of each row. An item's place is the number of those that precede it, which is a fold over pairs.
    pub(super) fn by_counting<'t>(self, x: Expr<'t>, positions: Expr<'t>, k: usize) -> Items<'t> {
        let (last, pairs) = (x.rank() - 1, [x.shape(), vec![x.row_len()]].concat());
        let sides = |x: Expr<'t>| {
            [last + 1, last].map(|axis| x.view((0..last).chain([axis]).map(AxisMap::along).collect(), &pairs))
        };
        let (key, own) = (self.keys.encode(x), positions_in(x));
        let precedes = if key.dtype() == DType::U32 {
            let [other, own] = sides(key.cast(DType::U64) << u32::BITS | own.cast(DType::U64));
            other.lt(own)
        } else {
            let ([other_key, key], [other, own]) = (sides(key), sides(own));
            other_key.lt(key) | other_key.eq(key) & other.lt(own)
        };
        let ones = precedes.cast(DType::U32);
        let place = Combiner { stands_alone: true, ..monoids::sum(ones) }.fold(&[ones], &[last + 1])[0]
            .reshape(&x.shape());
        let all = Items { values: Some(x), positions: Some(positions.cast(DType::I64)) };
        all.map(|all| placed(all, place, place.lt(x.terms.number(k)), k))
    }

    /// Whether the stages of a radix sort would mostly wait for each other, or one block would sort all by itself.
    fn gains_by_merging(self, x: Expr<'_>) -> bool {
        let (bits, len) = (self.keys.bits(), x.row_len());
        self.may_follow_batch()
            && bits.end <= u32::BITS
            && (len <= LONGEST_SORTED_ROW || bits.len() > MOST_UNMERGED_BITS)
            && len > MOST_COUNTED_ITEMS
            && x.len() <= MOST_MERGED_ITEMS
    }

    /// Sorts runs on chip. An item's place is then the number of those that precede it, by a binary search of each run.
    fn by_merging<'t>(self, x: Expr<'t>, positions: Expr<'t>) -> Items<'t> {
        let (keys, terms, len, last) = (self.keys, x.terms, x.row_len(), x.rank() - 1);
        // With its position below it, each key is different, and the padding comes after them all.
        let (runs, shift) = (len.div_ceil(MERGED_RUN), MOST_MERGED_ITEMS.ilog2() + 1);
        let dtype = if keys.bits().end + shift <= u32::BITS { DType::U32 } else { DType::U64 };
        let key = keys.encode(x).cast(dtype) << shift | positions_in(x).cast(dtype);
        // With a spare run, the stage has no shape that the program's own arrays have, and so takes in none of their sums.
        let padding = (!key.like(0)).broadcast(&x.shape_with_rows_of((runs + 1) * MERGED_RUN - len));
        let in_runs = [x.shape_with_rows_of(runs + 1), vec![MERGED_RUN]].concat();
        let sorted = Expr::join(&[key, padding], last).reshape(&in_runs).sorting(Sorting::Sort, &[])[0]
            .slice(last, 0, runs);

        // Neighbouring threads have neighbouring items of one run, so their searches of another go the same way.
        let own = sorted.reshape(&x.shape_with_rows_of(runs * MERGED_RUN));
        let pairs = [x.shape_with_rows_of(runs), vec![own.row_len()]].concat();
        let wanted = own.view((0..last).chain([last + 1]).map(AxisMap::along).collect(), &pairs);
        let before =
            count_before(terms, MERGED_RUN, &pairs, |at| sorted.pick(at).lt(wanted)).cast(DType::U32);
        let place = Combiner { stands_alone: true, ..monoids::sum(before) }.fold(&[before], &[last])[0]
            .reshape(&own.shape());
        let source =
            (own & ((1u32 << shift) - 1)).cast(DType::U32).min(terms.number(len - 1)).cast(DType::I64);
        let all = Items {
            values: self.uses.values.then_some(x),
            positions: self.uses.positions.then_some(positions.cast(DType::I64)),
        };
        all.map(|all| placed(all.pick(source), place, place.lt(terms.number(len)), len))
    }

    /// Among floats, only zeros are equal and yet differ. Each gets a key of its own, which holds its position and its
    /// sign, so no tie-break need be carried along.
    fn floats_alone(self, x: Expr<'_>) -> Expr<'_> {
        let (keys, key) = (self.keys, self.keys.encode(x));
        let (zero, first) = (keys.zero(), keys.zero() - ZERO_KEYS as u64);
        let own = keys.with_sign(positions_in(x).cast(key.dtype()), x);
        let spread = key.gt(zero).select(key, key.eq(zero).select(own + first, key - ZERO_KEYS));
        let sorted = spread.sorting(Sorting::Sort, &[])[0];
        let others = keys.decode(sorted.gt(zero).select(sorted, sorted + ZERO_KEYS));
        (sorted - first).lt(ZERO_KEYS).select(keys.signed_zero(sorted), others)
    }

    fn by_digits<'t>(self, x: Expr<'t>, mut positions: Expr<'t>) -> Items<'t> {
        let (Order { keys, uses, .. }, terms, len) = (self, x.terms, x.row_len());
        let shifts: Vec<u32> = keys.bits().step_by(DIGIT_BITS as usize).collect();
        // Values keep the signs of their zeros. If they are not wanted, keys spare each pass the encoding.
        let mut carried = if uses.values { x } else { keys.encode(x) };
        let digit = |carried: Expr<'t>, shift: u32| {
            let key = if uses.values { keys.encode(carried) } else { carried };
            (key >> shift).cast(DType::U32) & (DIGITS - 1)
        };
        let [zero, one, always] =
            [DType::U32, DType::I64, DType::Bool].map(|dtype| terms.literal(dtype != DType::U32).cast(dtype));
        let count = |(pass, &shift): (usize, &u32)| {
            [(digit(carried, shift) + pass * DIGITS).cast(DType::I64), one, always]
        };
        let counts: Vec<_> = shifts.iter().enumerate().map(count).collect();
        let counts = x.scatter_in_rows(Scatter::AddToZeros, shifts.len() * DIGITS, &counts);
        let starts =
            running_sums(counts.reshape(&[x.len() / len, shifts.len(), DIGITS]).cast(DType::U32), true);
        for (pass, &shift) in shifts.iter().enumerate() {
            let is_last = pass + 1 == shifts.len();
            let moved = [(uses.values || !is_last).then_some(carried), uses.positions.then_some(positions)];
            let others: Vec<_> = [zero].into_iter().chain(moved.into_iter().flatten()).collect();
            let parts = digit(carried, shift).sorting(Sorting::Partition, &others);
            let own_starts = starts.slice(1, pass, 1).reshape(&x.shape_with_rows_of(DIGITS));
            let place = own_starts.pick(parts[0].cast(DType::I64)) + parts[1];
            let last = parts[parts.len() - 1];
            // The last pass writes what the program returns.
            let last = if is_last && uses.positions { last.cast(DType::I64) } else { last };
            [carried, positions] = [parts[2], last].map(|part| placed(part, place, always, len));
        }
        Items { values: uses.values.then_some(carried), positions: uses.positions.then_some(positions) }
    }
}
