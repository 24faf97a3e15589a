//! The dimensions of a stage that has matrix products.
//!
//! After its rows and its axis come the inner dimensions of its [products](Action::Product), outermost first. No
//! right operand varies along the last of the rows' dimensions, and no left operand along the axis. So those are the
//! rows and the columns of a matrix product, and the stage has one such product for each point of the other dimensions.

use std::collections::BTreeSet;
use std::ops::Range;

use typed_index_collections::{TiSlice, TiVec};

use super::nest::Nest;
use super::stage::{self, Run};
use super::{Action, Buffer, BufferId, Stage, Step, StepId};
use crate::term::Weights;

/// What a stage with products has beyond other stages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Products {
    /// How many of the first of [`Stage::rows`] count separate matrices.
    pub batch: usize,
    /// The inner axis at each depth. The products at one depth are part of the left operand of those before.
    pub inner: Vec<Inner>,
}

/// The axis along which some products add. It follows from the program and the right operand's last two extents,
/// so an order of additions may depend on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inner {
    /// The extents of its dimensions, slowest first. None is 0 or 1.
    pub extents: Vec<usize>,
    /// The columns of the whole right operand, of which the stage may use fewer.
    pub columns: usize,
    /// How the left operand is read.
    pub weights: Weights,
    /// Whether the right operand is made from integers or bytes, so that one load brings many elements.
    pub is_packed: bool,
}

impl Inner {
    /// The number of terms in each sum.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.extents.iter().product()
    }
}

impl Stage {
    /// The extent of each dimension that a position has a stride for.
    pub fn extents(&self) -> Vec<usize> {
        let inner =
            self.products.iter().flat_map(|products| &products.inner).flat_map(|inner| &inner.extents);
        self.rows.iter().chain(&self.axis).chain(inner).copied().collect()
    }

    /// For each step, the dimensions along which its value changes.
    pub fn varying_dimensions(&self) -> TiVec<StepId, BTreeSet<usize>> {
        let inner = self.products.as_ref().map_or(&[][..], |products| &products.inner);
        varying(&self.steps, &ranges(inner, self.extents().len()))
    }
}

/// The dimensions of each of `inner`, which are the last of `count`.
fn ranges(inner: &[Inner], count: usize) -> Vec<Range<usize>> {
    let mut next = count - inner.iter().map(|own| own.extents.len()).sum::<usize>();
    let take = |own: &Inner| {
        next += own.extents.len();
        next - own.extents.len()..next
    };
    inner.iter().map(take).collect()
}

fn varying(steps: &TiSlice<StepId, Step>, inner: &[Range<usize>]) -> TiVec<StepId, BTreeSet<usize>> {
    let mut varying: TiVec<StepId, BTreeSet<usize>> = TiVec::with_capacity(steps.len());
    for step in steps {
        let strides = step.action.position().map_or(&[][..], |position| &position.strides);
        let mut own: BTreeSet<_> = (0..strides.len()).filter(|&dimension| strides[dimension] != 0).collect();
        own.extend(step.action.operands().into_iter().flat_map(|operand| &varying[operand]));
        if let Action::Product { depth, .. } = step.action {
            own.retain(|dimension| !inner[depth].contains(dimension));
        }
        varying.push(own);
    }
    varying
}

impl Nest {
    /// Keeps [`Nest::inner`] in step, where `dimension` of the nest is about to become dimensions of these `extents`.
    pub fn split_inner(&mut self, dimension: usize, extents: impl Iterator<Item = usize>) {
        let ranges = ranges(&self.inner, self.extents.len());
        if let Some(depth) = ranges.iter().position(|range| range.contains(&dimension)) {
            let own = dimension - ranges[depth].start;
            self.inner[depth].extents.splice(own..=own, extents);
        }
    }

    /// Drops the inner dimensions of products that the simplifier has found no use for.
    pub fn drop_idle_inner(&mut self) {
        let depth = |action: &Action| if let Action::Product { depth, .. } = *action { depth + 1 } else { 0 };
        let used = self.actions().map(depth).max().unwrap_or(0);
        let Some(idle) = ranges(&self.inner, self.extents.len()).get(used).cloned() else { return };
        self.inner.truncate(used);
        self.extents.truncate(idle.start);
        let positions = self.steps.iter_mut().filter_map(|step| step.action.position_mut());
        positions.for_each(|position| position.strides.truncate(idle.start));
    }
}

/// The stage of a nest that has products.
pub(super) fn finish(nest: Nest, buffers: &TiSlice<BufferId, Buffer>) -> Stage {
    let ranges = ranges(&nest.inner, nest.extents.len());
    let varying = varying(&nest.steps, &ranges);
    let (mut lefts, mut rights) = (BTreeSet::<usize>::new(), BTreeSet::<usize>::new());
    for action in nest.actions() {
        if let Action::Product { left, right, length, .. } = *action {
            lefts.extend(length.into_iter().chain([left]).flat_map(|id| &varying[id]));
            rights.extend(length.into_iter().chain([right]).flat_map(|id| &varying[id]));
        }
    }
    // A fold has already chosen the axis.
    let is_column = |own: &usize| match nest.is_free {
        true => rights.contains(own) && !lefts.contains(own),
        false => *own >= nest.rows,
    };
    let (axis, others): (Vec<_>, Vec<_>) = (0..ranges[0].start).partition(is_column);
    let (batch, rows): (Vec<_>, Vec<_>) = others.into_iter().partition(|own: &usize| rights.contains(own));
    let groups = [batch, rows, axis].into_iter().chain(ranges.into_iter().map(Vec::from_iter));
    let runs: Vec<Vec<Run>> = groups.map(|group| stage::merge(&group, &nest.extents, &nest.steps)).collect();
    let Nest { mut steps, mut inner, .. } = nest;
    for position in steps.iter_mut().filter_map(|step| step.action.position_mut()) {
        position.strides = runs.iter().flatten().map(|run| position.strides[run.fastest]).collect();
    }
    let extents = |runs: &[Vec<Run>]| runs.iter().flatten().map(|run| run.extent).collect::<Vec<_>>();
    inner.iter_mut().zip(runs[3..].chunks(1)).for_each(|(own, runs)| own.extents = extents(runs));
    let rows = extents(&runs[..2]);
    Stage {
        steps: stage::order_by_sweep(steps, rows.len(), buffers),
        rows,
        axis: extents(&runs[2..3]),
        products: Some(Products { batch: runs[0].len(), inner }),
        group: 1,
        fixed_order: false,
        pairwise: false,
        one_tree: false,
        serial: false,
        needs: Vec::new(),
    }
}
