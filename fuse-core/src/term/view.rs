//! Terms that only move elements.

use super::{Expr, Primitive, Scatter};

/// An operand's index along one axis: `offset`, plus a step for each move along some of the view's axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AxisMap {
    pub offset: i64,
    /// Pairs of an axis of the view and its step. A sliding window has two. An axis that is broadcast has step 0.
    pub steps: Vec<(usize, i64)>,
}

impl AxisMap {
    pub fn along(from: usize) -> AxisMap {
        AxisMap::strided(from, 0, 1)
    }

    /// Whether each of `maps` follows the axis of its own number.
    pub fn are_along(maps: &[AxisMap]) -> bool {
        maps.iter().enumerate().all(|(axis, map)| *map == AxisMap::along(axis))
    }

    pub fn strided(from: usize, offset: i64, step: i64) -> AxisMap {
        AxisMap { offset, steps: vec![(from, step)] }
    }

    pub fn at(offset: i64) -> AxisMap {
        AxisMap { offset, steps: Vec::new() }
    }

    /// The least and the greatest index that it gives in a view of `shape`, which is not empty.
    pub fn ends(&self, shape: &[usize]) -> (i64, i64) {
        ends(self.offset, self.steps.iter().map(|&(from, step)| (step, shape[from])))
    }
}

/// The least and the greatest position that is reached from `offset` along dimensions of these steps and extents.
pub(crate) fn ends(offset: i64, dimensions: impl Iterator<Item = (i64, usize)>) -> (i64, i64) {
    dimensions.fold((offset, offset), |(low, high), (step, extent)| {
        let reach = step * (extent as i64 - 1);
        (low + reach.min(0), high + reach.max(0))
    })
}

impl<'t> Expr<'t> {
    pub fn view(self, maps: Vec<AxisMap>, shape: &[usize]) -> Expr<'t> {
        let source = self.strong();
        if source.term().shape[..] == *shape && AxisMap::are_along(&maps) {
            return source;
        }
        self.terms.push(Primitive::View(maps), &[source], source.dtype(), shape)
    }

    pub fn broadcast(self, shape: &[usize]) -> Expr<'t> {
        let own = self.shape();
        let added = shape.len() - own.len();
        let map = |axis: usize| AxisMap::strided(added + axis, 0, (own[axis] == shape[added + axis]).into());
        self.view((0..own.len()).map(map).collect(), shape)
    }

    pub fn reshape(self, shape: &[usize]) -> Expr<'t> {
        let source = self.strong();
        if source.term().shape[..] == *shape {
            source
        } else {
            self.terms.push(Primitive::Reshape, &[source], source.dtype(), shape)
        }
    }

    /// The value without `axes`, which have extent 1.
    pub fn squeeze(self, axes: &[usize]) -> Expr<'t> {
        let (mut maps, mut shape) = (Vec::new(), Vec::new());
        for (axis, extent) in self.shape().into_iter().enumerate() {
            maps.push(if axes.contains(&axis) { AxisMap::at(0) } else { AxisMap::along(shape.len()) });
            shape.extend((!axes.contains(&axis)).then_some(extent));
        }
        self.view(maps, &shape)
    }

    pub fn flatten(self) -> Expr<'t> {
        self.reshape(&[self.len()])
    }

    /// The elements of a one-dimensional value laid along `axes` of `shape`, and repeated along the others.
    pub fn spread(self, axes: &[usize], shape: &[usize]) -> Expr<'t> {
        let extents: Vec<_> = axes.iter().map(|&axis| shape[axis]).collect();
        self.reshape(&extents).view(axes.iter().copied().map(AxisMap::along).collect(), shape)
    }

    /// A one-dimensional value as axis `axis` of `rank` axes, the others of extent 1.
    pub fn spread_along(self, axis: usize, rank: usize) -> Expr<'t> {
        self.reshape(&(0..rank).map(|own| if own == axis { self.len() } else { 1 }).collect::<Vec<_>>())
    }

    /// `len` slices along `axis`, from `start`.
    pub fn slice(self, axis: usize, start: usize, len: usize) -> Expr<'t> {
        let mut shape = self.shape();
        let mut maps: Vec<_> = (0..shape.len()).map(AxisMap::along).collect();
        (shape[axis], maps[axis].offset) = (len, start as i64);
        self.view(maps, &shape)
    }

    /// `pieces` end to end along `axis`. They have one dtype, and agree in their other extents.
    pub fn join(pieces: &[Expr<'t>], axis: usize) -> Expr<'t> {
        let mut shape = pieces[0].shape();
        shape[axis] = pieces.iter().map(|piece| piece.term().shape[axis]).sum();
        match &pieces.iter().copied().filter(|piece| piece.len() > 0).collect::<Vec<_>>()[..] {
            [] => pieces[0].like(0).broadcast(&shape),
            [only] => *only,
            pieces => pieces[0].terms.push(Primitive::Join(axis), pieces, pieces[0].dtype(), &shape),
        }
    }

    /// The slices along `axis` at an `i64` index that is in range. The index's axes take its place.
    pub fn take(self, axis: usize, index: Expr<'t>) -> Expr<'t> {
        let mut shape = self.shape();
        shape.splice(axis..=axis, index.shape());
        self.gather(axis, index.view((axis..axis + index.rank()).map(AxisMap::along).collect(), &shape))
    }

    /// `len` flags, of which those at these positions are set, where `mask` holds. Other positions may be out of range.
    pub fn marks(self, mask: Expr<'t>, len: usize) -> Expr<'t> {
        let (terms, inside) = (self.terms, self.max(0).min(self.terms.number(len.saturating_sub(1))));
        terms.scatter(
            Scatter::StoreOverZeros,
            len,
            &self.shape(),
            &[[inside, terms.literal(true).strong(), mask]],
        )
    }

    /// Like [`Expr::take`], for an index that has the result's shape.
    pub fn gather(self, axis: usize, index: Expr<'t>) -> Expr<'t> {
        let source = self.strong();
        if source.len() == 0 {
            let zeros = source.like(0).broadcast(&index.shape());
            return index.fault().map_or(zeros, |fault| zeros.with_fault(fault));
        }
        self.terms.push(Primitive::Gather(axis), &[source, index], source.dtype(), &index.shape())
    }
}
