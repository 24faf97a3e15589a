//! Chooses the form of each matrix product. The choice ignores the rows and the batch, so that these change no bit.

use super::rebuild::Site;
use crate::library::products::sum_of_products;
use crate::target::{LONGEST_TREE_ROW, PlanOptions, TINY_FOLD};
use crate::term::{AxisMap, Expr, Primitive, RowFunction, Weights};

pub(super) fn choose_form<'t>(site: &Site<'t>, options: PlanOptions) -> Option<Expr<'t>> {
    let (Primitive::Product(_), &[a, b, ..]) = (&site.primitive, &site.operands[..]) else { return None };
    let [.., inner, columns] = b.shape()[..] else { unreachable!("its operands are matrices") };
    // These would leave most of a tile idle, and as folds they fuse with more.
    let is_slight = columns == 1 || inner <= TINY_FOLD || inner.max(columns) < LONGEST_TREE_ROW;
    if is_slight || !options.many_threads && !b.dtype().is_float() {
        return Some(sum_of_products(a, b));
    }
    let scores = scores(a).filter(|scores| scores.dtype() == b.dtype().wide())?;
    (options.fuse && options.many_threads).then(|| scores.product(b, Weights::Softmax))
}

/// The value whose rows `weights` is the softmax of, apart from rounding.
fn scores(weights: Expr<'_>) -> Option<Expr<'_>> {
    let (shape, last) = (weights.shape(), weights.rank().checked_sub(1)?);
    let source = *weights.operands().first()?;
    let keeps_rows = source.shape().last() == shape.last();
    match weights.primitive() {
        Primitive::Rows { function: RowFunction::Softmax, axes } if axes == [last] => {
            (weights.operands().len() == 1).then_some(source)
        }
        Primitive::Cast if weights.dtype().size() == 2 && weights.dtype().is_float() => scores(source),
        Primitive::Reshape if keeps_rows => Some(scores(source)?.reshape(&shape)),
        Primitive::View(maps) if keeps_rows => {
            let (own, others) = maps.split_last()?;
            let is_apart = others.iter().flat_map(|map| &map.steps).all(|step| step.0 != last);
            (*own == AxisMap::along(last) && is_apart).then_some(scores(source)?.view(maps, &shape))
        }
        _ => None,
    }
}
