//! `for` loops, run pass by pass.

use std::ops::Range;

use gpu_fuse_core::graph::Node;
use gpu_fuse_core::{DType, Graph, NodeId, Scalar};

use super::cell::Cell;
use super::elementwise::{assign, common_dtype};
use super::views::{broadcast, common_shape};
use super::{Answer, Item, Oracle, Value, closures, ensure};

/// More passes than this would take too long.
const MOST_PASSES: i128 = 2000;

/// The values of a graph's nodes, as far as they are known.
pub struct Evaluation<'a> {
    pub oracle: &'a Oracle,
    pub graph: &'a Graph,
    pub input: &'a dyn Fn(&str) -> Value,
    pub values: Vec<Item>,
}

/// What one pass gave: the condition and the variables at each `break`, and the variables at its end.
struct Pass {
    breaks: Vec<Vec<Value>>,
    next: Vec<Value>,
}

impl Evaluation<'_> {
    /// Evaluates the nodes at these positions. A loop that starts among them ends among them.
    pub fn run(&mut self, mut positions: Range<usize>) -> Answer<()> {
        let graph = self.graph;
        while let Some(mut id) = positions.next().map(NodeId::from) {
            let value = match *graph.node(id) {
                Node::Input(position) => Item::One((self.input)(&graph.inputs()[position])),
                Node::For(_) => {
                    id = graph.users(id).find(|&user| *graph.node(user) == Node::Repeat).unwrap();
                    positions.start = id.index() + 1;
                    Item::List(self.repeat(id)?)
                }
                Node::Counter => Item::One(self.items(graph.operands(id)[0]).last().unwrap().clone()),
                Node::Variable(part) | Node::Final(part) => {
                    Item::One(self.items(graph.operands(id)[0])[part].clone())
                }
                Node::Break => Item::List(self.all(graph.operands(id))?),
                _ if closures::is_open(graph, id, &self.values) => Item::Open,
                _ => self.oracle.node(graph, id, &self.values)?,
            };
            self.values[id.index()] = value;
        }
        Ok(())
    }

    fn items(&self, id: NodeId) -> &[Value] {
        self.values[id.index()].items()
    }

    fn all(&self, ids: &[NodeId]) -> Answer<Vec<Value>> {
        ids.iter().map(|id| self.values[id.index()].one()?.clone().unfiltered()).collect()
    }

    fn pass(&mut self, repeat: NodeId, variables: &[Value], count: i128) -> Answer<Pass> {
        let nodes = self.graph.loop_nodes(repeat);
        let counter = Value::new(DType::I64, Vec::new(), vec![Cell::Int(count)]);
        self.values[nodes.header.index()] = Item::List([variables, &[counter]].concat());
        self.run(nodes.header.index() + 1..repeat.index())?;
        let breaks = nodes.breaks.iter().map(|&id| self.items(id).to_vec()).collect();
        Ok(Pass { breaks, next: self.all(nodes.next)? })
    }

    /// The first values in the variables' own dtypes and shapes, which trial passes show.
    fn widened(&mut self, repeat: NodeId, first: &[Value], start: i128) -> Answer<Vec<Value>> {
        let mut variables = first.to_vec();
        loop {
            let (Pass { breaks, next }, mut wider) = (self.pass(repeat, &variables, start)?, Vec::new());
            for (part, (first, own)) in first.iter().zip(&variables).enumerate() {
                let values: Vec<_> =
                    breaks.iter().map(|own| &own[part + 1]).chain([own, &next[part]]).collect();
                let conditions = breaks.iter().map(|own| &own[0]).filter(|_| first.weak);
                let mut shapes = values.iter().copied().chain(conditions).map(|value| &value.shape);
                let shape = shapes.try_fold(Vec::new(), |shape, other| common_shape(&shape, other))?;
                let dtype = common_dtype(&values)?;
                ensure(first.weak || dtype == first.dtype, "a variable keeps its dtype")?;
                wider.push(match shape.is_empty() && values.iter().all(|value| value.weak) {
                    true => Value {
                        weak: true,
                        ..first
                            .map(dtype, |cell| cell.cast(if dtype.is_float() { DType::F64 } else { dtype }))
                    },
                    false => assign(&Value::new(dtype, shape, Vec::new()), first)?,
                });
            }
            let ty = |value: &Value| (value.dtype, value.shape.clone(), value.weak);
            if !wider.iter().map(ty).eq(variables.iter().map(ty)) {
                variables = wider;
            } else if wider.iter().any(|value| value.weak) {
                variables = wider.iter().map(Value::strong).collect::<Answer<_>>()?;
            } else {
                return Ok(wider);
            }
        }
    }

    fn repeat(&mut self, repeat: NodeId) -> Answer<Vec<Value>> {
        let (oracle, nodes) = (self.oracle, self.graph.loop_nodes(repeat));
        let bounds = self.all(&nodes.bounds)?;
        let (start, end) = (bounds[0].integer()?, bounds[1].integer()?);
        let mut variables = self.widened(repeat, &self.all(nodes.first)?, start)?;
        let mut running = Value::scalar(Scalar::Bool(true)).strong()?;
        for count in start..end {
            ensure(count - start < MOST_PASSES, "too many passes for the oracle")?;
            let Pass { breaks, next } = self.pass(repeat, &variables, count)?;
            let mut give = |reached: &Value, values: &[Value]| {
                variables.iter_mut().zip(values).try_for_each(|(own, value)| {
                    let chosen =
                        oracle.choose(&broadcast(reached, &own.shape)?, &assign(own, value)?, own)?;
                    *own = chosen;
                    Answer::Ok(())
                })
            };
            for own in &breaks {
                give(&oracle.elementwise("&&", &[&running, &own[0]])?, &own[1..])?;
                running = oracle.elementwise("&&", &[&running, &oracle.elementwise("!", &[&own[0]])?])?;
            }
            give(&running, &next)?;
            if running.cells.iter().all(|cell| matches!(cell, Cell::Int(0))) {
                break;
            }
        }
        // A bad condition spoils the elements that it was asked about, even in the last pass.
        variables.iter().map(|own| oracle.choose(&broadcast(&running, &own.shape)?, own, own)).collect()
    }
}
