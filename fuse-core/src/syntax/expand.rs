//! Runs parsed code to make its graph: variables, tuples and closures exist only here.
//!
//! Tuples and frames live in arenas, so values are `Copy` and dropping them never recurses.
//! Every instruction and binding costs fuel, which bounds a program whose closures multiply.

mod choice;
mod defined;

use proc_macro2::Span;

pub(super) use self::defined::{call_definition, check_definition};
use super::code::{Action, Builtin, Call, Code, Extent, Instruction, Pattern, Variable};
use super::grammar::Parse;
use super::{Mistake, hints, literal};
use crate::error::counted;
use crate::graph::{Draft, Node, Options, check_arity, pattern_mismatch};
use crate::limits::{MAX_EXPANSION, MAX_NESTING};
use crate::{Error, ErrorKind, Function, Graph, NodeId};

pub(super) struct Expanded {
    pub graph: Graph,
    pub returns_tuple: bool,
    /// In a macro, the defined function whose result is the program's.
    pub result_of: Option<usize>,
}

/// The graph of `code`. Its nodes know their places only if `placed`.
pub(super) fn expand(code: &Code, placed: bool) -> Parse<Expanded> {
    let mut draft = Draft::new();
    if code.fast_math {
        draft.set_fast_math();
    }
    let mut expander = Expander::new(code, &mut draft, placed);
    let result = expander.run(&code.main, 0)?.pop();
    let items = result.map_or(Ok(Vec::new()), |result| expander.parts(result))?;
    let extent = code.main.last().map_or(Extent::of(Span::call_site()), |last| last.extent);
    let graph =
        expander.draft.finish(&expander.nodes(&items)?).map_err(|error| blame(error, &items, extent))?;
    let result = result.map(|result| result.value);
    let result_of =
        expander.results.iter().find(|(value, _)| Some(*value) == result).map(|&(_, function)| function);
    Ok(Expanded { graph, returns_tuple: matches!(result, Some(Value::Tuple(_))), result_of })
}

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Node(NodeId),
    Tuple(usize),
    Closure { index: usize, frame: usize },
}

/// A value, and the expression that gave it at this use.
#[derive(Clone, Copy)]
struct Item {
    value: Value,
    extent: Extent,
}

struct Frame {
    parent: usize,
    slots: Vec<Option<Value>>,
}

struct Expander<'a> {
    code: &'a Code,
    draft: &'a mut Draft,
    frames: Vec<Frame>,
    tuples: Vec<Vec<Item>>,
    fuel: usize,
    depth: usize,
    placed: bool,
    /// The call of a defined function that is being expanded.
    call: Option<usize>,
    /// In a macro, the stand-in for the result of each such call, with its function.
    results: Vec<(Value, usize)>,
}

impl<'a> Expander<'a> {
    fn new(code: &'a Code, draft: &'a mut Draft, placed: bool) -> Expander<'a> {
        let (frames, (tuples, call, results)) =
            (vec![Frame { parent: 0, slots: Vec::new() }], Default::default());
        Expander { code, draft, frames, tuples, fuel: MAX_EXPANSION, depth: 0, placed, call, results }
    }

    /// Gives what `instructions` leave on the stack.
    fn run(&mut self, instructions: &[Instruction], frame: usize) -> Parse<Vec<Item>> {
        let mut stack = Vec::new();
        for &Instruction { ref action, extent } in instructions {
            self.spend(1, extent)?;
            let items = stack.split_off(stack.len() - action.pops());
            self.set_places(extent, &items);
            let value = match action {
                Action::Let(pattern) => {
                    self.bind(pattern, items[0], frame)?;
                    continue;
                }
                Action::Assign(slot) => {
                    let assignment = self.add_node(action, &items, extent)?;
                    self.store(frame, *slot, Value::Node(assignment));
                    continue;
                }
                Action::For { .. } | Action::Break(_) | Action::Repeat(_) => {
                    self.control(action, items, frame, extent)?;
                    continue;
                }
                Action::Group => items[0].value,
                Action::Load(variable) => self.load(*variable, frame),
                Action::Closure(index) => Value::Closure { index: *index, frame },
                Action::Tuple(_) => self.tuple(items),
                Action::If => self.choose([items[0], items[1], items[2]], extent, 0)?,
                Action::Call(call) => self.call(call, &items, frame, extent)?,
                _ => Value::Node(self.add_node(action, &items, extent)?),
            };
            stack.push(Item { value, extent });
        }
        Ok(stack)
    }

    fn set_places(&mut self, whole: Extent, operands: &[Item]) {
        let place = |item: &Item| match item.value {
            Value::Node(id) => Some((id, item.extent.place().within(self.call))),
            _ => None,
        };
        if self.placed {
            self.draft.place = Some(whole.place().within(self.call));
            // A value that is several of the operands gets the place of the first.
            self.draft.operand_places = operands.iter().rev().filter_map(place).collect();
        }
    }

    /// Begins, leaves or ends a loop.
    fn control(&mut self, action: &Action, mut items: Vec<Item>, frame: usize, extent: Extent) -> Parse {
        if let Action::Repeat(slots) = action {
            items.iter_mut().zip(slots).for_each(|(item, slot)| item.extent = slot.1);
            self.set_places(extent, &items);
        }
        let (operands, blamed) = (self.nodes(&items)?, |error| blame(error, &items, extent));
        let (slots, values) = match action {
            Action::For { counter, variables } => {
                let begun = self.draft.begin_loop([operands[0], operands[1]], &operands[2..]);
                let (count, values) = begun.map_err(blamed)?;
                self.bind(counter, Item { value: Value::Node(count), extent }, frame)?;
                (variables.clone(), values)
            }
            Action::Repeat(slots) => {
                (slots.iter().map(|slot| slot.0).collect(), self.draft.end_loop(&operands).map_err(blamed)?)
            }
            _ => return self.draft.break_loop(operands[0], &operands[1..]).map_err(blamed),
        };
        slots.into_iter().zip(values).for_each(|(slot, value)| self.store(frame, slot, Value::Node(value)));
        Ok(())
    }

    /// Performs an action that makes one node of its operands.
    fn add_node(&mut self, action: &Action, items: &[Item], extent: Extent) -> Parse<NodeId> {
        let operands = self.nodes(items)?;
        let draft = &mut self.draft;
        match action {
            &Action::Number(value, None) => draft.literal(value),
            &Action::Number(value, Some(dtype)) => literal::check_fits(value, dtype)
                .and_then(|()| draft.literal(value))
                .and_then(|literal| draft.cast(literal, dtype)),
            Action::Text(text) => draft.text(text),
            Action::Input(name) => Ok(draft.input(name)),
            Action::List(_) => draft.list(&operands),
            Action::Cast(dtype) => draft.cast(operands[0], *dtype),
            Action::If => draft.select(operands[0], operands[1], operands[2]),
            &Action::Update(op) => draft.update(operands[0], op, operands[1]),
            Action::Assign(_) => draft.assign(operands[0], operands[1]),
            Action::Slice { subscripts, present } => {
                let mut given = operands[1..].iter().copied();
                let bounds: Vec<_> =
                    present.iter().map(|present| present.then(|| given.next()).flatten()).collect();
                self.fuel = self.fuel.saturating_sub(subscripts.len());
                draft.slice(operands[0], subscripts, &bounds)
            }
            _ => Ok(draft.absent()),
        }
        .map_err(|error| blame(error, items, extent))
    }

    fn call(&mut self, call: &Call, items: &[Item], frame: usize, extent: Extent) -> Parse<Value> {
        let (arguments, values) = items.split_at(call.arguments);
        let variable = call.variable.map(|variable| self.load(variable, frame));
        let closure = variable.filter(|&value| {
            matches!(value, Value::Closure { .. })
                || call.builtin.is_none() && self.is_stand_in(Item { value, extent })
        });
        match (closure, call.builtin, call.options.first()) {
            (None, Some(Builtin::Function(function)), _) => {
                check_arity(function, arguments.len()).map_err(|error| {
                    self.module_prefix(arguments).unwrap_or_else(|| call.name.blame(error))
                })?;
                let mut options = Options::new(function);
                for ((name, at), value) in call.options.iter().zip(self.nodes(values)?) {
                    options.set(name, value).map_err(|error| at.blame(error))?;
                }
                options.check_complete().map_err(|error| call.name.blame(error))?;
                if function.is_fold() {
                    return self.fold(items, &options, extent);
                }
                if let Some(model) = function.result_like() {
                    return self.derivative(arguments, &options, arguments[model], extent);
                }
                let node = self.draft.call(&self.nodes(arguments)?, &options);
                let value = Value::Node(node.map_err(|error| blame(error, items, extent))?);
                let Some(len) = function.tuple_len() else { return Ok(value) };
                self.take_apart(Item { value, extent }, len, extent).map(|parts| self.tuple(parts))
            }
            (None, None, _) => {
                Err(call.name.mistake("this is a value, not a closure", "to multiply, write `*`"))
            }
            (_, _, Some((_, at))) => Err(at.mistake("closures and `map` take no options", "remove the name")),
            (Some(value), _, None) => Ok(self.apply(Item { value, extent: call.name }, arguments)?.value),
            (None, Some(Builtin::Map), None) => self.map(arguments, call.name),
            (None, Some(Builtin::Defined(function)), None) => self.call_defined(function, arguments, extent),
        }
    }

    /// `np.sum(x)` reads as `sum(np, x)`, and so first shows as one argument too many.
    fn module_prefix(&self, arguments: &[Item]) -> Option<Mistake> {
        let &[Item { value: Value::Node(first), extent }, _, ..] = arguments else { return None };
        hints::module_prefix(&self.draft.graph().describe(first), extent)
    }

    fn map(&mut self, arguments: &[Item], name: Extent) -> Parse<Value> {
        let &[data, closure] = arguments else {
            let message = format!("`map` takes 2 arguments, not {}", arguments.len());
            return Err(name.mistake(message, "write `map(x, |v| ...)` or `map((x, y), |(a, b)| ...)`"));
        };
        let parts = self.parts(data)?;
        let data = self.nodes(&parts)?;
        // `|a, b|` may stand for `|(a, b)|`.
        let spread = matches!(closure.value, Value::Closure { index, .. } if self.code.closures[index].parameters.len() > 1);
        let result = self.apply(closure, if spread { &parts } else { &arguments[..1] })?;
        let results = self.parts(result)?;
        let visited = self.draft.check_map(&data, &self.nodes(&results)?);
        self.spend(visited.map_err(|error| blame(error, &results, result.extent))?, name)?;
        Ok(result.value)
    }

    /// `reduce` or `scan`, whose `items` start with the data, the initial state and the closure.
    fn fold(&mut self, items: &[Item], options: &Options, extent: Extent) -> Parse<Value> {
        let init = self.parts(items[1])?;
        let data = self.expected_parts(items[0], init.len())?;
        let init = self.expected_parts(items[1], data.len())?;
        let fold = self.draft.begin_fold(&self.nodes(&data)?, &self.nodes(&init)?);
        let fold = fold.map_err(|error| blame(error, &[data, init].concat(), extent))?;
        let states = [&fold.left, &fold.right].map(|parts| self.shaped_like(items[0], parts, extent));
        let result = self.apply(items[2], &states)?;
        let results = self.expected_parts(result, fold.left.len())?;
        self.set_places(extent, &[items, &results].concat());
        let parts = self.draft.end_fold(&fold, &self.nodes(&results)?, options);
        let parts = parts.map_err(|error| blame(error, &[&results, &items[3..]].concat(), result.extent))?;
        Ok(self.shaped_like(items[0], &parts, extent).value)
    }

    /// `grad`, `vjp` or `jvp`. The graph has lists for their tuples, and the result is a tuple if `model` is one.
    fn derivative(
        &mut self,
        arguments: &[Item],
        options: &Options,
        model: Item,
        extent: Extent,
    ) -> Parse<Value> {
        let (mut operands, mut items) = (Vec::new(), Vec::new());
        for &argument in arguments {
            let parts = self.parts(argument)?;
            let nodes = self.nodes(&parts)?;
            self.set_places(argument.extent, &parts);
            let operand =
                if let Value::Tuple(_) = argument.value { self.draft.list(&nodes) } else { Ok(nodes[0]) };
            operands.push(operand.map_err(|error| blame(error, &parts, argument.extent))?);
            items.extend(operands.last().map(|&id| Item { value: Value::Node(id), ..argument }));
        }
        self.set_places(extent, &items);
        let call = self.draft.call(&operands, options).map_err(|error| blame(error, &items, extent))?;
        let Value::Tuple(index) = model.value else { return Ok(Value::Node(call)) };
        let parts =
            self.take_apart(Item { value: Value::Node(call), extent }, self.tuples[index].len(), extent)?;
        Ok(self.tuple(parts))
    }

    /// `parts` as a tuple if `model` is one, or else its one part.
    fn shaped_like(&mut self, model: Item, parts: &[NodeId], extent: Extent) -> Item {
        let items: Vec<_> = parts.iter().map(|&part| Item { value: Value::Node(part), extent }).collect();
        if matches!(model.value, Value::Tuple(_)) || parts.len() > 1 {
            Item { value: self.tuple(items), extent }
        } else {
            items[0]
        }
    }

    fn apply(&mut self, callee: Item, arguments: &[Item]) -> Parse<Item> {
        if self.is_stand_in(callee) {
            return self.stand_in(arguments, callee.extent);
        }
        let Value::Closure { index, frame: parent } = callee.value else {
            return Err(self.not_a_closure(callee));
        };
        let closure = &self.code.closures[index];
        if closure.parameters.len() != arguments.len() {
            let (wanted, given) = (counted(closure.parameters.len(), "argument"), arguments.len());
            return Err(callee.extent.mistake(
                format!("this closure takes {wanted}, but is given {given}"),
                "a tuple is one argument: its parameter is written `(a, b)`",
            ));
        }
        if self.depth == MAX_NESTING {
            return Err(callee.extent.too_deep("closures call each other", "a closure cannot be recursive"));
        }
        let frame = self.frames.len();
        self.frames.push(Frame { parent, slots: Vec::new() });
        for (parameter, &argument) in closure.parameters.iter().zip(arguments) {
            self.bind(parameter, argument, frame)?;
        }
        self.depth += 1;
        let stack = self.run(&closure.body, frame)?;
        self.depth -= 1;
        Ok(stack[0])
    }

    fn not_a_closure(&self, item: Item) -> Mistake {
        let graph = self.draft.graph();
        let function = match item.value {
            Value::Node(id) if matches!(graph.node(id), Node::Input(_)) => {
                Function::named(&graph.describe(id))
            }
            _ => None,
        };
        let help = match function {
            Some(function) => {
                format!(
                    "wrap the function: `|{1}| {0}({1})`",
                    function.name(),
                    function.parameters().join(", ")
                )
            }
            None => "write it here or bind it with `let` inside the program; Rust closures cannot be used"
                .to_owned(),
        };
        item.extent.mistake("expected a closure", help)
    }

    fn bind(&mut self, pattern: &Pattern, item: Item, frame: usize) -> Parse {
        self.spend(1, item.extent)?;
        match pattern {
            Pattern::Ignore => {}
            Pattern::Slot(slot) => self.store(frame, *slot, item.value),
            Pattern::Tuple(patterns, extent) => {
                let parts = self.take_apart(item, patterns.len(), *extent)?;
                patterns.iter().zip(parts).try_for_each(|(pattern, part)| self.bind(pattern, part, frame))?;
            }
        }
        Ok(())
    }

    /// The parts of a tuple or the items of a list, for the pattern at `extent`, which has `length` parts.
    fn take_apart(&mut self, item: Item, length: usize, extent: Extent) -> Parse<Vec<Item>> {
        let found = match item.value {
            _ if self.is_stand_in(item) => {
                return (0..length).map(|_| self.stand_in(&[item], item.extent)).collect();
            }
            Value::Node(list) if self.draft.is_list(list) => {
                self.set_places(extent, &[item]);
                let items = self.draft.unpack(list, length).map_err(|error| extent.blame(error))?;
                return Ok(items.into_iter().map(|id| Item { value: Value::Node(id), ..item }).collect());
            }
            Value::Tuple(index) if self.tuples[index].len() == length => return self.parts(item),
            Value::Tuple(index) => format!("has {}", self.tuples[index].len()),
            _ => "is no tuple or list".to_owned(),
        };
        Err(extent.blame(pattern_mismatch(length, &found)))
    }

    fn store(&mut self, frame: usize, slot: usize, value: Value) {
        let slots = &mut self.frames[frame].slots;
        slots.resize(slots.len().max(slot + 1), None);
        slots[slot] = Some(value);
    }

    fn load(&self, Variable { hops, slot }: Variable, frame: usize) -> Value {
        let frame = (0..hops).fold(frame, |frame, _| self.frames[frame].parent);
        self.frames[frame].slots[slot].expect("a name is in scope only after its binding has run")
    }

    fn tuple(&mut self, items: Vec<Item>) -> Value {
        self.tuples.push(items);
        Value::Tuple(self.tuples.len() - 1)
    }

    /// The items of a tuple, or anything else alone.
    fn parts(&mut self, item: Item) -> Parse<Vec<Item>> {
        let Value::Tuple(index) = item.value else { return Ok(vec![item]) };
        self.spend(self.tuples[index].len(), item.extent)?;
        Ok(self.tuples[index].clone())
    }

    fn nodes(&self, items: &[Item]) -> Parse<Vec<NodeId>> {
        let node = |&Item { value, extent }: &Item| match value {
            Value::Node(id) => Ok(id),
            Value::Tuple(_) => Err(extent.mistake(
                "expected a value, found a tuple",
                "take it apart with `let (a, b) = ...;`, or write a list of axes or extents as `[a, b]`",
            )),
            Value::Closure { .. } => {
                Err(extent.mistake("expected a value, found a closure", "call it, as in `f(x)`"))
            }
        };
        items.iter().map(node).collect()
    }

    fn spend(&mut self, amount: usize, extent: Extent) -> Parse {
        self.fuel = self.fuel.checked_sub(amount).ok_or_else(|| {
            let message = format!("the program expands to more than {MAX_EXPANSION} terms");
            let help = "each call copies a closure's body: call it once, and name the result with `let`";
            extent.blame(Error::new(ErrorKind::Limit, message).with_help(help))
        })?;
        Ok(())
    }
}

/// Puts `error` on the item that it blames, or else on the whole expression.
fn blame(error: Error, items: &[Item], whole: Extent) -> Mistake {
    let blamed = error.unlocated().map(|(id, _)| Value::Node(id));
    items.iter().find(|item| Some(item.value) == blamed).map_or(whole, |item| item.extent).blame(error)
}
