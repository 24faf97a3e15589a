//! Programs, and calling them.

use std::sync::Arc;

use gpu_fuse::{Arch, Arg, Device, InputSpec};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};

use crate::arguments::{Arguments, Given, as_args};
use crate::error::OrRaise;
use crate::library::Foreign;
use crate::results::{Call, with_room};
use crate::{operator, streams};

const DEFERS_FAULTS: &str = "defer_faults";
const IS_UNFUSED: &str = "unfused";

/// A parsed program. Call it with its inputs by name; it compiles a kernel for each new class of dtypes and shapes.
///
/// It gives its output, a tuple of them, or None, as arrays of the library of its first array argument.
#[pyclass(frozen, module = "gpu_fuse")]
pub struct Program {
    program: gpu_fuse::Program,
    /// As it was written, so that the errors of an unpickled copy point at the same text.
    text: Arc<str>,
    defers_faults: bool,
}

/// Parses a program.
///
/// On a GPU, a call that may meet a bad index or a zero integer divisor waits, so that it can raise
/// DataError. With `defer_faults` it does not wait, and `synchronize` raises the error.
#[pyfunction]
#[pyo3(signature = (text, /, *, defer_faults = false))]
pub fn compile(py: Python<'_>, text: &str, defer_faults: bool) -> PyResult<Program> {
    let program = py.detach(|| gpu_fuse::Program::parse(text)).or_raise()?;
    Ok(Program { program, text: text.into(), defers_faults: defer_faults })
}

#[pymethods]
impl Program {
    /// The names of its inputs.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.program.inputs())
    }

    /// A call that PyTorch does not see. `_calls.py` has `__call__`.
    fn _run<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = args.py();
        let arguments = Arguments::new(&self.program, args, kwargs)?;
        let (place, mut ready) = arguments.ready(|| streams::automatic(py))?;
        let (program, device, leader) = (&self.program, &place.device, arguments.leader());
        let library = leader.map(|leader| leader.library.get());
        // Releasing the interpreter's lock costs 0.1 µs, so a warm call keeps it here unless it may have to wait.
        let may_wait =
            arguments.given.iter().flat_map(Given::members).any(|given| matches!(given, Given::Own(_)));
        let known = (!may_wait).then(|| program.ready_outline(device, &as_args(&mut ready))).flatten();
        let outline = || with_room(device, library, || program.outline(device, &as_args(&mut ready)));
        let outline = &known.map_or_else(|| py.detach(outline), Ok).or_raise()?;
        for &(position, _) in program.graph().assignments() {
            for Foreign { object, library, .. } in arguments.given[position].foreign() {
                library.get().torch.iter().try_for_each(|torch| torch.note_assigned(object))?;
            }
        }
        let waits = outline.may_fault_later() && !self.defers_faults && !device.is_captured().or_raise()?;
        let mut results = Call { py, program, device, outline, leader, waits }.run(ready)?;
        match results.len() {
            0 => Ok(py.None().into_bound(py)),
            1 => Ok(results.remove(0)),
            _ => Ok(PyTuple::new(py, results)?.into_any()),
        }
    }

    /// The CUDA source for inputs like these. It needs no GPU; `arch` is, for example, "sm_90".
    #[pyo3(signature = (arch = None, /, **inputs))]
    fn cuda_source(
        &self,
        py: Python<'_>,
        arch: Option<&str>,
        inputs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<String> {
        let (specs, arch) = self.specs(py, arch, inputs)?;
        py.detach(|| self.program.cuda_source(&specs, arch)).or_raise()
    }

    /// The plan for inputs like these: its passes over memory, and why. It needs no GPU.
    #[pyo3(signature = (arch = None, /, **inputs))]
    fn explain(
        &self,
        py: Python<'_>,
        arch: Option<&str>,
        inputs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<String> {
        let (specs, arch) = self.specs(py, arch, inputs)?;
        py.detach(|| self.program.explain(&specs, arch).map(|plan| plan.to_string())).or_raise()
    }

    /// Its graph, in Graphviz's language.
    fn dot(&self) -> String {
        self.program.graph().to_dot()
    }

    /// The same program, run as one kernel for each operation.
    fn unfused(&self) -> Program {
        Program { program: self.program.unfused(), text: self.text.clone(), ..*self }
    }

    #[getter]
    fn _text(&self) -> &str {
        &self.text
    }

    /// All that `_restore` needs beside the text.
    #[getter]
    fn _options(&self) -> String {
        let options = [(DEFERS_FAULTS, self.defers_faults), (IS_UNFUSED, !self.program.is_fused())];
        options.iter().filter_map(|&(word, holds)| holds.then_some(word)).collect::<Vec<_>>().join(" ")
    }

    #[classmethod]
    fn _restore(class: &Bound<'_, PyType>, text: &str, options: &str) -> PyResult<Program> {
        Program::_unpickle(class, text, options.contains(DEFERS_FAULTS), !options.contains(IS_UNFUSED))
    }

    /// The names of the inputs that it assigns.
    #[getter]
    fn _assigned<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(
            py,
            self.program.graph().assignments().iter().map(|&(input, _)| &self.program.inputs()[input]),
        )
    }

    /// An item for each output. `torch.compile` would take a number for one that may change.
    #[getter]
    fn _outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.program.graph().outputs().iter().map(|_| py.None()))
    }

    fn _outline(&self, inputs: &Bound<'_, PyDict>) -> PyResult<Vec<operator::Outlined>> {
        operator::outline(&self.program, inputs)
    }

    /// Its derivative in either mode, and the names of the cotangents or tangents that this takes.
    fn _derivative(
        &self,
        reverse: bool,
        outputs: Vec<usize>,
        inputs: Vec<String>,
    ) -> PyResult<(Program, Vec<String>)> {
        let (inputs, mode) = (
            Vec::from_iter(inputs.iter().map(String::as_str)),
            if reverse { gpu_fuse::Program::backward_from } else { gpu_fuse::Program::tangents },
        );
        let derivative = mode(&self.program, &outputs, &inputs).or_raise()?;
        let program = derivative.program().clone();
        Ok((Program::built(program, self.defers_faults), derivative.further_inputs().to_vec()))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<impl IntoPyObject<'py> + use<'py>> {
        let state = (self.text.to_string(), self.defers_faults, self.program.is_fused());
        Ok((py.get_type::<Program>().getattr("_unpickle")?, state))
    }

    #[classmethod]
    fn _unpickle(
        class: &Bound<'_, PyType>,
        text: &str,
        defer_faults: bool,
        is_fused: bool,
    ) -> PyResult<Program> {
        compile(class.py(), text, defer_faults).map(|fused| if is_fused { fused } else { fused.unfused() })
    }

    /// A program never changes, so it is its own copy, and keeps its kernels.
    #[pyo3(signature = (_memo, /))]
    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Bound<'py, PyAny>) -> Bound<'py, Self> {
        this
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let text = self.program.graph().to_string().into_pyobject(py)?;
        Ok(format!("gpu_fuse.compile({})", text.repr()?))
    }
}

impl Program {
    pub fn built(program: gpu_fuse::Program, defers_faults: bool) -> Program {
        Program { text: program.graph().to_string().into(), program, defers_faults }
    }

    fn specs(
        &self,
        py: Python<'_>,
        arch: Option<&str>,
        inputs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<(Vec<InputSpec>, Arch)> {
        let arguments = Arguments::new(&self.program, &PyTuple::empty(py), inputs)?;
        let (place, mut ready) = arguments.ready(|| Ok(Device::cpu().into()))?;
        let device = &place.device;
        let arch = arch.map_or(Ok(device.arch().unwrap_or_default()), str::parse).or_raise()?;
        Ok((as_args(&mut ready).iter().map(Arg::spec).collect(), arch))
    }
}
