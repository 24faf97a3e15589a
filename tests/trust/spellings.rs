//! The spelling does not set the speed: random programs make the same passes over memory under each respelling that
//! [`is_seen_through`], and take no more scratch than unfused under any.
//!
//! A program is a chain of steps on an array of three axes, far larger than the cache. Nothing is run.

use fastrand::Rng;
use gpu_fuse::explain::Explanation;
use gpu_fuse::{Arch, Program};

use crate::case::specs_of;
use crate::tools::{check_each, setting};

const SHAPES: [[usize; 3]; 3] = [[512, 256, 1024], [4096, 512, 64], [96, 1000, 1400]];
/// Partial results of folds may differ between spellings, by this share of the traffic.
const TOLERANCE: f64 = 0.1;
/// What a fused kernel may take beyond the least, to spare its stages some waits.
const SCRATCH_SLACK: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Map,
    /// With a second input of the same shape.
    Zip,
    /// With a vector along the last axis.
    Scale,
    Softmax(usize),
    Centre(usize),
    Scan(usize),
    /// Only the last step reduces.
    Sum(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Spelling {
    Plain,
    /// The step works on a matrix: two axes that it does not run along are merged.
    Reshaped,
    /// It works on a transpose that exchanges these axes.
    Transposed(usize, usize),
    /// It works on each half of an axis that it does not run along, and the results are joined.
    Joined(usize),
    /// Its operand goes through a wider dtype.
    Widened,
}

impl Step {
    fn random(rng: &mut Rng, is_last: bool) -> Step {
        let axis = rng.usize(..3);
        let all = [
            Step::Map,
            Step::Zip,
            Step::Scale,
            Step::Softmax(axis),
            Step::Centre(axis),
            Step::Scan(axis),
            Step::Sum(axis),
        ];
        all[rng.usize(..all.len() - usize::from(!is_last))]
    }

    fn axis(self) -> Option<usize> {
        match self {
            Step::Map | Step::Zip | Step::Scale => None,
            Step::Softmax(axis) | Step::Centre(axis) | Step::Scan(axis) | Step::Sum(axis) => Some(axis),
        }
    }

    /// The step along `axis`, where `view` gives each operand the step's layout.
    fn text(self, view: impl Fn(&str) -> String, axis: usize) -> String {
        let v = view("v");
        match self {
            Step::Map => format!("tanh({v})"),
            Step::Zip => format!("({v} * {})", view("y")),
            Step::Scale => format!("({v} + {})", view("broadcast_to(w, shape(x))")),
            Step::Softmax(_) => format!("softmax({v}, axis = {axis})"),
            Step::Centre(_) => format!("({v} - mean({v}, axis = {axis}, keepdims = true))"),
            Step::Scan(_) => format!("cumsum({v}, axis = {axis})"),
            Step::Sum(_) => format!("sum({v}, axis = {axis}, keepdims = true)"),
        }
    }

    /// Every other way to write it.
    fn spellings(self) -> Vec<Spelling> {
        let halves = (0..3).filter(|&axis| Some(axis) != self.axis()).map(Spelling::Joined);
        let transposes = [(0, 1), (0, 2), (1, 2)].map(|(a, b)| Spelling::Transposed(a, b));
        let reshaped = (self.axis() != Some(1)).then_some(Spelling::Reshaped);
        halves.chain(transposes).chain(reshaped).chain([Spelling::Widened]).collect()
    }

    fn spelt(self, spelling: Spelling, shape: [usize; 3]) -> String {
        let (axis, mut result) = (self.axis().unwrap_or(2), shape);
        if let Step::Sum(axis) = self {
            result[axis] = 1;
        }
        match spelling {
            Spelling::Plain => self.text(str::to_owned, axis),
            Spelling::Widened => self.text(|v| format!("({v} as f64 as f32)"), axis),
            Spelling::Reshaped => {
                let matrix =
                    if axis == 0 { [shape[0], shape[1] * shape[2]] } else { [shape[0] * shape[1], shape[2]] };
                format!(
                    "reshape({}, {result:?})",
                    self.text(|v| format!("reshape({v}, {matrix:?})"), axis.min(1))
                )
            }
            Spelling::Transposed(a, b) => {
                let mut order = [0, 1, 2];
                order.swap(a, b);
                let transposed = |v: &str| format!("transpose({v}, axes = {order:?})");
                transposed(&self.text(transposed, order[axis]))
            }
            Spelling::Joined(along) => {
                let (half, before) = (shape[along] / 2, ".., ".repeat(along));
                let [low, high] = [format!("..{half}"), format!("{half}..")]
                    .map(|range| self.text(|v| format!("{v}[{before}{range}]"), axis));
                format!("concatenate([{low}, {high}], axis = {along})")
            }
        }
    }
}

fn line(steps: &[Step], spellings: &[Spelling], shape: [usize; 3]) -> String {
    let lets = steps
        .iter()
        .zip(spellings)
        .map(|(step, &spelling)| format!("let v = {}; ", step.spelt(spelling, shape)));
    let [a, b, c] = shape;
    format!("let v = x; {}v @ x=f32[{a},{b},{c}] y=f32[{a},{b},{c}] w=f32[{c}]", lets.collect::<String>())
}

/// The explanation of `line`, if it needs no more scratch than its unfused run.
fn explain(line: &str) -> Result<Explanation, String> {
    let program = Program::parse(line.split('@').next().unwrap()).unwrap();
    let explanation = program.explain(&specs_of(line, program.inputs()), Arch(90)).unwrap();
    let (fused, unfused) = (explanation.cost.scratch_bytes, explanation.unfused.unwrap().scratch_bytes);
    match fused <= unfused + SCRATCH_SLACK {
        true => Ok(explanation),
        false => Err(format!("{line}\n  takes {fused} bytes of scratch, and {unfused} unfused")),
    }
}

/// Whether the planner is known to see through `spelling` in a program of `steps`, beside `others`. Where it is
/// not, the spelling may cost a pass or two.
fn is_seen_through(spelling: Spelling, steps: &[Step], others: &[Spelling]) -> bool {
    let along_axes = steps.iter().filter(|step| step.axis().is_some()).count();
    let only_maps_and_sums = steps.iter().all(|step| step.axis().is_none() || matches!(step, Step::Sum(_)));
    match spelling {
        Spelling::Plain | Spelling::Widened => true,
        Spelling::Reshaped => along_axes <= 1,
        Spelling::Transposed(0, 1) if along_axes == 1 && !others.contains(&Spelling::Reshaped) => true,
        Spelling::Transposed(..) => only_maps_and_sums,
        Spelling::Joined(_) => steps.len() == 1,
    }
}

/// A shape, the steps of a program, and a spelling for each.
fn random_programs() -> Vec<([usize; 3], Vec<Step>, Vec<Spelling>)> {
    let mut rng = Rng::with_seed(setting("FUSE_TEST_SEED").unwrap_or(0));
    let program = |_| {
        let count = rng.usize(1..=3);
        let steps: Vec<_> = (1..=count).map(|number| Step::random(&mut rng, number == count)).collect();
        let spellings = steps.iter().map(|step| rng.choice(step.spellings()).unwrap()).collect();
        (SHAPES[rng.usize(..SHAPES.len())], steps, spellings)
    };
    (0..setting("FUSE_TEST_PROGRAMS").unwrap_or(200)).map(program).collect()
}

#[test]
fn a_respelt_program_makes_the_same_passes() {
    check_each(&random_programs(), |(shape, steps, spellings)| {
        let seen = |&spelling: &Spelling| {
            if is_seen_through(spelling, steps, spellings) { spelling } else { Spelling::Plain }
        };
        let [plain, respelt] = [vec![Spelling::Plain; steps.len()], spellings.iter().map(seen).collect()]
            .map(|spellings| line(steps, &spellings, *shape));
        let [wanted, found] = [explain(&plain)?, explain(&respelt)?].map(|each| each.cost.traffic.total());
        let same = (found as f64 / wanted as f64 - 1.0).abs() < TOLERANCE;
        same.then_some(()).ok_or(format!("{respelt}\n  moves {found} bytes, but {wanted} as\n{plain}"))
    });
}

#[test]
fn no_spelling_takes_more_scratch_than_unfused() {
    check_each(&random_programs(), |(shape, steps, spellings)| {
        explain(&line(steps, spellings, *shape)).map(drop)
    });
}
