//! Running reductions.

use super::monoids::{self, End};
use super::{Call, Tensor, Value};
use super::{closures, selection};
use crate::Result;
use crate::term::Combiner;

fn running<'t>(call: &Call<'t>, combiner: &Combiner<'t>, parts: &[Tensor<'t>]) -> Result<Vec<Tensor<'t>>> {
    let shape = parts[0].x.shape();
    let axis = call.get("axis").given().map(|axis| axis.axis(shape.len())).transpose()?;
    let axes = axis.map_or_else(|| (0..shape.len()).collect(), |axis| vec![axis]);
    let states = selection::masked(
        parts[0].mask,
        combiner,
        &parts.iter().map(|part| part.x).collect::<Vec<_>>(),
        &shape,
    );
    let results = combiner.scan(&states, &axes, call.get("exclusive").flag()?, call.get("reverse").flag()?);
    Ok(parts
        .iter()
        .zip(results)
        .map(|(part, result)| part.with(if axis.is_some() { result } else { result.flatten() }).as_total())
        .collect())
}

pub(crate) fn cumsum<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let x = monoids::accumulated(call.array("x")?);
    let terms = x.with(monoids::narrowed(x.x, x.x.len()));
    let sums = x.with(running(call, &monoids::sum(terms.x), &[terms])?[0].x.cast(x.x.dtype()));
    Ok(if call.get("exclusive").flag()? { sums.with(sums.x + 0) } else { sums })
}

pub(crate) fn cumprod<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let x = monoids::accumulated(call.array("x")?);
    Ok(running(call, &monoids::product(x.x), &[x])?[0])
}

pub(crate) fn cummin<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let x = call.array("x")?;
    Ok(running(call, &monoids::extreme(x.x, End::Least), &[x])?[0])
}

pub(crate) fn cummax<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let x = call.array("x")?;
    Ok(running(call, &monoids::extreme(x.x, End::Greatest), &[x])?[0])
}

pub(crate) fn scan<'t>(call: &Call<'t>) -> Result<Value<'t>> {
    let (parts, combiner) = closures::monoid(call)?;
    Ok(Value::List(running(call, &combiner, &parts)?.into_iter().map(Value::Tensor).collect()))
}
