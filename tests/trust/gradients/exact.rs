//! What differences cannot check: kinks, branches that are not taken, types and errors.

use gpu_fuse::{Arch, ArraySpec, DType, Device, ErrorKind, InputSpec, Program, bf16, fuse};

use crate::backend::{Backend, Failure};
use crate::case::Case;
use crate::tools::check_each;

/// The values of `x`, a function of them, and the gradient of its sum. At kinks they are PyTorch's.
const GRADIENTS: &[(&str, &str, &[f64])] = &[
    ("-1, 0, 2", "abs(x)", &[-1.0, 0.0, 1.0]),
    ("-1, 0, 2", "relu(x)", &[0.0, 0.0, 1.0]),
    ("-1, 0, 2", "maximum(x, 0)", &[0.0, 0.5, 1.0]),
    ("-1, 0, 2", "relu(x) + minimum(x, 0)", &[1.0, 0.5, 1.0]),
    ("-1, 0, 2, 3", "clamp(x, 0, 2)", &[0.0, 1.0, 1.0, 0.0]),
    ("0", "sigmoid(x) + silu(x) + softplus(x) + gelu(x) + logaddexp(x, 0)", &[2.25]),
    ("0, 4", "pow(x, 1.5) + pow(x, 0)", &[0.0, 3.0]),
    ("0, 4", "pow(x, 0.5)", &[f64::INFINITY, 0.25]),
    ("4, -3", "remainder(x, 2) + floor_divide(x, 2) + x as i32", &[1.0, 1.0]),
    ("2, 1, 2", "max(x)", &[0.5, 0.0, 0.5]),
    ("2, 1, 2", "cummax(x)", &[2.0, 0.0, 1.0]),
    ("2, 0, 3", "prod(x)", &[0.0, 6.0, 0.0]),
    ("0, 0", "norm(x) + std(x)", &[0.0, 0.0]),
    ("1e30, -1e30", "silu(x) + softplus(x) + tanh(x)", &[2.0, 0.0]),
    ("3e38, 3e38", "logsumexp(x) + mean(x)", &[1.0, 1.0]),
    ("0, -INF", "log_softmax(x)[0]", &[0.0, 0.0]),
    (
        "1.2676506e30, 0",
        "x * stop_gradient(jvp({ let mut y = x; y[array([0, 0])] = norm(x); y }, x, 1))",
        &[1.0, 1.0],
    ),
    ("3e38, 3e38", "{ let (top, _) = topk(mean(x) * array([0.25, 0.5]), 1); top }", &[0.25, 0.25]),
    // What is left out adds exactly 0.
    ("1, 2, 4, 3", "max(filter(reshape(x, [2, 2]), x[..2] > 1, axis = 1), axis = 0)", &[0.0, 0.0, 0.0, 1.0]),
    ("-1, 0, 4", "if x > 0 { sqrt(x) * 2 } else { x }", &[1.0, 1.0, 0.5]),
    ("-1, 0, 4", "if x[0] > 0 { sum(log(x)) } else { x[2] }", &[0.0, 0.0, 1.0]),
    ("-1, NAN, 4", "if x > 0 { flip(flip(sqrt(x))) } else { 0 }", &[0.0, 0.0, 0.25]),
    ("INF, 1", "if false { softmax(x) + layer_norm(x) + cumprod(x) } else { 0 }", &[0.0, 0.0]),
    ("0, 4", "sqrt(x)[1..]", &[0.0, 0.25]),
    ("0, 4", "take(log(x), array([1, 1]))", &[0.0, 0.5]),
    ("-1, NAN, 4", "log(filter(x, x > 0))", &[0.0, 0.0, 0.25]),
    ("NAN, 1, 1", "softmax(x, segments = array([1, 3]))[1]", &[0.0, 0.25, -0.25]),
    // Which uses count.
    ("3", "x * stop_gradient(x)", &[3.0]),
    ("3", "grad(sum(x * x * stop_gradient(x)), x)", &[6.0]),
    ("3", "x + stop_gradient(round(x / 2) * 2 - x)", &[1.0]),
    ("3", "x * stop_gradient(from_bits(to_bits(x), f32))", &[3.0]),
    ("3", "size(x) * 1.0", &[0.0]),
    ("0", "grad(sum(if x < 1 { x * x } else { 0 }), x)", &[2.0]),
    ("0", "grad(sum(exp(x - 1 + 1) * exp(x)) + sum(pow(x[..1] * 3, 2)[..1]), x)", &[22.0]),
    ("2", "{ let mut c = 0.0; for _ in 0..9 { c += 1.0; } c * x }", &[9.0]),
    ("2", "jvp(x * x * x, x, 1)", &[12.0]),
    ("2", "{ let h = exp(x - 2); grad(sum(h * softplus(x - 2) * 0 + h * x), h) }", &[1.0]),
];

#[test]
fn kinks_and_branches_have_their_documented_values() {
    check_each(GRADIENTS, |(x, y, want)| {
        let case = Case::parse(&format!("let x = array([{x}]) as f32; grad(sum({y}), x)"));
        let got = &Backend::Fused.run(&case).map_err(|failure| format!("{y}: {failure}"))?[0];
        let got: Vec<_> = (0..got.len()).map(|index| got.get(index).to_f64()).collect();
        if got == *want { Ok(()) } else { Err(format!("{y} at {x} has the gradient {got:?}, not {want:?}")) }
    });
}

#[test]
fn mistakes_are_errors_that_name_their_cause() {
    for (program, kind, words) in [
        ("grad(x, x)", ErrorKind::Shape, "needs a single value"),
        ("grad(sum(x * i), i)", ErrorKind::Type, "a float to differentiate by, found i32"),
        ("grad(argmax(x), x)", ErrorKind::Type, "a float to differentiate, found i64"),
        ("let a = 2.0; grad(sum(x * a), a)", ErrorKind::Type, "a literal cannot be a variable"),
        ("let (a, b) = (x + 1, x + 1); grad(sum(a * b), (a, b))", ErrorKind::Argument, "twice"),
        ("vjp((x, x), x, x)", ErrorKind::Argument, "1 value cannot go with 2 outputs"),
        ("vjp(sum(x), x, x)", ErrorKind::Shape, "does not fit its output"),
        ("jvp(x, x, x[..2])", ErrorKind::Shape, "does not fit its variable"),
        ("grad(sum(from_bits(to_bits(x) >> 1, f32)), x)", ErrorKind::Type, "has no derivative"),
        ("let mut y = x; for _ in 0..9 { y *= x; } grad(sum(y), x)", ErrorKind::Type, "use `jvp`"),
        ("grad(sum(take(x, i + 9)), x)", ErrorKind::Data, "out of range"),
        ("grad(take(x, i[0] + 9), x)", ErrorKind::Data, "out of range"),
        ("let mut y = x; y[i + 9] = x * x; jvp(y, x, x)", ErrorKind::Data, "out of range"),
        ("let mut y = x; y[i % 3] = x * x[i + 9]; jvp(y, x, x)", ErrorKind::Data, "out of range"),
        ("let mut y = x; for _ in 0..9 { y *= x[i + 9]; } jvp(y, x, x)", ErrorKind::Data, "out of range"),
        ("let mut y = x; for _ in 0..9 { y *= x; } jvp(y, x, x[i + 9])", ErrorKind::Data, "out of range"),
        (
            "let mut y = x; for _ in 0..9 { y *= 2; if i[i + 9] > -99 { break; } } jvp(y, x, x)",
            ErrorKind::Data,
            "out of range",
        ),
    ] {
        let Err(Failure::Error(error)) =
            Backend::Fused.run(&Case::parse(&format!("{program} @ x=f32[3] i=i32[3]")))
        else {
            panic!("`{program}` was accepted");
        };
        assert!(error.kind() == kind && error.to_string().contains(words), "{program}: {error}");
    }
}

#[test]
fn a_gradient_has_its_variables_dtype_and_shape() -> gpu_fuse::Result<()> {
    let device = Device::auto()?;
    let (x, w) = (device.upload_shaped(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?, device.upload(&[bf16::ONE; 2])?);
    let scale = 0.5;
    let (dx, dw, dscale) = fuse! { grad(sum(x * w * scale), (x, w, scale)) }?;
    assert_eq!(
        (dx.dtype(), dx.shape(), dw.dtype(), dw.shape()),
        (DType::F32, &[2, 2][..], DType::BF16, &[2][..])
    );
    assert_eq!((dw.to_vec::<bf16>()?, dscale.item::<f32>()?), ([2.0, 3.0].map(bf16::from_f32).into(), 10.0));
    Ok(())
}

#[test]
fn explain_names_a_gradient_as_it_is_written() -> gpu_fuse::Result<()> {
    let x = InputSpec::Array(ArraySpec::contiguous(DType::F32, &[2]));
    let text = Program::parse("grad(sum(exp(x * x)), x)")?.explain(&[x], Arch(90))?.to_string();
    assert!(text.contains("output 0: grad(sum(exp(x * x)), x)"), "{text}");
    Ok(())
}

#[test]
fn a_backward_program_is_refused_where_it_would_be_wrong() -> gpu_fuse::Result<()> {
    let message =
        |text: &str, input: &str| Program::parse(text).unwrap().backward(&[input]).unwrap_err().to_string();
    assert!(message("y += x; y", "x").contains("assigns `y`"));
    assert!(message("x * weight", "wieght").contains("`weight`"));
    // The cotangent gets a name that no input has.
    let backward = Program::parse("x * d_output0")?.backward(&["x"])?;
    assert_eq!(backward.program().inputs(), ["x", "d_output0", "d_output0_"]);
    assert_eq!(backward.call(&[1.0.into()], &[]).unwrap_err().kind(), ErrorKind::Argument);
    Ok(())
}
