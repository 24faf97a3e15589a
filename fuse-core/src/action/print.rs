//! Actions and monoids as text.

use std::fmt::{self, Display, Formatter};

use super::{Access, Action, Monoid, Position, StepId};
use crate::Op;

fn list(steps: &[StepId]) -> String {
    steps.iter().map(|step| format!("v{step}")).collect::<Vec<_>>().join(", ")
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let condition = |mask: &Option<StepId>| mask.map_or(String::new(), |mask| format!(" if v{mask}"));
        match self {
            Action::Constant(constant) => write!(f, "{}", constant.value()),
            Action::Uniform(uniform) => write!(f, "uniform {uniform}"),
            Action::State { right, part } => write!(f, "{}.{part}", if *right { "right" } else { "left" }),
            Action::Index(position) => write!(f, "index {position}"),
            Action::Load(access) => write!(f, "load {access}"),
            Action::Map(op, operands) => {
                write!(f, "{}({})", format!("{op:?}").to_lowercase(), list(operands))
            }
            Action::Select(operands) => write!(f, "select({})", list(operands)),
            Action::Cast(operand) => write!(f, "cast(v{operand})"),
            Action::Bits(operand) => write!(f, "bits(v{operand})"),
            Action::Fold(monoid, operands) => write!(f, "fold m{monoid}({})", list(operands)),
            Action::Scan { monoid, operands, exclusive } => {
                write!(f, "{}scan m{monoid}({})", if *exclusive { "exclusive " } else { "" }, list(operands))
            }
            Action::Sorting(sorting, operands) => {
                write!(f, "{}({})", format!("{sorting:?}").to_lowercase(), list(operands))
            }
            Action::Counter { count, step, .. } => write!(f, "counter to {count}, times {step}"),
            Action::Loop { monoid, count, passes: Some(passes), state, rest } => {
                write!(
                    f,
                    "loop m{monoid}({}) v{passes} times of {count}, after ({})",
                    list(state),
                    list(rest)
                )
            }
            Action::Loop { monoid, count, state, rest, .. } => {
                write!(f, "loop m{monoid}({}) {count} times, then ({})", list(state), list(rest))
            }
            Action::Span { span, access, bounds: [start, end], identity } => {
                let op = format!("{:?}", span.op).to_lowercase();
                write!(f, "span {op}({access} by {}) from v{start} to v{end}, or v{identity}", span.stride)
            }
            Action::Product { depth, left, right, length } => {
                write!(f, "product {depth}(v{left}, v{right})")?;
                length.iter().try_for_each(|length| write!(f, " up to v{length}"))
            }
            Action::Part(whole, part) => write!(f, "v{whole}.{part}"),
            Action::Store { access, value, mask } => {
                write!(f, "store {access} = v{value}{}", condition(mask))
            }
            Action::Add { op: Op::Add, access, value, mask, .. } => {
                write!(f, "add {access} += v{value}{}", condition(mask))
            }
            Action::Add { access, value, mask, .. } => {
                write!(f, "lift {access} to v{value}{}", condition(mask))
            }
            Action::Across { monoid, operands, buffers, .. } => {
                write!(f, "across m{monoid}({}) to buffers {buffers:?}", list(operands))
            }
            Action::Raise(code) => write!(f, "raise v{code}"),
        }
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "b{} {}", self.buffer, self.position)
    }
}

impl Display for Position {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.strides)?;
        if self.offset != 0 {
            write!(f, " {:+}", self.offset)?;
        }
        self.dynamic.iter().try_for_each(|step| write!(f, " + v{step}"))
    }
}

impl Display for Monoid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}, identity ({}), combined ({})", self.name, list(&self.identity), list(&self.combined))?;
        self.steps
            .iter_enumerated()
            .try_for_each(|(id, (action, dtype))| write!(f, "\n  v{id}: {dtype} = {action}"))
    }
}
