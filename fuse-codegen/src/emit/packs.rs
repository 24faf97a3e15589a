//! A tile's loads and stores, a pack at a time.

use gpu_fuse_core::plan::{Access, StepId};
use gpu_fuse_core::{ArraySpec, DType};

use super::stage::StageWriter;
use super::text::{bound, counter, product, subscript, sum};
use crate::Patch;
use crate::demand::{is_transposed, without_overlaps};
use crate::phases::is_preloaded;

/// A thread has few predicate registers, so with more tested loads than this it would wait for some before it starts the rest.
const MOST_TESTED_LOADS: usize = 4;

/// The type of a pack of `count` elements that is aligned to its size.
pub(super) fn aligned_pack(dtype: DType, count: usize) -> String {
    let bytes = (count * dtype.size()).min(ArraySpec::ALIGNMENT);
    format!("fuse::Pack<{dtype}, {count}, {}>", if bytes < 4 { dtype.size() } else { bytes })
}

impl StageWriter<'_, '_> {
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
        let loads = self.preloads();
        let spanning = loads.iter().map(|load| &load.1).filter(|load| !load.position.strides.contains(&0));
        for access in without_overlaps(spanning.collect()) {
            let position = self.position(Some(access.buffer), &access.position, "r", "0");
            let buffer = self.kernel.parameters.buffer(access.buffer);
            self.text.line(format_args!("fuse::ptx::prefetch({buffer} + ({position}));"));
        }
        self.text.close(end);
    }

    /// The same for a tile further along the row, unless the team looks ahead by rows. Until the tile's own
    /// loads have been used, this would hold them up and keep them all in registers.
    pub fn prefetch_later_tile(&mut self) {
        let schedule = self.schedule;
        if schedule.prefetch == 0 || schedule.turns > 1 || self.has_groups() {
            return;
        }
        let (kind, len) = (self.position_type(), self.number("len", self.stage.row_len()));
        let end = self.text.open("");
        self.text.line(format_args!("const {kind} ahead = first + {};", schedule.prefetch * schedule.tile()));
        self.text.open(format_args!("if (ahead + {} < {len})", schedule.tile()));
        self.text.line(format_args!("const {kind} first = ahead, end = {len};"));
        self.prefetch_tile();
        self.text.close(end);
    }

    /// Starts every load of the tile, and declares the values that outlive their phase.
    pub fn load_tile(&mut self) {
        let (stage, schedule) = (self.stage, self.schedule);
        let mut loads = self.preloads();
        loads.retain(|(id, _)| self.windows.get(id).is_none_or(|window| window.first == *id));
        for (id, access) in &loads {
            let declaration = self.declare_pack(*id, access, &bound(schedule.unroll));
            self.text.line(format_args!("{declaration};"));
        }
        if !loads.is_empty() {
            let tested = schedule.rows * (schedule.unroll - schedule.sure_vectors);
            // The compiler merges equal loads only if none is tested.
            let clamped = tested > MOST_TESTED_LOADS || schedule.patch == Patch::Down;
            let end = self.open_vectors_clamped(clamped && schedule.unroll > 1 && !self.is_ragged());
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
        self.declare_loop_states();
        for id in (0..stage.steps.len()).filter(|&id| self.phases.kept[id]) {
            let bounds = bound(schedule.rows) + &bound(schedule.unroll) + &bound(schedule.vector);
            if self.is_parked(id) {
                self.declare_flags(id);
            } else {
                self.text.line(format_args!("{} v{id}{bounds};", stage.steps[id].dtype));
            }
        }
    }

    pub fn declare_pack(&self, id: StepId, access: &Access, bounds: &str) -> String {
        let (packing, schedule) = (self.packing(access), self.schedule);
        let (len, count) = if packing.across_rows {
            (schedule.rows, schedule.vector)
        } else {
            (schedule.vector, if packing.per_row { schedule.rows } else { 1 })
        };
        let (len, width) =
            self.windows.get(&id).map_or((len, packing.width), |window| (len * window.fields, window.width));
        format!(
            "fuse::Pack<{}, {len}, {width}> pack{id}{bounds}{}",
            self.kernel.plan.buffers[access.buffer].dtype,
            bound(count)
        )
    }

    /// The pack that holds the current row's current item, and the item's place in it.
    pub fn pack_slot(&self, id: StepId, access: &Access, subscripts: &str) -> (String, String) {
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
    pub fn move_packs(&mut self, id: StepId, access: &Access, subscripts: &str, stores: bool) {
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
            _ if schedule.fetches_lines
                && !stores
                && is_transposed(self.stage, access)
                && !self.windows.contains_key(&id) =>
            {
                format!("gather<true>({address}, {kind}({stride}), {count})")
            }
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
}
