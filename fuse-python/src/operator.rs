//! What `torch.py` needs of a program to differentiate it and to trace it.

use gpu_fuse::{Arch, ArraySpec, DType, InputSpec, Program};
use gpu_fuse_core::Plan;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::scalar;
use crate::error::{OrRaise, bad_argument};
use crate::results::dtype_name;

/// A result's dtype and shape, and whether its length depends on the data.
pub type Outlined = (String, Vec<usize>, bool);

/// The plan for `inputs`, each of which is a number, or the name of a dtype with a shape.
pub fn plan(program: &Program, inputs: &Bound<'_, PyDict>) -> PyResult<Plan> {
    let spec = |(name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
        let name: String = name.extract()?;
        let Ok((dtype, shape)) = value.extract::<(String, Vec<usize>)>() else {
            return scalar(&name, &value).map(|value| (name, InputSpec::Scalar(value)));
        };
        let Some(&dtype) = DType::ALL.iter().find(|&&own| dtype_name(own) == dtype || own.name() == dtype)
        else {
            return Err(bad_argument(format!("`{name}` is {dtype}"), "pass bools, integers or real floats"));
        };
        Ok((name, InputSpec::Array(ArraySpec::contiguous(dtype, &shape))))
    };
    let specs = inputs.iter().map(spec).collect::<PyResult<Vec<_>>>()?;
    let named: Vec<_> = specs.iter().map(|(name, spec)| (name.as_str(), spec.clone())).collect();
    let planned = inputs.py().detach(|| program.generate(&program.in_order(&named)?, Arch::default()));
    Ok(planned.or_raise()?.plan)
}

/// The results for such `inputs`.
pub fn outline(program: &Program, inputs: &Bound<'_, PyDict>) -> PyResult<Vec<Outlined>> {
    let plan = plan(program, inputs)?;
    let outputs = plan.outputs.iter();
    Ok(outputs
        .map(|own| (dtype_name(plan.buffers[own.buffer].dtype), own.shape.clone(), own.length.is_some()))
        .collect())
}
