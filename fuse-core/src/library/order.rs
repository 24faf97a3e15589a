//! Sorting, top-k and binary search.

use super::groups::flat_positions;
use super::monoids::{self, End};
use super::{Call, Tensor, Value, masks, meet, selection};
use crate::limits::MAX_SORTED_ROW;
use crate::term::{AxisMap, Expr, Places, Primitive, Scatter, Terms};
use crate::{DType, Error, ErrorKind, Result};

/// `x` with `axes` moved to the end, and the others left in their order.
pub(super) fn moved_last<'t>(x: Expr<'t>, axes: &[usize]) -> Expr<'t> {
    let (others, shape) = ((0..x.rank()).filter(|axis| !axes.contains(axis)), x.shape());
    let order: Vec<_> = others.chain(axes.iter().copied()).collect();
    let mut maps = vec![AxisMap::at(0); order.len()];
    order.iter().enumerate().for_each(|(new, &old)| maps[old] = AxisMap::along(new));
    x.view(maps, &order.iter().map(|&axis| shape[axis]).collect::<Vec<_>>())
}

/// `x` with its last axis moved to `axis`.
pub(super) fn last_moved_to(x: Expr<'_>, axis: usize) -> Expr<'_> {
    moved_last(x, &Vec::from_iter(axis..x.rank() - 1))
}

/// The greatest item of each row. It is NaN where any item is, and has the faults of them all.
pub(super) fn row_maxima(x: Expr<'_>) -> Expr<'_> {
    monoids::extreme(x, End::Greatest).fold(&[x], &[x.rank() - 1])[0]
}

/// `x` with the slices of `axis` that `mask` keeps moved to the front, and the prefix that they then fill.
fn kept_first<'t>(x: Expr<'t>, mask: Expr<'t>, axis: usize) -> (Expr<'t>, Expr<'t>) {
    if let Primitive::Prefix(_) = mask.primitive() {
        return (x, mask);
    }
    let (shape, places) = (x.shape(), selection::ranks(mask.flatten()).cast(DType::I64));
    let position = flat_positions(places, || x.terms.number(shape[axis]), axis, &shape);
    let kept = x.terms.scatter(Scatter::StoreOverZeros, x.len(), &shape, &[[position, x, mask]]);
    let count = selection::compact(x, mask).1.reshape(&vec![1; x.rank()]);
    (kept.reshape(&shape), masks::prefix(count, axis, shape[axis]))
}

/// The rows of a call's `x`, along the last axis.
struct Rows<'t> {
    source: Tensor<'t>,
    axis: usize,
    descending: bool,
    /// Where a mask sets their length, the kept elements and then a padding that sorts after them.
    items: Expr<'t>,
    /// The mask of the sorted rows.
    mask: Option<Expr<'t>>,
    /// Their length, if that mask sets it.
    count: Option<Expr<'t>>,
}

impl<'t> Rows<'t> {
    fn of(call: &Call<'t>, descending: bool) -> Result<Rows<'t>> {
        let source = call.array("x")?;
        let (x, Some(last)) = (source.x, source.x.rank().checked_sub(1)) else {
            return Err(source.shape_error("a value with no axes has no order".into()));
        };
        let axis = call.get("axis").given().map_or(Ok(last), |axis| axis.axis(x.rank()))?;
        let Some(mask) = source.mask.filter(|_| source.masked_axis() == Some(axis)) else {
            let mask = source.moved_to(x, |own| (own != axis).then_some(own))?.mask;
            return Ok(Rows { source, axis, descending, items: moved_last(x, &[axis]), mask, count: None });
        };
        let padding = match (x.dtype().integer_range(), descending) {
            (Some((least, most)), _) => x.like(if descending { least } else { most }),
            (None, _) => x.like(if descending { f64::NEG_INFINITY } else { f64::NAN }),
        };
        let (kept, mask) = kept_first(x, mask, axis);
        let items = moved_last(mask.select(kept, padding), &[axis]);
        Ok(Rows { source, axis, descending, items, mask: Some(mask), count: Some(mask.operands()[0]) })
    }

    /// The first `k` items of each row in order, and their positions.
    fn leading(&self, k: usize) -> Result<[Tensor<'t>; 2]> {
        if k > MAX_SORTED_ROW {
            let message = format!("a row of {k} elements is past the limit of {MAX_SORTED_ROW} for sorting");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let (items, places) =
            (self.items.unguarded(), Places::Leading { descending: self.descending, bits: None });
        let positions = items.positions(places, &[], k);
        let finish = |x: Expr<'t>| {
            let x = x.failing_with(row_maxima(self.items).broadcast(&x.shape()));
            Tensor::new(last_moved_to(x, self.axis))
        };
        Ok([Tensor { dtype: self.source.dtype, ..finish(items.pick(positions)) }, finish(positions)])
    }

    fn sorted(call: &Call<'t>) -> Result<[Tensor<'t>; 2]> {
        let rows = Rows::of(call, call.get("descending").flag()?)?;
        Ok(rows.leading(rows.items.row_len())?.map(|result| Tensor { mask: rows.mask, ..result }))
    }
}

pub(crate) fn sort<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    Ok(Rows::sorted(call)?[0])
}

pub(crate) fn argsort<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    Ok(Rows::sorted(call)?[1])
}

pub(crate) fn topk<'t>(call: &Call<'t>) -> Result<Value<'t>> {
    let largest = call.get("largest").given().map_or(Ok(true), |largest| largest.flag())?;
    let (rows, given) = (Rows::of(call, largest)?, call.get("k"));
    let (k, len) = (given.integer()?, rows.items.row_len());
    let Some(k) = usize::try_from(k).ok().filter(|&k| k <= len) else {
        return Err(Error::new(
            ErrorKind::Shape,
            format!("`k` is {k}, which is out of range for a row of {len}"),
        )
        .at(given.node)
        .with_help(format!("use a `k` from 0 to {len}")));
    };
    let guarded = |result: Tensor<'t>| {
        let Some(count) = rows.count else { return Tensor { mask: rows.mask, ..result }.into() };
        let error = Error::new(ErrorKind::Data, "`k` is more than the length of the filtered value");
        result.with(result.x.guard(count.lt(call.terms.number(k)), error)).into()
    };
    Ok(Value::List(rows.leading(k)?.map(guarded).into()))
}

pub(crate) fn searchsorted<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let (table, values) = (call.array("sorted")?.unfiltered()?, call.get("v").tensor()?);
    let (shape, wanted) = (table.x.shape(), values.x.shape());
    let Some((&len, rows)) = shape.split_last() else {
        return Err(table.shape_error("a value with no axes cannot be searched".into()));
    };
    if !rows.is_empty() && (wanted.len() != shape.len() || !wanted.starts_with(rows)) {
        return Err(values
            .shape_error(format!("these values do not have a row for each sorted row of shape {shape:?}"))
            .with_help("give one sorted row, or the same leading axes on both sides"));
    }
    let right = call.get("right").flag()?;
    let is_less = |a: Expr<'t>, b: Expr<'t>| {
        if a.dtype().is_float() { !a.ge(b) & a.eq(a) } else { a.lt(b) }
    };
    let met =
        |item| Result::Ok(meet([table.with(item), Tensor { mask: None, ..values }])?.map(|tensor| tensor.x));
    met(table.x.like(0))?;
    let count = count_before(call.terms, len, &wanted, |position| {
        let [item, value] = met(table.x.pick(position)).expect("their dtypes meet");
        if right { !is_less(value, item) } else { is_less(item, value) }
    });
    Ok(Tensor { mask: values.mask, ..Tensor::new(count.failing_with(values.x)) })
}

/// For each element of `shape`, how many of `len` positions `is_before` holds for. Those must be the first ones.
/// It is a binary search with no branch, which finds the count's bits from the highest.
pub(crate) fn count_before<'t>(
    terms: &'t Terms,
    len: usize,
    shape: &[usize],
    is_before: impl Fn(Expr<'t>) -> Expr<'t>,
) -> Expr<'t> {
    let mut count = terms.literal(0).cast(selection::position_dtype(2 * len)).broadcast(shape);
    for bit in (0..usize::BITS - len.leading_zeros()).rev() {
        let further = (count + (1i64 << bit)).min(terms.number(len));
        count = is_before((further - 1).cast(DType::I64)).select(further, count);
    }
    count.cast(DType::I64)
}
