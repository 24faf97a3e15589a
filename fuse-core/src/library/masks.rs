//! Values with an axis whose length is known only when the program runs.
//!
//! Such a value keeps its longest shape, beside a mask that broadcasts against it. The mask of a slice is a
//! [`Primitive::Prefix`], which may vary along other axes too. That of a filter varies along its first axis alone.
//! A mask has no axis before the first that matters, so equal masks are one term.

use super::Tensor;
use crate::term::{Expr, Primitive};
use crate::{Error, ErrorKind, Result};

/// The axis of `mask` along which it leaves elements out.
fn own_axis(mask: Expr<'_>) -> usize {
    if let Primitive::Prefix(axis) = mask.primitive() { axis } else { 0 }
}

/// The axis whose length `mask` sets, in a value of `rank` axes.
pub(crate) fn masked_axis(mask: Expr<'_>, rank: usize) -> usize {
    rank - mask.rank() + own_axis(mask)
}

/// Whether the length differs from one entry of the other axes to the next.
pub(crate) fn is_ragged(mask: Expr<'_>) -> bool {
    mask.len() != mask.shape()[own_axis(mask)]
}

/// The mask of the first `len` of `extent` positions along `axis`. `len` has extent 1 there.
pub(crate) fn prefix<'t>(len: Expr<'t>, axis: usize, extent: usize) -> Expr<'t> {
    let mut shape = len.shape();
    let first = shape[..axis].iter().position(|&extent| extent != 1).unwrap_or(axis);
    let len = unshaped(len).reshape(&shape[first..]);
    shape[axis] = extent;
    len.terms.push(Primitive::Prefix(axis - first), &[len], crate::DType::Bool, &shape[first..])
}

pub(crate) fn unshaped(mut x: Expr<'_>) -> Expr<'_> {
    while x.primitive() == Primitive::Reshape {
        x = x.operands()[0];
    }
    x
}

/// The mask of a value of `rank` axes, for one of `new_rank` axes. `place` says where an axis goes, if it stays whole.
pub(crate) fn moved<'t>(
    mask: Expr<'t>,
    rank: usize,
    new_rank: usize,
    place: impl Fn(usize) -> Option<usize>,
) -> Result<Expr<'t>> {
    let (extents, own, mut shape) = (mask.shape(), own_axis(mask), vec![1; new_rank]);
    let place = |axis: usize| place(rank - extents.len() + axis);
    let others: Vec<_> = (0..extents.len()).filter(|&axis| axis != own && extents[axis] != 1).collect();
    let places: Option<Vec<_>> = others.iter().map(|&axis| place(axis)).collect();
    let (Some(axis), Some(places)) = (place(own), places.filter(|places| places.is_sorted())) else {
        let message = "this needs a length that is not known while the program is planned";
        return Err(Error::new(ErrorKind::Shape, message)
            .with_help("keep the filtered or sliced axis whole, and the axes that its length varies along"));
    };
    others.iter().zip(places).for_each(|(&from, to)| shape[to] = extents[from]);
    if let Primitive::Prefix(_) = mask.primitive() {
        return Ok(prefix(mask.operands()[0].reshape(&shape), axis, extents[own]));
    }
    shape[axis] = extents[own];
    Ok(unshaped(mask).reshape(&shape[axis..]))
}

impl<'t> Tensor<'t> {
    /// The axis whose length is not known, if it has one.
    pub fn masked_axis(self) -> Option<usize> {
        self.mask.map(|mask| masked_axis(mask, self.x.rank()))
    }

    /// `x`, which has this value's elements, with each axis where `place` says if it stays whole.
    pub fn moved_to(self, x: Expr<'t>, place: impl Fn(usize) -> Option<usize>) -> Result<Tensor<'t>> {
        let mask = self.mask.map(|mask| moved(mask, self.x.rank(), x.rank(), place));
        Ok(Tensor { mask: mask.transpose().map_err(|error| error.at(self.node))?, ..self.with(x) })
    }
}
