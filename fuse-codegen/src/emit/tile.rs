//! The work on one tile: its loads, then each phase.

use gpu_fuse_core::plan::{Access, Action, Position, StepId};

use super::bundle::{Bundle, Kind, field};
use super::expression;
use super::stage::StageWriter;
use super::text::{bound, counter, product, subscript, sum};
use crate::phases::is_preloaded;

/// A thread has few predicate registers, so with more tested loads than this it would wait for some before it starts the rest.
const MOST_TESTED_LOADS: usize = 4;

impl StageWriter<'_, '_> {
    /// Whether a row can end inside a vector.
    pub fn is_ragged(&self) -> bool {
        !self.run_len().is_multiple_of(self.schedule.vector) && !self.schedule.has_tail
    }

    fn item_subscripts(&self) -> String {
        let schedule = self.schedule;
        subscript("r", schedule.rows) + &subscript("u", schedule.unroll) + &subscript("e", schedule.vector)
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
    fn open_vectors_clamped(&mut self, clamped: bool) -> usize {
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
        self.text.when(
            (!clamped && schedule.sure_vectors < schedule.unroll).then(|| self.unless_sure("item < end")),
        );
        if self.divides_items() {
            self.declare_coordinates("item", stage.rows.len()..stage.rows.len() + stage.axis.len());
        }
        end
    }

    fn preloads(&self) -> Vec<(StepId, Access)> {
        let loads = self
            .stage
            .steps
            .iter()
            .enumerate()
            .filter(|(id, step)| step.per_item && is_preloaded(&step.action) && !self.is_staged(*id));
        loads.filter_map(|(id, step)| Some((id, step.action.access()?.clone()))).collect()
    }

    /// Asks the cache for what the tile at the current coordinates would load.
    pub fn prefetch_tile(&mut self) {
        let end = self.open_vectors();
        for (_, access) in self.preloads().iter().filter(|load| !load.1.position.strides.contains(&0)) {
            let position = self.position(Some(access.buffer), &access.position, "r", "0");
            let buffer = self.kernel.parameters.buffer(access.buffer);
            self.text.line(format_args!("fuse::ptx::prefetch({buffer} + ({position}));"));
        }
        self.text.close(end);
    }

    /// Starts every load of the tile, and declares the values that outlive their phase.
    pub fn load_tile(&mut self) {
        let (stage, schedule) = (self.stage, self.schedule);
        let mut loads = self.preloads();
        loads.retain(|(id, _)| self.windows.get(id).is_none_or(|window| window.first == *id));
        for (id, access) in &loads {
            let declaration = self.declare_pack(*id, access, &bound(schedule.unroll));
            self.text.line(declaration);
        }
        if !loads.is_empty() {
            let tested = schedule.rows * (schedule.unroll - schedule.sure_vectors);
            let end = self
                .open_vectors_clamped(tested > MOST_TESTED_LOADS && schedule.unroll > 1 && !self.is_ragged());
            loads.iter().for_each(|(id, access)| {
                self.move_packs(*id, access, &subscript("u", schedule.unroll), false)
            });
            self.text.close(end);
            if tested > 0 && schedule.keeps_row && schedule.unroll > MOST_TESTED_LOADS && schedule.vector > 1
            {
                self.text.line("fuse::ptx::start_loads();");
            }
        }
        self.stage_transposed_loads();
        if schedule.prefetch > 0 && schedule.turns == 1 && !self.has_groups() {
            let (kind, len) = (self.position_type(), self.number("len", stage.row_len()));
            let end = self.text.open("");
            self.text
                .line(format_args!("const {kind} ahead = first + {};", schedule.prefetch * schedule.tile()));
            self.text.open(format_args!("if (ahead + {} < {len})", schedule.tile()));
            self.text.line(format_args!("const {kind} first = ahead, end = {len};"));
            self.prefetch_tile();
            self.text.close(end);
        }
        for id in (0..stage.steps.len()).filter(|&id| self.phases.kept[id]) {
            let bounds = bound(schedule.rows) + &bound(schedule.unroll) + &bound(schedule.vector);
            if self.is_parked(id) {
                self.declare_flags(id);
            } else {
                self.text.line(format_args!("{} v{id}{bounds};", stage.steps[id].dtype));
            }
        }
    }

    fn declare_pack(&self, id: StepId, access: &Access, bounds: &str) -> String {
        let (packing, schedule) = (self.packing(access), self.schedule);
        let (len, count) = if packing.across_rows {
            (schedule.rows, schedule.vector)
        } else {
            (schedule.vector, if packing.per_row { schedule.rows } else { 1 })
        };
        let (len, width) =
            self.windows.get(&id).map_or((len, packing.width), |window| (len * window.fields, window.width));
        format!(
            "fuse::Pack<{}, {len}, {width}> pack{id}{bounds}{};",
            self.kernel.plan.buffers[access.buffer].dtype,
            bound(count)
        )
    }

    /// The pack that holds the current row's current item, and the item's place in it.
    fn pack_slot(&self, id: StepId, access: &Access, subscripts: &str) -> (String, String) {
        let (packing, schedule) = (self.packing(access), self.schedule);
        let (row, element) = (counter("r", schedule.rows), counter("e", schedule.vector));
        if packing.across_rows {
            return (format!("pack{id}{subscripts}{}", subscript(element, schedule.vector)), row.into());
        }
        let (holder, place) = match self.windows.get(&id) {
            Some(window) => {
                (window.first, sum([product(element, window.fields), product(&window.field.to_string(), 1)]))
            }
            None if packing.reversed => (id, format!("{} - {element}", schedule.vector - 1)),
            None => (id, element.into()),
        };
        (
            format!(
                "pack{holder}{subscripts}{}",
                subscript(row, if packing.per_row { schedule.rows } else { 1 })
            ),
            place,
        )
    }

    /// Loads or stores the packs of the current vector.
    fn move_packs(&mut self, id: StepId, access: &Access, subscripts: &str, stores: bool) {
        let (packing, schedule, kind) = (self.packing(access), self.schedule, self.position_type());
        let (whole, piecemeal) = if stores { ("store", "scatter") } else { ("load", "gather") };
        let (pack, buffer) =
            (self.pack_slot(id, access, subscripts).0, self.kernel.parameters.buffer(access.buffer));
        let count = match (self.is_ragged(), schedule.sure_vectors) {
            (false, _) => format!("{kind}({})", schedule.vector),
            (true, 0) => "end - item".into(),
            (true, sure) => format!("u < {sure} ? {} : end - item", schedule.vector),
        };
        let (end, row, element) = match (packing.across_rows, packing.per_row) {
            (true, _) => {
                (self.text.each("e", schedule.vector), "0", counter("e", schedule.vector).to_string())
            }
            (false, per_row) => (
                self.text.each("r", if per_row { schedule.rows } else { 1 }),
                "r",
                (if packing.reversed { schedule.vector - 1 } else { 0 }).to_string(),
            ),
        };
        let guards =
            [self.row_guard(row).filter(|_| stores), self.item_guard().filter(|_| packing.across_rows)];
        let address =
            format!("{buffer} + ({})", self.position(Some(access.buffer), &access.position, row, &element));
        let (stride, count) = match self.windows.get(&id) {
            Some(window) => (
                "1".into(),
                format!("fuse::lesser<{kind}>({count}, {}) * {}", schedule.vector, window.fields),
            ),
            None => (self.item_stride(&access.position), count),
        };
        let call = match stride.as_str() {
            _ if packing.across_rows || packing.reversed || schedule.vector == 1 => {
                format!("{whole}({address})")
            }
            "1" if self.is_ragged() => format!("{whole}({address}, {count})"),
            "1" => format!("{whole}({address})"),
            _ => format!("{piecemeal}({address}, {kind}({stride}), {count})"),
        };
        self.text.when(guards.into_iter().flatten());
        self.text.line(format_args!("{pack}.{call};"));
        self.text.close(end);
    }

    fn item_guard(&self) -> Option<String> {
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
            Action::Part(whole, part) if step.per_item => format!("v{whole}.{}", field(*whole, *part)),
            Action::Part(whole, part) => {
                let mut holders =
                    self.bundles.iter().filter_map(|bundle| Some((bundle, bundle.member_for(*whole)?)));
                let (bundle, member) = holders.next().expect("every fold is in a bundle");
                format!("{}_state{}.{}", bundle.name, subscript("r", schedule.rows), field(member, *part))
            }
            action => expression::elementwise(action, step.dtype, |operand| {
                (self.value(operand), steps[operand].dtype)
            }),
        }
    }

    fn state(&mut self, bundle: &Bundle<'_>) -> String {
        let parts: Vec<_> =
            bundle.operands(self.stage).into_iter().map(|operand| self.value(operand)).collect();
        format!("{}{{{}}}", bundle.state_type(), parts.join(", "))
    }

    /// Whether the bundle's team must take the tile a round at a time.
    pub fn goes_in_rounds(&self, bundle: &Bundle<'_>) -> bool {
        let interleaved = self.schedule.lanes > 1 && (self.schedule.unroll > 1 || self.schedule.loops());
        bundle.kind == Kind::Scan || bundle.kind == Kind::OrderedFold && interleaved
    }

    pub fn phase(&mut self, phase: usize) {
        let (stage, schedule, all_bundles) = (self.stage, self.schedule, self.bundles);
        let steps = self.phases.steps[phase].clone();
        let bundles =
            || all_bundles.iter().filter(|bundle| bundle.phase == phase && bundle.kind != Kind::Across);
        let packed_stores: Vec<_> = (steps.iter())
            .filter_map(|&id| match &stage.steps[id].action {
                Action::Store { access, mask: None, .. } if access.position.dynamic.is_none() => {
                    Some((id, access))
                }
                _ => None,
            })
            .collect();
        let (row, round) = (subscript("r", schedule.rows), counter("u", schedule.unroll));
        for bundle in bundles().filter(|bundle| self.goes_in_rounds(bundle)).collect::<Vec<_>>() {
            let name = &bundle.name;
            self.text.line(format_args!(
                "{} {name}_rounds{}[{}];",
                bundle.state_type(),
                bound(schedule.rows),
                schedule.unroll
            ));
            let end = self.text.each("r", schedule.rows);
            self.text.line(format_args!(
                "FUSE_EACH(u, {}) {name}_rounds{row}[u] = {name}.identity();",
                schedule.unroll
            ));
            self.text.close(end);
        }

        let vectors = self.open_vectors();
        self.unpark(phase);
        for &(id, access) in &packed_stores {
            let declaration = self.declare_pack(id, access, "").replace(';', " = {};");
            self.text.line(declaration);
        }
        let rows = self.text.each("r", schedule.rows);
        for bundle in bundles() {
            self.text.line(format_args!(
                "{} {}_items[{}];",
                bundle.state_type(),
                bundle.name,
                schedule.vector
            ));
        }
        for bundle in all_bundles.iter().filter(|bundle| {
            bundle.kind == Kind::Scan && bundle.phase < phase && steps.contains(&bundle.members[0].0)
        }) {
            self.text.line(format_args!("auto {0}_running = {0}_rounds{row}[{round}];", bundle.name));
        }
        let elements = self.text.each("e", schedule.vector);
        steps.iter().for_each(|&id| self.item_step(id, phase));
        for bundle in bundles() {
            let (state, name) = (self.state(bundle), &bundle.name);
            let state = self
                .item_guard()
                .map_or(state.clone(), |guard| format!("{guard} ? {state} : {name}.identity()"));
            self.text.line(format_args!("{name}_items[{}] = {state};", counter("e", schedule.vector)));
        }
        self.text.close(elements);
        for bundle in bundles() {
            let name = &bundle.name;
            let total = format!("fuse::tree<{}>({name}, {name}_items)", schedule.vector);
            if self.goes_in_rounds(bundle) {
                self.text.line(format_args!("{name}_rounds{row}[{round}] = {total};"));
            } else {
                self.text
                    .line(format_args!("{name}_state{row} = {name}.append({name}_state{row}, {total});"));
            }
        }
        self.text.close(rows);
        packed_stores.iter().for_each(|&(id, access)| self.move_packs(id, access, "", true));
        self.park(phase);
        self.text.close(vectors);
        for bundle in bundles().filter(|bundle| self.goes_in_rounds(bundle)).collect::<Vec<_>>() {
            self.scan_tile(bundle);
        }
    }

    fn item_step(&mut self, id: StepId, phase: usize) {
        let (step, bundles) = (&self.stage.steps[id], self.bundles);
        let bundle = || {
            bundles.iter().find(|bundle| bundle.members[0].0 == id).expect("a scan has a bundle to itself")
        };
        match &step.action {
            Action::Fold(..) => {}
            Action::Scan { .. } if self.phases.home[id] == phase => {}
            Action::Scan { exclusive, .. } => {
                let (state, name) = (self.state(bundle()), &bundle().name);
                let mut lines = [
                    format!("{name}_running = {name}.append({name}_running, {state});"),
                    format!("const auto v{id} = {name}_running;"),
                ];
                lines.rotate_left(usize::from(*exclusive));
                lines.iter().for_each(|line| self.text.line(line));
            }
            Action::Across { .. } => {
                let (state, name) = (self.state(bundle()), &bundle().name);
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
            Action::Add { access, value, mask } => {
                let index = self.position(
                    Some(access.buffer),
                    &access.position,
                    "r",
                    counter("e", self.schedule.vector),
                );
                (
                    *mask,
                    format!(
                        "{}.add({}, {index}, {});",
                        self.tally(access.buffer),
                        self.kernel.parameters.buffer(access.buffer),
                        self.value(*value)
                    ),
                )
            }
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
