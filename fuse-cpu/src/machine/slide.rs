//! The trees of many short lines of odd length, whose pairs do not line up from one line to the next.
//!
//! Rather than go line by line, each level combines every lane with the one a subtree further on. Most of
//! that is wasted, but it is a single run. A line's tree is then its largest whole subtrees, joined from the right.

use super::Machine;
use super::states::{FILLED, LEFT, LEVELS, RIGHT, State, TURNS};
use super::tree::Shape;
use crate::kernel::BLOCK;
use crate::kernel::movers::{Grid, Transfer};
use crate::routine::Combiner;

/// The longest lines that gain, with a costly monoid and with a cheap one.
const LONGEST: [usize; 2] = [5, 17];
const CHEAP_INSTRUCTIONS: usize = 6;

impl<'a> Machine<'a> {
    /// The level from which sliding is quicker than halving, if there is one.
    pub fn slides_from(monoid: &Combiner, shape: Shape) -> Option<usize> {
        let longest = LONGEST[usize::from(monoid.instructions.len() <= CHEAP_INSTRUCTIONS)];
        let gains = |items: usize| items % 2 == 1 && (5..=longest).contains(&items);
        // A run that is shorter than a block would read past an input.
        let applies = shape.unit == 1 && shape.lines >= BLOCK;
        (0..shape.height()).take_while(|_| applies).find(|&level| gains(shape.up(level).items))
    }

    /// Goes to the top of the tree, sliding from `level` on.
    pub fn slide(
        &mut self,
        monoid: &Combiner,
        mut states: State<'a>,
        shape: Shape,
        level: usize,
        top: State<'a>,
    ) {
        if level > 0 {
            self.climb(monoid, states, shape, level, self.scratch(LEVELS + 1));
            states = self.scratch(LEVELS + 1);
        }
        let Shape { lines, items, .. } = shape.up(level);
        let [mut rest, mut spare] = [RIGHT, FILLED].map(|slot| self.scratch(slot));
        self.one_of_each_line(monoid, states.skip(items - 1), lines, items, rest);
        for height in 1..=items.ilog2() as usize {
            let (width, subtrees) = (1 << height, self.scratch(TURNS[height % 2]));
            states = self.combine_sparing(
                monoid,
                states,
                states.skip(width / 2),
                subtrees,
                lines * items + 1 - width,
            );
            if items & width != 0 {
                let first = items - items % (2 * width);
                self.one_of_each_line(monoid, states.skip(first), lines, items, self.scratch(LEFT));
                self.combine(monoid, self.scratch(LEFT), rest, if first == 0 { top } else { spare }, lines);
                (rest, spare) = (spare, rest);
            }
        }
    }

    fn one_of_each_line(&self, monoid: &Combiner, states: State, lines: usize, items: usize, to: State) {
        for (k, part) in monoid.parts.iter().enumerate() {
            let from = self.part(monoid, states, k);
            let from = Grid { start: from.start, strides: [0, from.find(items) as isize] };
            let to = Grid { start: self.part(monoid, to, k).start, strides: [0, 1] };
            self.call(self.movers(part.size).copy, &Transfer { from, to, counts: [1, lines] });
        }
    }
}
