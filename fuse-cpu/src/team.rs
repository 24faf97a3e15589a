//! Shares a routine's tasks out among threads.
//!
//! A task is a band of rows and a chunk of their items. Threads take tasks in order, and a task
//! waits only for earlier ones, which are running or done. So there is no deadlock, however few
//! threads come to help.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use crate::machine::{Arguments, Machine};
use crate::pool;
use crate::routine::{AccumulatorId, Instruction, Routine, Work};
use crate::walk::{Span, Tile};

/// The work, in instructions × lanes, that is worth waking a thread for: some tens of microseconds.
const WORK_PER_THREAD: usize = 1 << 20;

struct Team<'a> {
    routine: &'a Routine,
    /// The items of a task, and the tasks of a band.
    chunk: usize,
    chunks: usize,
    tasks: usize,
    next_task: AtomicUsize,
    /// Where threads share rows: for each task, the total of each accumulator, and then a sign that it is done.
    mail: Vec<OnceLock<Vec<u8>>>,
}

/// Runs `routine` on at most `threads` threads, and gives the greatest fault that it raised, or 0.
///
/// # Safety
/// `arguments` are as [`Executable::run`](crate::Executable::run) demands.
pub unsafe fn run(routine: &Routine, arguments: Arguments, threads: Option<usize>) -> u32 {
    let threads = match work(routine) / WORK_PER_THREAD {
        0 | 1 => 1,
        wanted => wanted.min(threads.unwrap_or_else(pool::threads)),
    };
    let row_len = routine.row_len;
    let bands = routine.row_count.div_ceil(routine.tiling.band);
    // A scan's preview is extra work, so threads share its rows only where there are too few to go round.
    let enough_rows = threads == 1 || bands >= 2 * threads;
    let chunk = if enough_rows && !routine.preview.is_empty() { row_len } else { routine.tiling.chunk };
    let chunks = row_len.div_ceil(chunk);
    let tasks = bands * chunks;
    let letters = if chunks > 1 { tasks * (routine.accumulators.len() + 1) } else { 0 };
    let mail = (0..letters).map(|_| OnceLock::new()).collect();
    let team = Team { routine, chunk, chunks, tasks, next_task: AtomicUsize::new(0), mail };
    let (threads, fault) = (threads.min(tasks), AtomicU32::new(0));
    let arguments = &arguments;
    let member = || {
        // SAFETY: the caller vouches for the arguments, and each task is taken once.
        let mut machine = unsafe { Machine::new(routine, *arguments, threads) };
        team.work(&mut machine);
        fault.fetch_max(machine.retire(), Ordering::Relaxed);
    };
    pool::together(threads, &member);
    fault.into_inner()
}

fn work(routine: &Routine) -> usize {
    let cost = |instructions: &[Instruction]| -> usize {
        let cost = |instruction: &Instruction| match instruction.work {
            Work::NoteAlike => 0,
            Work::Map(_) | Work::Select(_) => 1,
            _ => 4,
        };
        instructions.iter().map(cost).sum()
    };
    let per_row = routine
        .sweeps
        .iter()
        .map(|sweep| cost(&sweep.per_item).saturating_mul(routine.row_len) + cost(&sweep.per_row));
    per_row.fold(0, usize::saturating_add).saturating_mul(routine.row_count)
}

/// The `number`th piece of `len` out of `total`.
fn piece(number: usize, len: usize, total: usize) -> Span {
    Span { start: number * len, len: len.min(total - number * len) }
}

impl<'a> Team<'a> {
    fn work(&self, machine: &mut Machine<'a>) {
        let routine = self.routine;
        let mut last_band = usize::MAX;
        loop {
            let task = self.next_task.fetch_add(1, Ordering::Relaxed);
            if task >= self.tasks {
                return;
            }
            let band = task / self.chunks;
            if std::mem::replace(&mut last_band, band) != band {
                machine.progress.iter_mut().for_each(|progress| progress.tiles = 0);
            }
            let items = piece(task % self.chunks, self.chunk, routine.row_len);
            let groups = piece(band, routine.tiling.band, routine.row_count).pieces(routine.group);
            for rows in groups.flat_map(|group| group.pieces(routine.tiling.rows)) {
                if self.chunks == 1 {
                    for sweep in &routine.sweeps {
                        self.per_row(machine, &sweep.per_row, rows);
                        self.per_item(machine, &sweep.per_item, rows, items);
                    }
                } else {
                    self.share(machine, task, rows, items);
                }
            }
            if self.chunks > 1 {
                self.letter(task, routine.accumulators.len()).get_or_init(Vec::new);
            }
        }
    }

    fn per_row(&self, machine: &mut Machine<'a>, instructions: &'a [Instruction], rows: Span) {
        machine.run(instructions, &Tile { rows, items: Span::FIRST, layout: self.routine.tiling.layout });
    }

    fn per_item(&self, machine: &mut Machine<'a>, instructions: &'a [Instruction], rows: Span, items: Span) {
        let tiling = self.routine.tiling;
        if !instructions.is_empty() {
            for items in items.pieces(tiling.items) {
                machine.run(instructions, &Tile { rows, items, layout: tiling.layout });
            }
        }
    }

    fn letter(&self, task: usize, accumulator: AccumulatorId) -> &OnceLock<Vec<u8>> {
        &self.mail[task * (self.routine.accumulators.len() + 1) + accumulator]
    }

    /// Runs one chunk of the only sweep. The task with the last chunk finishes the rows.
    fn share(&self, machine: &mut Machine<'a>, task: usize, rows: Span, items: Span) {
        let routine = self.routine;
        let (sweep, ending) = (&routine.sweeps[0], &routine.sweeps[1].per_row);
        let (first_task, is_last) = (task - task % self.chunks, items.end() == routine.row_len);
        let post = |machine: &mut Machine, accumulator| {
            self.letter(task, accumulator).get_or_init(|| machine.export(accumulator, rows.len));
        };
        self.per_row(machine, &sweep.per_row, rows);
        if !is_last {
            self.per_item(machine, &routine.preview, rows, items);
            routine.previewed.iter().for_each(|&(_, fold)| post(machine, fold));
        }
        for &(scan, fold) in &routine.previewed {
            let behind = machine.progress[scan].tiles * routine.tiling.items / self.chunk;
            for earlier in first_task + behind..task {
                machine.skip_chunk(scan, self.letter(earlier, fold).wait(), rows.len);
            }
        }
        self.per_item(machine, &sweep.per_item, rows, items);
        for instruction in &sweep.per_item {
            if let Work::Fold(accumulator) = instruction.work {
                post(machine, accumulator);
                for chunk in (first_task..=task).take_while(|_| is_last) {
                    machine.fold_chunk(accumulator, self.letter(chunk, accumulator).wait(), rows.len);
                }
            }
        }
        if is_last && !ending.is_empty() {
            // The ending may overwrite a per-row value that the other chunks read.
            (first_task..task)
                .for_each(|earlier| _ = self.letter(earlier, routine.accumulators.len()).wait());
            self.per_row(machine, ending, rows);
        }
    }
}
