//! Terms that write at indices, or that name a position which changes from call to call.

use super::{AxisMap, Expr, Primitive, Terms};
use crate::host::Conversion;
use crate::range::Range;
use crate::{DType, NodeId, Op};

/// How deep an index is searched for its bounds.
const MOST_BOUNDED_DEPTH: usize = 8;

/// Which elements a [`Primitive::Update`](super::Primitive::Update) replaces.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Update {
    /// For each axis of the array, the position along it of each element of the value.
    pub maps: Vec<AxisMap>,
    /// For each index among the operands, the axis whose position it is added to.
    pub axes: Vec<usize>,
    pub overlap: Overlap,
}

/// Whether an [`Update`] may write an element twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Overlap {
    None,
    /// Only with the same value.
    Alike,
    /// With any values, of which the last in row-major order stays. That takes one thread.
    LastWins,
}

impl Terms {
    /// Runs `build` as if for `node`. The numbers that it takes from shapes are then that node's, whoever asks.
    pub fn blaming<T>(&self, node: NodeId, build: impl FnOnce() -> T) -> T {
        let origin = self.origin.replace(node);
        let built = build();
        self.origin.set(origin);
        built
    }
}

impl<'t> Expr<'t> {
    /// Notes that this counter of a loop goes from `start` up to `end`.
    pub fn note_count(self, start: i128, end: i128) {
        self.terms.counters.borrow_mut().insert(self.id, (start, (end - 1).max(start)));
    }

    /// Whether it is plain that this `i64` lies from 0 to below `len`, as a loop's counter often does.
    pub fn is_below(self, len: usize) -> bool {
        self.bounds(MOST_BOUNDED_DEPTH).is_some_and(|Range { low, high }| 0 <= low && high < len as i128)
    }

    /// Its least and its greatest value, if it is a sum or a product of counters, positions and fixed numbers.
    fn bounds(self, depth: usize) -> Option<Range> {
        let depth = depth.checked_sub(1).filter(|_| self.dtype() == DType::I64)?;
        let operand = |side: usize| self.operands()[side].bounds(depth);
        let range = match self.primitive() {
            Primitive::Carried { .. } => {
                let (low, high) = *self.terms.counters.borrow().get(&self.id)?;
                Range { low, high }
            }
            Primitive::Constant(constant) => Range::point(constant.value().to_i128()),
            Primitive::Uniform(uniform) => {
                Range::point(self.terms.scalars.borrow().fixed(uniform)?.to_i128())
            }
            Primitive::Iota => Range { low: 0, high: self.len() as i128 - 1 },
            Primitive::View(_) | Primitive::Reshape => operand(0)?,
            Primitive::Map(op @ (Op::Add | Op::Sub | Op::Mul)) => {
                Range::after(op, DType::I64, operand(0)?, operand(1)?)?
            }
            _ => return None,
        };
        range.fits(DType::I64).then_some(range)
    }

    /// An integer scalar as `i64`. A call is refused unless it is a position along an axis of `extent`.
    pub fn position_within(self, extent: usize) -> Expr<'t> {
        self.terms.settle(self.host().expect("it is a scalar"), DType::I64, Conversion::Position(extent))
    }
}
