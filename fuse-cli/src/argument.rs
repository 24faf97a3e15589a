//! One input's value: a number, a dtype, a shape, a file, random data or a list of arrays. Data is touched only when a device is given.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gpu_fuse::{Arg, Array, DType, Device, InputSpec, Scalar};

use crate::npy::NpyFile;
use crate::random::{Dims, Random};

/// Where a value comes from.
pub enum Source {
    Number(Scalar),
    File(NpyFile),
    Random(Random),
    Setting(Arg<'static>),
    List(Vec<Source>),
}

/// A value on a device.
pub enum Value {
    Setting(Arg<'static>),
    Array(Array),
    List(Vec<Array>),
}

impl Source {
    /// Reads what follows `NAME=`.
    pub fn parse(text: &str) -> Result<Source> {
        if let Some(number) = number(text.trim()) {
            return Ok(Source::Number(number));
        }
        let path = Path::new(text);
        let inside =
            |open, close| text.trim().strip_prefix(open)?.strip_suffix(close).filter(|_| !path.exists());
        if let Some(dtype) = DType::named(text.trim()).filter(|_| !path.exists()) {
            return Ok(Source::Setting(dtype.into()));
        } else if let Some(integers) = inside('(', ')') {
            let integers: Result<Vec<i64>, _> = items(integers).map(str::parse).collect();
            let integers = integers.with_context(|| format!("`{text}` is not a shape like `(2,3)`"))?;
            return Ok(Source::Setting(integers.into()));
        } else if let Some(arrays) = inside('[', ']') {
            return Source::list(items(arrays).map(Source::parse));
        }
        if text.contains('[') && !text.ends_with(".npy") && !path.exists() {
            return Ok(Source::Random(Random::parse(text, &Dims::new())?));
        }
        ensure!(
            text.ends_with(".npy") || path.exists(),
            "`{text}` is not a number, a file or an array like `f32[1024,4096]`"
        );
        Ok(Source::File(NpyFile::open(path)?))
    }

    /// A list of arrays of one dtype.
    pub fn list(items: impl Iterator<Item = Result<Source>>) -> Result<Source> {
        let items = items.collect::<Result<Vec<_>>>()?;
        let mut first = None;
        for item in &items {
            let InputSpec::Array(spec) = item.spec() else {
                bail!(
                    "an array's values cannot be written here\n\
                     help: give a .npy file, a list of them like `[a.npy,b.npy]`, or a shape like `(2,3)`"
                );
            };
            let dtype = *first.get_or_insert(spec.dtype);
            ensure!(
                spec.dtype == dtype,
                "a list has both {dtype} and {}\nhelp: pass a list for each dtype",
                spec.dtype
            );
        }
        Ok(Source::List(items))
    }

    pub fn spec(&self) -> InputSpec {
        match self {
            Source::Number(number) => InputSpec::Scalar(*number),
            Source::File(file) => InputSpec::Array(file.spec.clone()),
            Source::Random(random) => InputSpec::Array(random.spec.clone()),
            Source::Setting(setting) => setting.spec(),
            Source::List(items) => {
                let specs: Vec<_> = items.iter().filter_map(|item| item.spec().array().cloned()).collect();
                let len = specs.iter().map(|spec| spec.shape.iter().product()).fold(0, usize::saturating_add);
                InputSpec::list(specs.first().map_or(DType::F32, |spec| spec.dtype), len)
            }
        }
    }

    pub fn load(&self, name: &str, device: &Device) -> Result<Value> {
        Ok(match self {
            Source::Number(number) => Value::Setting((*number).into()),
            Source::Setting(setting) => Value::Setting(setting.clone()),
            Source::List(items) => {
                let mut arrays = Vec::new();
                for (number, item) in items.iter().enumerate() {
                    arrays.extend_from_slice(item.load(&format!("{name}.{number}"), device)?.arrays());
                }
                Value::List(arrays)
            }
            Source::File(file) => Value::Array(file.upload(device)?),
            Source::Random(random) => Value::Array(random.make(name, device)?),
        })
    }
}

impl Value {
    pub fn arrays(&self) -> &[Array] {
        match self {
            Value::Setting(_) => &[],
            Value::Array(array) => std::slice::from_ref(array),
            Value::List(arrays) => arrays,
        }
    }

    /// The value as an argument, which the program may write to if it is `assigned`.
    pub fn lend(&mut self, assigned: bool) -> Arg<'_> {
        match self {
            Value::Setting(setting) => setting.clone(),
            Value::List(arrays) => match assigned {
                true => (&mut arrays[..]).into(),
                false => (&arrays[..]).into(),
            },
            Value::Array(array) => match assigned {
                true => array.into(),
                false => (&*array).into(),
            },
        }
    }
}

/// The parts of `text` between the commas that are in no brackets.
fn items(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let parts = text.split(move |c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == ',' && depth == 0
    });
    parts.map(str::trim).filter(|part| !part.is_empty())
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
