//! Loops, as terms.
//!
//! A loop's body is the terms that depend on its [`Primitive::Carried`] variables. There is no `break` here: a stopped
//! element is chosen again by a `Select`, so a loop may end early but need not. A variable's fault codes are one more variable.

use typed_index_collections::{TiSlice, TiVec};

use super::{Expr, Faultiness, Primitive, Term, TermId, Terms};
use crate::DType;

/// The operands of a [`Primitive::Repeat`], by their parts.
pub(crate) struct LoopTerms<'a> {
    /// How many passes there are, as an `i64` with no axes.
    pub passes: TermId,
    pub carried: &'a [TermId],
    pub first: &'a [TermId],
    pub next: &'a [TermId],
}

impl Term {
    pub fn ends_loop(&self, wanted: usize) -> bool {
        matches!(self.primitive, Primitive::Repeat { number, .. } if number == wanted)
    }

    pub fn loop_terms(&self) -> LoopTerms<'_> {
        let (carried, values) = self.operands[1..].split_at(self.operands.len() / 3);
        let (first, next) = values.split_at(carried.len());
        LoopTerms { passes: self.operands[0], carried, first, next }
    }
}

/// For each term, the numbers of the loops whose passes may change it, innermost last.
pub(crate) fn loops_round(terms: &TiSlice<TermId, Term>) -> TiVec<TermId, Vec<usize>> {
    let mut loops: TiVec<TermId, Vec<usize>> = TiVec::with_capacity(terms.len());
    for term in terms {
        let mut own: Vec<_> = term.operands.iter().flat_map(|&operand| &loops[operand]).copied().collect();
        match term.primitive {
            Primitive::Carried { repeat, .. } => own.push(repeat),
            Primitive::Repeat { number, .. } => own.retain(|&other| other != number),
            _ => {}
        }
        own.sort_unstable();
        own.dedup();
        loops.push(own);
    }
    loops
}

/// A loop whose body is being built.
pub(crate) struct OpenLoop<'t> {
    terms: &'t Terms,
    number: usize,
    /// Each variable's carried term and first value.
    variables: Vec<[Expr<'t>; 2]>,
    /// For each variable that was asked for, its position there and that of its fault codes.
    parts: Vec<(usize, Option<usize>)>,
}

impl Terms {
    pub fn begin_loop(&self) -> OpenLoop<'_> {
        // Terms are never removed, so this number is new, and is higher than that of any loop round this one.
        let number = self.terms.borrow().len();
        OpenLoop { terms: self, number, variables: Vec::new(), parts: Vec::new() }
    }
}

impl<'t> OpenLoop<'t> {
    fn carry(&mut self, first: Expr<'t>) -> usize {
        let carried = Primitive::Carried { repeat: self.number, part: self.variables.len() };
        self.variables.push([self.terms.push(carried, &[], first.dtype(), &first.shape()), first]);
        self.variables.len() - 1
    }

    /// The fault codes of `value`, in its own `shape` or as one for all its elements.
    fn codes(&self, value: Expr<'t>, shape: &[usize]) -> Expr<'t> {
        match value.fault() {
            None => self.terms.literal(0).cast(DType::U32).broadcast(shape),
            Some(codes) if codes.shape() == shape => codes,
            Some(codes) => codes.first_element(),
        }
    }

    /// What a new variable holds at the start of a pass. No value that it is given has more than this `faultiness`.
    pub fn variable(&mut self, first: Expr<'t>, faultiness: Faultiness) -> Expr<'t> {
        let shape =
            if faultiness == Faultiness::Whole && first.len() > 1 { Vec::new() } else { first.shape() };
        let value = self.carry(first);
        let codes = (faultiness != Faultiness::None).then(|| self.carry(self.codes(first, &shape)));
        self.parts.push((value, codes));
        let carried = |part: usize| self.variables[part][0];
        codes.map_or(carried(value), |codes| carried(value).with_fault(carried(codes)))
    }

    /// What the variables hold after so many `passes`, each of which leaves `next` in them. `running` is the position of
    /// a `bool` variable, if passes change nothing that is used once all of that is false.
    pub fn end(&self, passes: Expr<'t>, next: &[Expr<'t>], running: Option<usize>) -> Vec<Expr<'t>> {
        let mut operands = vec![passes];
        (0..2).for_each(|side| operands.extend(self.variables.iter().map(|variable| variable[side])));
        for (&next, (_, codes)) in next.iter().zip(&self.parts) {
            operands.extend(
                [next].into_iter().chain(codes.map(|own| self.codes(next, &self.variables[own][0].shape()))),
            );
        }
        let running = running.map(|position| self.parts[position].0);
        let repeat =
            self.terms.push(Primitive::Repeat { number: self.number, running }, &operands, DType::Bool, &[]);
        let last = |part: usize| {
            let carried = self.variables[part][0];
            self.terms.push(Primitive::Final(part), &[repeat], carried.dtype(), &carried.shape())
        };
        let with_faults = |&(value, codes): &(usize, Option<usize>)| {
            codes.map(last).into_iter().chain(passes.fault()).fold(last(value), Expr::with_fault)
        };
        self.parts.iter().map(with_faults).collect()
    }
}
