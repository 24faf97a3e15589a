//! Running reductions.

use super::monoids::{self, End};
use super::segments::Segments;
use super::{Call, Tensor, Value};
use super::{closures, selection};
use crate::Result;
use crate::term::{Combiner, Expr};

pub(super) fn running<'t>(
    call: &Call<'t>,
    combiner: &Combiner<'t>,
    parts: &[Tensor<'t>],
) -> Result<Vec<Tensor<'t>>> {
    running_or(call, combiner, parts, &combiner.identity)
}

/// `outside` is the result for an element that is in no segment.
fn running_or<'t>(
    call: &Call<'t>,
    combiner: &Combiner<'t>,
    parts: &[Tensor<'t>],
    outside: &[Expr<'t>],
) -> Result<Vec<Tensor<'t>>> {
    let shape = parts[0].x.shape();
    let axis = call.get("axis").given().map(|axis| axis.axis(shape.len())).transpose()?;
    let segments = Segments::of(call, parts[0])?;
    let is_flat = axis.is_none() && segments.is_none();
    if is_flat && shape.len() > 1 {
        parts[0].unfiltered()?;
    }
    let axes = axis.map_or_else(|| (0..shape.len()).collect(), |axis| vec![axis]);
    let states = selection::masked(
        parts[0].mask,
        combiner,
        &parts.iter().map(|part| part.x).collect::<Vec<_>>(),
        &shape,
    );
    let (exclusive, reverse) = (call.get("exclusive").flag()?, call.get("reverse").flag()?);
    let results = match segments {
        Some(segments) => {
            let inside = segments.scan(combiner, &states, exclusive, reverse);
            inside
                .into_iter()
                .zip(outside)
                .map(|(part, &outside)| segments.or_outside(part, outside))
                .collect()
        }
        None => combiner.scan(&states, &axes, exclusive, reverse),
    };
    Ok(parts
        .iter()
        .zip(results)
        .map(|(part, result)| part.with(if is_flat { result.flatten() } else { result }).as_total())
        .collect())
}

pub(crate) fn cumsum<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let x = monoids::accumulated(call.array("x")?);
    let terms = x.with(monoids::narrowed(x.x, x.x.len()));
    let sums = x
        .with(running_or(call, &monoids::sum(terms.x), &[terms], &[terms.x.like(0)])?[0].x.cast(x.x.dtype()));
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
