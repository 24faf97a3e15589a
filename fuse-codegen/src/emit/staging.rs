//! Loads that run across the block's rows. Threads fetch them that way, and meet in shared memory.

use gpu_fuse_core::plan::{Access, Action, StepId};

use super::stage::StageWriter;
use super::text::{counter, product, sum};
use crate::demand::{access_width, is_transposed};

impl StageWriter<'_, '_> {
    pub fn is_staged(&self, id: StepId) -> bool {
        let step = &self.stage.steps[id];
        let transposed = matches!(&step.action, Action::Load(access) if is_transposed(self.stage, access));
        self.schedule.staged_rows.is_some() && step.per_item && transposed
    }

    fn staged(&self) -> Vec<(StepId, Access)> {
        let ids = (0..self.stage.steps.len()).filter(|&id| self.is_staged(id));
        ids.filter_map(|id| Some((id, self.stage.steps[id].action.access()?.clone()))).collect()
    }

    fn block_rows(&self) -> usize {
        self.schedule.teams() * self.schedule.rows
    }

    /// The members of the stage's shared memory. The extra row spreads an item's neighbours over the banks.
    pub fn staging(&self) -> Vec<String> {
        let (items, rows) = (self.schedule.tile(), self.block_rows() + 1);
        self.staged()
            .iter()
            .map(|(id, _)| format!("{} staged{id}[{items}][{rows}];", self.stage.steps[*id].dtype))
            .collect()
    }

    /// The element for the current row and item.
    pub fn staged_element(&self, id: StepId) -> String {
        let schedule = self.schedule;
        let row = sum([product(counter("r", schedule.rows), schedule.teams()), product("team.slot", 1)]);
        let item = sum([
            product("lane", schedule.vector),
            product(counter("u", schedule.unroll), schedule.round()),
            product(counter("e", schedule.vector), 1),
        ]);
        format!("shared.stage{}.staged{id}[{item}][{row}]", schedule.stage)
    }

    pub fn stage_transposed_loads(&mut self) {
        let Some(together) = self.schedule.staged_rows else { return };
        let (schedule, kind, staged) = (self.schedule, self.position_type(), self.staged());
        let across = self.block_rows() / together;
        let (step, dimensions) = (schedule.threads / across, self.stage.rows.len());
        let (count, rows) = (schedule.tile() / step, self.number("rows", self.stage.row_count()));
        let base =
            if schedule.turns > 1 { "base".into() } else { format!("row_block * {}", self.block_rows()) };
        let end = self.text.open("");
        self.text.line(format_args!(
            "const int down = threadIdx.x % {across} * {together}, along = threadIdx.x / {across};"
        ));
        self.declare_row(&format!("fuse::lesser({base} + down, {rows} - {together})"));
        let begin = (schedule.parts > 1).then(|| "begin".to_string());
        for (id, access) in &staged {
            let width = access_width(self.kernel.plan, access, dimensions - 1, together);
            self.text.line(format_args!(
                "fuse::Pack<{}, {together}, {width}> pack{id}[{count}];",
                self.stage.steps[*id].dtype
            ));
        }
        let loads = self.text.open(format_args!("FUSE_EACH(k, {count})"));
        let item = sum([begin, Some("along".into()), product("k", step)]);
        self.text.line(format_args!("const {kind} item = fuse::lesser<{kind}>({item}, end - 1);"));
        for (id, access) in &staged {
            let position = self.position(Some(access.buffer), &access.position, "0", "0");
            self.text.line(format_args!(
                "pack{id}[k].load({} + ({position}));",
                self.kernel.parameters.buffer(access.buffer)
            ));
        }
        self.text.close(loads);
        if schedule.turns > 1 {
            self.text.line("__syncthreads();");
        }
        for (id, _) in &staged {
            let cell = format!("shared.stage{}.staged{id}[along + k * {step}][down + r]", schedule.stage);
            self.text.line(format_args!(
                "FUSE_EACH(k, {count}) FUSE_EACH(r, {together}) {cell} = pack{id}[k].get(r);"
            ));
        }
        self.text.close(end);
        self.text.line("__syncthreads();");
    }
}
