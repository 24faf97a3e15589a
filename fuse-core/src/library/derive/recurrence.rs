//! Folds and scans with any monoid.
//!
//! A scan is `y[i] = combine(y[i - 1], x[i])`, so its tangents obey a linear recurrence, `dy[i] = A[i] dy[i - 1] + b[i]`.
//! That is a scan of affine maps, and its transpose is one in the other direction, as in Futhark (Schenck and others,
//! 2022). A fold is the end of its scan.

use super::flow::zero_wins;
use super::indices::group_sums;
use super::linear::{Linear, LinearMap, Tangent, zeros};
use crate::library::selection::position_dtype;
use crate::library::{groups, monoids};
use crate::term::{Combiner, Expr, Order, Primitive};

/// What the parts of `whole` depend on: its operands, and the scalars in its monoid.
pub(super) fn inputs(whole: Expr<'_>) -> Vec<Expr<'_>> {
    let monoid = whole.primitive().monoid_mut().copied();
    let scalars = monoid.map(|monoid| Combiner::of(whole.terms, monoid).uniforms());
    whole.operands().into_iter().chain(scalars.into_iter().flatten()).collect()
}

/// The tangent of one part of `whole`.
pub(super) fn part<'a, 't>(d: &'a Linear<'t>, whole: Expr<'t>, part: usize) -> Tangent<'a, 't> {
    let (terms, items) = (whole.terms, whole.operands());
    let is_sum = |monoid| Combiner::of(terms, monoid).name == "sum";
    match whole.primitive() {
        Primitive::Fold { monoid, axes } if is_sum(monoid) => d.of(items[0]).sum(&axes),
        Primitive::Fold { monoid, axes } => {
            let running = Combiner::of(terms, monoid).scan(&items, &axes, false, false)[part];
            d.of(axes.iter().fold(running, |x, &axis| x.slice(axis, x.shape()[axis] - 1, 1)))
        }
        Primitive::Segments { monoid, axis, .. } => {
            let (states, &bounds) = items.split_last_chunk().expect("the bounds come last");
            d.of(Combiner::of(terms, monoid).fold_segments_by_scan(&states[..states.len() / 2], axis, bounds)
                [part])
        }
        Primitive::Groups { monoid, axis, has_outsiders } => {
            let (y, (&keys, items)) = (whole.parts()[part], items.split_last().expect("the keys come last"));
            let count = y.shape()[axis];
            if has_outsiders {
                let all = Combiner::of(terms, monoid).fold_groups(items, axis, keys, count + 1);
                return d.of(all[part].slice(axis, 0, count));
            }
            if is_sum(monoid) {
                let map = LinearMap::fixed(
                    move |x| group_sums(x, axis, keys, count),
                    move |y| y.take(axis, keys),
                    [true, false],
                );
                return d.of(items[0]).through(map, items[0], y);
            }
            let ([_, order], bounds) = groups::sorted(keys.unguarded(), count);
            let items: Vec<_> = items.iter().map(|item| item.take(axis, order)).collect();
            d.of(Combiner::of(terms, monoid).fold_segments_by_scan(&items, axis, bounds)[part])
        }
        Primitive::Scan { monoid, axes, exclusive, reverse, .. } if is_sum(monoid) => {
            let sums = |reverse: bool| {
                let axes = axes.clone();
                move |x: Expr<'t>| monoids::sum(x).scan(&[x], &axes, exclusive, reverse)[0]
            };
            d.of(items[0]).through(
                LinearMap::fixed(sums(reverse), sums(!reverse), [exclusive; 2]),
                items[0],
                items[0],
            )
        }
        Primitive::Scan { .. } => {
            let tangents = scan(d, whole);
            whole.parts().into_iter().zip(&tangents).for_each(|(part, &tangent)| d.assume(part, tangent));
            tangents[part]
        }
        _ => d.refuse("this"),
    }
}

fn scan<'a, 't>(d: &'a Linear<'t>, whole: Expr<'t>) -> Vec<Tangent<'a, 't>> {
    let Primitive::Scan { monoid, axes, exclusive, reverse, restarts } = whole.primitive() else {
        unreachable!("it is a scan")
    };
    let (terms, items, shape) = (whole.terms, whole.operands(), whole.shape());
    let shifted = Primitive::Scan { monoid, axes: axes.clone(), exclusive: true, reverse, restarts };
    let before: Vec<_> = terms
        .push(shifted, &items, whole.dtype(), &shape)
        .parts()
        .into_iter()
        .map(|part| d.tape.mark(part))
        .collect();
    // The first item meets no other. The identity may be infinite, where a derivative would be NaN.
    let len: usize = axes.iter().map(|&axis| shape[axis]).product();
    let is_first = terms.iota(len, position_dtype(len)).eq(terms.number(if reverse { len - 1 } else { 0 }));
    let combined = Combiner::of(terms, monoid).apply(&before, &items).into_iter().zip(&items);
    let steps: Vec<_> =
        combined.map(|(later, &item)| is_first.spread(&axes, &shape).select(item, later)).collect();

    before.iter().for_each(|&part| d.assume(part, d.zero()));
    let added: Vec<_> = steps.iter().map(|&step| d.of(step)).collect();
    let slopes: Result<Vec<_>, _> =
        (0..items.len()).map(|by| slopes(d, &steps, &before, &items, by)).collect();
    let slopes = match slopes {
        Ok(slopes) => slopes,
        Err(error) => return vec![d.missing(error); items.len()],
    };
    let mut tangents = vec![d.zero(); items.len()];
    for group in coupled(&slopes).into_iter().filter(|group| items[group[0]].dtype().is_float()) {
        // Parts may differ in dtype. The recurrence takes the widest.
        let model = group
            .iter()
            .map(|&part| items[part])
            .max_by_key(|item| item.dtype().size())
            .expect("it has a part");
        let slope =
            |of: usize, by: usize| slopes[by][of].map_or(zeros(model), |slope| slope.cast(model.dtype()));
        let matrix = |transposed: bool| -> Vec<_> {
            let pairs = group.iter().flat_map(|&row| group.iter().map(move |&column| (row, column)));
            pairs
                .map(|(row, column)| if transposed { slope(column, row) } else { slope(row, column) })
                .collect()
        };
        let solver = |transposed: bool| {
            let (matrix, axes) = (matrix(transposed), axes.clone());
            move |added: &[Expr<'t>]| solve(&matrix, added, &axes, reverse != transposed)
        };
        let operands: Vec<_> = group.iter().map(|&part| (added[part].cast(model.dtype()), model)).collect();
        let map = LinearMap::of_several(solver(false), solver(true), [true; 2]);
        let earlier = d.map(map, &operands, &vec![model; group.len()]);
        for (position, &of) in group.iter().enumerate() {
            let carried = group.iter().zip(&earlier).filter(|&(&by, _)| slopes[by][of].is_some());
            let own =
                || carried.fold(operands[position].0, |sum, (&by, &earlier)| sum + earlier * slope(of, by));
            tangents[of] = if exclusive { earlier[position] } else { own() }.cast(items[of].dtype());
        }
    }
    tangents
}

/// The derivative of each of `steps` by the part `by` of the state `before` them, unless it is zero.
fn slopes<'t>(
    d: &Linear<'t>,
    steps: &[Expr<'t>],
    before: &[Expr<'t>],
    items: &[Expr<'t>],
    by: usize,
) -> crate::Result<Vec<Option<Expr<'t>>>> {
    if !before[by].dtype().is_float() {
        return Ok(vec![None; steps.len()]);
    }
    let local = Linear::new(d.terms, d.tape.clone());
    before.iter().chain(items).for_each(|&x| local.assume(x, local.zero()));
    let seed = local.seed(before[by]);
    local.assume(before[by], seed);
    let tangents: Vec<_> = steps.iter().map(|&step| local.of(step)).collect();
    local.forward(&[(seed, before[by].like(1).broadcast(&before[by].shape()))], &tangents)
}

/// The parts of a state, in groups that do not depend on each other.
fn coupled(slopes: &[Vec<Option<Expr<'_>>>]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (part, own) in slopes.iter().enumerate() {
        let touches =
            |group: &mut Vec<usize>| group.iter().any(|&other| own[other].or(slopes[other][part]).is_some());
        let joined = groups.extract_if(.., touches).flatten().chain([part]).collect();
        groups.push(joined);
    }
    groups
}

/// The `t[i - 1]` of `t[i] = matrix[i] t[i - 1] + added[i]`, from zero. The matrix is given row by row.
fn solve<'t>(matrix: &[Expr<'t>], added: &[Expr<'t>], axes: &[usize], reverse: bool) -> Vec<Expr<'t>> {
    let (size, cells) = (added.len(), matrix.len());
    let is_diagonal = |cell: usize| cell < cells && cell.is_multiple_of(size + 1);
    let identity: Vec<_> =
        (0..cells + size).map(|cell| added[0].like(i32::from(is_diagonal(cell)))).collect();
    let affine = Combiner::new("affine", &identity, Order::Kept, |first, then| {
        // A zero cuts the recurrence, at a segment's start for one, whatever lies beyond it.
        let product = |a: Expr<'t>, b: Expr<'t>| zero_wins(a * b, a.eq(0) | b.eq(0));
        let dot = |row: usize, start: usize, stride: usize| {
            let products = (0..size).map(|k| product(then[row * size + k], first[start + k * stride]));
            products.reduce(|a, b| a + b).expect("a state has a part")
        };
        let composed = (0..cells).map(|cell| dot(cell / size, cell % size, size));
        composed.chain((0..size).map(|row| dot(row, cells, 1) + then[cells + row])).collect()
    });
    affine.scan(&[matrix, added].concat(), axes, true, reverse).split_off(cells)
}
