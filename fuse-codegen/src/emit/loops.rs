//! Folds that each item runs by itself. All of a thread's items go through a pass together, so they share its loads.

use std::collections::BTreeMap;

use gpu_fuse_core::ArraySpec;
use gpu_fuse_core::plan::{Access, Action, StepId};

use super::Header;
use super::bundle::{Bundle, Kind};
use super::stage::StageWriter;
use crate::demand::access_width;
use crate::loops::Loop;

/// Neighbours in memory that a pass loads together.
struct Run<'a> {
    first: &'a Access,
    loads: Vec<StepId>,
    width: usize,
}

impl<'a> StageWriter<'_, 'a> {
    fn loop_bundle(&self, id: StepId) -> Bundle<'a> {
        Bundle {
            name: format!("loop{}_{id}", self.schedule.stage),
            kind: Kind::OrderedFold,
            phase: self.phases.home[id],
            members: vec![(id, &self.kernel.plan.monoids[self.loops[&id].monoid])],
            totals: Vec::new(),
        }
    }

    fn tile_items(&self) -> usize {
        self.schedule.rows * self.schedule.unroll * self.schedule.vector
    }

    /// The current item's state of a loop: what follows the passes until they have run, and then the result.
    pub fn loop_state(&self, id: StepId) -> String {
        format!("v{id}[{}]", self.item_number())
    }

    pub fn define_loops(&mut self) {
        for &id in self.loops.keys() {
            self.kernel.include(Header::Loop);
            let declaration = self.loop_bundle(id).define(
                &mut self.kernel.types,
                self.kernel.plan,
                &mut self.kernel.parameters,
            );
            self.text.line(declaration);
        }
    }

    pub fn declare_loop_states(&mut self) {
        for &id in self.loops.keys() {
            let (kind, items) = (self.loop_bundle(id).state_type(), self.tile_items());
            self.text.line(format_args!("{kind} v{id}[{items}] = {{}};"));
        }
    }

    pub fn start_loop_state(&mut self, id: StepId) {
        let (bundle, rest) = (self.loop_bundle(id), self.loops[&id].rest);
        let state =
            if rest.is_empty() { format!("{}.identity()", bundle.name) } else { self.state(&bundle, rest) };
        self.text.line(format_args!("{} = {state};", self.loop_state(id)));
    }

    pub fn run_loops_after(&mut self, phase: usize) {
        let (loops, phases) = (self.loops, self.phases);
        loops
            .iter()
            .filter(|(id, _)| phases.home[**id] == phase)
            .for_each(|(&id, own)| self.run_loop(id, own));
    }

    fn run_loop(&mut self, id: StepId, own: &Loop<'_>) {
        let (bundle, items, schedule) = (self.loop_bundle(id), self.tile_items(), self.schedule);
        let (name, count) = (&bundle.name, self.count(&format!("passes{id}"), own.count));
        let levels = (own.count.ilog2() + 1).next_multiple_of(3);
        let end = self.text.open("");
        self.text.line(format_args!("fuse::Passes<{}, {items}, {levels}> passes;", bundle.type_name()));
        self.text.line("#pragma unroll 1");
        let pass = self.text.open(format_args!("for (u32 pass = 0; pass < {count}; pass++)"));
        self.text.line(format_args!("{} states[{items}] = {{}};", bundle.state_type()));
        // With no test between them, the compiler shares loads among items. But only those that exist have kept values.
        let clamped = !self.is_ragged() && !own.reads.iter().any(|&read| self.phases.kept[read]);
        let vectors = self.open_vectors_clamped(clamped);
        self.text.each("r", schedule.rows);
        self.text.each("e", schedule.vector);
        self.text.when(self.item_guard());
        self.pass(own);
        let state = self.state(&bundle, own.state);
        self.text.line(format_args!("states[{}] = {state};", self.item_number()));
        self.text.close(vectors);
        self.text.line(format_args!("passes.take({name}, states, pass);"));
        self.text.close(pass);
        self.text.line(format_args!("passes.finish({name}, v{id}, {count});"));
        self.text.close(end);
    }

    /// One item's steps of one pass.
    fn pass(&mut self, own: &Loop<'_>) {
        let (steps, runs) = (&self.stage.steps, self.runs(own));
        let mut loaded = BTreeMap::new();
        for &id in &own.body {
            if let Some(run) = runs.iter().find(|run| run.loads.iter().min() == Some(&id)) {
                let (dtype, len, first) = (steps[id].dtype, run.loads.len(), self.element(run.first));
                self.text.line(format_args!("fuse::Pack<{dtype}, {len}, {}> pack{id};", run.width));
                self.text.line(format_args!("pack{id}.load(&{first});"));
                loaded.extend(
                    run.loads.iter().enumerate().map(|(k, &load)| (load, format!("pack{id}.get({k})"))),
                );
            }
            let value = match steps[id].action {
                Action::Counter { step, .. } => {
                    format!(
                        "pass * {}",
                        self.kernel.parameters.number(format!("step{id}{}", self.suffix), "i64", step)
                    )
                }
                _ => loaded.remove(&id).unwrap_or_else(|| self.expression(id)),
            };
            let comment = self.comment(id);
            self.text.line(format_args!("const {} v{id} = {value};{comment}", steps[id].dtype));
        }
    }

    /// The loads of a pass that wide accesses can serve.
    fn runs(&self, own: &Loop<'_>) -> Vec<Run<'a>> {
        let (steps, plan) = (&self.stage.steps, self.kernel.plan);
        let mut loads = BTreeMap::new();
        for &id in &own.body {
            if let Action::Load(access @ Access { buffer, position }) = &steps[id].action
                && let Some(step) = self.stage.pass_stride(position)
            {
                loads.insert((*buffer, &position.strides, step, position.offset), (id, access));
            }
        }
        let mut runs = Vec::new();
        while let Some(((buffer, strides, step, offset), (id, first))) = loads.pop_first() {
            let size = plan.buffers[buffer].dtype.size();
            let mut dense = first.clone();
            dense.position.strides.extend([step, 1]);
            let width = access_width(plan, &dense, strides.len() + 1, ArraySpec::ALIGNMENT / size);
            let others = (1..(width / size) as i64).map(|k| (buffer, strides, step, offset + k));
            if width > size && others.clone().all(|key| loads.contains_key(&key)) {
                let others = others.filter_map(|key| loads.remove(&key)).map(|load| load.0);
                runs.push(Run { first, loads: [id].into_iter().chain(others).collect(), width });
            }
        }
        runs
    }
}
