//! Bad data spoils just the elements that depend on it, so an `if` that leaves those out raises no error.

use gpu_fuse_core::{DType, Scalar};

use crate::backend::Backend;
use crate::case::{Case, Input};
use crate::oracle::Expected;
use crate::oracle::cell::Cell;
use crate::tensor::{Strided, Tensor};
use crate::tools::check_each;

/// `q` has 6 rows of 40, and one element of its second row is a division by zero. `cuts` are 0, 2, 4 and 6.
const RESULTS: &[&str] = &[
    "sum(q, axis = 0)",
    "argmax(q, axis = 1)",
    "var(q, axis = 1)",
    "softmax(q as f32)",
    "q - max(q, axis = 0)",
    "cumsum(q)",
    "cummax(q, axis = 1, exclusive = true)",
    "cumsum(q, axis = 0, reverse = true)",
    "roll(transpose(q), 3)",
    "concatenate([x, flip(q)], axis = 1)",
    "take(q, cuts / 2, axis = 0)",
    "take_along_axis(x, q & 3)",
    "x < 43 || q > 0",
    "sum(abs(q[.., None, ..] - arange(12000)[None, .., None]), axis = 2)",
    "sum(q, segments = cuts)",
    "argmin(q, segments = cuts * 5, axis = 1)",
    "var(reshape(q, [-1]), segments = cuts * 39)",
    "reduce(q, 0, |a, b| a ^ b, segments = cuts)",
    "softmax(q as f32, segments = cuts)",
    "layer_norm(reshape(q, [-1]), segments = cuts * 39)",
    "cumsum(q, segments = cuts)",
    "cumsum(q, axis = 1, segments = cuts * 2 + 1, exclusive = true)",
    "cummax(q, axis = 1, segments = cuts * 2 + 2, exclusive = true, reverse = true)",
];

/// Here it is combining that goes wrong, in the first of three segments or rows.
const CLOSURE: &str = "0, |a, b| a + b + 0 / ((a != 1 || b != 2) as i64)";

fn check(result: &str) -> Result<(), String> {
    let line = |last: &str| {
        Case::parse(&format!(
            "let q = 100 / (x - 45); let cuts = arange(4) * 2; let r = {result}; {last} @ x=i64[6,40]:ramp"
        ))
    };
    let whole = Expected::of(&line("r"))?.results.remove(0);
    let is_spoiled = |k: usize| matches!(whole.cells[k], Cell::Fault);
    let spoiled: Vec<_> = (0..whole.cells.len()).filter(|&k| is_spoiled(k)).collect();
    assert!((1..whole.cells.len()).contains(&spoiled.len()), "{result} tests nothing");
    let run = |keeps: &dyn Fn(usize) -> bool| {
        let mut case = line("if keep { r } else { 0 }");
        let keep = Tensor::from_fn(DType::Bool, &whole.shape, |k| Scalar::Bool(keeps(k)));
        case.inputs.push(("keep".into(), Input::Array(Strided::dense(keep))));
        let expected = Expected::of(&case)?.strict();
        Backend::all(0).into_iter().try_for_each(|backend| expected.check(&case, backend))
    };
    run(&|k| !is_spoiled(k))?;
    [spoiled[0], spoiled[spoiled.len() - 1]].into_iter().try_for_each(|one| run(&|k| k == one))
}

#[test]
fn a_fault_reaches_the_elements_that_depend_on_it_and_no_others() {
    let combining = [
        format!("reduce(arange(6) + 1 + x[0, 0], {CLOSURE}, segments = cuts)"),
        format!("reduce(reshape(arange(6) + 1 + x[0, 0], [3, 2]), {CLOSURE}, axis = 1)"),
    ];
    let results: Vec<_> = RESULTS.iter().copied().chain(combining.iter().map(String::as_str)).collect();
    check_each(&results, |result| check(result).map_err(|what| format!("{result}\n{what}")));
}
