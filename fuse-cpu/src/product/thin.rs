//! Which products are [thin](crate::kernel::thin), and one block of such a product.

use gpu_fuse_core::DType;
use pulp::x86::V3;

use super::{Matrix, Product};
use crate::kernel::narrow::{BF16, F16};
use crate::kernel::thin::{MOST_COLUMNS, MOST_ROWS, MOST_TERMS, Thin};

/// The columns of a block where each lies along memory. Threads can then share a small matrix.
const FEW_COLUMNS: usize = 64;

impl Product {
    pub(super) fn thin_if_suited(self) -> Product {
        let stride = |side: usize| self.sides[side].0.map(|own| self.accesses[1].position.strides[own]);
        let width = match [stride(2), stride(1)] {
            _ if self.sides[0].1 > MOST_ROWS || self.dtype == DType::F64 => return self,
            [_, Some(1)] => (self.sides[1].1 / 4).next_power_of_two().clamp(self.width, MOST_COLUMNS),
            [Some(1), _] => FEW_COLUMNS,
            _ => return self,
        };
        // The crate chooses its own instructions, whatever the plan was prepared for. With these it fuses each multiply-add.
        match V3::try_new() {
            None => self,
            thin => Product { thin, width, ..self },
        }
    }

    /// Adds the product of the first two matrices to the third, or unless it `keeps` that, stores it there.
    ///
    /// # Safety
    /// They have every element of these rows, columns and terms.
    pub(super) unsafe fn add_thin(&self, set: V3, matrices: [Matrix; 3], extents: [usize; 3], keeps: bool) {
        // SAFETY: as the caller promises.
        unsafe {
            match self.dtype {
                DType::F16 => add(
                    set,
                    matrices,
                    extents,
                    keeps,
                    #[inline(always)]
                    |bits: u16| F16::widen(bits.into()),
                ),
                DType::BF16 => add(
                    set,
                    matrices,
                    extents,
                    keeps,
                    #[inline(always)]
                    |bits: u16| BF16::widen(bits.into()),
                ),
                _ => add(set, matrices, extents, keeps, |value: f32| value),
            }
        }
    }
}

/// [`Product::add_thin`], for operands of type `T`.
unsafe fn add<T: Copy>(
    set: V3,
    [a, b, c]: [Matrix; 3],
    [rows, columns, terms]: [usize; 3],
    keeps: bool,
    widen: impl Fn(T) -> f32,
) {
    let offset =
        |matrix: Matrix, row: usize, item: usize| row as isize * matrix.1[0] + item as isize * matrix.1[1];
    let (mut left, mut room) = ([[0.0; MOST_TERMS]; MOST_ROWS], [0.0; MOST_ROWS * MOST_COLUMNS]);
    let sums = &mut room.as_chunks_mut().0[..rows];
    // SAFETY: the caller vouches for the matrices.
    unsafe {
        for (row, left) in left[..rows].iter_mut().enumerate() {
            (0..terms).for_each(|term| left[term] = widen(*a.0.cast::<T>().offset(offset(a, row, term))));
        }
        Thin { left: &left[..rows], terms, columns, right: b.0.cast(), strides: b.1 }
            .multiply(set, sums, widen);
        for (row, sums) in sums.iter().enumerate() {
            for (column, &sum) in sums[..columns].iter().enumerate() {
                let result = c.0.cast::<f32>().offset(offset(c, row, column));
                *result = if keeps { *result + sum } else { sum };
            }
        }
    }
}
