//! Which ops a kernel calls as subroutines, rather than having their code at every use.
//!
//! The compiler's time grows faster than the code where that has many branches, as a sine's or a division's has. With
//! calls it is linear. They give the same bits and cost a few instructions each, so only a long program gets them.

use gpu_fuse_core::plan::Action;
use gpu_fuse_core::{DType, Op, Plan};
use indexmap::IndexMap;

use super::Policy;
use crate::Schedule;

impl Policy<'_> {
    /// Each op that is a subroutine, with the dtype of its operands.
    pub(super) fn subroutines(self, plan: &Plan, schedules: &[Schedule]) -> Vec<(Op, DType)> {
        let tuning = &self.tuning.steps;
        let mut inlined: IndexMap<(Op, DType), usize> = IndexMap::new();
        for schedule in schedules {
            for step in &plan.stages[schedule.stage].steps {
                let Action::Map(op, _) = step.action else { continue };
                let is_approximated = plan.fast_math
                    && step.dtype == DType::F32
                    && matches!(op, Op::Div | Op::Sqrt | Op::Log | Op::Sin | Op::Cos);
                // These have no branch, and a user's function may be of any size.
                let is_plain = matches!(op, Op::Exp | Op::Exp2 | Op::Rsqrt | Op::Custom(_));
                if step.action.instructions() > 1 && step.dtype.is_float() && !is_approximated && !is_plain {
                    let copies = if step.per_item { schedule.items() } else { schedule.rows };
                    // A product has too few threads to hide the wait for a call, so more of its code is inlined.
                    let copies = if schedule.tiling.is_some() {
                        copies.min(tuning.counted_product_items)
                    } else {
                        copies
                    };
                    *inlined.entry((op, step.dtype)).or_default() += copies * step.action.instructions();
                }
            }
        }
        // The ops with the most code go first, until what is left is quick to compile.
        inlined.sort_by(|_, a, _, b| b.cmp(a));
        let mut left: usize = inlined.values().sum();
        let is_too_much = |&(_, own): &(_, usize)| {
            left -= own;
            left + own > tuning.max_inlined_instructions
        };
        inlined.into_iter().take_while(is_too_much).map(|(subroutine, _)| subroutine).collect()
    }
}
