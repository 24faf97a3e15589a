//! Writes `u[1..-1, 1..-1] = v` in a loop as a choice for each element, so that the loop is still a stencil.
//!
//! A pass writes all of each variable anyway, so assigning most of one in place would save nothing.

use super::rebuild::Site;
use crate::DType;
use crate::term::{Expr, Primitive, Program, Term, Update, loops_round};

/// The updates in loops that replace a box of at least half their array.
pub(super) fn updates(program: &Program) -> Vec<&Term> {
    let is_interior = |term: &Term| {
        let (Primitive::Update(Update { maps, .. }), &[_, value]) = (&term.primitive, &term.operands[..])
        else {
            return false;
        };
        let value = &program.terms[value];
        let is_box = maps.iter().enumerate().all(|(axis, map)| map.steps[..] == [(axis, 1)]);
        is_box && value.shape.len() == maps.len() && 2 * value.len() >= term.len()
    };
    let in_loops =
        program.terms.iter().zip(loops_round(&program.terms)).filter(|(_, loops)| !loops.is_empty());
    in_loops.map(|(term, _)| term).filter(|term| is_interior(term)).collect()
}

pub(super) fn choose<'t>(site: &Site<'t>, updates: &[&Term]) -> Option<Expr<'t>> {
    let (Primitive::Update(Update { maps, .. }), &[base, value]) = (&site.primitive, &site.operands[..])
    else {
        return None;
    };
    updates.iter().find(|term| term.primitive == site.primitive && term.shape[..] == site.shape)?;
    let (terms, wide, rank) = (base.terms, base.dtype().wide(), maps.len());
    let (mut padded, mut is_inside) = (value.cast(wide), terms.literal(true).strong());
    for (axis, map) in maps.iter().enumerate().filter(|&(axis, _)| value.shape()[axis] < site.shape[axis]) {
        let (start, len) = (map.offset as usize, value.shape()[axis]);
        let border = |len: usize| {
            let mut shape = padded.shape();
            shape[axis] = len;
            padded.like(0).broadcast(&shape)
        };
        padded = Expr::join(&[border(start), padded, border(site.shape[axis] - start - len)], axis);
        let position = terms.iota(site.shape[axis], DType::I64);
        let is_within = position.ge(terms.number(start)) & position.lt(terms.number(start + len));
        is_inside = is_inside & is_within.spread_along(axis, rank);
    }
    Some(is_inside.select(padded, base.cast(wide)).cast(base.dtype()))
}
