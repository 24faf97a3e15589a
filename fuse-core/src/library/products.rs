//! The matrix product.

use super::folding::Folding;
use super::masks::{masked_axis, moved};
use super::{Call, Tensor, common_dtype, monoids, working_dtype};
use crate::limits::check_count;
use crate::term::{AxisMap, Expr, broadcast_shapes};
use crate::{DType, Result};

pub(crate) fn matmul<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let [a, b] = [matrices(call, "a")?, matrices(call, "b")?];
    let (mut left, mut right) = (a.x.shape(), b.x.shape());
    let mismatch = format!("cannot multiply {left:?} by {right:?}");
    // A vector is one row on the left and one column on the right.
    left.splice(..0, (left.len() == 1).then_some(1));
    right.extend((right.len() == 1).then_some(1));
    let ([left_batch @ .., m, k], [right_batch @ .., inner, n]) = (&left[..], &right[..]) else {
        unreachable!("both have two axes by now")
    };
    if k != inner {
        let help = match k == n {
            true => "swap its last two axes with `transpose`".into(),
            false => format!("`a` has {k} columns, so `b` needs {k} rows"),
        };
        return Err(b.shape_error(mismatch).with_help(help));
    }
    let batch = broadcast_shapes(left_batch, right_batch).ok_or_else(|| {
        b.shape_error(mismatch).with_help("before the last two axes, extents must be equal or 1")
    })?;
    let batched = |axes: &[usize]| [&batch, axes].concat();
    check_count(&batched(&[*m, *k, *n]))?;

    let dtype = common_dtype(&[a, b])?;
    let working = working_dtype(&[a, b], dtype);
    let is_half = a.dtype == b.dtype && matches!(dtype, DType::F16 | DType::BF16);
    let [a, b] = [a, b].map(|own| monoids::accumulated(Tensor { x: own.x.convert(working), dtype, ..own }));
    let [left_mask, right_mask, mask] = masks([a, b], batch.len() + 2)?;
    let factor = |own: Tensor<'t>, mask: Option<Expr<'t>>, shape: &[usize], matrix: [usize; 2]| {
        let x = own.x.reshape(shape).broadcast(&batched(&matrix));
        // What lies past a length may be NaN, which must reach no sum and no gradient.
        let x = mask.map_or(x, |mask| mask.select(x, 0));
        if is_half { x.cast(dtype) } else { x }
    };
    let product = factor(a, left_mask, &left, [*m, *k]).matmul(factor(b, right_mask, &right, [*k, *n]));
    let vectors = [a, b].into_iter().zip(batch.len()..).filter(|(own, _)| own.x.rank() == 1);
    let gone: Vec<_> = vectors.map(|(_, axis)| axis).collect();
    let place = |axis: usize| Some(axis - gone.iter().filter(|&&own| own < axis).count());
    Tensor { dtype: a.dtype, mask, ..Tensor::new(product) }.moved_to(product.squeeze(&gone), place)
}

/// The masks of the two factors and of the result, as matrices with `rank` axes.
fn masks<'t>(factors: [Tensor<'t>; 2], rank: usize) -> Result<[Option<Expr<'t>>; 3]> {
    let (row, column, [a, b]) = (rank - 2, rank - 1, factors);
    let lay = |own: Tensor<'t>, inner: usize| {
        let place = |axis| Some(if own.x.rank() == 1 { inner } else { rank - own.x.rank() + axis });
        own.mask.map(|mask| moved(mask, own.x.rank(), rank, place)).transpose()
    };
    let (left, right) = (lay(a, column)?, lay(b, row)?);
    let id = |mask: Option<Expr<'_>>| mask.map(|mask| mask.id);
    let is_along = |mask: Option<Expr<'_>>, axis| mask.is_some_and(|mask| masked_axis(mask, rank) == axis);
    if is_along(left, column) || is_along(right, row) {
        let swap = |axis| Some(if axis < row { axis } else { row + column - axis });
        if id(left.map(|mask| moved(mask, rank, rank, swap)).transpose()?) == id(right) {
            return Ok([left, right, None]);
        }
        let error = b.shape_error("the columns of `a` and the rows of `b` may differ in number".into());
        return Err(error.with_help("slice both by one bound, or filter both by one mask"));
    }
    let keep = |mask: Option<Expr<'t>>, inner: usize| {
        mask.map(|mask| moved(mask, rank, rank, |axis| (axis != inner).then_some(axis))).transpose()
    };
    match (keep(left, column)?, keep(right, row)?) {
        (Some(own), Some(other)) if own.id != other.id => {
            let error = b.shape_error(
                "the product would have two lengths that are not known while it is planned".into(),
            );
            Err(error.with_help("leave one of the two whole"))
        }
        (own, other) => Ok([left, right, own.or(other)]),
    }
}

fn matrices<'t>(call: &Call<'t>, name: &str) -> Result<Tensor<'t>> {
    let own = call.array(name)?;
    if own.x.rank() > 0 {
        return Ok(own);
    }
    Err(own.shape_error("`matmul` takes vectors and matrices".into()).with_help("scale an array with `*`"))
}

/// The product of `a` and `b` as a sum along the last axis, which any stage can fold.
pub(crate) fn sum_of_products<'t>(a: Expr<'t>, b: Expr<'t>) -> Expr<'t> {
    let (row, dtype) = (a.rank() - 2, b.dtype().wide());
    let (column, inner) = (row + 1, row + 2);
    let mut shape = a.shape();
    shape.insert(column, b.shape()[column]);
    let spread = |x: Expr<'t>, axes: [usize; 2]| {
        x.view((0..row).chain(axes).map(AxisMap::along).collect(), &shape).cast(dtype)
    };
    let products = spread(a, [row, inner]) * spread(b, [inner, column]);
    Folding::along(Tensor::new(products), vec![inner]).sum(products).squeeze(&[inner])
}
