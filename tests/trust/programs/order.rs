//! Statements that sort, select and search.

use gpu_fuse_core::DType;

use super::author::{Author, Named};
use super::sketch::list;

pub fn sort(author: &mut Author, x: &Named) -> Option<String> {
    let rank = x.value.shape.len();
    let axis = if author.one_in(2) { rank.checked_sub(1) } else { author.rng.choice(0..rank) }?;
    let (len, descending) = (x.value.shape[axis], author.maybe(2, ", descending = true"));
    let k = author.pick(&[0, 1, 2, 3, 8, 50, len / 3, len]).min(len);
    let top = format!("topk({x}, {k}, axis = {axis}{})", author.maybe(2, ", largest = false"));
    Some(match author.rng.usize(..6) {
        0 | 1 => format!("sort({x}, axis = {axis}{descending})"),
        2 => format!("argsort({x}, axis = {axis}{descending})"),
        3 => format!("{{ let (values, _) = {top}; values }}"),
        4 => format!("{{ let (_, positions) = {top}; positions }}"),
        _ => format!(
            "{{ let (values, positions) = {top}; if positions % 2 == 0 {{ values }} else {{ {x}{} }} }}",
            first(axis, k)
        ),
    })
}

/// The subscript for the first `k` slices along `axis`.
fn first(axis: usize, k: usize) -> String {
    format!("[{}..{k}]", ".., ".repeat(axis))
}

pub fn quantile(author: &mut Author, x: &Named) -> Option<String> {
    let axes: Vec<usize> = (0..x.value.shape.len()).filter(|_| author.rng.bool()).collect();
    let axis = if axes.is_empty() { String::new() } else { format!(", axis = [{}]", list(axes, ", ")) };
    let options = axis.clone() + &author.maybe(2, ", keepdims = true");
    let q = author.pick(&["0", "1", "0.25", "0.9", "array([0.5, 0.125])", "arange(9) as f64 / 8.0"]);
    Some(match author.rng.usize(..6) {
        0 => format!("median({x}{options})"),
        1 => format!("{x} - median({x}{axis}, keepdims = true)"),
        2 => format!(
            "quantile({x}, {q}{options}, weights = {})",
            author.filled(DType::U8, &x.value.shape, "unit")
        ),
        3 => {
            let (len, count) = (*x.value.shape.first()?, author.extent(40));
            let cuts = match author.one_in(2) {
                true => format!(
                    "segments = {}",
                    author.filled(DType::I32, &[count + 1], &format!("offsets={len}"))
                ),
                false => format!(
                    "groups = {}, length = {count}",
                    author.filled(DType::I32, &[len], &format!("below={count}"))
                ),
            };
            format!("quantile({x}, {q}, {cuts})")
        }
        _ => format!("quantile({x}, {q}{options})"),
    })
}

pub fn search(author: &mut Author, x: &Named) -> Option<String> {
    let len = author.extent(200);
    let table = author.array(x.value.dtype, &[len]);
    Some(format!("searchsorted(sort({table}), {x}{})", author.maybe(2, ", right = true")))
}
