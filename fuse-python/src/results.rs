//! Runs a call, and gives its results to the library of its first array.
//!
//! Where that library has an allocator, the results and any large scratch memory come from it, so that
//! its cache, its statistics, `record_stream` and its graph pools all cover them.

use std::cell::Cell;

use gpu_fuse::{DType, Device, Error, ErrorKind, Outline, Program};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{Few, Ready, as_args};
use crate::array::Array;
use crate::error::{OrRaise, exception};
use crate::library::{Foreign, Library};

/// Up to this much scratch, or of CuPy's results, comes from gpu-fuse's pool. Asking a library takes
/// microseconds, which only a small call would notice.
const MOST_POOLED_BYTES: usize = 1 << 20;

/// What NumPy, CuPy and PyTorch call `dtype`.
pub fn dtype_name(dtype: DType) -> String {
    let bits = 8 * dtype.size();
    match dtype {
        DType::Bool => "bool".into(),
        DType::BF16 => "bfloat16".into(),
        DType::F8E4M3 => "float8_e4m3fn".into(),
        DType::F8E5M2 => "float8_e5m2".into(),
        DType::F16 | DType::F32 | DType::F64 => format!("float{bits}"),
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => format!("int{bits}"),
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => format!("uint{bits}"),
    }
}

/// The first output whose dtype NumPy lacks, with its position.
fn small_float(outline: &Outline) -> Option<(usize, DType)> {
    let mut dtypes = outline.outputs().map(|(dtype, _)| dtype).enumerate();
    dtypes.find(|(_, dtype)| matches!(dtype, DType::BF16 | DType::F8E4M3 | DType::F8E5M2))
}

/// Runs `work`. If the GPU is full, it has `library` release its cache, and runs `work` once more.
pub fn with_room<T>(
    device: &Device,
    library: Option<&Library>,
    mut work: impl FnMut() -> gpu_fuse::Result<T>,
) -> gpu_fuse::Result<T> {
    let has_made_room = || {
        let can_release = !device.is_cpu() && device.is_captured() == Ok(false);
        can_release && library.is_some_and(|library| library.release_cache().is_ok())
    };
    match work() {
        Err(error) if error.kind() == ErrorKind::OutOfMemory && has_made_room() => work(),
        done => done,
    }
}

/// A call whose arguments have been accepted.
pub struct Call<'a, 'py> {
    pub py: Python<'py>,
    pub program: &'a Program,
    pub device: &'a Device,
    pub outline: &'a Outline,
    /// The argument whose library gets the results.
    pub leader: Option<&'a Foreign<'a, 'py>>,
    /// Whether it waits for its kernel, so that it can raise a fault.
    pub waits: bool,
}

impl<'a, 'py> Call<'a, 'py> {
    pub fn run(&self, ready: Few<Ready>) -> PyResult<Few<Bound<'py, PyAny>>> {
        let Some(leader) = self.leader else {
            return Ok(self.run_in_own_memory(ready)?.into_iter().map(Bound::into_any).collect());
        };
        let (py, library) = (self.py, leader.library.get());
        if library.torch.is_some() || library.traits.allocates && self.suits_plain_allocator()? {
            return self.run_in_memory_of(leader, ready);
        }
        if let Some((output, dtype)) = small_float(self.outline).filter(|_| library.traits.lacks_small_floats)
        {
            let message = format!(
                "output {output} is {dtype}, and `{}` makes it a NumPy array, which cannot hold that",
                leader.name
            );
            let help = "write `as f32` in the program, or put a PyTorch or JAX array first";
            return Err(exception(Error::new(ErrorKind::Type, message).with_help(help)));
        }
        let adopt = |(output, result)| {
            library.methods.bind(py).call_method1(intern!(py, "adopt"), (result, leader.name, output))
        };
        self.run_in_own_memory(ready)?.into_iter().enumerate().map(adopt).collect()
    }

    /// Whether to ask an allocator such as CuPy's, which has only NumPy's dtypes and, unlike PyTorch's,
    /// does not know which memory a graph holds.
    fn suits_plain_allocator(&self) -> PyResult<bool> {
        let outputs =
            self.outline.outputs().map(|(dtype, shape)| dtype.size() * shape.iter().product::<usize>());
        let is_large = outputs.fold(self.outline.scratch_bytes(), usize::saturating_add) > MOST_POOLED_BYTES;
        Ok(is_large && small_float(self.outline).is_none() && !self.device.is_captured().or_raise()?)
    }

    fn run_in_own_memory(&self, mut ready: Few<Ready>) -> PyResult<Few<Bound<'py, Array>>> {
        let (program, device) = (self.program, self.device);
        let outputs = self.detached(move || program.call_on(device, &as_args(&mut ready)))?;
        outputs.into_iter().map(|output| Bound::new(self.py, Array::new(output))).collect()
    }

    fn run_in_memory_of(
        &self,
        leader: &Foreign<'a, 'py>,
        mut ready: Few<Ready>,
    ) -> PyResult<Few<Bound<'py, PyAny>>> {
        let (py, program, outline) = (self.py, self.program, self.outline);
        let (mut results, mut targets) = (Few::new(), Few::new());
        for (dtype, shape) in outline.outputs() {
            let (result, target) = self.allocate(leader, dtype, shape)?;
            results.push(result);
            targets.push(target);
        }
        let bytes = outline.scratch_bytes();
        let scratch = (bytes > MOST_POOLED_BYTES).then(|| self.allocate(leader, DType::U8, &[bytes]));
        // The library reuses the scratch in the order of the stream, so it need be held only until the call is queued.
        let (_held, mut scratch) = scratch.transpose()?.unzip();
        let filtered = self.detached(move || {
            let mut outputs: Few<_> = targets.iter_mut().collect();
            program.call_outlined(outline, &as_args(&mut ready), &mut outputs, scratch.as_mut())
        })?;
        for kept in filtered {
            let mut shape =
                outline.outputs().nth(kept.output).map_or(Vec::new(), |(_, shape)| shape.to_vec());
            shape[kept.axis] = kept.extent;
            let arguments = (&results[kept.output], shape, kept.len, kept.is_worth_shrinking);
            results[kept.output] =
                leader.library.get().methods.bind(py).call_method1(intern!(py, "cut"), arguments)?;
        }
        Ok(results)
    }

    /// A new contiguous array of `leader`'s library, and a view of it for the call.
    fn allocate(
        &self,
        leader: &Foreign<'a, 'py>,
        dtype: DType,
        shape: &[usize],
    ) -> PyResult<(Bound<'py, PyAny>, gpu_fuse::Array)> {
        let (py, library) = (self.py, leader.library.get());
        let object = match &library.torch {
            Some(torch) => torch.empty(&leader.object, self.device, dtype, shape)?,
            None => {
                let arguments = (&leader.object, dtype_name(dtype), PyTuple::new(py, shape)?);
                library.methods.bind(py).call_method1(intern!(py, "empty"), arguments)?
            }
        };
        let made = Foreign { name: leader.name, object, library: leader.library.clone() };
        let view = made.import(self.device)?;
        Ok((made.object, view))
    }

    /// Runs `launch` without the interpreter's lock, and drops it there too, since dropping an argument
    /// may wait for the GPU. On the CPU, a signal handler that raises an exception stops it.
    fn detached<T: Send>(&self, mut launch: impl FnMut() -> gpu_fuse::Result<T> + Send) -> PyResult<T> {
        let (program, device, waits) = (self.program, self.device, self.waits);
        // Only these can run out of memory after a kernel has started, and an assignment must not be made twice.
        let may_fail_late = self.outline.is_filtered() || !program.is_fused();
        let can_repeat = !may_fail_late || program.graph().assignments().is_empty();
        let library = self.leader.filter(|_| can_repeat).map(|leader| leader.library.get());
        self.py.detach(move || {
            if !device.is_cpu() {
                let launched = with_room(device, library, &mut launch);
                return launched
                    .and_then(|value| if waits { device.synchronize().map(|()| value) } else { Ok(value) })
                    .or_raise();
            }
            let raised = Cell::new(None);
            let should_stop = || {
                let checked = Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()));
                checked.map_err(|error| raised.set(Some(error))).is_err()
            };
            let done = gpu_fuse::interruptible(&should_stop, launch);
            raised.take().map_or_else(|| done.or_raise(), Err)
        })
    }
}
