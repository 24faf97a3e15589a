//! A stencil's loop, several passes for each trip through memory.
//!
//! A thread holds a patch of each variable in registers. It gets the columns beside its patch by shuffles, and the lines
//! above and below through shared memory. Beyond a tile those are garbage, which eats into the halo and no further.

use std::collections::{BTreeMap, HashMap};

use gpu_fuse_core::ArraySpec;
use gpu_fuse_core::DType::{I32, I64};
use gpu_fuse_core::plan::{Access, Action, BufferId, Plane, Variable};

use super::patches::Patch;
use super::points::Points;
use super::{Collectives, Runner, Scope};
use crate::ir::Collective::{GridWait, ShuffleFrom};
use crate::ir::Intrinsic::*;
use crate::ir::{self, Expr, Stmt, Type, Var, call};
use crate::schedule::{Blocking, Layout, WARP, shift_of};

/// One variable's elements in and round the thread's patch, by their lines and columns there.
type Neighbourhood = HashMap<[i64; 2], Expr>;

struct Tile<'r, 'a> {
    runner: &'r mut Runner<'a>,
    blocking: Blocking,
    at: Points<'a>,
    /// The conditions under which the tile stores the thread's patch.
    is_interior: Vec<Expr>,
    /// Each variable that is an array, with its patch and the thread's place among the edges in shared memory.
    arrays: Vec<(Variable, Var, Var)>,
}

pub(super) fn lower<'a>(scope: &'a Scope<'a>, collectives: &'a Collectives<'a>, blocking: Blocking) {
    let (b, resident, own, plan) = (scope.b, scope.resident, scope.resident.own, scope.parameters.plan);
    let (&main, _) = resident
        .layouts
        .iter()
        .find(|(_, layout)| **layout != Layout::SCALAR)
        .expect("a stencil has a stage");
    let count = Plane::split(&plan.stages[main].axis).0.iter().product::<usize>() * blocking.pieces();
    let (arrays, scalars): (Vec<Variable>, Vec<_>) =
        own.variables.iter().partition(|own| plan.buffers[own.current].len > 1);
    let left = b.mutable("passes_left", I64, scope.grid.passes(own, |buffer| scope.grid.scalar(buffer)));
    // A lone tile has no halo to go stale.
    let most = scope.parameters.number(
        ("trip_passes_s", main),
        I32,
        if blocking.tiles == [1, 1] && !blocking.wraps { i32::MAX.into() } else { blocking.passes as i64 },
    );
    b.repeat(ir::Loop { condition: Some(left.at_least(1)), rolled: true, ..ir::Loop::default() }, || {
        let passes = b.bind("passes", I32, call!(LesserAs, I64, left, most));
        scope.each_piece(count, |piece| {
            let mut runner = Runner::new(scope, collectives, piece);
            scalars.iter().for_each(|&variable| runner.enter(variable));
            let mut tile = Tile::load(&mut runner, main, blocking, piece, &arrays);
            // Two passes make a round, so that registers and the halves of shared memory take turns with no copies.
            b.count("pass", I32, [0.into(), passes.into(), 2.into()], true, |pass| {
                tile.pass(0, &scalars);
                b.when([Expr::from(passes).at_most(pass + 1)], || b.push(Stmt::Break));
                tile.pass(1, &scalars);
            });
            tile.store();
            scalars.iter().for_each(|&variable| runner.leave(variable));
            b.push(Stmt::Barrier);
        });
        b.run(call!(GridWait, scope.grid.barrier));
        own.variables.iter().for_each(|&variable| scope.grid.exchange(variable));
        b.run(left.increase(Expr::from(0) - passes));
    });
}

impl<'r, 'a> Tile<'r, 'a> {
    /// Places the thread in the tile `piece`, and loads its patches.
    fn load(
        runner: &'r mut Runner<'a>,
        main: usize,
        blocking: Blocking,
        piece: Var,
        variables: &[Variable],
    ) -> Self {
        let (scope, b, thread) = (runner.scope, runner.scope.b, runner.scope.bind("thread", ThreadIndex));
        let (warp, lane) = (scope.bind("warp", thread / WARP), scope.bind("lane", thread % WARP));
        let Patch { at, is_interior } = Patch::place(scope, main, blocking, piece, [warp, lane]);
        let at = runner.hoist(at);
        let (mut arrays, mut start) = (Vec::new(), 0);
        for &variable in variables {
            let dtype = scope.parameters.plan.buffers[variable.current].dtype;
            let (patch, mut item) = (b.declare(("patch", variable.current), dtype, &[at.list.len()]), 0);
            let access =
                Access { buffer: variable.current, position: scope.store_of(variable).1.position.clone() };
            while item < at.list.len() {
                for (own, value) in runner.state.load_global(&at, &access, item, None) {
                    b.run(patch.at(own).set(value));
                    item += 1;
                }
            }
            let pointer = Type::Pointer(dtype, true, false);
            let edges = call!(Reinterpret, Expr::Type(pointer), call!(DynamicShared) + start);
            let own = (warp + 1) * (2 * blocking.radius[0] * blocking.size(1)) + lane * blocking.patch[1];
            arrays.push((variable, patch, b.mutable("edges", pointer, edges + own)));
            start += (2 * blocking.edge_len() * dtype.size()).next_multiple_of(ArraySpec::ALIGNMENT);
        }
        Tile { runner, blocking, at, is_interior, arrays }
    }

    /// Each variable's patch, and the lines above and below it, which pass through this `half` of the shared memory.
    fn neighbourhoods(&self, half: usize) -> BTreeMap<BufferId, Neighbourhood> {
        let (b, plan, blocking) = (self.at.scope.b, self.at.scope.parameters.plan, &self.blocking);
        let ([lines, columns], radius) = (blocking.patch.map(|own| own as i64), blocking.radius[0] as i64);
        let place = |line: i64| (half * blocking.edge_len()) as i64 + line * blocking.size(1) as i64;
        let pack = |variable: Variable| {
            let (dtype, len) = (plan.buffers[variable.current].dtype, blocking.patch[1]);
            let bytes = (len * dtype.size()).min(ArraySpec::ALIGNMENT);
            b.construct(
                "edge",
                Type::Pack { dtype, len, width: if bytes < size_of::<u32>() { dtype.size() } else { bytes } },
                &[],
            )
        };
        let element = |patch: Var, [line, column]: [i64; 2]| patch.at(line * columns + column);
        // A warp's top lines come first and its bottom ones next, so those of its neighbours lie just before and after them.
        for &(variable, patch, edges) in &self.arrays {
            for (slot, line) in (0..radius).chain(lines - radius..lines).enumerate() {
                let pack = pack(variable);
                (0..columns)
                    .for_each(|column| b.run(call!(Set, pack, column, element(patch, [line, column]))));
                b.run(call!(Store, pack, edges + place(slot as i64)));
            }
        }
        if radius > 0 {
            b.push(Stmt::Barrier);
        }
        let neighbourhood = |&(variable, patch, edges): &(Variable, Var, Var)| {
            let mut known = Neighbourhood::new();
            for line in -radius..lines + radius {
                let edge = (!(0..lines).contains(&line)).then(|| pack(variable));
                let slot = if line < 0 { line } else { line - lines + 2 * radius };
                edge.into_iter().for_each(|pack| b.run(call!(Load, pack, edges + place(slot))));
                let value = |column| {
                    edge.map_or_else(|| element(patch, [line, column]), |pack| call!(Get, pack, column))
                };
                known.extend((0..columns).map(|column| ([line, column], value(column))));
            }
            (variable.current, known)
        };
        self.arrays.iter().map(neighbourhood).collect()
    }

    fn pass(&mut self, half: usize, scalars: &[Variable]) {
        let (scope, b) = (self.at.scope, self.at.scope.b);
        for number in scope.resident.own.stages.clone() {
            if number == self.at.number { b.block(|| self.update(half)) } else { self.runner.stage(number) }
        }
        scalars.iter().for_each(|&variable| _ = self.runner.state.exchange(variable));
    }

    /// Replaces the patches by their next values.
    fn update(&self, half: usize) {
        let (mut at, b, width) = (self.at.clone(), self.at.scope.b, self.blocking.patch[1] as i64);
        let (stage, mut neighbourhoods) = (at.stage, self.neighbourhoods(half));
        let plane = Plane::split(&stage.axis).1;
        let mut load = |at: &Points<'_>, access: &Access, item: usize, dynamic| {
            let Some(known) = neighbourhoods.get_mut(&access.buffer) else {
                return self.runner.state.load(at, access, item, dynamic);
            };
            let [down, across] = shift_of(access.position.offset, plane);
            let [line, column] = [item as i64 / width + down, item as i64 % width + across];
            if !known.contains_key(&[line, column]) {
                let shuffled = call!(
                    ShuffleFrom,
                    known[&[line, column.rem_euclid(width)]].clone(),
                    column.div_euclid(width)
                );
                let dtype = at.scope.parameters.plan.buffers[access.buffer].dtype;
                known.insert([line, column], b.bind("beside", dtype, shuffled).into());
            }
            vec![(item, known[&[line, column]].clone())]
        };
        let mut updates = Vec::new();
        for item in 0..at.list.len() {
            for step in &stage.steps {
                let Action::Store { ref access, value, .. } = step.action else { continue };
                let &(_, patch, _) = self
                    .arrays
                    .iter()
                    .find(|own| own.0.next == access.buffer)
                    .expect("it stores only variables");
                let next = b.bind("next", stage.steps[value].dtype, at.value(value, item, &mut load));
                updates.push(patch.at(item).set(next));
            }
        }
        b.run_all(&updates);
    }

    fn store(&self) {
        let (scope, state) = (self.at.scope, &self.runner.state);
        scope.b.when(self.is_interior.clone(), || {
            for &(variable, patch, _) in &self.arrays {
                let writes: Vec<_> = (0..self.at.list.len()).map(|item| patch.at(item).into()).collect();
                state.store_global(
                    &self.at,
                    state.pointer(variable.next),
                    scope.store_of(variable).1,
                    &writes,
                );
            }
        });
    }
}
