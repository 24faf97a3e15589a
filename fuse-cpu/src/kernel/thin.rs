//! Products with few rows or few columns, whose large operand is read where it lies. A general routine would spend its
//! time packing that.
//!
//! Each element adds its terms in chains of fused multiply-adds, as the general routine does, so a row has the same
//! bits in either.

use std::mem::MaybeUninit;
use std::ops::Range;

use gpu_fuse_core::DType;
use num_traits::Float;
use pulp::Arch;

use super::movers::Grid;
use super::narrow::BF16;
use super::squares::Sum;
use super::{Cache, Kernel, array, body, extended, prefetch};

/// With more rows than this, packing the right operand pays.
pub const MOST_ROWS: usize = 16;
/// So many sums stay in the first-level cache.
pub const MOST_SUMS: usize = 4096;
/// The terms of a chain. The general routine has as many.
pub const CHAIN: usize = 256;
/// The terms that are added to a sum before it is stored again.
const PASS: usize = 8;
/// How many squares are at work together, since a chain must wait for each of its additions.
const SQUARES: usize = 2;
/// The rows that a panel multiplies together. Their sums fill most of the registers of AVX.
const PANEL_ROWS: usize = 6;

/// Which operand is the large one, and how it lies.
#[derive(Clone, Copy, Debug)]
pub enum Stream {
    /// The right one, whose rows lie along memory. The result of a call has at most [`MOST_SUMS`] elements.
    RightRows,
    /// The right one, whose columns lie along memory. The left one has at most [`MOST_ROWS`] rows.
    RightColumns,
    /// The left one, with any strides.
    Left,
}

/// A block of a product.
pub struct Block {
    /// In the dtype of the sums.
    pub left: Grid,
    pub right: Grid,
    pub result: Grid,
    pub rows: usize,
    pub columns: usize,
    pub terms: usize,
    /// Whether the result has the sums of earlier terms. If not, it may be uninitialised.
    pub keeps: bool,
}

pub type ThinKernel = Kernel<(Stream, Block)>;

/// The kernel for a right operand of `dtype`, if this processor fuses multiply-adds. Like the general routine, it
/// chooses its own instructions, whatever the plan was prepared for.
///
/// An `f16` takes too many instructions to widen on the way, so the caller widens such an operand first.
pub fn kernel(dtype: DType) -> Option<ThinKernel> {
    macro_rules! kernel {
        ($widen:expr) => {
            extended(
                Arch::new(),
                body!(
                    multiply,
                    #[inline(always)]
                    $widen
                ),
            )
        };
    }
    match dtype {
        DType::BF16 => kernel!(|bits: u16| BF16::widen(bits.into())),
        DType::F64 => kernel!(|value: f64| value),
        _ => kernel!(|value: f32| value),
    }
}

#[inline(always)]
unsafe fn multiply<T: Copy, S: Sum<N>, const N: usize>(
    (stream, block): &(Stream, Block),
    widen: impl Fn(T) -> S + Copy,
) {
    // SAFETY: the kernel's caller vouches for the block.
    unsafe {
        match (stream, block.rows) {
            (Stream::Left, _) => block.by_panels(widen),
            (Stream::RightRows, _) => block.along_rows(widen),
            // The totals of one row stay in registers.
            (Stream::RightColumns, 1) => block.along_columns(1, widen),
            (Stream::RightColumns, rows) => block.along_columns(rows, widen),
        }
    }
}

#[inline(always)]
fn at<T>(matrix: Grid, row: usize, column: usize) -> *mut T {
    let offset = row as isize * matrix.strides[0] + column as isize * matrix.strides[1];
    matrix.start.cast::<T>().wrapping_offset(offset)
}

impl Block {
    fn chains(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.terms).step_by(CHAIN).map(|first| first..self.terms.min(first + CHAIN))
    }

    /// Adds the `sums` of a `chain` to a row of the result, from `column` on.
    #[inline(always)]
    unsafe fn finish<S: Float>(&self, chain: &Range<usize>, row: usize, column: usize, sums: &[S]) {
        let (first, keeps) = (at::<S>(self.result, row, column), self.keeps || chain.start > 0);
        // SAFETY: these are elements of the result.
        unsafe {
            // Where the compiler knows the length and the stride, it moves whole vectors.
            if self.result.strides[1] == 1 && column + sums.len() <= self.columns && !keeps {
                return first.copy_from_nonoverlapping(sums.as_ptr(), sums.len());
            }
            for (column, &sum) in (column..self.columns).zip(sums) {
                let result = at::<S>(self.result, row, column);
                *result = if keeps { *result + sum } else { sum };
            }
        }
    }

    /// Copies a few columns of the right operand at a time, and takes all rows of the left one through that panel.
    #[inline(always)]
    unsafe fn by_panels<T: Copy, S: Sum<N>, const N: usize>(&self, widen: impl Fn(T) -> S + Copy) {
        let mut room = [MaybeUninit::<[[S; N]; SQUARES]>::uninit(); CHAIN];
        for column in (0..self.columns).step_by(SQUARES * N) {
            for chain in self.chains() {
                // SAFETY: the caller vouches for the block and the instructions, and a panel is written before it is read.
                unsafe {
                    for (term, line) in chain.clone().zip(&mut room) {
                        let line = line.write([[S::zero(); N]; SQUARES]).as_flattened_mut();
                        for (column, factor) in (column..self.columns).zip(line) {
                            *factor = widen(*at(self.right, term, column));
                        }
                    }
                    let panel = room[..chain.len()].assume_init_ref();
                    for first in (0..self.rows).step_by(PANEL_ROWS) {
                        // Past the last row, that one is read again.
                        let rows: [_; PANEL_ROWS] = array(|k| (first + k).min(self.rows - 1));
                        let mut totals = [[[S::zero(); N]; SQUARES]; PANEL_ROWS];
                        for (term, line) in chain.clone().zip(panel) {
                            for (totals, row) in totals.iter_mut().zip(rows) {
                                for (total, &line) in totals.iter_mut().zip(line) {
                                    *total = S::add_times(*total, line, *at(self.left, row, term));
                                }
                            }
                        }
                        for (row, totals) in (first..self.rows).zip(totals) {
                            self.finish(&chain, row, column, totals.as_flattened());
                        }
                    }
                }
            }
        }
    }

    /// Takes a few rows of the right operand at a time.
    #[inline(always)]
    unsafe fn along_rows<T: Copy, S: Float>(&self, widen: impl Fn(T) -> S + Copy) {
        let mut room = [MaybeUninit::uninit(); MOST_SUMS];
        for chain in self.chains() {
            let sums = &mut room[..self.rows * self.columns];
            sums.fill(MaybeUninit::new(S::zero()));
            // SAFETY: the sums have just been written, and the caller vouches for the block.
            unsafe {
                let (sums, rest) = (sums.assume_init_mut(), chain.end - chain.len() % PASS);
                for first in (chain.start..rest).step_by(PASS) {
                    self.add_rows::<_, _, PASS>(first, sums, widen);
                }
                for term in rest..chain.end {
                    self.add_rows::<_, _, 1>(term, sums, widen);
                }
                for (row, sums) in sums.chunks(self.columns).enumerate() {
                    self.finish(&chain, row, 0, sums);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn add_rows<T: Copy, S: Float, const TERMS: usize>(
        &self,
        first: usize,
        sums: &mut [S],
        widen: impl Fn(T) -> S,
    ) {
        let lines: [*mut T; TERMS] = array(|k| at(self.right, first + k, 0));
        for row in 0..self.rows {
            // SAFETY: the caller vouches for these terms.
            unsafe {
                let factors: [S; TERMS] = array(|k| *at(self.left, row, first + k));
                for (column, sum) in sums[row * self.columns..][..self.columns].iter_mut().enumerate() {
                    for k in 0..TERMS {
                        *sum = factors[k].mul_add(widen(*lines[k].add(column)), *sum);
                    }
                }
            }
        }
    }

    /// Takes a few columns of the right operand at a time, in squares that are transposed in registers.
    #[inline(always)]
    unsafe fn along_columns<T: Copy, S: Sum<N>, const N: usize>(
        &self,
        rows: usize,
        widen: impl Fn(T) -> S + Copy,
    ) {
        for column in (0..self.columns).step_by(SQUARES * N) {
            // Past the last column, that one is read again.
            let lines: [[*mut T; N]; SQUARES] =
                array(|square| array(|k| at(self.right, 0, (column + square * N + k).min(self.columns - 1))));
            for chain in self.chains() {
                let (mut totals, rest) =
                    ([[[S::zero(); N]; SQUARES]; MOST_ROWS], chain.end - chain.len() % N);
                let totals = &mut totals[..rows];
                // SAFETY: the caller vouches for the block and the instructions.
                unsafe {
                    for first in (chain.start..rest).step_by(N) {
                        let squares = array(
                            #[inline(always)]
                            |square| {
                                S::transposed(array(
                                    #[inline(always)]
                                    |k| {
                                        let run = lines[square][k].add(first);
                                        prefetch(run.cast::<u8>().wrapping_add(256), 1, Cache::First);
                                        array(
                                            #[inline(always)]
                                            |term| widen(*run.add(term)),
                                        )
                                    },
                                ))
                            },
                        );
                        self.add_columns(first, squares, totals);
                    }
                    for term in rest..chain.end {
                        let factors = array(|square| [array(|k| widen(*lines[square][k].add(term)))]);
                        self.add_columns(term, factors, totals);
                    }
                    for (row, totals) in totals.iter().enumerate() {
                        self.finish(&chain, row, column, totals.as_flattened());
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn add_columns<S: Sum<N>, const N: usize, const TERMS: usize>(
        &self,
        first: usize,
        squares: [[[S; N]; TERMS]; SQUARES],
        totals: &mut [[[S; N]; SQUARES]],
    ) {
        for (row, totals) in totals.iter_mut().enumerate() {
            let mut own = *totals;
            for term in 0..TERMS {
                // SAFETY: the caller vouches for these terms and the instructions.
                unsafe {
                    let factor = *at(self.left, row, first + term);
                    for (own, square) in own.iter_mut().zip(&squares) {
                        *own = S::add_times(*own, square[term], factor);
                    }
                }
            }
            *totals = own;
        }
    }
}
