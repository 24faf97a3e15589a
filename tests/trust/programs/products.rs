//! Statements that multiply matrices.

use super::author::{Author, Named};

/// `x` times another array, from either side, or as the queries of an attention.
pub fn matmul(author: &mut Author, x: &Named) -> Option<String> {
    let (&last, leading) = x.value.shape.split_last()?;
    let dtype = if author.one_in(6) { author.any_dtype() } else { x.value.dtype };
    let other = author.pick(&[0, 1, 2, 5, 8, 16, 24, 33, 64, 100, 136, 300]);
    let batch = &leading[..leading.len().saturating_sub(1)];
    let mut batch = batch[author.rng.usize(..=batch.len())..].to_vec();
    batch.iter_mut().filter(|_| author.one_in(4)).for_each(|extent| *extent = 1);
    let inner = *leading.last().unwrap_or(&last);
    if batch.iter().product::<usize>() * other * last.max(inner) > 8 * author.budget {
        return None;
    }
    let kind = author.rng.usize(..7);
    if kind == 6 {
        let [keys, values] = [(); 2].map(|()| author.array(dtype, &[&batch[..], &[other, last]].concat()));
        let length = format!("(arange(3) + {})[1]", author.rng.usize(..=other));
        let mut axes: Vec<usize> = (0..batch.len() + 2).collect();
        axes.swap(batch.len(), batch.len() + 1);
        let scores = format!("matmul({x}, transpose({keys}[..., ..n, ..], axes = {axes:?}))");
        let weights = author.pick(&["softmax", "relu"]);
        return Some(format!("{{ let n = {length}; matmul({weights}({scores}), {values}[..., ..n, ..]) }}"));
    }
    let mut array = |matrix: &[usize]| author.array(dtype, &[&batch, matrix].concat());
    Some(match kind {
        0 => format!("matmul({}, {x})", array(&[other, inner])),
        1 => format!("matmul({x}, {})", author.array(dtype, &[last])),
        2 => format!("matmul(softmax(matmul({x}, {})), {})", array(&[last, other]), array(&[other, last])),
        3 => format!("matmul(relu(matmul({x}, {})), {})", array(&[last, other]), array(&[other, last])),
        _ => format!("matmul({x}, {})", array(&[last, other])),
    })
}
