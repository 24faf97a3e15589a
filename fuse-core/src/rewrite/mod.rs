//! Rewrites a checked program for one back end, before it is planned.
//!
//! A pass copies the program, operands first, and offers each term to a rule, which may give other terms for it.
//! Fault codes are not copied: building the new terms derives them afresh.

mod fields;
mod fixed_point;
mod folds;
mod groups;
mod interiors;
mod marks;
mod order;
mod products;
mod rebuild;
mod segments;
mod variables;

use std::borrow::Cow;
use std::collections::BTreeSet;

use self::rebuild::{Site, rebuild};
use crate::library::rows::{self, Form};
use crate::target::{LONGEST_BLOCK_ROW, LONGEST_HELD_COLUMN, LONGEST_HELD_ROW, PlanOptions};
use crate::term::{Expr, Primitive, Program, RowFunction, Term, TermId, loops_round};

/// Every pass, in order. One that has nothing to do costs no copy.
pub(crate) fn rewrite(program: &Program, options: PlanOptions) -> Cow<'_, Program> {
    let mut program = Cow::Borrowed(program);
    if marks::are_left(&program) {
        program = Cow::Owned(marks::remove(&program));
    }
    if program.terms.iter().any(|term| matches!(term.primitive, Primitive::Product(..))) {
        let loops = loops_round(&program.terms);
        program = Cow::Owned(rebuild(&program, |site| {
            products::choose_form(site, options, !loops[site.id].is_empty())
        }));
    }
    if program.terms.iter().any(|term| matches!(term.primitive, Primitive::Rows { .. })) {
        // A cluster holds no row in a kernel that has other large stages.
        let has_stages = program.terms.iter().any(|term| order::takes_stages(&program, term));
        // A logarithm mostly goes on to a loss, which needs no second sweep. Its gradient is a softmax with the same fold.
        let is_logarithm =
            |term: &Term| matches!(term.primitive, Primitive::Rows { function: RowFunction::LogSoftmax, .. });
        let logarithms: BTreeSet<_> =
            program.terms.iter().filter(|term| is_logarithm(term)).map(|term| term.operands[0]).collect();
        let is_unheld = |id: TermId| has_stages || logarithms.contains(&program.terms[id].operands[0]);
        program = Cow::Owned(rebuild(&program, |site| expand_rows(site, options, is_unheld)));
    }
    if program
        .terms
        .iter()
        .any(|term| matches!(term.primitive, Primitive::Groups { .. } | Primitive::Segments { .. }))
    {
        let fit_apart = groups::fit_apart(&program, options);
        // Both give loops over segments, which must not be expanded again.
        program = Cow::Owned(rebuild(&program, |site| {
            groups::expand(site, options, fit_apart).or_else(|| segments::expand(site, options))
        }));
    }
    if program.terms.iter().any(|term| matches!(term.primitive, Primitive::Positions(_))) {
        program = Cow::Owned(order::expand(&program, options));
    }
    let interiors = interiors::updates(&program);
    if !interiors.is_empty() {
        program = Cow::Owned(rebuild(&program, |site| interiors::choose(site, &interiors)));
    }
    if variables::are_updated(&program) {
        program = Cow::Owned(rebuild(&program, variables::chain));
    }
    let by_field = fields::folds(&program, options);
    if !by_field.is_empty() {
        program = Cow::Owned(fields::split(&program, &by_field));
    }
    let splits = folds::splits(&program, options);
    if !splits.is_empty() {
        program = Cow::Owned(rebuild(&program, |site| folds::split(site, &splits)));
    }
    program
}

/// Where a row does not stay on chip, each fold is a pass over memory, so a GPU takes the costlier form with one
/// fold. The CPU is twice as quick with two.
fn expand_rows<'t>(
    site: &Site<'t>,
    options: PlanOptions,
    is_unheld: impl Fn(TermId) -> bool,
) -> Option<Expr<'t>> {
    let Primitive::Rows { function, ref axes } = site.primitive else { return None };
    let are_columns =
        site.shape.iter().rposition(|&extent| extent != 1).is_some_and(|last| !axes.contains(&last));
    let longest_held = match function {
        _ if are_columns => LONGEST_HELD_COLUMN,
        _ if is_unheld(site.id) => LONGEST_BLOCK_ROW,
        _ => LONGEST_HELD_ROW,
    };
    let len: usize = axes.iter().map(|&axis| site.shape[axis]).product();
    let form = if options.many_threads && len > longest_held { Form::OneFold } else { Form::TwoFolds };
    Some(rows::expand(function, &site.operands, axes, form))
}
