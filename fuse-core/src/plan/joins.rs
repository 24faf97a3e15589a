//! Reads a join at an index that may fall in any of several pieces.

use super::draft::Definition;
use super::index::{Affine, Index, Variable};
use super::lower::{Lowering, Request};
use super::{Action, StepId};
use crate::target::MOST_FIELDS;
use crate::term::{AxisMap, Primitive, TermId};
use crate::{DType, Op};

/// A piece that an index can reach.
struct Piece {
    id: TermId,
    /// Where it starts in the join, and how long it is.
    first: i64,
    len: i64,
}

impl Lowering<'_> {
    pub fn join(&mut self, id: TermId, axis: usize, request: &Request) -> Definition {
        let (terms, stage) = (&self.typed.terms, request.stage);
        let (indices, len) =
            (self.drafts.axes(stage, &request.index, &terms[id].shape), terms[id].shape[axis] as i64);
        let (low, high) =
            indices[axis].ends(&self.drafts.stages[stage].space.extents).unwrap_or((0, len - 1));
        let pieces = terms[id].operands.iter().scan(0, |next, &id| {
            let len = terms[id].shape[axis] as i64;
            Some(Piece { id, first: std::mem::replace(next, *next + len), len })
        });
        let pieces: Vec<_> =
            pieces.filter(|piece| piece.first <= high && low < piece.first + piece.len).collect();
        let from_start = |piece: &Piece| Affine::constant(-piece.first).plus(1, &indices[axis]);
        let read = |this: &mut Self, id: TermId, mut indices: Vec<Affine>, own: Affine| {
            indices[axis] = own;
            this.request(id, Request { index: Index::of_axes(indices, &terms[id].shape), ..*request })
        };
        // A slice of extent 1 would forget how far its source lies from the point, which the tiles of a stencil need.
        let is_edge = |piece: &Piece| piece.len == 1 && low < high && self.looping.is_stencil();
        if let [only] = &pieces[..]
            && !is_edge(only)
        {
            return Definition::Same(read(self, only.id, indices.clone(), from_start(only)));
        }
        let dtype = if i32::try_from(len).is_ok() { DType::I32 } else { DType::I64 };
        let positions: Vec<_> =
            pieces.iter().map(|piece| self.drafts.index(stage, &from_start(piece), dtype)).collect();
        let (common, are_equal) =
            (self.common_source(&pieces, axis), pieces.iter().all(|own| own.len == pieces[0].len));
        // Each roll in a chain would double the indices at which its source is computed, but a short axis has few fixed ones.
        if common.as_ref().is_some_and(|&(source, _)| self.takes_at_least(source, 1))
            && len <= MOST_FIELDS as i64
            && !self.looping.is_resident()
        {
            let (mut positions, mut values) = (Vec::new(), Vec::new());
            for piece in &pieces {
                for within in 0..piece.len {
                    let position = from_start(piece).plus(-within, &Affine::constant(1));
                    positions.push(self.drafts.index(stage, &position, dtype));
                    values.push(read(self, piece.id, indices.clone(), Affine::constant(within)));
                }
            }
            return Definition::Same(self.last_begun(&positions, &values));
        }
        if let Some((source, maps)) = common.filter(|_| !are_equal || pieces.len() == 1) {
            if let Some(shifts) = self.shifts(&pieces, &maps, len) {
                let shifted = |shift: i64| Affine::constant(shift).plus(1, &indices[axis]);
                let values: Vec<_> = shifts
                    .into_iter()
                    .map(|shift| read(self, source, indices.clone(), shifted(shift)))
                    .collect();
                return Definition::Same(self.last_begun(&positions, &values));
            }
            // Choosing the position rather than the value takes one read.
            let own = pieces.iter().zip(maps).map(|(piece, map)| {
                let mut indices = indices.clone();
                indices[axis] = from_start(piece);
                self.drafts.index(stage, &Affine::through(&map, &indices), DType::I64)
            });
            let own: Vec<_> = own.collect();
            let chosen = Affine::variable(Variable::Step(self.last_begun(&positions, &own)));
            return Definition::Same(read(self, source, indices, chosen));
        }
        let even = from_start(&pieces[0]).divide(pieces[0].len, &self.drafts.stages[stage].space.extents);
        let values = pieces.iter().zip(&positions).map(|(piece, &position)| {
            if self.looping.is_resident() {
                return read(self, piece.id, indices.clone(), from_start(piece));
            }
            if let Some((_, inside)) = even.clone().filter(|_| are_equal) {
                return read(self, piece.id, indices.clone(), inside);
            }
            // A piece that is not chosen may be read anywhere. With a remainder, all are read at the same
            // place, which has plain strides once the dimension is split.
            let inside = if are_equal {
                self.drafts.with_number(Op::Rem, positions[0], piece.len)
            } else {
                let begun = self.drafts.with_constant(Op::Maximum, position, 0);
                self.drafts.with_number(Op::Minimum, begun, piece.len - 1)
            };
            let own = Affine::variable(Variable::Step(self.drafts.cast(inside, DType::I64)));
            read(self, piece.id, indices.clone(), own)
        });
        let values: Vec<_> = values.collect();
        Definition::Same(self.last_begun(&positions, &values))
    }

    /// How far each piece lies in its source from where it is in a join of `len`, if reads at such fixed distances are
    /// the cheaper. A resident loop finds near ones on chip, and the tiles of a stencil wrap round for the others.
    fn shifts(&self, pieces: &[Piece], maps: &[AxisMap], len: i64) -> Option<Vec<i64>> {
        let shift = |(piece, map): (&Piece, &AxisMap)| {
            let shift = map.offset - piece.first;
            let is_near = self.looping.is_resident() && 2 * shift.abs() < len;
            let is_run = piece.len == 1 || map.steps.iter().map(|step| step.1).eq([1]);
            (is_run && (is_near || self.looping.is_stencil())).then_some(shift)
        };
        pieces.iter().zip(maps).map(shift).collect()
    }

    /// Of `values`, the last whose position in its piece is not negative.
    fn last_begun(&mut self, positions: &[StepId], values: &[StepId]) -> StepId {
        positions.iter().zip(values).skip(1).fold(values[0], |earlier, (&position, &value)| {
            let has_begun = self.drafts.with_constant(Op::Ge, position, 0);
            self.drafts.step(Action::Select([has_begun, value, earlier]), self.drafts.slots[value].dtype)
        })
    }

    /// The term that the pieces are all slices of, as in a roll or a reflection, and where each lies along `axis`.
    fn common_source(&self, pieces: &[Piece], axis: usize) -> Option<(TermId, Vec<AxisMap>)> {
        let terms = &self.typed.terms;
        let slice = |mut id: TermId| {
            let mut own = AxisMap::along(axis);
            while let Primitive::View(maps) = &terms[id].primitive
                && let (view, source) = (&terms[id].shape, &terms[terms[id].operands[0]].shape)
                && source.len() == view.len()
                && (0..view.len()).all(|k| k == axis || maps[k] == AxisMap::along(k) && view[k] == source[k])
                && let [(from, step)] = maps[axis].steps[..]
                && from == axis
            {
                own = AxisMap::strided(axis, maps[axis].offset + step * own.offset, step * own.steps[0].1);
                id = terms[id].operands[0];
            }
            (id, own)
        };
        let (sources, maps): (Vec<_>, Vec<_>) = pieces.iter().map(|piece| slice(piece.id)).unzip();
        sources.iter().all(|&source| source == sources[0]).then(|| (sources[0], maps))
    }
}
