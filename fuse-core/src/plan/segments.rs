//! A fold of short segments, as a loop whose number of passes depends on the data.

use super::index::{Affine, Index, Variable};
use super::lower::{Lowering, Request};
use super::space::Level;
use super::{Action, StepId};
use crate::term::{Primitive, TermId, element_count};
use crate::{DType, Op};

/// The items of a pass, whose loads are in flight together. More would be wasted on the many segments of a few items.
const PASS_ITEMS: usize = 4;
/// A longer loop takes more items in each pass, which keeps a sum within its error bound.
const MOST_PASSES: usize = 64;

impl Lowering<'_> {
    /// Whether `request` is for each element of `id` once, in a stage that is meant for such loops.
    pub fn runs_segments(&self, id: TermId, request: &Request) -> bool {
        let space = &self.drafts.stages[request.stage].space;
        // An index that varies with anything else may lie in a loop already.
        let plain = request.index.variables().all(|variable| matches!(variable, Variable::Dimension(_)));
        space.has_segments
            && plain
            && request.level == Level::Item
            && element_count(&space.extents) == self.typed.terms[id].len()
    }

    pub fn segment_loop(&mut self, id: TermId, request: &Request) -> Action {
        let (typed, term) = (self.typed, &self.typed.terms[id]);
        let Primitive::Segments { monoid: number, axis, lengths } = term.primitive else {
            unreachable!("it is a fold of segments")
        };
        let items = lengths.longest.div_ceil(MOST_PASSES).next_power_of_two().max(PASS_ITEMS);
        let (monoid, parts, count) =
            (&typed.monoids[number], term.state_operands(), lengths.longest.div_ceil(items));
        let mut indices = self.drafts.axes(request.stage, &request.index, &term.shape);
        let segment = Request { index: Index::Axes(vec![indices[axis].clone()]), ..*request };
        let len = typed.terms[parts[0]].shape[axis];
        let [start, end] = [0, 1].map(|bound| {
            let bound = self.request(term.operands[2 * parts.len() + bound], segment.clone());
            // It is in range already. A clamp tells the simplifier so, which then keeps the loop's positions in 32 bits.
            // Where most segments are empty, that would save less than it costs.
            if len < term.shape[axis] {
                return bound;
            }
            let bound = self.drafts.with_constant(Op::Maximum, bound, 0);
            self.drafts.with_number(Op::Minimum, bound, len as i64)
        });

        let usual = lengths.usual.div_ceil(items).max(1);
        let counter = self.drafts.step(Action::Counter { count, usual, step: items as i64 }, DType::I64);
        let first = self.drafts.map(Op::Add, start, counter);
        // A position past the end reads the last item again, which is in the cache.
        let last = self.drafts.with_constant(Op::Sub, end, 1);
        let last = self.drafts.with_constant(Op::Maximum, last, 0);
        let mut states = Vec::new();
        for item in 0..items {
            let position = self.drafts.with_constant(Op::Add, first, item as i64);
            indices[axis] = Affine::variable(Variable::Step(self.drafts.map(Op::Minimum, position, last)));
            let index = Index::of_axes(indices.clone(), &typed.terms[parts[0]].shape);
            let mut state: Vec<_> = parts
                .iter()
                .map(|&part| self.request(part, Request { index: index.clone(), ..*request }))
                .collect();
            // A pass that counts has its first item.
            if item > 0 {
                let exists = self.drafts.map(Op::Lt, position, end);
                let add = |action, dtype| self.drafts.step(action, dtype);
                let identity = monoid.evaluate(&monoid.identity, [&state, &state], add);
                for ((part, identity), dtype) in state.iter_mut().zip(identity).zip(monoid.part_dtypes()) {
                    *part = self.drafts.step(Action::Select([exists, *part, identity]), dtype);
                }
            }
            states.push(state);
        }
        let state = monoid.tree(states, |action, dtype| self.drafts.step(action, dtype));
        let before = &term.operands[parts.len()..2 * parts.len()];
        let rest = before.iter().map(|&part| self.request(part, request.clone())).collect();
        Action::Loop {
            monoid: number,
            count,
            passes: Some(self.passes([start, end], items, count)),
            state,
            rest,
        }
    }

    /// How many passes of so many `items` take `start..end`, up to `most`.
    fn passes(&mut self, [start, end]: [StepId; 2], items: usize, most: usize) -> StepId {
        let len = self.drafts.map(Op::Sub, end, start);
        let rounded = self.drafts.with_constant(Op::Add, len, items as i64 - 1);
        let passes = self.drafts.with_constant(Op::Shr, rounded, items.ilog2().into());
        let passes = self.drafts.with_constant(Op::Maximum, passes, 0);
        let passes = self.drafts.with_number(Op::Minimum, passes, most as i64);
        self.drafts.cast(passes, DType::I32)
    }
}
