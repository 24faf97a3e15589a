//! The states of a stage's folds and scans, and the collectives in which its threads and blocks combine them.

use gpu_fuse_core::DType::{I64, U32, U64};
use gpu_fuse_core::plan::Action;

use super::monoid::Operator;
use super::packs;
use super::point::{Axis, Point, Registers};
use super::values::{Place, Values};
use crate::bundle::{Bundle, Kind};
use crate::ir::Collective::*;
use crate::ir::Intrinsic::{self, *};
use crate::ir::{Expr, Type, Var, call};
use crate::policy::LONGEST_CHAIN;
use crate::schedule::Edge;
use crate::{Schedule, Split, Stores};

/// A thread's running states of one bundle.
#[derive(Clone, Copy)]
pub struct Accumulator<'a> {
    pub bundle: &'a Bundle<'a>,
    pub operator: Operator,
    pub states: Registers,
    /// Holds its finished chains, if it has several.
    chains: Option<Var>,
}

/// The accumulators that last for a row, or those that last for a group of rows.
///
/// Adding many terms in turn would lose the small ones. So a thread ends its chain of additions after
/// [`LONGEST_CHAIN`] links, and the chains join as a balanced tree.
#[derive(Default)]
pub struct Accumulators<'a> {
    pub list: Vec<Accumulator<'a>>,
    /// The links of the current chain, and the finished chains.
    counts: Option<[Var; 2]>,
}

impl<'a> Accumulators<'a> {
    pub fn declare(
        at: Point<'_>,
        bundles: &[(&'a Bundle<'a>, Operator)],
        across: bool,
        values: &mut Values,
    ) -> Self {
        let (b, axes) = (at.cx.b, if across { &[Axis::Vector, Axis::Element][..] } else { &[Axis::Row] });
        let own = bundles.iter().filter(|(bundle, _)| (bundle.kind == Kind::Across) == across);
        let is_chained = own.clone().any(|(bundle, _)| bundle.levels.is_some());
        let counts = is_chained.then(|| ["links", "chains"].map(|name| b.mutable(name, U32, 0)));
        let items = axes.iter().map(|&axis| at.extent(axis)).product();
        let declare_chains = |&(bundle, Operator { monoid, .. }): &(&Bundle<'_>, Operator)| {
            let ty = Type::Passes { monoid, items, levels: bundle.levels? };
            Some(b.declare(("chains", bundle.id()), ty, &[]))
        };
        let chains: Vec<_> = own.clone().map(declare_chains).collect();
        let declare = |(&(bundle, operator), chains): (&(&'a Bundle<'a>, Operator), _)| {
            let first = (items == 1).then(|| operator.identity());
            let states = at.registers_with(("state", bundle.id()), operator.state(), axes, &[], first);
            let clear = |at: Point<'_>| b.run(states.at(at).set(operator.identity()));
            if items > 1 {
                at.each(axes[0], |at| at.each(axes.get(1).copied(), clear));
            }
            for &(member, _) in bundle.members.iter().filter(|_| bundle.kind != Kind::Scan) {
                values.put(member, Place::State(states, member));
            }
            bundle.totals.iter().for_each(|&total| values.put(total, Place::State(states, bundle.id())));
            Accumulator { bundle, operator, states, chains }
        };
        Accumulators { list: own.zip(chains).map(declare).collect(), counts }
    }

    fn on_chains(&self, at: Point<'_>, method: Intrinsic, finished: Var) {
        for (own, chains) in self.list.iter().filter_map(|own| Some((own, own.chains?))) {
            at.cx.b.run(call!(method, chains, own.operator.var, own.first_state(at), finished));
        }
    }

    /// Goes before each state takes `more` links.
    pub fn extend_chains(&self, at: Point<'_>, more: usize) {
        let (b, Some([links, finished])) = (at.cx.b, self.counts) else { return };
        b.when([links.equals(LONGEST_CHAIN)], || {
            self.on_chains(at, EndChain, finished);
            b.run(links.set(0));
            b.run(finished.increase(1));
        });
        b.run(links.increase(more));
    }

    pub fn join_chains(&self, at: Point<'_>) {
        self.counts.into_iter().for_each(|[_, finished]| self.on_chains(at, FinishPasses, finished));
    }

    /// Combines the folds of `sweep` within the team or its cluster. Where blocks meet in global memory, each
    /// publishes its states, and this gives the calls that gather them in the row's last block.
    pub fn finish(&self, at: Point<'_>, sweep: usize, rotated_rank: Var) -> Vec<Expr> {
        let (b, schedule, block, mut gathers) = (at.cx.b, at.schedule(), at.block, Vec::new());
        let ending = self.list.iter().filter(|own| at.cx.chosen.phases.sweeps[own.bundle.phase] == sweep);
        if !ending.clone().any(|own| own.bundle.kind != Kind::Scan || !own.bundle.totals.is_empty()) {
            return gathers;
        }
        at.each((schedule.team_size > 1 || schedule.parts > 1).then_some(Axis::Row), |at| {
            for own in ending.filter(|own| own.bundle.kind != Kind::Scan) {
                let (state, operator) = (|| own.states.at(at), own.operator.var);
                if schedule.stores == Stores::Rotated && !own.bundle.is_exact() {
                    b.run(state().set(call!(Unrotate, block.team, state(), rotated_rank)));
                }
                if !own.bundle.in_rounds && schedule.team_size > 1 {
                    b.run(state().set(call!(TeamFold, block.team, operator, state())));
                }
                match schedule.split {
                    Split::Cluster => {
                        b.run(state().set(call!(ClusterFold, block.cluster, operator, state())))
                    }
                    Split::Gather { batch } | Split::LookBack { batch, .. } => {
                        gathers.push(own.publish(at, batch))
                    }
                    Split::Whole | Split::Independent => {}
                }
            }
        });
        gathers
    }

    /// Stores what the team has combined down its `group` of rows.
    pub fn store_groups(&self, at: Point<'_>, group: Var) {
        let cx = at.cx;
        self.join_chains(at);
        for own in &self.list {
            let groups = super::frame::group_count(at);
            cx.b.when([group.below(groups)], || at.vectors(Edge::Tested, |at| own.store_vector(at, group)));
        }
    }
}

/// How many rows the blocks of one part hold, present or not.
fn held_rows(schedule: &Schedule) -> usize {
    schedule.row_blocks * schedule.block_rows()
}

/// The number of the current row among those.
fn held_row(at: Point<'_>) -> Expr {
    let (block, schedule) = (at.block, at.schedule());
    let row_block = if at.cx.stage.rows.is_empty() { 0.into() } else { block.row_block.cast(U64) };
    let first: Expr = row_block * schedule.block_rows();
    first + at.counter(Axis::Row) * schedule.teams() + block.team_index.clone()
}

impl Accumulator<'_> {
    fn first_state(&self, at: Point<'_>) -> Expr {
        call!(StateAddress, self.states.at(Point { counters: [Var::ZERO; 3], ..at }))
    }

    /// Stores each field of the current vector's states in its own buffer.
    fn store_vector(&self, at: Point<'_>, group: Var) {
        let (cx, b, len, ragged) = (at.cx, at.cx.b, at.schedule().vector, at.tile.ragged);
        let Action::Across { buffers, .. } = &cx.stage.steps[self.bundle.id()].action else { return };
        for (&buffer, (field, dtype)) in buffers.iter().zip(self.bundle.fields()) {
            let unaligned = Type::Pack { dtype, len, width: dtype.size() };
            let pack = b.construct("pack", if ragged { unaligned } else { packs::aligned(dtype, len) }, &[]);
            let buffer = cx.parameters.buffer(buffer);
            let address = buffer + (group.cast(I64) * cx.number("len", cx.stage.row_len()) + at.item);
            at.unrolled(Axis::Element, |at| {
                b.run(call!(Set, pack, at.counter(Axis::Element), self.states.at(at).field(field)));
            });
            match ragged {
                true => b.run(call!(StoreFirst, pack, address, at.end - at.item)),
                false => b.run(call!(Store, pack, address)),
            }
        }
    }

    /// Publishes the team's state in its slot, and gives the call that gathers the slots of all parts, `batch` at a time.
    fn publish(&self, at: Point<'_>, batch: usize) -> Expr {
        let (cx, block, schedule, words) = (at.cx, at.block, at.schedule(), self.bundle.state().words);
        let rows = held_rows(schedule);
        // With one row, a warp gathers neighbouring parts.
        let word_step = if rows == 1 && words > 1 { schedule.lanes() } else { 1 };
        let len = words * schedule.parts.next_multiple_of(word_step) * rows;
        let slots = cx.parameters.counters(cx.name(("slots", self.bundle.id())), U64, len);
        let part_step: Expr = if cx.stage.rows.is_empty() {
            (rows * words).into()
        } else {
            cx.count(("part_words", self.bundle.id()), rows * words).into()
        };
        let own = call!(SlotOf, slots + held_row(at) * words, block.part, part_step.clone(), word_step);
        cx.b.when([block.rank.equals(0)], || cx.b.run(call!(Publish, own, self.states.at(at), word_step)));
        let first = slots + held_row(at.with(Axis::Row, Var::ZERO)) * words;
        let (in_order, states) = (self.bundle.kind == Kind::OrderedFold, self.first_state(at));
        let (monoid, count, team) = (self.operator.var, schedule.rows, block.team);
        let (row_step, parts) = (schedule.teams() * words, cx.number("parts", schedule.parts));
        call!(
            FoldParts, count, batch, in_order, team, monoid, states, first, row_step, part_step, word_step,
            parts
        )
    }

    /// Scans a tile's `rounds` across the team, starting from what precedes the tile.
    pub fn scan(&self, at: Point<'_>, rounds: Registers, ticket: Option<Var>) {
        at.each(Axis::Row, |at| {
            if at.schedule().split == Split::Cluster && self.bundle.kind == Kind::Scan {
                return at.cx.b.run(call!(
                    ClusterScan,
                    at.block.team,
                    at.block.cluster,
                    self.operator.var,
                    rounds.at(at)
                ));
            }
            let before = match (at.schedule().split, ticket) {
                (Split::LookBack { siblings, .. }, Some(ticket)) if self.bundle.kind == Kind::Scan => {
                    self.look_back(at, siblings, ticket)
                }
                _ => Expr::New(Type::Carried(self.operator.monoid), vec![self.states.at(at)]),
            };
            let total = call!(TeamScan, at.block.team, self.operator.var, rounds.at(at), before);
            at.cx.b.run(self.states.at(at).set(total));
        });
    }

    /// Each row has a slot for each node of the tree of its tiles.
    fn look_back(&self, at: Point<'_>, siblings: usize, ticket: Var) -> Expr {
        let (cx, schedule, id) = (at.cx, at.schedule(), self.bundle.id());
        let radix = siblings * schedule.lanes();
        let levels =
            std::iter::successors(Some(schedule.parts), |&nodes| (nodes > 1).then_some(nodes / radix + 1));
        let words = levels.sum::<usize>() * self.bundle.state().words;
        let slots = cx.parameters.status(cx.name(("slots", id)), words * held_rows(schedule));
        let own = match held_row(at) {
            Expr::Int(0) => slots.into(),
            row => slots + row.cast(U64) * cx.count(("row_words", id), words),
        };
        let [part, parts] = [at.block.part, cx.number("parts", schedule.parts)].map(|count| count.cast(U32));
        Expr::New(Type::LookBack(siblings), vec![own, part, parts, call!(TicketStamp, ticket)])
    }
}
