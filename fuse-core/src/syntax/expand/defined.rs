//! Calls of the functions of `define!`, and the stand-ins for their results while a macro is checked.

use proc_macro2::Span;

use super::{Expander, Item, Value};
use crate::NodeId;
use crate::graph::Draft;
use crate::syntax::code::{Code, Extent};
use crate::syntax::grammar::Parse;

/// Expands the one function of `code` on stand-ins. Gives the length of its result, if that is a tuple.
pub(in crate::syntax) fn check_definition(code: &Code) -> Parse<Option<usize>> {
    let (mut draft, extent) = (Draft::new(), Extent::of(Span::call_site()));
    let mut expander = Expander::new(code, &mut draft, false);
    let index = code.definitions[0];
    let parameters = code.closures[index].parameters.iter();
    let arguments = parameters.map(|_| expander.stand_in(&[], extent)).collect::<Parse<Vec<_>>>()?;
    let result = expander.apply(Item { value: Value::Closure { index, frame: 0 }, extent }, &arguments)?;
    Ok(if let Value::Tuple(parts) = result.value { Some(expander.tuples[parts].len()) } else { None })
}

/// Adds the function at `position` of [`Code::definitions`] to a builder's `draft`.
pub(in crate::syntax) fn call_definition(
    code: &Code,
    draft: &mut Draft,
    position: usize,
    arguments: &[NodeId],
) -> Parse<NodeId> {
    let index = code.definitions[position];
    let extent = code.closures[index].body.last().expect("a function has a result").extent;
    let arguments: Vec<_> = arguments.iter().map(|&id| Item { value: Value::Node(id), extent }).collect();
    let mut expander = Expander::new(code, draft, true);
    let result = expander.apply(Item { value: Value::Closure { index, frame: 0 }, extent }, &arguments);
    let node = result.and_then(|result| expander.as_node(result));
    draft.forget_places();
    node
}

impl Expander<'_> {
    /// Calls the function that [`Parser::link`](crate::syntax::grammar::Parser::link) numbered `function`.
    pub(super) fn call_defined(&mut self, function: usize, arguments: &[Item], call: Extent) -> Parse<Value> {
        // Only at run time are there places, and the functions' texts.
        if !self.placed {
            let result = self.stand_in(arguments, call)?.value;
            self.results.push((result, function));
            return Ok(result);
        }
        let callee =
            Item { value: Value::Closure { index: self.code.definitions[function], frame: 0 }, extent: call };
        let outer = self.call.replace(self.draft.note_call(call.place().within(self.call)));
        let result = self.apply(callee, arguments).map_err(|mistake| mistake.called_from(call));
        self.call = outer;
        Ok(result?.value)
    }

    /// A value that depends on `arguments`, and may be of any kind.
    pub(super) fn stand_in(&mut self, arguments: &[Item], extent: Extent) -> Parse<Item> {
        let (mut pending, mut operands) = (arguments.to_vec(), Vec::new());
        while let Some(item) = pending.pop() {
            match item.value {
                Value::Node(id) => operands.push(id),
                Value::Tuple(_) => pending.extend(self.parts(item)?),
                Value::Closure { .. } => {}
            }
        }
        Ok(Item { value: Value::Node(self.draft.stand_in(operands)), extent })
    }

    pub(super) fn is_stand_in(&self, item: Item) -> bool {
        matches!(item.value, Value::Node(id) if self.draft.graph().is_stand_in(id))
    }

    /// The parts of `item`, which is to be a tuple of `length`, or one value if that is 1.
    pub(super) fn expected_parts(&mut self, item: Item, length: usize) -> Parse<Vec<Item>> {
        if length > 1 && self.is_stand_in(item) {
            self.take_apart(item, length, item.extent)
        } else {
            self.parts(item)
        }
    }

    /// `item` as one node, with a list for a tuple.
    fn as_node(&mut self, item: Item) -> Parse<NodeId> {
        let parts = self.parts(item)?;
        let nodes = self.nodes(&parts)?;
        match item.value {
            Value::Tuple(_) => self.draft.list(&nodes).map_err(|error| item.extent.blame(error)),
            _ => Ok(nodes[0]),
        }
    }
}
