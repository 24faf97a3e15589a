//! `pad`, as a join of views along one axis after another, so that the planner can tell the interior from the border.

use super::{Argument, Call, Tensor};
use crate::error::counted;
use crate::limits::check_size;
use crate::term::{AxisMap, Expr};
use crate::{DType, Error, ErrorKind, Result};

/// Where the new elements come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Constant,
    Edge,
    Reflect,
    Wrap,
}

/// The values of the option `mode`.
pub(crate) const MODES: [(&str, Mode); 4] =
    [("constant", Mode::Constant), ("edge", Mode::Edge), ("reflect", Mode::Reflect), ("wrap", Mode::Wrap)];

pub(crate) fn pad<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let x = call.array("x")?.unfiltered()?;
    let (mode, mut shape) = (call.get("mode").word(&MODES).unwrap_or(Mode::Constant), x.x.shape());
    let every_axis = || Ok((0..shape.len()).collect());
    let axes = call.get("axis").given().map_or_else(every_axis, |axes| axes.axis_list(shape.len()))?;
    let fill = match call.get("value").given() {
        None => x.x.like(0),
        Some(value) if mode == Mode::Constant => value.single()?.storable_in(x.dtype)?.x.convert(x.x.dtype()),
        Some(value) => {
            return Err(Error::new(ErrorKind::Argument, "only the mode \"constant\" takes a `value`")
                .at(value.node)
                .with_help("leave out `value` or `mode`"));
        }
    };
    let mut padded = x.x;
    for (&axis, [before, after]) in axes.iter().zip(widths(&call.get("width"), axes.len())?) {
        let extent = shape[axis];
        if extent == 0 && mode != Mode::Constant && before + after > 0 {
            return Err(x
                .shape_error(format!("axis {axis} is empty, so it has no elements to pad with"))
                .with_help("only the mode \"constant\" can pad an empty axis"));
        }
        shape[axis] += before + after;
        check_size(&shape)?;
        let border = |start: i64, len: usize| border(padded, axis, mode, fill, start, len);
        padded = Expr::join(&[border(-(before as i64), before), padded, border(extent as i64, after)], axis);
    }
    Ok(x.with(padded))
}

/// The widths before and after each of `count` axes.
fn widths(width: &Argument<'_>, count: usize) -> Result<Vec<[usize; 2]>> {
    let forms = "write one width, `[before, after]`, or a pair for each axis, as in `[[1, 1], [2, 0]]`";
    let refuse = |message: String| Err(Error::new(ErrorKind::Shape, message).at(width.node).with_help(forms));
    let one = |width: &Argument<'_>| match width.integer()? {
        negative @ ..0 => Err(Error::new(ErrorKind::Shape, format!("a width cannot be {negative}"))
            .at(width.node)
            .with_help("drop elements with a slice, as in `x[1..-1]`")),
        _ => width.extent(),
    };
    let pair = |pair: &Argument<'_>| match &pair.items()[..] {
        items if items.iter().any(Argument::is_list) => refuse("these widths nest too deep".into()),
        [both] => Ok([one(both)?; 2]),
        [before, after] => Ok([one(before)?, one(after)?]),
        items => refuse(format!("an axis has two sides, but this gives {}", counted(items.len(), "width"))),
    };
    let items = width.items();
    if !items.iter().any(Argument::is_list) {
        return Ok(vec![pair(width)?; count]);
    }
    if !items.iter().all(Argument::is_list) {
        return refuse("these widths mix pairs with single numbers".into()).map(|pair| vec![pair]);
    }
    width.for_each_axis(count)?.iter().map(pair).collect()
}

/// The `len` slices from position `start` of `x`, were it continued along `axis`. They all lie on one side of it.
fn border<'t>(x: Expr<'t>, axis: usize, mode: Mode, fill: Expr<'t>, start: i64, len: usize) -> Expr<'t> {
    let mut shape = x.shape();
    let extent = std::mem::replace(&mut shape[axis], len) as i64;
    let (is_before, last) = (start < 0, extent - 1);
    let run = |offset: i64, step: i64| {
        let mut maps: Vec<_> = (0..shape.len()).map(AxisMap::along).collect();
        maps[axis] = AxisMap::strided(axis, offset, step);
        x.view(maps, &shape)
    };
    match mode {
        _ if mode == Mode::Constant || len == 0 => fill.broadcast(&shape),
        _ if mode == Mode::Edge || extent == 1 => run(if is_before { 0 } else { last }, 0),
        Mode::Reflect if len as i64 <= last => run(if is_before { -start } else { last - 1 }, -1),
        Mode::Wrap if len as i64 <= extent => run(start.rem_euclid(extent), 1),
        // The border is wider than the axis, so it passes over it more than once.
        _ => {
            let (terms, period) = (x.terms, if mode == Mode::Wrap { extent } else { 2 * last });
            let (first, period) = (terms.number(start.rem_euclid(period)), terms.number(period));
            let phase = (terms.iota(len, DType::I64) + first) % period;
            x.take(axis, if mode == Mode::Wrap { phase } else { phase.min(period - phase) })
        }
    }
}
