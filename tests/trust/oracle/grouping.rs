//! Filters and histograms.

use std::collections::BTreeMap;

use gpu_fuse_core::DType;

use super::cell::Cell::{self, Fault, Int, Unknown};
use super::cell::{over_samples, spoiled};
use super::elementwise::line_up;
use super::order::PREFIX;
use super::reductions::accumulated;
use super::{Answer, Call, Value, ensure, folds};
use crate::case::hash;
use crate::floats::Format;

pub fn filter(call: &Call) -> Answer<Value> {
    let mask = call.item("mask").one()?;
    let values = if call.name == "filter" {
        ensure(mask.dtype == DType::Bool, "a mask is bool")?;
        call.array("values")?
    } else {
        Value {
            dtype: DType::I64,
            weak: false,
            precise: false,
            cells: (0..mask.cells.len() as i128).map(Int).collect::<Vec<_>>().into(),
            ..mask.clone()
        }
    };
    if let Some(axis) = call.axis(values.shape.len())? {
        check_each_slice(mask, &values, axis)?;
        let kept: Vec<usize> =
            (0..).zip(mask.integers()?).filter(|own| own.1 != 0).map(|own| own.0).collect();
        let slices = super::views::select(&values, axis, &[kept.len()], |position| Ok(kept[position]))?;
        return Ok(slices.filtered_along(axis, hash(std::rc::Rc::as_ptr(&mask.cells)) & !PREFIX));
    }
    let lined = line_up(&[values, mask.cast(DType::Bool)])?;
    let kept = lined[0].cells.iter().zip(lined[1].integers()?).filter(|(_, keep)| *keep != 0);
    let cells: Vec<Cell> = kept.map(|(&cell, _)| cell).collect();
    let filter =
        hash((call.name, std::rc::Rc::as_ptr(&mask.cells), &lined[0].shape, lined[0].filter)) & !PREFIX;
    Ok(lined[0].like(vec![cells.len()], cells).filtered_along(0, filter))
}

/// Checks that `own` has one value for each slice of `axis` of `x`.
pub fn check_each_slice(own: &Value, x: &Value, axis: usize) -> Answer<()> {
    let expected = own.filter.and_then(|mask| x.clone().filtered_along(axis, mask).filter);
    ensure(own.shape == [x.shape[axis]] && x.filter == expected, "one value for each slice")
}

/// The bin of each element by NumPy's rule, or -1: its edges are computed in `f64`, and rounded to the data's type.
fn histogram_bins(call: &Call, count: usize) -> Answer<Value> {
    let x = call.array("x")?;
    let x = if x.dtype.is_float() { x } else { x.cast(DType::F64) };
    let bound = |name| match call.item(name).one()?.cast(DType::F64).cells[..] {
        [Cell::Float(bound)] if bound.is_finite() => Ok(bound),
        _ => Answer::Err("a bound is one finite number".into()),
    };
    let (low, high) = (bound("min")?, bound("max")?);
    let (low, high) = if low == high { (low - 0.5, high + 0.5) } else { (low, high) };
    let edge = |k: usize| if k == count { high } else { k as f64 * ((high - low) / count as f64) + low };
    let edges: Vec<f64> = (0..=count).map(|k| Format::of(x.working()).round(edge(k))).collect();
    ensure(count > 0 && edges.is_sorted_by(|a, b| a < b), "the edges ascend")?;
    let bin = |x: &[f64]| match x[0] {
        x if x > edges[count] => Int(count as i128),
        x => Int(edges[..count].partition_point(|&edge| edge <= x) as i128 - 1),
    };
    Ok(x.map(DType::I64, |cell| over_samples(&[cell], &bin)))
}

pub fn binned(call: &Call) -> Answer<Value> {
    let histogram = call.name == "histogram";
    let count = call.item(if histogram { "bins" } else { "length" }).one()?.integer()?;
    ensure(count > 0, "there are bins")?;
    super::check_size(&[count as usize])?;
    let bins = if histogram { histogram_bins(call, count as usize)? } else { call.array("index")? };
    ensure(bins.dtype.is_integer(), "an index is an integer")?;
    let weights = accumulated(&call.option("weights").unwrap_or(&Value::scalar(1.into())).strong()?);
    ensure(weights.filter.is_none() || bins.filter.is_some(), "filtered weights are for filtered data")?;
    let lined = line_up(&[bins.clone(), weights])?;
    ensure(lined[0].shape == bins.shape, "the weights fit the data")?;

    let mut members: BTreeMap<i128, Vec<Cell>> = BTreeMap::new();
    let mut everywhere = spoiled(&bins.cells);
    for (bin, &weight) in bins.cells.iter().zip(lined[1].cells.iter()) {
        match *bin {
            Int(bin) if (0..count).contains(&bin) => members.entry(bin).or_default().push(weight),
            Int(_) if !histogram => everywhere = Some(Fault),
            _ => {}
        }
    }
    if !histogram && matches!(everywhere, Some(Unknown)) {
        call.oracle.may_fault.set(true);
    }
    let mut sum = folds::of("+", lined[1].working());
    let cells = (0..count)
        .map(|bin| everywhere.unwrap_or_else(|| sum.over(members.get(&bin).map_or(&[], Vec::as_slice))));
    Ok(lined[1].like(vec![count as usize], cells.collect()).total())
}
