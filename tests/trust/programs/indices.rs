//! Statements that read and write at indices, group by keys, and cut an axis to a length on the device.

use gpu_fuse_core::DType;

use super::author::{Author, Named};
use super::steps::{axis, fold_with, indices, reduce_with, row_function_with};

/// Subscripts for the first axes of `shape`.
fn subscripts(author: &mut Author, shape: &[usize]) -> Option<String> {
    let used = author.rng.choice(1..shape.len() + 1)?;
    let most = if author.one_in(3) { author.budget } else { 2 * shape[0] + 2 };
    let (count, mut subscripts) = (author.extent(most), Vec::new());
    for &extent in &shape[..used] {
        if author.one_in(10) {
            subscripts.push("None".into());
        }
        let position = author.rng.i64(-(extent as i64)..extent.max(1) as i64);
        subscripts.push(match author.rng.usize(..14) {
            0..3 => indices(author, &[count], "below", extent).name,
            3 => indices(author, &[count], "around", extent).name,
            4 => indices(author, &[2, 1], "below", extent).name,
            5 => indices(author, &[], "around", extent).name,
            6 => format!("{} + arange({})", author.scalar(position), count.min(extent)),
            7 => author.scalar(position),
            8 => device_range(author, extent),
            9 => author.pick(&["1..", "..-1", "..;2", "..;-1"]).into(),
            _ => "..".into(),
        });
    }
    Some(subscripts.join(", "))
}

fn device_range(author: &mut Author, extent: usize) -> String {
    let fill = author.pick(&["below", "below", "around"]);
    let [start, end] = [0; 2].map(|_| indices(author, &[], fill, extent + 2));
    match author.rng.usize(..8) {
        0 => format!("{start}.."),
        1 => format!("{start}..{end}"),
        2 => format!("..{end};2"),
        3 => format!("{start}..{start} + 3"),
        _ => format!("..{end}"),
    }
}

pub fn subscript(author: &mut Author, x: &Named) -> Option<String> {
    Some(format!("{x}[{}]", subscripts(author, &x.value.shape)?))
}

pub fn prefix(author: &mut Author, x: &Named) -> Option<String> {
    let (axis, _) = axis(author, x)?;
    Some(format!("{x}[{}{}]", ".., ".repeat(axis), device_range(author, x.value.shape[axis])))
}

pub fn update(author: &mut Author, x: &Named) -> Option<String> {
    let earlier =
        author.earlier(|target| target.name.starts_with('x') && target.value.shape == x.value.shape);
    let target = match earlier {
        Some(target) if !author.one_in(3) => target,
        _ => author.array(x.value.dtype, &x.value.shape),
    };
    let chosen = subscripts(author, &target.value.shape)?;
    let value = match author.rng.usize(..6) {
        0 => author.number(x.value.dtype.is_float()),
        1 => format!("{x}[{chosen}]"),
        2 => format!("flip({target})[{chosen}]"),
        _ => {
            let slice = author.evaluate(&format!("{target}[{chosen}]"))?;
            author.partner(&slice)
        }
    };
    let operator = author.pick(&["=", "=", "=", "+=", "+=", "-=", "*=", "^=", "/="]);
    author.is_assignable(&target).then(|| format!("{target}[{chosen}] {operator} {value};"))
}

pub fn groups(author: &mut Author, x: &Named) -> Option<String> {
    let (axis, option) = if author.one_in(2) { axis(author, x)? } else { (0, String::new()) };
    let len = *x.value.shape.get(axis)?;
    let most = if author.one_in(6) { author.budget } else { len + 2 };
    let count = author.extent(most);
    let options = format!(
        "{option}, groups = {}, length = {}",
        indices(author, &[len], "below", count),
        author.scalar(count)
    );
    match author.rng.usize(..10) {
        0 => fold_with(author, x, "reduce", &options),
        1 | 2 => Some(row_function_with(author, x, &options)),
        3 | 4 => Some(from_initial(author, x, &options)),
        5 | 6 => Some(format!("sum({x}{options})")),
        _ => reduce_with(author, x, &options),
    }
}

fn from_initial(author: &mut Author, x: &Named, options: &str) -> String {
    format!(
        "{}({x}{options}, initial = {})",
        author.pick(&["min", "max"]),
        author.number(x.value.dtype.is_float())
    )
}

pub fn initial(author: &mut Author, x: &Named) -> Option<String> {
    let (_, option) = axis(author, x)?;
    Some(from_initial(author, x, &option))
}

pub fn filter_slices(author: &mut Author, x: &Named) -> Option<String> {
    let (axis, option) = axis(author, x)?;
    Some(format!("filter({x}, {}{option})", author.array(DType::Bool, &[x.value.shape[axis]])))
}
