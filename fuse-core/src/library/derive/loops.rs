//! Forward mode through a loop: it runs again, with a further variable for the tangent of each of its own.
//!
//! The new loop shares the old one's body and number, so every rule in that body still holds for a second derivative.
//! The rewrite pass gives it a body of its own.

use std::collections::BTreeSet;

use super::linear::{Linear, LinearMap, Tangent, tangent_dtype};
use crate::term::{Expr, Primitive, TermId};
use crate::{DType, Error, ErrorKind};

/// The carried terms, the first values and the next values of the loop `whole`.
fn variables(whole: Expr<'_>) -> [Vec<Expr<'_>>; 3] {
    let term = whole.term();
    let own = term.loop_terms();
    [own.carried, own.first, own.next].map(|ids| ids.iter().map(|&id| whole.terms.expr(id)).collect())
}

/// The tangent of one of the last values of the loop `whole`.
pub(super) fn last<'a, 't>(d: &'a Linear<'t>, whole: Expr<'t>, wanted: usize) -> Tangent<'a, 't> {
    let Primitive::Repeat { number, .. } = whole.primitive() else { unreachable!("it is a loop") };
    let (terms, [carried, first, next]) = (whole.terms, variables(whole));
    let tangent_of = |part: usize, own: Expr<'t>| {
        terms.push(Primitive::Carried { repeat: number, part }, &[], tangent_dtype(own), &own.shape())
    };
    // A variable that gets a tangent may give one to others, in the next pass.
    let mut active: Vec<usize> = Vec::new();
    let given = loop {
        let given: Vec<_> =
            (carried.len()..).zip(&active).map(|(part, &own)| tangent_of(part, carried[own])).collect();
        forget_body(d, number, &carried);
        active.iter().zip(&given).for_each(|(&own, &value)| d.assume(carried[own], d.given(value)));
        let tangents = |own: usize| [first[own], next[own]].map(|value| d.of(value));
        if let Some(missing) = (0..carried.len()).flat_map(tangents).find(|tangent| tangent.is_missing()) {
            return missing;
        }
        let found: Vec<_> =
            (0..carried.len()).filter(|&own| !tangents(own).into_iter().all(Tangent::is_zero)).collect();
        if found == std::mem::replace(&mut active, found.clone()) {
            break given;
        }
    };
    let operands: Vec<_> = [&first, &next]
        .iter()
        .flat_map(|values| active.iter().map(|&own| (d.of(values[own]), values[own])))
        .collect();
    forget_body(d, number, &carried);
    let Some(position) = active.iter().position(|&own| own == wanted) else { return d.zero() };

    let results = given.clone();
    let apply = move |tangents: &[Expr<'t>]| {
        // A variable has no faults of its own. `jvp` gives its result those of the loop's.
        let tangents: Vec<_> = tangents.iter().map(|tangent| tangent.unguarded()).collect();
        let (firsts, nexts) = tangents.split_at(given.len());
        let operands = [&whole.operands()[..1], &carried, &given, &first, firsts, &next, nexts].concat();
        let repeat = terms.push(whole.primitive(), &operands, DType::Bool, &[]);
        let last = |(part, own): (usize, &Expr<'t>)| {
            terms.push(Primitive::Final(part), &[repeat], own.dtype(), &own.shape())
        };
        (carried.len()..).zip(&given).map(last).collect()
    };
    let error = Error::new(ErrorKind::Type, "reverse mode cannot go through a `for` loop")
        .at(whole.origin())
        .with_help("use `jvp` or a `scan`; a loop of at most 8 passes with literal bounds is written out, and takes `grad` too");
    let tangents = d.map(LinearMap::one_way(apply, error), &operands, &results);
    for (&own, &tangent) in active.iter().zip(&tangents) {
        let model = variables(whole)[0][own];
        d.assume(terms.push(Primitive::Final(own), &[whole], model.dtype(), &model.shape()), tangent);
    }
    tangents[position]
}

/// Forgets the tangents of all that changes with the `carried` terms of the loop `number`.
fn forget_body(d: &Linear<'_>, number: usize, carried: &[Expr<'_>]) {
    let (mut body, mut known) = (BTreeSet::from_iter(carried.iter().map(|own| own.id)), d.known.borrow_mut());
    let (Some(first), Some(last)) = (body.first().copied(), known.keys().max().copied()) else { return };
    for id in (first.index()..=last.index()).map(TermId::from) {
        let term = d.terms.expr(id).term();
        if !term.ends_loop(number) && term.operands.iter().any(|operand| body.contains(operand)) {
            body.insert(id);
        }
    }
    known.retain(|id, _| !body.contains(id));
}
