//! Values that read no memory.

use super::monoids;
use super::{Call, Tensor};
use crate::{DType, Result};

pub(crate) fn arange<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let n = call.get("n");
    Ok(Tensor::new(call.terms.iota(if n.integer()? < 0 { 0 } else { n.extent()? }, DType::I64)))
}

pub(crate) fn full<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    super::views::broadcast(call.array("value")?, &call.get("shape").shape()?)
}

pub(crate) fn size<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let x = call.get("x").tensor()?;
    let shape = x.x.shape();
    let axes = call.get("axis").axes(shape.len(), 0..shape.len())?;
    Ok(Tensor::new(match x.mask.map(|mask| mask.cast(DType::I64)) {
        Some(ones) if !axes.is_empty() => monoids::sum(ones).fold(&[ones], &axes)[0].reshape(&[]),
        _ => call.terms.number(axes.iter().map(|&axis| shape[axis]).product::<usize>()),
    }))
}
