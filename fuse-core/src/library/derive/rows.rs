//! The rules of reductions and row functions. Their terms guard against overflow, and would give long derivatives.

use std::rc::Rc;

use super::linear::LinearMap;
use super::{Linear, Tangent, moves};
use crate::Result;
use crate::library::folding::Folding;
use crate::library::rows::Form;
use crate::library::{Call, norms, softmax};
use crate::term::{Expr, RowFunction};

/// The groups of elements that a call folds, however they are chosen.
#[derive(Clone)]
struct Groups<'t> {
    folding: Rc<Folding<'t>>,
    x: Expr<'t>,
}

impl<'t> Groups<'t> {
    fn of_reduction(call: &Call<'t>) -> Result<Groups<'t>> {
        let x = call.array("x")?;
        Ok(Groups { folding: Rc::new(Folding::of_reduction(call, x)?), x: x.x })
    }

    fn of_rows(call: &Call<'t>) -> Result<Groups<'t>> {
        let x = call.array("x")?.floating();
        Ok(Groups { folding: Rc::new(Folding::of_rows(call, x)?), x: x.x })
    }

    /// The tangent of the elements that are in a group.
    fn tangent<'a>(&self, d: &'a Linear<'t>) -> Tangent<'a, 't> {
        d.of(self.x).only_where(self.folding.members())
    }

    /// The sum of each group, and its transpose, which spreads a value over each.
    fn maps(&self) -> [LinearMap<'t>; 2] {
        let (folding, own) = (self.folding.clone(), self.clone());
        let spread = move |totals: Expr<'t>| {
            let spread = own.folding.spread(totals).broadcast(&own.x.shape());
            own.folding.members().map_or(spread, |members| members.select(spread, 0))
        };
        let (sum, leaves_out) = (move |x| folding.sum(x), self.folding.members().is_some());
        [
            LinearMap::fixed(sum.clone(), spread.clone(), [true, leaves_out]),
            LinearMap::fixed(spread, sum, [leaves_out, true]),
        ]
    }

    fn sum<'a>(&self, tangent: Tangent<'a, 't>) -> Tangent<'a, 't> {
        match self.folding.plain_axes() {
            Some(axes) => tangent.only_where(self.folding.members()).sum(axes),
            None => tangent.through(self.maps()[0].clone(), self.x, self.folding.sum(self.x)),
        }
    }

    fn spread<'a>(&self, totals: Tangent<'a, 't>) -> Tangent<'a, 't> {
        match self.folding.plain_axes() {
            Some(_) => totals.broadcast(&self.x.shape()).only_where(self.folding.members()),
            None => totals.through(self.maps()[1].clone(), self.folding.sum(self.x), self.x),
        }
    }

    fn count(&self) -> Expr<'t> {
        self.folding.count().cast(self.x.dtype())
    }

    /// For each element, minus the mean of `tangent` over its group.
    fn less_mean<'a>(&self, tangent: Tangent<'a, 't>) -> Tangent<'a, 't> {
        self.spread(self.sum(tangent) * (self.x.like(-1) / self.count()))
    }

    /// The result `y` of a reduction, with the folded axes kept.
    fn kept(&self, y: Expr<'t>) -> Expr<'t> {
        y.reshape(&self.folding.sum(self.x).shape())
    }

    /// `totals` in the shape of the result `y`.
    fn finish<'a>(&self, totals: Tangent<'a, 't>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
        Ok(moves::reshape(totals, self.kept(y), y))
    }
}

pub(crate) fn sum<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let groups = Groups::of_reduction(call)?;
    groups.finish(groups.sum(d.of(groups.x)), y)
}

pub(crate) fn mean<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let groups = Groups::of_reduction(call)?;
    groups.finish(groups.sum(d.of(groups.x)) / groups.count(), y)
}

/// Equal extremes share alike.
pub(crate) fn extreme<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let groups = Groups::of_reduction(call)?;
    let extreme = groups.folding.spread(groups.kept(y));
    let wins = groups.x.eq(extreme) | groups.x.is_nan();
    let (mut ties, mut total) =
        (groups.folding.sum(wins.cast(y.dtype())), groups.sum(groups.tangent(d).only(wins)));
    if let Some(initial) = call.get("initial").given() {
        let initial = initial.single()?.x.convert(y.dtype());
        let wins = initial.eq(groups.kept(y)) | initial.is_nan();
        (ties, total) = (ties + wins.cast(y.dtype()), total + d.of(initial).only(wins));
    }
    groups.finish(total / ties, y)
}

/// Half the tangent of the variance.
fn half_variance<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, groups: &Groups<'t>) -> Result<Tangent<'a, 't>> {
    let (own, x, mut count) = (groups.clone(), groups.x, groups.count());
    let deviations = x - groups.folding.spread(groups.folding.sum(x) / count);
    let deviations =
        d.tape.with_rule(deviations, vec![x], move |d, _| Ok(own.tangent(d) + own.less_mean(d.of(x))));
    let mut total = groups.sum(groups.tangent(d) * deviations);
    if let Some(ddof) = call.get("ddof").given() {
        let ddof = ddof.single()?.x.convert(x.dtype());
        count = (count - ddof).max(0);
        total = total + d.of(ddof) * (groups.folding.sum(deviations * deviations) / (count * 2));
    }
    Ok(total / count)
}

pub(crate) fn var<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let groups = Groups::of_reduction(call)?;
    groups.finish(half_variance(d, call, &groups)? * 2, y)
}

pub(crate) fn std<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let groups = Groups::of_reduction(call)?;
    Ok(over_root(groups.finish(half_variance(d, call, &groups)?, y)?, y))
}

pub(crate) fn norm<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let groups = Groups::of_reduction(call)?;
    Ok(over_root(groups.finish(groups.sum(groups.tangent(d) * groups.x), y)?, y))
}

/// The tangent of the square root `y`, from half that of its square. It is 0 where the root is.
fn over_root<'a, 't>(half: Tangent<'a, 't>, y: Expr<'t>) -> Tangent<'a, 't> {
    (half / y).only(y.ne(0))
}

/// The tangent of `log_softmax`, given the softmax.
fn centred<'a, 't>(d: &'a Linear<'t>, groups: &Groups<'t>, weights: Expr<'t>) -> Tangent<'a, 't> {
    groups.tangent(d) + groups.spread(-groups.sum(groups.tangent(d) * weights))
}

/// `weights`, which are the softmax of the groups, for use in a rule.
fn as_softmax<'t>(d: &Linear<'t>, groups: &Groups<'t>, weights: Expr<'t>) -> Expr<'t> {
    let own = groups.clone();
    d.tape.with_rule(weights, vec![groups.x], move |d, y| Ok(centred(d, &own, y) * y))
}

pub(crate) fn logsumexp<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let groups = Groups::of_reduction(call)?;
    // This form has the same fold as the function itself.
    let weights = as_softmax(d, &groups, softmax::expand(&groups.folding, groups.x, false, Form::OneFold));
    groups.finish(groups.sum(groups.tangent(d) * weights), y)
}

pub(crate) fn softmax<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    Ok(centred(d, &Groups::of_rows(call)?, y) * y)
}

pub(crate) fn log_softmax<'a, 't>(
    d: &'a Linear<'t>,
    call: &Call<'t>,
    _: Expr<'t>,
) -> Result<Tangent<'a, 't>> {
    let groups = Groups::of_rows(call)?;
    Ok(centred(d, &groups, as_softmax(d, &groups, groups.folding.deferred(RowFunction::Softmax, &[]))))
}

pub(crate) fn rms_norm<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let groups = Groups::of_rows(call)?;
    let (eps, ordinary_eps) = norms::eps(call, groups.x)?;
    let [scale, root] = norms::rms_factors(&groups.folding, groups.x, eps, ordinary_eps);
    let factor = groups.folding.spread(scale * root).broadcast(&y.shape());
    Ok(normalised(d, &groups, false, [y, factor, eps]))
}

pub(crate) fn layer_norm<'a, 't>(d: &'a Linear<'t>, call: &Call<'t>, y: Expr<'t>) -> Result<Tangent<'a, 't>> {
    let groups = Groups::of_rows(call)?;
    let (eps, ordinary_eps) = norms::eps(call, groups.x)?;
    let factor = groups.folding.deferred(RowFunction::LayerNormFactor { ordinary_eps }, &[eps]);
    Ok(normalised(d, &groups, true, [y, factor, eps]))
}

/// The tangent of `y`, which is `factor` times the elements, less their mean if it `is_centred`.
fn normalised<'a, 't>(
    d: &'a Linear<'t>,
    groups: &Groups<'t>,
    is_centred: bool,
    [y, factor, eps]: [Expr<'t>; 3],
) -> Tangent<'a, 't> {
    /// The elements' tangent times the factor, and the factor's tangent over the factor.
    fn parts<'a, 't>(
        d: &'a Linear<'t>,
        groups: &Groups<'t>,
        [y, factor, eps]: [Expr<'t>; 3],
    ) -> [Tangent<'a, 't>; 2] {
        let (scaled, of_eps) =
            (groups.tangent(d) * factor, (d.of(eps) * -0.5).only_where(groups.folding.members()));
        [scaled, groups.less_mean(scaled * y) + of_eps * factor * factor]
    }
    let own = groups.clone();
    let factor = d.tape.with_rule(factor, vec![groups.x, eps], move |d, factor| {
        Ok(parts(d, &own, [y, factor, eps])[1] * factor)
    });
    let [scaled, growth] = parts(d, groups, [y, factor, eps]);
    (if is_centred { scaled + groups.less_mean(scaled) } else { scaled }) + growth * y
}
