//! Evaluates a linear program, or its transpose, in terms.

use super::flow::Flow;
use super::linear::{Linear, LinearMap, Node, Operation, Scaling, State, Tangent};
use super::{indices, moves};
use crate::Result;
use crate::library::selection::position_dtype;
use crate::term::{Expr, element_count};

/// A cotangent, with its sums along an axis if they are known without adding.
type Pulled<'t> = (Flow<'t>, Option<(usize, Flow<'t>)>);

impl<'t> Linear<'t> {
    /// Forward mode: the values of `wanted`, given those of the `seeds`. `None` stands for zeros.
    pub(super) fn forward(
        &self,
        seeds: &[(Tangent<'_, 't>, Expr<'t>)],
        wanted: &[Tangent<'_, 't>],
    ) -> Result<Vec<Option<Expr<'t>>>> {
        let (nodes, origin) = (self.nodes.borrow().clone(), self.terms.origin.get());
        let wanted = wanted.iter().map(|&tangent| self.node_of(tangent)).collect::<Result<Vec<_>>>()?;
        let mut needed = vec![false; nodes.len()];
        wanted.iter().flatten().for_each(|&node| needed[node] = true);
        for (id, node) in nodes.iter().enumerate().rev() {
            node.operands.iter().for_each(|&operand| needed[operand] |= needed[id]);
        }
        let mut flows: Vec<Option<Flow<'t>>> = vec![None; nodes.len()];
        for &(seed, value) in seeds {
            flows[seed.node().expect("a seed is a node")] = Some(Flow::new(value, false));
        }
        for (id, node) in nodes.iter().enumerate().filter(|&(id, _)| needed[id]) {
            self.terms.origin.set(node.origin);
            let operands: Vec<_> =
                node.operands.iter().map(|&own| self.or_zeros(&flows[own], &nodes[own])).collect();
            let moved = |value| Flow::new(value, operands[0].has_zeros());
            flows[id] = Some(match &node.operation {
                Operation::Source | Operation::Further => continue,
                Operation::Given(value) => Flow::new(*value, false),
                Operation::Scale(scaling) => operands[0].scaled(*scaling),
                Operation::Add => operands[0].plus(&operands[1]),
                Operation::Cast => operands[0].map(|x| x.cast(node.dtype)),
                Operation::Broadcast => operands[0].map(|x| x.broadcast(&node.shape)),
                Operation::Sum => moved(moves::sum_to(operands[0].settled(), &node.shape)),
                Operation::Gather(axis, index) => moved(operands[0].settled().gather(*axis, *index)),
                Operation::Map(map, _) => {
                    flows[id..]
                        .iter_mut()
                        .zip(self.run(map, &operands))
                        .for_each(|(slot, y)| *slot = Some(y));
                    continue;
                }
            });
        }
        self.terms.origin.set(origin);
        Ok(wanted.iter().map(|node| Some(flows[(*node)?].as_ref()?.settled())).collect())
    }

    /// Reverse mode: the cotangents of the `seeds`, given those of some tangents. `None` stands for zeros.
    pub(super) fn backward(
        &self,
        given: &[(Tangent<'_, 't>, Expr<'t>)],
        seeds: &[Tangent<'_, 't>],
    ) -> Result<Vec<Option<Expr<'t>>>> {
        let (nodes, origin) = (self.nodes.borrow().clone(), self.terms.origin.get());
        let mut pulled: Vec<Option<Pulled<'t>>> = vec![None; nodes.len()];
        let add = |slot: &mut Option<Pulled<'t>>, new: Pulled<'t>| {
            *slot =
                Some(slot.take().map_or_else(|| new.clone(), |(earlier, _)| (earlier.plus(&new.0), None)));
        };
        for &(tangent, value) in given {
            if let Some(node) = self.node_of(tangent)? {
                add(&mut pulled[node], (Flow::new(value, false), None));
            }
        }
        for (id, node) in nodes.iter().enumerate().rev() {
            self.terms.origin.set(node.origin);
            let shares = match (&node.operation, &pulled[id]) {
                (Operation::Map(map, count), _) if pulled[id..][..*count].iter().any(Option::is_some) => {
                    let flow = |own: usize| self.or_zeros(&pulled[own].clone().map(|own| own.0), &nodes[own]);
                    let results: Vec<_> = (id..id + count).map(flow).collect();
                    self.run(&map.transposed()?, &results).into_iter().map(|flow| (flow, None)).collect()
                }
                (Operation::Source | Operation::Given(_) | Operation::Further, _) | (_, None) => continue,
                (&Operation::Gather(axis, index), Some((flow, _))) => {
                    vec![self.scattered(flow, axis, index, &nodes[node.operands[0]].shape)]
                }
                (_, Some(own)) => vec![transposed(node, &nodes[node.operands[0]], own); node.operands.len()],
            };
            node.operands.iter().zip(shares).for_each(|(&operand, share)| add(&mut pulled[operand], share));
        }
        self.terms.origin.set(origin);
        Ok(seeds.iter().map(|seed| Some(pulled[seed.node()?].as_ref()?.0.settled())).collect())
    }

    fn node_of(&self, tangent: Tangent<'_, 't>) -> Result<Option<usize>> {
        match tangent.state {
            State::Missing(refusal) => Err(self.refusals.borrow()[refusal].clone()),
            _ => Ok(tangent.node()),
        }
    }

    fn or_zeros(&self, flow: &Option<Flow<'t>>, node: &Node<'t>) -> Flow<'t> {
        flow.clone()
            .unwrap_or_else(|| Flow::new(self.terms.literal(0).cast(node.dtype).broadcast(&node.shape), true))
    }

    fn run(&self, map: &LinearMap<'t>, operands: &[Flow<'t>]) -> Vec<Flow<'t>> {
        let values: Vec<_> = operands.iter().map(Flow::settled).collect();
        let mut results = (map.apply)(&values);
        if map.is_fixed {
            let (map, x) = (map.clone(), values[0]);
            results[0] =
                self.tape.with_rule(results[0], values, move |d, y| Ok(d.of(x).through(map.clone(), x, y)));
        }
        let has_zeros = map.leaves_zeros[0] || operands.iter().any(Flow::has_zeros);
        results.into_iter().map(|y| Flow::new(y, has_zeros)).collect()
    }
}

/// What each operand of `node`, which is no map, gets of its cotangent.
fn transposed<'t>(node: &Node<'t>, operand: &Node<'t>, (flow, sums): &Pulled<'t>) -> Pulled<'t> {
    match node.operation {
        Operation::Add => (flow.clone(), sums.clone()),
        Operation::Scale(Scaling::Negated) => {
            let negated = |flow: &Flow<'t>| flow.scaled(Scaling::Negated);
            (negated(flow), sums.as_ref().map(|(axis, sums)| (*axis, negated(sums))))
        }
        Operation::Scale(scaling) => (flow.scaled(scaling), None),
        Operation::Cast => (flow.map(|x| x.cast(operand.dtype)), None),
        Operation::Sum => (flow.map(|x| x.broadcast(&operand.shape)), None),
        Operation::Broadcast => {
            let is_summed = |axis: usize| {
                operand.shape.iter().rev().nth(node.shape.len() - 1 - axis).is_none_or(|&n| n == 1)
            };
            let flow = sums.as_ref().filter(|(axis, _)| is_summed(*axis)).map_or(flow, |(_, sums)| sums);
            (Flow::new(moves::sum_to(flow.settled(), &operand.shape), flow.has_zeros()), None)
        }
        Operation::Source
        | Operation::Given(_)
        | Operation::Gather(..)
        | Operation::Map(..)
        | Operation::Further => {
            unreachable!("the caller deals with these")
        }
    }
}

impl<'t> Linear<'t> {
    /// The transpose of a gather from an array of shape `source`. A bad index is no error where it is left out.
    fn scattered(&self, flow: &Flow<'t>, axis: usize, index: Expr<'t>, source: &[usize]) -> Pulled<'t> {
        let where_used = |faulty: Expr<'t>, clean: Expr<'t>| match index.fault() {
            Some(_) if flow.has_zeros() => flow.settled().ne(0).select(faulty, clean),
            _ => faulty,
        };
        let (len, mut one_each) = (source[axis], source.to_vec());
        one_each[axis] = 1;
        if index.len() != element_count(&one_each) {
            let (mut values, mut index) = (flow.settled(), index);
            if flow.has_zeros() {
                (values, index) = (where_used(values.failing_with(index), values), index.unguarded());
            }
            let source = source.to_vec();
            let map = LinearMap::fixed(
                move |y| indices::ungather(y, axis, index, &source),
                move |x| x.gather(axis, index),
                [true, false],
            );
            return (self.run(&map, &[Flow::new(values, false)]).remove(0), None);
        }
        // One element of each row gets it all, which takes only a select. It is the row's sum too, so a cross-entropy needs no fold for that.
        let sums = if index.shape() == one_each {
            flow.clone()
        } else {
            Flow::new(flow.settled().reshape(&one_each), flow.has_zeros())
        };
        let positions = index.terms.iota(len, position_dtype(len)).spread_along(axis, source.len());
        let picked = where_used(index, index.unguarded()).reshape(&one_each).cast(positions.dtype());
        (sums.map(|x| x.broadcast(source)).scaled(Scaling::Only(positions.eq(picked))), Some((axis, sums)))
    }
}
