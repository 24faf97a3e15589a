//! The steps that put a row's items in order.

use crate::DType::{self, U32, U64};

/// The bits of a digit in a [`Sorting::Partition`].
pub const DIGIT_BITS: u32 = 8;

/// The most items that a [`Sorting::Least`] finds.
pub const MOST_LEAST: usize = 32;

/// What an [`Action::Sorting`](super::Action::Sorting) does. It has a part for each operand, of the same dtype.
/// A key or a tie-break is a `u32` or a `u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sorting {
    /// The operands are a key, and perhaps a tie-break that ascends along the row. Item `j` gets the `j`th least of the row's.
    Sort,
    /// A `Sort` for some of the first items. The others get any values. Only the CPU has it.
    First {
        /// How many, which is at least one.
        count: usize,
        /// Where there is no tie-break: this key and the next count as equal, and keep their order. They are a float's zeros.
        tied: Option<u64>,
    },
    /// The operands are a key, a `u32` tie-break that ascends along the row, and a `u32` count that is the same
    /// everywhere and at most `MOST_LEAST`. It is a `Sort` for that many of the first items. The others get any values.
    Least,
    /// The operands are a key, and a `u32` rank that is the same along the row. The row gets the key of that rank,
    /// counted from 0, and how many equal keys precede it. As with a fold, the next sweep has them.
    /// A row of over [`LONGEST_BLOCK_ROW`](crate::plan::LONGEST_BLOCK_ROW) items may have a third operand, an `f32` share.
    /// An item then counts that times 2^31, rounded to nearest, and a rank past the end is the last.
    Select,
    /// One pass of a radix sort. The operands are a `u32` digit, a `u32` zero, and any values. Items trade their digits
    /// and values, in a way that the back end chooses, so that equal digits are stored together. For the zero, an item
    /// gets the number of equal digits that came before its new one in the row.
    Partition,
}

impl Sorting {
    /// Whether it takes operands of these dtypes.
    pub(crate) fn takes(self, dtypes: &[DType]) -> bool {
        matches!(
            (self, dtypes),
            (Sorting::Sort | Sorting::First { .. }, [U32 | U64] | [U32 | U64, U32 | U64])
                | (Sorting::Least, [U32 | U64, U32, U32])
                | (Sorting::Select, [U32 | U64, U32] | [U32 | U64, U32, DType::F32])
                | (Sorting::Partition, [U32, U32, _, ..])
        )
    }

    /// Whether the operand at this position varies along the row.
    pub fn varies(self, operand: usize) -> bool {
        !matches!((self, operand), (Sorting::Least, 2) | (Sorting::Select, 1))
    }

    /// Roughly, the instructions that a GPU takes for each item of a row of `len`, with so many `operands`.
    pub fn instructions(self, len: usize, operands: usize) -> usize {
        let levels = len.next_power_of_two().ilog2() as usize;
        match self {
            // A bitonic network has half this many steps.
            Sorting::Sort | Sorting::First { .. } => levels * (levels + 1) * operands * operands,
            Sorting::Least | Sorting::Select => 40,
            Sorting::Partition => 50 + 5 * operands,
        }
    }
}
