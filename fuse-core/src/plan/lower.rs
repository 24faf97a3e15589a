//! Fusion: decides in which stage each term is computed, and which terms are stored.
//!
//! Terms are visited once, users before operands. By then every stage that wants a term has asked
//! for it at some index. The term is either computed in each of those stages, which asks for its
//! operands in turn, or stored by one earlier stage and loaded by the rest.

use std::collections::BTreeSet;
use std::mem::take;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use typed_index_collections::{TiVec, ti_vec};

use super::draft::{Definition, Drafts, Place};
use super::index::{Affine, Index, Variable};
use super::loops::Looping;
use super::space::{Level, Space};
use super::typed::Typed;
use super::updates::{Routes, Versions};
use super::{Access, Action, Buffer, BufferId, MonoidId, PlanOptions, Role, StepId};
use crate::action::Sorting;
use crate::signature::row_major_strides;
use crate::target::LONGEST_HELD_COLUMN;
use crate::term::{Primitive, Scatter, TermId, element_count};
use crate::{DType, NodeId, Op, Scalar};

/// A term wanted at more indices, or by more stages, is stored, so that code grows linearly.
const MOST_INDICES: usize = 256;
const MOST_STAGES: usize = 6;
/// So is one whose elements would each be computed more often than this, as in a chain of stencils.
const MOST_REPEATS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Request {
    pub stage: usize,
    pub index: Index,
    /// Whether something evaluated at each item waits for it.
    pub level: Level,
}

/// The requests for one term, each with the step that will answer it.
pub(super) type Requests = IndexMap<Request, StepId, FxBuildHasher>;

/// What the program does with a term.
#[derive(Clone)]
pub(super) enum Sink {
    /// Stores it in a dense buffer that stages may then read.
    Keep(BufferId),
    /// Stores it where no stage may read it back.
    Assign(Place),
    Raise,
}

pub(super) struct Lowering<'a> {
    pub typed: &'a Typed<'a>,
    pub options: PlanOptions,
    /// Where each array input lies.
    pub inputs: &'a [Option<Place>],
    pub routes: &'a Routes,
    pub looping: Looping,
    pub versions: Versions,
    pub buffers: TiVec<BufferId, Buffer>,
    pub drafts: Drafts<'a>,
    pub sinks: TiVec<TermId, Vec<Sink>>,
    /// For a term in [`Lowering::sinks`], stages made beforehand that read what it keeps.
    pub readers: TiVec<TermId, BTreeSet<usize>>,
    pub requests: TiVec<TermId, Requests>,
    /// For each `Across` that is used, the buffers of its parts.
    groups: IndexMap<TermId, Vec<BufferId>>,
    /// The items of the long folds that have been unrolled. Their operands are wanted at that many indices.
    pub unrolled_items: usize,
    /// The lengths of the terms that some stage has to visit item by item: those that are delivered, scanned or scattered.
    pub swept_lengths: BTreeSet<usize>,
    /// The terms to assign in the last stage that can, since stages after the first still read what they overwrite.
    pub late: BTreeSet<TermId>,
}

impl<'a> Lowering<'a> {
    pub fn new(
        typed: &'a Typed<'a>,
        options: PlanOptions,
        inputs: &'a [Option<Place>],
        routes: &'a Routes,
        buffers: TiVec<BufferId, Buffer>,
        drafts: Drafts<'a>,
    ) -> Lowering<'a> {
        let count = typed.terms.len();
        let (sinks, readers, requests) = (
            ti_vec![Vec::new(); count],
            ti_vec![BTreeSet::new(); count],
            ti_vec![Requests::default(); count],
        );
        Lowering {
            typed,
            options,
            inputs,
            routes,
            buffers,
            drafts,
            sinks,
            readers,
            requests,
            groups: IndexMap::new(),
            looping: Looping::default(),
            versions: Versions::default(),
            unrolled_items: 0,
            swept_lengths: BTreeSet::new(),
            late: BTreeSet::new(),
        }
    }

    pub fn run(&mut self) {
        let terms = &self.typed.terms;
        for (term, sinks) in terms.iter().zip(&self.sinks) {
            let sweeps = matches!(
                term.primitive,
                Primitive::Scan { .. } | Primitive::Scatter(_) | Primitive::Across { .. }
            );
            self.swept_lengths.extend(sweeps.then(|| terms[term.operands[0]].len()));
            if let Primitive::Update(_) = term.primitive {
                self.swept_lengths.insert(terms[term.operands[1]].len());
            }
            self.swept_lengths.extend((!sinks.is_empty()).then(|| term.len()));
        }
        for (id, term) in self.typed.terms.iter_enumerated().rev().filter(|(_, term)| term.len() > 0) {
            self.drafts.origin = self.typed.facts[id].origin;
            match term.primitive {
                _ if self.crosses_loop(id) => {}
                Primitive::Product(..) => self.product(id),
                Primitive::Scatter(how) => self.scatter(id, how),
                Primitive::Update(ref update) => self.update(id, update),
                Primitive::Across { monoid, group, any_rows, .. } => self.across(id, monoid, group, any_rows),
                Primitive::Part(part)
                    if matches!(self.typed.terms[term.operands[0]].primitive, Primitive::Across { .. }) =>
                {
                    self.group_part(id, part)
                }
                _ => self.value(id),
            }
        }
    }

    pub fn temporary(&mut self, dtype: DType, len: usize) -> BufferId {
        self.buffers.push_and_get_key(Buffer { role: Role::Temporary, dtype, len, misalignment: 0 })
    }

    pub fn request(&mut self, id: TermId, mut request: Request) -> StepId {
        let term = &self.typed.terms[id];
        if term.len() == 1 {
            request.index = Index::Axes(vec![Affine::default(); term.shape.len()]);
        }
        *self.requests[id]
            .entry(request)
            .or_insert_with(|| self.drafts.reserve(term.dtype, self.typed.facts[id].origin))
    }

    fn owner(&self) -> Option<NodeId> {
        (!self.options.fuse).then_some(self.drafts.origin)
    }

    fn anchor(&self, id: TermId) -> Option<TermId> {
        self.typed.hints[id].anchor.filter(|&anchor| !self.needs_no_stage(anchor))
    }

    /// A request for every element of `shape`, in a stage that suits `anchor` and precedes `readers`.
    fn everywhere(&mut self, shape: &[usize], anchor: Option<TermId>, readers: &BTreeSet<usize>) -> Request {
        let space =
            anchor.map_or_else(|| self.typed.open_space(shape), |anchor| self.typed.space(anchor).clone());
        self.throughout(space, shape, readers)
    }

    fn throughout(&mut self, space: Space, shape: &[usize], readers: &BTreeSet<usize>) -> Request {
        let level = space.level_of(element_count(shape)).expect("an anchor's space fits its term");
        let stage = self.drafts.join(space, self.owner(), readers);
        Request { stage, index: self.drafts.stages[stage].space.frame(level, shape), level }
    }

    pub fn deliver(&mut self, id: TermId, sinks: Vec<Sink>, readers: &BTreeSet<usize>) {
        if !sinks.is_empty() {
            let request = self.stage_for(id, readers);
            self.deliver_at(id, sinks, request);
        }
    }

    /// A request for every element of the term, in the stage that suits it best among those that precede `readers`.
    pub fn stage_for(&mut self, id: TermId, readers: &BTreeSet<usize>) -> Request {
        let shape = &self.typed.terms[id].shape;
        match (self.anchor(id), &self.typed.hints[id].transposed) {
            _ if self.typed.hints[id].has_segments => {
                self.throughout(Space { has_segments: true, ..Space::open(shape) }, shape, readers)
            }
            // The stage of the fold stores its results transposed, which spares a second pass.
            (None, Some((anchor, position))) if self.options.fuse && !self.needs_no_stage(*anchor) => {
                let request = self.everywhere(shape, Some(*anchor), readers);
                let extents = &self.drafts.stages[request.stage].space.extents;
                Request { index: Index::of_flat(position.clone(), shape, extents), ..request }
            }
            (None, _)
                if self.late.contains(&id)
                    && readers.is_empty()
                    && let Some(stage) =
                        self.drafts.suitable(&self.typed.open_space(shape), self.owner()).last() =>
            {
                Request {
                    stage,
                    index: self.drafts.stages[stage].space.frame(Level::Item, shape),
                    level: Level::Item,
                }
            }
            (anchor, _) => self.everywhere(shape, anchor, readers),
        }
    }

    pub fn deliver_at(&mut self, id: TermId, sinks: Vec<Sink>, request: Request) {
        let shape = &self.typed.terms[id].shape;
        let value = self.request(id, request.clone());
        for sink in sinks {
            let mut store = |place| Action::Store {
                access: self.drafts.access(request.stage, &place, &request.index, shape),
                value,
                mask: None,
            };
            let action = match sink {
                Sink::Keep(buffer) => store(Place::dense(buffer)),
                Sink::Assign(place) => store(place),
                Sink::Raise => Action::Raise(value),
            };
            self.drafts.effect(request.stage, request.level, action);
        }
    }

    /// Answers `requests` with loads from `buffer`, and notes their stages as readers of `producer`.
    pub fn load(&mut self, id: TermId, buffer: BufferId, requests: Requests, producer: TermId) {
        for (request, slot) in requests {
            let access = self.drafts.access(
                request.stage,
                &Place::dense(buffer),
                &request.index,
                &self.typed.terms[id].shape,
            );
            self.drafts.slots[slot].definition = Some(Definition::Step(Action::Load(access)));
            self.readers[producer].insert(request.stage);
        }
    }

    /// A buffer for the term: one that the program keeps it in anyway, taken from its sinks, or a new one.
    pub fn home(&mut self, id: TermId) -> BufferId {
        let kept = self.sinks[id].iter().position(|sink| matches!(sink, Sink::Keep(_)));
        match kept.map(|position| self.sinks[id].remove(position)) {
            Some(Sink::Keep(buffer)) => buffer,
            _ => self.temporary(self.typed.terms[id].dtype, self.typed.terms[id].len()),
        }
    }

    fn value(&mut self, id: TermId) {
        self.hoist(id);
        let everywhere = self.is_stored_for_all(id);
        let unable = self.requests[id].keys().filter(|request| !everywhere && !self.can_compute(id, request));
        let unable: BTreeSet<_> = unable.map(|request| request.stage).collect();
        if everywhere || !unable.is_empty() {
            // A stage that sweeps the row anyway keeps its own copy, so that it need not wait.
            // So does the one that will store it, which otherwise could not, and would cost a second pass.
            let producer = self.producer(id, &unable);
            // A stage that must wait anyway has no reason to repeat a scan.
            let is_scan =
                |anchor: TermId| matches!(self.typed.terms[anchor].primitive, Primitive::Scan { .. });
            let loads_anyway =
                |stage| unable.contains(&stage) && self.typed.hints[id].anchor.is_some_and(is_scan);
            let stays = |request: &Request| {
                (request.level == Level::Item && !loads_anyway(request.stage)
                    || Some(request.stage) == producer)
                    && !everywhere
                    && self.can_compute(id, request)
            };
            let (own, loaded) = self.requests[id]
                .iter()
                .map(|(request, &slot)| (request.clone(), slot))
                .partition(|(request, _)| stays(request));
            self.requests[id] = own;
            let buffer = self.home(id);
            self.sinks[id].push(Sink::Keep(buffer));
            self.load(id, buffer, loaded, id);
        }
        self.deliver_sinks(id);
        self.compute_requests(id);
    }

    pub fn deliver_sinks(&mut self, id: TermId) {
        let (sinks, readers) = (take(&mut self.sinks[id]), take(&mut self.readers[id]));
        self.deliver(id, sinks, &readers);
    }

    pub fn compute_requests(&mut self, id: TermId) {
        for (request, slot) in take(&mut self.requests[id]) {
            self.drafts.slots[slot].definition = Some(self.compute(id, &request));
        }
    }

    /// The existing stage that can store a function of a fold for those that are `unable` to compute it.
    fn producer(&self, id: TermId, unable: &BTreeSet<usize>) -> Option<usize> {
        self.drafts.find(self.typed.space(self.anchor(id)?), self.owner(), &(unable | &self.readers[id]))
    }

    fn is_stored_for_all(&self, id: TermId) -> bool {
        let (term, requests) = (&self.typed.terms[id], &self.requests[id]);
        let costs_something = match term.primitive {
            Primitive::Cast => {
                let source = &self.typed.terms[term.operands[0]];
                let widens_a_load = matches!(source.primitive, Primitive::Input(_) | Primitive::Update(_))
                    && source.dtype.wide() == term.dtype;
                !widens_a_load
            }
            Primitive::Map(_)
            | Primitive::Select
            | Primitive::Gather(_)
            | Primitive::Join(_)
            | Primitive::Part(_) => true,
            _ => false,
        };
        let stages = || requests.keys().map(|request| request.stage);
        let points = || {
            stages()
                .map(|stage| element_count(&self.drafts.stages[stage].space.extents))
                .fold(0, usize::saturating_add)
        };
        let crowded = requests.len() > MOST_INDICES.max(self.unrolled_items)
            || requests.len() > MOST_REPEATS && points() > MOST_REPEATS * term.len()
            || requests.len() > MOST_STAGES && stages().collect::<BTreeSet<_>>().len() > MOST_STAGES;
        let unfused = !self.options.fuse && self.typed.facts[id].boundary;
        costs_something && !requests.is_empty() && (unfused || crowded)
    }

    /// Whether the stage of `request` can compute the term. The answer is exact for the part of a
    /// fold or scan. For a function of a fold it is a guess, so that what is stored is a finished value.
    fn can_compute(&self, id: TermId, request: &Request) -> bool {
        let term = &self.typed.terms[id];
        match (&term.primitive, self.typed.hints[id].anchor) {
            _ if let Some(suits) = self.suits_products(id, request) => suits,
            (Primitive::Segments { .. }, _) => true,
            _ if self.typed.hints[id].has_segments => self.runs_segments(id, request),
            (_, Some(anchor)) if anchor != id && self.would_reread(id, anchor, request) => false,
            (Primitive::Part(_), _) => {
                self.runs_in_stage(term.operands[0], request)
                    || self.inlines(term.operands[0], request, self.requests[id].len())
            }
            (Primitive::Fold { .. } | Primitive::Scan { .. } | Primitive::Sorting(_), _) | (_, None) => true,
            _ if self.typed.scales_a_shared_term(id) => true,
            (_, Some(anchor)) => {
                let per_row = self.typed.space(anchor).level_of(term.len()) == Some(Level::Row);
                !per_row
                    || self.shares_space(anchor, request)
                    || self.inlines(anchor, request, self.requests[id].len())
            }
        }
    }

    pub fn shares_space(&self, anchor: TermId, request: &Request) -> bool {
        let space = &self.drafts.stages[request.stage].space;
        let longest = if space.runs_along_last_axis() {
            self.options.longest_row
        } else {
            self.options.longest_row.min(LONGEST_HELD_COLUMN)
        };
        let sweeps_again = request.level == Level::Item
            && matches!(self.typed.terms[anchor].primitive, Primitive::Fold { .. });
        space == self.typed.space(anchor) && !(sweeps_again && space.count(true) > longest)
    }

    /// Whether the fold or scan `id`, at this index, runs along the stage's own rows.
    fn runs_in_stage(&self, id: TermId, request: &Request) -> bool {
        let (term, space) = (&self.typed.terms[id], &self.drafts.stages[request.stage].space);
        let per_row =
            |variable| matches!(variable, Variable::Dimension(dimension) if !space.is_along(dimension));
        matches!(request.level, Level::Row | Level::Item)
            && self.shares_space(id, request)
            && match term.primitive {
                Primitive::Fold { .. } | Primitive::Sorting(Sorting::Select) => {
                    request.index.variables().all(per_row)
                }
                _ => request.index == space.frame(Level::Item, &term.shape),
            }
    }

    pub fn operands_at(&mut self, id: TermId, request: &Request) -> Vec<StepId> {
        self.typed.terms[id].operands.iter().map(|&operand| self.request(operand, request.clone())).collect()
    }

    fn compute(&mut self, id: TermId, request: &Request) -> Definition {
        let typed = self.typed;
        let (term, stage) = (&typed.terms[id], request.stage);
        let source_shape = || &typed.terms[term.operands[0]].shape;
        let source_at = |this: &mut Self, index| {
            Definition::Same(this.request(term.operands[0], Request { index, ..*request }))
        };
        Definition::Step(match &term.primitive {
            Primitive::Prefix(axis) => {
                let indices = self.drafts.axes(stage, &request.index, &term.shape);
                let position = self.drafts.index(stage, &indices[*axis], DType::I64);
                let index = Index::of_axes(indices, source_shape());
                Action::Map(
                    Op::Lt,
                    vec![position, self.request(term.operands[0], Request { index, ..*request })],
                )
            }
            Primitive::Input(position) => {
                self.versions.note_read(id, stage, &mut self.drafts);
                let place = self.inputs[*position].as_ref().expect("an array input has a buffer");
                Action::Load(self.drafts.access(stage, place, &request.index, &term.shape))
            }
            Primitive::Iota => Action::Index(self.drafts.position(stage, &request.index.flat(&term.shape))),
            Primitive::Guard => return source_at(self, request.index.clone()),
            Primitive::Reshape => {
                let index = Index::of_flat(
                    request.index.flat(&term.shape),
                    source_shape(),
                    &self.drafts.stages[stage].space.extents,
                );
                return source_at(self, index);
            }
            Primitive::View(_)
                if matches!(request.index, Index::Flat(_))
                    && term.primitive.only_renames_axes(source_shape(), &term.shape) =>
            {
                return source_at(self, request.index.clone());
            }
            Primitive::View(maps) => {
                let own = self.drafts.axes(stage, &request.index, &term.shape);
                let mapped = maps.iter().map(|map| Affine::through(map, &own));
                return source_at(self, Index::of_axes(mapped.collect(), source_shape()));
            }
            Primitive::Gather(axis) => {
                let chosen =
                    Affine::variable(Variable::Step(self.request(term.operands[1], request.clone())));
                let mut indices = self.drafts.axes(stage, &request.index, &term.shape);
                indices.splice(*axis..axis + 1 + term.shape.len() - source_shape().len(), [chosen]);
                return source_at(self, Index::of_axes(indices, source_shape()));
            }
            Primitive::Join(axis) => return self.join(id, *axis, request),
            Primitive::Part(part) => Action::Part(self.request(term.operands[0], request.clone()), *part),
            Primitive::Fold { monoid, axes } => {
                let mut indices = self.drafts.axes(stage, &request.index, &term.shape);
                if !self.runs_in_stage(id, request) {
                    return self.inline(id, &Request { index: Index::Axes(indices), ..*request });
                }
                self.drafts.stages[stage].one_tree |=
                    self.is_long_inner_fold(id) && !typed.monoids[*monoid].exact;
                self.drafts.stages[stage].windowed |= typed.hints[id].windowed;
                self.drafts.stages[stage].pairwise |= typed.hints[id].is_pairwise(term.shape.len());
                let space = &self.drafts.stages[stage].space;
                for (&axis, dimension) in
                    axes.iter().filter(|&&axis| source_shape()[axis] != 1).zip(space.dimensions(true))
                {
                    indices[axis] = space.coordinate(dimension);
                }
                Action::Fold(
                    *monoid,
                    self.operands_at(id, &Request { stage, index: Index::Axes(indices), level: Level::Item }),
                )
            }
            Primitive::Sorting(sorting) => self.sorting(id, *sorting, request),
            Primitive::Segments { .. } if self.options.loops => self.segment_loop(id, request),
            Primitive::Segments { .. } => return Definition::Tuple(vec![self.segment_span(id, request)]),
            Primitive::Scan { monoid, exclusive, .. } => Action::Scan {
                monoid: *monoid,
                operands: self.operands_at(id, request),
                exclusive: *exclusive,
            },
            primitive => {
                primitive.action(&self.operands_at(id, request)).expect("scalars have dtypes by now")
            }
        })
    }

    fn scatter(&mut self, id: TermId, how: Scatter) {
        if self.sinks[id].is_empty() && self.requests[id].is_empty() {
            return;
        }
        let (typed, buffer) = (self.typed, self.home(id));
        let (term, mut others, mut buffers) = (&typed.terms[id], Vec::new(), vec![buffer]);
        for sink in take(&mut self.sinks[id]) {
            match sink {
                // A copy would read the elements that get no value.
                Sink::Keep(also) if how == Scatter::Store => buffers.push(also),
                _ => others.push(sink),
            }
        }
        let mut readers = take(&mut self.readers[id]);
        self.deliver(id, others, &readers);
        let requests = take(&mut self.requests[id]);
        self.load(id, buffer, requests, id);
        readers.append(&mut self.readers[id]);

        let source = &typed.terms[term.operands[0]];
        if source.len() > 0 {
            let anchors = term.operands.iter().filter_map(|&operand| typed.hints[operand].anchor);
            let at = |level| {
                anchors
                    .clone()
                    .filter(|&anchor| typed.space(anchor).level_of(source.len()) == Some(level))
                    .max()
            };
            // The total of a row is stored where it is found. Additions are gathered during a sweep, so they cannot wait for one.
            let anchor = at(Level::Item)
                .or(at(Level::Row).filter(|&anchor| how == Scatter::Store && !self.needs_no_stage(anchor)));
            // The stage that counts each element's place stores it there.
            let counting = typed.hints[term.operands[0]].anchor.filter(|&anchor| {
                matches!(typed.terms[anchor].primitive, Primitive::Fold { monoid, .. } if typed.monoids[monoid].stands_alone)
            });
            let request = self.everywhere(&source.shape, counting.or(anchor), &readers);
            let mut row_start = Affine::default();
            if let [_, .., _] = term.shape[..] {
                let indices = self.drafts.axes(request.stage, &request.index, &source.shape);
                row_start = Affine::dot(&indices[..indices.len() - 1], &row_major_strides(&term.shape));
            }
            for write in self.operands_at(id, &request).chunks(3) {
                let element = Affine::variable(Variable::Step(write[0])).plus(1, &row_start);
                let position = self.drafts.position(request.stage, &element);
                for &buffer in &buffers {
                    let (access, value, mask) =
                        (Access { buffer, position: position.clone() }, write[1], Some(write[2]));
                    let action = match how {
                        Scatter::Store | Scatter::StoreOverZeros => Action::Store { access, value, mask },
                        _ => {
                            self.drafts.stages[request.stage].serial |= term.dtype.is_float();
                            let op = if how == Scatter::MaximumOfZeros { Op::Maximum } else { Op::Add };
                            Action::Add {
                                op,
                                compensated: how == Scatter::CompensatedAddToZeros,
                                access,
                                value,
                                mask,
                            }
                        }
                    };
                    self.drafts.effect(request.stage, request.level, action);
                }
            }
            readers = BTreeSet::from([request.stage]);
        }
        if how != Scatter::Store {
            // A stage that only fills waits for nothing. One that also read another table would put off these
            // writes until that table was done, though one pass might serve both.
            let fills = self.owner().or(Some(typed.last_origin));
            let space = typed.open_space(&term.shape);
            let index = space.frame(Level::Item, &term.shape);
            let request =
                Request { stage: self.drafts.join(space, fills, &readers), index, level: Level::Item };
            let access =
                self.drafts.access(request.stage, &Place::dense(buffer), &request.index, &term.shape);
            let value = self.drafts.step(Action::Constant(Scalar::Int(0).cast(term.dtype)), term.dtype);
            self.drafts.effect(request.stage, Level::Item, Action::Store { access, value, mask: None });
        }
    }

    fn group_part(&mut self, id: TermId, part: usize) {
        let requests = take(&mut self.requests[id]);
        if requests.is_empty() {
            return;
        }
        let (terms, across) = (&self.typed.terms, self.typed.terms[id].operands[0]);
        if !self.groups.contains_key(&across) {
            let buffers = terms[across]
                .operands
                .iter()
                .map(|&operand| self.temporary(terms[operand].dtype, terms[id].len()))
                .collect();
            self.groups.insert(across, buffers);
        }
        self.load(id, self.groups[&across][part], requests, across);
    }

    fn across(&mut self, id: TermId, monoid: MonoidId, group: usize, any_rows: bool) {
        let Some(buffers) = self.groups.swap_remove(&id) else { return };
        let readers = take(&mut self.readers[id]);
        let request =
            self.everywhere(&self.typed.terms[self.typed.terms[id].operands[0]].shape, Some(id), &readers);
        let operands = self.operands_at(id, &request);
        self.drafts.stages[request.stage].group = Some(group);
        self.drafts.effect(
            request.stage,
            Level::Item,
            Action::Across { monoid, operands, buffers, any_rows },
        );
    }
}
