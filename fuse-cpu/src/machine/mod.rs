//! Runs a routine's instructions on tiles, in one thread.
//!
//! A machine is made by an `unsafe` function whose caller vouches for the plan's buffers. Every
//! other address that it hands to a kernel is in its working memory, which the routine has sized
//! for the largest tile. That is why its kernel calls are sound.

mod fold;
mod list;
mod memory;
mod scan;
mod slide;
mod states;
mod tree;

use std::cell::Cell;
use std::ptr::null;

use gpu_fuse_core::TiVec;
use gpu_fuse_core::plan::BufferId;

use self::states::State;
pub use self::states::{accumulator_slots, scratch_slots};
use crate::kernel::accumulate::Accumulation;
use crate::kernel::movers::{self, Grid, Movers, Transfer};
use crate::kernel::{AHEAD, BLOCK, Call, Kernel, Lanes};
use crate::routine::{Instruction, Routine, Value, Work};
use crate::walk::{Span, Tile};

thread_local! {
    /// The working memory that this thread used last.
    static MEMORY: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// What one run of a plan works on.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub buffers: &'a [*mut u8],
    pub uniforms: &'a [u64],
}

// SAFETY: threads work on different points, and a plan lets no two points write different values
// to one element, or one read what another writes. Shared sums are added to atomically.
unsafe impl Sync for Arguments<'_> {}

/// How far an accumulator has come along its rows.
#[derive(Default)]
pub struct Progress<'a> {
    /// For a fold, the tiles in its batch. For a scan, the tiles behind it.
    pub tiles: usize,
    /// What those of a batch combine to.
    batch: Option<State<'a>>,
    /// For a fold, how many items wait at each level of the tree.
    waiting: Vec<usize>,
}

pub struct Machine<'a> {
    routine: &'a Routine,
    /// The plan's buffers, and then the kept rows.
    buffers: TiVec<BufferId, *mut u8>,
    uniforms: &'a [u64],
    /// Where each value will be written next.
    targets: Vec<*mut u8>,
    /// Where each value's lanes are now.
    values: Vec<Lanes>,
    /// How far each accumulator has come.
    pub progress: Vec<Progress<'a>>,
    /// How many tiles this thread has run.
    pub tiles_run: usize,
    /// The aligned start of the working memory.
    start: *mut u8,
    memory: Vec<u8>,
    /// This thread's own share of the buffers that are added to, where those are small.
    sums: Vec<(BufferId, Vec<u64>, Accumulation)>,
    threads: usize,
    /// Memory that the next tile will want, and that has not been asked for.
    ahead: Vec<(*const u8, usize)>,
    /// The greatest fault that was raised, or 0.
    fault: u32,
}

impl<'a> Machine<'a> {
    /// One of `threads` machines that share the work of `routine`.
    ///
    /// # Safety
    /// `arguments` are as [`Executable::run`](crate::Executable::run) demands, and no point is
    /// given to two machines.
    pub unsafe fn new(routine: &'a Routine, arguments: Arguments<'a>, threads: usize) -> Machine<'a> {
        let mut memory = MEMORY.try_with(Cell::take).unwrap_or_default();
        if memory.len() < routine.bytes + 64 {
            memory = vec![0; routine.bytes + 64];
        }
        let start = memory.as_mut_ptr().map_addr(|address| address.next_multiple_of(64));
        let share = routine.row_count.saturating_mul(routine.row_len) / threads;
        let own = routine.sums.iter().filter(|(_, len, _)| threads > 1 && *len <= share.min(1 << 22));
        let targets: Vec<_> = routine.homes.iter().map(|home| start.wrapping_add(home.offset)).collect();
        let kept_rows = routine.kept_rows.iter().map(|&offset| start.wrapping_add(offset));
        let mut machine = Machine {
            routine,
            buffers: arguments.buffers.iter().copied().chain(kept_rows).collect(),
            uniforms: arguments.uniforms,
            values: targets.iter().copied().map(Lanes::dense).collect(),
            targets,
            progress: routine.accumulators.iter().map(|_| Progress::default()).collect(),
            tiles_run: 0,
            start,
            memory,
            sums: own.map(|&(buffer, len, how)| (buffer, vec![0; len], how)).collect(),
            threads,
            ahead: Vec::new(),
            fault: 0,
        };
        let mut tile = Tile { rows: Span::FIRST, items: Span::FIRST, layout: routine.tiling.layout };
        machine.run(&routine.setup, &tile);
        (tile.rows.len, tile.items.len) = (routine.tiling.rows, routine.tiling.items);
        machine.run(&routine.pattern, &tile);
        machine
    }

    /// Hands in this thread's sums, and gives the fault that it met, or 0.
    pub fn retire(self) -> u32 {
        for (buffer, sums, how) in &self.sums {
            // SAFETY: the buffer has this many elements, and other threads accumulate into them atomically too.
            unsafe { how.merge(self.buffers[*buffer], sums) };
        }
        // A thread that is ending has no more use for the memory.
        let _ = MEMORY.try_with(|memory| memory.set(self.memory));
        self.fault
    }

    #[inline]
    fn call<A>(&self, kernel: Kernel<A>, arguments: &A) {
        // SAFETY: see the module's documentation.
        unsafe { kernel(arguments) }
    }

    #[inline]
    fn movers(&self, size: usize) -> &'a Movers {
        &self.routine.movers[size.trailing_zeros() as usize % 4]
    }

    #[inline]
    fn inputs(&self, instruction: &Instruction) -> [Lanes; 3] {
        let inputs = &instruction.inputs[..3];
        [self.values[inputs[0]], self.values[inputs[1]], self.values[inputs[2]]]
    }

    #[inline]
    fn home(&self, value: Value) -> (*mut u8, usize) {
        let home = self.routine.homes[value];
        (self.start.wrapping_add(home.offset), home.size)
    }

    /// Makes each of `values` dense at its target, to be written as a state.
    fn targets<'v>(&mut self, values: &'v [Value]) -> State<'v> {
        values.iter().for_each(|&value| self.values[value] = Lanes::dense(self.targets[value]));
        State::of(values)
    }

    /// Copies `lanes` elements of `size` bytes.
    #[inline]
    fn copy(&self, from: Lanes, to: *mut u8, lanes: usize, size: usize) {
        let from = Grid { start: from.start, strides: [0, isize::from(!from.is_splat())] };
        let transfer = Transfer { from, to: Grid { start: to, strides: [0, 1] }, counts: [1, lanes] };
        self.call(self.movers(size).copy, &transfer);
    }

    /// Gives every lane of `value` the element at `element`.
    #[inline]
    fn splat(&mut self, value: Value, element: *const u8) {
        let (home, size) = self.home(value);
        self.call(self.movers(size).splat, &(element, home));
        self.values[value] = Lanes::splat(home);
    }

    fn splat_bits(&mut self, value: Value, bits: u64) {
        let skipped = if cfg!(target_endian = "big") { 8 - self.home(value).1 } else { 0 };
        self.splat(value, bits.to_ne_bytes()[skipped..].as_ptr());
    }

    /// Some memory for a kernel of so many lanes to ask for, or null.
    #[inline]
    fn take_ahead(&mut self, lanes: usize) -> *const u8 {
        let Some((start, bytes)) = self.ahead.pop() else { return null() };
        if bytes > AHEAD * lanes {
            self.ahead.push((start.wrapping_add(AHEAD * lanes), bytes - AHEAD * lanes));
        }
        start
    }

    /// Memory of just so many bytes for a kernel to ask for, or null.
    fn take_all_ahead(&mut self, bytes: usize) -> *const u8 {
        self.ahead.pop_if(|ahead| ahead.1 == bytes).map_or(null(), |ahead| ahead.0)
    }

    pub fn run(&mut self, instructions: &'a [Instruction], tile: &Tile) {
        let lanes = tile.lanes();
        self.ahead.clear();
        for instruction in instructions {
            match instruction.work {
                Work::Select(_) if let Some(branch) = self.only_branch(instruction) => {
                    self.values[instruction.outputs[0]] = branch;
                }
                Work::Map(kernel) | Work::Select(kernel) => {
                    self.map(kernel, instruction, self.targets[instruction.outputs[0]], lanes)
                }
                Work::Guard(ref idle) if self.is_never(instruction.inputs[0], lanes) => {
                    return self.run(idle, tile);
                }
                Work::Guard(_) => {}
                Work::NoteAlike => instruction.inputs.iter().for_each(|&value| self.note_alike(value, lanes)),
                _ => self.run_other(instruction, tile),
            }
        }
    }

    #[inline(always)]
    fn map(&mut self, kernel: Kernel, instruction: &Instruction, start: *mut u8, lanes: usize) {
        let (inputs, value) = (self.inputs(instruction), instruction.outputs[0]);
        let result = Lanes { start, mask: inputs[0].mask | inputs[1].mask | inputs[2].mask };
        let (lanes, ahead) =
            if result.is_splat() { (BLOCK, null()) } else { (lanes, self.take_ahead(lanes)) };
        self.call(kernel, &Call { inputs, output: result.start, lanes, ahead });
        self.values[value] = result;
    }

    /// The branch of a selection that every lane takes, if that is known.
    #[inline]
    fn only_branch(&self, selection: &Instruction) -> Option<Lanes> {
        let [condition, yes, no] = self.inputs(selection);
        // SAFETY: a value has at least one lane.
        let holds = || unsafe { *condition.start } != 0;
        (condition.is_splat() || yes == no).then(|| if holds() { yes } else { no })
    }

    /// Whether a `bool` value is false in every lane.
    fn is_never(&self, value: Value, lanes: usize) -> bool {
        let found = self.values[value];
        // SAFETY: the value has these lanes, and nothing writes them meanwhile.
        let bytes =
            unsafe { std::slice::from_raw_parts(found.start, if found.is_splat() { 1 } else { lanes }) };
        bytes.iter().all(|&byte| byte == 0)
    }

    fn note_alike(&mut self, value: Value, lanes: usize) {
        let (found, size) = (self.values[value], self.home(value).1);
        // A splat is a whole block.
        if !found.is_splat() && lanes >= BLOCK {
            // SAFETY: the value has these lanes, and nothing writes them meanwhile.
            let bytes = unsafe { std::slice::from_raw_parts(found.start, lanes * size) };
            if bytes[size..] == bytes[..bytes.len() - size] {
                self.values[value] = Lanes::splat(found.start);
            }
        }
    }

    #[inline(never)]
    fn run_other(&mut self, instruction: &'a Instruction, tile: &Tile) {
        let Instruction { work, inputs, outputs } = instruction;
        let (buffers, lanes) = (&self.buffers, tile.lanes());
        match *work {
            Work::Map(_) | Work::Select(_) | Work::NoteAlike | Work::Guard(_) => {
                unreachable!("`run` does these")
            }
            Work::Load { buffer, .. }
            | Work::Store { buffer, .. }
            | Work::Scatter(buffer)
            | Work::Add(buffer, _)
                if self.routine.lists.contains(&buffer) =>
            {
                self.run_on_list(instruction, buffers[buffer], tile)
            }
            Work::Constant(bits) => self.splat_bits(outputs[0], bits),
            Work::Uniform(position) => self.splat_bits(outputs[0], self.uniforms[position]),
            Work::Index(ref walk) => self.index(outputs[0], walk, tile),
            Work::Load { buffer, ref walk, stable } => {
                match inputs.first().map(|&offsets| self.values[offsets]) {
                    Some(offsets) if !offsets.is_splat() => {
                        self.gather(outputs[0], buffers[buffer], walk, offsets, tile)
                    }
                    offsets => {
                        // SAFETY: the offsets are `i64`s.
                        let shift = offsets.map_or(0, |offsets| unsafe { *offsets.start.cast() });
                        self.load(outputs[0], buffers[buffer], shift, walk, stable, tile);
                    }
                }
            }
            Work::LoadRows { buffer, ref walk } => {
                self.load_rows(outputs[0], buffers[buffer], walk, inputs[0], tile)
            }
            Work::StoreRows { buffer, ref walk } => self.store_rows(instruction, buffers[buffer], walk, tile),
            Work::Span { buffer, span, kernel } => {
                self.span(kernel, span, instruction, buffers[buffer], lanes)
            }
            Work::Spread => self.spread(outputs[0], self.values[inputs[0]], tile),
            Work::Aim { value, buffer, ref walk } => self.aim(value, buffers[buffer], walk, tile),
            Work::Store { buffer, ref walk } => self.store(inputs[0], buffers[buffer], walk, tile),
            Work::Scatter(buffer) => {
                let call = Call::new(self.inputs(instruction), buffers[buffer], lanes);
                self.call(self.movers(self.home(inputs[1]).1).scatter, &call);
            }
            Work::Add(buffer, how) => {
                let own =
                    self.sums.iter_mut().find(|sums| sums.0 == buffer).map(|sums| sums.1.as_mut_ptr().cast());
                let call = Call::new(self.inputs(instruction), own.unwrap_or(buffers[buffer]), lanes);
                self.call(how.kernel(own.is_none() && self.threads > 1), &call);
            }
            Work::Raise => {
                let mut fault = self.fault;
                let call = Call::new([self.values[inputs[0]]; 3], (&raw mut fault).cast(), lanes);
                self.call(movers::greatest(self.routine.arch), &call);
                self.fault = fault;
            }
            Work::Dot(kernel) => self.dot(kernel, instruction, tile),
            Work::Fold(accumulator) => self.fold(accumulator, State::of(inputs), tile),
            Work::Finish(accumulator) => {
                let (total, monoid) = (self.total(accumulator, lanes), self.combiner(accumulator));
                for (part, &value) in outputs.iter().enumerate() {
                    let (from, (home, size)) = (self.part(monoid, total, part), self.home(value));
                    if lanes == 1 {
                        self.splat(value, from.start);
                    } else {
                        self.copy(from, home, lanes, size);
                        self.values[value] = Lanes::dense(home);
                    }
                }
            }
            Work::Scan { accumulator, exclusive } => {
                let results = self.targets(outputs);
                self.scan(accumulator, State::of(inputs), tile, exclusive, results);
            }
            Work::Across { monoid, ref buffers } => self.across(monoid, State::of(inputs), buffers, tile),
        }
    }
}
