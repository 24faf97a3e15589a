//! The programs of corpus.txt give right results.

use gpu_fuse::Program;
use gpu_fuse_codegen::{Arch, Compiled};

use crate::backend::Backend;
use crate::case::{lines, specs_of};
use crate::oracle::check_line;
use crate::tools::check_each;

/// The name and line of each program of `text`.
pub fn named(text: &str) -> Vec<(&str, &str)> {
    lines(text).map(|line| line.split_once(": ").expect("a line opens with its name")).collect()
}

pub fn entries() -> Vec<(&'static str, &'static str)> {
    named(include_str!("corpus.txt"))
}

/// Those, and the large programs.
pub fn all_entries() -> Vec<(&'static str, &'static str)> {
    [entries(), crate::large::entries()].concat()
}

pub fn generate(line: &str, arch: Arch) -> Compiled {
    let program = Program::parse(line.split('@').next().unwrap().trim()).unwrap();
    program.generate(&specs_of(line, program.inputs()), arch).unwrap()
}

/// This is the test to run under compute-sanitizer.
#[test]
fn results_are_right() {
    check_each(&entries(), |(_, line)| check_line(line, &Backend::both(0)));
}

#[test]
fn every_choice_of_a_schedule_is_covered() {
    let kernels = all_entries().into_iter().flat_map(|(_, line)| generate(line, Arch(90)).kernels);
    let schedules = kernels.flat_map(|kernel| kernel.schedules);
    let text: String =
        schedules.map(|schedule| format!("{schedule:?} scope: {:?} ", schedule.scope())).collect();
    let choices = [
        ("scope", "Thread Warp Block Cluster Grid"),
        ("positions", "I32 I64"),
        ("row_order", "Strided Adjacent"),
        ("split", "Whole Independent Cluster Gather LookBack"),
        ("walk", "Contiguous WithTail Interleaved"),
        ("cover", "Flat Padded"),
        ("patch", "Along Alternating Down"),
        ("home", "Tile Row Shared"),
        ("loads", "Direct WithLines Staged"),
        ("stores", "Direct Rotated Compacted"),
    ];
    let each =
        choices.into_iter().flat_map(|(field, all)| all.split(' ').map(move |one| format!("{field}: {one}")));
    assert_eq!(each.filter(|choice| !text.contains(choice)).collect::<Vec<_>>(), [""; 0]);
}
