//! Puts matrix products into stages.
//!
//! A product joins the stage that asks for it, and adds an *inner* dimension there, along which it asks for its
//! operands. So whatever comes before and after it are ordinary steps. Products that have one left operand share
//! their inner dimension. That operand may hold further products, whose columns are then the dimension, and so on.
//!
//! On the CPU a product has a stage to itself, which only loads its operands and stores its result.

use std::collections::BTreeSet;
use std::mem::take;

use rustc_hash::FxHashSet;

use super::draft::Definition;
use super::index::{Affine, Index, Variable};
use super::inner::Inner;
use super::lower::{Lowering, Request, Sink};
use super::space::{Level, Space};
use super::{Action, StepId};
use crate::target::MOST_FIELDS;
use crate::term::{Primitive, Program, TermId, Weights};

/// The most products that share an inner dimension, and the most such dimensions. Each takes registers.
const MOST_SIBLINGS: usize = 4;
const MOST_DEPTH: usize = 6;
/// The most columns that a warp holds at once. A left operand is computed again for each such tile of them.
const TILE_COLUMNS: usize = 128;
/// Computing it so many times costs less than a trip through memory.
const MOST_REPEATS: usize = 2;
/// A warp that has whole rows is no help to them, so a GPU needs this many rows, or a right operand this small.
const FEWEST_ROWS: usize = 4096;
const SMALL_MATRIX: usize = 1 << 14;
/// A warp's tile has at least this many rows, however few the matrix has.
const TILE_ROWS: usize = 16;
/// Up to this many rows, the bytes of the right operand set the time.
const THIN_ROWS: usize = 64;

/// An inner dimension of a stage that is being filled.
#[derive(Clone)]
pub(super) struct Contraction {
    pub inner: Inner,
    /// The left operand, and its index along all its axes but the last.
    left: (TermId, Vec<Affine>),
    products: usize,
    /// Whether the left operand may only be loaded.
    loads_left: bool,
}

/// In a program with products, the shape of each join of a few equal pieces, with an axis that counts them. A stage that
/// has that dimension reads the pieces at plain strides, so products in them can join it, as under a rotary embedding.
pub(super) fn split_joins(program: &Program) -> Vec<Vec<usize>> {
    let terms = &program.terms;
    let first = terms.iter().position(|term| matches!(term.primitive, Primitive::Product(..)));
    let split = terms.iter().skip(first.unwrap_or(terms.len())).filter_map(|term| {
        let (Primitive::Join(axis), pieces) = (&term.primitive, &term.operands) else { return None };
        let mut shape = terms[pieces[0]].shape.to_vec();
        let are_equal = pieces.iter().all(|&piece| terms[piece].shape[..] == shape);
        shape.insert(*axis, pieces.len());
        (are_equal && pieces.len() <= MOST_FIELDS).then_some(shape)
    });
    split.collect()
}

impl Lowering<'_> {
    pub fn product(&mut self, id: TermId) {
        let term = &self.typed.terms[id];
        let (mut requests, mut sinks) = (take(&mut self.requests[id]), take(&mut self.sinks[id]));
        let stays = sinks.is_empty() && self.fuses(id, &Vec::from_iter(requests.keys()));
        if !stays {
            if !self.options.many_threads {
                let kept = sinks.iter().position(|sink| matches!(sink, Sink::Keep(_)));
                self.sinks[id].extend(kept.map(|position| sinks.remove(position)));
                let readers = self.readers[id].clone();
                // The stage that stores it may have asked for it already.
                self.requests[id] = requests;
                self.deliver(id, take(&mut sinks), &readers);
                requests = take(&mut self.requests[id]);
            }
            self.sinks[id].append(&mut sinks);
            if !requests.is_empty() {
                let buffer = self.home(id);
                self.sinks[id].push(Sink::Keep(buffer));
                self.load(id, buffer, requests, id);
            }
            let space = Space::open(&term.shape);
            let index = space.frame(Level::Item, &term.shape);
            let stage = self.drafts.open_closed(space, self.drafts.origin);
            for reader in take(&mut self.readers[id]) {
                self.drafts.stages[reader].needs.insert(stage);
            }
            sinks = take(&mut self.sinks[id]);
            self.deliver_at(id, sinks, Request { stage, index, level: Level::Item });
            requests = take(&mut self.requests[id]);
        }
        for (request, slot) in requests {
            self.drafts.slots[slot].definition = Some(Definition::Step(self.multiply(id, &request)));
        }
    }

    /// If the stage of `request` has products: whether it can compute the term, or must load it.
    pub fn suits_products(&self, id: TermId, request: &Request) -> Option<bool> {
        use Primitive::*;
        self.drafts.stages[request.stage].contractions.first()?;
        let (term, hint) = (&self.typed.terms[id], &self.typed.hints[id]);
        let only_loads = match request.level {
            Level::Left(depth) => self.drafts.stages[request.stage].contractions[depth].loads_left,
            _ => false,
        };
        let is_unrolled = |fold: TermId| {
            matches!(request.level, Level::Left(_))
                && !only_loads
                && self.needs_no_stage(fold)
                && self.inlines(fold, request, 1)
        };
        // What a fold's stage stores should be a finished value.
        let is_total = |anchor| {
            self.typed.space(anchor).level_of(term.len()) == Some(Level::Row) && !is_unrolled(anchor)
        };
        Some(match term.primitive {
            Input(_) | View(_) => true,
            _ if !self.options.many_threads => false,
            Constant(_) | Uniform(_) | Iota | Prefix(_) | Reshape | Guard => true,
            Map(_) | Select | Cast | Bits | Join(_) | Gather(_) => {
                !only_loads && !hint.has_segments && !hint.anchor.is_some_and(is_total)
            }
            Fold { .. } => is_unrolled(id),
            Part(_) => {
                matches!(self.typed.terms[term.operands[0]].primitive, Fold { .. })
                    && is_unrolled(term.operands[0])
            }
            _ => false,
        })
    }

    /// Whether the stages that ask for the product can all compute it, with no element computed twice.
    fn fuses(&self, id: TermId, requests: &[&Request]) -> bool {
        let asked = |request: &&Request| {
            let extents = &self.drafts.stages[request.stage].space.extents;
            Some(dimensions(request.index.variables())?.iter().map(|&own| extents[own]).product::<usize>())
        };
        let joins = |request: &&Request| {
            let siblings = || requests.iter().filter(|other| other.stage == request.stage);
            siblings().all(|other| other.level == request.level && rows(other) == rows(request))
                && self.has_room(id, request, siblings().count())
        };
        requests.is_empty()
            || self.options.fuse
                && self.options.many_threads
                && requests.iter().all(joins)
                && requests.iter().map(asked).sum::<Option<usize>>() <= Some(self.typed.terms[id].len())
    }

    /// Whether the stage of `request` can take `count` such products.
    fn has_room(&self, id: TermId, request: &Request, count: usize) -> bool {
        let (term, draft) = (&self.typed.terms[id], &self.drafts.stages[request.stage]);
        let Index::Axes(indices) = &request.index else { return false };
        let (column, rows) = indices.split_last().expect("a product is a matrix");
        let of = |indices: &[Affine]| dimensions(Index::Axes(indices.to_vec()).variables());
        let Some((columns, rows)) = of(std::slice::from_ref(column)).zip(of(rows)) else { return false };
        let (extents, outer) = (&draft.space.extents, draft.space.extents.len() - draft.contractions.len());
        let points = |own: &BTreeSet<usize>| own.iter().map(|&own| extents[own]).product::<usize>();
        let (depth, suits) = match request.level {
            Level::Item => {
                // A few repeats of a few rows are free, since they only fill a tile.
                let others = (0..outer).filter(|own| !columns.contains(own));
                let repeats: usize =
                    others.clone().filter(|own| !rows.contains(own)).map(|own| extents[own]).product();
                let is_thin =
                    repeats <= MOST_FIELDS && others.map(|own| extents[own]).product::<usize>() <= THIN_ROWS;
                let covers = rows.is_disjoint(&columns) && (repeats == 1 || is_thin);
                let along: BTreeSet<_> =
                    draft.space.dimensions(true).into_iter().filter(|&own| own < outer).collect();
                // Where a fold takes a few of the columns, each such stretch counts as another matrix.
                let has_many_rows =
                    points(&rows).max(TILE_ROWS) * points(&(&columns - &along)) >= FEWEST_ROWS;
                let suits = |folds: bool| !folds || has_many_rows && columns.is_superset(&along);
                (0, covers && self.folds_only_exactly(request.stage).is_some_and(suits))
            }
            Level::Left(depth) => {
                let Contraction { inner, loads_left, .. } = &draft.contractions[depth];
                let is_small =
                    self.typed.terms[term.operands[1]].shape.iter().rev().take(2).product::<usize>()
                        <= SMALL_MATRIX;
                let gains = match inner.weights {
                    Weights::Softmax => true,
                    Weights::Plain => {
                        inner.columns <= TILE_COLUMNS && (points(&rows) >= FEWEST_ROWS || is_small)
                    }
                };
                (depth + 1, gains && !loads_left && !rows.contains(&(outer + depth)))
            }
            Level::Row | Level::Right => return false,
        };
        let has_place = match draft.contractions.get(depth) {
            Some(own) => own.products + count <= MOST_SIBLINGS && self.shares(id, request, own),
            None => count <= MOST_SIBLINGS && depth < MOST_DEPTH,
        };
        suits && has_place
    }

    fn shares(&self, id: TermId, request: &Request, other: &Contraction) -> bool {
        let term = &self.typed.terms[id];
        (other.left.0, Some(&other.left.1[..])) == (term.operands[0], rows(request))
            && other.inner == self.inner(id)
            && term.operands.len() == 2
    }

    /// Whether the stage has folds, if its steps so far can follow a product: elementwise ones, and one sweep of
    /// folds whose order is free.
    fn folds_only_exactly(&self, stage: usize) -> Option<bool> {
        let effects = &self.drafts.stages[stage].effects;
        // Each step is visited with whether it may use a finished fold.
        let mut pending: Vec<(StepId, bool)> =
            effects.iter().map(|own| (own.0, own.1 == Level::Row)).collect();
        let (mut seen, mut folds) = (FxHashSet::default(), false);
        while let Some((slot, per_row)) = pending.pop() {
            if !seen.insert((slot, per_row)) {
                continue;
            }
            let definition = |slot: StepId| self.drafts.slots[slot].definition.as_ref();
            let (operands, per_row) = match definition(slot) {
                None => continue,
                Some(Definition::Same(other)) => (vec![*other], per_row),
                Some(Definition::Tuple(parts)) => (parts.clone(), per_row),
                Some(Definition::Step(action)) => match action {
                    Action::Fold(monoid, operands) if per_row && self.typed.monoids[*monoid].exact => {
                        folds = true;
                        (operands.clone(), false)
                    }
                    Action::Part(whole, _) if definition(*whole).is_none() => return None,
                    Action::Constant(_)
                    | Action::Uniform(_)
                    | Action::Index(_)
                    | Action::Load(_)
                    | Action::Map(..)
                    | Action::Select(_)
                    | Action::Cast(_)
                    | Action::Bits(_)
                    | Action::Part(..)
                    | Action::Product { .. }
                    | Action::Store { .. }
                    | Action::Raise(_) => (action.operands().into_vec(), per_row),
                    _ => return None,
                },
            };
            pending.extend(operands.into_iter().map(|operand| (operand, per_row)));
        }
        (folds || effects.iter().all(|effect| effect.1 == Level::Item)).then_some(folds)
    }

    fn inner(&self, id: TermId) -> Inner {
        let (terms, term) = (&self.typed.terms, &self.typed.terms[id]);
        let (&Primitive::Product(weights, columns), &[.., len, _]) =
            (&term.primitive, &terms[term.operands[1]].shape[..])
        else {
            unreachable!("it is a product of matrices")
        };
        let (mut pending, mut seen, mut is_packed) = (vec![term.operands[1]], BTreeSet::new(), false);
        while let Some(own) = pending.pop().map(|id| &terms[id]) {
            let sources = match own.primitive {
                Primitive::Gather(_) | Primitive::Guard => &own.operands[..1],
                Primitive::Select => &own.operands[1..],
                _ => &own.operands,
            };
            is_packed |= matches!(own.primitive, Primitive::Input(_))
                && (own.dtype.size() == 1 || own.dtype.is_integer());
            pending.extend(sources.iter().filter(|&&source| seen.insert(source)));
        }
        Inner { extents: vec![len], columns, weights, is_packed }
    }

    /// Whether the term does more than load and convert.
    fn computes(&self, mut id: TermId) -> bool {
        use Primitive::*;
        while let View(_) | Reshape | Cast | Guard | Gather(_) = self.typed.terms[id].primitive {
            id = self.typed.terms[id].operands[0];
        }
        !matches!(self.typed.terms[id].primitive, Input(_))
    }

    fn multiply(&mut self, id: TermId, request: &Request) -> Action {
        let (term, stage) = (&self.typed.terms[id], request.stage);
        let depth = if let Level::Left(depth) = request.level { depth + 1 } else { 0 };
        let indices = self.drafts.axes(stage, &request.index, &term.shape);
        let [batch @ .., row, column] = &indices[..] else { unreachable!("a product is a matrix") };
        if self.drafts.stages[stage].contractions.len() == depth {
            let inner = self.inner(id);
            // A short left operand of a nested product stays in registers for all its columns.
            let is_held = depth > 0 && inner.len() <= TILE_COLUMNS;
            let loads_left = inner.weights == Weights::Plain
                && inner.columns > MOST_REPEATS * TILE_COLUMNS
                && !is_held
                && self.computes(term.operands[0]);
            let left = (term.operands[0], indices[..indices.len() - 1].to_vec());
            let draft = &mut self.drafts.stages[stage];
            draft.closed = true;
            draft.space.extents.push(inner.len());
            draft.space.along.iter_mut().for_each(|along| along.push(true));
            draft.contractions.push(Contraction { inner, left, products: 0, loads_left });
        }
        let draft = &mut self.drafts.stages[stage];
        draft.contractions[depth].products += 1;
        let along = Affine::variable(Variable::Dimension(
            draft.space.extents.len() - draft.contractions.len() + depth,
        ));
        let mut operand = |position: usize, matrix: [&Affine; 2], level| {
            let own = *term.operands.get(position)?;
            let index =
                Index::of_axes(batch.iter().chain(matrix).cloned().collect(), &self.typed.terms[own].shape);
            Some(self.request(own, Request { stage, index, level }))
        };
        Action::Product {
            depth,
            left: operand(0, [row, &along], Level::Left(depth)).expect("it has two factors"),
            right: operand(1, [&along, column], Level::Right).expect("it has two factors"),
            length: operand(2, [row, column], Level::Right),
        }
    }
}

/// The index along all axes but the last, if that is known.
fn rows(request: &Request) -> Option<&[Affine]> {
    if let Index::Axes(indices) = &request.index { indices.split_last().map(|own| own.1) } else { None }
}

/// The dimensions among `variables`, if there is nothing else.
fn dimensions(variables: impl Iterator<Item = Variable>) -> Option<BTreeSet<usize>> {
    variables.map(|variable| if let Variable::Dimension(own) = variable { Some(own) } else { None }).collect()
}
