//! The programs of corpus.txt give right results.

use std::collections::BTreeSet;

use gpu_fuse::Program;
use gpu_fuse_codegen::{Arch, Compiled};

use crate::backend::Backend;
use crate::case::{lines, specs_of};
use crate::oracle::check_line;
use crate::tools::check_each;

/// Each program's name and line.
pub fn entries() -> Vec<(&'static str, &'static str)> {
    let lines = lines(include_str!("corpus.txt"));
    lines.map(|line| line.split_once(": ").expect("a line opens with its name")).collect()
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
fn every_team_is_covered() {
    let kernels = entries().into_iter().flat_map(|(_, line)| generate(line, Arch(90)).kernels);
    let teams: BTreeSet<String> =
        kernels.flat_map(|kernel| kernel.schedules).map(|schedule| schedule.scope().to_string()).collect();
    assert_eq!(Vec::from_iter(teams), ["block", "cluster", "grid", "thread", "warp"]);
}
