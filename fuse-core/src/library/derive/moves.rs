//! Views, joins and products. They are linear, so each needs only its transpose.

use super::indices::{added_at, positions};
use super::linear::{Linear, LinearMap, Tangent};
use crate::library::Tensor;
use crate::library::folding::Folding;
use crate::term::{AxisMap, Expr, Primitive, broadcast_shapes};

fn sum<'t>(x: Expr<'t>, axes: Vec<usize>) -> Expr<'t> {
    if axes.is_empty() { x } else { Folding::along(Tensor::new(x), axes).sum(x) }
}

/// The transpose of a broadcast from `shape`.
pub(super) fn sum_to<'t>(x: Expr<'t>, shape: &[usize]) -> Expr<'t> {
    let (own, added) = (x.shape(), x.rank() - shape.len());
    let repeated =
        (0..own.len()).filter(|&axis| own[axis] != 1 && (axis < added || shape[axis - added] == 1));
    sum(x, repeated.collect()).squeeze(&Vec::from_iter(0..added))
}

pub(super) fn reshape<'a, 't>(tangent: Tangent<'a, 't>, x: Expr<'t>, y: Expr<'t>) -> Tangent<'a, 't> {
    let to = |model: Expr<'t>| move |own: Expr<'t>| own.reshape(&model.shape());
    if x.shape() == y.shape() {
        tangent
    } else {
        tangent.through(LinearMap::fixed(to(y), to(x), [false; 2]), x, y)
    }
}

pub(super) fn view<'a, 't>(
    tangent: Tangent<'a, 't>,
    maps: Vec<AxisMap>,
    x: Expr<'t>,
    y: Expr<'t>,
) -> Tangent<'a, 't> {
    let (source, shape) = (x.shape(), y.shape());
    if broadcast_shapes(&source, &shape).as_ref() == Some(&shape) && x.broadcast(&shape).id == y.id {
        return tangent.broadcast(&shape);
    }
    let takes_all = maps.iter().zip(&source).all(|(map, &extent)| {
        map.ends(&shape) == (0, extent as i64 - 1) && map.steps.iter().all(|step| step.1.abs() <= 1)
    });
    let own = maps.clone();
    let (apply, transpose) =
        (move |x: Expr<'t>| x.view(own.clone(), &shape), move |y| unview(y, &maps, &source));
    tangent.through(LinearMap::fixed(apply, transpose, [false, !takes_all]), x, y)
}

/// For each element of an array of shape `source`, the sum of the elements of `y` that its view by `maps` fills.
fn unview<'t>(y: Expr<'t>, maps: &[AxisMap], source: &[usize]) -> Expr<'t> {
    let shape = y.shape();
    let moving = |map: &AxisMap| {
        let mut steps: Vec<_> =
            map.steps.iter().copied().filter(|&(from, step)| step != 0 && shape[from] > 1).collect();
        // A window's own axis comes last. Where either could be that, the shorter takes fewer additions.
        steps.sort_by_key(|&(from, step)| std::cmp::Reverse((step.abs(), shape[from])));
        steps
    };
    let steps: Vec<_> = maps.iter().map(moving).collect();
    let uses = |axis: usize| steps.iter().flatten().filter(|step| step.0 == axis).count();
    let is_window = |steps: &Vec<(usize, i64)>| matches!(steps[..], [] | [_] | [_, (_, 1 | -1)]);
    if !steps.iter().all(is_window) || (0..shape.len()).any(|axis| uses(axis) > 1) {
        return added_at(y, positions(y, source).view(maps.to_vec(), &shape), source);
    }

    // First the axes are put in the source's order and direction: one for each of its own, and one for each window.
    let (mut arranged, mut extents) = (vec![AxisMap::at(0); shape.len()], Vec::new());
    for steps in &steps {
        extents.extend(steps.is_empty().then_some(1));
        for &(from, step) in steps {
            let first = if step < 0 { shape[from] as i64 - 1 } else { 0 };
            arranged[from] = AxisMap::strided(extents.len(), first, step.signum());
            extents.push(shape[from]);
        }
    }
    let repeated = (0..shape.len()).filter(|&axis| uses(axis) == 0 && shape[axis] > 1);
    let mut x = sum(y, repeated.collect()).view(arranged, &extents);
    for (axis, (steps, map)) in steps.iter().zip(maps).enumerate() {
        let (low, high) = map.ends(&shape);
        x = match steps[..] {
            [(_, step), _] => overlap_add(x, axis, step.unsigned_abs() as usize),
            [(_, step)] if step.abs() > 1 => {
                let mut single = x.shape();
                single.insert(axis + 1, 1);
                overlap_add(x.reshape(&single), axis, step.unsigned_abs() as usize)
            }
            _ => x,
        };
        x = padded(
            x.slice(axis, 0, (high - low + 1) as usize),
            axis,
            [low as usize, source[axis] - 1 - high as usize],
        );
    }
    x
}

/// Adds up the windows that `axis` numbers, which start `step` apart and lie along the next axis. The two axes
/// become one, which may end in extra zeros.
fn overlap_add(x: Expr<'_>, axis: usize, step: usize) -> Expr<'_> {
    let (mut shape, rank) = (x.shape(), x.rank());
    // Element `q * step + r` gets place `j * step + r` of window `q - j`, for each `j` below this.
    let overlaps = shape[axis + 1].div_ceil(step);
    let whole = padded(padded(x, axis + 1, [0, overlaps * step - shape[axis + 1]]), axis, [overlaps - 1; 2]);
    (shape[axis], shape[axis + 1]) = (shape[axis] + overlaps - 1, step);
    let mut maps: Vec<_> = (0..rank).map(AxisMap::along).collect();
    maps[axis] = AxisMap { offset: overlaps as i64 - 1, steps: vec![(axis, 1), (rank, -1)] };
    maps[axis + 1].steps.push((rank, step as i64));
    let shares = if overlaps > 1 {
        sum(whole.view(maps, &[&shape[..], &[overlaps]].concat()), vec![rank])
    } else {
        whole
    };
    shape[axis] *= shape.remove(axis + 1);
    shares.reshape(&shape)
}

fn padded(x: Expr<'_>, axis: usize, widths: [usize; 2]) -> Expr<'_> {
    let [before, after] = widths.map(|width| {
        let mut shape = x.shape();
        shape[axis] = width;
        x.like(0).broadcast(&shape)
    });
    Expr::join(&[before, x, after], axis)
}

pub(super) fn join<'a, 't>(d: &'a Linear<'t>, axis: usize, y: Expr<'t>) -> Tangent<'a, 't> {
    let pieces: Vec<_> = y.operands().into_iter().map(|piece| (d.of(piece), piece)).collect();
    let extents: Vec<_> = pieces.iter().map(|(_, piece)| piece.shape()[axis]).collect();
    let cut = move |whole: &[Expr<'t>]| {
        let next =
            |start: &mut usize, &len| Some(whole[0].slice(axis, std::mem::replace(start, *start + len), len));
        extents.iter().scan(0, next).collect()
    };
    d.map(LinearMap::of_several(move |pieces| vec![Expr::join(pieces, axis)], cut, [false; 2]), &pieces, &[y])
        [0]
}

/// A product is linear in each factor. A tangent is rounded to the dtype of the factor that it meets.
pub(super) fn product<'a, 't>(d: &'a Linear<'t>, y: Expr<'t>) -> Tangent<'a, 't> {
    let (a, b) = (y.operands()[0], y.operands()[1]);
    // One matrix that serves a whole batch gets its gradient from one product, and not from a sum of many.
    if let [_, .., inner, columns] = b.shape()[..]
        && let Some(&matrix) = b.operands().first().filter(|matrix| matrix.len() == inner * columns)
        && matches!(b.primitive(), Primitive::View(_))
        && matrix.shape().ends_with(&[inner, columns])
        && matrix.rank() <= b.rank()
        && matrix.broadcast(&b.shape()).id == b.id
    {
        let flat = a.reshape(&[a.len() / inner, inner]).matmul(matrix.reshape(&[inner, columns]));
        return d.of(flat.reshape(&y.shape()));
    }
    let by_left = |b: Expr<'t>| move |x: &[Expr<'t>]| vec![x[0].cast(b.dtype()).matmul(b)];
    let by_right = |a: Expr<'t>| move |x: &[Expr<'t>]| vec![a.matmul(x[0].cast(a.dtype()))];
    d.of(a).through(LinearMap::of_several(by_left(b), by_left(b.transposed()), [false; 2]), a, y)
        + d.of(b).through(LinearMap::of_several(by_right(a), by_right(a.transposed()), [false; 2]), b, y)
}
