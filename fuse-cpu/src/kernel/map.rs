//! Kernels for the op table's rows, and for selection.

use std::hint::select_unpredictable;

use gpu_fuse_core::op::Apply;
use gpu_fuse_core::{DType, Op};
use num_traits::Num;
use pulp::Arch;

use super::{Kernel, Portable, Target, by_size, divide, math};

/// The kernel of `op` for operands of `dtype`.
pub fn op(arch: Arch, op: Op, dtype: DType) -> Kernel {
    if let Op::Custom(custom) = op {
        return super::custom::kernel(custom);
    }
    let (common, rare) = (Compile(arch), Compile(Portable));
    let kernel = match dtype {
        // A `bool` input may hold any byte. These take it as it is, which saves a loop.
        DType::Bool if op == Op::And => Some(common.binary(|a: u8, b| a.min(b).min(1))),
        DType::Bool if op == Op::Or => Some(common.binary(|a: u8, b| (a | b).min(1))),
        DType::Bool if op == Op::Xor => Some(common.binary(|a: u8, b| a.min(1) ^ b.min(1))),
        DType::F64 => math::kernel::<f64>(arch, op).or(op.on_floats::<f64, _>(common)),
        DType::Bool | DType::U8 => op.on_integers::<u8, _>(common),
        DType::I8 => op.on_integers::<i8, _>(rare),
        DType::I16 => op.on_integers::<i16, _>(rare),
        DType::U16 => op.on_integers::<u16, _>(rare),
        DType::I32 => op.on_integers::<i32, _>(common),
        DType::U32 => op.on_integers::<u32, _>(common),
        DType::I64 => op.on_integers::<i64, _>(common),
        DType::U64 => op.on_integers::<u64, _>(common),
        _ => math::kernel::<f32>(arch, op).or(op.on_floats::<f32, _>(common)),
    };
    divide::kernel(arch, op, dtype).or(kernel).expect("a plan gives an op only operands that it takes")
}

/// Whether `op` is about as quick as loading its result.
pub fn is_cheap(op: Op) -> bool {
    use Op::*;
    op.row().compares
        || matches!(op, Add | Sub | Mul | Neg | Abs | Fma | And | Or | Xor | Shl | Shr | Minimum | Maximum)
}

/// The kernel that picks its second operand where the first is true, and otherwise its third.
pub fn select(arch: Arch, size: usize) -> Kernel {
    by_size!(size, Bits => arch.lanewise(
        #[inline(always)]
        |condition: u8, yes: Bits, no: Bits| select_unpredictable(condition != 0, yes, no)
    ))
}

/// The kernel that gives the high half of the product of two `u32`s.
pub fn high_product(arch: Arch) -> Kernel {
    arch.lanewise(
        #[inline(always)]
        |a: u32, b: u32, ()| ((u64::from(a) * u64::from(b)) >> u32::BITS) as u32,
    )
}

/// The kernel that copies its operand.
pub fn copy(arch: Arch, size: usize) -> Kernel {
    by_size!(size, Bits => arch.lanewise(|bits: Bits, (), ()| bits))
}

struct Compile<T>(T);

impl<T: Copy, For: Target> Apply<T> for Compile<For> {
    type Output = Kernel;

    fn unary(self, f: impl Fn(T) -> T + Copy) -> Kernel {
        self.0.lanewise(
            #[inline(always)]
            move |a, (), ()| f(a),
        )
    }

    fn binary(self, f: impl Fn(T, T) -> T + Copy) -> Kernel {
        self.0.lanewise(
            #[inline(always)]
            move |a, b, ()| f(a, b),
        )
    }

    fn ternary(self, f: impl Fn(T, T, T) -> T + Copy) -> Kernel {
        self.0.lanewise(f)
    }

    fn compare(self, f: impl Fn(T, T) -> bool + Copy) -> Kernel {
        self.0.lanewise(
            #[inline(always)]
            move |a, b, ()| u8::from(f(a, b)),
        )
    }
}

/// Applies an op to one set of operands. A comparison gives 0 or 1.
pub(super) struct Once<T>(pub [T; 3]);

impl<T: Copy + Num> Apply<T> for Once<T> {
    type Output = T;

    #[inline(always)]
    fn unary(self, f: impl Fn(T) -> T) -> T {
        f(self.0[0])
    }

    #[inline(always)]
    fn binary(self, f: impl Fn(T, T) -> T) -> T {
        f(self.0[0], self.0[1])
    }

    #[inline(always)]
    fn ternary(self, f: impl Fn(T, T, T) -> T) -> T {
        f(self.0[0], self.0[1], self.0[2])
    }

    #[inline(always)]
    fn compare(self, f: impl Fn(T, T) -> bool) -> T {
        if f(self.0[0], self.0[1]) { T::one() } else { T::zero() }
    }
}
