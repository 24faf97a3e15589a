//! What the op table asks of the Rust types that it computes in.

use num_traits::{
    AsPrimitive, Float, PrimInt, WrappingAdd, WrappingMul, WrappingNeg, WrappingShl, WrappingShr, WrappingSub,
};

/// An integer type. `bool` computes as a `u8` that is 0 or 1.
pub trait Integer:
    PrimInt + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg + WrappingShl + WrappingShr + AsPrimitive<u32>
{
    /// A number of bits, which every integer type can hold.
    #[inline(always)]
    fn count(bits: u32) -> Self {
        Self::from(bits & 0x7f).unwrap_or(Self::zero())
    }

    /// Whether `self` is the -1 of a signed type.
    #[inline(always)]
    fn is_minus_one(self) -> bool {
        self < Self::zero() && self == !Self::zero()
    }

    /// Division that wraps, and gives 0 for a zero divisor. The checker reports that case.
    #[inline(always)]
    fn total_div(self, divisor: Self) -> Self {
        if divisor.is_minus_one() {
            self.wrapping_neg()
        } else {
            self.checked_div(&divisor).unwrap_or(Self::zero())
        }
    }

    /// The remainder of [`Integer::total_div`], and 0 for a zero divisor.
    #[inline(always)]
    fn total_rem(self, divisor: Self) -> Self {
        if divisor.is_zero() || divisor.is_minus_one() { Self::zero() } else { self % divisor }
    }

    /// A power that wraps, and gives 1 for a negative exponent. The checker reports that case.
    fn total_pow(self, mut exponent: Self) -> Self {
        let (mut power, mut square) = (Self::one(), self);
        while exponent > Self::zero() {
            if exponent & Self::one() == Self::one() {
                power = power.wrapping_mul(&square);
            }
            square = square.wrapping_mul(&square);
            exponent = exponent >> 1;
        }
        power
    }
}

macro_rules! integers {
    ($($type:ty)*) => {$(impl Integer for $type {})*};
}

integers!(i8 i16 i32 i64 i128 u8 u16 u32 u64);

/// `f32` or `f64`.
pub trait Real: Float {
    /// The error function.
    fn erf(self) -> Self;
    /// One minus the error function, without cancellation.
    fn erfc(self) -> Self;
    /// The inverse of the error function.
    fn erfinv(self) -> Self;
    /// The logarithm of the magnitude of the gamma function.
    fn lgamma(self) -> Self;
    /// `asinh`. This and the next two are more accurate than the standard library's.
    fn inverse_sinh(self) -> Self;
    /// `acosh`.
    fn inverse_cosh(self) -> Self;
    /// `atanh`.
    fn inverse_tanh(self) -> Self;
    /// The nearest integer, with ties to even.
    fn round_even(self) -> Self;
    /// IEEE 754's `maximum`: NaN wins, and -0 is below +0, so the order of operands never matters.
    fn greater(self, other: Self) -> Self;
    /// `pow`, which is 1 for an exponent of 0 or a base of 1 even where the other is a signalling NaN.
    #[inline(always)]
    fn power(self, exponent: Self) -> Self {
        if exponent.is_zero() || self == Self::one() { Self::one() } else { self.powf(exponent) }
    }
    /// IEEE 754's `minimum`.
    fn lesser(self, other: Self) -> Self;
}

/// The inverse of the error function, in terms of the four functions that are given.
///
/// Winitzki's formula is right to three digits, and each step of Halley's method triples them.
#[inline(always)]
pub fn invert_erf<T: Real>(
    x: T,
    erf: impl Fn(T) -> T,
    erfc: impl Fn(T) -> T,
    exp: impl Fn(T) -> T,
    log1p: impl Fn(T) -> T,
) -> T {
    let of = |value: f64| T::from(value).unwrap_or(T::nan());
    let (size, inverse_slope) = (x.abs(), of(std::f64::consts::FRAC_2_SQRT_PI.recip()));
    let log = log1p(-size * size);
    let middle = of(4.330_747) + log * of(0.5);
    let guess = ((middle * middle - log * of(6.802_721)).sqrt() - middle).sqrt();
    let mut y = if size < of(0.1) { size * inverse_slope } else { guess };
    for _ in 0..if size_of::<T>() == 4 { 2 } else { 3 } {
        let excess = if size < of(0.75) { erf(y) - size } else { T::one() - size - erfc(y) };
        let step = excess * inverse_slope * exp(y * y);
        y = y - step / (T::one() + y * step);
    }
    if size == T::one() { T::infinity() } else { y }.copysign(x)
}

macro_rules! reals {
    ($($type:ty)*) => {$(
        impl Real for $type {
            fn erf(self) -> $type {
                libm::Libm::<$type>::erf(self)
            }

            fn erfc(self) -> $type {
                libm::Libm::<$type>::erfc(self)
            }

            fn erfinv(self) -> $type {
                invert_erf(f64::from(self), libm::erf, libm::erfc, libm::exp, libm::log1p) as $type
            }

            fn lgamma(self) -> $type {
                libm::lgamma(self.into()) as $type
            }

            fn inverse_sinh(self) -> $type {
                libm::asinh(self.into()) as $type
            }

            fn inverse_cosh(self) -> $type {
                if self < 1.0 { <$type>::NAN } else { libm::acosh(self.into()) as $type }
            }

            fn inverse_tanh(self) -> $type {
                libm::atanh(self.into()) as $type
            }

            #[inline(always)]
            fn round_even(self) -> $type {
                self.round_ties_even()
            }

            #[inline(always)]
            fn greater(self, other: $type) -> $type {
                // Each way round is one instruction. The two differ only for NaN and for zeros of both signs.
                let pick = |a: $type, b: $type| if a > b { a } else { b }.to_bits();
                let bits = pick(self, other) & pick(other, self);
                if self.is_nan() | other.is_nan() { <$type>::NAN } else { <$type>::from_bits(bits) }
            }

            #[inline(always)]
            fn lesser(self, other: $type) -> $type {
                let pick = |a: $type, b: $type| if a < b { a } else { b }.to_bits();
                let bits = pick(self, other) | pick(other, self);
                if self.is_nan() | other.is_nan() { <$type>::NAN } else { <$type>::from_bits(bits) }
            }
        }
    )*};
}

reals!(f32 f64);

#[cfg(test)]
mod tests {
    use super::Real;

    #[test]
    fn extremes_order_zeros_and_pass_nan_on() {
        let ascending = [f32::NEG_INFINITY, -1.5, -0.0, 0.0, 1e-45, 2.0, f32::INFINITY];
        for (i, a) in ascending.into_iter().enumerate() {
            for (j, b) in ascending.into_iter().enumerate() {
                assert_eq!(a.greater(b).to_bits(), ascending[i.max(j)].to_bits());
                assert_eq!(a.lesser(b).to_bits(), ascending[i.min(j)].to_bits());
            }
            let nan = f32::NAN;
            assert!(
                [a.greater(nan), nan.greater(a), a.lesser(nan), nan.lesser(a)].iter().all(|x| x.is_nan())
            );
        }
    }
}
