//! What every call on PyTorch's tensors needs: autograd, lazy negation, tracing and the allocator.
//!
//! These tests take tens of nanoseconds each. Where one finds something, `_torch.py` looks closer.

use dlpark::ffi::DLTensor;
use gpu_fuse::{Array, DType, Device};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::error::{bad_argument, unseen};
use crate::results::dtype_name;

/// No tensor starts this many bytes into its storage, so a higher address cannot be a bare offset.
const LEAST_SURE_ADDRESS: usize = 1 << 40;

pub struct Torch {
    module: Py<PyModule>,
    forward_ad: Py<PyModule>,
    /// Functions that give something true while operations are being traced or intercepted.
    mode_tests: Vec<Py<PyAny>>,
    /// It takes half as long as `torch.empty`.
    empty_strided: Py<PyAny>,
    /// Its keyword arguments, for each device and dtype met so far.
    options: Py<PyDict>,
}

impl Torch {
    pub fn new(py: Python<'_>) -> PyResult<Torch> {
        let (module, state) = (py.import("torch")?, py.import("torch._C")?);
        let mode_tests = ["_is_tracing", "_len_torch_dispatch_stack", "_is_torch_function_mode_enabled"];
        Ok(Torch {
            forward_ad: py.import("torch.autograd.forward_ad")?.unbind(),
            mode_tests: mode_tests
                .iter()
                .map(|&name| Ok(state.getattr(name)?.unbind()))
                .collect::<PyResult<_>>()?,
            empty_strided: module.getattr("empty_strided")?.unbind(),
            options: PyDict::new(py).unbind(),
            module: module.unbind(),
        })
    }

    /// Whether a tracer, a mode or forward-mode differentiation is on, so that a plain tensor may mean more.
    pub fn is_transformed(&self, py: Python<'_>) -> PyResult<bool> {
        for test in &self.mode_tests {
            if test.bind(py).call0()?.is_truthy()? {
                return Ok(true);
            }
        }
        Ok(self.forward_ad.bind(py).getattr(intern!(py, "_current_level"))?.extract::<i64>()? >= 0)
    }

    /// Refuses a tensor that needs a gradient, or whose memory holds the negatives of its values.
    pub fn check(&self, name: &str, tensor: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = tensor.py();
        if tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?
            && self.module.bind(py).call_method0(intern!(py, "is_grad_enabled"))?.is_truthy()?
        {
            let message = format!(
                "`{name}` requires a gradient, but only a call of a program that assigns nothing records one"
            );
            return Err(unseen(message, "use `torch.no_grad()`, or pass `.detach()`"));
        }
        if tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
            return Err(bad_argument(format!("`{name}` is negated lazily"), "pass `.resolve_neg()`"));
        }
        Ok(())
    }

    /// Lets autograd notice that a tensor which it saved has been overwritten.
    pub fn note_assigned(&self, tensor: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = tensor.py();
        let graph = self.module.bind(py).getattr(intern!(py, "autograd"))?.getattr(intern!(py, "graph"))?;
        graph.call_method1(intern!(py, "increment_version"), (tensor,)).map(drop)
    }

    /// A new contiguous tensor on `device`, where `beside` is.
    pub fn empty<'py>(
        &self,
        beside: &Bound<'py, PyAny>,
        device: &Device,
        dtype: DType,
        shape: &[usize],
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = beside.py();
        let key = device.gpu_info().map_or(0, |gpu| gpu.ordinal + 1) * DType::ALL.len() + dtype as usize;
        let options = match self.options.bind(py).get_item(key)? {
            Some(options) => options.cast_into::<PyDict>()?,
            None => {
                let options = PyDict::new(py);
                options.set_item("dtype", self.module.bind(py).getattr(dtype_name(dtype))?)?;
                options.set_item("device", beside.getattr("device")?)?;
                self.options.bind(py).set_item(key, &options)?;
                options
            }
        };
        let stride = |axis: usize| shape[axis + 1..].iter().map(|&extent| extent.max(1)).product::<usize>();
        let layout = (PyTuple::new(py, shape)?, PyTuple::new(py, (0..shape.len()).map(stride))?);
        // A mode is given the very dictionary, and may change it.
        self.empty_strided.bind(py).call(layout, Some(&options.copy()?))
    }
}

/// Refuses a view of a storage that has no memory, such as one that FSDP has freed. PyTorch exports
/// that with its offset for an address. `array` is `tensor`, as `header` describes it.
pub fn require_memory(tensor: &Bound<'_, PyAny>, header: &DLTensor, array: &Array) -> PyResult<()> {
    let address = header.data as usize + header.byte_offset as usize;
    if address >= LEAST_SURE_ADDRESS || array.is_empty() {
        return Ok(());
    }
    let offset: usize = tensor.call_method0(intern!(tensor.py(), "storage_offset"))?.extract()?;
    if address == offset * array.dtype().size() {
        return Err(bad_argument("its storage has no memory".into(), "pass a tensor that holds its values"));
    }
    Ok(())
}
