//! Copies a program through a rule.

use typed_index_collections::{TiVec, ti_vec};

use crate::DType;
use crate::term::{Expr, Primitive, Program, TermId, Terms};

/// A term that is about to be copied, over operands that have been.
pub(super) struct Site<'t> {
    /// Its number in the program that is being copied.
    pub id: TermId,
    pub primitive: Primitive,
    pub operands: Vec<Expr<'t>>,
    pub shape: Vec<usize>,
    /// Whether it has a monoid that may take its items in any order, by the same steps.
    pub commutes: bool,
}

/// `program`, with each term replaced by what `rule` gives for it, if anything. That must have the same values,
/// faults and shape. Only a tuple of states may have another shape, with as many elements.
pub(super) fn rebuild(program: &Program, rule: impl for<'t> Fn(&Site<'t>) -> Option<Expr<'t>>) -> Program {
    rebuild_some(program, |id| !program.terms[id].shadow, rule)
}

/// [`rebuild`], of only the terms that are `needed`. A fault code among them becomes an ordinary term.
pub(super) fn rebuild_some(
    program: &Program,
    needed: impl Fn(TermId) -> bool,
    rule: impl for<'t> Fn(&Site<'t>) -> Option<Expr<'t>>,
) -> Program {
    let terms = Terms::continuing(program);
    let mut copies: TiVec<TermId, Option<Expr<'_>>> = ti_vec![None; program.terms.len()];
    for (id, term) in program.terms.iter_enumerated().filter(|&(id, _)| needed(id)) {
        let facts = program.facts[id];
        terms.origin.set(facts.origin);
        let operands = term.operands.iter().map(|&operand| copies[operand].expect("operands come first"));
        let mut site = Site {
            id,
            primitive: term.primitive.clone(),
            operands: operands.collect(),
            shape: term.shape.to_vec(),
            commutes: false,
        };
        if let Some(monoid) = site.primitive.monoid_mut() {
            let own = &program.monoids[*monoid];
            site.commutes = own.takes_any_order();
            *monoid = terms.monoid(own.clone());
        }
        let copy = rule(&site).unwrap_or_else(|| match site.primitive {
            Primitive::Part(part) if site.operands[0].shape() != site.shape => {
                site.operands[0].parts()[part].reshape(&site.shape)
            }
            primitive => terms.push(primitive, &site.operands, term.dtype, &site.shape),
        });
        if facts.boundary {
            copy.mark_boundary();
        }
        // A few terms take another's fault codes as an operand. A fold of segments is replaced part by part, so its
        // parts give them.
        let is_whole = matches!(term.primitive, Primitive::Segments { .. });
        if let Some(fault) = facts.fault.filter(|&fault| copies[fault].is_none() && !is_whole) {
            let none = || terms.literal(0).cast(DType::U32).broadcast(&term.shape);
            copies[fault] = Some(copy.fault().map_or_else(none, |fault| fault.reshape(&term.shape)));
        }
        copies[id] = Some(copy);
    }
    let mut results = program.results.clone();
    results.terms_mut().for_each(|id| *id = copies[*id].expect("a result is no fault code").id);
    terms.origin.set(program.last_origin);
    terms.finish(results)
}
