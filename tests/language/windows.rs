//! What padding, windows, tables and shapes cost: stages, kernels, and time to refuse what is too large.

use gpu_fuse::{Device, Program};
use gpu_fuse_codegen::{Arch, generate};
use gpu_fuse_core::{ArraySpec, DType, ErrorKind, InputSpec};

use crate::{graph, refusal};

fn floats(shape: &[usize]) -> InputSpec {
    InputSpec::Array(ArraySpec::contiguous(DType::F32, shape))
}

/// How many stages run one after another. A border and its interior run side by side.
fn stages(text: &str, shape: &[usize]) -> usize {
    let mut depths: Vec<usize> = Vec::new();
    for stage in generate(&graph(text), &[floats(shape)], Arch(90), true).unwrap().plan.stages {
        depths.push(1 + stage.needs.iter().map(|&need| depths[need]).max().unwrap_or(0));
    }
    depths.into_iter().max().unwrap_or(0)
}

fn table(len: usize) -> String {
    format!("array({:?})", (0..len).map(|item| item as f64 / 7.0).collect::<Vec<_>>())
}

#[test]
fn a_reduction_over_padded_windows_waits_for_no_other_stage() {
    for mode in ["constant", "edge", "reflect", "wrap"] {
        let padded = |width: &str| format!("pad(x, {width}, axis = [1, 2], mode = \"{mode}\")");
        for text in [
            format!("max(windows({}, [3, 3], step = 2), axis = [-2, -1])", padded("1")),
            format!(
                "sum(windows({}, [5, 5]) * reshape({}, [5, 5]), axis = [-2, -1])",
                padded("2"),
                table(25)
            ),
            format!(
                "let w = windows({}, 60); (mean(w, axis = -1), std(w, axis = -1))",
                padded("[[0], [59, 0]]")
            ),
        ] {
            for shape in [[64, 112, 112], [1, 1, 1], [3, 1, 1000], [2, 7, 1]] {
                assert_eq!(stages(&text, &shape), 1, "{text} on {shape:?}");
            }
            assert_eq!(stages(&text, &[0, 4, 4]), 0, "{text}");
        }
    }
}

#[test]
fn only_a_long_table_is_stored() {
    let lookup = |len: usize| stages(&format!("take({}, x as i32)", table(len)), &[1000]);
    assert_eq!([lookup(32), lookup(33), lookup(256)], [1, 2, 2]);
}

#[test]
fn extents_that_are_equal_by_chance_do_not_change_the_kernel() {
    let program = graph("let (m, n) = shape(x); sum(x) * m + n");
    let source = |shape: &[usize]| {
        let program = Program::from(program.clone());
        program.cuda_source(&[floats(shape)], Arch(90)).unwrap()
    };
    assert!(source(&[1024, 1024]) == source(&[512, 2048]));
}

#[test]
fn only_a_fixed_shift_is_part_of_the_plan() {
    let inputs = [floats(&[100]), InputSpec::Scalar(3.into())];
    let compiled = generate(&graph("roll(x, k + size(x) / 2)"), &inputs, Arch(90), true).unwrap();
    assert_eq!(compiled.plan.host.pinned, []);
    let terms = |text: &str| gpu_fuse_core::Checked::new(&graph(text), &inputs[..1]).unwrap().to_string();
    for text in ["roll(x, 3)", "roll(x, -3i8)", "roll(x, size(x) / 2)"] {
        assert!(!terms(text).to_lowercase().contains("gather"), "{}", terms(text));
    }
}

/// The CPU plans so large a roll for each shift.
#[test]
fn a_large_roll_follows_its_shift_from_call_to_call() -> gpu_fuse::Result<()> {
    let values: Vec<i32> = (0..300_001).collect();
    let (x, program) = (Device::cpu().upload(&values)?, Program::parse("roll(x, k)")?);
    for shift in [5, -7, 0, 5, 300_001, i64::MIN] {
        let mut wanted = values.clone();
        wanted.rotate_right(shift.rem_euclid(values.len() as i64) as usize);
        assert!(program.call(&[(&x).into(), shift.into()])?[0].to_vec::<i32>()? == wanted, "{shift}");
    }
    Ok(())
}

#[test]
fn lists_that_multiply_meet_a_limit() {
    let wider = format!("let a = [{}];", ["a"; 300].join(", "));
    for text in [
        format!("{} array(a)", wider.repeat(8)),
        format!("{} array(a)", "let a = [a];".repeat(9)),
        format!("let a = [{}]; {} array(a)", ["x"; 5000].join(", "), "let a = a[..];".repeat(5000)),
    ] {
        assert_eq!(refusal(&text).kind(), ErrorKind::Limit);
    }
}
