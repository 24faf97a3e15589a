//! Joins a product to the sum that is its only user, so that no tile of products is stored.

use gpu_fuse_core::Op;

use super::{List, Lowering};
use crate::kernel::BLOCK;
use crate::routine::{Instruction, Work};
use crate::walk::Layout;

impl Lowering<'_> {
    /// `users` has the number of instructions that read each value.
    pub fn join_dots(&mut self, users: &[usize]) {
        let (tiling, whole_rows) = (self.routine.tiling, self.routine.tiling.items == self.routine.row_len);
        // Short lines of odd length are quicker when they slide.
        let pairs_line_up = tiling.items.is_multiple_of(2) || tiling.items >= 2 * BLOCK;
        if tiling.layout != Layout::Along || !pairs_line_up || !whole_rows && tiling.rows > 1 {
            return;
        }
        for list in (0..self.routine.sweeps.len()).map(List::PerItem) {
            let mut instructions = std::mem::take(self.instructions(list));
            for position in 0..instructions.len() {
                let (earlier, later) = instructions.split_at_mut(position);
                let Instruction { work: Work::Fold(accumulator), inputs, .. } = &later[0] else { continue };
                let (accumulator, product) = (&mut self.routine.accumulators[*accumulator], inputs[0]);
                if let Some(dot) = self.routine.combiners[accumulator.monoid].tight.and_then(|own| own.dot)
                    && self.ops.get(&product) == Some(&(Op::Mul, dot.dtype))
                    && users[product] == 1
                    && (whole_rows || accumulator.batch == 1)
                    && let Some(maker) = earlier.iter_mut().find(|own| own.outputs == [product])
                {
                    (maker.work, accumulator.takes_pairs) = (Work::Dot(dot.kernel), true);
                    self.ops.remove(&product);
                }
            }
            *self.instructions(list) = instructions;
        }
    }
}
