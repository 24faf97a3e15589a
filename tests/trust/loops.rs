//! `for` loops give the results of their passes written out, in every form that a device has for them.

use crate::backend::Backend;
use crate::case::{hash, lines};
use crate::oracle::check_line;
use crate::tools::check_each;

#[test]
fn results() {
    let lines: Vec<&str> = lines(include_str!("loops.txt")).collect();
    check_each(&lines, |line| check_line(line, &Backend::all(hash(line))));
}
