//! The figures of `explain`, against counts made by hand.

use super::{Bytes, Explanation};
use crate::{Arch, ArraySpec, DType, InputSpec, Program};

const N: usize = 4096;
/// The size of an `f32[N, N]`.
const WHOLE: u64 = (N * N * 4) as u64;

/// Explains `text`. `w` is a row, `i` a column of indices, and any other input an `f32[N, N]`.
fn explain(text: &str) -> Explanation {
    let program = Program::parse(text).unwrap();
    let spec = |name: &String| match name.as_str() {
        "w" => ArraySpec::contiguous(DType::F32, &[N]),
        "i" => ArraySpec::contiguous(DType::I64, &[N, 1]),
        _ => ArraySpec::contiguous(DType::F32, &[N, N]),
    };
    let inputs: Vec<_> = program.inputs().iter().map(spec).map(InputSpec::Array).collect();
    program.explain(&inputs, Arch::default()).unwrap()
}

#[test]
fn traffic_counts_what_memory_must_deliver() {
    for (text, read, written, passes) in [
        ("sum(abs(x))", 1.0, 0.0, 1),
        ("x * w + y", 2.0, 1.0, 1),
        ("x += y;", 2.0, 1.0, 1),
        ("softmax(x)", 1.0, 1.0, 1),
        ("x / sum(x)", 2.0, 1.0, 2),
        ("(x - min(x)) / (max(x) - min(x))", 2.0, 1.0, 2),
        ("(x - mean(x)) / hypot(std(x), mean(x))", 2.0, 1.0, 2),
        ("softmax(reshape(x, [4, -1]))", 2.0, 1.0, 2),
        ("softmax(reshape(x, [64, -1]))", 2.0, 1.0, 2),
        ("mean(take(log_softmax(reshape(x, [512, -1])), i[..1, 0], axis = 1))", 1.0, 0.0, 1),
        ("softmax(x, axis = 0)", 2.0, 1.0, 2),
        ("x + transpose(x)", 2.0, 1.0, 2),
        ("x[..-2, 1..-1] + x[2.., 1..-1] + x[1..-1, ..-2] + x[1..-1, 2..]", 1.0, 1.0, 1),
        ("x[.., ..2048] * x[.., 2048..]", 1.0, 0.5, 1),
        ("x[..1024] / sum(x[..1024])", 0.25, 0.25, 2),
        ("sum(x[..3, None, ..] * w[..1000, None], axis = 2)", 0.0, 0.0, 1),
        ("w[..3, None, None] * x", 3.0, 3.0, 3),
        ("w[..12, None, None] * x[..512]", 0.125, 1.5, 1),
        ("x[.., ..;2]", 1.0, 0.5, 1),
        ("x[.., ..;64]", 0.125, 1.0 / 64.0, 1),
        ("flip(x)", 1.0, 1.0, 1),
        ("take(x, i[..1024, 0], axis = 0)", 0.25, 0.25, 1),
        ("logsumexp(x, axis = 1, keepdims = true) - take_along_axis(x, i)", 1.0, 0.0, 1),
        ("sum(exp(w[.., None] * w), axis = 1) + size(x)", 0.0, 0.0, 0),
    ] {
        let explanation = explain(text);
        let traffic = explanation.cost.traffic;
        for (got, expected) in [(traffic.read, read), (traffic.written, written)] {
            assert!((got as f64 / WHOLE as f64 - expected).abs() < 0.005, "{text}\n{explanation}");
        }
        assert_eq!(explanation.passes_over("x"), Some(passes), "{text}");
        assert_eq!(explanation.cost.launches, 1);
    }
}

#[test]
fn the_needed_bytes_ignore_the_plan() {
    for (text, read, written) in [
        ("x / sum(x)", 1.0, 1.0),
        ("x + transpose(x)", 1.0, 1.0),
        ("x += y;", 2.0, 1.0),
        ("let s = cumsum(x, axis = 1); s * transpose(s)", 1.0, 1.0),
        ("take(x, i[..1024, 0], axis = 0)", 0.25, 0.25),
    ] {
        let needed = explain(text).needed;
        for (got, expected) in [(needed.read, read), (needed.written, written)] {
            assert!((got as f64 / WHOLE as f64 - expected).abs() < 0.005, "{text}: {needed:?}");
        }
    }
}

#[test]
fn a_slow_kernel_has_its_cause_named() {
    for (text, words) in [
        ("max(abs(x / sum(x) - mean(x / max(x))))", "`x` is read more than once"),
        ("let s = cumsum(x, axis = 1); sum(s * transpose(s))", "go through scratch"),
        ("sum(sin(x) * cos(x) * tan(x))", "bound by arithmetic"),
        ("sum(sin(x[..4]) * tan(x[..4]) * cos(x[..4]) * atan(x[..4]), axis = 1)", "too few to fill"),
        ("let a = x[..64] / sum(x[..64]); let b = a / sum(a); b / sum(b)", "stages run one after another"),
        ("sum(take(reshape(x, [-1]), y as i64))", "if its indices are scattered"),
    ] {
        let explanation = explain(text);
        assert!(explanation.expected_us > 2.0 * explanation.least_us, "{explanation}");
        assert!(explanation.slowdowns[0].contains(words), "{explanation}");
    }
}

#[test]
fn borders_and_interiors_are_named() {
    let explanation =
        explain("let p = pad(x, 1); p[..-2, 1..-1] + p[2.., 1..-1] + p[1..-1, ..-2] + p[1..-1, 2..]");
    let text = explanation.to_string();
    assert!(text.contains("(a border)") && text.matches("(the interior)").count() == 1, "{text}");
    assert!(explanation.slowdowns.is_empty() && explanation.inputs[0].reasons.is_empty(), "{text}");
    assert!(explanation.cost.traffic.read < WHOLE + WHOLE / 20, "{text}");
    assert!(!explain("concatenate([x, y[..2]])").to_string().contains("border"));
}

#[test]
fn the_unfused_cost_has_every_intermediate_array() {
    let unfused = explain("abs(x - y) * 2.0").unfused.unwrap();
    assert_eq!((unfused.launches, unfused.traffic.read, unfused.traffic.written), (3, 4 * WHOLE, 3 * WHOLE));
}

#[test]
fn a_second_pass_names_what_it_waits_for() {
    let reasons = &explain("x / sum(x) / max(y)").inputs[0].reasons;
    assert_eq!(reasons, &["stage 2 reads it again, after waiting for sum(x) and max(y)"]);
    assert_eq!(explain("softmax(x)").inputs[0].reasons, [""; 0]);
}

#[test]
fn layouts_that_cost_speed_are_named_and_others_are_not() {
    for (text, words) in [
        ("x[.., ..;4]", "`x` has a stride"),
        ("x[.., 1..]", "`x` is misaligned: it is used from 4 bytes"),
        ("sum(reshape(reshape(x, [-1])[..4095 * 4095], [4095, 4095]), axis = 1)", "16380 bytes apart"),
        ("x + transpose(y)", "`y` is transposed"),
    ] {
        let slowdowns = explain(text).slowdowns;
        assert!(matches!(&slowdowns[..], [only] if only.contains(words)), "{text}: {slowdowns:?}");
    }
    for text in ["rms_norm(x + y) * w", "sum(x, axis = 0)", "x[.., ..;2] + x[.., 1..;2]", "flip(x)"] {
        assert_eq!(explain(text).slowdowns, [""; 0], "{text}");
    }
}

#[test]
fn the_graph_puts_each_node_in_its_sweep() {
    let dot = explain("x - max(x, axis = 1, keepdims = true)").to_dot();
    let sweeps: Vec<_> = dot.split("subgraph").skip(1).collect();
    assert!(sweeps[0].contains("sweep 1") && sweeps[0].contains("label=\"max(x"), "{dot}");
    assert!(sweeps[1].contains("sweep 2") && sweeps[1].contains("label=\"x - max(x"), "{dot}");
}

#[test]
fn a_program_with_nothing_to_write_is_explained() {
    let explanation = explain("x[..0]");
    assert_eq!((explanation.cost.launches, explanation.passes()), (0, 0));
    assert!(explanation.to_string().starts_with("no kernel"));
}

#[test]
fn bytes_print_with_three_digits() {
    let printed = [0, 999, 1 << 10, 1 << 28, 1 << 30, u64::MAX].map(|bytes| Bytes(bytes).to_string());
    assert_eq!(printed, ["0 B", "999 B", "1.02 kB", "268 MB", "1.07 GB", "18.4 EB"]);
    assert_eq!([9_996, 999_600].map(|bytes| Bytes(bytes).to_string()), ["10.0 kB", "1.00 MB"]);
}
