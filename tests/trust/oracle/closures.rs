//! `reduce` and `scan`. The closure is interpreted on whole arrays of states, a level of a tree at a time.

use gpu_fuse_core::graph::Node;
use gpu_fuse_core::{Graph, NodeId};

use super::cell::Cell::{self, Fault};
use super::elementwise::{common_dtype, line_up, meet};
use super::reductions::Rows;
use super::{Answer, Call, Item, Value, ensure};

/// Whether `id` depends on the parameters of a closure, and so has no value outside it.
pub fn is_open(graph: &Graph, id: NodeId, values: &[Item]) -> bool {
    match graph.node(id) {
        Node::State { .. } => true,
        Node::Call(function) if function.parameters().contains(&"combine") => false,
        _ => graph.operands(id).iter().any(|operand| matches!(values[operand.index()], Item::Open)),
    }
}

/// The closure whose results are the list `results`, applied to a left and a right state.
fn apply(
    call: &Call,
    graph: &Graph,
    results: NodeId,
    values: &[Item],
    states: [Vec<Value>; 2],
) -> Answer<Vec<Value>> {
    let mut needed = vec![results];
    for id in graph.ids().rev().filter(|id| matches!(values.get(id.index()), Some(Item::Open))) {
        if needed.contains(&id) && !matches!(graph.node(id), Node::State { .. }) {
            needed.extend(graph.operands(id));
        }
    }
    let mut values = values.to_vec();
    for id in graph.ids().filter(|id| needed.contains(id)) {
        values[id.index()] = match (graph.node(id), &values[id.index()]) {
            (Node::State { right, part }, _) => Item::One(states[usize::from(*right)][*part].clone()),
            (_, Item::Open) => call.oracle.node(graph, id, &values)?,
            _ => continue,
        };
    }
    // Another grouping rounds differently, so float arithmetic in a closure is given some room.
    let rounds = |id: &NodeId| matches!(graph.node(*id), Node::Call(f) if ["+", "-", "*", "/", "fma"].contains(&f.name()));
    let room = if needed.iter().any(rounds) { 4.0 } else { 0.0 };
    let settle = |(result, state): (&Value, &Value)| {
        ensure(
            common_dtype(&[state, result])?.wide() == state.dtype.wide(),
            "a closure keeps its state's dtype",
        )?;
        let result = super::views::broadcast(&result.promoted(state.working())?, &state.shape)?;
        Ok(if room > 0.0 {
            result.map(state.dtype, |cell| cell.loosened(room, state.working()))
        } else {
            result
        })
    };
    values[results.index()].items().iter().zip(&states[0]).map(settle).collect()
}

/// A `reduce` or `scan`: one value for each part of the state.
pub fn fold(call: &Call, graph: &Graph, results: NodeId, values: &[Item]) -> Answer<Vec<Value>> {
    let (mut parts, mut identity) = (Vec::new(), Vec::new());
    for (x, init) in call.item("x").items().iter().zip(call.item("init").items()) {
        ensure(init.shape.is_empty(), "an initial value has no axes")?;
        let met = meet(&[&x.strong()?, init])?;
        parts.push(met[0].clone());
        identity.push(met[1].cells[0]);
    }
    let parts = line_up(&parts)?;
    let rows = if call.name == "scan" {
        Rows::of_scan(call, &parts[0])
    } else {
        Rows::of_reduction(call, &parts[0])
    }?;

    // Brent and Kung's scan: in each round, the item at every `2 × step`th place takes in the one `step` before.
    let mut running: Vec<Vec<Cell>> = parts.iter().map(|part| part.cells.to_vec()).collect();
    let longest = rows.positions.iter().map(Vec::len).max().unwrap_or(0);
    let steps = (0..longest.next_power_of_two().ilog2().max(1)).map(|level| 1usize << level);
    let rounds =
        steps.clone().map(|step| (step, 2 * step - 1)).chain(steps.rev().map(|step| (step, 3 * step - 1)));
    for (step, first) in rounds {
        let places = |row: &'_ Vec<usize>| {
            (first..row.len()).step_by(2 * step).map(|at| [row[at - step], row[at]]).collect::<Vec<_>>()
        };
        let pairs: Vec<[usize; 2]> = rows.positions.iter().flat_map(places).collect();
        let states = [0, 1].map(|side| {
            let state = |(part, cells): (&Value, &Vec<Cell>)| {
                part.like(vec![pairs.len()], pairs.iter().map(|pair| cells[pair[side]]).collect())
            };
            parts.iter().zip(&running).map(state).collect()
        });
        for (cells, combined) in running.iter_mut().zip(apply(call, graph, results, values, states)?) {
            pairs.iter().zip(combined.cells.iter()).for_each(|(pair, &cell)| cells[pair[1]] = cell);
        }
    }

    let exclusive = call.flag("exclusive")?;
    let finish = |((part, cells), identity): ((Value, Vec<Cell>), Cell)| {
        if call.name == "reduce" {
            let total = |row: &Vec<usize>| {
                if rows.faulty { Fault } else { row.last().map_or(identity, |&last| cells[last]) }
            };
            return Rows::under_mask(
                call,
                &part,
                part.like(rows.shape.clone(), rows.positions.iter().map(total).collect()).total(),
            );
        }
        let mut shifted = cells.clone();
        for row in rows.positions.iter().filter(|_| exclusive) {
            let before = std::iter::once(identity).chain(row.iter().map(|&position| cells[position]));
            row.iter().zip(before).for_each(|(&position, cell)| shifted[position] = cell);
        }
        Ok(Value { shape: rows.shape.clone(), cells: rows.filled(&shifted, identity).into(), ..part }.total())
    };
    parts.into_iter().zip(running).zip(identity).map(finish).collect()
}
