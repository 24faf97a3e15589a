//! `for` loops give the results of their passes written out, in every form that a device has for them.

use gpu_fuse::{Arch, Program};
use gpu_fuse_codegen::Scope;

use crate::backend::{Backend, Uploaded, download};
use crate::case::{Case, hash, lines};
use crate::corpus::generate;
use crate::emulator::{self, Machine};
use crate::large::check_against_cpu;
use crate::oracle::check_line;
use crate::partitions::PARTITIONS;
use crate::tools::{check_each, device, on_gpu, skipped};

const NEIGHBOURS: &str =
    "let round = |u| { let w = pad(u, 1); w[..-2, 1..-1] + w[2.., 1..-1] + w[1..-1, ..-2] + w[1..-1, 2..] };";

fn heat(side: usize) -> String {
    format!(
        "{NEIGHBOURS} let mut u = x; for _ in 0..n {{ u = 0.2 * (u + round(u)); }} u @ x=f32[{side},{side}] n=37"
    )
}

/// Stencils whose edges wrap round, are mirrored, or both.
fn bounded(lines: usize, columns: usize) -> [String; 4] {
    let mixed = r#"pad(pad(u, 1, axis = 1, mode = "edge"), 1, axis = 2, mode = "wrap")"#;
    [
        ("let a = u + roll(u, 1, axis = 1) + 3 * roll(u, -1, axis = 1); a + roll(a, 1, axis = 2) - 5 * roll(a, -1, axis = 2)".into(), 1),
        ("let d = |u| roll(u, 1, axis = 1) + 3 * roll(u, -1, axis = 2) - roll(u, 1, axis = 2); u + d(d(u) * u)".into(), 1),
        (format!("let w = {mixed}; w[.., ..-2, 1..-1] + 3 * w[.., 2.., 1..-1] - w[.., 1..-1, ..-2] + w[.., 1..-1, 2..] * x"), 2),
        (r#"let w = pad(u, 1, axis = [1, 2], mode = "reflect"); w[.., ..-2, ..-2] + 3 * w[.., 2.., 1..-1] + w[.., 1..-1, 2..]"#.into(), 1),
    ]
    .map(|(next, planes): (String, usize)| {
        format!("let mut u = x; for _ in 0..n {{ u = {{ {next} }}; }} u @ x=i32[{planes},{lines},{columns}] n=11")
    })
}

fn on_a_line(len: usize) -> [String; 2] {
    [("u + 3 * roll(u, 1) - roll(u, -2)", len), ("pad(u, 1)[2..] - 3 * pad(u, 1)[..-2] + x", len + 1)]
        .map(|(next, len)| format!("let mut u = x; for _ in 0..n {{ u = {next}; }} u @ x=i32[{len}] n=41"))
}

fn conjugate_gradient(side: usize) -> String {
    format!(
        "{NEIGHBOURS} let (mut x, mut r, mut p, mut old) = (0.0, b, b, sum(b * b)); for _ in 0..n {{ \
         let ap = 4.0 * p - round(p); let step = old / sum(p * ap); x += step * p; r -= step * ap; let new = sum(r * r); \
         (p, old) = (r + new / old * p, new); }} x @ b=f32[{side},{side}] n=5"
    )
}

fn sinkhorn(batch: usize, side: usize) -> String {
    format!(
        "let (mut f, mut g) = (0.0 * c[.., .., ..1], 0.0 * c[.., ..1]); for _ in 0..n {{ \
         f = -logsumexp(g - c, axis = 2, keepdims = true); g = -logsumexp(f - c, axis = 1, keepdims = true); }} \
         g @ c=f32[{batch},{side},{side}] n=4"
    )
}

/// Entries that stop one by one, with a variable that other blocks of the entry read.
fn stopping(batch: usize, side: usize) -> String {
    format!(
        "let mut u = x; for _ in 0..n {{ let total = sum(u, axis = [1, 2], keepdims = true); if total % 5 == 0 {{ break; }} \
         u = (transpose(u, axes = [0, 2, 1]) + 3 * roll(u, 1, axis = 1) + total) % 1000; }} u @ x=i64[{batch},{side},{side}] n=5"
    )
}

fn running_means(batch: usize) -> String {
    format!(
        "let mut v = x; for _ in 0..n {{ v = x + cumsum(v, axis = 1) / 3000.0; }} v @ x=f32[{batch},3000] n=3"
    )
}

#[test]
fn results() {
    let lines: Vec<&str> = lines(include_str!("loops.txt")).collect();
    check_each(&lines, |line| check_line(line, &Backend::all(hash(line))));
}

#[test]
fn a_loop_lives_at_the_narrowest_scope_that_its_body_allows() {
    let system = "let mut y = x; for i in 0..n { y += 0.1 * stack([y[.., 1], -sin(y[.., 0]) * i], axis = 1); } y @ x=f32[9000,2] n=9";
    for (line, scope, is_on_chip) in [
        (system.into(), Scope::Thread, true),
        ("let mut y = x; for i in 0..n { y = y * w[i] + w[i + 1]; } y @ x=f32[9000,3] w=f32[20,3] n=9".into(), Scope::Thread, true),
        ("let mut y = x; for i in 0..n { y = sin(y); all[i] = y; } @ x=f32[9000] all=f32[9,9000] n=9".into(), Scope::Thread, true),
        ("let mut y = x; for i in 1..n { y = tanh(matmul(y, w) + t[.., i - 1]); t[.., i] = y; } @ x=f32[900,32] w=f32[32,32] t=f32[900,9,32] n=9".into(), Scope::Block, true),
        (sinkhorn(4096, 64), Scope::Block, true),
        (running_means(500), Scope::Block, true),
        (sinkhorn(256, 256), Scope::Cluster, false),
        (stopping(200, 200), Scope::Cluster, false),
        (conjugate_gradient(128), Scope::Block, true),
        (conjugate_gradient(1024), Scope::Grid, true),
        (conjugate_gradient(4096), Scope::Grid, false),
    ] {
        let home = *generate(&line, Arch(90)).kernels[0].loops.last().unwrap();
        assert_eq!((home.scope, home.global_bytes == 0), (scope, is_on_chip), "{line}");
    }
    for line in bounded(4096, 4096).into_iter().chain(on_a_line(1 << 22)).chain([heat(8192)]) {
        assert!(generate(&line, Arch(90)).kernels[0].loops[0].passes_per_trip >= 4, "{line}");
    }
}

#[test]
fn neither_the_source_nor_the_scratch_follows_the_number_of_passes() {
    for line in [heat(300), conjugate_gradient(300), sinkhorn(9, 40)] {
        let [few, many] = [line.clone(), line + "000000"].map(|line| generate(&line, Arch(90)));
        assert_eq!(
            (&few.kernels[0].source, few.working_bytes()),
            (&many.kernels[0].source, many.working_bytes())
        );
    }
}

#[test]
fn a_pass_that_assigns_part_of_a_variable_visits_only_that_part() {
    for body in [
        "t[i] = y;",
        "t[i] += t[i - 1] * y; t[0] = t[i];",
        "if i % 10 == 0 { t[i / 10] = y; }",
        "if max(y) > 9.0 { break; } t[i] = y;",
        "t[k] -= y;",
    ] {
        let line = format!(
            "let mut y = x; for i in 0..n {{ y *= 0.5; {body} }} @ x=bf16[100] t=bf16[5000,100] k=i32[3] n=9"
        );
        let plan = generate(&line, Arch(90)).plan;
        let mut stages = plan.stages[plan.loops.last().unwrap().stages.clone()].iter();
        assert!(stages.all(|stage| stage.row_count() * stage.row_len() <= 300), "{line}\n{plan}");
    }
}

#[test]
fn the_first_and_last_values_of_independent_entries_need_no_scratch() {
    let mut lines = lines(include_str!("loops.txt")).filter(|line| line.contains("framed")).peekable();
    assert!(lines.peek().is_some());
    for line in lines {
        assert_eq!(generate(line, Arch(90)).scratch_bytes, 0, "{line}");
    }
}

#[test]
fn a_history_is_written_into_its_output() {
    let line = "let (mut y, mut all) = (x, full([500, 900], 0.0)); for i in 0..n { y *= 0.5; all[i] = y; } all @ x=f32[900] n=9";
    assert!(generate(line, Arch(90)).working_bytes() < 500 * 900);
}

#[test]
fn tiles_of_a_stencil_give_the_bits_of_the_cpu() {
    let waves = format!(
        "{NEIGHBOURS} let (mut u, mut v, mut t) = (x, 0.0, 0.0); for _ in 0..n {{ \
         v += 0.1 * (round(round(u)) * 0.25 - 4.0 * u) * c[.., None] + t; u += 0.1 * v; t += 0.125; }} (u, v, t) \
         @ x=f32[131,259] c=f32[131]:tenths n=7"
    );
    let side = |large, small| if on_gpu() { large } else { small };
    let mut lines = vec![heat(side(3001, 129)), heat(side(1024, 128)), waves];
    lines.extend(bounded(side(1001, 131), side(1204, 140)));
    lines.extend(on_a_line(side(3_000_004, 20_004)));
    check_each(&lines, |line| check_against_cpu(line, 0, |found, wanted| found == wanted));
}

#[test]
fn groups_of_blocks_take_the_entries_that_one_block_cannot_hold() {
    if on_gpu() {
        return check_against_cpu(&stopping(200, 200), 0, |found, wanted| found == wanted).unwrap();
    } else if !emulator::available() {
        return;
    }
    // Of five blocks, four make two groups, and each takes several entries.
    let machine = Machine { resident: 5, miniature: true, ..Machine::new(Arch(90), 1) };
    check_each(&[stopping(9, 130), sinkhorn(9, 130)], |line| {
        let case = Case::parse(line);
        let compiled = machine.generate(Program::parse(&case.program).unwrap().graph(), &case).unwrap();
        assert_eq!(compiled.kernels[0].loops[0].scope, Scope::Cluster, "{line}");
        check_line(line, &[Backend::Emulated(machine)])
    });
}

#[test]
fn a_counter_that_cannot_leave_its_array_needs_no_check() {
    let can_fail = |bound: &str| {
        let line =
            format!("let mut y = x; for i in 1..{bound} {{ y += w[i] - w[i - 1]; }} y @ x=f32[90] w=f32[20]");
        !generate(&line, Arch(90)).plan.faults.is_empty()
    };
    assert_eq!(["size(w)", "20", "21", "size(x)"].map(can_fail), [false, false, true, true]);
}

/// With fewer multiprocessors, these loops go from the grid to groups, to one block or to pieces in global memory.
#[test]
fn bits_do_not_follow_the_multiprocessors() {
    if !emulator::available() {
        return;
    }
    check_each(&[conjugate_gradient(160), sinkhorn(1, 150), sinkhorn(9, 130), running_means(3)], |line| {
        let case = Case::parse(line);
        let [small, large] = [1, 8].map(|resident| {
            Backend::Emulated(Machine { resident, miniature: true, ..Machine::new(Arch(90), 1) }).run(&case)
        });
        let (small, large) = (small.map_err(|own| own.to_string())?, large.map_err(|own| own.to_string())?);
        if small == large { Ok(()) } else { Err(format!("{line}\n  differs with the multiprocessors")) }
    });
}

#[test]
fn a_loop_over_the_grid_has_the_same_bits_in_a_share_in_a_graph_and_beside_busy_streams() {
    if !on_gpu() {
        return skipped("green contexts, which need a GPU");
    }
    let busy = Case::parse("sum(sin(arange(n) as f32)) @ n=3000000000");
    let lines = [
        heat(1024),
        conjugate_gradient(1024),
        conjugate_gradient(2000),
        sinkhorn(1, 512),
        sinkhorn(99, 200),
        running_means(50),
    ];
    check_each(&lines, |line| {
        let case = Case::parse(line);
        let (program, whole) = (Program::parse(&case.program).unwrap(), Backend::Fused.run(&case).unwrap());
        let mut other =
            Uploaded::new(&device().new_stream().unwrap(), Program::parse(&busy.program).unwrap(), &busy)
                .unwrap();
        for device in [device(), &PARTITIONS[0].1, &PARTITIONS[1].1] {
            let upload = || Uploaded::new(&device.new_stream()?, program.clone(), &case);
            let (mut uploaded, _running) = (upload().unwrap(), other.call().unwrap());
            let called = upload().unwrap().run().map_err(|failure| format!("{line}\n  {failure}"))?;
            let (_replay, outputs) = uploaded.device().clone().capture(|| uploaded.call()).unwrap();
            if called != whole || download(&outputs[0]).unwrap() != whole[0] {
                return Err(format!("{line}\n  differs from the whole GPU's"));
            }
        }
        let (cpu, gpu) = (&Backend::Cpu.run(&case).unwrap()[0], &whole[0]);
        let is_close = |index: usize| (cpu.get(index).to_f64() - gpu.get(index).to_f64()).abs() < 1e-2;
        (0..gpu.len()).all(is_close).then_some(()).ok_or(format!("{line}\n  differs from the CPU's"))
    });
}
