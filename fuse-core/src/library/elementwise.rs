//! Functions of one element at a time, and the type rules of the primitive ops.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use super::{Call, Tensor, common_dtype, common_shape, meet, working_dtype};
use super::{comparisons, powers};
use crate::op::custom::Custom;
use crate::term::Expr;
use crate::{DType, Error, ErrorKind, Op, Result};

pub(crate) fn primitive<'t>(op: Op, call: &Call<'t>) -> Result<Tensor<'t>> {
    let row = op.row();
    if let Op::Custom(function) = op {
        return custom(function, call);
    }
    if row.compares {
        return comparisons::compare(op, call.get("a").tensor()?, call.get("b").tensor()?);
    }
    let mut operands = match (op, row.parameters.len()) {
        (Op::Shl | Op::Shr, _) => shift_operands(call)?.to_vec(),
        // A scalar has no width until it has a dtype.
        (Op::CountOnes | Op::LeadingZeros, _) => {
            vec![call.array("x")?.expect("an integer", DType::is_integer)?]
        }
        (_, 1) => call.met::<1>()?.to_vec(),
        (_, 2) => call.met::<2>()?.to_vec(),
        _ => call.met::<3>()?.to_vec(),
    };
    if row.cuda_float.is_none() {
        for argument in &call.arguments {
            argument.tensor()?.expect("an integer or bool", |dtype| !dtype.is_float()).map_err(|error| {
                if op == Op::Xor {
                    error.with_help("`^` is exclusive or; a power is `pow(x, 2)`")
                } else {
                    error
                }
            })?;
        }
    } else if row.cuda_integer.is_none() {
        operands.iter_mut().for_each(|operand| *operand = operand.floating());
    } else if !matches!(op, Op::Minimum | Op::Maximum) {
        operands[0].numeric()?;
    }
    let others: Vec<_> = operands[1..].iter().map(|operand| operand.x).collect();
    let product = if op == Op::Pow { powers::as_product(operands[0].x, others[0]) } else { None };
    let result = product.unwrap_or_else(|| operands[0].x.apply(op, &others));
    Ok(operands[0].with(match op {
        Op::Div | Op::Rem => guard_divisor(result, call)?,
        Op::Pow if result.dtype().is_integer() => {
            let error = Error::new(ErrorKind::Data, "an integer is raised to a negative power")
                .with_help("convert the base with `as f32`");
            result.guard(call.arguments[1].tensor()?.x.lt(0), error)
        }
        _ => result,
    }))
}

/// Converts the arguments to the dtype of a user's function, where promotion would. Narrow floats stay narrow, as in a built-in.
fn custom<'t>(function: Custom, call: &Call<'t>) -> Result<Tensor<'t>> {
    let dtype = function.definition().dtype;
    let convert = |operand: Tensor<'t>| {
        let is_scalar = operand.x.is_weak();
        let suits = |from: DType| {
            from.promote(dtype) == Some(dtype) || is_scalar && from.is_float() == dtype.is_float()
        };
        operand.expect(&format!("a value that {dtype} can hold"), suits).map(|_| operand.x.convert(dtype))
    };
    let operands = call.arguments.iter().map(|argument| argument.tensor()).collect::<Result<Vec<_>>>()?;
    let mask = common_shape(&operands)?.1;
    let values = operands.iter().copied().map(convert).collect::<Result<Vec<_>>>()?;
    let narrow = common_dtype(&operands).ok().filter(|met| met.wide() == dtype);
    let result = Tensor::new(values[0].apply(Op::Custom(function), &values[1..]));
    Ok(Tensor { dtype: narrow.unwrap_or(dtype), mask, ..result })
}

/// As in Rust, a shift has the type of its left operand.
fn shift_operands<'t>(call: &Call<'t>) -> Result<[Tensor<'t>; 2]> {
    let integer = |name| call.get(name).tensor()?.expect("an integer", DType::is_integer);
    let (value, places) = (integer("a")?, integer("b")?);
    meet([value, if value.x.is_weak() { places } else { places.cast(value.dtype) }])
}

/// Tests the divisor as the user gave it, so that a literal costs nothing at run time.
fn guard_divisor<'t>(result: Expr<'t>, call: &Call<'t>) -> Result<Expr<'t>> {
    if result.dtype().is_float() {
        return Ok(result);
    }
    let divisor = call.arguments[1].tensor()?.x;
    let error = Error::new(ErrorKind::Data, "integer division by zero")
        .with_help("guard it: `if b != 0 { a / b } else { 0 }`");
    Ok(result.guard(divisor.eq(divisor.like(0)), error))
}

pub(crate) fn choose<'t>(condition: Tensor<'t>, yes: Tensor<'t>, no: Tensor<'t>) -> Result<Tensor<'t>> {
    let (dtype, mask) = (common_dtype(&[yes, no])?, common_shape(&[condition.boolean()?, yes, no])?.1);
    let weak = yes.x.is_weak() && no.x.is_weak();
    let working = working_dtype(&[yes, no], dtype);
    let [yes, no] = [yes, no].map(|branch| if weak { branch.x } else { branch.x.convert(working) });
    Ok(Tensor { dtype, mask, ..Tensor::new(condition.x.select(yes, no)) })
}

fn of_float<'t>(call: &Call<'t>, function: fn(Expr<'t>) -> Expr<'t>) -> Result<Tensor<'t>> {
    let x = call.met::<1>()?[0].floating();
    Ok(x.with(function(x.x)))
}

fn of_number<'t>(call: &Call<'t>, function: fn(Expr<'t>) -> Expr<'t>) -> Result<Tensor<'t>> {
    let x = call.met::<1>()?[0].numeric()?;
    Ok(x.with(function(x.x)))
}

pub(crate) fn not<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let a = call.met::<1>()?[0].expect("an integer or bool", |dtype| !dtype.is_float())?;
    Ok(a.with(!a.x))
}

pub(crate) fn and<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    choose(
        call.get("a").tensor()?,
        call.get("b").tensor()?.boolean()?,
        Tensor::new(call.terms.literal(false)),
    )
}

pub(crate) fn or<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    choose(call.get("a").tensor()?, Tensor::new(call.terms.literal(true)), call.get("b").tensor()?.boolean()?)
}

pub(crate) fn sign<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    of_number(call, |x| x.gt(0).select(1, x.lt(0).select(x.like(-1), x.abs())))
}

pub(crate) fn logaddexp<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let [a, b] = call.met()?.map(Tensor::floating);
    // Equal infinities have no difference.
    Ok(a.with(a.x.max(b.x) + a.x.eq(b.x).select(LN_2, (-(a.x - b.x).abs()).exp().log1p())))
}

pub(crate) fn divide<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let [a, b] = call.met()?.map(Tensor::floating);
    Ok(a.with(a.x / b.x))
}

/// Whether the remainder of truncating division lies on the other side of zero from the divisor.
fn overshoots<'t>(remainder: Expr<'t>, divisor: Expr<'t>) -> Expr<'t> {
    remainder.ne(0) & remainder.lt(0).ne(divisor.lt(0))
}

pub(crate) fn floor_divide<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let [dividend, divisor] = call.met()?;
    let (a, b) = (dividend.numeric()?.x, divisor.x);
    // A division of integer scalars must leave no remainder, or its result could not be used as a float.
    let truncated = if a.dtype().is_float() || a.host().is_some() { (a - a % b) / b } else { a / b };
    let mut floored = overshoots(a % b, b).select(truncated - 1, truncated);
    if a.dtype().is_float() {
        // The quotient is an integer but for rounding, and a zero takes the sign of `a / b`.
        let snapped = (floored - floored.floor()).gt(0.5).select(floored.floor() + 1, floored.floor());
        floored = b.eq(0).select(a / b, floored.eq(0).select(a.like(0).copysign(a / b), snapped));
    }
    Ok(dividend.with(guard_divisor(floored, call)?))
}

pub(crate) fn remainder<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let [dividend, divisor] = call.met()?;
    let (rest, b) = (dividend.numeric()?.x % divisor.x, divisor.x);
    let wrapped = overshoots(rest, b).select(rest + b, rest);
    Ok(dividend.with(if b.dtype().is_float() { wrapped.copysign(b) } else { guard_divisor(wrapped, call)? }))
}

pub(crate) fn clamp<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let [x, low, high] = call.met()?;
    Ok(x.with(x.x.max(low.x).min(high.x)))
}

pub(crate) fn isnan<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    of_float(call, Expr::is_nan)
}

pub(crate) fn isinf<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    of_float(call, |x| x.abs().eq(f64::INFINITY))
}

pub(crate) fn isfinite<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    of_float(call, |x| x.abs().lt(f64::INFINITY))
}

pub(crate) fn relu<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    of_number(call, |x| x.max(0))
}

/// `scale × sigmoid(x)`, through `exp(-|x|)`, which cannot overflow and keeps tiny results.
pub(super) fn logistic<'t>(scale: Expr<'t>, x: Expr<'t>) -> Expr<'t> {
    let small = (-x.abs()).exp();
    x.lt(0).select(scale * small, scale) * (x.like(1) / (small + 1))
}

pub(crate) fn sigmoid<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    of_float(call, |x| logistic(x.like(1), x))
}

pub(crate) fn silu<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    of_float(call, |x| logistic(x, x))
}

pub(crate) fn gelu<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    of_float(call, |x| x * 0.5 * (x * -FRAC_1_SQRT_2).erfc())
}

pub(crate) fn softplus<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    of_float(call, |x| x.max(0) + (-x.abs()).exp().log1p())
}
