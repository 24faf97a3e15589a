//! The work on one tile, phase by phase.

use gpu_fuse_core::Op;
use gpu_fuse_core::plan::{Action, Position, StepId};

use super::bundle::{Bundle, Kind, field};
use super::expression;
use super::stage::StageWriter;
use super::text::{bound, counter, product, subscript, sum};
use crate::phases::is_preloaded;
use crate::{Patch, Schedule};

impl StageWriter<'_, '_> {
    /// Whether a row can end inside a vector.
    pub fn is_ragged(&self) -> bool {
        !self.run_len().is_multiple_of(self.schedule.vector) && !self.schedule.has_tail
    }

    fn item_subscripts(&self) -> String {
        let schedule = self.schedule;
        subscript("r", schedule.rows) + &subscript("u", schedule.unroll) + &subscript("e", schedule.vector)
    }

    /// The subscript of the current item among all of the thread's.
    pub fn item_number(&self) -> String {
        let (rows, unroll, vector) = (self.schedule.rows, self.schedule.unroll, self.schedule.vector);
        sum([
            product(counter("r", rows), unroll * vector),
            product(counter("u", unroll), vector),
            product(counter("e", vector), 1),
        ])
    }

    fn unless_sure(&self, test: &str) -> String {
        if self.schedule.sure_vectors > 0 {
            format!("u < {} || {test}", self.schedule.sure_vectors)
        } else {
            test.into()
        }
    }

    /// Opens the loop over the thread's vectors that exist, and names the first item of each.
    pub fn open_vectors(&mut self) -> usize {
        self.open_vectors_clamped(false)
    }

    /// With `clamped`, the last vector stands in for those that do not exist.
    pub fn open_vectors_clamped(&mut self, clamped: bool) -> usize {
        let (stage, schedule) = (self.stage, self.schedule);
        let end = if schedule.unroll > 1 { self.text.each("u", schedule.unroll) } else { self.text.open("") };
        let item = sum([Some("first".into()), product(counter("u", schedule.unroll), schedule.round())]);
        let last = format!("fuse::lesser({item}, end - {})", schedule.vector);
        let item = match schedule.sure_vectors {
            sure if !clamped || sure == schedule.unroll => item,
            0 => last,
            sure => format!("u < {sure} ? {item} : {last}"),
        };
        self.text.line(format_args!("const {} item = {item};", self.position_type()));
        let exists = if schedule.patch == Patch::Down { "item < end && u >= taken" } else { "item < end" };
        self.text
            .when((!clamped && schedule.sure_vectors < schedule.unroll).then(|| self.unless_sure(exists)));
        if self.divides_items() {
            self.declare_coordinates("item", stage.rows.len()..stage.rows.len() + stage.axis.len());
        }
        end
    }

    pub fn item_guard(&self) -> Option<String> {
        self.is_ragged().then(|| format!("({})", self.unless_sure("item + e < end")))
    }

    /// The current value of a step.
    pub fn value(&mut self, id: StepId) -> String {
        let step = &self.stage.steps[id];
        match step.action {
            Action::Constant(constant) => expression::constant(constant),
            Action::Uniform(uniform) => self.kernel.parameters.uniform(uniform),
            _ if !step.per_item => format!("v{id}{}", subscript("r", self.schedule.rows)),
            _ if self.is_parked(id) => format!("v{id}.get({})", self.parked_place(id)),
            _ if self.phases.kept[id] => format!("v{id}{}", self.item_subscripts()),
            _ => format!("v{id}"),
        }
    }

    /// What a step that has a value computes, for the current row and item.
    pub fn expression(&mut self, id: StepId) -> String {
        let (steps, schedule) = (&self.stage.steps, self.schedule);
        let step = &steps[id];
        match &step.action {
            Action::Load(_) if self.is_staged(id) => self.staged_element(id),
            Action::Load(access) if step.per_item && is_preloaded(&step.action) => {
                let (pack, place) = self.pack_slot(id, access, &subscript("u", schedule.unroll));
                format!("{pack}.get({place})")
            }
            Action::Load(access) => match (self.element(access), self.item_guard().filter(|_| step.per_item))
            {
                (element, Some(guard)) => format!("{guard} ? {element} : {}(0)", step.dtype),
                (element, None) => element,
            },
            // In this form the compiler sees that a vector's positions differ only in their low bits, and shares work among them.
            Action::Index(Position { offset: 0, strides, dynamic: None })
                if schedule.vector > 1 && *strides == [1] =>
            {
                format!("{}((item & -{}) | e)", step.dtype, schedule.vector)
            }
            Action::Index(position) => format!(
                "{}({})",
                step.dtype,
                self.position(None, position, "r", counter("e", schedule.vector))
            ),
            Action::Part(whole, part) if self.loops.contains_key(whole) => {
                format!("{}.{}", self.loop_state(*whole), field(*whole, *part))
            }
            Action::Part(whole, part) if step.per_item => format!("v{whole}.{}", field(*whole, *part)),
            Action::Part(whole, part) => {
                let mut holders =
                    self.bundles.iter().filter_map(|bundle| Some((bundle, bundle.member_for(*whole)?)));
                let (bundle, member) = holders.next().expect("every fold is in a bundle");
                format!("{}_state{}.{}", bundle.name, subscript("r", schedule.rows), field(member, *part))
            }
            Action::Map(Op::Div, operands) if expression::is_ordinary_division(steps, operands) => {
                format!("fuse::divide_ordinary({}, {})", self.value(operands[0]), self.value(operands[1]))
            }
            action => expression::elementwise(action, step.dtype, |operand| {
                (self.value(operand), steps[operand].dtype)
            }),
        }
    }

    pub fn state(&mut self, bundle: &Bundle<'_>, parts: &[StepId]) -> String {
        let parts: Vec<_> = parts.iter().map(|&part| self.value(part)).collect();
        format!("{}{{{}}}", bundle.state_type(), parts.join(", "))
    }

    /// Whether the bundle's team must take the tile a round at a time.
    pub fn goes_in_rounds(&self, bundle: &Bundle<'_>) -> bool {
        let interleaved = self.schedule.lanes > 1 && (self.schedule.unroll > 1 || self.schedule.loops());
        bundle.kind == Kind::Scan || bundle.kind == Kind::OrderedFold && interleaved
    }

    pub fn phase(&mut self, phase: usize) {
        let (stage, steps) = (self.stage, &self.phases.steps[phase]);
        let bundles: Vec<_> = self
            .bundles
            .iter()
            .filter(|bundle| bundle.phase == phase && bundle.kind != Kind::Across)
            .collect();
        let in_rounds: Vec<_> = bundles.iter().filter(|bundle| self.goes_in_rounds(bundle)).collect();
        let packed_stores: Vec<_> = (steps.iter())
            .filter_map(|&id| match &stage.steps[id].action {
                Action::Store { access, mask: None, .. } if access.position.dynamic.is_none() => {
                    Some((id, access))
                }
                _ => None,
            })
            .collect();

        in_rounds.iter().for_each(|bundle| self.declare_rounds(bundle));
        let vectors = self.open_vectors();
        self.unpark(phase);
        for &(id, access) in &packed_stores {
            let declaration = self.declare_pack(id, access, "");
            self.text.line(format_args!("{declaration} = {{}};"));
        }
        let rows = self.text.each("r", self.schedule.rows);
        self.vector(phase, &bundles);
        self.text.close(rows);
        packed_stores.iter().for_each(|&(id, access)| self.move_packs(id, access, "", true));
        self.park(phase);
        self.text.close(vectors);
        if phase == 0 {
            self.prefetch_later_tile();
        }
        in_rounds.iter().for_each(|bundle| self.scan_tile(bundle));
        self.run_loops_after(phase);
    }

    /// Declares a state for each of the thread's vectors.
    fn declare_rounds(&mut self, bundle: &Bundle<'_>) {
        let (&Schedule { rows, unroll, .. }, name) = (self.schedule, &bundle.name);
        self.text.line(format_args!("{} {name}_rounds{}[{unroll}];", bundle.state_type(), bound(rows)));
        let (end, row) = (self.text.each("r", rows), subscript("r", rows));
        self.text.line(format_args!("FUSE_EACH(u, {unroll}) {name}_rounds{row}[u] = {name}.identity();"));
        self.text.close(end);
    }

    /// The steps of `phase` for the current vector of the current row, and what it gives each of `bundles`.
    fn vector(&mut self, phase: usize, bundles: &[&Bundle<'_>]) {
        let (&Schedule { rows, unroll, vector, .. }, steps) = (self.schedule, &self.phases.steps[phase]);
        let (row, round) = (subscript("r", rows), counter("u", unroll));
        for bundle in bundles {
            self.text.line(format_args!("{} {}_items[{vector}];", bundle.state_type(), bundle.name));
        }
        let is_resumed = |bundle: &&Bundle<'_>| {
            bundle.kind == Kind::Scan && bundle.phase < phase && steps.contains(&bundle.members[0].0)
        };
        for bundle in self.bundles.iter().filter(is_resumed) {
            self.text.line(format_args!("auto {0}_running = {0}_rounds{row}[{round}];", bundle.name));
        }
        steps.iter().for_each(|&id| self.declare_placed(id));
        let elements = self.text.each("e", vector);
        steps.iter().for_each(|&id| self.item_step(id, phase));
        for bundle in bundles {
            let (state, name) = (self.state(bundle, &bundle.operands(self.stage)), &bundle.name);
            let state = self
                .item_guard()
                .map_or(state.clone(), |guard| format!("{guard} ? {state} : {name}.identity()"));
            self.text.line(format_args!("{name}_items[{}] = {state};", counter("e", vector)));
        }
        self.text.close(elements);
        steps.iter().for_each(|&id| self.store_placed(id));
        for bundle in bundles {
            let name = &bundle.name;
            let total = format!("fuse::tree<{vector}>({name}, {name}_items)");
            if self.goes_in_rounds(bundle) {
                self.text.line(format_args!("{name}_rounds{row}[{round}] = {total};"));
            } else {
                self.text
                    .line(format_args!("{name}_state{row} = {name}.append({name}_state{row}, {total});"));
            }
        }
    }

    fn item_step(&mut self, id: StepId, phase: usize) {
        let (step, bundles) = (&self.stage.steps[id], self.bundles);
        let bundle = || {
            bundles.iter().find(|bundle| bundle.members[0].0 == id).expect("a scan has a bundle to itself")
        };
        match &step.action {
            Action::Fold(..) => {}
            Action::Loop { .. } => self.start_loop_state(id),
            Action::Scan { .. } if self.phases.home[id] == phase => {}
            Action::Scan { exclusive, .. } => {
                let (state, name) = (self.state(bundle(), &step.action.operands()), &bundle().name);
                let mut lines = [
                    format!("{name}_running = {name}.append({name}_running, {state});"),
                    format!("const auto v{id} = {name}_running;"),
                ];
                lines.rotate_left(usize::from(*exclusive));
                lines.iter().for_each(|line| self.text.line(line));
            }
            Action::Across { .. } => {
                let (state, name) = (self.state(bundle(), &step.action.operands()), &bundle().name);
                let own = format!(
                    "{name}_state{}{}",
                    subscript("u", self.schedule.unroll),
                    subscript("e", self.schedule.vector)
                );
                self.text.line(format_args!("if (live) {own} = {name}.append({own}, {state});"));
            }
            Action::Store { access, value, mask: None } if access.position.dynamic.is_none() => {
                let ((pack, place), value) = (self.pack_slot(id, access, ""), self.value(*value));
                self.text.line(format_args!("{pack}.set({place}, {value});"));
            }
            _ if let Some(store) = self.dealt(id) => self.place(store),
            action if action.is_effect() => {
                self.effect(id, [self.row_guard("r"), self.item_guard()].into_iter().flatten().collect())
            }
            _ => {
                let (value, comment) = (self.expression(id), self.comment(id));
                let statement = match self.phases.kept[id] {
                    _ if self.is_parked(id) => format!("v{id}.set({}, {value})", self.parked_place(id)),
                    true => format!("{} = {value}", self.value(id)),
                    false => format!("const {} v{id} = {value}", step.dtype),
                };
                self.text.line(format_args!("{statement};{comment}"));
            }
        }
    }

    /// One store, addition or fault, where `guards` hold.
    pub fn effect(&mut self, id: StepId, mut guards: Vec<String>) {
        let (condition, statement) = match &self.stage.steps[id].action {
            Action::Store { access, value, mask } => {
                (*mask, format!("{} = {};", self.element(access), self.value(*value)))
            }
            Action::Add { access, value, mask } => (*mask, self.add(access, *value)),
            Action::Raise(code) => (
                Some(*code),
                format!(
                    "*{} = {};",
                    self.kernel.parameters.get("fault".into(), "u32*", crate::Argument::Fault),
                    self.value(*code)
                ),
            ),
            other => unreachable!("{other} is not an effect on one element"),
        };
        guards.extend(condition.map(|condition| self.value(condition)));
        self.text.line(if guards.is_empty() {
            statement
        } else {
            format!("if ({}) {statement}", guards.join(" && "))
        });
    }
}
