//! Turns a stage into a [`Routine`].
//!
//! Each step goes into the list that runs least often and can still hold it. Where a row takes
//! several tiles, a later sweep computes again what it needs of an earlier one, unless that is costly.

mod alike;
mod dots;
mod halves;
mod homes;
mod monoids;
mod steps;
mod twins;

use std::collections::HashMap;

use gpu_fuse_core::plan::{Access, Action, BufferId, Monoid, MonoidId, Role, Stage, StepId};
use gpu_fuse_core::{DType, Op, Plan, TiVec, ti_vec};
use pulp::Arch;

use crate::kernel::movers::Movers;
use crate::kernel::{self, BLOCK};
use crate::machine;
use crate::routine::{Combiner, Home, Instruction, Routine, StateSlots, Sweep, Value, Work};
use crate::tiling::{self, Tiling, has};
use crate::walk::{Layout, Walk};

/// A value that takes this many cheap instructions is worth keeping for a later sweep.
const COSTLY: usize = 8;
/// The most lanes of a value that are kept. More would not stay in cache.
const MOST_KEPT_LANES: usize = 1 << 18;

/// What a step's value differs with.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Varies {
    by_row: bool,
    by_item: bool,
}

/// One of a routine's lists of instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
enum List {
    Setup,
    Pattern,
    Preview,
    PerRow(usize),
    PerItem(usize),
    Monoid(MonoidId),
}

struct Lowering<'a> {
    plan: &'a Plan,
    stage: &'a Stage,
    arch: Arch,
    routine: Routine,
    /// Where each step belongs.
    lists: TiVec<StepId, List>,
    /// The value of each step that has been emitted: one for each part, for a fold or scan.
    values: TiVec<StepId, Vec<Value>>,
    /// Per-row steps, as they have been spread over a tile.
    spread: TiVec<StepId, Option<Value>>,
    /// The buffer that holds a step's whole row, if one does.
    kept: TiVec<StepId, Option<BufferId>>,
    /// Such buffers that no later sweep reads.
    spare_rows: Vec<BufferId>,
    /// The op that makes a value, and the dtype of its operands.
    ops: HashMap<Value, (Op, DType)>,
    /// Where instructions are going.
    list: List,
}

pub fn lower(plan: &Plan, stage: &Stage, arch: Arch) -> Routine {
    let stage = &tiling::arrange(stage);
    let tiling = Tiling::new(stage);
    let has_across = has(stage, |action| matches!(action, Action::Across { .. }));
    let routine = Routine {
        arch,
        movers: [1, 2, 4, 8].map(|size| Movers::new(arch, size)),
        row_count: stage.row_count(),
        row_len: stage.row_len(),
        group: if has_across { stage.group } else { stage.row_count() },
        tiling,
        serial: stage.serial,
        setup: Vec::new(),
        pattern: Vec::new(),
        sweeps: (0..=stage.sweeps()).map(|_| Sweep::default()).collect(),
        preview: Vec::new(),
        previewed: Vec::new(),
        combiners: plan.monoids.iter().map(|_| Combiner::default()).collect(),
        accumulators: Vec::new(),
        scratch: StateSlots::default(),
        kept_rows: Vec::new(),
        sums: Vec::new(),
        lists: plan.lists.clone(),
        homes: Vec::new(),
        // There is room to make either side even, and to finish a block. An odd number of cache
        // lines keeps the homes from all starting in one set.
        capacity: ((tiling.rows + 1) * (tiling.items + 1) + BLOCK).next_multiple_of(64) | 64,
        bytes: 0,
    };
    let count = stage.steps.len();
    let (values, spread, kept) = (ti_vec![Vec::new(); count], ti_vec![None; count], ti_vec![None; count]);
    let mut lowering = Lowering {
        plan,
        stage,
        arch,
        routine,
        lists: TiVec::new(),
        values,
        spread,
        kept,
        spare_rows: Vec::new(),
        ops: HashMap::new(),
        list: List::Setup,
    };
    lowering.place();
    lowering.emit_all();
    lowering.drop_unused();
    lowering.join_twins();
    lowering.note_alike();
    let mut routine = lowering.routine;
    let widest = routine.combiners.iter().map(Combiner::state_size).max().unwrap_or(0);
    routine.scratch = routine.reserve_slots(widest, machine::scratch_slots(tiling.items));
    homes::find_homes(&mut routine);
    routine
}

/// Marks the `wanted` steps, and the operands of marked steps that are `open`.
fn needed<'a>(
    actions: impl ExactSizeIterator<Item = &'a Action> + DoubleEndedIterator,
    wanted: impl Fn(StepId) -> bool,
    open: impl Fn(StepId) -> bool,
) -> TiVec<StepId, bool> {
    let mut marked: TiVec<StepId, bool> = (0..actions.len()).map(StepId::from).map(wanted).collect();
    for (id, action) in marked.keys().zip(actions).rev() {
        if marked[id] && open(id) {
            action.operands().into_iter().for_each(|operand| marked[operand] = true);
        }
    }
    marked
}

impl Lowering<'_> {
    /// Whether `buffer` may be the same memory as one that `test` picks an access to.
    fn meets(&self, buffer: BufferId, test: impl Fn(&Action) -> bool) -> bool {
        let is_input = |buffer: BufferId| matches!(self.plan.buffers[buffer].role, Role::Input(_));
        let same = |access: &Access| access.buffer == buffer || is_input(access.buffer) && is_input(buffer);
        has(self.stage, |action| test(action) && action.access().is_some_and(same))
    }

    /// Chooses each step's list.
    fn place(&mut self) {
        let (stage, Routine { tiling, row_len, .. }) = (self.stage, &self.routine);
        let last = stage.sweeps();
        let tiles_repeat = tiling.layout == Layout::Along && tiling.items == *row_len;
        let mut varies: TiVec<StepId, Varies> = TiVec::new();
        let mut lists = TiVec::new();
        for step in &stage.steps {
            let mut own = Varies { by_row: false, by_item: false };
            if let Some(position) = step.action.position() {
                let (rows, items) = position.strides.split_at(stage.rows.len());
                own = Varies { by_row: rows.iter().any(|&s| s != 0), by_item: items.iter().any(|&s| s != 0) };
            }
            for operand in step.action.operands() {
                own.by_row |= varies[operand].by_row;
                own.by_item |= varies[operand].by_item;
            }
            match step.action {
                Action::Fold(..) => own = Varies { by_row: true, by_item: false },
                Action::Scan { .. } => own = Varies { by_row: true, by_item: true },
                _ => {}
            }
            varies.push(own);
            lists.push(match (&step.action, own) {
                // What is overwritten may be loaded again until the last sweep.
                (Action::Store { access, .. }, _)
                    if step.per_item && self.meets(access.buffer, |action| !action.is_effect()) =>
                {
                    List::PerItem(last - 1)
                }
                (action, _) if action.is_effect() && !step.per_item => List::PerRow(last),
                (Action::Raise(_), Varies { by_item: false, .. }) => List::PerRow(last),
                (action, _) if action.is_effect() || matches!(action, Action::Fold(..)) => {
                    List::PerItem(step.sweep)
                }
                (_, Varies { by_row: false, by_item: false }) => List::Setup,
                (_, Varies { by_row: true, by_item: false }) => List::PerRow(step.sweep.min(last)),
                (_, Varies { by_row: false, by_item: true }) if tiles_repeat => List::Pattern,
                _ => List::PerItem(step.sweep),
            });
        }
        self.lists = lists;
    }

    fn emit_all(&mut self) {
        let (steps, tiling) = (&self.stage.steps, self.routine.tiling);
        self.emit_list(List::Setup);
        self.emit_list(List::Pattern);
        for sweep in 0..self.stage.sweeps() {
            self.emit_list(List::PerRow(sweep));
            self.list = List::PerItem(sweep);
            let here: TiVec<StepId, bool> = self.lists.iter().map(|&list| list == self.list).collect();
            let ends_here =
                |id: StepId| steps[id].action.is_effect() || matches!(steps[id].action, Action::Fold(..));
            let guard = self.stage.guard(&self.plan.monoids).map(|guard| self.emit_guard(guard.condition));
            self.emit_items(|id| here[id] && ends_here(id));
            guard.into_iter().for_each(|position| self.fill_guard(position));
            if tiling.items < self.routine.row_len {
                if tiling.rows * self.routine.row_len <= MOST_KEPT_LANES {
                    self.keep_costly(sweep);
                }
                self.forget_items();
            }
        }
        self.emit_list(List::PerRow(self.stage.sweeps()));
        if tiling.chunk < self.routine.row_len {
            self.emit_preview();
        }
    }

    /// Emits the test of a guard's `condition`, and gives its position in the current list.
    fn emit_guard(&mut self, condition: StepId) -> usize {
        self.emit_items(|id| id == condition);
        let inputs = self.operands(&[condition]);
        self.push(self.list, Work::Guard(Vec::new()), inputs, Vec::new());
        self.instructions(self.list).len() - 1
    }

    /// Has a tile that is skipped give each fold its identity, which keeps the shape of the fold's tree.
    fn fill_guard(&mut self, position: usize) {
        let accumulator =
            |own: &Instruction| if let Work::Fold(accumulator) = own.work { Some(accumulator) } else { None };
        let accumulators: Vec<_> = self.instructions(self.list).iter().filter_map(accumulator).collect();
        let monoids = self.stage.steps.iter().filter_map(|step| step.action.monoid());
        let idle = accumulators.into_iter().zip(monoids).map(|(accumulator, monoid)| {
            let Monoid { steps, identity, .. } = &self.plan.monoids[monoid];
            let inputs = identity
                .iter()
                .map(|&part| self.arithmetic(&steps[part].0, &[], steps[part].1, steps[part].1));
            Instruction { work: Work::Fold(accumulator), inputs: inputs.collect(), outputs: Vec::new() }
        });
        let idle = Work::Guard(idle.collect());
        self.instructions(self.list)[position].work = idle;
    }

    fn emit_list(&mut self, list: List) {
        self.list = list;
        for id in self.lists.keys() {
            if self.lists[id] == list {
                self.values[id] = self.step(id);
            }
        }
    }

    /// Emits the `wanted` steps, with the per-item steps that they need and that are not at hand.
    fn emit_items(&mut self, wanted: impl Fn(StepId) -> bool) {
        let missing = |this: &Self, id: StepId| {
            matches!(this.lists[id], List::PerItem(_)) && this.values[id].is_empty()
        };
        let marked = needed(self.stage.steps.iter().map(|step| &step.action), wanted, |id| {
            missing(self, id) && self.kept[id].is_none()
        });
        for id in marked.keys().filter(|&id| marked[id]) {
            if missing(self, id) {
                self.values[id] = self.step(id);
            }
        }
    }

    /// Writes the values that a later sweep needs, and that are costly to compute again, to working memory.
    fn keep_costly(&mut self, sweep: usize) {
        let steps = &self.stage.steps;
        let is_item = |id: StepId| matches!(self.lists[id], List::PerItem(_)) && self.kept[id].is_none();
        let mut costs = ti_vec![0; steps.len()];
        for id in steps.keys().filter(|&id| is_item(id) && !self.values[id].is_empty()) {
            let own = match steps[id].action {
                Action::Map(op, _) if !kernel::map::is_cheap(op) => COSTLY,
                Action::Scan { .. } => COSTLY,
                _ => 1,
            };
            costs[id] = steps[id]
                .action
                .operands()
                .into_iter()
                .fold(own, |cost, operand| cost + costs[operand])
                .min(COSTLY);
        }
        let is_costly = |id: StepId| {
            costs[id] == COSTLY && !matches!(steps[id].action, Action::Fold(..) | Action::Scan { .. })
        };
        let is_later = |id: StepId| matches!(self.lists[id], List::PerItem(later) if later > sweep);
        let needed =
            needed(steps.iter().map(|step| &step.action), is_later, |id| is_item(id) && !is_costly(id));
        for id in steps.keys().filter(|&id| needed[id] && is_costly(id)) {
            let buffer = self.spare_rows.pop().unwrap_or_else(|| {
                let offset =
                    self.routine.reserve(self.routine.tiling.rows * self.routine.row_len * size_of::<u64>());
                self.routine.kept_rows.push(offset);
                BufferId::from(self.plan.buffers.len() + self.routine.kept_rows.len() - 1)
            });
            self.kept[id] = Some(buffer);
            let value = self.values[id][0];
            self.aim(value, buffer, &Walk::by_tile());
            self.push(self.list, Work::Store { buffer, walk: Walk::by_tile() }, vec![value], Vec::new());
        }
        let unwanted = self.kept.iter_mut().zip(needed).filter(|(_, needed)| !needed);
        self.spare_rows.extend(unwanted.filter_map(|(kept, _)| kept.take()));
    }

    fn forget_items(&mut self) {
        self.spread.fill(None);
        for (id, step) in self.stage.steps.iter_enumerated() {
            if matches!(self.lists[id], List::PerItem(_)) && !matches!(step.action, Action::Fold(..)) {
                self.values[id].clear();
            }
        }
    }

    fn emit_preview(&mut self) {
        self.list = List::Preview;
        let scan = |instruction: &Instruction| match instruction.work {
            Work::Scan { accumulator, .. } => Some(accumulator),
            _ => None,
        };
        let mut accumulators =
            self.routine.sweeps[0].per_item.iter().filter_map(scan).collect::<Vec<_>>().into_iter();
        for step in &self.stage.steps {
            if let Action::Scan { monoid, operands, .. } = &step.action {
                self.emit_items(|id| operands.contains(&id));
                let fold = self.fold(*monoid, operands);
                self.routine.previewed.extend(accumulators.next().map(|scan| (scan, fold)));
            }
        }
    }

    fn value(&mut self, size: usize) -> Value {
        self.routine.homes.push(Home { offset: 0, size });
        self.routine.homes.len() - 1
    }

    fn instructions(&mut self, list: List) -> &mut Vec<Instruction> {
        let routine = &mut self.routine;
        match list {
            List::Setup => &mut routine.setup,
            List::Pattern => &mut routine.pattern,
            List::Preview => &mut routine.preview,
            List::PerRow(sweep) => &mut routine.sweeps[sweep].per_row,
            List::PerItem(sweep) => &mut routine.sweeps[sweep].per_item,
            List::Monoid(monoid) => &mut routine.combiners[monoid].instructions,
        }
    }

    fn push(&mut self, list: List, work: Work, inputs: Vec<Value>, outputs: Vec<Value>) {
        self.instructions(list).push(Instruction { work, inputs, outputs });
    }

    /// Has `value` computed straight into `buffer`, if the current list computes it.
    fn aim(&mut self, value: Value, buffer: BufferId, walk: &Walk) {
        let instructions = self.instructions(self.list);
        let computes = |instruction: &Instruction| {
            matches!(instruction.work, Work::Map(_) | Work::Select(_) | Work::Scan { .. })
                && instruction.outputs.contains(&value)
        };
        if let Some(position) = instructions.iter().rposition(computes) {
            let work = Work::Aim { value, buffer, walk: walk.clone() };
            instructions.insert(position, Instruction { work, inputs: Vec::new(), outputs: Vec::new() });
        }
    }

    fn define(&mut self, list: List, work: Work, inputs: Vec<Value>, dtype: DType) -> Value {
        let value = self.value(dtype.size());
        self.push(list, work, inputs, vec![value]);
        value
    }
}
