//! A naive interpreter that says which results are right.
//!
//! It reads the parsed graph, and shares nothing with the checker, the library or the planner. Every
//! node becomes a dense array of [`Cell`]s. A cell is one exact value wherever the manual promises
//! one, and otherwise an interval that follows from the manual's error bounds.

mod bits;
pub mod cell;
mod closures;
mod comparisons;
mod elementwise;
mod folds;
pub mod functions;
mod grouping;
mod loops;
mod order;
mod products;
pub mod random;
mod reductions;
mod statistics;
mod subscripts;
mod verdict;
mod views;
mod windows;

use std::rc::Rc;

use gpu_fuse_core::graph::Node;
use gpu_fuse_core::{DType, Function, Graph, NodeId, Op, Scalar};

use self::cell::Cell;
pub use self::verdict::{Expected, check_line};
use crate::case::Input;

/// The `Err` says why the oracle has no answer: the program is wrong, too large, or has a shape that
/// depends on a value that is not exactly known.
pub type Answer<T> = Result<T, String>;

fn ensure(holds: bool, rule: &str) -> Answer<()> {
    if holds { Ok(()) } else { Err(rule.into()) }
}

fn check_size(shape: &[usize]) -> Answer<()> {
    let len = shape.iter().fold(1usize, |len, &extent| len.saturating_mul(extent.max(1)));
    ensure(shape.len() <= 8 && len <= 1 << 23, "too large for the oracle")
}

const AXIS_BITS: u64 = 7;

#[derive(Clone)]
pub struct Value {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// A float under 32 bits holds `f32` values.
    pub cells: Rc<Vec<Cell>>,
    /// Whether it is a scalar that has met no array. It is then an `i128` or an `f64`.
    pub weak: bool,
    /// Whether it is an `f32` that holds `f64` values, because it comes from long integers and scalars alone.
    pub precise: bool,
    /// Whether it is an integer scalar that comes from a division with a remainder.
    pub truncated: bool,
    /// For a filtered value, a number that it shares with those under the same mask. Its low bits count from the last
    /// axis to the filtered one.
    pub filter: Option<u64>,
}

impl Value {
    fn new(dtype: DType, shape: Vec<usize>, cells: Vec<Cell>) -> Value {
        Value {
            dtype,
            shape,
            cells: cells.into(),
            weak: false,
            precise: false,
            truncated: false,
            filter: None,
        }
    }

    /// Other elements of this value's type.
    fn like(&self, shape: Vec<usize>, cells: Vec<Cell>) -> Value {
        Value { precise: self.precise, ..Value::new(self.dtype, shape, cells) }
    }

    /// As the result of a reduction or scan, for which 8 bits are too few.
    fn total(self) -> Value {
        Value {
            dtype: if self.dtype.is_float() && self.dtype.size() == 1 { DType::F32 } else { self.dtype },
            ..self
        }
    }

    fn scalar(scalar: Scalar) -> Value {
        let dtype = match scalar {
            Scalar::Bool(_) => DType::Bool,
            Scalar::Int(_) => DType::I64,
            Scalar::Float(_) => DType::F32,
        };
        Value { weak: true, ..Value::new(dtype, Vec::new(), vec![scalar.into()]) }
    }

    pub fn of(input: &Input) -> Value {
        match input {
            Input::Scalar(scalar) => Value::scalar(*scalar),
            Input::Array(array) => {
                let tensor = array.read(&array.memory);
                let cells = (0..tensor.len()).map(|index| tensor.get(index).into()).collect();
                Value::new(tensor.dtype, tensor.shape, cells)
            }
        }
    }

    fn map(&self, dtype: DType, f: impl Fn(Cell) -> Cell) -> Value {
        let cells = self.cells.iter().map(|&cell| f(cell)).collect();
        Value { filter: self.filter, ..Value::new(dtype, self.shape.clone(), cells) }
    }

    /// A count of its elements, or of those along `axis`: a scalar, unless they are counted as the program runs.
    fn size(&self, axis: Option<usize>) -> Value {
        let count = axis.map_or(self.cells.len(), |axis| self.shape[axis]);
        let weak = self.filter.is_none() || axis.is_some() && axis != self.filtered_axis();
        Value { weak, ..Value::scalar(count.into()) }
    }

    pub fn filtered_axis(&self) -> Option<usize> {
        self.filter.map(|filter| self.shape.len() - 1 - (filter & AXIS_BITS) as usize)
    }

    /// This value under the mask that the number `mask` stands for, along `axis`.
    fn filtered_along(self, axis: usize, mask: u64) -> Value {
        Value { filter: Some(mask & !AXIS_BITS | (self.shape.len() - 1 - axis) as u64), ..self }
    }

    fn unfiltered(self) -> Answer<Value> {
        ensure(self.filter.is_none(), "the length of a filtered value is not known").map(|()| self)
    }

    fn integers(&self) -> Answer<Vec<i128>> {
        let integer = |cell: &Cell| if let Cell::Int(value) = cell { Some(*value) } else { None };
        self.cells.iter().map(integer).collect::<Option<_>>().ok_or("not exactly known integers".into())
    }

    fn integer(&self) -> Answer<i128> {
        ensure(self.shape.is_empty() && self.dtype.is_integer(), "one integer")?;
        Ok(self.integers()?[0])
    }

    /// The number of elements that it would have if its empty axes had one.
    pub fn volume(&self) -> usize {
        self.shape.iter().map(|&extent| extent.max(1)).product()
    }

    pub fn has_faults(&self) -> bool {
        self.cells.iter().any(|cell| matches!(cell, Cell::Fault))
    }

    pub fn unknowns(&self) -> usize {
        self.cells.iter().filter(|cell| matches!(cell, Cell::Unknown)).count()
    }
}

/// What a node is worth.
#[derive(Clone)]
enum Item {
    One(Value),
    List(Vec<Value>),
    /// A list that holds a list.
    Lists(Vec<Item>),
    Text(String),
    Absent,
    /// It lies inside a closure.
    Open,
}

impl Item {
    fn items(&self) -> &[Value] {
        match self {
            Item::One(value) => std::slice::from_ref(value),
            Item::List(values) => values,
            Item::Lists(_) | Item::Text(_) | Item::Absent | Item::Open => &[],
        }
    }

    fn one(&self) -> Answer<&Value> {
        if let Item::One(value) = self { Ok(value) } else { Err("one value".into()) }
    }
}

/// A call's arguments, by name.
struct Call<'a> {
    oracle: &'a Oracle,
    name: &'static str,
    arguments: Vec<(&'static str, &'a Item)>,
}

impl Call<'_> {
    fn item(&self, name: &str) -> &Item {
        self.arguments.iter().find(|(own, _)| *own == name).map_or(&Item::Absent, |(_, item)| item)
    }

    fn option(&self, name: &str) -> Option<&Value> {
        self.item(name).one().ok()
    }

    fn array(&self, name: &str) -> Answer<Value> {
        self.item(name).one()?.strong()
    }

    fn flag(&self, name: &str) -> Answer<bool> {
        self.option(name).map_or(Ok(false), |flag| Ok(flag.integers()? == [1]))
    }

    fn shape(&self) -> Answer<Vec<usize>> {
        let extent = |value: &Value| usize::try_from(value.integer()?).map_err(|error| error.to_string());
        ensure(self.item("shape").items().iter().all(|own| own.weak), "an extent is a scalar")?;
        let shape = self.item("shape").items().iter().map(extent).collect::<Answer<Vec<_>>>()?;
        check_size(&shape).map(|()| shape)
    }

    fn axes(&self, name: &str, rank: usize) -> Answer<Option<Vec<usize>>> {
        let (mut axes, rank) = (Vec::new(), rank as i128);
        for axis in self.item(name).items() {
            let axis = axis.integer()?;
            ensure(
                -rank <= axis && axis < rank && !axes.contains(&(axis.rem_euclid(rank) as usize)),
                "a bad axis",
            )?;
            axes.push(axis.rem_euclid(rank) as usize);
        }
        Ok((!matches!(self.item(name), Item::Absent)).then_some(axes))
    }

    fn axis(&self, rank: usize) -> Answer<Option<usize>> {
        ensure(!matches!(self.item("axis"), Item::List(_)), "one axis")?;
        Ok(self.axes("axis", rank)?.map(|axes| axes[0]))
    }
}

#[derive(Default)]
pub struct Oracle {
    /// Whether an error is right although no result holds a fault: one that a view or a reduction
    /// may or may not have met. Only `if`, `&&` and `||` promise to leave a fault out.
    may_fault: std::cell::Cell<bool>,
}

impl Oracle {
    /// The outputs of `graph` and then its assigned arrays, not yet rounded for storage.
    pub fn evaluate(&self, graph: &Graph, input: impl Fn(&str) -> Value) -> Answer<Vec<Value>> {
        let values = vec![Item::Absent; graph.ids().len()];
        let mut evaluation = loops::Evaluation { oracle: self, graph, input: &input, values };
        evaluation.run(0..graph.ids().len())?;
        let values = evaluation.values;
        let results = graph.outputs().iter().chain(graph.assignments().iter().map(|(_, id)| id));
        results.map(|id| values[id.index()].one().cloned()).collect()
    }

    fn tolerate_faults(&self, value: &Value) {
        self.may_fault.set(self.may_fault.get() || value.has_faults());
    }

    fn tolerate_unknowns(&self, value: &Value) {
        self.may_fault.set(self.may_fault.get() || value.unknowns() > 0);
    }

    fn node(&self, graph: &Graph, id: NodeId, values: &[Item]) -> Answer<Item> {
        let operands: Vec<&Item> =
            graph.operands(id).iter().map(|operand| &values[operand.index()]).collect();
        let singles = || operands.iter().map(|operand| operand.one()).collect::<Answer<Vec<_>>>();
        let tolerate_faults =
            || operands.iter().flat_map(|item| item.items()).for_each(|x| self.tolerate_faults(x));
        let values_used = || operands.iter().flat_map(|item| item.items());
        let is_truncated =
            values_used().any(|x| x.truncated) && !matches!(graph.node(id), Node::Cast(_) | Node::Slice(_));
        ensure(
            !is_truncated || values_used().all(|x| !x.dtype.is_float()),
            "a truncated quotient meets a float",
        )?;
        let value = match graph.node(id) {
            Node::Absent => return Ok(Item::Absent),
            Node::Text(text) => return Ok(Item::Text(text.clone())),
            Node::List if singles().is_err() => {
                tolerate_faults();
                return Ok(Item::Lists(operands.into_iter().cloned().collect()));
            }
            Node::List => return Ok(Item::List(singles()?.into_iter().cloned().collect())),
            Node::Item { position, length } => {
                ensure(operands[0].items().len() == *length, "a pattern has a part for each item")?;
                operands[0].items()[*position].clone()
            }
            Node::Slice(subscripts) if let Item::List(items) = operands[0] => {
                return views::slice_of_list(items, subscripts[0], &operands[1..]);
            }
            Node::Literal(scalar) => Value::scalar(*scalar),
            Node::Cast(dtype) => operands[0].one()?.cast(*dtype),
            Node::If => self.choose(operands[0].one()?, operands[1].one()?, operands[2].one()?)?,
            Node::Part(part) => operands[0].items()[*part].clone(),
            Node::Assign => {
                tolerate_faults();
                elementwise::assign(operands[0].one()?, operands[1].one()?)?
            }
            Node::Slice(subscripts) => {
                tolerate_faults();
                self.slice(subscripts, &operands)?
            }
            Node::Update { subscripts, op } => {
                tolerate_faults();
                self.update(subscripts, *op, &operands)?
            }
            Node::Call(Function::Op(Op::Neg)) => self.elementwise("neg", &singles()?)?,
            Node::Call(function) => {
                let names = function.parameters().iter().chain(function.options()).copied();
                let call = Call {
                    oracle: self,
                    name: function.name(),
                    arguments: names.zip(operands.clone()).collect(),
                };
                if is_elementwise(*function) {
                    return self.elementwise(call.name, &singles()?).map(Item::One);
                }
                tolerate_faults();
                if function.parameters().contains(&"combine") {
                    return closures::fold(&call, graph, graph.operands(id)[2], values).map(Item::List);
                }
                if call.name == "matmul" {
                    let of_softmax = products::is_softmax(graph, graph.operands(id)[0]);
                    return products::matmul(&call, of_softmax).map(Item::One);
                }
                if call.name == "topk" {
                    return order::topk(&call).map(Item::List);
                }
                if call.name == "shape" {
                    let x = call.item("x").one()?;
                    return Ok(Item::List((0..x.shape.len()).map(|axis| x.size(Some(axis))).collect()));
                }
                library(&call)?
            }
            _ => unreachable!("the caller has the values of these"),
        };
        check_size(&value.shape)?;
        Ok(Item::One(value))
    }
}

pub fn is_elementwise(function: Function) -> bool {
    let name = function.name();
    ["&&", "||"].contains(&name)
        || functions::on_integers(name, None).is_some()
        || functions::on_floats(name, DType::F32).is_some()
}

fn library(call: &Call) -> Answer<Value> {
    match call.name {
        "sum" | "prod" | "min" | "max" | "mean" | "var" | "std" | "norm" | "argmin" | "argmax" | "any"
        | "all" | "count_nonzero" | "logsumexp" => reductions::reduction(call),
        "softmax" | "log_softmax" | "layer_norm" | "rms_norm" => reductions::row_function(call),
        "cumsum" | "cumprod" | "cummin" | "cummax" => reductions::running(call),
        "transpose" | "reshape" | "broadcast_to" | "flip" | "roll" | "take" | "take_along_axis" => {
            views::view(call)
        }
        "to_bits" => bits::to_bits(call),
        "from_bits" => bits::from_bits(call),
        "sort" | "argsort" => order::sort(call),
        "median" | "quantile" => order::quantile(call),
        "searchsorted" => order::searchsorted(call),
        "concatenate" => views::concatenate(call),
        "stack" => views::stack(call.item("arrays").items(), |rank| call.axis(rank)),
        "array" => views::array(call.item("items")),
        "pad" => windows::pad(call),
        "windows" => windows::windows(call),
        "filter" | "flatnonzero" => grouping::filter(call),
        "histogram" | "bincount" => grouping::binned(call),
        "uniform" | "normal" => random::draw(call),
        "full" => views::broadcast(&call.array("value")?.unfiltered()?, &call.shape()?),
        "arange" => {
            let len = call.item("n").one()?;
            ensure(len.weak, "a length is a scalar")?;
            let len = len.integer()?.max(0);
            check_size(&[len as usize])?;
            Ok(Value::new(DType::I64, vec![len as usize], (0..len).map(Cell::Int).collect()))
        }
        "size" => {
            let x = call.item("x").one()?;
            Ok(x.size(call.axis(x.shape.len())?))
        }
        name => panic!("the oracle does not know `{name}`"),
    }
}
