//! Segments of any lengths give right results, and a GPU folds them without storing an array of the data's size.

use gpu_fuse::Arch;
use gpu_fuse_core::plan::{Action, Role};

use crate::backend::Backend;
use crate::case::lines;
use crate::corpus::generate;
use crate::large::check_against_cpu;
use crate::oracle::check_line;
use crate::tools::check_each;

#[test]
fn results() {
    let lines: Vec<&str> = lines(include_str!("segments.txt")).collect();
    check_each(&lines, |line| check_line(line, &Backend::all(0)));
}

/// Runs a line that a GPU folds in loops, against the CPU device's scan. Its sums are exact.
fn check_loops(line: &str) -> Result<(), String> {
    let mut steps = generate(line, Arch(90)).plan.stages.into_iter().flat_map(|stage| stage.steps);
    assert!(
        steps.any(|step| matches!(step.action, Action::Loop { passes: Some(_), .. })),
        "{line} has no loop"
    );
    check_against_cpu(line, 0, |found, wanted| found == wanted)
}

#[test]
fn loops_agree_with_a_scan() {
    let lines = [
        // No chunks, and then one, two and three levels of them.
        "let k = arange(12); sum(x, segments = k * k) @ x=f32[128,8192]",
        "let k = arange(27); max(x, axis = 1, segments = k * k) @ x=bf16[2,700,1500]:wild",
        "argmax(x, segments = arange(4) * 21001 + 7) @ x=f32[66000,16]:wild",
        "let k = arange(9); sum(x, segments = k * k * k * 1001) @ x=i32[524288,2]:wild",
        // A monoid that does not commute.
        "let k = arange(21); let (p, q) = reduce((x | 1, x), (1, 0), |(a, b), (c, d)| (a * c, b * c + d), segments = k * k * k); (p, q) @ x=i32[9000,117]:wild",
        // Totals that are folded again, in loops too. Many segments are empty.
        "let s = sum(x, segments = arange(601) / 3); (s - max(s), sum(s, segments = arange(5) * 149)) @ x=i32[300,3502]",
        // A thread takes four columns, from rows that are not aligned.
        "sum(x[.., 1..], segments = arange(513) * 3) @ x=f32[2048,513]",
    ];
    check_each(&lines, |line| check_loops(line));
}

#[test]
fn a_fault_in_a_head_a_chunk_or_a_tail_spoils_its_own_segment_alone() {
    check_each(&[2202, 3300, 4400], |bad| {
        let keeping = |kept: &str| {
            check_loops(&format!(
                "let rows = take(x, (arange(8192) == {bad}) as i64 * 9, axis = 0); \
                 if arange(3)[.., None] {kept} {{ sum(rows, segments = arange(4) * 2200 + 1) }} else {{ 0 }} @ x=i32[6,128]"
            ))
        };
        match keeping("== 1") {
            Err(error) if error.contains("out of range") && !error.contains("Cpu") => keeping("!= 1"),
            other => Err(format!("row {bad} gave {other:?}")),
        }
    });
}

#[test]
fn a_fold_stores_only_the_totals_of_chunks() {
    for (line, items) in [
        ("sum(x, segments = o) @ x=f32[67108864] o=i64[1048577]", 1 << 26),
        (
            "sum(x * take(y, i), segments = o) @ x=f32[8388608] y=f32[1000] i=i32[8388608] o=i32[1048577]",
            1 << 23,
        ),
        ("max(take(x, i, axis = 0), segments = o) @ x=f32[9000,128] i=i64[1048576] o=i64[169344]", 1 << 27),
    ] {
        let plan = generate(line, Arch(90)).plan;
        let temporaries = plan.buffers.iter().filter(|buffer| buffer.role == Role::Temporary);
        assert!(temporaries.map(|buffer| buffer.len).sum::<usize>() < items / 10, "{line}\n{plan}");
    }
}
