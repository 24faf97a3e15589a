//! What `jit` asks of the compiler: a program for a trace, a traced value's type, and the language's names.

use gpu_fuse::DType;
use gpu_fuse_core::Function;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::OrRaise;
use crate::operator;
use crate::program::Program;
use crate::results::dtype_name;
use crate::tape::{Step, play};

fn program_of(steps: &[Step]) -> PyResult<gpu_fuse::Program> {
    let mut played = Ok(());
    let program = gpu_fuse::Program::build(|builder| played = play(builder, steps));
    played.and(program.or_raise())
}

#[pyfunction]
pub fn build(steps: Vec<Step>, defer_faults: bool) -> PyResult<Program> {
    program_of(&steps).map(|program| Program::built(program, defer_faults))
}

/// An output's dtype, its shape unless it is filtered, and the scalar inputs that set a shape on the way.
type Described = (&'static str, Option<Vec<usize>>, Vec<String>);

/// The one output of `steps`. Each of `inputs` is a number, or a dtype's name with a shape.
#[pyfunction]
pub fn describe(steps: Vec<Step>, inputs: &Bound<'_, PyDict>) -> PyResult<Described> {
    let program = program_of(&steps)?;
    let needed = PyDict::new(inputs.py());
    program.inputs().iter().try_for_each(|name| needed.set_item(name, inputs.get_item(name)?))?;
    let plan = operator::plan(&program, &needed)?;
    let pinned = plan.host.pinned.iter().map(|&(input, _)| program.inputs()[input].clone());
    let output = &plan.outputs[0];
    let shape = output.length.is_none().then(|| output.shape.clone());
    Ok((plan.buffers[output.buffer].dtype.name(), shape, pinned.collect()))
}

/// Each named function, with its description.
#[pyfunction]
pub fn functions() -> Vec<(&'static str, &'static str)> {
    let named = Function::all().filter(|function| function.name().starts_with(char::is_alphabetic));
    named.map(|function| (function.name(), function.doc())).collect()
}

/// What NumPy calls each dtype, and what the language does.
#[pyfunction]
pub fn dtypes() -> Vec<(String, &'static str)> {
    DType::ALL.iter().map(|&dtype| (dtype_name(dtype), dtype.name())).collect()
}
