//! One piece of a stage, from start to end.
//!
//! A block forms its teams and finds its part of the rows. For each turn, a thread finds its rows and sweeps along
//! them. A sweep takes the per-row steps that it needs, then the tiles, and then finishes its folds across the team.
//! Last come the rows' own stores.

use std::collections::BTreeMap;

use gpu_fuse_core::DType::U32;
use gpu_fuse_core::plan::{Action, StepId};

use super::address::Context;
use super::dispatch::first_thread;
use super::folds::Accumulators;
use super::frame::{self, Block};
use super::monoid::Operator;
use super::parameters::Parameters;
use super::point::{Axis, Point};
use super::shared::Shared;
use super::tile::{Outer, Tile};
use super::values::{Place, Values, window_start};
use crate::bundle::Bundle;
use crate::ir::{Builder, Collective, Expr, Intrinsic, Loop, Stmt, Type, Var, call, lesser, select};
use crate::phases::is_preloaded;
use crate::schedule::{Histogram, StageSchedule};
use crate::{Stores, Walk};

/// What a stage's block does for the sake of other stages.
#[derive(Default)]
pub struct Handover {
    /// The block's ticket, whose stamp marks this launch's tile status.
    pub ticket: Option<Var>,
    /// Calls for one thread to make: once the tile's loads have started, and once the block has been through its items.
    pub after_loads: Vec<Expr>,
    pub after_sweeps: Vec<Expr>,
    /// Tells later stages that the block is done.
    pub signal: Option<Expr>,
}

struct Piece<'a> {
    handover: &'a Handover,
    shared: Shared<'a>,
    histograms: Vec<(&'a Histogram, Var)>,
    bundles: Vec<(&'a Bundle<'a>, Operator)>,
    loops: BTreeMap<StepId, Operator>,
    /// Where blocks share a row's folds, how many of them started before this one.
    arrival: Option<Expr>,
}

/// Runs the stage's piece number `number`. If pieces start `in_order`, a row's last part is the last to start.
pub fn lower(
    parameters: &Parameters<'_>,
    chosen: &StageSchedule<'_>,
    handover: &Handover,
    number: Var,
    in_order: bool,
) {
    let (cx, b, schedule) = (&Context::new(parameters, chosen), parameters.b, &chosen.tile.schedule);
    let share = [schedule.rows, schedule.unroll, schedule.vector];
    b.push(Stmt::Heading { stage: schedule.stage, team_size: schedule.team_size, share });
    if let Some(product) = &chosen.product {
        return super::product::lower(cx, product, handover, number);
    }
    let histogram = |&Histogram { buffer, bins, keeps_maximum, wide, hashed, copies, .. }| {
        let ty = match keeps_maximum {
            true => Type::Maxima(parameters.plan.buffers[buffer].dtype, bins, hashed),
            false => Type::Histogram { bins, wide, hashed, copies },
        };
        cx.shared(("histogram", buffer), ty, &[])
    };
    let histograms: Vec<_> = chosen.histograms.iter().map(|own| (own, histogram(own))).collect();
    let (shared, mut block) = (Shared::declare(cx), Block::form_teams(cx));
    let bundles = chosen.bundles.iter().map(|bundle| (bundle, Operator::define(cx, bundle))).collect();
    let loops = chosen.loops.iter().map(|own| (own.bundle.id(), Operator::define(cx, &own.bundle))).collect();
    histograms.iter().for_each(|own| b.run(call!(Collective::ClearBins, own.1)));
    let from_last = || b.bind("backwards", U32, cx.count("last_block", chosen.blocks() - 1) - number);
    block.find_part(cx, if chosen.backwards { from_last() } else { number });
    let arrival =
        chosen.has_finisher().then(|| if in_order { block.part.into() } else { arrive(cx, &block) });
    let mut values = Values::new(
        cx.stage.steps.len(),
        histograms.iter().map(|&(own, var)| (own.buffer, (var, own.window))).collect(),
    );
    let piece = Piece { handover, shared, histograms, bundles, loops, arrival };
    let at = Point::new(cx, &block);
    if schedule.is_one_tile() && schedule.stores != Stores::Rotated {
        frame::in_tile(at, block.begin, |at| piece.turns(at, &mut values));
    } else {
        piece.turns(at, &mut values);
    }
    if chosen.signals() == chosen.blocks() {
        b.run_all(handover.signal.as_slice());
    }
}

/// Counts the block in among those of its rows, and gives the collective that tells all its threads the count.
fn arrive(cx: &Context<'_>, block: &Block) -> Expr {
    let schedule = cx.schedule;
    let counter = cx.parameters.counters(cx.name("arrivals"), U32, schedule.row_blocks) + block.row_block;
    let drawn = call!(Intrinsic::Arrive, counter, cx.number("parts", schedule.parts));
    let arrival = cx.b.bind("arrival", U32, select(first_thread(), drawn, 0));
    call!(Collective::Broadcast, cx.parameters.cells().arrival, arrival)
}

impl Piece<'_> {
    /// Takes the block through its rows, in several turns if it has many or folds down groups of them.
    fn turns(&self, at: Point<'_>, values: &mut Values) {
        let (cx, schedule, mut groups) = (at.cx, at.schedule(), Accumulators::default());
        if !cx.chosen.has_groups() && schedule.turns == 1 {
            return frame::in_rows(at, Var::ZERO, |at| self.rows(at, &groups, values));
        }
        let (mut unit, rows) = (at.block.row_block, || cx.number("rows", cx.stage.row_count()));
        let rows_a_turn = if cx.chosen.has_groups() { 1 } else { schedule.block_rows() };
        if cx.chosen.has_groups() {
            unit = cx.bind("group", unit * schedule.teams() + at.block.team_index.clone());
            groups = Accumulators::declare(at, &self.bundles, true, values);
        }
        // Every team of a block must take as many turns, for the barriers' sake.
        let keeps_step = cx.chosen.has_groups() && schedule.teams() > 1;
        let (first, end) = match (schedule.interleaves, keeps_step) {
            (true, false) => (unit.into(), rows().into()),
            (true, true) => {
                // A team without a group starts past the last row.
                let groups = frame::group_count(at);
                let first = cx.bind("base_first", select(unit.below(groups), unit, rows()));
                (first.into(), first + groups * cx.number("turns", schedule.turns))
            }
            (false, _) => {
                let reach = cx.number("reach", schedule.turns * rows_a_turn);
                (
                    unit * reach,
                    if keeps_step { (unit + 1) * reach } else { lesser((unit + 1) * reach, rows()) },
                )
            }
        };
        let end = cx.bind("base_end", end);
        cx.b.count("base", cx.int, [first, end.into(), frame::turn_step(at, 1)], true, |base| {
            groups.extend_chains(at, 1);
            frame::in_rows(Point { base: Some(base), ..at }, end, |at| self.rows(at, &groups, values));
        });
        self.end_sweeps(at);
        groups.store_groups(at, unit);
    }

    /// All the work on the thread's current rows.
    fn rows(&self, mut at: Point<'_>, groups: &Accumulators<'_>, values: &mut Values) {
        let (cx, b, schedule, mut rotated_rank) = (at.cx, at.cx.b, at.schedule(), Var::ZERO);
        if schedule.stores == Stores::Rotated {
            (rotated_rank, at.first) = frame::rotate(at);
        }
        let (rows, handover) = (Accumulators::declare(at, &self.bundles, false, values), self.handover);
        let (shared, loops, ticket) = (&self.shared, &self.loops, handover.ticket);
        let outer = Outer { shared, rows: &rows.list, groups: &groups.list, loops, ticket };
        let (mut held, mut gathers) = (None, Vec::new());
        if !handover.after_loads.is_empty() {
            held = Some(Tile::load(at, outer, values));
            in_first_thread(b, &handover.after_loads);
            b.push(Stmt::Barrier);
        }
        row_values(at, values, |action, _| is_preloaded(action));
        for sweep in 0..cx.stage.sweeps() {
            // A held tile's loads start before anything can wait for the row's own.
            if schedule.is_one_tile() && held.is_none() && cx.chosen.guard.is_none() {
                held = Some(Tile::load(at, outer, values));
            }
            row_values(at, values, |action, needed_in| !is_preloaded(action) && needed_in == Some(sweep));
            match &mut held {
                Some(tile) => tile.sweep(at, sweep, values),
                None if schedule.is_one_tile() => stream_tile(at, outer, values),
                None => walk_tiles(at, outer, &rows, values),
            }
            if sweep + 1 == cx.stage.sweeps() && at.base.is_none() {
                self.end_sweeps(at);
            }
            gathers = rows.finish(at, sweep, rotated_rank);
        }
        // A stage that only computes each row's own values must check out too.
        if cx.stage.sweeps() == 0 && at.base.is_none() {
            self.end_sweeps(at);
        }
        let is_finisher =
            self.arrival.clone().map(|arrival| arrival.equals(cx.number("parts", schedule.parts) - 1));
        b.when(is_finisher, || {
            b.run_all(&gathers);
            row_effects(at, values);
            if cx.chosen.signals() != cx.chosen.blocks() {
                b.run_all(handover.signal.as_slice());
            }
        });
    }

    fn end_sweeps(&self, at: Point<'_>) {
        in_first_thread(at.cx.b, &self.handover.after_sweeps);
        for &(histogram, var) in &self.histograms {
            at.cx.b.run(call!(
                Collective::FlushBins,
                var,
                at.cx.parameters.buffer(histogram.buffer)
                    + window_start(at, histogram.buffer, histogram.window)
            ));
        }
    }
}

pub fn in_first_thread(b: &Builder, calls: &[Expr]) {
    calls.iter().for_each(|call| b.when([first_thread()], || b.run(call.clone())));
}

/// Loads a tile and works through its only sweep, unless the stage's guard shows that this would do nothing.
fn stream_tile(at: Point<'_>, outer: Outer<'_>, values: &mut Values) {
    let has_work = at.cx.chosen.guard.as_ref().map(|guard| super::gathers::has_work(at, guard, values));
    at.cx.b.when(has_work, || Tile::load(at, outer, values).sweep(at, 0, values));
}

/// The only sweep of a part that is not held: each tile is loaded and worked through in turn.
fn walk_tiles(at: Point<'_>, outer: Outer<'_>, rows: &Accumulators<'_>, values: &mut Values) {
    let (cx, b, schedule, &Block { part, begin, end, .. }) = (at.cx, at.cx.b, at.schedule(), at.block);
    let mut work = |tile, start| {
        let at = Point { tile, ..at };
        rows.extend_chains(at, at.schedule().unroll);
        frame::in_tile(at, start, |at| stream_tile(at, outer, values));
    };
    match &cx.chosen.tail {
        None => {
            let step = match schedule.walk {
                Walk::Interleaved => cx.number("tile_step", schedule.parts * schedule.tile()).into(),
                _ => schedule.tile().into(),
            };
            b.count("tile", cx.int, [begin.into(), end.into(), step], true, |start| work(at.tile, start));
        }
        Some(tail) if schedule.loops() => {
            let start = b.mutable("tile", cx.int, begin);
            let head = |test, step: usize| Loop {
                start: None,
                condition: Some(test),
                step: Some(start.increase(step)),
                rolled: true,
            };
            b.repeat(head((start + schedule.tile()).at_most(end), schedule.tile()), || work(at.tile, start));
            b.repeat(head(start.below(end), schedule.round()), || work(tail, start));
        }
        Some(tail) => {
            let condition = part.below(frame::whole_parts(cx));
            let [then, otherwise] = [at.tile, tail].map(|tile| b.nested(|| work(tile, begin)));
            b.push(Stmt::If { condition, then, otherwise });
        }
    }
    rows.join_chains(at);
}

/// Evaluates the per-row values that are `wanted`, by their action and the first sweep that needs them, if any does.
fn row_values(at: Point<'_>, values: &mut Values, wanted: impl Fn(&Action, Option<usize>) -> bool) {
    let (steps, phases, kept) = (&at.cx.stage.steps, &at.cx.chosen.phases, at.schedule().rows > 1);
    let is_wanted = |&id: &StepId| {
        let (action, sweep) = (&steps[id].action, phases.sweeps.get(phases.home[id]).copied());
        let has_variable = !action.is_effect() && !matches!(action, Action::Constant(_) | Action::Uniform(_));
        !steps[id].per_item && has_variable && wanted(action, sweep)
    };
    let ids: Vec<_> = steps.keys().filter(is_wanted).collect();
    for &id in ids.iter().filter(|_| kept) {
        values.put(id, Place::Registers(at.registers(("v", id), steps[id].dtype, &[Axis::Row])));
    }
    if !ids.is_empty() {
        at.each(Axis::Row, |at| {
            ids.into_iter().for_each(|id| values.set(at, id, values.compute(at, id), kept))
        });
    }
}

/// One thread of each row stores its results.
fn row_effects(at: Point<'_>, values: &mut Values) {
    let (steps, schedule) = (&at.cx.stage.steps, at.schedule());
    let effects: Vec<_> =
        steps.keys().filter(|&id| !steps[id].per_item && steps[id].action.is_effect()).collect();
    let first_rank = (schedule.team_size > 1).then(|| at.block.rank.equals(0));
    let first_part = (schedule.parts > 1 && !at.cx.chosen.has_finisher()).then(|| at.block.part.equals(0));
    if !effects.is_empty() {
        at.cx.b.when(first_rank.into_iter().chain(first_part), || {
            row_values(at, values, |action, needed_in| !is_preloaded(action) && needed_in.is_none());
            at.each(Axis::Row, |at| {
                effects.into_iter().for_each(|id| values.effect(at, id, [at.row_guard(), None]))
            });
        });
    }
}
