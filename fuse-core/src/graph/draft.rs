//! A graph under construction: the one core beneath the parser and the builder.
//!
//! It shares equal nodes, and refuses what is wrong whatever the dtypes and shapes turn out to be.
//! An error blames the operand at fault, if one is. [`Draft::finish`] drops dead nodes and renumbers the rest.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use petgraph::visit::DfsPostOrder;

use super::loops::Loops;
use super::notation::token_too_long;
use super::operands::Lists;
use super::{Graph, Node, NodeId, Options, Place, Source, Subscript, Vertex, check_arity};
use crate::error::counted;
use crate::limits::{MAX_ARRAYS, MAX_INPUTS, MAX_OPERATIONS, MAX_RANK, MAX_TOKEN_BYTES};
use crate::{DType, Error, ErrorKind, Function, Op, Result, Scalar};

pub(crate) struct Draft {
    graph: Graph,
    known: HashMap<(Node, Vec<NodeId>), NodeId>,
    lists: Lists,
    names: IndexSet<String>,
    /// Each assigned input with its latest value, in the order of their latest assignments.
    assigned: IndexMap<usize, NodeId>,
    /// Whether the closure of a fold is being expanded.
    pub(super) folding: bool,
    pub(super) loops: Loops,
    /// Where the nodes that are added next were written.
    pub place: Option<Place>,
    /// Where their operands stand in that text.
    pub operand_places: HashMap<NodeId, Place>,
}

/// A `reduce` or `scan` whose closure is being expanded.
pub(crate) struct Fold {
    data: NodeId,
    init: NodeId,
    /// The parts of the closure's first parameter.
    pub left: Vec<NodeId>,
    /// The parts of its second.
    pub right: Vec<NodeId>,
}

impl Draft {
    pub fn new() -> Draft {
        let (known, lists, names, assigned, operand_places) = Default::default();
        Draft {
            graph: Graph::empty(),
            known,
            lists,
            names,
            assigned,
            folding: false,
            loops: Loops::default(),
            place: None,
            operand_places,
        }
    }

    /// A draft that starts with the nodes of `graph`, and the copy of each.
    pub fn continuing(graph: &Graph) -> (Draft, Vec<NodeId>) {
        let (mut draft, mut copies) = (Draft::new(), Vec::<NodeId>::new());
        draft.graph.fast_math = graph.fast_math;
        for id in graph.ids() {
            let Vertex { node, operands, place, operand_places, .. } = &graph.dag[id.vertex()];
            let operands: Vec<_> = operands.iter().map(|operand| copies[operand.index()]).collect();
            let places = operands.iter().zip(operand_places).filter_map(|(&id, &place)| Some((id, place?)));
            (draft.place, draft.operand_places) = (*place, places.collect());
            copies.push(match node {
                Node::Input(position) => draft.input(&graph.inputs[*position]),
                _ => draft.add(node.clone(), operands),
            });
        }
        (draft.place, draft.operand_places) = Default::default();
        (draft, copies)
    }

    /// The nodes so far, dead ones included.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn set_fast_math(&mut self) {
        self.graph.fast_math = true;
    }

    /// Gives the text that the places refer to.
    pub fn set_source(&mut self, source: Arc<Source>) {
        self.graph.source = Some(source);
    }

    /// The nodes that are added next were not written in any text.
    pub fn forget_places(&mut self) {
        (self.place, self.operand_places) = Default::default();
    }

    /// Notes a call of a defined function, and gives the number by which the places inside it refer to it.
    pub fn note_call(&mut self, call: Place) -> usize {
        self.graph.calls.push(call);
        self.graph.calls.len() - 1
    }

    /// A new [stand-in](Graph::is_stand_in).
    pub fn stand_in(&mut self, operands: Vec<NodeId>) -> NodeId {
        self.add(Node::Item { position: self.known.len(), length: 0 }, operands)
    }

    /// The input `name` as it is before any assignment. The name must be an identifier.
    pub fn input(&mut self, name: &str) -> NodeId {
        let position = self.names.get_index_of(name).unwrap_or_else(|| {
            self.graph.inputs.push(name.to_owned());
            self.names.insert_full(name.to_owned()).0
        });
        self.add(Node::Input(position), Vec::new())
    }

    /// What the input `name` holds after the assignments so far.
    pub fn latest(&mut self, name: &str) -> NodeId {
        let assignment = self.names.get_index_of(name).and_then(|position| self.assigned.get(&position));
        assignment.copied().unwrap_or_else(|| self.input(name))
    }

    pub fn literal(&mut self, value: Scalar) -> Result<NodeId> {
        let value = match value {
            Scalar::Int(n) if i64::try_from(n).is_err() && u64::try_from(n).is_err() => {
                return Err(Error::syntax(format!("{n} does not fit in 64 bits"))
                    .with_help(format!("write it as a float: `{:e}`", n as f64)));
            }
            // Text cannot spell a payload.
            Scalar::Float(x) if x.is_nan() => Scalar::Float(f64::NAN.copysign(x)),
            _ => value,
        };
        Ok(self.add(Node::Literal(value), Vec::new()))
    }

    pub fn absent(&mut self) -> NodeId {
        self.add(Node::Absent, Vec::new())
    }

    pub fn text(&mut self, text: &str) -> Result<NodeId> {
        if text.len() > MAX_TOKEN_BYTES {
            return Err(token_too_long());
        }
        Ok(self.add(Node::Text(text.to_owned()), Vec::new()))
    }

    pub fn list(&mut self, items: &[NodeId]) -> Result<NodeId> {
        items.iter().try_for_each(|&item| self.lists.check_item(&self.graph, item))?;
        Ok(self.add(Node::List, items.to_vec()))
    }

    /// Whether `id` may be a list. An input may, and so may a range of one.
    pub fn is_list(&self, mut id: NodeId) -> bool {
        while matches!(self.graph.node(id), Node::Slice(subscripts) if subscripts[..] == [Subscript::Range]) {
            id = self.graph.operands(id)[0];
        }
        self.lists.contains(id) || matches!(self.graph.node(id), Node::Input(_))
    }

    /// The items of `list`, for a pattern of `length` parts. The length of a shape is checked with the shapes.
    pub fn unpack(&mut self, list: NodeId, length: usize) -> Result<Vec<NodeId>> {
        let (is_written_out, items) = (*self.graph.node(list) == Node::List, self.graph.operands(list));
        let found = match is_written_out {
            true if items.len() == length => return Ok(items.to_vec()),
            true => format!("has {}", items.len()),
            false if !self.is_list(list) => "is no list".to_owned(),
            false if self.lists.contains(list) && length > self.lists.items(list) => {
                format!("has at most {}", self.lists.items(list))
            }
            false => {
                return Ok((0..length)
                    .map(|position| self.add(Node::Item { position, length }, vec![list]))
                    .collect());
            }
        };
        Err(pattern_mismatch(length, &found))
    }

    pub fn cast(&mut self, value: NodeId, dtype: DType) -> Result<NodeId> {
        self.add_over_values(Node::Cast(dtype), &[value])
    }

    pub fn select(&mut self, condition: NodeId, then: NodeId, otherwise: NodeId) -> Result<NodeId> {
        self.add_over_values(Node::If, &[condition, then, otherwise])
    }

    /// `array[…]`, where `bounds` has the operands of each subscript in turn.
    pub fn slice(
        &mut self,
        array: NodeId,
        subscripts: &[Subscript],
        bounds: &[Option<NodeId>],
    ) -> Result<NodeId> {
        if subscripts.is_empty() {
            return Err(Error::syntax("a slice needs a subscript").with_help("`x[..]` is the whole of `x`"));
        }
        if subscripts.iter().filter(|&&subscript| subscript == Subscript::Ellipsis).count() > 1 {
            return Err(
                Error::syntax("a slice can have only one `...`").with_help("write `..` for one whole axis")
            );
        }
        self.lists.check_subscripted(&self.graph, array, subscripts)?;
        bounds.iter().flatten().try_for_each(|&bound| self.check_value(bound))?;
        let mut operands = vec![array];
        operands.extend(bounds.iter().map(|bound| bound.unwrap_or_else(|| self.absent())));
        Ok(self.add(Node::Slice(subscripts.to_vec()), operands))
    }

    /// What `array` holds after `array[…] op= value`. `chosen` is that slice of it.
    pub fn update(&mut self, chosen: NodeId, op: Option<Op>, value: NodeId) -> Result<NodeId> {
        let (Node::Slice(subscripts), &[array, ref bounds @ ..]) =
            (self.graph.node(chosen), self.graph.operands(chosen))
        else {
            return Err(Error::syntax("expected an array with subscripts").at(chosen));
        };
        self.check_value(array).and(self.check_value(value))?;
        Ok(self.add(Node::Update { subscripts: subscripts.clone(), op }, [&[array, value], bounds].concat()))
    }

    /// What the input that `target` is, or was assigned to, holds after the assignments so far.
    pub fn latest_version(&self, target: NodeId) -> NodeId {
        let input =
            if *self.graph.node(target) == Node::Assign { self.graph.operands(target)[0] } else { target };
        let Node::Input(position) = self.graph.node(input) else { return target };
        self.assigned.get(position).copied().unwrap_or(input)
    }

    /// A call of anything but a fold. Required options may still be missing.
    pub fn call(&mut self, arguments: &[NodeId], options: &Options) -> Result<NodeId> {
        let function = options.function;
        check_arity(function, arguments.len())?;
        let arguments = &mut arguments.to_vec();
        for (&parameter, argument) in function.parameters().iter().zip(arguments.iter_mut()) {
            // Where a dtype is wanted, a free name such as `f32` is that dtype, and no input.
            if let ("dtype", &Node::Input(input)) = (parameter, self.graph.node(*argument))
                && let Some(dtype) = DType::named(&self.graph.inputs[input])
            {
                *argument = self.text(dtype.name())?;
            }
            self.lists.check_argument(&self.graph, parameter, *argument)?;
        }
        match (function, arguments.first().map(|&first| self.graph.node(first))) {
            (Function::Op(Op::Neg), Some(&Node::Literal(Scalar::Int(n)))) => self.literal(Scalar::Int(-n)),
            (Function::Op(Op::Neg), Some(&Node::Literal(Scalar::Float(x)))) => {
                self.literal(Scalar::Float(-x))
            }
            _ if function.name() == "astype"
                && let Node::Text(dtype) = self.graph.node(arguments[1]) =>
            {
                self.cast(arguments[0], dtype.parse()?)
            }
            _ => self.add_call(arguments, options),
        }
    }

    /// The call `id`, or the same part of a fold, with one more option.
    pub fn with_option(&mut self, id: NodeId, name: &str, value: NodeId) -> Result<NodeId> {
        if let Node::Part(part) = *self.graph.node(id) {
            let call = self.with_option(self.graph.operands(id)[0], name, value)?;
            return Ok(self.add(Node::Part(part), vec![call]));
        }
        let mut options = self.options_of(id).ok_or_else(|| {
            Error::syntax(format!("the option `{name}` does not follow a call of a function")).at(id)
        })?;
        options.set(name, value).map_err(|error| error.at(id))?;
        let arguments = self.graph.operands(id)[..options.function.parameters().len()].to_vec();
        self.add_call(&arguments, &options)
    }

    /// Checks that the `results` of a `map` depend on its `data`, which is what gives them its shape.
    /// Returns how many nodes that took.
    pub fn check_map(&self, data: &[NodeId], results: &[NodeId]) -> Result<usize> {
        let data: IndexSet<_> = data.iter().copied().collect();
        let mut visited = 0;
        for &result in results {
            // Breadth first, since a closure's parameter is near its result and its captures may be deep.
            let mut found = IndexSet::from([result]);
            for next in 0.. {
                let &id = found.get_index(next).ok_or_else(|| {
                    Error::syntax("this result of `map` does not depend on the elements")
                        .at(result)
                        .with_help("make an array of one value with `full(shape, value)`")
                })?;
                if data.contains(&id) {
                    break;
                }
                found.extend(self.graph.operands(id));
            }
            visited += found.len();
        }
        Ok(visited)
    }

    /// Makes the parameters of a fold's closure. [`Draft::end_fold`] takes its results.
    pub fn begin_fold(&mut self, data: &[NodeId], init: &[NodeId]) -> Result<Fold> {
        if self.folding {
            return Err(Error::syntax("`reduce` and `scan` cannot be used inside the closure of another")
                .with_help("compute this one first, with `let`"));
        }
        if data.is_empty() || data.len() != init.len() {
            let (arrays, values) = (counted(data.len(), "array"), counted(init.len(), "initial value"));
            return Err(Error::syntax(format!("cannot fold {arrays} from {values}"))
                .with_help("give one array or more, and one initial value for each"));
        }
        let mut states = |right| {
            let parts = data.iter().zip(init).enumerate();
            parts.map(|(part, (&x, &start))| self.add(Node::State { right, part }, vec![x, start])).collect()
        };
        let (left, right) = (states(false), states(true));
        let (data, init) = (self.add_over_values(Node::List, data)?, self.add_over_values(Node::List, init)?);
        let fold = Fold { data, init, left, right };
        self.check_closed(fold.data).and(self.check_closed(fold.init))?;
        self.folding = true;
        Ok(fold)
    }

    /// The parts of the result of a fold whose closure gave `results`.
    pub fn end_fold(&mut self, fold: &Fold, results: &[NodeId], options: &Options) -> Result<Vec<NodeId>> {
        self.folding = false;
        if results.len() != fold.left.len() {
            let (given, wanted) = (counted(results.len(), "value"), counted(fold.left.len(), "part"));
            return Err(Error::syntax(format!("the closure returns {given}, but the state has {wanted}"))
                .with_help("return one value for each part of the state"));
        }
        let results = self.add_over_values(Node::List, results)?;
        for id in self.graph.open_nodes(results) {
            if let Node::State { right, part } = *self.graph.node(id)
                && (if right { &fold.right } else { &fold.left }).get(part) != Some(&id)
            {
                self.check_closed(id)?;
            }
        }
        let call = self.add_call(&[fold.data, fold.init, results], options)?;
        Ok((0..fold.left.len()).map(|part| self.add(Node::Part(part), vec![call])).collect())
    }

    /// `target = value`, where `target` is an input or an earlier assignment to one.
    pub fn assign(&mut self, target: NodeId, value: NodeId) -> Result<NodeId> {
        let input =
            if *self.graph.node(target) == Node::Assign { self.graph.operands(target)[0] } else { target };
        let Node::Input(position) = *self.graph.node(input) else {
            return Err(Error::syntax("only an input can be assigned").at(target));
        };
        self.check_closed(value).and(self.check_within(value, 0))?;
        let assignment = self.add_over_values(Node::Assign, &[input, value])?;
        self.assigned.shift_remove(&position);
        self.assigned.insert(position, assignment);
        check_limit(self.assigned.len(), MAX_ARRAYS, "assigned arrays")?;
        Ok(assignment)
    }

    /// The program that returns `outputs`, numbered canonically.
    pub fn finish(&self, outputs: &[NodeId]) -> Result<Graph> {
        if outputs.is_empty() && self.assigned.is_empty() {
            return Err(Error::syntax("the program neither returns nor assigns anything")
                .with_help("end it with an expression, and no `;`"));
        }
        check_limit(outputs.len(), MAX_ARRAYS, "outputs")?;
        outputs.iter().try_for_each(|&output| self.check_value(output).and(self.check_closed(output)))?;
        outputs.iter().try_for_each(|&output| self.check_within(output, 0))?;

        let old = &self.graph;
        let mut graph = Graph {
            fast_math: old.fast_math,
            source: old.source.clone(),
            calls: old.calls.clone(),
            ..Graph::empty()
        };
        let mut renumbered = vec![NodeId::from(0); old.dag.node_count()];
        let mut walk = DfsPostOrder::empty(&old.dag);
        let (mut operations, mut loops) = (0, 0);
        for root in outputs.iter().chain(self.assigned.values()) {
            walk.move_to(root.vertex());
            // petgraph stacks neighbours newest first, so operands come off in their order.
            while let Some(index) = walk.next(&old.dag) {
                let mut vertex = old.dag[index].clone();
                if let Node::Input(position) = &mut vertex.node {
                    graph.inputs.push(old.inputs[*position].clone());
                    *position = graph.inputs.len() - 1;
                }
                if let Node::For(number) = &mut vertex.node {
                    (*number, loops) = (loops, loops + 1);
                }
                let id = NodeId::from(index.index());
                operations = self.operations_in(id).saturating_add(operations);
                check_limit(operations, MAX_OPERATIONS, "operations")
                    .and(check_limit(graph.inputs.len(), MAX_INPUTS, "inputs"))
                    .and(self.options_of(id).map_or(Ok(()), |options| options.check_complete()))
                    .map_err(|error| error.at(id))?;
                vertex.operands.iter_mut().for_each(|operand| *operand = renumbered[operand.index()]);
                renumbered[id.index()] = graph.push(vertex);
            }
        }
        graph.outputs = outputs.iter().map(|output| renumbered[output.index()]).collect();
        for assignment in self.assigned.values().map(|id| renumbered[id.index()]) {
            if let Node::Input(position) = *graph.node(graph.operands(assignment)[0]) {
                graph.assignments.push((position, assignment));
            }
        }
        Ok(graph)
    }

    /// What `id` counts for against the limit. A call works through its lists, so long ones count too.
    fn operations_in(&self, id: NodeId) -> usize {
        let excess = |&operand: &NodeId| self.lists.items(operand).saturating_sub(MAX_RANK);
        match self.graph.node(id) {
            Node::Call(_) | Node::Slice(_) | Node::Item { .. } => {
                self.graph.operands(id).iter().map(excess).fold(1, usize::saturating_add)
            }
            Node::Break | Node::Repeat => self.graph.operands(id).len(),
            Node::Cast(_) | Node::If | Node::Assign | Node::Update { .. } => 1,
            _ => 0,
        }
    }

    /// The options that `id` was given, if it is a call.
    fn options_of(&self, id: NodeId) -> Option<Options> {
        let Node::Call(function) = *self.graph.node(id) else { return None };
        let given = self.graph.operands(id)[function.parameters().len()..].iter();
        let values = given.map(|&value| (*self.graph.node(value) != Node::Absent).then_some(value)).collect();
        Some(Options { function, values })
    }

    fn add_call(&mut self, arguments: &[NodeId], options: &Options) -> Result<NodeId> {
        let mut operands = arguments.to_vec();
        for (option, value) in options.function.options().iter().zip(&options.values) {
            operands.push(match *value {
                Some(value) if *self.graph.node(value) != Node::Absent => {
                    self.lists.check_argument(&self.graph, option, value)?;
                    if options.function.is_fold() {
                        self.check_closed(value)?;
                    }
                    value
                }
                _ => self.absent(),
            });
        }
        Ok(self.add(Node::Call(options.function), operands))
    }

    fn add_over_values(&mut self, node: Node, operands: &[NodeId]) -> Result<NodeId> {
        operands.iter().try_for_each(|&operand| self.check_value(operand))?;
        Ok(self.add(node, operands.to_vec()))
    }

    pub(super) fn add(&mut self, node: Node, operands: Vec<NodeId>) -> NodeId {
        *self.known.entry((node, operands)).or_insert_with_key(|(node, operands)| {
            let open = match node {
                Node::State { .. } => true,
                Node::Call(function) if function.is_fold() => false,
                _ => operands.iter().any(|&operand| self.graph.is_open(operand)),
            };
            let place = self.place.filter(|_| *node != Node::Absent);
            let operand_places =
                operands.iter().map(|operand| self.operand_places.get(operand).copied()).collect();
            let id = self.graph.push(Vertex {
                node: node.clone(),
                operands: operands.clone(),
                open,
                loops: 0,
                place,
                operand_places,
            });
            self.lists.note(&self.graph, id);
            id
        })
    }

    pub(super) fn check_value(&self, id: NodeId) -> Result<()> {
        self.lists.check_value(&self.graph, id)
    }

    pub(super) fn check_closed(&self, id: NodeId) -> Result<()> {
        if self.graph.is_open(id) {
            return Err(
                Error::syntax("a parameter of a `reduce` or `scan` closure is used outside it").at(id)
            );
        }
        Ok(())
    }
}

impl Function {
    /// Whether this is `reduce` or `scan`, whose last parameter is a closure.
    pub(crate) fn is_fold(self) -> bool {
        self.parameters().last() == Some(&"combine")
    }
}

/// The error for a pattern of `length` parts, whose value is as `found` says.
pub(crate) fn pattern_mismatch(length: usize, found: &str) -> Error {
    Error::syntax(format!("this pattern has {}, but its value {found}", counted(length, "part")))
        .with_help("give each part a name, or `_`")
}

fn check_limit(found: usize, limit: usize, what: &str) -> Result<()> {
    if found > limit {
        return Err(Error::new(ErrorKind::Limit, format!("the program has more than {limit} {what}"))
            .with_help("split it into several programs"));
    }
    Ok(())
}
