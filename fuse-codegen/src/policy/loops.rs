//! Kernels with `for` loops: which threads have which points of a loop that keeps its state on chip.

use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_core::plan::{Action, BufferId, Form, Loop, Region, Stage};
use gpu_fuse_core::{DType, InputSpec, Plan};

use super::Policy;
use super::gpu::WARP;
use crate::schedule::{Layout, Memory, Residence, Resident, Spread};
use crate::{Home, Schedule, Split};

/// The outermost loops that keep their state on chip.
pub fn resident_loops(plan: &Plan) -> Vec<&Loop> {
    let (mut found, mut pending) = (Vec::new(), plan.regions());
    while let Some(region) = pending.pop() {
        match region {
            Region::Loop(own, _) if matches!(own.form, Form::Resident { .. }) => found.insert(0, own),
            Region::Loop(_, body) => pending.extend(body),
            Region::Stage(_) => {}
        }
    }
    found
}

pub(super) fn points(stage: &Stage) -> usize {
    stage.row_count() * stage.row_len()
}

/// Whether `stage` folds or scans its rows.
fn combines(stage: &Stage) -> bool {
    stage.steps.iter().any(|step| matches!(step.action, Action::Fold(..) | Action::Scan { .. }))
}

/// Roughly, the instructions for each point of `stage`.
pub(super) fn work(plan: &Plan, stage: &Stage) -> usize {
    let combining = |action: &Action| {
        action
            .monoid()
            .into_iter()
            .flat_map(|monoid| &plan.monoids[monoid].steps)
            .map(|step| step.0.instructions())
            .sum::<usize>()
    };
    let steps = stage.steps.iter().filter(|step| step.per_item).map(|step| &step.action);
    steps.map(|action| action.instructions() + combining(action)).sum()
}

/// A way to spread a loop, and the layout of each of its stages.
type Choice = (Spread, BTreeMap<usize, Layout>);

/// What the choice of a [`Choice`] depends on.
#[derive(Clone, Copy)]
pub(super) struct Chooser<'a> {
    pub policy: Policy<'a>,
    pub plan: &'a Plan,
    pub own: &'a Loop,
    pub threads: usize,
    pub multiprocessors: usize,
}

impl<'a> Policy<'a> {
    /// The size of block that the plan's resident loops would like, if it has any. It is the same for every GPU.
    pub(super) fn resident_threads(self, plan: &Plan) -> Option<usize> {
        resident_loops(plan).into_iter().map(|own| self.chooser_alone(plan, own).threads).max()
    }

    /// For a large GPU, and the size of block that suits `own` best.
    fn chooser_alone(self, plan: &'a Plan, own: &'a Loop) -> Chooser<'a> {
        let multiprocessors = self.tuning.loops.multiprocessors;
        let choosers = [self.tuning.block_threads, self.tuning.wide_block_threads].map(|threads| Chooser {
            policy: self,
            plan,
            own,
            threads,
            multiprocessors,
        });
        choosers.into_iter().min_by_key(|chooser| chooser.best().0).expect("there are two")
    }

    /// The schedule that `own` would have there.
    pub(super) fn schedule_alone(self, plan: &'a Plan, inputs: &[InputSpec], own: &'a Loop) -> Resident<'a> {
        let chooser = self.chooser_alone(plan, own);
        chooser.resident(inputs, chooser.best().1)
    }

    /// The threads of a block of the kernel whose stages, apart from those of resident loops, have `schedules`.
    pub(super) fn block_threads(self, plan: &Plan, schedules: &[Schedule]) -> Option<usize> {
        schedules.first().map(|first| first.threads).or_else(|| self.resident_threads(plan))
    }

    /// The temporaries that are born and die on chip in that kernel.
    pub fn on_chip(self, plan: &Plan, inputs: &[InputSpec], schedules: &[Schedule]) -> Vec<BufferId> {
        let loops =
            self.block_threads(plan, schedules).map(|threads| self.schedule_loops(plan, inputs, threads));
        let of_loop = |Resident { own, homes, .. }: Resident<'_>| {
            let crosses =
                |id| own.variables.iter().any(|variable| [variable.current, variable.next].contains(&id));
            let kept = homes.into_iter().filter(|&(id, home)| home.memory != Memory::Global && !crosses(id));
            Vec::from_iter(kept.map(|own| own.0))
        };
        loops.into_iter().flatten().flat_map(of_loop).collect()
    }

    /// The schedules of the plan's resident loops, in blocks of `threads`.
    pub(super) fn schedule_loops(
        self,
        plan: &'a Plan,
        inputs: &[InputSpec],
        threads: usize,
    ) -> Vec<Resident<'a>> {
        let multiprocessors = self.gpu.multiprocessors.unwrap_or(self.tuning.loops.multiprocessors);
        let schedule = |own| {
            let chooser = Chooser { policy: self, plan, own, threads, multiprocessors };
            let best = chooser.resident(inputs, chooser.best().1);
            // With many points each, the lanes of a warp would be far apart in each load from global memory.
            let most = multiprocessors * threads * self.tuning.loops.streamed_items;
            let is_strided = |(&buffer, home): (&BufferId, &Residence)| {
                home.memory == Memory::Global && plan.buffers[buffer].len > most
            };
            if best.spread == Spread::Grid && best.homes.iter().any(is_strided) {
                return chooser.resident(inputs, chooser.in_pieces());
            }
            best
        };
        resident_loops(plan).into_iter().map(schedule).collect()
    }

    /// How many blocks a kernel with loops can use. Each makes every barrier longer, so the stages that repeat decide.
    pub(super) fn cooperative_blocks(
        self,
        plan: &Plan,
        schedules: &[Schedule],
        loops: &[Resident<'_>],
        threads: usize,
    ) -> usize {
        let repeats =
            |schedule: &&Schedule| plan.loops.iter().any(|own| own.stages.contains(&schedule.stage));
        let pieces = |own: &Resident<'_>| match own.spread {
            Spread::Tiles(blocking) => super::stencils::planes(plan, own) * blocking.pieces(),
            Spread::Groups { blocks } => blocks * own.own.entries,
            _ => own.layouts.values().map(|&layout| own.pieces(layout)).max().unwrap_or(1),
        };
        let repeated = schedules.iter().filter(repeats).map(Schedule::blocks).chain(loops.iter().map(pieces));
        let others = schedules.iter().map(Schedule::blocks).max().unwrap_or(1).min(self.tuning.wave_blocks);
        let meets = loops.iter().any(|own| !matches!(own.spread, Spread::Blocks { .. }));
        let most = self.tuning.loops.multiprocessors * self.gpu.threads_per_multiprocessor / threads;
        repeated.max().unwrap_or(1).max(if meets { 1 } else { others }).min(most)
    }
}

impl<'a> Chooser<'a> {
    /// The loop's schedule, given this choice.
    fn resident(self, inputs: &[InputSpec], (spread, layouts): Choice) -> Resident<'a> {
        let Chooser { policy, plan, own, threads, .. } = self;
        let ends = super::homes::ends(plan, inputs);
        let stages = self.stages().map(|(_, stage)| points(stage) as i64);
        let mut sizes = ends.iter().map(|ends| ends.1 - ends.0).chain(stages);
        // Positions may pass their buffers, by no more than they span.
        let positions = if sizes.all(|size| size < 1 << 29) { DType::I32 } else { DType::I64 };
        let (homes, hoisted) = Default::default();
        let mut resident =
            Resident { own, spread, threads, layouts, homes, hoisted, ends, shared_bytes: 0, positions };
        policy.find_homes(plan, &mut resident);
        resident
    }

    pub fn stages(&self) -> impl Iterator<Item = (usize, &Stage)> + Clone {
        self.own.stages.clone().map(|number| (number, &self.plan.stages[number]))
    }

    /// The quickest layout, after the time of its pass in one multiprocessor's instructions.
    fn best(self) -> (usize, Choice) {
        let (tuning, entries) = (&self.policy.tuning.loops, self.own.entries);
        let work = self
            .stages()
            .map(|(_, stage)| points(stage).saturating_mul(work(self.plan, stage)))
            .fold(0, usize::saturating_add);
        let barriers: usize = self.stages().map(|(_, stage)| stage.sweeps()).sum();
        let in_blocks =
            self.in_blocks().map(|choice| (work / entries * entries.div_ceil(self.multiprocessors), choice));
        let (spread, layouts) = self.over_grid();
        // Each stage then loads and stores its state, which costs about as much as its arithmetic.
        let passes = if spread == Spread::Grid { 1 } else { 2 };
        let over_grid = (
            work / self.multiprocessors * passes + barriers * tuning.barrier_instructions,
            (spread, layouts),
        );
        let in_groups = self
            .in_groups()
            .filter(|_| over_grid.1.0 == Spread::GridInPieces)
            .map(|(blocks, layouts)| {
                let pass = work / entries / blocks + barriers * tuning.group_barrier_instructions;
                (pass * entries.div_ceil(self.multiprocessors / blocks), (Spread::Groups { blocks }, layouts))
            })
            .min_by_key(|own| own.0);
        let tiles = self
            .blocking()
            .map(|(time, blocking)| (time, (Spread::Tiles(blocking), self.layouts(1, 1, |team| team))));
        in_blocks
            .into_iter()
            .chain(tiles)
            .chain(in_groups)
            .chain([over_grid])
            .min_by_key(|own| own.0)
            .expect("the grid can run any loop")
    }

    /// The numbers of items that a thread might take, fewest first.
    fn item_counts(self, fewest: usize) -> impl Iterator<Item = usize> {
        let most = self.policy.tuning.loops.max_items;
        std::iter::successors(Some(fewest), |items| Some(2 * items)).take_while(move |&items| items <= most)
    }

    /// The layout in which a block has whole entries, if they fit.
    fn in_blocks(self) -> Option<Choice> {
        let (tuning, entries) = (&self.policy.tuning.loops, self.own.entries);
        let most_points = self.stages().map(|(_, stage)| points(stage)).max()?;
        let is_tiny = most_points / entries <= tuning.thread_entry_points
            && !self.stages().any(|(_, stage)| combines(stage));
        let plenty = (most_points / (self.multiprocessors * self.threads)).next_power_of_two();
        let fewest =
            if is_tiny { tuning.thread_entry_points } else { plenty.clamp(tuning.min_items, tuning.items) };
        self.item_counts(fewest).find_map(|items| {
            let threads = |layout: &Layout| layout.rows / entries * layout.team;
            let needed =
                self.layouts(items, entries, usize::next_power_of_two).values().map(threads).max()?.max(1);
            // All the entry's threads go through each stage, so a smaller stage gives each of them fewer points.
            let layouts = self.layouts_by(entries, |rows, len| {
                let layout = |items| self.layout([rows, len], items, usize::next_power_of_two);
                let mut fewer = self.item_counts(tuning.min_items).take_while(|&own| own < items).map(layout);
                fewer.find(|layout| threads(layout) <= needed).unwrap_or_else(|| layout(items))
            });
            // Few entries are spread over the multiprocessors, a warp at least to each.
            let share = entries.div_ceil(self.multiprocessors).next_multiple_of((WARP / needed).max(1));
            let spread = Spread::Blocks {
                entries: (self.threads / needed).min(share).min(entries),
                by_threads: needed == 1,
            };
            (needed <= self.threads).then_some((spread, layouts))
        })
    }

    /// The ways in which a group of blocks can hold one entry, each after the blocks that it takes.
    fn in_groups(self) -> impl Iterator<Item = (usize, BTreeMap<usize, Layout>)> {
        let (tuning, entries) = (&self.policy.tuning.loops, self.own.entries);
        let blocks = move |layout: &Layout| (layout.rows / entries * layout.team).div_ceil(self.threads);
        self.item_counts(tuning.min_items).filter(move |_| entries > 1).filter_map(move |items| {
            let layouts = self.layouts(items, entries, |own| self.team(own));
            let blocks = layouts.values().map(blocks).max()?;
            (2..=self.multiprocessors.min(tuning.multiprocessors))
                .contains(&blocks)
                .then_some((blocks, layouts))
        })
    }

    /// The threads that a row takes in the grid, if it needs so many.
    fn team(self, threads: usize) -> usize {
        if threads > self.threads {
            threads.next_multiple_of(self.threads)
        } else {
            threads.next_power_of_two()
        }
    }

    fn in_pieces(self) -> Choice {
        (Spread::GridInPieces, self.layouts(self.policy.tuning.loops.streamed_items, 1, |own| self.team(own)))
    }

    fn over_grid(self) -> Choice {
        let tuning = &self.policy.tuning.loops;
        let fits =
            |layout: &Layout| (layout.rows * layout.team).div_ceil(self.threads) <= self.multiprocessors;
        let mut candidates = self
            .item_counts(tuning.min_items)
            .take_while(|&items| items <= tuning.grid_items)
            .map(|items| self.layouts(items, 1, |own| self.team(own)));
        let whole = candidates.find(|layouts| layouts.values().all(fits));
        whole.map_or_else(|| self.in_pieces(), |layouts| (Spread::Grid, layouts))
    }

    /// The layout of `rows` of `len` in which a thread has up to `items` points. `team` rounds a number of threads up.
    fn layout(self, [rows, len]: [usize; 2], items: usize, team: impl Fn(usize) -> usize) -> Layout {
        let is_scanned = self.stages().any(|(_, stage)| stage.scans() && stage.row_len() == len);
        // A scan does not go from block to block.
        let fewest = if is_scanned { len.div_ceil(self.threads).next_power_of_two() } else { 1 };
        let items = items.max(fewest).min(len);
        // Every thread then learns a lone row's totals.
        let needed = len.div_ceil(items).max(if rows == 1 && len > 1 { self.threads } else { 1 });
        Layout { rows, len, team: team(needed), items }
    }

    /// That layout for every stage, where a thread's points lie in one of so many `entries`.
    fn layouts(self, items: usize, entries: usize, team: impl Fn(usize) -> usize) -> BTreeMap<usize, Layout> {
        self.layouts_by(entries, |rows, len| self.layout([rows, len], items, &team))
    }

    /// The layout of every stage, given the `layout` of any number of rows of any length.
    fn layouts_by(self, entries: usize, layout: impl Fn(usize, usize) -> Layout) -> BTreeMap<usize, Layout> {
        let of_folds: Vec<_> = self
            .stages()
            .filter(|(_, stage)| combines(stage))
            .map(|(_, stage)| layout(stage.row_count(), stage.row_len()))
            .collect();
        // A map takes the layout of a fold where it can, so that what passes between them stays in registers.
        let of_stage = |stage: &Stage| match points(stage) {
            _ if combines(stage) => layout(stage.row_count(), stage.row_len()),
            1 => Layout::SCALAR,
            points => {
                let mut known =
                    of_folds.iter().copied().chain(of_folds.iter().map(|layout| layout.per_row()));
                known
                    .find(|layout| layout.rows * layout.len == points)
                    .unwrap_or_else(|| layout(entries, points / entries))
            }
        };
        self.stages().map(|(number, stage)| (number, of_stage(stage))).collect()
    }
}

impl Resident<'_> {
    /// Its stages' layouts in the words of ordinary schedules.
    pub(crate) fn schedules(&self) -> impl Iterator<Item = Schedule> {
        self.layouts.iter().map(move |(&stage, &layout)| {
            let (layout, row_blocks) = match self.spread {
                Spread::Tiles(blocking) if layout != Layout::SCALAR => {
                    let (tiles, items) = (blocking.pieces(), blocking.patch[0] * blocking.patch[1]);
                    (Layout { team: tiles * self.threads, items, ..layout }, 1)
                }
                _ if layout == Layout::SCALAR => (layout, 1),
                _ => (
                    layout,
                    layout.rows / self.divided_rows(layout) * self.pieces(layout) / self.parts(layout),
                ),
            };
            let (parts, team_size) = (self.parts(layout), layout.team.clamp(1, self.threads));
            let split = if parts > 1 { Split::Independent } else { Split::Whole };
            let (vector, span, home) = (layout.items, team_size * layout.items, Home::Row);
            Schedule {
                stage,
                threads: self.threads,
                team_size,
                vector,
                span,
                parts,
                positions: self.positions,
                row_blocks,
                split,
                home,
                ..Schedule::PLAIN
            }
        })
    }

    /// The buffers that its stages write.
    pub(super) fn written(&self, plan: &Plan) -> BTreeSet<BufferId> {
        plan.stages[self.own.stages.clone()].iter().flat_map(crate::schedule::written).collect()
    }
}
