//! Runs a stage that multiplies two arrays in memory, with the `matrixmultiply` crate.
//!
//! Threads take blocks of the result. Every element is added in one order, whichever block it lies in, so neither
//! the batch nor the number of threads changes a bit.

#[cfg(target_arch = "x86_64")]
mod thin;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use gpu_fuse_core::DType;
use gpu_fuse_core::plan::{Access, Action, BufferId, Stage, StepId};

use crate::kernel::narrow::{BF16, F16};
use crate::team::Interrupted;
use crate::{interrupt, pool};

/// The rows and columns of a block, which pay for packing its operands.
const BLOCK_SIDE: usize = 256;
/// The terms that are added between two looks for an interrupt. Narrow operands are widened this many at a time. The
/// crate adds so many in one chain, as thin products do.
const CHUNK: usize = 256;
/// The multiplications that are worth waking a thread for: some tens of microseconds.
const WORK_PER_THREAD: usize = 1 << 20;

#[derive(Debug)]
pub struct Product {
    dtype: DType,
    /// The left operand, the right one and the result.
    accesses: [Access; 3],
    /// The dimension and the extent of the matrices' rows, columns and terms. One of extent 1 has no dimension.
    sides: [(Option<usize>, usize); 3],
    /// The stage's other dimensions, with their extents.
    batch: Vec<(usize, usize)>,
    /// The columns of a block.
    width: usize,
    /// If it is a [thin](crate::kernel::thin) product, the instructions for that.
    #[cfg(target_arch = "x86_64")]
    thin: Option<pulp::x86::V3>,
}

/// An address, and the strides along a matrix's two axes.
#[derive(Clone, Copy)]
struct Matrix(*mut u8, [isize; 2]);

struct Buffers<'a>(&'a [*mut u8]);
// SAFETY: threads only read the operands, and write blocks of the result that no other does.
unsafe impl Sync for Buffers<'_> {}

impl Product {
    pub fn of(stage: &Stage) -> Option<Product> {
        let (products, extents) = (stage.products.as_ref()?, stage.extents());
        let access =
            |id: StepId| stage.steps[id].action.access().expect("the CPU's factors are loads").clone();
        let (store, left, right) =
            stage.steps.iter_enumerated().find_map(|(id, step)| match step.action {
                Action::Store { value, .. }
                    if let Action::Product { left, right, .. } = stage.steps[value].action =>
                {
                    Some((id, left, right))
                }
                _ => None,
            })?;
        let (rows, columns) = (stage.rows.len(), stage.rows.len() + stage.axis.len());
        let fastest = [products.batch..rows, rows..columns, columns..extents.len()].map(Iterator::last);
        let batch = extents.iter().copied().enumerate().filter(|own| !fastest.contains(&Some(own.0)));
        let product = Product {
            dtype: stage.steps[right].dtype,
            accesses: [left, right, store].map(access),
            sides: fastest.map(|dimension| (dimension, dimension.map_or(1, |own| extents[own]))),
            batch: batch.collect(),
            width: BLOCK_SIDE,
            #[cfg(target_arch = "x86_64")]
            thin: None,
        };
        #[cfg(target_arch = "x86_64")]
        let product = product.thin_if_suited();
        Some(product)
    }

    pub fn reads(&self, buffer: BufferId) -> bool {
        self.accesses[..2].iter().any(|access| access.buffer == buffer)
    }

    /// # Safety
    /// `buffers` are as [`Executable::run`](crate::Executable::run) demands.
    pub unsafe fn run(&self, buffers: &[*mut u8], threads: Option<usize>) -> Result<(), Interrupted> {
        let [m, n, k] = self.sides.map(|side| side.1);
        let matrices: usize = self.batch.iter().map(|own| own.1).product();
        let (down, across) = (m.div_ceil(BLOCK_SIDE), n.div_ceil(self.width));
        let tasks = matrices * down * across;
        let threads = match tasks.min(matrices * m * n * k / WORK_PER_THREAD) {
            0 | 1 => 1,
            wanted => wanted.min(threads.unwrap_or_else(pool::threads)),
        };
        let (next, stopped, buffers) = (AtomicUsize::new(0), AtomicBool::new(false), &Buffers(buffers));
        let poll = || _ = stopped.fetch_or(interrupt::is_requested(), Ordering::Relaxed);
        let work = || {
            let mut widened = [Vec::new(), Vec::new()];
            let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&task| task < tasks);
            for task in std::iter::from_fn(take) {
                let (matrix, row, column) = (task / across / down, task / across % down, task % across);
                for term in (0..k).step_by(CHUNK) {
                    poll();
                    if stopped.load(Ordering::Relaxed) {
                        return;
                    }
                    let first = [row * BLOCK_SIDE, column * self.width, term];
                    // SAFETY: the caller vouches for the buffers, and each task is taken once.
                    unsafe { self.add_block(buffers, matrix, first, &mut widened) };
                }
            }
        };
        pool::together(threads, &work, &poll);
        if stopped.into_inner() { Err(Interrupted) } else { Ok(()) }
    }

    /// Adds a chunk of terms to a block of the result, or starts it. `first` has the row, the column and the term.
    unsafe fn add_block(
        &self,
        buffers: &Buffers<'_>,
        matrix: usize,
        first: [usize; 3],
        widened: &mut [Vec<f32>; 2],
    ) {
        let [m, n, k] = [0, 1, 2]
            .map(|side| (self.sides[side].1 - first[side]).min([BLOCK_SIDE, self.width, CHUNK][side]));
        let place = |Access { buffer, position }: &Access, dtype: DType, axes: [usize; 2]| {
            let stride = |side: usize| self.sides[side].0.map_or(0, |own| position.strides[own] as isize);
            let (mut offset, mut rest) = (position.offset as isize, matrix);
            for &(dimension, extent) in self.batch.iter().rev() {
                offset += position.strides[dimension] as isize * (rest % extent) as isize;
                rest /= extent;
            }
            offset += axes.iter().map(|&side| stride(side) * first[side] as isize).sum::<isize>();
            Matrix(
                buffers.0[buffer.index()].wrapping_offset(offset * dtype.size() as isize),
                axes.map(stride),
            )
        };
        let [left, right, result] = &self.accesses;
        let (a, b) = (place(left, self.dtype, [0, 2]), place(right, self.dtype, [2, 1]));
        let Matrix(c, [c_row, c_column]) = place(result, self.dtype.wide(), [0, 1]);
        #[cfg(target_arch = "x86_64")]
        if let Some(set) = self.thin {
            // SAFETY: as below.
            return unsafe {
                self.add_thin(set, [a, b, Matrix(c, [c_row, c_column])], [m, n, k], first[2] > 0)
            };
        }
        // With a factor of 0 the library does not read the result, which may be uninitialised.
        let kept = u8::from(first[2] > 0);
        let [wide_a, wide_b] = widened;
        // SAFETY: a plan's accesses are in bounds, and the dense result overlaps neither operand.
        unsafe {
            let [Matrix(a, [a_row, a_term]), Matrix(b, [b_term, b_column])] = match self.dtype {
                DType::F16 => [a.widen([m, k], wide_a, F16::widen), b.widen([k, n], wide_b, F16::widen)],
                DType::BF16 => [a.widen([m, k], wide_a, BF16::widen), b.widen([k, n], wide_b, BF16::widen)],
                _ => [a, b],
            };
            macro_rules! call {
                ($gemm:path) => {
                    $gemm(
                        m,
                        k,
                        n,
                        1.0,
                        a.cast(),
                        a_row,
                        a_term,
                        b.cast(),
                        b_term,
                        b_column,
                        kept.into(),
                        c.cast(),
                        c_row,
                        c_column,
                    )
                };
            }
            if self.dtype == DType::F64 { call!(matrixmultiply::dgemm) } else { call!(matrixmultiply::sgemm) }
        }
    }
}

impl Matrix {
    /// A copy in `wide` of this matrix of 16-bit floats, in the same order of memory.
    unsafe fn widen(self, extents: [usize; 2], wide: &mut Vec<f32>, convert: impl Fn(u32) -> f32) -> Matrix {
        let Matrix(start, strides) = self;
        let fast = usize::from(strides[0] != 1);
        wide.clear();
        for line in 0..extents[1 - fast] as isize {
            let line = start.cast::<u16>().wrapping_offset(line * strides[1 - fast]);
            // SAFETY: the caller vouches for every element of the matrix.
            let read = |offset: isize| convert(unsafe { line.offset(offset).read() }.into());
            match strides[fast] {
                1 => wide.extend((0..extents[fast] as isize).map(read)),
                stride => wide.extend((0..extents[fast] as isize).map(|item| read(item * stride))),
            }
        }
        Matrix(
            wide.as_mut_ptr().cast(),
            [0, 1].map(|axis| if axis == fast { 1 } else { extents[fast] as isize }),
        )
    }
}
