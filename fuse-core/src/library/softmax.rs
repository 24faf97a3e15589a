//! Softmax and its logarithm. Each stays one term until the rewrite pass chooses one of its two forms.

use super::folding::Folding;
use super::monoids::{self, End};
use super::{Call, Tensor};
use crate::Result;
use crate::term::{Expr, Primitive};

fn deferred<'t>(call: &Call<'t>, log: bool) -> Result<Tensor<'t>> {
    Folding::map_rows(call, |rows, x| {
        let operands: Vec<_> = [x].into_iter().chain(rows.mask()).collect();
        Ok(x.terms.push(
            Primitive::Softmax { axes: rows.axes().to_vec(), log },
            &operands,
            x.dtype(),
            &x.shape(),
        ))
    })
}

pub(crate) fn softmax<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    deferred(call, false)
}

pub(crate) fn log_softmax<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    deferred(call, true)
}

/// How the peak of a row and the sum of its exponentials are found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// One cheap fold for each.
    TwoFolds,
    /// One fold for both, which costs an exponential for each combination (Milakov and Gimelshein, 2018).
    Online,
}

/// A [`Primitive::Softmax`] of `operands`, in folds and maps.
pub(crate) fn expand<'t>(operands: &[Expr<'t>], axes: &[usize], log: bool, form: Form) -> Expr<'t> {
    let x = operands[0];
    let rows = Folding::along(Tensor { mask: operands.get(1).copied(), ..Tensor::new(x) }, axes.to_vec());
    // The logarithm needs the sum without the peak's own term of 1, which would round a small rest away.
    let (shifted, sum) = if form == Form::Online {
        let state = rows.fold(&monoids::scaled_exponentials(x), &[x, x.like(0)]);
        // As with two folds, an infinite peak makes the whole row NaN.
        let (shifted, rest) = (x - state[0], state[0].fma(x.like(0), state[1]));
        (shifted, if log { rest } else { rest + 1 })
    } else {
        let shifted = x - rows.fold(&monoids::extreme(x, End::Greatest), &[x])[0];
        let rest = || {
            let is_peak = shifted.eq(0);
            rows.sum(is_peak.select(0, shifted.exp())) + (rows.sum(is_peak.cast(x.dtype())) - 1)
        };
        (shifted, if log { rest() } else { rows.sum(shifted.exp()) })
    };
    if log { shifted - sum.log1p() } else { shifted.exp() * (x.like(1) / sum) }
}
