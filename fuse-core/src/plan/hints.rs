//! What the planner guesses about a term from its operands. A wrong guess costs time, never a result.

use typed_index_collections::{TiSlice, TiVec};

use super::index::{Affine, Index};
use super::space::{Level, Space};
use crate::term::{AxisMap, Primitive, Term, TermId};

#[derive(Clone)]
pub(super) struct Hint {
    /// The latest fold or scan that the term is an elementwise function of, and whose space it can share.
    pub anchor: Option<TermId>,
    /// For a function of a transpose of such a term: that fold or scan, and the term's row-major position at each
    /// point of its space. The transpose leaves the last axis alone, so neighbours stay neighbours.
    pub transposed: Option<(TermId, Affine)>,
    /// Whether it is an elementwise function of windows that overlap closely, so that neighbours read the same elements.
    pub windowed: bool,
    /// Whether it is an elementwise function of a fold of segments, with an element for each of that fold's.
    pub has_segments: bool,
    /// For each array read, a bit for each of the term's axes that is one of the array's, even of
    /// extent 1. Bit 0 is the last axis. No mask is part of another.
    spans: Vec<u32>,
}

impl Hint {
    /// Whether several arrays span the term's axes together, and none alone.
    pub fn is_pairwise(&self, rank: usize) -> bool {
        self.spans.len() > 1 && self.spans_all(rank)
    }

    pub fn reads_arrays(&self) -> bool {
        !self.spans.is_empty()
    }

    pub fn spans_all(&self, rank: usize) -> bool {
        self.spans.iter().fold(0, |all, span| all | span) == all_axes(rank)
    }

    /// Whether it is still pairwise without `axis`.
    pub fn leaves_pairs(&self, rank: usize, axis: usize) -> bool {
        self.is_pairwise(rank)
            && self.spans.iter().all(|span| span | 1 << (rank - 1 - axis) != all_axes(rank))
    }
}

/// Whether it follows two indices, each by at most two elements, as the windows of pooling and stencils do.
fn is_close_window(map: &AxisMap) -> bool {
    map.steps.len() > 1 && map.steps.iter().all(|&(_, step)| step.abs() <= 2)
}

fn all_axes(rank: usize) -> u32 {
    (1 << rank) - 1
}

pub(super) fn hints(
    terms: &TiSlice<TermId, Term>,
    spaces: &TiSlice<TermId, Option<Space>>,
) -> TiVec<TermId, Hint> {
    let mut hints: TiVec<TermId, Hint> = TiVec::with_capacity(terms.len());
    for (id, term) in terms.iter_enumerated() {
        let operands = term.value_operands();
        let fits = |anchor: &TermId| {
            spaces[*anchor].as_ref().is_some_and(|space| space.level_of(term.len()).is_some())
        };
        let inherited = |operands: &[TermId]| {
            operands.iter().filter_map(|&operand| hints[operand].anchor).filter(fits).max()
        };
        let has_segments = match term.primitive {
            Primitive::Segments { .. } => true,
            Primitive::Map(_)
            | Primitive::Select
            | Primitive::Cast
            | Primitive::Bits
            | Primitive::Guard
            | Primitive::Part(_) => operands
                .iter()
                .any(|&operand| hints[operand].has_segments && terms[operand].len() == term.len()),
            _ => false,
        };
        let anchor = match &term.primitive {
            _ if has_segments => None,
            Primitive::Fold { .. } | Primitive::Scan { .. } | Primitive::Sorting(_) => Some(id),
            Primitive::Across { .. }
            | Primitive::Scatter(_)
            | Primitive::Update(_)
            | Primitive::Join(_)
            | Primitive::Product(..) => None,
            Primitive::Repeat { .. } | Primitive::Final(_) => None,
            Primitive::Gather(_) => inherited(&operands[1..]),
            primitive => inherited(operands).filter(|_| primitive.keeps_order()),
        };
        let spans =
            spans(term, operands.iter().flat_map(|&operand| hints[operand].spans.iter().copied()).collect());
        let windowed = match &term.primitive {
            Primitive::View(maps) if maps.iter().any(is_close_window) => true,
            Primitive::Final(_)
            | Primitive::Part(_)
            | Primitive::Gather(_)
            | Primitive::Scatter(_)
            | Primitive::Update(_) => false,
            _ => operands.iter().any(|&operand| hints[operand].windowed),
        };
        let transposed = transposed(term, terms, spaces, &hints);
        hints.push(Hint { anchor, transposed, windowed, has_segments, spans });
    }
    hints
}

fn transposed(
    term: &Term,
    terms: &TiSlice<TermId, Term>,
    spaces: &TiSlice<TermId, Option<Space>>,
    hints: &TiSlice<TermId, Hint>,
) -> Option<(TermId, Affine)> {
    let mut whole =
        term.value_operands().iter().filter(|&&operand| term.len() > 1 && terms[operand].len() == term.len());
    let maps = match &term.primitive {
        Primitive::View(maps) => maps,
        Primitive::Map(_) | Primitive::Cast | Primitive::Select | Primitive::Guard | Primitive::Reshape => {
            return whole.filter_map(|&operand| hints[operand].transposed.clone()).max_by_key(|hint| hint.0);
        }
        _ => return None,
    };
    let source = *whole.next()?;
    let (shape, space) = (&terms[source].shape, |anchor: TermId| spaces[anchor].as_ref());
    let anchored = hints[source].anchor.and_then(|anchor| {
        let space = space(anchor).filter(|space| space.level_of(term.len()) == Some(Level::Item))?;
        Some((anchor, space.frame(Level::Item, shape).flat(shape)))
    });
    let (anchor, position) = anchored.or_else(|| hints[source].transposed.clone())?;
    let Index::Axes(indices) = Index::of_flat(position, shape, &space(anchor)?.extents) else { return None };
    let mut own = vec![None; term.shape.len()];
    for ((map, index), &extent) in maps.iter().zip(indices).zip(shape).filter(|&(_, &extent)| extent > 1) {
        let [(axis, 1)] = map.steps[..] else { return None };
        if term.shape[axis] != extent || own[axis].replace(index).is_some() {
            return None;
        }
    }
    let keeps_last = maps.last()?.steps[..] == [(term.shape.len() - 1, 1)];
    let own = Index::Axes(own.into_iter().map(Option::unwrap_or_default).collect());
    keeps_last.then(|| (anchor, own.flat(&term.shape)))
}

fn spans(term: &Term, mut inherited: Vec<u32>) -> Vec<u32> {
    let rank = term.shape.len();
    match &term.primitive {
        Primitive::Reshape if inherited.is_empty() => {}
        Primitive::Input(_)
        | Primitive::Carried { .. }
        | Primitive::Repeat { .. }
        | Primitive::Final(_)
        | Primitive::Reshape
        | Primitive::Gather(_)
        | Primitive::Join(_)
        | Primitive::Product(..)
        | Primitive::Scatter(_)
        | Primitive::Update(_)
        | Primitive::Segments { .. }
        | Primitive::Across { .. } => {
            return vec![all_axes(rank)];
        }
        Primitive::View(maps) => {
            for span in &mut inherited {
                let spanned = maps.iter().rev().enumerate().filter(|(bit, _)| *span >> bit & 1 == 1);
                *span = spanned
                    .flat_map(|(_, map)| &map.steps)
                    .fold(0, |mask, (from, _)| mask | 1 << (rank - 1 - from));
            }
        }
        _ => {}
    }
    inherited.sort_unstable();
    inherited.dedup();
    inherited
        .iter()
        .copied()
        .filter(|&span| !inherited.iter().any(|&other| other != span && other & span == span))
        .collect()
}
