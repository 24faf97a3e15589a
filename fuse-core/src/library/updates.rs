//! `y[…] = v` and `y[…] += v`, as the array that they leave.
//!
//! Threads must not give an element two different values. So where indices may be equal, one of them alone writes.
//! For a plain assignment it is the last. For a compound one, it combines the element with the total of them all. The
//! CPU spares a plain assignment of short slices that search, by making its writes in order.

use super::duplicates::Duplicates;
use super::subscripts::{Positions, Selection};
use super::views::Subscript;
use super::{Argument, Call, Tensor, common_shape, masks, meet};
use crate::term::{
    AxisMap, Combiner, Expr, Order, Overlap, Primitive, Update, broadcast_shapes, element_count,
};
use crate::{DType, Error, ErrorKind, Function, Op, Result};

/// From one index for so many slices, a compound assignment goes through every slice, which spares it the search for equal indices.
const SLICES_PER_DENSE_INDEX: usize = 2;
/// Longer slices repay the search for equal indices, since it lets threads share their writes.
const LONGEST_SERIAL_SLICE: usize = 32;

/// Refuses a `target` that is no array.
pub(crate) fn check_target(target: Tensor<'_>) -> Result<()> {
    if target.x.is_weak() {
        return Err(Error::new(ErrorKind::Type, "only an array can be assigned in place")
            .at(target.node)
            .with_label("this is a scalar")
            .with_help("bind a new value with `let`"));
    }
    Ok(())
}

/// `value`, as `shape` elements of `dtype` hold it once it is stored there.
pub(crate) fn stored<'t>(value: Tensor<'t>, dtype: DType, shape: &[usize]) -> Result<Tensor<'t>> {
    check_fits(value.storable_in(dtype)?, shape)?;
    let stored = Tensor { x: value.x.convert(dtype), ..value }.cast(dtype);
    Ok(stored.with(stored.x.broadcast(shape)))
}

fn check_fits(value: Tensor<'_>, shape: &[usize]) -> Result<()> {
    if broadcast_shapes(shape, &value.x.shape()).as_deref() != Some(shape) {
        let message = format!("cannot assign {:?} to an array of shape {shape:?}", value.x.shape());
        return Err(value.shape_error(message));
    }
    Ok(())
}

/// `arguments` has the array, the value, and the operands of each subscript. `follows_indices` is told which values
/// are the same at every index, and says whether the assigned one then depends on the index alone.
pub(crate) fn update<'t>(
    subscripts: &[Subscript],
    op: Option<Op>,
    arguments: &[Argument<'t>],
    is_assigned: bool,
    follows_indices: impl FnOnce(&dyn Fn(Tensor<'t>) -> bool) -> bool,
) -> Result<Tensor<'t>> {
    let (target, value) = (arguments[0].tensor()?.unfiltered()?, arguments[1].tensor()?);
    check_target(target)?;
    let selection = fitted(Selection::new(target, subscripts, &arguments[2..], false)?, value)?;
    check_fits(value, &selection.shape)?;
    let write = Write { target, op, selection, is_assigned };
    common_shape(&[write.old(), value])?;
    let (selection, new) = (&write.selection, write.combined(value)?);
    if element_count(&selection.shape) == 0 {
        return Ok(target);
    }
    let is_constant = |x: Tensor<'t>| {
        let mut extents = x.x.shape().into_iter().rev().zip((0..selection.shape.len()).rev());
        extents.all(|(extent, axis)| extent == 1 || !selection.points.contains(&axis))
    };
    if are_distinct(selection, &target.x.shape()) {
        Ok(write.finish(new, None, Overlap::None))
    } else if op.is_none() && follows_indices(&is_constant) {
        Ok(write.finish(new, None, Overlap::Alike))
    } else if op.is_none() && is_quicker_in_order(selection, target) {
        Ok(write.finish(new, None, Overlap::LastWins))
    } else {
        write.merging(value, new)
    }
}

fn is_quicker_in_order(selection: &Selection<'_>, target: Tensor<'_>) -> bool {
    let indices = element_count(&selection.shape[selection.points.clone()]);
    target.x.terms.options.few_threads && element_count(&selection.shape) / indices <= LONGEST_SERIAL_SLICE
}

/// `selection`, where a range on the device is as long as the `value` that has an extent of its own for it.
fn fitted<'t>(mut selection: Selection<'t>, value: Tensor<'t>) -> Result<Selection<'t>> {
    let (rank, extents) = (selection.shape.len(), value.x.shape());
    let Some(mask) = selection.mask else { return value.unfiltered().map(|_| selection) };
    let axis = masks::masked_axis(mask, rank);
    let is_range = !selection.points.contains(&axis);
    if is_range && !selection.arrays.is_empty() {
        let message = "an assignment cannot have both an array of indices and a bound on the device";
        return Err(Error::new(ErrorKind::Shape, message)
            .with_help("write the range as indices: `start + arange(n)`"));
    }
    let len = (axis + extents.len()).checked_sub(rank).map_or(1, |own| extents[own]);
    if is_range && value.mask.is_none() && len != 1 && len <= selection.shape[axis] {
        let given = mask.operands()[0];
        let error = Error::new(
            ErrorKind::Data,
            format!("a slice does not have the {len} positions of the value that is assigned to it"),
        );
        let differs = given.ne(given.terms.number(len));
        let follows = |map: &AxisMap| map.steps.iter().any(|step| step.0 == axis);
        let Positions { axis: own, at, .. } = selection.shifted.map_or_else(
            || {
                let own = selection.maps.iter().position(follows).expect("a range has an axis");
                let step = given.terms.number(selection.maps[own].steps[0].1);
                let at = given.terms.iota(len, DType::I64).spread_along(axis, rank) * step;
                Positions { axis: own, at, given: at }
            },
            |shifted| shifted.1,
        );
        (selection.shape[axis], selection.mask, selection.maps[own]) = (len, None, AxisMap::at(0));
        let at = at.slice(axis, 0, len).broadcast(&selection.shape).guard(differs, error);
        selection.shifted = Some((axis, Positions { axis: own, at, given: at }));
    }
    Ok(selection)
}

/// Whether each axis of the points has an array that is sure to differ all along it, as `start + arange(n)` does.
fn are_distinct(selection: &Selection<'_>, extents: &[usize]) -> bool {
    let points = &selection.shape[selection.points.clone()];
    points.iter().rev().enumerate().all(|(from_end, &len)| {
        let spans = |array: &Positions<'_>| {
            array.given.len() == len
                && array.given.shape().iter().rev().nth(from_end) == Some(&len)
                // A negative index counts from the end, so a run longer than the axis meets itself.
                && run_len(array.given).is_some_and(|run| run <= extents[array.axis])
        };
        len == 1 || selection.arrays.iter().any(spans)
    })
}

/// The length of the run of consecutive integers of which `x` has each at most once, if it is made so.
fn run_len(x: Expr<'_>) -> Option<usize> {
    match (x.primitive(), &x.operands()[..]) {
        (Primitive::Iota, _) => Some(x.len()),
        (Primitive::Reshape, &[source]) => run_len(source),
        (Primitive::View(maps), &[source]) => {
            let moves = |axis| {
                maps.iter().any(|map| matches!(map.steps[..], [(own, step)] if own == axis && step != 0))
            };
            run_len(source).filter(|_| (0..x.rank()).all(|axis| x.shape()[axis] == 1 || moves(axis)))
        }
        (Primitive::Map(Op::Add | Op::Sub), &[a, b]) if b.len() == 1 => run_len(a),
        (Primitive::Map(Op::Add | Op::Sub), &[a, b]) if a.len() == 1 => run_len(b),
        _ => None,
    }
}

struct Write<'t> {
    target: Tensor<'t>,
    op: Option<Op>,
    selection: Selection<'t>,
    /// Whether the result is sure to go into an input, so that its faults can be raised as it is written.
    is_assigned: bool,
}

impl<'t> Write<'t> {
    /// What the chosen elements hold now. [`Write::finish`] reports bad indices.
    fn old(&self) -> Tensor<'t> {
        Tensor {
            mask: self.selection.mask,
            ..self.target.with(self.selection.read(self.target.x).unguarded())
        }
    }

    /// What they hold once each has been given `value`.
    fn combined(&self, value: Tensor<'t>) -> Result<Expr<'t>> {
        let argument = |x: Tensor<'t>| Argument { value: x.into(), node: x.node };
        let new = match self.op {
            Some(op) => {
                let (terms, arguments) = (value.x.terms, vec![argument(self.old()), argument(value)]);
                let result =
                    Call { terms, function: Function::Op(op), arguments, exchange: None, tape: None }
                        .expand()?;
                Argument { value: result, node: value.node }.tensor()?
            }
            None => value,
        };
        Ok(stored(new, self.target.dtype, &self.selection.shape)?.x)
    }

    /// The array after the chosen elements have taken `new`, where `chosen` holds and the indices are good.
    fn finish(&self, new: Expr<'t>, chosen: Option<Expr<'t>>, overlap: Overlap) -> Tensor<'t> {
        let (selection, Tensor { x, dtype, .. }) = (&self.selection, self.target);
        let arrays = selection.arrays.iter().map(|array| (array.axis, selection.spread(array.at)));
        let others = selection.singles.iter().chain(selection.shifted.iter().map(|shifted| &shifted.1));
        let (axes, indices): (Vec<_>, Vec<_>) = arrays.chain(others.map(|own| (own.axis, own.at))).unzip();
        let are_good = indices.iter().filter_map(|index| Some(index.fault()?.eq(0)));
        let mask = are_good.chain(selection.mask).chain(chosen).reduce(|a, b| a & b);
        // What a mask leaves out raises no error.
        let new = selection.mask.filter(|_| new.fault().is_some()).map_or(new, |mask| mask.select(new, 0));
        let written: Vec<_> = [new.cast(dtype)].into_iter().chain(indices).chain(mask).collect();
        let operand = |own: &Expr<'t>| {
            if self.is_assigned { *own } else { own.unguarded() }.broadcast(&selection.shape)
        };
        let operands: Vec<_> = [x.cast(dtype)].into_iter().chain(written.iter().map(operand)).collect();
        let update = Update { maps: selection.maps.clone(), axes, overlap };
        let new = x.terms.push(Primitive::Update(update), &operands, dtype, &x.shape()).cast(dtype.wide());
        self.target.with(if self.is_assigned {
            new
        } else {
            written.into_iter().fold(new, Expr::failing_with_any)
        })
    }

    /// The same, for indices that may be equal. `new` is what `value` gives where they are not.
    fn merging(self, value: Tensor<'t>, new: Expr<'t>) -> Result<Tensor<'t>> {
        let Write { target, op, selection: given, .. } = &self;
        let (extents, points, axis) =
            (target.x.shape(), &given.shape[given.points.clone()], given.points.start);
        let (count, (key, len)) = (element_count(points), given.keys(&extents));
        let limit = key.terms.blaming(key.origin(), || key.terms.number(len));
        let mut selection = given.with_points(&[count]);
        selection.arrays.iter_mut().for_each(|array| array.at = array.at.broadcast(points).flatten());
        let exists = given
            .mask
            .map(|mask| mask.reshape(&mask.shape()[..mask.rank() - (given.shape.len() - given.points.end)]));
        let counts = key.fault().map(|fault| fault.eq(0)).into_iter().chain(exists).reduce(|a, b| a & b);
        // The points that write nothing have a key of their own.
        let clean = counts.map_or(key, |counts| counts.select(key.unguarded(), limit));
        let clean = clean.broadcast(points).flatten();
        let flat = |x: Expr<'t>| {
            let x = given.mask.map_or(x, |mask| mask.select(x, x.like(0)));
            x.broadcast(&given.shape).reshape(&selection.shape)
        };
        let sparse = Write { selection: Selection { mask: None, ..selection.clone() }, ..self };
        let duplicates = Duplicates { keys: clean, count: len + 1, axis };
        let counts = clean.lt(limit);
        let keep = |new: Expr<'t>, writes: Expr<'t>| {
            sparse.finish(new, Some(selection.spread(counts) & writes), Overlap::None)
        };
        let Some(op) = *op else { return Ok(keep(flat(new), duplicates.is_last(&selection.shape))) };

        let [_, value] = meet([self.old(), value])?;
        let (monoid, items) = (monoid(op, value.x)?, flat(value.x));
        let as_value = |totals: Expr<'t>| Tensor {
            mask: None,
            ..value.with(if matches!(op, Op::Add | Op::Sub) { totals + 0 } else { totals })
        };
        if len > SLICES_PER_DENSE_INDEX * count {
            let (totals, writes) = duplicates.totals(&monoid, items);
            return Ok(keep(sparse.combined(as_value(totals))?, selection.spread(writes)));
        }
        let dense = Write { selection: sparse.selection.without_arrays(&extents), ..sparse };
        let (whole, indexed) = (&dense.selection, &dense.selection.shape[dense.selection.points.clone()]);
        let totals = as_value(monoid.fold_by_key(&[items], axis, clean, len, true)[0]);
        let new = dense.combined(totals.with(totals.x.reshape(&whole.shape)))?;
        // Adding 0 would turn -0 into +0, while the identity leaves any integer as it is.
        let is_touched = target.dtype.is_float().then(|| clean.marks(counts, len));
        let new = new.failing_with_any(key);
        let is_touched = is_touched.map(|flags| whole.spread(flags.reshape(indexed)));
        let is_all = whole.shape == extents && AxisMap::are_along(&whole.maps);
        // As a choice it needs no copy of the array to write into, and it fuses with what reads it.
        if is_all && !dense.is_assigned {
            let (old, fresh) = (dense.target.x, new.unguarded());
            let chosen = is_touched.map_or(fresh, |flags| flags.unguarded().select(fresh, old.unguarded()));
            return Ok(dense.target.with(chosen.failing_with(old).failing_with_any(new)));
        }
        Ok(dense.finish(new, is_touched, Overlap::None))
    }
}

/// How the values of `op=` at equal indices come together, for values like `x`.
fn monoid<'t>(op: Op, x: Expr<'t>) -> Result<Combiner<'t>> {
    Ok(match op {
        Op::Add | Op::Sub => super::monoids::sum(x),
        Op::Mul => super::monoids::product(x),
        Op::And => Combiner::of_one("and", !x.like(0), Order::Exact, |a, b| a & b),
        Op::Or => Combiner::of_one("or", x.like(0), Order::Exact, |a, b| a | b),
        Op::Xor => Combiner::of_one("xor", x.like(0), Order::Exact, |a, b| a ^ b),
        _ => {
            let symbol = op.row().name;
            return Err(Error::new(
                ErrorKind::Type,
                format!("`{symbol}=` cannot combine the values of equal indices"),
            )
            .with_help(format!("write `y[i] = y[i] {symbol} v`, in which the last of equal indices wins")));
        }
    })
}
