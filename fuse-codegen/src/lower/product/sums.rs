//! The loops along an inner axis: parts, segments and passes.

use gpu_fuse_core::DType::{self, I32};
use gpu_fuse_core::Scalar;
use gpu_fuse_core::plan::{Action, StepId};

use super::Warp;
use super::patch::{Packs, Patch, Point, Stretch};
use crate::ir::Collective::{JoinSegments, Multiply, ShareTotals, Weigh};
use crate::ir::Intrinsic::*;
use crate::ir::{Expr, Fragment, Stmt, Sums, Type, Var, call, lesser, select};
use crate::lower::packs::aligned;
use crate::schedule::{Contraction, Region};

/// The shared memory of one depth's operands, and which of its copies the current pass has.
#[derive(Default)]
pub struct Staging {
    fragments: [Option<Var>; 2],
    turn: Option<Var>,
}

/// The products at one depth, for one stretch of their columns.
pub struct Contractor<'a> {
    warp: &'a Warp<'a>,
    depth: usize,
    own: &'a Contraction,
    columns: Stretch,
}

impl<'a> Warp<'a> {
    pub fn contractor(&'a self, depth: usize, columns: Stretch) -> Contractor<'a> {
        Contractor { warp: self, depth, own: &self.chosen.contractions[depth], columns }
    }

    pub fn sums_type(&self, depth: usize) -> Sums {
        let own = &self.chosen.contractions[depth];
        Sums {
            dtype: self.cx.stage.steps[own.products[0]].dtype,
            rows: self.chosen.tiling.rows,
            columns: own.products.len() * self.chosen.columns(depth).items(),
            softmax: own.is_softmax,
        }
    }

    /// The left operand at `depth` if `operand` is 0, and otherwise the right ones, one after another.
    fn fragment_type(&self, depth: usize, operand: usize) -> Fragment {
        let (own, sums) = (&self.chosen.contractions[depth], self.sums_type(depth));
        let (dtype, lines) =
            (self.cx.stage.steps[own.rights[0]].dtype, [sums.rows, sums.columns / 2][operand]);
        Fragment { dtype, lines, tiles: own.cut.tiles, run: own.cut.run, shared: false }
    }

    pub fn declare_staging(&self, depth: usize) -> Staging {
        let (own, tiling) = (&self.chosen.contractions[depth], self.chosen.tiling);
        let fragments = [0, 1].map(|operand| {
            let ty = Type::Fragment(Fragment { shared: true, ..self.fragment_type(depth, operand) });
            let bounds = [own.buffers, [tiling.row_warps, tiling.column_warps][operand]];
            own.shares[operand].map(|_| self.cx.shared((["left", "right"][operand], depth), ty, &bounds))
        });
        let takes_turns = own.buffers > 1 && own.shares != [None; 2];
        Staging { fragments, turn: takes_turns.then(|| self.cx.b.mutable(("turn", depth), I32, 0)) }
    }
}

impl Contractor<'_> {
    /// The sums over the whole axis, or over the block's part of it. Where warps have different segments, the first gets them.
    pub fn sums(&self) -> Var {
        let (warp, order, tiling) = (self.warp, self.own.order, self.warp.chosen.tiling);
        let by_blocks = self.depth == 0 && tiling.part_blocks > 1;
        let of_part = |part: Var| {
            let of_segment = |segment: Var| self.segment(part * order.segments + segment);
            if self.depth > 0 || tiling.segment_warps == 1 {
                return self.in_turn("segment", order.segments, of_segment);
            }
            let sums = of_segment(warp.segment);
            warp.cx.b.run(call!(JoinSegments, warp.exchange(), sums));
            if !by_blocks && order.parts > 1 {
                warp.cx.b.push(Stmt::Barrier);
            }
            sums
        };
        if by_blocks { of_part(warp.part) } else { self.in_turn("part", order.parts, of_part) }
    }

    fn declare_sums(&self) -> Var {
        self.warp.cx.b.declare(("sums", self.depth), Type::Sums(self.warp.sums_type(self.depth)), &[])
    }

    /// The sums of `count` stretches, taken one after another.
    fn in_turn(&self, name: &'static str, count: usize, of_one: impl FnOnce(Var) -> Var) -> Var {
        if count == 1 {
            return of_one(Var::ZERO);
        }
        let (cx, b) = (self.warp.cx, self.warp.cx.b);
        self.warp.wait();
        let (total, count) = (
            self.declare_sums(),
            cx.number((if name == "part" { "parts" } else { "segments" }, self.depth), count),
        );
        b.count(name, cx.int, [0.into(), count.into(), 1.into()], true, |own| {
            b.run(call!(AppendSums, total, of_one(own)))
        });
        total
    }

    /// The length of the axis.
    fn len(&self) -> Var {
        let len = || self.warp.cx.stage.extents()[self.own.dimensions.clone()].iter().product();
        self.warp.lengths[self.depth].unwrap_or_else(|| self.warp.cx.number(("terms", self.depth), len()))
    }

    fn segment(&self, number: Expr) -> Var {
        let (cx, b, own, order) = (self.warp.cx, self.warp.cx.b, self.own, self.own.order);
        let span = match self.warp.lengths[self.depth] {
            Some(len) => {
                let round = cx.number(("round", self.depth), order.granule * order.segments * order.parts);
                cx.bind("span", (len + round - 1) / round * order.granule)
            }
            None => cx.number(
                ("span", self.depth),
                order.span(cx.stage.extents()[own.dimensions.clone()].iter().product()),
            ),
        };
        let begin = cx.bind("begin", number * span);
        let end = cx.bind("end", if own.masked { lesser(begin + span, self.len()) } else { begin + span });
        let (sums, mut packs) = (self.declare_sums(), [Packs::new(), Packs::new()]);
        if own.pipelined || !own.loops {
            self.load(begin, &mut packs);
        }
        if own.loops {
            self.warp.wait();
            b.count("pass", cx.int, [begin.into(), end.into(), own.cut.reach().into()], true, |start| {
                if !own.pipelined {
                    self.load(start, &mut packs);
                }
                self.pass(sums, [start, end], &mut packs);
            });
        } else {
            self.pass(sums, [begin, end], &mut packs);
        }
        if own.is_softmax {
            b.run(call!(ShareTotals, sums));
        }
        sums
    }

    fn inner(&self, start: Var) -> Stretch {
        Stretch { start, limit: self.own.masked.then(|| self.len()) }
    }

    /// Which of the pieces of its operand the warp computes, as in [`Share`](crate::schedule::Share).
    fn piece(&self, operand: usize) -> [Expr; 3] {
        let (sharer, mut before) = (self.warp.place[1 - operand], 1);
        self.own.shares[operand].unwrap_or([1; 3]).map(|count| {
            before *= count;
            if count > 1 { sharer / (before / count) % count } else { 0.into() }
        })
    }

    fn patch(&self, operand: usize, start: Var) -> Patch<'_> {
        let (warp, cx) = (self.warp, self.warp.cx);
        let region = [Region::Left(self.depth), Region::Right(self.depth)][operand];
        let (sides, [along, tiles, run]) = (warp.chosen.sides(cx.stage, region), self.piece(operand));
        let [lines, inner] = &sides;
        let (outer, pieces) =
            ([warp.rows, self.columns][operand], self.own.shares[operand].map_or(1, |share| share[2]));
        let line = outer.start
            + tiles * (lines.cut.tiles * lines.step)
            + (warp.lane[0] * pieces + run) * lines.cut.run;
        let item = start + along * inner.cut.reach() + warp.lane[1] * inner.cut.run;
        let stretches =
            [Stretch { start: cx.bind("lines", line), ..outer }, self.inner(cx.bind("items", item))];
        Patch { warp, region, sides, stretches }
    }

    /// Starts the loads of the pass from `start`. The right operand's need not wait for earlier stages.
    fn load(&self, start: Var, packs: &mut [Packs; 2]) {
        self.patch(1, start).load(&mut packs[1], |_| Vec::new());
        self.warp.wait();
        if !self.own.holds_left {
            self.patch(0, start).load(&mut packs[0], |_| Vec::new());
        }
    }

    /// The whole left operand, for an axis that takes one pass.
    pub fn held_left(&self) -> Var {
        let (patch, mut packs) = (self.patch(0, Var::ZERO), Packs::new());
        patch.load(&mut packs, |_| Vec::new());
        let fragment = self.declare_fragment(0);
        self.fill(&patch, &packs, fragment.into(), self.len(), None);
        fragment
    }

    fn declare_fragment(&self, operand: usize) -> Var {
        let ty = Type::Fragment(self.warp.fragment_type(self.depth, operand));
        self.warp.cx.b.declare((["left", "right"][operand], self.depth), ty, &[])
    }

    fn pass(&self, sums: Var, [start, end]: [Var; 2], packs: &mut [Packs; 2]) {
        let (warp, b, own, staging) = (self.warp, self.warp.cx.b, self.own, &self.warp.stagings[self.depth]);
        let is_last = self.depth + 1 == warp.chosen.contractions.len();
        let nested = (!is_last).then(|| warp.contractor(self.depth + 1, self.inner(start)).sums());
        let is_staged = own.shares != [None; 2];
        match staging.turn {
            Some(turn) => b.run(turn.set(Expr::from(1) - turn)),
            // Other warps may still be reading the last pass's.
            None if is_staged => b.push(Stmt::Barrier),
            None => {}
        }
        let [left, right] = [0, 1].map(|operand| {
            if let Some(held) = warp.held.filter(|_| operand == 0 && is_last) {
                return held.into();
            }
            let fragment = match staging.fragments[operand] {
                Some(shared) => shared.at(staging.turn.unwrap_or(Var::ZERO)).at(warp.place[operand]),
                None => self.declare_fragment(operand).into(),
            };
            let patch = self.patch(operand, start);
            if operand == 0 && own.is_softmax {
                let ty =
                    Fragment { dtype: warp.sums_type(self.depth).dtype, ..warp.fragment_type(self.depth, 0) };
                let scores = b.declare("scores", Type::Fragment(ty), &[]);
                self.fill(&patch, &packs[0], scores.into(), end, nested);
                b.run(call!(Weigh, sums, scores, fragment.clone()));
            } else {
                self.fill(&patch, &packs[operand], fragment.clone(), end, nested.filter(|_| operand == 0));
            }
            fragment
        });
        if own.pipelined {
            let next = warp.cx.bind("next", start + own.cut.reach());
            b.when([next.below(end)], || self.load(next, packs));
        }
        if is_staged {
            b.push(Stmt::Barrier);
        }
        b.run(call!(Multiply, warp.chosen.columns(self.depth).run / 2, sums, left, right));
    }

    /// Computes the thread's elements of an operand into `fragment`. Those from `end` on add nothing.
    fn fill(&self, patch: &Patch<'_>, packs: &Packs, fragment: Expr, end: Var, nested: Option<Var>) {
        let (stage, b, [lines, inner]) = (self.warp.cx.stage, self.warp.cx.b, &patch.sides);
        let operand = usize::from(patch.region == Region::Right(self.depth));
        let ([along, tiles, run], pieces) = (self.piece(operand), self.own.shares[operand].unwrap_or([1; 3]));
        let is_score = operand == 0 && self.own.is_softmax;
        let exists = |at: &Point<'_>| self.own.masked.then(|| at.along(1).below(end));
        let masks_runs = inner.nesting.is_some() && !is_score;
        for (number, root) in self.warp.chosen.roots(stage, patch.region).into_iter().enumerate() {
            let (source, dtype) = (self.unrounded(root), stage.steps[root].dtype);
            let own = stage.steps[source].dtype;
            let nothing =
                Expr::Constant(Scalar::Float(if is_score { f64::NEG_INFINITY } else { 0.0 }).cast(own));
            let nothing = if own == own.wide() { nothing } else { Var::ZERO.cast(own) };
            let ty = aligned(own, inner.cut.run);
            patch.each_run(1, |at| {
                let loaded = packs
                    .get(&source)
                    .filter(|&&var| b.type_of(var) == ty && (masks_runs || !self.own.masked));
                let mut values =
                    match loaded.filter(|_| patch.packed(source).is_some_and(|packed| packed.side == 1)) {
                        Some(&var) => at.run_of(var, 1),
                        None => {
                            let values = b.construct("run", ty, &[]);
                            at.each(1, 1, |mut at| {
                                nested.into_iter().for_each(|sums| at.know_products(self.depth + 1, sums));
                                at.evaluate(&[source], packs);
                                let value = match exists(&at).filter(|_| !masks_runs) {
                                    Some(exists) => select(exists, at.get(source), nothing),
                                    None => at.get(source),
                                };
                                b.run(call!(Set, values, at.counters[1][1], value));
                            });
                            values.into()
                        }
                    };
                if own != dtype {
                    values = call!(NarrowRun, dtype, values);
                }
                if let Some(exists) = exists(&at).filter(|_| masks_runs) {
                    values = select(exists, values, Expr::zero(aligned(dtype, inner.cut.run)));
                }
                let [[tile, line], [step, _]] = at.counters;
                let tile = tiles.clone() * lines.cut.tiles + tile + number * lines.cut.tiles * pieces[1];
                let line = (tile * pieces[2] + run.clone()) * lines.cut.run + line;
                b.run(call!(PutRun, fragment.clone(), line, along.clone() * inner.cut.tiles + step, values));
            });
        }
    }

    /// The step to compute in place of the operand `root`. A run of `f32`s is rounded in pairs, and a value that was
    /// only widened needs no rounding.
    fn unrounded(&self, root: StepId) -> StepId {
        let steps = &self.warp.cx.stage.steps;
        match steps[root].action {
            Action::Cast(wide) if steps[root].dtype.size() == 2 && steps[wide].dtype == DType::F32 => {
                match steps[wide].action {
                    Action::Cast(narrow) if steps[narrow].dtype == steps[root].dtype => narrow,
                    _ => wide,
                }
            }
            _ => root,
        }
    }
}
