//! The program's graph for Graphviz, with a box round each sweep.

use std::collections::BTreeMap;

use gpu_fuse_core::NodeId;
use gpu_fuse_core::graph::Node;

use super::Explanation;

impl Explanation {
    /// The graph in Graphviz's DOT language. A node lies in the sweep that finishes it, and edges follow the data.
    pub fn to_dot(&self) -> String {
        let graph = self.program.graph();
        let drawn = |id: &NodeId| {
            !matches!(graph.node(*id), Node::Literal(_) | Node::Text(_) | Node::Absent | Node::List)
        };
        let homes = self.homes();
        let mut groups: BTreeMap<_, Vec<String>> = BTreeMap::new();
        let mut edges = Vec::new();
        for id in graph.ids().filter(drawn) {
            let is_input = matches!(graph.node(id), Node::Input(_));
            let is_result = graph.outputs().contains(&id) || *graph.node(id) == Node::Assign;
            let style = match (is_input, is_result) {
                (true, _) => ", shape=ellipse",
                (_, true) => ", peripheries=2",
                _ => "",
            };
            let line = format!("n{} [label={:?}{style}];", id.index(), graph.describe(id));
            groups.entry(homes.get(&id).filter(|_| !is_input)).or_default().push(line);
            let mut items = graph.operands(id).to_vec();
            while let Some(at) = items.iter().position(|&item| *graph.node(item) == Node::List) {
                items.splice(at..=at, graph.operands(items[at]).iter().copied());
            }
            edges.extend(
                items
                    .into_iter()
                    .filter(drawn)
                    .map(|from| format!("  n{} -> n{};\n", from.index(), id.index())),
            );
        }
        let groups = groups.into_iter().map(|(home, lines)| match home {
            None => format!("  {}\n", lines.join("\n  ")),
            Some((stage, sweep)) => format!(
                "  subgraph cluster_{stage}_{sweep} {{\n    label=\"stage {stage}, sweep {sweep}\";\n    {}\n  }}\n",
                lines.join("\n    ")
            ),
        });
        format!("strict digraph {{\n  node [shape=box];\n{}}}\n", groups.chain(edges).collect::<String>())
    }

    /// The last stage and sweep, counted from 1, that computes each node. Work done once a row joins the sweep before it.
    fn homes(&self) -> BTreeMap<NodeId, (usize, usize)> {
        let mut homes = BTreeMap::new();
        for (number, stage) in self.compiled.plan.stages.iter().enumerate() {
            let computes = stage.steps.iter().filter(|step| step.action.position().is_none());
            homes.extend(
                computes.map(|step| {
                    (step.origin, (number + 1, (step.sweep + usize::from(step.per_item)).max(1)))
                }),
            );
        }
        homes
    }
}
