//! Scans, within a tile and from one tile to the next.

use super::Machine;
use super::states::{LEFT, LEVELS, RIGHT, State, TOTAL, TURNS};
use super::tree::Shape;
use crate::kernel::tight::Descent;
use crate::routine::AccumulatorId;
use crate::walk::Tile;

impl<'a> Machine<'a> {
    /// Moves a scan past the next chunk, given its [exported](Machine::export) total.
    pub fn skip_chunk(&mut self, accumulator: AccumulatorId, bytes: &[u8], rows: usize) {
        let tiles = self.routine.tiling.chunk / self.routine.tiling.items;
        self.advance(accumulator, self.import(accumulator, bytes, rows), tiles, rows);
    }

    /// The combination of a scan's first `tiles` tiles. For each set bit of the tiles behind it, a
    /// scan keeps the total of that subtree, and the prefix that ends with it.
    fn prefix(&self, accumulator: AccumulatorId, tiles: usize) -> State<'a> {
        match tiles {
            0 => State::of(&self.combiner(accumulator).identity),
            _ => self.kept(accumulator, 2 * tiles.trailing_zeros() as usize + 1),
        }
    }

    /// Moves a scan past a subtree of `tiles` tiles.
    fn advance(&mut self, accumulator: AccumulatorId, mut total: State<'a>, tiles: usize, rows: usize) {
        let (monoid, behind) = (self.combiner(accumulator), self.progress[accumulator].tiles + tiles);
        self.progress[accumulator].tiles = behind;
        let [bottom, top] = [tiles, behind].map(|tiles| tiles.trailing_zeros() as usize);
        let subtree = self.kept(accumulator, 2 * top);
        for level in bottom..top {
            let result = if level + 1 == top { subtree } else { self.scratch([LEFT, RIGHT][level % 2]) };
            self.combine(monoid, self.kept(accumulator, 2 * level), total, result, rows);
            total = result;
        }
        if bottom == top {
            self.copy_states(monoid, total, subtree, rows);
        }
        self.combine(
            monoid,
            self.prefix(accumulator, behind & (behind - 1)),
            subtree,
            self.prefix(accumulator, behind),
            rows,
        );
    }

    /// Goes up the tile's tree for the totals of its subtrees, then down it with their prefixes.
    pub fn scan(
        &mut self,
        accumulator: AccumulatorId,
        states: State<'a>,
        tile: &Tile,
        exclusive: bool,
        results: State<'a>,
    ) {
        let (monoid, shape, rows) = (self.combiner(accumulator), Shape::of(tile), tile.rows.len);
        let (height, mut total) = (shape.height(), states);
        let tight = self.tight(monoid, states, shape, height, self.scratch(TOTAL));
        if let Some((tight, forest)) = &tight {
            self.call(tight.climb, forest);
            total = self.scratch(TOTAL);
        }
        for level in (0..height).take_while(|_| tight.is_none()) {
            let result = self.scratch(TURNS[level % 2]);
            self.pair_up(monoid, total, shape.up(level), self.scratch(LEVELS + level), result);
            total = result;
        }
        if tile.items.start == 0 {
            self.progress[accumulator].tiles = 0;
        }
        let mut prefix = self.prefix(accumulator, self.progress[accumulator].tiles);
        if tile.items.end() < self.routine.row_len {
            self.advance(accumulator, total, 1, rows);
        }
        let at = |this: &Self, level: usize| {
            if exclusive && level == 0 { results } else { this.scratch(TURNS[level % 2]) }
        };
        if exclusive || height > 0 {
            self.copy_states(monoid, prefix, at(self, height), rows);
            prefix = at(self, height);
        }
        if let Some((tight, forest)) = tight {
            let turns = TURNS.map(|turn| self.part(monoid, self.scratch(turn), 0).start);
            let to = self.part(monoid, results, 0).start;
            return self.call(tight.descend, &Descent { forest, turns, exclusive, to });
        }
        for level in (0..height).rev() {
            let right = self.scratch(RIGHT);
            self.combine(monoid, prefix, self.scratch(LEVELS + level), right, shape.up(level + 1).lanes());
            self.deal(monoid, at(self, level), [prefix, right], shape.up(level), true);
            prefix = at(self, level);
        }
        if !exclusive {
            self.combine(monoid, prefix, states, results, shape.lanes());
        }
    }
}
