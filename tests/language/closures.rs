//! A closure that is plainly no monoid is refused, and one that is right for its data is not.

use gpu_fuse::{Device, ErrorKind, Program, Result};

fn run(text: &str) -> Result<()> {
    let x = Device::auto()?.upload(&[1.0f32, 1.0, 1.0, 1.0])?;
    Program::parse(text)?.run(&[("x", (&x).into())]).map(drop)
}

#[test]
fn a_closure_that_is_not_associative_is_refused() {
    for text in [
        "scan(x, 0.0, |h, v| 0.9 * h + 0.1 * v)",
        "scan(x as f64, 0.0, |h, v| maximum(h + v, 0))",
        "reduce(x, 0.0, |total, v| total + v * v)",
        "reduce(x, 0.0, |peak, v| maximum(peak, abs(v)))",
        "reduce(x, 0.0, |a, b| (a + b) / 2)",
        "reduce(x, 1.0, |a, b| a / b)",
        "reduce(x as i32, 0, |a, b| a - b)",
        "reduce(x as u32, 0, |hash, v| hash * 31 + v)",
        "reduce(x as i64, 0, |count, v| count + 1)",
        "let (_, h) = scan((x, x), (1.0, 0.0), |(a1, b1), (a2, b2)| (a1 * a2, b1 * a1 + b2)); h",
    ] {
        let error = run(text).expect_err(text);
        assert_eq!(error.kind(), ErrorKind::Type);
        assert!(error.message().contains("not associative"), "{error}");
        assert!(error.help().unwrap().contains("(a1 * a2, b1 * a2 + b2)"), "{error}");
    }
}

#[test]
fn an_initial_value_that_is_no_identity_is_refused() {
    for text in ["reduce(x, 10.0, |a, b| a + b)", "scan(x as i32, 2, |a, b| a * b)"] {
        assert!(run(text).expect_err(text).message().contains("not the identity"));
    }
}

#[test]
fn a_closure_that_holds_for_its_data_is_accepted() {
    for text in [
        "reduce(x, 0.0, |a, b| a + b - a * b)",
        "reduce(x, 0.0, |a, b| hypot(a, b))",
        "reduce(x, 0.0, |a, b| maximum(a, b))",
        "reduce(x, 0.0, |a, b| minimum(a + b, 1))",
        "reduce(x, 0.0, |a, b| (a + b) / (1 + a * b))",
        "reduce(x, 0.0, |a, b| (a + b) % 1.0)",
        "reduce(x, -INF, |a, b| logaddexp(a, b))",
        "reduce(x, INF, |a, b| 1 / (1 / a + 1 / b))",
        "reduce(x, NAN, |a, b| if isnan(b) { a } else { b })",
        "reduce(x as i32, 0, |a, b| (a + b) % 3)",
        "reduce(x as i32, 0, |a, b| if a + b >= 5 { a + b - 5 } else { a + b })",
        "reduce(x as i32, 0, |a, b| abs(a - b))",
        "reduce(x as u8, 1, |a, b| a * b)",
        // Weighted means, the two greatest values, and the length of the leading run.
        "reduce((x, x), (0.0, 0.0), |(n, a), (m, b)| (n + m, (n * a + m * b) / maximum(n + m, 1)))",
        "reduce((x, x - INF), (-INF, -INF), |(a, b), (c, d)| (maximum(a, c), if a > c { maximum(b, c) } else { maximum(a, d) }))",
        "reduce((x, x), (0, 0), |(n, a), (m, b)| (n + m, if a == n { n + b } else { a }))",
    ] {
        run(text).unwrap_or_else(|error| panic!("{text}\n{error}"));
    }
}

#[test]
fn a_closure_is_tried_for_each_value_of_a_scalar_that_matters() {
    let x = Device::auto().unwrap().upload(&[1.0f32, 1.0, 1.0]).unwrap();
    let program = Program::parse("scan(x, 0.0, |h, v| decay * h + v)").unwrap();
    let run = |decay: f64| program.run(&[("x", (&x).into()), ("decay", decay.into())]);
    assert_eq!(run(1.0).unwrap()[0].to_vec::<f32>().unwrap(), [1.0, 2.0, 3.0]);
    assert!(run(0.9).unwrap_err().message().contains("not associative"));
}

#[test]
fn the_form_that_the_error_shows_gives_the_moving_average() {
    let x = Device::auto().unwrap().upload(&[1.0f64; 4]).unwrap();
    let text =
        "let (_, h) = scan((0.5, 0.5 * x), (1.0, 0.0), |(a1, b1), (a2, b2)| (a1 * a2, b1 * a2 + b2)); h";
    let outputs = Program::parse(text).unwrap().run(&[("x", (&x).into())]).unwrap();
    assert_eq!(outputs[0].to_vec::<f64>().unwrap(), [0.5, 0.75, 0.875, 0.9375]);
}
