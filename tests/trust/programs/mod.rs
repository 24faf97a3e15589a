//! Random programs agree with the oracle on every back end. A failure shrinks to one line.

mod author;
mod indices;
mod loops;
mod order;
mod products;
mod sketch;
mod steps;
mod windows;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use gpu_fuse_codegen::Arch;
use gpu_fuse_core::{DType, Function};
use proptest::prelude::Rng;
use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use self::author::Author;
use self::sketch::{Sketch, words};
use self::steps::Step;
use crate::backend::Backend;
use crate::case::{hash, lines};
use crate::emulator::Machine;
use crate::oracle::{Expected, check_line};
use crate::tools::{check_each, on_gpu, setting};

/// A run stops after this many failures, which are often one fault.
const MOST_FAILURES: usize = 4;

#[derive(Clone, Copy, Debug)]
struct Programs {
    steps: &'static [(usize, Step)],
    most_elements: usize,
}

/// Tries the simpler forms of the simplest failing sketch in turn.
struct Shrinker {
    failing: Sketch,
    trial: Sketch,
    untried: Option<std::vec::IntoIter<Sketch>>,
}

impl Strategy for Programs {
    type Tree = Shrinker;
    type Value = Sketch;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let sketch = Author::write(runner.rng().next_u64(), self.steps, self.most_elements);
        Ok(Shrinker { failing: sketch.clone(), trial: sketch, untried: None })
    }
}

impl ValueTree for Shrinker {
    type Value = Sketch;

    fn current(&self) -> Sketch {
        self.trial.clone()
    }

    fn simplify(&mut self) -> bool {
        (self.failing, self.untried) = (self.trial.clone(), Some(self.trial.simpler().into_iter()));
        self.complicate()
    }

    fn complicate(&mut self) -> bool {
        let next = self.untried.as_mut().and_then(Iterator::next);
        let found = next.is_some();
        self.trial = next.unwrap_or_else(|| self.failing.clone());
        found
    }
}

/// The back ends for a program's seed. A quarter of the emulated kernels are for older GPUs, some are unfused,
/// and over a third have the schedules of large arrays.
fn backends(seed: u64) -> Vec<Backend> {
    let vary = |backend| match (backend, seed / 4 % 16) {
        (Backend::Emulated(machine), 0 | 1) => Backend::Emulated(Machine { arch: Arch(75), ..machine }),
        (Backend::Emulated(machine), 2 | 3) => Backend::Emulated(Machine { arch: Arch(80), ..machine }),
        (Backend::Emulated(machine), 4) => Backend::Emulated(Machine { fuse: false, ..machine }),
        (Backend::Emulated(machine), 5..11) => Backend::Emulated(Machine { miniature: true, ..machine }),
        _ => backend,
    };
    // On a GPU, an unfused run compiles a kernel for each operation.
    let backends = if on_gpu() && !seed.is_multiple_of(8) { Backend::both(seed) } else { Backend::all(seed) };
    backends.into_iter().map(vary).collect()
}

/// Checks the one program that `seed` gives.
fn check_program(programs: Programs, seed: u64, backends: Vec<Backend>) -> Result<(), String> {
    let rng_seed = RngSeed::Fixed(seed);
    let config = Config {
        cases: 1,
        max_shrink_iters: 400,
        max_shrink_time: 30_000,
        failure_persistence: None,
        rng_seed,
        ..Config::default()
    };
    // Only the first back end that fails is run while shrinking.
    let suspects = RefCell::new(backends);
    let verdict = TestRunner::new(config).run(&programs, |sketch| {
        let case = sketch.case();
        let expected = Expected::of(&case).map_err(TestCaseError::reject)?;
        for backend in suspects.clone().into_inner() {
            if let Err(complaint) = expected.check(&case, backend) {
                suspects.replace(vec![backend]);
                return Err(TestCaseError::fail(complaint));
            }
        }
        Ok(())
    });
    verdict.map_err(|error| match error {
        TestError::Fail(complaint, sketch) => {
            format!("FUSE_TEST_SEED={seed} FUSE_TEST_CASE='{sketch:?}'\n{complaint}")
        }
        TestError::Abort(reason) => reason.to_string(),
    })
}

/// Checks `share` times a third of the number of programs that is asked for.
fn check_programs(name: &str, programs: Programs, share: u64, backends: fn(u64) -> Vec<Backend>) {
    let count = share * setting("FUSE_TEST_PROGRAMS").unwrap_or(240).div_ceil(3);
    let first = hash((name, setting("FUSE_TEST_SEED"))) >> 40;
    let failures = AtomicUsize::new(0);
    check_each(&(first..first + count).collect::<Vec<_>>(), |&seed| {
        if failures.load(Ordering::Relaxed) >= MOST_FAILURES {
            return Ok(());
        }
        check_program(programs, seed, backends(seed)).inspect_err(|failure| {
            // With `--nocapture`, a long run shows its failures as they come.
            println!("{failure}");
            failures.fetch_add(1, Ordering::Relaxed);
        })
    });
}

fn check_family(name: &str, steps: &'static [(usize, Step)]) {
    let most_elements = setting("FUSE_TEST_ELEMENTS").unwrap_or(300_000) as usize;
    check_programs(name, Programs { steps, most_elements }, 1, backends);
}

/// The random program of any family that `seed` gives, as a line.
pub fn line(seed: u64, most_elements: usize) -> String {
    format!(
        "{:?}",
        Author::write(seed, steps::FAMILIES[seed as usize % steps::FAMILIES.len()], most_elements)
    )
}

/// A fixed set of random programs, as lines. They are small, since writing one evaluates it.
pub fn seeded_lines() -> Vec<String> {
    let seeded = (0..setting("FUSE_TEST_PROGRAMS").unwrap_or(600)).map(|seed| line(seed, 5000));
    seeded.chain(lines(include_str!("../regressions.txt")).map(String::from)).collect()
}

#[test]
fn flat() {
    check_family("flat", steps::FLAT);
}

#[test]
fn axes() {
    check_family("axes", steps::AXES);
}

#[test]
fn windows() {
    check_family("windows", steps::WINDOWS);
}

#[test]
fn order() {
    check_family("order", steps::ORDER);
}

#[test]
fn products() {
    check_family("products", steps::PRODUCTS);
}

#[test]
fn indices() {
    check_family("indices", steps::INDICES);
}

#[test]
fn loops() {
    check_family("loops", steps::LOOPS);
}

#[test]
fn scans() {
    check_family("scans", steps::SCANS);
}

#[test]
fn mixed() {
    check_family("mixed", &steps::MIXED);
}

/// Most faults of the planner show at any size, and the CPU device runs a plan with nothing to compile.
#[test]
fn tiny() {
    for (name, steps) in [
        ("tiny axes", steps::AXES),
        ("tiny scans", steps::SCANS),
        ("tiny windows", steps::WINDOWS),
        ("tiny order", steps::ORDER),
        ("tiny loops", steps::LOOPS),
        ("tiny indices", steps::INDICES),
        ("tiny mixed", &steps::MIXED),
    ] {
        let backends = |_| if on_gpu() { vec![Backend::Cpu] } else { vec![Backend::Fused, Backend::Unfused] };
        check_programs(name, Programs { steps, most_elements: 100 }, 15, backends);
    }
}

#[test]
fn every_function_and_dtype_is_written() {
    let write = |seed: u64| Author::write(seed, steps::FAMILIES[seed as usize % steps::FAMILIES.len()], 20);
    let text: String = (0..1200).map(|seed| format!("{:?}\n", write(seed))).collect();
    let (words, symbols): (BTreeSet<&str>, BTreeSet<&str>) =
        (words(&text).collect(), text.split([' ', 'x', 'v']).collect());
    let names = Function::all().map(Function::name).chain(DType::ALL.iter().map(|dtype| dtype.name()));
    // `gradients::` differentiates these programs.
    let names = names.filter(|name| !["grad", "vjp", "jvp", "stop_gradient"].contains(name));
    let is_written = |name: &&str| words.contains(name) || symbols.contains(name);
    assert_eq!(names.filter(|name| !is_written(name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn regressions() {
    let lines: Vec<&str> = lines(include_str!("../regressions.txt")).collect();
    check_each(&lines, |line| check_line(line, &Backend::all(0)));
}

/// Only the schedules of large arrays give this program persistent blocks.
#[test]
fn a_persistent_block_checks_out_after_a_stage_with_no_sweep() -> Result<(), String> {
    let line = "let v = reduce(x as u32, 0, |a, b| a ^ b); \
        histogram(filter(v, v >= 1e30), bins = 4096, min = -1000.0, max = 7e4, weights = 0.1) @ x=bool[2,14]";
    let machine = Machine { miniature: true, ..Machine::new(Arch(90), 1) };
    if crate::emulator::available() { check_line(line, &[Backend::Emulated(machine)]) } else { Ok(()) }
}

#[test]
#[ignore = "runs the lines in FUSE_TEST_CASE"]
fn given() {
    let text = std::env::var("FUSE_TEST_CASE").expect("FUSE_TEST_CASE holds `PROGRAM @ NAME=f32[3,4] …`");
    let seed = setting("FUSE_TEST_SEED").unwrap_or(20);
    check_each(&lines(&text).collect::<Vec<_>>(), |line| check_line(line, &backends(seed)));
}
