//! Chooses the form of each matrix product. The choice ignores the rows and the batch, so that these change no bit.

use std::ops::RangeInclusive;

use super::rebuild::Site;
use crate::DType;
use crate::library::masks::{masked_axis, unshaped};
use crate::library::products::sum_of_products;
use crate::target::{LONGEST_TREE_ROW, LONGEST_UNROLLED_INNER, PlanOptions, TINY_FOLD};
use crate::term::{AxisMap, Expr, Primitive, RowFunction, Weights, broadcast_shapes};

/// In a loop, a product by a matrix of up to this many elements is a fold, so that the loop can keep its state on chip.
const LARGEST_REPEATED_MATRIX: usize = 1024;
/// With fewer terms a fold is as quick. With more, a matrix of a few rows would lose much by leaving most lanes idle.
const STREAMED_TERMS: RangeInclusive<usize> = 32..=1 << 16;

/// `is_repeated` says whether the passes of a loop change the product.
pub(super) fn choose_form<'t>(site: &Site<'t>, options: PlanOptions, is_repeated: bool) -> Option<Expr<'t>> {
    let (Primitive::Product(..), &[a, b, ..]) = (&site.primitive, &site.operands[..]) else { return None };
    let [.., inner, columns] = b.shape()[..] else { unreachable!("its operands are matrices") };
    // These would leave most of a tile idle, and as folds they fuse with more.
    let is_slight = columns == 1 && (options.many_threads || !streams_a_matrix(a, b))
        || inner <= TINY_FOLD
        || inner.max(columns) < LONGEST_TREE_ROW
        || options.many_threads
            && b.dtype().size() > 2
            && (inner <= LONGEST_UNROLLED_INNER || is_repeated && inner * columns <= LARGEST_REPEATED_MATRIX);
    if is_slight || !options.many_threads && !b.dtype().is_float() {
        return Some(sum_of_products(a, b));
    }
    if !(options.fuse && options.many_threads) {
        return None;
    }
    let (rank, dtype) = (a.rank(), b.dtype());
    let bounded = bounded(a, rank - 1).zip(bounded(b, rank - 2)).filter(|(a, b)| a.1.id == b.1.id);
    let (a, b, length) = bounded.map_or((a, b, None), |(a, b)| (a.0, b.0.cast(dtype), Some(a.1)));
    let Some(scores) = scores(a, dtype, length).filter(|scores| scores.dtype() == dtype.wide()) else {
        return length.map(|_| a.cast(dtype).product(b, Weights::Plain, length));
    };
    let mixed = scores.product(b, Weights::Softmax, length);
    // No weights have no total to divide by.
    Some(length.map_or(mixed, |length| length.gt(0).select(mixed, 0)))
}

/// Whether the product of `a` and the vector `b` only reads an input matrix where it lies. The CPU's thin product does
/// that twice as fast as a fold, unless it must widen `f16`s first.
fn streams_a_matrix(mut a: Expr<'_>, b: Expr<'_>) -> bool {
    while let Primitive::View(_) = a.primitive() {
        a = a.operands()[0];
    }
    matches!(a.primitive(), Primitive::Input(_))
        && [a, b].iter().all(|own| own.rank() == 2)
        && b.dtype() != DType::F16
        && STREAMED_TERMS.contains(&b.shape()[0])
}

/// If `factor` is zero from some length on along `axis`: what it is before that, and the length for each matrix.
fn bounded(factor: Expr<'_>, axis: usize) -> Option<(Expr<'_>, Expr<'_>)> {
    let wide = if factor.dtype() == factor.dtype().wide() { factor } else { *factor.operands().first()? };
    let (Primitive::Select, &[mask, x, other]) = (wide.primitive(), &wide.operands()[..]) else {
        return None;
    };
    let (length, mut shape) = (length(mask, axis)?, factor.shape());
    shape[factor.rank() - 2..].fill(1);
    let is_plain = other.id == x.like(0).id && [wide, x].iter().all(|own| own.shape() == factor.shape());
    let is_cast = wide.id == factor.id || factor.primitive() == Primitive::Cast;
    let fits = broadcast_shapes(&length.shape(), &shape).as_ref() == Some(&shape);
    // With all its axes, a length is one term for both factors.
    let own = || [vec![1; shape.len() - length.rank()], length.shape()].concat();
    (is_plain && is_cast && fits).then(|| (x, unshaped(length).reshape(&own()).broadcast(&shape)))
}

/// The lengths of a mask that is a [`Primitive::Prefix`] along `axis`, perhaps broadcast.
fn length(mask: Expr<'_>, axis: usize) -> Option<Expr<'_>> {
    let prefix = if let Primitive::View(_) = mask.primitive() { mask.operands()[0] } else { mask };
    let is_prefix = matches!(prefix.primitive(), Primitive::Prefix(_))
        && broadcast_shapes(&prefix.shape(), &mask.shape()) == Some(mask.shape())
        && prefix.broadcast(&mask.shape()).id == mask.id;
    (is_prefix && masked_axis(prefix, mask.rank()) == axis).then(|| prefix.operands()[0])
}

/// The value whose rows `weights` is the softmax of, apart from rounding to `dtype`. The rows must be as long as `bound`.
fn scores<'t>(weights: Expr<'t>, dtype: DType, bound: Option<Expr<'t>>) -> Option<Expr<'t>> {
    let (shape, last) = (weights.shape(), weights.rank().checked_sub(1)?);
    let (source, inner) = (*weights.operands().first()?, |source| scores(source, dtype, bound));
    let keeps_rows = source.shape().last() == shape.last();
    match weights.primitive() {
        Primitive::Rows { function: RowFunction::Softmax, axes } if axes == [last] => {
            let is_same = match (weights.operands().get(1), bound) {
                (Some(&mask), Some(bound)) => root(length(mask, mask.rank() - 1)?).id == root(bound).id,
                (mask, bound) => mask.is_none() && bound.is_none(),
            };
            is_same.then_some(source)
        }
        Primitive::Cast
            if [weights, source].iter().all(|own| [dtype, dtype.wide()].contains(&own.dtype())) =>
        {
            inner(source)
        }
        Primitive::Reshape if keeps_rows => Some(inner(source)?.reshape(&shape)),
        Primitive::View(maps) if keeps_rows => {
            let (own, others) = maps.split_last()?;
            let is_apart = others.iter().flat_map(|map| &map.steps).all(|step| step.0 != last);
            (*own == AxisMap::along(last) && is_apart).then_some(inner(source)?.view(maps, &shape))
        }
        _ => None,
    }
}

/// What `x` is a view of.
fn root(mut x: Expr<'_>) -> Expr<'_> {
    while let Primitive::View(_) | Primitive::Reshape = x.primitive() {
        x = x.operands()[0];
    }
    x
}
