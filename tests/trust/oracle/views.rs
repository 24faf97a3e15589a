//! Functions that move elements, by NumPy's rules. Each one makes a dense copy.

use gpu_fuse_core::DType;
use gpu_fuse_core::graph::Subscript;

use super::cell::Cell::{self, Int};
use super::elementwise::meet;
use super::{Answer, Call, Item, Value, ensure};
use crate::tensor::{dense_strides, offsets};

fn strided(x: &Value, shape: Vec<usize>, strides: &[isize], first: usize) -> Value {
    let cells: Vec<Cell> =
        offsets(&shape, strides, first).into_iter().map(|offset| x.cells[offset]).collect();
    Value { shape, cells: cells.into(), ..x.clone() }
}

pub fn common_shape(a: &[usize], b: &[usize]) -> Answer<Vec<usize>> {
    let rank = a.len().max(b.len());
    let extent =
        |shape: &[usize], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(1, |axis| shape[axis]);
    let common = |axis| match (extent(a, axis), extent(b, axis)) {
        (1, n) | (n, 1) => Ok(n),
        (m, n) => ensure(m == n, "the shapes do not broadcast").map(|()| n),
    };
    (0..rank).map(common).collect()
}

pub fn broadcast(x: &Value, shape: &[usize]) -> Answer<Value> {
    if x.shape == shape {
        return Ok(x.clone());
    }
    ensure(common_shape(&x.shape, shape)? == shape, "an array cannot shrink")?;
    super::check_size(shape)?;
    let own =
        dense_strides(&x.shape).into_iter().zip(&x.shape).map(|(stride, &n)| if n == 1 { 0 } else { stride });
    let strides: Vec<isize> = std::iter::repeat_n(0, shape.len() - x.shape.len()).chain(own).collect();
    Ok(strided(x, shape.to_vec(), &strides, 0))
}

/// The positions that Python's `start:end:step` chooses from `extent`.
pub fn chosen(bounds: &[&Item], extent: usize) -> Answer<Vec<usize>> {
    let bound = |position: usize| bounds[position].items().first().map(Value::integer).transpose();
    let counted = |bound: i128| if bound < 0 { bound + extent as i128 } else { bound };
    let (start, end, step) = (bound(0)?.map(counted), bound(1)?.map(counted), bound(2)?.unwrap_or(1));
    ensure(step != 0, "a step is not zero")?;
    let mut all: Vec<usize> = (0..extent).collect();
    if step < 0 {
        all.reverse();
    }
    let reached = |position: usize, bound: i128| (position as i128 - bound) * step.signum() >= 0;
    all.retain(|&at| {
        start.is_none_or(|start| reached(at, start)) && !end.is_some_and(|end| reached(at, end))
    });
    Ok(all.into_iter().step_by(step.unsigned_abs() as usize).collect())
}

/// `x` with `axis` replaced by `extents`. `source` gives the place along `axis` for a flat position of
/// the new axes, or else the cell that the result has there.
pub fn select(
    x: &Value,
    axis: usize,
    extents: &[usize],
    source: impl Fn(usize) -> Result<usize, Cell>,
) -> Answer<Value> {
    let shape = [&x.shape[..axis], extents, &x.shape[axis + 1..]].concat();
    super::check_size(&shape)?;
    let [outer, count, inner] =
        [&x.shape[..axis], extents, &x.shape[axis + 1..]].map(|part| part.iter().product());
    let mut cells = Vec::with_capacity(outer * count * inner);
    for (slab, position) in (0..outer).flat_map(|slab| (0..count).map(move |position| (slab, position))) {
        match source(position) {
            Ok(at) => cells.extend_from_slice(&x.cells[(slab * x.shape[axis] + at) * inner..][..inner]),
            Err(cell) => cells.extend(std::iter::repeat_n(cell, inner)),
        }
    }
    Ok(x.like(shape, cells))
}

/// An index, which may count from the end, as a place along an axis.
pub fn place(index: Cell, extent: usize) -> Result<usize, Cell> {
    match index {
        Int(index) if (-(extent as i128)..extent as i128).contains(&index) => {
            Ok(index.rem_euclid(extent as i128) as usize)
        }
        Int(_) => Err(Cell::Fault),
        other => Err(other),
    }
}

pub fn slice_of_list(items: &[Value], subscript: Subscript, bounds: &[&Item]) -> Answer<Item> {
    Ok(if subscript == Subscript::At {
        Item::One(
            items[place(Int(bounds[0].one()?.integer()?), items.len()).or(Err("out of range"))?].clone(),
        )
    } else {
        Item::List(chosen(bounds, items.len())?.into_iter().map(|at| items[at].clone()).collect())
    })
}

pub fn view(call: &Call) -> Answer<Value> {
    let x = call.array("x")?;
    let x = if call.name == "transpose" { x } else { x.unfiltered()? };
    let (rank, len) = (x.shape.len(), x.cells.len());
    // The axis that `roll` and `take` work along: with none, that of the flattened array.
    let along = || {
        Answer::Ok(
            call.axis(rank)?.map_or((Value { shape: vec![len], ..x.clone() }, 0), |axis| (x.clone(), axis)),
        )
    };
    match call.name {
        "broadcast_to" => broadcast(&x, &call.shape()?),
        "transpose" => {
            let (order, strides) =
                (call.axes("axes", rank)?.unwrap_or((0..rank).rev().collect()), dense_strides(&x.shape));
            ensure(order.len() == rank, "every axis is named")?;
            let (shape, strides): (Vec<_>, Vec<_>) =
                order.iter().map(|&axis| (x.shape[axis], strides[axis])).unzip();
            let (moved, axis) = (
                strided(&x, shape, &strides, 0),
                order.iter().position(|&axis| Some(axis) == x.filtered_axis()),
            );
            Ok(axis.zip(x.filter).map_or(moved.clone(), |(axis, mask)| moved.filtered_along(axis, mask)))
        }
        "reshape" => {
            let asked = call.item("shape").items().iter().map(Value::integer).collect::<Answer<Vec<_>>>()?;
            let known = asked.iter().filter(|&&extent| extent != -1).product::<i128>() as usize;
            let extent =
                |&extent: &i128| if extent == -1 { len.checked_div(known) } else { extent.try_into().ok() };
            let shape: Vec<usize> =
                asked.iter().map(extent).collect::<Option<_>>().ok_or("an extent is bad")?;
            ensure(shape.iter().product::<usize>() == len, "a reshape keeps the count")?;
            Ok(Value { shape, ..x })
        }
        "flip" => {
            call.axes("axis", rank)?.unwrap_or((0..rank).collect()).into_iter().try_fold(x, |x, axis| {
                select(&x, axis, &[x.shape[axis]], |position| Ok(x.shape[axis] - 1 - position))
            })
        }
        "roll" => {
            let ((source, axis), shift) = (along()?, call.item("shift").one()?.integer()?);
            let extent = source.shape[axis];
            let rolled = select(&source, axis, &[extent], |at| {
                Ok((at as i128 - shift).rem_euclid(extent as i128) as usize)
            })?;
            Ok(Value { shape: x.shape, ..rolled })
        }
        _ => {
            let index = call.array("index")?;
            ensure(index.dtype.is_integer(), "an index is an integer")?;
            call.oracle.tolerate_unknowns(&index);
            if len == 0 {
                // There may be no element for a bad index to spoil.
                call.oracle.may_fault.set(true);
            }
            if call.name == "take_along_axis" {
                return take_along_axis(&x, &index.unfiltered()?, call.axis(rank)?);
            }
            let (source, axis) = along()?;
            ensure(index.filter.is_none() || source.shape.len() == 1, "a filtered index takes from a list")?;
            let taken = select(&source, axis, &index.shape, |at| place(index.cells[at], source.shape[axis]))?;
            Ok(Value { filter: index.filter, ..taken })
        }
    }
}

fn take_along_axis(x: &Value, index: &Value, axis: Option<usize>) -> Answer<Value> {
    ensure(!x.shape.is_empty() && x.shape.len() == index.shape.len(), "the ranks agree")?;
    let axis = axis.unwrap_or(x.shape.len() - 1);
    let starts = Value::new(x.dtype, x.shape.clone(), (0..x.cells.len() as i128).map(Int).collect());
    let starts = select(&starts, axis, &[1], |_| if x.shape[axis] > 0 { Ok(0) } else { Err(Cell::Fault) })?;
    let (shape, stride) =
        (common_shape(&starts.shape, &index.shape)?, dense_strides(&x.shape)[axis] as usize);
    let (starts, index) = (broadcast(&starts, &shape)?, broadcast(index, &shape)?);
    let take = |(&start, &index): (&Cell, &Cell)| match (start, place(index, x.shape[axis])) {
        (Int(start), Ok(at)) => x.cells[start as usize + at * stride],
        (Int(_), Err(cell)) => cell,
        _ => Cell::Fault,
    };
    Ok(x.like(shape, starts.cells.iter().zip(index.cells.iter()).map(take).collect()))
}

pub fn concatenate(call: &Call) -> Answer<Value> {
    let arrays = call.item("arrays").items();
    let rank = arrays.first().map_or(0, |first| first.shape.len());
    ensure(rank > 0, "only arrays with axes are joined")?;
    joined(arrays, call.axis(rank)?.unwrap_or(0))
}

/// `axis` gives the place of the new axis in a result of some rank.
pub fn stack(arrays: &[Value], axis: impl Fn(usize) -> Answer<Option<usize>>) -> Answer<Value> {
    let shape = &arrays.first().ok_or("there is an item")?.shape;
    ensure(arrays.iter().all(|array| array.shape == *shape), "the shapes agree")?;
    let axis = axis(shape.len() + 1)?.unwrap_or(0);
    // Floats that are all scalars keep their precision.
    let precise = arrays.iter().all(|array| array.weak) && arrays.iter().any(|array| array.dtype.is_float());
    let with_axis = |array: &Value| {
        let mut array = if precise {
            Value { dtype: DType::F32, precise, ..array.cast(DType::F64) }
        } else {
            array.clone()
        };
        array.shape.insert(axis, 1);
        array
    };
    joined(&arrays.iter().map(with_axis).collect::<Vec<_>>(), axis)
}

pub fn array(items: &Item) -> Answer<Value> {
    /// The extents of the lists, and their values in order.
    fn flattened(item: &Item) -> Answer<(Vec<usize>, Vec<Value>)> {
        let Item::Lists(rows) = item else {
            let extents = if let Item::List(values) = item { vec![values.len()] } else { Vec::new() };
            return Ok((extents, item.items().to_vec()));
        };
        let (extents, values): (Vec<_>, Vec<_>) = rows.iter().map(flattened).collect::<Answer<_>>()?;
        ensure(extents.iter().all(|own| *own == extents[0]), "the rows are alike")?;
        Ok(([&[rows.len()], &extents[0][..]].concat(), values.concat()))
    }
    let (extents, values) = flattened(items)?;
    ensure(
        values.iter().all(|x| !x.truncated) || values.iter().all(|x| !x.dtype.is_float()),
        "no quotient is cut",
    )?;
    let flat = stack(&values, |_| Ok(None))?;
    Ok(Value { shape: [&extents, &flat.shape[1..]].concat(), ..flat })
}

fn joined(arrays: &[Value], axis: usize) -> Answer<Value> {
    let mut shape = arrays[0].shape.clone();
    let others =
        |shape: &[usize]| (shape.get(..axis).map(<[_]>::to_vec), shape.get(axis + 1..).map(<[_]>::to_vec));
    ensure(arrays.iter().all(|array| others(&array.shape) == others(&shape)), "the other extents agree")?;
    let arrays = meet(&arrays.iter().collect::<Vec<_>>())?;
    let arrays = arrays.into_iter().map(Value::unfiltered).collect::<Answer<Vec<_>>>()?;
    shape[axis] = arrays.iter().map(|array| array.shape[axis]).sum();
    let mut cells = Vec::new();
    for slab in 0..shape[..axis].iter().product() {
        for array in &arrays {
            let len: usize = array.shape[axis..].iter().product();
            cells.extend_from_slice(&array.cells[slab * len..][..len]);
        }
    }
    Ok(arrays[0].like(shape, cells))
}
