//! What kind of thing each operand may be: a value, a list or a string.

use std::collections::HashMap;

use super::{Graph, Node, NodeId, Subscript};
use crate::error::did_you_mean;
use crate::library::lists::only_subscript;
use crate::library::padding::MODES;
use crate::limits::MAX_RANK;
use crate::{DType, Error, ErrorKind, Function, Result};

/// The parameters and options that may be lists.
const LIST_PARAMETERS: &[&str] =
    &["shape", "arrays", "axis", "axes", "size", "step", "outputs", "variables", "cotangents", "tangents"];
/// Those that may be lists of lists too.
const NESTED_PARAMETERS: &[&str] = &["items", "width"];

/// What is known of a list before any shape is.
#[derive(Clone, Copy)]
struct Bulk {
    /// 1, unless it holds lists.
    depth: usize,
    /// The most items that it can have, with those of the lists inside it.
    items: usize,
}

/// The nodes of a graph that are lists: `[a, b]`, `shape(x)`, and ranges of those.
#[derive(Default)]
pub(super) struct Lists(HashMap<NodeId, Bulk>);

impl Lists {
    /// Notes the node `id`, which is the graph's latest.
    pub fn note(&mut self, graph: &Graph, id: NodeId) {
        let operands = graph.operands(id);
        let bulk = match graph.node(id) {
            Node::List => Some(Bulk {
                depth: 1 + operands.iter().map(|&item| self.depth(item)).max().unwrap_or(0),
                items: operands
                    .iter()
                    .map(|&item| self.items(item))
                    .fold(operands.len(), usize::saturating_add),
            }),
            Node::Call(function) if function.gives_list() => Some(Bulk { depth: 1, items: MAX_RANK }),
            Node::Call(function) if let Some(model) = function.result_like() => {
                self.0.get(&operands[model]).copied()
            }
            Node::Slice(subscripts) if subscripts[..] == [Subscript::Range] => {
                self.0.get(&operands[0]).copied()
            }
            _ => None,
        };
        self.0.extend(bulk.map(|bulk| (id, bulk)));
    }

    pub fn contains(&self, id: NodeId) -> bool {
        self.0.contains_key(&id)
    }

    fn depth(&self, id: NodeId) -> usize {
        self.0.get(&id).map_or(0, |bulk| bulk.depth)
    }

    /// The most items that `id` can have at all depths; 0 if it is no list.
    pub fn items(&self, id: NodeId) -> usize {
        self.0.get(&id).map_or(0, |bulk| bulk.items)
    }

    /// Checks that `id` can be an item of a list.
    pub fn check_item(&self, graph: &Graph, id: NodeId) -> Result<()> {
        match self.depth(id) {
            0 => self.check_value(graph, id),
            MAX_RANK.. => Err(Error::new(ErrorKind::Limit, format!("lists nest more than {MAX_RANK} deep"))),
            _ => Ok(()),
        }
    }

    /// Checks that `id` can take `subscripts`.
    pub fn check_subscripted(&self, graph: &Graph, id: NodeId, subscripts: &[Subscript]) -> Result<()> {
        match (self.depth(id), subscripts) {
            (0, _) => self.check_value(graph, id),
            (1, _) => only_subscript(subscripts).map(drop),
            _ => Err(Error::syntax("a list of lists takes no subscript")
                .with_help("to slice it as an array, write `array([[a, b], [c, d]])`")),
        }
    }

    /// Checks that `id` can be the parameter or option `parameter`.
    pub fn check_argument(&self, graph: &Graph, parameter: &str, id: NodeId) -> Result<()> {
        let takes_list = LIST_PARAMETERS.contains(&parameter);
        match self.depth(id) {
            _ if graph.is_stand_in(id) => Ok(()),
            _ if parameter == "mode" => check_word(graph, id, parameter, &MODES.map(|(name, _)| name)),
            _ if parameter == "dtype" => check_dtype(graph, id),
            1.. if NESTED_PARAMETERS.contains(&parameter) => Ok(()),
            1 if takes_list => Ok(()),
            2.. if takes_list => Err(Error::syntax("expected a list of values, found a list of lists")
                .at(id)
                .with_help("write its items out, as in `[a, b, c]`")),
            0 if ["arrays", "items"].contains(&parameter) => {
                Err(Error::syntax(format!("expected a list of {parameter}"))
                    .at(id)
                    .with_help("write `[a, b]`"))
            }
            _ => self.check_value(graph, id),
        }
    }

    /// Checks that `id` is an array or a scalar.
    pub fn check_value(&self, graph: &Graph, id: NodeId) -> Result<()> {
        let (found, help) = match graph.node(id) {
            Node::List => ("a list", "make an array of it with `array([a, b])`"),
            _ if self.contains(id) => {
                ("a list", "take one item, as in `shape(x)[0]`, or all with `array(shape(x))`")
            }
            Node::Absent => ("`None`", "`None` adds an axis, as in `x[.., None]`, or leaves an option out"),
            Node::Text(_) => ("a string", "a string only chooses an option, as in `mode = \"edge\"`"),
            _ => return Ok(()),
        };
        Err(Error::syntax(format!("expected a value, found {found}")).at(id).with_help(help))
    }
}

fn check_dtype(graph: &Graph, id: NodeId) -> Result<()> {
    let checked = match graph.node(id) {
        Node::Text(name) => name.parse::<DType>().map(drop),
        Node::Input(_) => Ok(()),
        _ => Err(Error::syntax("expected a dtype").with_help("name one, such as `f32`")),
    };
    checked.map_err(|error| error.at(id))
}

/// Checks that `id` is one of `words`. No other string can be an operand, so no other reaches generated code.
fn check_word(graph: &Graph, id: NodeId, option: &str, words: &[&str]) -> Result<()> {
    let all =
        format!("use one of {}", words.iter().map(|word| format!("{word:?}")).collect::<Vec<_>>().join(", "));
    let Node::Text(text) = graph.node(id) else {
        return Err(Error::syntax(format!("`{option}` takes a string")).at(id).with_help(all));
    };
    if words.contains(&text.as_str()) {
        return Ok(());
    }
    // PyTorch has other names for two of NumPy's modes.
    let meant = match text.as_str() {
        "replicate" => "edge",
        "circular" => "wrap",
        other => other,
    };
    let help = did_you_mean(meant, words.iter().copied()).unwrap_or(all);
    Err(Error::syntax(format!("there is no `{option}` {text:?}")).at(id).with_help(help))
}

impl Function {
    fn gives_list(self) -> bool {
        self.name() == "shape" || self.tuple_len().is_some()
    }

    /// How many results it has, if it has several. They are a tuple in a program's text, and a list in its graph.
    pub(crate) fn tuple_len(self) -> Option<usize> {
        (self.name() == "topk").then_some(2)
    }
}
