//! The work on one tile: its loads, and then its phases.

use std::collections::BTreeMap;

use gpu_fuse_core::DType::I32;
use gpu_fuse_core::plan::{Action, StepId};

use super::address::Context;
use super::folds::Accumulator;
use super::loops;
use super::monoid::Operator;
use super::packs::{self, Packs, Staged};
use super::point::{Axis, Point, Registers};
use super::values::{Place, Values};
use crate::bundle::Kind;
use crate::ir::Intrinsic::*;
use crate::ir::{Collective, Expr, Type, Var, exprs, select};
use crate::schedule::{Edge, Storage, Transfer};
use crate::{Loads, Stores};

/// The shared memory through which a stage's tiles pass values.
pub struct Shared {
    spills: Vec<(StepId, Var)>,
    staged: Vec<(StepId, Staged)>,
    compactor: Var,
}

impl Shared {
    pub fn declare(cx: &Context<'_>) -> Shared {
        let (steps, tile, schedule) = (&cx.stage.steps, &cx.chosen.tile, &cx.chosen.tile.schedule);
        let (mut shared, len, threads) = (
            Shared { spills: Vec::new(), staged: Vec::new(), compactor: Var::ZERO },
            schedule.vector,
            schedule.threads,
        );
        for id in (0..steps.len()).filter(|&id| cx.chosen.storage[id] == Storage::Shared) {
            shared.spills.push((
                id,
                cx.shared(("spilled", id), packs::aligned(steps[id].dtype, len), &[schedule.unroll, threads]),
            ));
        }
        for (id, transfer) in tile.transfers.iter().enumerate() {
            match (*transfer, &steps[id].action) {
                (Transfer::Staged { width }, _) => shared.staged.push((id, Staged::declare(cx, id, width))),
                (Transfer::Compacted, &Action::Store { value, .. }) => {
                    shared.compactor = cx.shared(
                        "compactor",
                        Type::WarpCompactor { dtype: steps[value].dtype, len, threads },
                        &[],
                    );
                }
                _ => {}
            }
        }
        shared
    }
}

/// What a tile takes from its stage.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub shared: &'a Shared,
    pub rows: &'a [Accumulator<'a>],
    pub groups: &'a [Accumulator<'a>],
    /// One for each of the stage's loops.
    pub loops: &'a [Operator],
    pub ticket: Option<Var>,
}

/// A tile whose loads have started.
pub struct Tile<'a> {
    stage: Surroundings<'a>,
    packs: BTreeMap<StepId, Packs>,
    /// For each bundle that goes in rounds, a state for each of the thread's vectors.
    rounds: BTreeMap<StepId, Registers>,
    /// A step's variable that is not its value: a loop's states, a scan's running state, or the items to compact.
    working: BTreeMap<StepId, Var>,
}

impl<'a> Tile<'a> {
    /// Starts every load of the tile, and declares the values that outlive their phase.
    pub fn load(at: Point<'_>, stage: Surroundings<'a>, values: &mut Values) -> Tile<'a> {
        let (cx, steps) = (at.cx, &at.cx.stage.steps);
        let mut tile =
            Tile { stage, packs: BTreeMap::new(), rounds: BTreeMap::new(), working: BTreeMap::new() };
        let loads = tile.declare_packs(at, (0..steps.len()).filter(|&id| !steps[id].action.is_effect()));
        if !loads.is_empty() {
            at.vectors(at.tile.load_edge, |at| loads.iter().for_each(|packs| packs.transfer(at)));
            if at.tile.fences_loads {
                cx.b.run(Collective::StartLoads.of(Vec::new()));
            }
        }
        if let Loads::Staged { rows } = at.schedule().loads {
            Staged::fetch(at, &Vec::from_iter(stage.shared.staged.iter().map(|staged| staged.1)), rows);
        }
        for (chosen, &operator) in cx.chosen.loops.iter().zip(stage.loops) {
            let (id, states) =
                (chosen.bundle.id(), loops::declare_states(at, ("v", chosen.bundle.id()), operator));
            tile.working.insert(id, states);
            values.put(id, Place::Items(states));
        }
        for (id, storage) in cx.chosen.storage.iter().enumerate() {
            let (axes, flags) =
                ([Axis::Row, Axis::Vector, Axis::Element], at.schedule().unroll * at.schedule().vector);
            match storage {
                Storage::Registers => values
                    .put(id, Place::Registers(at.registers(("v", id), steps[id].dtype, &axes, &[], None))),
                Storage::Bits => {
                    values.put(id, Place::Flags(cx.b.declare(("v", id), Type::Flags(flags), &[], None)))
                }
                Storage::Recomputed | Storage::Shared => {}
            }
        }
        tile
    }

    /// Declares the packs of those of `steps` that have any.
    fn declare_packs(&mut self, at: Point<'_>, steps: impl Iterator<Item = StepId>) -> Vec<Packs> {
        let declare = |id| match at.tile.transfers[id] {
            Transfer::Pack(packing) => {
                Some(*self.packs.entry(id).insert_entry(Packs::declare(at, id, packing)).get())
            }
            _ => None,
        };
        steps.filter_map(declare).collect()
    }

    /// Runs the phases of `sweep`.
    pub fn sweep(&mut self, at: Point<'_>, sweep: usize, values: &mut Values) {
        let sweeps = &at.cx.chosen.phases.sweeps;
        (0..sweeps.len())
            .filter(|&phase| sweeps[phase] == sweep)
            .for_each(|phase| self.phase(at, phase, values));
    }

    fn phase(&mut self, at: Point<'_>, phase: usize, values: &mut Values) {
        let (cx, b, stage, phases) = (at.cx, at.cx.b, self.stage, &at.cx.chosen.phases);
        let in_rounds = || stage.rows.iter().filter(|own| own.bundle.phase == phase && own.bundle.in_rounds);
        for &Accumulator { bundle, operator, .. } in in_rounds() {
            let rounds = at.registers(
                ("rounds", bundle.id()),
                operator.state(),
                &[Axis::Row],
                &[at.schedule().unroll],
                None,
            );
            let clear =
                |at: Point<'_>| b.run(rounds.at(at).at(at.counter(Axis::Vector)).set(operator.identity()));
            at.each(Axis::Row, |at| at.unrolled(Axis::Vector, clear));
            self.rounds.insert(bundle.id(), rounds);
        }
        at.vectors(Edge::Tested, |at| {
            let mut spills = Vec::new();
            for &(id, shared) in stage.shared.spills.iter().filter(|spill| phases.home[spill.0] <= phase) {
                let (ty, cell) = (b.type_of(shared), shared.at(at.counter(Axis::Vector)).at(ThreadIndex));
                let is_new = phases.home[id] == phase;
                let pack = b.declare(
                    ("v", id),
                    ty,
                    &[],
                    Some(if is_new { Expr::New(ty, Vec::new()) } else { cell.clone() }),
                );
                values.put(id, Place::Pack(pack));
                spills.extend(is_new.then(|| cell.set(pack)));
            }
            let stores = self.declare_packs(
                at,
                phases.steps[phase].iter().copied().filter(|&id| cx.stage.steps[id].action.is_effect()),
            );
            at.each(Axis::Row, |at| self.vector(at, phase, values));
            stores.iter().for_each(|packs| packs.transfer(at));
            spills.into_iter().for_each(|spill| b.run(spill));
        });
        // Any sooner, this would hold up the tile's own loads and keep them all in registers.
        if phase == 0 && at.schedule().prefetch > 0 && at.base.is_none() {
            packs::prefetch_ahead(at);
        }
        in_rounds().for_each(|own| own.scan(at, self.rounds[&own.bundle.id()], stage.ticket));
        for (chosen, &operator) in
            cx.chosen.loops.iter().zip(stage.loops).filter(|own| own.0.bundle.phase == phase)
        {
            loops::run(at, chosen, operator, self.working[&chosen.bundle.id()], values);
        }
    }

    /// The steps of `phase` for the current vector of the current row, and what it gives each accumulator.
    fn vector(&mut self, at: Point<'_>, phase: usize, values: &mut Values) {
        let (cx, b, steps, len) = (at.cx, at.cx.b, &at.cx.chosen.phases.steps[phase], at.schedule().vector);
        let declare = |own: &'a Accumulator<'a>| {
            (own, b.declare(("items", own.bundle.id()), own.operator.state(), &[len], None))
        };
        let fed: Vec<_> =
            self.stage.rows.iter().filter(|own| own.bundle.phase == phase).map(declare).collect();
        let round = |tile: &Self, id| tile.rounds[&id].at(at).at(at.counter(Axis::Vector));
        for Accumulator { bundle, operator, .. } in self.stage.rows {
            if bundle.kind == Kind::Scan && bundle.phase < phase && steps.contains(&bundle.id()) {
                let running = b.declare(
                    ("running", bundle.id()),
                    operator.state(),
                    &[],
                    Some(round(self, bundle.id())),
                );
                self.working.insert(bundle.id(), running);
            }
        }
        let mut compacted = None;
        if let Stores::Compacted(id) = at.schedule().stores
            && let (Transfer::Compacted, &Action::Store { ref access, value, .. }) =
                (at.tile.transfers[id], &cx.stage.steps[id].action)
            && steps.contains(&id)
        {
            let items = b.declare("indexed", Type::IndexedItems(cx.stage.steps[value].dtype, len), &[], None);
            self.working.insert(id, items);
            compacted = Some((access.buffer, items));
        }
        at.each(Axis::Element, |at| {
            steps.iter().for_each(|&id| self.step(at, id, phase, values));
            for &(own, items) in &fed {
                let state = values.state(at, own.operator, &own.bundle.operands(cx.stage));
                let state = at
                    .item_guard()
                    .into_iter()
                    .fold(state, |state, guard| select(guard, state, own.operator.identity()));
                b.run(items.at(at.counter(Axis::Element)).set(state));
            }
        });
        if let Some((buffer, items)) = compacted {
            b.run(Collective::StoreCompacted.of(exprs![
                self.stage.shared.compactor,
                cx.parameters.buffer(buffer),
                items
            ]));
        }
        for (own, items) in fed {
            let total = Tree.of(exprs![len, own.operator.var, items]);
            b.run(if own.bundle.in_rounds {
                round(self, own.bundle.id()).set(total)
            } else {
                own.operator.append_to(own.states.at(at), total)
            });
        }
    }

    /// One step of `phase`, for the current item.
    fn step(&self, at: Point<'_>, id: StepId, phase: usize, values: &mut Values) {
        let (cx, b, e) = (at.cx, at.cx.b, at.counter(Axis::Element));
        let accumulator = |all: &'a [Accumulator<'a>]| {
            all.iter().find(|own| own.bundle.id() == id).expect("it has a bundle to itself")
        };
        let value = match (&cx.stage.steps[id].action, at.tile.transfers[id]) {
            (Action::Fold(..), _) => return,
            (Action::Scan { .. }, _) if cx.chosen.phases.home[id] == phase => return,
            (Action::Scan { operands, exclusive, .. }, _) => {
                let (operator, running) = (accumulator(self.stage.rows).operator, self.working[&id]);
                let before = exclusive.then(|| b.bind(("v", id), operator.state(), running));
                b.run(operator.append_to(running.into(), values.state(at, operator, operands)));
                let own = before.unwrap_or_else(|| b.bind(("v", id), operator.state(), running));
                return values.put(id, Place::Registers(own.into()));
            }
            (Action::Loop { rest, .. }, _) => {
                let operator =
                    self.stage.loops[cx.chosen.loops.partition_point(|chosen| chosen.bundle.id() < id)];
                let state =
                    if rest.is_empty() { operator.identity() } else { values.state(at, operator, rest) };
                return b.run(values.get(at, id).set(state));
            }
            (Action::Across { operands, .. }, _) => {
                let Accumulator { operator, states, .. } = accumulator(self.stage.groups);
                return b.when(at.row_guard(), || {
                    b.run(operator.append_to(states.at(at), values.state(at, *operator, operands)))
                });
            }
            (Action::Store { value, .. }, Transfer::Pack(_)) => {
                return b
                    .run(Set.of([self.packs[&id].element(at, 0), vec![values.get(at, *value)]].concat()));
            }
            (Action::Store { access, value, mask }, Transfer::Compacted) => {
                let (position, value) =
                    (values.position(at, Some(access.buffer), &access.position), values.get(at, *value));
                let mask = mask.map_or(true.into(), |mask| values.get(at, mask));
                b.run(SetPosition.of(exprs![self.working[&id], e, select(mask, position.cast(I32), -1)]));
                return b.run(SetItem.of(exprs![self.working[&id], e, value]));
            }
            (action, _) if action.is_effect() => {
                return values.effect(at, id, [at.row_guard(), at.item_guard()]);
            }
            (_, Transfer::Pack(_)) => Get.of(self.packs[&id].element(at, 0)),
            (_, Transfer::Field { window, field }) => Get.of(self.packs[&window].element(at, field)),
            (_, Transfer::Staged { .. }) => self.stage.shared.staged
                [self.stage.shared.staged.partition_point(|own| own.0 < id)]
            .1
            .element(at),
            _ => values.compute(at, id),
        };
        values.set(at, id, value, cx.chosen.storage[id] != Storage::Recomputed);
    }
}
