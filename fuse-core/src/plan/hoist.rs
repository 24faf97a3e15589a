//! Hoists a costly function of a small array out of the stages that would compute it over and over, as they would
//! a table of sines for each attention head.

use std::mem::take;

use super::index::Variable;
use super::lower::{Lowering, Request, Sink};
use super::space::{Level, Space};
use crate::target::{LONGEST_BLOCK_ROW, LONGEST_HELD_ROW};
use crate::term::{Primitive, TermId, element_count};

/// A term is costly from this many instructions. Its repeats must outweigh each element's trip through memory, and
/// its evaluations a further stage.
const COSTLY_INSTRUCTIONS: usize = 32;
const FEWEST_REPEATS: usize = 8;
const FEWEST_EVALUATIONS: usize = 1 << 23;
/// About how many neighbouring items a thread takes. What is the same for them is computed once.
const THREAD_ITEMS: usize = 8;

impl Lowering<'_> {
    /// Where that pays, answers the term's requests with loads. The choice follows the batch, so the stage that
    /// stores the term is shared with no fold, whose order it could change.
    pub fn hoist(&mut self, id: TermId) {
        if !self.gains_by_hoisting(id) {
            return;
        }
        let term = &self.typed.terms[id];
        let (buffer, space) = (self.temporary(term.dtype, term.len()), self.typed.open_space(&term.shape));
        let index = space.frame(Level::Item, &term.shape);
        let (stage, requests) =
            (self.drafts.open_closed(space, self.drafts.origin), take(&mut self.requests[id]));
        let earlier_readers = take(&mut self.readers[id]);
        self.load(id, buffer, requests, id);
        for reader in std::mem::replace(&mut self.readers[id], earlier_readers) {
            self.drafts.stages[reader].needs.insert(stage);
        }
        self.deliver_at(id, vec![Sink::Keep(buffer)], Request { stage, index, level: Level::Item });
    }

    fn gains_by_hoisting(&self, id: TermId) -> bool {
        let (term, hint) = (&self.typed.terms[id], &self.typed.hints[id]);
        // A product decides for itself which of its operands are stored.
        let plain = |request: &&Request| self.drafts.stages[request.stage].contractions.is_empty();
        let requests = self.requests[id]
            .keys()
            .filter(plain)
            .map(|request| (request, &self.drafts.stages[request.stage].space));
        // A cluster holds such a row only in a kernel with no other stage.
        let needs_own_kernel = |space: &Space| {
            space.along.is_some() && (LONGEST_BLOCK_ROW + 1..=LONGEST_HELD_ROW).contains(&space.count(true))
        };
        let evaluations = || requests.clone().map(evaluations).fold(0, usize::saturating_add);
        hint.work >= COSTLY_INSTRUCTIONS
            && hint.anchor.is_none()
            && hint.transposed.is_none()
            && !hint.has_segments
            && matches!(term.primitive, Primitive::Map(_) | Primitive::Select | Primitive::Cast)
            // An unfused run stores it too, so no more scratch is needed than there.
            && self.options.fuse
            && self.typed.facts[id].boundary
            && evaluations() >= FEWEST_EVALUATIONS.max(term.len().saturating_mul(FEWEST_REPEATS))
            && !requests.clone().any(|(_, space)| needs_own_kernel(space))
    }
}

/// About how often a stage would compute what it requests.
fn evaluations((request, space): (&Request, &Space)) -> usize {
    let is_fast = |variable| match variable {
        Variable::Dimension(dimension) if space.along.is_some() => space.is_along(dimension),
        Variable::Dimension(dimension) => dimension + 1 == space.extents.len(),
        _ => true,
    };
    match request.level {
        Level::Row => space.count(false),
        _ if request.index.variables().any(is_fast) => element_count(&space.extents),
        _ => element_count(&space.extents) / THREAD_ITEMS,
    }
}
