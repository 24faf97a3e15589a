//! A result as a producer of DLPack, and as a Python value.

use dlpark::DlpackFlags;
use dlpark::ffi::{DLManagedTensor, DLManagedTensorVersioned};
use dlpark::python::{CudaStreamRequest, ExportAbi, ExportRequest};
use gpu_fuse::{DType, Device, Error, ErrorKind, F8E4M3, F8E5M2, Scalar, bf16, f16};
use gpu_fuse_cpu::generation;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::{IntoPyDict, PyBytes, PyInt, PyList, PyTuple, PyType};

use crate::error::{OrRaise, bad_argument, exception};
use crate::program::compile;
use crate::streams;

/// The result of a call that had no array of a known library. Any library's `from_dlpack` takes it, with no copy.
#[pyclass(frozen, module = "gpu_fuse")]
pub struct Array {
    array: gpu_fuse::Array,
    /// The generation of the process that made it.
    maker: usize,
}

impl Array {
    pub fn new(array: gpu_fuse::Array) -> Array {
        Array { array, maker: generation() }
    }

    pub fn device(&self) -> &Device {
        self.array.device()
    }

    /// The array, to read or assign. In a forked child it has a new lock, since a thread that did not
    /// come along may hold the old one.
    pub fn array(&self) -> gpu_fuse::Result<gpu_fuse::Array> {
        let array = &self.array;
        if !array.device().is_cpu() || self.maker == generation() {
            return Ok(array.clone());
        }
        let (pointer, owner) = (array.as_ptr()?, Box::new(array.clone()));
        let (dtype, shape, strides) = (array.dtype(), array.shape(), array.strides());
        // SAFETY: the owner keeps the elements. As with any library's array, threads that share it must take turns.
        unsafe {
            gpu_fuse::Array::from_raw_parts(array.device(), pointer, dtype, shape, strides, owner, false)
        }
    }
}

/// The only element of `array`.
fn only_element(array: &gpu_fuse::Array) -> gpu_fuse::Result<Scalar> {
    if array.len() != 1 {
        let message = format!("an array of shape {:?} is not one value", array.shape());
        let help =
            "reduce it in the program, as with `any` or `sum`, or take it with a library's `from_dlpack`";
        return Err(Error::new(ErrorKind::Shape, message).with_help(help));
    }
    Ok(match array.dtype() {
        DType::Bool => array.item::<bool>()?.into(),
        DType::I8 => array.item::<i8>()?.into(),
        DType::I16 => array.item::<i16>()?.into(),
        DType::I32 => array.item::<i32>()?.into(),
        DType::I64 => array.item::<i64>()?.into(),
        DType::U8 => array.item::<u8>()?.into(),
        DType::U16 => array.item::<u16>()?.into(),
        DType::U32 => array.item::<u32>()?.into(),
        DType::U64 => array.item::<u64>()?.into(),
        DType::F8E4M3 => array.item::<F8E4M3>()?.to_f64().into(),
        DType::F8E5M2 => array.item::<F8E5M2>()?.to_f64().into(),
        DType::F16 => array.item::<f16>()?.to_f64().into(),
        DType::BF16 => array.item::<bf16>()?.to_f64().into(),
        DType::F32 => f64::from(array.item::<f32>()?).into(),
        DType::F64 => array.item::<f64>()?.into(),
    })
}

#[pymethods]
impl Array {
    /// Its extent along each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, py.detach(|| self.array.shape()))
    }

    /// The type of its elements, as programs name it.
    #[getter]
    fn dtype(&self) -> &str {
        self.array.dtype().name()
    }

    /// `cpu` or `cuda:N`.
    #[getter(device)]
    fn device_name(&self) -> String {
        format!("{:?}", self.array.device())
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| self.array().map(|array| array.to_string())).or_raise()
    }

    /// Its only element, as a Python `bool`, `int` or `float`.
    fn item<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match py.detach(|| only_element(&self.array()?)).or_raise()? {
            Scalar::Bool(truth) => truth.into_bound_py_any(py),
            Scalar::Int(integer) => integer.into_bound_py_any(py),
            Scalar::Float(float) => float.into_bound_py_any(py),
        }
    }

    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        self.item(py)?.is_truthy()
    }

    fn __int__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.get_type::<PyInt>().call1((self.item(py)?,))
    }

    fn __float__(&self, py: Python<'_>) -> PyResult<f64> {
        self.item(py)?.extract()
    }

    fn __index__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (dtype, axes) = (self.array.dtype(), self.array.ndim());
        if !dtype.is_integer() || axes > 0 {
            let message = format!("an array of {dtype} with {axes} axes is not an index");
            return Err(exception(
                Error::new(ErrorKind::Type, message).with_help("an index is an integer with no axes"),
            ));
        }
        self.item(py)
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        let none = || bad_argument("an array with no axes has no length".into(), "read it with `item()`");
        py.detach(|| self.array.shape().first().copied()).ok_or_else(none)
    }

    /// Compares elements, as other arrays do. Python's default would compare identities.
    fn __richcmp__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
        op: CompareOp,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        let is_data =
            other.hasattr("__dlpack__")? || other.hasattr("__float__")? || other.is_instance_of::<PyList>();
        if !is_data {
            return Ok(py.NotImplemented().into_bound(py));
        }
        let text = match op {
            CompareOp::Eq => "left == right",
            CompareOp::Ne => "left != right",
            CompareOp::Lt => "left < right",
            CompareOp::Le => "left <= right",
            CompareOp::Gt => "left > right",
            CompareOp::Ge => "left >= right",
        };
        let operands = [("left", this.as_any()), ("right", other)].into_py_dict(py)?;
        Bound::new(py, compile(py, text, false)?)?.call((), Some(&operands))
    }

    fn __hash__(this: &Bound<'_, Self>) -> usize {
        this.as_ptr() as usize
    }

    /// For `numpy.asarray`, which would otherwise make an array of one object.
    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        this: &Bound<'py, Self>,
        dtype: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, numpy) = (this.py(), this.py().import("numpy")?);
        let options = [("copy", copy)].into_py_dict(py)?;
        options.set_item("device", "cpu")?;
        numpy.call_method1("asarray", (numpy.call_method("from_dlpack", (this,), Some(&options))?, dtype))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<impl IntoPyObject<'py> + use<'py>> {
        let bytes = PyBytes::new(py, &py.detach(|| self.array()?.to_bytes()).or_raise()?);
        let state = (self.device_name(), self.array.dtype().name(), self.shape(py)?, bytes);
        Ok((py.get_type::<Array>().getattr("_unpickle")?, state))
    }

    #[classmethod]
    fn _unpickle(
        class: &Bound<'_, PyType>,
        device: &str,
        dtype: &str,
        shape: Vec<usize>,
        data: &[u8],
    ) -> PyResult<Array> {
        let (py, dtype) = (class.py(), dtype.parse().or_raise()?);
        let device = streams::own(py, device.parse().or_raise()?)?.device;
        py.detach(|| device.upload_bytes(dtype, data, &shape)).map(Array::new).or_raise()
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        self.array.device().to_dlpack().into()
    }

    /// A capsule whose memory is ready in the order of `stream`, which must never be destroyed unless it is
    /// PyTorch's or CuPy's current one.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let request = ExportRequest::parse(stream, max_version, dl_device, copy)?;
        let own = self.array.device().to_dlpack();
        let wanted = request.device().unwrap_or(own);
        if wanted != own && copy == Some(false) {
            return Err(PyBufferError::new_err("the array is on another device, so it needs a copy"));
        }
        let consumer = match Device::ordinal_of_dlpack(wanted).or_raise()? {
            None => Device::cpu().into(),
            Some(ordinal) => match request.cuda_stream()? {
                CudaStreamRequest::NoSync if wanted == own => self.array.device().clone().into(),
                CudaStreamRequest::Pointer(handle) => streams::of_consumer(py, ordinal, handle)?,
                CudaStreamRequest::PerThreadDefault => {
                    streams::of_consumer(py, ordinal, streams::PER_THREAD)?
                }
                _ => streams::of_consumer(py, ordinal, 0)?,
            },
        };
        let consumer = &consumer.device;
        let copies_here = copy == Some(true) && wanted == own;
        let array = py.detach(|| {
            // A filtered array waits here for its length.
            let array = self.array()?;
            array.shape();
            if copies_here { array.copy()?.to_device(consumer) } else { array.to_device(consumer) }
        });
        let array = array.or_raise()?;
        match request.abi() {
            ExportAbi::Legacy => array.to_dlpack::<DLManagedTensor>().or_raise()?.into_pyobject(py),
            ExportAbi::Versioned => {
                let mut tensor = array.to_dlpack::<DLManagedTensorVersioned>().or_raise()?;
                // SAFETY: nothing else has a copy that was made for this consumer.
                unsafe { tensor.flags_mut() }.set(DlpackFlags::IS_COPIED, copies_here || wanted != own);
                tensor.into_pyobject(py)
            }
        }
    }
}
