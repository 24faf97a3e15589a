//! Promises 1 and 2: one launch, few kernels, and little memory beside the results.

use std::collections::BTreeSet;

use fastrand::Rng;
use gpu_fuse::Program;
use gpu_fuse_codegen::policy::thresholds;
use gpu_fuse_codegen::{Arch, Compiled};
use gpu_fuse_core::{ArraySpec, DType, InputSpec, Scalar};

use crate::backend::{Backend, Uploaded};
use crate::case::Case;
use crate::corpus;
use crate::oracle::check_line;
use crate::tools::{check_each, device};

#[test]
fn a_warm_call_is_one_launch_and_nothing_else() {
    check_each(&corpus::entries(), |(name, line)| {
        // A new stream counts its own work only.
        let (case, device) = (Case::parse(line), device().new_stream().unwrap());
        let mut uploaded = Uploaded::new(&device, Program::parse(&case.program).unwrap(), &case).unwrap();
        uploaded.call().unwrap();
        let before = device.stats();
        uploaded.call().unwrap();
        let after = device.stats();
        let work = [
            ("launches", after.launches - before.launches),
            ("copies", after.copies - before.copies),
            ("memsets", after.memsets - before.memsets),
            ("plans", after.plans - before.plans),
            ("compiles", after.compiles - before.compiles),
        ];
        if work.map(|(_, count)| count) == [1, 0, 0, 0, 0] {
            Ok(())
        } else {
            Err(format!("{name}: {work:?}"))
        }
    });
}

/// `program` for `f32` arrays of one shape, and `scalar` as its input `a`.
fn generate(program: &Program, shape: &[usize], scalar: Scalar) -> Compiled {
    let array = InputSpec::Array(ArraySpec::contiguous(DType::F32, shape));
    let spec = |name: &String| if name == "a" { InputSpec::Scalar(scalar) } else { array.clone() };
    program.generate(&program.inputs().iter().map(spec).collect::<Vec<_>>(), Arch(90)).unwrap()
}

/// Lengths from 1 to 2^30: each side of every threshold, and random ones of every magnitude.
fn lengths(random: usize) -> Vec<usize> {
    let mut rng = Rng::with_seed(3);
    let near =
        thresholds().into_iter().chain([(1 << 30) - 1]).flat_map(|length| [length - 1, length, length + 1]);
    // Users' lengths are often round, and those have kernels of their own.
    let rounded =
        |number: usize| ((30.0 * rng.f64()).exp2() as usize).next_multiple_of([1, 1, 8, 4096][number % 4]);
    near.chain((0..random).map(rounded)).collect()
}

/// The most kernels that all the lengths of a program may take.
const MOST_KERNELS: [(&str, usize); 4] =
    [("a * x + y", 12), ("sum(abs(x))", 24), ("cumsum(x)", 80), ("softmax(x)", 48)];

#[test]
fn the_manual_states_the_counts_of_kernels() {
    let rows = MOST_KERNELS.map(|(text, most)| format!("| `{text}` | {most} |\n")).concat();
    let table = format!("| Program | Kernels |\n|---|---|\n{rows}\n");
    assert!(include_str!("../../docs/promises.md").contains(&table), "docs/promises.md needs:\n{table}");
}

#[test]
fn lengths_share_a_few_kernels() {
    check_each(&MOST_KERNELS, |(text, most)| {
        let program = Program::parse(text).unwrap();
        let source = |length| generate(&program, &[length], 0.5.into()).kernels.remove(0).source;
        let count = lengths(1000).into_iter().map(source).collect::<BTreeSet<_>>().len();
        if count <= *most { Ok(()) } else { Err(format!("{text} has {count} kernels, not {most}")) }
    });
}

/// A program prints each class's source once, and must not take one class for another.
#[test]
fn a_program_that_has_met_other_lengths_gives_the_same_kernel() {
    check_each(&MOST_KERNELS, |(text, _)| {
        let used = Program::parse(text).unwrap();
        lengths(100).into_iter().try_for_each(|length| {
            let [own, fresh] =
                [&used, &Program::parse(text).unwrap()].map(|own| generate(own, &[length], 0.5.into()));
            if own.kernels == fresh.kernels {
                Ok(())
            } else {
                Err(format!("{text} differs at length {length}"))
            }
        })
    });
}

#[test]
fn a_batch_of_rows_of_any_width_takes_a_few_kernels() {
    let program = Program::parse("softmax(x)").unwrap();
    let widths = || lengths(1000).into_iter().filter(|&width| width <= 8192).chain(1..64);
    check_each(&[4, 256], |&rows| {
        let source = |width| generate(&program, &[rows, width], 0.5.into()).kernels.remove(0).source;
        let count = widths().map(source).collect::<BTreeSet<_>>().len();
        if count <= 24 { Ok(()) } else { Err(format!("{rows} rows take {count} kernels")) }
    });
}

#[test]
fn a_scalar_never_changes_the_kernel() {
    let mut rng = Rng::with_seed(4);
    let special = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, f64::INFINITY, f64::NAN];
    let floats: Vec<Scalar> =
        special.into_iter().chain((0..500).map(|_| f64::from_bits(rng.u64(..)))).map(Scalar::Float).collect();
    let integers: Vec<Scalar> = (-3..=3).chain((0..500).map(|_| rng.i32(..))).map(Scalar::from).collect();
    let cases = [
        ("sum(pow(x, a) / a + if a > 0.0 { x } else { y * (1.0 - a) })", &floats),
        ("(x as i32 / a + (y as i32 << a), roll(x, a), uniform(a, [100]))", &integers),
    ];
    check_each(&cases, |(text, values)| {
        let program = Program::parse(text).unwrap();
        let sources: BTreeSet<String> =
            values.iter().map(|&a| generate(&program, &[5000], a).kernels.remove(0).source).collect();
        if sources.len() == 1 { Ok(()) } else { Err(format!("{text} has {} kernels", sources.len())) }
    });
}

/// At every length, the scratch and counter memory of each program is under what is `allowed`.
fn check_scratch(programs: &[&str], allowed: fn(usize) -> usize) {
    check_each(programs, |text| {
        let program = Program::parse(text).unwrap();
        lengths(50).into_iter().try_for_each(|length| {
            let compiled = generate(&program, &[length], 0.5.into());
            let bytes = compiled.working_bytes();
            if bytes < allowed(length) {
                Ok(())
            } else {
                Err(format!("{text} takes {bytes} bytes at length {length}"))
            }
        })
    });
}

#[test]
fn a_reduction_takes_under_one_mebibyte() {
    let programs =
        ["sum(abs(x))", "(mean(x), var(x), min(x), max(x))", "argmax(abs(x - y))", "x / sqrt(sum(x * x))"];
    check_scratch(&programs, |_| 1 << 20);
}

#[test]
fn scans_and_filters_take_under_one_percent() {
    let programs = ["cumsum(abs(x))", "max(cummax(x) - x)", "filter(x * y, x > 0.5)", "flatnonzero(x > 0.0)"];
    check_scratch(&programs, |length| (length * size_of::<f32>() / 100).max(4096));
}

/// One block would take longer over such a row than all the waits between many.
#[test]
fn a_lone_row_with_much_work_is_shared_among_blocks() {
    let step = "let ap = 4.0 * p - roll(p, 1, axis = 0) - roll(p, -1, axis = 0) - roll(p, 1, axis = 1); \
                let r = r - ap / sum(p * ap); r + sum(r * r) * p";
    let heavy = [format!("{step} @ p=f32[128,128] r=f32[128,128]"), "sum(sin(x)) @ x=f32[250,60]".into()];
    check_each(&heavy, |line| {
        assert!(corpus::generate(line, Arch(90)).kernels[0].grid >= 8, "{line}");
        check_line(line, &Backend::both(0))
    });
    for light in [format!("{step} @ p=f32[64,64] r=f32[64,64]"), "x / norm(x) @ x=f32[128,128]".into()] {
        assert_eq!(corpus::generate(&light, Arch(90)).kernels[0].grid, 1, "{light}");
    }
}
