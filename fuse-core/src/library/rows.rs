//! The row functions that stay one term until the rewrite pass chooses one of their two forms.

use super::folding::Folding;
use super::{Tensor, norms, softmax};
use crate::DType;
use crate::term::{Expr, RowFunction};

/// How the two things that a row function needs of its row are found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// By one cheap fold after another.
    TwoFolds,
    /// By one fold, whose combination costs more.
    OneFold,
}

/// A [`Primitive::Rows`](crate::term::Primitive::Rows) of `operands`, in folds and maps.
pub(crate) fn expand<'t>(
    function: RowFunction,
    operands: &[Expr<'t>],
    axes: &[usize],
    form: Form,
) -> Expr<'t> {
    let (x, mask) = (operands[0], operands.get(1).copied().filter(|mask| mask.dtype() == DType::Bool));
    let rows = Folding::along(Tensor { mask, ..Tensor::new(x) }, axes.to_vec());
    apply(function, &rows, x, &operands[1 + usize::from(mask.is_some())..], form)
}

pub(super) fn apply<'t>(
    function: RowFunction,
    rows: &Folding<'t>,
    x: Expr<'t>,
    scalars: &[Expr<'t>],
    form: Form,
) -> Expr<'t> {
    match function {
        RowFunction::Softmax => softmax::expand(rows, x, false, form),
        RowFunction::LogSoftmax => softmax::expand(rows, x, true, form),
        RowFunction::LayerNorm { ordinary_eps } => norms::expand(rows, x, scalars[0], ordinary_eps, form)[0],
        RowFunction::LayerNormFactor { ordinary_eps } => {
            norms::expand(rows, x, scalars[0], ordinary_eps, form)[1]
        }
    }
}
