//! Index spaces.

use std::collections::BTreeSet;

use typed_index_collections::TiSlice;

use super::index::{Affine, Index, Variable};
use crate::action::Sorting;
use crate::signature::row_major_strides;
use crate::term::{Primitive, Term, TermId, element_count};

/// The dimensions of a stage, in the order of the axes that they came from. None has extent 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Space {
    pub extents: Vec<usize>,
    /// Which dimensions lie along a row; `None` until a fold or scan decides.
    pub along: Option<Vec<bool>>,
    /// How many axes its terms have, and how many of them a row runs through, those of extent 1
    /// included. So what shares a stage, and with that a fold's order, is the same for a batch of one.
    pub rank: usize,
    pub row_axes: usize,
    /// Whether a row is walked from its end.
    pub reversed: bool,
    /// Whether its points fold segments in loops. It then has no other fold, so a thread can take few points.
    pub has_segments: bool,
    /// Whether it is a pass of a radix sort, whose tiles suit nothing else.
    pub partitions: bool,
}

/// What a stage does something for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Level {
    Row,
    Item,
    /// Each element of the left operand of the products at this depth, or of a right operand.
    Left(usize),
    Right,
}

impl Space {
    pub fn open(shape: &[usize]) -> Space {
        Space {
            extents: shape.iter().copied().filter(|&extent| extent != 1).collect(),
            along: None,
            rank: shape.len(),
            row_axes: 0,
            reversed: false,
            has_segments: false,
            partitions: false,
        }
    }

    /// Splits dimensions wherever one of `shapes`, which have as many elements, starts an axis. An index into
    /// such a shape then needs no division. What nothing needs apart is merged again when the stage is finished.
    pub fn refined<'s>(mut self, shapes: impl Iterator<Item = &'s Vec<usize>>) -> Space {
        let strides = |shape: &[usize]| row_major_strides(shape).into_iter().map(|stride| stride as usize);
        let mut cuts: BTreeSet<_> = strides(&self.extents).chain([element_count(&self.extents)]).collect();
        for cut in shapes.flat_map(|shape| strides(shape)) {
            if cuts.iter().all(|&other| cut.max(other).is_multiple_of(cut.min(other))) {
                cuts.insert(cut);
            }
        }
        self.extents =
            cuts.iter().rev().zip(cuts.iter().rev().skip(1)).map(|(outer, inner)| outer / inner).collect();
        self
    }

    /// The space in which a fold, a scan or an `Across` runs.
    pub fn of(term: &Term, terms: &TiSlice<TermId, Term>) -> Option<Space> {
        let shape = &terms[*term.operands.first()?].shape;
        let (axes, reversed) = match &term.primitive {
            Primitive::Fold { axes, .. } => (axes.clone(), false),
            Primitive::Scan { axes, reverse, .. } => (axes.clone(), *reverse),
            Primitive::Sorting(_) => (vec![shape.len() - 1], false),
            Primitive::Across { row_axes, .. } => ((*row_axes..shape.len()).collect(), false),
            _ => return None,
        };
        let along = (0..shape.len()).filter(|&axis| shape[axis] != 1).map(|axis| axes.contains(&axis));
        let partitions = term.primitive == Primitive::Sorting(Sorting::Partition);
        Some(Space {
            along: Some(along.collect()),
            row_axes: axes.len(),
            reversed,
            partitions,
            ..Space::open(shape)
        })
    }

    pub fn is_along(&self, dimension: usize) -> bool {
        self.along.as_ref().is_none_or(|along| along[dimension])
    }

    pub fn dimensions(&self, along: bool) -> Vec<usize> {
        (0..self.extents.len()).filter(|&dimension| self.is_along(dimension) == along).collect()
    }

    pub fn count(&self, along: bool) -> usize {
        self.dimensions(along).iter().map(|&dimension| self.extents[dimension]).product()
    }

    /// Whether neighbours in a row are neighbours in a dense array.
    pub fn runs_along_last_axis(&self) -> bool {
        self.extents.len().checked_sub(1).is_none_or(|last| self.is_along(last))
    }

    /// The level at which the space has one point for each of `len` elements.
    pub fn level_of(&self, len: usize) -> Option<Level> {
        if len == element_count(&self.extents) {
            Some(Level::Item)
        } else {
            (len == self.count(false)).then_some(Level::Row)
        }
    }

    /// The position in the data along `dimension`.
    pub fn coordinate(&self, dimension: usize) -> Affine {
        let forwards = Affine::variable(Variable::Dimension(dimension));
        if self.reversed && self.is_along(dimension) {
            Affine::constant(self.extents[dimension] as i64 - 1).plus(-1, &forwards)
        } else {
            forwards
        }
    }

    /// The element of `shape` that each row, or each item, stands for.
    pub fn frame(&self, level: Level, shape: &[usize]) -> Index {
        let dimensions =
            if level == Level::Row { self.dimensions(false) } else { (0..self.extents.len()).collect() };
        let (coordinates, extents): (Vec<_>, Vec<_>) =
            dimensions.into_iter().map(|d| (self.coordinate(d), self.extents[d])).unzip();
        Index::of_flat(Affine::dot(&coordinates, &row_major_strides(&extents)), shape, &self.extents)
    }
}
