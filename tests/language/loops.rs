//! `for` loops are the same in every front end, print as they parse, and have errors at the user's tokens.

use gpu_fuse::{DType, Device, ErrorKind, Program, Result, fuse};
use gpu_fuse_core::{ArraySpec, Checked, Graph, InputSpec, syntax};

const PROGRAMS: &[&str] = &[
    "let mut a = x; a += 1; let f = |v| v + a; a *= 2; f(a)",
    "let (mut a, mut b) = (0, 1); for _ in 0..n { (a, b) = (b, a + b); } a",
    "for i in 1..n { if y > 3 { y -= i; break; } else if y < 0 { y = x; } let t = y * x; y = t + t; }",
    "let mut s = x; for i in 0..n { let mut t = s * 2; for j in i..n { t += j * sum(x); if t > s { break; } } s = t - s; } (s, s + 1)",
    "let f = |v| { let mut r = v; for _ in 0..n { r = reduce(r * r, 0, |a, b| a + b) - r; } r }; f(f(x)) + f(x)",
    "let mut u = x; for i in 0..n { u[i] = u[i - 1] + 1; let u = 5; } u",
];

#[test]
fn a_graph_with_loops_prints_as_a_program_that_gives_it_again() -> Result<()> {
    for text in PROGRAMS {
        let graph = syntax::parse(text)?;
        assert_eq!(syntax::parse(&graph.to_string())?, graph, "{graph}");
    }
    Ok(())
}

#[test]
fn the_macro_and_the_builder_agree_with_text() -> Result<()> {
    let (device, n) = (Device::auto()?, 10);
    let mut x = device.upload(&[1i64, 100])?;
    let last = fuse! {
        let mut last = -1;
        for i in 0..n {
            if x > 500 { break; }
            (x, last) = (2 * x + i, i);
        }
        last
    }?;
    assert_eq!((x.to_vec::<i64>()?, last.to_vec::<i64>()?), (vec![503, 804], vec![7, 2]));

    let built = Program::build(|b| {
        let [x, last] = b.repeat(0, b.input("n"), [b.input("x"), b.literal(-1)], |pass, [x, last]| {
            pass.break_if(x.gt(500), [x, last]);
            [2 * x + pass.counter(), pass.counter()]
        });
        b.assign(b.input("x"), x);
        b.output(last);
    })?;
    let text = "let mut last = -1; for i in 0..n { if x > 500 { break; } (x, last) = (2 * x + i, i); } last";
    assert_eq!(*built.graph(), syntax::parse(text)?);
    Ok(())
}

#[test]
fn a_value_of_one_pass_cannot_leave_its_loop() {
    let error = Graph::build(|b| {
        let mut escaped = None;
        b.repeat(0, 20, [b.input("x")], |_, [x]| [*escaped.insert(x + 1)]);
        b.output(escaped.unwrap());
    });
    assert!(error.unwrap_err().to_string().contains("outside that loop"));
}

#[test]
fn a_variable_that_changes_or_a_break_that_does_not_fit_is_blamed() -> Result<()> {
    for (body, kind, blamed, words) in [
        (
            "a = sum(a, axis = 0);",
            ErrorKind::Shape,
            "a = sum(a, axis = 0)",
            "changes shape from [3, 4] to [4]",
        ),
        ("a = a[1..];", ErrorKind::Shape, "a = a[1..]", "changes shape from [3, 4] to [2, 4]"),
        ("a = a as f64;", ErrorKind::Type, "a = a as f64", "changes from f32 to f64"),
        (
            "if a > 0 { break; } a += t; t = sum(a);",
            ErrorKind::Shape,
            "a > 0",
            "cannot broadcast from [3, 4] to []",
        ),
        ("if a { break; } a = x;", ErrorKind::Type, "break", "expected bool"),
        ("if a + 1 { break; } a += 1;", ErrorKind::Type, "a + 1", "expected bool"),
    ] {
        // The first is written out, and the second is not.
        for bounds in ["0..2", "0..200"] {
            let graph = syntax::parse(&format!(
                "let (mut a, mut t) = (x, sum(x)); for _ in {bounds} {{\n{body}\n}} a"
            ))?;
            let inputs = [InputSpec::Array(ArraySpec::contiguous(DType::F32, &[3, 4]))];
            let error = Checked::new(&graph, &inputs).err().unwrap();
            let carets = format!("| {}{} ", " ".repeat(body.find(blamed).unwrap()), "^".repeat(blamed.len()));
            assert!(
                error.kind() == kind
                    && error.to_string().contains(words)
                    && error.to_string().contains(&carets),
                "{error}"
            );
        }
    }
    Ok(())
}
