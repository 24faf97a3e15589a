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
    let (shape, terms) = (x.x.shape(), x.x.terms);
    let product = |axes: &[usize]| terms.number(axes.iter().map(|&axis| shape[axis]).product::<usize>());
    let Some(mask) = x.mask.filter(|_| x.masked_axis().is_some_and(|axis| axes.contains(&axis))) else {
        return Tensor::new(product(axes));
    };
    let ones = mask.cast(DType::I64).reshape(&[vec![1; shape.len() - mask.rank()], mask.shape()].concat());
    let (counted, repeated): (Vec<_>, Vec<_>) =
        axes.iter().partition(|&&axis| ones.shape()[axis] == shape[axis]);
    let counts = monoids::sum(ones).fold(&[ones], &counted)[0];
    // A ragged slice has a length for each entry of its leading axes.
    let leading = counts.shape().iter().rposition(|&extent| extent != 1).map_or(0, |last| last + 1);
    let counts = counts.reshape(&counts.shape()[..leading]);
    Tensor::new(if repeated.is_empty() { counts } else { counts * product(&repeated) })
}
