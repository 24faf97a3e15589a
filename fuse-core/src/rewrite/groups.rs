//! Gives a fold of groups a form whose bits do not depend on the order in which threads arrive.
//!
//! In general the keys are sorted, stably, and the groups become segments. A sum, a minimum or a maximum may instead
//! accumulate into a table by integer atomics, which commute. That needs no sort, but an atomic for each element.
//! A few groups need neither: each gets a fold of its own, in which the other groups' items count as nothing.
//! Nor does a sum of equal floats, as in the gradient of a mean of gathered values: it is a multiple of their count.
//! The CPU adds floats into a table too, in one thread and in their order.

use std::collections::BTreeSet;

use super::fixed_point::FixedPoint;
use super::rebuild::Site;
use super::segments;
use crate::action::MonoidId;
use crate::library::groups::{flat_positions, sorted};
use crate::library::monoids;
use crate::target::PlanOptions;
use crate::term::{Combiner, Expr, Primitive, Program, Scatter, element_count};
use crate::{DType, Op};

/// One sort serves all the columns of a slice, so from this many it is quicker than their atomics, unless the
/// elements are so few that the sort's further stages set the time.
const FEWEST_SORTED_COLUMNS: usize = 8;
const FEWEST_SORTED_ELEMENTS: usize = 1 << 19;
/// The table of a float sum may have so many 64-bit words for each element, which is about what a sort takes.
const TABLE_WORDS_PER_ELEMENT: usize = 4;
/// Where there is no batch to multiply it, a table of up to this many words is allowed however few the elements are.
const SMALL_TABLE_WORDS: usize = 1 << 18;
/// Up to so many terms, a sum in their order stays within the documented bound: in `f64` for `f32`s, and compensated for `f64`s.
const MOST_TERMS_IN_ORDER: usize = 1 << 30;

/// A fold for each group takes a few instructions for each element and group. Up to this many groups, that is quicker
/// than fixed point or a sort, though not than one integer atomic.
const MOST_GROUPS_APART: usize = 8;
/// The states of all such folds of a program must fit in a thread's registers, for each of its columns.
const MOST_BYTES_APART: usize = 320;
const THREAD_COLUMNS: usize = 4;

/// Whether a fold whose totals have this `shape` has few groups, and too few columns to repay a sort.
fn has_few_groups(shape: &[usize], axis: usize) -> bool {
    (1..=MOST_GROUPS_APART).contains(&shape[axis])
        && element_count(&shape[axis + 1..]) < FEWEST_SORTED_COLUMNS
}

/// Whether the program's folds of few groups should take each group apart. They decide together, to share one pass.
pub(super) fn fit_apart(program: &Program, options: PlanOptions) -> bool {
    let (mut bytes, mut gains) = (0, false);
    for term in &program.terms {
        if let Primitive::Groups { monoid, axis, .. } = term.primitive
            && has_few_groups(&term.shape, axis)
        {
            let (monoid, columns) = (&program.monoids[monoid], element_count(&term.shape[axis + 1..]));
            let state: usize = term.state_operands().iter().map(|&x| program.terms[x].dtype.size()).sum();
            bytes += state * term.shape[axis] * columns.min(THREAD_COLUMNS);
            gains |= !monoid.exact || monoid.only_op().is_none();
        }
    }
    options.many_threads && options.fuse && gains && bytes <= MOST_BYTES_APART
}

/// The rule for each part of such a fold. All its parts share the terms that the first one builds.
pub(super) fn expand<'t>(site: &Site<'t>, options: PlanOptions, fit_apart: bool) -> Option<Expr<'t>> {
    let (Primitive::Part(part), &[whole]) = (&site.primitive, &site.operands[..]) else { return None };
    let Primitive::Groups { monoid, axis, has_outsiders } = whole.primitive() else { return None };
    let (is_repeated, count) = (is_repeated(whole.operands()[0], axis), site.shape[axis]);
    // Any fault spoils all groups, so the forms need not track them.
    let mut parts: Vec<_> = whole.operands().into_iter().map(Expr::unguarded).collect();
    let key = parts.pop().expect("the key comes last");
    let fold = Fold { key, axis, shape: parts[0].shape(), count: count + usize::from(has_outsiders) };
    let total = whole.terms.blaming(key.origin(), || {
        if fit_apart && has_few_groups(&site.shape, axis) && fold.shape[axis] > 1 {
            return Fold { count, ..fold }.apart(monoid, &parts, *part);
        }
        let op = whole.terms.monoid_at(monoid).only_op();
        let table = match op {
            Some(Op::Add) if is_repeated && parts[0].dtype().is_float() => Some(fold.by_counting(parts[0])),
            _ => op.and_then(|op| fold.by_table(op, parts[0], options)),
        };
        table.map(|table| table.reshape(&fold.totals_shape()).slice(axis, 0, count)).unwrap_or_else(|| {
            let ([keys, order], bounds) = sorted(key, fold.count);
            let items: Vec<_> = parts.iter().map(|part| part.take(axis, order)).collect();
            let runs = segments::Fold::new(whole.terms, monoid, axis, Some(keys));
            // With no total for the outsiders, the loops can run in the stage that uses the others.
            let bounds = bounds.map(|bound| bound.slice(0, 0, count));
            runs.totals([&items, &runs.combiner.identity], bounds, options)[*part]
        })
    });
    Some(total.reshape(&site.shape).failing_with(whole))
}

/// Whether all of the slices of `axis` are the same, by the way that `x` is made.
fn is_repeated(x: Expr<'_>, axis: usize) -> bool {
    // Each term is visited once, so that shared ones cannot take exponential time.
    let (mut pending, mut seen) = (vec![(x, Some(axis))], BTreeSet::new());
    let is_batch = axis > 0;
    while let Some((x, axis)) = pending.pop() {
        if x.len() == 1 || !seen.insert((x.id, axis)) {
            continue;
        }
        let values = || Vec::from_iter(x.term().value_operands().iter().map(|&id| x.terms.expr(id)));
        match x.primitive() {
            Primitive::View(maps)
                if maps
                    .iter()
                    .flat_map(|map| &map.steps)
                    .all(|&(from, step)| step == 0 || axis.is_some_and(|axis| from != axis)) => {}
            Primitive::Map(_) | Primitive::Select | Primitive::Cast | Primitive::Guard => {
                pending.extend(values().into_iter().map(|operand| (operand, axis)))
            }
            // With the axes changed, the whole operand must be one value. A batch of one must not pass for that.
            Primitive::View(_) | Primitive::Reshape if !is_batch => pending.push((values()[0], None)),
            _ => return false,
        }
    }
    true
}

struct Fold<'t> {
    key: Expr<'t>,
    axis: usize,
    /// The shape of the items, and the number of groups.
    shape: Vec<usize>,
    count: usize,
}

impl<'t> Fold<'t> {
    fn totals_shape(&self) -> Vec<usize> {
        let mut shape = self.shape.clone();
        shape[self.axis] = self.count;
        shape
    }

    /// The sums of `x`, whose slices are all the same.
    fn by_counting(&self, x: Expr<'t>) -> Expr<'t> {
        let (terms, always) = (x.terms, x.terms.literal(true).strong());
        let write = [self.key, self.key.like(1), always];
        let counts = terms.scatter(Scatter::AddToZeros, self.count, &self.key.shape(), &[write]);
        let counts = counts.spread_along(self.axis, x.rank());
        let total = counts.cast(DType::F64) * x.slice(self.axis, 0, 1).cast(DType::F64);
        counts.eq(0).select(monoids::sum(x).identity[0], total.cast(x.dtype()))
    }

    /// One `part` of the totals, each from a fold of its own.
    fn apart(&self, monoid: MonoidId, parts: &[Expr<'t>], part: usize) -> Expr<'t> {
        let (terms, mut shape) = (self.key.terms, self.shape.clone());
        shape[self.axis] = 1;
        let key = self.key.cast(DType::I32).spread(&[self.axis], &self.shape);
        let identity = Combiner::of(terms, monoid).identity;
        let total = |group: usize| {
            let is_member = key.eq(group as i64);
            let items: Vec<_> =
                parts.iter().zip(&identity).map(|(&x, &none)| is_member.select(x, none)).collect();
            terms.push(Primitive::Fold { monoid, axes: vec![self.axis] }, &items, DType::Bool, &shape).parts()
                [part]
        };
        Expr::join(&(0..self.count).map(total).collect::<Vec<_>>(), self.axis)
    }

    /// The totals in row-major order, if a table suits them. A float sum's form ignores the leading axes, so that a
    /// row has the same bits in any batch.
    fn by_table(&self, op: Op, x: Expr<'t>, options: PlanOptions) -> Option<Expr<'t>> {
        let (terms, len, columns) = (x.terms, self.key.len(), element_count(&self.shape[self.axis + 1..]));
        if columns >= FEWEST_SORTED_COLUMNS && len * columns >= FEWEST_SORTED_ELEMENTS {
            return None;
        }
        let bins = x.len() / len * self.count;
        let accumulate = |how, value: Expr<'t>| {
            terms.scatter(how, bins, &self.shape, &[[self.bins(), value, terms.literal(true).strong()]])
        };
        let fits = |words_each: usize| {
            let words = words_each * self.count * columns;
            self.axis == 0 && words <= SMALL_TABLE_WORDS || words <= TABLE_WORDS_PER_ELEMENT * len * columns
        };
        match op {
            Op::Add if x.dtype().is_float() && !options.many_threads && len <= MOST_TERMS_IN_ORDER => {
                match x.dtype() {
                    DType::F64 => fits(2).then(|| compensated_sums(self.bins(), x, bins)),
                    _ => Some(accumulate(Scatter::AddToZeros, x.cast(DType::F64)).cast(x.dtype())),
                }
            }
            Op::Add if x.dtype().is_float() => {
                let is_widened = x.primitive() == Primitive::Cast && x.operands()[0].dtype() == DType::F32;
                let narrow = if is_widened { x.operands()[0] } else { x };
                let format = FixedPoint::new(narrow.dtype(), len);
                fits(format.words()).then(|| format.sums(self.bins(), narrow, bins).cast(x.dtype()))
            }
            Op::Add => Some(accumulate(Scatter::AddToZeros, wide_integer(x)).cast(x.dtype())),
            _ => {
                let oriented = |x: Expr<'t>| match op {
                    Op::Maximum => x,
                    _ if x.dtype().is_float() => -x,
                    _ => !x,
                };
                Some(oriented(from_rank(accumulate(Scatter::MaximumOfZeros, rank(oriented(x))), x.dtype())))
            }
        }
    }

    /// For each element, the row-major position of its total.
    fn bins(&self) -> Expr<'t> {
        flat_positions(self.key, || self.key.terms.number(self.count), self.axis, &self.shape)
    }
}

/// For each of `bins` bins, the sum of the elements of `x` whose `bin` it is.
fn compensated_sums<'t>(bin: Expr<'t>, x: Expr<'t>, bins: usize) -> Expr<'t> {
    let write = [bin + bin, x, x.terms.literal(true).strong()];
    let table =
        x.terms.scatter(Scatter::CompensatedAddToZeros, 2 * bins, &x.shape(), &[write]).reshape(&[bins, 2]);
    let [sum, error] = [0, 1].map(|word| table.slice(1, word, 1).flatten());
    // The error of an infinite sum is NaN.
    error.is_nan().select(sum, sum + error)
}

/// `x` as `i64`. A constant stays one, since a back end counts faster than it adds.
fn wide_integer(x: Expr<'_>) -> Expr<'_> {
    if matches!(x.primitive(), Primitive::View(_)) && x.operands()[0].len() == 1 {
        return x.operands()[0].reshape(&[]).cast(DType::I64);
    }
    x.cast(DType::I64)
}

fn unsigned(dtype: DType) -> DType {
    if dtype.size() == 8 { DType::U64 } else { DType::U32 }
}

/// The top bit of an unsigned integer like `bits`.
fn top_bit(bits: Expr<'_>) -> Expr<'_> {
    bits.like(1u64 << (8 * bits.dtype().size() - 1))
}

/// An unsigned integer that is ordered as `maximum` orders `x`: with -0 below +0, and NaN above all.
fn rank(x: Expr<'_>) -> Expr<'_> {
    let dtype = unsigned(x.dtype());
    if let Some((least, _)) = x.dtype().integer_range() {
        return x.cast(dtype) - x.terms.literal(least).cast(dtype);
    }
    let bits = x.bits(dtype);
    x.is_nan().select(!bits.like(0), bits.ge(top_bit(bits)).select(!bits, bits | top_bit(bits)))
}

/// The value of `dtype` with this [`rank`]. That of 0, which an empty group has, is the least.
fn from_rank(rank: Expr<'_>, dtype: DType) -> Expr<'_> {
    if let Some((least, _)) = dtype.integer_range() {
        return (rank + rank.terms.literal(least).cast(rank.dtype())).cast(dtype);
    }
    let value = rank.ge(top_bit(rank)).select(rank ^ top_bit(rank), !rank).bits(dtype);
    rank.eq(0).select(f64::NEG_INFINITY, value)
}
