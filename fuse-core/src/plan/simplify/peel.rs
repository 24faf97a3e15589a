//! Cuts a nest into interiors, in which no test of a coordinate is left, and the borders round them.

use std::ops::Range;

use super::partials::folds;
use super::{Simplified, Simplifier};
use crate::ArraySpec;
use crate::plan::{Action, LONGEST_BLOCK_ROW};

/// Below this many points, the further stages cost more than the tests do.
const FEWEST_POINTS: usize = 1 << 18;
/// An interior has at least one part in so many of its dimension, and all of them this share in percent.
const SMALLEST_INTERIOR: usize = 8;
const FEWEST_INSIDE_PERCENT: usize = 90;
/// Along a dense store, an interior starts and ends on a multiple of this many bytes, so its vectors stay whole.
const ALIGNMENT: usize = 32;
/// The most nests that one may become, since each is code to compile.
const MOST_PIECES: usize = 6;
/// The pieces must leave at most this share of the instructions, in percent.
const MOST_COST_PERCENT: usize = 80;

impl Simplifier<'_> {
    /// Borders first, because their blocks are the slowest. A nest with folds is cut between its rows, unless `along_rows`.
    pub(super) fn peeled(&mut self, whole: &Simplified, along_rows: bool) -> Option<Vec<Simplified>> {
        let nest = &whole.nest;
        // Rows are independent unless they go in groups. A longer row may need a kernel with no other stage.
        let has_free_rows = nest.group.is_none() && nest.row_len() <= LONGEST_BLOCK_ROW;
        let free = if nest.is_free || along_rows { nest.rows..nest.extents.len() } else { 0..nest.rows };
        if !(nest.is_free || along_rows || has_free_rows) || nest.points() < FEWEST_POINTS {
            return None;
        }
        let (mut borders, mut interiors) = (Vec::new(), vec![whole.clone()]);
        for dimension in free {
            for nest in std::mem::take(&mut interiors) {
                let room = MOST_PIECES.saturating_sub(borders.len() + interiors.len());
                let Some([inside, outside]) =
                    self.stretches(&nest, dimension).filter(|[inside, _]| inside.len() < room)
                else {
                    interiors.push(nest);
                    continue;
                };
                let mut piece =
                    |start, parts: &[_]| self.simplified(nest.nest.reindexed(dimension, start, parts), false);
                interiors.extend(inside.iter().map(|stretch| piece(stretch.start, &[(stretch.len(), 1)])));
                match &outside[..] {
                    // Opposite borders of one width share their code.
                    [a, b] if a.len() == b.len() => {
                        borders.push(piece(a.start, &[(2, b.start - a.start), (a.len(), 1)]))
                    }
                    _ => borders
                        .extend(outside.iter().map(|stretch| piece(stretch.start, &[(stretch.len(), 1)]))),
                }
            }
        }
        borders.append(&mut interiors);
        let cost = borders.iter().map(|piece| piece.cost(self.monoids)).fold(0, usize::saturating_add);
        let gains = cost / MOST_COST_PERCENT <= whole.cost(self.monoids) / 100;
        // Two folds may have become one in some piece.
        let keeps_folds =
            |piece: &Simplified| !along_rows || folds(&piece.nest).count() == folds(nest).count();
        (gains && borders.iter().all(keeps_folds) && (2..=MOST_PIECES).contains(&borders.len()))
            .then_some(borders)
    }

    /// The interiors of `dimension`, and what lies round them, if nearly all of it is inside.
    fn stretches(&self, whole: &Simplified, dimension: usize) -> Option<[Vec<Range<usize>>; 2]> {
        let (cuts, extent) = (whole.cuts(dimension), whole.nest.extents[dimension]);
        let granule = |action: &Action| match action {
            Action::Store { access, .. } => {
                let step = access.position.strides[dimension].unsigned_abs() as usize
                    * self.buffers[access.buffer].dtype.size();
                // Beside lines that start anywhere, an aligned interior gains nothing.
                let mut others =
                    access.position.strides.iter().enumerate().filter(|&(other, _)| other != dimension);
                let size = self.buffers[access.buffer].dtype.size();
                let is_aligned = others.all(|(_, stride)| {
                    let other = stride.unsigned_abs() as usize * size;
                    other < step || other.is_multiple_of(ArraySpec::ALIGNMENT)
                });
                Some(ALIGNMENT >> step.trailing_zeros().min(ALIGNMENT.ilog2())).filter(|_| is_aligned)
            }
            _ => None,
        };
        let granule = whole.nest.actions().filter_map(granule).max().unwrap_or(1);
        let ends: Vec<_> = [0].into_iter().chain(cuts.iter().copied()).chain([extent]).collect();
        let aligned = |ends: &[usize]| {
            ends[0].next_multiple_of(granule)..if ends[1] == extent {
                extent
            } else {
                ends[1] / granule * granule
            }
        };
        let is_long =
            |stretch: &Range<usize>| stretch.len() > 1 && stretch.len() * SMALLEST_INTERIOR >= extent;
        let inside: Vec<_> = ends.windows(2).map(aligned).filter(is_long).collect();
        let starts = [0].into_iter().chain(inside.iter().map(|stretch| stretch.end));
        let gaps = starts.zip(inside.iter().map(|stretch| stretch.start).chain([extent]));
        let outside = gaps.map(|(start, end)| start..end).filter(|gap| !gap.is_empty()).collect();
        let covered: usize = inside.iter().map(Range::len).sum();
        (!cuts.is_empty() && 100 * covered >= FEWEST_INSIDE_PERCENT * extent).then_some([inside, outside])
    }
}
