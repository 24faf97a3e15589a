//! Folds that become steps of the stage that uses them: unrolled, or as a loop.
//!
//! Either is a balanced tree. Along the last axis a stage of its own has that order too, so the choice changes no bit.

use std::ops::Range;

use super::draft::Definition;
use super::index::{Affine, Index, Variable};
use super::lower::{Lowering, Request};
use super::space::Level;
use super::{Action, LONGEST_TREE_ROW, Monoid, Role, StepId};
use crate::signature::row_major_strides;
use crate::target::{LONGEST_UNROLLED_INNER, TINY_FOLD};
use crate::term::{Primitive, TermId, element_count};

/// A fold of up to [`LONGEST_TREE_ROW`] items is unrolled into whichever stage uses it. So is one of this many,
/// where storing its result would take more memory than its inputs do.
const SHORT_PAIRWISE_FOLD: usize = 32;
/// The items of all the copies of a short fold, so that nested folds do not multiply the code.
const MOST_COPIED_ITEMS: usize = 128;
/// Overlapping windows of a short fold, as in a separable filter, fold the same items again. With more of those for each
/// result, storing the results is quicker, if they are enough to repay a stage.
const MOST_REPEATED_ITEMS: usize = 48;
const FEWEST_STORED: usize = 1 << 18;
/// An array of this many elements is gone from the cache before another stage reads it.
const FEWEST_REREAD: usize = 1 << 23;
/// The longest fold for each pair that is not stored, and its most copies.
const LONGEST_INNER_FOLD: usize = 4096;
const MOST_LONG_COPIES: usize = 4;
/// One thread takes all of such a fold. That pays only with this many pairs, and as a loop with this many uses of each input element.
const FEWEST_PAIRS: usize = 1 << 16;
const FEWEST_USES: usize = 4;
/// At most, the steps that unrolling a long fold may come to.
const MOST_UNROLLED_STEPS: usize = 1 << 20;
/// The items that a loop takes at a time, or half as many where that leaves fewer over.
const LOOP_ITEMS: usize = 16;

impl Lowering<'_> {
    /// Whether the fold `id`, which is wanted `copies` times, can be steps of the stage of `request`.
    pub fn inlines(&self, id: TermId, request: &Request, copies: usize) -> bool {
        let (term, len) = (&self.typed.terms[id], self.typed.space(id).count(true));
        let points = element_count(&self.drafts.stages[request.stage].space.extents);
        let repeats_little = len <= TINY_FOLD || term.len() == 1 || term.len().saturating_mul(2) > points;
        let pairwise = self.typed.hints[id].is_pairwise(term.shape.len());
        let fits = if len <= if pairwise { SHORT_PAIRWISE_FOLD } else { LONGEST_TREE_ROW } {
            let repeats = copies.saturating_mul(points).div_ceil(term.len()).min(copies).saturating_sub(1);
            let wastes =
                term.len() >= FEWEST_STORED && len > TINY_FOLD && len * repeats > MOST_REPEATED_ITEMS;
            len.saturating_mul(copies) <= MOST_COPIED_ITEMS && !wastes
        } else {
            copies <= MOST_LONG_COPIES && self.is_long_inner_fold(id) && self.gains_by_inlining(id, request)
        };
        matches!(term.primitive, Primitive::Fold { monoid, .. } if !self.typed.monoids[monoid].stands_alone)
            && repeats_little
            && fits
    }

    /// Whether the stage of `request` would read a large array again to unroll the short `fold` for its function `id`,
    /// which another stage wants too.
    pub fn would_reread(&self, id: TermId, fold: TermId, request: &Request) -> bool {
        let (typed, term) = (self.typed, &self.typed.terms[fold]);
        matches!(term.primitive, Primitive::Fold { .. })
            && (TINY_FOLD + 1..=LONGEST_TREE_ROW).contains(&typed.space(fold).count(true))
            && typed.terms[id].len() == term.len()
            && typed.footprints[term.operands[0]] >= FEWEST_REREAD.max(2 * term.len())
            && self.looping.is_streamed()
            && !self.shares_space(fold, request)
            && self.requests[id].keys().any(|other| other.stage != request.stage)
    }

    /// Whether `id` is a tiny fold, or a short one for each pair, whose stage would have nothing else to do with its items.
    pub fn needs_no_stage(&self, id: TermId) -> bool {
        let space = self.typed.space(id);
        let is_pairwise =
            self.options.many_threads && self.typed.hints[id].is_pairwise(self.typed.terms[id].shape.len());
        let is_alone = !self.swept_lengths.contains(&element_count(&space.extents));
        matches!(self.typed.terms[id].primitive, Primitive::Fold { .. })
            && space.count(true) <= if is_pairwise { LONGEST_UNROLLED_INNER } else { TINY_FOLD }
            && is_alone
    }

    /// Whether `id` folds along one axis for each pair, as a distance does, and is inlined if the pairs are many.
    pub fn is_long_inner_fold(&self, id: TermId) -> bool {
        let typed = self.typed;
        let (term, len) = (&typed.terms[id], typed.space(id).count(true));
        let Primitive::Fold { monoid, axes } = &term.primitive else { return false };
        let (&[axis], rank) = (&axes[..], term.shape.len()) else { return false };
        // The fault codes beside such a fold may come from one side of the pairs only.
        let one_sided = typed.monoids[*monoid].exact
            && !typed.hints[id].spans_all(rank)
            && typed.hints[term.operands[0]].anchor.is_none();
        (typed.hints[id].leaves_pairs(rank, axis) || one_sided)
            && (LONGEST_TREE_ROW + 1..=LONGEST_INNER_FOLD).contains(&len)
    }

    fn gains_by_inlining(&self, id: TermId, request: &Request) -> bool {
        let (pairs, len) = (self.typed.terms[id].len(), self.typed.space(id).count(true));
        let inputs = self.buffers.iter().take_while(|buffer| matches!(buffer.role, Role::Input(_)));
        let elements = inputs.fold(0usize, |elements, input| elements.saturating_add(input.len));
        // An index that varies with anything else may lie in a loop already.
        let plain = request.index.variables().all(|variable| matches!(variable, Variable::Dimension(_)));
        let pays = if self.options.loops {
            pairs.saturating_mul(len) / FEWEST_USES >= elements
        } else {
            // So many steps are no quicker than a stage, so they are only there to save memory.
            pairs > elements && (self.unrolled_items + len) * self.typed.terms.len() <= MOST_UNROLLED_STEPS
        };
        self.options.fuse
            && !self.looping.is_resident()
            && request.level == Level::Item
            && plain
            && pairs >= FEWEST_PAIRS
            && pays
    }

    /// The fold `id`, for a request that gives the index along each axis.
    pub fn inline(&mut self, id: TermId, request: &Request) -> Definition {
        let typed = self.typed;
        let Primitive::Fold { monoid: number, .. } = typed.terms[id].primitive else {
            unreachable!("it is a fold")
        };
        let (monoid, len, start) = (&typed.monoids[number], typed.space(id).count(true), Affine::default());
        let is_long = len > SHORT_PAIRWISE_FOLD;
        // A long one is here only because it gains, though its index may no longer show that.
        let gains = is_long || self.is_long_inner_fold(id) && self.gains_by_inlining(id, request);
        if !(self.options.loops && gains) {
            self.unrolled_items += if is_long { len } else { 0 };
            return Definition::Tuple(self.unroll(id, monoid, request, &start, 0..len));
        }
        let items = if len % LOOP_ITEMS < LOOP_ITEMS / 2 { LOOP_ITEMS } else { LOOP_ITEMS / 2 };
        let count = len / items;
        let counter = start.clone().plus(items as i64, &Affine::variable(Variable::Counter(count)));
        Definition::Step(Action::Loop {
            monoid: number,
            count,
            passes: None,
            state: self.unroll(id, monoid, request, &counter, 0..items),
            rest: self.unroll(id, monoid, request, &start, count * items..len),
        })
    }

    /// The tree of the fold's `items`, or no steps if there are none. Only a fold along one axis has a `start` but 0.
    fn unroll(
        &mut self,
        id: TermId,
        monoid: &Monoid,
        request: &Request,
        start: &Affine,
        items: Range<usize>,
    ) -> Vec<StepId> {
        let term = &self.typed.terms[id];
        let (Primitive::Fold { axes, .. }, Index::Axes(indices)) = (&term.primitive, &request.index) else {
            unreachable!("it is a fold, with an index along each axis")
        };
        let source = &self.typed.terms[term.operands[0]].shape;
        let strides = row_major_strides(&axes.iter().map(|&axis| source[axis]).collect::<Vec<_>>());
        let mut states = Vec::new();
        for item in items {
            let mut indices = indices.clone();
            for (&axis, &stride) in axes.iter().zip(&strides) {
                indices[axis] =
                    Affine::constant((item / stride as usize % source[axis]) as i64).plus(1, start);
            }
            states.push(self.operands_at(id, &Request { index: Index::Axes(indices), ..*request }));
        }
        monoid.tree(states, |action, dtype| self.drafts.step(action, dtype))
    }
}
