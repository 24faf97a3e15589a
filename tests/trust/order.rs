//! Sorting and selection give right results by each of their forms, and need little memory.

use std::collections::BTreeSet;

use gpu_fuse::{Arch, Array, Program};
use gpu_fuse_core::ErrorKind;

use crate::backend::{Backend, Failure};
use crate::case::{Case, lines};
use crate::corpus::generate;
use crate::emulator::{self, Machine};
use crate::oracle::check_line;
use crate::tools::{check_each, device, on_gpu, skipped};

/// A line that starts with `*` runs in the emulator too. A GPU runs them all.
#[test]
fn results() {
    let lines: Vec<&str> = lines(include_str!("order.txt")).collect();
    check_each(&lines, |line| match line.strip_prefix("* ") {
        None if !on_gpu() => check_line(line, &[Backend::Fused, Backend::Unfused]),
        emulated => check_line(emulated.unwrap_or(line), &Backend::all(0)),
    });
}

fn run(program: &str, inputs: &[&Array]) -> Vec<Array> {
    let inputs: Vec<_> = inputs.iter().map(|&input| input.into()).collect();
    Program::parse(program).unwrap().call_on(device(), &inputs).unwrap()
}

/// The order is checked by what defines it, and the selections against that. It all stays on the device.
#[test]
fn long_rows_of_any_pattern() {
    let len = if on_gpu() { (1 << 25) + 77 } else { (1 << 18) + 77 };
    let patterns = [
        "r",
        "i as f32",
        "-i as f32",
        "r * 0.0",
        "(r > 1) as f32",
        "if i % 3 == 0 { NAN } else { r / (i % 5) as f32 }",
    ];
    for pattern in patterns {
        let x = &run(&format!("let (i, r) = (arange({len}), normal(7, [{len}])); {pattern}"), &[])[0];
        let sorted = run("(sort(x, descending = true), argsort(x, descending = true))", &[x]);
        let selected = run("let (v, i) = topk(x, 300); (v, i, median(x))", &[x]);
        let verdicts = run(
            "let same = |a, b| all(to_bits(a) == to_bits(b) || isnan(a) && isnan(b));
             let (is_moved, a, b) = (same(s, take(x, order)), s[..-1], s[1..]);
             let tied = a == b || isnan(a) && isnan(b);
             stack([is_moved, all(if tied { order[..-1] < order[1..] } else { a > b || isnan(a) }),
                    same(v, s[..300]), all(i == order[..300]),
                    if isnan(s[0]) { isnan(middle) } else { middle == s[size(s) / 2] }])",
            &[&sorted[0], x, &sorted[1], &selected[0], &selected[1], &selected[2]],
        );
        assert_eq!(verdicts[0].to_vec::<bool>().unwrap(), [true; 5], "{pattern}");
    }
}

#[test]
fn each_row_may_have_its_own_length() {
    let x = device().upload(&[3.0f32, 1.0, 9.0, 0.0, 5.0, 8.0, 2.0, 7.0]).unwrap();
    let results = run(
        "let rows = reshape(x, [2, 4])[.., ..array([2, 4])];
         let (_, best) = topk(rows, 2);
         (best, median(rows, axis = 1), sum(cumsum(sort(rows), axis = 1), axis = 1))",
        &[&x],
    );
    assert_eq!(results[0].to_vec::<i64>().unwrap(), [0, 1, 1, 3]);
    assert_eq!(results[1].to_vec::<f32>().unwrap(), [2.0, 6.0]);
    assert_eq!(results[2].to_vec::<f32>().unwrap(), [5.0, 45.0]);
}

#[test]
fn a_loop_may_sort_and_select() {
    for len in [100, 3000, 20_000, 200_000] {
        let line = format!(
            "let mut y = x; for i in 0..n {{ let (top, _) = topk(y, 3); y = sort(abs(y - median(y))) + flip(x) - top[2]; }} y \
             @ x=f32[{len}]:small n=3"
        );
        let backends = if on_gpu() || len == 100 { Backend::both(0) } else { vec![Backend::Fused] };
        check_line(&line, &backends).unwrap();
    }
}

#[test]
fn selections_pass_two_to_the_thirty_two() {
    if !on_gpu() {
        return skipped("selections among more than 2^32 elements, which need a GPU");
    }
    let len = (1i64 << 32) + 1001;
    let results = run(
        &format!("let x = arange({len}); let (_, i) = topk(-abs(x - {len} + 3), 3); (i, median(x))"),
        &[],
    );
    assert_eq!(results[0].to_vec::<i64>().unwrap(), [len - 3, len - 4, len - 2]);
    assert_eq!(results[1].to_vec::<f64>().unwrap(), [(len / 2) as f64]);
}

#[test]
fn a_gpu_without_clusters_draws_the_same_nucleus() {
    let line = "let p = softmax(x); let least = quantile(x, 0.1, weights = p, axis = -1, keepdims = true); \
                let total = cumsum(if x >= least { p } else { 0.0 }, axis = -1); total / total[.., -1..] @ x=f32[1,20000]";
    assert!(generate(line, Arch(90)).kernels[0].cluster > 1);
    if emulator::available() {
        let run = |arch| Backend::Emulated(Machine::new(Arch(arch), 0)).run(&Case::parse(line)).unwrap();
        assert!(run(90) == run(80));
    }
}

#[test]
fn little_scratch_is_needed() {
    for (line, bytes) in [
        ("sort(x) @ x=f32[67108864]", 10 << 26),
        ("topk(x, 1000) @ x=f32[67108864]", 4 << 20),
        ("median(x) @ x=f32[67108864]", 9 << 20),
        ("quantile(x, 0.3, axis = -1) @ x=f32[64,1048576]", 9 << 20),
        ("let d = p[.., None] - q; topk(sum(d * d, axis = -1), 10) @ p=f32[4096,3] q=f32[65536,3]", 32 << 20),
    ] {
        let needed = generate(line, Arch(90)).working_bytes();
        assert!(needed <= bytes, "{line} takes {needed} bytes");
    }
}

#[test]
fn values_of_k_and_q_share_kernels() {
    let count = |program: &str, values: &mut dyn Iterator<Item = String>| {
        let source = |value| generate(&format!("{program}={value}"), Arch(90)).kernels.remove(0).source;
        values.map(source).collect::<BTreeSet<_>>().len()
    };
    let kernels = count("topk(x, k) @ x=f32[4,128256] k", &mut (1..=100).map(|k| k.to_string()));
    assert!(kernels <= 14, "{kernels}");
    assert_eq!(
        count("quantile(x, q) @ x=f32[5000] q", &mut ["0.0", "0.5", "0.77"].map(String::from).into_iter()),
        1
    );
}

#[test]
fn bad_arguments_are_named() {
    for (line, kind, words) in [
        ("topk(x, k) @ x=f32[3,5] k=6", ErrorKind::Shape, "`k` is 6"),
        ("topk(x, -1) @ x=f32[5]", ErrorKind::Shape, "`k` is -1"),
        ("topk(filter(x, x > 9), 1) @ x=f32[5]", ErrorKind::Data, "`k` is more"),
        ("quantile(x, q) @ x=f32[5] q=50", ErrorKind::Data, "`q` must lie"),
        ("quantile(x, array([0.5, NAN])) @ x=f32[5]", ErrorKind::Data, "`q` must lie"),
        ("quantile(x, x) @ x=f32[2,2]", ErrorKind::Shape, "`q` is one value"),
        ("quantile(x, 0.5, weights = x * 0) @ x=f32[5]", ErrorKind::Data, "`weights` must be"),
        ("quantile(x, 0.5, weights = w) @ x=f32[5] w=f32[2,5]", ErrorKind::Shape, "weights do not fit"),
        ("quantile(x, 0.5, weights = w, axis = 0) @ x=f32[5,2] w=f32[4]", ErrorKind::Shape, "broadcast"),
        (
            "quantile(x, 0.5, weights = x, segments = array([0, 5])) @ x=f32[5]",
            ErrorKind::Type,
            "no `weights`",
        ),
        ("sort(sum(x)) @ x=f32[5]", ErrorKind::Shape, "no axes"),
        ("sort(arange(4000000001))", ErrorKind::Limit, "for sorting"),
        ("searchsorted(x, v) @ x=f32[2,5] v=f32[3,5]", ErrorKind::Shape, "a row for each"),
    ] {
        match Backend::Fused.run(&Case::parse(line)) {
            Err(Failure::Error(error)) if error.kind() == kind && error.to_string().contains(words) => {}
            other => panic!("{line} gave {:?}", other.map(drop)),
        }
    }
}
