//! Reductions, row functions and scans: each cuts an array into rows, and treats one row at a time.

use gpu_fuse_core::DType;
use gpu_fuse_core::dtype::Kind;

use super::cell::Cell::{self, Fault, Float, Unknown};
use super::folds::{self, Exponentials, position_of_extreme};
use super::statistics::Arithmetic;
use super::{Answer, Call, Value, ensure};
use crate::floats::Format;
use crate::tensor::{dense_strides, offsets};

/// The flat positions of the elements of each row.
pub struct Rows {
    pub positions: Vec<Vec<usize>>,
    /// The shape of the result.
    pub shape: Vec<usize>,
    /// Whether the segment offsets or the keys are an error.
    pub faulty: bool,
}

/// One row for each position of the axes that are not in `axes`.
pub fn along(shape: &[usize], axes: &[usize]) -> Vec<Vec<usize>> {
    let strides = dense_strides(shape);
    let walk = |inside: bool| {
        let chosen = (0..shape.len()).filter(|axis| axes.contains(axis) == inside);
        let (shape, strides): (Vec<_>, Vec<_>) = chosen.map(|axis| (shape[axis], strides[axis])).unzip();
        offsets(&shape, &strides, 0)
    };
    let items = walk(true);
    walk(false).into_iter().map(|start| items.iter().map(|item| start + item).collect()).collect()
}

impl Rows {
    pub fn of_reduction(call: &Call, x: &Value) -> Answer<Rows> {
        let rank = x.shape.len();
        if let Some(keys) = call.option("groups") {
            return Rows::of_groups(call, x, keys);
        }
        let Some(segments) = call.option("segments") else {
            let (axes, keepdims) =
                (call.axes("axis", rank)?.unwrap_or((0..rank).collect()), call.flag("keepdims")?);

            let extent =
                |axis| if axes.contains(&axis) { keepdims.then_some(1) } else { Some(x.shape[axis]) };
            let shape = (0..rank).filter_map(extent).collect();
            return Ok(Rows { positions: along(&x.shape, &axes), shape, faulty: false });
        };
        ensure(rank > 0 && x.filter.or(segments.filter).is_none(), "segments cut an axis of known length")?;
        ensure(segments.shape.len() == 1 && !segments.cells.is_empty(), "offsets are a list")?;
        let (axis, cuts) = (call.axis(rank)?.unwrap_or(0), segments.integers()?);
        let faulty = !cuts.is_sorted() || cuts[0] < 0 || cuts[cuts.len() - 1] > x.shape[axis] as i128;
        let (lines, inner) = (along(&x.shape, &[axis]), x.shape[axis + 1..].iter().product::<usize>());
        let mut positions = Vec::new();
        for slab in lines.chunks(inner.max(1)) {
            for cut in cuts.windows(2) {
                let range = if faulty { 0..0 } else { cut[0] as usize..cut[1] as usize };
                positions.extend(slab.iter().map(|line| line[range.clone()].to_vec()));
            }
        }
        let mut shape = x.shape.clone();
        shape[axis] = cuts.len() - 1;
        ensure(!faulty || !positions.is_empty(), "bad offsets that nothing reads")?;
        Ok(Rows { positions, shape, faulty })
    }

    fn of_groups(call: &Call, x: &Value, keys: &Value) -> Answer<Rows> {
        ensure(!x.shape.is_empty() && keys.dtype.is_integer(), "integer keys group an axis")?;
        let (axis, count) = (call.axis(x.shape.len())?.unwrap_or(0), call.item("length").one()?.integer()?);
        super::grouping::check_each_slice(keys, x, axis)?;
        ensure(
            count > 0 || count == 0 && keys.cells.is_empty() && keys.filter.is_none(),
            "there are groups",
        )?;
        let mut shape = x.shape.clone();
        shape[axis] = count as usize;
        super::check_size(&shape)?;
        let (keys, inner) = (keys.integers()?, x.shape[axis + 1..].iter().product::<usize>());
        let faulty = keys.iter().any(|key| !(0..count).contains(key));
        let mut positions = vec![Vec::new(); shape.iter().product()];
        for (number, line) in along(&x.shape, &[axis]).iter().enumerate().filter(|_| !faulty) {
            for (&position, &key) in line.iter().zip(&keys) {
                positions[(number / inner * shape[axis] + key as usize) * inner + number % inner]
                    .push(position);
            }
        }
        ensure(!faulty || !positions.is_empty(), "bad keys that nothing reads")?;
        Ok(Rows { positions, shape, faulty })
    }

    /// `totals`, the result of a reduction of `x`, under the mask of `x` if that lies along an axis that is left.
    pub fn under_mask(call: &Call, x: &Value, totals: Value) -> Answer<Value> {
        let axes = call.axes("axis", x.shape.len())?.filter(|_| call.option("groups").is_none());
        let (Some(axes), Some(axis), Some(mask)) = (axes, x.filtered_axis(), x.filter) else {
            return Ok(totals);
        };
        let dropped = if call.flag("keepdims")? { 0 } else { axes.iter().filter(|&&own| own < axis).count() };
        Ok(if axes.contains(&axis) { totals } else { totals.filtered_along(axis - dropped, mask) })
    }

    /// The segments of `x`, for a result with its shape.
    fn of_segments(call: &Call, x: &Value) -> Answer<Rows> {
        Ok(Rows { shape: x.shape.clone(), ..Rows::of_reduction(call, x)? })
    }

    /// A cell for each element of a scan or row function: what `inside` has for those in a row, and `outside` for the rest.
    pub fn filled(&self, inside: &[Cell], outside: Cell) -> Vec<Cell> {
        let mut cells = vec![if self.faulty { Fault } else { outside }; inside.len()];
        self.positions.iter().flatten().for_each(|&position| cells[position] = inside[position]);
        cells
    }

    /// The rows of a scan, each in the order in which it runs.
    pub fn of_scan(call: &Call, x: &Value) -> Answer<Rows> {
        let plain = |positions, shape| Rows { positions, shape, faulty: false };
        let mut rows = match call.axis(x.shape.len())? {
            _ if call.option("segments").is_some() => Rows::of_segments(call, x)?,
            Some(axis) => plain(along(&x.shape, &[axis]), x.shape.clone()),
            None if x.filter.is_some() && x.shape.len() > 1 => {
                return Err("a filtered value is not flattened".into());
            }
            None => plain(vec![(0..x.cells.len()).collect()], vec![x.cells.len()]),
        };
        if call.flag("reverse")? {
            rows.positions.iter_mut().for_each(|row| row.reverse());
        }
        Ok(rows)
    }
}

fn gather(x: &Value, row: &[usize]) -> Vec<Cell> {
    row.iter().map(|&position| x.cells[position]).collect()
}

/// `x` in the dtype of its sums and products.
pub fn accumulated(x: &Value) -> Value {
    match x.dtype.kind() {
        Kind::Float => x.clone(),
        Kind::Unsigned => x.cast(DType::U64),
        Kind::Signed | Kind::Bool => x.cast(DType::I64),
    }
}

pub fn reduction(call: &Call) -> Answer<Value> {
    let (name, x) = (call.name, call.array("x")?);
    let x = match name {
        "sum" | "prod" => accumulated(&x),
        "mean" | "var" | "std" | "norm" if !x.dtype.is_float() => x.cast(DType::F64),
        "any" | "all" => x.cast(DType::Bool),
        "count_nonzero" => x.cast(DType::Bool).cast(DType::I64),
        "logsumexp" => x.floating(),
        _ => x,
    };
    let (rows, dtype) = (Rows::of_reduction(call, &x)?, x.working());
    let initial = call
        .option("initial")
        .map(|initial| super::elementwise::assign(&Value::new(dtype, Vec::new(), Vec::new()), initial))
        .transpose()?;
    let needs_elements = ["min", "max", "argmin", "argmax"].contains(&name) && initial.is_none();
    let is_grouped = call.option("groups").is_some();
    if needs_elements && x.filter.is_none() && call.option("segments").is_none() && !is_grouped {
        let axes = call.axes("axis", x.shape.len())?.unwrap_or((0..x.shape.len()).collect());
        ensure(axes.iter().all(|&axis| x.shape[axis] > 0), "an empty axis has no extreme")?;
    }
    let real = Arithmetic::new(if dtype.is_float() { dtype } else { DType::F64 });
    let ddof = call.option("ddof").map_or(Ok(0), Value::integer)?;
    let mut fold = folds::of(
        match name {
            "prod" => "*",
            "min" | "all" => "minimum",
            "max" | "any" => "maximum",
            _ => "+",
        },
        dtype,
    );
    let mut reduce = |row: &[Cell]| match name {
        _ if rows.faulty || (needs_elements && row.is_empty()) => Fault,
        "argmin" | "argmax" => position_of_extreme(row, name == "argmax"),
        "mean" => real.mean(row),
        "norm" => real.norm(row),
        "var" | "std" => real.variance(row, ddof, name == "std"),
        "logsumexp" => Exponentials::of(row, dtype).map_or_else(
            |cell| cell,
            |sum| Cell::near(sum.greatest + sum.rest, sum.error, dtype).loosened(1.0, dtype),
        ),
        _ => fold.over(row),
    };
    let axis = if is_grouped { call.axis(x.shape.len())?.unwrap_or(0) } else { 0 };
    let inner: usize = x.shape.iter().skip(axis + 1).product();
    let of_row = |row: &Vec<usize>| {
        let total = reduce(
            &[gather(&x, row), Vec::from_iter(initial.as_ref().map(|initial| initial.cells[0]))].concat(),
        );
        match total {
            // A group's positions are those of its slices along the axis.
            Cell::Int(at) if is_grouped && name.starts_with("arg") => {
                Cell::Int((row[at as usize] / inner % x.shape[axis]) as i128)
            }
            _ => total,
        }
    };
    let cells = rows.positions.iter().map(of_row).collect();
    if rows.positions.is_empty() && needs_elements {
        call.oracle.may_fault.set(true);
    }
    Rows::under_mask(
        call,
        &x,
        if name.starts_with("arg") {
            Value::new(DType::I64, rows.shape, cells)
        } else {
            x.like(rows.shape, cells).total()
        },
    )
}

fn softmax(row: &[Cell], logarithm: bool, dtype: DType) -> Vec<Cell> {
    let format = Format::of(dtype);
    let sum = match Exponentials::of(row, dtype) {
        Ok(sum) => sum,
        Err(Float(_)) => return vec![Float(f64::NAN); row.len()],
        Err(cell) => return vec![cell; row.len()],
    };
    let one = |cell: &Cell| {
        let Some((value, radius)) = cell.ball() else {
            return Float(if logarithm { f64::NEG_INFINITY } else { 0.0 });
        };
        let log = value - sum.greatest - sum.rest;
        let error = sum.error + radius + (4.0 + 2.0 * log.abs()) * format.epsilon();
        match logarithm {
            true if log < -format.greatest() / 2.0 => Unknown,
            true => Cell::near(log, error, dtype),
            false if log < -1000.0 => Cell::near(0.0, 0.0, dtype),
            false => Cell::near(log.exp(), log.exp() * error.exp_m1() + 4.0 * format.ulp(0.0), dtype),
        }
    };
    row.iter().map(one).collect()
}

pub fn row_function(call: &Call) -> Answer<Value> {
    let x = call.array("x")?.floating();
    let (dtype, rank) = (x.working(), x.shape.len());
    ensure(rank > 0, "a row function needs an axis")?;
    let eps = call.option("eps").map_or(Float(1e-5), |eps| eps.cells[0]).cast(dtype);
    let real = Arithmetic::new(dtype);
    let mut cells = x.cells.to_vec();
    let rows = if call.option("segments").or(call.option("groups")).is_some() {
        Rows::of_segments(call, &x)?
    } else {
        let positions = along(&x.shape, &call.axes("axis", rank)?.unwrap_or(vec![rank - 1]));
        Rows { positions, shape: x.shape.clone(), faulty: false }
    };
    for positions in rows.positions.iter().filter(|positions| !positions.is_empty()) {
        let row = gather(&x, positions);
        let results: Vec<Cell> = match call.name {
            "rms_norm" | "layer_norm" => real.normalised(&row, eps, call.name == "layer_norm"),
            name => softmax(&row, name == "log_softmax", dtype),
        };
        positions.iter().zip(results).for_each(|(&position, cell)| cells[position] = cell);
    }
    Ok(Value { cells: rows.filled(&cells, Float(0.0)).into(), ..x })
}

pub fn running(call: &Call) -> Answer<Value> {
    let x = call.array("x")?;
    let (x, name) = match call.name {
        "cumsum" => (accumulated(&x), "+"),
        "cumprod" => (accumulated(&x), "*"),
        "cummin" => (x, "minimum"),
        _ => (x, "maximum"),
    };
    let (rows, exclusive) = (Rows::of_scan(call, &x)?, call.flag("exclusive")?);
    let (mut fold, mut cells) = (folds::of(name, x.working()), x.cells.to_vec());
    for row in &rows.positions {
        fold.clear();
        for &position in row {
            if !exclusive {
                fold.push(x.cells[position]);
            }
            cells[position] = fold.total();
            if exclusive {
                fold.push(x.cells[position]);
            }
        }
    }
    fold.clear();
    Ok(Value { cells: rows.filled(&cells, fold.total()).into(), shape: rows.shape, ..x }.total())
}
