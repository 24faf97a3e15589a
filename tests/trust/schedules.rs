//! Every kind of schedule that the policy chooses is run, whatever its thresholds are today.
//!
//! Each template is planned at a few hundred shapes, and the smallest that gives each kind is checked:
//! against the oracle, or, where that would be slow, against the CPU device.

use std::collections::BTreeSet;
use std::mem::discriminant;

use gpu_fuse::Program;
use gpu_fuse_codegen::{Arch, Compiled, Cover, Home, KERNEL_MARKER, Loads, Schedule, Split, Walk};

use crate::backend::Backend;
use crate::case::{hash, parse_type, specs_of};
use crate::large::{check_against_cpu, most_points};
use crate::oracle::check_line;
use crate::tools::check_each;

/// `M` and `K` stand for extents. The data is such that results are exact.
const TEMPLATES: &[&str] = &[
    "x - y @ x=i16[M,K]:wild y=i16[K]:wild",
    "x - transpose(y) @ x=i32[M,K]:wild y=i32[K,M]:wild",
    "sum(x, axis = 1) @ x=f32[M,K]:small",
    "sum(x, axis = 0) @ x=f32[M,K]:small",
    "sum(transpose(x), axis = 1) @ x=f32[K,M]:small",
    "argmax(x, axis = 1) @ x=i16[M,K]:wild",
    "argmin(x, axis = 0) @ x=u8[M,K]:wild",
    "reduce(x, 0, |a, b| if b != 0 { b } else { a }, axis = 1) @ x=i32[M,K]:wild",
    "reduce(x, 0, |a, b| if a != 0 { a } else { b }, axis = 0) @ x=i32[M,K]:wild",
    "x - max(x, axis = 1, keepdims = true) @ x=i32[M,K]:wild",
    "x - sum(x, axis = 1, keepdims = true) @ x=f32[M,K]:small",
    "filter(x ^ y, x > y) @ x=i32[M,K]:wild y=i32[M,K]:wild",
    "filter(x, x % 7 != 0) @ x=i16[M,K]:wild",
    "max(sum(x, axis = 1)) @ x=i32[M,K]:wild",
    "(x[1.., ..] ^ x[..-1, ..])[.., 1..] @ x=i32[M,K]:wild",
    "x[1.., 1.., ..] ^ x[..-1, 1.., ..] ^ x[1.., ..-1, ..] @ x=i32[10,M,K]:wild",
    "x[1.., 1.., 1..] ^ x[..-1, 1.., 1..] ^ x[1.., ..-1, ..-1] @ x=i32[10,M,K]:wild",
    "x[1.., 2..] - x[..-1, 2..] + (x[1.., 1..-1] ^ x[..-1, 1..-1]) * x[1.., ..-2] - x[..-1, ..-2] @ x=i32[M,K]:wild",
    "let y = x[.., 1.., ..] ^ x[.., ..-1, ..] * 3; let z = y[.., 1.., 1..] - y[.., ..-1, ..-1] * y[.., 1.., ..-1]; (z, sum(z * arange(size(z, axis = 1))[.., None])) @ x=i16[3,M,K]:wild",
    "sum(take(table, i, axis = 0), axis = 1) @ table=i32[9,K]:wild i=i32[M,5]:small",
    "max(x ^ transpose(y)) @ x=i32[M,K]:wild y=i32[K,M]:wild",
    "cumsum(x[.., 1..] - x[.., ..-1], axis = 1) @ x=i64[M,K]:wild",
    "x - min(x, axis = 0, keepdims = true) @ x=i32[M,K]:wild",
    "sum(x ^ max(x, axis = 1, keepdims = true), axis = 0) @ x=i32[M,K]:wild",
    "cumsum(x, axis = 1) @ x=f32[M,K]:small",
    "cumsum(x, axis = 0, exclusive = true) @ x=i32[M,K]:wild",
    "cumsum(x - min(x, axis = 1, keepdims = true), axis = 1, reverse = true) @ x=i16[M,K]",
    "let c = cumsum(x, axis = 1); c - max(c, axis = 1, keepdims = true) @ x=i32[M,K]",
    "argmin(p[.., None] ^ q, axis = 1) @ p=u32[M]:wild q=u32[K]:wild",
    "sum(p[.., None] * q, axis = 1) @ p=f32[M]:small q=f32[K]:small",
];

const EXTENTS: &[usize] =
    &[1, 3, 8, 20, 64, 131, 520, 1030, 4099, 9000, 16_388, 40_001, 140_000, 530_001, 1_400_000, 4_200_000];
const MOST_ORACLE_POINTS: usize = 1 << 20;

/// What decides which code a schedule runs, leaving out how many times.
fn kind(compiled: &Compiled, schedule: &Schedule) -> u64 {
    let len = compiled.plan.stages[schedule.stage].row_len();
    let several = [schedule.spacing, schedule.vector, schedule.unroll, schedule.rows].map(|count| count > 1);
    let flags = [
        matches!(schedule.loads, Loads::Staged { rows: 2.. }),
        matches!(schedule.split, Split::Gather { batch: 2.. } | Split::LookBack { batch: 2.., .. }),
        schedule.walk == Walk::WithTail,
        schedule.home == Home::Shared,
        schedule.span > schedule.tile(),
        !len.is_multiple_of(schedule.vector),
        schedule.parts > 1 && schedule.row_blocks > 1,
    ];
    let patch = if let Cover::Padded { runs: 2.., patch, .. } = schedule.cover { Some(patch) } else { None };
    let moves = (schedule.row_order, discriminant(&schedule.loads), discriminant(&schedule.stores));
    let (_, own) = compiled.kernels[0].source.split_once(KERNEL_MARKER).unwrap();
    let helpers: BTreeSet<_> =
        own.split("fuse::").skip(1).map(|rest| rest.split(['(', '<', '{']).next()).collect();
    hash((schedule.stage, schedule.scope() as u8, patch, moves, several, flags, helpers))
}

/// The number of elements of each input of `line`.
fn sizes(line: &str) -> impl Iterator<Item = usize> {
    let types = line.split_once(" @ ").unwrap().1.split([' ', '=', ':']).filter_map(parse_type);
    types.map(|(_, shape)| shape.iter().product())
}

/// `template` at every pair of extents, with its numbers of points, the smallest first.
fn sized(template: &str) -> impl Iterator<Item = (usize, String)> {
    let fill = |m: usize, k: usize| {
        let line = template.replace('M', &m.to_string()).replace('K', &k.to_string());
        (sizes(&line).fold(m * k, usize::max), m, k, line)
    };
    let lines: BTreeSet<_> = EXTENTS.iter().flat_map(|&m| EXTENTS.iter().map(move |&k| fill(m, k))).collect();
    lines.into_iter().map(|(points, _, _, line)| (points, line))
}

/// Every template at every pair of extents, however large.
pub fn all_lines() -> impl Iterator<Item = String> {
    TEMPLATES.iter().flat_map(|template| sized(template)).map(|(_, line)| line)
}

/// The lines that run each kind of schedule of `template`, with their numbers of points.
fn lines(template: &str, most_points: usize) -> Vec<(usize, String)> {
    let program = Program::parse(template.split_once(" @ ").unwrap().0).unwrap();
    let mut seen = BTreeSet::new();
    let is_new = |(_, line): &(usize, String)| {
        let compiled = program.generate(&specs_of(line, program.inputs()), Arch(90)).unwrap();
        let (schedules, known) = (compiled.kernels.iter().flat_map(|kernel| &kernel.schedules), seen.len());
        seen.extend(schedules.map(|schedule| kind(&compiled, schedule)));
        seen.len() > known
    };
    sized(template).take_while(|&(points, _)| points <= most_points).filter(is_new).collect()
}

#[test]
fn every_kind_gives_right_results() {
    let most_points = most_points(100_000_000);
    let mut lines: Vec<_> = TEMPLATES.iter().flat_map(|template| lines(template, most_points)).collect();
    // The slowest go first, so that the threads finish together.
    lines.sort_by_key(|(points, _)| std::cmp::Reverse(*points));
    check_each(&lines, |&(points, ref line)| match points {
        ..=MOST_ORACLE_POINTS => check_line(line, &Backend::both(points as u64)),
        _ => check_against_cpu(line, points as u64, |found, wanted| found == wanted),
    });
}
