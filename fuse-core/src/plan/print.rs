//! A plan as text, for snapshots and `FUSE_DUMP`.

use std::fmt::{self, Display, Formatter};

use super::{Access, Action, Plan, Position, Role, StepId};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "plan {}{}", self.name, if self.fast_math { " (fast math)" } else { "" })?;
        for (id, buffer) in self.buffers.iter().enumerate() {
            let role = match buffer.role {
                Role::Input(position) => format!("input {position}"),
                Role::Output => "output".into(),
                Role::Temporary => "temporary".into(),
            };
            writeln!(f, "buffer b{id}: {}[{}], {role}", buffer.dtype, buffer.len)?;
        }
        for (id, monoid) in self.monoids.iter().enumerate() {
            writeln!(
                f,
                "monoid m{id}: {}, identity ({}), combined ({})",
                monoid.name,
                list(&monoid.identity),
                list(&monoid.combined)
            )?;
            for (id, (action, dtype)) in monoid.steps.iter().enumerate() {
                writeln!(f, "  v{id}: {dtype} = {action}")?;
            }
        }
        for (number, stage) in self.stages.iter().enumerate() {
            write!(f, "stage {number}: rows {:?}, axis {:?}", stage.rows, stage.axis)?;
            if stage.group > 1 {
                write!(f, ", groups of {}", stage.group)?;
            }
            if !stage.needs.is_empty() {
                write!(f, ", after {:?}", stage.needs)?;
            }
            let mut heading = None;
            for (id, step) in stage.steps.iter().enumerate() {
                if heading.replace((step.sweep, step.per_item)) != Some((step.sweep, step.per_item)) {
                    if step.per_item {
                        write!(f, "\n  sweep {}", step.sweep)?
                    } else {
                        write!(f, "\n  each row")?
                    }
                }
                match &step.action {
                    action if action.is_effect() => write!(f, "\n    {action}")?,
                    action @ (Action::Fold(..) | Action::Scan { .. } | Action::Loop { .. }) => {
                        write!(f, "\n    v{id} = {action}")?
                    }
                    action => write!(f, "\n    v{id}: {} = {action}", step.dtype)?,
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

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
            Action::Counter { count, step } => write!(f, "counter to {count}, times {step}"),
            Action::Loop { monoid, count, state, rest } => {
                write!(f, "loop m{monoid}({}) {count} times, then ({})", list(state), list(rest))
            }
            Action::Part(whole, part) => write!(f, "v{whole}.{part}"),
            Action::Store { access, value, mask } => {
                write!(f, "store {access} = v{value}{}", condition(mask))
            }
            Action::Add { access, value, mask } => write!(f, "add {access} += v{value}{}", condition(mask)),
            Action::Across { monoid, operands, buffers } => {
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
