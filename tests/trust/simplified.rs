//! The planner's splitting, unrolling and peeling give right results, and take away the work that they are there for.

use gpu_fuse::{Arch, Program};
use gpu_fuse_core::Plan;
use gpu_fuse_core::plan::{Action, Stage};

use crate::backend::Backend;
use crate::case::{lines, specs_of};
use crate::oracle::check_line;
use crate::tools::check_each;

#[test]
fn results() {
    let lines: Vec<&str> = lines(include_str!("simplified.txt")).collect();
    check_each(&lines, |line| check_line(line, &Backend::all(0)));
}

/// The GPU's plan for `PROGRAM @ NAME=DTYPE[EXTENTS] …`.
fn plan(line: &str) -> Plan {
    let program = Program::parse(line.split_once('@').unwrap().0).unwrap();
    gpu_fuse_codegen::generate(program.graph(), &specs_of(line, program.inputs()), Arch(90), true)
        .unwrap()
        .plan
}

fn largest(plan: &Plan) -> &Stage {
    plan.stages.iter().max_by_key(|stage| stage.row_count() * stage.row_len()).unwrap()
}

#[test]
fn reshapes_joins_and_affine_indices_leave_plain_strides() {
    for line in [
        "reshape(layer_norm(reshape(x, [16, 32, -1])), shape(x)) * w[.., None, None] @ x=bf16[16,320,32,32] w=bf16[320]",
        "sum(x * reshape(w * s[.., .., None], [4096, -1]), axis = 1) @ x=bf16[4096] w=i8[4096,32,128] s=bf16[4096,32]",
        "x * c + concatenate([-x[.., 64..], x[.., ..64]], axis = 1) * s @ x=bf16[9000,128] c=bf16[128] s=bf16[128]",
        "let s = stack([roll(x, 1, axis = 0), x, roll(x, 1, axis = 1)]); s / sum(s, axis = 0) @ x=f32[1024,1024]",
        "max(windows(pad(x, 1, mode = \"reflect\"), 3, axis = [0, 1]), axis = [2, 3]) @ x=f32[1000,1000]",
        "take(x, minimum(arange(size(x)) + 1, size(x) - 1)) - take(x, arange(size(x)) / 8) @ x=f32[1000000]",
    ] {
        let plan = plan(line);
        let gathers = |action: &Action| action.position().is_some_and(|position| position.dynamic.is_some());
        assert!(!largest(&plan).steps.iter().any(|step| gathers(&step.action)), "{line}\n{plan}");
        assert!(plan.faults.is_empty(), "{line} cannot fault\n{plan}");
    }
}

#[test]
fn arithmetic_on_positions_has_32_bits_where_they_fit() {
    let arithmetic = |line| {
        let steps = largest(&plan(line)).steps.clone();
        steps
            .into_iter()
            .filter(|step| matches!(step.action, Action::Map(..)))
            .map(|step| step.dtype.size())
            .max()
    };
    assert_eq!(arithmetic("(q[.., None] >> 4 * arange(8)) & 15 @ q=i32[1000]"), Some(4));
    assert_eq!(arithmetic("take(x, i, axis = 0) @ x=f32[5000,100] i=i32[77]"), Some(4));
    assert_eq!(arithmetic("arange(100000) * 100000 > x @ x=i32[100000]"), Some(8));
}

#[test]
fn folds_of_one_array_share_a_pass() {
    for line in [
        "(sum(x * y), sum(x, axis = 0)) @ x=f32[4096,1024] y=f32[4096,1024]",
        "(max(x), sum(x * y, axis = 1)) @ x=f32[4096,1024] y=f32[4096,1024]",
    ] {
        let plan = plan(line);
        assert_eq!(
            plan.stages.iter().filter(|stage| stage.row_count() * stage.row_len() > 4096).count(),
            1,
            "{plan}"
        );
    }
    assert_eq!(plan("layer_norm(x) @ x=f32[8,200000]").stages.len(), 2);
}
