//! Arrays on the host: dense results, and inputs with any strides.

use gpu_fuse_core::{ArraySpec, DType, Scalar};

use crate::floats::Format;

/// A dense, row-major array.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// The bits of `number` as a `dtype`. Integers wrap and floats round.
pub fn encode(dtype: DType, number: Scalar) -> u64 {
    if dtype.is_float() { Format::of(dtype).encode(number.to_f64()) } else { number.to_i128() as u64 }
}

impl Tensor {
    pub fn from_bits(dtype: DType, shape: &[usize], mut bits: impl FnMut(usize) -> u64) -> Tensor {
        let len: usize = shape.iter().product();
        let mut bytes = Vec::with_capacity(len * dtype.size());
        for index in 0..len {
            bytes.extend_from_slice(&bits(index).to_le_bytes()[..dtype.size()]);
        }
        Tensor { dtype, shape: shape.to_vec(), bytes }
    }

    pub fn from_fn(dtype: DType, shape: &[usize], mut number: impl FnMut(usize) -> Scalar) -> Tensor {
        Tensor::from_bits(dtype, shape, |index| encode(dtype, number(index)))
    }

    pub fn filled(dtype: DType, shape: &[usize], number: Scalar) -> Tensor {
        let bytes = encode(dtype, number).to_le_bytes()[..dtype.size()].repeat(shape.iter().product());
        Tensor { dtype, shape: shape.to_vec(), bytes }
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// The element at a row-major position. A `bool` is its byte, so that one that is not 0 or 1 shows.
    pub fn get(&self, index: usize) -> Scalar {
        let (size, mut word) = (self.dtype.size(), [0; 8]);
        word[..size].copy_from_slice(&self.bytes[index * size..][..size]);
        let bits = u64::from_le_bytes(word);
        match self.dtype.integer_range() {
            None => Scalar::Float(Format::of(self.dtype).decode(bits)),
            Some((low, high)) if low < 0 && i128::from(bits) > high => {
                Scalar::Int(i128::from(bits) + 2 * low)
            }
            Some(_) => Scalar::Int(bits.into()),
        }
    }
}

/// The offset of each element of a strided array, in row-major order.
pub fn offsets(shape: &[usize], strides: &[isize], first: usize) -> Vec<usize> {
    let mut offsets = vec![first];
    for (&extent, &stride) in shape.iter().zip(strides) {
        let mut longer = Vec::with_capacity(offsets.len() * extent);
        for start in offsets {
            for step in 0..extent as isize {
                longer.push(start.wrapping_add_signed(step * stride));
            }
        }
        offsets = longer;
    }
    offsets
}

/// The strides of a dense, row-major array.
pub fn dense_strides(shape: &[usize]) -> Vec<isize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().map(|&n| n.max(1) as isize).product()).collect()
}

/// The byte that lies in the gaps of a strided input: `true`, -1 or a NaN.
fn filler(dtype: DType) -> u8 {
    if dtype == DType::Bool { 1 } else { 0xff }
}

/// An input array inside a run of memory whose start is aligned.
#[derive(Clone)]
pub struct Strided {
    pub spec: ArraySpec,
    /// Where element `[0, 0, …]` lies, in elements.
    pub first: usize,
    pub memory: Vec<u8>,
    /// If it is given to the program as a list of arrays, their lengths.
    pub list: Option<Vec<usize>>,
}

/// How many elements an array reaches above its element `[0, 0, …]`, or with a `sign` of -1, below.
fn reach(shape: &[usize], strides: &[isize], sign: isize) -> usize {
    let steps = shape.iter().zip(strides).map(|(&n, &stride)| (n.max(1) as isize - 1) * stride);
    steps.map(|step| (step * sign).max(0) as usize).sum()
}

/// The layout of an array after `skip` unused elements, and where its element `[0, 0, …]` lies.
pub fn place(dtype: DType, shape: Vec<usize>, strides: Vec<isize>, skip: usize) -> (ArraySpec, usize) {
    let first = if shape.contains(&0) { skip } else { skip + reach(&shape, &strides, -1) };
    let misalignment = first * dtype.size() % ArraySpec::ALIGNMENT;
    (ArraySpec { dtype, shape, strides, misalignment }, first)
}

impl Strided {
    /// Lays out `tensor` with `strides`, after `skip` unused elements.
    pub fn new(tensor: Tensor, strides: Vec<isize>, skip: usize) -> Strided {
        let Tensor { dtype, shape, bytes } = tensor;
        let size = dtype.size();
        let (spec, first) = place(dtype, shape.clone(), strides.clone(), skip);
        let memory = if bytes.is_empty() || strides == dense_strides(&shape) {
            [vec![filler(dtype); skip * size], bytes].concat()
        } else {
            let mut memory = vec![filler(dtype); (first + reach(&shape, &strides, 1) + 1) * size];
            for (offset, element) in offsets(&shape, &strides, first).into_iter().zip(bytes.chunks(size)) {
                memory[offset * size..][..size].copy_from_slice(element);
            }
            memory
        };
        Strided { spec, first, memory, list: None }
    }

    pub fn dense(tensor: Tensor) -> Strided {
        let strides = dense_strides(&tensor.shape);
        Strided::new(tensor, strides, 0)
    }

    /// The array's elements, taken from `memory`, which has this layout.
    pub fn read(&self, memory: &[u8]) -> Tensor {
        let ArraySpec { dtype, shape, strides, .. } = &self.spec;
        let mut bytes = Vec::new();
        for offset in offsets(shape, strides, self.first) {
            bytes.extend_from_slice(&memory[offset * dtype.size()..][..dtype.size()]);
        }
        Tensor { dtype: *dtype, shape: shape.clone(), bytes }
    }

    /// The array's elements after an assignment, which must have left the gaps between them alone.
    pub fn read_assigned(&self, memory: &[u8]) -> Result<Tensor, String> {
        let (tensor, size) = (self.read(memory), self.spec.dtype.size());
        let mut gaps = memory.to_vec();
        for offset in offsets(&self.spec.shape, &self.spec.strides, self.first) {
            gaps[offset * size..][..size].fill(filler(tensor.dtype));
        }
        match gaps.iter().position(|&byte| byte != filler(tensor.dtype)) {
            Some(byte) => Err(format!("an assignment wrote to byte {byte}, which is outside its array")),
            None => Ok(tensor),
        }
    }
}
