//! The matrix product.

use super::folding::Folding;
use super::{Call, Tensor, common_dtype, monoids, working_dtype};
use crate::limits::check_size;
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
    check_size(&batched(&[*m, *k, *n]))?;

    let dtype = common_dtype(&[a, b])?;
    let working = working_dtype(&[a, b], dtype);
    let is_half = a.dtype == b.dtype && matches!(dtype, DType::F16 | DType::BF16);
    let [a, b] = [a, b].map(|own| monoids::accumulated(Tensor { x: own.x.convert(working), dtype, ..own }));
    let factor = |own: Tensor<'t>, shape: &[usize], matrix: [usize; 2]| {
        if is_half { own.x.cast(dtype) } else { own.x }.reshape(shape).broadcast(&batched(&matrix))
    };
    let product = factor(a, &left, [*m, *k]).matmul(factor(b, &right, [*k, *n]));
    let vectors = [a, b].into_iter().zip(batch.len()..).filter(|(own, _)| own.x.rank() == 1);
    let x = product.squeeze(&vectors.map(|(_, axis)| axis).collect::<Vec<_>>());
    Ok(Tensor { dtype: a.dtype, ..Tensor::new(x) })
}

fn matrices<'t>(call: &Call<'t>, name: &str) -> Result<Tensor<'t>> {
    let own = call.array(name)?.unfiltered()?;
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
