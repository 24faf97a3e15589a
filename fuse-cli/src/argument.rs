//! One input's value: a number, a file or random data. Data is touched only when a device is given.

use std::path::Path;

use anyhow::{Context, Result};
use gpu_fuse::{Arg, Array, DType, Device, InputSpec, Scalar};

use crate::npy::NpyFile;
use crate::random::{Dims, Random};

/// Where a value comes from.
pub enum Source {
    Number(Scalar),
    File(NpyFile),
    Random(Random),
}

/// A value on a device.
pub enum Value {
    Number(Scalar),
    Array(Array),
}

impl Source {
    /// Reads what follows `NAME=`.
    pub fn parse(text: &str) -> Result<Source> {
        if let Some(number) = number(text.trim()) {
            return Ok(Source::Number(number));
        }
        let path = Path::new(text);
        if text.contains('[') && !text.ends_with(".npy") && !path.exists() {
            return Ok(Source::Random(Random::parse(text, &Dims::new())?));
        }
        anyhow::ensure!(
            text.ends_with(".npy") || path.exists(),
            "`{text}` is not a number, a file or an array like `f32[1024,4096]`"
        );
        Ok(Source::File(NpyFile::open(path)?))
    }

    pub fn spec(&self) -> InputSpec {
        match self {
            Source::Number(number) => InputSpec::Scalar(*number),
            Source::File(file) => InputSpec::Array(file.spec.clone()),
            Source::Random(random) => InputSpec::Array(random.spec.clone()),
        }
    }

    pub fn load(&self, name: &str, device: &Device) -> Result<Value> {
        Ok(match self {
            Source::Number(number) => Value::Number(*number),
            Source::File(file) => Value::Array(file.upload(device)?),
            Source::Random(random) => Value::Array(random.make(name, device)?),
        })
    }
}

impl Value {
    /// The value as an argument, which the program may write to if it is `assigned`.
    pub fn lend(&mut self, assigned: bool) -> Arg<'_> {
        match self {
            Value::Number(number) => (*number).into(),
            Value::Array(array) => match assigned {
                true => array.into(),
                false => (&*array).into(),
            },
        }
    }
}

fn number(text: &str) -> Option<Scalar> {
    let grouped = text.trim_start_matches(['-', '+']).starts_with(|first: char| first.is_ascii_digit());
    let text = if grouped { &text.replace('_', "") } else { text };
    let truth = || text.to_lowercase().parse().map(Scalar::Bool).ok();
    text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Float)).ok().or_else(truth)
}

/// The size of a dense array, which must be addressable even with its empty axes left out.
pub fn byte_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    let most = shape.iter().try_fold(dtype.size(), |bytes, &extent| bytes.checked_mul(extent.max(1)));
    let most = most.filter(|&bytes| isize::try_from(bytes).is_ok());
    let most = most.with_context(|| format!("{dtype}{shape:?} is too large for any memory"))?;
    Ok(if shape.contains(&0) { 0 } else { most })
}
