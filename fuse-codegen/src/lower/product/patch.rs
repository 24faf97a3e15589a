//! The elements that a thread has of one region of a product's stage, and the values of steps there.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use gpu_fuse_core::DType;
use gpu_fuse_core::plan::{Access, Action, BufferId, Position, StepId};

use super::Warp;
use crate::ir::Intrinsic::*;
use crate::ir::{Builder, Expr, Stmt, Type, Var, call, lesser};
use crate::lower::values::elementwise;
use crate::schedule::{Packed, Region, Side, cone};

/// Where a warp is along an axis. Elements from `limit` on do not exist, and the last that does stands in for them.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub start: Var,
    pub limit: Option<Var>,
}

pub struct Patch<'a> {
    pub warp: &'a Warp<'a>,
    pub region: Region,
    /// Along the lines and along the runs: which elements the thread has, and where the first of them is.
    pub sides: [Side; 2],
    pub stretches: [Stretch; 2],
}

/// The packs of a patch's loads.
pub type Packs = BTreeMap<StepId, Var>;

/// One element of a patch. On each side, it has the number of its tile and its place in the run.
#[derive(Clone)]
pub struct Point<'a> {
    patch: &'a Patch<'a>,
    pub counters: [[Var; 2]; 2],
    coordinates: OnceCell<BTreeMap<usize, Expr>>,
    values: BTreeMap<StepId, Expr>,
}

/// An unrolled loop, unless it would run once.
pub fn each(b: &Builder, name: &'static str, count: usize, build: impl FnOnce(Var)) {
    if count > 1 { b.unrolled(name, count, build) } else { build(Var::ZERO) }
}

impl<'a> Patch<'a> {
    pub fn origin(&'a self) -> Point<'a> {
        Point {
            patch: self,
            counters: [[Var::ZERO; 2]; 2],
            coordinates: OnceCell::new(),
            values: BTreeMap::new(),
        }
    }

    /// Visits the first element of each of the thread's runs along `side`.
    pub fn each_run(&'a self, side: usize, build: impl FnOnce(Point<'a>)) {
        self.origin().each(1 - side, 0, |at| at.each(1 - side, 1, |at| at.each(side, 0, build)));
    }

    pub fn packed(&self, id: StepId) -> Option<Packed> {
        self.warp.chosen.packed.get(&(self.region, id)).copied()
    }

    /// Starts the loads of `packs`, for the runs where `guard` holds.
    pub fn load(&'a self, packs: &Packs, guard: impl Fn(&Point<'_>) -> Vec<Expr>) {
        let (cx, b) = (self.warp.cx, self.warp.cx.b);
        for (&id, &var) in packs {
            let (access, packed) =
                cx.stage.steps[id].action.access().zip(self.packed(id)).expect("it is a packed load");
            self.each_run(packed.side, |mut at| {
                b.when(guard(&at), || b.run(call!(Load, at.run_of(var, packed.side), at.address(access))))
            });
        }
    }
}

impl Warp<'_> {
    /// Declares the packs of the loads of `region`.
    pub fn declare_packs(&self, region: Region) -> Packs {
        let (stage, sides) = (self.cx.stage, self.chosen.sides(self.cx.stage, region));
        let loads = self
            .chosen
            .packed
            .iter()
            .filter(|((own, id), _)| *own == region && !stage.steps[*id].action.is_effect());
        let declare = |(&(_, id), &packed): (&(Region, StepId), &Packed)| {
            let bounds: Vec<_> = run_counts(&sides, packed.side).map(|count| count.0).collect();
            (id, self.cx.b.declare(("pack", id), pack_type(stage.steps[id].dtype, &sides, packed), &bounds))
        };
        loads.map(declare).collect()
    }
}

pub fn pack_type(dtype: DType, sides: &[Side; 2], Packed { side, repeat, width }: Packed) -> Type {
    Type::Pack { dtype, len: sides[side].cut.run / repeat, width }
}

/// The counts that number the runs along `side`, each with its place in [`Point::counters`].
fn run_counts(sides: &[Side; 2], side: usize) -> impl Iterator<Item = (usize, [usize; 2])> {
    let [other, own] = [1 - side, side].map(|side| sides[side].cut);
    let counts = [(other.tiles, [1 - side, 0]), (other.run, [1 - side, 1]), (own.tiles, [side, 0])];
    counts.into_iter().filter(|count| count.0 > 1)
}

impl<'a> Point<'a> {
    /// Loops over the tiles (`level` 0) or the places in a run (1) on `side`.
    pub fn each(&self, side: usize, level: usize, build: impl FnOnce(Point<'a>)) {
        let cut = self.patch.sides[side].cut;
        each(
            self.patch.warp.cx.b,
            [["v", "r"], ["u", "e"]][side][level],
            [cut.tiles, cut.run][level],
            |counter| {
                let mut at = Point { counters: self.counters, ..self.patch.origin() };
                at.counters[side][level] = counter;
                build(at)
            },
        );
    }

    /// Its row-major position along `side`, which may be past the end.
    pub fn along(&self, side: usize) -> Expr {
        let [tile, item] = self.counters[side];
        self.patch.stretches[side].start + tile * self.patch.sides[side].step + item
    }

    /// The current one of the packs `var`, whose runs lie along `side`.
    pub fn run_of(&self, var: Var, side: usize) -> Expr {
        Expr::Var(
            var,
            run_counts(&self.patch.sides, side)
                .map(|(_, [side, level])| self.counters[side][level].into())
                .collect(),
        )
    }

    fn coordinates_along(&self, side: usize) -> Vec<Expr> {
        let (cx, Side { dimensions, cut, step, nesting }) = (self.patch.warp.cx, &self.patch.sides[side]);
        let (Stretch { start, limit }, [tile, item]) = (self.patch.stretches[side], self.counters[side]);
        let inside = |position: Expr, room: usize| {
            limit.into_iter().fold(position, |own, limit| lesser(own, limit - room))
        };
        if dimensions.is_empty() {
            return Vec::new();
        }
        let name = ["line", "item"][side];
        let Some(nesting) = nesting else {
            return cx.unravel(cx.bind(name, inside(self.along(side), 1)), dimensions.clone());
        };
        // The run's first element is found once, and the others lie at constant steps from it.
        let (first, covered) = (inside(start + tile * *step, cut.run), dimensions.end - nesting.dimensions);
        let mut coordinates = cx.unravel(cx.bind(name, first / nesting.points), dimensions.start..covered);
        if let Some(last) = coordinates.last_mut().filter(|_| cut.run > nesting.points) {
            *last = last.clone() + item / nesting.points;
        }
        let (extents, mut points) = (cx.stage.extents(), nesting.points);
        coordinates.extend(extents[covered..dimensions.end].iter().map(|&extent| {
            points /= extent;
            item / points % extent
        }));
        coordinates
    }

    fn position(&self, buffer: Option<BufferId>, position: &Position) -> Expr {
        let Patch { warp, sides, .. } = self.patch;
        let coordinates = self.coordinates.get_or_init(|| {
            let own =
                (0..2).flat_map(|side| sides[side].dimensions.clone().zip(self.coordinates_along(side)));
            warp.matrix.iter().map(|&coordinate| coordinate.into()).enumerate().chain(own).collect()
        });
        let moving = position.strides.iter().enumerate().filter(|(_, stride)| **stride != 0);
        let sum = moving.fold(Expr::Int(0), |sum, (own, _)| {
            sum + coordinates[&own].clone() * warp.cx.stride(position, own)
        });
        let fixed = warp.cx.add_offset(sum, buffer, &position.strides, position.offset);
        position.dynamic.into_iter().fold(fixed, |sum, step| sum + self.get(step))
    }

    /// The offset of the element of `access`, whose dynamic part has been evaluated.
    pub fn offset(&self, access: &Access) -> Expr {
        self.position(Some(access.buffer), &access.position)
    }

    /// A pointer to the element of `access`.
    pub fn address(&mut self, access: &Access) -> Expr {
        self.evaluate(access.position.dynamic.as_slice(), &Packs::new());
        self.patch.warp.buffer(access.buffer) + self.offset(access)
    }

    pub fn get(&self, id: StepId) -> Expr {
        self.values[&id].clone()
    }

    /// Gives a step that it cannot compute itself its value.
    pub fn know(&mut self, id: StepId, value: Expr) {
        self.values.insert(id, value);
    }

    /// The same for the products at `depth`, whose results are `sums`.
    pub fn know_products(&mut self, depth: usize, sums: Var) {
        let (cut, [[_, row], [tile, item]]) = (self.patch.sides[1].cut, self.counters);
        for (number, &id) in self.patch.warp.chosen.contractions[depth].products.iter().enumerate() {
            self.know(id, call!(SumAt, sums, row, tile * cut.run + item + number * cut.items()));
        }
    }

    /// Computes `roots` and what they need, but for effects and folds themselves.
    pub fn evaluate(&mut self, roots: &[StepId], packs: &Packs) {
        let (cx, b) = (self.patch.warp.cx, self.patch.warp.cx.b);
        let steps = &cx.stage.steps;
        for id in cone(cx.stage, roots, |id| packs.contains_key(&id) || self.values.contains_key(&id)) {
            let (action, dtype) = (&steps[id].action, steps[id].dtype);
            let value = match *action {
                _ if self.values.contains_key(&id) || action.is_effect() || action.monoid().is_some() => {
                    continue;
                }
                Action::Constant(constant) => Expr::Constant(constant),
                Action::Uniform(uniform) => cx.parameters.uniform(uniform).into(),
                _ => {
                    let var = b.bind(("v", id), dtype, self.compute(id, action, dtype, packs));
                    b.push(Stmt::Origin(steps[id].origin));
                    var.into()
                }
            };
            self.know(id, value);
        }
    }

    fn compute(&self, id: StepId, action: &Action, dtype: DType, packs: &Packs) -> Expr {
        let cx = self.patch.warp.cx;
        match action {
            Action::Load(_) if let Some((&var, packed)) = packs.get(&id).zip(self.patch.packed(id)) => {
                call!(Get, self.run_of(var, packed.side), self.counters[packed.side][1] / packed.repeat)
            }
            Action::Load(access) => {
                Expr::Load(self.patch.warp.buffer(access.buffer), self.offset(access).into())
            }
            Action::Index(position) => self.position(None, position).cast(dtype),
            _ => elementwise(action, dtype, |id| (self.get(id), cx.stage.steps[id].dtype)),
        }
    }
}
