//! Loops in a graph: which nodes lie in which loop, and how a [`Draft`] gets one.
//!
//! A loop starts with a [`Node::For`] and ends with a [`Node::Repeat`]. Its body is the nodes that depend on the first
//! but not by way of the second. What a body uses that no pass changes lies outside it, wherever it was written.

use super::{Draft, Graph, Node, NodeId};
use crate::error::counted;
use crate::limits::{MAX_ARRAYS, MAX_LOOP_NESTING, MAX_LOOPS};
use crate::{Error, ErrorKind, Result};

/// The operands of a [`Node::Repeat`], by their parts.
pub struct LoopNodes<'a> {
    /// Its [`Node::For`].
    pub header: NodeId,
    /// That node's number.
    pub number: usize,
    /// The counter's first value, and the one past its last.
    pub bounds: [NodeId; 2],
    /// What each variable holds before the first pass.
    pub first: &'a [NodeId],
    /// What each holds after a pass that meets no `break`.
    pub next: &'a [NodeId],
    /// Its [`Node::Break`]s, in the order that a pass meets them.
    pub breaks: &'a [NodeId],
}

impl Graph {
    /// The parts of the loop that the [`Node::Repeat`] `id` ends.
    pub fn loop_nodes(&self, id: NodeId) -> LoopNodes<'_> {
        let (&header, rest) = self.operands(id).split_first().expect("a loop has a header");
        let (&Node::For(number), &[start, end, ref first @ ..]) = (self.node(header), self.operands(header))
        else {
            unreachable!("a loop's first operand is its header")
        };
        let (next, breaks) = rest.split_at(first.len());
        LoopNodes { header, number, bounds: [start, end], first, next, breaks }
    }

    /// A bit for the number of each loop whose passes may change `id`. An inner loop has a higher number.
    pub fn loops_round(&self, id: NodeId) -> u64 {
        self.dag[id.vertex()].loops
    }

    /// The same for a node that is about to be added.
    pub(super) fn loops_round_new(&self, node: &Node, operands: &[NodeId]) -> u64 {
        let inherited = operands.iter().fold(0, |loops, &operand| loops | self.loops_round(operand));
        match node {
            Node::For(number) => inherited | 1 << number,
            Node::Repeat if let Node::For(number) = self.node(operands[0]) => inherited & !(1 << number),
            _ => inherited,
        }
    }
}

/// The loops of a draft.
#[derive(Default)]
pub(super) struct Loops {
    begun: usize,
    /// The header and the breaks of each loop that has not ended, innermost last.
    open: Vec<(NodeId, Vec<NodeId>)>,
}

impl Draft {
    /// Starts a loop over `start..end` with variables that hold `first`. Gives its counter and its variables.
    pub fn begin_loop(&mut self, bounds: [NodeId; 2], first: &[NodeId]) -> Result<(NodeId, Vec<NodeId>)> {
        let limit = |message: String| Err(Error::new(ErrorKind::Limit, message));
        if self.folding {
            return Err(Error::syntax("a loop cannot be used inside the closure of a `reduce` or `scan`")
                .with_help("write its passes out"));
        } else if first.is_empty() {
            return Err(Error::syntax("this loop assigns nothing")
                .with_help("declare a variable before it with `let mut`, and assign that in the loop"));
        } else if first.len() > MAX_ARRAYS {
            return limit(format!("a loop assigns more than {MAX_ARRAYS} variables"));
        } else if self.loops.begun == MAX_LOOPS {
            return limit(format!("the program has more than {MAX_LOOPS} loops"));
        } else if self.loops.open.len() == MAX_LOOP_NESTING {
            return limit(format!("loops nest more than {MAX_LOOP_NESTING} deep"));
        }
        let header = self.add_in_loop(Node::For(self.loops.begun), &[&bounds, first].concat())?;
        self.loops.begun += 1;
        self.loops.open.push((header, Vec::new()));
        let variables = (0..first.len()).map(|part| self.add(Node::Variable(part), vec![header])).collect();
        Ok((self.add(Node::Counter, vec![header]), variables))
    }

    /// Stops the elements of the innermost loop where `condition` holds, with these `values` in its variables.
    pub fn break_loop(&mut self, condition: NodeId, values: &[NodeId]) -> Result<()> {
        self.check_one_for_each_variable(values)?;
        let id = self.add_in_loop(Node::Break, &[&[condition], values].concat())?;
        self.loops.open.last_mut().into_iter().for_each(|(_, breaks)| breaks.push(id));
        Ok(())
    }

    /// Ends the innermost loop, whose pass leaves `next` in its variables. Gives what they hold afterwards.
    pub fn end_loop(&mut self, next: &[NodeId]) -> Result<Vec<NodeId>> {
        self.check_one_for_each_variable(next)?;
        next.iter().try_for_each(|&value| self.check_in_scope(value))?;
        let (header, breaks) = self.loops.open.pop().expect("it has variables");
        let repeat = self.add(Node::Repeat, [&[header], next, &breaks].concat());
        Ok((0..next.len()).map(|part| self.add(Node::Final(part), vec![repeat])).collect())
    }

    fn check_one_for_each_variable(&self, values: &[NodeId]) -> Result<()> {
        let (header, _) = self.loops.open.last().ok_or_else(|| Error::syntax("there is no loop to leave"))?;
        match self.graph().operands(*header).len() - 2 {
            variables if variables == values.len() => Ok(()),
            variables => Err(Error::syntax(format!(
                "the loop has {}, but is given {}",
                counted(variables, "variable"),
                counted(values.len(), "value")
            ))),
        }
    }

    fn add_in_loop(&mut self, node: Node, operands: &[NodeId]) -> Result<NodeId> {
        operands.iter().try_for_each(|&operand| self.check_in_scope(operand))?;
        Ok(self.add(node, operands.to_vec()))
    }

    /// Checks that `id` is a value, and belongs to no loop that has ended. Only the builder can get that wrong.
    fn check_in_scope(&self, id: NodeId) -> Result<()> {
        self.check_value(id).and(self.check_closed(id))?;
        let open =
            self.loops.open.iter().fold(0, |open, &(header, _)| open | self.graph().loops_round(header));
        self.check_within(id, open)
    }

    /// Checks that `id` lies in none but these `loops`.
    pub(super) fn check_within(&self, id: NodeId, loops: u64) -> Result<()> {
        if self.graph().loops_round(id) & !loops == 0 {
            return Ok(());
        }
        Err(Error::syntax("a value of one pass of a loop is used outside that loop")
            .at(id)
            .with_help("make it a variable of the loop, and use what that holds afterwards"))
    }
}
