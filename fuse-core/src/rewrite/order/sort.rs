//! Sorts whole rows: on chip, or by a radix sort from the last digit to the first.
//!
//! The radix sort is Onesweep (Adinets and Merrill): one read counts all digits, and each digit then takes one read
//! and one write.

use super::keys::ZERO_KEYS;
use super::{Items, Order, placed, running_sums};
use crate::DType;
use crate::action::{DIGIT_BITS, Sorting};
use crate::target::LONGEST_SORTED_ROW;
use crate::term::{Expr, Scatter};

const DIGITS: usize = 1 << DIGIT_BITS;

impl Order {
    /// The rows of `x` in order. `positions` ascend along each row, and move with their items.
    pub(super) fn sorted<'t>(self, x: Expr<'t>, positions: Expr<'t>) -> Items<'t> {
        let (Order { keys, uses, .. }, len) = (self, x.row_len());
        let values = match (uses.positions, keys.are_floats()) {
            _ if len == 1 => return Items { values: Some(x), positions: Some(positions) },
            _ if self.options.many_threads && len > LONGEST_SORTED_ROW => {
                return self.by_digits(x, positions);
            }
            (false, false) => keys.decode(keys.encode(x).sorting(Sorting::Sort, &[])[0]),
            (false, true) if 2 * len <= ZERO_KEYS => self.floats_alone(x),
            _ => return self.with_ties(x, positions, |key, tie| key.sorting(Sorting::Sort, &[tie])),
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

    /// Among floats, only zeros are equal and yet differ. Each gets a key of its own, which holds its position and its
    /// sign, so no tie-break need be carried along.
    fn floats_alone(self, x: Expr<'_>) -> Expr<'_> {
        let (keys, key) = (self.keys, self.keys.encode(x));
        let (zero, first) = (keys.zero(), keys.zero() - ZERO_KEYS as u64);
        let own = keys.with_sign(super::positions_in(x).cast(key.dtype()), x);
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
