//! Terms that write at indices, or that name a position which changes from call to call.

use super::{AxisMap, Expr, Terms};
use crate::host::Conversion;
use crate::{DType, NodeId};

/// Which elements a [`Primitive::Update`](super::Primitive::Update) replaces. No two get different values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Update {
    /// For each axis of the array, the position along it of each element of the value.
    pub maps: Vec<AxisMap>,
    /// For each index among the operands, the axis whose position it is added to.
    pub axes: Vec<usize>,
    /// Whether no element is written twice.
    pub is_distinct: bool,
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
    /// An integer scalar as `i64`. A call is refused unless it is a position along an axis of `extent`.
    pub fn position_within(self, extent: usize) -> Expr<'t> {
        self.terms.settle(self.host().expect("it is a scalar"), DType::I64, Conversion::Position(extent))
    }
}
