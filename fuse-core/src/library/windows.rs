//! `windows`: one view, in which a windowed axis of the source follows both the window's number and the place in it.

use super::{Call, Tensor};
use crate::error::counted;
use crate::limits::check_size;
use crate::term::AxisMap;
use crate::{Error, ErrorKind, Result};

/// The axes that a call of `windows` slides along: those named, or one of the last for each size.
pub(crate) fn axes(call: &Call<'_>, rank: usize) -> Result<Vec<usize>> {
    if let Some(axes) = call.get("axis").given() {
        return axes.axis_list(rank);
    }
    let count = call.get("size").items().len();
    let first = rank.checked_sub(count).ok_or_else(|| {
        let message = format!("a window of {} does not fit an array of rank {rank}", counted(count, "size"));
        Error::new(ErrorKind::Shape, message).with_help("give one size for each of the last axes")
    })?;
    Ok((first..rank).collect())
}

pub(crate) fn windows<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let x = call.array("x")?.unfiltered()?;
    let mut shape = x.x.shape();
    let axes = axes(call, shape.len())?;
    let sizes = call.get("size").for_each_axis(axes.len())?;
    let steps = call.get("step").for_each_axis(axes.len())?;
    let mut maps: Vec<_> = (0..shape.len()).map(AxisMap::along).collect();
    for ((axis, size), step) in axes.into_iter().zip(sizes).zip(steps) {
        let (extent, size) = (shape[axis], size.extent()?);
        let step = step.given().map_or(Ok(1), |step| step.integer())?;
        if step < 1 {
            return Err(Error::new(ErrorKind::Shape, format!("the step between windows cannot be {step}"))
                .with_help("use a step of 1 or more; `flip` reverses their order"));
        }
        let room = extent.checked_sub(size).ok_or_else(|| {
            x.shape_error(format!("a window of {size} is longer than axis {axis}, of extent {extent}"))
                .with_help("use a shorter window, or `pad` the array")
        })?;
        shape[axis] = (room as i64 / step) as usize + 1;
        // A step that is never taken may be large enough to overflow a position.
        maps[axis].steps = vec![(axis, if shape[axis] > 1 { step } else { 1 }), (shape.len(), 1)];
        shape.push(size);
    }
    check_size(&shape)?;
    Ok(x.with(x.x.view(maps, &shape)))
}
