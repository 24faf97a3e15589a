//! Builds a list of steps, simplifying each as it is added. Every rule is exact.
//!
//! Of each integer step it knows a range, and whether the step is an affine function of the stage's coordinates.
//! So it drops the tests, clamps and index checks that the shapes decide, gives a gather at an affine index plain
//! strides, and does in 32 bits what fits there.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use typed_index_collections::{TiSlice, TiVec, ti_vec};

use crate::plan::index::{Affine, Variable};
use crate::plan::{Access, Action, Monoid, MonoidId, Position, Step, StepId};
use crate::range::{Range, rounded_ends};
use crate::term::Scalars;
use crate::{DType, NodeId, Op, Scalar};

/// A position up to this size that a copy of a stage fixes, such as a channel or a tap, is written into the kernel.
/// Any other number that may come from a shape is a kernel argument, so that other shapes share the kernel.
const LARGEST_LITERAL: i128 = 64;

/// How many steps back the bounds of a float are looked for.
const FLOAT_DEPTH: usize = 8;

/// What is known of a step's value.
#[derive(Clone, Default)]
pub(super) struct Known {
    /// `None` for a float, or a step with no single value.
    pub range: Option<Range>,
    pub affine: Option<Affine>,
}

/// A step's action and dtype, and for an addition its own number, since two equal additions both count.
type Key = (Action, DType, Option<usize>);

pub(super) struct Steps<'a> {
    extents: &'a [usize],
    monoids: &'a TiSlice<MonoidId, Monoid>,
    scalars: &'a mut Scalars,
    list: IndexMap<Key, (NodeId, bool), FxBuildHasher>,
    known: TiVec<StepId, Known>,
    /// The node that new steps are put down to.
    pub origin: NodeId,
    /// Whether a division by a number from a shape becomes a multiplication, which hides it from later rules.
    pub expands_divisions: bool,
    /// Whether conversions are worth avoiding, as they are where tensor cores do the arithmetic.
    pub avoids_conversions: bool,
}

impl<'a> Steps<'a> {
    pub fn new(
        extents: &'a [usize],
        monoids: &'a TiSlice<MonoidId, Monoid>,
        scalars: &'a mut Scalars,
    ) -> Steps<'a> {
        let (list, known, origin) = (IndexMap::default(), TiVec::new(), NodeId::from(0));
        Steps {
            extents,
            monoids,
            scalars,
            list,
            known,
            origin,
            expands_divisions: false,
            avoids_conversions: false,
        }
    }

    /// Adds `action`, whose operands are steps of this list, in the place of `step`.
    pub fn copy(&mut self, step: &Step, action: Action) -> StepId {
        self.origin = step.origin;
        let id = self.push(action, step.dtype);
        self.list[id.index()].1 |= step.per_item && self.action(id).is_effect();
        id
    }

    /// The steps that some effect needs, and what is known of each.
    pub fn finish(self) -> (TiVec<StepId, Step>, TiVec<StepId, Known>) {
        let mut needed = ti_vec![false; self.list.len()];
        for (id, (action, ..)) in self.known.keys().zip(self.list.keys()).rev() {
            if needed[id] || action.is_effect() {
                needed[id] = true;
                action.operands().into_iter().for_each(|operand| needed[operand] = true);
            }
        }
        let (mut numbers, mut steps, mut known) = (TiVec::new(), TiVec::new(), TiVec::new());
        for ((((mut action, dtype, _), (origin, per_item)), own), needed) in
            self.list.into_iter().zip(self.known).zip(needed)
        {
            numbers.push(steps.next_key());
            if needed {
                action.for_each_operand(|operand| *operand = numbers[*operand]);
                steps.push(Step { action, dtype, per_item, sweep: 0, origin });
                known.push(own);
            }
        }
        (steps, known)
    }

    fn action(&self, id: StepId) -> &Action {
        &self.list.get_index(id.index()).expect("operands come first").0.0
    }

    fn dtype(&self, id: StepId) -> DType {
        self.list.get_index(id.index()).expect("operands come first").0.1
    }

    fn range(&self, id: StepId) -> Option<Range> {
        self.known[id].range
    }

    fn value(&self, id: StepId) -> Option<i128> {
        self.range(id)?.value()
    }

    pub fn push(&mut self, mut action: Action, dtype: DType) -> StepId {
        match &mut action {
            Action::Index(position) | Action::Load(Access { position, .. }) => {
                self.absorb_affine_part(position)
            }
            // A store gains only by strides.
            Action::Store { access, .. } if access.position.dynamic.is_some() => {
                let mut position = access.position.clone();
                self.absorb_affine_part(&mut position);
                if position.strides != access.position.strides {
                    access.position = position;
                }
            }
            _ => {}
        }
        let known = self.infer(&action, dtype);
        let rules =
            [Self::decided, Self::chosen, Self::divided, Self::recast, Self::converted, Self::narrowed];
        if let Some(simpler) = rules.iter().find_map(|rule| rule(self, &action, dtype, &known)) {
            // The longer way round may have lost some of the range.
            if let (Some(own), Some(range)) = (&mut self.known[simpler].range, known.range) {
                *own = Range { low: own.low.max(range.low), high: own.high.min(range.high) };
            }
            return simpler;
        }
        let unique = matches!(action, Action::Add { .. }).then_some(self.list.len());
        let entry = self.list.entry((action, dtype, unique));
        let id = entry.index().into();
        entry.or_insert_with(|| {
            self.known.push(known);
            (self.origin, false)
        });
        id
    }

    fn map(&mut self, op: Op, operands: &[StepId]) -> StepId {
        let dtype = if op.row().compares { DType::Bool } else { self.dtype(operands[0]) };
        self.push(Action::Map(op, operands.to_vec()), dtype)
    }

    fn cast(&mut self, id: StepId, dtype: DType) -> StepId {
        if self.dtype(id) == dtype { id } else { self.push(Action::Cast(id), dtype) }
    }

    fn constant(&mut self, value: i128, dtype: DType) -> StepId {
        self.push(Action::Constant(Scalar::Int(value).cast(dtype)), dtype)
    }

    fn argument(&mut self, value: i128, dtype: DType) -> StepId {
        let uniform = self.scalars.number(value as i64, dtype, self.origin);
        self.push(Action::Uniform(uniform), dtype)
    }

    fn index(&mut self, affine: &Affine, dtype: DType) -> StepId {
        let mut position = Position { offset: 0, strides: vec![0; self.extents.len()], dynamic: None };
        add_to(&mut position, affine);
        let index = self.push(Action::Index(position), DType::I64);
        self.cast(index, dtype)
    }

    /// Moves what is affine of a position's dynamic part into its strides.
    fn absorb_affine_part(&mut self, position: &mut Position) {
        let Some(dynamic) = position.dynamic else { return };
        let (mut pending, mut rest, mut affine) = (vec![dynamic], Vec::new(), None);
        while let Some(id) = pending.pop() {
            match (&self.known[id].affine, self.action(id)) {
                (Some(own), _) => affine = Some(affine.unwrap_or_else(Affine::default).plus(1, own)),
                (_, &Action::Cast(inner)) if self.keeps_value(inner, self.dtype(id)) => pending.push(inner),
                // The bound keeps a sum of shared sums from being walked over and over.
                (_, Action::Map(Op::Add, operands))
                    if rest.len() < self.extents.len() + 2 && self.exact(Op::Add, operands).is_some() =>
                {
                    pending.extend(operands)
                }
                _ => rest.push(id),
            }
        }
        if let Some(affine) = affine {
            add_to(position, &affine);
            let rest: Vec<_> = rest.into_iter().rev().map(|id| self.cast(id, DType::I64)).collect();
            position.dynamic = rest.into_iter().reduce(|sum, id| self.map(Op::Add, &[sum, id]));
        }
    }

    fn keeps_value(&self, id: StepId, dtype: DType) -> bool {
        self.range(id).is_some_and(|range| range.fits(dtype))
    }

    /// The range of an op on integers, if it does not wrap.
    fn exact(&self, op: Op, operands: &[StepId]) -> Option<Range> {
        let (a, b, dtype) = (operands[0], operands[operands.len() - 1], self.dtype(operands[0]));
        Range::after(op, dtype, self.range(a)?, self.range(b)?).filter(|range| range.fits(dtype))
    }

    fn infer(&self, action: &Action, dtype: DType) -> Known {
        let has_value =
            !action.is_effect() && !action.joins_points() && !matches!(action, Action::Loop { .. });
        let Some(all) = Range::of(dtype).filter(|_| has_value) else { return Known::default() };
        let affine = |id: StepId| self.known[id].affine.clone();
        let (range, affine) = match *action {
            Action::Constant(constant) => (Some(Range::point(constant.value().to_i128())), None),
            Action::Uniform(uniform) => {
                (self.scalars.fixed(uniform).map(|value| Range::point(value.to_i128())), None)
            }
            Action::Index(ref position) => {
                let fixed = affine_part(position);
                match position.dynamic {
                    None => (None, Some(fixed)),
                    Some(dynamic) => {
                        let sum = |(a, b)| Range::after(Op::Add, dtype, a, b);
                        (self.ends(&fixed).zip(self.range(dynamic)).and_then(sum), None)
                    }
                }
            }
            Action::Counter { count, step, .. } => (
                Some(Range::point(0).union(Range::point(i128::from(step) * (count as i128 - 1).max(1)))),
                None,
            ),
            Action::Cast(operand) if self.keeps_value(operand, dtype) => {
                (self.range(operand), affine(operand))
            }
            Action::Cast(operand) if self.dtype(operand).is_float() && dtype.is_integer() => {
                // A NaN becomes 0.
                let (low, high) = self.float_ends(operand, FLOAT_DEPTH);
                (Some(Range { low: low as i128, high: high as i128 }.union(Range::point(0))), None)
            }
            Action::Select([_, yes, no]) => {
                (self.range(yes).zip(self.range(no)).map(|(a, b)| a.union(b)), None)
            }
            Action::Map(op, ref operands) => {
                let range = self.exact(op, operands);
                (range, range.and_then(|_| self.affine_of(op, operands)))
            }
            Action::Part(whole, part) => (self.idle_part(whole, part).map(Range::point), None),
            _ => (None, None),
        };
        // Coordinates that cancel leave a narrower range than intervals can show.
        let range =
            affine.as_ref().and_then(|affine| self.ends(affine)).or(range).filter(|range| range.fits(dtype));
        let fixed = range.and_then(Range::value).and_then(|value| i32::try_from(value).ok());
        let affine = affine.filter(|_| range.is_some()).or(fixed.map(|value| Affine::constant(value.into())));
        Known { range: range.or(Some(all)), affine }
    }

    /// Bounds on a float, unless it is NaN, that is clamped or comes from coordinates, as an index into a table or an image does.
    fn float_ends(&self, id: StepId, depth: usize) -> (f64, f64) {
        let exactly = |value: Scalar| Some((value.to_f64(), value.to_f64())).filter(|ends| !ends.0.is_nan());
        let ends = match self.action(id) {
            Action::Constant(constant) => exactly(constant.value()),
            &Action::Uniform(uniform) => self.scalars.fixed(uniform).and_then(exactly),
            &Action::Cast(whole) if let Some(Range { low, high }) = self.range(whole) => {
                rounded_ends(Op::Add, (low as f64, high as f64), (0.0, 0.0))
                    .filter(|_| self.dtype(id).size() >= 4)
            }
            Action::Map(op, operands) if depth > 0 => {
                let of = |operand: usize| self.float_ends(operands[operand], depth - 1);
                let each = |f: fn(f64, f64) -> f64, a: (f64, f64), b: (f64, f64)| (f(a.0, b.0), f(a.1, b.1));
                match op {
                    Op::Minimum => Some(each(f64::min, of(0), of(1))),
                    Op::Maximum => Some(each(f64::max, of(0), of(1))),
                    Op::Floor | Op::Ceil | Op::Trunc | Op::Round => {
                        Some(of(0)).map(|(low, high)| (low.floor(), high.ceil()))
                    }
                    Op::Add | Op::Sub | Op::Mul | Op::Div => rounded_ends(*op, of(0), of(1)),
                    _ => None,
                }
            }
            _ => None,
        };
        ends.unwrap_or((f64::NEG_INFINITY, f64::INFINITY))
    }

    fn ends(&self, affine: &Affine) -> Option<Range> {
        affine.ends(self.extents).map(|(low, high)| Range { low: low.into(), high: high.into() })
    }

    /// An op that does not wrap, as an affine function. Its values stay far inside 64 bits, and so do its factors.
    fn affine_of(&self, op: Op, operands: &[StepId]) -> Option<Affine> {
        self.exact(op, operands).filter(|range| range.low.abs().max(range.high) < 1 << 48)?;
        let (a, b) =
            (self.known[operands[0]].affine.as_ref()?, self.known[*operands.last()?].affine.as_ref()?);
        let scaled = |factor: i64, x: &Affine| Some(Affine::default().plus(factor, x));
        match op {
            Op::Add => Some(a.clone().plus(1, b)),
            Op::Sub => Some(a.clone().plus(-1, b)),
            Op::Neg => scaled(-1, a),
            Op::Mul if a.terms.is_empty() => scaled(a.offset, b),
            Op::Mul if b.terms.is_empty() => scaled(b.offset, a),
            Op::Shl if b.terms.is_empty() && b.offset < 48 => scaled(1 << b.offset, a),
            _ => {
                let divisor = divisor(op, self.range(operands[0])?, self.value(*operands.last()?)?)?;
                let (quotient, remainder) = a.divide(divisor, self.extents)?;
                Some(if matches!(op, Op::Div | Op::Shr) { quotient } else { remainder })
            }
        }
    }

    /// One part of the identity, if that is all that a fold, scan or loop is ever given.
    fn idle_part(&self, whole: StepId, part: usize) -> Option<i128> {
        let action = self.action(whole);
        let monoid = &self.monoids
            [if let Action::Loop { monoid, .. } = action { *monoid } else { action.monoid()? }];
        let identity = |part: usize| match monoid.steps[monoid.identity[part % monoid.identity.len()]].0 {
            Action::Constant(constant) if !constant.dtype.is_float() => Some(constant.value().to_i128()),
            _ => None,
        };
        let states = match action {
            Action::Loop { state, rest, .. } => [&state[..], rest].concat().into(),
            _ => action.operands(),
        };
        let mut operands = states.into_iter().enumerate();
        // A user's closure may have an initial value that is no identity for such data.
        let is_idle = monoid.exact
            && operands.all(|(part, id)| self.value(id).is_some() && self.value(id) == identity(part));
        identity(part).filter(|_| is_idle)
    }

    /// A step that has one possible value is that value.
    fn decided(&mut self, action: &Action, dtype: DType, known: &Known) -> Option<StepId> {
        let is_constant = |id: StepId| matches!(self.action(id), Action::Constant(_));
        let (value, is_literal) = match action {
            Action::Constant(_) | Action::Uniform(_) => return None,
            // No fault is left to raise. A step that nothing needs stands in for the effect.
            &Action::Raise(code) => return (self.value(code)? == 0).then_some(code),
            Action::Index(_) => known.range?.value().map(|value| (value, value.abs() <= LARGEST_LITERAL))?,
            _ => (known.range?.value()?, action.operands().into_iter().all(is_constant)),
        };
        Some(if is_literal || value == 0 || dtype == DType::Bool {
            self.constant(value, dtype)
        } else {
            self.argument(value, dtype)
        })
    }

    /// A step that always gives the same one of its operands is that operand.
    fn chosen(&mut self, action: &Action, _: DType, _: &Known) -> Option<StepId> {
        let (op, a, b) = match *action {
            Action::Select([_, yes, no]) if yes == no => return Some(yes),
            Action::Select([condition, yes, no]) => {
                return Some(if self.value(condition)? == 1 { yes } else { no });
            }
            Action::Map(op, ref operands) => (op, operands[0], *operands.last()?),
            _ => return None,
        };
        let gives = |own: Range, other: Range, is_left: bool| match (op, other.value()) {
            (Op::Minimum, _) => own.high <= other.low,
            (Op::Maximum, _) => own.low >= other.high,
            (Op::Abs, _) => own.low >= 0,
            (Op::Add | Op::Or | Op::Xor, Some(0)) | (Op::Mul, Some(1)) => true,
            (Op::Sub | Op::Shl | Op::Shr, Some(0)) | (Op::Div, Some(1)) => is_left,
            (Op::Rem, _) => is_left && 0 <= own.low && own.high < other.low,
            (Op::And, Some(mask)) => divisor(op, own, mask).is_some() && own.high <= mask,
            _ => false,
        };
        let (left, right) = (self.range(a)?, self.range(b)?);
        gives(left, right, true).then_some(a).or(gives(right, left, false).then_some(b))
    }

    /// A quotient or remainder that is affine is an index. Any other by a number from a shape can be a
    /// multiplication and a shift (Granlund and Montgomery, 1994), as the compiler makes one by a literal.
    fn divided(&mut self, action: &Action, dtype: DType, known: &Known) -> Option<StepId> {
        let Action::Map(op @ (Op::Div | Op::Rem), operands) = action else { return None };
        if let Some(affine) =
            known.affine.as_ref().filter(|_| known.range.is_some_and(|range| range.fits(DType::I32)))
        {
            return Some(self.index(affine, dtype));
        }
        let (dividend, by) = (operands[0], operands[1]);
        let is_argument = matches!(self.action(by), Action::Uniform(_)) && self.keeps_value(by, DType::I32);
        let divisor = divisor(*op, self.range(dividend)?, self.value(by)?)?;
        if !(self.expands_divisions && is_argument && self.keeps_value(dividend, DType::I32)) {
            return None;
        }
        let shift = 31 + (divisor as u64).next_power_of_two().ilog2();
        let magic = self.argument((1 << shift) / i128::from(divisor) + 1, DType::U32);
        let [wide, magic] = [dividend, magic].map(|id| self.insert_cast(id));
        let (product, shift) =
            (self.insert(Action::Map(Op::Mul, vec![wide, magic])), self.argument(shift.into(), DType::U64));
        let quotient = self.insert(Action::Map(Op::Shr, vec![product, shift]));
        self.known[quotient].range = self.exact(Op::Div, operands);
        let quotient = self.cast(quotient, dtype);
        if *op == Op::Div {
            return Some(quotient);
        }
        let whole = self.map(Op::Mul, &[quotient, by]);
        Some(self.map(Op::Sub, &[dividend, whole]))
    }

    /// `id` as a `u64` that the compiler can see has 32 bits, so that a product of two is one instruction.
    fn insert_cast(&mut self, id: StepId) -> StepId {
        let narrow = self.cast(id, DType::U32);
        self.insert(Action::Cast(narrow))
    }

    /// Adds a `u64` step as it is.
    fn insert(&mut self, action: Action) -> StepId {
        let (id, old) = self.list.insert_full((action, DType::U64, None), (self.origin, false));
        self.known.extend(old.is_none().then(|| Known { range: Range::of(DType::U64), affine: None }));
        id.into()
    }

    /// A cast of a cast that changed no value is one cast, and a narrower index is an index.
    fn recast(&mut self, action: &Action, dtype: DType, _: &Known) -> Option<StepId> {
        let &Action::Cast(operand) = action else { return None };
        match *self.action(operand) {
            Action::Cast(inner) if dtype == dtype.wide() && self.keeps_value(inner, self.dtype(operand)) => {
                Some(self.cast(inner, dtype))
            }
            Action::Index(ref position)
                if self.dtype(operand) == DType::I64 && self.keeps_value(operand, DType::I32) =>
            {
                let narrow = self.push(Action::Index(position.clone()), DType::I32);
                Some(self.cast(narrow, dtype))
            }
            _ => None,
        }
    }

    /// A small integer is exact in a narrow float, so it needs no `f64` and no rounding on its way there. Last of all
    /// it becomes an `f32` by two cheap steps, which a GPU does eight times as fast as a conversion.
    fn converted(&mut self, action: &Action, dtype: DType, _: &Known) -> Option<StepId> {
        /// Adding this leaves a small integer in the low bits of an `f32`.
        const ANCHOR: f32 = (3 << 22) as f32;
        let source = |id: StepId| if let Action::Cast(inner) = *self.action(id) { Some(inner) } else { None };
        let is_small =
            |id: StepId, bits: u32| self.range(id).is_some_and(|own| own.high.max(-own.low) <= 1 << bits);
        let &Action::Cast(operand) = action else { return None };
        match (self.dtype(operand), dtype) {
            _ if !self.avoids_conversions => None,
            (DType::F64, DType::F16 | DType::BF16) => {
                let exact = self.cast(source(operand).filter(|&integer| is_small(integer, 22))?, DType::F32);
                Some(self.cast(exact, dtype))
            }
            (DType::F16 | DType::BF16, DType::F32) => source(operand).filter(|&wide| {
                self.dtype(wide) == dtype && source(wide).is_some_and(|integer| is_small(integer, 8))
            }),
            (from, DType::F32) if self.expands_divisions && from.is_integer() && is_small(operand, 22) => {
                // A signed byte is counted from its least value, by flipping its top bit.
                let (bias, own) =
                    if from == DType::I8 { (1 << 7, self.cast(operand, DType::U8)) } else { (0, operand) };
                let (integer, bits) = (self.cast(own, DType::U32), i128::from(ANCHOR.to_bits()) + bias);
                // Unless the bits are a literal, one instruction can both mask a field out of its word and set them.
                let (op, bits) = match self.range(own)? {
                    Range { low: 0.., high } if high < 1 << 22 => (Op::Xor, self.argument(bits, DType::U32)),
                    _ => (Op::Add, self.constant(bits, DType::U32)),
                };
                let sum = self.map(op, &[integer, bits]);
                let (sum, anchor) =
                    (self.push(Action::Bits(sum), dtype), self.constant(ANCHOR as i128 + bias, dtype));
                Some(self.map(Op::Sub, &[sum, anchor]))
            }
            _ => None,
        }
    }

    /// Arithmetic in 64 bits whose operands and result fit in 32 is done there.
    fn narrowed(&mut self, action: &Action, dtype: DType, known: &Known) -> Option<StepId> {
        let values = match action {
            &Action::Cast(x)
                if self.dtype(x).is_float() && dtype.size() == 8 && known.range?.fits(DType::I32) =>
            {
                let narrow = self.cast(x, DType::I32);
                return Some(self.cast(narrow, dtype));
            }
            Action::Map(Op::Shl | Op::Shr, operands) if self.range(operands[1])?.high >= 32 => return None,
            Action::Map(op, operands) if self.exact(*op, operands)?.fits(DType::I32) => &operands[..],
            Action::Select(operands) => &operands[1..],
            _ => return None,
        };
        if self.dtype(values[0]).size() < 8 || !values.iter().all(|&id| self.keeps_value(id, DType::I32)) {
            return None;
        }
        let narrow: Vec<_> = values.iter().map(|&id| self.cast(id, DType::I32)).collect();
        let result = match *action {
            Action::Map(op, _) => self.map(op, &narrow),
            _ => self.push(Action::Select([action.operands()[0], narrow[0], narrow[1]]), DType::I32),
        };
        Some(self.cast(result, dtype))
    }
}

/// The number that `op` by `value` divides by, if it gives the quotient or remainder of values in `dividend`.
pub(super) fn divisor(op: Op, dividend: Range, value: i128) -> Option<i64> {
    let divisor = match op {
        Op::Div | Op::Rem => value,
        Op::Shr if (0..32).contains(&value) => 1 << value,
        Op::And if (value + 1).count_ones() == 1 => value + 1,
        _ => return None,
    };
    i64::try_from(divisor).ok().filter(|&divisor| divisor > 0 && dividend.low >= 0)
}

fn affine_part(position: &Position) -> Affine {
    let strides = position.strides.iter().enumerate().filter(|(_, stride)| **stride != 0);
    Affine {
        offset: position.offset,
        terms: strides.map(|(dimension, &stride)| (Variable::Dimension(dimension), stride)).collect(),
    }
}

fn add_to(position: &mut Position, affine: &Affine) {
    position.offset += affine.offset;
    affine.strides().for_each(|(dimension, stride)| position.strides[dimension] += stride);
}
