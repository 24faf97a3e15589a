//! How far a pass of a loop reaches: within each entry of a batch, to neighbours, or anywhere.
//!
//! A loop's form follows from the program and the size of one entry. So neither the batch nor the GPU can change the
//! order of a fold in it.

use std::collections::BTreeMap;

use num_integer::gcd;

use super::PlanOptions;
use super::typed::Typed;
use crate::target::MOST_RESIDENT_POINTS;
use crate::term::{AxisMap, Primitive, Term, TermId, element_count};

/// A thread repeats a body's code for each of its items, and each part of a fold's state takes shared memory.
const MOST_RESIDENT_TERMS: usize = 600;
const MOST_RESIDENT_STATE_PARTS: usize = 64;

/// How a loop's stages are planned. The loops inside one that is not [`Form::Streamed`] have its form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// As any others are.
    #[default]
    Streamed,
    /// With their dimensions in the order of the program's axes, so that each entry's points follow each other.
    Batched,
    /// Likewise, for a GPU to keep the variables on chip. They only map and fold, and each fold is one balanced tree.
    ///
    /// Where a join does not choose a piece, the piece's position is not clamped. So a load may lie outside its buffer
    /// or its entry, and its value is then not used.
    Resident {
        /// Given if each element depends only on those at fixed distances along the last two axes.
        plane: Option<Plane>,
    },
}

/// The last two axes of a stencil.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plane {
    /// Its lines and its columns.
    pub extents: [usize; 2],
    /// Whether a pass may read across half the columns or more, as a roll does.
    pub wraps: bool,
}

impl Plane {
    /// The extents before the last two, and those two. A single axis is one line.
    pub fn split(extents: &[usize]) -> (&[usize], [usize; 2]) {
        match *extents {
            [ref planes @ .., lines, columns] => (planes, [lines, columns]),
            _ => (&[], [1, element_count(extents)]),
        }
    }
}

/// The form of the loop with this `number`, and into how many entries its variables divide, of which none reads another.
pub(super) fn choose(typed: &Typed<'_>, number: usize, options: PlanOptions) -> (Form, usize) {
    let is_inside = |id: TermId| {
        typed.loops[id].contains(&number) || typed.loops[id].iter().any(|&inner| typed.lies_in(inner, number))
    };
    let counts = |term: &Term| term.len() > 0 || matches!(term.primitive, Primitive::Carried { .. });
    let inside: Vec<_> =
        typed.terms.iter_enumerated().filter(|&(id, term)| is_inside(id) && counts(term)).collect();
    let body: Vec<_> = inside.iter().map(|own| own.1).collect();
    let varies = |id: TermId| is_inside(id) && typed.terms[id].len() > 1;
    let entries = body.iter().map(|term| entries(typed, term, &varies)).fold(0, gcd).max(1);
    let size = |term: &Term| if is_fold(term) { typed.terms[term.operands[0]].len() } else { term.len() };
    let points = body.iter().map(|term| size(term)).max().unwrap_or(0) / entries;
    let state_parts: usize = body.iter().filter(|term| is_fold(term)).map(|term| term.operands.len()).sum();
    let mut distances = BTreeMap::new();
    let mut reach_of = |(id, term): (TermId, &Term)| {
        let own = distances_of(typed, term, &|operand| {
            varies(operand).then(|| distances.get(&operand).copied().unwrap_or((0, 0)))
        })?;
        distances.insert(id, own);
        Some(())
    };
    let is_shift = inside.iter().copied().try_for_each(&mut reach_of).is_some();
    let next =
        typed.terms[typed.repeats[&number]].loop_terms().next.iter().filter_map(|next| distances.get(next));
    let reach = next.map(|&(low, high)| low.abs().max(high) as usize).max().filter(|_| is_shift);
    let array =
        body.iter().find(|term| matches!(term.primitive, Primitive::Carried { .. }) && term.len() > 1);
    let plane = array
        .map(|term| Plane::split(&term.shape).1)
        .zip(reach)
        .map(|(extents, reach)| Plane { extents, wraps: 2 * reach + 2 >= extents[1] });
    let only_maps_and_folds = body.iter().all(|term| maps_or_folds(typed, term));
    let fits = (points <= MOST_RESIDENT_POINTS || plane.is_some())
        && (points <= 1 || body.len() <= MOST_RESIDENT_TERMS)
        && state_parts <= MOST_RESIDENT_STATE_PARTS;
    let form = match options.many_threads {
        _ if !options.fuse || !only_maps_and_folds => Form::Streamed,
        true if fits => Form::Resident { plane },
        false if entries > 1 => Form::Batched,
        _ => Form::Streamed,
    };
    (form, entries)
}

impl Typed<'_> {
    /// Whether the loop numbered `inner` is part of the body of `outer`.
    fn lies_in(&self, inner: usize, outer: usize) -> bool {
        let round = self.repeats.get(&inner).map_or(&[][..], |&repeat| &self.loops[repeat]);
        round.iter().any(|&own| own == outer || self.lies_in(own, outer))
    }
}

fn is_fold(term: &Term) -> bool {
    matches!(term.primitive, Primitive::Fold { .. })
}

fn is_elementwise(term: &Term) -> bool {
    use Primitive::*;
    matches!(term.primitive, Map(_) | Select | Cast | Bits | Guard | Carried { .. } | Final(_))
}

fn maps_or_folds(typed: &Typed<'_>, term: &Term) -> bool {
    use Primitive::*;
    let known =
        matches!(term.primitive, View(_) | Reshape | Join(_) | Gather(_) | Fold { .. } | Repeat { .. });
    let is_total = matches!(term.primitive, Part(_)) && is_fold(&typed.terms[term.operands[0]]);
    term.len() > 0 && (known || is_total || is_elementwise(term))
}

/// The most equal runs that `term` divides into, such that each needs only the same run of the operands that `vary`.
/// It is 0 if any number will do.
fn entries(typed: &Typed<'_>, term: &Term, varies: &dyn Fn(TermId) -> bool) -> usize {
    let before = |axis: usize| element_count(&term.shape[..axis]);
    match term.primitive {
        Primitive::Repeat { .. } => 0,
        Primitive::Fold { ref axes, .. } => before(axes[0]),
        _ if !term.operands.iter().any(|&operand| varies(operand)) => {
            if term.len() == 1 {
                0
            } else {
                term.len()
            }
        }
        Primitive::Gather(axis) if varies(term.operands[0]) => before(axis),
        Primitive::Join(axis) => before(axis),
        Primitive::View(ref maps) => {
            let source =
                maps.iter().zip(&typed.terms[term.operands[0]].shape).filter(|(_, extent)| **extent != 1);
            let own = term.shape.iter().enumerate().filter(|(_, extent)| **extent != 1);
            let is_kept = |((map, from), (axis, to)): &((&AxisMap, &usize), (usize, &usize))| {
                from == to && **map == AxisMap::along(*axis)
            };
            source.zip(own).take_while(is_kept).map(|((_, extent), _)| extent).product()
        }
        Primitive::Gather(_) | Primitive::Reshape | Primitive::Part(_) => term.len(),
        _ if is_elementwise(term) => term.len(),
        _ => 1,
    }
}

/// The least and the greatest number of columns from an element to those of the variables that it depends on.
type Distances = (i64, i64);

/// The distances of `term`, if it reads only at fixed distances along its last two axes. `of` gives those of an operand that varies.
fn distances_of(
    typed: &Typed<'_>,
    term: &Term,
    of: &dyn Fn(TermId) -> Option<Distances>,
) -> Option<Distances> {
    let rank = term.shape.len();
    // For each operand, how far its columns lie to the right of the term's.
    let shifts = match term.primitive {
        Primitive::Fold { .. } | Primitive::Repeat { .. } => return None,
        _ if term.operands.iter().all(|&operand| of(operand).is_none()) => Vec::new(),
        Primitive::Join(axis) if axis + 1 == rank => {
            let start = |next: &mut i64, &piece: &TermId| {
                Some(std::mem::replace(next, *next - typed.terms[piece].shape[axis] as i64))
            };
            term.operands.iter().scan(0, start).collect()
        }
        Primitive::Join(axis) if axis + 2 == rank => Vec::new(),
        Primitive::Gather(_) if of(term.operands[0]).is_none() => Vec::new(),
        Primitive::View(ref maps) => {
            let source = &typed.terms[term.operands[0]].shape;
            let shifts = |(axis, map): (usize, &AxisMap)| {
                let is_slice = map.steps[..] == [(axis, 1)];
                if axis + 2 < rank {
                    return is_slice && source[axis] == term.shape[axis];
                }
                is_slice || term.shape[axis] == 1 && map.steps.iter().all(|step| step.0 == axis)
            };
            (maps.len() == rank && maps.iter().enumerate().all(shifts))
                .then(|| vec![maps[rank - 1].offset])?
        }
        _ => is_elementwise(term).then(Vec::new)?,
    };
    let shifts = shifts.into_iter().chain(std::iter::repeat(0));
    let shifted = term
        .operands
        .iter()
        .zip(shifts)
        .filter_map(|(&operand, shift)| of(operand).map(|own| (own.0 + shift, own.1 + shift)));
    Some(shifted.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0, 0)))
}
