//! Functions that scale each element by something folded from its row.

use super::folding::Folding;
use super::monoids::{self, End};
use crate::Result;
use crate::check::{Call, Tensor};
use crate::plan::{LONGEST_BLOCK_ROW, LONGEST_HELD_COLUMN, LONGEST_HELD_ROW};
use crate::term::Expr;

fn row_function<'t>(
    call: &Call<'t>,
    body: impl FnOnce(&Folding<'t>, Expr<'t>) -> Result<Expr<'t>>,
) -> Result<Tensor<'t>> {
    let x = call.array("x")?.floating();
    Ok(x.with(body(&Folding::of_rows(call, x)?, x.x)?))
}

/// `x` less its row's greatest value, and the row's sum of the exponentials of that.
/// Past `longest_held`, each fold would be a pass over memory, so a GPU finds both with one costlier fold.
fn shifted<'t>(rows: &Folding<'t>, x: Expr<'t>, longest_held: usize) -> (Expr<'t>, Expr<'t>) {
    let longest_held = if rows.are_columns() { LONGEST_HELD_COLUMN } else { longest_held };
    if x.terms.many_threads && rows.len() > longest_held {
        let state = rows.fold(&monoids::scaled_exponentials(x), &[x, x.like(1)]);
        // As below, an infinite greatest value makes the whole row NaN.
        return (x - state[0], state[0].fma(x.like(0), state[1]));
    }
    let shifted = x - rows.fold(&monoids::extreme(x, End::Greatest), &[x])[0];
    (shifted, rows.sum(shifted.exp()))
}

pub(crate) fn softmax<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    row_function(call, |rows, x| {
        let (shifted, total) = shifted(rows, x, LONGEST_HELD_ROW);
        Ok(shifted.exp() * (x.like(1) / total))
    })
}

pub(crate) fn log_softmax<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    row_function(call, |rows, x| {
        // It mostly goes on to a loss, which is another stage.
        let (shifted, total) = shifted(rows, x, LONGEST_BLOCK_ROW);
        Ok(shifted - total.log())
    })
}

fn over_root_mean_square<'t>(call: &Call<'t>, rows: &Folding<'t>, x: Expr<'t>) -> Result<Expr<'t>> {
    let eps = match call.get("eps").given() {
        Some(eps) => eps.single()?.numeric()?.x.cast(x.dtype()),
        None => x.like(1e-5),
    };
    Ok(x * (rows.mean(x * x) + eps).rsqrt())
}

pub(crate) fn layer_norm<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    row_function(call, |rows, x| over_root_mean_square(call, rows, x - rows.mean(x)))
}

pub(crate) fn rms_norm<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    row_function(call, |rows, x| over_root_mean_square(call, rows, x))
}
