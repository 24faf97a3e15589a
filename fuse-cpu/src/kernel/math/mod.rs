//! Vector forms of the op table's transcendental functions.
//!
//! They need fused multiply-add. A processor without it gets the table's own meanings, and so do
//! the arguments that a vector form leaves out. The tests hold each form to the table.

mod functions;
mod precision;
#[cfg(test)]
mod tests;

use gpu_fuse_core::Op;

use pulp::Arch;

use self::precision::Precision;
use super::map::Once;
use super::{Call, Kernel, blockwise, vector};

/// The vector form of `op`, if it has one on `arch`.
pub fn kernel<T: Precision>(arch: Arch, op: Op) -> Option<Kernel> {
    macro_rules! forms {
        ($($op:ident $function:ident ($x:ident $(, $y:ident)?) $covers:ident,)*) => {
            match op {
                $(Op::$op => vector(arch, #[inline(always)] |call| {
                    // SAFETY: the kernel's caller vouches for `call`.
                    unsafe {
                        blockwise(call, #[inline(always)] |$x: T, _second: T, ()| {
                            $(let $y = _second;)?
                            functions::$function($x $(, $y)?)
                        });
                        if Covers::$covers == Covers::Most {
                            fill_gaps::<T>(Op::$op, call);
                        }
                    }
                }),)*
                _ => None,
            }
        };
    }
    forms! {
        Exp exp(x) All,
        Exp2 exp2(x) All,
        Expm1 expm1(x) All,
        Log log(x) All,
        Log2 log2(x) All,
        Log10 log10(x) All,
        Log1p log1p(x) All,
        Tanh tanh(x) All,
        Erf erf(x) All,
        Erfc erfc(x) All,
        Erfinv erfinv(x) All,
        Asinh asinh(x) Most,
        Acosh acosh(x) Most,
        Atanh atanh(x) All,
        Asin asin(x) All,
        Acos acos(x) All,
        Atan atan(x) Most,
        Atan2 atan2(y, x) Most,
        Sin sin(x) Most,
        Cos cos(x) Most,
        Tan tan(x) Most,
        Sinh sinh(x) Most,
        Cosh cosh(x) Most,
        Cbrt cbrt(x) Most,
        Pow pow(x, y) Most,
        Hypot hypot(x, y) Most,
    }
}

/// Which arguments a vector form handles. For the others it gives NaN.
#[derive(PartialEq)]
enum Covers {
    All,
    Most,
}

/// Replaces each NaN of the result by what the op table gives.
///
/// # Safety
/// `call` is that of a kernel for `op` that has just run.
#[inline(always)]
unsafe fn fill_gaps<T: Precision>(op: Op, call: &Call) {
    // SAFETY: the kernel has written these lanes.
    let results = unsafe { std::slice::from_raw_parts_mut(call.output.cast::<T>(), call.lanes) };
    if results.iter().fold(false, |any, result| any | result.is_nan()) {
        for (lane, result) in results.iter_mut().enumerate().filter(|(_, result)| result.is_nan()) {
            // SAFETY: the operands have as many lanes.
            *result = meaning(op, unsafe { call.inputs.map(|input| *input.at(lane)) });
        }
    }
}

#[inline(never)]
fn meaning<T: Precision>(op: Op, operands: [T; 3]) -> T {
    op.on_floats(Once(operands)).unwrap_or(T::nan())
}
