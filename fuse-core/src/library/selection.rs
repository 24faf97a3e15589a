//! Filters. A filtered value keeps every element beside a mask, and is compacted only to be returned.

use super::monoids;
use super::{Call, Tensor, common_shape};
use crate::term::{Combiner, Expr, Scatter};
use crate::{DType, Result};

/// The narrowest type that counts to `len`.
pub(super) fn position_dtype(len: usize) -> DType {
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

/// The kept elements at the front of an array, and their number.
pub(crate) fn compact<'t>(values: Expr<'t>, mask: Expr<'t>) -> (Expr<'t>, Expr<'t>) {
    let (terms, len, ones) = (mask.terms, mask.len(), mask.cast(position_dtype(mask.len())));
    let kept = terms.scatter(Scatter::Store, len, &[len], &[[ranks(mask).cast(DType::I64), values, mask]]);
    (kept, monoids::sum(ones).fold(&[ones], &[0])[0].cast(DType::I64))
}

fn keep<'t>(values: Tensor<'t>, mask: Tensor<'t>) -> Result<Tensor<'t>> {
    let (shape, earlier) = common_shape(&[values, mask])?;
    let own = mask.x.broadcast(&shape).flatten();
    let mask = Some(earlier.map_or(own, |earlier| earlier.select(own, false)));
    Ok(Tensor { mask, ..values.with(values.x.broadcast(&shape).flatten()) })
}

pub(crate) fn filter<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    keep(call.array("values")?, call.array("mask")?.boolean()?)
}

pub(crate) fn flatnonzero<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let mask = call.array("mask")?.cast(DType::Bool);
    let positions = match mask.mask {
        Some(earlier) => ranks(earlier).cast(DType::I64),
        None => call.terms.iota(mask.x.len(), DType::I64).reshape(&mask.x.shape()),
    };
    keep(mask.with(positions), mask)
}
