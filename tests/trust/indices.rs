//! Writes at indices, groups and lengths on the device give right results, at the cost of what they touch.

use gpu_fuse::Arch;
use gpu_fuse_core::Op;
use gpu_fuse_core::plan::{Action, Role};

use crate::backend::Backend;
use crate::case::lines;
use crate::corpus::generate;
use crate::large::check_against_cpu;
use crate::oracle::check_line;
use crate::tools::check_each;

#[test]
fn results() {
    let lines: Vec<&str> = lines(include_str!("indices.txt")).collect();
    check_each(&lines, |line| check_line(line, &Backend::all(0)));
}

#[test]
fn an_assignment_costs_what_it_touches() {
    for (line, touched) in [
        ("c[.., p] = k; @ c=bf16[8,32768,128] p=i32[] k=bf16[8,128]", 1024),
        ("c[.., p] += k; @ c=bf16[8,32768,128] p=77 k=bf16[8,128]", 1024),
        ("c[.., p + arange(4)] = k; @ c=bf16[8,32768,128] p=i32[] k=bf16[8,4,128]", 4096),
        ("c[.., p..p + 4] = k; @ c=bf16[8,32768,128] p=i32[] k=bf16[8,4,128]", 4096),
        ("y[1..100] = y[..99]; y[-1] = 0; @ y=f32[10000000]", 99),
        ("y[i] = 2 * y[i]; @ y=f32[10000000] i=i64[5000]", 5000),
        ("y[i] -= g; @ y=f32[1000000,512] i=i64[512] g=f32[512,512]", 512 * 512),
    ] {
        let plan = generate(line, Arch(90)).plan;
        assert!(
            plan.stages.iter().all(|stage| stage.row_count() * stage.row_len() <= touched),
            "{line}\n{plan}"
        );
    }
}

#[test]
fn scratch_follows_the_items() {
    for (line, items) in [
        ("sum(g, groups = i, length = 128256) @ g=bf16[8192,4096] i=i64[8192]", 8192 * 4096 / 100),
        ("bincount(i, length = 4000000, weights = w) @ i=i64[1000000] w=f64[1000000]", 2_000_000),
        ("sum(x, groups = i, length = 1048576) @ x=f32[16777216] i=i64[16777216]", 1 << 22),
    ] {
        let plan = generate(line, Arch(90)).plan;
        let temporaries = plan.buffers.iter().filter(|buffer| buffer.role == Role::Temporary);
        let bytes: usize = temporaries.map(|buffer| buffer.len * buffer.dtype.size()).sum();
        assert!(bytes < 48 * items, "{line}: {bytes}\n{plan}");
    }
}

#[test]
fn a_sum_at_most_indices_goes_straight_into_its_array() {
    let line = "y[i] += v; @ y=f32[100000,64] i=i64[400000] v=f32[400000,64]";
    assert!(generate(line, Arch(90)).scratch_bytes < 100_000 * 64 * 4 / 2);
}

#[test]
fn the_gradient_of_a_mean_of_gathered_values_needs_no_sort() {
    let plan = generate("grad(mean(x[i]), x) @ x=f32[5000000] i=i64[900000]", Arch(90)).plan;
    assert!(plan.stages.iter().all(|stage| stage.sortings().next().is_none()), "{plan}");
}

/// The loops then have only loads, and both sums share the work on their items.
#[test]
fn costly_items_are_computed_once() {
    let line = "let v = (sin(x[i] as f32) * 8) as i32; let key = |j| abs(j) * 7; \
                (sum(v * 3, groups = key(i), length = 40), max(v - 1, groups = key(j), length = 40, initial = -9)) \
                @ x=i32[9,512] i=i64[2100] j=i64[2100]";
    let plan = generate(line, Arch(90)).plan;
    let steps = plan.stages.iter().flat_map(|stage| &stage.steps);
    assert_eq!(steps.filter(|step| matches!(step.action, Action::Map(Op::Sin, _))).count(), 1, "{plan}");
    check_against_cpu(line, 0, |found, wanted| found == wanted).unwrap();
}
