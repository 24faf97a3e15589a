//! The inner loops. Each is plain Rust, compiled once for each instruction set and chosen when a
//! plan is prepared.
//!
//! Arithmetic runs in blocks of [`BLOCK`] lanes, the last of which overlaps the one before. With
//! fewer lanes than that it runs past them to the end of the block, which is harmless because every
//! op is total. So a kernel may work on a plan's buffer directly wherever it has a block or more.

pub mod accumulate;
pub mod cast;
pub mod custom;
mod divide;
pub mod map;
mod math;
pub mod movers;
pub mod narrow;
pub mod search;
pub mod span;
mod squares;
pub mod thin;
pub mod tight;
pub mod twin;

use std::mem::MaybeUninit;

use pulp::Arch;

/// How many lanes the arithmetic handles at a time.
pub const BLOCK: usize = 32;
/// See [`Call::ahead`].
pub const AHEAD: usize = 4;

/// A loop, ready to run. The caller vouches for every address in its argument.
pub type Kernel<Arguments = Call> = unsafe fn(&Arguments);

/// Where the lanes of a value are: one after another, or all alike in a single block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lanes {
    /// The first lane.
    pub start: *mut u8,
    /// And-ed with a lane's number to find it: -1, or 0 if the lanes are alike. It is narrower than
    /// the address so that the two are never read as one vector, which stalls after they were written apart.
    pub mask: i8,
}

impl Lanes {
    /// Lanes that lie one after another.
    pub fn dense(start: *mut u8) -> Lanes {
        Lanes { start, mask: -1 }
    }

    /// One block of equal lanes, which stands for any number.
    pub fn splat(start: *mut u8) -> Lanes {
        Lanes { start, mask: 0 }
    }

    /// Whether all lanes are alike.
    pub fn is_splat(self) -> bool {
        self.mask == 0
    }

    /// The lanes from `lane` on, for elements of `size` bytes.
    pub fn skip(self, lane: usize, size: usize) -> Lanes {
        Lanes { start: self.start.wrapping_add(self.find(lane) * size), ..self }
    }

    /// How many elements from the start `lane` is.
    #[inline(always)]
    pub fn find(self, lane: usize) -> usize {
        lane & self.mask as usize
    }

    /// The first `lanes`, or just one if they are alike.
    ///
    /// # Safety
    /// They are there, and nothing writes them while the slice is in use.
    #[inline(always)]
    unsafe fn slice<'a, T>(self, lanes: usize) -> &'a [T] {
        // SAFETY: the caller vouches for it.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.find(lanes - 1) + 1) }
    }

    #[inline(always)]
    fn at<T>(self, lane: usize) -> *mut T {
        self.start.cast::<T>().wrapping_add(self.find(lane))
    }
}

/// The arguments of most kernels.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// The operands. A kernel ignores those that it does not need.
    pub inputs: [Lanes; 3],
    /// The result.
    pub output: *mut u8,
    /// How many lanes matter.
    pub lanes: usize,
    /// Memory that will be wanted soon, or null. Arithmetic asks for [`AHEAD`] bytes of it a lane as it
    /// goes, so that the wait for it overlaps with work.
    pub ahead: *const u8,
}

impl Call {
    #[inline]
    pub fn new(inputs: [Lanes; 3], output: *mut u8, lanes: usize) -> Call {
        Call { inputs, output, lanes, ahead: std::ptr::null() }
    }
}

/// The level of cache that a [`prefetch`] fills.
#[derive(Clone, Copy)]
pub enum Cache {
    First,
    Second,
}

/// Asks for the cache line at every 64th of `bytes` from `start`, which need not be valid.
#[inline(always)]
#[allow(unused_variables, reason = "only x86-64 has a stable way to ask")]
pub fn prefetch(start: *const u8, bytes: usize, cache: Cache) {
    #[cfg(target_arch = "x86_64")]
    for line in 0..bytes.div_ceil(64) {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        let address = start.wrapping_add(64 * line).cast();
        // SAFETY: every x86-64 processor has SSE, and a prefetch cannot fault.
        unsafe {
            match cache {
                Cache::First => _mm_prefetch::<_MM_HINT_T0>(address),
                Cache::Second => _mm_prefetch::<_MM_HINT_T1>(address),
            }
        }
    }
}

/// The value of a closure that captures nothing.
#[inline(always)]
fn conjure<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0) };
    // SAFETY: `F` has no bytes and is `Copy`, and each caller was once given a value of it.
    unsafe { std::mem::zeroed() }
}

/// `body` as a kernel for the instructions that every processor of the target has.
fn portable<A, F: Fn(&A) + Copy>(_body: F) -> Kernel<A> {
    |arguments| conjure::<F>()(arguments)
}

/// Any other closure would be called through a shim. A large one is not inlined, and so loses the instruction set.
#[inline(always)]
fn called_once<F: FnOnce()>(closure: F) -> F {
    closure
}

/// `body` as a kernel for `arch`, if that has more than [`portable`] does.
#[allow(unused_variables, reason = "only x86 has a choice")]
fn extended<A, F: Fn(&A) + Copy>(arch: Arch, _body: F) -> Option<Kernel<A>> {
    macro_rules! with {
        ($token:ident) => {
            Some(|arguments| {
                // SAFETY: `arch` held this token, so the processor has its instructions.
                unsafe { pulp::x86::$token::new_unchecked() }.vectorize(called_once(
                    #[inline(always)]
                    || conjure::<F>()(arguments),
                ))
            })
        };
    }
    match arch {
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        Arch::V4(_) => with!(V4),
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        Arch::V3(_) => with!(V3),
        _ => None,
    }
}

/// `body` as a kernel for `arch`, if that has a modern vector unit, with fused multiply-add.
fn vector<A, F: Fn(&A) + Copy>(arch: Arch, body: F) -> Option<Kernel<A>> {
    if cfg!(target_arch = "aarch64") { Some(portable(body)) } else { extended(arch, body) }
}

/// `body` as a kernel for `arch`.
fn best<A, F: Fn(&A) + Copy>(arch: Arch, body: F) -> Kernel<A> {
    extended(arch, body).unwrap_or(portable(body))
}

/// Which instruction sets a loop is compiled for. Each costs build time, so rare types get one.
trait Target: Copy {
    fn compile<F: Fn(&Call) + Copy>(self, body: F) -> Kernel;

    /// The kernel that applies `f` to each lane. An operand that it does not take has type `()`.
    fn lanewise<A: Copy, B: Copy, C: Copy, U: Copy>(self, f: impl Fn(A, B, C) -> U + Copy) -> Kernel {
        self.compile(
            #[inline(always)]
            // SAFETY: the kernel's caller vouches for `call`.
            move |call| unsafe { blockwise(call, f) },
        )
    }
}

impl Target for Arch {
    fn compile<F: Fn(&Call) + Copy>(self, body: F) -> Kernel {
        best(self, body)
    }
}

#[derive(Clone, Copy)]
struct Portable;

impl Target for Portable {
    fn compile<F: Fn(&Call) + Copy>(self, body: F) -> Kernel {
        portable(body)
    }
}

/// Stops the compiler from vectorising the loop over blocks as well, which it would do with gathers.
#[inline(always)]
fn end_block() {
    std::hint::black_box(());
}

/// # Safety
/// Each address of `call` holds `call.lanes` of its type, and a block at least. The output overlaps no input.
#[inline(always)]
unsafe fn blockwise<A: Copy, B: Copy, C: Copy, U: Copy>(call: &Call, f: impl Fn(A, B, C) -> U) {
    let Call { inputs: [a, b, c], output, lanes, ahead } = *call;
    let (mut next, last) = (0, lanes.saturating_sub(BLOCK));
    while next < lanes {
        let first = next.min(last);
        let (a, b, c) = (a.at::<A>(first), b.at::<B>(first), c.at::<C>(first));
        // A block is read before it is written, so the compiler need not ask what overlaps.
        // SAFETY: the block at `first` is within what the caller vouches for.
        unsafe {
            *output.cast::<U>().add(first).cast::<[U; BLOCK]>() = array(
                #[inline(always)]
                |k| f(*a.add(k), *b.add(k), *c.add(k)),
            );
        }
        if !ahead.is_null() {
            prefetch(ahead.wrapping_add(AHEAD * next), AHEAD * BLOCK, Cache::First);
        }
        next += BLOCK;
        end_block();
    }
}

/// An `unsafe` function as the body of a kernel, perhaps with a second argument. It must be marked to be inlined always.
macro_rules! body {
    ($function:expr $(, $more:expr)?) => {
        #[inline(always)]
        // SAFETY: the kernel's caller vouches for its arguments.
        |arguments| unsafe { $function(arguments $(, $more)?) }
    };
}
use body;

/// The op of two operands of a type, as a function that a kernel inlines. `$meaning` is `on_floats` or `on_integers`.
macro_rules! binary {
    ($type:ty, $op:ident, $meaning:ident) => {{
        #[inline(always)]
        fn apply(a: $type, b: $type) -> $type {
            gpu_fuse_core::Op::$op.$meaning($crate::kernel::map::Once([a, b, b])).unwrap_or(a)
        }
        apply
    }};
}
use binary;

/// Evaluates `$body` with `$bits` as the unsigned integer type of `$size` bytes.
macro_rules! by_size {
    ($size:expr, $bits:ident => $body:expr) => {
        match $size {
            1 => by_size!(@ u8, $bits => $body),
            2 => by_size!(@ u16, $bits => $body),
            4 => by_size!(@ u32, $bits => $body),
            _ => by_size!(@ u64, $bits => $body),
        }
    };
    (@ $type:ty, $bits:ident => $body:expr) => {{
        type $bits = $type;
        $body
    }};
}
use by_size;

/// Covers `lines` lines of `items` with runs of pairs. `run` gets a run's number, its pairs, and
/// whether one more item follows them. Even lines are all one run.
#[inline(always)]
fn paired(lines: usize, items: usize, mut run: impl FnMut(usize, usize, bool)) {
    let (runs, pairs) = if items.is_multiple_of(2) { (1, lines * items / 2) } else { (lines, items / 2) };
    // Many lengths halve down to three, which is quick where the compiler knows it.
    if items == 3 {
        for line in 0..lines {
            run(line, 1, true);
        }
    } else {
        for line in 0..runs {
            run(line, pairs, items % 2 == 1);
        }
    }
}

/// A bit for each of up to 64 bytes that are 0 or 1.
#[inline(always)]
fn packed(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<8>();
    let last = rest.iter().rev().fold(0, |bits, &byte| bits << 1 | u64::from(byte != 0));
    // The product gathers the low bit of each byte in the top byte.
    let eight = |word: [u8; 8]| {
        (u64::from_le_bytes(word) & 0x0101_0101_0101_0101).wrapping_mul(0x0102_0408_1020_4080) >> 56
    };
    words.iter().rev().fold(last, |bits, &word| bits << 8 | eight(word))
}

/// `std::array::from_fn`, but sure to be inlined into a kernel, whose instruction set it then has.
#[inline(always)]
fn array<T: Copy, const N: usize>(element: impl Fn(usize) -> T) -> [T; N] {
    let (mut array, mut k) = ([MaybeUninit::uninit(); N], 0);
    while k < N {
        array[k] = MaybeUninit::new(element(k));
        k += 1;
    }
    // SAFETY: each element has been written.
    unsafe { *array.as_ptr().cast() }
}
