//! A program as the user wrote it, before dtypes and shapes are known.
//!
//! The graph is a DAG in which equal nodes are shared. `let`, `map` and calls of closures are
//! already expanded. Nodes and inputs are numbered by a depth-first walk from the outputs, then
//! the assignments, so operands come before their users and every front end gives the same numbers.

mod arguments;
mod derivatives;
mod draft;
mod loops;
pub(crate) mod notation;
mod operands;
mod print;
mod source;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use petgraph::Direction;
use petgraph::dot::Dot;
use petgraph::graph::{DiGraph, NodeIndex};

pub(crate) use self::arguments::{Options, check_arity};
pub(crate) use self::derivatives::Activity;
pub(crate) use self::draft::{Draft, pattern_mismatch};
pub use self::loops::LoopNodes;
pub(crate) use self::source::{Place, Source};
use crate::error::Excerpt;
pub use crate::id::NodeId;
pub use crate::library::views::Subscript;
use crate::shards::{Sharding, Step};
use crate::{DType, Error, Function, Op, Scalar};

impl NodeId {
    fn vertex(self) -> NodeIndex {
        NodeIndex::new(self.index())
    }
}

/// What a node computes from its operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// The input at this position of [`Graph::inputs`], as it is before any assignment.
    Input(usize),
    /// A literal. `-1` is one literal, and `1u8` is a cast of one.
    Literal(Scalar),
    /// A string. In a finished graph it is one of the words that its option allows.
    Text(String),
    /// An option or a slice bound that was left out.
    Absent,
    /// `[a, b, …]`, or the tuple of data or initial values given to `reduce` or `scan`.
    List,
    /// What a pattern takes from a list whose length is not known yet, as in `let (_, n) = shape(x);`. Operand: the list.
    Item {
        /// Its position in the list.
        position: usize,
        /// How many items the list must have.
        length: usize,
    },
    /// An operator or named function. Operands: its parameters, then its options, in the table's order.
    Call(Function),
    /// `a as T`.
    Cast(DType),
    /// `if c { a } else { b }`. Operands: `c`, `a`, `b`.
    If,
    /// `x[…]`, of an array or a list. Operands: `x`, then those of each subscript.
    Slice(Vec<Subscript>),
    /// A parameter of the closure of a `reduce` or `scan`. Operands: that part's data and initial value.
    State {
        /// Whether it belongs to the second of the two states.
        right: bool,
        /// Its position in the state tuple.
        part: usize,
    },
    /// One part of the result of a `reduce` or `scan`, even where the state has only one.
    ///
    /// The operand is a [`Node::Call`] whose three parameters are lists with an item for each part:
    /// the data, the initial values, and the closure's results over [`Node::State`] nodes.
    Part(usize),
    /// What an array holds after `y[…] = value`, or a compound assignment. Operands: what it held before, the value,
    /// and then those of each subscript.
    Update {
        /// What stands between the brackets.
        subscripts: Vec<Subscript>,
        /// The operator before the `=`.
        op: Option<Op>,
    },
    /// What an input holds after `y = value`. Operands: the [`Node::Input`] and the value.
    Assign,
    /// The start of the `for` loop with this number. Operands: its two bounds, then each variable's first value.
    For(usize),
    /// A loop's counter. Operand: its [`Node::For`].
    Counter,
    /// What this variable of a loop holds at the start of a pass. Operand: the [`Node::For`].
    Variable(usize),
    /// A `break`. Operands: the condition under which a pass reaches it, then what each variable holds there.
    Break,
    /// The end of a loop. Operands: its [`Node::For`], what each variable holds after a pass, then each [`Node::Break`].
    Repeat,
    /// What this variable holds after a loop. Operand: the [`Node::Repeat`].
    Final(usize),
}

#[derive(Clone, Debug)]
struct Vertex {
    node: Node,
    /// The targets of its edges in order, as a slice to hand out.
    operands: Vec<NodeId>,
    /// Whether it depends on a [`Node::State`] outside the fold that binds it.
    open: bool,
    /// See [`Graph::loops_round`].
    loops: u64,
    /// Where it was first written.
    place: Option<Place>,
    /// Where each operand stands in that text. A shared operand has its own place elsewhere.
    operand_places: Vec<Option<Place>>,
}

/// A whole program. Two are equal if they compute the same from the same names, however they were written.
///
/// It prints as a program that parses back to an equal graph.
#[derive(Clone, Debug)]
pub struct Graph {
    /// An edge leads from a node to an operand, and its weight is that operand's position.
    dag: DiGraph<Vertex, usize>,
    inputs: Vec<String>,
    outputs: Vec<NodeId>,
    assignments: Vec<(usize, NodeId)>,
    fast_math: bool,
    sharding: Option<Sharding>,
    source: Option<Arc<Source>>,
    /// Where defined functions are called.
    calls: Vec<Place>,
}

impl Graph {
    /// Every node, operands first.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + use<> {
        (0..self.dag.node_count()).map(NodeId::from)
    }

    /// What `id` computes.
    pub fn node(&self, id: NodeId) -> &Node {
        &self.dag[id.vertex()].node
    }

    /// The operands of `id`, in order.
    pub fn operands(&self, id: NodeId) -> &[NodeId] {
        &self.dag[id.vertex()].operands
    }

    /// The nodes that have `id` as an operand, once for each use, last first.
    pub fn users(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        self.dag.neighbors_directed(id.vertex(), Direction::Incoming).map(|index| index.index().into())
    }

    /// The names of the inputs. Arguments are given in this order.
    pub fn inputs(&self) -> &[String] {
        &self.inputs
    }

    /// The values that the program returns. There are none where it only assigns.
    pub fn outputs(&self) -> &[NodeId] {
        &self.outputs
    }

    /// Each input that is assigned, with its last [`Node::Assign`].
    pub fn assignments(&self) -> &[(usize, NodeId)] {
        &self.assignments
    }

    /// Whether the program assigns the input at this position.
    pub fn assigns(&self, input: usize) -> bool {
        self.assignments.iter().any(|&(assigned, _)| assigned == input)
    }

    /// Whether the last assignment to the input at this position has subscripts, and so may leave elements as they are.
    pub fn assigns_part(&self, input: usize) -> bool {
        let is_partial = |id: NodeId| matches!(self.node(self.operands(id)[1]), Node::Update { .. });
        self.assignments.iter().any(|&(assigned, id)| assigned == input && is_partial(id))
    }

    /// Whether the program opens with `#![fast_math]`.
    pub fn fast_math(&self) -> bool {
        self.fast_math
    }

    /// The program as one step of running it on [shards](crate::shards). Whether it can be run so is found when it is planned.
    pub fn sharded(&self, sharding: Sharding) -> Graph {
        let mut graph = self.clone();
        graph.inputs.extend((sharding.step == Step::Merge).then(|| "shard states".into()));
        Graph { sharding: Some(sharding), ..graph }
    }

    /// The step that [`Graph::sharded`] made it.
    pub fn sharding(&self) -> Option<&Sharding> {
        self.sharding.as_ref()
    }

    /// `id` as one short line in the language's syntax, the same from every front end.
    ///
    /// Deep operands print as `...`. Input names are identifiers and strings are known words, so the line is
    /// safe in a `//` comment.
    pub fn describe(&self, id: NodeId) -> String {
        print::describe(self, id)
    }

    /// The graph in Graphviz's DOT language. Edges lead to operands, and are labelled with their position.
    pub fn to_dot(&self) -> String {
        let mut labelled =
            self.dag.map(|index, _| self.describe(NodeId::from(index.index())), |_, &position| position);
        labelled.retain_nodes(|_, index| *self.node(NodeId::from(index.index())) != Node::Absent);
        Dot::new(&labelled).to_string()
    }

    /// Adds the text and place of the node that `error` blames.
    pub fn locate(&self, error: Error) -> Error {
        let exists = |id: &NodeId| id.index() < self.dag.node_count();
        let Some((id, user)) = error.unlocated().filter(|(id, _)| exists(id)) else { return error };
        let place = self.dag[id.vertex()].place;
        let used = user.filter(exists).and_then(|user| self.place_of_use(id, user));
        let (Some(source), Some(first)) = (&self.source, used.or(place)) else {
            let error = error.with_excerpt(Excerpt { blamed: self.describe(id), ..Excerpt::default() });
            let user = user.filter(exists).and_then(|user| self.dag[user.vertex()].place);
            return self
                .source
                .iter()
                .fold(error, |error, source| source.show_calls(error, user.into_iter()));
        };
        let show = |error: Error, place: Place| {
            let calls = std::iter::successors(Some(place), |place| Some(self.calls[place.call?])).skip(1);
            source.show_calls(error.with_excerpt(source.excerpt(place)), calls)
        };
        let text = |place| source.excerpt(place).blamed.trim_matches(['(', ')']).to_owned();
        match (used, place) {
            (Some(used), Some(place)) if text(used) != text(place) => {
                show(error, used).with_excerpt(source.excerpt(place))
            }
            _ => show(error, first),
        }
    }

    /// Where `id` stands among the operands of `user`, or in a list among them.
    fn place_of_use(&self, id: NodeId, user: NodeId) -> Option<Place> {
        let lists = self.operands(user).iter().filter(|&&operand| *self.node(operand) == Node::List);
        [user].iter().chain(lists).find_map(|holder| {
            let Vertex { operands, operand_places, .. } = &self.dag[holder.vertex()];
            operand_places[operands.iter().position(|&operand| operand == id)?]
        })
    }

    pub(crate) fn with_source(self, source: Arc<Source>) -> Graph {
        Graph { source: Some(source), ..self }
    }

    fn empty() -> Graph {
        let (inputs, outputs, assignments) = Default::default();
        Graph {
            dag: DiGraph::new(),
            inputs,
            outputs,
            assignments,
            fast_math: false,
            sharding: None,
            source: None,
            calls: Vec::new(),
        }
    }

    fn push(&mut self, mut vertex: Vertex) -> NodeId {
        vertex.loops = self.loops_round_new(&vertex.node, &vertex.operands);
        let operands = vertex.operands.clone();
        let index = self.dag.add_node(vertex);
        for (position, operand) in operands.into_iter().enumerate() {
            self.dag.add_edge(index, operand.vertex(), position);
        }
        NodeId::from(index.index())
    }

    /// Whether `id` is what a macro has in place of a defined function's result, which may be of any kind.
    pub(crate) fn is_stand_in(&self, id: NodeId) -> bool {
        matches!(self.node(id), Node::Item { length: 0, .. })
    }

    fn is_open(&self, id: NodeId) -> bool {
        self.dag[id.vertex()].open
    }

    /// The open nodes that `root` depends on, itself included, operands first.
    fn open_nodes(&self, root: NodeId) -> Vec<NodeId> {
        let mut found = std::collections::BTreeSet::new();
        let mut pending = vec![root];
        while let Some(id) = pending.pop() {
            if self.is_open(id) && found.insert(id) {
                pending.extend(self.operands(id));
            }
        }
        found.into_iter().collect()
    }

    /// All that makes two graphs equal.
    fn identity<'a>(&'a self) -> impl Eq + Hash + use<'a> {
        let nodes: Vec<_> = self.ids().map(|id| (self.node(id), self.operands(id))).collect();
        (nodes, &self.inputs, &self.outputs, &self.assignments, self.fast_math, &self.sharding)
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Graph) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Graph {}

impl Hash for Graph {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
