//! Derivatives agree with differences, with each other, and between back ends.

mod differences;
mod exact;

use std::sync::atomic::{AtomicUsize, Ordering};

use gpu_fuse::Program;
use gpu_fuse_codegen::Arch;
use gpu_fuse_core::Function;
use gpu_fuse_core::plan::Role;

use self::differences::{check, operands};
use crate::backend::Backend;
use crate::case::{Case, lines};
use crate::corpus::generate;
use crate::oracle::is_elementwise;
use crate::programs;
use crate::tools::{check_each, on_gpu, setting};

fn check_line(line: &str, order: usize) -> Result<usize, String> {
    let case = Case::parse(line);
    let program = Program::parse(&case.program).map_err(|error| error.to_string())?;
    check(&program, &operands(&program, &case), order).map_err(|complaint| format!("{line}\n  {complaint}"))
}

#[test]
fn every_rule_agrees_with_differences() {
    check_each(&lines(include_str!("rules.txt")).collect::<Vec<_>>(), |line| match check_line(line, 2)? {
        0 => Err(format!("{line}\n  is not smooth, or has no derivative to check")),
        _ => Ok(()),
    });
}

#[test]
fn every_elementwise_function_agrees_with_differences() {
    let is_named =
        |function: &Function| is_elementwise(*function) && function.name().starts_with(char::is_alphabetic);
    let mut flat = Vec::new();
    for function in Function::all().filter(is_named) {
        // One of these is inside every function's domain.
        let telling = ["x", "x * 0.3", "abs(x) + 1.1"].map(|first| {
            let arguments = [first, "y", "y + 1"][..function.parameters().len()].join(", ");
            check_line(&format!("{}({arguments}) @ x=f64[24] y=f64[24]", function.name()), 2).unwrap()
        });
        flat.extend((telling == [0; 3]).then_some(function.name()));
    }
    flat.retain(|name| !name.starts_with("is") && !["count_ones", "leading_zeros"].contains(name));
    assert_eq!(flat, ["floor", "ceil", "trunc", "round", "sign", "floor_divide"]);
}

/// A random program over the whole language, with every float an ordinary `f64`.
fn in_f64(line: &str) -> String {
    let narrow = ["bf16", "f16", "f32", "f8e4m3", "f8e5m2"];
    let line = narrow.iter().fold(line.to_owned(), |line, dtype| line.replace(dtype, "f64"));
    let (program, inputs) = line.split_once('@').unwrap_or((&line, ""));
    let (mut scalars, mut arrays) = (String::new(), Vec::new());
    for input in inputs.split_whitespace() {
        match input.split_once(':') {
            Some((array, _)) if array.contains("=f64[") => arrays.push(array),
            // A scalar may meet an integer array, and be rounded to `f32`. So it is no variable here.
            _ if !input.contains('[') => {
                scalars += &format!("let {};", input.replace("inf", "INF").replace("nan", "NAN"))
            }
            _ => arrays.push(input),
        }
    }
    format!("{scalars} {} @ {}", program.replace("#![fast_math]", ""), arrays.join(" "))
}

#[test]
fn random_programs_agree_with_differences() {
    let (count, first) =
        (setting("FUSE_TEST_PROGRAMS").unwrap_or(240) * 3, setting("FUSE_TEST_SEED").unwrap_or(0));
    let telling = AtomicUsize::new(0);
    check_each(&(first..first + count).collect::<Vec<_>>(), |&seed| {
        let line = in_f64(&programs::line(seed, 60));
        let is_pure =
            Program::parse(&Case::parse(&line).program).is_ok_and(|own| own.graph().assignments().is_empty());
        if is_pure && !line.contains("_bits") && check_line(&line, 1)? > 0 {
            telling.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    });
    assert!(telling.into_inner() as u64 > count / 10);
}

/// Losses and layers, with the shapes that give each kind of plan.
const STEPS: &[&str] = &[
    "let loss = -mean(take_along_axis(log_softmax(x), t[.., None])); (loss, grad(loss, x)) @ x=f32[3,20000] t=i64[3]:below=20000",
    "vjp(rms_norm(x) * w, (x, w), dy) @ x=f32[70,256] w=f32[256] dy=f32[70,256]",
    "vjp(layer_norm(x) * w + b, (x, w, b), dy) @ x=f32[70,200] w=f32[200] b=f32[200] dy=f32[70,200]",
    "let loss = -mean(take_along_axis(log_softmax(x), t[.., None])); (loss, grad(loss, x)) @ x=f32[9,1000] t=i64[9]:below=1000",
    "let loss = mean(softplus(-y * sum(x * w, axis = 1))); (loss, grad(loss, w)) @ x=f32[300,64] y=f32[300]:signs w=f32[64]",
    "let d = p[.., None, ..] - q; let y = sum(exp(-sum(d * d, axis = 2)), axis = 1); (y, grad(sum(y), p), grad(sum(y), q)) @ p=f32[200,3] q=f32[300,3]",
];

/// Rows that are dealt out to groups unevenly: with teams that have no group and must not assign, and with a team to a block.
const UNEVEN_GROUPS: [&str; 2] = [
    "let (dx, dw) = vjp(rms_norm(x) * w, (x, w), dy); dy = dx; dw @ x=f32[1031,64] w=f32[64] dy=f32[1031,64]",
    "vjp(rms_norm(x) * w, (x, w), dy) @ x=f32[259,2100] w=f32[2100] dy=f32[259,2100]",
];

#[test]
fn back_ends_agree() {
    // Only a GPU compiles so many quickly enough.
    let of_rule = |line: &str| {
        let (case, inputs) = (Case::parse(line), line.split_once('@').unwrap().1);
        let program = Program::parse(&case.program).unwrap();
        let names = inputs.split_whitespace().filter_map(|input| Some(input.split_once("=f64")?.0));
        let backward = program.backward(&names.collect::<Vec<_>>()).unwrap();
        let weights = (0..program.graph().outputs().len()).map(|output| format!("d_output{output}=0.5"));
        format!("{} @ {inputs} {}", backward.program().graph(), weights.collect::<Vec<_>>().join(" "))
    };
    let rules = lines(include_str!("rules.txt"))
        .filter(|line| on_gpu() && !line.contains("0..n") && !line.contains("break"))
        .map(of_rule);
    check_each(
        &rules.chain(STEPS.iter().chain(&UNEVEN_GROUPS).map(|&line| line.into())).collect::<Vec<_>>(),
        |line| {
            let case = Case::parse(line);
            let run = |backend: Backend| {
                backend.run(&case).map_err(|failure| format!("{line}\n  {backend:?}: {failure}"))
            };
            let expected = run(Backend::Cpu)?;
            for backend in if on_gpu() { vec![Backend::Fused] } else { Backend::all(0) } {
                for (got, want) in run(backend)?.iter().zip(&expected) {
                    let pairs =
                        || (0..want.len()).map(|index| [got, want].map(|own| own.get(index).to_f64()));
                    let scale = pairs().map(|[_, want]| want.abs()).fold(0.0, f64::max);
                    if let Some([got, want]) =
                        pairs().find(|[got, want]| (got - want).abs() > 1e-5 * scale || got.is_nan())
                    {
                        return Err(format!("{line}\n  {backend:?} gives {got}, and the CPU {want}"));
                    }
                }
            }
            Ok(())
        },
    );
}

#[test]
fn long_rows_are_read_once_for_a_loss_and_its_gradient() {
    let distillation = "let t = log_softmax(y); let loss = mean(sum(exp(t) * (t - log_softmax(x)), axis = -1)); (loss, grad(loss, x))";
    let in_place = distillation.replace("(loss, grad(loss, x))", "x = grad(loss, x); loss");
    for program in [STEPS[0].split_once('@').unwrap().0, distillation, &in_place] {
        for (rows, len) in [(4096, 128256), (50000, 32000), (1, 50257)] {
            let line = format!("{program} @ x=bf16[{rows},{len}] y=bf16[{rows},{len}] t=i64[{rows}]");
            let plan = generate(&line, Arch(90)).plan;
            assert_eq!(
                plan.stages.iter().filter(|stage| stage.row_count() * stage.row_len() >= rows * len).count(),
                1,
                "{line}"
            );
        }
    }
}

#[test]
fn a_loss_and_its_gradients_store_no_array_of_all_the_items() {
    for line in STEPS {
        let line = line.replace("[70,", "[7000,").replace("[9", "[9000").replace("[300", "[30000");
        let plan = generate(&line, Arch(90)).plan;
        let items = plan.stages.iter().map(|stage| stage.row_count() * stage.row_len()).max().unwrap();
        let temporaries = plan.buffers.iter().filter(|buffer| buffer.role == Role::Temporary);
        assert!(temporaries.map(|buffer| buffer.len).all(|len| len <= items / 4), "{line}\n{plan}");
    }
}
