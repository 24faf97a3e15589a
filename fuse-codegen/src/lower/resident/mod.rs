//! A loop that keeps its state on chip.
//!
//! A block finds its points of every stage and takes the variables' first values, runs all the passes, and stores the
//! last values. Within a pass, a barrier comes only before a stage that reads what other threads have written.

mod folds;
mod groups;
mod patches;
mod points;
mod scans;
mod state;
mod tiles;
mod trees;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_core::DType::Bool;
use gpu_fuse_core::plan::{Access, Action, BufferId, Loop, Region, Step, StepId, Variable};
use indexmap::IndexSet;

use self::folds::Folds;
use self::groups::Group;
use self::points::Points;
use self::state::{State, Write};
use self::trees::Tree;
use super::cooperative::Grid;
use super::parameters::Parameters;
use crate::ir::Collective::{BlockAny, GridAny, GridWait};
use crate::ir::Intrinsic::{BlockIndex, GridSize};
use crate::ir::{Builder, Expr, Name, Stmt, Var, call};
use crate::schedule::{Layout, Memory, Resident, Spread};

/// What all of a resident loop's code shares.
pub struct Scope<'a> {
    b: &'a Builder,
    parameters: &'a Parameters<'a>,
    /// Its barrier is that of the block's group, if it has one.
    grid: Grid<'a>,
    resident: &'a Resident<'a>,
    numbers: RefCell<IndexSet<i64>>,
}

impl Scope<'_> {
    /// Declares a position.
    fn bind(&self, name: impl Into<Name>, value: impl Into<Expr>) -> Var {
        self.b.bind(name, self.resident.positions, value)
    }

    /// A number that may follow the batch, and so is never written into the source.
    fn parameter(&self, value: usize) -> Var {
        let number = self.numbers.borrow_mut().insert_full(value as i64).0;
        let name = Name { stage: Some(self.resident.own.stages.start), ..("size", number).into() };
        self.parameters.number(name, self.resident.positions, value as i64)
    }

    /// An extent, a stride or an offset within an entry. Arrays in shared memory fix these anyway.
    fn signed(&self, value: i64) -> Expr {
        let is_fixed = self.resident.homes.values().any(|home| matches!(home.memory, Memory::Shared(_)));
        let is_small = value.unsigned_abs() <= self.parameters.schedule.literals.max_stride;
        if is_fixed || is_small { value.into() } else { self.parameter(value as usize).into() }
    }

    fn number(&self, value: usize) -> Expr {
        self.signed(value as i64)
    }

    /// Declares the coordinates of the point `flat` among these `extents`.
    fn unravel(&self, mut flat: Var, extents: &[usize]) -> Vec<Var> {
        let mut coordinates = Vec::new();
        for (dimension, &extent) in extents.iter().enumerate().skip(1).rev() {
            coordinates.insert(0, self.bind(("i", dimension), flat % self.number(extent)));
            flat = self.bind("above", flat / self.number(extent));
        }
        extents.first().map(|_| flat).into_iter().chain(coordinates).collect()
    }

    /// Runs `piece` for each of so many that falls to the block.
    fn each_piece(&self, pieces: usize, piece: impl FnOnce(Var)) {
        let range = [BlockIndex.into(), self.parameter(pieces).into(), GridSize.into()];
        if self.resident.own.running.is_none() || !matches!(self.resident.spread, Spread::Blocks { .. }) {
            return self.b.count("piece", self.resident.positions, range, true, piece);
        }
        // Entries that stop late often recur with the period of an array's lines. So blocks move on by one in each round.
        let [block, pieces, blocks] = range.map(|own: Expr| self.bind("count", own));
        let rounds = (pieces + blocks - 1) / blocks;
        self.b.count("round", self.resident.positions, [0.into(), rounds, 1.into()], true, |round| {
            let own = self.bind("piece", round * blocks + (block + round) % blocks);
            self.b.when([own.below(pieces)], || piece(own));
        });
    }

    /// The entry that `piece` belongs to, if groups of blocks take entries, and the piece's number within that.
    fn entry_and_member(&self, piece: Var) -> (Option<Var>, Var) {
        let Spread::Groups { blocks } = self.resident.spread else { return (None, piece) };
        (Some(self.bind("entry", piece / blocks)), self.bind("member", piece % blocks))
    }

    /// The stage that stores a variable's next value, and that store.
    fn store_of(&self, variable: Variable) -> (usize, &Access) {
        let stores = self.resident.layouts.keys().flat_map(|&number| {
            let effects =
                self.parameters.plan.stages[number].steps.iter().filter(|step| step.action.is_effect());
            effects.filter_map(move |step| Some((number, step.action.access()?)))
        });
        { stores }.find(|(_, access)| access.buffer == variable.next).expect("each pass stores each variable")
    }
}

/// Runs the loop of `resident`, whose stages and inner loops are `body`. A barrier over the grid must follow.
pub fn lower<'a>(grid: Grid<'a>, resident: &'a Resident<'a>, body: &[Region<'_>]) {
    let Grid { b, parameters, .. } = grid;
    let group = match resident.spread {
        Spread::Groups { blocks } => Some(Group::declare(grid, resident.own, blocks)),
        _ => None,
    };
    let grid = group.as_ref().map_or(grid, |group| Grid { barrier: group.barrier, ..grid });
    let scope = &Scope { b, parameters, grid, resident, numbers: RefCell::default() };
    let collectives = &Collectives { folds: folds::declare(scope), scans: scans::declare(scope) };
    let run = |piece: Var| Runner::new(scope, collectives, piece).run(body);
    match resident.spread {
        Spread::Tiles(blocking) => return tiles::lower(scope, collectives, blocking),
        Spread::Groups { .. } => group.expect("it is declared above").each_piece(scope, run),
        Spread::Grid | Spread::GridInPieces => run(scope.bind("piece", BlockIndex)),
        Spread::Blocks { entries, by_threads } => {
            scope.each_piece(resident.own.entries.div_ceil(entries), |piece| {
                if !by_threads {
                    run(piece);
                    // The next entries use the same shared memory.
                    return b.push(Stmt::Barrier);
                }
                let thread = scope.bind("thread", crate::ir::Intrinsic::ThreadIndex);
                b.when(
                    [
                        thread.below(entries),
                        (piece * entries + thread).below(scope.parameter(resident.own.entries)),
                    ],
                    || run(piece),
                );
            })
        }
    }
    resident.own.variables.iter().for_each(|&variable| grid.exchange(variable));
}

/// The folds of each stage and sweep, and the scan at each stage and step.
struct Collectives<'a> {
    folds: BTreeMap<(usize, usize), Folds<'a>>,
    scans: BTreeMap<(usize, StepId), Tree<'a>>,
}

/// A block, as it takes its points through the passes.
struct Runner<'a> {
    scope: &'a Scope<'a>,
    collectives: &'a Collectives<'a>,
    state: State<'a>,
    /// The thread's points of each stage, with the loads that are hoisted.
    points: BTreeMap<usize, Points<'a>>,
    /// The buffers in memory that have been written since the last barrier.
    unsettled: BTreeSet<BufferId>,
    /// Those that updates write, and that have been read or written since then.
    in_use: BTreeSet<BufferId>,
    /// For the mask of each open loop's running elements, whether the thread has stored `true` there in this pass.
    votes: BTreeMap<BufferId, Var>,
}

impl<'a> Runner<'a> {
    fn new(scope: &'a Scope<'a>, collectives: &'a Collectives<'a>, piece: Var) -> Runner<'a> {
        let (points, unsettled, in_use, votes) = Default::default();
        let mut runner = Runner {
            scope,
            collectives,
            state: State::declare(scope, piece),
            points,
            unsettled,
            in_use,
            votes,
        };
        let is_tiled = matches!(scope.resident.spread, Spread::Tiles(_));
        for (&number, _) in
            scope.resident.layouts.iter().filter(|(_, layout)| !is_tiled || **layout == Layout::SCALAR)
        {
            let points = runner.hoist(Points::of_piece(scope, number, piece));
            runner.points.insert(number, points);
        }
        runner
    }

    fn hoist(&self, mut at: Points<'a>) -> Points<'a> {
        let number = at.number;
        for &(_, id) in self.scope.resident.hoisted.iter().filter(|own| own.0 == number) {
            for item in 0..at.list.len() {
                at.value(id, item, &mut |at, access, item, dynamic| {
                    self.state.load_global(at, access, item, dynamic)
                });
            }
        }
        at
    }

    fn run(&mut self, body: &[Region<'_>]) {
        let own = self.scope.resident.own;
        own.variables.iter().for_each(|&variable| self.enter(variable));
        if self.has(|memory| matches!(memory, Memory::Shared(_))) {
            self.scope.b.push(Stmt::Barrier);
        }
        if own.is_frame {
            self.pass(body)
        } else {
            self.repeat(own, body)
        }
        // Other blocks may still be fetching edges from where the last values go.
        if self.has(|memory| matches!(memory, Memory::Shared(array) if array.is_mirrored)) {
            self.barrier();
        }
        let later = &self.scope.parameters.plan.stages[own.stages.end..];
        let is_read = |variable: &&Variable| {
            let of_stages = later.iter().flat_map(|stage| &stage.steps).map(|step| &step.action);
            let of_loops = self.scope.parameters.plan.loops.iter().map(|other| &other.passes);
            of_stages.chain(of_loops).any(|action| action.buffers().contains(&variable.current))
        };
        own.variables.iter().filter(is_read).for_each(|&variable| self.leave(variable));
    }

    fn enter(&self, variable: Variable) {
        let (number, access) = self.scope.store_of(variable);
        self.state.enter(variable, &self.points[&number], access);
    }

    fn leave(&self, variable: Variable) {
        let (number, access) = self.scope.store_of(variable);
        self.state.leave(variable, &self.points[&number], access);
    }

    fn has(&self, test: impl Fn(Memory) -> bool) -> bool {
        self.scope.resident.homes.values().any(|home| test(home.memory))
    }

    fn spans_blocks(&self) -> bool {
        !matches!(self.scope.resident.spread, Spread::Blocks { .. })
    }

    fn barrier(&mut self) {
        self.settle();
        match self.scope.resident.spread {
            Spread::Blocks { by_threads: true, .. } => {}
            Spread::Blocks { .. } => self.scope.b.push(Stmt::Barrier),
            _ => self.scope.b.run(call!(GridWait, self.scope.grid.barrier)),
        }
    }

    /// Notes that all threads have met.
    fn settle(&mut self) {
        self.unsettled.clear();
        self.in_use.clear();
    }

    fn repeat(&mut self, own: &Loop, body: &[Region<'_>]) {
        let (scope, b) = (self.scope, self.scope.b);
        let by_threads = scope.resident.is_by_threads();
        let passes = scope.grid.passes(own, |buffer| self.state.scalar(buffer));
        let mask = own.running.map(|position| own.variables[position].next);
        // A thread that has one element of the mask passes only while that is true, which spares it most selects.
        let own_flag = own
            .running
            .filter(|_| by_threads)
            .and_then(|at| self.state.lone_register(own.variables[at].current));
        let steps = scope.parameters.plan.stages[own.stages.clone()].iter().flat_map(|stage| &stage.steps);
        let uses_memory = steps
            .flat_map(|step| step.action.buffers())
            .any(|buffer| scope.resident.homes.get(buffer).is_some_and(|home| home.memory != Memory::None));
        scope.grid.each_pass(passes, own_flag.clone().unwrap_or(true.into()), by_threads, |running| {
            own_flag.into_iter().for_each(|flag| b.run(flag.set(true)));
            // Every thread has all of a scalar mask.
            let voted = mask.filter(|mask| scope.resident.homes[mask].owner != Some(Layout::SCALAR));
            self.votes.extend(voted.map(|mask| (mask, b.mutable("vote", Bool, false))));
            self.pass(body);
            match voted.map(|mask| self.votes[&mask]) {
                Some(vote) if by_threads => b.run(running.set(vote)),
                Some(vote) if self.spans_blocks() => {
                    b.run(running.set(call!(GridAny, scope.grid.barrier, vote)))
                }
                Some(vote) => b.run(running.set(call!(BlockAny, vote))),
                None => {
                    mask.into_iter().for_each(|mask| b.run(running.set(self.state.scalar(mask))));
                    // This also keeps the next pass from overwriting what some thread has yet to read.
                    if uses_memory {
                        self.barrier();
                    }
                }
            }
            self.settle();
            if own.variables.iter().fold(false, |fills, &variable| self.state.exchange(variable) | fills) {
                b.push(Stmt::Barrier);
            }
        });
    }

    fn pass(&mut self, body: &[Region<'_>]) {
        let b = self.scope.b;
        for region in body {
            match *region {
                Region::Stage(number) => self.stage(number),
                Region::Loop(inner, ref body) => {
                    if !(self.unsettled.is_empty() && self.in_use.is_empty()) {
                        self.barrier();
                    }
                    b.block(|| self.repeat(inner, body));
                }
            }
        }
    }

    fn stage(&mut self, number: usize) {
        let (scope, resident, stage) =
            (self.scope, self.scope.resident, &self.scope.parameters.plan.stages[number]);
        let (layout, sweeps) = (resident.layouts[&number], 0..=stage.sweeps());
        let is_unsettled = |access: &Access| {
            let in_memory =
                |item| resident.register(stage, layout, (access.buffer, &access.position), item).is_none();
            self.unsettled.contains(&access.buffer) && (0..layout.items).any(in_memory)
        };
        let must_wait = |step: &Step| match &step.action {
            Action::Load(access) => is_unsettled(access),
            Action::Store { access, .. } => self.in_use.contains(&access.buffer),
            _ => false,
        };
        if stage.steps.iter().any(must_wait) {
            self.barrier();
        }
        let (updated, used) = (
            resident.updated(scope.parameters.plan),
            stage.steps.iter().flat_map(|step| step.action.buffers()),
        );
        self.in_use.extend(used.filter(|buffer| updated.contains(buffer)));
        let folds = |sweep: usize| self.collectives.folds.get(&(number, sweep));
        sweeps.clone().filter_map(folds).for_each(|folds| folds.begin(scope));
        let meet = |sweep: usize| {
            folds(sweep)
                .filter(|folds| folds.spans_blocks())
                .inspect(|_| scope.b.run(call!(GridWait, scope.grid.barrier)))
        };
        if resident.spread != Spread::GridInPieces || layout == Layout::SCALAR {
            let mut at = self.points[&number].clone();
            scope.b.block(|| {
                for sweep in sweeps {
                    self.sweep(&mut at, sweep);
                    meet(sweep).into_iter().for_each(|folds| folds.gather(&mut at));
                }
            });
        } else if resident.parts(layout) == 1 {
            scope.each_piece(resident.pieces(layout), |piece| {
                let mut at = Points::of_piece(scope, number, piece);
                sweeps.for_each(|sweep| self.sweep(&mut at, sweep));
            });
        } else {
            // A block comes back to each of its pieces for each sweep, and computes again what that needs.
            for sweep in sweeps.filter(|&sweep| stage.steps.iter().any(|step| step.sweep == sweep)) {
                scope.each_piece(resident.pieces(layout), |piece| {
                    let mut at = Points::of_piece(scope, number, piece);
                    (0..sweep).filter_map(folds).for_each(|folds| folds.gather(&mut at));
                    self.sweep(&mut at, sweep);
                });
                meet(sweep);
            }
        }
        let in_memory = |buffer: &BufferId| resident.homes[buffer].memory != Memory::None;
        self.unsettled.extend(crate::schedule::written(stage).filter(in_memory));
    }

    /// The scans, the stores and the folds of one sweep.
    fn sweep(&self, at: &mut Points<'_>, sweep: usize) {
        let (b, items) = (self.scope.b, at.list.len());
        let load =
            &mut |at: &Points<'_>, access: &Access, item, dynamic| self.state.load(at, access, item, dynamic);
        for (id, step) in at.stage.steps.iter_enumerated().filter(|(_, step)| step.sweep == sweep) {
            if let Some(scan) = self.collectives.scans.get(&(at.number, id)) {
                scans::run(scan, at, load);
            }
            let Action::Store { ref access, value, mask } = step.action else { continue };
            let write = |item| {
                let [dynamic, mask] =
                    [access.position.dynamic, mask].map(|id| id.map(|id| at.value(id, item, load)));
                Write { value: at.value(value, item, load), dynamic, mask }
            };
            let writes: Vec<_> = (0..if step.per_item { items } else { 1 }).map(write).collect();
            self.state.store(at, access, &writes, step.per_item);
            for (&vote, (Write { value, .. }, point)) in
                self.votes.get(&access.buffer).into_iter().cycle().zip(writes.iter().zip(&at.list))
            {
                // A thread that has its own entries runs only if it is live.
                let live = at.live.iter().filter(|_| !self.scope.resident.is_by_threads());
                let counts = live.chain([&point.exists]).flatten().cloned().fold(value.clone(), Expr::and);
                b.run(vote.set(counts.or(vote)));
            }
        }
        self.collectives.folds.get(&(at.number, sweep)).into_iter().for_each(|folds| folds.take(at, load));
    }
}
