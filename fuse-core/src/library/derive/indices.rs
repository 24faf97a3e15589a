//! Gathers, scatters and assignments at indices. Their transposes give the same bits on every run.

use super::linear::{Linear, LinearMap, Tangent};
use crate::DType;
use crate::library::duplicates::Duplicates;
use crate::library::monoids;
use crate::term::{AxisMap, Expr, Overlap, Places, Primitive, Scatter, Update, element_count};

/// The row-major position of each element of `shape`.
pub(super) fn positions<'t>(like: Expr<'t>, shape: &[usize]) -> Expr<'t> {
    like.terms.iota(element_count(shape), DType::I64).reshape(shape)
}

/// For each of `count` keys, the sum of the slices of `axis` that have it.
pub(super) fn group_sums<'t>(values: Expr<'t>, axis: usize, keys: Expr<'t>, count: usize) -> Expr<'t> {
    monoids::sum(values).fold_groups(&[values], axis, keys, count)[0] + 0
}

/// An array of `shape` that has the sum of the `values` with each row-major position.
pub(super) fn added_at<'t>(values: Expr<'t>, positions: Expr<'t>, shape: &[usize]) -> Expr<'t> {
    group_sums(values.flatten(), 0, positions.flatten(), element_count(shape)).reshape(shape)
}

/// The transpose of a gather from an array of shape `source`.
pub(super) fn ungather<'t>(y: Expr<'t>, axis: usize, index: Expr<'t>, source: &[usize]) -> Expr<'t> {
    let own = axis..axis + 1 + index.rank() - source.len();
    let mut made = index;
    while made.primitive() == Primitive::Guard {
        made = made.operands()[0];
    }
    let stays_within = |map: &AxisMap| map.steps.iter().all(|(from, step)| *step == 0 || own.contains(from));
    match made.primitive() {
        // Whole slices are taken, as from a table of embeddings, so one sort of their keys serves every column.
        Primitive::View(maps) if maps.iter().all(stays_within) => {
            let keys = (0..index.rank())
                .filter(|other| !own.contains(other))
                .fold(index, |x, other| x.slice(other, 0, 1));
            let mut shape = source.to_vec();
            shape[axis] = keys.len();
            group_sums(y.reshape(&shape), axis, keys.flatten(), source[axis])
        }
        // A sort takes no element twice, so there is nothing to add.
        Primitive::Positions(Places::Leading { .. }) => {
            let write = [positions(y, source).gather(axis, index), y, y.terms.literal(true).strong()];
            y.terms
                .scatter(Scatter::StoreOverZeros, element_count(source), &y.shape(), &[write])
                .reshape(source)
        }
        _ => added_at(y, positions(y, source).gather(axis, index), source),
    }
}

/// For a scatter that stores each element at most once.
pub(super) fn scatter<'a, 't>(d: &'a Linear<'t>, y: Expr<'t>) -> Tangent<'a, 't> {
    let writes: Vec<[Expr<'t>; 3]> = y.operands().as_chunks().0.to_vec();
    let values: Vec<_> = writes.iter().map(|&[_, value, _]| (d.of(value), value)).collect();
    let own = writes.clone();
    let apply = move |values: &[Expr<'t>]| {
        let writes: Vec<_> =
            own.iter().zip(values).map(|(&[index, _, mask], &value)| [index, value, mask]).collect();
        vec![y.terms.scatter(Scatter::StoreOverZeros, y.len(), &values[0].shape(), &writes)]
    };
    let transpose = move |whole: &[Expr<'t>]| {
        writes.iter().map(|&[index, _, mask]| mask.select(whole[0].take(0, index), 0)).collect()
    };
    d.map(LinearMap::of_several(apply, transpose, [true; 2]), &values, &[y])[0]
}

/// For an array with some elements replaced. Among equal indices, the last gets the cotangent.
pub(super) fn update<'a, 't>(d: &'a Linear<'t>, update: Update, y: Expr<'t>) -> Tangent<'a, 't> {
    let (terms, operands) = (y.terms, y.operands());
    let ([base, value], others) =
        ([operands[0], operands[1]], Vec::from_iter(operands[2..].iter().map(|x| x.unguarded())));
    let (indices, shape, extents) = (others[..update.axes.len()].to_vec(), value.shape(), y.shape());
    let stride = |axis: usize| terms.number(element_count(&extents[axis + 1..]));
    let moved = update.axes.iter().zip(&indices).map(|(&axis, &index)| index * stride(axis));
    let places =
        moved.fold(positions(y, &extents).view(update.maps.clone(), &shape), |place, step| place + step);
    let mut writes =
        others.get(indices.len()).copied().unwrap_or_else(|| terms.literal(true).broadcast(&shape));
    // What is left out may lie past the end.
    let places = writes.select(places, terms.number(y.len()));
    if update.overlap != Overlap::None {
        let duplicates = Duplicates { keys: places.flatten(), count: y.len() + 1, axis: 0 };
        writes = writes & duplicates.is_last(&[places.len()]).reshape(&shape);
    }
    let replace = move |base: Expr<'t>, value: Expr<'t>| {
        let operands = [&[base, value.unguarded()], &indices[..], &[writes]].concat();
        terms
            .push(
                Primitive::Update(Update { overlap: Overlap::None, ..update.clone() }),
                &operands,
                base.dtype(),
                &base.shape(),
            )
            .failing_with_any(value)
    };
    let clear = replace.clone();
    let transpose = move |whole: &[Expr<'t>]| {
        let taken = whole[0].flatten().take(0, places.min(terms.number(y.len() - 1)));
        vec![clear(whole[0], whole[0].like(0).broadcast(&shape)), writes.select(taken, 0)]
    };
    let map = LinearMap::of_several(move |x| vec![replace(x[0], x[1])], transpose, [false, true]);
    d.map(map, &[base, value].map(|x| (d.of(x), x)), &[y])[0]
}
