//! Products of a few rows with a matrix, which is read where it lies. A general routine would spend its time packing it.
//!
//! Each element is one chain of fused multiply-adds along its terms, as in the general routine, so a row has the same
//! bits in either.

use std::arch::x86_64::*;

use pulp::x86::V3;

use super::array;

/// The most rows. With more, packing pays.
pub const MOST_ROWS: usize = 4;
/// The most terms and columns of one call.
pub const MOST_TERMS: usize = 256;
pub const MOST_COLUMNS: usize = 2048;
/// The lanes of a vector.
const LANES: usize = 8;

/// The sums of `left`'s rows times the columns of `right`.
pub struct Thin<'a, T> {
    pub left: &'a [[f32; MOST_TERMS]],
    pub terms: usize,
    pub columns: usize,
    pub right: *const T,
    /// The strides of `right` from term to term and from column to column. One of them is 1.
    pub strides: [isize; 2],
}

impl<T: Copy> Thin<'_, T> {
    /// Leaves the results in `sums`, which has a row of zeros for each of the left operand's.
    ///
    /// # Safety
    /// `right` has every element.
    pub unsafe fn multiply(&self, set: V3, sums: &mut [[f32; MOST_COLUMNS]], widen: impl Fn(T) -> f32) {
        set.vectorize(
            #[inline(always)]
            // SAFETY: the caller vouches for the matrix, and `set` for the instructions.
            || unsafe {
                let [terms, columns] = [self.terms, self.columns].map(|extent| extent / LANES * LANES);
                match self.strides {
                    [_, 1] => self.along_rows(terms, sums, &widen),
                    _ => self.along_columns([terms, columns], sums, &widen),
                }
                let done = if self.strides[1] == 1 { self.columns } else { columns };
                for column in (if terms == self.terms { done } else { 0 })..self.columns {
                    for term in (if column < done { terms } else { 0 })..self.terms {
                        let factor = widen(*self.at(term, column));
                        for (sums, left) in sums.iter_mut().zip(self.left) {
                            sums[column] = left[term].mul_add(factor, sums[column]);
                        }
                    }
                }
            },
        )
    }

    #[inline(always)]
    fn at(&self, term: usize, column: usize) -> *const T {
        self.right.wrapping_offset(term as isize * self.strides[0] + column as isize * self.strides[1])
    }

    /// Takes so many `terms`, a few rows of the matrix at a time.
    #[inline(always)]
    unsafe fn along_rows(&self, terms: usize, sums: &mut [[f32; MOST_COLUMNS]], widen: &impl Fn(T) -> f32) {
        for first in (0..terms).step_by(LANES) {
            for (sums, left) in sums.iter_mut().zip(self.left) {
                let (lines, factors): ([_; LANES], [_; LANES]) =
                    (array(|k| self.at(first + k, 0)), array(|k| left[first + k]));
                for (column, sum) in sums[..self.columns].iter_mut().enumerate() {
                    for k in 0..LANES {
                        // SAFETY: the caller vouches for the matrix.
                        *sum = factors[k].mul_add(widen(unsafe { *lines[k].add(column) }), *sum);
                    }
                }
            }
        }
    }

    /// Takes so many terms of so many columns, in squares that are transposed in registers.
    #[inline(always)]
    unsafe fn along_columns(
        &self,
        [terms, columns]: [usize; 2],
        sums: &mut [[f32; MOST_COLUMNS]],
        widen: &impl Fn(T) -> f32,
    ) {
        // SAFETY: the caller vouches for the matrix and the instructions, and a row of sums has room for the columns.
        unsafe {
            for column in (0..columns).step_by(LANES) {
                let mut totals = [_mm256_setzero_ps(); MOST_ROWS];
                for first in (0..terms).step_by(LANES) {
                    let square = transposed(array(
                        #[inline(always)]
                        |k| {
                            let run = self.at(first, column + k).cast::<[T; LANES]>().read();
                            super::prefetch(
                                self.at(first, column + k + LANES).cast(),
                                1,
                                super::Cache::Second,
                            );
                            bytemuck::cast::<[f32; LANES], _>(array(
                                #[inline(always)]
                                |term| widen(run[term]),
                            ))
                        },
                    ));
                    for (row, total) in totals.iter_mut().enumerate() {
                        let Some(left) = self.left.get(row) else { break };
                        for (&factor, line) in left[first..first + LANES].iter().zip(square) {
                            *total = _mm256_fmadd_ps(_mm256_set1_ps(factor), line, *total);
                        }
                    }
                }
                for (sums, total) in sums.iter_mut().zip(totals) {
                    _mm256_storeu_ps(sums[column..column + LANES].as_mut_ptr(), total);
                }
            }
        }
    }
}

/// # Safety
/// The processor has AVX.
#[inline(always)]
unsafe fn transposed(lines: [__m256; LANES]) -> [__m256; LANES] {
    // SAFETY: as the caller promises.
    unsafe {
        // Two perfect shuffles transpose the squares of four in each half of the vectors.
        let mut squares = lines;
        for _ in 0..2 {
            squares = array(
                #[inline(always)]
                |k| {
                    let (a, b) = (squares[k / 4 * 4 + k % 4 / 2], squares[k / 4 * 4 + k % 4 / 2 + 2]);
                    if k % 2 == 0 { _mm256_unpacklo_ps(a, b) } else { _mm256_unpackhi_ps(a, b) }
                },
            );
        }
        array(
            #[inline(always)]
            |k| match k {
                ..4 => _mm256_permute2f128_ps::<0x20>(squares[k], squares[k + 4]),
                _ => _mm256_permute2f128_ps::<0x31>(squares[k - 4], squares[k]),
            },
        )
    }
}
