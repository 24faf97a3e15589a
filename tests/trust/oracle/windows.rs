//! `pad` and `windows`, by NumPy's rules, an element at a time.

use super::cell::Cell::Int;
use super::views::select;
use super::{Answer, Call, Item, Value, ensure};

fn counts(item: &Item) -> Answer<Vec<usize>> {
    // Any count this large is past every array that the oracle takes.
    let count =
        |value: &Value| usize::try_from(value.integer()?.min(1 << 40)).or(Err("a negative count".into()));
    item.items().iter().map(count).collect()
}

/// `items` broadcast to `len` of them.
fn repeated<T: Clone>(items: Vec<T>, len: usize) -> Answer<Vec<T>> {
    ensure(items.len() == len || items.len() == 1, "one item, or one for each")?;
    Ok(items.into_iter().cycle().take(len).collect())
}

/// The place that a walker reaches in `steps` steps from one end of an axis, starting outwards.
fn walk(mode: &str, extent: usize, steps: usize, from_start: bool) -> usize {
    let order: Vec<usize> = match mode {
        "edge" => vec![0],
        "wrap" => std::iter::once(0).chain((1..extent).rev()).collect(),
        _ => (0..extent).chain((1..extent - 1).rev()).collect(),
    };
    let inwards = order[steps % order.len()];
    if from_start { inwards } else { extent - 1 - inwards }
}

pub fn pad(call: &Call) -> Answer<Value> {
    let mut x = call.array("x")?.unfiltered()?;
    let mode = if let Item::Text(mode) = call.item("mode") { mode } else { "constant" };
    let axes = call.axes("axis", x.shape.len())?.unwrap_or((0..x.shape.len()).collect());
    let pairs = match call.item("width") {
        Item::Lists(pairs) if pairs.iter().all(|pair| matches!(pair, Item::List(_))) => pairs.clone(),
        width => vec![width.clone()],
    };
    let fill = match call.option("value") {
        None => Int(0),
        Some(value) => {
            ensure(mode == "constant" && value.shape.is_empty(), "one constant")?;
            super::elementwise::assign(&Value { shape: Vec::new(), ..x.clone() }, value)?;
            value.cells[0]
        }
    };
    let fill = fill.cast(x.working());
    for (&axis, pair) in axes.iter().zip(repeated(pairs, axes.len())?) {
        let (widths, extent) = (repeated(counts(&pair)?, 2)?, x.shape[axis]);
        let (start, end) = (widths[0], widths[0] + extent);
        ensure(extent > 0 || mode == "constant" || widths == [0, 0], "there are elements to repeat")?;
        super::check_size(&[end + widths[1]])?;
        let source = |at: usize| match at {
            _ if (start..end).contains(&at) => Ok(at - start),
            _ if mode == "constant" => Err(fill),
            _ if at < start => Ok(walk(mode, extent, start - at, true)),
            _ => Ok(walk(mode, extent, at + 1 - end, false)),
        };
        let sources: Vec<_> = (0..end + widths[1]).map(source).collect();
        x = select(&x, axis, &[sources.len()], |at| sources[at])?;
    }
    Ok(x)
}

pub fn windows(call: &Call) -> Answer<Value> {
    let mut x = call.array("x")?.unfiltered()?;
    let (rank, sizes) = (x.shape.len(), counts(call.item("size"))?);
    let axes = match call.axes("axis", rank)? {
        Some(axes) => axes,
        None => (rank.checked_sub(sizes.len()).ok_or("too many sizes")?..rank).collect(),
    };
    let steps = if let Item::Absent = call.item("step") { vec![1] } else { counts(call.item("step"))? };
    let (sizes, steps) = (repeated(sizes, axes.len())?, repeated(steps, axes.len())?);
    for ((axis, size), step) in axes.into_iter().zip(sizes).zip(steps) {
        ensure(step > 0 && size <= x.shape[axis], "a window fits, and moves on")?;
        let starts: Vec<usize> = (0..=x.shape[axis] - size).step_by(step).collect();
        // The array once for each place in the window, interleaved.
        let mut shape = [&x.shape[..], &[size]].concat();
        shape[axis] = starts.len();
        super::check_size(&shape)?;
        let layers = (0..size).map(|place| select(&x, axis, &[starts.len()], |at| Ok(starts[at] + place)));
        let layers = layers.collect::<Answer<Vec<_>>>()?;
        let cells = (0..shape.iter().product()).map(|at: usize| layers[at % size].cells[at / size]).collect();
        x = x.like(shape, cells);
    }
    Ok(x)
}
