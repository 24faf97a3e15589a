//! Checks `for` loops.
//!
//! A variable has one dtype and shape, which its first value alone does not give: `let mut total = 0.0` may go on to hold
//! an array. So the checker guesses them, and starts again whenever the end of a loop widens a guess.
//! A short loop with literal bounds is written out, pass by pass, under the same rules.

use std::collections::BTreeMap;

use super::Checker;
use crate::graph::Node;
use crate::library::views::fixed_integer;
use crate::library::{Argument, Tensor, Value, common_dtype};
use crate::limits::{MAX_OPERATIONS, check_size};
use crate::term::{Expr, Faultiness, OpenLoop, broadcast_shapes};
use crate::{DType, Error, ErrorKind, NodeId, Result, Scalar};

/// A loop with literal bounds and at most this many passes is written out.
const MOST_UNROLLED_PASSES: i128 = 8;

/// What is known of each loop's variables, by the loop's number.
#[derive(Default)]
pub(super) struct Guesses {
    loops: BTreeMap<usize, Guess>,
    /// Whether one has changed, so that the program must be checked again.
    pub is_stale: bool,
}

#[derive(Clone, PartialEq)]
struct Guess {
    variables: Vec<Type>,
    /// The shape that the conditions of its breaks broadcast to, and how they can fault.
    running: (Vec<usize>, Faultiness),
}

#[derive(Clone, PartialEq)]
struct Type {
    dtype: DType,
    shape: Vec<usize>,
    /// Whether it has met only scalars so far, so that an array would set its dtype.
    is_scalar: bool,
    faultiness: Faultiness,
}

/// A loop that the checker is inside.
pub(super) struct Frame<'t> {
    first: Vec<Tensor<'t>>,
    variables: Vec<Tensor<'t>>,
    /// Which elements have met no `break`.
    running: Option<Expr<'t>>,
    counter: Option<Expr<'t>>,
    form: Form<'t>,
}

enum Form<'t> {
    Repeated {
        passes: Expr<'t>,
        terms: OpenLoop<'t>,
    },
    /// So many passes.
    Unrolled(usize),
}

impl Type {
    /// `value` as it is stored in a variable of this type.
    fn stored<'t>(&self, value: Expr<'t>) -> Expr<'t> {
        value.convert(self.dtype).broadcast(&self.shape)
    }

    fn loaded<'t>(&self, stored: Expr<'t>) -> Tensor<'t> {
        Tensor { dtype: self.dtype, ..Tensor::new(stored.cast(self.dtype.wide())) }
    }
}

impl<'t> Checker<'t> {
    /// The value of a node that only loops have.
    pub(super) fn loop_node(&mut self, id: NodeId, arguments: &[Argument<'t>]) -> Result<Value<'t>> {
        let frame = || &self.frames[&arguments[0].node];
        let blamed = |tensor: Tensor<'t>| Tensor { node: id, ..tensor }.into();
        Ok(match *self.graph.node(id) {
            Node::For(number) => self.begin_loop(id, number, arguments).map(|()| Value::Absent)?,
            Node::Counter => blamed(Tensor::new(frame().counter.expect("the loop has a counter"))),
            Node::Variable(part) => blamed(frame().variables[part]),
            Node::Repeat => Value::List(self.end_loop(id)?.into_iter().map(Value::from).collect()),
            Node::Final(part) => blamed(arguments[0].items()[part].tensor()?),
            _ => Value::Absent,
        })
    }

    fn begin_loop(&mut self, id: NodeId, number: usize, arguments: &[Argument<'t>]) -> Result<()> {
        let graph = self.graph;
        let bound = |position: usize| arguments[position].single()?.expect("an integer", DType::is_integer);
        let (start, end) = (bound(0)?, bound(1)?);
        let first =
            arguments[2..].iter().map(|value| value.tensor()?.unfiltered()).collect::<Result<Vec<_>>>()?;
        let of_first = |value: &Tensor<'t>| Type {
            dtype: value.dtype,
            shape: value.x.shape(),
            is_scalar: value.x.host().is_some(),
            faultiness: Faultiness::None,
        };
        let guess = || Guess { variables: first.iter().map(of_first).collect(), running: Default::default() };
        let guess = self.guesses.loops.entry(number).or_insert_with(guess).clone();
        let user = |node: Node| graph.users(id).find(|&user| *graph.node(user) == node);
        let repeat = user(Node::Repeat).expect("a loop has an end");
        let mut form = self.unrolled(repeat).map_or_else(
            || {
                let (start, end) = (start.index()?, end.index()?);
                let passes = match (arguments[0].tensor()?.x, arguments[1].tensor()?.x) {
                    (start, end) if start.host().and(end.host()).is_some() => {
                        (end - start).max(0).convert(DType::I64)
                    }
                    _ => end.gt(start).select(end - start, 0),
                };
                Ok(Form::Repeated { passes, terms: self.terms.begin_loop() })
            },
            |passes| Ok::<_, Error>(Form::Unrolled(passes)),
        )?;
        let mut carried = |first: Expr<'t>, faultiness: Faultiness| match &mut form {
            Form::Repeated { terms, .. } => terms.variable(first, faultiness.max(first.faultiness())),
            Form::Unrolled(_) => first,
        };
        let mut variable = |(first, own): (&Tensor<'t>, &Type)| match own.is_scalar {
            true => first.promoted(own.dtype),
            false => own.loaded(carried(own.stored(first.x), own.faultiness)),
        };
        let variables = first.iter().zip(&guess.variables).map(&mut variable).collect();
        let (shape, faultiness) = &guess.running;
        let has_breaks = !graph.loop_nodes(repeat).breaks.is_empty();
        let running = has_breaks.then(|| carried(self.terms.literal(true).broadcast(shape), *faultiness));
        // As a sum it is no scalar, so a subscript means the same by it whether or not the loop is written out.
        let (bounds, start) = ([start.x, end.x], start.index()? + 0);
        let counter = user(Node::Counter).map(|_| carried(start, Faultiness::None));
        if let (Form::Repeated { .. }, Some(counter)) = (&form, counter)
            && let [Some(start), Some(end)] = bounds.map(fixed_integer)
        {
            counter.note_count(start, end);
        }
        self.frames.insert(id, Frame { first, variables, running, counter, form });
        Ok(())
    }

    /// The number of passes, if the loop that `repeat` ends is to be written out.
    fn unrolled(&mut self, repeat: NodeId) -> Option<usize> {
        let nodes = self.graph.loop_nodes(repeat);
        let [&Node::Literal(Scalar::Int(start)), &Node::Literal(Scalar::Int(end))] =
            nodes.bounds.map(|bound| self.graph.node(bound))
        else {
            return None;
        };
        let passes = Some(end - start).filter(|passes| (1..=MOST_UNROLLED_PASSES).contains(passes))?;
        let total = self.unrolled_nodes + (passes as usize - 1) * (repeat.index() - nodes.header.index());
        (total <= MAX_OPERATIONS).then(|| {
            self.unrolled_nodes = total;
            passes as usize
        })
    }

    /// What the variables hold after the loop that `id` ends.
    fn end_loop(&mut self, id: NodeId) -> Result<Vec<Tensor<'t>>> {
        let header = self.graph.loop_nodes(id).header;
        let (mut types, mut next) = self.end_pass(id)?;
        let frame = &self.frames[&header];
        match &frame.form {
            Form::Repeated { passes, terms } => {
                next.extend(frame.counter.map(|counter| counter + 1));
                next = terms.end(*passes, &next, frame.running.map(|_| types.len()));
            }
            Form::Unrolled(passes) => {
                for _ in 1..*passes {
                    let frame = self.frames.get_mut(&header).expect("the loop has begun");
                    frame.variables =
                        types.iter().zip(&next).map(|(own, &value)| own.loaded(value)).collect();
                    frame.running = next.get(types.len()).copied();
                    frame.counter = frame.counter.map(|counter| counter + 1);
                    // What no pass changes keeps its terms, since a derivative may be taken by it.
                    let (graph, nodes) = (self.graph, (header.index() + 1..id.index()).map(NodeId::from));
                    let own = 1 << graph.loop_nodes(id).number;
                    nodes
                        .filter(|&node| graph.loops_round(node) >= own)
                        .try_for_each(|node| self.visit(node))?;
                    self.terms.origin.set(id);
                    (types, next) = self.end_pass(id)?;
                }
            }
        }
        // A bad condition may have ended the loop before a pass could spoil the variables with it.
        let running =
            self.frames[&header].running.map(|_| next[types.len()]).filter(|own| own.fault().is_some());
        let spoiled =
            |x: Expr<'t>| running.map_or(x, |running| x.failing_with(running.broadcast(&x.shape())));
        Ok(types.iter().zip(next).map(|(own, value)| own.loaded(spoiled(value))).collect())
    }

    /// The variables' types, and what a pass stores in them and then in the mask of running elements, if there is one.
    fn end_pass(&mut self, id: NodeId) -> Result<(Vec<Type>, Vec<Expr<'t>>)> {
        let (graph, nodes) = (self.graph, self.graph.loop_nodes(id));
        let tensors = |ids: &[NodeId]| -> Result<Vec<Tensor<'t>>> {
            ids.iter().map(|&value| self.argument(value).tensor()?.unfiltered()).collect()
        };
        let breaks =
            nodes.breaks.iter().map(|&own| tensors(graph.operands(own))).collect::<Result<Vec<_>>>()?;
        for (own, &node) in breaks.iter().zip(nodes.breaks) {
            own[0].boolean().map_err(|error| error.at(node))?;
        }
        let (next, frame) = (tensors(nodes.next)?, &self.frames[&nodes.header]);
        let old = self.guesses.loops[&nodes.number].clone();
        let mut new = frame.widened(&old, &next, &breaks)?;
        let mut stored = Vec::new();
        if new == old && new.variables.iter().any(|own| own.is_scalar) {
            new.variables.iter_mut().for_each(|own| own.is_scalar = false);
        } else if new == old {
            frame.check_shapes(&old.variables, &next, &breaks)?;
            stored = frame.after_pass(&old, &next, &breaks);
            let flags = new.variables.iter_mut().map(|own| &mut own.faultiness).chain([&mut new.running.1]);
            let is_repeated = matches!(frame.form, Form::Repeated { .. });
            flags
                .zip(&stored)
                .filter(|_| is_repeated)
                .for_each(|(flag, value)| *flag = value.faultiness().max(*flag));
        }
        if new == old {
            return Ok((old.variables, stored));
        }
        // What was found for the loops inside this one rested on the old guess.
        self.guesses.loops.retain(|&number, _| number < nodes.number);
        self.guesses.loops.insert(nodes.number, new);
        self.guesses.is_stale = true;
        Err(Error::new(ErrorKind::Type, "a loop's variables have wider types than was guessed"))
    }
}

/// In each of `breaks`, the condition comes first and the variables' values follow.
impl<'t> Frame<'t> {
    /// The guess that holds all the values that a pass gave the variables.
    fn widened(&self, old: &Guess, next: &[Tensor<'t>], breaks: &[Vec<Tensor<'t>>]) -> Result<Guess> {
        let mut new = old.clone();
        for condition in breaks.iter().map(|own| own[0]) {
            new.running.0 = broadcast_shapes(&new.running.0, &condition.x.shape())
                .ok_or_else(|| cannot_stop(condition, &new.running.0))?;
        }
        for (part, own) in new.variables.iter_mut().enumerate() {
            let (variable, adapts) = (self.variables[part], self.first[part].x.is_weak());
            let values: Vec<_> = breaks.iter().map(|own| own[part + 1]).chain([next[part]]).collect();
            for &value in &values {
                if !adapts && common_dtype(&[variable, value]).ok() != Some(own.dtype) {
                    let message = format!("a loop's variable changes from {} to {}", own.dtype, value.dtype);
                    return Err(Error::new(ErrorKind::Type, message)
                        .at(value.node)
                        .with_label(format!("this is {}", value.dtype))
                        .with_help("convert this value, or the variable's first one, with `as`"));
                }
                let shape =
                    broadcast_shapes(&own.shape, &value.x.shape()).filter(|shape| check_size(shape).is_ok());
                own.shape = shape.ok_or_else(|| changes_shape(value, &variable.x.shape()))?;
            }
            // A scalar becomes an array where only some elements stop.
            if adapts && let Some(shape) = broadcast_shapes(&own.shape, &new.running.0) {
                own.shape = shape;
            }
            own.dtype = common_dtype(&[&[variable], &values[..]].concat())?;
            own.is_scalar &= own.shape.is_empty() && values.iter().all(|value| value.x.is_weak());
        }
        Ok(new)
    }

    /// Checks that no variable would have another shape if the loop were written out.
    fn check_shapes(&self, types: &[Type], next: &[Tensor<'t>], breaks: &[Vec<Tensor<'t>>]) -> Result<()> {
        for (part, Type { shape, .. }) in types.iter().enumerate() {
            let fits = |own: &Tensor<'t>| broadcast_shapes(shape, &own.x.shape()).as_ref() == Some(shape);
            if let Some(condition) = breaks.iter().map(|own| own[0]).find(|condition| !fits(condition)) {
                return Err(cannot_stop(condition, shape));
            }
            let is_free = self.first[part].x.is_weak() || next[part].x.is_weak();
            if !is_free && next[part].x.shape() != *shape {
                return Err(changes_shape(next[part], shape));
            }
        }
        Ok(())
    }

    /// What a pass stores in the variables, and in the mask of running elements.
    fn after_pass(&self, guess: &Guess, next: &[Tensor<'t>], breaks: &[Vec<Tensor<'t>>]) -> Vec<Expr<'t>> {
        // The elements that reach each `break`, and then the end of the pass.
        let mut reached = Vec::from_iter(self.running);
        for condition in breaks.iter().map(|own| own[0].x.strong()) {
            let before = reached[reached.len() - 1];
            // A stopped element raises no fault.
            reached.push(if condition.fault().is_some() {
                before.select(!condition, false)
            } else {
                before & !condition
            });
        }
        let variable = |(part, own): (usize, &Type)| {
            let wide = |value: Tensor<'t>| match value.x.dtype() == own.dtype.wide() && !value.x.is_weak() {
                true => value.x,
                false => value.x.convert(own.dtype).cast(own.dtype.wide()),
            };
            let values: Vec<_> =
                breaks.iter().map(|own| own[part + 1]).chain([next[part]]).map(wide).collect();
            let (mut value, mut last) = (self.variables[part].x, self.variables[part].x);
            for (step, &later) in values.iter().enumerate() {
                if later.id != std::mem::replace(&mut last, later).id {
                    value = reached.get(step).map_or(later, |reaches| reaches.select(later, value));
                }
            }
            own.stored(value)
        };
        let running = reached.last().map(|running| running.broadcast(&guess.running.0));
        guess.variables.iter().enumerate().map(variable).chain(running).collect()
    }
}

fn changes_shape(value: Tensor<'_>, shape: &[usize]) -> Error {
    value
        .shape_error(format!("a loop's variable changes shape from {shape:?} to {:?}", value.x.shape()))
        .with_help("a variable has one shape: keep axes with `keepdims = true`, or use `broadcast_to`")
}

fn cannot_stop(condition: Tensor<'_>, shape: &[usize]) -> Error {
    condition
        .shape_error(format!(
            "the condition of a `break` cannot broadcast from {:?} to {shape:?}",
            condition.x.shape()
        ))
        .with_help(
            "it must broadcast to every variable that the loop assigns. To stop all elements together, reduce it with `all` or `any`; \
             to stop each by itself, start the variable from a plain number or an array of the condition's shape",
        )
}
