//! The loops along an inner axis: parts, segments and passes.

use gpu_fuse_core::DType::{self, I32};
use gpu_fuse_core::Scalar;
use gpu_fuse_core::plan::{Action, StepId};
use gpu_fuse_core::scalar::Constant;

use super::Warp;
use super::patch::{Packs, Patch, Point, Stretch};
use crate::ir::Collective::{Multiply, MultiplyRow, PublishFragment, ShareTotals, Weigh};
use crate::ir::Intrinsic::*;
use crate::ir::{Expr, Fragment, FragmentHome, Stmt, Sums, Type, Var, call, lesser, select};
use crate::lower::packs::aligned;
use crate::schedule::{Contraction, Order, Region, Sharing, cone};

/// Where one depth's operands wait: the packs of their loads, their shared memory, and which of its copies a pass has.
pub struct Staging {
    packs: [Packs; 2],
    fragments: [Option<Var>; 2],
    turn: Option<Var>,
}

/// The products at one depth, for one stretch of their columns.
pub struct Contractor<'a> {
    warp: &'a Warp<'a>,
    depth: usize,
    own: &'a Contraction,
    columns: Stretch,
    /// Where the warp's next columns start, and where those that it takes one tile after another end.
    next: [Var; 2],
}

impl<'a> Warp<'a> {
    pub fn contractor(&'a self, depth: usize, columns: Stretch, next: [Var; 2]) -> Contractor<'a> {
        Contractor { warp: self, depth, own: &self.chosen.contractions[depth], columns, next }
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
        Fragment { dtype, lines, tiles: own.cut.tiles, run: own.cut.run, home: FragmentHome::Registers }
    }

    pub fn declare_staging(&self, depth: usize) -> Staging {
        let (own, tiling) = (&self.chosen.contractions[depth], self.chosen.tiling);
        let fragments = [0, 1].map(|operand| {
            let home =
                if operand == 1 && own.by_warpgroups { FragmentHome::Group } else { FragmentHome::Shared };
            let ty = Type::Fragment(Fragment { home, ..self.fragment_type(depth, operand) });
            let bounds = [own.buffers, [tiling.row_warps, tiling.column_warps][operand]];
            own.shares[operand].map(|_| self.cx.shared((["left", "right"][operand], depth), ty, &bounds))
        });
        let takes_turns = own.buffers > 1 && own.shares != [None; 2];
        let packs = [Region::Left(depth), Region::Right(depth)].map(|region| self.declare_packs(region));
        Staging { packs, fragments, turn: takes_turns.then(|| self.cx.b.mutable(("turn", depth), I32, 0)) }
    }
}

impl Contractor<'_> {
    /// The sums over the warp's share of the axis.
    pub fn sums(&self) -> Var {
        let (warp, order, tiling) = (self.warp, self.own.order, self.warp.chosen.tiling);
        let of_part = |part: Var| self.segments(part * order.segments, order.segments);
        match if self.depth == 0 { tiling.sharing } else { Sharing::None } {
            Sharing::None => self.in_turn(["part", "parts"], order.parts, of_part),
            Sharing::PartsInWarps => of_part(warp.sharer),
            Sharing::SegmentsInWarps => self.segments(warp.part * order.segments + warp.sharer, 1),
            Sharing::PartsInBlocks => of_part(warp.part),
            Sharing::SegmentsInBlocks => self.segments(warp.part.into(), 1),
        }
    }

    /// Makes the `sums` over the whole axis the products' values.
    pub fn finish(&self, sums: Var) -> Var {
        if self.own.is_softmax {
            self.warp.cx.b.run(call!(DivideSums, sums));
        }
        sums
    }

    fn declare_sums(&self) -> Var {
        self.warp.cx.b.declare(("sums", self.depth), Type::Sums(self.warp.sums_type(self.depth)), &[])
    }

    /// The sums of `count` stretches, taken one after another. `names` are for the counter and the count.
    fn in_turn(&self, names: [&'static str; 2], count: usize, of_one: impl FnOnce(Var) -> Var) -> Var {
        if count == 1 {
            return of_one(Var::ZERO);
        }
        let (cx, b) = (self.warp.cx, self.warp.cx.b);
        self.warp.wait();
        let (total, count) = (self.declare_sums(), cx.number((names[1], self.depth), count));
        b.count(names[0], cx.int, [0.into(), count.into(), 1.into()], true, |own| {
            b.run(call!(AppendSums, total, of_one(own)))
        });
        total
    }

    /// The length of the axis.
    fn len(&self) -> Var {
        self.warp.lengths[self.depth]
            .unwrap_or_else(|| self.warp.cx.number(("terms", self.depth), self.own.len))
    }

    /// Declares where the segment `number` starts. The axis's granules are spread as evenly as they can be.
    fn boundary(&self, name: &'static str, number: Expr) -> Var {
        let (cx, Order { granule, segments, parts, .. }) = (self.warp.cx, self.own.order);
        let (count, number) = (segments * parts, cx.bind("number", number));
        if !self.own.masked {
            return cx.bind(name, number * cx.number(("span", self.depth), self.own.len / count));
        }
        let granules = cx.bind("granules", (self.len() + (granule - 1)) / granule);
        let start = (number * (granules / count) + number * (granules % count) / count) * granule;
        cx.bind(name, lesser(start, self.len()))
    }

    /// The sums of `count` segments from number `first`.
    fn segments(&self, first: Expr, count: usize) -> Var {
        let (cx, b, own) = (self.warp.cx, self.warp.cx.b, self.own);
        let (start, horizon) =
            (self.boundary("start", first.clone()), self.boundary("horizon", first.clone() + count));
        if own.is_pipelined {
            // Only a length from the device can leave nothing that may be read. Every warp must wait, even so.
            if own.length.is_some() {
                self.warp.wait();
            }
            b.when(own.length.map(|_| start.below(horizon)), || self.load(start));
        }
        self.in_turn(["segment", "segments"], count, |segment| {
            let [begin, end] = match count {
                1 => [start, horizon],
                _ => [("begin", 0), ("end", 1)]
                    .map(|(name, later)| self.boundary(name, first.clone() + segment + later)),
            };
            let sums = self.declare_sums();
            if own.loops {
                self.warp.wait();
                let bounds = [begin.into(), end.into(), own.cut.reach().into()];
                b.count("pass", cx.int, bounds, true, |start| self.pass(sums, [start, end, horizon]));
            } else {
                self.pass(sums, [begin, end, horizon]);
            }
            if own.is_softmax {
                b.run(call!(ShareTotals, sums));
            }
            sums
        })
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

    /// The condition that it computes one at all, where there are more warps than pieces.
    fn has_piece(&self, operand: usize) -> Vec<Expr> {
        let tiling = self.warp.chosen.tiling;
        let pieces = self.own.shares[operand].map(|share| share.iter().product::<usize>());
        let few = pieces.filter(|&pieces| pieces < [tiling.column_warps, tiling.row_warps][operand]);
        Vec::from_iter(few.map(|pieces| self.warp.place[1 - operand].below(pieces)))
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

    /// The products within the left operand, for the pass from `start`.
    fn nested(&self, start: Var, next: [Var; 2]) -> Option<Contractor<'_>> {
        let is_last = self.depth + 1 == self.warp.chosen.contractions.len();
        (!is_last).then(|| self.warp.contractor(self.depth + 1, self.inner(start), next))
    }

    /// Starts the loads of the pass from `start`, and those of products within it that are preloaded.
    pub fn load(&self, start: Var) {
        if let Some(nested) = self.nested(start, [Var::ZERO; 2]).filter(|nested| nested.own.is_preloaded) {
            nested.load(Var::ZERO);
        }
        self.load_own(start);
    }

    /// The right operand's loads come first, since they need not wait for earlier stages.
    fn load_own(&self, start: Var) {
        let packs = &self.warp.stagings[self.depth].packs;
        self.patch(1, start).load(&packs[1], |_| self.has_piece(1));
        self.warp.wait();
        if !self.own.holds_left {
            self.patch(0, start).load(&packs[0], |_| self.has_piece(0));
        }
    }

    /// Starts the loads of the `next` pass, or of the next columns, if they start early and lie before the horizon.
    fn load_next(&self, [next, horizon]: [Var; 2]) {
        let (b, [start, end]) = (self.warp.cx.b, self.next);
        if self.own.is_pipelined {
            b.when([next.below(horizon)], || self.load_own(next));
        } else if self.own.is_preloaded {
            let later = Contractor { columns: Stretch { start, ..self.columns }, ..*self };
            b.when([start.below(end)], || later.load_own(Var::ZERO));
        }
    }

    /// The whole left operand, for an axis that takes one pass.
    pub fn held_left(&self) -> Var {
        let (patch, packs) = (self.patch(0, Var::ZERO), &self.warp.stagings[self.depth].packs[0]);
        patch.load(packs, |_| Vec::new());
        let fragment = self.declare_fragment(0);
        self.fill(&patch, packs, fragment.into(), self.len(), None);
        fragment
    }

    fn declare_fragment(&self, operand: usize) -> Var {
        let ty = Type::Fragment(self.warp.fragment_type(self.depth, operand));
        self.warp.cx.b.declare((["left", "right"][operand], self.depth), ty, &[])
    }

    /// Adds the pass from `start`, in a segment that has this `end`. The warp's segments end at `horizon`.
    fn pass(&self, sums: Var, [start, end, horizon]: [Var; 3]) {
        let (warp, b, own, staging) = (self.warp, self.warp.cx.b, self.own, &self.warp.stagings[self.depth]);
        if !own.is_pipelined && !own.is_preloaded {
            self.load_own(start);
        }
        // After a segment's last pass comes the next segment's first.
        let next = [warp.cx.bind("next", lesser(start + own.cut.reach(), end)), horizon];
        let nested = self.nested(start, next).map(|nested| nested.finish(nested.sums()));
        let (packs, is_last) = (&staging.packs, nested.is_none());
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
                let nested = nested.filter(|_| operand == 0);
                b.when(self.has_piece(operand), || {
                    self.fill(&patch, &packs[operand], fragment.clone(), end, nested)
                });
            }
            fragment
        });
        if own.loads_before_product {
            self.load_next(next);
        }
        if own.by_warpgroups {
            b.run(call!(PublishFragment, right.clone()));
        }
        if is_staged {
            b.push(Stmt::Barrier);
        }
        let multiply = if own.by_row { MultiplyRow } else { Multiply };
        b.run(call!(multiply, warp.chosen.columns(self.depth).run / 2, sums, left, right));
        if !own.loads_before_product {
            self.load_next(next);
        }
    }

    /// Computes the thread's elements of an operand into `fragment`. Those from `end` on add nothing.
    fn fill(&self, patch: &Patch<'_>, packs: &Packs, fragment: Expr, end: Var, nested: Option<Var>) {
        let (stage, b, [lines, inner]) = (self.warp.cx.stage, self.warp.cx.b, &patch.sides);
        let operand = usize::from(patch.region == Region::Right(self.depth));
        let ([along, tiles, run], pieces) = (self.piece(operand), self.own.shares[operand].unwrap_or([1; 3]));
        let is_score = operand == 0 && self.own.is_softmax;
        // A left operand goes to shared memory in one piece, which pairs its rows.
        let piece = (operand == 0 && self.own.shares[0].is_some()).then(|| {
            let (lines, tiles) = (lines.cut.run, inner.cut.tiles);
            b.declare(
                "piece",
                Type::Fragment(Fragment { lines, tiles, ..self.warp.fragment_type(self.depth, 0) }),
                &[],
            )
        });
        let exists = |at: &Point<'_>| self.own.masked.then(|| at.along(1).below(end));
        let masks_runs = inner.nesting.is_some() && !is_score;
        for (number, root) in self.warp.chosen.roots(stage, patch.region).into_iter().enumerate() {
            let ((source, mask), dtype) = (self.unrounded(root), stage.steps[root].dtype);
            let own = stage.steps[source].dtype;
            let nothing =
                Expr::Constant(Scalar::Float(if is_score { f64::NEG_INFINITY } else { 0.0 }).cast(own));
            let nothing = if own == own.wide() { nothing } else { Var::ZERO.cast(own) };
            let ty = aligned(own, inner.cut.run);
            patch.each_run(1, |mut at| {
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
                at.evaluate(mask.as_slice(), packs);
                let tests =
                    exists(&at).filter(|_| masks_runs).into_iter().chain(mask.map(|mask| at.get(mask)));
                if let Some(exists) = tests.reduce(Expr::and) {
                    values = select(exists, values, Expr::zero(aligned(dtype, inner.cut.run)));
                }
                let [[tile, line], [step, _]] = at.counters;
                if let Some(piece) = piece {
                    return b.run(call!(PutRun, piece, line, step, values));
                }
                let tile = tiles.clone() * lines.cut.tiles + tile + number * lines.cut.tiles * pieces[1];
                let line = (tile * pieces[2] + run.clone()) * lines.cut.run + line;
                b.run(call!(PutRun, fragment.clone(), line, along.clone() * inner.cut.tiles + step, values));
            });
        }
        if let Some(piece) = piece {
            b.run(call!(PutLines, fragment, run * lines.cut.run, along * inner.cut.tiles, piece));
        }
    }

    /// The step to compute in place of the operand `root`, and any test without which a whole run of it is zero.
    /// A run of `f32`s is rounded in pairs, and a value that was only widened needs no rounding.
    fn unrounded(&self, root: StepId) -> (StepId, Option<StepId>) {
        let (stage, steps) = (self.warp.cx.stage, &self.warp.cx.stage.steps);
        let source =
            |id: StepId| if let Action::Cast(source) = steps[id].action { Some(source) } else { None };
        let narrow = |id: StepId| source(id).filter(|&own| steps[own].dtype == steps[root].dtype);
        let Some(wide) =
            source(root).filter(|&wide| steps[root].dtype.size() == 2 && steps[wide].dtype == DType::F32)
        else {
            return (root, None);
        };
        if let Action::Select([mask, x, other]) = steps[wide].action
            && let (Some(narrow), Action::Constant(Constant { bits: 0, .. })) =
                (narrow(x), &steps[other].action)
            && stage.varying_dimensions()[mask].iter().all(|own| !self.own.dimensions.contains(own))
            && cone(stage, &[mask], |_| false)
                .iter()
                .all(|&own| !matches!(steps[own].action, Action::Product { .. }))
        {
            return (narrow, Some(mask));
        }
        (narrow(wide).unwrap_or(wide), None)
    }
}
