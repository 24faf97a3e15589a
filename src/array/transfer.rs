//! Copying an array's elements: to the host, from the host, and between arrays.

use std::sync::{Arc, LazyLock};

use gpu_fuse_core::limits::MAX_RANK;
use gpu_fuse_core::{DType, Error, ErrorKind, Result};

use super::footprint::Footprint;
use super::{Array, Layout};
use crate::device::Backend;
use crate::host_memory::zeroed_vec;
use crate::storage::Storage;
use crate::{Device, Element, Program, gpu, replay};

/// A GPU view whose reach is at most this, or twice its size, is fetched whole rather than packed by a kernel.
const CHEAP_REACH: usize = 1 << 20;

static IDENTITY: LazyLock<Result<Program>> = LazyLock::new(|| Program::parse("x"));
static ASSIGN: LazyLock<Result<Program>> = LazyLock::new(|| Program::parse("target = source;"));

impl Array {
    /// The elements in row-major order. It waits for the work that makes them, and gives that
    /// work's fault if it had one.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.expect_dtype(T::DTYPE)?;
        let layout = self.layout()?;
        let mut bits = zeroed_vec::<T::Bits>(layout.len())?;
        self.read(layout, bytemuck::cast_slice_mut(&mut bits))?;
        Ok(T::from_all_stored(bits))
    }

    /// The bytes of the elements, in row-major order. A `bool` is 0 or 1.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let layout = self.layout()?;
        let mut bytes = zeroed_vec(layout.bytes())?;
        self.read(layout, &mut bytes)?;
        Ok(bytes)
    }

    /// The only element.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.expect_dtype(T::DTYPE)?;
        let layout = self.layout()?;
        if layout.len() != 1 {
            let message = format!("`item` needs one element, but the shape is {:?}", layout.shape);
            return Err(Error::new(ErrorKind::Shape, message).with_help("read them all with `to_vec`"));
        }
        let mut bits: T::Bits = bytemuck::Zeroable::zeroed();
        self.read(layout, bytemuck::bytes_of_mut(&mut bits))?;
        Ok(T::from_stored(bits))
    }

    /// Copies the elements, in row-major order, into a slice of as many. A [`Pinned`](crate::Pinned)
    /// one is filled at the full speed of the link.
    pub fn download_into<T: Element + bytemuck::Pod>(&self, to: &mut [T]) -> Result<()> {
        self.expect_dtype(T::DTYPE)?;
        let layout = self.layout()?;
        expect_len(layout, to.len())?;
        self.read(layout, bytemuck::cast_slice_mut(to))
    }

    /// Overwrites the elements, in row-major order, from a slice of as many.
    pub fn upload_from<T: Element>(&mut self, from: &[T]) -> Result<()> {
        self.expect_dtype(T::DTYPE)?;
        let layout = self.layout()?;
        expect_len(layout, from.len())?;
        if layout.is_dense() && !self.is_read_only() {
            return write_bytes(self.device(), self.storage(), self.offset, bytemuck::cast_slice(from));
        }
        let source = self.device().upload_shaped(from, &layout.shape)?;
        self.copy_from(&source)
    }

    /// Overwrites the elements with those of `source`, as the program `target = source;` does.
    pub fn copy_from(&mut self, source: &Array) -> Result<()> {
        let (to, from) = (self.layout()?, source.layout()?);
        if let Backend::Cuda(stream) = &self.device().0
            && self.device().shares_memory_with(source.device())
            && (to.dtype, &to.shape) == (from.dtype, &from.shape)
            // The program stores each `bool` as 0 or 1, whatever byte it was.
            && to.dtype != DType::Bool
            && to.is_dense()
            && from.is_dense()
            && self.address().abs_diff(source.address()) >= to.bytes()
            && !self.is_read_only()
            && !self.device().is_captured()?
        {
            return gpu::copy(
                stream,
                (self.storage(), self.offset),
                (source.storage(), source.offset),
                to.bytes(),
            );
        }
        let program = ASSIGN.as_ref().map_err(Error::clone)?;
        program.run(&[("target", self.into()), ("source", source.into())]).map(drop)
    }

    /// A dense, row-major copy in fresh memory on the same device.
    pub fn copy(&self) -> Result<Array> {
        let [copy] = IDENTITY.as_ref().map_err(Error::clone)?.call_fixed(&[self.into()])?;
        Ok(copy)
    }

    /// The array itself if it is [contiguous](Array::is_contiguous), otherwise a [copy](Array::copy).
    pub fn contiguous(&self) -> Result<Array> {
        if self.is_contiguous() { Ok(self.clone()) } else { self.copy() }
    }

    /// The array on `device`. For another stream of the same GPU that is the same memory, with
    /// calls on it running on that stream; otherwise it is a copy.
    pub fn to_device(&self, device: &Device) -> Result<Array> {
        if device.shares_memory_with(self.device()) {
            return Ok(Array { moved_to: Some(device.clone()), ..self.clone() });
        }
        device.upload_bytes(self.dtype(), &self.to_bytes()?, self.shape())
    }

    /// Lets the array be read again after a fault in a program that assigned it. The elements
    /// that the program assigned hold unspecified values.
    pub fn forget_fault(&mut self) {
        self.storage().update(|state| {
            state.failure = None;
            state.history.forget_fault();
        });
    }

    pub(crate) fn expect_dtype(&self, dtype: DType) -> Result<()> {
        if dtype == self.dtype() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Type, format!("the array holds {}, not {dtype}", self.dtype())).with_help(
            format!("use `{}` on the host, or cast in the program with `as {dtype}`", self.dtype()),
        ))
    }

    /// Copies the elements into `to`, in row-major order. Each `bool` comes as 0 or 1.
    pub(crate) fn read(&self, layout: &Layout, to: &mut [u8]) -> Result<()> {
        if layout.is_dense() {
            read_bytes(self.device(), self.storage(), self.offset, to)?;
        } else if self.can_fetch_reach(layout) {
            let (mut reach, start) =
                (zeroed_vec(layout.reach.len())?, self.offset.wrapping_add_signed(layout.reach.start));
            read_bytes(self.device(), self.storage(), start, &mut reach)?;
            layout.gather(&reach, to);
        } else if self.ndim() <= MAX_RANK {
            read_bytes(self.device(), self.copy()?.storage(), 0, to)?;
        } else {
            // A program cannot copy so many axes at once.
            for (index, to) in to.chunks_exact_mut(to.len() / layout.shape[0]).enumerate() {
                let part = self.index(0, index as isize)?;
                part.read(&part.layout, to)?;
            }
        }
        if layout.dtype == DType::Bool {
            to.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(())
    }

    /// Whether all the bytes from the lowest element to the highest are few, and are ours to read.
    fn can_fetch_reach(&self, layout: &Layout) -> bool {
        layout.reach.len() <= CHEAP_REACH.max(layout.bytes().saturating_mul(2))
            && !self.bounds.as_deref().is_some_and(|bounds| Footprint::of(bounds).has_gaps())
    }
}

/// Copies the bytes of `storage` from `offset` on into `to`. A fault in the work that made them is the `Err`.
pub(super) fn read_bytes(
    device: &Device,
    storage: &Arc<Storage>,
    offset: usize,
    to: &mut [u8],
) -> Result<()> {
    replay::forbid("read an array")?;
    match device.stream() {
        Some(stream) => gpu::download(stream, storage, offset, to),
        None => storage.read_on_host(offset, to),
    }
}

/// Copies `from` over the bytes of `storage` from `offset` on.
fn write_bytes(device: &Device, storage: &Arc<Storage>, offset: usize, from: &[u8]) -> Result<()> {
    replay::forbid("upload")?;
    match device.stream() {
        Some(stream) => gpu::upload(stream, storage, offset, from)?,
        None => storage.write_on_host(offset, from),
    }
    Ok(())
}

pub(crate) fn expect_len(layout: &Layout, len: usize) -> Result<()> {
    if len == layout.len() {
        return Ok(());
    }
    let message = format!("shape {:?} has {} elements, but the slice has {len}", layout.shape, layout.len());
    Err(Error::new(ErrorKind::Shape, message))
}

impl Device {
    /// A one-dimensional array with a copy of `values`.
    pub fn upload<T: Element>(&self, values: &[T]) -> Result<Array> {
        self.upload_shaped(values, &[values.len()])
    }

    /// An array of `shape` with a copy of `values`, which are in row-major order.
    pub fn upload_shaped<T: Element>(&self, values: &[T], shape: &[usize]) -> Result<Array> {
        let layout = Layout::dense(T::DTYPE, shape)?;
        expect_len(&layout, values.len())?;
        self.filled(layout, bytemuck::cast_slice(values))
    }

    /// An array of `dtype` and `shape` with a copy of the elements in `bytes`. For `bool`, any byte but 0 is true.
    pub fn upload_bytes(&self, dtype: DType, bytes: &[u8], shape: &[usize]) -> Result<Array> {
        let layout = Layout::dense(dtype, shape)?;
        if bytes.len() != layout.bytes() {
            let message = format!("{dtype}{shape:?} takes {} bytes, not {}", layout.bytes(), bytes.len());
            return Err(Error::new(ErrorKind::Shape, message));
        }
        if dtype == DType::Bool && bytes.iter().any(|byte| *byte > 1) {
            let mut truths = zeroed_vec::<u8>(bytes.len())?;
            truths.iter_mut().zip(bytes).for_each(|(truth, byte)| *truth = u8::from(*byte != 0));
            return self.filled(layout, &truths);
        }
        self.filled(layout, bytes)
    }

    /// An array of zeros.
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Array> {
        replay::forbid("make an array of zeros")?;
        self.allocate(Layout::dense(dtype, shape)?, true)
    }

    pub(crate) fn filled(&self, layout: Layout, bytes: &[u8]) -> Result<Array> {
        let array = self.allocate(layout, false)?;
        write_bytes(self, array.storage(), 0, bytes)?;
        Ok(array)
    }

    pub(crate) fn allocate(&self, layout: Layout, zeroed: bool) -> Result<Array> {
        Ok(Array::new(Arc::new(Storage::allocate(self, layout.bytes(), zeroed)?), Arc::new(layout)))
    }
}
