//! The order of stages, and what it allows: stores in place.

use std::collections::BTreeSet;

use super::draft::{Draft, Drafts};
use super::nest::Nest;
use super::simplify::Pieces;
use super::{Action, BufferId, Stage, Step, StepId};

/// Makes the stage that overwrites `buffer` wait for all that read it. Says whether that is
/// possible, and whether that stage reads only the very elements that it stores.
pub(super) fn overwrite_last(buffer: BufferId, stages: &[Stage], drafts: &mut Drafts<'_>) -> bool {
    let Some(writer) = stages.iter().position(|stage| accesses(stage, buffer, true).next().is_some()) else {
        return true;
    };
    let mut readers = (0..stages.len())
        .filter(|&own| own != writer && accesses(&stages[own], buffer, false).next().is_some());
    reads_safely(&stages[writer], buffer, true)
        && readers.all(|reader| {
            let possible = !drafts.waits_for_any(reader, &BTreeSet::from([writer]));
            drafts.stages[writer].needs.extend(possible.then_some(reader));
            possible
        })
}

/// The steps of `stage` that write `buffer`, or those that read it.
fn accesses(stage: &Stage, buffer: BufferId, writes: bool) -> impl Iterator<Item = (StepId, &Step)> {
    stage.steps.iter_enumerated().filter(move |(_, step)| {
        step.action.is_effect() == writes
            && step.action.access().is_some_and(|access| access.buffer == buffer)
    })
}

/// Whether each point of `stage` reads of `buffer` only what it stores. If elements are stored twice, it may read nothing.
pub(super) fn reads_safely(stage: &Stage, buffer: BufferId, is_distinct: bool) -> bool {
    let Some((_, store)) = accesses(stage, buffer, true).next() else { return true };
    accesses(stage, buffer, false).all(|(id, load)| {
        // One thread stores a row's value, while others may still be about to read it.
        let read_once = store.per_item || !feeds_items(stage, id);
        is_distinct && load.action.access() == store.action.access() && read_once
    })
}

impl Pieces {
    /// The pieces as stages, whose needs count from the first of them.
    pub fn stages(self, finish: &mut impl FnMut(Nest) -> Stage) -> Vec<Stage> {
        let needs = (0..self.independent.len()).collect();
        let closing = self.closing.map(|nest| Stage { needs, ..finish(nest) });
        self.independent.into_iter().map(finish).chain(closing).collect()
    }
}

fn feeds_items(stage: &Stage, source: StepId) -> bool {
    let mut fed = BTreeSet::from([source]);
    stage.steps.iter_enumerated().any(|(id, step)| {
        step.action.operands().iter().any(|operand| fed.contains(operand)) && fed.insert(id) && step.per_item
    })
}

/// The stages, each after those that it needs. A draft may have become any number of stages, whose own `needs`
/// count from the first of those. Also gives the position of each draft's first stage.
pub(super) fn sort(stages: Vec<Vec<Stage>>, drafts: &[Draft]) -> (Vec<Stage>, Vec<usize>) {
    let mut starts = vec![0; stages.len()];
    // Drafts were opened from the outputs backwards, so the last is the first to run. Those that only raise faults can wait.
    let mut pending: Vec<usize> = (0..stages.len()).collect();
    let writes = |step: &Step| step.action.is_effect() && !matches!(step.action, Action::Raise(_));
    pending.sort_by_cached_key(|&draft| stages[draft].iter().flat_map(|stage| &stage.steps).any(writes));
    let mut unplaced: Vec<Option<Vec<Stage>>> = stages.into_iter().map(Some).collect();
    // For each draft, the stages to wait for in its place.
    let (mut sorted, mut numbers) = (Vec::new(), vec![BTreeSet::new(); unplaced.len()]);
    while let Some(&draft) = pending.last() {
        let needs = &drafts[draft].needs;
        let waiting = pending.len();
        pending.extend(needs.iter().filter(|&&need| unplaced[need].is_some()));
        if pending.len() > waiting {
            continue;
        }
        pending.pop();
        if let Some(pieces) = unplaced[draft].take() {
            let needs: BTreeSet<usize> =
                needs.iter().flat_map(|&need| numbers[need].iter().copied()).collect();
            let first = sorted.len();
            starts[draft] = first;
            sorted.extend(pieces.into_iter().map(|stage| {
                let own = stage.needs.iter().map(|need| first + need);
                Stage { needs: needs.iter().copied().chain(own).collect(), ..stage }
            }));
            numbers[draft] = if sorted.len() > first { (first..sorted.len()).collect() } else { needs };
        }
    }
    (sorted, starts)
}
