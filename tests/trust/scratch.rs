//! Scratch memory is used again once it is dead, and only by stages that wait for its last users.

use std::collections::BTreeSet;

use gpu_fuse::{Arch, Program};
use gpu_fuse_core::Plan;
use gpu_fuse_core::plan::Role;

use crate::backend::Backend;
use crate::case::specs_of;
use crate::corpus::generate;
use crate::large::check_against_cpu;
use crate::oracle::check_line;
use crate::tools::check_each;

/// `count` steps of a stencil on `x`.
fn stencil_steps(count: usize, input: &str) -> String {
    let step = "let x = roll(x, 1, axis = 0) + roll(x, -1, axis = 0) + roll(x, 1, axis = 1) - roll(x, -1, axis = 1); ";
    format!("{}x @ x={input}", step.repeat(count))
}

/// Scans of `x`, each read in another order and so stored. No one of them needs another.
fn independent_scans(count: usize, input: &str) -> String {
    let results: Vec<_> = (1..=count).map(|k| format!("max(flip(cumsum(x[{k}..])) ^ x[{k}..])")).collect();
    format!("({}) @ x={input}", results.join(", "))
}

fn temporary_bytes(plan: &Plan) -> impl Iterator<Item = usize> {
    let temporaries = plan.buffers.iter().filter(|buffer| buffer.role == Role::Temporary);
    temporaries.map(|buffer| buffer.len * buffer.dtype.size())
}

#[test]
fn a_program_needs_no_more_than_its_unfused_run() {
    const GIB: usize = 1 << 30;
    for (line, most) in
        [(stencil_steps(100, "f32[16384,16384]"), 2 * GIB), (independent_scans(6, "i64[134217728]"), GIB)]
    {
        let (fused, program) =
            (generate(&line, Arch(90)), Program::parse(line.split('@').next().unwrap()).unwrap());
        let unfused = program.unfused().generate(&specs_of(&line, program.inputs()), Arch(90)).unwrap();
        assert!(temporary_bytes(&fused.plan).sum::<usize>() > 2 * most, "{line} has little to reuse");
        assert!(fused.scratch_bytes <= most + (1 << 20), "{line} takes {}", fused.scratch_bytes);
        assert!(fused.scratch_bytes <= unfused.scratch_bytes, "{line}");
    }
}

#[test]
fn a_place_is_taken_only_after_waiting_for_its_users() {
    let lines = [stencil_steps(12, "i32[40,40]"), independent_scans(4, "i64[300]")];
    for (line, slack) in lines.iter().flat_map(|line| [(line, 0), (line, 1 << 20)]) {
        let mut plan = generate(line, Arch(90)).plan;
        let (before, scratch) = (plan.stages.clone(), plan.scratch_in_parallel(1, slack));
        assert!(slack == 0 || plan.stages == before, "{line} waits for the sake of a few bytes");
        assert!(scratch.bytes <= plan.scratch_in_sequence(1).bytes + slack);
        let (mut awaited, mut uses) = (Vec::<BTreeSet<usize>>::new(), Vec::new());
        for (number, stage) in plan.stages.iter().enumerate() {
            awaited.push(
                stage.needs.iter().flat_map(|&need| awaited[need].iter().copied().chain([need])).collect(),
            );
            let buffers = stage.steps.iter().flat_map(|step| step.action.buffers());
            for &id in buffers.filter(|&&id| plan.buffers[id].role == Role::Temporary) {
                let start = scratch.offsets[id];
                let end = start + plan.buffers[id].len * plan.buffers[id].dtype.size();
                for &(user, other, other_start, other_end) in &uses {
                    let clashes = other != id && start < other_end && other_start < end;
                    assert!(!clashes || awaited[number].contains(&user), "b{id} and b{other} of\n{plan}");
                }
                uses.push((number, id, start, end));
            }
        }
    }
}

/// The emulator has all temporaries in one region, so its race checker sees each reuse.
#[test]
fn results_are_right_where_places_are_reused() {
    let small = [
        stencil_steps(12, "i32[40,70]"),
        format!("{}x @ x=i32[20000]", "let x = cumsum(flip(x)); ".repeat(5)),
    ];
    let large = independent_scans(3, "i64[140000]");
    for line in small.iter().chain([&large]) {
        let compiled = generate(line, Arch(90));
        assert!(compiled.scratch_bytes < temporary_bytes(&compiled.plan).sum(), "{line} reuses nothing");
    }
    check_each(&small, |line| check_line(line, &Backend::both(0)));
    check_against_cpu(&large, 0, |found, wanted| found == wanted).unwrap();
}
