//! Whether a call's arguments suit its program: their names and number, their device, and what may be written.

use gpu_fuse_core::error::counted;
use gpu_fuse_core::graph::Node;
use gpu_fuse_core::syntax::constant_meant;
use gpu_fuse_core::{ArraySpec, Error, ErrorKind, Result};

use super::Program;
use super::call::Input;
use crate::array::layout::Layout;
use crate::{Arg, Array, Device};

fn mistake(message: String, help: &str) -> Error {
    Error::new(ErrorKind::Argument, message).with_help(help)
}

impl Program {
    /// Values given by name, in the order of [`inputs`](Program::inputs). Each input must be named once.
    pub fn in_order<T: Clone>(&self, named: &[(&str, T)]) -> Result<Vec<T>> {
        let mut ordered = vec![None; self.inputs().len()];
        for (name, value) in named {
            if ordered[self.position(name)?].replace(value.clone()).is_some() {
                return Err(self.bad_arguments(format!("`{name}` is given twice")));
            }
        }
        ordered
            .into_iter()
            .enumerate()
            .map(|(input, value)| value.ok_or_else(|| self.not_given(input)))
            .collect()
    }

    /// Any free name is an input, so a misspelt name or a missing `let` ends up here.
    fn not_given(&self, input: usize) -> Error {
        let (graph, name) = (self.graph(), &self.inputs()[input]);
        let mut error = self.bad_arguments(format!("`{name}` is not given"));
        if graph.assigns(input) {
            let help =
                format!("an assignment writes into an input; name a new value with `let {name} = ...;`");
            error = error.with_help(help);
        } else if let Some(help) = constant_meant(name) {
            error = error.with_help(help);
        }
        let mention = graph.ids().find(|&id| *graph.node(id) == Node::Input(input));
        graph.locate(mention.into_iter().fold(error, Error::at))
    }

    pub(super) fn position(&self, name: &str) -> Result<usize> {
        let position = self.inputs().iter().position(|input| input == name);
        position.ok_or_else(|| self.bad_arguments(format!("there is no input named `{name}`")))
    }

    #[inline]
    pub(crate) fn expect_arguments(&self, count: usize) -> Result<()> {
        if count == self.inputs().len() {
            return Ok(());
        }
        Err(self.bad_arguments(format!(
            "the program takes {}, not {count}",
            counted(self.inputs().len(), "argument")
        )))
    }

    #[inline]
    pub(crate) fn expect_outputs(&self, count: usize) -> Result<()> {
        match self.graph.outputs().len() {
            outputs if outputs == count => Ok(()),
            outputs => Err(Error::new(
                ErrorKind::Argument,
                format!("the program has {}, not {count}", counted(outputs, "output")),
            )),
        }
    }

    #[cold]
    fn bad_arguments(&self, message: String) -> Error {
        Error::new(ErrorKind::Argument, message).with_help(match self.inputs() {
            [] => "the program has no inputs".into(),
            inputs => format!("the program's inputs are `{}`", inputs.join("`, `")),
        })
    }

    /// What errors call the argument or preallocated output at `position`.
    pub(super) fn name(&self, position: usize) -> String {
        match self.inputs().get(position) {
            Some(name) => format!("`{name}`"),
            None if position - self.inputs().len() >= self.graph.outputs().len() => {
                "the scratch memory".into()
            }
            None => format!("output {}", position - self.inputs().len()),
        }
    }

    /// The device to run on, unless there is neither an array nor a `named` one.
    pub(super) fn choose_device<'a>(
        &self,
        named: Option<&'a Device>,
        all: &[Input<'a>],
    ) -> Result<Option<&'a Device>> {
        let mut chosen = named.map(|device| (device, None));
        let arrays = all
            .iter()
            .enumerate()
            .flat_map(|(position, input)| input.arrays().iter().map(move |&array| (position, array)));
        for (position, array) in arrays {
            let (device, holder) = *chosen.get_or_insert((array.device(), Some(position)));
            if !device.shares_memory_with(array.device()) {
                let holder = holder.map_or("the call".into(), |holder| self.name(holder));
                let (name, other) = (self.name(position), array.device());
                let context =
                    if format!("{device:?}") == format!("{other:?}") { " in another context" } else { "" };
                let message = format!("{holder} is on {device:?}, but {name} is on {other:?}{context}");
                return Err(mistake(message, "move one with `to_device`"));
            }
            if named.is_none() && device.stream().is_some_and(|stream| stream.is_default) {
                chosen = Some((array.device(), Some(position)));
            }
        }
        Ok(chosen.map(|(device, _)| device))
    }

    /// Checks that whatever the call writes may be written, and is no other argument's memory.
    pub(super) fn check_assigned(&self, args: &[Arg<'_>], all: &[Input<'_>]) -> Result<()> {
        let assigned = self.graph.assignments().iter().map(|(position, _)| *position);
        for position in assigned.chain(args.len()..all.len()) {
            let name = || self.name(position);
            if matches!(all[position], Input::Scalar(_) | Input::Setting(_)) {
                return Err(mistake(
                    format!("{} is assigned, but is a scalar, a shape or a dtype", name()),
                    "use `let` for a new value",
                ));
            }
            if args.get(position).is_some_and(|arg| !arg.is_assignable()) {
                return Err(mistake(
                    format!("{} is assigned, but was passed to be read", name()),
                    "pass `&mut array`",
                ));
            }
            // `check_lists` does the rest for a list.
            let Input::Array { array, layout } = all[position] else { continue };
            if array.is_read_only() {
                return Err(mistake(
                    format!("{} is assigned, but is read-only", name()),
                    "assign a `copy()`",
                ));
            }
            for (other_position, other) in all.iter().enumerate() {
                if let Input::Array { array: other, layout: other_layout } = other
                    && other_position != position
                    && layout
                        .may_overlap(other_layout, other.address().wrapping_sub(array.address()) as isize)
                {
                    let message =
                        format!("{} is assigned, but overlaps {}", name(), self.name(other_position));
                    return Err(mistake(message, "pass a `copy()` of one, or use one name for both"));
                }
            }
        }
        Ok(())
    }
}

/// Checks the array that [`Program::call_into`] is to write an output to.
pub(super) fn check_target(
    output: usize,
    wanted: &Layout,
    is_length_lost: bool,
    array: &Array,
    layout: &Layout,
) -> Result<()> {
    if is_length_lost {
        let message = format!("output {output} is filtered, so its length is not known beforehand");
        return Err(mistake(message, "use `call` or `call_outlined`"));
    }
    if (wanted.dtype, &wanted.shape) != (layout.dtype, &layout.shape) {
        let kind = if wanted.dtype == layout.dtype { ErrorKind::Shape } else { ErrorKind::Type };
        let (wanted, given) =
            (format!("{}{:?}", wanted.dtype, wanted.shape), format!("{}{:?}", layout.dtype, layout.shape));
        return Err(Error::new(
            kind,
            format!("output {output} is {wanted}, but the array for it is {given}"),
        ));
    }
    if !layout.is_dense() || !array.address().is_multiple_of(ArraySpec::ALIGNMENT) {
        let message = format!("the array for output {output} is not contiguous and aligned to 16 bytes");
        return Err(mistake(message, "assign it in the program instead: `out = …;`"));
    }
    Ok(())
}

/// Checks the array that [`Program::call_outlined`] is to use as `bytes` of scratch memory.
pub(super) fn check_scratch(bytes: usize, array: &Array, layout: &Layout) -> Result<()> {
    if layout.is_dense() && layout.bytes() >= bytes && array.address().is_multiple_of(ArraySpec::ALIGNMENT) {
        return Ok(());
    }
    let message = format!("the scratch memory is not {bytes} contiguous bytes, aligned to 16");
    Err(mistake(message, "allocate `Outline::scratch_bytes` for these arguments"))
}
