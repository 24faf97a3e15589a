//! Writes a graph in the language's syntax: one node in brief, or the whole program exactly.
//!
//! Recursion is bounded by [`INLINE_DEPTH`]: anything deeper is elided or bound by a `let`.

use std::fmt::{self, Write};

use super::notation::{BINARY, Precedence, RESERVED, as_identifier};
use super::{Graph, Node, NodeId, Subscript};
use crate::{Function, Op, Scalar};

/// The most levels of one expression.
const INLINE_DEPTH: usize = 6;

/// The longest description, in bytes, before its closing `...`.
const DESCRIPTION_BYTES: usize = 72;

/// The deepest spelling of `id` that fits, or else the start of the shallowest.
pub(super) fn describe(graph: &Graph, id: NodeId) -> String {
    let mut best = None;
    for depth in 1..=INLINE_DEPTH {
        let mut line = Bounded(String::new());
        let mut printer = Printer { graph, out: &mut line, named: None, mark: "" };
        if printer.definition(id, depth).is_err() {
            return best.unwrap_or(line.0 + "...");
        }
        if !line.0.contains("...") {
            return line.0;
        }
        best = Some(line.0);
    }
    best.unwrap_or_default()
}

/// A line that fails once it is full, which stops the printer.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = text.floor_char_boundary(DESCRIPTION_BYTES - self.0.len());
        self.0.push_str(&text[..fits]);
        if fits == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Generated names are a letter, underscores and digits: use a run of underscores that no input has.
        let taken: Vec<_> = self.inputs.iter().filter_map(|name| underscores_if_generated(name)).collect();
        let mark = "_".repeat((0..).find(|n| !taken.contains(n)).unwrap_or_default());
        Printer { graph: self, out, named: Some(&choose_named(self)), mark: &mark }.program()
    }
}

fn underscores_if_generated(name: &str) -> Option<usize> {
    let rest = name.strip_prefix(['t', 'a', 'b'])?;
    let number = rest.trim_start_matches('_');
    number.starts_with(|c: char| c.is_ascii_digit()).then_some(rest.len() - number.len())
}

/// Which nodes get a `let`: shared ones, deep ones, folds, and those whose variable is assigned later.
fn choose_named(graph: &Graph) -> Vec<bool> {
    let mut uses = vec![0usize; graph.ids().len()];
    graph.outputs().iter().for_each(|output| uses[output.index()] += 1);
    for id in graph.ids().rev() {
        let (operands, times) = match graph.node(id) {
            Node::State { .. } | Node::Counter | Node::Variable(_) | Node::Final(_) => continue,
            Node::Assign => (&graph.operands(id)[1..], 1),
            Node::Update { .. } if is_statement(graph, id) => (&graph.operands(id)[1..], 1),
            Node::List => (graph.operands(id), uses[id.index()]),
            _ => (graph.operands(id), 1),
        };
        operands.iter().for_each(|operand| uses[operand.index()] += times);
    }
    let (mut named, mut depths) = (Vec::new(), Vec::<usize>::new());
    for id in graph.ids() {
        let uses = uses[id.index()];
        let depth = 1 + graph.operands(id).iter().map(|operand| depths[operand.index()]).max().unwrap_or(0);
        let name = match graph.node(id) {
            Node::Input(input) => uses > 0 && graph.assigns(*input),
            Node::Assign => uses > 0,
            Node::Update { .. } if is_statement(graph, id) => false,
            Node::Call(function) if function.is_fold() => true,
            Node::Repeat => true,
            Node::For(_) | Node::Counter | Node::Variable(_) | Node::Break | Node::Final(_) => false,
            Node::Literal(_)
            | Node::Text(_)
            | Node::Absent
            | Node::List
            | Node::State { .. }
            | Node::Part(_) => false,
            _ => uses > 1 || depth >= INLINE_DEPTH,
        };
        named.push(name);
        depths.push(if name || matches!(graph.node(id), Node::For(_)) { 0 } else { depth });
    }
    named
}

/// Whether `id` is an update that prints as `y[…] = v`, because it is the only thing that is assigned to the input `y`.
fn is_statement(graph: &Graph, id: NodeId) -> bool {
    let (Node::Update { .. }, &[array, ..]) = (graph.node(id), graph.operands(id)) else { return false };
    let assignments = graph
        .users(array)
        .filter(|&user| *graph.node(user) == Node::Assign && graph.operands(user)[0] == array);
    // An assignment that is read is printed twice.
    let is_unread = |user: NodeId| graph.users(user).next().is_none() && !graph.outputs().contains(&user);
    assignments.eq(graph.users(id))
        && graph.users(id).map(is_unread).eq([true])
        && !graph.outputs().contains(&id)
}

struct Printer<'a> {
    graph: &'a Graph,
    out: &'a mut dyn Write,
    /// Which nodes have a `let`. A description has none.
    named: Option<&'a [bool]>,
    /// What stands between the letter and the number of a generated name.
    mark: &'a str,
}

impl Printer<'_> {
    fn program(&mut self) -> fmt::Result {
        let graph = self.graph;
        if graph.fast_math() {
            self.out.write_str("#![fast_math]\n")?;
        }
        self.bindings(None)?;
        // An assignment that is read was printed above; repeating it adds no node, and fixes the order.
        for (position, &(_, id)) in graph.assignments().iter().enumerate() {
            self.definition(id, usize::MAX)?;
            let last = graph.outputs().is_empty() && position + 1 == graph.assignments().len();
            self.out.write_str(if last { ";" } else { ";\n" })?;
        }
        match graph.outputs() {
            [] => Ok(()),
            outputs => self.tuple(outputs, usize::MAX),
        }
    }

    /// The statements of the loop with this number, or of the program itself.
    fn bindings(&mut self, number: Option<usize>) -> fmt::Result {
        let graph = self.graph;
        let innermost = |id: NodeId| graph.loops_round(id).checked_ilog2().map(|bit| bit as usize);
        let mut own = graph.ids().filter(|&id| !graph.is_open(id) && innermost(id) == number);
        own.try_for_each(|id| {
            if *graph.node(id) == Node::Repeat { self.for_loop(id) } else { self.binding(id, "\n") }
        })
    }

    /// The loop that `id` ends, after the declarations of its variables.
    fn for_loop(&mut self, id: NodeId) -> fmt::Result {
        let (graph, nodes) = (self.graph, self.graph.loop_nodes(id));
        let counter = format!("t{}{}", self.mark, nodes.header.index());
        for (part, first) in nodes.first.chunks(1).enumerate() {
            self.sequence(&format!("let mut {counter}_{part} = "), first, ";\n", usize::MAX)?;
        }
        self.loop_head(&counter, nodes.bounds, usize::MAX)?;
        self.out.write_str(" {\n")?;
        self.bindings(Some(nodes.number))?;
        let variables = self.names(&format!("{counter}_"), nodes.first.len());
        for operands in nodes.breaks.iter().map(|&own| graph.operands(own)) {
            self.out.write_str("if ")?;
            self.operand(operands[0], Precedence::Or, usize::MAX)?;
            write!(self.out, " {{ {variables} = ")?;
            self.tuple(&operands[1..], usize::MAX)?;
            self.out.write_str("; break; }\n")?;
        }
        write!(self.out, "{variables} = ")?;
        self.tuple(nodes.next, usize::MAX)?;
        self.out.write_str(";\n}\n")
    }

    fn loop_head(&mut self, counter: &str, [start, end]: [NodeId; 2], depth: usize) -> fmt::Result {
        write!(self.out, "for {counter} in ")?;
        self.operand(start, Precedence::Or, depth)?;
        self.out.write_str("..")?;
        self.operand(end, Precedence::Or, depth)
    }

    /// The `let` of `id`, if it has one.
    fn binding(&mut self, id: NodeId, end: &str) -> fmt::Result {
        if !self.is_named(id) {
            return Ok(());
        }
        let (operands, name) = (self.graph.operands(id), format!("t{}{}", self.mark, id.index()));
        let (pattern, value) = match self.graph.node(id) {
            Node::Call(function) if function.is_fold() => {
                (self.pattern(&format!("{name}_"), operands[0]), id)
            }
            Node::Assign => {
                self.definition(id, usize::MAX)?;
                self.out.write_str("; ")?;
                (name, operands[0])
            }
            _ => (name, id),
        };
        write!(self.out, "let {pattern} = ")?;
        self.definition(value, usize::MAX)?;
        write!(self.out, ";{end}")
    }

    /// `stem0`, or `(stem0, stem1, …)` with a name for each item of `list`.
    fn pattern(&self, stem: &str, list: NodeId) -> String {
        self.names(stem, self.graph.operands(list).len())
    }

    fn names(&self, stem: &str, count: usize) -> String {
        let names: Vec<_> = (0..count).map(|part| format!("{stem}{part}")).collect();
        if names.len() == 1 { names.concat() } else { format!("({})", names.join(", ")) }
    }

    fn is_named(&self, id: NodeId) -> bool {
        self.named.is_some_and(|named| named[id.index()])
    }

    /// A use of `id`, in brackets unless it binds as tightly as `least`.
    fn operand(&mut self, id: NodeId, least: Precedence, depth: usize) -> fmt::Result {
        let node = self.graph.node(id);
        if self.is_named(id) {
            write!(self.out, "t{}{}", self.mark, id.index())
        } else if *node == Node::Assign {
            self.definition(self.graph.operands(id)[0], depth)
        } else if depth == 0
            && !self.graph.operands(id).is_empty()
            && !matches!(node, Node::State { .. } | Node::Counter | Node::Variable(_))
        {
            self.out.write_str("...")
        } else if precedence(node) < least {
            self.out.write_str("(")?;
            self.definition(id, depth)?;
            self.out.write_str(")")
        } else {
            self.definition(id, depth)
        }
    }

    /// What `id` computes, to `depth` levels.
    fn definition(&mut self, id: NodeId, depth: usize) -> fmt::Result {
        let (graph, below) = (self.graph, depth.saturating_sub(1));
        let operands = graph.operands(id);
        match graph.node(id) {
            // Only a macro has fields and paths, and a whole program must parse as text.
            Node::Input(input) if self.named.is_some() && graph.inputs()[*input].contains(['.', ':']) => {
                self.out.write_str(&as_identifier(&graph.inputs()[*input]))
            }
            Node::Input(input) => {
                let name = graph.inputs()[*input].as_str();
                write!(self.out, "{}{name}", if RESERVED.contains(&name) { "r#" } else { "" })
            }
            Node::Literal(Scalar::Float(x)) if x.is_nan() && x.is_sign_negative() => {
                self.out.write_str("-NAN")
            }
            Node::Literal(value) => write!(self.out, "{value}"),
            Node::Text(text) => write!(self.out, "{text:?}"),
            Node::Absent => self.out.write_str("None"),
            Node::List => self.sequence("[", operands, "]", below),
            Node::Item { position, length } if self.named.is_some() => {
                let parts: Vec<_> =
                    (0..*length).map(|part| if part == *position { "item" } else { "_" }).collect();
                self.sequence(&format!("{{ let [{}] = ", parts.join(", ")), operands, "; item }", below)
            }
            Node::Item { position, .. } => self.sequence("", operands, &format!("[{position}]"), below),
            Node::Call(function) => self.call(*function, operands, below),
            Node::Cast(dtype) => {
                self.operand(operands[0], Precedence::Cast, below)?;
                write!(self.out, " as {dtype}")
            }
            Node::If => {
                self.out.write_str("if ")?;
                self.operand(operands[0], Precedence::Or, below)?;
                self.sequence(" { ", &operands[1..2], " }", below)?;
                self.sequence(" else { ", &operands[2..], " }", below)
            }
            Node::Slice(subscripts) => {
                self.operand(operands[0], Precedence::Atom, below)?;
                self.subscripts(subscripts, &operands[1..], below)
            }
            Node::Update { subscripts, op } => {
                let is_block = self.named.is_some() && !is_statement(graph, id);
                let name = format!("t{}{}", self.mark, id.index());
                match is_block {
                    true => self.sequence(
                        &format!("{{ let mut {name} = "),
                        &operands[..1],
                        &format!("; {name}"),
                        below,
                    )?,
                    false if self.named.is_some() => self.definition(operands[0], below)?,
                    false => self.operand(operands[0], Precedence::Atom, below)?,
                }
                self.subscripts(subscripts, &operands[2..], below)?;
                let (symbol, end) = (op.map_or("", |op| op.row().name), format!("; {name} }}"));
                self.sequence(
                    &format!(" {symbol}= "),
                    &operands[1..2],
                    if is_block { &end } else { "" },
                    below,
                )
            }
            Node::Assign if is_statement(graph, operands[1]) => self.definition(operands[1], depth),
            Node::State { right, part } => {
                write!(self.out, "{}{}{part}", if *right { 'b' } else { 'a' }, self.mark)
            }
            Node::Part(part) if self.named.is_some() => {
                write!(self.out, "t{}{}_{part}", self.mark, operands[0].index())
            }
            Node::Part(part) => {
                self.definition(operands[0], depth)?;
                let parts = graph.operands(graph.operands(operands[0])[0]).len();
                if parts > 1 { write!(self.out, ".{part}") } else { Ok(()) }
            }
            Node::Counter if self.named.is_some() => {
                write!(self.out, "t{}{}", self.mark, operands[0].index())
            }
            Node::Counter => self.out.write_str("counter"),
            Node::Variable(part) | Node::Final(part) if self.named.is_some() => {
                let is_final = matches!(graph.node(id), Node::Final(_));
                let header = if is_final { graph.loop_nodes(operands[0]).header } else { operands[0] };
                write!(self.out, "t{}{}_{part}", self.mark, header.index())
            }
            Node::Variable(part) => write!(self.out, "variable{part}"),
            Node::Final(part) => write!(self.out, "variable{part} after its loop"),
            Node::For(_) => self.loop_head("_", [operands[0], operands[1]], below),
            Node::Repeat => self.definition(operands[0], depth),
            Node::Break => self.sequence("if ", &operands[..1], " { break; }", below),
            Node::Assign => {
                self.definition(operands[0], below)?;
                self.sequence(" = ", &operands[1..], "", below)
            }
        }
    }

    fn call(&mut self, function: Function, operands: &[NodeId], depth: usize) -> fmt::Result {
        let name = function.name();
        let (arguments, options) = operands.split_at(function.parameters().len());
        match function_precedence(function) {
            Precedence::Atom if function.is_fold() => self.fold(name, arguments, depth)?,
            Precedence::Atom => self.sequence(&format!("{name}("), arguments, "", depth)?,
            Precedence::Prefix => {
                self.out.write_str(name)?;
                return self.operand(operands[0], Precedence::Atom, depth);
            }
            level => {
                let tighter = BINARY.iter().map(|&(_, other)| other).filter(|&other| other > level).min();
                let tighter = tighter.unwrap_or(Precedence::Cast);
                self.operand(
                    operands[0],
                    if level == Precedence::Comparison { tighter } else { level },
                    depth,
                )?;
                write!(self.out, " {name} ")?;
                return self.operand(operands[1], tighter, depth);
            }
        }
        for (option, &value) in function.options().iter().zip(options) {
            if *self.graph.node(value) != Node::Absent {
                self.sequence(&format!(", {option} = "), &[value], "", depth)?;
            }
        }
        self.out.write_str(")")
    }

    /// A fold up to its options.
    fn fold(&mut self, name: &str, lists: &[NodeId], depth: usize) -> fmt::Result {
        let graph = self.graph;
        write!(self.out, "{name}(")?;
        for &list in &lists[..2] {
            self.tuple(graph.operands(list), depth)?;
            self.out.write_str(", ")?;
        }
        if self.named.is_none() && depth == 0 {
            return self.out.write_str("...");
        }
        let [left, right] =
            ['a', 'b'].map(|letter| self.pattern(&format!("{letter}{}", self.mark), lists[0]));
        write!(self.out, "|{left}, {right}| ")?;
        let mut bound = if self.named.is_some() { graph.open_nodes(lists[2]) } else { Vec::new() };
        bound.retain(|&id| self.is_named(id));
        let (open, close) = if bound.is_empty() { ("", "") } else { ("{ ", " }") };
        self.out.write_str(open)?;
        bound.into_iter().try_for_each(|id| self.binding(id, " "))?;
        self.tuple(graph.operands(lists[2]), depth)?;
        self.out.write_str(close)
    }

    fn subscripts(&mut self, subscripts: &[Subscript], bounds: &[NodeId], depth: usize) -> fmt::Result {
        let mut bounds = bounds.iter().copied();
        for (position, subscript) in subscripts.iter().enumerate() {
            self.out.write_str(if position == 0 { "[" } else { ", " })?;
            let prefixes: &[&str] = match subscript {
                Subscript::At => &[""],
                Subscript::Range => &["", "..", ";"],
                Subscript::NewAxis | Subscript::Ellipsis => {
                    self.out.write_str(if *subscript == Subscript::NewAxis { "None" } else { "..." })?;
                    continue;
                }
            };
            for (&prefix, bound) in prefixes.iter().zip(&mut bounds) {
                if *self.graph.node(bound) != Node::Absent {
                    self.sequence(prefix, &[bound], "", depth)?;
                } else if prefix == ".." {
                    self.out.write_str(prefix)?;
                }
            }
        }
        self.out.write_str("]")
    }

    fn tuple(&mut self, items: &[NodeId], depth: usize) -> fmt::Result {
        let (open, close) = if items.len() == 1 { ("", "") } else { ("(", ")") };
        self.sequence(open, items, close, depth)
    }

    fn sequence(&mut self, open: &str, items: &[NodeId], close: &str, depth: usize) -> fmt::Result {
        self.out.write_str(open)?;
        for (position, &item) in items.iter().enumerate() {
            self.out.write_str(if position == 0 { "" } else { ", " })?;
            self.operand(item, Precedence::Lowest, depth)?;
        }
        self.out.write_str(close)
    }
}

fn precedence(node: &Node) -> Precedence {
    match node {
        Node::Literal(value) if value.to_f64().is_sign_negative() => Precedence::Prefix,
        Node::Call(function) => function_precedence(*function),
        Node::Cast(_) => Precedence::Cast,
        Node::If => Precedence::Lowest,
        _ => Precedence::Atom,
    }
}

fn function_precedence(function: Function) -> Precedence {
    if function == Function::Op(Op::Neg) || function.name() == "!" {
        return Precedence::Prefix;
    }
    BINARY.iter().find(|(symbol, _)| *symbol == function.name()).map_or(Precedence::Atom, |&(_, level)| level)
}
