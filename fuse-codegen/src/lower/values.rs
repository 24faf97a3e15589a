//! The value or the effect of one step, at one point.

use std::collections::BTreeMap;

use gpu_fuse_core::DType::{self, F64, U32, U64};
use gpu_fuse_core::plan::{Access, Action, BufferId, Position, Stage, StepId};
use gpu_fuse_core::{TiVec, ti_vec};

use super::monoid::Operator;
use super::point::{Axis, Point, Registers};
use crate::ir::Intrinsic::*;
use crate::ir::{Expr, Stmt, Var, call, select};

/// Where a step's value is.
#[derive(Clone, Copy)]
pub enum Place {
    Registers(Registers),
    /// In the state of a bundle, as the fields of this member.
    State(Registers, StepId),
    /// In a pack of the current vector.
    Pack(Var),
    /// Among flags, or in an array, by the item's number.
    Flags(Var),
    Items(Var),
}

impl Place {
    fn at(self, at: Point<'_>) -> Expr {
        match self {
            Place::Registers(registers) | Place::State(registers, _) => registers.at(at),
            Place::Pack(pack) => call!(Get, pack, at.counter(Axis::Element)),
            Place::Flags(flags) => call!(GetFlag, flags, at.item_number()),
            Place::Items(items) => items.at(at.item_number()),
        }
    }
}

pub struct Values {
    places: TiVec<StepId, Option<Place>>,
    /// Where each part of a sorting is.
    parts: BTreeMap<StepId, Vec<Place>>,
    /// The block's histogram of each buffer that the stage adds to, and its window.
    histograms: BTreeMap<BufferId, (Var, Option<usize>)>,
}

impl Values {
    pub fn new(steps: usize, histograms: BTreeMap<BufferId, (Var, Option<usize>)>) -> Values {
        Values { places: ti_vec![None; steps], parts: BTreeMap::new(), histograms }
    }

    pub fn put(&mut self, id: StepId, place: Place) {
        self.places[id] = Some(place);
    }

    pub fn put_parts(&mut self, id: StepId, parts: Vec<Place>) {
        self.parts.insert(id, parts);
    }

    fn place(&self, id: StepId) -> Place {
        self.places[id].expect("a step is lowered before those that use it")
    }

    pub fn get(&self, at: Point<'_>, id: StepId) -> Expr {
        match at.cx.stage.steps[id].action {
            Action::Constant(constant) => Expr::Constant(constant),
            Action::Uniform(uniform) => at.cx.parameters.uniform(uniform).into(),
            _ => self.place(id).at(at),
        }
    }

    /// Gives the step its `value`: in the place that it has if it is `kept`, and otherwise as a new constant.
    pub fn set(&mut self, at: Point<'_>, id: StepId, value: Expr, kept: bool) {
        let (b, step) = (at.cx.b, &at.cx.stage.steps[id]);
        match kept.then(|| self.place(id)) {
            None => self.put(id, Place::Registers(b.bind(("v", id), step.dtype, value).into())),
            Some(Place::Pack(pack)) => b.run(call!(Set, pack, at.counter(Axis::Element), value)),
            Some(Place::Flags(flags)) => b.run(call!(SetFlag, flags, at.item_number(), value)),
            Some(_) => b.run(self.get(at, id).set(value)),
        }
        b.push(Stmt::Origin(step.origin));
    }

    /// The state that the steps `parts` make.
    pub fn state(&self, at: Point<'_>, operator: Operator, parts: &[StepId]) -> Expr {
        Expr::New(operator.state(), parts.iter().map(|&part| self.get(at, part)).collect())
    }

    pub fn position(&self, at: Point<'_>, buffer: Option<BufferId>, position: &Position) -> Expr {
        let fixed = at.position(buffer, position, at.counter(Axis::Element));
        position.dynamic.into_iter().fold(fixed, |sum, step| sum + self.get(at, step))
    }

    /// The buffer of `access`, and the current item's offset in it.
    pub fn address(&self, at: Point<'_>, access: &Access) -> (Var, Expr) {
        let offset = self.position(at, Some(access.buffer), &access.position);
        (at.cx.parameters.buffer(access.buffer), offset)
    }

    pub fn load(&self, at: Point<'_>, access: &Access) -> Expr {
        let (buffer, offset) = self.address(at, access);
        Expr::Load(buffer, offset.into())
    }

    /// What a step computes, unless it is a load that its tile has already made.
    pub fn compute(&self, at: Point<'_>, id: StepId) -> Expr {
        let (steps, vector) = (&at.cx.stage.steps, at.schedule().vector);
        let (dtype, operand) = (steps[id].dtype, |id| self.get(at, id));
        match &steps[id].action {
            Action::Load(access) => match at.item_guard().filter(|_| steps[id].per_item) {
                Some(guard) => select(guard, self.load(at, access), Var::ZERO.cast(dtype)),
                None => self.load(at, access),
            },
            // In this form the compiler sees that a vector's positions differ only in their low bits, and shares work among them.
            Action::Index(position) if vector > 1 && counts_whole_vectors(at.cx.stage, position, vector) => {
                (at.position(None, position, 0) & -(vector as i64) | at.counter(Axis::Element)).cast(dtype)
            }
            Action::Index(position) => self.position(at, None, position).cast(dtype),
            Action::Part(whole, part) if let Some(parts) = self.parts.get(whole) => parts[*part].at(at),
            &Action::Part(whole, part) => match self.place(whole) {
                Place::State(_, member) => operand(whole).field((member, part)),
                _ => operand(whole).field((whole, part)),
            },
            Action::Map(_, operands) if at.cx.chosen.ordinary_divisions.contains(&id) => {
                DivideOrdinary.of(operands.iter().copied().map(operand).collect())
            }
            Action::Map(_, operands) if at.cx.chosen.ordinary_reciprocals.contains(&id) => {
                ReciprocalOrdinary.of(vec![operand(operands[1])])
            }
            action => elementwise(action, dtype, |id| (operand(id), steps[id].dtype)),
        }
    }

    /// One store, addition or fault, where `guards` hold.
    pub fn effect(&self, at: Point<'_>, id: StepId, guards: [Option<Expr>; 2]) {
        let (b, parameters) = (at.cx.b, at.cx.parameters);
        let (statement, mask) = match at.cx.stage.steps[id].action {
            Action::Store { ref access, value, mask } => {
                let (pointer, offset) = self.address(at, access);
                (Stmt::Store { pointer, offset, value: self.get(at, value) }, mask)
            }
            Action::Add { ref access, value, mask, .. } => {
                let (array, offset) = self.address(at, access);
                let (histogram, window) = self.histograms[&access.buffer];
                let (array, offset) = (
                    array + window_start(at, access.buffer, window),
                    offset - window_start(at, access.buffer, window),
                );
                let bin = offset.cast(if u32::try_from(parameters.plan.buffers[access.buffer].len).is_ok() {
                    U32
                } else {
                    U64
                });
                (Stmt::Do(call!(AddToBin, histogram, array, bin, self.get(at, value))), mask)
            }
            Action::Raise(code) => {
                (Stmt::Do(call!(Raise, parameters.fault(), self.get(at, code))), Some(code))
            }
            ref other => unreachable!("{other} is not an effect on one element"),
        };
        b.when(guards.into_iter().flatten().chain(mask.map(|mask| self.get(at, mask))), || b.push(statement));
    }
}

/// The first element that the block's histogram is for.
pub fn window_start(at: Point<'_>, buffer: BufferId, window: Option<usize>) -> Expr {
    window.map_or(0.into(), |len| at.block.row_block * at.cx.number(("window", buffer), len))
}

/// `action`, which gives `dtype`. `operand` gives a step's value and dtype.
pub fn elementwise(action: &Action, dtype: DType, operand: impl Fn(StepId) -> (Expr, DType)) -> Expr {
    match *action {
        Action::Map(op, ref operands) => {
            let (values, dtypes): (_, Vec<_>) = operands.iter().copied().map(operand).unzip();
            Expr::Map(op, dtypes[0], values)
        }
        Action::Select(operands) => Expr::Select(Box::new(operands.map(|id| operand(id).0))),
        // A narrow float is held as its bits.
        Action::Bits(id) if dtype.size() < 4 => operand(id).0.cast(dtype),
        Action::Bits(id) if dtype.is_float() => call!(FromBits, dtype, operand(id).0),
        Action::Bits(id) => call!(ToBits, operand(id).0),
        Action::Cast(id) => match operand(id) {
            (value, from) if from != from.wide() => call!(Widen, from, value),
            (value, F64) if dtype != dtype.wide() => call!(Narrow, dtype, call!(RoundToOdd, value)),
            (value, _) if dtype != dtype.wide() => call!(Narrow, dtype, value),
            (value, from) if from.is_float() && dtype.is_integer() => call!(Saturate, dtype, value),
            (value, _) => value.cast(dtype),
        },
        ref other => unreachable!("{other} is not elementwise"),
    }
}

/// Whether `position` goes up by one from item to item, and is a multiple of `vector` at the first of each vector.
fn counts_whole_vectors(stage: &Stage, position: &Position, vector: usize) -> bool {
    let (Some((1, slower)), [runs @ .., run]) = (position.strides.split_last(), &stage.axis[..]) else {
        return false;
    };
    position.dynamic.is_none()
        && (runs.is_empty() || run.is_multiple_of(vector))
        && slower.iter().chain([&position.offset]).all(|step| step % vector as i64 == 0)
}
