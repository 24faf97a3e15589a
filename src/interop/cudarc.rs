//! cudarc's slices as arguments, and results as slices.
//!
//! cudarc orders streams by two events in each slice. A use waits for them on the slice's own
//! stream, and records one there afterwards, just as a launch through cudarc does.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DriverError, SyncOnDrop,
};
use gpu_fuse_core::{Error, ErrorKind, Result};

use super::Loan;
use crate::{Arg, Array, AsArg, AsTarget, Device, Element};

pub(super) fn failure(error: DriverError) -> Error {
    Error::new(ErrorKind::Device, format!("cudarc failed: {error}"))
}

/// # Safety
/// `pointer` and `guard` are what cudarc gave for `len` elements on `stream`, from a borrow of `'a`.
unsafe fn lend<'a, T: Element>(
    stream: &Arc<CudaStream>,
    (pointer, mut guard): (CUdeviceptr, SyncOnDrop<'a>),
    len: usize,
) -> Loan<'a> {
    let tracker = match &mut guard {
        SyncOnDrop::Record(tracker) => tracker.take(),
        SyncOnDrop::Sync(_) => None,
    };
    let tracker = tracker.filter(|_| stream.context().is_managing_stream_synchronization());
    // SAFETY: the borrow keeps the slice alive and other users away, `stream` has waited for the
    // earlier ones, and the slice is freed in that stream's order.
    unsafe { Loan::new(Device::from_cudarc(stream), pointer as *mut u8, (T::DTYPE, &[len], &[1]), tracker) }
}

/// The slice's stream, for as long as the slice is borrowed mutably.
///
/// # Safety
/// `stream` belongs to a slice that outlives `'a`.
unsafe fn detached<'a>(stream: &Arc<CudaStream>) -> &'a CudaStream {
    // SAFETY: the slice holds the stream, which is in an allocation of its own.
    unsafe { &*Arc::as_ptr(stream) }
}

macro_rules! readable {
    ($($slice:ty),*) => {$(
        impl<T: Element> AsArg for $slice {
            fn as_arg(&self) -> Arg<'_> {
                let stream = cudarc::driver::DeviceSlice::stream(self);
                // SAFETY: all three come from this slice.
                unsafe { lend::<T>(stream, self.device_ptr(stream), self.len()) }.into_arg(false)
            }
        }

        impl<'a, T: Element> From<&'a $slice> for Arg<'a> {
            fn from(slice: &'a $slice) -> Arg<'a> {
                slice.as_arg()
            }
        }
    )*};
}

macro_rules! assignable {
    ($($slice:ty),*) => {$(
        impl<T: Element> AsTarget for $slice {
            fn as_target(&mut self) -> Arg<'_> {
                let (stream, len) = (cudarc::driver::DeviceSlice::stream(self).clone(), self.len());
                // SAFETY: all three come from this slice, which stays borrowed.
                unsafe { lend::<T>(&stream, self.device_ptr_mut(detached(&stream)), len) }.into_arg(true)
            }
        }

        impl<'a, T: Element> From<&'a mut $slice> for Arg<'a> {
            fn from(slice: &'a mut $slice) -> Arg<'a> {
                slice.as_target()
            }
        }
    )*};
}

readable!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);
assignable!(CudaSlice<T>, CudaViewMut<'_, T>);

/// Takes over the slice's memory, as a one-dimensional array on the slice's stream.
impl<T: Element> TryFrom<CudaSlice<T>> for Array {
    type Error = Error;

    fn try_from(mut slice: CudaSlice<T>) -> Result<Array> {
        let (stream, len) = (slice.stream().clone(), slice.len());
        let device = Device::from_cudarc(&stream)?;
        let pointer = slice.device_ptr_mut(&stream).0 as *mut u8;
        // SAFETY: the array owns the slice, whose stream has waited for its earlier users and frees it.
        unsafe { Array::from_raw_parts(&device, pointer, T::DTYPE, &[len], &[1], Box::new(slice), false) }
    }
}

/// A result that cudarc can use: it dereferences to a [`CudaSlice`]. Its memory goes back to
/// gpu-fuse's pool when it is dropped.
///
/// For a `CudaSlice` that cudarc owns, call `try_clone`, or avoid that copy by allocating the slice
/// first and assigning it in the program.
#[derive(Debug)]
pub struct CudaResult<T> {
    slice: ManuallyDrop<CudaSlice<T>>,
    _array: Array,
}

impl Array {
    /// The elements in row-major order, for use on `stream`. There is no copy if the array is
    /// contiguous and has no clones or views, as a fresh result does.
    ///
    /// It does not wait, so it does not report a fault; [`Device::synchronize`] does.
    pub fn into_cudarc<T: Element>(self, stream: &Arc<CudaStream>) -> Result<CudaResult<T>> {
        self.expect_dtype(T::DTYPE)?;
        let array = self.into_exclusive()?.to_device(&Device::from_cudarc(stream)?)?;
        let (len, pointer) = (array.layout()?.len(), array.as_ptr()?);
        // SAFETY: the array keeps the memory alive, nothing else can reach it, and cudarc never frees it.
        let mut slice = ManuallyDrop::new(unsafe { stream.upgrade_device_ptr::<T>(pointer as _, len) });
        // Recorded as a write, for cudarc's other streams to wait for.
        drop(slice.device_ptr_mut(stream));
        Ok(CudaResult { slice, _array: array })
    }
}

impl<T> CudaResult<T> {
    /// A view that kernels and programs may write.
    pub fn as_view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.slice.as_view_mut()
    }
}

impl<T> Deref for CudaResult<T> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        &self.slice
    }
}

impl<T: Element> AsArg for CudaResult<T> {
    fn as_arg(&self) -> Arg<'_> {
        self.slice.as_arg()
    }
}

impl<T: Element> AsTarget for CudaResult<T> {
    fn as_target(&mut self) -> Arg<'_> {
        self.slice.as_target()
    }
}

impl<T> Drop for CudaResult<T> {
    fn drop(&mut self) {
        // SAFETY: it is not used again. `leak` puts its stream after all its users, and frees nothing.
        unsafe { ManuallyDrop::take(&mut self.slice) }.leak();
    }
}
