//! Hoists a costly function of a small array out of the stages that would compute it over and over, as they would
//! a table of sines for each attention head. The costly items of a fold of segments are hoisted too: its loops have a
//! dozen copies of their code, and few registers for it.

use std::collections::BTreeSet;
use std::mem::take;

use super::Action;
use super::index::Variable;
use super::lower::{Lowering, Request, Sink};
use super::space::{Level, Space};
use crate::NodeId;
use crate::target::{LONGEST_BLOCK_ROW, LONGEST_HELD_ROW};
use crate::term::{Primitive, TermId, element_count};

/// A term is costly from this many instructions. Its repeats must outweigh each element's trip through memory, and
/// its evaluations a further stage.
const COSTLY_INSTRUCTIONS: usize = 32;
const FEWEST_REPEATS: usize = 8;
const FEWEST_EVALUATIONS: usize = 1 << 23;
/// A segment's item is costly from this many instructions, if there are so many items.
const COSTLY_ITEM_INSTRUCTIONS: usize = 96;
const FEWEST_ITEMS: usize = 1 << 18;
/// What a load from a position that the data gives is worth.
const GATHER_INSTRUCTIONS: usize = 16;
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
        let (requests, earlier_readers) = (take(&mut self.requests[id]), take(&mut self.readers[id]));
        self.load(id, buffer, requests, id);
        let readers = std::mem::replace(&mut self.readers[id], earlier_readers);
        // Hoisted terms have an owner of their own, so they share a stage, and any work, only with each other.
        let stage = self.drafts.join(space, Some(NodeId::from(0)), &readers);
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
        let evaluations = requests.clone().map(evaluations).fold(0, usize::saturating_add);
        let is_in_loop = |(request, space): (&Request, &Space)| {
            space.has_segments && request.index.variables().any(|own| matches!(own, Variable::Step(_)))
        };
        let is_repeated = evaluations >= FEWEST_EVALUATIONS.max(term.len().saturating_mul(FEWEST_REPEATS));
        let is_item = self.options.loops && term.len() >= FEWEST_ITEMS && requests.clone().any(is_in_loop);
        let is_apart_from = |anchor| requests.clone().all(|(request, _)| !self.shares_space(anchor, request));
        (is_repeated || is_item)
            && hint.anchor.is_none_or(is_apart_from)
            && hint.transposed.is_none()
            && !hint.has_segments
            && matches!(term.primitive, Primitive::Map(_) | Primitive::Select | Primitive::Cast)
            // An unfused run stores it too, one way or the other, so no more scratch is needed than there.
            && (self.options.fuse || !self.typed.facts[id].boundary)
            && !requests.clone().any(|(_, space)| needs_own_kernel(space))
            && self.takes_at_least(id, if is_repeated { COSTLY_INSTRUCTIONS } else { COSTLY_ITEM_INSTRUCTIONS })
    }

    /// Whether an element of the term takes so many `instructions`, with the elements of others that it is computed from.
    pub fn takes_at_least(&self, id: TermId, instructions: usize) -> bool {
        let (terms, hints) = (&self.typed.terms, &self.typed.hints);
        let (mut pending, mut seen, mut total) = (vec![id], BTreeSet::new(), 0);
        while let Some(own) = pending.pop().filter(|_| total < instructions) {
            total += match terms[own].primitive {
                _ if terms[own].len() < terms[id].len() || !seen.insert(own) => continue,
                // It is hoisted for its own sake, if that pays.
                _ if own != id && self.typed.is_broadcast[own] => continue,
                Primitive::Map(op) => Action::Map(op, Vec::new()).instructions(),
                Primitive::Gather(_) if hints[terms[own].operands[1]].reads_arrays() => GATHER_INSTRUCTIONS,
                Primitive::Gather(_)
                | Primitive::Select
                | Primitive::Cast
                | Primitive::Bits
                | Primitive::Guard => 0,
                Primitive::View(_) | Primitive::Reshape | Primitive::Join(_) => 0,
                _ => continue,
            };
            pending.extend(terms[own].value_operands());
        }
        total >= instructions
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
