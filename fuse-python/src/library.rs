//! Taking arrays from the library that owns them, and giving it results. `_protocol.py` is the other half.

use std::any::Any;

use dlpark::ffi::{DLDevice, DLTensor};
use dlpark::python::consumer::exchange::ExchangeApi;
use dlpark::python::{ImportedDlpack, dlpack_device, from_dlpack};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use gpu_fuse::{Array, Device};
use pyo3::exceptions::PyException;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use crate::error::OrRaise;
use crate::streams::{self, Place};
use crate::torch::{self, Torch};

/// The `stream` of `__dlpack__` that asks the producer to order nothing.
const NO_SYNC: isize = -1;

/// DLPack's table of C functions, which saves the microseconds of calling `__dlpack__`.
struct Table(ExchangeApi);

// SAFETY: DLPack has the table constant for the life of the process.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

/// The attributes of `_protocol.Library`, which describes them.
#[derive(FromPyObject)]
pub struct Traits {
    is_writable: bool,
    is_suspect: bool,
    pub lacks_small_floats: bool,
    pub allocates: bool,
}

/// How to deal with one type of array.
#[pyclass(frozen)]
pub struct Library {
    /// A `_protocol.Library`.
    pub methods: Py<PyAny>,
    pub traits: Traits,
    table: Option<Table>,
    pub torch: Option<Torch>,
}

impl Library {
    /// The library of `value`, or `None` if it is no array.
    pub fn of<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, Library>>> {
        static BY_TYPE: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        let py = value.py();
        let by_type = BY_TYPE.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
        if let Some(known) = by_type.get_item(value.get_type())? {
            return Ok(known.cast_into().ok());
        }
        let module = py.import("gpu_fuse._libraries")?;
        let methods = module.call_method1("library_of", (value,))?;
        let library = if methods.is_none() {
            None
        } else {
            let torch =
                methods.is_instance(&module.getattr("Torch")?)?.then(|| Torch::new(py)).transpose()?;
            let table = ExchangeApi::from_object(value.as_borrowed())?.map(Table);
            let (traits, methods) = (methods.extract()?, methods.unbind());
            Some(Bound::new(py, Library { methods, traits, table, torch })?)
        };
        by_type.set_item(value.get_type(), &library)?;
        Ok(library)
    }

    /// The table, for PyTorch. Its views have no read-only flag, and its streams no owner; PyTorch needs neither.
    fn torch_table(&self) -> Option<&ExchangeApi> {
        self.torch.as_ref().and(self.table.as_ref()).map(|table| &table.0)
    }

    fn stream<'py>(&self, py: Python<'py>, ordinal: usize) -> PyResult<Option<(usize, Bound<'py, PyAny>)>> {
        self.methods.bind(py).call_method1(intern!(py, "stream"), (ordinal,))?.extract()
    }

    /// Gives the GPU memory that the library's allocator holds in reserve back to the driver.
    pub fn release_cache(&self) -> PyResult<()> {
        Python::attach(|py| self.methods.call_method0(py, "release_cache").map(drop))
    }
}

/// An argument that is another library's array.
pub struct Foreign<'a, 'py> {
    pub name: &'a str,
    pub object: Bound<'py, PyAny>,
    pub library: Bound<'py, Library>,
}

impl<'py> Foreign<'_, 'py> {
    /// Refuses an array that means more than its memory says. `is_transformed` remembers
    /// [`Torch::is_transformed`] for the other arguments of the call.
    pub fn check(&self, is_transformed: &mut Option<bool>) -> PyResult<()> {
        let (py, library) = (self.object.py(), self.library.get());
        let mut is_suspect = library.traits.is_suspect;
        if let Some(torch) = &library.torch {
            let known = is_transformed.map_or_else(|| torch.is_transformed(py), Ok)?;
            is_suspect |= *is_transformed.insert(known);
        }
        if is_suspect {
            let fault =
                library.methods.bind(py).call_method1(intern!(py, "fault"), (self.name, &self.object))?;
            if !fault.is_none() {
                return Err(PyErr::from_value(fault));
            }
        }
        library.torch.iter().try_for_each(|torch| torch.check(self.name, &self.object))
    }

    /// `failure` as an error of ours that names this argument, with a remedy.
    #[cold]
    fn explain(&self, failure: PyErr) -> PyErr {
        let py = self.object.py();
        if !failure.is_instance_of::<PyException>(py) {
            return failure;
        }
        let arguments = (self.name, &self.object, failure.value(py));
        let explained = self.library.get().methods.bind(py).call_method1("explain", arguments);
        let explained = explained.map_or_else(|error| error, PyErr::from_value);
        explained.set_cause(py, Some(failure));
        explained
    }

    /// Where the array is, on the library's current stream if it has one, and the array, ready for a call there.
    pub fn locate(&self) -> PyResult<(Place, Array)> {
        let (py, array, library) = (self.object.py(), self.object.as_borrowed(), self.library.get());
        let place = |device: DLDevice, handle: Option<usize>| {
            let Some(gpu) = Device::ordinal_of_dlpack(device).or_raise()? else {
                return Ok(Device::cpu().into());
            };
            let current = || library.stream(py, gpu);
            let handle = if handle.is_some() { handle } else { current()?.map(|(handle, _)| handle) };
            // SAFETY: it is the library's current stream, and the library says what keeps it alive.
            unsafe { streams::place(py, gpu, handle, || Ok(current()?.map(|(_, owner)| owner))) }
        };
        let located = || match library.torch_table() {
            Some(table) => table.with_tensor_view_no_sync(array, |tensor, handle| {
                let place = place(tensor.device, Some(handle as usize))?;
                // SAFETY: PyTorch uses and frees its tensor in the order of this stream.
                unsafe { self.view(&place.device, tensor, Box::new(()), false) }.map(|array| (place, array))
            })?,
            None => {
                let place = place(dlpack_device(array)?, None)?;
                self.try_import(&place.device).map(|array| (place, array))
            }
        };
        located().map_err(|failure| self.explain(failure))
    }

    /// The array, ready for a call on `device`. The caller keeps the Python object until the call is queued.
    pub fn import(&self, device: &Device) -> PyResult<Array> {
        self.try_import(device).map_err(|failure| self.explain(failure))
    }

    fn try_import(&self, device: &Device) -> PyResult<Array> {
        let (py, array, library) = (self.object.py(), self.object.as_borrowed(), self.library.get());
        if let Some(table) = library.torch_table() {
            let viewed = table.with_tensor_view_no_sync(array, |tensor, handle| {
                // SAFETY: PyTorch uses and frees its tensor in the order of this stream.
                let view = || unsafe { self.view(device, tensor, Box::new(()), false) };
                streams::is_on(device, handle as usize).then(view)
            })?;
            if let Some(viewed) = viewed {
                return viewed;
            }
        } else if let Some(Table(table)) = &library.table {
            let (tensor, handle) = table.import_managed_no_sync(array)?.into_parts();
            if streams::is_on(device, handle as usize) {
                return self.take(device, tensor, true);
            }
        }
        let (mut stream, mut in_order) = (None, true);
        // An array that is elsewhere is asked for no stream, so that the error is ours and names both places.
        if let Some(gpu) = device.gpu_info()
            && Device::ordinal_of_dlpack(dlpack_device(array)?) == Ok(Some(gpu.ordinal))
        {
            in_order = library.stream(py, gpu.ordinal)?.is_some_and(|(at, _)| streams::is_on(device, at));
            stream = if in_order {
                Some(NO_SYNC)
            } else {
                streams::dlpack_number(device).map(|number| number as isize)
            };
        }
        let capsule = library.methods.bind(py).call_method1(intern!(py, "export"), (array, stream))?;
        match from_dlpack(capsule.as_borrowed(), None, None)? {
            ImportedDlpack::Legacy(tensor) => self.take(device, tensor, in_order),
            ImportedDlpack::Versioned(tensor) => self.take(device, tensor, in_order),
        }
    }

    /// Unless the producer works `in_order` with the device, dropping the array waits for the call.
    fn take<M: ManagedTensorBase + 'static>(
        &self,
        device: &Device,
        tensor: Managed<M>,
        in_order: bool,
    ) -> PyResult<Array> {
        // SAFETY: a producer describes its tensor truly, and has made it ready for this stream. The
        // header lives as long as the owner.
        unsafe {
            let read_only = match (*tensor.as_ptr()).version() {
                Some(_) => tensor.flags().contains(DlpackFlags::READ_ONLY),
                None => !self.library.get().traits.is_writable,
            };
            let header = *tensor.tensor();
            let owner: Box<dyn Any + Send + Sync> = match in_order {
                true => Box::new(tensor),
                false => Box::new(Array::from_dlpack(device, tensor).or_raise()?),
            };
            self.view(device, &header, owner, read_only)
        }
    }

    /// # Safety
    /// `tensor` is what the library says of this array, and its memory stays in order with `device` while `owner` lives.
    unsafe fn view(
        &self,
        device: &Device,
        tensor: &DLTensor,
        owner: Box<dyn Any + Send + Sync>,
        read_only: bool,
    ) -> PyResult<Array> {
        // SAFETY: the caller's promise. A tensor with no memory is dropped below, before anything reads it.
        let array = unsafe { Array::from_dl_tensor(device, tensor, owner, read_only) }.or_raise()?;
        if self.library.get().torch.is_some() {
            torch::require_memory(&self.object, tensor, &array)?;
        }
        Ok(array)
    }
}
