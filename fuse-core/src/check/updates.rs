//! Whether equal indices are sure to be assigned equal values, as in `y[i] = 0` or `y[i] = 2 * y[i]`.

use std::collections::BTreeSet;

use crate::graph::{Node, Subscript};
use crate::library::function::Reach;
use crate::library::{Tensor, Value};
use crate::{Graph, NodeId};

/// Whether the value that the node `update` assigns is an elementwise function of values that are `is_constant`
/// along the indices, and of arrays of the target's shape under the same `subscripts`.
pub(super) fn follows_indices<'t>(
    graph: &Graph,
    values: &[Value<'t>],
    update: NodeId,
    subscripts: &[Subscript],
    is_constant: &dyn Fn(Tensor<'t>) -> bool,
) -> bool {
    let tensor =
        |id: NodeId| if let Value::Tensor(tensor) = values[id.index()] { Some(tensor) } else { None };
    let shape = |id: NodeId| tensor(id).map(|tensor| tensor.x.shape());
    let [target, value, bounds @ ..] = graph.operands(update) else { return false };
    let (mut seen, mut pending) = (BTreeSet::new(), vec![*value]);
    while let Some(id) = pending.pop() {
        if !seen.insert(id) || tensor(id).is_some_and(is_constant) {
            continue;
        }
        match (graph.node(id), graph.operands(id)) {
            (Node::Slice(own), [array, own_bounds @ ..])
                if own == subscripts && own_bounds == bounds && shape(*array) == shape(*target) => {}
            (Node::Cast(_) | Node::If, operands) => pending.extend(operands),
            (Node::Call(function), operands) if function.reach() == Reach::Element => {
                pending.extend(operands)
            }
            _ => return false,
        }
    }
    true
}
