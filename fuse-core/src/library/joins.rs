//! Functions that make one array of a list: `concatenate`, `stack` and `array`.

use super::{Argument, Call, Tensor, common_dtype, working_dtype};
use crate::limits::check_size;
use crate::term::{AxisMap, Expr, Scatter};
use crate::{DType, Error, ErrorKind, Result};

/// The most single values that are joined. Reading a join at a computed position costs a comparison for each
/// piece, so a longer table is written to scratch memory once, and each read is then one load.
const LONGEST_JOINED_TABLE: usize = 32;

fn tensors<'t>(items: &[Argument<'t>]) -> Result<Vec<Tensor<'t>>> {
    items.iter().map(|item| item.tensor()?.unfiltered()).collect()
}

pub(crate) fn concatenate<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let arrays = tensors(&call.get("arrays").items())?;
    let Some(&first) = arrays.first().filter(|first| first.x.rank() > 0) else {
        let message = "`concatenate` takes a list of arrays that have at least one axis";
        return Err(Error::new(ErrorKind::Shape, message).with_help("join single values with `stack`"));
    };
    let (dtype, mut shape) = (common_dtype(&arrays)?, first.x.shape());
    let axis = call.get("axis").given().map_or(Ok(0), |axis| axis.axis(shape.len()))?;
    shape[axis] = 0;
    for array in &arrays {
        let own = array.x.shape();
        if own.len() != shape.len() || (0..own.len()).any(|other| other != axis && own[other] != shape[other])
        {
            return Err(
                array.shape_error(format!("cannot join {:?} and {own:?} along axis {axis}", first.x.shape()))
            );
        }
        shape[axis] += own[axis];
        check_size(&shape)?;
    }
    let working = working_dtype(&arrays, dtype);
    let arrays: Vec<_> = arrays.iter().map(|array| array.x.convert(working)).collect();
    Ok(Tensor { dtype, ..Tensor::new(Expr::join(&arrays, axis)) })
}

pub(crate) fn stack<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    stacked(call, &tensors(&call.get("arrays").items())?)
}

pub(crate) fn array<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    // One level of lists after another becomes an axis, until the values are reached.
    let (mut level, mut shape) = (vec![call.get("items")], Vec::new());
    while level.iter().any(Argument::is_list) {
        let len = level[0].items().len();
        if level.iter().any(|list| !list.is_list() || list.items().len() != len) {
            return Err(Error::new(
                ErrorKind::Shape,
                "the lists inside `array` differ in length or in depth",
            )
            .with_help("give every row the same number of items"));
        }
        level = level.iter().flat_map(Argument::items).collect();
        shape.push(len);
    }
    let flat = stacked(call, &tensors(&level)?)?;
    shape.extend(&flat.x.shape()[1..]);
    check_size(&shape)?;
    Ok(flat.with(flat.x.reshape(&shape)))
}

/// `items`, which must have one shape, along a new axis: the call's `axis`, or the first.
fn stacked<'t>(call: &Call<'t>, items: &[Tensor<'t>]) -> Result<Tensor<'t>> {
    let Some(own) = items.first().map(|first| first.x.shape()) else {
        return Err(Error::new(
            ErrorKind::Shape,
            format!("`{}` needs at least one item", call.function.name()),
        )
        .with_help("make an empty array with `full([0], value)`"));
    };
    if let Some(other) = items.iter().find(|item| item.x.shape() != own) {
        return Err(other
            .shape_error(format!("cannot stack {own:?} and {:?}", other.x.shape()))
            .with_help("the items must have one shape: use `broadcast_to`, or `concatenate` along an axis"));
    }
    let axis = call.get("axis").given().map_or(Ok(0), |axis| axis.axis(own.len() + 1))?;
    let with_axis = |extent: usize| [&own[..axis], &[extent], &own[axis..]].concat();
    check_size(&with_axis(items.len()))?;

    // Float scalars keep all their bits, in case the array that they come to meet is `f64`.
    let dtype = common_dtype(items)?;
    let is_untyped = dtype.is_float() && items.iter().all(|item| item.x.is_weak());
    let working = if is_untyped { DType::F64 } else { working_dtype(items, dtype) };
    let values = items.iter().map(|item| item.x.convert(working));
    let joined = if own.is_empty() && items.len() > LONGEST_JOINED_TABLE {
        let (terms, always) = (call.terms, call.terms.literal(true).strong());
        let write = |(position, value): (usize, _)| [terms.literal(position).strong(), value, always];
        terms.scatter(Scatter::Store, items.len(), &[], &values.enumerate().map(write).collect::<Vec<_>>())
    } else {
        let maps: Vec<_> = (0..own.len()).map(|old| AxisMap::along(old + usize::from(old >= axis))).collect();
        Expr::join(&values.map(|value| value.view(maps.clone(), &with_axis(1))).collect::<Vec<_>>(), axis)
    };
    Ok(Tensor { dtype, ..Tensor::new(joined) })
}
