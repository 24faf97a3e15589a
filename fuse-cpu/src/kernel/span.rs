//! Folds a stretch of an array for each lane, as a segment's total does.
//!
//! The order follows from the stretch's bounds and the array's extent alone, so neither the layout nor the
//! instruction set changes a bit.

use std::hint::select_unpredictable;

use gpu_fuse_core::{DType, Op};
use pulp::Arch;

use super::{Cache, Kernel, Lanes, array, best, binary, body, prefetch};

/// The items that are read together. Those outside the stretch count as the identity.
const WINDOW: usize = gpu_fuse_core::plan::SHORTEST_SPANNED_AXIS;
/// The items of a run, whose windows are combined one after another. Runs are combined as a tree, which keeps a long
/// sum within its error bound.
const RUN: usize = 32 * WINDOW;
/// How many items ahead memory is asked for. The next lane's stretch mostly follows this one's.
const AHEAD: usize = 512;

#[derive(Clone, Copy, Debug)]
pub struct Spans {
    pub buffer: *mut u8,
    /// The `i64` offset of each lane's item 0.
    pub offsets: Lanes,
    /// The `i64` position of each lane's first item, and of the one after its last.
    pub bounds: [Lanes; 2],
    pub identity: Lanes,
    /// The step from item to item, and how many there are. They fill a window at least.
    pub stride: isize,
    pub extent: usize,
    pub output: *mut u8,
    pub lanes: usize,
}

pub fn kernel(arch: Arch, op: Op, dtype: DType) -> Kernel<Spans> {
    macro_rules! kernel {
        ($type:ty, $op:ident, $meaning:ident) => {
            best(arch, body!(fold_each, binary!($type, $op, $meaning)))
        };
    }
    macro_rules! kernels {
        ($op:ident) => {
            match dtype {
                DType::F32 => kernel!(f32, $op, on_floats),
                DType::F64 => kernel!(f64, $op, on_floats),
                DType::I32 => kernel!(i32, $op, on_integers),
                DType::I64 => kernel!(i64, $op, on_integers),
                DType::U32 => kernel!(u32, $op, on_integers),
                _ => kernel!(u64, $op, on_integers),
            }
        };
    }
    match op {
        Op::Add => kernels!(Add),
        Op::Minimum => kernels!(Minimum),
        _ => kernels!(Maximum),
    }
}

#[inline(always)]
unsafe fn fold_each<T: Copy>(spans: &Spans, combine: impl Fn(T, T) -> T + Copy) {
    // SAFETY: the kernel's caller vouches for the spans.
    unsafe {
        match spans.stride {
            1 => with_stride(spans, 1, combine),
            stride => with_stride(spans, stride, combine),
        }
    }
}

#[inline(always)]
unsafe fn with_stride<T: Copy>(spans: &Spans, stride: isize, combine: impl Fn(T, T) -> T + Copy) {
    let Spans { buffer, offsets, bounds, identity, extent, output, lanes, .. } = *spans;
    // SAFETY: the operands have these lanes, and each window lies within the extent.
    unsafe {
        let identity = *identity.at::<T>(0);
        // The totals of the subtrees that still wait for a neighbour, by their height.
        let mut waiting = [identity; usize::BITS as usize];
        for lane in 0..lanes {
            let items = buffer.cast::<T>().wrapping_offset(*offsets.at::<i64>(lane) as isize);
            let [mut start, end] =
                array(|side| (*bounds[side].at::<i64>(lane)).clamp(0, extent as i64) as usize);
            let mut runs = 0usize;
            let mut total = loop {
                let (mut sums, run_end) = ([identity; WINDOW], end.min(start + RUN));
                while start < run_end {
                    let first = start.min(extent - WINDOW);
                    let (skipped, count) = ((start - first) as u32, (run_end - start) as u32);
                    // The processor does not foresee masked loads.
                    let later = items.wrapping_offset((first + AHEAD) as isize * stride);
                    prefetch(later.cast(), size_of_val(&sums), Cache::First);
                    sums = array(
                        #[inline(always)]
                        |k| {
                            let item = *items.offset((first + k) as isize * stride);
                            let counts = (k as u32).wrapping_sub(skipped) < count;
                            combine(sums[k], select_unpredictable(counts, item, identity))
                        },
                    );
                    start += WINDOW;
                }
                let mut total = across(sums, combine);
                if start >= end {
                    break total;
                }
                let height = runs.trailing_ones() as usize;
                waiting[..height].iter().for_each(|&earlier| total = combine(earlier, total));
                (waiting[height], runs) = (total, runs + 1);
            };
            while runs > 0 {
                total = combine(waiting[runs.trailing_zeros() as usize], total);
                runs &= runs - 1;
            }
            *output.cast::<T>().add(lane) = total;
        }
    }
}

/// Combines the lanes of a window, half with half.
#[inline(always)]
fn across<T: Copy>(lanes: [T; WINDOW], combine: impl Fn(T, T) -> T + Copy) -> T {
    #[inline(always)]
    fn halve<T: Copy, const HALF: usize>(lanes: &[T], combine: impl Fn(T, T) -> T) -> [T; HALF] {
        array(
            #[inline(always)]
            |k| combine(lanes[k], lanes[HALF + k]),
        )
    }
    let quarter: [T; WINDOW / 4] = halve(&halve::<T, { WINDOW / 2 }>(&lanes, combine), combine);
    let [left, right] = halve(&quarter, combine);
    combine(left, right)
}
