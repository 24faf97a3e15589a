//! A long fold for each pair is stored only while the pairs are few, and its bits are the same either way.

use gpu_fuse::Program;
use gpu_fuse_codegen::Arch;
use gpu_fuse_core::Plan;
use gpu_fuse_core::plan::{Action, PlanOptions, Role};

use crate::backend::Backend;
use crate::case::Case;
use crate::corpus::generate;
use crate::oracle::check_line;
use crate::tools::check_each;

/// `a` is the rows of `p`, and `b` those of `q`. There are just over 2^16 pairs, and each result runs down the rows of `p`.
const PROGRAMS: &[&str] = &[
    "let d = sum((a - b) * (a - b), axis = 2); (min(d, axis = 1), argmin(d, axis = 1)) @ p=f32[301,64] q=f32[221,64]",
    "sum(exp(-0.01 * sum(abs(a - b), axis = 2)), axis = 1) @ p=f16[33,44] q=f16[2051,44]",
    "max(sum(a * b, axis = 2), axis = 1) @ p=f32[256,131]:+1 q=f32[256,131]:transposed",
    "max(sum(a * b, axis = 2), axis = 1) @ p=f32[260,520] q=f32[256,520]:flipped",
    "softmax(sum(a * b, axis = 2) * 0.1) @ p=f32[130,48] q=f32[520,48]",
    "cumsum(sum(a * b, axis = 2), axis = 1) @ p=f64[8,33] q=f64[9000,33]",
    // Loops with several parts, side by side, one after another, and with gathers.
    "(sum(var(a * b, axis = 2), axis = 1), max(argmax(a + b, axis = 2), axis = 1)) @ p=f32[300,37] q=f32[220,37]",
    "sum(sum(abs(a * b - mean(a * b, axis = 2, keepdims = true)), axis = 2), axis = 1) @ p=f32[300,40] q=f32[220,40]",
    "min(sum(a * take(q, (arange(40) * 7) % 40, axis = 1), axis = 2), axis = 1) @ p=f32[300,40] q=f32[220,40]",
    "min(sum(a * take(q, (q[.., 0] > 0) as i32, axis = 0), axis = 2), axis = 1) @ p=f32[300,40] q=f32[221,40]",
    // A value of each item's own, and an order that matters.
    "min(sum(a * b * b[.., .., ..1], axis = 2), axis = 1) @ p=i8[300,80]:wild q=i8[221,80]:wild",
    "sum(reduce(a & b, 0, |l, r| if r != 0 { r } else { l }, axis = 2), axis = 1) @ p=u8[300,50] q=u8[220,50]",
];

/// A shorter one is unrolled while the pairs are few.
const UNROLLED: &str = "max(sum(a * b, axis = 2), axis = 1) @ p=f32[300,27] q=f32[221,27]";

fn case(line: &str, rows: &str) -> Case {
    Case::parse(&format!("let a = p[{rows}, None, ..]; let b = q[None, .., ..]; {line}"))
}

/// The elements of the largest temporary, and of all the inputs.
fn stored(case: &Case, loops: bool) -> (usize, usize) {
    let program = Program::parse(&case.program).unwrap();
    let options = PlanOptions {
        fuse: true,
        longest_row: 1 << 14,
        loops,
        many_threads: loops,
        row_vector: 4,
        ..gpu_fuse_cpu::PLAN_OPTIONS
    };
    let plan = Plan::new(program.graph(), &case.specs(program.inputs()), options).unwrap();
    let lens = |test: fn(Role) -> bool| {
        plan.buffers.iter().filter(move |buffer| test(buffer.role)).map(|buffer| buffer.len)
    };
    (
        lens(|role| role == Role::Temporary).max().unwrap_or(0),
        lens(|role| matches!(role, Role::Input(_))).sum(),
    )
}

#[test]
fn only_few_pairs_are_stored() {
    for line in PROGRAMS {
        let (unrolling, inputs) = stored(&case(line, ".."), false);
        assert!(unrolling <= inputs, "{line}");
        assert!(stored(&case(line, ".."), true).0 < 1 << 16, "{line}");
        assert!(stored(&case(line, "-3.."), true).0 > 0, "{line}");
    }
}

#[test]
fn a_reshape_of_the_pairs_leaves_their_fold_a_loop() {
    let line = "let d = p[.., None, ..] - q; min(reshape(sum(d * d, axis = 2), [-1])) @ p=f32[300,64]:small q=f32[221,64]:small";
    let plan = generate(line, Arch(90)).plan;
    let mut steps = plan.stages.iter().flat_map(|stage| &stage.steps);
    assert!(steps.any(|step| matches!(step.action, Action::Loop { .. })));
    check_line(line, &Backend::both(0)).unwrap();
}

#[test]
fn stored_or_not_the_bits_are_the_same() {
    check_each(&[PROGRAMS, &[UNROLLED]].concat(), |line| {
        Backend::both(0).into_iter().try_for_each(|backend| {
            let run = |rows| backend.run(&case(line, rows)).map_err(|failure| format!("{line}\n  {failure}"));
            let (all, first, last) = (run("..")?, run("..3")?, run("-3..")?);
            let same = |k: usize| {
                all[k].bytes.starts_with(&first[k].bytes) && all[k].bytes.ends_with(&last[k].bytes)
            };
            (0..all.len())
                .all(same)
                .then_some(())
                .ok_or(format!("{line}\n  changes with the batch on {backend:?}"))
        })
    });
}
