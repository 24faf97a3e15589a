//! Lends candle's memory to a call, under candle's own locks, and allocates its results there.

use std::cell::Cell;

use candle_core::backend::BackendStorage;
use candle_core::{CpuStorage, DType, Error, InplaceOp1, Layout, Result, Storage, Tensor, WithDType, bail};
use gpu_fuse::{Arg, Array, ArraySpec, AsArg, Element};

use crate::Input;

/// Evaluates `$body` with `$T` as the Rust type of the candle dtype `$dtype`.
macro_rules! with_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_type!($dtype, $T => $body; U8 u8, U32 u32, I16 i16, I32 i32, I64 i64, F8E4M3 gpu_fuse::F8E4M3,
            BF16 gpu_fuse::bf16, F16 gpu_fuse::f16, F32 f32, F64 f64)
    };
    ($dtype:expr, $T:ident => $body:expr; $($name:ident $type:ty),*) => {
        match $dtype {
            $(DType::$name => {
                type $T = $type;
                $body
            })*
            other => bail!("gpu-fuse has no dtype {other:?}"),
        }
    };
}

fn our_dtype(dtype: DType) -> Result<gpu_fuse::DType> {
    with_type!(dtype, T => Ok(<T as Element>::DTYPE))
}

/// A `bool` is a `u8`, as the results of candle's own comparisons are.
fn candles_dtype(dtype: gpu_fuse::DType) -> Result<DType> {
    use DType::*;
    let stored = if dtype == gpu_fuse::DType::Bool { gpu_fuse::DType::U8 } else { dtype };
    let mut all = [U8, U32, I16, I32, I64, F8E4M3, BF16, F16, F32, F64].into_iter();
    let message = || {
        format!("an output is {dtype}, which candle lacks\nhelp: convert it, as with `as i64` or `as f32`")
    };
    all.find(|&own| our_dtype(own).is_ok_and(|own| own == stored)).ok_or_else(|| Error::msg(message()))
}

fn strides(layout: &Layout) -> Vec<isize> {
    layout.stride().iter().map(|&stride| stride as isize).collect()
}

/// # Safety
/// `elements` is the storage of a tensor with this `layout`, and is locked until the array is dropped: for writing
/// too, unless `read_only`.
unsafe fn on_host<T: Element>(elements: *mut T, layout: &Layout, read_only: bool) -> Result<Array> {
    let (first, device) = (elements.wrapping_add(layout.start_offset()).cast(), gpu_fuse::Device::cpu());
    // SAFETY: the caller's promise. A call on the CPU has finished when it returns.
    unsafe {
        Array::from_raw_parts(
            &device,
            first,
            T::DTYPE,
            layout.dims(),
            &strides(layout),
            Box::new(()),
            read_only,
        )
    }
    .map_err(Error::wrap)
}

/// What is to be done with the arguments so far.
type Then<'a> = &'a mut dyn FnMut(&[Arg<'_>]) -> Result<()>;

/// Calls `then` with `inputs` as arguments. Those that `is_assigned` names by position are locked for writing.
pub fn lend(inputs: &[Input], is_assigned: &dyn Fn(usize) -> bool, then: Then<'_>) -> Result<()> {
    let address =
        |input: &Input| input.tensor().map(|tensor| std::ptr::from_ref(&*tensor.storage_and_layout().0));
    for target in (0..inputs.len()).filter(|&position| is_assigned(position)) {
        // The second lock of one storage would never be given.
        let own = address(&inputs[target]);
        if own.is_some() && inputs.iter().filter(|other| address(other) == own).count() > 1 {
            bail!(
                "an assigned tensor shares its storage with another input\nhelp: slice it in the program, or pass a `copy()`"
            );
        }
    }
    lend_rest(inputs, is_assigned, &[], then)
}

/// candle gives a write lock only to a callback, so each input takes one more level of calls.
fn lend_rest(
    inputs: &[Input],
    is_assigned: &dyn Fn(usize) -> bool,
    lent: &[Arg<'_>],
    then: Then<'_>,
) -> Result<()> {
    let Some(input) = inputs.get(lent.len()) else { return then(lent) };
    let mut next = |arg: Arg<'_>| lend_rest(inputs, is_assigned, &[lent, &[arg]].concat(), then);
    match input {
        Input::Scalar(scalar) => next((*scalar).into()),
        Input::Integers(integers) => next(integers.as_arg()),
        Input::DType(dtype) => next(our_dtype(*dtype)?.as_arg()),
        Input::Tensor(tensor) if is_assigned(lent.len()) => {
            tensor.inplace_op1(&Target(Cell::new(Some(&mut next))))
        }
        Input::Tensor(tensor) => read(tensor, &mut next),
    }
}

type Next<'a> = &'a mut dyn FnMut(Arg<'_>) -> Result<()>;

fn read(tensor: &Tensor, next: Next<'_>) -> Result<()> {
    let (storage, layout) = tensor.storage_and_layout();
    with_type!(tensor.dtype(), T => match &*storage {
        Storage::Cpu(storage) => {
            // SAFETY: the lock outlives the array.
            next((&unsafe { on_host(storage.as_slice::<T>()?.as_ptr().cast_mut(), layout, true) }?).into())
        }
        #[cfg(feature = "cuda")]
        Storage::Cuda(storage) => next(on_gpu(storage.as_cuda_slice::<T>()?.into(), layout)?),
        _ => Err(unsupported()),
    })
}

#[cfg(feature = "cuda")]
fn on_gpu<'a>(slice: Arg<'a>, layout: &Layout) -> Result<Arg<'a>> {
    slice.as_strided(layout.dims(), &strides(layout), layout.start_offset()).map_err(Error::wrap)
}

fn unsupported() -> Error {
    Error::msg("gpu-fuse runs on the CPU, and with the feature `cuda` of gpu-fuse-candle on CUDA")
}

/// An "operation" that passes its tensor on, for a program to assign.
struct Target<'a>(Cell<Option<Next<'a>>>);

impl Target<'_> {
    fn pass_on(&self, arg: Arg<'_>) -> Result<()> {
        self.0.take().expect("candle runs an operation once")(arg)
    }
}

impl InplaceOp1 for Target<'_> {
    fn name(&self) -> &'static str {
        "fuse"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
        macro_rules! lend {
            ($($name:ident)*) => {
                match storage {
                    // SAFETY: the storage is borrowed mutably for longer than the array lives.
                    $(CpuStorage::$name(elements) => unsafe { on_host(elements.as_mut_ptr(), layout, false) },)*
                    other => bail!("gpu-fuse has no dtype {:?}", other.dtype()),
                }
            };
        }
        self.pass_on((&mut lend!(U8 U32 I16 I32 I64 F8E4M3 BF16 F16 F32 F64)?).into())
    }

    #[cfg(feature = "cuda")]
    fn cuda_fwd(&self, storage: &mut candle_core::CudaStorage, layout: &Layout) -> Result<()> {
        with_type!(storage.dtype(), T => self.pass_on(on_gpu(storage.as_cuda_slice_mut::<T>()?.into(), layout)?))
    }
}

/// The device for calls on tensors of `device`. On a GPU, that is candle's own stream.
pub fn our_device(device: &candle_core::Device) -> Result<gpu_fuse::Device> {
    match device {
        candle_core::Device::Cpu => Ok(gpu_fuse::Device::cpu()),
        #[cfg(feature = "cuda")]
        candle_core::Device::Cuda(gpu) => {
            gpu_fuse::Device::from_cudarc(&gpu.cuda_stream()).map_err(Error::wrap)
        }
        _ => Err(unsupported()),
    }
}

/// Memory of candle's own for each of `outputs`, which `fill` writes.
pub fn allocate(
    device: &candle_core::Device,
    outputs: &[(gpu_fuse::DType, &[usize])],
    fill: impl FnOnce(&mut [&mut Array]) -> Result<()>,
) -> Result<Vec<Storage>> {
    let (ours, mut storages, mut arrays) = (our_device(device)?, Vec::new(), Vec::new());
    for &(dtype, shape) in outputs {
        let len: usize = shape.iter().product();
        let (storage, first): (Storage, *mut u8) = with_type!(candles_dtype(dtype)?, T => match device {
            #[cfg(feature = "cuda")]
            candle_core::Device::Cuda(gpu) => {
                use candle_core::cuda::cudarc::driver::DevicePtr;
                // SAFETY: any bits are a value of the types that candle stores.
                let slice = unsafe { gpu.alloc::<T>(len) }?;
                let first = slice.device_ptr(&gpu.cuda_stream()).0 as *mut u8;
                (Storage::Cuda(candle_core::CudaStorage::wrap_cuda_slice(slice, gpu.clone())), first)
            }
            _ => {
                // An allocator may align a smaller block to less than an output needs.
                let mut elements = vec![<T as WithDType>::from_f64(0.0); len.max(ArraySpec::ALIGNMENT)];
                elements.truncate(len);
                let first = elements.as_mut_ptr().cast();
                (Storage::Cpu(T::to_cpu_storage_owned(elements)), first)
            }
        });
        let strides = ArraySpec::contiguous(dtype, shape).strides;
        // SAFETY: the storage outlives the array, and nothing else can reach it yet. On a GPU, candle frees it in the
        // order of this stream.
        let array =
            unsafe { Array::from_raw_parts(&ours, first, dtype, shape, &strides, Box::new(()), false) };
        storages.push(storage);
        arrays.push(array.map_err(Error::wrap)?);
    }
    fill(&mut arrays.iter_mut().collect::<Vec<_>>())?;
    // cudarc's other streams wait for the last write that it has recorded.
    #[cfg(feature = "cuda")]
    for storage in &mut storages {
        use candle_core::cuda::cudarc::driver::DevicePtrMut;
        let Storage::Cuda(storage) = storage else { continue };
        let stream = storage.device.cuda_stream();
        with_type!(storage.dtype(), T => drop(storage.as_cuda_slice_mut::<T>()?.device_ptr_mut(&stream)));
    }
    Ok(storages)
}
