//! Integer division by way of `f64`, since no processor divides vectors of integers.
//!
//! While both operands are under 2^50, the quotient is never rounded up to the next whole number.

use gpu_fuse_core::number::Integer;
use gpu_fuse_core::{DType, Op};
use num_traits::AsPrimitive;
use pulp::Arch;

use super::map::Once;
use super::{Call, Kernel, blockwise, body, vector};

/// Adding this to a whole number puts it in the sum's low bits.
const ROUNDER: f64 = 1.5 / f64::EPSILON;
const LIMIT: i64 = 1 << 50;
/// One divisor for all lanes is inverted once. With this factor the two roundings leave the quotient
/// too large by 2 to 6 parts in 2^53: never under a whole number, and below `LIMIT` never up to the next.
const MARGIN: f64 = 1.0 + 2.0 * f64::EPSILON;

/// The vector form of `op`, if it is a division and has one on `arch`.
pub fn kernel(arch: Arch, op: Op, dtype: DType) -> Option<Kernel> {
    macro_rules! kernel {
        ($type:ty) => {
            match op {
                Op::Div => vector(arch, body!(divide::<$type, false>)),
                Op::Rem => vector(arch, body!(divide::<$type, true>)),
                _ => None,
            }
        };
    }
    match dtype {
        DType::U8 => kernel!(u8),
        DType::I32 => kernel!(i32),
        DType::U32 => kernel!(u32),
        DType::I64 => kernel!(i64),
        DType::U64 => kernel!(u64),
        _ => None,
    }
}

#[inline(always)]
unsafe fn divide<T: Integer + AsPrimitive<i64>, const REMAINDER: bool>(call: &Call)
where
    i64: AsPrimitive<T>,
{
    let bias = if T::min_value().is_zero() { 0 } else { LIMIT };
    let fits = |k: usize| {
        // SAFETY: the operand has these lanes.
        let lanes = unsafe { call.inputs[k].slice::<T>(call.lanes) };
        lanes.iter().fold(0, |all, &lane| all | AsPrimitive::<i64>::as_(lane).wrapping_add(bias) as u64)
            < (LIMIT + bias) as u64
    };
    if size_of::<T>() == 8 && !(fits(0) && fits(1)) {
        // SAFETY: the caller vouches for `call`.
        return unsafe { one_by_one::<T, REMAINDER>(call) };
    }
    let float = |x: T| f64::from_bits(ROUNDER.to_bits().wrapping_add_signed(x.as_())) - ROUNDER;
    let finish = |a: T, b: T, quotient: f64| {
        let bits = (quotient.trunc() + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
        let quotient: T = (bits as i64).as_();
        let result = if REMAINDER { a.wrapping_sub(&quotient.wrapping_mul(&b)) } else { quotient };
        if b.is_zero() { T::zero() } else { result }
    };
    // SAFETY: the caller vouches for `call`.
    unsafe {
        if call.inputs[1].is_splat() {
            let b = *call.inputs[1].at::<T>(0);
            let inverse = MARGIN / float(b);
            blockwise(
                call,
                #[inline(always)]
                |a: T, (), ()| finish(a, b, float(a) * inverse),
            );
        } else {
            blockwise(
                call,
                #[inline(always)]
                |a: T, b: T, ()| finish(a, b, float(a) / float(b)),
            );
        }
    }
}

#[inline(never)]
unsafe fn one_by_one<T: Integer, const REMAINDER: bool>(call: &Call) {
    for lane in 0..call.lanes {
        // SAFETY: the caller vouches for `call`.
        unsafe {
            let operands = Once(call.inputs.map(|input| *input.at::<T>(lane)));
            let result = if REMAINDER { Op::Rem } else { Op::Div }.on_integers(operands);
            *call.output.cast::<T>().add(lane) = result.unwrap_or(T::zero());
        }
    }
}
