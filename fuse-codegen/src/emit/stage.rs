//! One stage from start to end: its declarations, its sweeps and its per-row steps.

use std::collections::BTreeMap;

use gpu_fuse_core::NodeId;
use gpu_fuse_core::plan::{Action, Stage, StepId};

use super::address::Layout;
use super::bundle::{self, Bundle, Kind};
use super::handover::Point;
use super::text::Text;
use super::window::{Window, windows};
use super::{Header, KernelWriter};
use crate::loops::Loop;
use crate::phases::{Phases, is_preloaded};
use crate::{Schedule, Scope};

/// Writes one stage. In what it writes, `r`, `u` and `e` count a thread's rows, vectors and elements.
pub(super) struct StageWriter<'k, 'a> {
    pub kernel: &'k mut KernelWriter<'a>,
    pub stage: &'a Stage,
    pub schedule: &'k Schedule,
    tail: &'k Schedule,
    pub phases: &'k Phases,
    pub bundles: &'k [Bundle<'a>],
    pub loops: &'k BTreeMap<StepId, Loop<'a>>,
    /// What sets the stage's parameters apart from those of the kernel's other stages.
    pub suffix: String,
    /// Whether the stage's pieces start in the order of their numbers.
    pub ordered: bool,
    pub windows: BTreeMap<StepId, Window>,
    pub layout: Layout,
    pub text: Text,
    commented: Option<NodeId>,
}

/// The code that runs the stage's block number `block`.
pub(super) fn write(
    kernel: &mut KernelWriter<'_>,
    schedule: &Schedule,
    one_of_several: bool,
    ordered: bool,
) -> Text {
    let stage = &kernel.plan.stages[schedule.stage];
    let phases = Phases::of(stage, schedule.parks);
    let bundles = bundle::bundles(kernel.plan, schedule.stage, |step| phases.home[step]);
    let windows = windows(kernel.plan, stage, schedule);
    let mut writer = StageWriter {
        kernel,
        stage,
        schedule,
        tail: &schedule.tail(),
        phases: &phases,
        bundles: &bundles,
        loops: &Loop::all(stage),
        suffix: if one_of_several { format!("_s{}", schedule.stage) } else { String::new() },
        ordered,
        windows,
        layout: Layout::default(),
        text: Text::default(),
        commented: None,
    };
    writer.write();
    writer.text
}

/// Whether the blocks that share a row leave its folds to one of them.
pub(super) fn has_finisher(stage: &Stage, schedule: &Schedule) -> bool {
    schedule.scope() == Scope::Grid && stage.steps.iter().any(|step| matches!(step.action, Action::Fold(..)))
}

/// How many blocks must signal before the stage is finished.
pub(super) fn signals(stage: &Stage, schedule: &Schedule) -> usize {
    let only_finishers_write = has_finisher(stage, schedule)
        && !stage.steps.iter().any(|step| step.per_item && step.action.is_effect());
    if only_finishers_write { schedule.row_blocks } else { schedule.blocks() }
}

impl<'k> StageWriter<'k, '_> {
    fn write(&mut self) {
        let (stage, schedule) = (self.stage, self.schedule);
        let Schedule { lanes, rows, unroll, vector, .. } = schedule;
        let share = format!("{rows} x {unroll} x {vector} (rows x vectors x elements)");
        self.text.line(format_args!(
            "// Stage {}: teams of {lanes}; a thread takes {share} at a time.",
            schedule.stage
        ));
        self.declare_collectives();
        self.define_loops();
        self.clear_tallies();
        self.find_part();
        self.draw_arrival();
        let begin = if schedule.parts > 1 { "begin" } else { "0" };
        let one_tile = !schedule.loops() && !schedule.has_tail;
        if one_tile && !schedule.rotates {
            self.find_tile(begin);
        }
        let in_turns = self.has_groups() || schedule.turns > 1;
        let outermost = if in_turns { self.open_turns() } else { self.text.when([]) };
        self.extend_chains(true, 1);
        self.find_rows(in_turns);
        if schedule.rotates {
            self.find_rotated_tile(begin);
        }
        self.declare_states(false);
        let waits_after_loads = self.kernel.errands.contains_key(&(schedule.stage, Point::AfterLoads));
        if waits_after_loads {
            self.load_tile();
            self.run_errands(Point::AfterLoads);
            self.text.line("__syncthreads();");
        }
        self.row_steps(|step, _| is_preloaded(step));
        let phases = self.phases;
        let needed_in = |sweep: Option<usize>| {
            move |action: &Action, home: usize| {
                !is_preloaded(action) && phases.sweeps.get(home).copied() == sweep
            }
        };
        for sweep in 0..stage.sweeps() {
            // A held tile's loads start before anything can wait for the row's own.
            if sweep == 0 && one_tile && !waits_after_loads {
                self.load_tile();
            }
            self.row_steps(needed_in(Some(sweep)));
            if one_tile {
                self.phases_of(sweep);
            } else {
                self.walk_tiles(begin);
                self.join_chains(false);
            }
            if sweep + 1 == stage.sweeps() && !in_turns {
                self.end_sweeps();
            }
            self.finish_folds(sweep);
        }
        self.row_effects(needed_in(None));
        let signals_once_a_row = signals(stage, schedule) != schedule.blocks();
        let signal = self.kernel.signals.get(&schedule.stage).cloned();
        signal.iter().filter(|_| signals_once_a_row).for_each(|line| self.text.line(line));
        self.text.close(outermost);
        if in_turns {
            self.end_sweeps();
            self.store_groups();
        }
        signal.iter().filter(|_| !signals_once_a_row).for_each(|line| self.text.line(line));
    }

    fn phases_of(&mut self, sweep: usize) {
        let sweeps = &self.phases.sweeps;
        (0..sweeps.len()).filter(|&phase| sweeps[phase] == sweep).for_each(|phase| self.phase(phase));
    }

    /// The only sweep of a part that is not held, from item `begin` on.
    fn walk_tiles(&mut self, begin: &str) {
        let (schedule, kind, end) = (self.schedule, self.position_type(), self.part_end());
        let tile = schedule.tile();
        if !schedule.loops() {
            let whole = self.whole_parts();
            self.tile(schedule, format!("if (part < {whole})"), begin);
            return self.tile(self.tail, "else".into(), begin);
        }
        let step = if schedule.interleaved {
            self.number("rotation", schedule.parts * tile)
        } else {
            tile.to_string()
        };
        if !schedule.has_tail {
            return self.tile(
                schedule,
                format!("for ({kind} tile = {begin}; tile < {end}; tile += {step})"),
                "tile",
            );
        }
        self.text.line(format_args!("{kind} tile = {begin};"));
        self.tile(schedule, format!("for (; tile + {tile} <= {end}; tile += {tile})"), "tile");
        self.tile(self.tail, format!("for (; tile < {end}; tile += {})", schedule.round()), "tile");
    }

    /// A block under `head` that loads the tile at `start` and works through it, as `schedule` says.
    fn tile(&mut self, schedule: &'k Schedule, head: String, start: &str) {
        let own = std::mem::replace(&mut self.schedule, schedule);
        if head.starts_with("for") {
            self.text.line("#pragma unroll 1");
        }
        let end = self.text.open(head);
        self.extend_chains(false, schedule.unroll);
        self.find_tile(start);
        self.load_tile();
        self.phases_of(0);
        self.text.close(end);
        self.schedule = own;
    }

    fn end_sweeps(&mut self) {
        self.run_errands(Point::AfterSweeps);
        self.flush_tallies();
    }

    fn run_errands(&mut self, point: Point) {
        for errand in self.kernel.errands.remove(&(self.schedule.stage, point)).into_iter().flatten() {
            self.text.line(format_args!("if (threadIdx.x == 0) {errand}"));
        }
    }

    pub fn has_groups(&self) -> bool {
        self.bundles.iter().any(|bundle| bundle.kind == Kind::Across)
    }

    fn declare_collectives(&mut self) {
        let (schedule, number) = (self.schedule, self.schedule.stage);
        let mut members = self.tally_members();
        members.extend(self.parking().into_iter().chain(self.staging()).chain(self.scatter_member()));
        if self.bundles.is_empty() && schedule.teams() == 1 {
            self.text.line("const int lane = threadIdx.x;");
        } else {
            self.kernel.include(Header::Team);
            let bytes = self.exchange_bytes();
            members.push(format!("fuse::Exchange<{bytes}> team;"));
            self.text.line(format_args!(
                "fuse::Team<{}, {}, {bytes}> team(shared.stage{number}.team);",
                schedule.lanes, schedule.spacing
            ));
            self.text.line("const int lane = team.lane;");
        }
        if schedule.scope() == Scope::Cluster {
            self.kernel.include(Header::Cluster);
            let words = schedule.parts * self.bundles.iter().map(Bundle::state_words).max().unwrap_or(1);
            members.push(format!("fuse::Inboxes<{words}> cluster;"));
            self.text.line(format_args!(
                "fuse::Cluster<{}, {words}> cluster(shared.stage{number}.cluster);",
                schedule.parts
            ));
        }
        if !members.is_empty() {
            self.kernel.shared.push(format!("struct {{ {} }} stage{number};", members.join(" ")));
        }
        for bundle in self.bundles {
            let declaration =
                bundle.define(&mut self.kernel.types, self.kernel.plan, &mut self.kernel.parameters);
            self.text.line(declaration);
        }
    }

    /// Evaluates the per-row values that `chosen` picks by their action and home.
    fn row_steps(&mut self, chosen: impl Fn(&Action, usize) -> bool) {
        let (steps, rows) = (&self.stage.steps, self.schedule.rows);
        let has_variable = |action: &Action| {
            !action.is_effect() && !matches!(action, Action::Constant(_) | Action::Uniform(_))
        };
        let ids: Vec<_> = (0..steps.len())
            .filter(|&id| {
                !steps[id].per_item
                    && has_variable(&steps[id].action)
                    && chosen(&steps[id].action, self.phases.home[id])
            })
            .collect();
        if ids.is_empty() {
            return;
        }
        ids.iter()
            .filter(|_| rows > 1)
            .for_each(|&id| self.text.line(format_args!("{} v{id}[{rows}];", steps[id].dtype)));
        let end = self.text.each("r", rows);
        for id in ids {
            let declared = if rows > 1 { self.value(id) } else { format!("const {} v{id}", steps[id].dtype) };
            let (value, comment) = (self.expression(id), self.comment(id));
            self.text.line(format_args!("{declared} = {value};{comment}"));
        }
        self.text.close(end);
    }

    /// One thread of each row stores its results.
    fn row_effects(&mut self, needed: impl Fn(&Action, usize) -> bool) {
        let (steps, schedule) = (&self.stage.steps, self.schedule);
        let effects: Vec<StepId> =
            (0..steps.len()).filter(|&id| !steps[id].per_item && steps[id].action.is_effect()).collect();
        if effects.is_empty() {
            return;
        }
        let one_block_left = has_finisher(self.stage, schedule);
        let guards = [
            (schedule.lanes > 1).then(|| "lane == 0".into()),
            (schedule.parts > 1 && !one_block_left).then(|| "part == 0".into()),
        ];
        let end = self.text.when(guards.into_iter().flatten());
        self.row_steps(needed);
        self.text.each("r", schedule.rows);
        effects.into_iter().for_each(|id| self.effect(id, self.row_guard("r").into_iter().collect()));
        self.text.close(end);
    }

    /// The user's expression, on the first of the lines that it became.
    pub fn comment(&mut self, id: StepId) -> String {
        let origin = self.stage.steps[id].origin;
        if self.commented.replace(origin) == Some(origin) {
            String::new()
        } else {
            format!("  // {}", self.kernel.graph.describe(origin))
        }
    }
}
