//! Sorting and selection, by the standard library's stable sort.
//!
//! Where elements are only known to lie in intervals, the `j`th of them lies between the `j`th lower end and the `j`th
//! upper end. Its position is known only if no other interval meets its own.

use std::cmp::Ordering;

use gpu_fuse_core::DType;

use super::cell::Cell::{self, Between, Fault, Float, Int, Unknown};
use super::cell::spoiled;
use super::functions::on_floats;
use super::reductions::{Rows, along};
use super::{Answer, Call, Value, ensure, views};

/// The bit of a mask's number which says that it keeps a prefix. A sort keeps such a mask, and makes one of any other.
pub const PREFIX: u64 = 1 << 63;

/// The order of two cells that are exactly known.
fn compare(a: Cell, b: Cell) -> Ordering {
    match (a, b) {
        (Int(a), Int(b)) => a.cmp(&b),
        (Float(a), Float(b)) => a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan())),
        _ => unreachable!("both are exact, and of one kind"),
    }
}

fn ends(cell: Cell) -> [Cell; 2] {
    if let Between(low, high) = cell { [Float(low), Float(high)] } else { [cell; 2] }
}

/// Each element of the sorted row, and its position.
fn in_order(row: &[Cell], descending: bool) -> Vec<[Cell; 2]> {
    if let Some(spoiled) = spoiled(row) {
        return vec![[spoiled; 2]; row.len()];
    }
    let [first, last] = if descending { [1, 0] } else { [0, 1] }.map(|end| move |k: usize| ends(row[k])[end]);
    let directed = |a, b| if descending { compare(b, a) } else { compare(a, b) };
    let [by_first, by_last] = [first, last].map(|end| {
        let mut order: Vec<usize> = (0..row.len()).collect();
        order.sort_by(|&a, &b| directed(end(a), end(b)).then(a.cmp(&b)));
        order
    });
    let precedes = |a: usize, b: usize| directed(last(a), first(b)).then(a.cmp(&b)).is_lt();
    let element = |j: usize| {
        let own = by_first[j];
        let is_apart = (j == 0 || precedes(by_last[j - 1], own))
            && by_last[j] == own
            && by_first.get(j + 1).is_none_or(|&next| precedes(own, next));
        match (first(own), last(by_last[j])) {
            _ if is_apart => [row[own], Int(own as i128)],
            (Float(a), Float(b)) => [Cell::between(a.min(b), a.max(b)), Unknown],
            _ => unreachable!("integers are exact"),
        }
    };
    (0..row.len()).map(element).collect()
}

/// The first `k` elements of each row in order, or all of them, and their positions.
fn leading(call: &Call, k: Option<i128>, descending: bool) -> Answer<Vec<Value>> {
    let x = call.array("x")?;
    let axis = call.axis(x.shape.len())?.or(x.shape.len().checked_sub(1)).ok_or("no axis to sort")?;
    let (mut shape, len) = (x.shape.clone(), x.shape[axis]);
    shape[axis] = k.map_or(Ok(len), usize::try_from).map_err(|error| error.to_string())?;
    ensure(shape[axis] <= len, "`k` is out of range")?;
    let mut cells = vec![[Unknown; 2]; shape.iter().product()];
    for (from, to) in along(&x.shape, &[axis]).iter().zip(along(&shape, &[axis])) {
        let sorted = in_order(&Vec::from_iter(from.iter().map(|&k| x.cells[k])), descending);
        to.into_iter().zip(sorted).for_each(|(k, pair)| cells[k] = pair);
    }
    let [values, positions] = [0, 1].map(|part| cells.iter().map(|pair| pair[part]).collect());
    let filter = match x.filtered_axis() == Some(axis) {
        true => x.filter.filter(|_| k.is_none()).map(|filter| filter | PREFIX),
        false => x.filter,
    };
    let results = [x.like(shape.clone(), values), Value::new(DType::I64, shape, positions)];
    Ok(results.map(|result| Value { filter, ..result }).into())
}

pub fn sort(call: &Call) -> Answer<Value> {
    Ok(leading(call, None, call.flag("descending")?)?.swap_remove(usize::from(call.name == "argsort")))
}

pub fn topk(call: &Call) -> Answer<Vec<Value>> {
    let largest = call.option("largest").is_none() || call.flag("largest")?;
    leading(call, Some(call.item("k").one()?.integer()?), largest)
}

/// The point that lies `share` of the way from `a` to `b`.
fn between(a: Cell, b: Cell, share: f64, is_median: bool, dtype: DType) -> Cell {
    let op = |name, a, b| on_floats(name, dtype).unwrap()(&[a, b]);
    match (a.ball(), b.ball()) {
        _ if share == 0.0 => a,
        _ if matches!((a, b), (Float(a), Float(b)) if a == b) => a,
        (Some(_), Some(_)) if is_median && op("+", a, b).ball().is_some() => {
            op("*", op("+", a, b), Float(0.5))
        }
        (Some((a, a_radius)), Some((b, b_radius))) => {
            let format = crate::floats::Format::of(dtype);
            let error = a_radius.max(b_radius) + 4.0 * format.ulp(a.abs().max(b.abs()));
            Cell::near(a * (1.0 - share) + b * share, error, dtype)
        }
        _ if (1e-6..1.0 - 1e-6).contains(&share) => op("+", op("*", a, Float(0.5)), op("*", b, Float(0.5))),
        _ => Unknown,
    }
}

/// The least element with the share `q` of the weight at or below it. Any within a rounding of that share may be.
fn by_weight(row: &[Cell], weights: &[Cell], q: f64) -> Cell {
    let Some(weights) = weights.iter().map(|weight| weight.ends()).collect::<Option<Vec<_>>>() else {
        return spoiled(weights).unwrap_or(if matches!(row[0], Int(_)) { Fault } else { Float(f64::NAN) });
    };
    let (total, doubt) =
        weights.iter().fold((0.0, 0.0), |sums, w| (sums.0 + w.0 / 1e9, sums.1 + (w.1 - w.0) / 1e9));
    if weights.iter().any(|weight| weight.0 < 0.0 || weight.1.is_infinite())
        || weights.iter().all(|w| w.0 == 0.0)
    {
        return if doubt > 0.0 { Unknown } else { Fault };
    }
    let sorted = in_order(row, false);
    let is_whole =
        weights.iter().all(|weight| weight.0 == weight.1 && weight.0 % 1.0 == 0.0 && weight.0 < 1e6);
    let Some(weights) = sorted
        .iter()
        .map(|pair| if let Int(k) = pair[1] { Some(weights[k as usize].0) } else { None })
        .collect::<Option<Vec<_>>>()
    else {
        return spoiled(row).unwrap_or(Unknown);
    };
    if row.iter().any(|cell| cell.is_nan()) {
        return Float(f64::NAN);
    }
    let (unit, slack) = if is_whole { (1.0, 0.0) } else { (1e9, 2.0 * doubt / total + 1e-9) };
    let total: f64 = weights.iter().map(|weight| weight / unit).sum();
    let [least, most] = [q - slack, q + slack].map(|share| {
        let mut sum = 0.0;
        let reaches = |weight: &f64| {
            sum += weight / unit;
            sum > 0.0 && sum / total >= share
        };
        sorted[weights.iter().position(reaches).unwrap_or(row.len() - 1)][0]
    });
    if total < 1e-290 { Unknown } else { least.or(most) }
}

pub fn quantile(call: &Call) -> Answer<Value> {
    let (x, is_median) = (call.array("x")?, call.name == "median");
    let (rows, axes) = (Rows::of_reduction(call, &x)?, call.axes("axis", x.shape.len())?);
    let (axes, is_cut) = (
        axes.unwrap_or((0..x.shape.len()).collect()),
        call.option("segments").or(call.option("groups")).is_some(),
    );
    let q = call.option("q").cloned().unwrap_or(Value::scalar(0.5.into())).unfiltered()?;
    ensure(q.shape.len() < 2 && q.dtype != DType::Bool, "`q` is a number or a vector")?;
    let weights = call.option("weights").map(|weights| {
        let mut weights = weights.strong()?;
        ensure(!is_cut, "segments and groups have no weights")?;
        if let ([axis], [len]) = (&axes[..], &weights.shape[..]) {
            weights.shape = (0..x.shape.len()).map(|own| if own == *axis { *len } else { 1 }).collect();
            weights = weights.filter.map_or(weights.clone(), |mask| weights.filtered_along(*axis, mask));
        }
        ensure(weights.filter == x.filter || weights.shape.is_empty(), "weights under another mask")?;
        views::broadcast(&weights.map(DType::F64, |cell| cell.cast(DType::F64)), &x.shape)
    });
    let weights = weights.transpose()?;
    let x = if x.dtype.is_float() || weights.is_some() { x } else { x.cast(DType::F64) };
    let of_group = |group: &[usize], q: Cell| {
        let cells = |of: &Value| Vec::from_iter(group.iter().map(|&k| of.cells[k]));
        let (row, q) = match q.cast(DType::F64) {
            _ if rows.faulty => return Fault,
            Float(q) if (0.0..=1.0).contains(&q) => (cells(&x), q),
            Float(_) | Fault => return Fault,
            _ => return Unknown,
        };
        let unsigned = |cell: Cell| if let Float(value) = cell { Float(value + 0.0) } else { cell };
        match (&weights, spoiled(&row)) {
            (_, Some(Fault)) => Fault,
            (Some(weights), _) => unsigned(by_weight(&row, &cells(weights), q)),
            (_, Some(unknown)) => unknown,
            _ if row.is_empty() || row.iter().any(|cell| cell.is_nan()) => Float(f64::NAN),
            _ => {
                let (sorted, place) = (in_order(&row, false), (row.len() - 1) as f64 * q);
                let [a, b] = [place.floor(), place.ceil()].map(|place| unsigned(sorted[place as usize][0]));
                between(a, b, place.fract(), is_median, x.working())
            }
        }
    };
    let of_rows = |&q| rows.positions.iter().map(move |row| of_group(row, q));
    let cells = q.cells.iter().flat_map(of_rows).collect();
    let filter = Rows::under_mask(call, &x, x.like(rows.shape.clone(), Vec::new()))?.filter;
    let result = Value { filter, ..x.like([&q.shape[..], &rows.shape].concat(), cells) };
    // What is not known may be a bad weight or a bad `q`.
    call.oracle.tolerate_unknowns(&result);
    call.oracle.tolerate_faults(&result);
    Ok(result.total())
}

pub fn searchsorted(call: &Call) -> Answer<Value> {
    let (table, values) = (call.array("sorted")?.unfiltered()?, call.item("v").one()?);
    let (&len, rows) = table.shape.split_last().ok_or("no axis to search")?;
    ensure(
        rows.is_empty() || values.shape.split_last().is_some_and(|own| own.1 == rows),
        "a row for each row",
    )?;
    // A choice between the two gives both the dtype that they meet in.
    let none = Value { cells: vec![Int(0).cast(table.dtype)].into(), shape: Vec::new(), ..table.clone() };
    let met = call.oracle.choose(&Value::scalar(true.into()), values, &none)?;
    let right = call.flag("right")?;
    let count = |(k, &value): (usize, &Cell)| {
        let row = if rows.is_empty() { 0 } else { k / met.shape[rows.len()] };
        let row = Vec::from_iter(table.cells[row * len..][..len].iter().map(|cell| cell.cast(met.working())));
        let is_exact = |cell: &Cell| matches!(cell, Int(_) | Float(_));
        if !(row.iter().all(is_exact) && is_exact(&value) && row.is_sorted_by(|&a, &b| compare(a, b).is_le()))
        {
            return spoiled(&[value]).unwrap_or(Unknown);
        }
        let is_before =
            |&&item: &&Cell| compare(item, value).is_lt() || right && compare(item, value).is_eq();
        Int(row.iter().filter(is_before).count() as i128)
    };
    let cells = met.cells.iter().enumerate().map(count).collect();
    Ok(Value { filter: values.filter, ..Value::new(DType::I64, values.shape.clone(), cells) })
}
