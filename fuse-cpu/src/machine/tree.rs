//! Folds and scans, for any monoid, a tile of states at a time.
//!
//! There is one order: the balanced tree of neighbouring pairs, in which an item with no right-hand
//! neighbour moves up as it is. A scan's prefix is the identity combined, left to right, with the
//! largest subtrees that make it up. Neither depends on tiles, layout or threads, and the rounding
//! error of both grows with the logarithm of the length. Only where the order is free does a fold
//! first combine a batch of tiles lane by lane.

use super::Machine;
use super::states::{FILLED, LEFT, LEVELS, RIGHT, State, TURNS};
use crate::kernel::movers::{Gather, Grid, Pairs, Transfer};
use crate::kernel::search::{RUN, Search};
use crate::kernel::tight::{Forest, Tight};
use crate::kernel::{BLOCK, Kernel};
use crate::routine::Combiner;
use crate::walk::{Layout, Tile};

/// Lanes as `[lines][items][unit]`, to be combined along `items`. One of `lines` and `unit` is 1.
#[derive(Clone, Copy)]
pub struct Shape {
    pub lines: usize,
    pub items: usize,
    pub unit: usize,
}

impl Shape {
    pub fn new(items: usize, others: usize, items_are_fast: bool) -> Shape {
        let (lines, unit) = if items_are_fast { (others, 1) } else { (1, others) };
        Shape { lines, items, unit }
    }

    pub fn of(tile: &Tile) -> Shape {
        Shape::new(tile.items.len, tile.rows.len, tile.layout == Layout::Along)
    }

    pub fn lanes(self) -> usize {
        self.lines * self.items * self.unit
    }

    /// How many levels the tree has above the items.
    pub fn height(self) -> usize {
        self.items.next_power_of_two().ilog2() as usize
    }

    /// The shape `levels` further up the tree.
    pub fn up(self, levels: usize) -> Shape {
        Shape { items: ((self.items - 1) >> levels) + 1, ..self }
    }
}

impl<'a> Machine<'a> {
    /// Deals the even and odd items of `whole` out to `halves`, or with `zip` gathers them back. The halves
    /// may have splats where the whole does.
    pub fn deal(&self, monoid: &Combiner, whole: State, halves: [State; 2], shape: Shape, zip: bool) {
        let Shape { lines, items, unit } = shape;
        for (k, part) in monoid.parts.iter().enumerate() {
            let (whole, movers) = (self.part(monoid, whole, k), self.movers(part.size));
            let (left, right) = (self.part(monoid, halves[0], k), self.part(monoid, halves[1], k));
            let halves = [left.start, right.start];
            if whole.is_splat() {
                let lanes = if left.is_splat() { BLOCK } else { shape.up(1).lanes() };
                halves.into_iter().for_each(|half| self.copy(whole, half, lanes, part.size));
            } else if unit == 1 {
                self.call(
                    if zip { movers.zip } else { movers.unzip },
                    &Pairs { whole: whole.start, halves, lines, items },
                );
            } else {
                for (side, half) in halves.into_iter().enumerate() {
                    let whole = Grid {
                        start: whole.skip(side * unit, part.size).start,
                        strides: [2 * unit as isize, 1],
                    };
                    let half = Grid { start: half, strides: [unit as isize, 1] };
                    let (from, to) = if zip { (half, whole) } else { (whole, half) };
                    self.call(movers.copy, &Transfer { from, to, counts: [(items + 1 - side) / 2, unit] });
                }
            }
        }
    }

    /// Goes one level up the tree, and leaves the left-hand states in `left`.
    pub fn pair_up(&mut self, monoid: &Combiner, states: State, shape: Shape, left: State, result: State) {
        let (right, half) = (self.scratch(RIGHT), shape.up(1));
        self.deal(monoid, states, [left, right], shape, false);
        self.combine(monoid, left, right, result, half.lanes());
        if shape.items % 2 == 1 {
            for (k, part) in monoid.parts.iter().enumerate() {
                let [from, to] = [left, result].map(|state| Grid {
                    start: self.part(monoid, state.skip((half.items - 1) * half.unit), k).start,
                    strides: [half.items as isize, 1],
                });
                self.call(
                    self.movers(part.size).copy,
                    &Transfer { from, to, counts: [half.lines, half.unit] },
                );
            }
        }
    }

    /// Goes one level up the tree. If `sparing`, the result is a whole slot, and may have splats.
    fn halve(
        &mut self,
        monoid: &Combiner,
        states: State,
        shape: Shape,
        result: State<'a>,
        sparing: bool,
    ) -> State<'a> {
        match shape {
            Shape { items: 1, .. } => self.copy_states(monoid, states, result, shape.lanes()),
            // Long items are combined where they lie, which takes more calls but no copies.
            Shape { items, unit, .. }
                if unit >= BLOCK && (items == 2 || unit >= 2 * BLOCK * monoid.instructions.len()) =>
            {
                for pair in 0..items.div_ceil(2) {
                    let (left, result) = (states.skip(2 * pair * unit), result.skip(pair * unit));
                    if 2 * pair + 1 < items {
                        self.combine(monoid, left, left.skip(unit), result, unit);
                    } else {
                        self.copy_states(monoid, left, result, unit);
                    }
                }
            }
            Shape { items, .. } if items % 2 == 0 => {
                let left = self.like(monoid, states, self.scratch(LEFT));
                let (right, lanes) = (self.scratch(RIGHT).with_splats_of(left), shape.up(1).lanes());
                self.deal(monoid, states, [left, right], shape, false);
                if sparing {
                    return self.combine_sparing(monoid, left, right, result, lanes);
                }
                self.combine(monoid, left, right, result, lanes);
            }
            _ => self.pair_up(monoid, states, shape, self.scratch(LEFT), result),
        }
        result
    }

    /// The monoid's tight kernels, if they suit these states, with what they need to go up `levels`.
    pub fn tight(
        &mut self,
        monoid: &Combiner,
        states: State,
        shape: Shape,
        levels: usize,
        top: State,
    ) -> Option<(Tight, Forest)> {
        let tight = monoid.tight.filter(|_| shape.unit == 1 && levels > 0)?;
        let [mut from, filled, top, spare] = [states, self.scratch(FILLED), top, self.scratch(LEVELS)]
            .map(|state| self.part(monoid, state, 0));
        if from.is_splat() {
            self.copy(from, filled.start, shape.lanes(), monoid.state_size());
            from = filled;
        }
        let Shape { lines, items, .. } = shape;
        let ahead = self.take_all_ahead(shape.lanes() * monoid.state_size());
        let forest =
            Forest { from: from.start, lines, items, levels, top: top.start, spare: spare.start, ahead };
        Some((tight, forest))
    }

    /// The monoid's search, if it suits these states.
    pub fn search(&self, monoid: &Combiner, states: State, shape: Shape) -> Option<Kernel<Search>> {
        monoid
            .search
            .filter(|_| shape.unit == 1 && shape.items >= RUN && !self.part(monoid, states, 0).is_splat())
    }

    /// Copies the state that `search` finds in each line to `top`.
    fn pick(&mut self, search: Kernel<Search>, monoid: &Combiner, states: State, shape: Shape, top: State) {
        let Shape { lines, items, .. } = shape;
        let keys = self.part(monoid, states, 0).start;
        let winners = self.part(monoid, self.scratch(LEFT), 0).start.cast();
        let ahead = self.take_all_ahead(shape.lanes() * monoid.parts[0].size);
        self.call(search, &Search { keys, lines, items, winners, ahead });
        for (k, part) in monoid.parts.iter().enumerate() {
            let (from, to) = (self.part(monoid, states, k), self.part(monoid, top, k).start);
            if from.is_splat() {
                self.copy(from, to, lines, part.size);
                continue;
            }
            let (from, to) =
                (Grid { start: from.start, strides: [0, 0] }, Grid { start: to, strides: [0, 1] });
            let transfer = Transfer { from, to, counts: [1, lines] };
            self.call(self.movers(part.size).gather, &Gather { transfer, offsets: winners });
        }
    }

    /// Goes up `levels` of the tree, which are at least one.
    pub fn climb(
        &mut self,
        monoid: &Combiner,
        mut states: State<'a>,
        shape: Shape,
        levels: usize,
        top: State<'a>,
    ) {
        if let Some((tight, forest)) = self.tight(monoid, states, shape, levels, top) {
            return self.call(tight.climb, &forest);
        }
        for level in 0..levels {
            let is_last = level + 1 == levels;
            let result = if is_last { top } else { self.scratch(TURNS[level % 2]) };
            states = self.halve(monoid, states, shape.up(level), result, !is_last);
        }
    }

    /// Goes to the top of the tree.
    pub fn reduce(
        &mut self,
        monoid: &Combiner,
        states: State<'a>,
        shape: Shape,
        top: State<'a>,
    ) -> State<'a> {
        match self.search(monoid, states, shape) {
            Some(search) => self.pick(search, monoid, states, shape, top),
            None if let Some(level) = Self::slides_from(monoid, shape) => {
                self.slide(monoid, states, shape, level, top)
            }
            None => self.climb(monoid, states, shape, shape.height().max(1), top),
        }
        top
    }
}
