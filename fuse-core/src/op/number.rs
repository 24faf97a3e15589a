//! What the op table asks of the Rust types that it computes in.

use num_traits::{
    AsPrimitive, Float, PrimInt, WrappingAdd, WrappingMul, WrappingNeg, WrappingShl, WrappingShr, WrappingSub,
};

/// An integer type. `bool` computes as a `u8` that is 0 or 1.
pub trait Integer:
    PrimInt + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg + WrappingShl + WrappingShr + AsPrimitive<u32>
{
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

macro_rules! reals {
    ($($type:ty)*) => {$(
        impl Real for $type {
            fn erf(self) -> $type {
                libm::Libm::<$type>::erf(self)
            }

            fn erfc(self) -> $type {
                libm::Libm::<$type>::erfc(self)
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
