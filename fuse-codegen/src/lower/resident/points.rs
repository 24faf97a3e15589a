//! A thread's points of one stage of a resident loop, and the values of the stage's steps there.
//!
//! Each point has code of its own. So a test of a position is left out for the points at which no thread can fail it.

use std::collections::{BTreeSet, HashMap};

use gpu_fuse_core::plan::{Access, Action, Position, Stage, StepId};
use gpu_fuse_core::{DType, Op};
use num_integer::gcd;

use super::Scope;
use crate::ir::Intrinsic::{Clamp, LesserAs, ThreadIndex};
use crate::ir::{Expr, Stmt, Var, call};
use crate::lower::values::elementwise;
use crate::schedule::{Dimensions, Layout};

/// One point, as a distance from a point whose place is in variables.
#[derive(Clone)]
pub struct Point {
    /// That point's coordinates, and its position in row-major order if that is known.
    pub coordinates: Vec<Var>,
    pub flat: Option<Var>,
    pub distance: Vec<usize>,
    /// The condition that the stage has the point, unless it always does.
    pub exists: Option<Expr>,
}

#[derive(Clone)]
pub struct Points<'a> {
    pub scope: &'a Scope<'a>,
    pub number: usize,
    pub stage: &'a Stage,
    pub list: Vec<Point>,
    /// Along each dimension, the coordinates in variables are multiples of this, and lie inside the stage.
    pub granules: Vec<usize>,
    /// The thread's row and its rank there, and the conditions under which no other thread stands for them: within the
    /// block, and then in the grid.
    pub row: Var,
    pub rank: Var,
    pub live: [Option<Expr>; 2],
    known: HashMap<(StepId, usize), Expr>,
}

/// Gives what a load has at one point, from the dynamic part of its position. It may give other points' elements too.
pub type Loader<'l> = dyn FnMut(&Points<'_>, &Access, usize, Option<Expr>) -> Vec<(usize, Expr)> + 'l;

impl<'a> Points<'a> {
    pub fn new(scope: &'a Scope<'a>, number: usize, list: Vec<Point>, granules: Vec<usize>) -> Points<'a> {
        let (stage, known) = (&scope.parameters.plan.stages[number], HashMap::new());
        Points {
            scope,
            number,
            stage,
            list,
            granules,
            row: Var::ZERO,
            rank: Var::ZERO,
            live: [None, None],
            known,
        }
    }

    /// The thread's points in this `piece` of the stage. A thread that has none repeats another's, and is not live.
    pub fn of_piece(scope: &'a Scope<'a>, number: usize, piece: Var) -> Points<'a> {
        let (b, resident, stage) = (scope.b, scope.resident, &scope.parameters.plan.stages[number]);
        let (layout, int, extents) =
            (resident.layouts[&number], resident.positions, [&stage.rows[..], &stage.axis].concat());
        if layout == Layout::SCALAR {
            let point =
                Point { coordinates: Vec::new(), flat: Some(Var::ZERO), distance: Vec::new(), exists: None };
            return Points {
                live: [Some(call!(ThreadIndex).equals(0)), Some(piece.equals(0))],
                ..Points::new(scope, number, vec![point], Vec::new())
            };
        }
        let (parts, block_rows, thread) =
            (resident.parts(layout), resident.block_rows(layout), scope.bind("thread", ThreadIndex));
        let (pieces, (entry, piece)) =
            (scope.parameter(resident.pieces(layout)), scope.entry_and_member(piece));
        let rows = scope.parameter(resident.divided_rows(layout));
        let own = scope.bind("piece", call!(LesserAs, int, piece, pieces - 1));
        let (row, rank, in_block) = if parts > 1 {
            (
                scope.bind("row", own / scope.number(parts)),
                own % scope.number(parts) * resident.threads + thread,
                None,
            )
        } else {
            let local = scope.bind("local_row", thread / layout.team);
            let rows = scope.bind("rows", call!(LesserAs, int, rows - own * block_rows, block_rows));
            (
                scope.bind("row", own * block_rows + call!(LesserAs, int, local, rows - 1)),
                thread % layout.team,
                Some(local.below(rows)),
            )
        };
        let row = entry.map_or(row, |entry| scope.bind("row", entry * rows + row));
        let (rank, len) = (scope.bind("rank", rank), scope.number(layout.len));
        let first = if layout.len == 1 { Var::ZERO } else { scope.bind("first", rank * layout.items) };
        let exists = |item: usize| {
            (layout.len > 1 && layout.team * layout.items > layout.len)
                .then(|| b.bind("exists", DType::Bool, (first + item).below(len.clone())).into())
        };
        let place = |item: Expr| {
            let flat = scope.bind("point", row * len.clone() + item);
            (scope.unravel(flat, &extents), Some(flat))
        };
        // The points of a run are all inside the row or all past its end, so they share their coordinates and their loads.
        let mut runs = std::iter::successors(Some(gcd(layout.len, layout.items)), |&run| {
            Some(if run.is_multiple_of(2) { run / 2 } else { 1 })
        });
        let granules = runs.find_map(|run| patch(&extents, run)).expect("a single point is a box");
        let (run, mut list) = (granules.iter().product::<usize>(), Vec::new());
        for start in (0..layout.items).step_by(run) {
            let (coordinates, flat) = place(call!(LesserAs, int, first + start, len.clone() - run));
            let exists = exists(start);
            let point =
                |distance| Point { coordinates: coordinates.clone(), flat, distance, exists: exists.clone() };
            list.extend(distances(&granules).map(point));
        }
        Points {
            row,
            rank,
            live: [in_block, Some(piece.below(pieces))],
            ..Points::new(scope, number, list, granules)
        }
    }

    fn dimensions(&self, position: &Position) -> Dimensions {
        Dimensions::of(self.stage, position)
    }

    /// The part of `position` that the variables of point `item` give.
    pub fn base(&self, position: &Position, item: usize) -> Expr {
        let (point, scope) = (&self.list[item], self.scope);
        match point.flat.zip(self.dimensions(position).step()) {
            Some((flat, step)) => flat * scope.signed(step),
            None => (point.coordinates.iter().zip(&position.strides))
                .fold(0.into(), |sum: Expr, (&own, &stride)| sum + own * scope.signed(stride)),
        }
    }

    /// The rest of it, but for any dynamic part.
    pub fn fixed(&self, position: &Position, item: usize) -> i64 {
        let moves = self.list[item].distance.iter().zip(&position.strides);
        position.offset + moves.map(|(&distance, stride)| distance as i64 * stride).sum::<i64>()
    }

    /// Both parts. Neighbouring points share their parameters.
    pub fn position(&self, position: &Position, item: usize) -> Expr {
        let start = self.base(position, item) + self.scope.signed(position.offset);
        let moves = self.list[item].distance.iter().zip(&position.strides).filter(|own| *own.0 > 0);
        moves.fold(start, |sum, (&distance, &stride)| sum + self.scope.signed(stride) * distance)
    }

    /// Whether [`Points::base`] is always a multiple of `factor`.
    pub fn base_is_multiple(&self, position: &Position, factor: usize) -> bool {
        let steps = self.dimensions(position).0.into_iter().zip(&self.granules);
        steps
            .filter(|&((extent, _), &granule)| extent > granule)
            .all(|((_, stride), &granule)| (stride * granule as i64) % factor as i64 == 0)
    }

    /// The least and the greatest that `position` is at any thread's point `item`, but for any dynamic part.
    pub fn ends(&self, position: &Position, item: usize) -> (i64, i64) {
        let steps = self.dimensions(position).0.into_iter().zip(&self.granules);
        let coarse =
            steps.map(|((extent, stride), &granule)| (extent.div_ceil(granule), stride * granule as i64));
        Dimensions(coarse.collect()).ends(self.fixed(position, item))
    }

    /// `position` at point `item`, moved inside `low..=high` unless it is known to lie within these `ends`.
    pub fn clamped(
        &self,
        position: &Position,
        item: usize,
        dynamic: Option<Expr>,
        ends: (i64, i64),
        [low, high]: [Expr; 2],
    ) -> Expr {
        let (own, int, (least, greatest)) =
            (self.position(position, item), self.scope.resident.positions, self.ends(position, item));
        match dynamic {
            Some(dynamic) => call!(Clamp, DType::I64, own + dynamic, low, high).cast(int),
            None if ends.0 <= least && greatest <= ends.1 => own,
            None => call!(Clamp, int, own, low, high),
        }
    }

    /// Notes the parts of `state`, which the fold or scan `whole` has at point `item`.
    pub fn define(&mut self, whole: StepId, item: usize, state: Var) {
        for (id, step) in self.stage.steps.iter_enumerated() {
            if let Action::Part(of, part) = step.action
                && of == whole
            {
                self.known.insert((id, item), Expr::from(state).field((whole, part)));
            }
        }
    }

    fn key(&self, id: StepId, item: usize) -> (StepId, usize) {
        (id, if self.stage.steps[id].per_item { item } else { 0 })
    }

    /// The value of the step `wanted` at point `item`, after those of the steps that it needs.
    pub fn value(&mut self, wanted: StepId, item: usize, load: &mut Loader<'_>) -> Expr {
        let (mut needed, mut pending) = (BTreeSet::new(), vec![wanted]);
        while let Some(id) = pending.pop() {
            if !self.known.contains_key(&self.key(id, item)) && needed.insert(id) {
                pending.extend(self.stage.steps[id].action.operands());
            }
        }
        for id in needed {
            let (step, item) = (&self.stage.steps[id], self.key(id, item).1);
            let operand = |id: StepId| self.known[&self.key(id, item)].clone();
            let values = match step.action {
                Action::Load(ref access) => load(self, access, item, access.position.dynamic.map(operand)),
                _ => vec![(item, self.compute(id, item))],
            };
            for (item, mut value) in values.into_iter().filter(|own| own.0 == 0 || step.per_item) {
                if !matches!(value, Expr::Constant(_) | Expr::Var(..)) {
                    value = self.scope.b.bind(("v", id), step.dtype, value).into();
                    (item == 0).then(|| self.scope.b.push(Stmt::Origin(step.origin)));
                }
                self.known.insert((id, item), value);
            }
        }
        self.known[&self.key(wanted, item)].clone()
    }

    fn compute(&self, id: StepId, item: usize) -> Expr {
        let (steps, operand) = (&self.stage.steps, |id: StepId| self.known[&self.key(id, item)].clone());
        match steps[id].action {
            Action::Constant(constant) => Expr::Constant(constant),
            Action::Uniform(uniform) => self.scope.parameters.uniform(uniform).into(),
            Action::Index(ref position) => position
                .dynamic
                .map(operand)
                .into_iter()
                .fold(self.position(position, item), |sum, own| sum + own)
                .cast(steps[id].dtype),
            Action::Map(Op::Ge, ref operands)
                if let Some(holds) = self.is_at_least(operands[0], operands[1], item) =>
            {
                holds.into()
            }
            Action::Select([condition, yes, no]) if let Expr::Constant(holds) = operand(condition) => {
                operand(if holds.bits != 0 { yes } else { no })
            }
            ref action => elementwise(action, steps[id].dtype, |id| (operand(id), steps[id].dtype)),
        }
    }

    /// Whether an index is at least a constant, if that is the same at every thread's point `item`.
    fn is_at_least(&self, index: StepId, constant: StepId, item: usize) -> Option<bool> {
        let steps = &self.stage.steps;
        let (Action::Index(position), Action::Constant(constant)) =
            (&steps[index].action, &steps[constant].action)
        else {
            return None;
        };
        let ((low, high), bound) = (self.ends(position, item), constant.value().to_i128());
        (position.dynamic.is_none() && (i128::from(low) >= bound || i128::from(high) < bound))
            .then_some(i128::from(low) >= bound)
    }
}

/// The extents of a box that any `items` points make if they start at a multiple of that number.
fn patch(extents: &[usize], mut items: usize) -> Option<Vec<usize>> {
    let mut patch = vec![1; extents.len()];
    for (own, &extent) in patch.iter_mut().zip(extents).rev() {
        *own = Some(extent.min(items)).filter(|&own| extent.max(items).is_multiple_of(own))?;
        items /= *own;
    }
    Some(patch)
}

/// The points of a box, in row-major order.
pub fn distances(patch: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let digit = |point: usize, dimension: usize| {
        point / patch[dimension + 1..].iter().product::<usize>() % patch[dimension]
    };
    (0..patch.iter().product())
        .map(move |point| (0..patch.len()).map(|dimension| digit(point, dimension)).collect())
}
