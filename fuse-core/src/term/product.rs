//! Matrix products.

use super::{AxisMap, Expr, Primitive};

/// How a product reads its left operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Weights {
    /// As it is.
    Plain,
    /// As the softmax of each row, which is taken on the way. Only the rewrite pass makes these.
    Softmax,
}

impl<'t> Expr<'t> {
    /// The matrices `[..., m, k]` times the matrices `[..., k, n]`, which have the same leading axes and the same
    /// dtype. That may be `f16` or `bf16`. The result has its wide form.
    pub fn matmul(self, other: Expr<'t>) -> Expr<'t> {
        self.product(other, Weights::Plain, None)
    }

    /// If there is a `length`, of shape `[..., 1, 1]`, only so many of each sum's terms count.
    pub fn product(self, other: Expr<'t>, weights: Weights, length: Option<Expr<'t>>) -> Expr<'t> {
        let (mut shape, dtype) = (self.shape(), other.dtype().wide());
        shape[self.rank() - 1] = other.shape()[other.rank() - 1];
        if self.len() == 0 || other.len() == 0 {
            return self.terms.literal(0).cast(dtype).broadcast(&shape);
        }
        self.terms.push(
            Primitive::Product(weights, other.row_len()),
            &Vec::from_iter([self, other].into_iter().chain(length)),
            dtype,
            &shape,
        )
    }

    /// The value with its last two axes swapped.
    pub fn transposed(self) -> Expr<'t> {
        let (mut shape, rank) = (self.shape(), self.rank());
        let mut maps: Vec<_> = (0..rank).map(AxisMap::along).collect();
        shape.swap(rank - 2, rank - 1);
        maps.swap(rank - 2, rank - 1);
        self.view(maps, &shape)
    }
}
