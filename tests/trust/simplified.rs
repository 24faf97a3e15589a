//! The planner's splitting, unrolling and peeling give right results, and take away the work that they are there for.

use gpu_fuse::{Arch, Program};
use gpu_fuse_core::plan::{Action, Role, Stage, Step};
use gpu_fuse_core::{Op, Plan};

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
        "let d = roll(x, 1, axis = 0) + roll(x, 1, axis = 1); (d, sum(d * x)) @ x=f32[1024,1024]",
        "softmax(windows(pad(x, 200, mode = \"reflect\"), 400, step = 160)) @ x=f32[480000]",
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
    assert_eq!(
        arithmetic("take(t, clamp(floor(x), 0, size(t) - 2) as i64 + 1) @ t=f32[99] x=f32[5000]"),
        Some(4)
    );
    let resized = "take(x, ((arange(512) as f32 + 0.5) * 0.5) as i64, axis = 1) @ x=f32[99,256]";
    assert!(arithmetic(resized) == Some(4) && plan(resized).faults.is_empty());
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
    let short = plan("let y = cumsum(x, axis = 1); (sum(y, axis = 0), sum(y, axis = 1)) @ x=f32[1000000,50]");
    assert!(
        short.buffers.iter().all(|buffer| buffer.role != Role::Temporary || buffer.len < 1 << 20),
        "{short}"
    );
    let weighted = plan("sum(softmax(sum(x * x, axis = 1))[.., None] * x, axis = 0) @ x=f32[1024,210]");
    assert!(weighted.stages.iter().all(|stage| stage.group == 1), "nothing can be shared\n{weighted}");
    let scanned = plan("sum(cumsum(x, axis = -1) * c, axis = 1) @ x=f32[512,16,1024] c=f32[16,1024]");
    let stored = scanned.buffers.iter().filter(|buffer| buffer.role == Role::Temporary);
    assert!(stored.map(|buffer| buffer.len).sum::<usize>() <= 512 * 1024, "{scanned}");
    assert_eq!(plan("layer_norm(x) @ x=f32[8,200000]").stages.len(), 2);
}

#[test]
fn an_update_that_waits_for_a_total_needs_no_copy() {
    let plan = plan("m = 0.5 * m + g; p -= m / norm(m); @ p=f32[1000000] m=f32[1000000] g=f32[1000000]");
    assert!(plan.buffers.iter().all(|buffer| buffer.role != Role::Temporary || buffer.len == 1), "{plan}");
}

/// How often the plan evaluates `op` for its items.
fn evaluations(line: &str, op: Op) -> usize {
    let of_stage = |stage: &Stage| {
        let is_op = |step: &&Step| step.per_item && matches!(step.action, Action::Map(own, _) if own == op);
        stage.steps.iter().filter(is_op).count() * stage.row_count() * stage.row_len()
    };
    plan(line).stages.iter().map(of_stage).sum()
}

#[test]
fn costly_work_is_not_repeated() {
    assert_eq!(evaluations("x * cos(t * f) @ x=f32[64,4096,64] t=f32[4096,1] f=f32[64]", Op::Cos), 4096 * 64);
    assert_eq!(evaluations("mean(windows(sin(x), 60), axis = 1) @ x=f32[1000000]", Op::Sin), 1000000);
    let blur = "sum(windows(sum(windows(x, 11) * k, axis = -1), 11, axis = 0) * k, axis = -1) @ x=f32[1010,1010] k=f32[11]";
    assert_eq!(evaluations(blur, Op::Mul), 11 * (1010 + 1000) * 1000);
    let forces =
        "(sum(exp(r)[..., None] * d, axis = 1), sum(exp(r), axis = 1)) @ r=f32[500,64] d=f32[500,64,3]";
    assert_eq!(evaluations(forces, Op::Exp), 500 * 64);
    assert_eq!(evaluations("pow(x, 2) + pow(x, -1.5) + pow(x, 5) @ x=f32[100]", Op::Pow), 0);
    assert_eq!(evaluations("pow(x, 6) + pow(x, 0.3) @ x=f32[100]", Op::Pow), 200);
}

/// The elements that a plan stores only to read them again.
fn temporaries(line: &str) -> usize {
    plan(line).buffers.iter().filter(|buffer| buffer.role == Role::Temporary).map(|buffer| buffer.len).sum()
}

#[test]
fn the_fields_of_a_record_share_a_stage() {
    let filter =
        "let w = windows(x, [5, 5]); sum(exp(sum(w, axis = 0)) * w, axis = [-2, -1]) @ x=f32[3,104,104]";
    assert_eq!(evaluations(filter, Op::Exp), 25 * 100 * 100);
    assert_eq!(
        plan("concatenate([x, 2 * x[.., ..3], y], axis = 1) @ x=f32[99999,4] y=f32[99999,2]").stages.len(),
        1
    );
    let rolls = "let mut v = x; for _ in 0..8 { v = roll(v * 3, 1, axis = 1) ^ roll(v + 1, 2, axis = 1); } v";
    assert_eq!(temporaries(&format!("{rolls} @ x=i32[99999,4]")), 0);
}

#[test]
fn neither_an_index_nor_its_faults_make_an_array_be_stored() {
    assert!(
        temporaries("matmul(prod(c[.., r], axis = -1), s) @ c=f64[99999,9] r=i64[42,2] s=f64[42,9]") < 99
    );
    let totals = temporaries("sum(v, groups = i, length = 10) @ i=i64[40] v=i32[40,99999]");
    let added =
        "let mut y = broadcast_to(b, [9, 99999]); y[i] += v; 2 * y @ b=i32[99999] i=i64[40] v=i32[40,99999]";
    assert!(temporaries(added) < totals + 11 * 99999, "{}", plan(added));
}

#[test]
fn a_short_fold_of_a_large_array_is_not_repeated_by_later_stages() {
    let line = "let s = matmul(x, w); (cumsum(s), sum(exp(s)[.., None] + x, axis = 0)) @ x=f32[1000000,16] w=f32[16]";
    assert_eq!(evaluations(line, Op::Mul), 16 * 1000000);
}
