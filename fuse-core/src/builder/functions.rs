//! A method for each function and option of the language.

use super::{Builder, Expr, Operand, Operands};

macro_rules! methods {
    ($($name:ident $(($($parameter:ident: $kind:ident),*))?)*) => {$(
        #[doc = concat!("`", stringify!($name), "(self", $($(", ", stringify!($parameter),)*)? ")`.")]
        pub fn $name(self $($(, $parameter: impl Into<$kind<'b>>)*)?) -> Expr<'b> {
            self.builder.call(stringify!($name), [Operands::from(self) $($(, Operands::from($parameter.into()))*)?])
        }
    )*};
}

macro_rules! operator_methods {
    ($($name:ident $symbol:literal)*) => {$(
        #[doc = concat!("`self ", $symbol, " other`.")]
        pub fn $name(self, other: impl Into<Operand<'b>>) -> Expr<'b> {
            self.builder.call($symbol, [self.into(), other.into()])
        }
    )*};
}

macro_rules! options {
    ($($name:ident: $kind:ident)*) => {$(
        #[doc = concat!("This call, with the option `", stringify!($name), " = value` added.")]
        pub fn $name(self, value: impl Into<$kind<'b>>) -> Expr<'b> {
            self.option(stringify!($name), value.into())
        }
    )*};
}

macro_rules! sources {
    ($($name:ident ($first:ident: $first_kind:ident $(, $parameter:ident: $kind:ident)*))*) => {$(
        #[doc = concat!("`", stringify!($name), "(", stringify!($first), $(", ", stringify!($parameter),)* ")`.")]
        pub fn $name<'b>(&'b self, $first: impl Into<$first_kind<'b>> $(, $parameter: impl Into<$kind<'b>>)*) -> Expr<'b> {
            self.call(stringify!($name), [Operands::from($first.into()) $(, Operands::from($parameter.into()))*])
        }
    )*};
}

/// Comparisons and logic, for which Rust's operators must give a `bool`.
impl<'b> Expr<'b> {
    operator_methods! { eq "==" ne "!=" lt "<" le "<=" gt ">" ge ">=" and "&&" or "||" }
}

/// Elementwise functions.
impl<'b> Expr<'b> {
    methods! {
        abs sign sqrt rsqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh
        erf erfc floor ceil trunc round isnan isinf isfinite relu sigmoid silu gelu softplus
        asinh acosh atanh erfinv lgamma digamma count_ones leading_zeros to_bits from_bits(dtype: Operands)
        astype(dtype: Operands)
        logaddexp(b: Operand) atan2(x: Operand) pow(b: Operand) hypot(b: Operand) copysign(b: Operand)
        divide(b: Operand) floor_divide(b: Operand) remainder(b: Operand) minimum(b: Operand) maximum(b: Operand) fmin(b: Operand) fmax(b: Operand)
        fma(b: Operand, c: Operand) clamp(low: Operand, high: Operand)
    }
}

/// Reductions, row functions, scans and products.
impl<'b> Expr<'b> {
    methods! {
        sum prod min max mean var std norm argmin argmax any all count_nonzero logsumexp
        softmax log_softmax layer_norm rms_norm
        cumsum cumprod cummin cummax matmul(b: Operand)
    }
}

/// Order. `topk` gives a list, for [`Expr::unpack`]: `let [values, positions] = x.topk(8).axis(0).unpack();`.
impl<'b> Expr<'b> {
    methods! { sort argsort topk(k: Operand) median quantile(q: Operand) searchsorted(v: Operand) }
}

/// Views, gathers and selection.
impl<'b> Expr<'b> {
    methods! {
        size shape transpose flip pad(width: Operands) windows(size: Operands)
        reshape(shape: Operands) broadcast_to(shape: Operands) roll(shift: Operand)
        take(index: Operand) take_along_axis(index: Operand) filter(mask: Operand) flatnonzero
    }
}

/// Derivatives. For several variables or outputs, give a list and [unpack](Expr::unpack) the result.
impl<'b> Expr<'b> {
    methods! {
        grad(variables: Operands) vjp(variables: Operands, cotangents: Operands)
        jvp(variables: Operands, tangents: Operands) stop_gradient
    }
}

/// Options.
impl<'b> Expr<'b> {
    options! {
        axis: Operands axes: Operands keepdims: Operand segments: Operand ddof: Operand eps: Operand
        groups: Operand length: Operand initial: Operand
        exclusive: Operand reverse: Operand descending: Operand largest: Operand right: Operand
        weights: Operand mode: Operands value: Operand step: Operands
    }
}

/// The functions whose first argument is not an array.
impl Builder {
    sources! {
        arange(n: Operand) full(shape: Operands, value: Operand) concatenate(arrays: Operands)
        stack(arrays: Operands) array(items: Operands)
        uniform(seed: Operand, shape: Operands) normal(seed: Operand, shape: Operands)
    }
}
