//! Checks a graph against its inputs' dtypes and shapes, and writes it in terms.
//!
//! It visits each node once, unless that is in a [loop](loops), and knows of a back end only its [`CheckOptions`].

mod lengths;
mod loops;
mod spread;
mod updates;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::rc::Rc;

use self::loops::{Frame, Guesses};
use self::spread::Spread;
use crate::error::counted;
use crate::graph::{Activity, Node};
use crate::library::derive::Tape;
use crate::library::exchange::Exchange;
use crate::library::updates::{check_target, stored, update};
use crate::library::{
    Argument, Call, Tensor, Value, closures, elementwise, lists, masks, selection, subscripts,
};
use crate::limits::{MAX_ARRAYS, MAX_ELEMENTS, check_size};
use crate::shards::Step;
use crate::target::{CheckOptions, LONGEST_RECORD};
use crate::term::{Expr, Primitive, Program, Results, Returned, Terms, element_count};
use crate::{DType, Error, ErrorKind, Graph, InputSpec, NodeId, Result};

/// A graph that suits its inputs. Any back end can [plan](crate::Plan::of) it, in as many ways as it likes.
///
/// It prints as its terms.
pub struct Checked<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) inputs: &'a [InputSpec],
    pub(crate) program: Program,
}

impl<'a> Checked<'a> {
    /// Checks `graph` against its inputs, given in the order of [`Graph::inputs`].
    pub fn new(graph: &'a Graph, inputs: &'a [InputSpec]) -> Result<Checked<'a>> {
        Checked::with(graph, inputs, CheckOptions::default())
    }

    pub(crate) fn with(
        graph: &'a Graph,
        inputs: &'a [InputSpec],
        options: CheckOptions,
    ) -> Result<Checked<'a>> {
        let program = check(graph, inputs, options).map_err(|error| graph.locate(error))?;
        Ok(Checked { graph, inputs, program })
    }
}

impl fmt::Display for Checked<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.program.fmt(f)
    }
}

fn check(graph: &Graph, inputs: &[InputSpec], options: CheckOptions) -> Result<Program> {
    if inputs.len() != graph.inputs().len() {
        let message =
            format!("the program takes {}, not {}", counted(graph.inputs().len(), "argument"), inputs.len());
        return Err(Error::new(ErrorKind::Argument, message));
    }
    let arrays = inputs.iter().filter_map(InputSpec::array).count();
    if arrays > MAX_ARRAYS {
        return Err(Error::new(
            ErrorKind::Limit,
            format!("{arrays} input arrays are past the limit of {MAX_ARRAYS}"),
        ));
    }
    let first = graph.ids().next().ok_or_else(|| Error::syntax("the program is empty"))?;
    let (mut guesses, mut growing) = (Guesses::default(), lengths::multiplied_slices(graph));
    loop {
        let mut terms = Terms::new(first);
        terms.options = options;
        let mut checker = Checker {
            growing: &growing,
            graph,
            inputs,
            terms: &terms,
            values: vec![Value::Absent; graph.ids().len()],
            spreads: Vec::new(),
            exchange: Rc::new(Exchange::new(None)),
            guesses: &mut guesses,
            frames: HashMap::new(),
            unrolled_nodes: 0,
            activities: graph.activities(),
            tape: Rc::default(),
        };
        let results = checker.run();
        let shows_length = !growing.is_empty()
            && !results.as_ref().is_ok_and(|results| lengths::are_hidden(graph, &checker.values, results));
        drop(checker);
        match std::mem::take(&mut guesses.is_stale) {
            true => {}
            false if shows_length => (guesses, growing) = Default::default(),
            false => return Ok(terms.finish(results?)),
        }
    }
}

/// `value` as an output of `dtype`, compacted if it has a `mask`.
fn returned<'t>(value: Expr<'t>, dtype: DType, mask: Option<Expr<'t>>) -> Returned {
    let stored = value.cast(dtype);
    if let Some(mask) = mask {
        let (values, length) = selection::compact(stored, mask);
        let filtered_axis = masks::masked_axis(mask, value.rank());
        return Returned {
            value: values.id,
            shape: value.shape(),
            length: Some(length.id),
            filtered_axis,
            pieces: None,
        };
    }
    let pieces = match value.primitive() {
        Primitive::Join(axis) => {
            Some((axis, stored_pieces(value, axis).iter().map(|piece| piece.cast(dtype).id).collect()))
        }
        _ => None,
    };
    Returned { value: stored.id, shape: value.shape(), length: None, filtered_axis: 0, pieces }
}

/// The pieces in which a `join` along `axis` is stored. Unequal parts of a short record would each have a stage, and
/// each stage would write a part of every sector. As single fields they have one shape, and so one stage.
fn stored_pieces(join: Expr<'_>, axis: usize) -> Vec<Expr<'_>> {
    let (pieces, shape) = (join.operands(), join.shape());
    let are_equal = pieces.iter().all(|piece| piece.shape() == pieces[0].shape());
    if are_equal || axis == 0 || axis + 1 < shape.len() || shape[axis] > LONGEST_RECORD {
        return pieces;
    }
    let fields = |piece: Expr<'_>| 0..piece.shape()[axis];
    pieces.into_iter().flat_map(|piece| fields(piece).map(move |field| piece.slice(axis, field, 1))).collect()
}

struct Checker<'t> {
    graph: &'t Graph,
    inputs: &'t [InputSpec],
    terms: &'t Terms,
    values: Vec<Value<'t>>,
    /// For a sharded program, how each value relates to the shards.
    spreads: Vec<Spread>,
    exchange: Rc<Exchange<'t>>,
    guesses: &'t mut Guesses,
    /// The loops that have begun, by their headers.
    frames: HashMap<NodeId, Frame<'t>>,
    /// How many more nodes have been visited because loops were written out.
    unrolled_nodes: usize,
    /// The slices whose scalar ends are lengths on the device.
    growing: &'t BTreeSet<NodeId>,
    activities: Vec<Activity>,
    tape: Rc<Tape<'t>>,
}

impl<'t> Checker<'t> {
    fn run(&mut self) -> Result<Results> {
        let step = self.graph.sharding().map(|sharding| sharding.step);
        self.exchange =
            Rc::new(Exchange::new((step == Some(Step::Merge)).then(|| self.stacked_states()).transpose()?));
        self.graph.ids().try_for_each(|id| self.visit(id))?;
        let mut results = Results::default();
        if let Some(step) = step {
            for &id in self.graph.outputs() {
                spread::check_result(step, self.spreads[id.index()]).map_err(|error| error.at(id))?;
            }
            if let Some(&(_, id)) = self.graph.assignments().first() {
                return Err(
                    Error::new(ErrorKind::Argument, "a sharded program cannot assign in place").at(id)
                );
            }
            if let Some(state) = self.exchange.finish(self.terms)?.filter(|_| step == Step::Partial) {
                results.outputs.push(returned(state, DType::U64, None));
                return Ok(results);
            }
        }
        for &id in self.graph.outputs() {
            let output = self.result(id)?;
            if output.mask.is_some_and(masks::is_ragged) {
                return Err(Error::new(
                    ErrorKind::Shape,
                    "a slice with a length for each entry cannot be returned",
                )
                .at(id)
                .with_help("reduce it, or assign it to a slice with the same bounds"));
            }
            results.outputs.push(returned(output.x, output.dtype, output.mask));
        }
        for &(input, id) in self.graph.assignments() {
            let value = self.result(id)?;
            results.assignments.push((input, value.x.cast(value.dtype).id));
        }
        Ok(results)
    }

    fn visit(&mut self, id: NodeId) -> Result<()> {
        self.terms.origin.set(id);
        let arguments: Vec<_> =
            self.graph.operands(id).iter().map(|&operand| self.argument(operand)).collect();
        let value = self
            .crosses_shards(id, &arguments)
            .and_then(|crosses| self.node(id, arguments, crosses.then(|| self.exchange.clone())));
        let value = value.map_err(|error| error.at(id))?;
        let is_variable = self.activities[id.index()] == Activity::Variable;
        self.values[id.index()] = if is_variable { self.tape.variable(value) } else { value };
        Ok(())
    }

    fn stacked_states(&self) -> Result<Expr<'t>> {
        let states = self.input(self.inputs.len() - 1)?.x;
        let valid = states.dtype() == DType::U64 && states.rank() == 2;
        valid.then_some(states).ok_or_else(|| {
            Error::new(
                ErrorKind::Argument,
                "the states to merge must be a u64 array with a row for each shard",
            )
        })
    }

    /// Notes how the node relates to the shards, if there are any, and says whether it reduces across them.
    fn crosses_shards(&mut self, id: NodeId, arguments: &[Argument<'t>]) -> Result<bool> {
        let Some(sharding) = self.graph.sharding() else { return Ok(false) };
        let (spread, crosses) = match self.graph.node(id) {
            Node::Input(position) if sharding.split.get(*position) == Some(&true) => {
                match &self.inputs[*position] {
                    InputSpec::Array(spec) if !spec.shape.is_empty() => (Spread::Split, false),
                    _ => {
                        return Err(Error::new(
                            ErrorKind::Shape,
                            "only an array with at least one axis can be cut into shards",
                        ));
                    }
                }
            }
            node => {
                let spreads: Vec<_> =
                    arguments.iter().map(|argument| self.spreads[argument.node.index()]).collect();
                spread::spread(self.terms, node, arguments, &spreads)?
            }
        };
        self.spreads.push(spread);
        Ok(crosses)
    }

    fn result(&self, id: NodeId) -> Result<Tensor<'t>> {
        self.terms.origin.set(id);
        Ok(self.argument(id).tensor()?.strong())
    }

    fn argument(&self, node: NodeId) -> Argument<'t> {
        Argument { value: self.values[node.index()].clone(), node }
    }

    fn node(
        &mut self,
        id: NodeId,
        arguments: Vec<Argument<'t>>,
        exchange: Option<Rc<Exchange<'t>>>,
    ) -> Result<Value<'t>> {
        let node = self.graph.node(id);
        if matches!(node, Node::Call(_) | Node::Cast(_) | Node::If | Node::Update { .. }) {
            let tensors = arguments.iter().flat_map(Argument::items).filter_map(|item| item.tensor().ok());
            tensors
                .flat_map(|tensor| [Some(tensor.x), tensor.mask])
                .flatten()
                .for_each(|x| x.mark_boundary());
        }
        let tensor = match node {
            Node::Absent => return Ok(Value::Absent),
            Node::For(_)
            | Node::Counter
            | Node::Variable(_)
            | Node::Break
            | Node::Repeat
            | Node::Final(_) => {
                return self.loop_node(id, &arguments);
            }
            Node::Text(text) => return Ok(Value::Text(text.clone())),
            Node::List => return Ok(Value::List(arguments.into_iter().map(|item| item.value).collect())),
            Node::Item { position, length } => {
                return Ok(blamed_on(id, lists::item(&arguments[0], *position, *length)?));
            }
            Node::Input(position) => match &self.inputs[*position] {
                InputSpec::DType(dtype) => return Ok(Value::Text(dtype.name().into())),
                InputSpec::Integers(items) => {
                    return Ok(Value::List(
                        items.iter().map(|&item| Tensor::new(self.terms.number(item)).into()).collect(),
                    ));
                }
                _ => self.input(*position)?,
            },
            Node::Literal(value) => Tensor::new(self.terms.literal(*value)),
            Node::Call(function) => {
                let tape = Some(self.tape.clone());
                let call = Call { terms: self.terms, function: *function, arguments, exchange, tape };
                match call.expand()? {
                    Value::Tensor(tensor) if self.activities[id.index()] != Activity::Constant => {
                        self.tape.record(call, tensor)
                    }
                    Value::Tensor(tensor) => tensor,
                    parts => return Ok(parts),
                }
            }
            Node::Cast(dtype) => arguments[0].tensor()?.cast(*dtype),
            Node::If => {
                elementwise::choose(arguments[0].tensor()?, arguments[1].tensor()?, arguments[2].tensor()?)?
            }
            Node::Slice(subscripts) => {
                if arguments[0].is_list() {
                    return Ok(blamed_on(id, lists::slice(lists::only_subscript(subscripts)?, &arguments)?));
                }
                let mut arguments = arguments;
                if self.growing.contains(&id) {
                    lengths::move_to_device(self.graph, id, subscripts, &mut arguments);
                }
                subscripts::slice(subscripts, &arguments)?
            }
            Node::Update { subscripts, op } => {
                let is_assigned = self.graph.users(id).any(|user| *self.graph.node(user) == Node::Assign);
                update(subscripts, *op, &arguments, is_assigned, |is_constant| {
                    updates::follows_indices(self.graph, &self.values, id, subscripts, is_constant)
                })?
            }
            Node::State { right, part } => {
                let Tensor { x, dtype, .. } =
                    closures::lifted(arguments[0].tensor()?, arguments[1].single()?)?;
                Tensor { dtype, ..Tensor::new(self.terms.state(*right, *part, x.dtype())) }
            }
            Node::Part(part) => arguments[0].items()[*part].tensor()?,
            Node::Assign => assign(arguments[0].tensor()?, arguments[1].tensor()?)?,
        };
        check_size(&tensor.x.term().shape)?;
        Ok(blamed_on(id, tensor.into()))
    }

    fn input(&self, position: usize) -> Result<Tensor<'t>> {
        let spec = match &self.inputs[position] {
            InputSpec::Scalar(value) => return Ok(Tensor::new(self.terms.scalar_input(position, *value))),
            list @ InputSpec::List(spec)
                if *list != InputSpec::list(spec.dtype, element_count(&spec.shape)) =>
            {
                return Err(Error::new(ErrorKind::Argument, "a list is described by `InputSpec::list`"));
            }
            other => other.array().ok_or_else(|| Error::new(ErrorKind::Argument, "expected an array"))?,
        };
        check_size(&spec.shape)?;
        let reach = spec
            .shape
            .iter()
            .zip(&spec.strides)
            .map(|(&extent, &stride)| extent.saturating_sub(1) as u128 * stride.unsigned_abs() as u128);
        if spec.strides.len() != spec.shape.len() || reach.sum::<u128>() > MAX_ELEMENTS.into() {
            return Err(Error::new(
                ErrorKind::Argument,
                format!("the strides {:?} do not suit the shape {:?}", spec.strides, spec.shape),
            ));
        }
        let stored = self.terms.push(Primitive::Input(position), &[], spec.dtype, &spec.shape);
        Ok(Tensor { dtype: spec.dtype, ..Tensor::new(stored.cast(spec.dtype.wide())) })
    }
}

fn blamed_on(node: NodeId, value: Value<'_>) -> Value<'_> {
    if let Value::Tensor(tensor) = value { Tensor { node, ..tensor }.into() } else { value }
}

/// What `target` holds once `value` is stored in it.
fn assign<'t>(target: Tensor<'t>, value: Tensor<'t>) -> Result<Tensor<'t>> {
    check_target(target)?;
    stored(value.unfiltered()?, target.dtype, &target.x.shape())
}
