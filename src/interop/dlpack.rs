//! Arrays to and from DLPack tensors, with no copy.

use std::any::Any;

use dlpark::ffi::{DLDataType, DLDevice, DLDeviceType, DLTensor};
use dlpark::metadata::Dynamic;
use dlpark::{DlpackFlags, Managed, ManagedTensorBase, TensorRef};
use gpu_fuse_core::signature::row_major_strides;
use gpu_fuse_core::{DType, Error, ErrorKind, Result};
use smallvec::SmallVec;

use crate::array::layout::Layout;
use crate::{Array, Device};

fn data_type(dtype: DType) -> DLDataType {
    use dlpark::ffi::DLDataTypeCode as Code;
    let code = match dtype {
        DType::Bool => Code::BOOL,
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => Code::INT,
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => Code::UINT,
        DType::F16 | DType::F32 | DType::F64 => Code::FLOAT,
        DType::BF16 => Code::BFLOAT,
        DType::F8E4M3 => Code::FLOAT8_E4M3FN,
        DType::F8E5M2 => Code::FLOAT8_E5M2,
    };
    DLDataType::scalar(code, 8 * dtype.size() as u8)
}

fn dtype(given: DLDataType) -> Result<DType> {
    DType::ALL.iter().copied().find(|&dtype| data_type(dtype) == given).ok_or_else(|| {
        let DLDataType { code, bits, lanes } = given;
        let name = match code {
            dlpark::ffi::DLDataTypeCode::COMPLEX => "complex numbers".into(),
            _ => format!("DLPack type {} with {bits} bits and {lanes} lanes", code.0),
        };
        Error::new(ErrorKind::Type, format!("arrays cannot hold {name}"))
            .with_help("convert the tensor to bool, an integer or a real float first")
    })
}

/// CuPy divides a negative stride in bytes by the element size as unsigned numbers. Counted in bytes, it wraps back.
fn signed_stride(stride: i64, dtype: DType) -> isize {
    let size = dtype.size() as i64;
    (if stride > 0 { stride.wrapping_mul(size) / size } else { stride }) as isize
}

fn malformed(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Argument, format!("the DLPack tensor is malformed: {error}"))
}

/// A tensor whose deleter waits for the stream, since its producer knows nothing of the work queued there.
struct InUse<M: ManagedTensorBase + 'static> {
    tensor: Option<Managed<M>>,
    device: Device,
}

impl<M: ManagedTensorBase> Drop for InUse<M> {
    fn drop(&mut self) {
        if let Some(stream) = self.device.stream() {
            stream.drop_when_idle(self.tensor.take());
        }
    }
}

impl Device {
    /// What DLPack calls this device.
    pub fn to_dlpack(&self) -> DLDevice {
        self.gpu_info().map_or(DLDevice::CPU, |info| DLDevice::cuda(info.ordinal as i32))
    }

    /// The GPU whose memory DLPack calls `device`, or `None` for the host's, pinned or not.
    pub fn ordinal_of_dlpack(device: DLDevice) -> Result<Option<usize>> {
        match (device.device_type, usize::try_from(device.device_id)) {
            (DLDeviceType::CPU | DLDeviceType::CUDAHOST, _) => Ok(None),
            (DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED, Ok(ordinal)) => Ok(Some(ordinal)),
            (DLDeviceType(kind), _) => {
                let message = format!("the tensor is on DLPack device ({kind}, {})", device.device_id);
                Err(Error::new(ErrorKind::Device, message).with_help("move it to the CPU or to a CUDA GPU"))
            }
        }
    }
}

impl Array {
    /// An array over a DLPack tensor on `device`. It is read-only if the tensor is, or if the tensor
    /// is unversioned and so cannot say.
    ///
    /// Dropping its last clone or view waits for `device`'s stream, and then calls the tensor's deleter.
    ///
    /// # Safety
    /// The tensor describes its memory truly, and is ready in the order of `device`'s stream.
    /// Nothing else writes the elements while a call uses them, or reads them while a call assigns them.
    pub unsafe fn from_dlpack<M: ManagedTensorBase + 'static>(
        device: &Device,
        tensor: Managed<M>,
    ) -> Result<Array> {
        // SAFETY: the header lives until the deleter is called.
        let (view, version) = unsafe { (*tensor.tensor(), (*tensor.as_ptr()).version()) };
        let read_only = version.is_none() || tensor.flags().contains(DlpackFlags::READ_ONLY);
        let owner = Box::new(InUse { tensor: Some(tensor), device: device.clone() });
        // SAFETY: the caller's promise, and the owner keeps the tensor until its users have finished.
        unsafe { Array::from_dl_tensor(device, &view, owner, read_only) }
    }

    /// [`from_raw_parts`](Array::from_raw_parts), with the pointer and layout in a `DLTensor`.
    ///
    /// # Safety
    /// That of `from_raw_parts`, and `tensor`'s shape and strides can be read.
    pub unsafe fn from_dl_tensor(
        device: &Device,
        tensor: &DLTensor,
        owner: Box<dyn Any + Send + Sync>,
        read_only: bool,
    ) -> Result<Array> {
        let ordinal = Device::ordinal_of_dlpack(tensor.device)?;
        if ordinal != device.gpu_info().map(|info| info.ordinal) {
            let place = ordinal.map_or("cpu".into(), |ordinal| format!("cuda:{ordinal}"));
            return Err(Error::new(
                ErrorKind::Argument,
                format!("the tensor is on {place}, not on {device:?}"),
            )
            .with_help("put all of a call's arrays on one device"));
        }
        let dtype = dtype(tensor.dtype)?;
        // SAFETY: the caller's promise.
        let checked = unsafe { TensorRef::from_raw(tensor) }.map_err(malformed)?;
        let shape: SmallVec<[usize; 8]> = checked.shape().iter().map(|&extent| extent as usize).collect();
        let strides: SmallVec<[isize; 8]> = match checked.strides() {
            Some(strides) => strides.iter().map(|&stride| signed_stride(stride, dtype)).collect(),
            None => row_major_strides(&shape).into(),
        };
        let offset = if tensor.data.is_null() { 0 } else { tensor.byte_offset as usize };
        let pointer = tensor.data.cast::<u8>().wrapping_add(offset);
        // SAFETY: the caller's promise.
        unsafe { Array::from_raw_parts(device, pointer, dtype, &shape, &strides, owner, read_only) }
    }

    /// A DLPack tensor over the same memory, which it keeps alive. `M` is `DLManagedTensorVersioned`,
    /// or `DLManagedTensor` for an old consumer; that cannot describe a read-only array.
    ///
    /// The tensor is ready in the order of the array's stream, and its deleter may be called while
    /// work on it is queued there. For a consumer on another stream, call [`to_device`](Array::to_device) first.
    /// This does not wait, so it does not report a fault; [`Device::synchronize`] does.
    pub fn to_dlpack<M: ManagedTensorBase>(&self) -> Result<Managed<M>> {
        let Layout { dtype, shape, strides, reach } = &**self.layout()?;
        let pointer = if reach.is_empty() { std::ptr::null_mut() } else { self.as_ptr()? };
        let prepared = Dynamic::new(&shape[..], &strides[..]).prepare_as::<M>().map_err(malformed)?;
        let mut tensor = prepared.initialize(Box::new(self.clone()));
        tensor.set_data(pointer.cast()).set_dtype(data_type(*dtype)).set_device(self.device().to_dlpack());
        let flags = if self.is_read_only() { DlpackFlags::READ_ONLY } else { DlpackFlags::empty() };
        tensor.set_flags(flags).map_err(malformed)?;
        // SAFETY: it describes the array that it owns.
        let tensor = unsafe { tensor.finish() };
        if tensor.flags() != flags {
            return Err(Error::new(ErrorKind::Argument, "an unversioned DLPack tensor cannot be read-only")
                .with_help("export a `copy()`, or a versioned tensor"));
        }
        Ok(tensor)
    }
}
