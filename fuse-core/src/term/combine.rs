//! Monoids, and the folds and scans that use them.

use std::collections::{BTreeMap, BTreeSet};

use typed_index_collections::TiVec;

use super::{Expr, Lengths, Primitive, TermId, Terms, element_count};
use crate::action::{Action, Monoid, MonoidId, StepId};
use crate::target::LONGEST_TREE_ROW;
use crate::{DType, Op};

/// How freely a back end may order a monoid's combinations. It may always regroup them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// Left before right.
    Kept,
    /// Any fixed order.
    Free,
    /// Any order at all gives the same bits.
    Exact,
}

/// A monoid as terms over [`Primitive::State`].
#[derive(Clone)]
pub(crate) struct Combiner<'t> {
    pub name: &'static str,
    pub order: Order,
    pub identity: Vec<Expr<'t>>,
    pub combined: Vec<Expr<'t>>,
    /// The same as `combined` where the left state's items come first, but perhaps cheaper.
    pub in_order: Vec<Expr<'t>>,
    /// See [`Monoid::ranking`].
    pub ranking: Option<Op>,
    /// See [`Monoid::stands_alone`].
    pub stands_alone: bool,
    /// See [`Monoid::item_instructions`].
    pub item_instructions: Option<usize>,
}

impl<'t> Expr<'t> {
    /// Each part of the state of a fold, a scan or an `Across`.
    pub fn parts(self) -> Vec<Expr<'t>> {
        let shape = self.shape();
        let part =
            |(part, x): (usize, Expr<'t>)| self.terms.push(Primitive::Part(part), &[self], x.dtype(), &shape);
        let count = self.term().state_operands().len();
        self.operands().into_iter().take(count).enumerate().map(part).collect()
    }

    /// The parts of a [`Primitive::Segments`]. `before` is broadcast.
    pub fn segments(
        monoid: MonoidId,
        [parts, before]: [&[Expr<'t>]; 2],
        axis: usize,
        bounds: [Expr<'t>; 2],
        lengths: Lengths,
    ) -> Vec<Expr<'t>> {
        let mut shape = parts[0].shape();
        shape[axis] = bounds[0].len();
        let before: Vec<_> = before.iter().map(|part| part.broadcast(&shape)).collect();
        let operands = [parts, &before, &bounds].concat();
        parts[0]
            .terms
            .push(Primitive::Segments { monoid, axis, lengths }, &operands, DType::Bool, &shape)
            .parts()
    }
}

impl Terms {
    pub fn monoid(&self, monoid: Monoid) -> MonoidId {
        self.monoids.borrow_mut().insert_full(monoid).0.into()
    }

    pub fn monoid_at(&self, id: MonoidId) -> Monoid {
        self.monoids.borrow()[id.index()].clone()
    }

    pub fn state(&self, right: bool, part: usize, dtype: DType) -> Expr<'_> {
        self.push(Primitive::State { right, part }, &[], dtype, &[])
    }
}

impl<'t> Combiner<'t> {
    pub fn new(
        name: &'static str,
        identity: &[Expr<'t>],
        order: Order,
        combine: impl Fn(&[Expr<'t>], &[Expr<'t>]) -> Vec<Expr<'t>>,
    ) -> Combiner<'t> {
        let state = |right| {
            identity
                .iter()
                .enumerate()
                .map(|(part, x)| x.terms.state(right, part, x.dtype()))
                .collect::<Vec<_>>()
        };
        let combined = combine(&state(false), &state(true));
        Combiner {
            name,
            order,
            identity: identity.to_vec(),
            in_order: combined.clone(),
            combined,
            ranking: None,
            stands_alone: false,
            item_instructions: None,
        }
    }

    /// A monoid as terms again, for states that come in order.
    pub fn of(terms: &'t Terms, monoid: MonoidId) -> Combiner<'t> {
        let monoid = terms.monoid_at(monoid);
        let mut steps: TiVec<StepId, Expr<'t>> = TiVec::new();
        for (action, dtype) in &monoid.steps {
            let primitive = match *action {
                Action::Constant(constant) => Primitive::Constant(constant),
                Action::Uniform(uniform) => Primitive::Uniform(uniform),
                Action::State { right, part } => Primitive::State { right, part },
                Action::Map(op, _) => Primitive::Map(op),
                Action::Select(_) => Primitive::Select,
                Action::Cast(_) => Primitive::Cast,
                Action::Bits(_) => Primitive::Bits,
                _ => unreachable!("a monoid's steps are elementwise"),
            };
            let operands: Vec<_> = action.operands().into_iter().map(|operand| steps[operand]).collect();
            steps.push(terms.push(primitive, &operands, *dtype, &[]));
        }
        let named = |ids: &[StepId]| ids.iter().map(|&id| steps[id]).collect::<Vec<_>>();
        Combiner::new(monoid.name, &named(&monoid.identity), Order::Kept, |_, _| named(&monoid.in_order))
    }

    pub fn of_one(
        name: &'static str,
        identity: Expr<'t>,
        order: Order,
        combine: fn(Expr<'t>, Expr<'t>) -> Expr<'t>,
    ) -> Combiner<'t> {
        Combiner::new(name, &[identity], order, |a, b| vec![combine(a[0], b[0])])
    }

    /// Whether `values` are made of states and scalars alone, by elementwise steps.
    pub fn can_compute(values: &[Expr<'t>]) -> bool {
        use Primitive::*;
        let simple = |x: Expr<'_>| {
            matches!(
                x.primitive(),
                Constant(_) | Uniform(_) | State { .. } | Map(_) | Select | Cast | Bits | Guard
            )
        };
        reachable(values).into_iter().all(|id| simple(values[0].terms.expr(id)))
    }

    /// The uniforms that its steps use.
    pub fn uniforms(&self) -> Vec<Expr<'t>> {
        let steps = reachable(&self.in_order).into_iter().map(|id| self.identity[0].terms.expr(id));
        steps.filter(|step| matches!(step.primitive(), Primitive::Uniform(_))).collect()
    }

    /// The states `left` and `right`, whose parts have one shape, combined in order.
    pub fn apply(&self, left: &[Expr<'t>], right: &[Expr<'t>]) -> Vec<Expr<'t>> {
        let terms = self.identity[0].terms;
        let mut copies: BTreeMap<TermId, Expr<'t>> = BTreeMap::new();
        for id in reachable(&self.in_order) {
            let term = terms.expr(id).term().clone();
            let operands: Vec<_> = term.operands.iter().map(|operand| copies[operand]).collect();
            let copy = match term.primitive {
                Primitive::State { right: true, part } => right[part],
                Primitive::State { part, .. } => left[part],
                primitive => {
                    let shape = operands.iter().map(|operand| operand.shape()).max_by_key(Vec::len);
                    terms.push(primitive, &operands, term.dtype, &shape.unwrap_or_default())
                }
            };
            copies.insert(id, copy);
        }
        self.in_order.iter().map(|part| copies[&part.id]).collect()
    }

    /// Folds `parts`, which have one shape, along `axes`, which ascend. They keep extent 1.
    pub fn fold(&self, parts: &[Expr<'t>], axes: &[usize]) -> Vec<Expr<'t>> {
        let mut shape = parts[0].shape();
        let len =
            axes.iter().fold(1usize, |len, &axis| len.saturating_mul(std::mem::replace(&mut shape[axis], 1)));
        match len {
            0 => self.identities(&shape),
            1 => lone_state(parts),
            _ => self.tracking_faults(parts, |combiner, parts| {
                combiner.parts(|monoid| Primitive::Fold { monoid, axes: axes.to_vec() }, parts, &shape)
            }),
        }
    }

    /// The same for `parts` of one axis, where the program names no axis and so has no batch.
    pub fn fold_whole(&self, parts: &[Expr<'t>]) -> Vec<Expr<'t>> {
        let item_instructions = (self.order == Order::Free).then(|| item_instructions(parts));
        Combiner { item_instructions, ..self.clone() }.fold(parts, &[0])
    }

    /// Scans `parts` through the row-major order of `axes`.
    pub fn scan(&self, parts: &[Expr<'t>], axes: &[usize], exclusive: bool, reverse: bool) -> Vec<Expr<'t>> {
        let shape = parts[0].shape();
        if axes.iter().all(|&axis| shape[axis] == 1) || parts[0].len() == 0 {
            return if exclusive { self.identities(&shape) } else { lone_state(parts) };
        }
        self.tracking_faults(parts, |combiner, parts| {
            combiner.parts(
                |monoid| Primitive::Scan { monoid, axes: axes.to_vec(), exclusive, reverse, restarts: false },
                parts,
                &shape,
            )
        })
    }

    /// Folds the stretches of `axis` between each start and end in `bounds`.
    pub fn fold_segments(&self, parts: &[Expr<'t>], axis: usize, bounds: [Expr<'t>; 2]) -> Vec<Expr<'t>> {
        let mut shape = parts[0].shape();
        let len = std::mem::replace(&mut shape[axis], bounds[0].len());
        if parts[0].len() == 0 || bounds[0].len() == 0 {
            return self.identities(&shape);
        }
        let lengths = Lengths { longest: len, usual: len.div_ceil(bounds[0].len()) };
        self.tracking_faults(parts, |combiner, parts| {
            Expr::segments(
                parts[0].terms.monoid(combiner.monoid()),
                [parts, &combiner.identity],
                axis,
                bounds,
                lengths,
            )
        })
    }

    /// [`Combiner::fold_segments`], as the ends of a scan that restarts at each.
    pub fn fold_segments_by_scan(
        &self,
        parts: &[Expr<'t>],
        axis: usize,
        [starts, ends]: [Expr<'t>; 2],
    ) -> Vec<Expr<'t>> {
        let (shape, has_items) = (parts[0].shape(), starts.lt(ends));
        let restarts = starts.marks(has_items, shape[axis]).spread(&[axis], &shape);
        let running = self.scan_segments(restarts, parts, axis, false, false);
        let total = |(part, &identity): (Expr<'t>, &Expr<'t>)| {
            has_items.spread_along(axis, shape.len()).select(part.take(axis, (ends - 1).max(0)), identity)
        };
        running.into_iter().zip(&self.identity).map(total).collect()
    }

    /// Folds the slices of `axis` that share a `key`, which is an `i64` below `count` for each. A group's items keep their order.
    pub fn fold_groups(&self, parts: &[Expr<'t>], axis: usize, key: Expr<'t>, count: usize) -> Vec<Expr<'t>> {
        self.fold_by_key(parts, axis, key, count, false)
    }

    /// The same, where `has_outsiders` lets a key be `count` too, which leaves its slice out.
    pub fn fold_by_key(
        &self,
        parts: &[Expr<'t>],
        axis: usize,
        key: Expr<'t>,
        count: usize,
        has_outsiders: bool,
    ) -> Vec<Expr<'t>> {
        let mut shape = parts[0].shape();
        shape[axis] = count;
        if parts[0].len() == 0 {
            return self.identities(&shape);
        }
        self.tracking_faults(parts, |combiner, parts| {
            combiner.parts(
                |monoid| Primitive::Groups { monoid, axis, has_outsiders },
                &[parts, &[key]].concat(),
                &shape,
            )
        })
    }

    /// Scans `parts` along `axis`, starting afresh wherever `restarts`, of the same shape, holds.
    pub fn scan_segments(
        &self,
        restarts: Expr<'t>,
        parts: &[Expr<'t>],
        axis: usize,
        exclusive: bool,
        reverse: bool,
    ) -> Vec<Expr<'t>> {
        let shape = restarts.shape();
        if shape[axis] == 1 || restarts.len() == 0 {
            return self.scan(parts, &[axis], exclusive, reverse);
        }
        let scan = |monoid| Primitive::Scan { monoid, axes: vec![axis], exclusive, reverse, restarts: true };
        let running = self.tracking_faults(parts, |combiner, parts| {
            combiner.segmented().parts(scan, &[&[restarts], parts].concat(), &shape).split_off(1)
        });
        // What comes before a segment's first item belongs to the segment before.
        let own = |(part, &identity)| if exclusive { restarts.select(identity, part) } else { part };
        running.into_iter().zip(&self.identity).map(own).collect()
    }

    /// This monoid, starting afresh at each state whose extra first part is true.
    fn segmented(&self) -> Combiner<'t> {
        let start = self.identity[0].terms.literal(false).strong();
        Combiner::new("segmented", &[&[start], &self.identity[..]].concat(), Order::Kept, |a, b| {
            let joined = self.apply(&a[1..], &b[1..]);
            std::iter::once(a[0] | b[0])
                .chain(b[1..].iter().zip(joined).map(|(&own, joined)| b[0].select(own, joined)))
                .collect()
        })
    }

    pub(super) fn across(
        &self,
        parts: &[Expr<'t>],
        row_axes: usize,
        group: usize,
        any_rows: bool,
    ) -> Vec<Expr<'t>> {
        let source = parts[0].shape();
        let shape = [element_count(&source[..row_axes]).div_ceil(group), element_count(&source[row_axes..])];
        self.parts(|monoid| Primitive::Across { monoid, row_axes, group, any_rows }, parts, &shape)
    }

    fn identities(&self, shape: &[usize]) -> Vec<Expr<'t>> {
        self.identity.iter().map(|part| part.broadcast(shape)).collect()
    }

    /// Where combining can itself go wrong, runs `run` with the fault code as one more part of the state.
    fn tracking_faults(
        &self,
        parts: &[Expr<'t>],
        run: impl Fn(&Combiner<'t>, &[Expr<'t>]) -> Vec<Expr<'t>>,
    ) -> Vec<Expr<'t>> {
        let Some(fault) = self.combined.iter().filter_map(|part| part.fault()).reduce(Expr::max) else {
            return run(self, parts);
        };
        let state = |right| fault.terms.state(right, parts.len(), DType::U32);
        let mut tracked = self.clone();
        tracked.identity.push(fault.like(0));
        tracked.combined.push(fault.max(state(false)).max(state(true)));
        (tracked.in_order, tracked.ranking) = (tracked.combined.clone(), None);
        let mut results = run(&tracked, &[parts, &[fault.like(0).broadcast(&parts[0].shape())]].concat());
        let code = results.pop().expect("the fault code is the last part");
        results.iter().map(|part| part.with_fault(code)).collect()
    }

    fn parts(
        &self,
        primitive: impl Fn(MonoidId) -> Primitive,
        operands: &[Expr<'t>],
        shape: &[usize],
    ) -> Vec<Expr<'t>> {
        let terms = operands[0].terms;
        terms.push(primitive(terms.monoid(self.monoid())), operands, DType::Bool, shape).parts()
    }

    /// Steps are numbered by a walk from the results, so that they do not depend on what else was built.
    pub fn monoid(&self) -> Monoid {
        let mut steps = TiVec::new();
        let mut ids = BTreeMap::new();
        let mut pending: Vec<_> = [&self.in_order[..], &self.combined, &self.identity].concat();
        while let Some(&x) = pending.last() {
            let operands: Vec<_> = x.term().value_operands().iter().map(|&id| x.terms.expr(id)).collect();
            if let Some(&missing) = operands.iter().find(|operand| !ids.contains_key(&operand.id)) {
                pending.push(missing);
                continue;
            }
            pending.pop();
            let operands: Vec<_> = operands.iter().map(|operand| ids[&operand.id]).collect();
            ids.entry(x.id).or_insert_with(|| match x.primitive().action(&operands) {
                Some(action) => steps.push_and_get_key((action, x.dtype())),
                None => operands[0],
            });
        }
        let numbered = |parts: &[Expr<'t>]| parts.iter().map(|part| ids[&part.id]).collect();
        Monoid {
            name: self.name,
            identity: numbered(&self.identity),
            combined: numbered(&self.combined),
            in_order: numbered(&self.in_order),
            steps,
            commutes: self.order != Order::Kept,
            exact: self.order == Order::Exact,
            ranking: self.ranking,
            stands_alone: self.stands_alone,
            item_instructions: self.item_instructions,
        }
    }
}

/// `values` and all that they are computed from, operands first.
pub(crate) fn reachable(values: &[Expr<'_>]) -> BTreeSet<TermId> {
    let (mut seen, mut pending) = (BTreeSet::new(), values.to_vec());
    while let Some(value) = pending.pop() {
        if seen.insert(value.id) {
            pending.extend(value.operands());
        }
    }
    seen
}

/// Roughly, the instructions for each item of `parts`, back to the inputs or to any fold that is too long to unroll.
fn item_instructions(parts: &[Expr<'_>]) -> usize {
    /// Enough to tell, and few enough for a long program to be checked in linear time.
    const MOST_TERMS: usize = 64;
    const LOAD_INSTRUCTIONS: usize = 8;
    let (len, mut seen, mut pending, mut total) = (parts[0].len().max(1), BTreeSet::new(), parts.to_vec(), 0);
    while let Some(x) = pending.pop().filter(|_| seen.len() < MOST_TERMS) {
        let copies = x.len() / len;
        if !(1..=LONGEST_TREE_ROW).contains(&copies) || !seen.insert(x.id) {
            continue;
        }
        total += copies
            * match x.primitive() {
                Primitive::Input(_) => LOAD_INSTRUCTIONS,
                Primitive::Map(op) => Action::Map(op, Vec::new()).instructions(),
                _ => 0,
            };
        pending.extend(x.operands());
    }
    total
}

/// A state that meets no other. As in any fold, a fault in one part spoils them all.
fn lone_state<'t>(parts: &[Expr<'t>]) -> Vec<Expr<'t>> {
    let others = |own: usize| parts.iter().enumerate().filter(move |&(other, _)| other != own);
    (0..parts.len())
        .map(|own| others(own).fold(parts[own], |part, (_, &other)| part.failing_with(other)))
        .collect()
}
