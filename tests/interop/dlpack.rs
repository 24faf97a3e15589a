//! DLPack tensors, in and out.

use std::sync::Arc;

use gpu_fuse::dlpark::ffi::{DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor};
use gpu_fuse::dlpark::metadata::Dynamic;
use gpu_fuse::dlpark::{DlpackFlags, versioned};
use gpu_fuse::{Array, DType, Device, ErrorKind, Result, fuse};

use crate::{device, hold_up, refused};

/// Another library's tensor of `[[5, 3], [4, 2]]`, over the `[0, 1, …, 5]` that it holds.
fn foreign(memory: &Arc<Array>, flags: DlpackFlags, spoil: impl FnOnce(&mut DLTensor)) -> versioned::Dlpack {
    let mut tensor = Dynamic::new([2, 2], [-1, -2]).prepare().unwrap().initialize(memory.clone());
    tensor.set_data(memory.as_ptr().unwrap().cast()).set_byte_offset(20).set_dtype(DLDataType::I32);
    tensor.set_device(memory.device().to_dlpack()).set_flags(flags).unwrap();
    spoil(tensor.tensor_mut());
    // SAFETY: it describes the memory that it holds, or is spoiled in a way that is refused.
    unsafe { tensor.finish() }
}

fn import(device: &Device, tensor: versioned::Dlpack) -> Result<Array> {
    // SAFETY: each test's tensors are made on the stream that takes them, and are used by nothing else.
    unsafe { Array::from_dlpack(device, tensor) }
}

#[test]
fn a_tensor_is_used_where_it_lies_and_deleted_with_its_last_view() -> Result<()> {
    let device = device();
    let memory = Arc::new(device.upload(&[0, 1, 2, 3, 4, 5])?);
    let x = import(&device, foreign(&memory, DlpackFlags::empty(), |_| ()))?;
    assert_eq!(x.to_vec::<i32>()?, [5, 3, 4, 2]);
    let mut row = x.index(0, 1)?;
    drop(x);
    fuse! { row *= 10; }?;
    assert_eq!(Arc::strong_count(&memory), 2);
    drop(row);
    assert_eq!((Arc::strong_count(&memory), memory.to_vec::<i32>()?), (1, vec![0, 1, 20, 3, 40, 5]));
    Ok(())
}

#[test]
fn negative_strides_as_cupy_gives_them_are_understood() -> Result<()> {
    let device = device();
    let memory = Arc::new(device.upload(&[0, 1, 2, 3, 4, 5])?);
    let mut strides = [-4i64, -8].map(|bytes| (bytes as u64 / 4) as i64);
    let tensor = foreign(&memory, DlpackFlags::empty(), |tensor| tensor.strides = strides.as_mut_ptr());
    assert_eq!(import(&device, tensor)?.to_vec::<i32>()?, [5, 3, 4, 2]);
    Ok(())
}

#[test]
fn the_read_only_flag_goes_in_and_out() -> Result<()> {
    let device = device();
    let memory = Arc::new(device.upload(&[0, 1, 2, 3, 4, 5])?);
    let mut x = import(&device, foreign(&memory, DlpackFlags::READ_ONLY, |_| ()))?;
    refused(fuse! { x += 1; }, ErrorKind::Argument, "read-only");
    assert_eq!(x.to_dlpack::<DLManagedTensorVersioned>()?.flags(), DlpackFlags::READ_ONLY);
    refused(x.to_dlpack::<DLManagedTensor>(), ErrorKind::Argument, "unversioned");
    Ok(())
}

#[test]
fn a_tensor_that_cannot_be_used_is_refused_and_deleted() -> Result<()> {
    let device = device();
    let memory = Arc::new(device.upload(&[0, 1, 2, 3, 4, 5])?);
    let spoiled = |spoil: fn(&mut DLTensor)| import(&device, foreign(&memory, DlpackFlags::empty(), spoil));
    refused(spoiled(|tensor| tensor.dtype = DLDataType::C64), ErrorKind::Type, "complex");
    refused(spoiled(|tensor| tensor.dtype.lanes = 4), ErrorKind::Type, "4 lanes");
    refused(spoiled(|tensor| tensor.device = DLDevice::cuda(99)), ErrorKind::Argument, "on cuda:99");
    refused(spoiled(|tensor| tensor.device = DLDevice::metal(0)), ErrorKind::Device, "device (8, 0)");
    refused(spoiled(|tensor| tensor.ndim = -1), ErrorKind::Argument, "malformed");
    refused(spoiled(|tensor| tensor.byte_offset = 19), ErrorKind::Argument, "not aligned");
    refused(spoiled(|tensor| tensor.data = std::ptr::null_mut()), ErrorKind::Argument, "null");
    assert_eq!(Arc::strong_count(&memory), 1);
    Ok(())
}

#[test]
fn every_dtype_and_view_makes_the_round_trip_at_the_same_address() -> Result<()> {
    let device = device();
    for &dtype in DType::ALL {
        let x = device.zeros(dtype, &[4, 6])?.transpose()?.flip(0)?;
        let back = import(&device, x.to_dlpack()?)?;
        assert_eq!((back.spec(), back.as_ptr()?), (x.spec(), x.as_ptr()?));
        assert_eq!(import(&device, x.slice(0, ..0)?.to_dlpack()?)?.shape(), [0, 4]);
    }
    Ok(())
}

#[test]
fn a_result_is_ready_on_the_consumers_stream() -> Result<()> {
    let (producer, consumer) = (device(), device());
    for step in 0..3 {
        let x = producer.upload(&[step; 1000])?;
        hold_up(&producer);
        let y = import(&consumer, fuse! { x + 1 }?.to_device(&consumer)?.to_dlpack()?)?;
        assert_eq!(y.to_vec::<i32>()?, [step + 1; 1000]);
    }
    Ok(())
}
