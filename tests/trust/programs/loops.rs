//! Statements that are a `for` loop round other statements.

use super::author::{Author, Named};
use super::steps;

/// A loop whose variable starts as `x`, and in half of them a second, scalar one.
pub fn repeat(author: &mut Author, x: &Named) -> Option<String> {
    let state = Named { name: "state".into(), value: x.value.strong().ok()? };
    author.bind(&state);
    let mut body = update(author, &state, x)?;
    if author.one_in(2) {
        body += &update(author, &state, x)?;
    }
    if author.one_in(6) {
        body = format!("for _ in 0..pass % 3 {{ {body} }}");
    }
    let axis = author.rng.usize(..state.value.shape.len().max(1));
    let test = match author.rng.usize(..8) {
        0 => "state > 2".into(),
        1 => format!("max(state, axis = {axis}, keepdims = true) < 1"),
        2 => "all(state > 0) || pass == 3".into(),
        3 => "9 / (state as i32) != 3".into(),
        _ => String::new(),
    };
    if !test.is_empty() {
        let stop = format!("if {test} {{ break; }}");
        body = if author.one_in(2) { stop + &body } else { body + &stop };
    }
    // Bounds that are no literals keep a short loop from being written out.
    let bounds = author.pick(&["0..3", "0..1 + 1", "1..2 + 2", "-1..2 + 2", "2..1 + 1", "0..11"]);
    Some(match author.one_in(2) {
        true => format!("{{ let mut state = {x}; for pass in {bounds} {{ {body} }} state }}"),
        false => format!(
            "pair {{ let (mut state, mut count) = ({x}, 0); for pass in {bounds} {{ count += pass; {body} }} (state, count) }}"
        ),
    })
}

/// An assignment that keeps the dtype of `state`, which began as `first`. The oracle refuses those that change its shape.
fn update(author: &mut Author, state: &Named, first: &Named) -> Option<String> {
    let (rank, dtype) = (state.value.shape.len(), state.value.dtype);
    let axis = author.rng.usize(..rank.max(1));
    if rank > 0 && author.one_in(3) {
        return Some(part(author, state, axis));
    }
    let other = match author.rng.usize(..13) {
        0..3 => neighbours(author, rank)?,
        3 | 4 => format!("{}(state, axis = {axis}, keepdims = true)", author.pick(&["sum", "max", "argmin"])),
        5 => author.pick(&["pass", "sum(state)", "roll(state, 1)"]).into(),
        6 | 7 => {
            let (scan, reverse) = (author.pick(&["cumsum", "cummax"]), author.one_in(3));
            format!("{scan}(state, axis = {axis}, reverse = {reverse})")
        }
        8 => format!("take({first}, {}, axis = 0) * 2", author.pick(&["pass", "pass - 1", "pass % 2"])),
        _ => author.pick(&steps::MIXED).1(author, state)
            .filter(|text| !text.ends_with(';') && !text.starts_with("pair "))?,
    };
    let other = if author.one_in(5) { format!("max({other})") } else { other };
    Some(format!("state = (state {} ({other})) as {dtype};", author.pick(&["+", "-", "- 2 *"])))
}

/// An assignment to one slice of `state`, perhaps under an `if`.
fn part(author: &mut Author, state: &Named, axis: usize) -> String {
    let (extent, dtype) = (state.value.shape[axis].max(1), state.value.dtype);
    let mut slice = || format!("state[{}(pass + {}) % {extent}]", ".., ".repeat(axis), author.rng.usize(..3));
    let (target, source) = (slice(), slice());
    let value = author.pick(&[&source, &format!("flip({source})"), "max(state)", "pass"]).to_string();
    let statement = format!("{target} {} ({value}) as {dtype};", author.pick(&["=", "=", "+="]));
    match author.rng.usize(..6) {
        0 => format!("if pass % 2 == 0 {{ {statement} }}"),
        1 => format!("if pass < 2 {{ {statement} }} else {{ {source} = {target}; }}"),
        _ => statement,
    }
}

/// The sum of two shifted copies of `state`.
fn neighbours(author: &mut Author, rank: usize) -> Option<String> {
    let axes = Some(rank.min(author.pick(&[1, 2, 2, 2, 3]))).filter(|&axes| axes > 0)?;
    let (width, mode) = (author.pick(&[1, 1, 2]), author.pick(&["constant", "constant", "constant", "edge"]));
    let listed: Vec<_> = (rank - axes..rank).map(|axis| axis.to_string()).collect();
    let mut shifted = || {
        let range = |start: usize| {
            if start == 2 * width { format!("{start}..") } else { format!("{start}..-{}", 2 * width - start) }
        };
        let ranges: Vec<_> = (0..axes).map(|_| range(author.rng.usize(..=2 * width))).collect();
        format!(
            "pad(state, {width}, axis = [{}], mode = {mode:?})[..., {}]",
            listed.join(", "),
            ranges.join(", ")
        )
    };
    Some(format!("{} + {}", shifted(), shifted()))
}
