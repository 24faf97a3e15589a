//! Squares of floats in vector registers, for [thin](super::thin) products.

use num_traits::Float;

use super::array;

/// The type of a sum, of which a vector has `N`. On x86-64 the methods need AVX and FMA, since the compiler
/// does not find these instructions by itself.
pub trait Sum<const N: usize>: Float {
    unsafe fn transposed(lines: [[Self; N]; N]) -> [[Self; N]; N] {
        array(|line| array(|k| lines[k][line]))
    }

    unsafe fn add_times(sums: [Self; N], line: [Self; N], factor: Self) -> [Self; N] {
        array(|k| factor.mul_add(line[k], sums[k]))
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Sum<8> for f32 {}
#[cfg(not(target_arch = "x86_64"))]
impl Sum<4> for f64 {}

#[cfg(target_arch = "x86_64")]
mod avx {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Sum, array};

    impl Sum<8> for f32 {
        #[inline(always)]
        unsafe fn transposed(lines: [[f32; 8]; 8]) -> [[f32; 8]; 8] {
            let mut squares: [__m256; 8] = cast(lines);
            // SAFETY: the caller vouches for the instructions.
            unsafe {
                // Two perfect shuffles transpose the squares of four in each half of the vectors.
                for _ in 0..2 {
                    squares = array(
                        #[inline(always)]
                        |k| {
                            let (a, b) = (squares[k / 4 * 4 + k % 4 / 2], squares[k / 4 * 4 + k % 4 / 2 + 2]);
                            if k % 2 == 0 { _mm256_unpacklo_ps(a, b) } else { _mm256_unpackhi_ps(a, b) }
                        },
                    );
                }
                cast(swap_halves(squares))
            }
        }

        #[inline(always)]
        unsafe fn add_times(sums: [f32; 8], line: [f32; 8], factor: f32) -> [f32; 8] {
            // SAFETY: the caller vouches for the instructions.
            cast(unsafe { _mm256_fmadd_ps(_mm256_set1_ps(factor), cast(line), cast(sums)) })
        }
    }

    impl Sum<4> for f64 {
        #[inline(always)]
        unsafe fn transposed(lines: [[f64; 4]; 4]) -> [[f64; 4]; 4] {
            let [a, b, c, d] = cast(lines);
            // SAFETY: the caller vouches for the instructions.
            cast(unsafe {
                let squares = [
                    _mm256_unpacklo_pd(a, b),
                    _mm256_unpackhi_pd(a, b),
                    _mm256_unpacklo_pd(c, d),
                    _mm256_unpackhi_pd(c, d),
                ];
                swap_halves::<4>(cast(squares))
            })
        }

        #[inline(always)]
        unsafe fn add_times(sums: [f64; 4], line: [f64; 4], factor: f64) -> [f64; 4] {
            // SAFETY: the caller vouches for the instructions.
            cast(unsafe { _mm256_fmadd_pd(_mm256_set1_pd(factor), cast(line), cast(sums)) })
        }
    }

    /// Swaps the top right quarter of a square with the bottom left one.
    #[inline(always)]
    unsafe fn swap_halves<const N: usize>(lines: [__m256; N]) -> [__m256; N] {
        array(
            #[inline(always)]
            // SAFETY: the caller vouches for the instructions.
            |k| unsafe {
                match k.checked_sub(N / 2) {
                    None => _mm256_permute2f128_ps::<0x20>(lines[k], lines[k + N / 2]),
                    Some(upper) => _mm256_permute2f128_ps::<0x31>(lines[upper], lines[k]),
                }
            },
        )
    }
}
