//! Lets top-k follow a matrix product that is never stored.
//!
//! The product's stage folds each chunk of a row to its leader. The columns of the few chunks that win are then
//! multiplied again, in the same order of additions, so they have the same bits.

use std::collections::{BTreeMap, BTreeSet};

use typed_index_collections::ti_vec;

use super::picked_by;
use crate::term::{AxisMap, Expr, Places, Primitive, Program, TermId, Weights};

/// A shorter chunk would leave part of a warp's tile of the product idle.
const SHORTEST_CHUNK: usize = 64;
/// The bytes that a result costs if it is stored: it is written, and read again.
const STORED_BYTES: usize = 8;
/// The bytes that take as long as a leader does, which must also be selected from.
const LEADER_BYTES: usize = 32;

/// Whether each element comes from the operands' at the same place in the same row. `source` is the first one's shape.
fn keeps_places(primitive: &Primitive, source: &[usize], shape: &[usize]) -> bool {
    use Primitive::*;
    matches!(primitive, Map(_) | Select | Cast | Bits | Guard)
        || source.last() == shape.last()
            && (*primitive == Reshape || primitive.only_renames_axes(source, shape))
}

/// The plain products that only a top-k reads, at their own places. Any other use would have them stored anyway.
pub(super) fn only_ranked(program: &Program) -> BTreeSet<TermId> {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum Use {
        None,
        Ranked,
        Other,
    }
    let (terms, mut uses) = (&program.terms, ti_vec![Use::None; program.terms.len()]);
    program.results.clone().terms_mut().for_each(|id| uses[*id] = Use::Other);
    for (id, term) in terms.iter_enumerated().rev().filter(|(_, term)| !term.operands.is_empty()) {
        let passed = match term.primitive {
            _ if uses[id] == Use::None => continue,
            Primitive::Positions(Places::Leading { .. }) => Use::Ranked,
            _ if picked_by(program, id).is_some() => Use::Ranked,
            ref primitive if keeps_places(primitive, &terms[term.operands[0]].shape, &term.shape) => uses[id],
            _ => Use::Other,
        };
        term.operands.iter().for_each(|&operand| uses[operand] = uses[operand].max(passed));
    }
    let is_plain = |id: TermId| {
        matches!(terms[id].primitive, Primitive::Product(Weights::Plain, _)) && terms[id].operands.len() == 2
    };
    terms.keys().filter(|&id| uses[id] == Use::Ranked && is_plain(id)).collect()
}

/// A value that is computed from products at the same places.
pub(super) struct Scores<'t> {
    /// It and the terms on the way to those, operands first.
    terms: Vec<Expr<'t>>,
    products: BTreeSet<TermId>,
    /// The length of a chunk.
    pub chunk: usize,
}

impl<'t> Scores<'t> {
    /// `x`, if it comes from some of the `ranked` products, and repeating `k` chunks costs less than storing those.
    pub fn of(x: Expr<'t>, k: usize, ranked: &BTreeSet<TermId>) -> Option<Scores<'t>> {
        let (mut found, mut pending) = (BTreeMap::new(), vec![x]);
        while let Some(own) = pending.pop() {
            if own.len() == x.len() && found.insert(own.id, own).is_none() && follows_operands(own) {
                pending.extend(own.operands());
            }
        }
        let products: BTreeSet<_> = found.keys().copied().filter(|id| ranked.contains(id)).collect();
        let column_bytes = |id: &TermId| {
            let left = found[id].operands()[0];
            left.row_len() * left.dtype().size()
        };
        let repeated = k * products.iter().map(column_bytes).sum::<usize>();
        // The leaders' cost falls as chunks grow, and that of the repeated columns rises. This is where they meet.
        let best = (LEADER_BYTES * x.row_len()).checked_div(repeated)?.isqrt().next_power_of_two();
        // Columns that are gathered come more slowly than results that are streamed.
        let longest = 1 << (STORED_BYTES * x.row_len() / (2 * repeated)).checked_ilog2()?;
        let chunk = best.max(SHORTEST_CHUNK).min(longest);
        (chunk >= SHORTEST_CHUNK).then(|| Scores { terms: found.into_values().collect(), products, chunk })
    }

    /// The items at `positions` of each row.
    pub fn pick(&self, positions: Expr<'t>) -> Expr<'t> {
        let mut picked = BTreeMap::new();
        for &own in &self.terms {
            let shape = own.shape_with_rows_of(positions.row_len());
            let value = if self.products.contains(&own.id) {
                some_columns(own, positions.reshape(&shape))
            } else if follows_operands(own) {
                let operand = |x: Expr<'t>| picked.get(&x.id).copied().unwrap_or(x);
                let operands: Vec<_> = own.operands().into_iter().map(operand).collect();
                match own.primitive() {
                    Primitive::View(_) | Primitive::Reshape => operands[0].reshape(&shape),
                    primitive => own.terms.push(primitive, &operands, own.dtype(), &shape),
                }
            } else {
                own.pick(positions.reshape(&shape))
            };
            picked.insert(own.id, value);
        }
        picked.into_values().next_back().expect("the value itself is the last term")
    }
}

fn follows_operands(x: Expr<'_>) -> bool {
    x.operands().first().is_some_and(|source| keeps_places(&x.primitive(), &source.shape(), &x.shape()))
}

/// The `columns` of each row of `product`. Each row becomes a matrix of its own, with its own right operand.
fn some_columns<'t>(product: Expr<'t>, columns: Expr<'t>) -> Expr<'t> {
    let ([a, b], row) = ([0, 1].map(|side| product.operands()[side]), product.rank() - 2);
    let (inner, count) = (a.row_len(), columns.row_len());
    let matrices = |rows: usize, len: usize| [product.shape_with_rows_of(rows), vec![len]].concat();
    let spread = |x: Expr<'t>, axes: [usize; 2], shape: Vec<usize>| {
        x.view((0..row).chain(axes).map(AxisMap::along).collect(), &shape)
    };
    let left = spread(a, [row, row + 2], matrices(1, inner));
    let right = spread(b, [row + 1, row + 2], matrices(inner, b.row_len()));
    let right = right.pick(spread(columns, [row, row + 2], matrices(inner, count)));
    product
        .terms
        .push(product.primitive(), &[left, right], product.dtype(), &matrices(1, count))
        .squeeze(&[row + 1])
}
