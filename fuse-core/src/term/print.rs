//! A program's terms as text, one to a line.

use std::fmt::{self, Display, Formatter};

use super::{AxisMap, Primitive, Program};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (id, monoid) in self.monoids.iter_enumerated() {
            writeln!(f, "monoid m{id}: {monoid}")?;
        }
        for (id, term) in self.terms.iter_enumerated() {
            write!(f, "{id}: {}{:?} = {}", term.dtype, term.shape, term.primitive)?;
            if !term.operands.is_empty() {
                write!(
                    f,
                    "({})",
                    term.operands.iter().map(|id| id.to_string()).collect::<Vec<_>>().join(", ")
                )?;
            }
            self.facts[id].fault.iter().try_for_each(|fault| write!(f, ", faults in {fault}"))?;
            writeln!(f)?;
        }
        for output in &self.results.outputs {
            write!(f, "return {}", output.value)?;
            output.length.iter().try_for_each(|length| write!(f, " up to {length}"))?;
            writeln!(f)?;
        }
        self.results.assignments.iter().try_for_each(|(input, value)| writeln!(f, "input {input} = {value}"))
    }
}

impl Display for Primitive {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let word = |holds: bool, word| if holds { word } else { "" };
        match self {
            Primitive::Input(position) => write!(f, "input {position}"),
            Primitive::Constant(constant) => write!(f, "{}", constant.value()),
            Primitive::Uniform(uniform) => write!(f, "uniform {uniform}"),
            Primitive::Host(id) => write!(f, "scalar {id}"),
            Primitive::Choice(_) => write!(f, "choice"),
            Primitive::State { right, part } => write!(f, "{}.{part}", if *right { "right" } else { "left" }),
            Primitive::Map(op) => f.write_str(&format!("{op:?}").to_lowercase()),
            Primitive::View(maps) => {
                write!(f, "view [{}] ", maps.iter().map(AxisMap::to_string).collect::<Vec<_>>().join(", "))
            }
            Primitive::Join(axis) => write!(f, "join along {axis} "),
            Primitive::Gather(axis) => write!(f, "gather along {axis} "),
            Primitive::Fold { monoid, axes } => write!(f, "fold m{monoid} along {axes:?} "),
            Primitive::Scan { monoid, axes, exclusive, reverse, restarts } => {
                let kinds = [
                    word(*exclusive, "exclusive "),
                    word(*reverse, "reverse "),
                    word(*restarts, "segmented "),
                ];
                write!(f, "{}scan m{monoid} along {axes:?} ", kinds.concat())
            }
            Primitive::Segments { monoid, axis, lengths } => {
                write!(f, "fold m{monoid} of up to {} along {axis} ", lengths.longest)
            }
            Primitive::Across { monoid, group, .. } => write!(f, "across m{monoid} in groups of {group} "),
            Primitive::Product(weights, columns) => write!(f, "product {weights:?} of {columns} columns "),
            Primitive::Positions(places) => write!(f, "positions {places:?} "),
            Primitive::Sorting(sorting) => write!(f, "{sorting:?} "),
            Primitive::Mark(number) => write!(f, "mark {number} "),
            Primitive::Groups { monoid, axis, .. } => write!(f, "fold m{monoid} by keys along {axis} "),
            Primitive::Update(update) => {
                let maps: Vec<_> = update.maps.iter().map(AxisMap::to_string).collect();
                write!(f, "update [{}] with indices along {:?} ", maps.join(", "), update.axes)
            }
            Primitive::Prefix(axis) => write!(f, "prefix along {axis} "),
            Primitive::Part(part) => write!(f, "part {part} "),
            Primitive::Carried { repeat, part } => write!(f, "variable {part} of loop {repeat}"),
            Primitive::Repeat { number, .. } => write!(f, "repeat loop {number} "),
            Primitive::Final(part) => write!(f, "final variable {part} "),
            Primitive::Scatter(how) => write!(f, "scatter {how:?} "),
            Primitive::Rows { function, axes } => write!(f, "{function:?} along {axes:?} "),
            Primitive::Iota
            | Primitive::Select
            | Primitive::Cast
            | Primitive::Bits
            | Primitive::Guard
            | Primitive::Reshape => f.write_str(&format!("{self:?}").to_lowercase()),
        }
    }
}

impl Display for AxisMap {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|(from, step)| write!(f, "{step} * i{from} + "))?;
        write!(f, "{}", self.offset)
    }
}
