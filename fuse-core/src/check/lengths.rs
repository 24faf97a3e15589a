//! Which scalar bounds of slices are kernel arguments, so that a cache which grows inside its buffer keeps one kernel.
//!
//! A scalar bound mostly sets a shape, which every later operation can use. But where the slice `..len` goes into a matrix
//! product, the checker first tries it as a length on the device. It keeps that if no result's shape then depends on it.

use std::collections::BTreeSet;

use crate::graph::{Node, Subscript};
use crate::library::function::Reach;
use crate::library::{Argument, Tensor, Value};
use crate::term::Results;
use crate::{Graph, NodeId};

/// The slices that are operands of a product, or whose views and elementwise functions are.
pub(super) fn multiplied_slices(graph: &Graph) -> BTreeSet<NodeId> {
    let mut is_multiplied = vec![false; graph.ids().len()];
    for id in graph.ids().rev() {
        let operands = graph.operands(id);
        let passed = match graph.node(id) {
            Node::Call(function) if function.name() == "matmul" => operands,
            _ if !is_multiplied[id.index()] => continue,
            Node::Call(function) if function.reach() == Reach::Element => operands,
            Node::Call(function) if function.name() == "transpose" => &operands[..1],
            Node::Slice(_) | Node::Cast(_) => &operands[..1],
            _ => continue,
        };
        passed.iter().for_each(|operand| is_multiplied[operand.index()] = true);
    }
    let has_end = |id: NodeId| matches!(graph.node(id), Node::Slice(subscripts) if ends(subscripts).any(|end| is_prefix(graph, &graph.operands(id)[end - 1..end + 2])));
    graph.ids().filter(|&id| is_multiplied[id.index()] && has_end(id)).collect()
}

/// Whether the operands of a range are those of `..end`, where `end` is no literal.
fn is_prefix(graph: &Graph, range: &[NodeId]) -> bool {
    let nodes: Vec<_> = range.iter().map(|&id| graph.node(id)).collect();
    matches!(nodes[..], [Node::Absent, end, Node::Absent] if !matches!(end, Node::Absent | Node::Literal(_)))
}

/// The position of each range's end among the operands of a slice.
fn ends(subscripts: &[Subscript]) -> impl Iterator<Item = usize> {
    let ranges = subscripts.iter().scan(1, |next, subscript| {
        *next += match subscript {
            Subscript::At => 1,
            Subscript::Range => 3,
            Subscript::NewAxis | Subscript::Ellipsis => 0,
        };
        Some((*subscript == Subscript::Range).then(|| *next - 2))
    });
    ranges.flatten()
}

/// Makes an array of each `..end` of the slice `id` that comes from a scalar input.
pub(super) fn move_to_device(
    graph: &Graph,
    id: NodeId,
    subscripts: &[Subscript],
    arguments: &mut [Argument<'_>],
) {
    for end in ends(subscripts).filter(|&end| is_prefix(graph, &graph.operands(id)[end - 1..end + 2])) {
        if let Value::Tensor(bound) = arguments[end].value
            && crate::library::subscripts::is_scalar_input(bound)
        {
            // Any step on the device will do, and this one takes a bound of any size.
            let bound = bound.x.min(i64::MAX).max(-i64::MAX).strong() + 0;
            arguments[end].value = Tensor::new(bound).into();
        }
    }
}

/// Whether a program in which that was done still has its meaning: no output has an unknown length, and no node
/// among `values` has asked for one.
pub(super) fn are_hidden(graph: &Graph, values: &[Value<'_>], results: &Results) -> bool {
    let asks = |id: NodeId| match (graph.node(id), &values[id.index()]) {
        (Node::Call(function), Value::Tensor(size)) if function.reach() == Reach::Extents => {
            !size.x.is_weak()
        }
        (_, Value::Extents(x, _)) => x.mask.is_some(),
        _ => false,
    };
    results.outputs.iter().all(|output| output.length.is_none()) && !graph.ids().any(asks)
}
