//! Subscripts and patterns on lists, such as the one that `shape` gives.

use super::views::{Subscript, position, range};
use super::{Argument, Value};
use crate::error::counted;
use crate::{Error, ErrorKind, Result};

/// The one subscript that a list takes.
pub(crate) fn only_subscript(subscripts: &[Subscript]) -> Result<Subscript> {
    match subscripts {
        &[only @ (Subscript::At | Subscript::Range)] => Ok(only),
        _ => Err(Error::syntax("a list takes one subscript, which is a position or a range")
            .with_help("to slice it as an array, write `array([a, b])`")),
    }
}

/// The positions that `list[subscript]` chooses. `arguments` has the list, then the subscript's operands.
pub(crate) fn chosen(subscript: Subscript, arguments: &[Argument<'_>]) -> Result<Vec<usize>> {
    let len = arguments[0].items().len();
    if subscript == Subscript::At {
        let whole = format!("a list of {}", counted(len, "item"));
        return Ok(vec![position(&arguments[1], len, &whole)? as usize]);
    }
    let (first, step, count) = range(&arguments[1..], len as i64)?;
    Ok((0..count as i64).map(|item| (first + item * step) as usize).collect())
}

/// `list[subscript]`: one item, or a shorter list.
pub(crate) fn slice<'t>(subscript: Subscript, arguments: &[Argument<'t>]) -> Result<Value<'t>> {
    let (chosen, items) = (chosen(subscript, arguments)?.into_iter(), arguments[0].items());
    let mut values = chosen.clone().map(|position| items[position].value.clone());
    Ok(match &arguments[0].value {
        _ if subscript == Subscript::At => values.next().expect("a position chooses one item"),
        Value::Extents(x, axes) => Value::Extents(*x, chosen.map(|position| axes[position]).collect()),
        _ => Value::List(values.collect()),
    })
}

/// The item at `position` of a list that a pattern of `length` parts takes apart.
pub(crate) fn item<'t>(list: &Argument<'t>, position: usize, length: usize) -> Result<Value<'t>> {
    let items = list.items();
    if !list.is_list() {
        let message = format!("a pattern has {}, but its value is no tuple or list", counted(length, "part"));
        return Err(Error::new(ErrorKind::Type, message)
            .at(list.node)
            .with_help("take an array apart with subscripts"));
    }
    if items.len() == length {
        return Ok(items[position].value.clone());
    }
    let message = format!("a pattern has {}, but this list has {}", counted(length, "part"), items.len());
    let error =
        Error::new(ErrorKind::Shape, message).at(list.node).with_help("give each item a name, or `_`");
    Err(match list.value {
        Value::Extents(x, _) => error.with_label(format!("the array has shape {:?}", x.x.shape())),
        _ => error,
    })
}
