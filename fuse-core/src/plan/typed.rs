//! What the planner works out about a program once, before it opens any stage.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use typed_index_collections::{TiVec, ti_vec};

use super::hints::{Hint, hints};
use super::loops::footprints;
use super::space::Space;
use crate::Op;
use crate::term::{Primitive, Program, Term, TermId, element_count, loops_round};

/// The typed graph, with those facts.
pub(super) struct Typed<'a> {
    program: &'a Program,
    spaces: TiVec<TermId, Option<Space>>,
    pub hints: TiVec<TermId, Hint>,
    /// For each term, the loops whose passes may change it, and its [footprint](footprints).
    pub loops: TiVec<TermId, Vec<usize>>,
    pub footprints: TiVec<TermId, usize>,
    /// For each term, whether it is [common](super::forms::common) to the entries of its loop.
    pub is_common: TiVec<TermId, bool>,
    /// For each term, whether some view repeats its elements.
    pub is_broadcast: TiVec<TermId, bool>,
    /// The term that ends each loop, by its number.
    pub repeats: BTreeMap<usize, TermId>,
    /// How many terms use each.
    users: TiVec<TermId, usize>,
    /// By the extents that they are given: the shapes that are reshaped, unless a fold or scan has those extents too.
    reshaped: BTreeMap<Vec<usize>, BTreeSet<Vec<usize>>>,
    split_joins: Vec<Vec<usize>>,
}

impl Deref for Typed<'_> {
    type Target = Program;

    fn deref(&self) -> &Program {
        self.program
    }
}

impl<'a> Typed<'a> {
    pub fn new(program: &'a Program) -> Typed<'a> {
        let terms = &program.terms;
        let spaces: TiVec<_, _> = terms.iter().map(|term| Space::of(term, terms)).collect();
        let mut reshaped: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for term in terms.iter().filter(|term| term.primitive == Primitive::Reshape && term.len() > 1) {
            reshaped
                .entry(Space::open(&term.shape).extents)
                .or_default()
                .insert(terms[term.operands[0]].shape.to_vec());
        }
        spaces.iter().flatten().for_each(|space| _ = reshaped.remove(&space.extents));
        let mut users = ti_vec![0; terms.len()];
        terms.iter().flat_map(|term| &term.operands).for_each(|&operand| users[operand] += 1);
        let mut is_broadcast = ti_vec![false; terms.len()];
        for term in terms.iter().filter(|term| matches!(term.primitive, Primitive::View(_))) {
            is_broadcast[term.operands[0]] |= term.len() > terms[term.operands[0]].len();
        }
        let mut hints = hints(terms, &spaces);
        let loops = loops_round(terms);
        // No stage lies both inside a loop and outside it.
        for (id, hint) in hints.iter_mut_enumerated() {
            let is_near = |anchor: TermId| loops[anchor].last() == loops[id].last();
            hint.anchor = hint.anchor.filter(|&anchor| is_near(anchor));
            hint.transposed = hint.transposed.take().filter(|transposed| is_near(transposed.0));
        }
        let end = |(id, term): (TermId, &Term)| {
            if let Primitive::Repeat { number, .. } = term.primitive { Some((number, id)) } else { None }
        };
        Typed {
            repeats: terms.iter_enumerated().filter_map(end).collect(),
            is_common: super::forms::common(terms, &loops),
            loops,
            footprints: footprints(terms),
            hints,
            is_broadcast,
            users,
            program,
            spaces,
            reshaped,
            split_joins: super::products::split_joins(program),
        }
    }

    /// Whether the term only scales another that has further users. Storing that one serves them all.
    pub fn scales_a_shared_term(&self, id: TermId) -> bool {
        let is_constant = |id: TermId| matches!(self.terms[id].primitive, Primitive::Constant(_));
        self.terms[id].primitive == Primitive::Map(Op::Mul)
            && matches!(self.terms[id].operands[..], [x, factor] if is_constant(factor) && self.users[x] > 1)
    }

    /// The space of a stage that only maps over `shape`.
    pub fn open_space(&self, shape: &[usize]) -> Space {
        let space = Space::open(shape);
        let joins = self.split_joins.iter().filter(|join| element_count(join) == element_count(shape));
        let mut sources = self.reshaped.get(&space.extents).into_iter().flatten().chain(joins).peekable();
        if sources.peek().is_some() { space.refined(sources) } else { space }
    }

    pub fn space(&self, id: TermId) -> &Space {
        self.spaces[id].as_ref().expect("folds and scans have spaces")
    }
}
