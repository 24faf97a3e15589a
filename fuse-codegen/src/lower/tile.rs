//! The work on one tile: its loads, and then its phases.

use std::collections::BTreeMap;

use gpu_fuse_core::plan::{Action, StepId};

use super::folds::Accumulator;
use super::monoid::Operator;
use super::packs::{self, Packs};
use super::point::{Axis, Point, Registers};
use super::shared::Shared;
use super::sortings::Sorter;
use super::values::{Place, Values};
use super::{gathers, loops};
use crate::Loads;
use crate::bundle::Kind;
use crate::ir::Collective::StartLoads;
use crate::ir::Intrinsic::{Get, Set, Tree};
use crate::ir::{Expr, Type, Var, call, select};
use crate::schedule::{Storage, Transfer};

/// What a tile takes from its stage.
#[derive(Clone, Copy)]
pub struct Outer<'a> {
    pub shared: &'a Shared<'a>,
    pub rows: &'a [Accumulator<'a>],
    pub groups: &'a [Accumulator<'a>],
    pub loops: &'a BTreeMap<StepId, Operator>,
    pub ticket: Option<Var>,
}

/// A tile whose loads have started.
pub struct Tile<'a> {
    outer: Outer<'a>,
    packs: BTreeMap<StepId, Packs>,
    /// For each bundle that goes in rounds, a state for each of the thread's vectors.
    rounds: BTreeMap<StepId, Registers>,
    /// What a step works in: a loop's states, a scan's running state, a gathered pack, or the items of a compacted store.
    working: BTreeMap<StepId, Var>,
}

impl<'a> Tile<'a> {
    /// Starts every load of the tile, and declares the values that outlive their phase.
    pub fn load(at: Point<'_>, outer: Outer<'a>, values: &mut Values) -> Tile<'a> {
        let (b, steps, (packs, rounds, working)) = (at.cx.b, &at.cx.stage.steps, Default::default());
        let mut tile = Tile { outer, packs, rounds, working };
        let loads = tile.declare_packs(at, steps.keys().filter(|&id| !steps[id].action.is_effect()));
        if !loads.is_empty() {
            at.vectors(at.tile.load_edge, |at| loads.iter().for_each(|packs| packs.transfer(at)));
            if at.tile.fences_loads {
                b.run(call!(StartLoads));
            }
        }
        if let Loads::Staged { rows } = at.schedule().loads {
            outer.shared.stage_loads(at, rows);
        }
        for (&id, &operator) in outer.loops {
            let states = loops::declare_states(at, ("v", id), operator);
            tile.working.insert(id, states);
            values.put(id, Place::Items(states));
        }
        let axes = [Axis::Row, Axis::Vector, Axis::Element];
        for (id, storage) in at.cx.chosen.storage.iter_enumerated() {
            let place = match storage {
                Storage::Registers => Place::Registers(at.registers(("v", id), steps[id].dtype, &axes)),
                Storage::Bits => Place::Flags(b.declare(("v", id), Type::Flags(at.schedule().items()), &[])),
                Storage::Recomputed | Storage::Shared => continue,
            };
            values.put(id, place);
        }
        tile
    }

    /// Declares the packs of those of `steps` that have any.
    fn declare_packs(&mut self, at: Point<'_>, steps: impl Iterator<Item = StepId>) -> Vec<Packs> {
        let declare = |id| {
            let Transfer::Pack(packing) = at.tile.transfers[id] else { return None };
            self.packs.insert(id, Packs::declare(at, id, packing));
            Some(self.packs[&id])
        };
        steps.filter_map(declare).collect()
    }

    /// Runs the phases of `sweep`.
    pub fn sweep(&mut self, at: Point<'_>, sweep: usize, values: &mut Values) {
        for (phase, _) in at.cx.chosen.phases.sweeps.iter().enumerate().filter(|(_, own)| **own == sweep) {
            self.phase(at, phase, values);
        }
    }

    fn phase(&mut self, at: Point<'_>, phase: usize, values: &mut Values) {
        let (cx, b, outer) = (at.cx, at.cx.b, self.outer);
        let in_rounds = || outer.rows.iter().filter(|own| own.bundle.phase == phase && own.bundle.in_rounds);
        for &Accumulator { bundle, operator, .. } in in_rounds() {
            let (name, unroll) = (("rounds", bundle.id()), at.schedule().unroll);
            let rounds = at.registers_with(name, operator.state(), &[Axis::Row], &[unroll], None);
            self.rounds.insert(bundle.id(), rounds);
            let clear = |at: Point<'_>| b.run(self.round(at, bundle.id()).set(operator.identity()));
            at.each(Axis::Row, |at| at.unrolled(Axis::Vector, clear));
        }
        let sorters = Sorter::declare_all(at, phase);
        at.vectors(at.tile.work_edge, |at| {
            let (spills, steps) = (outer.shared.reload(at, phase, values), &cx.chosen.phases.steps[phase]);
            let effects = steps.iter().copied().filter(|&id| cx.stage.steps[id].action.is_effect());
            let stores = self.declare_packs(at, effects);
            at.each(Axis::Row, |at| self.vector(at, phase, &sorters, values));
            stores.iter().for_each(|packs| packs.transfer(at));
            b.run_all(&spills);
        });
        // Any sooner, this would hold up the tile's own loads and keep them all in registers.
        if phase == 0 && at.schedule().prefetch > 0 && at.base.is_none() {
            packs::prefetch_ahead(at);
        }
        in_rounds().for_each(|own| own.scan(at, self.rounds[&own.bundle.id()], outer.ticket));
        if let Some(workspace) = outer.shared.workspace {
            sorters.iter().for_each(|sorter| sorter.run(at, workspace, outer.ticket, values));
        }
        for chosen in cx.chosen.loops.iter().filter(|chosen| chosen.bundle.phase == phase) {
            let id = chosen.bundle.id();
            loops::run(at, chosen, outer.loops[&id], self.working[&id], values);
        }
    }

    /// The current vector's state of a bundle that goes in rounds.
    fn round(&self, at: Point<'_>, id: StepId) -> Expr {
        self.rounds[&id].at(at).at(at.counter(Axis::Vector))
    }

    /// The steps of `phase` for the current vector of the current row, and what it gives each accumulator.
    fn vector(&mut self, at: Point<'_>, phase: usize, sorters: &[Sorter<'_>], values: &mut Values) {
        let (cx, b, len) = (at.cx, at.cx.b, at.schedule().vector);
        let (steps, mut fed) = (&cx.chosen.phases.steps[phase], Vec::new());
        for own in self.outer.rows.iter().filter(|own| own.bundle.phase == phase) {
            fed.push((own, b.declare(("items", own.bundle.id()), own.operator.state(), &[len])));
        }
        // A scan that the team has finished runs through each vector again, from the state that precedes the vector.
        for Accumulator { bundle, operator, .. } in self.outer.rows {
            let id = bundle.id();
            if bundle.kind == Kind::Scan && bundle.phase < phase && steps.contains(&id) {
                self.working.insert(id, b.mutable(("running", id), operator.state(), self.round(at, id)));
            }
        }
        let compacts = |id| at.tile.transfers[id] == Transfer::Compacted && steps.contains(&id);
        let compactor = self.outer.shared.compactor.filter(|compactor| compacts(compactor.id));
        for &id in steps {
            if let Transfer::Gathered { width } = at.tile.transfers[id] {
                self.working.insert(id, gathers::declare(at, id, width));
            }
        }
        self.working.extend(compactor.map(|compactor| (compactor.id, compactor.declare_items(at))));
        at.each(Axis::Element, |at| {
            steps.iter().for_each(|&id| self.step(at, id, phase, values));
            for &(_, id) in cx.chosen.phases.prefetches.iter().filter(|own| own.0 == phase) {
                gathers::prefetch(at, id, values);
            }
            sorters.iter().for_each(|sorter| sorter.collect(at, values));
            for &(own, items) in &fed {
                let mut state = values.state(at, own.operator, &own.bundle.operands(cx.stage));
                if let Some(exists) = at.item_guard() {
                    state = select(exists, state, own.operator.identity());
                }
                b.run(items.at(at.counter(Axis::Element)).set(state));
            }
        });
        compactor.into_iter().for_each(|compactor| compactor.store(at, self.working[&compactor.id]));
        for (own, items) in fed {
            let total = call!(Tree, len, own.operator.var, items);
            match own.bundle.in_rounds {
                true => b.run(self.round(at, own.bundle.id()).set(total)),
                false => b.run(own.operator.append_to(own.states.at(at), total)),
            }
        }
    }

    /// One step of `phase`, for the current item.
    fn step(&self, at: Point<'_>, id: StepId, phase: usize, values: &mut Values) {
        let (cx, b, outer, transfer) = (at.cx, at.cx.b, self.outer, at.tile.transfers[id]);
        let accumulator = || {
            let mut all = outer.rows.iter().chain(outer.groups);
            *all.find(|own| own.bundle.id() == id).expect("it has a bundle to itself")
        };
        match &cx.stage.steps[id].action {
            Action::Fold(..) | Action::Sorting(..) => {}
            Action::Scan { .. } if cx.chosen.phases.home[id] == phase => {}
            Action::Scan { operands, exclusive, .. } => {
                let (operator, running) = (accumulator().operator, self.working[&id]);
                let copy = || b.bind(("v", id), operator.state(), running);
                let before = exclusive.then(copy);
                b.run(operator.append_to(running.into(), values.state(at, operator, operands)));
                values.put(id, Place::Registers(before.unwrap_or_else(copy).into()));
            }
            Action::Loop { rest, .. } => {
                let own = outer.loops[&id];
                let state = if rest.is_empty() { own.identity() } else { values.state(at, own, rest) };
                b.run(values.get(at, id).set(state));
            }
            Action::Across { operands, .. } => {
                let Accumulator { operator, states, .. } = accumulator();
                let state = values.state(at, operator, operands);
                b.when(at.row_guard(), || b.run(operator.append_to(states.at(at), state)));
            }
            Action::Store { value, .. } if let Transfer::Pack(_) | Transfer::Field { .. } = transfer => {
                let (owner, field) =
                    if let Transfer::Field { record, field } = transfer { (record, field) } else { (id, 0) };
                let (pack, place) = self.packs[&owner].element(at, field);
                b.run(call!(Set, pack, place, values.get(at, *value)));
            }
            Action::Store { .. } if let Transfer::Gathered { .. } = transfer => {
                gathers::store(at, id, self.working[&id], values)
            }
            _ if let (Transfer::Compacted, Some(compactor)) = (transfer, outer.shared.compactor) => {
                compactor.collect(at, self.working[&id], values);
            }
            action if action.is_effect() => values.effect(at, id, [at.row_guard(), at.item_guard()]),
            action => {
                let get = |(pack, place): (Expr, Expr)| call!(Get, pack, place);
                let value = match transfer {
                    Transfer::Pack(_) => get(self.packs[&id].element(at, 0)),
                    Transfer::Field { record, field } => get(self.packs[&record].element(at, field)),
                    Transfer::Staged { .. } => outer.shared.staged_element(at, id),
                    Transfer::Gathered { .. } => {
                        gathers::load(at, action.access().expect("it is a load"), self.working[&id], values)
                    }
                    Transfer::Element | Transfer::Compacted => values.compute(at, id),
                };
                values.set(at, id, value, cx.chosen.storage[id] != Storage::Recomputed);
            }
        }
    }
}
