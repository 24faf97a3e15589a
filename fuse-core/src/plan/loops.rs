//! Plans a loop's body, as a run of stages over buffers that hold its variables.
//!
//! The body has a [`Lowering`] of its own. What it uses that no pass changes is *captured*: the stages round the loop store
//! it once, unless it is as cheap to read again or would be larger than what it is made from. To those stages, the whole
//! loop is one draft.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use typed_index_collections::{TiSlice, TiVec};

use super::draft::{Draft, Drafts, Place, Slot};
use super::forms::{self, Form};
use super::lower::{Lowering, Sink};
use super::nest::Nest;
use super::simplify::Simplifier;
use super::space::Space;
use super::typed::Typed;
use super::updates::{Routes, Target, Versions, updates_in_place};
use super::{
    Access, Action, Buffer, BufferId, Monoid, Plan, PlanOptions, Position, Role, Stage, StepId, sequence,
    stage,
};
use crate::NodeId;
use crate::term::{Primitive, Scalars, Term, TermId};

/// A value that no pass changes is stored if the body wants it at more indices than this, so that code grows linearly.
const MOST_RECOMPUTED_INDICES: usize = 16;

/// Stages that run again and again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    /// Its body, with those of the loops inside it. It starts once the needs of its first stage are met.
    pub stages: Range<usize>,
    /// How many passes it makes, as an `i64`: a constant, a uniform, or a load of a buffer's only element.
    pub passes: Action,
    /// Its variables. One that passes only update in part is not among them: it is a single buffer, written in place.
    pub variables: Vec<Variable>,
    /// The buffers of which its own stages, unlike those of the loops inside it, write only some elements.
    pub updated: Vec<BufferId>,
    /// The position of a `bool` variable, if the loop may end once all of that is false. More passes would change nothing.
    pub running: Option<usize>,
    /// How its stages are planned.
    pub form: Form,
    /// Unless it is [`Form::Streamed`], each stage's rows, or points if it has no fold, divide into so many equal runs, and
    /// so does each array that it both writes and reads. No run reads another's elements. Scalars are the same for all.
    pub entries: usize,
    /// Whether a back end added it, to keep the stages round a loop on chip too. It then makes one pass and has no
    /// variables, and all that is read after it is among the `updated`.
    pub is_frame: bool,
    /// The node of the user's program that it came from.
    pub origin: NodeId,
}

impl Loop {
    /// Whether `other` is this loop, or lies inside it.
    pub fn holds(&self, other: &Loop) -> bool {
        self.stages.start <= other.stages.start && other.stages.end <= self.stages.end
    }
}

/// Two temporaries of one size, which exchange their contents after each pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable {
    /// What a pass reads. Earlier stages store the first value there, and later ones find the last.
    pub current: BufferId,
    /// What a pass writes.
    pub next: BufferId,
}

/// A stage, or a loop with what it repeats.
#[derive(Clone, Debug)]
pub enum Region<'a> {
    /// The stage at this position.
    Stage(usize),
    /// A loop and its body.
    Loop(&'a Loop, Vec<Region<'a>>),
}

impl Plan {
    /// The plan's stages in order, grouped by their loops.
    pub fn regions(&self) -> Vec<Region<'_>> {
        regions(0..self.stages.len(), &self.loops)
    }

    /// Whether the stage at this position is in a loop of [`Form::Resident`].
    pub fn is_resident(&self, stage: usize) -> bool {
        self.loops.iter().any(|own| matches!(own.form, Form::Resident { .. }) && own.stages.contains(&stage))
    }

    /// For each buffer that a loop uses, all the stages for which it must stay alive.
    pub fn lives_in_loops(&self) -> impl Iterator<Item = (BufferId, Range<usize>)> {
        let users = |buffer: BufferId| {
            let uses = |stage: &Stage| stage.uses(buffer);
            self.stages.iter().position(uses).into_iter().chain(self.stages.iter().rposition(uses))
        };
        self.loops.iter().flat_map(move |own| {
            let steps = self.stages[own.stages.clone()].iter().flat_map(|stage| &stage.steps);
            let buffers = steps.flat_map(|step| step.action.buffers()).chain(own.passes.buffers());
            // The rest of a body's temporaries live and die within one pass, unless its entries are at different stages.
            let is_in_step = own.form == Form::Streamed || own.entries == 1;
            let older = buffers
                .filter(move |&&buffer| !is_in_step || users(buffer).any(|user| user < own.stages.start));
            // After an odd number of passes, each of a variable's buffers has the other's memory.
            let variables = own.variables.iter().flat_map(move |&Variable { current, next }| {
                let life = users(current)
                    .fold(own.stages.clone(), |life, user| life.start.min(user)..life.end.max(user + 1));
                let outermost =
                    self.loops.iter().find(|outer| outer.stages.contains(&own.stages.start)).unwrap_or(own);
                let life = life.start.min(outermost.stages.start)..life.end.max(outermost.stages.end);
                [(current, life.clone()), (next, life)]
            });
            older.map(|&buffer| (buffer, own.stages.clone())).chain(variables)
        })
    }
}

/// `loops` are those among `stages`, in the order in which they start.
fn regions(mut stages: Range<usize>, mut loops: &[Loop]) -> Vec<Region<'_>> {
    let mut found = Vec::new();
    while let Some((own, later)) = loops.split_first() {
        let inner;
        (inner, loops) = later.split_at(later.partition_point(|other| other.stages.start < own.stages.end));
        found.extend((stages.start..own.stages.start).map(Region::Stage));
        found.push(Region::Loop(own, regions(own.stages.clone(), inner)));
        stages.start = own.stages.end;
    }
    found.extend(stages.map(Region::Stage));
    found
}

/// What a [`Lowering`] knows of loops.
#[derive(Clone, Default)]
pub(super) struct Looping {
    /// The number of the loop whose body it plans, if any.
    inside: Option<usize>,
    /// That loop's form and entries.
    form: (Form, usize),
    /// The number of the outermost loop that divides into those entries, if they are several.
    divided: Option<usize>,
    /// The variables of that loop and of those round it, and of those in it whose results are used, by their carried terms.
    variables: BTreeMap<TermId, Variable>,
    /// The ends of the loops in it whose results are used.
    wanted: BTreeSet<TermId>,
    /// The terms that the body wants stored before the loop.
    captured: Vec<(TermId, BufferId)>,
    /// The buffers that the body's updates write.
    pub updated: Vec<BufferId>,
    /// The bodies of the loops in it, by the drafts that stand for them.
    pub bodies: BTreeMap<usize, Body>,
}

impl Looping {
    pub fn is_resident(&self) -> bool {
        matches!(self.form.0, Form::Resident { .. })
    }

    pub fn is_streamed(&self) -> bool {
        self.form.0 == Form::Streamed
    }

    pub fn is_stencil(&self) -> bool {
        matches!(self.form.0, Form::Resident { plane: Some(_) })
    }
}

/// A loop whose body is still drafts.
#[derive(Clone)]
pub(super) struct Body {
    own: Loop,
    drafts: Vec<Draft>,
    slots: TiVec<StepId, Slot>,
    inner: BTreeMap<usize, Body>,
    versions: Versions,
}

/// For each term, the elements of the largest array that it is an elementwise function of, or its own if it is no such function.
pub(super) fn footprints(terms: &TiSlice<TermId, Term>) -> TiVec<TermId, usize> {
    let mut footprints: TiVec<TermId, usize> = TiVec::with_capacity(terms.len());
    for term in terms {
        footprints.push(match term.primitive {
            Primitive::Constant(_) | Primitive::Uniform(_) => 0,
            Primitive::Map(_)
            | Primitive::Select
            | Primitive::Cast
            | Primitive::Bits
            | Primitive::Guard
            | Primitive::Reshape
            | Primitive::View(_) => term
                .value_operands()
                .iter()
                .map(|&operand| footprints[operand])
                .max()
                .unwrap_or(0)
                .min(term.len()),
            _ => term.len(),
        });
    }
    footprints
}

impl Lowering<'_> {
    /// Plans `id` if it lies on the border of a loop, and says whether it did.
    pub fn crosses_loop(&mut self, id: TermId) -> bool {
        let terms = &self.typed.terms;
        let is_invariant = self.looping.inside.is_some_and(|number| !self.typed.loops[id].contains(&number));
        let is_wanted = !self.requests[id].is_empty() || !self.sinks[id].is_empty();
        // A stage for such a term would not divide into the loop's entries.
        let is_common = self.typed.is_common[id]
            && self.looping.divided.is_some_and(|number| self.typed.loops[id].last() >= Some(&number));
        match terms[id].primitive {
            Primitive::Carried { .. } if is_wanted => {
                self.read_from(id, self.looping.variables[&id].current, id);
                self.note_readers(id);
            }
            Primitive::Carried { .. } => self.note_readers(id),
            _ if is_invariant && is_wanted && !is_common && self.is_captured(id) => {
                let buffer = self.temporary(terms[id].dtype, terms[id].len());
                self.looping.captured.push((id, buffer));
                self.read_from(id, buffer, id);
            }
            _ if (is_invariant || is_common) && is_wanted => {
                self.deliver_sinks(id);
                self.compute_requests(id);
            }
            Primitive::Final(part) if is_wanted => {
                let repeat = terms[id].operands[0];
                let own = terms[repeat].loop_terms();
                self.looping.wanted.insert(repeat);
                self.keep_in_output(id, own.carried[part], own.next[part]);
                let variable = self.variable(own.carried[part]);
                self.read_from(id, variable.current, repeat);
            }
            Primitive::Repeat { number, running } if self.looping.wanted.contains(&id) => {
                self.repeat(id, number, running)
            }
            _ => return false,
        }
        true
    }

    fn is_captured(&self, id: TermId) -> bool {
        let (terms, term) = (&self.typed.terms, &self.typed.terms[id]);
        let is_crowded = self.requests[id].len() > MOST_RECOMPUTED_INDICES;
        match term.primitive {
            Primitive::Product(..) => true,
            _ if self.requests[id].keys().any(|request| self.suits_products(id, request) == Some(false)) => {
                true
            }
            Primitive::Input(_)
            | Primitive::Constant(_)
            | Primitive::Uniform(_)
            | Primitive::View(_)
            | Primitive::Reshape
            | Primitive::Guard => false,
            // The CPU moves a loop from one share of its arrays to the next, which would not move an index.
            Primitive::Iota => !self.options.many_threads,
            Primitive::Cast if terms[term.operands[0]].dtype.size() < term.dtype.size() => false,
            _ => self.typed.footprints[id] == term.len() || is_crowded,
        }
    }

    /// Serves all that want `id` from `buffer`, for which `producer` must be waited.
    fn read_from(&mut self, id: TermId, buffer: BufferId, producer: TermId) {
        self.deliver_sinks(id);
        let requests = take(&mut self.requests[id]);
        self.load(id, buffer, requests, producer);
    }

    /// Has the stages and the inner loops that read the variable `id` precede what updates it in place.
    fn note_readers(&mut self, id: TermId) {
        self.readers[id].iter().for_each(|&reader| self.versions.note_read(id, reader, &mut self.drafts));
    }

    /// Has a variable that is updated in place live in an output that is its `last` value, which spares a copy of it all.
    fn keep_in_output(&mut self, last: TermId, carried: TermId, next: TermId) {
        let is_output =
            |sink: &Sink| matches!(*sink, Sink::Keep(buffer) if self.buffers[buffer].role == Role::Output);
        if let Some(position) = self.sinks[last].iter().position(is_output)
            && !updates_in_place(self.typed, Target::Variable(carried), next, self.routes).is_empty()
            && let Sink::Keep(output) = self.sinks[last].remove(position)
        {
            self.looping.variables.insert(carried, Variable { current: output, next: output });
        }
    }

    fn variable(&mut self, carried: TermId) -> Variable {
        if !self.looping.variables.contains_key(&carried) {
            let term = &self.typed.terms[carried];
            let [current, next] = [(); 2].map(|()| self.temporary(term.dtype, term.len()));
            self.looping.variables.insert(carried, Variable { current, next });
        }
        self.looping.variables[&carried]
    }

    fn repeat(&mut self, id: TermId, number: usize, running: Option<usize>) {
        let (typed, origin) = (self.typed, self.typed.facts[id].origin);
        let terms = typed.terms[id].loop_terms();
        let variables: Vec<_> = terms.carried.iter().map(|&carried| self.variable(carried)).collect();
        let draft = self.drafts.open_closed(Space::open(&[]), origin);
        for reader in take(&mut self.readers[id]) {
            self.drafts.stages[reader].needs.insert(draft);
        }
        let (form, entries) = match self.looping.form {
            (Form::Streamed, _) => forms::choose(typed, number, self.options),
            inherited => inherited,
        };
        let mut options = self.options;
        // Any row of a resident loop can be swept again, since its threads keep their points.
        if let Form::Resident { .. } = form {
            options.longest_row = usize::MAX;
        }
        let drafts = Drafts::new(self.drafts.scalars, origin);
        let mut body =
            Lowering::new(typed, options, self.inputs, self.routes, take(&mut self.buffers), drafts);
        body.looping = Looping {
            inside: Some(number),
            form: (form, entries),
            divided: self.looping.divided.or((form != Form::Streamed && entries > 1).then_some(number)),
            variables: self.looping.variables.clone(),
            ..Looping::default()
        };
        let mut exchanged = Vec::new();
        for ((&carried, &next), &own) in terms.carried.iter().zip(terms.next).zip(&variables) {
            if !body.versions.note(
                typed,
                Target::Variable(carried),
                &Place::dense(own.current),
                next,
                self.routes,
            ) {
                body.sinks[next].push(Sink::Keep(own.next));
                exchanged.push(own);
            }
        }
        body.run();
        let Lowering {
            buffers,
            drafts: Drafts { stages: drafts, slots, .. },
            looping,
            versions,
            readers,
            ..
        } = body;
        let is_outer = |id: &&TermId| !terms.carried.contains(id) && !readers[**id].is_empty();
        for &outer in self.looping.variables.keys().filter(is_outer) {
            self.readers[outer].insert(draft);
        }
        self.buffers = buffers;

        let first = terms
            .first
            .iter()
            .zip(&variables)
            .map(|(&first, own)| (first, Sink::Assign(Place::dense(own.current))));
        // What the loop round this one does not change either is stored before that. A stage for it would not divide into entries.
        let varies =
            |&(id, _): &(TermId, _)| self.looping.inside.is_none_or(|outer| typed.loops[id].contains(&outer));
        let (captured, invariant): (Vec<_>, Vec<_>) = looping.captured.into_iter().partition(varies);
        self.looping.captured.extend(invariant);
        let mut before: Vec<_> =
            first.chain(captured.into_iter().map(|(id, buffer)| (id, Sink::Keep(buffer)))).collect();
        let passes = match typed.terms[terms.passes].primitive {
            Primitive::Constant(constant) => Action::Constant(constant),
            Primitive::Uniform(uniform) => Action::Uniform(uniform),
            _ => {
                let buffer = self.temporary(crate::DType::I64, 1);
                before.push((terms.passes, Sink::Keep(buffer)));
                Action::Load(Access {
                    buffer,
                    position: Position { offset: 0, strides: Vec::new(), dynamic: None },
                })
            }
        };
        for (id, sink) in before {
            self.sinks[id].push(sink);
            self.readers[id].insert(draft);
        }
        let running = running.and_then(|part| exchanged.iter().position(|own| *own == variables[part]));
        let own = Loop {
            stages: 0..0,
            passes,
            variables: exchanged,
            updated: looping.updated,
            running,
            form,
            entries,
            is_frame: false,
            origin,
        };
        self.looping.bodies.insert(draft, Body { own, drafts, slots, inner: looping.bodies, versions });
    }
}

/// What finishing a body takes from the plan round it.
pub(super) struct Finishing<'a> {
    pub typed: &'a Typed<'a>,
    pub options: PlanOptions,
    pub buffers: &'a mut TiVec<BufferId, Buffer>,
    pub scalars: &'a mut Scalars,
    pub monoids: &'a mut IndexSet<Monoid, FxBuildHasher>,
    /// Gets the next route of each variable whose updates race.
    pub racing: &'a mut Routes,
}

/// Stages in order, and the loops over them.
pub(super) type Sequence = (Vec<Stage>, Vec<Loop>);

impl Finishing<'_> {
    /// The stages of each of `bodies`. The first of a body's loops is its own.
    pub fn bodies(&mut self, bodies: BTreeMap<usize, Body>) -> BTreeMap<usize, Sequence> {
        bodies.into_iter().map(|(draft, body)| (draft, self.body(body))).collect()
    }

    fn body(&mut self, Body { own, drafts, slots, inner, versions }: Body) -> Sequence {
        let (inner, keeps_order) = (self.bodies(inner), own.form != Form::Streamed);
        let mut simplifier = Simplifier::new(self.scalars, &self.typed.monoids, self.buffers, self.options);
        let nests = drafts.iter().map(|draft| Nest::of(draft, &slots));
        let nests: Vec<_> = nests
            .map(|nest| simplifier.tidy(Nest { keeps_order: keeps_order || nest.keeps_order, ..nest }))
            .collect();
        let pieces: Vec<_> = nests.iter().map(|nest| simplifier.specialise(nest)).collect();
        let mut finish = |nest| stage::finish(nest, self.monoids, self.buffers);
        self.racing.extend(versions.races(self.typed, |draft| finish(nests[draft].clone())));
        let stages = nests.into_iter().zip(pieces).map(|(whole, pieces)| match pieces {
            Some(pieces) => pieces.stages(&mut finish),
            None => vec![finish(whole)],
        });
        let (stages, mut loops) = splice(stages.collect(), inner, &drafts);
        loops.insert(0, Loop { stages: 0..stages.len(), ..own });
        (stages, loops)
    }
}

/// Sorts the `stages` of each of `drafts`, with `bodies` in the places of the drafts that stand for them.
pub(super) fn splice(
    mut stages: Vec<Vec<Stage>>,
    bodies: BTreeMap<usize, Sequence>,
    drafts: &[Draft],
) -> Sequence {
    let mut loops = Vec::new();
    for (draft, (own, inner)) in bodies {
        stages[draft] = own;
        loops.extend(inner.into_iter().map(|inner| (draft, inner)));
    }
    let (stages, starts) = sequence::sort(stages, drafts);
    let shifted = |(draft, own): (usize, Loop)| Loop {
        stages: starts[draft] + own.stages.start..starts[draft] + own.stages.end,
        ..own
    };
    let mut loops: Vec<_> = loops.into_iter().map(shifted).collect();
    loops.sort_by_key(|own| own.stages.start);
    (stages, loops)
}
