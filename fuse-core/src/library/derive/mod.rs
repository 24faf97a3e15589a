//! Derivatives: `grad`, `vjp`, `jvp` and `stop_gradient`.
//!
//! Each rule is written once, as a tangent: a linear function of its operands' tangents. Forward mode evaluates that
//! linear program, and reverse mode evaluates its transpose, as in "You Only Linearize Once" (Radul and others, 2023).
//! Both give ordinary terms, which can be differentiated again, and which fuse like any others.
//!
//! A function with a rule in [its row](super::function) is differentiated by that, and any other through its terms.

mod flow;
mod indices;
mod linear;
mod loops;
mod moves;
mod ops;
mod recurrence;
pub(super) mod rows;
pub(super) mod rules;
mod sweeps;
mod tape;
mod terms;

use std::rc::Rc;

pub(crate) use self::linear::{Linear, Tangent};
pub(crate) use self::tape::Tape;
use super::{Argument, Call, Tensor, Value, masks, selection, views};
use crate::error::counted;
use crate::term::{Expr, broadcast_shapes};
use crate::{DType, Error, ErrorKind, Result};

/// The tangent of a call's result, which is the last argument.
pub(crate) type Rule = for<'a, 't> fn(&'a Linear<'t>, &Call<'t>, Expr<'t>) -> Result<Tangent<'a, 't>>;

pub(crate) fn grad<'t>(call: &Call<'t>) -> Result<Value<'t>> {
    let loss = differentiable(&call.get("loss"))?.unfiltered()?;
    if loss.x.rank() > 0 {
        let error = loss.shape_error("`grad` needs a single value".into());
        return Err(error.with_help("reduce it, as in `sum(y)`, or weigh its elements with `vjp(y, x, dy)`"));
    }
    pull_back(call, &[(loss, loss.x.like(1))])
}

pub(crate) fn vjp<'t>(call: &Call<'t>) -> Result<Value<'t>> {
    let outputs = call.get("outputs").items().iter().map(differentiable).collect::<Result<Vec<_>>>()?;
    pull_back(call, &weighted(&outputs, &call.get("cotangents"), "output")?)
}

fn pull_back<'t>(call: &Call<'t>, outputs: &[(Tensor<'t>, Expr<'t>)]) -> Result<Value<'t>> {
    let (linear, variables) = (Linear::new(call.terms, tape(call)), variables(call)?);
    let seeds: Vec<_> = variables.iter().map(|variable| linear.seed(variable.x)).collect();
    let cotangents: Vec<_> = outputs.iter().map(|&(y, dy)| (linear.of(y.x).only_where(y.mask), dy)).collect();
    Ok(like(&call.get("variables"), &variables, linear.backward(&cotangents, &seeds)?))
}

pub(crate) fn jvp<'t>(call: &Call<'t>) -> Result<Value<'t>> {
    let outputs = call.get("outputs").items().iter().map(differentiable).collect::<Result<Vec<_>>>()?;
    let (linear, given) = (
        Linear::new(call.terms, tape(call)),
        weighted(&variables(call)?, &call.get("tangents"), "variable")?,
    );
    let seeds: Vec<_> = given.iter().map(|&(variable, dx)| (linear.seed(variable.x), dx)).collect();
    let tangents: Vec<_> = outputs.iter().map(|y| linear.of(y.x)).collect();
    // Loops and assignments keep the faults of a value apart from it, so a tangent does not inherit them on the way.
    let spoiled = |(dy, y): (Option<Expr<'t>>, &Tensor<'t>)| {
        dy.map(|dy| given.iter().fold(dy.failing_with(y.x), |dy, &(_, dx)| dy.failing_with_any(dx)))
    };
    let found = linear.forward(&seeds, &tangents)?.into_iter().zip(&outputs).map(spoiled).collect();
    Ok(like(&call.get("outputs"), &outputs, found))
}

pub(crate) fn stop_gradient<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let (x, tape) = (call.get("x").tensor()?, tape(call));
    let constant = |x| tape.with_rule(x, Vec::new(), |linear, _| Ok(linear.zero()));
    Ok(Tensor { x: if x.dtype.is_float() { x.x.map_scalars(&constant) } else { x.x }, ..x })
}

fn tape<'t>(call: &Call<'t>) -> Rc<Tape<'t>> {
    call.tape.clone().expect("the checker gives its tape to every call that it expands")
}

fn differentiable<'t>(argument: &Argument<'t>) -> Result<Tensor<'t>> {
    Ok(argument.tensor()?.expect("a float to differentiate", DType::is_float)?.strong())
}

/// The checker has given each of these a term of its own.
fn variables<'t>(call: &Call<'t>) -> Result<Vec<Tensor<'t>>> {
    let mut variables: Vec<Tensor<'t>> = Vec::new();
    for item in call.get("variables").items() {
        let variable = item.tensor()?.expect("a float to differentiate by", DType::is_float)?;
        if variable.x.is_literal() {
            return Err(Error::new(
                ErrorKind::Type,
                "a literal cannot be a variable, since equal literals are one value",
            )
            .at(variable.node)
            .with_help("make it an input"));
        }
        if variables.iter().any(|earlier| earlier.x.id == variable.x.id) {
            return Err(Error::new(ErrorKind::Argument, "this value is among the variables twice")
                .at(variable.node)
                .with_help("equal expressions are one value, whatever their names"));
        }
        variables.push(variable);
    }
    Ok(variables)
}

/// Each of `values` with its item of `given`, in the dtype and shape of its tangent.
fn weighted<'t>(
    values: &[Tensor<'t>],
    given: &Argument<'t>,
    noun: &str,
) -> Result<Vec<(Tensor<'t>, Expr<'t>)>> {
    let items = given.items();
    if items.len() != values.len() {
        let message =
            format!("{} cannot go with {}", counted(items.len(), "value"), counted(values.len(), noun));
        let error = Error::new(ErrorKind::Argument, message).at(given.node);
        return Err(error.with_help(format!("give one for each {noun}, as a tuple")));
    }
    let fitted =
        |(&value, item): (&Tensor<'t>, &Argument<'t>)| {
            let (weight, shape) = (item.tensor()?.numeric()?, value.x.shape());
            let x = weight.x.convert(linear::tangent_dtype(value.x));
            match (value.mask, weight.mask) {
                (Some(own), Some(other)) if own.id == other.id => Ok((value, x)),
                // It has a slice for each that the mask keeps, as the value has when it is returned.
                (Some(mask), None) if let Some(axis) = kept_axis(value, &x.shape()) => {
                    let ranks =
                        views::checked_index(Tensor::new(selection::ranks(mask.flatten())), x.shape()[axis])?;
                    Ok((value, mask.select(x.take(axis, ranks), 0).broadcast(&shape)))
                }
                _ if broadcast_shapes(&weight.unfiltered()?.x.shape(), &shape).as_ref() == Some(&shape) => {
                    Ok((value, x.broadcast(&shape)))
                }
                _ => Err(weight
                    .shape_error(format!("{:?} does not fit its {noun}, of shape {shape:?}", x.shape()))),
            }
        };
    values.iter().zip(&items).map(fitted).collect()
}

/// The masked axis of `value`, if `given` could be its shape once it has been returned.
fn kept_axis(value: Tensor<'_>, given: &[usize]) -> Option<usize> {
    let (axis, shape) = (value.masked_axis()?, value.x.shape());
    let fits =
        given.len() == shape.len() && (0..shape.len()).all(|own| own == axis || given[own] == shape[own]);
    Some(axis).filter(|_| fits && given[axis] != 1 && !value.mask.is_some_and(masks::is_ragged))
}

/// `derivatives` with the dtypes and masks of `models`, as a list if `argument` is one.
fn like<'t>(argument: &Argument<'t>, models: &[Tensor<'t>], derivatives: Vec<Option<Expr<'t>>>) -> Value<'t> {
    let mut values = models.iter().zip(derivatives).map(|(&model, derivative)| {
        let x = derivative.unwrap_or_else(|| linear::zeros(model.x));
        Value::Tensor(Tensor { dtype: model.dtype, mask: model.mask, ..Tensor::new(x) })
    });
    if argument.is_list() { Value::List(values.collect()) } else { values.next().expect("it is one value") }
}
