//! Gives each value of a tile a home in the working memory.
//!
//! A value that a single list writes and reads gives its home up after its last use, so that few
//! homes are in use and they stay in cache.

use crate::routine::{Home, Instruction, Routine, Value, Work};

/// The position of [`Routine::setup`] among the lists. Its values are splats, and last for good.
const SETUP: usize = 0;

pub fn find_homes(routine: &mut Routine) {
    let mut lists = vec![&routine.setup, &routine.pattern, &routine.preview];
    lists.extend(routine.sweeps.iter().flat_map(|sweep| [&sweep.per_row, &sweep.per_item]));
    // Monoids run in the midst of the other lists, so they share homes only with each other.
    let first_monoid = lists.len();
    lists.extend(routine.combiners.iter().map(|combiner| &combiner.instructions));

    let ends = ends(&lists, routine.homes.len());
    let mut free: Vec<Home> = Vec::new();
    for (list, instructions) in lists.iter().enumerate() {
        if list == first_monoid {
            free.clear();
        }
        let mut released = vec![Vec::new(); instructions.len()];
        for (position, instruction) in instructions.iter().enumerate() {
            for &value in &instruction.outputs {
                let home = &mut routine.homes[value];
                match free.iter().rposition(|free| free.size == home.size && ends[value].is_some()) {
                    Some(found) => *home = free.remove(found),
                    None => {
                        let lanes = if list == SETUP { 64 } else { routine.capacity };
                        home.offset = routine.bytes;
                        routine.bytes += (home.size * lanes).next_multiple_of(64);
                    }
                }
                if let Some((_, end)) = ends[value] {
                    released[end].push(*home);
                }
            }
            free.append(&mut released[position]);
        }
    }
}

/// For each value, the list and the position at which it is last read, unless it must outlast its list.
fn ends(lists: &[&Vec<Instruction>], values: usize) -> Vec<Option<(usize, usize)>> {
    let mut ends = vec![None; values];
    let extend = |ends: &mut [Option<(usize, usize)>], value: Value, to: Option<(usize, usize)>| {
        ends[value] = ends[value].zip(to).filter(|(own, to)| own.0 == to.0).map(|(own, to)| own.max(to));
    };
    for (list, instructions) in lists.iter().enumerate().skip(SETUP + 1) {
        for (position, Instruction { inputs, outputs, .. }) in instructions.iter().enumerate() {
            outputs.iter().for_each(|&value| ends[value] = Some((list, position)));
            inputs.iter().for_each(|&value| extend(&mut ends, value, Some((list, position))));
        }
    }
    // A selection's result may lie in the home of either branch.
    for Instruction { work, inputs, outputs } in lists.iter().copied().flatten().rev() {
        if matches!(work, Work::Select(_)) {
            let end = ends[outputs[0]];
            inputs[1..].iter().for_each(|&branch| extend(&mut ends, branch, end));
        }
    }
    ends
}
