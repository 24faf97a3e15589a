//! Long sums keep their error bound.

use gpu_fuse::{Device, Program};
use gpu_fuse_codegen::policy::LONGEST_CHAIN;
use gpu_fuse_codegen::{Arch, Compiled, Schedule};
use gpu_fuse_core::{ArraySpec, DType, InputSpec, Plan};

use crate::backend::{Backend, download};
use crate::case::{Case, Input};
use crate::tensor::Strided;
use crate::tools::{check_each, on_gpu, skipped};

const MOST_EMULATED_POINTS: usize = 6_000_000;
const SIZES: usize = 12;

/// Each adds along the first axis of `x`, whose shape follows.
const PROGRAMS: &[(&str, [usize; 2])] = &[
    ("sum(x, axis = 0)", [140_001, 37]),
    ("sum(x, axis = 0)", [4099, 20_000]),
    ("sum(x, axis = 0)", [700_001, 101]),
    ("sum(x, axis = 0)", [8_000_000, 12]),
    ("sum(x * (max(x, axis = 1, keepdims = true) > 0.0) as f32, axis = 0)", [80_000, 64]),
    ("sum(x * (max(x, axis = 1, keepdims = true) > 0.0) as f32, axis = 0)", [1_000_000, 64]),
    ("sum(transpose(x), axis = 1)", [400_000, 12]),
    ("cumsum(x, axis = 0)[-1]", [140_001, 37]),
    ("cumsum(x, axis = 0)[-1]", [3001, 40_000]),
    ("cumsum(x, axis = 0)[-1]", [30_000, 4200]),
];

/// The promised error, in units of roundoff, with the logarithm rounded down.
fn bound(terms: usize) -> f64 {
    f64::from(64 + 4 * terms.ilog2())
}

/// Adds a 1, and then terms too small to change it. How small that is depends on how many a thread adds before they
/// meet the 1, so each sum has another size.
fn check(program: &str, [terms, sums]: [usize; 2], backend: Backend) -> Result<(), String> {
    let small = format!("exp2(-24.0 - (arange({sums}) % {SIZES}) as f32)");
    let fill =
        Program::parse(&format!("if arange({terms})[.., None] == 0 {{ 1.0 }} else {{ {small} }}")).unwrap();
    let x = download(&fill.call_on(&Device::cpu(), &[]).unwrap()[0]).unwrap();
    let case = Case { program: program.into(), inputs: vec![("x".into(), Input::Array(Strided::dense(x)))] };
    let results = backend.run(&case).map_err(|failure| format!("{program}: {failure}"))?.remove(0);
    let unit = 0.5f64.powi(24);
    let error = |(column, bytes): (usize, &[u8; 4])| {
        let exact = 1.0 + (terms - 1) as f64 * unit / f64::from(1 << (column % SIZES));
        (f64::from(f32::from_le_bytes(*bytes)) - exact).abs() / (exact * unit)
    };
    let worst = results.bytes.as_chunks().0.iter().enumerate().map(error).fold(0.0, f64::max);
    let bound = bound(terms);
    (worst <= bound).then_some(()).ok_or(format!(
        "{program} over {terms} x {sums} on {backend:?}: an error of {worst:.0} units, over {bound}"
    ))
}

#[test]
fn small_terms_after_a_large_one_are_not_lost() {
    let fits = |shape: &[usize; 2]| on_gpu() || shape[0] * shape[1] <= MOST_EMULATED_POINTS;
    let (run, left): (Vec<_>, Vec<_>) = PROGRAMS.iter().partition(|(_, shape)| fits(shape));
    if !left.is_empty() {
        skipped("the largest sums, which need a GPU");
    }
    check_each(&run, |&&(program, shape)| {
        Backend::both(0).into_iter().try_for_each(|backend| check(program, shape, backend))
    });
}

/// Each adds along the given axis of `x`.
const LAYOUTS: &[(&str, usize)] = &[
    ("sum(x, axis = 0)", 0),
    ("sum(x, axis = 1)", 1),
    ("sum(transpose(x), axis = 1)", 0),
    ("sum(x - max(x, axis = 1, keepdims = true), axis = 0)", 0),
    ("sum(x - max(x, axis = 0, keepdims = true), axis = 0)", 0),
    ("sum(x - max(x, axis = 1, keepdims = true), axis = 1)", 1),
    ("sum(exp(x[.., ..1] - x[0]), axis = 0)", 0),
    ("sum(exp(x[.., ..1] - x[0]), axis = 1)", 1),
];

/// At most, how many additions a term passes through in the stage of `schedule`.
fn additions(plan: &Plan, schedule: &Schedule) -> usize {
    let &Schedule { team_size, vector, span, parts, chains, .. } = schedule;
    let stage = &plan.stages[schedule.stage];
    let tree = |leaves: usize| leaves.next_power_of_two().ilog2() as usize;
    let chain = |links: usize| if chains > 1 { LONGEST_CHAIN + tree(chains) } else { links };
    if stage.steps.iter().filter_map(|step| step.action.monoid()).all(|monoid| plan.monoids[monoid].exact) {
        0
    } else if stage.group > 1 {
        chain(stage.group)
    } else {
        let finisher = if parts > 1 { parts.div_ceil(team_size) + tree(team_size) } else { 0 };
        tree(vector) + chain(span.div_ceil(team_size * vector)) + tree(team_size) + finisher
    }
}

/// Each addition costs a term at most one unit, so this holds the bound for any data.
#[test]
fn no_term_passes_through_more_additions_than_the_bound_has_units() {
    let lengths = (7..=34).flat_map(|power| [(1usize << power) - 1, 3 << (power - 2)]);
    let shapes = lengths.flat_map(|terms| [1, 3, 12, 42, 108, 1001, 4096, 300_000].map(|sums| [terms, sums]));
    let shapes: Vec<_> = shapes.filter(|[terms, sums]| terms * sums < 1 << 35).collect();
    let dtypes = [DType::F64, DType::F32, DType::F16, DType::F8E4M3];
    let cases: Vec<_> = LAYOUTS.iter().flat_map(|&layout| dtypes.map(|dtype| (layout, dtype))).collect();
    check_each(&cases, |&((text, axis), dtype)| {
        let program = Program::parse(text).unwrap();
        shapes.iter().try_for_each(|&(mut shape)| {
            shape.rotate_left(axis);
            let spec = InputSpec::Array(ArraySpec::contiguous(dtype, &shape));
            let Compiled { plan, kernels, .. } = program.generate(&[spec], Arch(90)).unwrap();
            let count: usize = kernels[0].schedules.iter().map(|schedule| additions(&plan, schedule)).sum();
            let bound = bound(shape[axis]);
            (count as f64 <= bound)
                .then_some(())
                .ok_or(format!("{text} of {dtype}{shape:?}: {count} additions, over {bound}"))
        })
    });
}
