//! Runs a stage that multiplies two arrays in memory: with the `matrixmultiply` crate, unless it is [`thin`].
//!
//! Threads take blocks of the result. Every element is added in one order, whichever block it lies in, so neither
//! the batch nor the number of threads changes a bit.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use gpu_fuse_core::DType;
use gpu_fuse_core::plan::{Access, Action, BufferId, Stage, StepId};
use pulp::Arch;

use crate::kernel::movers::Grid;
use crate::kernel::thin::{self, Block, CHAIN, Stream, ThinKernel};
use crate::kernel::{BLOCK, Call, Kernel, Lanes, cast};
use crate::team::Interrupted;
use crate::{interrupt, pool};

/// The rows and columns of a block, which pay for packing its operands.
const BLOCK_SIDE: usize = 256;
/// The terms of a thin block. Columns that lie along memory are read in runs of this length.
const THIN_TERMS: usize = 32 * CHAIN;
/// The right operand is streamed only if it has so many columns and terms for each row. A smaller one is cheap to pack.
const SIDE_PER_THIN_ROW: usize = 6;
/// With more columns than this, packing the left operand pays.
const MOST_PANEL_COLUMNS: usize = 32;
/// A thread takes small blocks together, up to so many multiplications.
const WORK_PER_TURN: usize = 1 << 17;
/// A block has whole vectors of columns.
const COLUMN_STEP: usize = 16;
/// The multiplications that are worth waking a thread for: some tens of microseconds.
const WORK_PER_THREAD: usize = 1 << 20;
/// Reading an element of the right operand takes as long as so many multiplications.
const READ_WORK: usize = 6;

#[derive(Clone, Debug)]
pub struct Product {
    dtype: DType,
    /// The left operand, the right one and the result.
    accesses: [Access; 3],
    /// The dimension and the extent of the matrices' rows, columns and terms. One of extent 1 has no dimension.
    sides: [(Option<usize>, usize); 3],
    /// The stage's other dimensions, with their extents.
    batch: Vec<(usize, usize)>,
    /// The most rows, columns and terms of a block. Narrow operands are widened a block at a time.
    block: [usize; 3],
    thin: Option<(ThinKernel, Stream)>,
    /// For operands of 16 bits, their cast to `f32`.
    widening: Option<Kernel>,
}

struct Buffers<'a>(&'a [*mut u8]);
// SAFETY: threads only read the operands, and write blocks of the result that no other does.
unsafe impl Sync for Buffers<'_> {}

impl Product {
    pub fn of(stage: &Stage, arch: Arch) -> Option<Product> {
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
        let dtype = stage.steps[right].dtype;
        let product = Product {
            dtype,
            widening: cast::cast(arch, dtype, dtype.wide()),
            accesses: [left, right, store].map(access),
            sides: fastest.map(|dimension| (dimension, dimension.map_or(1, |own| extents[own]))),
            batch: batch.collect(),
            block: [BLOCK_SIDE, BLOCK_SIDE, CHAIN],
            thin: None,
        };
        let Some(kernel) = thin::kernel(product.dtype) else { return Some(product) };
        let few_rows =
            [product.clone(), product.transposed()].into_iter().filter_map(|own| own.with_few_rows(kernel));
        Some(few_rows.min_by_key(|own| own.sides[0].1).unwrap_or_else(|| {
            let has_few_columns = product.sides[1].1 <= MOST_PANEL_COLUMNS;
            Product { thin: has_few_columns.then_some((kernel, Stream::Left)), ..product }
        }))
    }

    /// The product that gives the transposed result, with the same bits.
    fn transposed(&self) -> Product {
        let mut product = self.clone();
        product.accesses.swap(0, 1);
        product.sides.swap(0, 1);
        product
    }

    /// The same as a thin product that streams its right operand, if that suits it.
    fn with_few_rows(self, kernel: ThinKernel) -> Option<Product> {
        let [rows, columns, terms] = self.sides.map(|side| side.1);
        let (stream, width) = match [2, 1].map(|side| self.stride(&self.accesses[1], side)) {
            _ if rows > thin::MOST_ROWS || columns.min(terms) < rows * SIDE_PER_THIN_ROW => return None,
            [_, 1] => (Stream::RightRows, thin::MOST_SUMS / rows.next_power_of_two()),
            [1, _] => (Stream::RightColumns, BLOCK_SIDE),
            _ => return None,
        };
        // A widened copy should stay in the cache.
        let block = if self.dtype == DType::F16 {
            [rows, width.min(BLOCK_SIDE), CHAIN]
        } else {
            [rows, width, THIN_TERMS]
        };
        Some(Product { thin: Some((kernel, stream)), block, ..self })
    }

    fn stride(&self, access: &Access, side: usize) -> isize {
        self.sides[side].0.map_or(0, |own| access.position.strides[own] as isize)
    }

    pub fn reads(&self, buffer: BufferId) -> bool {
        self.accesses[..2].iter().any(|access| access.buffer == buffer)
    }

    /// # Safety
    /// `buffers` are as [`Executable::run`](crate::Executable::run) demands.
    pub unsafe fn run(&self, buffers: &[*mut u8], threads: Option<usize>) -> Result<(), Interrupted> {
        let ([m, n, k], [height, widest, depth]) = (self.sides.map(|side| side.1), self.block);
        let matrices: usize = self.batch.iter().map(|own| own.1).product();
        let threads = match matrices * m.max(READ_WORK) * n * k / WORK_PER_THREAD {
            0 | 1 => 1,
            wanted => wanted.min(threads.unwrap_or_else(pool::threads)),
        };
        // The columns are cut evenly, into enough blocks for each thread to have as many.
        let down = m.div_ceil(height);
        let across = n.div_ceil(widest).next_multiple_of(threads.div_ceil(matrices * down));
        let width = n.div_ceil(across).next_multiple_of(COLUMN_STEP);
        let across = n.div_ceil(width);
        let (tasks, turn) = (matrices * down * across, (WORK_PER_TURN / m.min(height) / width / k).max(1));
        let (next, stopped, buffers) = (AtomicUsize::new(0), AtomicBool::new(false), &Buffers(buffers));
        let poll = || _ = stopped.fetch_or(interrupt::is_requested(), Ordering::Relaxed);
        let work = || {
            let mut widened = [Vec::new(), Vec::new()];
            let take = || Some(next.fetch_add(turn, Ordering::Relaxed)).filter(|&task| task < tasks);
            for task in std::iter::from_fn(take).flat_map(|first| first..tasks.min(first + turn)) {
                let (matrix, row, column) = (task / across / down, task / across % down, task % across);
                for term in (0..k).step_by(depth) {
                    if task.is_multiple_of(turn) {
                        poll();
                    }
                    if stopped.load(Ordering::Relaxed) {
                        return;
                    }
                    let block = self.block(buffers, matrix, [row * height, column * width, term], width);
                    // SAFETY: the caller vouches for the buffers, and each task is taken once.
                    unsafe { self.multiply(block, &mut widened) };
                }
            }
        };
        pool::together(threads.min(tasks), &work, &poll);
        if stopped.into_inner() { Err(Interrupted) } else { Ok(()) }
    }

    /// The block of a `matrix` of the batch that has this `first` row, column and term.
    fn block(&self, buffers: &Buffers<'_>, matrix: usize, first: [usize; 3], width: usize) -> Block {
        let most = [self.block[0], width, self.block[2]];
        let [rows, columns, terms] = [0, 1, 2].map(|side| (self.sides[side].1 - first[side]).min(most[side]));
        let place = |access: &Access, dtype: DType, axes: [usize; 2]| {
            let (mut offset, mut rest) = (access.position.offset as isize, matrix);
            for &(dimension, extent) in self.batch.iter().rev() {
                offset += access.position.strides[dimension] as isize * (rest % extent) as isize;
                rest /= extent;
            }
            offset +=
                axes.iter().map(|&side| self.stride(access, side) * first[side] as isize).sum::<isize>();
            Grid {
                start: buffers.0[access.buffer.index()].wrapping_offset(offset * dtype.size() as isize),
                strides: axes.map(|side| self.stride(access, side)),
            }
        };
        let [left, right, result] = &self.accesses;
        let (left, right) = (place(left, self.dtype, [0, 2]), place(right, self.dtype, [2, 1]));
        let result = place(result, self.dtype.wide(), [0, 1]);
        Block { left, right, result, rows, columns, terms, keeps: first[2] > 0 }
    }

    /// # Safety
    /// The block's matrices have every element, and the result overlaps neither operand.
    unsafe fn multiply(&self, block: Block, [wide_a, wide_b]: &mut [Vec<f32>; 2]) {
        let Block { result: c, rows: m, columns: n, terms: k, .. } = block;
        // SAFETY: as the caller promises.
        unsafe {
            let a = self.widened(block.left, [m, k], wide_a);
            let reads_narrow = self.thin.is_some() && self.dtype == DType::BF16;
            let b = if reads_narrow { block.right } else { self.widened(block.right, [k, n], wide_b) };
            if let Some((kernel, stream)) = self.thin {
                return kernel(&(stream, Block { left: a, right: b, ..block }));
            }
            // With a factor of 0 the library does not read the result.
            let kept = u8::from(block.keeps);
            let ([a_row, a_term], [b_term, b_column], [c_row, c_column]) = (a.strides, b.strides, c.strides);
            macro_rules! call {
                ($gemm:path) => {{
                    let (a, b, c) = (a.start.cast(), b.start.cast(), c.start.cast());
                    $gemm(
                        m,
                        k,
                        n,
                        1.0,
                        a,
                        a_row,
                        a_term,
                        b,
                        b_term,
                        b_column,
                        kept.into(),
                        c,
                        c_row,
                        c_column,
                    )
                }};
            }
            if self.dtype == DType::F64 { call!(matrixmultiply::dgemm) } else { call!(matrixmultiply::sgemm) }
        }
    }

    /// `matrix`, or if it has floats of 16 bits, a copy in `wide` that has the same order of memory.
    unsafe fn widened(&self, matrix: Grid, extents: [usize; 2], wide: &mut Vec<f32>) -> Grid {
        let Some(cast) = self.widening else { return matrix };
        let Grid { start, strides } = matrix;
        let fast = usize::from(strides[1] == 1 || strides[0] != 1);
        let (lines, len) = (extents[1 - fast], extents[fast]);
        // The cast takes a whole block at least, so short or strided lines are gathered first.
        let mut gathered = Vec::new();
        let is_direct = strides[fast] == 1 && len >= BLOCK;
        wide.resize(lines * len + BLOCK, 0.0);
        // SAFETY: the caller vouches for every element of the matrix, and both copies have a block to spare.
        unsafe {
            let mut widen = |from: *mut u16, first: usize, lanes: usize| {
                cast(&Call::new([Lanes::dense(from.cast()); 3], wide[first..].as_mut_ptr().cast(), lanes));
            };
            for line in 0..lines {
                let from = start.cast::<u16>().offset(line as isize * strides[1 - fast]);
                if is_direct {
                    widen(from, line * len, len);
                } else {
                    gathered.extend((0..len as isize).map(|item| *from.offset(item * strides[fast])));
                }
            }
            if !is_direct {
                gathered.extend([0; BLOCK]);
                widen(gathered.as_mut_ptr(), 0, lines * len);
            }
        }
        let strides = [0, 1].map(|axis| if axis == fast { 1 } else { len as isize });
        Grid { start: wide.as_mut_ptr().cast(), strides }
    }
}
