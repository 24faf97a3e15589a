//! Whole trees in one kernel, for the commonest monoids that are a single op.
//!
//! They combine in the same order as any other monoid does, so the bits do not depend on their use.

use gpu_fuse_core::{DType, Op};
use num_traits::Float;
use pulp::Arch;

use super::{Cache, Kernel, Lanes, array, binary, body, end_block, paired, prefetch, vector};

/// Lines of items, with no gaps.
#[derive(Clone, Copy, Debug)]
pub struct Forest {
    pub from: *mut u8,
    pub lines: usize,
    pub items: usize,
    /// How many levels to go up.
    pub levels: usize,
    /// Where the last of them goes.
    pub top: *mut u8,
    /// Room for the others, one after another.
    pub spare: *mut u8,
    /// Memory of the same size as the items that will be wanted soon, or null.
    pub ahead: *const u8,
}

/// A scan of each line of a forest that has been climbed to its roots.
#[derive(Clone, Copy, Debug)]
pub struct Descent {
    pub forest: Forest,
    /// Two tiles to work in. The one that the forest's number of levels picks holds each line's prefix.
    pub turns: [*mut u8; 2],
    pub exclusive: bool,
    pub to: *mut u8,
}

/// Two operands that have lines of items, with no gaps.
#[derive(Clone, Copy, Debug)]
pub struct Factors {
    pub operands: [Lanes; 2],
    pub lines: usize,
    pub items: usize,
    /// Where the sum of each two neighbouring products goes.
    pub to: *mut u8,
    /// For each operand, memory of its size that will be wanted soon, or null.
    pub ahead: [*const u8; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct Dot {
    pub dtype: DType,
    pub kernel: Kernel<Factors>,
}

#[derive(Clone, Copy, Debug)]
pub struct Tight {
    pub climb: Kernel<Forest>,
    pub descend: Kernel<Descent>,
    /// For a sum of floats, the first level of a tree whose items are products.
    pub dot: Option<Dot>,
}

/// The kernels for the monoid that is `op` on `dtype`, if it has them.
pub fn tight(arch: Arch, op: Op, dtype: DType) -> Option<Tight> {
    let dot = match (op, dtype) {
        (Op::Add, DType::F32) => vector(arch, body!(dot::<f32>)),
        (Op::Add, DType::F64) => vector(arch, body!(dot::<f64>)),
        _ => None,
    };
    let dot = dot.map(|kernel| Dot { dtype, kernel });
    macro_rules! kernels {
        ($type:ty, $op:ident, $meaning:ident) => {{
            let climb = vector(arch, body!(climb, binary!($type, $op, $meaning)))?;
            let descend = vector(arch, body!(descend, binary!($type, $op, $meaning)))?;
            Some(Tight { climb, descend, dot })
        }};
    }
    match (op, dtype) {
        (Op::Add, DType::F32) => kernels!(f32, Add, on_floats),
        (Op::Add, DType::F64) => kernels!(f64, Add, on_floats),
        (Op::Add, DType::I32 | DType::U32) => kernels!(u32, Add, on_integers),
        (Op::Add, DType::I64 | DType::U64) => kernels!(u64, Add, on_integers),
        (Op::Maximum, DType::F32) => kernels!(f32, Maximum, on_floats),
        (Op::Maximum, DType::F64) => kernels!(f64, Maximum, on_floats),
        (Op::Minimum, DType::F32) => kernels!(f32, Minimum, on_floats),
        (Op::Minimum, DType::F64) => kernels!(f64, Minimum, on_floats),
        _ => None,
    }
}

/// Covers `$count` things exactly, with runs whose length `$len` is known when compiling: long ones,
/// then at most one of each shorter length. Where `$body` reads a run before it writes, the compiler
/// makes it a few vector instructions, with no test of what overlaps.
macro_rules! in_runs {
    ($count:expr, |$first:ident, $len:ident| $body:expr) => {{
        let (mut $first, count) = (0, $count);
        in_runs!(@ while 16, $first, count, $len, {
            $body;
            end_block();
        });
        if $first < count {
            in_runs!(@ if 8, $first, count, $len, $body);
            in_runs!(@ if 4, $first, count, $len, $body);
            in_runs!(@ if 2, $first, count, $len, $body);
            in_runs!(@ if 1, $first, count, $len, $body);
        }
        debug_assert_eq!($first, count);
    }};
    (@ $repeat:tt $size:literal, $first:ident, $count:ident, $len:ident, $body:expr) => {
        $repeat $count - $first >= $size {
            const $len: usize = $size;
            $body;
            $first += $size;
        }
    };
}

/// Goes one level up. `item` takes the first lane of a run, and a position in that run.
#[inline(always)]
unsafe fn level<T: Copy, const STREAMS: usize>(
    [lines, items]: [usize; 2],
    to: *mut T,
    ahead: [*const u8; STREAMS],
    item: impl Fn(usize, usize) -> T,
    combine: impl Fn(T, T) -> T,
) {
    paired(
        lines,
        items,
        #[inline(always)]
        |line, pairs, odd| {
            // SAFETY: the run is within both levels.
            unsafe {
                let (start, to) = (line * (2 * pairs + 1), to.add(line * (pairs + 1)));
                in_runs!(pairs, |first, N| {
                    let lane = start + 2 * first;
                    let run: [T; 2 * N] = array(
                        #[inline(always)]
                        |k| item(lane, k),
                    );
                    for ahead in ahead {
                        if !ahead.is_null() {
                            let bytes = size_of_val(&run) / 64 * 64;
                            prefetch(ahead.wrapping_add(lane * size_of::<T>()), bytes, Cache::First);
                        }
                    }
                    *to.add(first).cast::<[T; N]>() = array(
                        #[inline(always)]
                        |k| combine(run[2 * k], run[2 * k + 1]),
                    );
                });
                if odd {
                    *to.add(pairs) = item(start + 2 * pairs, 0);
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn dot<T: Float>(factors: &Factors) {
    let Factors { operands: [a, b], lines, items, to, ahead } = *factors;
    // SAFETY: a run is at most a block, which is what a splat has.
    unsafe {
        level(
            [lines, items],
            to.cast(),
            ahead,
            #[inline(always)]
            |lane, k| *a.at::<T>(lane).add(k) * *b.at::<T>(lane).add(k),
            T::add,
        );
    }
}

#[inline(always)]
unsafe fn climb<T: Copy>(forest: &Forest, combine: impl Fn(T, T) -> T + Copy) {
    let Forest { from, lines, mut items, levels, top, spare, mut ahead } = *forest;
    let (mut from, mut spare) = (from.cast::<T>(), spare.cast::<T>());
    for height in 1..=levels {
        let to = if height == levels { top.cast() } else { spare };
        // SAFETY: the forest has both levels.
        unsafe {
            level(
                [lines, items],
                to,
                [ahead],
                #[inline(always)]
                |lane, k| *from.add(lane).add(k),
                combine,
            );
        }
        (items, ahead) = (items.div_ceil(2), std::ptr::null());
        (from, spare) = (to, spare.wrapping_add(lines * items));
    }
}

#[inline(always)]
unsafe fn descend<T: Copy>(descent: &Descent, combine: impl Fn(T, T) -> T) {
    let Descent { forest, turns, exclusive, to } = *descent;
    let items_at = |level: usize| ((forest.items - 1) >> level) + 1;
    let mut stored: usize = (1..forest.levels).map(|level| forest.lines * items_at(level)).sum();
    for level in (0..forest.levels).rev() {
        let (states, to) = if level == 0 {
            (forest.from.cast::<T>(), to.cast::<T>())
        } else {
            stored -= forest.lines * items_at(level);
            (forest.spare.cast::<T>().wrapping_add(stored), turns[level % 2].cast())
        };
        let (prefixes, inclusive) = (turns[(level + 1) % 2].cast::<T>(), level == 0 && !exclusive);
        paired(
            forest.lines,
            items_at(level),
            #[inline(always)]
            |line, pairs, odd| {
                // SAFETY: the run is within both levels.
                unsafe {
                    let (states, to) = (states.add(line * (2 * pairs + 1)), to.add(line * (2 * pairs + 1)));
                    let prefixes = prefixes.add(line * (pairs + 1));
                    in_runs!(pairs, |first, N| {
                        let (before, run) = (
                            *prefixes.add(first).cast::<[T; N]>(),
                            *states.add(2 * first).cast::<[[T; 2]; N]>(),
                        );
                        let between: [T; N] = array(
                            #[inline(always)]
                            |k| combine(before[k], run[k][0]),
                        );
                        let to = to.add(2 * first).cast::<[[T; 2]; N]>();
                        if inclusive {
                            *to = array(
                                #[inline(always)]
                                |k| [between[k], combine(between[k], run[k][1])],
                            );
                        } else {
                            *to = array(|k| [before[k], between[k]]);
                        }
                    });
                    if odd {
                        let prefix = *prefixes.add(pairs);
                        *to.add(2 * pairs) =
                            if inclusive { combine(prefix, *states.add(2 * pairs)) } else { prefix };
                    }
                }
            },
        );
    }
}
