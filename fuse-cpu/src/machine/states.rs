//! Tiles of a monoid's states: where they lie, and combining two of them lane by lane.

use super::Machine;
use crate::kernel::{BLOCK, Lanes};
use crate::routine::{AccumulatorId, Combiner, StateSlots, Value, Work};

// Positions among the scratch slots. A step that reads one of `TURNS` writes the other.
pub const TURNS: [usize; 2] = [0, 1];
pub const LEFT: usize = 2;
pub const RIGHT: usize = 3;
pub const TOTAL: usize = 4;
/// A splat, written out for a tight kernel; or one more state of a sliding fold.
pub const FILLED: usize = 5;
/// From here on, a scan keeps the left-hand states of each level.
pub const LEVELS: usize = 6;

/// The number of scratch slots that tiles of `items` items need.
pub fn scratch_slots(items: usize) -> usize {
    LEVELS + items.ilog2() as usize + 2
}

/// The number of slots that an accumulator needs for rows of `tiles` tiles: two for its batch, and two
/// for each level of the tree.
pub fn accumulator_slots(tiles: usize) -> usize {
    if tiles > 1 { 2 * (tiles.ilog2() as usize + 3) } else { 1 }
}

/// Where the parts of some states are.
#[derive(Clone, Copy)]
pub struct State<'a> {
    /// A value for each part; or none, and the parts lie one after another from `start`.
    values: &'a [Value],
    start: *mut u8,
    lane: usize,
    /// A bit for each of the parts from `start` that is a splat, as the counts of equal subtrees are.
    splats: u64,
}

impl<'a> State<'a> {
    pub fn of(values: &'a [Value]) -> State<'a> {
        State { values, start: std::ptr::null_mut(), lane: 0, splats: 0 }
    }

    /// The same slot, to be filled with splats where `other` has them.
    pub fn with_splats_of(self, other: State) -> State<'a> {
        State { splats: other.splats, ..self }
    }

    pub fn skip(self, lanes: usize) -> State<'a> {
        State { lane: self.lane + lanes, ..self }
    }
}

/// The bit of [`State::splats`] for a part. Any that has none stays dense.
fn bit(part: usize) -> u64 {
    1u64.unbounded_shl(part as u32)
}

impl<'a> Machine<'a> {
    pub fn combiner(&self, accumulator: AccumulatorId) -> &'a Combiner {
        &self.routine.combiners[self.routine.accumulators[accumulator].monoid]
    }

    fn slot(&self, slots: StateSlots, slot: usize) -> State<'a> {
        State {
            values: &[],
            start: self.start.wrapping_add(slots.offset + slot * slots.pitch),
            lane: 0,
            splats: 0,
        }
    }

    pub fn scratch(&self, slot: usize) -> State<'a> {
        self.slot(self.routine.scratch, slot)
    }

    pub fn kept(&self, accumulator: AccumulatorId, slot: usize) -> State<'a> {
        self.slot(self.routine.accumulators[accumulator].slots, slot)
    }

    #[inline]
    pub fn part(&self, monoid: &Combiner, state: State, part: usize) -> Lanes {
        let lanes = match state.values.get(part) {
            Some(&value) => self.values[value],
            None => {
                let start = state.start.wrapping_add(monoid.parts[part].before * self.routine.capacity);
                if state.splats & bit(part) == 0 { Lanes::dense(start) } else { Lanes::splat(start) }
            }
        };
        lanes.skip(state.lane, monoid.parts[part].size)
    }

    pub fn copy_states(&self, monoid: &Combiner, from: State, to: State, lanes: usize) {
        for (k, part) in monoid.parts.iter().enumerate() {
            self.copy(self.part(monoid, from, k), self.part(monoid, to, k).start, lanes, part.size);
        }
    }

    /// `slot`, to be filled with splats where `states` has them.
    pub fn like(&self, monoid: &Combiner, states: State, slot: State<'a>) -> State<'a> {
        let parts = (0..monoid.parts.len()).filter(|&k| self.part(monoid, states, k).is_splat());
        State { splats: parts.map(bit).sum(), ..slot }
    }

    /// A copy in `slot`, whose splats are still known to be such.
    pub fn copy_sparing(&self, monoid: &Combiner, from: State, slot: State<'a>, lanes: usize) -> State<'a> {
        self.copy_states(monoid, from, slot, lanes.max(BLOCK));
        self.like(monoid, from, slot)
    }

    /// Combines lane by lane. `result` overlaps neither operand.
    pub fn combine(&mut self, monoid: &Combiner, left: State, right: State, result: State, lanes: usize) {
        self.run_monoid(monoid, [left, right, result], lanes, 0);
    }

    /// The same into a whole slot, where a part that turns out a splat stays one.
    pub fn combine_sparing(
        &mut self,
        monoid: &Combiner,
        left: State,
        right: State,
        slot: State<'a>,
        lanes: usize,
    ) -> State<'a> {
        State { splats: self.run_monoid(monoid, [left, right, slot], lanes, u64::MAX), ..slot }
    }

    /// Gives the result's splats. Any others than `allowed` are written out.
    #[inline(always)]
    fn run_monoid(
        &mut self,
        monoid: &Combiner,
        [left, right, result]: [State; 3],
        lanes: usize,
        allowed: u64,
    ) -> u64 {
        for (k, part) in monoid.parts.iter().enumerate() {
            self.values[part.left] = self.part(monoid, left, k);
            self.values[part.right] = self.part(monoid, right, k);
            self.values[part.result] = self.part(monoid, result, k);
        }
        for instruction in &monoid.instructions {
            if let Work::Map(kernel) = instruction.work {
                self.map(kernel, instruction, self.values[instruction.outputs[0]].start, lanes);
            }
        }
        let mut splats = 0;
        for (k, part) in monoid.parts.iter().enumerate() {
            match self.values[part.result] {
                found if !found.is_splat() => {}
                _ if allowed & bit(k) != 0 => splats |= bit(k),
                found => self.copy(found, found.start.wrapping_add(part.size), lanes - 1, part.size),
            }
        }
        splats
    }
}
