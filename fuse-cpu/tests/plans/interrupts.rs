//! A caller can stop a run. Left alone, each of these would take minutes.

use std::cell::Cell;

use gpu_fuse_core::{DType, ErrorKind};
use gpu_fuse_cpu::interruptible;

use crate::{View, run, try_run};

#[test]
fn every_kind_of_task_stops_and_the_threads_can_be_used_again() {
    let cases: [(_, [u64; 2]); 4] = [
        ("sum(sin(a))", [1, 1 << 36]),
        ("sum(sin(a), axis = 1)", [70, 1 << 32]),
        ("sum(sin(a), axis = 0)", [1 << 30, 300]),
        ("max(sum(sin(a), axis = 1))", [1 << 24, 1 << 14]),
    ];
    for ((program, shape), threads) in cases.into_iter().flat_map(|case| [(case, 1), (case, 5)]) {
        let mut one = View::dense(DType::F32, &[1.0f32], &[]);
        let program =
            program.replace("(a)", &format!("(a + arange({})[.., None] + arange({}))", shape[0], shape[1]));
        let polls = Cell::new(0);
        let at_second_poll = || polls.replace(polls.get() + 1) == 1;
        let stopped = interruptible(&at_second_poll, || try_run(&program, &mut [&mut one], threads));
        assert_eq!((stopped.unwrap_err().kind(), polls.get()), (ErrorKind::Interrupted, 2), "{program}");
    }
    let mut ones = View::dense(DType::I32, &vec![1; 1 << 22], &[1 << 22]);
    assert_eq!(run::<i64>("sum(a)", &mut [&mut ones]), [[1 << 22]]);
}
