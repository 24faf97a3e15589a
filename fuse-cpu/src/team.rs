//! Shares a routine's tasks out among threads.
//!
//! A task is a band of rows and a chunk of their items. Threads take tasks in order, and a task
//! waits only for earlier ones, which are running or done. So there is no deadlock, however few
//! threads come to help.
//!
//! After an interrupt no more tasks are taken. A task with whole rows may be of any length, so it stops
//! where it is. One that shares a row is short, and it finishes, since other tasks may be waiting for it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use gpu_fuse_core::{Error, ErrorKind};

use crate::machine::{Arguments, Machine};
use crate::routine::{AccumulatorId, Instruction, Routine, Work};
use crate::walk::{Span, Tile};
use crate::{interrupt, pool};

/// The work, in instructions × lanes, that is worth waking a thread for: some tens of microseconds.
pub const WORK_PER_THREAD: usize = 1 << 20;
/// The work of a span besides its items. Its length is a branch that cannot be predicted.
const SPAN_WORK: usize = 200;

/// How many tiles a thread runs between two looks for an interrupt. A look may read the clock, which
/// takes as long as a cheap tile does.
const TILES_PER_POLL: usize = 32;

/// The caller stopped the run, and some of its tasks were not done.
pub struct Interrupted;

impl From<Interrupted> for Error {
    fn from(Interrupted: Interrupted) -> Error {
        Error::new(ErrorKind::Interrupted, "a call was interrupted before it had written its results")
            .with_help("the arrays that it assigns hold unspecified values; assign them again")
    }
}

struct Team<'a> {
    routine: &'a Routine,
    /// The items of a task, and the tasks of a band.
    chunk: usize,
    chunks: usize,
    tasks: usize,
    next_task: AtomicUsize,
    /// Where threads share rows, what each task publishes for the later tasks of its band: the total of
    /// each accumulator, and then an empty entry that says that the task is done.
    published: Vec<OnceLock<Vec<u8>>>,
    is_interrupted: AtomicBool,
}

/// Runs `routine` on at most `threads` threads, and gives the greatest fault that it raised, or 0.
///
/// # Safety
/// `arguments` are as [`Executable::run`](crate::Executable::run) demands.
pub unsafe fn run(
    routine: &Routine,
    arguments: Arguments,
    threads: Option<usize>,
) -> Result<u32, Interrupted> {
    let threads = match work(routine) / WORK_PER_THREAD {
        0 | 1 => 1,
        _ if routine.serial => 1,
        wanted => wanted.min(threads.unwrap_or_else(pool::threads)),
    };
    let row_len = routine.row_len;
    let bands = routine.row_count.div_ceil(routine.tiling.band);
    // A scan's preview is extra work, so threads share its rows only where there are too few to go round.
    let enough_rows = threads == 1 || bands >= 2 * threads;
    let chunk = if enough_rows && !routine.preview.is_empty() { row_len } else { routine.tiling.chunk };
    let chunks = row_len.div_ceil(chunk);
    let tasks = bands * chunks;
    let entries = if chunks > 1 { tasks * (routine.accumulators.len() + 1) } else { 0 };
    let published = (0..entries).map(|_| OnceLock::new()).collect();
    let (next_task, is_interrupted) = Default::default();
    let team = Team { routine, chunk, chunks, tasks, next_task, published, is_interrupted };
    let (threads, fault) = (threads.min(tasks), AtomicU32::new(0));
    let arguments = &arguments;
    let member = || {
        // SAFETY: the caller vouches for the arguments, and each task is taken once.
        let mut machine = unsafe { Machine::new(routine, *arguments, threads) };
        team.work(&mut machine);
        fault.fetch_max(machine.retire(), Ordering::Relaxed);
    };
    pool::together(threads, &member, &|| team.poll());
    if team.is_interrupted() { Err(Interrupted) } else { Ok(fault.into_inner()) }
}

fn work(routine: &Routine) -> usize {
    let cost = |instructions: &[Instruction]| -> usize {
        let cost = |instruction: &Instruction| match instruction.work {
            Work::NoteAlike => 0,
            Work::Map(_) | Work::Select(_) => 1,
            Work::Span { span, .. } => SPAN_WORK + 4 * span.usual,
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
    fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Ordering::Relaxed)
    }

    fn poll(&self) {
        if !self.is_interrupted() && interrupt::is_requested() {
            self.is_interrupted.store(true, Ordering::Relaxed);
        }
    }

    fn work(&self, machine: &mut Machine<'a>) {
        let routine = self.routine;
        let mut last_band = usize::MAX;
        while !self.is_interrupted() {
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
                        if self.is_interrupted() {
                            return;
                        }
                    }
                } else {
                    self.share(machine, task, rows, items);
                }
            }
            if self.chunks > 1 {
                self.published(task, routine.accumulators.len()).get_or_init(Vec::new);
            }
        }
    }

    fn per_row(&self, machine: &mut Machine<'a>, instructions: &'a [Instruction], rows: Span) {
        self.tile(machine, instructions, rows, Span::FIRST);
    }

    fn per_item(&self, machine: &mut Machine<'a>, instructions: &'a [Instruction], rows: Span, items: Span) {
        let tiling = self.routine.tiling;
        if !instructions.is_empty() {
            for items in items.pieces(tiling.items) {
                self.tile(machine, instructions, rows, items);
                if self.chunks == 1 && self.is_interrupted() {
                    return;
                }
            }
        }
    }

    #[inline]
    fn tile(&self, machine: &mut Machine<'a>, instructions: &'a [Instruction], rows: Span, items: Span) {
        machine.run(instructions, &Tile { rows, items, layout: self.routine.tiling.layout });
        machine.tiles_run += 1;
        if machine.tiles_run.is_multiple_of(TILES_PER_POLL) {
            self.poll();
        }
    }

    fn published(&self, task: usize, accumulator: AccumulatorId) -> &OnceLock<Vec<u8>> {
        &self.published[task * (self.routine.accumulators.len() + 1) + accumulator]
    }

    /// Runs one chunk of the only sweep. The task with the last chunk finishes the rows.
    fn share(&self, machine: &mut Machine<'a>, task: usize, rows: Span, items: Span) {
        let routine = self.routine;
        let (sweep, ending) = (&routine.sweeps[0], &routine.sweeps[1].per_row);
        let (first_task, is_last) = (task - task % self.chunks, items.end() == routine.row_len);
        let publish = |machine: &mut Machine, accumulator| {
            self.published(task, accumulator).get_or_init(|| machine.export(accumulator, rows.len));
        };
        self.per_row(machine, &sweep.per_row, rows);
        if !is_last {
            self.per_item(machine, &routine.preview, rows, items);
            routine.previewed.iter().for_each(|&(_, fold)| publish(machine, fold));
        }
        for &(scan, fold) in &routine.previewed {
            let behind = machine.progress[scan].tiles * routine.tiling.items / self.chunk;
            for earlier in first_task + behind..task {
                machine.skip_chunk(scan, self.published(earlier, fold).wait(), rows.len);
            }
        }
        self.per_item(machine, &sweep.per_item, rows, items);
        for instruction in &sweep.per_item {
            if let Work::Fold(accumulator) = instruction.work {
                publish(machine, accumulator);
                for chunk in (first_task..=task).take_while(|_| is_last) {
                    machine.fold_chunk(accumulator, self.published(chunk, accumulator).wait(), rows.len);
                }
            }
        }
        if is_last && !ending.is_empty() {
            // The ending may overwrite a per-row value that the other chunks read.
            (first_task..task)
                .for_each(|earlier| _ = self.published(earlier, routine.accumulators.len()).wait());
            self.per_row(machine, ending, rows);
        }
    }
}
