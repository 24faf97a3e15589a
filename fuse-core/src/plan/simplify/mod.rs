//! Simplifies each stage once its extents are known, so that the spelling of an index does not set the speed.
//!
//! [`steps`] has the rules for single steps. The passes here reshape a nest so that more of them apply:
//!
//! - *Splitting* a dimension in two turns a division of its coordinate into two coordinates. That is how a reshape
//!   gets plain strides.
//! - *Unrolling* a short dimension makes its coordinate a constant. Each piece of a join then gets code of its own,
//!   and the channels of a pixel or the taps of a window share their work.
//! - *Peeling* cuts a long dimension where tests of its coordinate change, so that the interior has no tests.
//!
//! None changes a value, or the order of a fold whose order is promised.

mod partials;
mod peel;
mod steps;
mod unroll;

use typed_index_collections::{TiSlice, TiVec, ti_vec};

use self::steps::{Known, Steps};
use super::index::{Affine, Variable};
use super::nest::Nest;
use super::{Action, Buffer, BufferId, LONGEST_TREE_ROW, Monoid, MonoidId, PlanOptions, Step, StepId};
use crate::target::MOST_FIELDS;
use crate::term::Scalars;
use crate::{Op, limits};

/// The instructions that finding an element's address takes, if that is not known for its whole vector.
const GATHER_INSTRUCTIONS: usize = 4;

/// A test is cut along a dimension if it is undecided for at most one part in so many.
const SHIFTED_SHARE: usize = 32;

pub(super) struct Simplifier<'a> {
    scalars: &'a mut Scalars,
    monoids: &'a TiSlice<MonoidId, Monoid>,
    buffers: &'a mut TiVec<BufferId, Buffer>,
    options: PlanOptions,
}

/// Nests that share out the work of one. There may be none.
pub(super) struct Pieces {
    pub independent: Vec<Nest>,
    /// One that runs after all those.
    pub closing: Option<Nest>,
}

/// A nest whose steps are simplified, with what is known of each.
#[derive(Clone)]
struct Simplified {
    nest: Nest,
    known: TiVec<StepId, Known>,
}

impl<'a> Simplifier<'a> {
    pub fn new(
        scalars: &'a mut Scalars,
        monoids: &'a TiSlice<MonoidId, Monoid>,
        buffers: &'a mut TiVec<BufferId, Buffer>,
        options: PlanOptions,
    ) -> Self {
        Simplifier { scalars, monoids, buffers, options }
    }

    /// The same points, with simpler steps and perhaps more dimensions.
    pub fn tidy(&mut self, nest: Nest) -> Nest {
        if !has_integers(&nest) {
            return nest;
        }
        let mut tidied = self.simplified(nest, false);
        for _ in 0..2 * limits::MAX_RANK {
            let Some((dimension, inner)) = self.helpful_split(&tidied) else { break };
            let outer = tidied.nest.extents[dimension] / inner;
            tidied =
                self.simplified(tidied.nest.reindexed(dimension, 0, &[(outer, inner), (inner, 1)]), false);
        }
        tidied.nest
    }

    /// Nests that do the work of a tidy one for less, if there are such.
    pub fn specialise(&mut self, nest: &Nest) -> Option<Pieces> {
        if nest.keeps_order {
            return None;
        }
        if nest.steps.is_empty() {
            return Some(Pieces { independent: Vec::new(), closing: None });
        }
        let has_divisions = self.options.many_threads
            && nest.actions().any(|action| matches!(action, Action::Map(Op::Div | Op::Rem, _)));
        if !nest.inner.is_empty() {
            let exact = self.simplified(nest.clone(), false).nest;
            return Some(Pieces { independent: vec![self.simplified(exact, true).nest], closing: None });
        }
        let axis = &nest.extents[nest.rows..];
        let has_records = axis.len() > 1 && axis.iter().any(|&extent| extent <= MOST_FIELDS);
        if !(nest.windowed || has_records || self.is_costly_for_a_team(nest) || has_integers(nest)) {
            return None;
        }
        let whole = self.simplified(nest.clone(), false);
        let unrolled = self.unrolled(&whole);
        let source = unrolled.as_ref().unwrap_or(&whole);
        let along_rows = self.options.many_threads && self.folds_in_pieces(&source.nest);
        let peeled = self.peeled(source, along_rows);
        let to_close = (along_rows && peeled.is_some()).then(|| source.nest.clone());
        let pieces = peeled.or(unrolled.map(|only| vec![only])).or(has_divisions.then(|| vec![whole]))?;
        let mut nests: Vec<_> = pieces.into_iter().map(|piece| piece.nest).collect();
        let closing = to_close.map(|whole| self.close(&whole, &mut nests));
        let mut finish = |nest| self.simplified(nest, self.options.many_threads).nest;
        Some(Pieces {
            closing: closing.map(&mut finish),
            independent: nests.into_iter().map(finish).collect(),
        })
    }

    fn simplified(&mut self, mut nest: Nest, expands_divisions: bool) -> Simplified {
        let mut steps = Steps::new(&nest.extents, self.monoids, self.scalars);
        steps.expands_divisions = expands_divisions;
        steps.avoids_conversions = self.options.many_threads && !nest.inner.is_empty();
        let mut copies = TiVec::with_capacity(nest.steps.len());
        for step in &nest.steps {
            let mut action = step.action.clone();
            action.for_each_operand(|operand| *operand = copies[*operand]);
            copies.push(steps.copy(step, action));
        }
        let known;
        (nest.steps, known) = steps.finish();
        Simplified { nest, known }
    }

    /// A dimension, and the extent of its faster part, such that some division on the way to a load comes out even.
    fn helpful_split(&self, Simplified { nest, known }: &Simplified) -> Option<(usize, usize)> {
        let mut addresses = ti_vec![false; nest.steps.len()];
        for (id, Step { action, .. }) in nest.steps.iter_enumerated().rev() {
            if addresses[id] || matches!(action, Action::Load(_)) {
                action.operands().into_iter().for_each(|operand| addresses[operand] = true);
            }
        }
        let divisions = nest.actions().zip(addresses).filter_map(|(action, addresses)| match action {
            Action::Map(op, operands) if addresses || matches!(op, Op::Div | Op::Rem) => {
                let (dividend, by) = (&known[operands[0]], known[*operands.last()?].range?.value()?);
                Some((dividend.affine.as_ref()?, steps::divisor(*op, dividend.range?, by)?))
            }
            _ => None,
        });
        let mut cuts = divisions.flat_map(|(dividend, divisor)| {
            let even = dividend.strides().filter(move |(_, stride)| divisor % stride == 0);
            even.map(move |(dimension, stride)| (dimension, (divisor / stride).unsigned_abs() as usize))
        });
        cuts.find(|&(dimension, inner)| {
            let extent = nest.extents[dimension];
            1 < inner
                && inner < extent
                && extent.is_multiple_of(inner)
                && self.may_split(nest, dimension, inner)
        })
    }

    /// A back end keeps a fixed order over several dimensions only for a plain fold of whole vectors.
    fn may_split(&self, nest: &Nest, dimension: usize, inner: usize) -> bool {
        let is_plain = nest.actions().all(|action| !matches!(action, Action::Scan { .. }));
        let run = inner * nest.extents[dimension + 1..].iter().product::<usize>();
        dimension < nest.rows
            || !nest.fixed_order
            || is_plain && nest.row_len() > LONGEST_TREE_ROW && run.is_multiple_of(self.options.row_vector)
    }
}

/// Whether any rule could apply. Most stages only move floats, and need not be copied.
fn has_integers(nest: &Nest) -> bool {
    nest.steps.iter().any(|step| match step.action {
        Action::Index(_) | Action::Raise(_) => true,
        Action::Map(..) => step.dtype.is_integer(),
        _ => false,
    })
}

impl Simplified {
    /// Roughly, the instructions for all its points. What is the same at every point is free.
    fn cost(&self, monoids: &TiSlice<MonoidId, Monoid>) -> usize {
        let (nest, mut varies) = (&self.nest, TiVec::with_capacity(self.nest.steps.len()));
        let of_step = |action: &Action| {
            let moves =
                action.position().is_some_and(|position| position.strides.iter().any(|&stride| stride != 0));
            let id = varies
                .push_and_get_key(moves || action.operands().into_iter().any(|operand| varies[operand]));
            let gathers = action.access().is_some_and(|access| access.position.dynamic.is_some());
            let combining = action.monoid().into_iter().flat_map(|monoid| &monoids[monoid].steps);
            let own = action.instructions() + combining.map(|step| step.0.instructions()).sum::<usize>();
            if varies[id] { own + if gathers { GATHER_INSTRUCTIONS } else { 0 } } else { 0 }
        };
        nest.points().saturating_mul(nest.actions().map(of_step).sum())
    }

    /// The coordinates of `dimension` from which some comparison, minimum or maximum goes the other way, ascending.
    fn cuts(&self, dimension: usize) -> Vec<usize> {
        let mut cuts = Vec::new();
        for action in self.nest.actions() {
            let (op, a, b) = match action {
                Action::Map(op, operands) if op.row().compares || matches!(op, Op::Minimum | Op::Maximum) => {
                    (*op, operands[0], operands[1])
                }
                _ => continue,
            };
            let Some((a, b)) = self.known[a].affine.as_ref().zip(self.known[b].affine.as_ref()) else {
                continue;
            };
            let gap = a.clone().plus(-1, b);
            let Some((_, stride)) = gap.strides().find(|own| own.0 == dimension) else { continue };
            // Other dimensions may shift the gap too, as a window does, by a small share of this one's steps.
            let slack = stride.abs() * (self.nest.extents[dimension] / SHIFTED_SHARE).max(1) as i64;
            let rest = gap.plus(-stride, &Affine::variable(Variable::Dimension(dimension)));
            let Some((low, high)) = rest.ends(&self.nest.extents).filter(|(low, high)| high - low < slack)
            else {
                continue;
            };
            for offset in [low, high].map(|offset| offset * stride.signum()) {
                // The gap is 0 at `-offset / stride`. These are the first coordinate from there on, and the first past it.
                let (reached, passed) =
                    (-offset.div_euclid(stride.abs()), (-offset).div_euclid(stride.abs()) + 1);
                let is_early = 2 * reached < self.nest.extents[dimension] as i64;
                match op {
                    Op::Eq | Op::Ne => cuts.extend([reached, passed]),
                    // Where both operands are equal either will do, so the cut goes to the side that leaves a shorter border.
                    Op::Minimum | Op::Maximum => cuts.push(if is_early { reached } else { passed }),
                    _ => cuts.push(if matches!(op, Op::Ge | Op::Lt) == (stride > 0) {
                        reached
                    } else {
                        passed
                    }),
                }
            }
        }
        let inside = |cut: i64| {
            usize::try_from(cut).ok().filter(|cut| (1..self.nest.extents[dimension]).contains(cut))
        };
        let mut cuts: Vec<_> = cuts.into_iter().filter_map(inside).collect();
        cuts.sort_unstable();
        cuts.dedup();
        cuts
    }
}
