//! A loop that keeps its state on chip.
//!
//! A block finds its points of every stage and takes the variables' first values, runs all the passes, and stores the
//! last values. Within a pass, a barrier comes only before a stage that reads what other threads have written.

mod folds;
mod patches;
mod points;
mod state;
mod tiles;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_core::DType::Bool;
use gpu_fuse_core::plan::{Access, Action, BufferId, Loop, Region, Variable};
use indexmap::IndexSet;

use self::folds::Folds;
use self::points::Points;
use self::state::State;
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
    let scope = &Scope { b, parameters, grid, resident, numbers: RefCell::default() };
    let folds = &folds::declare(scope);
    let run = |piece: Var| Runner::new(scope, folds, piece).run(body);
    match resident.spread {
        Spread::Tiles(blocking) => return tiles::lower(scope, folds, blocking),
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

/// A block, as it takes its points through the passes.
struct Runner<'a> {
    scope: &'a Scope<'a>,
    folds: &'a BTreeMap<(usize, usize), Folds<'a>>,
    state: State<'a>,
    /// The thread's points of each stage, with the loads that are hoisted.
    points: BTreeMap<usize, Points<'a>>,
    /// The buffers in memory that have been written since the last barrier.
    unsettled: BTreeSet<BufferId>,
    /// For the mask of each open loop's running elements, whether the thread has stored `true` there in this pass.
    votes: BTreeMap<BufferId, Var>,
}

impl<'a> Runner<'a> {
    fn new(scope: &'a Scope<'a>, folds: &'a BTreeMap<(usize, usize), Folds<'a>>, piece: Var) -> Runner<'a> {
        let (points, unsettled, votes) = Default::default();
        let mut runner =
            Runner { scope, folds, state: State::declare(scope, piece), points, unsettled, votes };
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
        self.repeat(own, body);
        // Other blocks may still be fetching edges from where the last values go.
        if self.has(|memory| matches!(memory, Memory::Shared(array) if array.is_mirrored)) {
            self.barrier();
        }
        own.variables.iter().for_each(|&variable| self.leave(variable));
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

    fn is_over_grid(&self) -> bool {
        !matches!(self.scope.resident.spread, Spread::Blocks { .. })
    }

    fn barrier(&mut self) {
        self.unsettled.clear();
        let statement = if self.is_over_grid() {
            Stmt::Do(call!(GridWait, self.scope.grid.barrier))
        } else {
            Stmt::Barrier
        };
        self.scope.b.push(statement);
    }

    fn repeat(&mut self, own: &Loop, body: &[Region<'_>]) {
        let (scope, b) = (self.scope, self.scope.b);
        let by_threads = matches!(scope.resident.spread, Spread::Blocks { by_threads: true, .. });
        let passes = scope.grid.passes(own, |buffer| self.state.scalar(buffer));
        let mask = own.running.map(|position| own.variables[position].next);
        scope.grid.each_pass(passes, !by_threads, |running| {
            // Every thread has all of a scalar mask.
            let voted = mask.filter(|mask| scope.resident.homes[mask].owner != Some(Layout::SCALAR));
            self.votes.extend(voted.map(|mask| (mask, b.mutable("vote", Bool, false))));
            for region in body {
                match *region {
                    Region::Stage(number) => self.stage(number),
                    Region::Loop(inner, ref body) => {
                        if !self.unsettled.is_empty() {
                            self.barrier();
                        }
                        b.block(|| self.repeat(inner, body));
                    }
                }
            }
            match voted.map(|mask| self.votes[&mask]) {
                Some(vote) if by_threads => b.run(running.set(vote)),
                Some(vote) if self.is_over_grid() => {
                    b.run(running.set(call!(GridAny, scope.grid.barrier, vote)))
                }
                Some(vote) => b.run(running.set(call!(BlockAny, vote))),
                None => {
                    mask.into_iter().for_each(|mask| b.run(running.set(self.state.scalar(mask))));
                    // This also keeps the next pass from overwriting what some thread has yet to read.
                    if self.has(|memory| memory != Memory::None) {
                        self.barrier();
                    }
                }
            }
            self.unsettled.clear();
            if own.variables.iter().fold(false, |fills, &variable| self.state.exchange(variable) | fills) {
                b.push(Stmt::Barrier);
            }
        });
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
        if stage.steps.iter().any(|step| matches!(&step.action, Action::Load(access) if is_unsettled(access)))
        {
            self.barrier();
        }
        let folds = |sweep: usize| self.folds.get(&(number, sweep));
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

    /// The stores and the folds of one sweep.
    fn sweep(&self, at: &mut Points<'_>, sweep: usize) {
        let b = self.scope.b;
        let load =
            &mut |at: &Points<'_>, access: &Access, item, dynamic| self.state.load(at, access, item, dynamic);
        for step in at.stage.steps.iter().filter(|step| step.sweep == sweep) {
            let Action::Store { ref access, value, .. } = step.action else { continue };
            let items = if step.per_item { at.list.len() } else { 1 };
            let values: Vec<_> = (0..items).map(|item| at.value(value, item, load)).collect();
            self.state.store(at, access, &values, step.per_item);
            for (&vote, (value, point)) in
                self.votes.get(&access.buffer).into_iter().cycle().zip(values.iter().zip(&at.list))
            {
                let counts =
                    at.live.iter().chain([&point.exists]).flatten().cloned().fold(value.clone(), Expr::and);
                b.run(vote.set(counts.or(vote)));
            }
        }
        self.folds.get(&(at.number, sweep)).into_iter().for_each(|folds| folds.take(at, load));
    }
}
