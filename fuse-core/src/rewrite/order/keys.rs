//! Unsigned integers that have the order of some values. Back ends compare nothing else.

use std::ops::Range;

use crate::DType;
use crate::dtype::Kind;
use crate::term::{Expr, Places, Primitive};

/// How many keys are free between those of the negative floats and that of zero, once the former are moved down as far
/// as a NaN's key lets them.
pub const ZERO_KEYS: usize = 1 << 22;

/// How values of one dtype become keys.
#[derive(Clone, Copy)]
pub struct Keys {
    values: DType,
    dtype: DType,
    pub descending: bool,
    /// Whether the values are known to lie below some bound, as the keys of groups are.
    pub are_bounded: bool,
    /// Only the bits from `low` to below `high` can be set.
    low: u32,
    high: u32,
    /// What is flipped in an integer.
    flipped: u64,
}

impl Keys {
    pub fn of(x: Expr<'_>, places: Places) -> Keys {
        let (descending, bound) = match places {
            Places::Leading { descending, bits } => (descending, bits),
            _ => (false, None),
        };
        let values = x.dtype();
        let width = if values == DType::Bool { 1 } else { 8 * values.size() as u32 };
        let high = bound.map_or(width, |bits| bits.min(width));
        let sign = if values.kind() == Kind::Signed && bound.is_none() { 1 << (high - 1) } else { 0 };
        let flipped = if descending { (u64::MAX >> (64 - high)) ^ sign } else { sign };
        let dtype = if high > 32 { DType::U64 } else { DType::U32 };
        Keys {
            values,
            dtype,
            descending,
            are_bounded: bound.is_some(),
            low: unused_fraction_bits(x),
            high,
            flipped,
        }
    }

    pub fn bits(self) -> Range<u32> {
        self.low..self.high
    }

    pub fn are_floats(self) -> bool {
        self.values.is_float()
    }

    /// The key of a float's zero. Others lie above and below it by their magnitude's bits.
    pub fn zero(self) -> u64 {
        1 << (self.high - 1)
    }

    pub fn encode(self, x: Expr<'_>) -> Expr<'_> {
        if !self.are_floats() {
            return (x.cast(self.dtype) ^ self.flipped) & (u64::MAX >> (64 - self.high));
        }
        let raw = x.bits(self.dtype);
        let nan = self.zero() | if self.values == DType::F32 { 0x7fc << 20 } else { 0x7ff8 << 48 };
        let key = x.ge(0).select(raw | self.zero(), x.lt(0).select(-raw, nan));
        if self.descending { -key } else { key }
    }

    /// The value that has `key`. A float's zero is +0.
    pub fn decode(self, key: Expr<'_>) -> Expr<'_> {
        if !self.are_floats() {
            return (key ^ self.flipped).cast(self.values);
        }
        let key = if self.descending { -key } else { key };
        key.ge(self.zero()).select(key ^ self.zero(), -key).bits(self.values)
    }

    /// The floats `x` as `sort` moves them. It is given keys that lose no bit and are quick to make, and the lesser of the
    /// two that zeros have.
    pub fn with_all_bits<'t>(self, x: Expr<'t>, sort: impl Fn(Expr<'t>, u64) -> Expr<'t>) -> Expr<'t> {
        let (signed, sign) = if self.dtype == DType::U32 { (DType::I32, 31) } else { (DType::I64, 63) };
        // With their magnitudes inverted, negative floats are in order as signed integers.
        let mirrored = |bits: Expr<'t>| bits ^ ((bits.cast(signed) >> sign).cast(self.dtype) >> 1);
        // Counting from minus infinity takes the NaNs of either sign to the top.
        let nans = (1u64 << self.values.format().fraction_bits) - 1;
        let (least, ones) = (self.zero() + nans, u64::MAX >> (63 - sign));
        let own = mirrored(x.bits(self.dtype));
        let bits = match self.descending {
            false => sort(own - least, self.zero() - nans - 1) + least,
            true => own.like(least - 1) - sort(own.like(least - 1) - own, ones - (self.zero() - nans)),
        };
        mirrored(bits).bits(self.values)
    }

    /// `position` doubled, with the sign of the float `x` as its last bit.
    pub fn with_sign<'t>(self, position: Expr<'t>, x: Expr<'t>) -> Expr<'t> {
        position << 1 | (x.bits(self.dtype) >> (self.high - 1)).cast(position.dtype())
    }

    /// The zero whose sign is the last bit of `signed`.
    pub fn signed_zero(self, signed: Expr<'_>) -> Expr<'_> {
        (signed.cast(self.dtype) << (self.high - 1)).bits(self.values)
    }
}

/// How many of the last bits of `x` are 0, because it was widened from a narrower float.
fn unused_fraction_bits(mut x: Expr<'_>) -> u32 {
    use crate::Op::{Abs, Neg};
    while matches!(
        x.primitive(),
        Primitive::View(_) | Primitive::Reshape | Primitive::Guard | Primitive::Map(Abs | Neg)
    ) {
        x = x.operands()[0];
    }
    match (x.primitive(), x.dtype(), x.operands().first().map(|source| source.dtype())) {
        (Primitive::Cast, DType::F32, Some(DType::F16)) => 13,
        (Primitive::Cast, DType::F32, Some(narrow)) if narrow != narrow.wide() => 16,
        _ => 0,
    }
}
