//! One piece of a stage that has matrix products.
//!
//! A warp finds its tile of the result, and [`sums`] takes it along the inner axis. Each thread then evaluates what
//! follows the products at its own elements. Where that is folded, the warp takes all the columns in turn.

mod patch;
mod sums;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;

use gpu_fuse_core::DType::{Bool, I32, U32};
use gpu_fuse_core::plan::{Action, BufferId, StepId};

use self::patch::{Packs, Patch, Point, Stretch, each, pack_type};
use self::sums::{Contractor, Staging};
use super::address::Context;
use super::await_and_invite;
use super::dispatch::first_thread;
use super::monoid::Operator;
use super::stage::{Handover, in_first_thread};
use crate::bundle::Bundle;
use crate::ir::Collective::{JoinBlocks, JoinWarps, TeamFold};
use crate::ir::Intrinsic::*;
use crate::ir::{Expr, Stmt, Type, Var, call, lesser};
use crate::schedule::{LINE_LANES, ProductSchedule, RUN_LANES, Region, WARP, Wait};

/// What places a thread, and what its warp keeps for the whole piece. What does not exist is [`Var::ZERO`].
pub struct Warp<'a> {
    cx: &'a Context<'a>,
    chosen: &'a ProductSchedule,
    /// Which lines the lane has, and which runs.
    lane: [Var; 2],
    /// Which of the block's rows the warp has, and which of its columns.
    place: [Var; 2],
    /// Its number among the warps that share out an inner axis, and that of its block's part.
    sharer: Var,
    part: Var,
    /// The number of the block's tile, which its parts share.
    tile: Var,
    /// The coordinates of the matrix.
    matrix: Vec<Var>,
    /// Whether there is such a matrix, where a block has several. A warp with none repeats the last, and stores nothing.
    is_live: Option<Var>,
    rows: Stretch,
    /// For each depth, the length of the inner axis, if data sets it.
    lengths: Vec<Option<Var>>,
    stagings: Vec<Staging>,
    exchange: OnceCell<Var>,
    /// The innermost left operand, if it is computed once.
    held: Option<Var>,
    /// What it owes to earlier stages, and whether that has been done.
    handover: &'a Handover,
    has_waited: Cell<bool>,
    /// What comes right after the wait.
    deferred: RefCell<Vec<Stmt>>,
}

/// A bundle of folds, with a state for each of the thread's rows.
type Folding<'a> = (&'a Bundle<'a>, Operator, Var);

pub fn lower(cx: &Context<'_>, chosen: &ProductSchedule, handover: &Handover, number: Var) {
    let (b, (mut warp, columns)) = (cx.b, Warp::place(cx, chosen, handover, number));
    let length = |id: StepId| {
        let patch = warp.results(Var::ZERO);
        let mut at = patch.origin();
        at.evaluate(&[id], &Packs::new());
        cx.bind("length", at.get(id).cast(cx.int))
    };
    warp.lengths = chosen.contractions.iter().map(|own| own.length.map(length)).collect();
    warp.stagings = (0..chosen.contractions.len()).map(|depth| warp.declare_staging(depth)).collect();
    if let Some(depth) = chosen.contractions.iter().position(|own| own.holds_left) {
        warp.wait();
        warp.held = Some(warp.contractor(depth, warp.rows, [Var::ZERO; 2]).held_left());
    }
    if chosen.folds {
        warp.fold_columns()
    } else {
        warp.take_columns(columns, &[])
    }
    in_first_thread(b, &handover.after_sweeps);
    b.run_all(handover.signal.as_slice());
}

impl<'a> Warp<'a> {
    /// The warp of the block that has piece `number`, and its first column.
    fn place(
        cx: &'a Context<'a>,
        chosen: &'a ProductSchedule,
        handover: &'a Handover,
        number: Var,
    ) -> (Self, Var) {
        let (b, tiling, thread) = (cx.b, chosen.tiling, || call!(ThreadIndex).cast(I32));
        let mut before = WARP;
        let [sharer, column_warp, row_warp] = [
            ("sharer", tiling.inner_warps),
            ("column_warp", tiling.column_warps),
            ("row_warp", tiling.row_warps),
        ]
        .map(|(name, count)| {
            before *= count;
            if count > 1 {
                b.bind(name, I32, (call!(ThreadIndex) / (before / count) % count).cast(I32))
            } else {
                Var::ZERO
            }
        });
        let lane =
            [b.bind("g", I32, thread() / RUN_LANES % LINE_LANES), b.bind("t", I32, thread() % RUN_LANES)];

        let extents = cx.stage.extents();
        let [m, n] = chosen.dimensions.clone().map(|own| extents[own].iter().product::<usize>());
        let [height, width] = tiling.block();
        let mut rest = cx.bind("piece", number);
        let mut take = |name: &'static str, count_name: &'static str, count: usize| {
            if count == 1 {
                return (Var::ZERO, rest);
            }
            let (above, own) = cx.divide(rest, (count_name.into(), count), "above");
            rest = above;
            (cx.bind(name, own), rest)
        };
        let (part, tile) = take("part", "inner_blocks", tiling.inner_blocks);
        let mut blocks = [Var::ZERO; 2];
        for side in if chosen.rows_first { [0, 1] } else { [1, 0] } {
            let count = [m.div_ceil(height), if chosen.folds { 1 } else { n.div_ceil(width) }][side];
            blocks[side] =
                take(["row_block", "column_block"][side], ["row_blocks", "column_blocks"][side], count).0;
        }
        let start = cx.bind("first_row", blocks[0] * height + row_warp * (LINE_LANES * tiling.rows));
        let is_live = (tiling.matrices > 1).then(|| {
            let count = cx.number("matrices", extents[..chosen.dimensions[0].start].iter().product());
            let wanted = cx.bind("wanted", rest * tiling.matrices + column_warp);
            rest = cx.bind("matrix", lesser(wanted, count - 1));
            b.bind("live", Bool, wanted.below(count))
        });
        let waits = matches!(cx.chosen.wait, Some(Wait::AfterLoads))
            || cx.parameters.schedule.loads_before_awaiting();
        let warp = Warp {
            cx,
            chosen,
            lane,
            place: [row_warp, column_warp],
            sharer,
            part,
            tile,
            matrix: cx.coordinates(rest, 0..chosen.dimensions[0].start),
            is_live,
            rows: Stretch { start, limit: Some(cx.number("rows", m)) },
            lengths: Vec::new(),
            stagings: Vec::new(),
            exchange: OnceCell::new(),
            held: None,
            handover,
            has_waited: Cell::new(!waits),
            deferred: RefCell::default(),
        };
        (warp, cx.bind("first_column", blocks[1] * width + column_warp * tiling.columns.reach()))
    }

    /// Waits for the previous kernel and for earlier stages, unless that has been done. It comes before any loop.
    fn wait(&self) {
        let (b, parameters, waits) = (self.cx.b, self.cx.parameters, &self.handover.after_loads);
        if self.has_waited.replace(true) {
            return;
        }
        if parameters.schedule.loads_before_awaiting() {
            await_and_invite(parameters);
        }
        if self.cx.chosen.wait.is_some() {
            parameters.prologue.borrow().iter().for_each(|statement| b.push(statement.clone()));
        }
        if !waits.is_empty() {
            b.when([first_thread()], || b.run_all(waits));
            b.push(Stmt::Barrier);
        }
        self.deferred.take().into_iter().for_each(|statement| b.push(statement));
    }

    /// Puts what `build` makes here if the warp has waited, and otherwise right after it does.
    fn after_waiting(&self, build: impl FnOnce()) {
        if self.has_waited.replace(true) {
            return build();
        }
        self.deferred.replace(self.cx.b.nested(build));
        self.has_waited.set(false);
    }

    /// The buffer's pointer. Every access gets it here, so that none can come before a wait that it needs.
    fn buffer(&self, id: BufferId) -> Var {
        let is_safe = self.has_waited.get() || self.chosen.read_before_waiting.contains(&id);
        debug_assert!(is_safe, "buffer {id} is used before the wait");
        self.cx.parameters.buffer(id)
    }

    fn exchange(&self) -> Var {
        let tiling = self.chosen.tiling;
        let ty =
            Type::SumExchange(self.sums_type(0), tiling.inner_warps, tiling.row_warps * tiling.column_warps);
        *self.exchange.get_or_init(|| self.cx.shared("exchange", ty, &[]))
    }

    /// The products of the warp's columns from `start`.
    fn outermost(&self, start: Var) -> Contractor<'_> {
        let (next, end) =
            (self.cx.bind("next_tile", start + self.chosen.tiling.columns.reach()), self.column_count());
        self.contractor(0, Stretch { start, limit: Some(end) }, [next, end])
    }

    fn column_count(&self) -> Var {
        self.cx.number("columns", self.cx.stage.row_len())
    }

    /// The thread's elements of the result, in the warp's columns from `start`.
    fn results(&self, start: Var) -> Patch<'_> {
        let sides = self.chosen.sides(self.cx.stage, Region::Result);
        let stretches = [("row", self.rows.start, 0), ("column", start, 1)].map(|(name, start, side)| {
            Stretch { start: self.cx.bind(name, start + self.lane[side] * sides[side].cut.run), limit: None }
        });
        Patch { warp: self, region: Region::Result, sides, stretches }
    }

    /// The conditions under which the thread has a result at a point.
    fn exists(&self, at: &Point<'_>) -> Vec<Expr> {
        let inside = [self.rows.limit, Some(self.column_count())].into_iter().flatten().enumerate();
        let is_first = (self.sharer != Var::ZERO).then(|| self.sharer.equals(0));
        inside
            .map(|(side, limit)| at.along(side).below(limit))
            .chain(is_first)
            .chain(self.is_live.map(Expr::from))
            .collect()
    }

    /// Multiplies for the warp's columns from `start`, and does all that follows for each element.
    fn take_columns(&self, start: Var, foldings: &[Folding<'_>]) {
        let (cx, b, tiling) = (self.cx, self.cx.b, self.chosen.tiling);
        let (patch, packs) = (self.results(start), self.declare_packs(Region::Result));
        if self.chosen.loads_early {
            self.after_waiting(|| patch.load(&packs, |at| self.exists(at)));
        }
        let products = self.outermost(start);
        let sums = products.sums();
        if tiling.inner_warps > 1 && tiling.inner_blocks == 1 {
            b.run(call!(JoinWarps, self.exchange(), sums));
        }
        let is_last = (tiling.inner_blocks > 1).then(|| {
            let (ty, tiles) = (self.sums_type(0), cx.schedule.blocks() / tiling.inner_blocks);
            let words = tiling.inner_blocks
                * tiling.row_warps
                * tiling.column_warps
                * WARP
                * ty.rows
                * (ty.columns + 2 * usize::from(ty.softmax));
            let slots = cx.parameters.scratch(cx.name("slots"), ty.dtype, tiles * words)
                + self.tile * cx.number("slot_words", words);
            let arrivals = cx.parameters.counters(cx.name("arrivals"), U32, tiles) + self.tile;
            let (parts, cell) = (tiling.inner_blocks, cx.parameters.cells().arrival);
            call!(
                JoinBlocks,
                self.chosen.part_batch,
                self.exchange(),
                sums,
                slots,
                self.part,
                parts,
                cell,
                arrivals
            )
        });
        b.when(is_last, || {
            products.finish(sums);
            if !self.chosen.loads_early {
                patch.load(&packs, |at| self.exists(at));
            }
            patch.each_run(1, |at| {
                b.when(self.exists(&at), || self.finish_run(&patch, at.clone(), &packs, sums, foldings))
            });
        });
    }

    fn finish_run(
        &self,
        patch: &Patch<'_>,
        mut first: Point<'_>,
        packs: &Packs,
        sums: Var,
        foldings: &[Folding<'_>],
    ) {
        let (stage, b) = (self.cx.stage, self.cx.b);
        let roots = self.chosen.roots(stage, Region::Result);
        let pack = |&id: &StepId| {
            let Action::Store { ref access, value, .. } = stage.steps[id].action else { return None };
            let ty = pack_type(stage.steps[value].dtype, &patch.sides, patch.packed(id)?);
            Some((id, (b.construct(("pack", id), ty, &[]), access)))
        };
        let stores: BTreeMap<_, _> = roots.iter().filter_map(pack).collect();
        first.each(1, 1, |mut at| {
            let [[_, row], [_, item]] = at.counters;
            b.when(patch.sides[1].nesting.is_none().then(|| at.along(1).below(self.column_count())), || {
                at.know_products(0, sums);
                at.evaluate(&roots, packs);
                for &id in roots.iter().filter(|&&id| stage.steps[id].action.is_effect()) {
                    match (&stage.steps[id].action, stores.get(&id)) {
                        (&Action::Store { value, .. }, Some(&(pack, _))) => {
                            b.run(call!(Set, pack, item, at.get(value)))
                        }
                        _ => self.effect(&at, id),
                    }
                }
                for &(bundle, operator, states) in foldings {
                    let parts = bundle.operands(stage).into_iter().map(|part| at.get(part)).collect();
                    b.run(operator.append_to(states.at(row), Expr::New(operator.state(), parts)));
                }
            });
        });
        stores.into_values().for_each(|(pack, access)| b.run(call!(Store, pack, first.address(access))));
    }

    /// One store or fault, whose operands have been evaluated.
    fn effect(&self, at: &Point<'_>, id: StepId) {
        let (b, parameters) = (self.cx.b, self.cx.parameters);
        let (statement, mask) = match self.cx.stage.steps[id].action {
            Action::Store { ref access, value, mask } => (
                Stmt::Store {
                    pointer: self.buffer(access.buffer),
                    offset: at.offset(access),
                    value: at.get(value),
                },
                mask,
            ),
            Action::Raise(code) => (Stmt::Do(call!(Raise, parameters.fault(), at.get(code))), Some(code)),
            ref other => unreachable!("{other} cannot follow a product"),
        };
        b.when(mask.map(|mask| at.get(mask)), || b.push(statement));
    }

    /// Takes the warp through all the columns, and then has one lane of each row store its results.
    fn fold_columns(&self) {
        let (cx, b, rows) = (self.cx, self.cx.b, self.chosen.tiling.rows);
        let declare = |bundle| {
            let operator = Operator::define(cx, bundle);
            let states = b.declare(("state", bundle.id()), operator.state(), &[rows]);
            each(b, "r", rows, |row| b.run(states.at(row).set(operator.identity())));
            (bundle, operator, states)
        };
        let foldings: Vec<Folding<'_>> = cx.chosen.bundles.iter().map(declare).collect();
        if self.chosen.contractions[0].is_preloaded {
            self.outermost(Var::ZERO).load(Var::ZERO);
        }
        self.wait();
        let bounds = [0.into(), self.column_count().into(), self.chosen.tiling.columns.reach().into()];
        b.count("tile", cx.int, bounds, true, |start| self.take_columns(start, &foldings));

        let bytes = gpu_fuse_core::ArraySpec::ALIGNMENT;
        let exchange = cx.shared("team", Type::Exchange(bytes), &[]);
        let team = b.construct("team", Type::Team { size: RUN_LANES, spacing: 1, bytes }, &[exchange]);
        let (steps, patch) = (&cx.stage.steps, self.results(Var::ZERO));
        let effects: Vec<_> =
            steps.keys().filter(|&id| !steps[id].per_item && steps[id].action.is_effect()).collect();
        patch.origin().each(0, 1, |mut at| {
            for &(bundle, operator, states) in &foldings {
                let state = states.at(at.counters[0][1]);
                b.run(state.clone().set(call!(TeamFold, team, operator.var, state.clone())));
                for (id, step) in steps.iter_enumerated() {
                    if let Action::Part(whole, part) = step.action
                        && bundle.members.iter().any(|member| member.0 == whole)
                    {
                        at.know(id, state.clone().field((whole, part)));
                    }
                }
            }
            b.when(self.exists(&at).into_iter().chain([self.lane[1].equals(0)]), || {
                at.evaluate(&effects, &Packs::new());
                effects.iter().for_each(|&id| self.effect(&at, id));
            });
        });
    }
}
