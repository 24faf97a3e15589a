//! Views and gathers: functions that choose elements and compute nothing.

use super::{Argument, Call, Tensor};
use crate::limits::check_size;
use crate::term::{AxisMap, Expr, Primitive, broadcast_shapes, element_count};
use crate::{DType, Error, ErrorKind, Result};

/// On the CPU, a roll of this many elements gets a plan for each shift. That takes less time than an index for each element does.
const FEWEST_REPLANNED_ELEMENTS: usize = 1 << 16;

/// One item between the brackets of `x[…]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subscript {
    /// `k`: one operand.
    At,
    /// `start..end;step`: three operands, any of them absent.
    Range,
    /// `None`: no operand.
    NewAxis,
    /// `...`, for the axes that the other subscripts leave: no operand.
    Ellipsis,
}

/// How many axes of the array `subscripts` name one by one.
pub(crate) fn named_axes(subscripts: &[Subscript]) -> usize {
    subscripts.iter().filter(|subscript| matches!(subscript, Subscript::At | Subscript::Range)).count()
}

fn source<'t>(call: &Call<'t>) -> Result<(Tensor<'t>, Vec<usize>)> {
    let x = call.array("x")?.unfiltered()?;
    Ok((x, x.x.shape()))
}

/// The position among `len` that `index` names. An error calls them `whole`.
pub(super) fn position(index: &Argument<'_>, len: usize, whole: &str) -> Result<i64> {
    let (index, len) = (index.integer()?, len as i64);
    if !(-len..len).contains(&index) {
        return Err(Error::new(ErrorKind::Shape, format!("index {index} is out of range for {whole}")));
    }
    Ok(index.rem_euclid(len))
}

/// The first position, step and length of `start..end;step`, by NumPy's rules: bounds are clipped.
pub(super) fn range(bounds: &[Argument<'_>], extent: i64) -> Result<(i64, i64, usize)> {
    let given = |position: usize| bounds[position].clone().given().map(|bound| bound.integer()).transpose();
    let step = given(2)?.unwrap_or(1);
    if step == 0 {
        return Err(Error::new(ErrorKind::Shape, "the step of a slice cannot be 0"));
    }
    let (first, past) = if step > 0 { (0, extent) } else { (extent - 1, -1) };
    let clip =
        |bound: i64| (if bound < 0 { bound + extent } else { bound }).clamp(first.min(past), first.max(past));
    let (start, end) = (given(0)?.map_or(first, clip), given(1)?.map_or(past, clip));
    let len = (((end - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
    Ok((start, if len > 1 { step } else { 1 }, len))
}

pub(crate) fn transpose<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let x = call.array("x")?;
    let (extents, rank) = (x.x.shape(), x.x.rank());
    let order = call
        .get("axes")
        .given()
        .map_or_else(|| Ok((0..rank).rev().collect()), |axes| axes.axis_list(rank))?;
    if order.len() != rank {
        return Err(Error::new(ErrorKind::Shape, format!("`axes` must name each of the {rank} axes once")));
    }
    let mut maps = vec![AxisMap::at(0); rank];
    order.iter().enumerate().for_each(|(position, &axis)| maps[axis] = AxisMap::along(position));
    let moved = x.x.view(maps, &order.iter().map(|&axis| extents[axis]).collect::<Vec<_>>());
    x.moved_to(moved, |axis| order.iter().position(|&own| own == axis))
}

pub(crate) fn reshape<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let (x, extents) = source(call)?;
    let asked = call.get("shape").items().iter().map(Argument::integer).collect::<Result<Vec<_>>>()?;
    let mut shape: Vec<usize> = asked.iter().map(|extent| extent.unsigned_abs() as usize).collect();
    check_size(&shape)?;
    let free: Vec<usize> = (0..asked.len()).filter(|&axis| asked[axis] < 0).collect();
    let solvable = match (free.as_slice(), x.x.len().checked_div(element_count(&shape))) {
        (&[axis], Some(extent)) if asked[axis] == -1 => {
            shape[axis] = extent;
            true
        }
        (free, _) => free.is_empty(),
    };
    if !solvable || element_count(&shape) != x.x.len() {
        let error = x.shape_error(format!("cannot reshape {extents:?} to {asked:?}"));
        return Err(
            error.with_help(format!("the extents must multiply to {}; one of them may be -1", x.x.len()))
        );
    }
    Ok(x.with(x.x.reshape(&shape)))
}

pub(super) fn broadcast<'t>(x: Tensor<'t>, shape: &[usize]) -> Result<Tensor<'t>> {
    let own = x.unfiltered()?.x.shape();
    if broadcast_shapes(&own, shape).as_deref() != Some(shape) {
        return Err(x.shape_error(format!("cannot broadcast {own:?} to {shape:?}")));
    }
    Ok(x.with(x.x.broadcast(shape)))
}

pub(crate) fn broadcast_to<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    broadcast(call.array("x")?, &call.get("shape").shape()?)
}

pub(crate) fn flip<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let (x, shape) = source(call)?;
    let mut maps: Vec<_> = (0..shape.len()).map(AxisMap::along).collect();
    for axis in call.get("axis").axes(shape.len(), 0..shape.len())? {
        maps[axis] = AxisMap::strided(axis, shape[axis] as i64 - 1, -1);
    }
    Ok(x.with(x.x.view(maps, &shape)))
}

/// `x` and its `axis`, or the flattened `x` where there is no `axis`.
fn along_axis<'t>(call: &Call<'t>, x: Expr<'t>) -> Result<(Expr<'t>, usize)> {
    call.get("axis").given().map_or_else(|| Ok((x.flatten(), 0)), |axis| Ok((x, axis.axis(x.rank())?)))
}

/// The value of an integer that comes from literals and extents alone, and so is the same at every call of a plan.
pub(crate) fn fixed_integer(x: Expr<'_>) -> Option<i128> {
    // No integer differs from itself, but that is known beforehand only where no input goes into it.
    let is_fixed =
        matches!(x.primitive(), Primitive::Constant(_)) || x.host().is_some() && x.ne(x).is_never();
    Some(is_fixed.then(|| x.pin())??.ok()?.to_i128())
}

pub(crate) fn roll<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let (x, shape) = source(call)?;
    let (source, axis) = along_axis(call, x.x)?;
    let shift = call.get("shift").single()?.expect("an integer", DType::is_integer)?;
    let len = source.shape()[axis];
    let is_replanned = call.terms.options.few_threads && source.len() >= FEWEST_REPLANNED_ELEMENTS;
    let pinned = || Some(is_replanned.then(|| shift.x.pin())??.ok()?.to_i128());
    if let Some(shift) = fixed_integer(shift.x).or_else(pinned) {
        let wrapped = shift.rem_euclid(len.max(1) as i128) as usize;
        let pieces = [source.slice(axis, len - wrapped, wrapped), source.slice(axis, 0, len - wrapped)];
        return Ok(x.with(Expr::join(&pieces, axis).reshape(&shape)));
    }
    // A shift that can change between calls is an index, so that the plan and the kernel serve every value.
    let shift = if shift.x.host().is_some() { shift.x } else { shift.index()? };
    let extent = call.terms.number(len.max(1));
    let from = call.terms.iota(len, DType::I64) - (shift % extent + extent) % extent;
    Ok(x.with(source.take(axis, from.lt(0).select(from + extent, from)).reshape(&shape)))
}

/// The index counted from the start, clamped into the axis, and faulted where it was outside.
pub(super) fn checked_index<'t>(index: Tensor<'t>, len: usize) -> Result<Expr<'t>> {
    let is_narrow = index.dtype.promote(DType::I32) == Some(DType::I32) && i32::try_from(len).is_ok();
    let (signed, unsigned) = if is_narrow { (DType::I32, DType::U32) } else { (DType::I64, DType::U64) };
    let (given, extent) = (index.index()?.cast(signed), index.x.terms.number(len));
    // What is still negative becomes too large, so one comparison and one minimum serve both ends.
    let counted = given.lt(0).select(given + extent, given).cast(unsigned);
    let error = Error::new(ErrorKind::Data, format!("an index is out of range for an axis of extent {len}"))
        .at(index.node);
    let inside = counted.min((extent - 1).max(0)).cast(DType::I64);
    // A loop would otherwise carry fault codes beside each variable that this index touches.
    Ok(if given.is_below(len) { inside } else { inside.guard(counted.ge(extent), error) })
}

pub(crate) fn take<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let (x, index) = (source(call)?.0, call.array("index")?);
    let (source, axis) = along_axis(call, x.x)?;
    if source.rank() > 1 {
        index.unfiltered()?;
    }
    let mut shape = source.shape();
    let len = shape.remove(axis);
    check_size(&[shape, index.x.shape()].concat())?;
    Ok(Tensor { mask: index.mask, ..x.with(source.take(axis, checked_index(index, len)?)) })
}

pub(crate) fn take_along_axis<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let ((x, extents), index) = (source(call)?, call.array("index")?.unfiltered()?);
    let mismatch = || {
        index
            .shape_error(format!("an index of shape {:?} does not line up with {extents:?}", index.x.shape()))
    };
    if index.x.rank() != extents.len() || extents.is_empty() {
        return Err(mismatch().with_help("give it the same rank, as `index[.., None]` does"));
    }
    let axis = call.get("axis").given().map_or(Ok(extents.len() - 1), |axis| axis.axis(extents.len()))?;
    let mut others = extents.clone();
    others[axis] = 1;
    let shape = broadcast_shapes(&others, &index.x.shape()).ok_or_else(mismatch)?;
    check_size(&shape)?;
    let mut source_shape = shape.clone();
    source_shape[axis] = extents[axis];
    Ok(x.with(
        x.x.broadcast(&source_shape).gather(axis, checked_index(index, extents[axis])?.broadcast(&shape)),
    ))
}
