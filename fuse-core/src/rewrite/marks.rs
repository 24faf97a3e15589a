//! Removes what differentiation leaves behind: its marks, and the terms that no result needs.
//!
//! Those include folds, which would sway the rules that follow. Terms that differed only in their marks become one.

use rustc_hash::FxHashMap;
use typed_index_collections::{TiVec, ti_vec};

use super::rebuild::rebuild_some;
use crate::term::{Primitive, Program, TermId};

pub(super) fn remove(program: &Program) -> Program {
    let needed = needed(program);
    rebuild_some(
        program,
        |id| needed[id],
        |site| matches!(site.primitive, Primitive::Mark(_)).then(|| site.operands[0]),
    )
}

fn needed(program: &Program) -> TiVec<TermId, bool> {
    // Fault codes are made afresh by copying a term that has them. The earliest comes before all their users.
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
            term.operands.iter().for_each(|operand| needed[*owners.get(operand).unwrap_or(operand)] = true);
        }
    }
    needed
}
