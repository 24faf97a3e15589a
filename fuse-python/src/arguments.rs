//! Python's arguments as a program's. The first array decides the device, the stream and the type of the results.

use gpu_fuse::{Arg, Array, DType, Device, Program, Scalar};
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::error::{OrRaise, bad_argument};
use crate::library::{Foreign, Library};
use crate::streams::Place;

pub type Few<T> = SmallVec<[T; 6]>;

/// An argument as it was given.
pub enum Given<'a, 'py> {
    /// A number, a shape or a dtype.
    Plain(Arg<'static>),
    Own(Bound<'py, crate::array::Array>),
    Foreign(Foreign<'a, 'py>),
    /// One array or more.
    List(Vec<Given<'a, 'py>>),
}

impl<'a, 'py> Given<'a, 'py> {
    /// The items of a list, or anything else alone.
    pub fn members(&self) -> &[Given<'a, 'py>] {
        if let Given::List(members) = self { members } else { std::slice::from_ref(self) }
    }

    pub fn foreign(&self) -> impl Iterator<Item = &Foreign<'a, 'py>> {
        self.members()
            .iter()
            .filter_map(|own| if let Given::Foreign(foreign) = own { Some(foreign) } else { None })
    }

    /// It, ready for a call on `device`. If `located` holds an array, that is this one, or its first.
    fn ready(&self, device: &Device, located: &mut Option<Array>) -> PyResult<Ready> {
        Ok(match self {
            Given::Plain(plain) => Ready::Plain(plain.clone()),
            Given::Foreign(foreign) => {
                Ready::Array(located.take().map_or_else(|| foreign.import(device), Ok)?)
            }
            Given::Own(own) => Ready::Array(match own.get().array().or_raise()? {
                array if array.device().to_dlpack() == device.to_dlpack() => {
                    array.to_device(device).or_raise()?
                }
                elsewhere => elsewhere,
            }),
            Given::List(members) => {
                let mut arrays = Vec::with_capacity(members.len());
                for member in members {
                    if let Ready::Array(array) = member.ready(device, located)? {
                        arrays.push(array);
                    }
                }
                Ready::List(arrays)
            }
        })
    }
}

/// An argument that is ready for its call.
pub enum Ready {
    Plain(Arg<'static>),
    Array(Array),
    List(Vec<Array>),
}

pub fn as_args(ready: &mut [Ready]) -> Few<Arg<'_>> {
    let args = ready.iter_mut().map(|ready| match ready {
        Ready::Plain(plain) => plain.clone(),
        Ready::List(arrays) => (&mut arrays[..]).into(),
        Ready::Array(array) => array.into(),
    });
    args.collect()
}

pub struct Arguments<'a, 'py> {
    /// In the order of the program's inputs.
    pub given: Few<Given<'a, 'py>>,
    /// The position among them of the first array that the caller wrote.
    first_array: Option<usize>,
}

impl<'a, 'py> Arguments<'a, 'py> {
    pub fn new(
        program: &'a Program,
        positional: &Bound<'py, PyTuple>,
        named: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Arguments<'a, 'py>> {
        let inputs = program.inputs();
        if positional.len() > 1 || positional.len() == 1 && inputs.len() != 1 {
            let names: Vec<_> = inputs.iter().map(|name| format!("{name}=...")).collect();
            let help = format!("write `program({})`", names.join(", "));
            return Err(bad_argument("arguments go by name, unless the program has just one".into(), &help));
        }
        let named: Few<_> = named.into_iter().flatten().collect();
        let mut written: Few<_> = positional.iter().map(|value| (inputs[0].as_str(), value)).collect();
        for (name, value) in &named {
            written.push((name.cast::<PyString>()?.to_str()?, value.clone()));
        }
        let ordered = inputs.iter().zip(program.in_order(&written).or_raise()?);
        let given = ordered.map(|(name, value)| classify(name, value)).collect::<PyResult<Few<_>>>()?;
        let mut is_transformed = None;
        for foreign in given.iter().flat_map(Given::foreign) {
            foreign.check(&mut is_transformed)?;
        }
        let first_array = written
            .iter()
            .filter_map(|(name, _)| inputs.iter().position(|input| input == name))
            .find(|&position| !matches!(given[position], Given::Plain(_)));
        Ok(Arguments { given, first_array })
    }

    /// The array whose library gets the results.
    pub fn leader(&self) -> Option<&Foreign<'a, 'py>> {
        match &self.given[self.first_array?].members()[0] {
            Given::Foreign(foreign) => Some(foreign),
            _ => None,
        }
    }

    /// Where the first array is, or else `elsewhere`, and the arguments, ready for a call there.
    pub fn ready(&self, elsewhere: impl FnOnce() -> PyResult<Place>) -> PyResult<(Place, Few<Ready>)> {
        let (place, mut first) = match self.first_array.map(|position| &self.given[position].members()[0]) {
            Some(Given::Foreign(foreign)) => foreign.locate().map(|(place, array)| (place, Some(array)))?,
            Some(Given::Own(own)) => (own.get().device().clone().into(), None),
            _ => (elsewhere()?, None),
        };
        let (device, mut ready) = (&place.device, Few::new());
        for (position, given) in self.given.iter().enumerate() {
            let mut located = first.take_if(|_| Some(position) == self.first_array);
            ready.push(given.ready(device, &mut located)?);
        }
        Ok((place, ready))
    }
}

fn classify<'a, 'py>(name: &'a str, value: Bound<'py, PyAny>) -> PyResult<Given<'a, 'py>> {
    if value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyInt>()
        || value.is_instance_of::<PyBool>()
    {
        return scalar(name, &value).map(|scalar| Given::Plain(scalar.into()));
    }
    if let Ok(own) = value.cast_exact() {
        return Ok(Given::Own(own.clone()));
    }
    if let Some(library) = Library::of(&value)? {
        return Ok(Given::Foreign(Foreign { name, object: value, library }));
    }
    if let Some(dtype) = value.cast::<PyString>().ok().and_then(|text| DType::named(text.to_str().ok()?)) {
        return Ok(Given::Plain(dtype.into()));
    }
    if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        return sequence(name, &value);
    }
    scalar(name, &value).map(|scalar| Given::Plain(scalar.into()))
}

/// A list or tuple of arrays, or a tuple of integers. A list of numbers is more likely to be meant as data than as a shape.
fn sequence<'a, 'py>(name: &'a str, value: &Bound<'py, PyAny>) -> PyResult<Given<'a, 'py>> {
    let items: Vec<Bound<'py, PyAny>> = value.extract()?;
    let is_array = |item: &Bound<'py, PyAny>| {
        item.is_exact_instance_of::<crate::array::Array>()
            || Library::of(item).is_ok_and(|library| library.is_some())
    };
    if items.is_empty() && value.is_instance_of::<PyList>() {
        return Ok(Given::Plain(<&[Array]>::default().into()));
    } else if !items.is_empty() && items.iter().all(is_array) {
        return items.into_iter().map(|item| classify(name, item)).collect::<PyResult<_>>().map(Given::List);
    }
    match value.extract::<Vec<i64>>() {
        Ok(integers) if value.is_instance_of::<PyTuple>() => Ok(Given::Plain(integers.into())),
        _ => Err(bad_argument(
            format!("`{name}` is a {} that holds other things than arrays", value.get_type().name()?),
            "make an array of the numbers, or pass a shape as a tuple of integers",
        )),
    }
}

/// Python's own numbers come first, since asking for another kind of number costs an exception.
pub fn scalar(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Scalar> {
    if let Ok(float) = value.cast::<PyFloat>() {
        return Ok(float.value().into());
    }
    if !value.is_exact_instance_of::<PyInt>()
        && let Ok(truth) = value.extract::<bool>()
    {
        return Ok(truth.into());
    }
    let signed = value.extract::<i64>().map(Scalar::from);
    match signed.or_else(|_| value.extract::<u64>().map(Scalar::from)) {
        Ok(integer) => Ok(integer),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => {
            Err(bad_argument(format!("`{name}` does not fit in 64 bits"), "pass it as a float"))
        }
        Err(_) if value.is_instance(&value.py().import("numbers")?.getattr("Real")?)? => {
            value.extract::<f64>().map(Scalar::from)
        }
        Err(_) => Err(bad_argument(
            format!("`{name}` is a {}, which a program cannot read", value.get_type().name()?),
            "pass a real number, or an array that has `__dlpack__`",
        )),
    }
}
