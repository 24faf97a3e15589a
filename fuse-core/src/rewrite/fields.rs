//! Folds each field of a short last axis by itself, where the fields share work.
//!
//! In `sum(force[..., None] * d, axis = 1)`, each of the three components would have a row of its own, and compute
//! `force` again. As three folds they are one stage, which also serves the other folds and scans of `force`.

use std::collections::BTreeSet;

use typed_index_collections::{TiVec, ti_vec};

use super::folds::Fold;
use super::rebuild::{Site, rebuild};
use crate::DType;
use crate::target::{LONGEST_TREE_ROW, MOST_FIELDS, PlanOptions};
use crate::term::{AxisMap, Expr, Primitive, Program, Term, TermId};

/// The folds that gain. The batch has no say, since what shares a stage may set the order of its folds.
pub(super) fn folds(program: &Program, options: PlanOptions) -> BTreeSet<Fold> {
    let terms = &program.terms;
    // Whether a term is more than a load, and whether part of its work is the same for every field.
    let (mut computed, mut shared) = (TiVec::<TermId, bool>::new(), TiVec::<TermId, bool>::new());
    let mut folds = BTreeSet::new();
    for term in terms {
        let any = |flags: &TiVec<TermId, bool>| term.value_operands().iter().any(|&operand| flags[operand]);
        let (is_computed, is_shared) = match &term.primitive {
            Primitive::View(maps) => {
                (any(&computed), any(&computed) && repeats_for_fields(term, maps, &terms[term.operands[0]]))
            }
            Primitive::Reshape => (any(&computed), false),
            Primitive::Cast | Primitive::Guard => (any(&computed), any(&shared)),
            Primitive::Map(_) | Primitive::Select => (true, any(&shared)),
            _ => (!term.operands.is_empty(), false),
        };
        if let Primitive::Fold { axes, .. } = &term.primitive
            && let source = &terms[term.operands[0]]
            && any(&shared)
            && !axes.contains(&(source.shape.len() - 1))
            && source.len() > LONGEST_TREE_ROW * term.len()
            && options.fuse
        {
            folds.insert((source.shape.clone(), axes.clone()));
        }
        computed.push(is_computed);
        shared.push(is_shared);
    }
    folds
}

/// Whether `view` only repeats `source` along a short last axis.
fn repeats_for_fields(view: &Term, maps: &[AxisMap], source: &Term) -> bool {
    let Some((&fields, others)) = view.shape.split_last() else { return false };
    let mut steps = maps.iter().flat_map(|map| &map.steps);
    (2..=MOST_FIELDS).contains(&fields)
        && source.len() * fields == view.len()
        && steps.all(|&(from, step)| from < others.len() || step == 0)
}

/// `program` with each of `folds` split. An output that is a function of one has each field stored by itself, which the
/// fold's own stage can do.
pub(super) fn split(program: &Program, folds: &BTreeSet<Fold>) -> Program {
    // What is only computed for the outputs, from the results of such folds and single values, field by field.
    let (terms, mut users) = (&program.terms, ti_vec![0; program.terms.len()]);
    terms.iter().flat_map(|term| &term.operands).for_each(|&operand| users[operand] += 1);
    let mut by_field = BTreeSet::new();
    for output in program.results.outputs.iter().filter(|output| users[output.value] == 0) {
        let mut pending = vec![output.value];
        while let Some(id) = pending.pop() {
            if keeps_fields(&terms[id], terms) && by_field.insert(id) {
                pending.extend(terms[id].operands.iter().filter(|&&operand| users[operand] == 1));
            }
        }
    }
    let mut split = rebuild(program, |site| {
        if by_field.contains(&site.id) {
            each_field(site, terms[site.id].dtype)
        } else {
            fold_fields(site, folds)
        }
    });
    for output in
        split.results.outputs.iter_mut().filter(|output| output.pieces.is_none() && output.length.is_none())
    {
        if let Primitive::Join(axis) = split.terms[output.value].primitive {
            output.pieces = Some((axis, split.terms[output.value].operands.clone()));
        }
    }
    split
}

/// Whether each field of `term` comes from the same field of its operands.
fn keeps_fields(term: &Term, terms: &TiVec<TermId, Term>) -> bool {
    let has_same_fields = || terms[term.operands[0]].shape.last() == term.shape.last();
    match &term.primitive {
        Primitive::Map(_) | Primitive::Select | Primitive::Cast => true,
        Primitive::Reshape => has_same_fields(),
        Primitive::View(maps) => {
            has_same_fields()
                && !maps.is_empty()
                && maps.last() == Some(&AxisMap::along(term.shape.len() - 1))
        }
        _ => false,
    }
}

/// Such a term as a join of its fields, if an operand is one.
fn each_field<'t>(site: &Site<'t>, dtype: DType) -> Option<Expr<'t>> {
    let (&fields, others) = site.shape.split_last()?;
    let is_joined = |x: &Expr<'t>| {
        x.rank() > 0 && x.primitive() == Primitive::Join(x.rank() - 1) && x.operands().len() == fields
    };
    let terms = site.operands.iter().find(|&x| is_joined(x) && x.shape().last() == Some(&fields))?.terms;
    let of_field = |field: usize| {
        let own = |x: &Expr<'t>| match x.len() {
            1 => *x,
            _ if is_joined(x) => x.operands()[field],
            _ => x.slice(x.rank() - 1, field, 1),
        };
        terms.push(
            site.primitive.clone(),
            &Vec::from_iter(site.operands.iter().map(own)),
            dtype,
            &[others, &[1]].concat(),
        )
    };
    Some(Expr::join(&(0..fields).map(of_field).collect::<Vec<_>>(), others.len()))
}

/// A part of such a fold, as a join of the same part of each field's fold.
fn fold_fields<'t>(site: &Site<'t>, folds: &BTreeSet<Fold>) -> Option<Expr<'t>> {
    let (Primitive::Part(part), &[fold]) = (&site.primitive, &site.operands[..]) else { return None };
    let ref primitive @ Primitive::Fold { ref axes, .. } = fold.primitive() else { return None };
    let (shape, _) = folds.get(&(fold.operands()[0].shape(), axes.clone()))?;
    let last = shape.len() - 1;
    let of_field = |field: usize| {
        let maps: Vec<_> = (0..last).map(AxisMap::along).chain([AxisMap::at(field as i64)]).collect();
        let items: Vec<_> = fold.operands().iter().map(|x| x.view(maps.clone(), &shape[..last])).collect();
        let own = fold.terms.push(primitive.clone(), &items, DType::Bool, &site.shape[..last]);
        own.parts()[*part].reshape(&[&site.shape[..last], &[1]].concat())
    };
    Some(Expr::join(&(0..shape[last]).map(of_field).collect::<Vec<_>>(), last))
}
