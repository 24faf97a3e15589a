//! The arguments of one call, read by name as the kind of thing that each must be.

use std::rc::Rc;

use super::derive::Tape;
use super::exchange::Exchange;
use super::function::Function;
use super::sources::size_along;
use super::value::{Tensor, Value, meet};
use crate::error::counted;
use crate::limits::MAX_RANK;
use crate::term::Terms;
use crate::{DType, Error, ErrorKind, NodeId, Result, Scalar};

#[derive(Clone)]
pub(crate) struct Call<'t> {
    pub terms: &'t Terms,
    pub function: Function,
    pub arguments: Vec<Argument<'t>>,
    /// Set for a reduction across shards.
    pub exchange: Option<Rc<Exchange<'t>>>,
    /// For the functions that differentiate.
    pub tape: Option<Rc<Tape<'t>>>,
}

/// A value where it is used.
#[derive(Clone)]
pub(crate) struct Argument<'t> {
    pub value: Value<'t>,
    pub node: NodeId,
}

impl<'t> Call<'t> {
    /// The parameter or option `name`. One that the function does not have is absent.
    pub fn get(&self, name: &str) -> Argument<'t> {
        let position =
            self.function.parameters().iter().chain(self.function.options()).position(|own| *own == name);
        position.map_or(Argument { value: Value::Absent, node: self.terms.origin.get() }, |position| {
            self.arguments[position].clone()
        })
    }

    /// The parameter `name` as an array with a dtype of its own.
    pub fn array(&self, name: &str) -> Result<Tensor<'t>> {
        Ok(self.get(name).tensor()?.strong())
    }

    /// The first `N` arguments, brought to one dtype.
    pub fn met<const N: usize>(&self) -> Result<[Tensor<'t>; N]> {
        let mut tensors = [self.arguments[0].tensor()?; N];
        for (tensor, argument) in tensors.iter_mut().zip(&self.arguments) {
            *tensor = argument.tensor()?;
        }
        meet(tensors)
    }
}

impl<'t> Argument<'t> {
    pub fn given(self) -> Option<Argument<'t>> {
        (!matches!(self.value, Value::Absent)).then_some(self)
    }

    pub fn tensor(&self) -> Result<Tensor<'t>> {
        match self.value {
            Value::Tensor(tensor) => Ok(Tensor { node: self.node, ..tensor }),
            Value::Text(_) => Err(Error::new(ErrorKind::Type, "expected a value, found a dtype")
                .at(self.node)
                .with_help("convert to it with `astype(x, dtype)`")),
            _ => Err(Error::new(ErrorKind::Type, "expected one value, found a list")
                .at(self.node)
                .with_help("this function works along one axis at a time")),
        }
    }

    /// A value with no axes.
    pub fn single(&self) -> Result<Tensor<'t>> {
        let tensor = self.tensor()?.unfiltered()?;
        if tensor.x.rank() == 0 {
            Ok(tensor)
        } else {
            Err(tensor.shape_error("expected a single value".into()))
        }
    }

    /// The items of a list, or the value alone.
    pub fn items(&self) -> Vec<Argument<'t>> {
        let node = |item: &Value<'t>| if let Value::Tensor(tensor) = item { tensor.node } else { self.node };
        match &self.value {
            Value::List(items) => {
                items.iter().map(|item| Argument { value: item.clone(), node: node(item) }).collect()
            }
            Value::Extents(x, axes) => axes
                .iter()
                .map(|&axis| Argument { value: size_along(*x, &[axis]).into(), node: self.node })
                .collect(),
            _ => vec![self.clone()],
        }
    }

    pub fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_) | Value::Extents(..))
    }

    /// An item for each of `count` axes. A single one serves them all.
    pub fn for_each_axis(&self, count: usize) -> Result<Vec<Argument<'t>>> {
        match self.items() {
            items if items.len() == 1 => Ok(vec![items[0].clone(); count]),
            items if items.len() == count => Ok(items),
            items => {
                let axes = if count == 1 { "1 axis".into() } else { format!("{count} axes") };
                Err(Error::new(
                    ErrorKind::Shape,
                    format!("this list has {} for {axes}", counted(items.len(), "item")),
                )
                .at(self.node)
                .with_help("give one item for each axis, or one for all; `axis` names the axes"))
            }
        }
    }

    /// What the string stands for among `words`, which the graph has checked it against. `None` if it is absent.
    pub fn word<T: Copy>(&self, words: &[(&str, T)]) -> Option<T> {
        let Value::Text(text) = &self.value else { return None };
        words.iter().find(|(word, _)| word == text).map(|&(_, meaning)| meaning)
    }

    pub fn dtype(&self) -> Result<DType> {
        let Value::Text(name) = &self.value else {
            return Err(Error::new(ErrorKind::Type, "expected a dtype")
                .at(self.node)
                .with_help("name one, such as `f32`, or pass a `DType`"));
        };
        name.parse()
    }

    fn scalar(&self) -> Result<Scalar> {
        self.tensor()?.x.pin().unwrap_or_else(|| {
            Err(Error::new(
                ErrorKind::Type,
                "this must be known before the program runs, so it cannot be an array",
            )
            .at(self.node)
            .with_help("use a literal, a scalar input or `size(x)`"))
        })
    }

    pub fn integer(&self) -> Result<i64> {
        match self.scalar()? {
            // Far enough inside `i64` that sums of positions cannot overflow.
            Scalar::Int(value) => Ok(value.clamp(-1 << 60, 1 << 60) as i64),
            other => Err(Error::new(ErrorKind::Type, format!("expected an integer, found {other}"))),
        }
    }

    pub fn extent(&self) -> Result<usize> {
        let extent = self.integer()?;
        let extent = usize::try_from(extent)
            .map_err(|_| Error::new(ErrorKind::Shape, format!("a length cannot be {extent}")))?;
        crate::limits::check_size(&[extent]).map(|()| extent)
    }

    pub fn shape(&self) -> Result<Vec<usize>> {
        let shape = self.items().iter().map(Argument::extent).collect::<Result<Vec<_>>>()?;
        crate::limits::check_size(&shape).map(|()| shape)
    }

    /// A `bool` option, false if absent.
    pub fn flag(self) -> Result<bool> {
        let Some(flag) = self.given() else { return Ok(false) };
        match flag.scalar()? {
            Scalar::Bool(value) => Ok(value),
            other => Err(Error::new(ErrorKind::Type, format!("expected `true` or `false`, found {other}"))),
        }
    }

    pub fn axis(&self, rank: usize) -> Result<usize> {
        let (axis, rank) = (self.integer()?, rank as i64);
        if (-rank..rank).contains(&axis) {
            return Ok(axis.rem_euclid(rank) as usize);
        }
        let error =
            Error::new(ErrorKind::Shape, format!("axis {axis} is out of range for an array of rank {rank}"));
        Err(error.with_help(if rank == 0 {
            "leave `axis` out".into()
        } else {
            format!("use one from {} to {}", -rank, rank - 1)
        }))
    }

    /// Distinct axes, in the order given.
    pub fn axis_list(&self, rank: usize) -> Result<Vec<usize>> {
        let mut axes = Vec::with_capacity(MAX_RANK);
        for item in self.items() {
            let axis = item.axis(rank)?;
            if axes.contains(&axis) {
                return Err(Error::new(ErrorKind::Shape, format!("axis {axis} is named twice")));
            }
            axes.push(axis);
        }
        Ok(axes)
    }

    /// The axes named, ascending, or `default` if the option is absent.
    pub fn axes(self, rank: usize, default: std::ops::Range<usize>) -> Result<Vec<usize>> {
        let mut axes = self.given().map_or_else(|| Ok(default.collect()), |given| given.axis_list(rank))?;
        axes.sort_unstable();
        Ok(axes)
    }
}
