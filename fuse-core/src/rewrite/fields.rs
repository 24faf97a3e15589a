//! Folds each field of a short axis by itself, where the fields share work.
//!
//! In `sum(force[..., None] * d, axis = 1)`, each of the three components would have a row of its own, and compute
//! `force` again. As three folds they are one stage, which also serves the other folds and scans of `force`.

use std::collections::{BTreeMap, BTreeSet};

use typed_index_collections::{TiVec, ti_vec};

use super::folds::Fold;
use super::rebuild::{Site, rebuild};
use crate::DType;
use crate::target::{LONGEST_TREE_ROW, MOST_FIELDS, PlanOptions};
use crate::term::{AxisMap, Expr, Primitive, Program, Term, TermId, element_count};

/// The folds that gain, each with its axis of fields. What shares a stage may set the order of its folds, so an axis that
/// may be a batch counts only where that order is not promised.
pub(super) fn folds(program: &Program, options: PlanOptions) -> BTreeMap<Fold, usize> {
    let terms = &program.terms;
    // Whether a term is more than a load, and the axis along which part of its work is the same for every field.
    let (mut computed, mut shared) = (TiVec::<TermId, bool>::new(), TiVec::<TermId, Option<usize>>::new());
    let mut folds = BTreeMap::new();
    for term in terms {
        let from_computed = term.value_operands().iter().any(|&operand| computed[operand]);
        let inherited = term.value_operands().iter().filter_map(|&operand| shared[operand]).max();
        let (is_computed, axis) = match &term.primitive {
            Primitive::View(maps) => {
                (from_computed, repeated_axis(term, maps, &terms[term.operands[0]]).filter(|_| from_computed))
            }
            Primitive::Reshape => (from_computed, None),
            Primitive::Cast | Primitive::Guard => (from_computed, inherited),
            Primitive::Map(_) | Primitive::Select => (true, inherited),
            _ => (!term.operands.is_empty(), None),
        };
        if let (Primitive::Fold { axes, .. }, Some(axis)) = (&term.primitive, inherited)
            && let source = &terms[term.operands[0]]
            && !axes.contains(&axis)
            && (axis + 1 == source.shape.len()
                || axes.iter().filter(|&&own| source.shape[own] > 1).count() > 1)
            && source.len() > LONGEST_TREE_ROW * term.len()
            && options.fuse
        {
            folds.insert((source.shape.to_vec(), axes.clone()), axis);
        }
        computed.push(is_computed);
        shared.push(axis);
    }
    folds
}

/// The short axis along which `view` repeats `source`, if it does nothing else.
fn repeated_axis(view: &Term, maps: &[AxisMap], source: &Term) -> Option<usize> {
    (0..view.shape.len()).rfind(|&axis| {
        (2..=MOST_FIELDS).contains(&view.shape[axis])
            && source.len() * view.shape[axis] == view.len()
            && maps.iter().flat_map(|map| &map.steps).all(|&(from, step)| from != axis || step == 0)
    })
}

/// `program` with each of `folds` split. An output that is a function of one has each field stored by itself, which the
/// fold's own stage can do.
pub(super) fn split(program: &Program, folds: &BTreeMap<Fold, usize>) -> Program {
    // What is only computed for the outputs, from the results of such folds and single values, field by field.
    let (terms, mut users) = (&program.terms, ti_vec![0; program.terms.len()]);
    terms.iter().flat_map(|term| &term.operands).for_each(|&operand| users[operand] += 1);
    let mut by_field = BTreeSet::new();
    for output in program.results.outputs.iter().filter(|output| users[output.value] == 0) {
        let mut pending = vec![output.value];
        while let Some(id) = pending.pop() {
            if may_keep_fields(&terms[id]) && by_field.insert(id) {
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
            output.pieces = Some((axis, split.terms[output.value].operands.to_vec()));
        }
    }
    split
}

/// Whether each field of `term` may come from one field of each operand.
fn may_keep_fields(term: &Term) -> bool {
    use Primitive::*;
    matches!(term.primitive, Map(_) | Select | Cast | Reshape | View(_))
}

/// The axis along which `x` is a join of a few single fields, if it is one.
fn joined_axis(x: Expr<'_>) -> Option<usize> {
    let Primitive::Join(axis) = x.primitive() else { return None };
    (x.operands().len() == x.shape()[axis] && x.shape()[axis] <= MOST_FIELDS).then_some(axis)
}

/// Such a term as a join of its fields, if an operand is one.
fn each_field<'t>(site: &Site<'t>, dtype: DType) -> Option<Expr<'t>> {
    let (joined, from) = site.operands.iter().find_map(|&x| Some((x, joined_axis(x)?)))?;
    let (source, mut shape) = (joined.shape(), site.shape.clone());
    let is_same = |&axis: &usize| match &site.primitive {
        Primitive::View(maps) => {
            let users = maps.iter().filter(|map| map.steps.iter().any(|step| step.0 == axis));
            maps[from] == AxisMap::along(axis) && users.count() == 1
        }
        Primitive::Reshape => element_count(&shape[..axis]) == element_count(&source[..from]),
        _ => axis == from,
    };
    let axis = (0..shape.len()).filter(|&axis| shape[axis] == source[from]).find(is_same)?;
    shape[axis] = 1;
    let of_field = |field: usize| {
        let own = |&x: &Expr<'t>| match x.len() {
            1 => x,
            _ if joined_axis(x) == Some(from) => x.operands()[field],
            _ => x.slice(from, field, 1),
        };
        joined.terms.push(
            site.primitive.clone(),
            &Vec::from_iter(site.operands.iter().map(own)),
            dtype,
            &shape,
        )
    };
    Some(Expr::join(&(0..source[from]).map(of_field).collect::<Vec<_>>(), axis))
}

/// A part of such a fold, as a join of the same part of each field's fold.
fn fold_fields<'t>(site: &Site<'t>, folds: &BTreeMap<Fold, usize>) -> Option<Expr<'t>> {
    let (Primitive::Part(part), &[fold]) = (&site.primitive, &site.operands[..]) else { return None };
    let Primitive::Fold { monoid, axes } = fold.primitive() else { return None };
    let ((shape, _), &axis) = folds.get_key_value(&(fold.operands()[0].shape(), axes.clone()))?;
    let moved = |own: usize| own - usize::from(own > axis);
    let with = |shape: &[usize], extent: &[usize]| [&shape[..axis], extent, &shape[axis + 1..]].concat();
    let primitive = Primitive::Fold { monoid, axes: axes.iter().map(|&own| moved(own)).collect() };
    let of_field = |field: usize| {
        let map = |own| if own == axis { AxisMap::at(field as i64) } else { AxisMap::along(moved(own)) };
        let of_items = |x: &Expr<'t>| x.view((0..shape.len()).map(map).collect(), &with(shape, &[]));
        let items: Vec<_> = fold.operands().iter().map(of_items).collect();
        let own = fold.terms.push(primitive.clone(), &items, DType::Bool, &with(&site.shape, &[]));
        own.parts()[*part].reshape(&with(&site.shape, &[1]))
    };
    Some(Expr::join(&(0..shape[axis]).map(of_field).collect::<Vec<_>>(), axis))
}
