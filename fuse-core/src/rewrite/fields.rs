//! Folds each field of a short last axis by itself, where the fields share work.
//!
//! In `sum(force[..., None] * d, axis = 1)`, each of the three components would have a row of its own, and compute
//! `force` again. As three folds they are one stage, which also serves the other folds and scans of `force`.

use std::collections::BTreeSet;

use typed_index_collections::TiVec;

use super::folds::Fold;
use super::rebuild::Site;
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

/// A part of such a fold, as a join of the same part of each field's fold.
pub(super) fn split<'t>(site: &Site<'t>, folds: &BTreeSet<Fold>) -> Option<Expr<'t>> {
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
