//! Plays what `_trace.py` has recorded to the builder. Each step is one call of it.

use std::cell::RefCell;
use std::collections::HashMap;

use gpu_fuse::Scalar;
use gpu_fuse::builder::{Builder, Expr, Index, Operands, Pass};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyNone;

/// `_trace.Step`, which describes the fields.
#[derive(FromPyObject)]
pub struct Step {
    kind: String,
    results: Vec<usize>,
    operands: Vec<Operand>,
    options: Vec<(String, Operand)>,
    body: Vec<Step>,
    line: Option<(String, u32, String, usize, usize)>,
}

#[derive(FromPyObject)]
enum Operand {
    /// The number of an earlier step's result.
    Value((usize,)),
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    List(Vec<Operand>),
    Absent(#[allow(dead_code)] Py<PyNone>),
}

fn malformed() -> PyErr {
    PyValueError::new_err("a trace's step is malformed")
}

struct Player<'b> {
    builder: &'b Builder,
    values: RefCell<HashMap<usize, Expr<'b>>>,
}

/// Describes the program of `steps` to `builder`.
pub fn play(builder: &Builder, steps: &[Step]) -> PyResult<()> {
    Player { builder, values: RefCell::default() }.block(steps, None, &[]).map(drop)
}

impl<'b> Player<'b> {
    /// Plays steps that start by naming `given`, and gives the operands of their `return`.
    fn block(&self, steps: &[Step], pass: Option<Pass<'b>>, given: &[Expr<'b>]) -> PyResult<Vec<Expr<'b>>> {
        for step in steps {
            let results = match step.kind.as_str() {
                "return" => return self.all(&step.operands),
                "parameters" => given.to_vec(),
                _ => self.step(step, pass)?,
            };
            self.values.borrow_mut().extend(step.results.iter().copied().zip(results));
        }
        Ok(Vec::new())
    }

    fn step(&self, step: &Step, pass: Option<Pass<'b>>) -> PyResult<Vec<Expr<'b>>> {
        use Operand::{List, Text};
        let (b, one) = (self.builder, |operand| self.one(operand));
        let place = || {
            if let Some((file, line, text, start, end)) = &step.line {
                b.written_at(file, *line, text, *start..*end);
            }
        };
        place();
        // A mistake in a body is kept until the builder's closure has returned.
        let mut body_result = Ok(());
        let mut body = |pass, given: &[Expr<'b>]| {
            let results = self.block(&step.body, pass, given).map_err(|error| body_result = Err(error));
            place();
            results.unwrap_or_default()
        };
        let results = match (step.kind.as_str(), &step.operands[..]) {
            ("same", operands) => self.all(operands)?,
            ("input", [Text(name)]) => vec![b.input(name)],
            ("output", outputs) => {
                self.all(outputs)?.into_iter().for_each(|output| b.output(output));
                Vec::new()
            }
            ("fast_math", []) => {
                b.fast_math();
                Vec::new()
            }
            ("negative", [x]) => vec![-one(x)?],
            ("where", [condition, yes, no]) => vec![one(condition)?.select(one(yes)?, one(no)?)],
            ("unpack", [list]) => one(list)?.unpack_all(step.results.len()),
            ("slice", [x, List(key)]) => vec![one(x)?.slice(self.indices(key)?)],
            ("assign", [target, value]) => vec![b.assign(one(target)?, one(value)?)],
            ("set", [x, List(key), value]) => vec![one(x)?.set_at(self.indices(key)?, one(value)?)],
            ("combine", [x, List(key), Text(operator), value]) => {
                vec![one(x)?.combine_at(self.indices(key)?, operator, one(value)?)]
            }
            ("fold", [Text(name), List(data), List(init)]) => {
                b.fold_all(name, &self.all(data)?, &self.all(init)?, |left, right| {
                    body(None, &[left, right].concat())
                })
            }
            ("loop", [start, end, List(first)]) => {
                let body = |pass: Pass<'b>, carried: &[Expr<'b>]| {
                    body(Some(pass), &[&[pass.counter()], carried].concat())
                };
                b.repeat_all(one(start)?, one(end)?, &self.all(first)?, body)
            }
            ("break", [condition, List(values)]) => {
                pass.ok_or_else(malformed)?.break_if(one(condition)?, self.all(values)?);
                Vec::new()
            }
            ("call", [Text(name), arguments @ ..]) => {
                vec![b.call(
                    name,
                    arguments.iter().map(|argument| self.any(argument)).collect::<PyResult<Vec<_>>>()?,
                )]
            }
            _ => return Err(malformed()),
        };
        let with_options = |result: Expr<'b>| {
            step.options
                .iter()
                .try_fold(result, |call, (name, value)| Ok(call.option(name, self.any(value)?)))
        };
        body_result.and(results.into_iter().map(with_options).collect())
    }

    fn one(&self, operand: &Operand) -> PyResult<Expr<'b>> {
        Ok(match *operand {
            Operand::Value((number,)) => *self.values.borrow().get(&number).ok_or_else(malformed)?,
            Operand::Bool(value) => self.builder.literal(value),
            Operand::Int(value) => self.builder.literal(Scalar::Int(value)),
            Operand::Float(value) => self.builder.literal(value),
            _ => {
                let message = "expected an array or a number, found a list, a string or None";
                return Err(crate::error::bad_argument(
                    message.into(),
                    "make an array of a list with `gpu_fuse.array`",
                ));
            }
        })
    }

    fn all(&self, operands: &[Operand]) -> PyResult<Vec<Expr<'b>>> {
        operands.iter().map(|operand| self.one(operand)).collect()
    }

    fn any(&self, operand: &Operand) -> PyResult<Operands<'b>> {
        Ok(match operand {
            Operand::Text(text) => text.as_str().into(),
            Operand::List(items) => {
                Operands::List(items.iter().map(|item| self.any(item)).collect::<PyResult<_>>()?)
            }
            value => self.one(value)?.into(),
        })
    }

    /// Each subscript is a value, None, the text `...`, or a slice's three fields.
    fn indices(&self, key: &[Operand]) -> PyResult<Vec<Index<'b>>> {
        let bound =
            |bound: &Operand| (!matches!(bound, Operand::Absent(_))).then(|| self.one(bound)).transpose();
        let index = |subscript: &Operand| match subscript {
            Operand::Absent(_) => Ok(Index::NEW_AXIS),
            Operand::Text(text) if text == "..." => Ok(Index::ELLIPSIS),
            Operand::List(fields) if let [start, end, step] = &fields[..] => {
                let range = match (bound(start)?, bound(end)?) {
                    (Some(start), Some(end)) => Index::range(start, end),
                    (Some(start), None) => (start..).into(),
                    (None, Some(end)) => (..end).into(),
                    (None, None) => (..).into(),
                };
                Ok(bound(step)?.map_or(range, |step| range.step(step)))
            }
            position => self.one(position).map(Index::from),
        };
        key.iter().map(index).collect()
    }
}
