//! From a graph to a plan: every pass, in order.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use typed_index_collections::TiVec;

use super::draft::{Drafts, Place};
use super::loops::{Finishing, Sequence, splice};
use super::lower::{Lowering, Sink};
use super::nest::Nest;
use super::simplify::Simplifier;
use super::space::{Level, Space};
use super::typed::Typed;
use super::updates::{Route, Routes, Target};
use super::{Action, Buffer, BufferId, Monoid, Output, Plan, PlanOptions, Role, sequence, stage};
use crate::check::Checked;
use crate::graph::Node;
use crate::library::OUT_OF_RANGE;
use crate::rewrite::rewrite;
use crate::signature::row_major_strides;
use crate::term::{Primitive, Returned, Scalars, TermId};
use crate::{Graph, InputSpec, Result};

type Buffers = TiVec<BufferId, Buffer>;

impl Plan {
    /// Checks `graph` against its inputs, given in the order of [`Graph::inputs`], and plans it.
    pub fn new(graph: &Graph, inputs: &[InputSpec], options: PlanOptions) -> Result<Plan> {
        Plan::of(&Checked::with(graph, inputs, options.into())?, options)
    }

    /// Whether it has [unscaled sums](PlanOptions::unscaled_sums), so that a fault may only mean that they did not suffice.
    pub fn has_unscaled_sums(&self) -> bool {
        self.faults.iter().any(|fault| fault.message() == OUT_OF_RANGE)
    }

    /// Plans a program that has been checked.
    pub fn of(checked: &Checked<'_>, options: PlanOptions) -> Result<Plan> {
        let &Checked { graph, inputs, .. } = checked;
        let rewritten = rewrite(&checked.program, options);
        let (typed, results, mut scalars) =
            (Typed::new(&rewritten), &rewritten.results, rewritten.scalars.clone());
        let (mut buffers, places) = input_buffers(inputs);
        let mut output_buffer = |id: TermId| {
            buffers.push_and_get_key(Buffer {
                role: Role::Output,
                dtype: typed.terms[id].dtype,
                len: typed.terms[id].len(),
                misalignment: 0,
            })
        };
        let outputs: Vec<_> = (results.outputs.iter())
            .map(|&Returned { value: id, ref shape, length, filtered_axis, .. }| Output {
                filtered_axis,
                buffer: output_buffer(id),
                shape: shape.clone(),
                length: length.map(&mut output_buffer),
            })
            .collect();

        let planner = Planner { typed: &typed, places: &places, outputs: &outputs, options };
        let mut monoids = typed.monoids.iter().cloned().collect();
        let mut routes = Routes::new();
        let ((stages, loops), buffers) = loop {
            match planner.stages(buffers.clone(), &mut monoids, &mut scalars, &routes) {
                Ok(planned) => break planned,
                Err(racing) => routes.extend(racing),
            }
        };
        let mut steps = stages.iter().flat_map(|stage| &stage.steps);
        let faults = if steps.any(|step| matches!(step.action, Action::Raise(_))) {
            &rewritten.faults[..]
        } else {
            &[]
        };
        let plan = Plan {
            name: name(graph),
            fast_math: graph.fast_math(),
            host: scalars.finish(|error| graph.locate(error))?,
            lists: places.iter().flatten().filter(|place| place.is_list).map(|place| place.buffer).collect(),
            on_chip: Vec::new(),
            buffers,
            outputs,
            monoids: monoids.into_iter().collect(),
            stages,
            loops,
            faults: faults.iter().map(|fault| graph.locate(fault.clone())).collect(),
        };
        debug_assert_eq!(plan.verify(inputs, options), Ok(()), "{plan}");
        Ok(plan)
    }
}

fn input_buffers(inputs: &[InputSpec]) -> (Buffers, Vec<Option<Place>>) {
    let mut buffers = TiVec::new();
    let place = |(position, input): (usize, &InputSpec)| {
        let spec = input.array()?;
        let len = spec
            .shape
            .iter()
            .zip(&spec.strides)
            .map(|(&extent, &stride)| if stride == 0 { extent.min(1) } else { extent })
            .product();
        let buffer = buffers.push_and_get_key(Buffer {
            role: Role::Input(position),
            dtype: spec.dtype,
            len,
            misalignment: spec.misalignment,
        });
        let is_list = matches!(input, InputSpec::List(_));
        Some(Place { buffer, offset: 0, strides: Some(spec.strides.clone()), is_list })
    };
    let places = inputs.iter().enumerate().map(place).collect();
    (buffers, places)
}

/// The last few named functions, which are the outermost.
fn name(graph: &Graph) -> String {
    let mut names = Vec::new();
    for id in graph.ids().rev() {
        if let Node::Call(function) = graph.node(id)
            && function.name().starts_with(char::is_alphabetic)
            && !names.contains(&function.name())
            && names.len() < 3
        {
            names.push(function.name());
        }
    }
    if names.is_empty() { "map".into() } else { names.join("_").replace(crate::custom::PREFIX, "") }
}

struct Planner<'a> {
    typed: &'a Typed<'a>,
    places: &'a [Option<Place>],
    outputs: &'a [Output],
    options: PlanOptions,
}

impl Planner<'_> {
    /// The stages, where some targets have `routes` that are not direct. The error gives others that are needed.
    fn stages(
        &self,
        buffers: Buffers,
        monoids: &mut IndexSet<Monoid, FxBuildHasher>,
        scalars: &mut Scalars,
        routes: &Routes,
    ) -> Result<(Sequence, Buffers), Routes> {
        let mut lowering = Lowering::new(
            self.typed,
            self.options,
            self.places,
            routes,
            buffers,
            Drafts::new(scalars, self.typed.last_origin),
        );
        for (returned, output) in self.typed.results.outputs.iter().zip(self.outputs) {
            match returned.pieces.as_ref().filter(|_| self.options.fuse) {
                Some((axis, pieces)) => self.deliver_pieces(&mut lowering, output, *axis, pieces),
                None => self.deliver(&mut lowering, returned.value, Sink::Keep(output.buffer)),
            }
            if let Some((length, buffer)) = returned.length.zip(output.length) {
                lowering.sinks[length].push(Sink::Keep(buffer));
            }
        }
        let place = |input: usize| self.places[input].clone().expect("only arrays are assigned");
        let assignments = || {
            self.typed.results.assignments.iter().copied().filter(|&(_, id)| self.typed.terms[id].len() > 0)
        };
        let route = |input: usize| routes.get(&Target::Input(input)).copied().unwrap_or(Route::Direct);
        for (input, id) in assignments() {
            if lowering.versions.note(self.typed, Target::Input(input), &place(input), id, routes) {
                continue;
            }
            lowering.late.extend((route(input) == Route::Late).then_some(id));
            let sink = if route(input) == Route::Copied {
                self.copy_later(&mut lowering, id, &place(input))
            } else {
                Sink::Assign(place(input))
            };
            self.deliver(&mut lowering, id, sink);
        }
        lowering.run();

        let Lowering { mut drafts, mut buffers, looping, mut versions, .. } = lowering;
        let (typed, options) = (self.typed, self.options);
        let (scalars, mut racing) = (&mut *drafts.scalars, Routes::new());
        let bodies =
            Finishing { typed, options, buffers: &mut buffers, scalars, monoids, racing: &mut racing }
                .bodies(looping.bodies);
        let mut simplifier = Simplifier::new(drafts.scalars, &self.typed.monoids, &mut buffers, self.options);
        let nests: Vec<_> =
            drafts.stages.iter().map(|draft| simplifier.tidy(Nest::of(draft, &drafts.slots))).collect();
        let pieces: Vec<_> = nests.iter().map(|nest| simplifier.specialise(nest)).collect();
        let mut finish = |nest| stage::finish(nest, monoids, &buffers);
        let mut stages: Vec<_> = nests.into_iter().map(&mut finish).collect();
        // An input is overwritten only after the loops that read it.
        for (&draft, (body, _)) in &bodies {
            stages[draft].steps = body.iter().flat_map(|stage| &stage.steps).cloned().collect();
        }
        for &draft in bodies.keys() {
            versions.note_loop(self.typed, &stages[draft], draft, &buffers, &mut drafts);
        }
        for (input, _) in assignments() {
            let is_updated = versions.updates(Target::Input(input));
            if !is_updated && !sequence::overwrite_last(place(input).buffer, &stages, &mut drafts) {
                let next = if route(input) == Route::Direct { Route::Late } else { Route::Copied };
                racing.insert(Target::Input(input), next);
            }
        }
        racing.extend(versions.races(typed, |draft| &stages[draft]));
        if !racing.is_empty() {
            return Err(racing);
        }
        let stages = stages
            .into_iter()
            .zip(pieces)
            .map(|(whole, pieces)| pieces.map_or(vec![whole], |own| own.stages(&mut finish)));
        Ok((splice(stages.collect(), bodies, &drafts.stages), buffers))
    }

    fn deliver(&self, lowering: &mut Lowering<'_>, id: TermId, sink: Sink) {
        let terms = &self.typed.terms;
        // A loop may leave its result in the output itself.
        let mut value = id;
        while terms[value].primitive == Primitive::Guard {
            value = terms[value].operands[0];
        }
        let is_output = matches!(sink, Sink::Keep(buffer) if lowering.buffers[buffer].role == Role::Output);
        let is_final = matches!(terms[value].primitive, Primitive::Final(_));
        lowering.sinks[if is_output && is_final { value } else { id }].push(sink);
        let Some(mut fault) = self.typed.facts[id].fault.filter(|_| terms[id].len() > 0) else { return };
        // One code repeated over a whole array is raised once.
        while matches!(terms[fault].primitive, Primitive::View(_) | Primitive::Reshape)
            && terms[terms[fault].operands[0]].len() == 1
        {
            fault = terms[fault].operands[0];
        }
        lowering.sinks[fault].push(Sink::Raise);
    }

    fn deliver_pieces(&self, lowering: &mut Lowering<'_>, output: &Output, axis: usize, pieces: &[TermId]) {
        let strides = row_major_strides(&output.shape);
        let mut offset = 0;
        for &piece in pieces {
            self.deliver(
                lowering,
                piece,
                Sink::Assign(Place { offset, strides: Some(strides.clone()), ..Place::dense(output.buffer) }),
            );
            offset += strides[axis] as i64 * self.typed.terms[piece].shape[axis] as i64;
        }
    }

    /// Opens a stage that copies the term from a temporary to `target`, and gives the sink that fills the temporary.
    fn copy_later(&self, lowering: &mut Lowering<'_>, id: TermId, target: &Place) -> Sink {
        let term = &self.typed.terms[id];
        let temporary = lowering.temporary(term.dtype, term.len());
        let drafts = &mut lowering.drafts;
        let stage = drafts.open_closed(Space::open(&term.shape), self.typed.facts[id].origin);
        let index = drafts.stages[stage].space.frame(Level::Item, &term.shape);
        let [from, access] =
            [&Place::dense(temporary), target].map(|place| drafts.access(stage, place, &index, &term.shape));
        let value = drafts.step(Action::Load(from), term.dtype);
        drafts.effect(stage, Level::Item, Action::Store { access, value, mask: None });
        lowering.readers[id].insert(stage);
        Sink::Keep(temporary)
    }
}
