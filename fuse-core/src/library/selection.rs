//! Filters. A filtered value keeps every element beside a mask, and is compacted only to be returned.

use super::monoids;
use super::{Call, Tensor, common_shape, masks};
use crate::term::{Combiner, Expr, Primitive, Scatter};
use crate::{DType, Result};

/// The narrowest type that counts to `len`.
pub(crate) fn position_dtype(len: usize) -> DType {
    if i32::try_from(len).is_ok() { DType::I32 } else { DType::I64 }
}

/// `parts` in `shape`, with the identity in place of the elements that `mask` leaves out.
pub(super) fn masked<'t>(
    mask: Option<Expr<'t>>,
    combiner: &Combiner<'t>,
    parts: &[Expr<'t>],
    shape: &[usize],
) -> Vec<Expr<'t>> {
    let kept = |(&part, &identity): (&Expr<'t>, &Expr<'t>)| {
        mask.map_or(part, |mask| mask.select(part, identity)).broadcast(shape)
    };
    parts.iter().zip(&combiner.identity).map(kept).collect()
}

/// For each element, how many before it are kept.
pub(super) fn ranks(mask: Expr<'_>) -> Expr<'_> {
    let ones = mask.cast(position_dtype(mask.len()));
    monoids::sum(ones).scan(&[ones], &[0], true, false)[0]
}

/// The kept elements, at the front of a flat array, and the extent of the masked axis. The mask is not ragged.
pub(crate) fn compact<'t>(values: Expr<'t>, mask: Expr<'t>) -> (Expr<'t>, Expr<'t>) {
    let (terms, shape, axis) = (mask.terms, values.shape(), masks::masked_axis(mask, values.rank()));
    let is_prefix = matches!(mask.primitive(), Primitive::Prefix(_));
    let places =
        if is_prefix { terms.iota(mask.len(), DType::I64) } else { ranks(mask.flatten()).cast(DType::I64) };
    let count = || match is_prefix {
        true => mask.operands()[0],
        false => {
            let ones = mask.flatten().cast(position_dtype(mask.len()));
            monoids::sum(ones).fold(&[ones], &[0])[0].cast(DType::I64)
        }
    };
    let position = super::groups::flat_positions(places, || count().reshape(&[]), axis, &shape);
    (terms.scatter(Scatter::Store, values.len(), &shape, &[[position, values, mask]]), count())
}

fn keep<'t>(values: Tensor<'t>, mask: Tensor<'t>) -> Result<Tensor<'t>> {
    let (shape, earlier) = common_shape(&[values, mask])?;
    let own = mask.x.broadcast(&shape).flatten();
    let mask = Some(earlier.map_or(own, |earlier| earlier.broadcast(&shape).flatten().select(own, false)));
    Ok(Tensor { mask, ..values.with(values.x.broadcast(&shape).flatten()) })
}

/// `own`, which has a value for each slice of `axis` of `source`, laid along that axis. They have one mask or none.
pub(super) fn for_each_slice<'t>(
    own: Tensor<'t>,
    name: &str,
    source: Tensor<'t>,
    axis: usize,
) -> Result<Tensor<'t>> {
    let len = source.x.shape()[axis];
    if own.x.shape() != [len] {
        return Err(
            own.shape_error(format!("`{name}` needs one value for each of the {len} slices of axis {axis}"))
        );
    }
    let spread = own.moved_to(own.x.spread_along(axis, source.x.rank()), |_| Some(axis))?;
    if spread.mask.map(|mask| mask.id) != source.mask.map(|mask| mask.id) {
        source.unfiltered().and(own.unfiltered())?;
    }
    Ok(spread)
}

pub(crate) fn filter<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let (values, mask) = (call.array("values")?, call.array("mask")?.boolean()?);
    let Some(axis) = call.get("axis").given() else { return keep(values, mask) };
    let (rank, axis) = (values.x.rank(), axis.axis(values.x.rank())?);
    for_each_slice(mask, "mask", values, axis)?;
    let own = mask.mask.map_or(mask.x, |earlier| earlier.select(mask.x, false));
    Ok(Tensor { mask: Some(masks::moved(own, 1, rank, |_| Some(axis))?), ..values })
}

pub(crate) fn flatnonzero<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let mask = call.array("mask")?.cast(DType::Bool);
    let positions = match mask.mask {
        Some(earlier) => {
            ranks(earlier.broadcast(&mask.x.shape()).flatten()).cast(DType::I64).reshape(&mask.x.shape())
        }
        None => call.terms.iota(mask.x.len(), DType::I64).reshape(&mask.x.shape()),
    };
    keep(mask.with(positions), mask)
}
