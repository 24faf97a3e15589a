//! Lets folds of one array along different axes share one pass over memory, by doing some of them in two steps.

use std::collections::{BTreeMap, BTreeSet};

use typed_index_collections::TiVec;

use super::rebuild::Site;
use crate::DType;
use crate::target::{LONGEST_TREE_ROW, MOST_RESIDENT_POINTS, PlanOptions, TINY_FOLD};
use crate::term::{Expr, Primitive, Program, Term, TermId, element_count, loops_round};

/// The lengths of row that are worth a pass that holds a column's state for each item.
const ROW_LENGTHS: std::ops::RangeInclusive<usize> = 64..=8192;
/// The same in an array that is too large for a second pass to be cheap.
const LARGE_ROW_LENGTHS: std::ops::RangeInclusive<usize> = LONGEST_TREE_ROW + 1..=*ROW_LENGTHS.end();
/// How many groups of rows such a pass makes: enough to fill a GPU, and few to combine afterwards.
const GROUPS: usize = 256;
/// Rows shorter than this take fewer threads, so they make more groups.
const FULL_ROW: usize = 4096;
/// The rows that each of those extra groups must keep, on a GPU and on the CPU.
const FEWEST_GPU_ROWS: usize = 4;
const FEWEST_CPU_ROWS: usize = 16;

/// With this many results, a group for each row of them fills a GPU.
const FEWEST_RESULTS: usize = 1 << 18;
/// From this many elements, a pass over them costs more than a further stage does. The two steps' chains of
/// additions then also fit the documented bound on a sum's error together.
const FEWEST_ELEMENTS: usize = 1 << 20;
const FEWEST_LARGE_ELEMENTS: usize = 1 << 23;

/// The shape of a fold's operands, and the axes that it folds.
pub(super) type Fold = (Vec<usize>, Vec<usize>);

/// The first of a fold's two steps. The second is a fold of its results.
pub(super) enum Split {
    /// Down the rows of a fold or scan: an `Across` of so many rows at a time, in that one's stage.
    Groups(usize),
    /// For the whole array, beside a fold along these axes: a fold along them too.
    Along(Vec<usize>),
}

pub(super) fn splits(program: &Program, options: PlanOptions) -> BTreeMap<Fold, Split> {
    // A small array in a loop stays on chip, where there is no pass over memory to share.
    let loops = loops_round(&program.terms);
    let is_resident = |id: TermId, term: &Term| {
        !loops[id].is_empty()
            && term.operands.iter().all(|&operand| program.terms[operand].len() <= MOST_RESIDENT_POINTS)
    };
    let streamed =
        program.terms.iter_enumerated().filter(|&(id, term)| options.fuse && !is_resident(id, term));
    let folds: BTreeSet<Fold> = (streamed.map(|(_, term)| term))
        .filter_map(|term| match &term.primitive {
            Primitive::Fold { axes, .. } => {
                Some((program.terms[term.operands[0]].shape.to_vec(), axes.clone()))
            }
            _ => None,
        })
        .collect();
    let scans: BTreeSet<Fold> = (program.terms.iter())
        .filter_map(|term| match &term.primitive {
            Primitive::Scan { axes, reverse: false, .. } => Some((term.shape.to_vec(), axes.clone())),
            _ => None,
        })
        .collect();
    let split = |(shape, axes): &Fold| {
        let siblings = folds.range((shape.clone(), Vec::new())..).take_while(|other| other.0 == *shape);
        let count = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product::<usize>();
        let (len, all) = (count(axes), element_count(shape));
        if len == all {
            let partial = siblings
                .map(|other| &other.1)
                .filter(|other| (*ROW_LENGTHS.start()..all).contains(&count(other)));
            // A fold along the rows never goes in groups itself.
            let along =
                partial.max_by_key(|other| other.last().copied()).filter(|_| all >= FEWEST_ELEMENTS)?;
            return Some(Split::Along(along.clone()));
        }
        let (&first, &last) =
            axes.first().zip(axes.last()).filter(|(first, last)| *last - *first < axes.len())?;
        let rows = (shape.clone(), (last + 1..shape.len()).collect::<Vec<_>>());
        let lengths = if options.many_threads && all >= FEWEST_LARGE_ELEMENTS {
            LARGE_ROW_LENGTHS
        } else {
            ROW_LENGTHS
        };
        let row_len = Some(count(&rows.1)).filter(|row_len| lengths.contains(row_len))?;
        if first > 0 {
            // Each result is one group. That spares the scan a trip through memory.
            let gains = scans.contains(&rows) && len > TINY_FOLD && all / len >= FEWEST_RESULTS;
            return gains.then_some(Split::Groups(len));
        }
        // Few pairs of small arrays' elements take less time to compute twice than a further stage does.
        let is_read = |term: &Term| matches!(term.primitive, Primitive::Input(_)) && term.len() >= all;
        let is_cheap = options.many_threads
            && all < FEWEST_LARGE_ELEMENTS
            && !program.terms.iter().any(is_read)
            && !needs_rows(program, shape, axes, &rows.1);
        let is_shared = len > LONGEST_TREE_ROW
            && !is_cheap
            && (folds.contains(&rows) || scans.contains(&rows))
            && !waits_for_all_rows(program, shape, axes, &rows.1);
        let (fewest, least) = match options.many_threads {
            // A small array's time is latency, which each further row of a group adds to.
            true if all < FEWEST_ELEMENTS => (FEWEST_GPU_ROWS / 2, 1),
            true => (FEWEST_GPU_ROWS, 2),
            false => (FEWEST_CPU_ROWS, 2),
        };
        is_shared.then(|| Split::Groups(group_size(len, row_len, fewest).max(least)))
    };
    folds.iter().filter_map(|fold| Some((fold.clone(), split(fold)?))).collect()
}

/// Whether every fold of `shape` down `columns` needs a total over all the rows of every fold along `rows`, as
/// weights that are a softmax of the rows' sums do. The two can then share no pass.
fn waits_for_all_rows(program: &Program, shape: &[usize], columns: &[usize], rows: &[usize]) -> bool {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum Needs {
        Nothing,
        OneRow,
        AllRows,
    }
    let (mut needs, mut waits) = (TiVec::<TermId, Needs>::new(), true);
    for term in &program.terms {
        let mut own = term.operands.iter().map(|&operand| needs[operand]).max().unwrap_or(Needs::Nothing);
        if let Primitive::Fold { axes, .. } | Primitive::Scan { axes, .. } = &term.primitive {
            let is = |wanted: &[usize]| axes == wanted && program.terms[term.operands[0]].shape[..] == *shape;
            waits &= !(is(columns) && own != Needs::AllRows || is(rows) && own == Needs::AllRows);
            own = match own {
                _ if is(rows) => own.max(Needs::OneRow),
                Needs::OneRow if axes.contains(&0) => Needs::AllRows,
                _ => own,
            };
        }
        needs.push(own);
    }
    waits
}

/// Whether some fold of `shape` down `columns` needs the result of one along `rows`.
fn needs_rows(program: &Program, shape: &[usize], columns: &[usize], rows: &[usize]) -> bool {
    let is = |term: &Term, wanted: &[usize]| matches!(&term.primitive, Primitive::Fold { axes, .. } | Primitive::Scan { axes, .. } if axes == wanted && program.terms[term.operands[0]].shape[..] == *shape);
    let mut needs = TiVec::<TermId, bool>::new();
    program.terms.iter().any(|term| {
        let inherits = term.operands.iter().any(|&operand| needs[operand]);
        needs.push(inherits || is(term, rows));
        inherits && is(term, columns)
    })
}

pub(super) fn split<'t>(site: &Site<'t>, splits: &BTreeMap<Fold, Split>) -> Option<Expr<'t>> {
    let Primitive::Fold { monoid, ref axes } = site.primitive else { return None };
    let (terms, mut shape) = (site.operands[0].terms, site.operands[0].shape());
    let (partials, axes, result) = match splits.get(&(shape.clone(), axes.clone()))? {
        &Split::Groups(group) => {
            let row_axes = axes[axes.len() - 1] + 1;
            let [rows, len] = [&shape[..row_axes], &shape[row_axes..]].map(element_count);
            let across =
                Primitive::Across { monoid, row_axes, group, any_rows: site.commutes && axes[0] == 0 };
            let partials = terms.push(across, &site.operands, DType::Bool, &[rows.div_ceil(group), len]);
            // Along a middle axis each group is a whole result.
            if axes[0] > 0 {
                return Some(partials);
            }
            (partials.parts(), vec![0], vec![1, len])
        }
        // Only a fold along the last axes keeps the items in order.
        Split::Along(along) if site.commutes || along[0] + along.len() == shape.len() => {
            along.iter().for_each(|&axis| shape[axis] = 1);
            let first = Primitive::Fold { monoid, axes: along.clone() };
            (terms.push(first, &site.operands, DType::Bool, &shape).parts(), axes.clone(), site.shape.clone())
        }
        Split::Along(_) => return None,
    };
    Some(terms.push(Primitive::Fold { monoid, axes }, &partials, DType::Bool, &result))
}

/// How many of `rows` rows of `len` items are folded together.
fn group_size(rows: usize, len: usize, fewest: usize) -> usize {
    let usual = rows.div_ceil(GROUPS);
    usual.div_ceil((FULL_ROW / len.next_power_of_two()).max(1)).max(usual.min(fewest))
}
