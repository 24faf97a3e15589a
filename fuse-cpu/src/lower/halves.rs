//! Finds either half of a product of two `u32`s, as hashes and random numbers take it, with no lanes of 64 bits.

use gpu_fuse_core::plan::{Action, StepId};
use gpu_fuse_core::{DType, Op};

use super::Lowering;
use crate::kernel;
use crate::routine::{Instruction, Value, Work};

impl Lowering<'_> {
    /// The value of `wide` as `u32`, if it is such a product with a constant, or that shifted right by 32.
    pub fn half_of_product(&mut self, wide: StepId) -> Option<Value> {
        let steps = &self.stage.steps;
        let with_constant = |id: StepId, op: Op| match &steps[id].action {
            Action::Map(own, operands) if *own == op && steps[id].dtype == DType::U64 => {
                match steps[operands[1]].action {
                    Action::Constant(constant) => Some((operands[0], u32::try_from(constant.bits).ok()?)),
                    _ => None,
                }
            }
            _ => None,
        };
        let shifted = with_constant(wide, Op::Shr).filter(|own| own.1 == u32::BITS).map(|own| own.0);
        let (widened, factor) = with_constant(shifted.unwrap_or(wide), Op::Mul)?;
        let Action::Cast(narrow) = steps[widened].action else { return None };
        if steps[narrow].dtype != DType::U32 || self.values[narrow].is_empty() {
            return None;
        }
        let factor = self.define(super::List::Setup, Work::Constant(factor.into()), Vec::new(), DType::U32);
        let kernel = match shifted {
            Some(_) => kernel::map::high_product(self.arch),
            None => kernel::map::op(self.arch, Op::Mul, DType::U32),
        };
        let inputs = [self.operands(&[narrow])[0], factor];
        Some(self.map(kernel, &inputs, DType::U32))
    }

    /// Drops the arithmetic on items that those halves have left with no user.
    pub fn drop_unused(&mut self) {
        for sweep in &mut self.routine.sweeps {
            let mut is_used = vec![false; self.routine.homes.len()];
            let mut is_wanted = |own: &Instruction| {
                let is_wanted = !matches!(own.work, Work::Map(_)) || is_used[own.outputs[0]];
                own.inputs.iter().for_each(|&value| is_used[value] |= is_wanted);
                is_wanted
            };
            sweep.per_item.reverse();
            sweep.per_item.retain(&mut is_wanted);
            sweep.per_item.reverse();
        }
    }
}
