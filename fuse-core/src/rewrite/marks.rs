//! Removes what differentiation leaves behind: its marks, loops that share a body, and the terms that no result needs.
//!
//! The last include folds, which would sway the rules that follow. Terms that differed only in their marks become one.

use std::cell::Cell;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use typed_index_collections::{TiVec, ti_vec};

use super::rebuild::rebuild_some;
use crate::DType;
use crate::term::{Expr, Primitive, Program, Term, TermId, reachable};

/// Whether the program has anything of that kind.
pub(super) fn are_left(program: &Program) -> bool {
    program.terms.iter().any(|term| matches!(term.primitive, Primitive::Mark(_)))
        || !repeated_loops(program).is_empty()
}

pub(super) fn remove(program: &Program) -> Program {
    let (needed, repeated) = (needed(program), repeated_loops(program));
    // A loop's number is below that of any loop inside it.
    let next_number = Cell::new(program.terms.len());
    let copy = rebuild_some(
        program,
        |id| needed[id],
        |site| match site.primitive {
            Primitive::Mark(_) => Some(site.operands[0]),
            _ if repeated.contains(&site.id) => {
                Some(with_own_body(&site.primitive, &site.operands, FxHashMap::default(), &next_number))
            }
            _ => None,
        },
    );
    if repeated.is_empty() { copy } else { remove_dead(&copy) }
}

fn remove_dead(program: &Program) -> Program {
    let needed = needed(program);
    rebuild_some(program, |id| needed[id], |_| None)
}

/// The loops that have the number of an earlier one, as the derivative of a loop has.
fn repeated_loops(program: &Program) -> BTreeSet<TermId> {
    let mut numbers = BTreeSet::new();
    let repeats = |(_, term): &(TermId, &Term)| matches!(term.primitive, Primitive::Repeat { number, .. } if !numbers.insert(number));
    program.terms.iter_enumerated().filter(repeats).map(|(id, _)| id).collect()
}

/// The loop `repeat` of `operands` under a new number, with the terms in `copies` replaced.
fn with_own_body<'t>(
    repeat: &Primitive,
    operands: &[Expr<'t>],
    mut copies: FxHashMap<TermId, Expr<'t>>,
    next_number: &Cell<usize>,
) -> Expr<'t> {
    let &Primitive::Repeat { number: shared, running } = repeat else { unreachable!("it is a loop") };
    let (terms, number) = (operands[0].terms, next_number.replace(next_number.get() + 1));
    // What an outer copy has left alone may depend on this loop's variables.
    copies.retain(|&id, _| matches!(terms.expr(id).primitive(), Primitive::Carried { .. }));
    for (part, old) in operands[1..][..operands.len() / 3].iter().enumerate() {
        copies.insert(
            old.id,
            terms.push(Primitive::Carried { repeat: number, part }, &[], old.dtype(), &old.shape()),
        );
    }
    let origin = terms.origin.get();
    for old in reachable(operands).into_iter().map(|id| terms.expr(id)) {
        let own: Vec<_> = old.operands().iter().map(|x| copies.get(&x.id).copied().unwrap_or(*x)).collect();
        if old.term().ends_loop(shared) || own.iter().zip(old.operands()).all(|(new, old)| new.id == old.id) {
            continue;
        }
        terms.origin.set(old.origin());
        let copy = match old.primitive() {
            inner @ Primitive::Repeat { .. } => {
                with_own_body(&inner, &old.operands(), copies.clone(), next_number)
            }
            primitive => terms.push(primitive, &own, old.dtype(), &old.shape()),
        };
        copies.insert(old.id, copy);
    }
    terms.origin.set(origin);
    let operands: Vec<_> = operands.iter().map(|x| copies.get(&x.id).copied().unwrap_or(*x)).collect();
    terms.push(Primitive::Repeat { number, running }, &operands, DType::Bool, &[])
}

fn needed(program: &Program) -> TiVec<TermId, bool> {
    // Fault codes are made afresh by copying a term that has them. The earliest is their owner.
    let mut owners = FxHashMap::default();
    for (id, term) in program.terms.iter_enumerated().rev() {
        if !term.shadow && !matches!(term.primitive, Primitive::Segments { .. }) {
            owners.extend(
                program.facts[id].fault.filter(|&fault| program.terms[fault].shadow).map(|fault| (fault, id)),
            );
        }
    }
    let mut needed = ti_vec![false; program.terms.len()];
    program.results.clone().terms_mut().for_each(|id| needed[*id] = true);
    for (id, term) in program.terms.iter_enumerated().rev() {
        if needed[id] {
            // The copy of a loop's body may use a step towards some codes, which no earlier term has as its own.
            let source = |operand| owners.get(operand).filter(|&&owner| owner < id).unwrap_or(operand);
            term.operands.iter().for_each(|operand| needed[*source(operand)] = true);
        }
    }
    needed
}
