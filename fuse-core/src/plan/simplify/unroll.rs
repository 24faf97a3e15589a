//! Writes a short dimension out, so that one point does the work of several.

use typed_index_collections::TiVec;

use super::steps::Steps;
use super::{Simplified, Simplifier};
use crate::plan::nest::Nest;
use crate::plan::{Action, LONGEST_TREE_ROW, StepId, stage};
use crate::target::MOST_FIELDS;

/// The most bytes of a record that is written out for the sake of wide accesses. A longer one fills a sector well
/// enough one element at a time.
const MOST_RECORD_BYTES: usize = 8;
/// From this many folds, a short row's shuffles cost more than its memory does.
const FEWEST_COSTLY_FOLDS: usize = 3;
/// The most items of a window that one thread folds.
const LONGEST_WINDOW: usize = 64;
/// The most steps that the copies may come to, before they are simplified. Compile time follows it.
const MOST_STEPS: usize = 1 << 13;
/// Up to this many points a stage's time is latency, so it is better spread over more threads.
const FEWEST_POINTS: usize = 1 << 15;
/// Copies must leave at most this share of the instructions, in percent, since they take more registers.
const MOST_COST_PERCENT: usize = 75;

impl Simplifier<'_> {
    /// The nest with as many dimensions written out as gain by it, if any do.
    pub(super) fn unrolled(&mut self, whole: &Simplified) -> Option<Simplified> {
        let mut best = self.with_rows_unrolled(whole).or_else(|| self.with_fields_folded(whole));
        while let Some(better) = self.with_a_dimension_unrolled(best.as_ref().unwrap_or(whole)) {
            best = Some(better);
        }
        best
    }

    /// Each row as one point, with a balanced tree for each fold. That is the order of any short row. A window
    /// is unrolled whatever the batch and the layout, so its order does not follow them either.
    fn with_rows_unrolled(&mut self, whole: &Simplified) -> Option<Simplified> {
        let (nest, len) = (&whole.nest, whole.nest.row_len());
        let loads = |buffer| nest.actions().filter_map(Action::read).any(|access| access.buffer == buffer);
        let is_plain = |action: &Action| match action {
            Action::Scan { .. } | Action::Sorting(..) | Action::Across { .. } | Action::Loop { .. } => false,
            // A point may overwrite only the element that it reads.
            Action::Store { access, .. } => !loads(access.buffer),
            _ => true,
        };
        let is_window = nest.windowed && len <= LONGEST_WINDOW;
        let axis = nest.rows..nest.extents.len();
        let has_tests = || axis.clone().any(|dimension| !whole.cuts(dimension).is_empty());
        let may_gain = || {
            len <= LONGEST_TREE_ROW
                && nest.points() > FEWEST_POINTS
                && (has_tests() || self.is_costly_for_a_team(nest))
        };
        if nest.is_free
            || !(is_window || may_gain())
            || len * nest.steps.len() > MOST_STEPS
            || !nest.actions().all(is_plain)
        {
            return None;
        }
        let copies = axis.clone().rev().fold(vec![nest.clone()], |copies, dimension| {
            let at = |position| copies.iter().map(move |copy| copy.reindexed(dimension, position, &[]));
            (0..nest.extents[dimension]).flat_map(at).collect()
        });
        let free = Nest {
            rows: 0,
            is_free: true,
            fixed_order: false,
            pairwise: false,
            one_tree: false,
            ..copies[0].clone()
        };
        let unrolled = self.merged(free, &copies);
        (is_window || self.gains(&unrolled, whole)).then_some(unrolled)
    }

    /// Whether a short row would take a thread for each item, and those would spend their time on its folds.
    pub(super) fn is_costly_for_a_team(&self, nest: &Nest) -> bool {
        let folds = nest.actions().filter(|action| matches!(action, Action::Fold(..))).count();
        self.options.many_threads
            && nest.row_len() <= LONGEST_TREE_ROW
            && !nest.row_len().is_multiple_of(MOST_FIELDS)
            && folds >= FEWEST_COSTLY_FOLDS
    }

    /// Where a row is made of short records and its order is free, each record as one item.
    fn with_fields_folded(&mut self, Simplified { nest, .. }: &Simplified) -> Option<Simplified> {
        let is_plain = |action: &Action| match *action {
            Action::Fold(monoid, _) => self.monoids[monoid].takes_any_order(),
            Action::Scan { .. }
            | Action::Sorting(..)
            | Action::Across { .. }
            | Action::Loop { .. }
            | Action::Add { .. } => false,
            _ => true,
        };
        let only_reads = !nest.steps.iter().any(|step| step.per_item);
        if nest.is_free
            || nest.fixed_order
            || nest.points() <= FEWEST_POINTS
            || !only_reads
            || !nest.actions().all(is_plain)
        {
            return None;
        }
        let last = stage::lone_last_dimension(nest).filter(|&last| last + 1 == nest.extents.len())?;
        let fields = nest.extents[last];
        if fields > MOST_FIELDS || fields * nest.steps.len() > MOST_STEPS {
            return None;
        }
        Some(self.written_out(nest, last))
    }

    fn with_a_dimension_unrolled(&mut self, whole: &Simplified) -> Option<Simplified> {
        let nest = &whole.nest;
        if !nest.is_free
            || nest.points() <= FEWEST_POINTS
            || nest.actions().any(|action| matches!(action, Action::Loop { .. }))
        {
            return None;
        }
        let last = stage::lone_last_dimension(nest).filter(|&last| nest.extents[last] <= MOST_FIELDS);
        (0..nest.extents.len()).rev().find_map(|dimension| {
            let (extent, is_last) = (nest.extents[dimension], last == Some(dimension));
            if extent > LONGEST_TREE_ROW
                || extent * nest.steps.len() > MOST_STEPS
                || !is_last && whole.cuts(dimension).is_empty()
            {
                return None;
            }
            let is_narrow = |action: &Action| match action {
                Action::Store { access, .. } => {
                    let stride = access.position.strides[dimension].unsigned_abs() as usize;
                    extent * stride * self.buffers[access.buffer].dtype.size() <= MOST_RECORD_BYTES
                }
                _ => true,
            };
            let is_record = is_last && nest.actions().all(is_narrow);
            Some(self.written_out(nest, dimension))
                .filter(|unrolled| is_record || self.gains(unrolled, whole))
        })
    }

    /// `nest` without `dimension`, and with the steps for each of its positions.
    fn written_out(&mut self, nest: &Nest, dimension: usize) -> Simplified {
        let copies: Vec<_> =
            (0..nest.extents[dimension]).map(|position| nest.reindexed(dimension, position, &[])).collect();
        self.merged(copies[0].clone(), &copies)
    }

    fn gains(&self, unrolled: &Simplified, whole: &Simplified) -> bool {
        unrolled.cost(self.monoids) / MOST_COST_PERCENT <= whole.cost(self.monoids) / 100
    }

    /// `nest` with the steps of all of `copies`, which differ only in their offsets. A fold runs through the copies,
    /// and then along what is left of the row.
    fn merged(&mut self, mut nest: Nest, copies: &[Nest]) -> Simplified {
        let mut steps = Steps::new(&nest.extents, self.monoids, self.scalars);
        // For each step, its value in each copy; for a fold, each part of its result.
        let mut values: TiVec<StepId, Vec<StepId>> = TiVec::with_capacity(nest.steps.len());
        for (id, step) in nest.steps.iter_enumerated() {
            values.push(match step.action {
                Action::Fold(monoid, ref operands) => {
                    let state = |copy: usize| operands.iter().map(|&operand| values[operand][copy]).collect();
                    steps.origin = step.origin;
                    let states = (0..copies.len()).map(state).collect();
                    let tree = self.monoids[monoid].tree(states, |action, dtype| steps.push(action, dtype));
                    if nest.is_free {
                        tree
                    } else {
                        vec![steps.copy(step, Action::Fold(monoid, tree)); copies.len()]
                    }
                }
                Action::Part(fold, part) if nest.is_free => vec![values[fold][part]; copies.len()],
                _ => {
                    let copy = |(number, copy): (usize, &Nest)| {
                        let mut action = copy.steps[id].action.clone();
                        action.for_each_operand(|operand| *operand = values[*operand][number]);
                        steps.copy(step, action)
                    };
                    copies.iter().enumerate().map(copy).collect()
                }
            });
        }
        let known;
        (nest.steps, known) = steps.finish();
        Simplified { nest, known }
    }
}
