//! Values that read no memory.

use super::monoids;
use super::{Call, Tensor, Value};
use crate::{DType, Result};

pub(crate) fn arange<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let n = call.get("n");
    Ok(Tensor::new(call.terms.iota(if n.integer()? < 0 { 0 } else { n.extent()? }, DType::I64)))
}

pub(crate) fn full<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    super::views::broadcast(call.array("value")?, &call.get("shape").shape()?)
}

pub(crate) fn shape<'t>(call: &Call<'t>) -> Result<Value<'t>> {
    let x = call.get("x").tensor()?;
    Ok(Value::Extents(x, (0..x.x.rank()).collect()))
}

pub(crate) fn size<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let x = call.get("x").tensor()?;
    Ok(size_along(x, &call.get("axis").axes(x.x.rank(), 0..x.x.rank())?))
}

/// The product of the extents of `axes`: a scalar, unless `x` is filtered and must be counted.
pub(super) fn size_along<'t>(x: Tensor<'t>, axes: &[usize]) -> Tensor<'t> {
    let shape = x.x.shape();
    Tensor::new(match x.mask.map(|mask| mask.cast(DType::I64)) {
        Some(ones) if !axes.is_empty() => monoids::sum(ones).fold(&[ones], axes)[0].reshape(&[]),
        _ => x.x.terms.number(axes.iter().map(|&axis| shape[axis]).product::<usize>()),
    })
}
