//! Terms that put rows in order. A row lies along the last axis.
//!
//! The order is stable. NaN is the greatest value, and -0 equals +0. The library asks only for positions, and gathers
//! the values from those, so values need no rule of their own for gradients. The rewrite pass spares that gather.

use super::{Expr, Primitive, Scatter};
use crate::DType;
use crate::action::Sorting;

/// The places in a row's order whose items a [`Primitive::Positions`] finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Places {
    /// The first ones, as many as the result has.
    Leading {
        descending: bool,
        /// Set if the items are integers from 0 to below 2 to this power.
        bits: Option<u32>,
    },
    /// Those that the second operand counts to. It is `i64` and in range, and has the result's shape.
    Ranked(Neighbour),
    /// Those where the running sum of the third operand, which is `i64`, reaches the share of its total that the
    /// second gives as `f64`. No weight is negative. Weights that add up to 1 may be `f32` instead, in a row of at most
    /// [`Places::LONGEST_SHARED_ROW`] items. They are then rounded to multiples of 2^-31.
    Weighted,
}

impl Places {
    /// In a row of this many items, rounding each weight to a multiple of 2^-31 changes their total by at most 2^-15.
    pub const LONGEST_SHARED_ROW: usize = 1 << 17;
}

/// Whether a place is wanted alone, or as one of two neighbours, which are found together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Neighbour {
    Alone,
    Lower,
    /// The place after the one that is named. Past the end of the row, it gives any item.
    Upper,
}

impl<'t> Expr<'t> {
    /// The length of its rows.
    pub fn row_len(self) -> usize {
        *self.term().shape.last().expect("it has rows")
    }

    /// Its shape, with rows of `len` items.
    pub fn shape_with_rows_of(self, len: usize) -> Vec<usize> {
        [&self.shape()[..self.rank() - 1], &[len]].concat()
    }

    /// The position of each item in its row.
    pub fn row_positions(self, dtype: DType) -> Expr<'t> {
        self.terms.iota(self.row_len(), dtype).broadcast(&self.shape())
    }

    /// The items at `positions` of each row.
    pub fn pick(self, positions: Expr<'t>) -> Expr<'t> {
        self.gather(self.rank() - 1, positions)
    }

    /// The same values, with no faults.
    pub fn unguarded(self) -> Expr<'t> {
        match self.fault() {
            Some(_) => self.terms.push(Primitive::Guard, &[self], self.dtype(), &self.shape()),
            None => self,
        }
    }

    /// The `i64` positions of `count` of each row's items. Neither it nor the `others` may have faults.
    pub fn positions(self, places: Places, others: &[Expr<'t>], count: usize) -> Expr<'t> {
        let shape = self.shape_with_rows_of(count);
        if self.row_len() == 1 || shape.contains(&0) {
            return self.terms.literal(0).cast(DType::I64).broadcast(&shape);
        }
        self.terms.push(Primitive::Positions(places), &[&[self], others].concat(), DType::I64, &shape)
    }

    /// Each row in order, and the `i64` positions that its items came from, for integers from 0 to below `bound`.
    /// Neither result has faults.
    pub fn sorted_below(self, bound: usize) -> [Expr<'t>; 2] {
        let (keys, bits) = (self.unguarded(), bound.max(2).next_power_of_two().ilog2());
        let places = Places::Leading { descending: false, bits: Some(bits) };
        let positions = keys.positions(places, &[], keys.row_len());
        [keys.pick(positions), positions]
    }

    /// Rows of `len` elements, one for each of its own, which are written where each `[index, value, mask]` says.
    pub fn scatter_in_rows(self, how: Scatter, len: usize, writes: &[[Expr<'t>; 3]]) -> Expr<'t> {
        let operands: Vec<_> =
            writes.iter().flatten().map(|operand| operand.broadcast(&self.shape())).collect();
        self.terms.push(
            Primitive::Scatter(how),
            &operands,
            operands[1].dtype(),
            &self.shape_with_rows_of(len),
        )
    }

    /// The parts of a [`Primitive::Sorting`] of this and the `others`, which are broadcast to its shape.
    pub fn sorting(self, sorting: Sorting, others: &[Expr<'t>]) -> Vec<Expr<'t>> {
        let operands: Vec<_> = [self].iter().chain(others).map(|x| x.broadcast(&self.shape())).collect();
        let shape = self.shape_with_rows_of(if sorting == Sorting::Select { 1 } else { self.row_len() });
        self.terms.push(Primitive::Sorting(sorting), &operands, DType::Bool, &shape).parts()
    }
}
