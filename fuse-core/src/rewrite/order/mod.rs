//! Writes each [`Primitive::Positions`] in terms that back ends run: sorts and selections of rows that fit on chip,
//! passes of a radix sort, folds, scans, gathers and scatters.
//!
//! No form samples its data or has a fall-back. What a form reads follows from the shapes alone, so sorted or constant
//! data is no special case.

mod keys;
mod products;
mod select;
mod sort;
mod top;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use typed_index_collections::ti_vec;

use self::keys::Keys;
use super::rebuild::{Site, rebuild};
use crate::DType;
use crate::library::monoids;
use crate::target::{LONGEST_BLOCK_ROW, LONGEST_HELD_ROW, PlanOptions};
use crate::term::{AxisMap, Expr, Places, Primitive, Program, Scatter, Term, TermId};

/// Some items of each row. What the program does not use may be left out.
#[derive(Clone, Copy)]
struct Items<'t> {
    values: Option<Expr<'t>>,
    positions: Option<Expr<'t>>,
}

impl<'t> Items<'t> {
    fn map(self, f: impl Fn(Expr<'t>) -> Expr<'t>) -> Items<'t> {
        Items { values: self.values.map(&f), positions: self.positions.map(&f) }
    }
}

/// Which of the two a program uses.
#[derive(Clone, Copy, Default)]
struct Uses {
    values: bool,
    positions: bool,
}

/// What is the same throughout one term's rewriting.
#[derive(Clone, Copy)]
struct Order {
    keys: Keys,
    uses: Uses,
    options: PlanOptions,
    /// Whether no fold or scan of the program rounds. Only then may the batch decide which steps share a stage.
    is_exact: bool,
}

pub(super) fn expand(program: &Program, options: PlanOptions) -> Program {
    let (uses, values) = (uses(program), RefCell::new(BTreeMap::new()));
    let shapes = uses.keys().map(|&id| &program.terms[program.terms[id].operands[0]].shape[..]);
    let ordered = shapes.filter(|shape| shape.last() <= Some(&LONGEST_HELD_ROW)).collect();
    let is_exact = program.monoids.iter().all(|monoid| monoid.exact);
    let ranked =
        if options.fuse && options.many_threads { products::only_ranked(program) } else { BTreeSet::new() };
    let ranked_copies = RefCell::new(BTreeSet::new());
    rebuild(program, |site| {
        if ranked.contains(&site.id) {
            let dtype = program.terms[site.id].dtype;
            let copy =
                site.operands[0].terms.push(site.primitive.clone(), &site.operands, dtype, &site.shape);
            ranked_copies.borrow_mut().insert(copy.id);
            return Some(copy);
        }
        if let Some(item) = item_of_scan(site, &ordered) {
            return Some(item);
        }
        let Primitive::Positions(places) = site.primitive else {
            let values = *values.borrow().get(&picked_by(program, site.id)?)?;
            return Some(site.operands[0].terms.expr(values));
        };
        let (x, others) = (site.operands[0], &site.operands[1..]);
        let order = Order { keys: Keys::of(x, places), uses: *uses.get(&site.id)?, options, is_exact };
        let found = match places {
            Places::Leading { .. } => {
                order.leading(x, site.shape[site.shape.len() - 1], &ranked_copies.borrow())
            }
            Places::Ranked(neighbour) => order.ranked(x, others[0], neighbour),
            Places::Weighted => order.weighted(x, others[0], others[1]),
        };
        values.borrow_mut().extend(found.values.map(|values| (site.id, values.id)));
        found.positions.map(|positions| positions.cast(DType::I64))
    })
}

/// Whether `term` orders rows in a way that takes several stages in any batch, although a cluster could hold them.
pub(super) fn takes_stages(program: &Program, term: &Term) -> bool {
    let operand = |position: usize| &program.terms[term.operands[position]];
    let is_staged = match term.primitive {
        Primitive::Positions(Places::Leading { .. }) => true,
        Primitive::Positions(Places::Weighted) => operand(2).dtype.is_integer(),
        _ => false,
    };
    is_staged && operand(0).shape.last() > Some(&LONGEST_BLOCK_ROW)
}

/// One item of each row of a scan, such as its total, as a fold. As a view it would take a stage of its own, and a
/// stage that has ordered these rows would then have to store them, or could not be a cluster's.
fn item_of_scan<'t>(site: &Site<'t>, ordered: &BTreeSet<&[usize]>) -> Option<Expr<'t>> {
    let (Primitive::View(maps), &[x]) = (&site.primitive, &site.operands[..]) else { return None };
    let (last, rows) = maps.split_last()?;
    let is_scan = matches!(x.primitive(), Primitive::Part(_))
        && matches!(x.operands()[0].primitive(), Primitive::Scan { axes, reverse: false, .. } if axes == [rows.len()]);
    let keeps_rows = AxisMap::are_along(rows);
    let takes_one = site.shape == x.shape_with_rows_of(1) || site.shape == x.shape()[..rows.len()];
    (is_scan && keeps_rows && takes_one && x.dtype() != DType::Bool && ordered.contains(&x.shape()[..])).then(
        || {
            let is_it = positions_in(x).eq(x.terms.number(last.offset));
            row_sums(is_it.select(x, x.like(-0.0))).reshape(&site.shape)
        },
    )
}

/// The `Positions` term whose own items the term `id` gathers, if it does.
fn picked_by(program: &Program, id: TermId) -> Option<TermId> {
    let term = &program.terms[id];
    let (&Primitive::Gather(axis), &[source, index]) = (&term.primitive, &term.operands[..]) else {
        return None;
    };
    let positions = &program.terms[index];
    let is_own = matches!(positions.primitive, Primitive::Positions(_)) && positions.operands[0] == source;
    (is_own && axis + 1 == term.shape.len()).then_some(index)
}

/// What the results need of each `Positions` term, if anything.
fn uses(program: &Program) -> BTreeMap<TermId, Uses> {
    let (mut uses, mut needed) = (BTreeMap::<_, Uses>::new(), ti_vec![false; program.terms.len()]);
    program.results.clone().terms_mut().for_each(|id| needed[*id] = true);
    for (id, term) in program.terms.iter_enumerated().rev() {
        if needed[id]
            && let Some(positions) = picked_by(program, id)
        {
            uses.entry(positions).or_default().values = true;
            continue;
        }
        if needed[id] && matches!(term.primitive, Primitive::Positions(_)) {
            uses.entry(id).or_default().positions = true;
        }
        if needed[id] || uses.contains_key(&id) {
            term.operands.iter().for_each(|&operand| needed[operand] = true);
        }
    }
    uses
}

/// The position of each item of `x` in its row, in an unsigned dtype with a bit to spare.
fn positions_in(x: Expr<'_>) -> Expr<'_> {
    let (signed, unsigned) = match i32::try_from(x.row_len()) {
        Ok(_) => (DType::I32, DType::U32),
        Err(_) => (DType::I64, DType::U64),
    };
    x.row_positions(signed).cast(unsigned)
}

fn row_sums(x: Expr<'_>) -> Expr<'_> {
    monoids::sum(x).fold(&[x], &[x.rank() - 1])[0]
}

fn running_sums(x: Expr<'_>, exclusive: bool) -> Expr<'_> {
    monoids::sum(x).scan(&[x], &[x.rank() - 1], exclusive, false)[0]
}

/// Rows of `len` items: those of `x` where `mask` holds, each at its `place` in the row. No place is left empty.
fn placed<'t>(x: Expr<'t>, place: Expr<'t>, mask: Expr<'t>, len: usize) -> Expr<'t> {
    let place = if len < x.row_len() { place.min(x.terms.number(len - 1)) } else { place };
    x.scatter_in_rows(Scatter::Store, len, &[[place.cast(DType::I64), x, mask]])
}
