//! Python's arguments as a program's. The first array decides the device, the stream and the type of the results.

use gpu_fuse::{Arg, Array, Program, Scalar};
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyString, PyTuple};
use smallvec::SmallVec;

use crate::error::{OrRaise, bad_argument};
use crate::library::{Foreign, Library};
use crate::streams::Place;

pub type Few<T> = SmallVec<[T; 6]>;

/// An argument as it was given.
pub enum Given<'a, 'py> {
    Scalar(Scalar),
    Own(Bound<'py, crate::array::Array>),
    Foreign(Foreign<'a, 'py>),
}

/// An argument that is ready for its call.
pub enum Ready {
    Scalar(Scalar),
    Array(Array),
}

pub fn as_args(ready: &mut [Ready]) -> Few<Arg<'_>> {
    let args = ready.iter_mut().map(|ready| match ready {
        Ready::Scalar(scalar) => (*scalar).into(),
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
        for given in &given {
            if let Given::Foreign(foreign) = given {
                foreign.check(&mut is_transformed)?;
            }
        }
        let first_array = written
            .iter()
            .filter_map(|(name, _)| inputs.iter().position(|input| input == name))
            .find(|&position| !matches!(given[position], Given::Scalar(_)));
        Ok(Arguments { given, first_array })
    }

    /// The array whose library gets the results.
    pub fn leader(&self) -> Option<&Foreign<'a, 'py>> {
        match &self.given[self.first_array?] {
            Given::Foreign(foreign) => Some(foreign),
            _ => None,
        }
    }

    /// Where the first array is, or else `elsewhere`, and the arguments, ready for a call there.
    pub fn ready(&self, elsewhere: impl FnOnce() -> PyResult<Place>) -> PyResult<(Place, Few<Ready>)> {
        let (place, mut first) = match self.first_array.map(|position| &self.given[position]) {
            Some(Given::Foreign(foreign)) => foreign.locate().map(|(place, array)| (place, Some(array)))?,
            Some(Given::Own(own)) => (own.get().device().clone().into(), None),
            _ => (elsewhere()?, None),
        };
        let (device, mut ready) = (&place.device, Few::new());
        for (position, given) in self.given.iter().enumerate() {
            ready.push(match given {
                _ if let Some(first) = first.take_if(|_| Some(position) == self.first_array) => {
                    Ready::Array(first)
                }
                Given::Scalar(scalar) => Ready::Scalar(*scalar),
                Given::Foreign(foreign) => Ready::Array(foreign.import(device)?),
                Given::Own(own) => Ready::Array(match own.get().array().or_raise()? {
                    array if array.device().to_dlpack() == device.to_dlpack() => {
                        array.to_device(device).or_raise()?
                    }
                    elsewhere => elsewhere,
                }),
            });
        }
        Ok((place, ready))
    }
}

fn classify<'a, 'py>(name: &'a str, value: Bound<'py, PyAny>) -> PyResult<Given<'a, 'py>> {
    if value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyInt>()
        || value.is_instance_of::<PyBool>()
    {
        return scalar(name, &value).map(Given::Scalar);
    }
    if let Ok(own) = value.cast_exact() {
        return Ok(Given::Own(own.clone()));
    }
    let Some(library) = Library::of(&value)? else { return scalar(name, &value).map(Given::Scalar) };
    Ok(Given::Foreign(Foreign { name, object: value, library }))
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
