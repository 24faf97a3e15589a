//! Kernels for Rust's `as`.

use gpu_fuse_core::DType::{self, *};
use pulp::Arch;

use super::{Kernel, Portable, Target, by_size, narrow};

/// A type that a cast goes through on its way, with no change to its result. Fewer loops are compiled.
pub fn via(from: DType, to: DType) -> Option<DType> {
    let small_integer = |dtype: DType| dtype.is_integer() && dtype.size() < 4;
    match (from, to) {
        (I8 | I16 | U16, _) if !matches!(to, I32 | U32 | Bool) => Some(I32),
        (I64 | U64, _) if small_integer(to) => Some(I32),
        (Bool | U8, I16 | U16) => Some(I32),
        _ => None,
    }
}

/// The kernel of a cast that has no [`via`], or `None` if the bits stay as they are.
pub fn cast(arch: Arch, from: DType, to: DType) -> Option<Kernel> {
    macro_rules! kernel {
        ($target:expr, $x:ident: $from:ty => $result:expr) => {
            $target.lanewise(
                #[inline(always)]
                |$x: $from, (), ()| $result,
            )
        };
    }
    // `as` from a float gives the same, but is not vectorised.
    macro_rules! saturating {
        ($target:expr, $from:ty => $to:ty) => {
            kernel!($target, x: $from => {
                let (low, high) = (<$to>::MIN as $from, <$to>::MAX as $from);
                let inside = if x > low && x < high { x } else { 0.0 };
                // SAFETY: `inside` is finite and within the integer's range.
                let whole: $to = unsafe { inside.to_int_unchecked() };
                if x >= high { <$to>::MAX } else if x <= low { <$to>::MIN } else { whole }
            })
        };
    }
    macro_rules! from_float {
        ($from:ty, $single:expr) => {
            match to {
                Bool => kernel!(arch, x: $from => u8::from(x != 0.0)),
                I8 => saturating!(arch, $from => i8),
                U8 => saturating!(arch, $from => u8),
                I16 => saturating!(Portable, $from => i16),
                U16 => saturating!(Portable, $from => u16),
                I32 => saturating!(arch, $from => i32),
                U32 => saturating!(arch, $from => u32),
                I64 => saturating!(arch, $from => i64),
                U64 => saturating!(Portable, $from => u64),
                F8E4M3 => kernel!(arch, x: $from => narrow::F8E4M3::narrow($single(x)) as u8),
                F8E5M2 => kernel!(arch, x: $from => narrow::F8E5M2::narrow($single(x)) as u8),
                F16 => kernel!(arch, x: $from => narrow::F16::narrow($single(x)) as u16),
                BF16 => kernel!(arch, x: $from => narrow::BF16::narrow($single(x)) as u16),
                F32 => kernel!(arch, x: f64 => x as f32),
                F64 => kernel!(arch, x: f32 => f64::from(x)),
            }
        };
    }
    macro_rules! to_float {
        ($from:ty) => {
            if to == F32 { kernel!(arch, x: $from => x as f32) } else { kernel!(arch, x: $from => x as f64) }
        };
    }
    Some(match (from, to) {
        _ if from == to => return None,
        (F32, _) => from_float!(f32, std::convert::identity),
        (F64, _) => from_float!(f64, narrow::round_to_odd),
        (F8E4M3, _) => kernel!(arch, x: u8 => narrow::F8E4M3::widen(x.into())),
        (F8E5M2, _) => kernel!(arch, x: u8 => narrow::F8E5M2::widen(x.into())),
        (F16, _) => kernel!(arch, x: u16 => narrow::F16::widen(x.into())),
        (BF16, _) => kernel!(arch, x: u16 => narrow::BF16::widen(x.into())),
        (_, Bool) => by_size!(from.size(), Bits => kernel!(arch, x: Bits => u8::from(x != 0))),
        // A `bool` input may hold any byte. A cast to a wider type takes it as it is, which saves a loop.
        (Bool, F32) => kernel!(arch, x: u8 => f32::from(x.min(1))),
        (Bool, F64) => kernel!(arch, x: u8 => f64::from(x.min(1))),
        (Bool, I32 | U32) => kernel!(arch, x: u8 => u32::from(x.min(1))),
        (Bool, I64 | U64) => kernel!(arch, x: u8 => u64::from(x.min(1))),
        (U8, F32 | F64) => to_float!(u8),
        (I32, F32 | F64) => to_float!(i32),
        (U32, F32 | F64) => to_float!(u32),
        (I64, F32 | F64) => to_float!(i64),
        (U64, F32 | F64) => to_float!(u64),
        _ if from.size() == to.size() => return None,
        (U8, I64 | U64) => kernel!(arch, x: u8 => u64::from(x)),
        (Bool | U8, _) => kernel!(arch, x: u8 => u32::from(x)),
        (I8, _) => kernel!(arch, x: i8 => i32::from(x)),
        (I16, _) => kernel!(arch, x: i16 => i32::from(x)),
        (U16, _) => kernel!(arch, x: u16 => i32::from(x)),
        (I32 | U32, I8 | U8) => kernel!(arch, x: u32 => x as u8),
        (I32 | U32, I16 | U16) => kernel!(arch, x: u32 => x as u16),
        (I32, _) => kernel!(arch, x: i32 => i64::from(x)),
        (U32, _) => kernel!(arch, x: u32 => u64::from(x)),
        (I64 | U64, _) => kernel!(arch, x: u64 => x as u32),
    })
}
