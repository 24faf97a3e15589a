//! Statements that pad, slide windows, stack, and use shapes and tables.

use super::author::{Author, Named};
use super::sketch::list;
use super::steps::REDUCTIONS;

/// Some axes of `x`, in any order.
fn some_axes(author: &mut Author, x: &Named) -> Option<Vec<usize>> {
    let mut axes: Vec<usize> = (0..x.value.shape.len()).collect();
    author.rng.shuffle(&mut axes);
    axes.truncate(author.pick(&[1, 1, 2, 2, 3]));
    (!axes.is_empty()).then_some(axes)
}

/// Whether the oracle is quick over `times` as many elements as `x` has.
fn has_room(x: &Named, times: usize) -> bool {
    x.value.volume().saturating_mul(times) <= 1 << 19
}

fn padded(author: &mut Author, x: &Named, axes: &[usize]) -> String {
    let mut pair = |axis: usize| {
        let extent = x.value.shape[axis];
        let widths = [0, 1, 1, 1, 2, 3, 4, extent.saturating_sub(1), extent, 2 * extent + 1];
        let widths = if has_room(x, 5usize.pow(axes.len() as u32)) { &widths[..] } else { &widths[..7] };
        format!("[{}, {}]", author.pick(widths), author.pick(widths))
    };
    let pairs: Vec<String> = axes.iter().map(|&axis| pair(axis)).collect();
    let width = match author.rng.usize(..3) {
        0 => author.scalar(1),
        1 => pairs[0].clone(),
        _ => format!("[{}]", pairs.join(", ")),
    };
    let mode = match author.pick(&["", "value", "constant", "edge", "reflect", "wrap"]) {
        "" => String::new(),
        "value" if author.one_in(4) => format!(", value = max({x})"),
        "value" => format!(", value = {}", author.number(x.value.dtype.is_float())),
        mode => format!(", mode = \"{mode}\""),
    };
    let is_default = axes.iter().copied().eq(0..x.value.shape.len());
    let axis = if is_default { String::new() } else { format!(", axis = [{}]", list(axes, ", ")) };
    format!("pad({x}, {width}{axis}{mode})")
}

pub fn pad(author: &mut Author, x: &Named) -> Option<String> {
    let axes = some_axes(author, x)?;
    Some(padded(author, x, &axes))
}

/// Windows as they are, pooled, or convolved with a table.
pub fn windows(author: &mut Author, x: &Named) -> Option<String> {
    let axes = some_axes(author, x)?;
    let source = if author.one_in(2) { padded(author, x, &axes) } else { x.name.clone() };
    let mut size = |&axis: &usize| author.pick(&[0, 1, 2, 2, 3, 3, 3, 4, 5, 9, 40, x.value.shape[axis]]);
    let sizes: Vec<usize> = axes.iter().map(&mut size).collect();
    let steps: Vec<usize> = sizes.iter().map(|&size| author.pick(&[1, 1, 2, 3, size.max(1)])).collect();
    let step = author.maybe(2, &format!(", step = [{}]", list(&steps, ", ")));
    let overlap = |(&size, &own): (&usize, &usize)| size.div_ceil(if step.is_empty() { 1 } else { own });
    let times = sizes.iter().zip(&steps).map(overlap).fold(1, usize::saturating_mul);
    if times > 3 && !has_room(x, times) {
        return None;
    }
    let axis = if author.one_in(5) { String::new() } else { format!(", axis = [{}]", list(&axes, ", ")) };
    let windows = format!("windows({source}, [{}]{axis}{step})", list(&sizes, ", "));
    let inside = list(-(axes.len() as i64)..0, ", ");
    Some(match author.rng.usize(..4) {
        0 => windows,
        1 => format!("sum({windows} * {}, axis = [{inside}])", table(author, &sizes)?),
        _ => format!("{}({windows}, axis = [{inside}])", author.pick(REDUCTIONS)),
    })
}

fn table(author: &mut Author, shape: &[usize]) -> Option<String> {
    fn rows(author: &mut Author, shape: &[usize], float: bool) -> String {
        match shape {
            [] if author.one_in(4) => author.number(float),
            [] if float => format!("{:?}", f64::from(author.rng.i8(..)) / 10.0),
            [] => author.rng.i8(..).to_string(),
            [len, rest @ ..] => format!("[{}]", list((0..*len).map(|_| rows(author, rest, float)), ", ")),
        }
    }
    let float = !author.one_in(3);
    (shape.iter().product::<usize>() <= 70).then(|| format!("array({})", rows(author, shape, float)))
}

pub fn stack(author: &mut Author, x: &Named) -> Option<String> {
    let (shape, rank) = (&x.value.shape, x.value.shape.len() as i64);
    Some(match author.rng.usize(..6) {
        0 => format!("{x} * {}", table(author, shape.last_chunk::<1>()?)?),
        1 => {
            let len = author.pick(&[1, 3, 16, 33, 70]);
            format!("take({}, {x} as i32 % {len})", table(author, &[len])?)
        }
        2 => format!("array([[{x}, -{x}], [{x} * 2, {}]])", author.array(x.value.dtype, shape)),
        _ => {
            let dtype = if author.one_in(4) { author.any_dtype() } else { x.value.dtype };
            let mut arrays = vec![x.name.clone(), author.array(dtype, shape).name, format!("flip({x})")];
            author.rng.shuffle(&mut arrays[..]);
            arrays.truncate(author.rng.usize(1..=3));
            format!("stack([{}], axis = {})", arrays.join(", "), author.rng.i64(-rank - 1..=rank))
        }
    })
}

pub fn shape(author: &mut Author, x: &Named) -> Option<String> {
    let rank = Some(x.value.shape.len()).filter(|&rank| rank > 0)?;
    let position = author.rng.i64(-(rank as i64)..rank as i64);
    Some(match author.rng.usize(..7) {
        0 => format!("{x} + shape({x})[{}]", author.scalar(position)),
        1 => format!("reshape({x}, shape({x})[..;-1])"),
        2 => format!("{x} - full(shape({x})[{position}..], 2)"),
        3 => format!("{{ let [{}n] = shape({x}); roll({x}, n / 2, axis = -1) }}", "_, ".repeat(rank - 1)),
        4 => format!("{x}[..., {}]", author.pick(&["0", "-1", "1..", "None", "..;2, None"])),
        5 => format!("{x}[{}, ..., {}]", author.pick(&["0", "None", "..-1"]), author.pick(&["-1", "..;-1"])),
        _ => format!("array(shape({x}))"),
    })
}
