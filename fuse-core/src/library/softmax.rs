//! Softmax and its logarithm. The form with one fold is the online softmax of Milakov and Gimelshein (2018).

use super::folding::Folding;
use super::monoids::{self, End};
use super::rows::Form;
use super::{Call, Tensor};
use crate::Result;
use crate::term::{Expr, RowFunction};

pub(crate) fn softmax<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    Folding::map_rows(call, |rows, _| Ok(rows.deferred(RowFunction::Softmax, &[])))
}

pub(crate) fn log_softmax<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    Folding::map_rows(call, |rows, _| Ok(rows.deferred(RowFunction::LogSoftmax, &[])))
}

pub(super) fn expand<'t>(rows: &Folding<'t>, x: Expr<'t>, log: bool, form: Form) -> Expr<'t> {
    // The logarithm needs the sum without the peak's own term of 1, which would round a small rest away.
    let (shifted, sum) = if form == Form::OneFold {
        let state = rows.fold(&monoids::scaled_exponentials(x), &[x, x.like(0)]);
        // As with two folds, an infinite peak makes the whole row NaN.
        let (shifted, rest) = (x - rows.spread(state[0]), state[0].fma(x.like(0), state[1]));
        (shifted, if log { rest } else { rest + 1 })
    } else {
        let shifted = x - rows.spread(rows.fold(&monoids::extreme(x, End::Greatest), &[x])[0]);
        let rest = || {
            let is_peak = shifted.eq(0);
            rows.sum(is_peak.select(0, shifted.exp())) + (rows.sum(is_peak.cast(x.dtype())) - 1)
        };
        (shifted, if log { rest() } else { rows.sum(shifted.exp()) })
    };
    if log { shifted - rows.spread(sum.log1p()) } else { shifted.exp() * rows.spread(x.like(1) / sum) }
}
