//! Lets a fold down the columns of an array share one pass over memory with a fold along its rows.
//!
//! The column fold becomes an `Across`, which folds groups of rows in the stage of the row fold, and a short
//! fold over the groups.

use std::collections::BTreeSet;

use super::rebuild::Site;
use crate::DType;
use crate::target::{LONGEST_TREE_ROW, PlanOptions};
use crate::term::{Expr, Primitive, Program, element_count};

/// The lengths of row that are worth a pass that holds a column's state for each item.
const ROW_LENGTHS: std::ops::RangeInclusive<usize> = 64..=8192;
/// How many groups of rows such a pass makes: enough to fill a GPU, and few to combine afterwards.
const GROUPS: usize = 256;
/// Rows shorter than this take fewer threads, so they make more groups.
const FULL_ROW: usize = 4096;
/// The rows that each of those extra groups must keep, on a GPU and on the CPU.
const FEWEST_GPU_ROWS: usize = 4;
const FEWEST_CPU_ROWS: usize = 16;

/// The shape of a fold's operands, and the axes that it folds.
type Fold = (Vec<usize>, Vec<usize>);

/// The folds over leading axes that have a fold over all the other axes beside them.
pub(super) fn find(program: &Program) -> BTreeSet<Fold> {
    let folds: BTreeSet<Fold> = (program.terms.iter())
        .filter_map(|term| match &term.primitive {
            Primitive::Fold { axes, .. } => {
                Some((program.terms[term.operands[0]].shape.clone(), axes.clone()))
            }
            _ => None,
        })
        .collect();
    let shares = |(shape, axes): &&Fold| {
        let (rows, row) = shape.split_at(axes.len());
        axes.iter().copied().eq(0..rows.len())
            && element_count(rows) > LONGEST_TREE_ROW
            && ROW_LENGTHS.contains(&element_count(row))
            && folds.contains(&(shape.clone(), (rows.len()..shape.len()).collect()))
    };
    folds.iter().filter(shares).cloned().collect()
}

pub(super) fn split<'t>(site: &Site<'t>, shared: &BTreeSet<Fold>, options: PlanOptions) -> Option<Expr<'t>> {
    let Primitive::Fold { monoid, ref axes } = site.primitive else { return None };
    let (terms, (source, axes)) =
        (site.operands[0].terms, shared.get(&(site.operands[0].shape(), axes.clone()))?);
    let (rows, len) = (element_count(&source[..axes.len()]), element_count(&site.shape));
    let group = group_size(rows, len, if options.many_threads { FEWEST_GPU_ROWS } else { FEWEST_CPU_ROWS });
    let across = Primitive::Across { monoid, row_axes: axes.len(), group };
    let groups = terms.push(across, &site.operands, DType::Bool, &[rows.div_ceil(group), len]).parts();
    Some(terms.push(Primitive::Fold { monoid, axes: vec![0] }, &groups, DType::Bool, &[1, len]))
}

/// How many of `rows` rows of `len` items are folded together.
fn group_size(rows: usize, len: usize, fewest: usize) -> usize {
    let usual = rows.div_ceil(GROUPS).max(2);
    usual.div_ceil((FULL_ROW / len.next_power_of_two()).max(1)).max(usual.min(fewest))
}
