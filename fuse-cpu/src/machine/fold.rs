//! Folds, over any number of tiles, and down rows.

use gpu_fuse_core::plan::{BufferId, MonoidId};

use super::Machine;
use super::states::{LEFT, RIGHT, State, TOTAL};
use super::tree::Shape;
use crate::kernel::tight::Factors;
use crate::kernel::{BLOCK, Kernel, Lanes};
use crate::routine::{Accumulator, AccumulatorId, Instruction};
use crate::walk::{Layout, Tile};

impl<'a> Machine<'a> {
    fn level(&self, accumulator: AccumulatorId, level: usize) -> State<'a> {
        self.kept(accumulator, 2 + level)
    }

    /// Takes `states` up the tree and onto the end of what waits at `level`. Gives how many items wait there.
    fn queue(&mut self, accumulator: AccumulatorId, states: State<'a>, shape: Shape, level: usize) -> usize {
        let monoid = self.combiner(accumulator);
        let levels = match monoid.tight {
            _ if self.routine.tiling.items < 16 * BLOCK => 1,
            // A tight kernel is cheap to call, but the way to it is not.
            Some(_) => 4,
            // Splats last only until they wait.
            None if level == 0 => 3,
            None => 1,
        };
        let waiting = &mut self.progress[accumulator].waiting;
        waiting.resize(waiting.len().max(level + 1), 0);
        let before = waiting[level];
        waiting[level] += shape.up(levels).items;
        self.climb(monoid, states, shape, levels, self.level(accumulator, level).skip(before * shape.unit));
        before + shape.up(levels).items
    }

    /// Moves what waits at `level` to the next, and gives how many items wait there.
    fn promote(&mut self, accumulator: AccumulatorId, level: usize, rows: usize) -> usize {
        let items = std::mem::take(&mut self.progress[accumulator].waiting[level]);
        self.queue(accumulator, self.level(accumulator, level), Shape::new(items, rows, false), level + 1)
    }

    /// Takes the next items of a fold's rows. A level moves up when it fills a tile, so that the
    /// monoid always has many lanes to work on.
    fn enter(&mut self, accumulator: AccumulatorId, states: State<'a>, items: usize, rows: usize) {
        let (mut level, mut waiting) =
            (0, self.queue(accumulator, states, Shape::new(items, rows, false), 0));
        while waiting >= self.routine.tiling.items.max(2) {
            (level, waiting) = (level + 1, self.promote(accumulator, level, rows));
        }
    }

    fn end_batch(&mut self, accumulator: AccumulatorId, rows: usize) {
        let tiles = std::mem::take(&mut self.progress[accumulator].tiles);
        if let Some(batch) = self.progress[accumulator].batch.filter(|_| tiles > 0) {
            self.enter(accumulator, batch, self.routine.tiling.items, rows);
        }
    }

    pub fn dot(&mut self, kernel: Kernel<Factors>, instruction: &Instruction, tile: &Tile) {
        let ([a, b, _], (to, size)) = (self.inputs(instruction), self.home(instruction.outputs[0]));
        let ahead = [(); 2].map(|()| self.take_all_ahead(tile.lanes() * size));
        self.call(
            kernel,
            &Factors { operands: [a, b], lines: tile.rows.len, items: tile.items.len, to, ahead },
        );
        self.values[instruction.outputs[0]] = Lanes::dense(to);
    }

    pub fn fold(&mut self, accumulator: AccumulatorId, states: State<'a>, tile: &Tile) {
        let Accumulator { batch, takes_pairs, .. } = self.routine.accumulators[accumulator];
        let (monoid, rows, climbed) = (self.combiner(accumulator), tile.rows.len, takes_pairs.into());
        if tile.items.len == self.routine.row_len {
            self.reduce(monoid, states, Shape::of(tile).up(climbed), self.kept(accumulator, 0));
            return;
        }
        if batch == 1 || tile.items.len < self.routine.tiling.items {
            self.end_batch(accumulator, rows);
            let shape = Shape::new(tile.items.len, rows, false).up(climbed);
            if self.search(monoid, states, shape).is_some() {
                let winner = self.reduce(monoid, states, shape, self.scratch(TOTAL));
                return self.enter(accumulator, winner, 1, rows);
            }
            return self.enter(accumulator, states, shape.items, rows);
        }
        let tiles = self.progress[accumulator].tiles + 1;
        self.progress[accumulator].tiles = tiles;
        let slot = self.kept(accumulator, tiles % 2);
        self.progress[accumulator].batch = Some(match self.progress[accumulator].batch {
            Some(before) if tiles > 1 => self.combine_sparing(monoid, before, states, slot, tile.lanes()),
            _ => self.copy_sparing(monoid, states, slot, tile.lanes()),
        });
        if tiles == batch {
            self.end_batch(accumulator, rows);
        }
    }

    /// What a fold has taken in, combined. The fold starts afresh.
    pub fn total(&mut self, accumulator: AccumulatorId, rows: usize) -> State<'a> {
        if self.routine.tiling.items == self.routine.row_len {
            return self.kept(accumulator, 0);
        }
        self.end_batch(accumulator, rows);
        let top = self.progress[accumulator].waiting.len() - 1;
        for level in 0..top {
            if self.progress[accumulator].waiting[level] > 0 {
                self.promote(accumulator, level, rows);
            }
        }
        let shape = Shape::new(self.progress[accumulator].waiting[top], rows, false);
        self.progress[accumulator].waiting.clear();
        self.reduce(self.combiner(accumulator), self.level(accumulator, top), shape, self.scratch(TOTAL))
    }

    /// A fold's total, as bytes for another thread.
    pub fn export(&mut self, accumulator: AccumulatorId, rows: usize) -> Vec<u8> {
        let (total, monoid) = (self.total(accumulator, rows), self.combiner(accumulator));
        let mut bytes = vec![0; monoid.state_size() * rows];
        for (k, part) in monoid.parts.iter().enumerate() {
            self.copy(
                self.part(monoid, total, k),
                bytes[part.before * rows..].as_mut_ptr(),
                rows * part.size,
                1,
            );
        }
        bytes
    }

    pub fn import(&self, accumulator: AccumulatorId, bytes: &[u8], rows: usize) -> State<'a> {
        let (total, monoid) = (self.scratch(TOTAL), self.combiner(accumulator));
        for (k, part) in monoid.parts.iter().enumerate() {
            let from = Lanes::dense(bytes[part.before * rows..].as_ptr().cast_mut());
            self.copy(from, self.part(monoid, total, k).start, rows * part.size, 1);
        }
        total
    }

    /// Takes the [exported](Machine::export) total of the next chunk into a fold.
    pub fn fold_chunk(&mut self, accumulator: AccumulatorId, bytes: &[u8], rows: usize) {
        self.enter(accumulator, self.import(accumulator, bytes, rows), 1, rows);
    }

    /// Combines a tile down its rows, and then with what the earlier rows of its group left in `buffers`.
    pub fn across(&mut self, monoid: MonoidId, states: State<'a>, buffers: &[BufferId], tile: &Tile) {
        let (routine, items) = (self.routine, tile.items.len);
        let monoid = &routine.combiners[monoid];
        let shape = Shape::new(tile.rows.len, items, tile.layout == Layout::Across);
        let mut total =
            if shape.items == 1 { states } else { self.reduce(monoid, states, shape, self.scratch(TOTAL)) };
        let first = tile.rows.start / routine.group * routine.row_len + tile.items.start;
        let stored =
            |this: &Self, k: usize| Lanes::dense(this.buffers[buffers[k]]).skip(first, monoid.parts[k].size);
        if !tile.rows.start.is_multiple_of(routine.group) {
            let (earlier, result) = (self.scratch(LEFT), self.scratch(RIGHT));
            for (k, part) in monoid.parts.iter().enumerate() {
                self.copy(stored(self, k), self.part(monoid, earlier, k).start, items, part.size);
            }
            self.combine(monoid, earlier, total, result, items);
            total = result;
        }
        for (k, part) in monoid.parts.iter().enumerate() {
            self.copy(self.part(monoid, total, k), stored(self, k).start, items, part.size);
        }
    }
}
