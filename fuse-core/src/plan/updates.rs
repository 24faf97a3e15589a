//! Writes part of an array, at the cost of that part where the array is an input that is assigned or a loop's variable.
//!
//! The updates that lead from such a *target* to its last value all write into its own memory. So that memory holds
//! one *version* after another, and each update's stage waits for all that read the version before it.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::mem::take;

use typed_index_collections::TiSlice;

use super::draft::{Definition, Drafts, Place};
use super::index::{Affine, Index, Variable};
use super::lower::{Lowering, Request, Requests, Sink};
use super::space::{Level, Space};
use super::{Action, Buffer, BufferId, Role, Stage, StepId, sequence};
use crate::term::{Overlap, Primitive, Program, TermId, Update};

/// A stage of fewer points is not worth a second one for the faults of its indices.
const FEWEST_RAISED_APART: usize = 1 << 20;

/// How a target gets its new value. The ways that suit it are tried in turn, until no stage races with a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Route {
    Direct,
    /// The last stage that can makes the store of a whole new value, computing it again.
    Late,
    /// What an update computes from the array is stored first, and a later stage writes it.
    BufferedOperands,
    /// The whole new value is stored first, and a later stage copies it.
    Copied,
}

/// What may be updated in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    /// The input at this position.
    Input(usize),
    /// The loop's variable that has this carried term.
    Variable(TermId),
}

/// The routes that have been found necessary. All others are direct.
pub(super) type Routes = BTreeMap<Target, Route>;

/// An update that writes into its target's memory.
#[derive(Clone)]
struct InPlace {
    target: Target,
    place: Place,
    route: Route,
    stage: Option<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Versions {
    updates: BTreeMap<TermId, InPlace>,
    /// For each version but the last, the update that overwrites it.
    successors: BTreeMap<TermId, TermId>,
    /// The targets of which some stage reads one version and needs a later one.
    racing: Vec<Target>,
}

/// The updates that make `last` from `target`, if it is made only so and they may write into the target's memory.
pub(super) fn updates_in_place(
    program: &Program,
    target: Target,
    mut last: TermId,
    routes: &Routes,
) -> Vec<TermId> {
    let mut updates = Vec::new();
    while let Primitive::Update(_) = program.terms[last].primitive {
        updates.push(last);
        last = program.terms[last].operands[0];
    }
    let is_target = match target {
        Target::Input(input) => program.terms[last].primitive == Primitive::Input(input),
        Target::Variable(carried) => last == carried,
    };
    if is_target && routes.get(&target) != Some(&Route::Copied) { updates } else { Vec::new() }
}

impl Versions {
    /// Notes the updates that make `last` from `target`, which lies at `place`, and says whether `last` is made only so.
    pub fn note(
        &mut self,
        program: &Program,
        target: Target,
        place: &Place,
        last: TermId,
        routes: &Routes,
    ) -> bool {
        let (updates, route) = (
            updates_in_place(program, target, last, routes),
            routes.get(&target).copied().unwrap_or(Route::Direct),
        );
        for &id in &updates {
            self.updates.insert(id, InPlace { target, place: place.clone(), route, stage: None });
            self.successors.insert(program.terms[id].operands[0], id);
        }
        !updates.is_empty()
    }

    pub fn updates(&self, target: Target) -> bool {
        self.updates.values().any(|update| update.target == target)
    }

    /// The next route for each target that some stage may read an element of while it is being written.
    /// `stage` gives the one that a draft has become.
    pub fn races<S: Borrow<Stage>>(&self, program: &Program, mut stage: impl FnMut(usize) -> S) -> Routes {
        let races = |&(&id, update): &(&TermId, &InPlace)| {
            // Idle threads of a GPU may read an element as it is written, and drop the value. In scratch memory, the
            // tests' search for races could not tell that from a fault, so a variable's update reads nothing of it.
            let is_distinct = matches!(update.target, Target::Input(_))
                && matches!(&program.terms[id].primitive, Primitive::Update(own) if own.overlap == Overlap::None);
            let stage = stage(update.stage.expect("an update in place has a stage"));
            self.racing.contains(&update.target)
                || !sequence::reads_safely(stage.borrow(), update.place.buffer, is_distinct)
        };
        let next = |route| if route == Route::Direct { Route::BufferedOperands } else { Route::Copied };
        self.updates.iter().filter(races).map(|(_, update)| (update.target, next(update.route))).collect()
    }

    /// Notes that `stage` loads the term `id` from a target's memory, and so must precede whatever overwrites it.
    pub fn note_read(&mut self, id: TermId, stage: usize, drafts: &mut Drafts<'_>) {
        let Some(next) = self.successors.get(&id) else { return };
        let InPlace { target, stage: writer, .. } = self.updates[next];
        let Some(writer) = writer.filter(|&writer| writer != stage) else { return };
        if drafts.waits_for_any(stage, &[writer].into()) {
            self.racing.push(target);
        } else {
            drafts.stages[writer].needs.insert(stage);
        }
    }

    /// The same for the `steps` of the loop that `draft` stands for. Those read only the first version of an input.
    pub fn note_loop(
        &mut self,
        program: &Program,
        steps: &Stage,
        draft: usize,
        buffers: &TiSlice<BufferId, Buffer>,
        drafts: &mut Drafts<'_>,
    ) {
        let roles: Vec<_> = steps
            .steps
            .iter()
            .flat_map(|step| step.action.buffers())
            .map(|&buffer| buffers[buffer].role)
            .collect();
        let is_read = |id: &TermId| matches!(program.terms[*id].primitive, Primitive::Input(input) if roles.contains(&Role::Input(input)));
        for id in self.successors.keys().copied().filter(is_read).collect::<Vec<_>>() {
            self.note_read(id, draft, drafts);
        }
    }
}

impl Lowering<'_> {
    pub fn update(&mut self, id: TermId, update: &Update) {
        let (typed, in_place) = (self.typed, self.versions.updates.get(&id).cloned());
        let (term, base) = (&typed.terms[id], typed.terms[id].operands[0]);
        let place = match &in_place {
            Some(own) => own.place.clone(),
            None if self.sinks[id].is_empty() && self.requests[id].is_empty() => return,
            None => Place::dense(self.home(id)),
        };
        self.looping.updated.push(place.buffer);
        let (sinks, mut readers) = (take(&mut self.sinks[id]), take(&mut self.readers[id]));
        self.deliver(id, sinks, &readers);
        for (request, slot) in take(&mut self.requests[id]) {
            let access = self.drafts.access(request.stage, &place, &request.index, &term.shape);
            self.drafts.slots[slot].definition = Some(Definition::Step(Action::Load(access)));
            self.versions.note_read(id, request.stage, &mut self.drafts);
            readers.insert(request.stage);
        }

        let (value, is_buffered) =
            (term.operands[1], in_place.as_ref().is_some_and(|own| own.route != Route::Direct));
        let shape = &typed.terms[value].shape;
        // A stage that it shared with a fold might take the points in another order.
        let is_serial = update.overlap == Overlap::LastWins;
        let request = if is_buffered || is_serial {
            let stage = self.drafts.open_closed(Space::open(shape), self.drafts.origin);
            self.drafts.stages[stage].serial = is_serial;
            readers.iter().for_each(|&reader| _ = self.drafts.stages[reader].needs.insert(stage));
            Request {
                stage,
                index: self.drafts.stages[stage].space.frame(Level::Item, shape),
                level: Level::Item,
            }
        } else {
            // A mask that comes from a fold of its own rows needs no other stage.
            let leader = term.operands[1..].iter().copied().find(|&id| {
                typed.hints[id].has_segments
                    || typed.hints[id]
                        .anchor
                        .is_some_and(|anchor| typed.space(anchor).level_of(typed.terms[id].len()).is_some())
            });
            self.stage_for(leader.unwrap_or(value), &readers)
        };
        let (stage, level) = (request.stage, request.level);
        let reads_array = if is_buffered { dependents(typed, root(typed, base)) } else { Vec::new() };
        let mut operand = |id: TermId| match reads_array.get(id.index()) {
            Some(true) => self.buffered(id, &request),
            _ => self.request(id, request.clone()),
        };
        let steps: Vec<_> = term.operands[1..].iter().map(|&id| operand(id)).collect();
        let faults = term.operands[1..].iter().filter_map(|&id| typed.facts[id].fault);
        let (small, faults): (Vec<_>, Vec<_>) = faults.partition(|&id| unrepeated(typed, id).is_some());
        for code in faults.into_iter().map(operand).collect::<Vec<_>>() {
            self.drafts.effect(stage, level, Action::Raise(code));
        }
        small
            .into_iter()
            .filter_map(|id| unrepeated(typed, id))
            .for_each(|id| self.sinks[id].push(Sink::Raise));
        let own = self.drafts.axes(stage, &request.index, shape);
        let mut indices: Vec<_> = update.maps.iter().map(|map| Affine::through(map, &own)).collect();
        for (&axis, &step) in update.axes.iter().zip(&steps[1..]) {
            indices[axis] = Affine::variable(Variable::Step(step)).plus(1, &indices[axis]);
        }
        // A load of the same element then has the same steps for its position, which shows that it does not race.
        let origin = std::mem::replace(&mut self.drafts.origin, typed.facts[base].origin);
        let access = self.drafts.access(stage, &place, &Index::of_axes(indices, &term.shape), &term.shape);
        self.drafts.origin = origin;
        let mask = steps.get(1 + update.axes.len()).copied();
        self.drafts.effect(stage, level, Action::Store { access, value: steps[0], mask });

        self.versions.updates.entry(id).and_modify(|own| own.stage = Some(stage));
        if in_place.is_none() {
            self.sinks[base].push(Sink::Assign(place));
        }
        if in_place.is_none() || self.versions.updates.contains_key(&base) {
            self.readers[base].insert(stage);
        }
    }

    /// Answers `request` with a load from a temporary, in which an earlier stage stores the term.
    fn buffered(&mut self, id: TermId, request: &Request) -> StepId {
        let term = &self.typed.terms[id];
        let buffer = self.temporary(term.dtype, term.len());
        let slot = self.drafts.reserve(term.dtype, self.drafts.origin);
        self.sinks[id].push(Sink::Keep(buffer));
        self.load(id, buffer, Requests::from_iter([(request.clone(), slot)]), id);
        slot
    }
}

/// The smaller array that the large term `id` only repeats, if there is one. A stage of its own raises the faults
/// of such an index for less, and leaves the writing stage free to skip what it does not write.
fn unrepeated(program: &Program, id: TermId) -> Option<TermId> {
    let term = &program.terms[id];
    let (Primitive::View(maps), &[source]) = (&term.primitive, &term.operands[..]) else { return None };
    let extents = &program.terms[source].shape;
    let is_whole = maps.iter().zip(extents).all(|(map, &extent)| {
        extent == 1 || map.offset == 0 && matches!(map.steps[..], [(own, 1)] if term.shape[own] == extent)
    });
    (is_whole && term.len() >= FEWEST_RAISED_APART && term.len() > program.terms[source].len())
        .then_some(source)
}

/// The first version of the array that `id` is a version of.
fn root(program: &Program, mut id: TermId) -> TermId {
    while let Primitive::Update(_) = program.terms[id].primitive {
        id = program.terms[id].operands[0];
    }
    id
}

/// For each term, whether it is computed from `source`.
fn dependents(program: &Program, source: TermId) -> Vec<bool> {
    let mut depends = Vec::with_capacity(program.terms.len());
    for (id, term) in program.terms.iter_enumerated() {
        depends.push(id == source || term.value_operands().iter().any(|operand| depends[operand.index()]));
    }
    depends
}
