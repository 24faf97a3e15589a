//! Errors in the data, as data.
//!
//! A term that may be wrong (a zero divisor, an index out of range) has a shadow term that holds a
//! fault code for each element. Shadows flow as the values do, and only those of outputs are
//! raised. So a branch that `if` does not take raises nothing, fused or not.

use super::{
    AxisMap, Combiner, Expr, Order, Primitive, Term, TermId, Terms, broadcast_shapes, element_count,
};
use crate::target::TINY_FOLD;
use crate::{DType, Error};

/// How many terms are searched for the repeats in a fault code.
const MOST_SOURCES: usize = 64;

/// How many fault codes a value needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Faultiness {
    #[default]
    None,
    /// One, since all its elements are errors if any is.
    Whole,
    Each,
}

impl<'t> Expr<'t> {
    pub fn fault(self) -> Option<Expr<'t>> {
        self.terms.terms.borrow()[self.id.index()].fault.map(|id| self.terms.expr(id))
    }

    /// This value, which is an `error` wherever `bad` holds.
    pub fn guard(self, bad: Expr<'t>, error: Error) -> Expr<'t> {
        if bad.is_never() {
            return self;
        }
        if let (Some(value), Some(bad)) = (self.host(), bad.host()) {
            return self.terms.guard_scalar(value, bad);
        }
        let mut faults = self.terms.faults.borrow_mut();
        let error = error.at(self.terms.origin.get());
        let is_same =
            |own: &Error| own.unlocated() == error.unlocated() && own.to_string() == error.to_string();
        let number = faults.iter().position(is_same).unwrap_or_else(|| {
            faults.push(error);
            faults.len() - 1
        });
        let code = self.terms.literal(number + 1).cast(DType::U32);
        drop(faults);
        self.with_fault(bad.strong().select(code, 0))
    }

    /// This value in the shape of `other`, and an error wherever that is.
    pub fn failing_with(self, other: Expr<'t>) -> Expr<'t> {
        other.fault().map_or(self, |code| self.broadcast(&other.shape()).with_fault(code))
    }

    /// This value, all of which is an error if any element of `other` is.
    pub fn failing_with_any(self, other: Expr<'t>) -> Expr<'t> {
        other.fault().map_or(self, |codes| self.with_fault(codes.worst_code()))
    }

    /// Which of its elements may be errors.
    pub fn faultiness(self) -> Faultiness {
        match self.fault() {
            None => Faultiness::None,
            Some(codes) if codes.is_uniform() => Faultiness::Whole,
            Some(_) => Faultiness::Each,
        }
    }

    /// The greatest of these fault codes, with no axes.
    fn worst_code(self) -> Expr<'t> {
        let combiner = Combiner::of_one("fault", self.like(0), Order::Exact, Expr::max);
        match self.len() {
            1.. if self.is_uniform() => self.first_element(),
            _ => combiner.fold(&[self], &(0..self.rank()).collect::<Vec<_>>())[0].reshape(&[]),
        }
    }

    /// Whether it is plain that all its elements are equal.
    fn is_uniform(self) -> bool {
        self.is_repeated(&Vec::from_iter(0..self.rank()), &mut { MOST_SOURCES })
    }

    pub(super) fn first_element(self) -> Expr<'t> {
        self.view(vec![AxisMap::at(0); self.rank()], &[])
    }

    /// What this value is a broadcast of, with as many axes. Codes are combined before they are broadcast, so the
    /// fault of one index stays one code however large the arrays that it spoils.
    fn unbroadcast(self) -> Expr<'t> {
        let (primitive, mut shape) = (self.primitive(), self.shape());
        let source = match primitive {
            Primitive::View(_) | Primitive::Reshape if self.len() > 0 => self.operands()[0].unbroadcast(),
            _ => return self,
        };
        if source.len() == 1 {
            let source = if source.primitive() == Primitive::Reshape { source.operands()[0] } else { source };
            return source.reshape(&vec![1; shape.len()]);
        }
        let Primitive::View(mut maps) = primitive else { return self };
        for (map, _) in maps.iter_mut().zip(source.shape()).filter(|(_, extent)| *extent == 1) {
            *map = AxisMap::at(0);
        }
        let moves =
            |axis: usize| maps.iter().flat_map(|map| &map.steps).any(|step| step.0 == axis && step.1 != 0);
        (0..shape.len()).filter(|&axis| !moves(axis)).for_each(|axis| shape[axis] = 1);
        let is_same = |(axis, map): (usize, &AxisMap)| shape[axis] == 1 || *map == AxisMap::along(axis);
        if source.shape() == shape && maps.iter().enumerate().all(is_same) {
            return source;
        }
        if shape == self.shape() && source.id == self.operands()[0].id {
            self
        } else {
            source.view(maps, &shape)
        }
    }

    /// This value with extent 1 wherever its views only repeat it, but for axis `kept`. The faults of an index are
    /// then folded once, and not for each column that it gathers.
    fn unrepeated(self, kept: usize) -> Expr<'t> {
        let is_repeated = |axis: &usize| self.is_repeated(&[*axis], &mut { MOST_SOURCES });
        (0..self.rank())
            .filter(|&axis| axis != kept)
            .filter(is_repeated)
            .fold(self, |x, axis| x.slice(axis, 0, 1))
    }

    /// Whether it is plain, from up to `budget` of the terms that it comes from, that it does not change along `axes`.
    fn is_repeated(self, axes: &[usize], budget: &mut usize) -> bool {
        let (shape, operands) = (self.shape(), self.operands());
        let axes: Vec<usize> =
            axes.iter().copied().filter(|&axis| shape.get(axis).is_some_and(|&extent| extent > 1)).collect();
        if axes.is_empty() || *budget == 0 {
            return axes.is_empty();
        }
        *budget -= 1;
        match self.primitive() {
            Primitive::View(maps) => {
                let moves = |own: &usize| {
                    maps[*own].steps.iter().any(|(from, step)| *step != 0 && axes.contains(from))
                };
                operands[0].is_repeated(&Vec::from_iter((0..maps.len()).filter(moves)), budget)
            }
            Primitive::Reshape => {
                let source = operands[0].shape();
                let reach = |shape: &[usize], axis: usize| {
                    (element_count(&shape[axis + 1..]), element_count(&shape[axis..]))
                };
                // A move along an axis changes no faster or slower axis of the source, if their bounds nest.
                let moves = |own: &usize| {
                    let (low, high) = reach(&source, *own);
                    let meets =
                        |(from, to): (usize, usize)| !from.is_multiple_of(high) && !low.is_multiple_of(to);
                    axes.iter().any(|&axis| meets(reach(&shape, axis)))
                };
                operands[0].is_repeated(&Vec::from_iter((0..source.len()).filter(moves)), budget)
            }
            Primitive::Prefix(axis) if axes.contains(&axis) => false,
            Primitive::Map(_) | Primitive::Select | Primitive::Prefix(_) => {
                operands.iter().all(|operand| operand.is_repeated(&axes, budget))
            }
            _ => false,
        }
    }

    /// This value, with the fault codes `code` besides its own.
    pub(super) fn with_fault(self, code: Expr<'t>) -> Expr<'t> {
        let value = self.strong();
        self.terms.push(
            Primitive::Guard,
            &[value, code.broadcast(&value.shape())],
            value.dtype(),
            &value.shape(),
        )
    }
}

impl Terms {
    pub(super) fn fault_of<'t>(&'t self, term: &Term, operands: &[Expr<'t>]) -> Option<TermId> {
        let clean =
            term.primitive != Primitive::Guard && operands.iter().all(|operand| operand.fault().is_none());
        if clean || self.shadowing.replace(true) {
            return None;
        }
        let fault = self.shadow(term, operands).map(|fault| fault.broadcast(&term.shape).id);
        self.shadowing.set(false);
        fault
    }

    fn shadow<'t>(&'t self, term: &Term, operands: &[Expr<'t>]) -> Option<Expr<'t>> {
        let worst = |faults: &[Option<Expr<'t>>]| {
            let shapes = faults.iter().flatten().map(|fault| fault.shape());
            let shape =
                shapes.reduce(|a, b| broadcast_shapes(&a, &b).expect("faults have their values' shapes"))?;
            let codes = faults.iter().flatten().map(|fault| fault.unbroadcast());
            Some(codes.reduce(|a, b| if a.id == b.id { a } else { a.max(b) })?.broadcast(&shape))
        };
        let faults: Vec<_> = operands.iter().map(|operand| operand.fault()).collect();
        let none = self.literal(0).cast(DType::U32);
        let combiner = || Combiner::of_one("fault", none, Order::Exact, Expr::max);
        let repeat =
            |operands: &[Expr<'t>]| self.push(term.primitive.clone(), operands, DType::U32, &term.shape);
        let single = |fault: Option<Expr<'t>>| {
            Some(fault?.unbroadcast()).filter(|only| only.len() == 1).map(|only| only.reshape(&[]))
        };
        match &term.primitive {
            // Moving or accumulating one code for all elements leaves it as it is.
            Primitive::Gather(_) if let Some(only) = single(faults[0]) => worst(&[Some(only), faults[1]]),
            Primitive::Scan { restarts: false, exclusive: false, .. }
                if let Some(only) = single(worst(&faults)) =>
            {
                Some(only)
            }
            Primitive::Choice(_) | Primitive::Repeat { .. } => None,
            Primitive::Guard if operands.len() == 1 => None,
            Primitive::Guard => worst(&[faults[0], faults[1], Some(operands[1])]),
            Primitive::Select => {
                let [yes, no] = [1, 2].map(|side| faults[side].map_or(none, Expr::unbroadcast));
                let choose =
                    |_| if yes.id == no.id { yes } else { operands[0].unbroadcast().select(yes, no) };
                let taken = faults[1].or(faults[2]).map(choose);
                worst(&[faults[0], taken])
            }
            Primitive::View(_) | Primitive::Reshape => Some(repeat(&[faults[0]?])),
            Primitive::Join(_) => {
                let codes = |(piece, fault): (&Expr<'t>, &Option<Expr<'t>>)| {
                    fault.unwrap_or(none).broadcast(&piece.shape())
                };
                Some(repeat(&operands.iter().zip(&faults).map(codes).collect::<Vec<_>>()))
            }
            Primitive::Gather(_) => {
                worst(&[faults[0].map(|source| repeat(&[source, operands[1]])), faults[1]])
            }
            Primitive::Rows { axes, .. } => {
                Some(combiner().fold(&[worst(&faults)?.broadcast(&term.shape)], axes)[0])
            }
            Primitive::Fold { axes, .. } => {
                let (codes, fewest) = worst(&faults).map(|codes| (codes, codes.unbroadcast()))?;
                // A longer fold of codes keeps the shape of its values, and so shares their stage.
                Some(match axes.iter().map(|&axis| fewest.shape()[axis]).product() {
                    1 => fewest,
                    2..=TINY_FOLD => combiner().fold(&[fewest], axes)[0],
                    _ => combiner().fold(&[codes], axes)[0],
                })
            }
            Primitive::Product(..) => {
                let along = |mut fault: Expr<'t>, axis: usize| {
                    if let Some(&length) = operands.get(2) {
                        let mut shape = length.shape();
                        shape[axis] = fault.shape()[axis];
                        fault = self
                            .push(Primitive::Prefix(axis), &[length], DType::Bool, &shape)
                            .select(fault, none);
                    }
                    combiner().fold(&[fault.unrepeated(usize::MAX)], &[axis])[0]
                };
                let inner = [term.shape.len() - 1, term.shape.len() - 2];
                let [left, right] = [0, 1].map(|side| faults[side].map(|fault| along(fault, inner[side])));
                worst(&[left, right, faults.get(2).copied().flatten()])
            }
            Primitive::Across { row_axes, group, any_rows, .. } => {
                Some(combiner().across(&[worst(&faults)?], *row_axes, *group, *any_rows)[0])
            }
            // Bad offsets spoil every segment alike, so only the data's faults need a scan.
            Primitive::Scan { axes, restarts: true, exclusive, reverse, .. } => {
                let scan =
                    |fault| combiner().scan_segments(operands[0], &[fault], axes[0], *exclusive, *reverse)[0];
                worst(&[faults[0], worst(&faults[1..]).map(scan)])
            }
            &Primitive::Segments { axis, lengths, .. } => {
                let (count, rank) = (term.state_operands().len(), term.shape.len());
                // The parts of a state mostly have the same fault codes.
                let of_state = |faults: &[Option<Expr<'t>>]| {
                    let mut faults = faults.to_vec();
                    faults.dedup_by_key(|fault| fault.map(|fault| fault.id));
                    worst(&faults).map(|fault| fault.unrepeated(axis))
                };
                let (items, before) = (of_state(&faults[..count]), of_state(&faults[count..2 * count]));
                let fold = |items: Expr<'t>| {
                    let (before, mut shape) = (before.unwrap_or(none), items.shape());
                    for (own, extent) in before.shape().into_iter().enumerate().filter(|own| own.0 != axis) {
                        shape[own] = shape[own].max(extent);
                    }
                    let (monoid, bounds) =
                        (self.monoid(combiner().monoid()), [operands[2 * count], operands[2 * count + 1]]);
                    Expr::segments(monoid, [&[items.broadcast(&shape)], &[before]], axis, bounds, lengths)[0]
                };
                let of_bounds = worst(&faults[2 * count..]).map(|fault| fault.spread_along(axis, rank));
                worst(&[items.map(fold).or(before), of_bounds])
            }
            Primitive::Scan { axes, exclusive, reverse, .. } => {
                Some(combiner().scan(&[worst(&faults)?], axes, *exclusive, *reverse)[0])
            }
            Primitive::Groups { .. } => faults
                .iter()
                .flatten()
                .map(|codes| codes.unrepeated(usize::MAX).worst_code())
                .reduce(Expr::max),
            Primitive::Update(_) => faults[0],
            Primitive::Scatter(_) => {
                let written = operands.chunks(3).zip(faults.chunks(3)).map(|(write, faults)| {
                    worst(&[worst(&faults[..2]).map(|fault| write[2].select(fault, none)), faults[2]])
                });
                Some(worst(&written.collect::<Vec<_>>())?.worst_code())
            }
            _ => worst(&faults),
        }
    }
}
