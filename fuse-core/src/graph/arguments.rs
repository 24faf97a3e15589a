//! Matches a call's arguments to a function's row, and says how to mend those that do not match.

use super::NodeId;
use crate::error::{counted, did_you_mean};
use crate::{Error, Function, Result};

/// Checks that `function` takes `given` arguments by position.
pub(crate) fn check_arity(function: Function, given: usize) -> Result<()> {
    let (name, wanted) = (function.name(), function.parameters().len());
    if given == wanted {
        return Ok(());
    }
    let help = match (name, given) {
        ("max" | "min", 2) => format!(
            "use `{name}imum(a, b)` to compare two values, or `{name}(x, axis = k)` to reduce along an axis"
        ),
        ("maximum" | "minimum", 1) => format!("use `{}(x)` to reduce an array", &name[..3]),
        ("reshape" | "broadcast_to", 3..) => format!("a shape is one list, as in `{name}(x, [2, 3])`"),
        ("array" | "stack", 2..) => format!("the items are one list, as in `{name}([a, b])`"),
        ("arange", 2..) => "it counts from 0: write `start + step * arange(n)`".to_owned(),
        _ if given > wanted && !function.options().is_empty() => {
            format!("options are given by name: `{}`", usage(function))
        }
        _ => format!("write `{}`", usage(function)),
    };
    Err(Error::syntax(format!("`{name}` takes {}, not {given}", counted(wanted, "argument"))).with_help(help))
}

/// The options of one call, in the order of its function's row.
pub(crate) struct Options {
    pub function: Function,
    pub values: Vec<Option<NodeId>>,
}

impl Options {
    /// No option is given yet.
    pub fn new(function: Function) -> Options {
        Options { function, values: vec![None; function.options().len()] }
    }

    /// Gives the option `name`.
    pub fn set(&mut self, name: &str, value: NodeId) -> Result<()> {
        let known = self.function.options();
        let Some(position) = known.iter().position(|option| *option == name) else {
            let meant = match name {
                "dim" | "dims" | "axes" if known.contains(&"axis") => "axis",
                "correction" => "ddof",
                "minlength" => "length",
                "epsilon" => "eps",
                "constant_values" => "value",
                "stride" | "strides" => "step",
                _ => name,
            };
            let help = match name {
                "dtype" => "convert with `as`, as in `x as f64`".to_owned(),
                _ if !self.function.name().starts_with(char::is_alphabetic) => {
                    "give it to a function, as in `(a * b).sum().axis(0)`".to_owned()
                }
                _ => did_you_mean(meant, known.iter().copied())
                    .unwrap_or_else(|| format!("write `{}`", usage(self.function))),
            };
            return Err(
                Error::syntax(format!("`{}` has no option `{name}`", self.function.name())).with_help(help)
            );
        };
        match self.values[position].replace(value) {
            Some(_) => {
                Err(Error::syntax(format!("the option `{name}` is given twice")).with_help("remove one"))
            }
            None => Ok(()),
        }
    }

    /// Checks that no required option is left out.
    pub fn check_complete(&self) -> Result<()> {
        let function = self.function;
        let mut options = function.options().iter().zip(&self.values);
        match options.find(|(option, value)| value.is_none() && function.requires(option)) {
            Some((option, _)) => {
                Err(Error::syntax(format!("`{}` needs the option `{option}`", function.name()))
                    .with_help(format!("write `{}`", usage(function))))
            }
            None => Ok(()),
        }
    }
}

/// A call of `function` with all its parameters and options.
fn usage(function: Function) -> String {
    let parameters = function.parameters().iter().map(|&parameter| parameter.to_owned());
    let options = function.options().iter().map(|option| format!("{option} = ..."));
    format!("{}({})", function.name(), parameters.chain(options).collect::<Vec<_>>().join(", "))
}
