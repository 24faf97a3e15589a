//! Sorting and selection give right results by each of their forms, and need little memory.

use crate::backend::Backend;
use crate::case::lines;
use crate::oracle::check_line;
use crate::tools::{check_each, on_gpu};

/// A line that starts with `*` runs in the emulator too. A GPU runs them all.
#[test]
fn results() {
    let lines: Vec<&str> = lines(include_str!("order.txt")).collect();
    check_each(&lines, |line| match line.strip_prefix("* ") {
        None if !on_gpu() => check_line(line, &[Backend::Fused, Backend::Unfused]),
        emulated => check_line(emulated.unwrap_or(line), &Backend::all(0)),
    });
}
