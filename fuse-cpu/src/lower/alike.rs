//! Looks for values that may be alike over a whole tile, though only the data can say so.
//!
//! Most conditions guard against something rare: a bad index, a NaN, a subnormal. Most quotients
//! name a bucket that neighbours share. Looking costs little, since it stops at the first difference.

use gpu_fuse_core::Op;

use super::Lowering;
use crate::routine::{Instruction, Work};

impl Lowering<'_> {
    pub fn note_alike(&mut self) {
        let mut likely = vec![false; self.routine.homes.len()];
        for sweep in &mut self.routine.sweeps {
            for Instruction { work, inputs, outputs } in &sweep.per_item {
                match work {
                    Work::Select(_) => likely[inputs[0]] = true,
                    Work::Scatter(_) | Work::Add(..) => likely[inputs[2]] = true,
                    Work::Map(_) => {
                        let op = self.ops.get(&outputs[0]);
                        likely[outputs[0]] = matches!(op, Some((Op::Div, dtype)) if dtype.is_integer());
                    }
                    _ => {}
                }
            }
            for instruction in std::mem::take(&mut sweep.per_item) {
                let inputs: Vec<_> =
                    instruction.outputs.iter().copied().filter(|&value| likely[value]).collect();
                sweep.per_item.push(instruction);
                if !inputs.is_empty() {
                    sweep.per_item.push(Instruction { work: Work::NoteAlike, inputs, outputs: Vec::new() });
                }
            }
        }
    }
}
