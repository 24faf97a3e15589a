//! Where in a term a stage's point falls.

use super::StepId;
use crate::signature::row_major_strides;
use crate::term::{AxisMap, ends};

/// Something that an index varies with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Variable {
    /// The coordinate along a dimension of the stage.
    Dimension(usize),
    /// An `i64` step.
    Step(StepId),
    /// The pass of a loop that makes this many.
    Counter(usize),
}

/// `offset + Σ factor × variable`, with the variables ascending and no factor 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Affine {
    pub offset: i64,
    pub terms: Vec<(Variable, i64)>,
}

impl Affine {
    pub fn constant(offset: i64) -> Affine {
        Affine { offset, terms: Vec::new() }
    }

    pub fn variable(variable: Variable) -> Affine {
        Affine { offset: 0, terms: vec![(variable, 1)] }
    }

    /// `self + factor × other`.
    pub fn plus(mut self, factor: i64, other: &Affine) -> Affine {
        self.offset += factor * other.offset;
        for &(variable, own) in &other.terms {
            match self.terms.binary_search_by_key(&variable, |term| term.0) {
                Ok(position) => self.terms[position].1 += factor * own,
                Err(position) => self.terms.insert(position, (variable, factor * own)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self
    }

    pub fn dot(indices: &[Affine], strides: &[isize]) -> Affine {
        indices
            .iter()
            .zip(strides)
            .fold(Affine::default(), |sum, (index, &stride)| sum.plus(stride as i64, index))
    }

    /// Each dimension that it varies along, with its stride.
    pub fn strides(&self) -> impl Iterator<Item = (usize, i64)> {
        self.terms.iter().filter_map(|&(variable, factor)| match variable {
            Variable::Dimension(dimension) => Some((dimension, factor)),
            _ => None,
        })
    }

    /// Its least and greatest value over dimensions of these `extents`, unless it varies with a step.
    pub fn ends(&self, extents: &[usize]) -> Option<(i64, i64)> {
        let dimension = |&(variable, factor): &(Variable, i64)| match variable {
            Variable::Dimension(dimension) => Some((factor, extents[dimension])),
            Variable::Counter(count) => Some((factor, count)),
            Variable::Step(_) => None,
        };
        Some(ends(self.offset, self.terms.iter().map(dimension).collect::<Option<Vec<_>>>()?.into_iter()))
    }

    /// The operand's index along one axis of a view, given the view's own `indices`.
    pub fn through(map: &AxisMap, indices: &[Affine]) -> Affine {
        map.steps
            .iter()
            .fold(Affine::constant(map.offset), |sum, &(from, step)| sum.plus(step, &indices[from]))
    }

    /// Quotient and remainder, if both are affine over dimensions of these `extents`.
    pub fn divide(&self, divisor: i64, extents: &[usize]) -> Option<(Affine, Affine)> {
        let (whole, terms): (Vec<_>, Vec<_>) = self.terms.iter().partition(|term| term.1 % divisor == 0);
        let rest = Affine { offset: self.offset, terms };
        let (low, high) = rest.ends(extents)?;
        let offset = low.div_euclid(divisor);
        let terms = whole.into_iter().map(|(variable, factor)| (variable, factor / divisor)).collect();
        (high.div_euclid(divisor) == offset)
            .then(|| (Affine { offset, terms }, Affine { offset: self.offset - offset * divisor, ..rest }))
    }
}

/// An element of a term. The index along an axis of extent 1 is always the constant 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Index {
    Axes(Vec<Affine>),
    /// The row-major position, where finding the axes' indices would take a division. Dense
    /// arrays never need them.
    Flat(Affine),
}

impl Index {
    pub fn of_axes(mut indices: Vec<Affine>, shape: &[usize]) -> Index {
        indices
            .iter_mut()
            .zip(shape)
            .filter(|(_, extent)| **extent == 1)
            .for_each(|(index, _)| *index = Affine::default());
        Index::Axes(indices)
    }

    /// The element at row-major position `flat` of `shape`, in a stage with these `extents`.
    pub fn of_flat(flat: Affine, shape: &[usize], extents: &[usize]) -> Index {
        let (mut indices, mut rest) = (Vec::new(), flat.clone());
        for (&extent, stride) in shape.iter().zip(row_major_strides(shape)) {
            let split = if extent == 1 {
                Some((Affine::default(), rest))
            } else {
                rest.divide(stride as i64, extents)
            };
            let Some((index, remainder)) = split else { return Index::Flat(flat) };
            indices.push(index);
            rest = remainder;
        }
        Index::Axes(indices)
    }

    pub fn flat(&self, shape: &[usize]) -> Affine {
        match self {
            Index::Axes(indices) => Affine::dot(indices, &row_major_strides(shape)),
            Index::Flat(flat) => flat.clone(),
        }
    }

    pub fn variables(&self) -> impl Iterator<Item = Variable> {
        let indices = match self {
            Index::Axes(indices) => indices.as_slice(),
            Index::Flat(flat) => std::slice::from_ref(flat),
        };
        indices.iter().flat_map(|index| index.terms.iter().map(|term| term.0))
    }
}
