//! Which rows and items a thread has.

use super::stage::StageWriter;
use super::text::{bound, counter, product, subscript, sum};
use crate::demand::run_dimension;
use crate::{Patch, Schedule, Scope};

impl StageWriter<'_, '_> {
    /// Names the block's `row_block` and `part`, and the items from `begin` to `end` that the part has.
    pub fn find_part(&mut self) {
        let (schedule, kind) = (self.schedule, self.position_type());
        let (len, end) = (schedule.padded_len(self.stage), self.part_end());
        // Where a thread has a short row as one vector, tests of its length would be most of the work.
        let is_one_vector = schedule.lanes == 1 && schedule.vector > len;
        let len = if is_one_vector { len.to_string() } else { self.number("len", len) };
        let line = match (self.stage.rows.is_empty(), schedule.parts) {
            (true, 1) => None,
            (false, 1) => Some("row_block = block".into()),
            (true, _) => Some("part = block".into()),
            (false, parts) if schedule.scope() == Scope::Cluster => {
                Some(format!("row_block = block / {parts}, part = block % {parts}"))
            }
            // Blocks that run together should touch neighbouring memory.
            (false, _) if schedule.spacing > 1 && !self.bundles.is_empty() => Some(format!(
                "row_block = {}",
                self.divide("block", ("row_blocks", schedule.row_blocks), "part")
            )),
            (false, parts) => Some(format!("part = {}", self.divide("block", ("parts", parts), "row_block"))),
        };
        line.into_iter().for_each(|line| self.text.line(format_args!("const {kind} {line};")));
        if schedule.parts == 1 {
            return self.text.line(format_args!("const {kind} {end} = {len};"));
        }
        if schedule.interleaved {
            return self
                .text
                .line(format_args!("const {kind} begin = part * {}, {end} = {len};", schedule.tile()));
        }
        if schedule.has_tail && !schedule.loops() {
            let (whole, round) = (self.whole_parts(), schedule.round());
            let begin = format!("part * {round} + fuse::lesser(part, {whole}) * {}", schedule.span - round);
            return self.text.line(format_args!("const {kind} begin = {begin}, {end} = {len};"));
        }
        let span = if schedule.span == schedule.tile() {
            schedule.span.to_string()
        } else {
            self.number("span", schedule.span)
        };
        self.text.line(format_args!(
            "const {kind} begin = part * {span}, {end} = fuse::lesser({len}, begin + {span});"
        ));
    }

    /// How many parts precede a scan's tail.
    pub fn whole_parts(&mut self) -> String {
        self.number("whole_parts", self.stage.row_len() / self.schedule.span)
    }

    pub fn part_end(&self) -> &'static str {
        if self.schedule.padded_run.is_some() { "padded_end" } else { "end" }
    }

    /// Names the thread's `first` item of the tile at `start`. With padding, items count from the start of their run.
    pub fn find_tile(&mut self, start: &str) {
        let (stage, schedule, kind) = (self.stage, self.schedule, self.position_type());
        let lane = counter("lane", schedule.lanes);
        let Some(padded) = schedule.padded_run else {
            return self.text.line(format_args!(
                "const {kind} first = {};",
                sum([product(start, 1), product(lane, schedule.vector)])
            ));
        };
        let (together, run_len) = (schedule.tile_runs, self.number("run_len", self.run_len()));
        let within = self.divide(start, ("padded_runs", padded * together), "run");
        if schedule.patch == Patch::Down {
            return self.find_strip(&within, &run_len);
        }
        let (run, first) = if together == 1 {
            ("run", sum([Some(within), product(lane, schedule.vector)]))
        } else {
            let runs = self.number("runs", schedule.patched_runs(stage));
            let (down, along) = if schedule.patch == Patch::Alternating {
                (format!("lane % {together}"), format!("lane / {together}"))
            } else {
                (
                    format!("lane / {}", schedule.lanes / together),
                    format!("lane % {}", schedule.lanes / together),
                )
            };
            self.text.line(format_args!("const {kind} wanted_run = run * {together} + {down};"));
            self.text.line(format_args!("const {kind} own_run = fuse::lesser(wanted_run, {runs} - 1);"));
            let first = sum([Some(format!("({within}) / {together}")), product(&along, schedule.vector)]);
            ("own_run", format!("wanted_run < {runs} ? {first} : {run_len}"))
        };
        self.declare_coordinates(run, stage.rows.len()..stage.rows.len() + stage.axis.len() - 1);
        self.text.line(format_args!("const {kind} first = {first}, end = {run_len};"));
    }

    /// The rest of that, for a thread that goes down patch `run`. One that would pass the plane's last run starts
    /// higher up instead, and skips the runs that are `taken`.
    fn find_strip(&mut self, within: &str, run_len: &str) {
        let (&Schedule { lanes, unroll, vector, tile_runs, .. }, kind) =
            (self.schedule, self.position_type());
        let (dimension, runs) = (run_dimension(self.stage), self.schedule.patched_runs(self.stage));
        let mut patch = "run".to_string();
        if dimension > self.stage.rows.len() {
            patch = format!("({})", self.divide("run", ("patches", runs.div_ceil(tile_runs)), "plane"));
            self.declare_coordinates("plane", self.stage.rows.len()..dimension);
        }
        let (along, runs) = (lanes * unroll / tile_runs, self.number("runs", runs));
        let first =
            sum([Some(format!("({within}) / {tile_runs}")), product(&format!("lane % {along}"), vector)]);
        for line in [
            format!("wanted_run = {patch} * {tile_runs} + lane / {along} * {unroll}"),
            format!("i{dimension} = fuse::lesser(wanted_run, {runs} - {unroll})"),
            format!("taken = wanted_run - i{dimension}"),
            format!("first = {first}, end = {run_len}"),
        ] {
            self.text.line(format_args!("const {kind} {line};"));
        }
    }

    /// As [`find_tile`](Self::find_tile), where a thread takes the items of the lane that puts its stores
    /// in step with the sectors of memory.
    pub fn find_rotated_tile(&mut self, start: &str) {
        let stores = self.stage.steps.iter().filter(|step| step.per_item && step.action.is_effect());
        let access =
            stores.filter_map(|step| step.action.access()).next().expect("only a stage that stores rotates");
        let (kind, lanes) = (self.position_type(), self.schedule.lanes);
        let per_sector =
            self.kernel.policy.gpu.sector_bytes / self.kernel.plan.buffers[access.buffer].dtype.size();
        let position = self.position(Some(access.buffer), &access.position, "r", "0");
        self.text.line("int stand_in;");
        let end = self.text.open("");
        self.text.line(format_args!("const {kind} item = {start};"));
        self.text.line(format_args!(
            "stand_in = (lane - int(({position}) & {})) & {};",
            per_sector - 1,
            lanes - 1
        ));
        self.text.close(end);
        self.text
            .line(format_args!("const {kind} first = {};", sum([product(start, 1), product("stand_in", 1)])));
    }

    /// The length of what `item` counts through.
    pub fn run_len(&self) -> usize {
        self.schedule.padded_run.and(self.stage.axis.last().copied()).unwrap_or(self.stage.row_len())
    }

    pub fn declare_coordinates(&mut self, flat: &str, dimensions: std::ops::Range<usize>) {
        for (dimension, coordinate) in dimensions.clone().zip(self.unravel(flat, dimensions)) {
            self.text.line(format_args!("const {} i{dimension} = {coordinate};", self.position_type()));
        }
    }

    fn team_slot(&self) -> &'static str {
        counter("team.slot", self.schedule.teams())
    }

    /// The rows from one turn of a team to its next. The rows of a group are neighbours.
    fn turn_step(&self) -> usize {
        if self.has_groups() { 1 } else { self.schedule.teams() * self.schedule.rows }
    }

    /// Opens the loop over the block's turns. Each turn's rows count from `base`.
    pub fn open_turns(&mut self) -> usize {
        let (kind, step) = (self.position_type(), self.turn_step());
        let reach = self.number("reach", self.schedule.turns * step);
        let (unit, limit) = if self.has_groups() {
            let group = sum([product("row_block", self.schedule.teams()), product(self.team_slot(), 1)]);
            self.text.line(format_args!("const {kind} group = {group};"));
            self.declare_states(true);
            // Every team of a block must take as many turns, for the barriers' sake.
            ("group", format!("(group + 1) * {reach}"))
        } else {
            (
                "row_block",
                format!(
                    "fuse::lesser((row_block + 1) * {reach}, {})",
                    self.number("rows", self.stage.row_count())
                ),
            )
        };
        self.text.line(format_args!("const {kind} base_end = {limit};"));
        self.text.line("#pragma unroll 1");
        self.text.open(format_args!("for ({kind} base = {unit} * {reach}; base < base_end; base += {step})"))
    }

    /// Names the coordinates of the thread's rows. One past the last row stands in for it, and is not `live`.
    pub fn find_rows(&mut self, in_turns: bool) {
        let (schedule, kind) = (self.schedule, self.position_type());
        if self.stage.rows.is_empty() {
            return self
                .row_guard("r")
                .into_iter()
                .for_each(|_| self.text.line("const bool live = team.slot == 0;"));
        }
        let (count, own) = (self.number("rows", self.stage.row_count()), subscript("r", schedule.rows));
        self.declare_rows();
        self.text.line(format_args!("bool live{};", bound(schedule.rows)));
        let base = if in_turns {
            Some("base".into())
        } else {
            product("row_block", schedule.teams() * schedule.rows)
        };
        let (within, flat) = match (self.has_groups(), schedule.adjacent_rows) {
            (true, _) => ([None, None], format!("fuse::lesser(wanted, {count} - 1)")),
            (_, true) => (
                [product(self.team_slot(), schedule.rows), None],
                format!("fuse::lesser(wanted, {count} - {})", schedule.rows),
            ),
            _ => (
                [product(counter("r", schedule.rows), schedule.teams()), product(self.team_slot(), 1)],
                format!("fuse::lesser(wanted, {count} - 1)"),
            ),
        };
        let end = if schedule.rows > 1 { self.text.each("r", schedule.rows) } else { self.text.open("") };
        self.text.line(format_args!("const {kind} wanted = {};", sum([base].into_iter().chain(within))));
        if in_turns && schedule.prefetch > 0 {
            let ahead = format!("wanted + {}", schedule.prefetch * self.turn_step());
            let end = self.text.open(format_args!("if ({ahead} < fuse::lesser({count}, base_end))"));
            self.set_row(&ahead, "r");
            self.prefetch_tile();
            self.text.close(end);
        }
        self.text.line(format_args!("live{own} = wanted < {count};"));
        self.set_row(&flat, "r");
        if schedule.adjacent_rows {
            // They differ in nothing else, so the compiler can share what does not depend on this.
            self.text.line(format_args!("i{}{own} += r;", self.stage.rows.len() - 1));
        }
        self.text.close(end);
    }

    /// Names another row's coordinates as those of the thread's first, until the current block closes.
    pub fn declare_row(&mut self, flat: &str) {
        self.declare_rows();
        self.set_row(flat, "0");
    }

    fn declare_rows(&mut self) {
        let name = |dimension| format!("i{dimension}{}", bound(self.schedule.rows));
        let names: Vec<_> = (0..self.stage.rows.len()).map(name).collect();
        self.text.line(format_args!("{} {};", self.position_type(), names.join(", ")));
    }

    fn set_row(&mut self, flat: &str, row: &str) {
        self.text.line(format_args!("const {} row = {flat};", self.position_type()));
        for (dimension, coordinate) in self.unravel("row", 0..self.stage.rows.len()).into_iter().enumerate() {
            self.text
                .line(format_args!("i{dimension}{} = {coordinate};", subscript(row, self.schedule.rows)));
        }
    }

    /// The condition that the thread's row `row` exists, unless it always does.
    pub fn row_guard(&self, row: &str) -> Option<String> {
        (!self.stage.rows.is_empty() || self.schedule.teams() > 1)
            .then(|| format!("live{}", subscript(row, self.schedule.rows)))
    }
}
