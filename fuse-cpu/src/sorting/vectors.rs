//! The few vector instructions that a quicksort needs, for AVX-512 and AVX2.
//!
//! Every method must be inlined into [`Vectors::vectorize`], whose instruction set it then has. The token that it
//! is called on shows that the processor has those instructions, which is what makes its intrinsics sound.

use std::arch::x86_64::*;

use pulp::x86::{V3, V4};

use super::Key;

/// An instruction set. A vector holds keys of either width.
pub trait Vectors: Copy {
    type Vector: Copy;

    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R;

    fn splat<K: Key>(self, key: K) -> Self::Vector;

    /// The lesser and the greater of each pair of keys.
    fn order<K: Key>(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// Lane `i` gets the key of lane `i ^ flip`.
    fn swap<K: Key>(self, keys: Self::Vector, flip: usize) -> Self::Vector;

    /// The keys of `set` in the lanes whose number has `bit`, and those of `clear` in the others.
    fn blend<K: Key>(self, clear: Self::Vector, set: Self::Vector, bit: usize) -> Self::Vector;

    /// The keys with those below `pivot` first, and how many those are.
    fn split<K: Key>(self, keys: Self::Vector, pivot: Self::Vector) -> (Self::Vector, usize);

    /// Up to a vector of `keys`, and then the greatest key.
    fn load_padded<K: Key>(self, keys: &[K]) -> Self::Vector;

    /// Stores as many of the first lanes as `keys` has room for.
    fn store_first<K: Key>(self, vector: Self::Vector, keys: &mut [K]);
}

/// The 32-bit words of a key.
const fn words<K>() -> usize {
    size_of::<K>() / 4
}

/// A bit for each word of an AVX-512 vector whose number has `bit`.
const fn words_with(bit: usize) -> u16 {
    [0xaaaa, 0xcccc, 0xf0f0, 0xff00][bit.ilog2() as usize]
}

/// A bit for each word of an AVX-512 vector that `keys` reaches.
#[inline(always)]
fn words_of<K>(keys: &[K]) -> u16 {
    ((1u32 << (keys.len() * words::<K>()).min(16)) - 1) as u16
}

impl Vectors for V4 {
    type Vector = __m512i;

    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        V4::vectorize(self, work)
    }

    #[inline(always)]
    fn splat<K: Key>(self, key: K) -> __m512i {
        match words::<K>() {
            1 => self.avx512f._mm512_set1_epi32(key.widen() as i32),
            _ => self.avx512f._mm512_set1_epi64(key.widen() as i64),
        }
    }

    #[inline(always)]
    fn order<K: Key>(self, a: __m512i, b: __m512i) -> [__m512i; 2] {
        let unit = self.avx512f;
        match words::<K>() {
            1 => [unit._mm512_min_epu32(a, b), unit._mm512_max_epu32(a, b)],
            _ => [unit._mm512_min_epu64(a, b), unit._mm512_max_epu64(a, b)],
        }
    }

    #[inline(always)]
    fn swap<K: Key>(self, keys: __m512i, flip: usize) -> __m512i {
        let unit = self.avx512f;
        let numbers = unit._mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        let sources = unit._mm512_xor_si512(numbers, self.splat((flip * words::<K>()) as u32));
        unit._mm512_permutexvar_epi32(sources, keys)
    }

    #[inline(always)]
    fn blend<K: Key>(self, clear: __m512i, set: __m512i, bit: usize) -> __m512i {
        match words::<K>() {
            1 => self.avx512f._mm512_mask_blend_epi32(words_with(bit), clear, set),
            _ => self.avx512f._mm512_mask_blend_epi64(words_with(bit) as u8, clear, set),
        }
    }

    #[inline(always)]
    fn split<K: Key>(self, keys: __m512i, pivot: __m512i) -> (__m512i, usize) {
        let unit = self.avx512f;
        if words::<K>() == 1 {
            let below = unit._mm512_cmplt_epu32_mask(keys, pivot);
            let others = self.swap::<K>(unit._mm512_maskz_compress_epi32(!below, keys), 15);
            return (unit._mm512_mask_compress_epi32(others, below, keys), below.count_ones() as usize);
        }
        let below = unit._mm512_cmplt_epu64_mask(keys, pivot);
        let sources = unit._mm512_cvtepu8_epi64(set_lanes_first(self.sse2, below));
        (unit._mm512_permutexvar_epi64(sources, keys), below.count_ones() as usize)
    }

    #[inline(always)]
    fn load_padded<K: Key>(self, keys: &[K]) -> __m512i {
        // SAFETY: the mask keeps to the slice.
        unsafe { _mm512_mask_loadu_epi32(self.splat(u32::MAX), words_of(keys), keys.as_ptr().cast()) }
    }

    #[inline(always)]
    fn store_first<K: Key>(self, vector: __m512i, keys: &mut [K]) {
        // SAFETY: the mask keeps to the slice.
        unsafe { _mm512_mask_storeu_epi32(keys.as_mut_ptr().cast(), words_of(keys), vector) }
    }
}

/// The numbers of eight lanes as bytes, with those that are set in `mask` first.
#[inline(always)]
fn set_lanes_first(unit: pulp::core_arch::x86::Sse2, mask: u8) -> __m128i {
    static ORDERS: [u64; 256] = {
        let (mut orders, mut mask) = ([0; 256], 0);
        while mask < 256 {
            let (mut places, mut lane) = ([(mask as u8).count_ones(), 0], 0);
            while lane < 8 {
                orders[mask] |= (lane as u64) << (8 * places[mask >> lane & 1]);
                places[mask >> lane & 1] += 1;
                lane += 1;
            }
            mask += 1;
        }
        orders
    };
    unit._mm_set_epi64x(0, ORDERS[usize::from(mask)] as i64)
}

#[inline(always)]
fn word_numbers(set: V3) -> __m256i {
    set.avx._mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)
}

/// All ones in each key of `a` that is below that of `b`. AVX2 compares only signed integers.
#[inline(always)]
fn is_below<K: Key>(set: V3, a: __m256i, b: __m256i) -> __m256i {
    let (unit, sign) = (set.avx2, set.splat(!(K::max_value() >> 1)));
    let (a, b) = (unit._mm256_xor_si256(a, sign), unit._mm256_xor_si256(b, sign));
    if words::<K>() == 1 { unit._mm256_cmpgt_epi32(b, a) } else { unit._mm256_cmpgt_epi64(b, a) }
}

/// All ones in each word of an AVX2 vector that `keys` reaches.
#[inline(always)]
fn is_within<K>(set: V3, keys: &[K]) -> __m256i {
    set.avx2._mm256_cmpgt_epi32(set.splat((keys.len() * words::<K>()).min(8) as u32), word_numbers(set))
}

impl Vectors for V3 {
    type Vector = __m256i;

    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        V3::vectorize(self, work)
    }

    #[inline(always)]
    fn splat<K: Key>(self, key: K) -> __m256i {
        match words::<K>() {
            1 => self.avx._mm256_set1_epi32(key.widen() as i32),
            _ => self.avx._mm256_set1_epi64x(key.widen() as i64),
        }
    }

    #[inline(always)]
    fn order<K: Key>(self, a: __m256i, b: __m256i) -> [__m256i; 2] {
        let unit = self.avx2;
        if words::<K>() == 1 {
            return [unit._mm256_min_epu32(a, b), unit._mm256_max_epu32(a, b)];
        }
        let swaps = is_below::<K>(self, b, a);
        [unit._mm256_blendv_epi8(a, b, swaps), unit._mm256_blendv_epi8(b, a, swaps)]
    }

    #[inline(always)]
    fn swap<K: Key>(self, keys: __m256i, flip: usize) -> __m256i {
        let flip = self.splat((flip * words::<K>()) as u32);
        self.avx2._mm256_permutevar8x32_epi32(keys, self.avx2._mm256_xor_si256(word_numbers(self), flip))
    }

    #[inline(always)]
    fn blend<K: Key>(self, clear: __m256i, set: __m256i, bit: usize) -> __m256i {
        let (unit, bit) = (self.avx2, self.splat((bit * words::<K>()) as u32));
        let has_bit = unit._mm256_cmpeq_epi32(unit._mm256_and_si256(word_numbers(self), bit), bit);
        unit._mm256_blendv_epi8(clear, set, has_bit)
    }

    #[inline(always)]
    fn split<K: Key>(self, keys: __m256i, pivot: __m256i) -> (__m256i, usize) {
        let below = self.avx._mm256_castsi256_ps(is_below::<K>(self, keys, pivot));
        let below = self.avx._mm256_movemask_ps(below) as u8;
        let sources = self.avx2._mm256_cvtepu8_epi32(set_lanes_first(self.sse2, below));
        (self.avx2._mm256_permutevar8x32_epi32(keys, sources), below.count_ones() as usize / words::<K>())
    }

    #[inline(always)]
    fn load_padded<K: Key>(self, keys: &[K]) -> __m256i {
        let within = is_within(self, keys);
        // SAFETY: the mask keeps to the slice.
        let loaded = unsafe { _mm256_maskload_epi32(keys.as_ptr().cast(), within) };
        self.avx2._mm256_blendv_epi8(self.splat(u32::MAX), loaded, within)
    }

    #[inline(always)]
    fn store_first<K: Key>(self, vector: __m256i, keys: &mut [K]) {
        // SAFETY: the mask keeps to the slice.
        unsafe { _mm256_maskstore_epi32(keys.as_mut_ptr().cast(), is_within(self, keys), vector) }
    }
}
