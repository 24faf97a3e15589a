//! The table of primitive elementwise operations.
//!
//! A row holds all there is to know of one: its name, its operands, and for floats and for integers
//! its meaning in Rust and its spelling in CUDA. All operands of an op have one [wide](crate::DType::wide)
//! dtype. Every op is total: the checker, not the op, reports a zero divisor.

pub mod custom;
pub mod number;

use self::custom::Custom;
use self::number::{Integer, Real};
use crate::Scalar;

/// Receives an op's meaning as a closure, so that a caller can compile a loop around it.
pub trait Apply<T> {
    /// What the caller makes of the closure.
    type Output;
    /// An op of one operand.
    fn unary(self, f: impl Fn(T) -> T + Copy) -> Self::Output;
    /// An op of two operands.
    fn binary(self, f: impl Fn(T, T) -> T + Copy) -> Self::Output;
    /// An op of three operands.
    fn ternary(self, f: impl Fn(T, T, T) -> T + Copy) -> Self::Output;
    /// A comparison.
    fn compare(self, f: impl Fn(T, T) -> bool + Copy) -> Self::Output;
}

/// The constant facts about an [`Op`].
#[derive(Debug)]
pub struct OpRow {
    /// The function's name, or the operator's symbol.
    pub name: &'static str,
    /// One sentence for the manual.
    pub doc: &'static str,
    /// The names of its operands.
    pub parameters: &'static [&'static str],
    /// Whether the result is `bool`, rather than of the operands' dtype.
    pub compares: bool,
    /// The CUDA expression for floats, with `$a` for the operand `a`. `None` where floats are refused.
    pub cuda_float: Option<&'static str>,
    /// The same for integers. Where this is `None`, integers are converted to floats.
    pub cuda_integer: Option<&'static str>,
}

impl Op {
    /// The op on the scalars that `operand` gives by position, in `f64` or `i128`. `None` if it has no such meaning.
    pub(crate) fn evaluate(self, operand: impl Fn(usize) -> Scalar) -> Option<Scalar> {
        match operand(0) {
            Scalar::Float(_) => self.on_floats(Once(|k| operand(k).to_f64())),
            Scalar::Int(_) => self.on_integers(Once(|k| operand(k).to_i128())),
            Scalar::Bool(_) => {
                Some((self.on_integers(Once(|k| operand(k).to_i128()))?.to_i128() != 0).into())
            }
        }
    }
}

/// Applies an op to the operands that the closure gives by position.
struct Once<F>(F);

impl<T: Into<Scalar>, F: Fn(usize) -> T> Apply<T> for Once<F> {
    type Output = Scalar;

    fn unary(self, f: impl Fn(T) -> T) -> Scalar {
        f(self.0(0)).into()
    }

    fn binary(self, f: impl Fn(T, T) -> T) -> Scalar {
        f(self.0(0), self.0(1)).into()
    }

    fn ternary(self, f: impl Fn(T, T, T) -> T) -> Scalar {
        f(self.0(0), self.0(1), self.0(2)).into()
    }

    fn compare(self, f: impl Fn(T, T) -> bool) -> Scalar {
        f(self.0(0), self.0(1)).into()
    }
}

macro_rules! present {
    () => {
        None
    };
    ($value:expr) => {
        Some($value)
    };
}
pub(crate) use present;

macro_rules! meaning {
    ($apply:ident $form:ident $parameters:tt) => { None };
    ($apply:ident $form:ident ($($parameter:ident),*) $body:expr) => {
        Some($apply.$form(#[inline(always)] |$($parameter: T),*| $body))
    };
}

macro_rules! ops {
    ($(
        #[doc = $doc:literal]
        $op:ident $name:literal $form:ident ($($parameter:ident),*)
        $(float[$float:expr, $cuda_float:literal])? $(int[$int:expr, $cuda_int:literal])?;
    )*) => {
        /// A primitive elementwise operation.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Op {
            $(#[doc = $doc] $op,)*
            /// A function of the user's.
            Custom(Custom),
        }

        impl Op {
            /// Every op of the table.
            pub const ALL: &[Op] = &[$(Op::$op),*];

            /// Its row of the table.
            pub fn row(self) -> &'static OpRow {
                match self { Op::Custom(custom) => custom.row(), $(Op::$op => const { &OpRow {
                    name: $name,
                    doc: $doc.trim_ascii(),
                    parameters: &[$(stringify!($parameter)),*],
                    compares: matches!(stringify!($form).as_bytes(), b"compare"),
                    cuda_float: present!($($cuda_float)?),
                    cuda_integer: present!($($cuda_int)?),
                } },)* }
            }

            /// Hands `apply` the op's meaning for floats, if it has one.
            #[inline(always)]
            pub fn on_floats<T: Real, A: Apply<T>>(self, apply: A) -> Option<A::Output> {
                match self { $(Op::$op => meaning!(apply $form ($($parameter),*) $($float)?),)* Op::Custom(_) => None }
            }

            /// Hands `apply` the op's meaning for integers, if it has one.
            #[inline(always)]
            pub fn on_integers<T: Integer, A: Apply<T>>(self, apply: A) -> Option<A::Output> {
                match self { $(Op::$op => meaning!(apply $form ($($parameter),*) $($int)?),)* Op::Custom(_) => None }
            }
        }
    };
}

ops! {
    /// Addition; integers wrap.
    Add "+" binary(a, b) float[a + b, "$a + $b"] int[a.wrapping_add(&b), "fuse::add($a, $b)"];
    /// Subtraction; integers wrap.
    Sub "-" binary(a, b) float[a - b, "$a - $b"] int[a.wrapping_sub(&b), "fuse::sub($a, $b)"];
    /// Multiplication; integers wrap.
    Mul "*" binary(a, b) float[a * b, "$a * $b"] int[a.wrapping_mul(&b), "fuse::mul($a, $b)"];
    /// Division; integers truncate, and a zero integer divisor is an error.
    Div "/" binary(a, b) float[a / b, "fuse::divide($a, $b)"] int[a.total_div(b), "fuse::quotient($a, $b)"];
    /// The remainder of `/`, with the sign of `a`.
    Rem "%" binary(a, b) float[a % b, "fmod($a, $b)"] int[a.total_rem(b), "fuse::rem($a, $b)"];
    /// Negation; integers wrap.
    Neg "-" unary(a) float[-a, "-$a"] int[a.wrapping_neg(), "fuse::neg($a)"];
    /// Whether `a` equals `b`.
    Eq "==" compare(a, b) float[a == b, "$a == $b"] int[a == b, "$a == $b"];
    /// Whether `a` differs from `b`.
    Ne "!=" compare(a, b) float[a != b, "$a != $b"] int[a != b, "$a != $b"];
    /// Whether `a` is below `b`.
    Lt "<" compare(a, b) float[a < b, "$a < $b"] int[a < b, "$a < $b"];
    /// Whether `a` is at most `b`.
    Le "<=" compare(a, b) float[a <= b, "$a <= $b"] int[a <= b, "$a <= $b"];
    /// Whether `a` is above `b`.
    Gt ">" compare(a, b) float[a > b, "$a > $b"] int[a > b, "$a > $b"];
    /// Whether `a` is at least `b`.
    Ge ">=" compare(a, b) float[a >= b, "$a >= $b"] int[a >= b, "$a >= $b"];
    /// Bitwise and.
    And "&" binary(a, b) int[a & b, "$a & $b"];
    /// Bitwise or.
    Or "|" binary(a, b) int[a | b, "$a | $b"];
    /// Bitwise exclusive or.
    Xor "^" binary(a, b) int[a ^ b, "$a ^ $b"];
    /// Shifts left by `b` modulo the width of `a`.
    Shl "<<" binary(a, b) int[a.wrapping_shl(b.as_()), "fuse::shl($a, $b)"];
    /// Shifts right by `b` modulo the width of `a`, keeping the sign.
    Shr ">>" binary(a, b) int[a.wrapping_shr(b.as_()), "fuse::shr($a, $b)"];
    /// How many of an integer's bits are 1, in its own dtype.
    CountOnes "count_ones" unary(x) int[T::count(x.count_ones()), "fuse::count_ones($x)"];
    /// How many bits of an integer are 0 above its highest 1, in its own dtype.
    LeadingZeros "leading_zeros" unary(x) int[T::count(x.leading_zeros()), "fuse::leading_zeros($x)"];
    /// The magnitude; the least signed integer stays as it is.
    Abs "abs" unary(x) float[x.abs(), "fabs($x)"] int[if x < T::zero() { x.wrapping_neg() } else { x }, "fuse::magnitude($x)"];
    /// The lesser of two values; NaN wins.
    Minimum "minimum" binary(a, b) float[a.lesser(b), "fuse::minimum($a, $b)"] int[a.min(b), "fuse::least($a, $b)"];
    /// The greater of two values; NaN wins.
    Maximum "maximum" binary(a, b) float[a.greater(b), "fuse::maximum($a, $b)"] int[a.max(b), "fuse::greatest($a, $b)"];
    /// The lesser of two values; NaN loses.
    Fmin "fmin" binary(a, b) float[if a.is_nan() { b } else if b.is_nan() { a } else { a.lesser(b) }, "fmin($a, $b)"] int[a.min(b), "fuse::least($a, $b)"];
    /// The greater of two values; NaN loses.
    Fmax "fmax" binary(a, b) float[if a.is_nan() { b } else if b.is_nan() { a } else { a.greater(b) }, "fmax($a, $b)"] int[a.max(b), "fuse::greatest($a, $b)"];
    /// `a` to the power `b`; a negative integer exponent of an integer is an error.
    Pow "pow" binary(a, b) float[a.power(b), "pow($a, $b)"] int[a.total_pow(b), "fuse::power($a, $b)"];
    /// `a * b + c`, rounded once.
    Fma "fma" ternary(a, b, c) float[a.mul_add(b, c), "fma($a, $b, $c)"];
    /// The square root.
    Sqrt "sqrt" unary(x) float[x.sqrt(), "fuse::sqrt($x)"];
    /// One over the square root.
    Rsqrt "rsqrt" unary(x) float[x.sqrt().recip(), "rsqrt($x)"];
    /// The cube root.
    Cbrt "cbrt" unary(x) float[x.cbrt(), "cbrt($x)"];
    /// e to the power `x`.
    Exp "exp" unary(x) float[x.exp(), "fuse::exp($x)"];
    /// 2 to the power `x`.
    Exp2 "exp2" unary(x) float[x.exp2(), "exp2($x)"];
    /// `exp(x) - 1`, accurate near 0.
    Expm1 "expm1" unary(x) float[x.exp_m1(), "expm1($x)"];
    /// The natural logarithm.
    Log "log" unary(x) float[x.ln(), "fuse::log($x)"];
    /// The logarithm to base 2.
    Log2 "log2" unary(x) float[x.log2(), "log2($x)"];
    /// The logarithm to base 10.
    Log10 "log10" unary(x) float[x.log10(), "log10($x)"];
    /// `log(1 + x)`, accurate near 0.
    Log1p "log1p" unary(x) float[x.ln_1p(), "log1p($x)"];
    /// The sine, of radians.
    Sin "sin" unary(x) float[x.sin(), "fuse::sin($x)"];
    /// The cosine, of radians.
    Cos "cos" unary(x) float[x.cos(), "fuse::cos($x)"];
    /// The tangent, of radians.
    Tan "tan" unary(x) float[x.tan(), "tan($x)"];
    /// The inverse sine.
    Asin "asin" unary(x) float[x.asin(), "asin($x)"];
    /// The inverse cosine.
    Acos "acos" unary(x) float[x.acos(), "acos($x)"];
    /// The inverse tangent.
    Atan "atan" unary(x) float[x.atan(), "atan($x)"];
    /// The angle of the point (`x`, `y`).
    Atan2 "atan2" binary(y, x) float[y.atan2(x), "atan2($y, $x)"];
    /// The hyperbolic sine.
    Sinh "sinh" unary(x) float[x.sinh(), "sinh($x)"];
    /// The hyperbolic cosine.
    Cosh "cosh" unary(x) float[x.cosh(), "cosh($x)"];
    /// The hyperbolic tangent.
    Tanh "tanh" unary(x) float[x.tanh(), "tanh($x)"];
    /// The inverse hyperbolic sine.
    Asinh "asinh" unary(x) float[Real::inverse_sinh(x), "asinh($x)"];
    /// The inverse hyperbolic cosine.
    Acosh "acosh" unary(x) float[Real::inverse_cosh(x), "acosh($x)"];
    /// The inverse hyperbolic tangent.
    Atanh "atanh" unary(x) float[Real::inverse_tanh(x), "atanh($x)"];
    /// The error function.
    Erf "erf" unary(x) float[Real::erf(x), "erf($x)"];
    /// `1 - erf(x)`, accurate for large `x`.
    Erfc "erfc" unary(x) float[Real::erfc(x), "erfc($x)"];
    /// The inverse of `erf`.
    Erfinv "erfinv" unary(x) float[Real::erfinv(x), "erfinv($x)"];
    /// The logarithm of the magnitude of the gamma function.
    Lgamma "lgamma" unary(x) float[Real::lgamma(x), "lgamma($x)"];
    /// `sqrt(a * a + b * b)`, with no overflow inside.
    Hypot "hypot" binary(a, b) float[a.hypot(b), "hypot($a, $b)"];
    /// The magnitude of `a` with the sign of `b`.
    Copysign "copysign" binary(a, b) float[a.copysign(b), "copysign($a, $b)"];
    /// Rounds down.
    Floor "floor" unary(x) float[x.floor(), "floor($x)"] int[x, "$x"];
    /// Rounds up.
    Ceil "ceil" unary(x) float[x.ceil(), "ceil($x)"] int[x, "$x"];
    /// Rounds towards zero.
    Trunc "trunc" unary(x) float[x.trunc(), "trunc($x)"] int[x, "$x"];
    /// Rounds to the nearest integer, with ties to even.
    Round "round" unary(x) float[x.round_even(), "rint($x)"] int[x, "$x"];
}
