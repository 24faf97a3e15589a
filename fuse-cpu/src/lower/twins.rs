//! Joins an op to its only user, where one kernel can do both.

use gpu_fuse_core::DType;

use super::{List, Lowering};
use crate::kernel::twin::{self, Place};
use crate::routine::{Instruction, Value, Work};

impl Lowering<'_> {
    pub fn join_twins(&mut self) {
        let sweeps =
            (0..self.routine.sweeps.len()).flat_map(|sweep| [List::PerRow(sweep), List::PerItem(sweep)]);
        let monoids = self.routine.combiners.keys().map(List::Monoid);
        let lists: Vec<List> = sweeps.chain(monoids).chain([List::Preview, List::Pattern]).collect();
        let users = self.count_users(&lists);
        self.join_dots(&users);
        // For an op that may still become the first of a pair, its list and its position there.
        let mut makers: Vec<Option<(List, usize)>> = vec![None; users.len()];
        for list in lists {
            let mut joined: Vec<Option<Instruction>> = Vec::new();
            for mut instruction in std::mem::take(self.instructions(list)) {
                if instruction.outputs.first().is_some_and(|value| self.ops.contains_key(value)) {
                    let maker = |value: Value| {
                        let (made_in, position) = makers[value]?;
                        (made_in == list && users[value] == 1).then_some(position)
                    };
                    match self.twin(&instruction, &mut joined, maker) {
                        Some(twin) => instruction = twin,
                        None => makers[instruction.outputs[0]] = Some((list, joined.len())),
                    }
                }
                joined.push(Some(instruction));
            }
            *self.instructions(list) = joined.into_iter().flatten().collect();
        }
    }

    /// For each value, how many instructions read it. Being a monoid's result counts as one.
    fn count_users(&mut self, lists: &[List]) -> Vec<usize> {
        let mut users = vec![0; self.routine.homes.len()];
        for part in self.routine.combiners.iter().flat_map(|combiner| &combiner.parts) {
            users[part.result] += 1;
        }
        for &list in lists {
            for Instruction { inputs, .. } in self.instructions(list) {
                (0..inputs.len())
                    .filter(|&k| !inputs[..k].contains(&inputs[k]))
                    .for_each(|k| users[inputs[k]] += 1);
            }
        }
        users
    }

    /// One instruction for the op `second` and the op that makes one of its operands, which it takes
    /// out of `earlier`. `maker` finds that op, where it may be taken.
    fn twin(
        &self,
        second: &Instruction,
        earlier: &mut [Option<Instruction>],
        maker: impl Fn(Value) -> Option<usize>,
    ) -> Option<Instruction> {
        let (left, right) = (second.inputs[0], second.inputs[1]);
        let places = if left == right { [Place::Alone; 2] } else { [Place::Left, Place::Right] };
        [(left, right), (right, left)].into_iter().zip(places).find_map(|((operand, other), place)| {
            let position = maker(operand)?;
            let ((first_op, dtype), (second_op, taken)) = (self.ops[&operand], self.ops[&second.outputs[0]]);
            // The second may take the bits of the first's result as another dtype.
            if taken != if first_op.row().compares { DType::Bool } else { dtype } {
                return None;
            }
            let kernel = twin::kernel(self.arch, dtype, first_op, second_op, place)?;
            let first = earlier[position].take()?;
            let third = if place == Place::Alone { first.inputs[1] } else { other };
            let inputs = vec![first.inputs[0], first.inputs[1], third];
            Some(Instruction { work: Work::Map(kernel), inputs, outputs: second.outputs.clone() })
        })
    }
}
