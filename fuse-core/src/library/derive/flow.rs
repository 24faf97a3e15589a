//! A derivative on its way through a linear program, in either direction.
//!
//! What an `if` does not take, or a slice leaves out, must add exactly 0. So its zeros have to survive any later
//! factor that is infinite or NaN. A flow remembers where they are, and restores them once after a run of factors.

use super::linear::Scaling;
use crate::Op;
use crate::term::{Expr, Primitive};

#[derive(Clone)]
pub(super) struct Flow<'t> {
    /// What it is worth, but for those zeros.
    value: Expr<'t>,
    /// It is zero wherever this does not hold.
    live: Option<Expr<'t>>,
    /// An earlier value, of which it is a multiple, and some of whose zeros stand for nothing at all.
    sparse: Option<Expr<'t>>,
}

impl<'t> Flow<'t> {
    pub fn new(value: Expr<'t>, has_zeros: bool) -> Flow<'t> {
        Flow { value, live: None, sparse: has_zeros.then_some(value) }
    }

    pub fn has_zeros(&self) -> bool {
        self.live.is_some() || self.sparse.is_some()
    }

    pub fn settled(&self) -> Expr<'t> {
        let value = self.unmasked();
        self.live.map_or(value, |live| live.select(value, 0))
    }

    /// The value where it is live.
    fn unmasked(&self) -> Expr<'t> {
        match self.sparse {
            Some(earlier) if earlier.id != self.value.id => zero_wins(self.value, earlier.eq(0)),
            _ => self.value,
        }
    }

    /// The flow after `step`, which makes no NaN of a zero.
    pub fn map(&self, step: impl FnOnce(Expr<'t>) -> Expr<'t>) -> Flow<'t> {
        let value = step(self.value);
        let sparse = self.sparse.map(|earlier| if earlier.id == self.value.id { value } else { earlier });
        Flow { value, sparse, ..*self }
    }

    pub fn scaled(&self, scaling: Scaling<'t>) -> Flow<'t> {
        let is_harmless = |factor: Expr<'t>| matches!(factor.primitive(), Primitive::Constant(constant) if constant.value().to_f64().is_normal());
        let flow = match scaling {
            Scaling::Negated => self.map(|value| -value),
            Scaling::Times(factor) if is_harmless(factor) => self.map(|value| value * factor),
            Scaling::Times(factor) => Flow { value: self.value * factor, ..*self },
            Scaling::Over(divisor) => Flow { value: self.value / divisor, ..*self },
            Scaling::Only(mask) => Flow { live: Some(self.live.map_or(mask, |live| live & mask)), ..*self },
        };
        flow.value.mark_boundary();
        flow
    }

    pub fn plus(&self, other: &Flow<'t>) -> Flow<'t> {
        let ids = |flow: &Flow<'t>| [flow.live, flow.sparse].map(|part| part.map(|x| x.id));
        if ids(self) == ids(other) {
            return Flow { value: add(self.value, other.value), ..*self };
        }
        match (self.live, other.live) {
            (Some(a), Some(b)) if negates(a, b) || negates(b, a) => {
                Flow::new(a.select(self.unmasked(), other.unmasked()), self.sparse.or(other.sparse).is_some())
            }
            _ => Flow::new(add(self.settled(), other.settled()), self.has_zeros() && other.has_zeros()),
        }
    }
}

/// `product`, or 0 where a factor `is_zero`. Only a NaN is replaced, so a zero by chance keeps its own derivative.
pub(super) fn zero_wins<'t>(product: Expr<'t>, is_zero: Expr<'t>) -> Expr<'t> {
    (is_zero & product.is_nan()).select(0, product)
}

/// `a + b`. A product that is one of them is not rounded first, which saves an instruction.
fn add<'t>(a: Expr<'t>, b: Expr<'t>) -> Expr<'t> {
    let fused = |product: Expr<'t>, addend: Expr<'t>| match product.operands()[..] {
        [left, right] if product.primitive() == Primitive::Map(Op::Mul) => Some(left.fma(right, addend)),
        _ => None,
    };
    fused(b, a).or_else(|| fused(a, b)).unwrap_or_else(|| a + b)
}

fn negates(a: Expr<'_>, b: Expr<'_>) -> bool {
    a.primitive() == Primitive::Map(Op::Xor) && a.operands()[0].id == b.id && a.id == (!b).id
}
