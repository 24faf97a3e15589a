//! Adds floats as fixed-point numbers that span their whole range (Kulisch's long accumulator). No addition
//! rounds, so their order changes nothing.
//!
//! A total is a column of 64-bit limbs. Each has a digit of `digit_bits`, and room above it for the carries of all the
//! terms, so carries are never passed on. Values of like size use the same one or two limbs, so the part of a table
//! that is in use is dense. Two more words count the infinities of each sign; a NaN counts as both.

use crate::DType;
use crate::library::monoids;
use crate::library::selection::position_dtype;
use crate::term::{Expr, Scatter};

/// The bits of a limb that may be kept for carries. The last is enough for the longest array.
const CARRY_BITS: [u32; 4] = [24, 28, 35, 44];
/// One digit ends at 2 to this power. An `f32` from 2^-10 up to there lies within that digit, and takes one addition.
const ORDINARY_EXPONENT: i64 = 6;

pub(super) struct FixedPoint {
    fraction_bits: i64,
    /// The exponent field of an infinity.
    top_exponent: i64,
    digit_bits: i64,
}

impl FixedPoint {
    /// The format for sums of up to `terms` values of `dtype`.
    pub fn new(dtype: DType, terms: usize) -> FixedPoint {
        let (fraction_bits, top_exponent) = if dtype == DType::F32 { (23, 255) } else { (52, 2047) };
        let carry_bits = CARRY_BITS.into_iter().find(|&bits| terms as u64 <= 1 << bits);
        let digit_bits = 63 - i64::from(carry_bits.expect("no array is longer"));
        FixedPoint { fraction_bits, top_exponent, digit_bits }
    }

    /// The exponent of the least subnormal.
    fn least_exponent(&self) -> i64 {
        1 - self.top_exponent / 2 - self.fraction_bits
    }

    /// The unused bits at the bottom of the first digit.
    fn padding(&self) -> i64 {
        (self.least_exponent() - ORDINARY_EXPONENT).rem_euclid(self.digit_bits)
    }

    /// The most digits that one value touches.
    fn pieces(&self) -> i64 {
        (self.fraction_bits + 2 * self.digit_bits - 1) / self.digit_bits
    }

    fn limbs(&self) -> i64 {
        (self.top_exponent - 2 + self.padding()) / self.digit_bits + self.pieces()
    }

    /// The 64-bit words of one total.
    pub fn words(&self) -> usize {
        self.limbs() as usize + 2
    }

    /// For each of `bins` bins, the sum as `f64` of the elements of `x` whose `bin` it is.
    pub fn sums<'t>(&self, bin: Expr<'t>, x: Expr<'t>, bins: usize) -> Expr<'t> {
        let &FixedPoint { fraction_bits, top_exponent, digit_bits } = self;
        let (terms, limbs, words) = (x.terms, self.limbs(), self.words());
        let bits = x.abs().bits(if x.dtype() == DType::F32 { DType::U32 } else { DType::U64 });
        let exponent = (bits >> fraction_bits).cast(DType::I32) & top_exponent;
        let fraction = bits & ((1i64 << fraction_bits) - 1);
        let significand =
            exponent.eq(0).select(fraction, fraction | (1i64 << fraction_bits)).cast(DType::I64);
        let place = exponent.max(1) + (self.padding() - 1);
        let positions = position_dtype(bins * words);
        let (first, shift) = ((place / digit_bits).cast(positions), (place % digit_bits).cast(DType::I64));
        let finite = exponent.ne(top_exponent);
        let write = |piece: i64| {
            let aligned = match piece {
                0 => significand << shift,
                _ => significand >> (shift.like(piece * digit_bits) - shift).min(63),
            };
            let digit = aligned & ((1i64 << digit_bits) - 1);
            let infinite = [!x.lt(0), !x.gt(0)]
                .get(piece as usize)
                .map_or(digit.like(0), |counts| counts.cast(DType::I64));
            let value = finite.select(x.lt(0).select(-digit, digit), infinite);
            let limb = finite.select(first + piece, limbs + piece.min(1));
            [(limb * terms.number(bins) + bin.cast(positions)).cast(DType::I64), value, value.ne(0)]
        };
        let writes: Vec<_> = (0..self.pieces()).map(write).collect();
        let digits =
            terms.scatter(Scatter::AddToZeros, bins * words, &x.shape(), &writes).reshape(&[words, bins]);

        // A limb's worth may be subnormal, so it is applied as two normal powers of two.
        let limb = terms.iota(words, DType::I64).reshape(&[words, 1]);
        let worth = limb.min(limbs - 1) * digit_bits + (self.least_exponent() - self.padding());
        let power = |exponent: Expr<'t>| ((exponent + 1023).cast(DType::U64) << 52).bits(DType::F64);
        let scaled = digits.cast(DType::F64) * power(worth >> 1) * power(worth - (worth >> 1));
        let infinity = limb.eq(limbs).select(f64::INFINITY, f64::NEG_INFINITY);
        let values = limb.lt(limbs).select(scaled, digits.eq(0).select(scaled, infinity));
        monoids::sum(values).fold(&[values], &[0])[0].reshape(&[bins])
    }
}
