//! Kernels that move elements and never look inside them, so that types of one size share them.
//!
//! All are exact: they touch no element of a buffer but those that they are asked to.

use num_traits::AsPrimitive;
use pulp::Arch;

use super::{
    BLOCK, Cache, Call, Kernel, Lanes, best, body, by_size, end_block, packed, paired, portable, prefetch,
};

/// One side of a [`Transfer`].
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    /// The first element.
    pub start: *mut u8,
    /// The steps, in elements, from line to line and along a line.
    pub strides: [isize; 2],
}

/// A copy of `counts[0]` lines of `counts[1]` elements. The two sides do not overlap.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub from: Grid,
    pub to: Grid,
    pub counts: [usize; 2],
}

/// A [`Transfer`] to lines with no gaps, in which each element is read from some way off its place.
#[derive(Clone, Copy, Debug)]
pub struct Gather {
    pub transfer: Transfer,
    /// The first of the `i64` offsets, which are laid out as the results are.
    pub offsets: *const i64,
}

/// Lines of evenly spaced integers. Along a line, they lie one after another.
#[derive(Clone, Copy, Debug)]
pub struct Ramp {
    pub first: i64,
    /// What is added from line to line, and along a line.
    pub steps: [i64; 2],
    pub to: Grid,
    pub counts: [usize; 2],
}

/// Lines of items in `whole`, and their even and odd items in `halves`. Both halves have room for the even.
#[derive(Clone, Copy, Debug)]
pub struct Pairs {
    pub whole: *mut u8,
    pub halves: [*mut u8; 2],
    pub lines: usize,
    pub items: usize,
}

/// The kernels for elements of one size.
#[derive(Clone, Copy, Debug)]
pub struct Movers {
    pub copy: Kernel<Transfer>,
    /// Fills the block at the second address with the element at the first.
    pub splat: Kernel<(*const u8, *mut u8)>,
    pub ramp: Kernel<Ramp>,
    /// From the whole to the halves.
    pub unzip: Kernel<Pairs>,
    /// From the halves to the whole.
    pub zip: Kernel<Pairs>,
    pub gather: Kernel<Gather>,
    /// Writes input 1 to the output at the `i64` offsets of input 0, where input 2 is true.
    pub scatter: Kernel,
}

impl Movers {
    pub fn new(arch: Arch, size: usize) -> Movers {
        by_size!(size, Bits => Movers {
            copy: best(arch, body!(copy::<Bits>)),
            splat: best(arch, body!(splat::<Bits>)),
            ramp: best(arch, body!(ramp::<Bits>)),
            unzip: best(arch, body!(deal::<Bits, false>)),
            zip: best(arch, body!(deal::<Bits, true>)),
            gather: best(arch, body!(gather::<Bits>)),
            scatter: portable(body!(scatter::<Bits>, |to, value| *to = value)),
        })
    }
}

/// The kernel that raises the one `u32` at the output to the greatest lane of its operand.
pub fn greatest(arch: Arch) -> Kernel {
    best(
        arch,
        body!(|call: &Call| {
            let codes = call.inputs[0].slice::<u32>(call.lanes);
            let greatest = call.output.cast::<u32>();
            *greatest = codes.iter().copied().fold(*greatest, u32::max);
        }),
    )
}

/// Covers `bytes` with moves of a size that is known when compiling, the last of which may overlap
/// the one before. `$each` is compiled once for each size, so that the choice is made outside its loop.
macro_rules! in_pieces {
    ($bytes:expr, $piece:ident => $each:expr) => {
        match $bytes {
            64.. => in_pieces!(@ 64, $piece => $each),
            32.. => in_pieces!(@ 32, $piece => $each),
            16.. => in_pieces!(@ 16, $piece => $each),
            8.. => in_pieces!(@ 8, $piece => $each),
            _ => in_pieces!(@ 4, $piece => $each),
        }
    };
    (@ $size:literal, $piece:ident => $each:expr) => {{
        const $piece: usize = $size;
        $each
    }};
}

/// Calls `visit` with the offset of each piece of a line of at least `PIECE` bytes.
#[inline(always)]
fn pieces<const PIECE: usize>(bytes: usize, mut visit: impl FnMut(usize)) {
    visit(0);
    if PIECE == 64 {
        let mut at = PIECE;
        while at + PIECE < bytes {
            visit(at);
            at += PIECE;
        }
    }
    visit(bytes - PIECE);
}

#[inline(always)]
unsafe fn copy<T: Copy>(transfer: &Transfer) {
    let Transfer { mut from, mut to, mut counts } = *transfer;
    let in_lines = |from: Grid, to: Grid, count: usize| {
        matches!((from.strides[1], to.strides[1]), (0 | 1, 1)) && count > 1 && count * size_of::<T>() >= 4
    };
    // Element by element, the inner loop should be long and should follow the side that is spread wider.
    let reach = |dimension: usize| from.strides[dimension].abs().max(to.strides[dimension].abs());
    let turn = if counts[0].min(counts[1]) < 8 { counts[0] > counts[1] } else { reach(0) < reach(1) };
    if turn && !in_lines(from, to, counts[1]) {
        from.strides.reverse();
        to.strides.reverse();
        counts.reverse();
    }
    let [lines, count] = counts;
    let bytes = count * size_of::<T>();
    let lines = (0..lines as isize).map(|line| {
        let at = |grid: Grid| grid.start.cast::<T>().wrapping_offset(line * grid.strides[0]);
        (at(from), at(to))
    });
    // SAFETY: every access is to an element of one of the two grids.
    unsafe {
        match (from.strides[1], to.strides[1]) {
            (1, 1) if in_lines(from, to, count) => in_pieces!(bytes, PIECE => for (from, to) in lines {
                pieces::<PIECE>(bytes, |at| {
                    *to.byte_add(at).cast() = *from.byte_add(at).cast::<[u8; PIECE]>();
                });
            }),
            (0, 1) if in_lines(from, to, count) => in_pieces!(bytes, PIECE => for (from, to) in lines {
                let filler = [*from; 64];
                let piece = *filler.as_ptr().cast::<[u8; PIECE]>();
                pieces::<PIECE>(bytes, |at| *to.byte_add(at).cast() = piece);
            }),
            (-1, 1) => lines.for_each(|(from, to)| copy_line(from, -1, to, 1, count)),
            (2, 1) => lines.for_each(|(from, to)| copy_line(from, 2, to, 1, count)),
            (3, 1) => lines.for_each(|(from, to)| copy_line(from, 3, to, 1, count)),
            (4, 1) => lines.for_each(|(from, to)| copy_line(from, 4, to, 1, count)),
            (step, to_step) => lines.for_each(|(from, to)| copy_line(from, step, to, to_step, count)),
        }
    }
}

#[inline(always)]
unsafe fn copy_line<T: Copy>(from: *const T, from_step: isize, to: *mut T, to_step: isize, count: usize) {
    end_block();
    for k in 0..count as isize {
        // SAFETY: the caller vouches for both lines.
        unsafe { *to.offset(k * to_step) = *from.offset(k * from_step) };
    }
}

#[inline(always)]
unsafe fn splat<T: Copy>(&(element, block): &(*const u8, *mut u8)) {
    // SAFETY: the caller vouches for both addresses.
    unsafe { *block.cast() = [element.cast::<T>().read_unaligned(); BLOCK] };
}

#[inline(always)]
unsafe fn ramp<T: Copy + 'static>(ramp: &Ramp)
where
    i64: AsPrimitive<T>,
{
    let Ramp { first, steps, to, counts } = *ramp;
    for line in 0..counts[0] {
        let mut value = first.wrapping_add(steps[0].wrapping_mul(line as i64));
        for k in 0..counts[1] {
            // SAFETY: this is an element of the grid.
            unsafe { *to.start.cast::<T>().offset(line as isize * to.strides[0]).add(k) = value.as_() };
            value = value.wrapping_add(steps[1]);
        }
    }
}

#[inline(always)]
unsafe fn deal<T: Copy, const ZIP: bool>(pairs: &Pairs) {
    let Pairs { whole, halves, lines, items } = *pairs;
    paired(
        lines,
        items,
        #[inline(always)]
        |line, pairs, odd| {
            // SAFETY: the run is within all three.
            unsafe {
                let whole = whole.cast::<T>().add(line * (2 * pairs + 1));
                let (left, right) = (
                    halves[0].cast::<T>().add(line * (pairs + 1)),
                    halves[1].cast::<T>().add(line * (pairs + 1)),
                );
                // Written in runs, this would load each vector twice.
                for k in 0..pairs {
                    let pair = whole.add(2 * k);
                    if ZIP {
                        (*pair, *pair.add(1)) = (*left.add(k), *right.add(k));
                    } else {
                        (*left.add(k), *right.add(k)) = (*pair, *pair.add(1));
                    }
                }
                end_block();
                match (odd, ZIP) {
                    (true, true) => *whole.add(2 * pairs) = *left.add(pairs),
                    (true, false) => *left.add(pairs) = *whole.add(2 * pairs),
                    _ => {}
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn gather<T: Copy>(gather: &Gather) {
    const RUN: usize = 16;
    let Gather { transfer: Transfer { from, to, counts: [lines, count] }, offsets } = *gather;
    for line in 0..lines as isize {
        let (source, step) =
            (from.start.cast::<T>().wrapping_offset(line * from.strides[0]), from.strides[1] as i64);
        // SAFETY: each lane is one of the grid's, and a plan's accesses are in bounds whatever the data.
        unsafe {
            let (offsets, to) =
                (offsets.offset(line * to.strides[0]), to.start.cast::<T>().offset(line * to.strides[0]));
            let place = |k: usize| (*offsets.add(k)).wrapping_add(step.wrapping_mul(k as i64));
            let read = |place: i64| source.wrapping_offset(place as isize);
            let mut first = 0;
            while first + RUN <= count {
                // Joined, rolled and looked-up rows give runs of neighbours, or of one element.
                let (start, slope) = (place(first), i64::from(place(first) != place(first + 1)));
                let strays = || {
                    let ideal =
                        |k: usize| (*offsets.add(first)).wrapping_add((slope - step).wrapping_mul(k as i64));
                    (0..RUN).fold(0, |strays, k| strays | (*offsets.add(first + k) ^ ideal(k))) != 0
                };
                if place(first + RUN - 1) != start + slope * (RUN as i64 - 1) || strays() {
                    for k in first..first + RUN {
                        *to.add(k) = read(place(k)).read_volatile();
                    }
                } else if slope == 0 {
                    *to.add(first).cast() = [*read(start); RUN];
                } else {
                    *to.add(first).cast() = *read(start).cast::<[T; RUN]>();
                }
                first += RUN;
            }
            // A volatile read stays a plain load, which is quicker than a gather instruction.
            (first..count).for_each(|k| *to.add(k) = read(place(k)).read_volatile());
        }
    }
}

#[inline(always)]
pub(super) unsafe fn scatter<T: Copy>(call: &Call, write: impl Fn(*mut T, T)) {
    const VALUES_AHEAD: usize = 256;
    let (Call { inputs: [offsets, values, mask], lanes, .. }, output) = (*call, call.output.cast::<T>());
    for first in (0..lanes).step_by(64) {
        // SAFETY: the operands have these lanes, and a plan's accesses are in bounds.
        unsafe {
            let mut wanted = mask_bits(mask.skip(first, 1), 64.min(lanes - first));
            // The values are often a stretch of an input that no earlier instruction has read.
            prefetch(values.at::<T>(first + VALUES_AHEAD).cast(), 64 * size_of::<T>(), Cache::First);
            if wanted == u64::MAX {
                for block in [first, first + BLOCK] {
                    let (own, values) = (offsets.at::<i64>(block), values.at::<T>(block));
                    // A large table is not in the cache, and the processor does not look far enough ahead by itself.
                    let later = offsets.at::<i64>((block + BLOCK).min(lanes - BLOCK));
                    for k in 0..BLOCK {
                        prefetch(output.wrapping_offset(*later.add(k) as isize).cast(), 1, Cache::First);
                        write(output.offset(*own.add(k) as isize), *values.add(k));
                    }
                }
                continue;
            }
            // Going from one set bit to the next costs less than a branch that cannot be predicted.
            while wanted != 0 {
                let lane = first + wanted.trailing_zeros() as usize;
                write(output.offset(*offsets.at::<i64>(lane) as isize), *values.at(lane));
                wanted &= wanted - 1;
            }
        }
    }
}

/// A bit for each of up to 64 lanes of `mask`.
#[inline(always)]
unsafe fn mask_bits(mask: Lanes, lanes: usize) -> u64 {
    // SAFETY: the caller vouches for the lanes.
    let bytes = unsafe { mask.slice::<u8>(lanes) };
    if mask.is_splat() {
        return if bytes[0] == 0 { 0 } else { u64::MAX >> (64 - lanes) };
    }
    packed(bytes)
}
