//! A plan as text, for snapshots and `FUSE_DUMP`.

use std::fmt::{self, Display, Formatter};

use super::{Action, Plan, Role};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "plan {}{}", self.name, if self.fast_math { " (fast math)" } else { "" })?;
        for (id, buffer) in self.buffers.iter_enumerated() {
            let role = match buffer.role {
                Role::Input(position) => format!("input {position}"),
                Role::Output => "output".into(),
                Role::Temporary => "temporary".into(),
            };
            writeln!(f, "buffer b{id}: {}[{}], {role}", buffer.dtype, buffer.len)?;
        }
        for (id, monoid) in self.monoids.iter_enumerated() {
            writeln!(f, "monoid m{id}: {monoid}")?;
        }
        for own in &self.loops {
            write!(f, "loop over stages {:?}, {} times:", own.stages, own.passes)?;
            own.variables.iter().try_for_each(|own| write!(f, " b{} <-> b{}", own.current, own.next))?;
            own.running.iter().try_for_each(|&mask| write!(f, ", while b{}", own.variables[mask].current))?;
            writeln!(f)?;
        }
        for (number, stage) in self.stages.iter().enumerate() {
            write!(f, "stage {number}: rows {:?}, axis {:?}", stage.rows, stage.axis)?;
            for inner in stage.products.iter().flat_map(|products| &products.inner) {
                write!(f, ", inner {:?} ({:?})", inner.extents, inner.weights)?;
            }
            if stage.group > 1 {
                write!(f, ", groups of {}", stage.group)?;
            }
            if !stage.needs.is_empty() {
                write!(f, ", after {:?}", stage.needs)?;
            }
            let mut heading = None;
            for (id, step) in stage.steps.iter_enumerated() {
                if heading.replace((step.sweep, step.per_item)) != Some((step.sweep, step.per_item)) {
                    if step.per_item {
                        write!(f, "\n  sweep {}", step.sweep)?
                    } else {
                        write!(f, "\n  each row")?
                    }
                }
                match &step.action {
                    action if action.is_effect() => write!(f, "\n    {action}")?,
                    action @ (Action::Fold(..)
                    | Action::Scan { .. }
                    | Action::Sorting(..)
                    | Action::Loop { .. }) => write!(f, "\n    v{id} = {action}")?,
                    action => write!(f, "\n    v{id}: {} = {action}", step.dtype)?,
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
