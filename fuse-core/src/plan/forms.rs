//! How far a pass of a loop reaches: within each entry of a batch, to neighbours, or anywhere.
//!
//! A loop's form follows from the program and the size of one entry. So neither the batch nor the GPU can change the
//! order of a fold in it.

use std::collections::BTreeMap;

use num_integer::gcd;
use typed_index_collections::{TiSlice, TiVec};

use super::PlanOptions;
use super::typed::Typed;
use crate::target::MOST_RESIDENT_POINTS;
use crate::term::{AxisMap, Primitive, Term, TermId, element_count};

/// A thread repeats a body's code for each of its items, and each part of a fold's state takes shared memory.
const MOST_RESIDENT_TERMS: usize = 600;
const MOST_RESIDENT_STATE_PARTS: usize = 64;
/// One block must hold a row that is scanned.
const LONGEST_RESIDENT_SCAN: usize = 4096;
/// The most terms of an array that every entry computes for itself, counting each once for each of its uses.
const MOST_COMMON_TERMS: usize = 256;

/// How a loop's stages are planned. The loops inside one that is not [`Form::Streamed`] have its form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// As any others are.
    #[default]
    Streamed,
    /// With their dimensions in the order of the program's axes, so that each entry's points follow each other.
    Batched,
    /// Likewise, for a GPU to keep the variables on chip. They map, update, and fold or scan by balanced trees.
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

/// For each term, whether it is an array that passes change only through single values, as they change `weights[i]`.
/// Each entry of a loop computes what it needs of such an array, so that it ties no entries together.
pub(super) fn common(
    terms: &TiSlice<TermId, Term>,
    loops: &TiSlice<TermId, Vec<usize>>,
) -> TiVec<TermId, bool> {
    use Primitive::*;
    let mut sizes: TiVec<TermId, Option<usize>> = TiVec::with_capacity(terms.len());
    for (term, round) in terms.iter().zip(loops) {
        let size = match term.primitive {
            _ if round.is_empty() || term.len() <= 1 => Some(0),
            Map(_) | Select | Cast | Bits | Guard | View(_) | Reshape | Gather(_) | Join(_) => {
                term.operands.iter().try_fold(1, |size, &operand| Some(size + sizes[operand]?))
            }
            _ => None,
        };
        sizes.push(size.filter(|&size| size <= MOST_COMMON_TERMS));
    }
    sizes.iter().map(|size| size.is_some_and(|size| size > 0)).collect()
}

/// The form of the loop with this `number`, and into how many entries its variables divide, of which none reads another.
pub(super) fn choose(typed: &Typed<'_>, number: usize, options: PlanOptions) -> (Form, usize) {
    let is_inside = |id: TermId| {
        typed.loops[id].contains(&number) || typed.loops[id].iter().any(|&inner| typed.lies_in(inner, number))
    };
    let users = live_users(typed, typed.repeats[&number]);
    let counts = |term: &Term| term.len() > 0 || matches!(term.primitive, Primitive::Carried { .. });
    let inside = users.keys().map(|&id| (id, &typed.terms[id]));
    let inside: Vec<_> = inside.filter(|&(id, term)| is_inside(id) && counts(term)).collect();
    let body: Vec<_> = inside.iter().map(|own| own.1).collect();
    let varies = |id: TermId| is_inside(id) && typed.terms[id].len() > 1 && !typed.is_common[id];
    let divided = inside.iter().filter(|own| !typed.is_common[own.0]);
    let histories = histories(typed, number, &users);
    let entries_of = |&(id, term): &(TermId, &Term)| match histories.get(&id) {
        Some(&slice) => {
            if slice == 1 {
                0
            } else {
                slice
            }
        }
        None => entries(typed, term, &varies),
    };
    let entries = divided.clone().map(entries_of).fold(0, gcd).max(1);
    let has_updates = body.iter().any(|term| matches!(term.primitive, Primitive::Update(_)));
    let size = |term: &Term| match term.primitive {
        Primitive::Update(_) => typed.terms[term.operands[1]].len(),
        // A pass may visit only a part of these.
        Primitive::Carried { .. } | Primitive::Guard | Primitive::Cast if has_updates => 0,
        _ if combines(term) => typed.terms[term.operands[0]].len(),
        _ => term.len(),
    };
    let points = divided.map(|own| size(own.1)).max().unwrap_or(0) / entries;
    let state_parts: usize = body.iter().filter(|term| combines(term)).map(|term| term.operands.len()).sum();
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
    let is_plain = body.iter().all(|term| can_be_resident(typed, term));
    let fits = (points <= MOST_RESIDENT_POINTS || plane.is_some())
        && (points <= 1 || body.len() <= MOST_RESIDENT_TERMS)
        && state_parts <= MOST_RESIDENT_STATE_PARTS;
    let form = match options.many_threads {
        _ if !options.fuse || !is_plain => Form::Streamed,
        true if fits => Form::Resident { plane },
        false if entries > 1 && !has_updates => Form::Batched,
        _ => Form::Streamed,
    };
    (form, entries)
}

/// The terms that the loop `repeat` needs, each with how many of them use it. Terms from before any loop end the search.
fn live_users(typed: &Typed<'_>, repeat: TermId) -> BTreeMap<TermId, usize> {
    let (mut users, mut pending) = (BTreeMap::new(), vec![repeat]);
    while let Some(id) = pending.pop() {
        for &operand in typed.terms[id].value_operands().iter().filter(|&&own| !typed.loops[own].is_empty()) {
            let count = users.entry(operand).or_insert(0);
            *count += 1;
            pending.extend((*count == 1).then_some(operand));
        }
    }
    users
}

/// The terms of each variable to which a pass only writes one slice, as `history[i] = y` does, with the size of that slice.
/// An element is then always written by the same point, so the variable's own layout need not divide into entries.
fn histories(typed: &Typed<'_>, number: usize, users: &BTreeMap<TermId, usize>) -> BTreeMap<TermId, usize> {
    let (own, mut found) = (typed.terms[typed.repeats[&number]].loop_terms(), BTreeMap::new());
    for (&carried, &next) in own.carried.iter().zip(own.next) {
        if let (Primitive::Update(update), [base, value, indices @ ..]) =
            (&typed.terms[next].primitive, &typed.terms[next].operands[..])
            && *base == carried
            && (users[&carried], users[&next]) == (2, 1)
            && update
                .axes
                .iter()
                .zip(indices)
                .all(|(&axis, &index)| typed.footprints[index] <= 1 && update.maps[axis].steps.is_empty())
        {
            found.extend([carried, next].map(|id| (id, typed.terms[*value].len())));
        }
    }
    found
}

impl Typed<'_> {
    /// Whether the loop numbered `inner` is part of the body of `outer`.
    fn lies_in(&self, inner: usize, outer: usize) -> bool {
        let round = self.repeats.get(&inner).map_or(&[][..], |&repeat| &self.loops[repeat]);
        round.iter().any(|&own| own == outer || self.lies_in(own, outer))
    }
}

fn combines(term: &Term) -> bool {
    matches!(term.primitive, Primitive::Fold { .. } | Primitive::Scan { .. })
}

fn is_elementwise(term: &Term) -> bool {
    use Primitive::*;
    matches!(term.primitive, Map(_) | Select | Cast | Bits | Guard | Carried { .. } | Final(_))
}

fn can_be_resident(typed: &Typed<'_>, term: &Term) -> bool {
    use Primitive::*;
    let is_known = match &term.primitive {
        View(_) | Reshape | Join(_) | Gather(_) | Fold { .. } | Repeat { .. } => true,
        Scan { axes, .. } => {
            axes.iter().map(|&axis| term.shape[axis]).product::<usize>() <= LONGEST_RESIDENT_SCAN
        }
        Update(_) => {
            term.operands[1..].iter().all(|&id| typed.facts[id].fault.is_none() && typed.terms[id].len() > 0)
        }
        Part(_) => combines(&typed.terms[term.operands[0]]),
        _ => is_elementwise(term),
    };
    term.len() > 0 && is_known
}

/// The most equal runs that `term` divides into, such that each needs only the same run of the operands that `vary`.
/// It is 0 if any number will do.
fn entries(typed: &Typed<'_>, term: &Term, varies: &dyn Fn(TermId) -> bool) -> usize {
    let before = |axis: usize| element_count(&term.shape[..axis]);
    match term.primitive {
        Primitive::Repeat { .. } => 0,
        Primitive::Fold { ref axes, .. } | Primitive::Scan { ref axes, .. } => before(axes[0]),
        Primitive::Update(ref update) => {
            let is_kept = |&axis: &usize| {
                update.maps[axis] == AxisMap::along(axis)
                    && typed.terms[term.operands[1]].shape[axis] == term.shape[axis]
                    && !update.axes.contains(&axis)
            };
            before((0..term.shape.len()).take_while(is_kept).count())
        }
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
        Primitive::Fold { .. } | Primitive::Scan { .. } | Primitive::Update(_) | Primitive::Repeat { .. } => {
            return None;
        }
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
