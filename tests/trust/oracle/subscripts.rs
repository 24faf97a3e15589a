//! `x[…]` and `y[…] = v`, by NumPy's rules. Both first find the flat position of each chosen element.

use std::collections::BTreeMap;
use std::rc::Rc;

use gpu_fuse_core::graph::Subscript;
use gpu_fuse_core::{DType, Op};

use super::cell::Cell::{self, Fault, Int};
use super::elementwise::{assign, line_up, meet};
use super::order::PREFIX;
use super::views::{broadcast, chosen, place};
use super::{Answer, Item, Oracle, Value, check_size, ensure, folds};
use crate::case::hash;
use crate::tensor::dense_strides;

/// One axis of a selection: what each of its positions adds to the flat one, and the mask of its length if it has one.
type Axis = (Vec<usize>, Option<u64>);

/// The flat positions in `x` that the subscripts choose, with the cell of a bad index in the place of its positions.
fn positions(oracle: &Oracle, x: &Value, subscripts: &[Subscript], mut bounds: &[&Item]) -> Answer<Value> {
    let named = subscripts.iter().filter(|own| matches!(own, Subscript::At | Subscript::Range)).count();
    let spare = x.shape.len().checked_sub(named).ok_or("too many subscripts")?;
    let strides: Vec<usize> = dense_strides(&x.shape).into_iter().map(|stride| stride as usize).collect();
    let own_mask = |axis: usize| x.filter.filter(|_| x.filtered_axis() == Some(axis));
    let along =
        |axis: usize, places: Vec<usize>| places.into_iter().map(|place| place * strides[axis]).collect();
    let (mut axes, mut indices, mut axis, mut first) = (Vec::<Axis>::new(), Vec::new(), 0, 0);
    let implied = (!subscripts.contains(&Subscript::Ellipsis)).then_some(&Subscript::Ellipsis);
    for subscript in subscripts.iter().chain(implied) {
        match subscript {
            Subscript::NewAxis => axes.push((vec![0], None)),
            Subscript::Ellipsis => {
                axes.extend(
                    (axis..axis + spare).map(|own| (along(own, (0..x.shape[own]).collect()), own_mask(own))),
                );
                axis += spare;
            }
            Subscript::Range => {
                let range = bounds.split_off(..3).unwrap();
                let given = |bound: usize| range[bound].items().first();
                let on_device = (0..2).filter_map(given).any(|bound| !bound.weak);
                ensure(
                    own_mask(axis).is_none() || (0..3).all(|bound| given(bound).is_none()),
                    "a filtered axis stays whole",
                )?;
                ensure(
                    given(2).is_none_or(|step| step.weak && (!on_device || step.integer() > Ok(0))),
                    "a step",
                )?;
                let cells: Vec<_> =
                    (0..3).map(|bound| given(bound).map(|bound| Rc::as_ptr(&bound.cells))).collect();
                let mask = on_device.then(|| hash((cells, x.shape[axis])) | PREFIX).or(own_mask(axis));
                axes.push((along(axis, chosen(range, x.shape[axis])?), mask));
                axis += 1;
            }
            Subscript::At => {
                let (index, extent) = (bounds.split_off_first().unwrap().one()?, x.shape[axis]);
                ensure(index.dtype.is_integer() && own_mask(axis).is_none(), "an index")?;
                ensure(
                    extent > 0 || index.cells.is_empty() && index.filter.is_none(),
                    "an empty axis has no index",
                )?;
                let offset = |cell| {
                    place(cell, extent).map_or_else(|cell| cell, |at| Int((at * strides[axis]) as i128))
                };
                // As in NumPy, a bad index may be an error although the other subscripts choose nothing.
                oracle.tolerate_faults(indices.push_mut(index.map(DType::I64, offset)));
                ensure(!index.weak || !indices[indices.len() - 1].has_faults(), "out of range")?;
                (first, axis) = (axes.len(), axis + 1);
            }
        }
    }
    let at: Vec<usize> = (0..subscripts.len()).filter(|&k| subscripts[k] == Subscript::At).collect();
    let first = if at.windows(2).all(|pair| pair[1] == pair[0] + 1) { first } else { 0 };
    indices.push(Value::new(DType::I64, Vec::new(), vec![Int(0)]));
    let indices = line_up(&indices)?;
    let add = |a: Cell, b: Cell| match (a, b) {
        (Int(a), Int(b)) => Int(a + b),
        (Fault, _) | (_, Fault) => Fault,
        _ => Cell::Unknown,
    };
    let points =
        (0..indices[0].cells.len()).map(|k| indices.iter().map(|index| index.cells[k]).fold(Int(0), add));

    let mut shape: Vec<usize> = axes.iter().map(|axis| axis.0.len()).collect();
    let mut masks: Vec<_> = axes.iter().map(|axis| axis.1).collect();
    shape.splice(first..first, indices[0].shape.clone());
    masks.splice(
        first..first,
        (0..indices[0].shape.len())
            .map(|own| indices[0].filter.filter(|_| indices[0].filtered_axis() == Some(own))),
    );
    check_size(&shape)?;
    ensure(masks.iter().flatten().count() < 2, "one axis has a length that is not known")?;
    let mut lists: Vec<Vec<Cell>> =
        axes.iter().map(|axis| axis.0.iter().map(|&at| Int(at as i128)).collect()).collect();
    lists.insert(first, points.collect());
    let cells = lists.iter().fold(vec![Int(0)], |sums, list| {
        sums.iter().flat_map(|&sum| list.iter().map(move |&own| add(sum, own))).collect()
    });
    let mask = masks.iter().enumerate().find_map(|(axis, mask)| Some((axis, (*mask)?)));
    let value = Value::new(DType::I64, shape, cells);
    Ok(mask.map_or(value.clone(), |(axis, mask)| value.filtered_along(axis, mask)))
}

fn read(x: &Value, positions: &Value) -> Value {
    let cells = positions.cells.iter().map(|&at| if let Int(at) = at { x.cells[at as usize] } else { at });
    Value { filter: positions.filter, ..x.like(positions.shape.clone(), cells.collect()) }
}

impl Oracle {
    pub(super) fn slice(&self, subscripts: &[Subscript], operands: &[&Item]) -> Answer<Value> {
        let x = operands[0].one()?.strong()?;
        let positions = self.positions(&x, subscripts, &operands[1..])?;
        Ok(read(&x, &positions))
    }

    fn positions(&self, x: &Value, subscripts: &[Subscript], bounds: &[&Item]) -> Answer<Value> {
        let positions = positions(self, x, subscripts, bounds)?;
        self.tolerate_faults(&positions);
        self.tolerate_unknowns(&positions);
        Ok(positions)
    }

    /// `operands` has the array, the value, and those of the subscripts.
    pub(super) fn update(
        &self,
        subscripts: &[Subscript],
        op: Option<Op>,
        operands: &[&Item],
    ) -> Answer<Value> {
        let (target, value) = (operands[0].one()?.clone().unfiltered()?, operands[1].one()?);
        ensure(!target.weak, "an array is assigned")?;
        let positions = self.positions(&target, subscripts, &operands[2..])?;
        let old = read(&target, &positions);
        let has_arrays =
            operands[2..].iter().flat_map(|bound| bound.items()).any(|bound| !bound.shape.is_empty());
        let has_filtered =
            operands[2..].iter().flat_map(|bound| bound.items()).any(|bound| bound.filter.is_some());
        ensure(!has_arrays || has_filtered || old.filter.is_none(), "indices or a bound on the device")?;
        ensure(!has_arrays || op.is_none_or(|op| "+-*&|^".contains(op.row().name)), "equal indices combine")?;
        ensure(
            line_up(&[old.clone(), value.clone()])?[0].filter == old.filter,
            "the value has the slice's length",
        )?;
        let combined = |old: &Value, value: &Value| {
            let new = op.map_or(Ok(value.clone()), |op| self.elementwise(op.row().name, &[old, value]))?;
            assign(old, &Value { filter: None, ..new })
        };
        let mut new = combined(&old, value)?;
        self.tolerate_faults(&new);
        let Ok(places) = positions.integers() else {
            let spoiled = if positions.has_faults() { Fault } else { Cell::Unknown };
            return Ok(target.map(target.dtype, |_| spoiled));
        };
        if let Some(op) = op.filter(|_| has_arrays) {
            new = combined(&old, &totals(op, &meet(&[&old, value])?[1], &old, &places)?)?;
        }
        let mut cells = target.cells.to_vec();
        places.iter().zip(new.cells.iter()).for_each(|(&at, &cell)| cells[at as usize] = cell);
        Ok(target.like(target.shape.clone(), cells))
    }
}

/// For each element of `old`, the total of the elements of `value` that go to its place.
fn totals(op: Op, value: &Value, old: &Value, places: &[i128]) -> Answer<Value> {
    let value = broadcast(value, &old.shape)?;
    let mut members: BTreeMap<i128, Vec<Cell>> = BTreeMap::new();
    places.iter().zip(value.cells.iter()).for_each(|(&at, &cell)| members.entry(at).or_default().push(cell));
    let mut fold = folds::of(if op == Op::Sub { "+" } else { op.row().name }, value.working());
    // A lone value may be added as it is, or as a sum, in which -0 becomes +0.
    let total = |(at, cells): (i128, Vec<Cell>)| {
        (at, if let [only] = cells[..] { fold.over(&cells).or(only) } else { fold.over(&cells) })
    };
    let totals: BTreeMap<_, _> = members.into_iter().map(total).collect();
    Ok(Value {
        filter: old.filter,
        ..value.like(old.shape.clone(), places.iter().map(|at| totals[at]).collect())
    })
}
