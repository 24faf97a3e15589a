//! The reductions: each lifts elements to states, folds them with a monoid, and finishes.

use super::closures;
use super::folding::Folding;
use super::monoids::{self, End};
use super::squares::{self, Scales, Squares};
use super::{Call, Tensor, Value};
use crate::term::Expr;
use crate::{DType, Result};

/// Up to this length a group stays on chip, where two passes of plain sums take fewer instructions than one of moments.
const LONGEST_TWO_PASS_GROUP: usize = 64;

/// Reduces `x`, made ready by `prepare`, with `body`.
fn reduction<'t>(
    call: &Call<'t>,
    prepare: fn(Tensor<'t>) -> Tensor<'t>,
    body: impl FnOnce(&Folding<'t>, Expr<'t>) -> Result<Expr<'t>>,
) -> Result<Tensor<'t>> {
    let x = prepare(call.array("x")?);
    let folding = Folding::of_reduction(call, x)?;
    Ok(folding.finish(x, body(&folding, x.x)?))
}

/// Statistics of integers are `f64`.
fn statistical(x: Tensor<'_>) -> Tensor<'_> {
    if x.dtype.is_float() { x } else { x.cast(DType::F64) }
}

fn truth(x: Tensor<'_>) -> Tensor<'_> {
    x.cast(DType::Bool)
}

pub(crate) fn sum<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    reduction(call, monoids::accumulated, |folding, x| Ok(folding.sum(x)))
}

pub(crate) fn prod<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    reduction(call, monoids::accumulated, |folding, x| Ok(folding.fold(&monoids::product(x), &[x])[0]))
}

fn extreme<'t>(call: &Call<'t>, end: End) -> Result<Tensor<'t>> {
    reduction(
        call,
        |x| x,
        |folding, x| {
            let monoid = monoids::extreme(x, end);
            let found = folding.fold(&monoid, &[x])[0];
            let Some(initial) = call.get("initial").given() else {
                return folding.nonempty(call.function.name(), found);
            };
            let initial = initial.single()?.storable_in(x.dtype())?.x.convert(x.dtype());
            Ok(if end == End::Least { found.min(initial) } else { found.max(initial) })
        },
    )
}

pub(crate) fn min<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    extreme(call, End::Least)
}

pub(crate) fn max<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    extreme(call, End::Greatest)
}

fn extreme_position<'t>(call: &Call<'t>, end: End) -> Result<Tensor<'t>> {
    reduction(call, |x| x, |folding, x| folding.nonempty(call.function.name(), folding.find(x, end)))
}

pub(crate) fn argmin<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    extreme_position(call, End::Least)
}

pub(crate) fn argmax<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    extreme_position(call, End::Greatest)
}

pub(crate) fn mean<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    reduction(call, statistical, |folding, x| Ok(squares::mean(folding, x)))
}

/// `finish` is given the variance of `x` over some unit, and that unit.
fn variance<'t>(call: &Call<'t>, finish: fn(Expr<'t>, Expr<'t>) -> Expr<'t>) -> Result<Tensor<'t>> {
    reduction(call, statistical, |folding, x| {
        let (sum, unit) = match folding.first(x).filter(|_| folding.has_at_most(LONGEST_TWO_PASS_GROUP)) {
            Some(first) => {
                let Squares { sum, unit, .. } = squares::of_deviations(folding, x, first);
                (sum, unit)
            }
            None if x.terms.options.few_threads && folding.can_spread() => {
                deviations_in_two_passes(folding, x)
            }
            None => deviations_in_one_pass(folding, x),
        };
        let mut count = folding.count().cast(x.dtype());
        if let Some(ddof) = call.get("ddof").given() {
            count = (count - ddof.single()?.numeric()?.x.convert(x.dtype())).max(0);
        }
        Ok(finish(sum / count, unit))
    })
}

/// The sum of squared deviations of `x` over some unit, and that unit.
fn deviations_in_one_pass<'t>(folding: &Folding<'t>, x: Expr<'t>) -> (Expr<'t>, Expr<'t>) {
    let scales = Scales::for_data(x);
    // The difference of two halves cannot overflow.
    let (x, unit) = if scales == Scales::None { (x, 1) } else { (x * 0.5, 2) };
    let state = folding.fold(&monoids::moments(x, scales), &monoids::moments_of(x, scales));
    let squares = Squares::best(&state[2..], None);
    // A mean less itself is 0, or NaN where a lone element is not finite.
    (squares.sum + state[1].apply(crate::Op::Sub, &[state[1]]), squares.unit * unit)
}

/// The same from the mean, which takes a quarter of the instructions. It works on halves, whose differences cannot overflow.
fn deviations_in_two_passes<'t>(folding: &Folding<'t>, x: Expr<'t>) -> (Expr<'t>, Expr<'t>) {
    let offsets = |centre: Expr<'t>| x.fma(x.like(0.5), folding.spread(-centre));
    // Offsets from the first value make the mean of a constant group exact.
    let centre = match folding.first(x) {
        Some(first) => first * 0.5 + squares::mean(folding, offsets(first * 0.5)),
        None => squares::mean(folding, x) * 0.5,
    };
    let (squares, [_, variance]) = squares::corrected(folding, offsets(centre), Scales::for_data(x), None);
    (variance * folding.count().cast(x.dtype()), squares.unit * 2)
}

pub(crate) fn var<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    variance(call, |variance, unit| variance * unit * unit)
}

pub(crate) fn std<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    variance(call, |variance, unit| variance.sqrt() * unit)
}

pub(crate) fn norm<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    reduction(call, statistical, |folding, x| {
        let squares = Scales::for_data(x).sum(folding, x, None);
        Ok(squares.sum.sqrt() * squares.unit)
    })
}

pub(crate) fn any<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    reduction(call, truth, |folding, x| Ok(folding.fold(&monoids::extreme(x, End::Greatest), &[x])[0]))
}

pub(crate) fn all<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    reduction(call, truth, |folding, x| Ok(folding.fold(&monoids::extreme(x, End::Least), &[x])[0]))
}

pub(crate) fn count_nonzero<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    reduction(call, |x| truth(x).cast(DType::I64), |folding, x| Ok(folding.sum(x)))
}

pub(crate) fn logsumexp<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    reduction(call, Tensor::floating, |folding, x| {
        let state = folding.fold(&monoids::scaled_exponentials(x), &[x, x.like(0)]);
        Ok(state[0] + state[1].log1p())
    })
}

pub(crate) fn reduce<'t>(call: &Call<'t>) -> Result<Value<'t>> {
    let (parts, combiner) = closures::monoid(call)?;
    let folding = Folding::of_reduction(call, parts[0])?;
    let state = folding.fold(&combiner, &parts.iter().map(|part| part.x).collect::<Vec<_>>());
    Ok(Value::List(
        parts.iter().zip(state).map(|(&part, result)| Value::Tensor(folding.finish(part, result))).collect(),
    ))
}
