//! Arithmetic on scalars alone. It runs on the host at each call, and its results reach the
//! device as uniforms, so no scalar's value is ever part of a kernel.

use typed_index_collections::{TiSlice, TiVec};

pub use crate::id::HostId;
use crate::{DType, Error, ErrorKind, Op, Result, Scalar};

/// One step of a [`HostProgram`]. Integers compute as `i128` and floats as `f64`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HostStep {
    /// The scalar input at this position of the graph's inputs.
    Input(usize),
    /// A literal, a number taken from a shape, or a result of those alone.
    Value(Scalar),
    /// Such a result, if it is flawed.
    Flawed(Scalar, Flaw),
    /// An op whose operands are all floats, all integers or all `bool`.
    Map(Op, Vec<HostId>),
    /// An integer or `bool` as a float.
    Float(HostId),
    /// A `bool` or a float as an integer.
    Int(HostId),
    /// A float rounded to the precision of a dtype, with no upper limit on its exponent.
    Round(HostId, DType),
    /// The second operand if the first is true, otherwise the third.
    Select([HostId; 3]),
}

/// How an integer scalar, or a value computed from one, departs from the number that the user meant.
/// The first two are harmless in some uses. The last two are errors in any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Flaw {
    /// A division dropped a remainder, which is right for a position or a count.
    Truncated,
    /// It passed 128 bits, but its low bits are right, which is all that a cast to an integer keeps.
    Wrapped,
    /// A truncated value was used as a float, as in `pow(x, 1 / 3)`.
    TruncatedFloat,
    /// More than the low bits of a wrapped value were used.
    Overflowed,
}

impl Flaw {
    fn as_float(self) -> Flaw {
        match self {
            Flaw::Truncated | Flaw::TruncatedFloat => Flaw::TruncatedFloat,
            Flaw::Wrapped | Flaw::Overflowed => Flaw::Overflowed,
        }
    }
}

/// The result of a [`HostStep`].
#[derive(Clone, Copy, Debug)]
pub struct Computed {
    pub(crate) value: Scalar,
    pub(crate) flaw: Option<Flaw>,
}

/// How a scalar takes a dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Conversion {
    /// By meeting an array, which must not change an integer.
    Implicit,
    /// By `as`.
    Cast,
    /// By being a subscript of an axis of this extent.
    Position(usize),
}

/// A conversion that some values of a scalar fail.
#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub step: HostId,
    pub dtype: DType,
    pub conversion: Conversion,
    /// An error that shows the place in the program, and lacks only its words.
    pub place: Error,
}

/// The scalar part of a plan.
#[derive(Clone, Debug, Default)]
pub struct HostProgram {
    /// The steps, operands first.
    pub steps: TiVec<HostId, HostStep>,
    /// The steps whose results the device needs, each with the [wide](DType::wide) dtype that it is cast to.
    pub uniforms: Vec<(HostId, DType)>,
    pub(crate) checks: Vec<Check>,
    /// The scalar inputs that set a shape or an option. The plan holds for these values only.
    pub pinned: Vec<(usize, Scalar)>,
}

impl HostProgram {
    /// What a uniform holds, if that is the same at every call.
    pub fn fixed(&self, uniform: usize) -> Option<Scalar> {
        let (id, dtype) = self.uniforms[uniform];
        let HostStep::Value(value) = self.steps[id] else { return None };
        Some(value.cast(dtype).value())
    }

    /// Computes the bits of each uniform into `uniforms`. `input` gives the scalar at a position of
    /// the graph's inputs. `values` is working space, which a caller may keep to avoid allocating.
    pub fn evaluate(
        &self,
        input: impl Fn(usize) -> Scalar,
        values: &mut Vec<Computed>,
        uniforms: &mut Vec<u64>,
    ) -> Result<()> {
        let values: &mut TiVec<HostId, Computed> = values.as_mut();
        values.clear();
        for step in &self.steps {
            values.push(step.evaluate(&input, values));
        }
        for Check { step, dtype, conversion, place } in &self.checks {
            values[*step].check(*dtype, *conversion).map_err(|error| error.placed_like(place))?;
        }
        uniforms.clear();
        uniforms.extend(self.uniforms.iter().map(|&(id, dtype)| values[id].value.cast(dtype).bits));
        Ok(())
    }
}

impl Computed {
    /// Refuses to take `dtype` where that would give another number than the user meant.
    pub(crate) fn check(self, dtype: DType, conversion: Conversion) -> Result<()> {
        let implicit = conversion != Conversion::Cast;
        if let (Conversion::Position(extent), index) = (conversion, self.value.to_i128())
            && !(-(extent as i128)..extent as i128).contains(&index)
        {
            let message = format!("index {index} is out of range for an axis of extent {extent}");
            return Err(Error::new(ErrorKind::Shape, message));
        }
        let fits =
            || dtype.integer_range().is_none_or(|(low, high)| (low..=high).contains(&self.value.to_i128()));
        let refuse = |message: &str, help: &str| Err(Error::new(ErrorKind::Type, message).with_help(help));
        match self.flaw {
            Some(Flaw::Wrapped) if !implicit && dtype.is_integer() => Ok(()),
            Some(Flaw::Wrapped | Flaw::Overflowed) => refuse(
                "arithmetic on integer scalars goes past 128 bits",
                "make one of them a float, as in `pow(10.0, 40)`",
            ),
            Some(flaw) if flaw == Flaw::TruncatedFloat || implicit && dtype.is_float() => refuse(
                "a division of integer scalars leaves a remainder, and its result is used as a float",
                "make one of them a float, as in `1.0 / 3`; to round down on purpose, use `floor_divide(a, b)`",
            ),
            _ if implicit && !fits() => refuse(
                &format!("an integer scalar does not fit in {dtype}, the type that it meets"),
                "cast the array to a wider type with `as`, or cast the scalar to wrap it",
            )
            .map_err(|error| error.with_label(format!("the scalar is {}", self.value))),
            _ => Ok(()),
        }
    }
}

impl HostStep {
    pub(crate) fn operands(&self) -> Vec<HostId> {
        self.clone().operands_mut().to_vec()
    }

    pub(crate) fn operands_mut(&mut self) -> &mut [HostId] {
        match self {
            HostStep::Input(_) | HostStep::Value(_) | HostStep::Flawed(..) => &mut [],
            HostStep::Map(_, operands) => operands,
            HostStep::Float(operand) | HostStep::Int(operand) | HostStep::Round(operand, _) => {
                std::slice::from_mut(operand)
            }
            HostStep::Select(operands) => operands,
        }
    }

    pub(crate) fn evaluate(
        &self,
        input: impl Fn(usize) -> Scalar,
        values: &TiSlice<HostId, Computed>,
    ) -> Computed {
        let (value, flaw) = match *self {
            HostStep::Input(position) => (input(position), None),
            HostStep::Value(value) => (value, None),
            HostStep::Flawed(value, flaw) => (value, Some(flaw)),
            HostStep::Float(id) => (values[id].value.to_f64().into(), values[id].flaw.map(Flaw::as_float)),
            HostStep::Int(id) => (values[id].value.to_i128().into(), values[id].flaw),
            HostStep::Round(id, dtype) => (dtype.round(values[id].value.to_f64()).into(), values[id].flaw),
            HostStep::Select([condition, yes, no]) => {
                let taken = values[if values[condition].value == Scalar::Bool(true) { yes } else { no }];
                (taken.value, taken.flaw.max(values[condition].flaw))
            }
            HostStep::Map(op, ref operands) => {
                let operand = |k: usize| values[operands[k]];
                let value = op.evaluate(|k| operand(k).value);
                let flaw = match operand(0).value {
                    Scalar::Int(_) => integer_flaw(op, operand(0), operand(operands.len() - 1)),
                    _ => operands.iter().filter_map(|&id| values[id].flaw).max(),
                };
                (value.expect("the checker gives an op only operands that it takes"), flaw)
            }
        };
        Computed { value, flaw }
    }
}

/// The flaw of `op` on two integers. An op of one operand is given it twice.
fn integer_flaw(op: Op, left: Computed, right: Computed) -> Option<Flaw> {
    let (a, b) = (left.value.to_i128(), right.value.to_i128());
    let wraps = |exact: Option<i128>| exact.is_none().then_some(Flaw::Wrapped);
    let own = match op {
        Op::Add => wraps(a.checked_add(b)),
        Op::Sub => wraps(a.checked_sub(b)),
        Op::Mul => wraps(a.checked_mul(b)),
        Op::Neg | Op::Abs => wraps(a.checked_neg()),
        Op::Pow if b > 0 && a.unsigned_abs() > 1 => {
            wraps(u32::try_from(b).ok().and_then(|b| a.checked_pow(b)))
        }
        Op::Shl | Op::Shr if !(0..128).contains(&b) => Some(Flaw::Overflowed),
        Op::Shl => (a << b >> b != a).then_some(Flaw::Wrapped),
        Op::Div if b == -1 => wraps(a.checked_neg()),
        Op::Div => a.checked_rem(b).filter(|&rest| rest != 0).map(|_| Flaw::Truncated),
        _ => None,
    };
    let inherited = |own: Computed, other: Computed, is_left: bool| match (own.flaw?, op) {
        (Flaw::Truncated, _) if op.row().compares => None,
        (Flaw::Wrapped, Op::And) if other.flaw.is_none() && other.value.to_i128() >= 0 => None,
        (Flaw::Wrapped, Op::Add | Op::Sub | Op::Mul | Op::Neg | Op::And | Op::Or | Op::Xor) => own.flaw,
        (Flaw::Wrapped, Op::Pow | Op::Shl) if is_left => own.flaw,
        (Flaw::Wrapped, _) => Some(Flaw::Overflowed),
        _ => own.flaw,
    };
    own.max(inherited(left, right, true)).max(inherited(right, left, false))
}
