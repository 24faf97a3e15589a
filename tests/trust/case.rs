//! A program with its inputs, written as one line: `sum(x * a) @ x=f32[3,100]:wild:transposed:+1 a=0.5`.
//!
//! The line fixes the data, so it reproduces a failure. docs/testing.md lists the words after the colons.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use gpu_fuse_core::{DType, InputSpec, Scalar};

use crate::floats::Format;
use crate::tensor::{Strided, Tensor, dense_strides, encode, place};

#[derive(Clone)]
pub enum Input {
    Scalar(Scalar),
    Array(Strided),
}

#[derive(Clone)]
pub struct Case {
    pub program: String,
    pub inputs: Vec<(String, Input)>,
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The lines of `text` that are neither empty nor comments.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with("# "))
}

impl Case {
    pub fn parse(line: &str) -> Case {
        let (program, arguments) = line.split_once('@').unwrap_or((line, ""));
        Case {
            program: program.trim().into(),
            inputs: arguments.split_whitespace().map(parse_input).collect(),
        }
    }

    pub fn input(&self, name: &str) -> &Input {
        let found = self.inputs.iter().find(|(given, _)| given == name);
        &found.unwrap_or_else(|| panic!("the case gives no `{name}`")).1
    }

    /// The inputs called `names`, without their data.
    pub fn specs(&self, names: &[String]) -> Vec<InputSpec> {
        let spec = |name: &String| match self.input(name) {
            Input::Scalar(scalar) => InputSpec::Scalar(*scalar),
            Input::Array(array) if array.list.is_some() => InputSpec::List(array.spec.clone()),
            Input::Array(array) => InputSpec::Array(array.spec.clone()),
        };
        names.iter().map(spec).collect()
    }
}

/// The dtype and shape in `f32[3,100]`.
pub fn parse_type(text: &str) -> Option<(DType, Vec<usize>)> {
    let (dtype, extents) = text.strip_suffix(']')?.split_once('[')?;
    let shape = extents.split_terminator(',').map(|extent| extent.parse().ok()).collect::<Option<_>>()?;
    Some((DType::named(dtype)?, shape))
}

pub fn parse_scalar(text: &str) -> Scalar {
    let number = text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Float));
    number.or_else(|_| text.parse().map(Scalar::Bool)).unwrap_or_else(|_| panic!("`{text}` is not an input"))
}

/// An array as a line describes it.
struct Described<'a> {
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<isize>,
    skip: usize,
    fill: &'a str,
    /// The number of arrays, if it is a list.
    list: Option<usize>,
}

/// `None` for a scalar.
fn describe(value: &str) -> Option<Described<'_>> {
    let mut words = value.split(':');
    let (dtype, shape) = words.next().and_then(parse_type)?;
    let (mut strides, mut skip, mut list) = (dense_strides(&shape), 0, None);
    let mut fill = if dtype.is_float() { "normal" } else { "small" };
    for word in words {
        match word {
            "transposed" => {
                strides = dense_strides(&shape.iter().rev().copied().collect::<Vec<_>>());
                strides.reverse();
            }
            "padded" => strides = dense_strides(&shape.iter().map(|extent| extent + 3).collect::<Vec<_>>()),
            "stepped" => strides.iter_mut().for_each(|stride| *stride *= 2),
            "flipped" => strides.iter_mut().rev().take(1).for_each(|stride| *stride *= -1),
            "repeated" => strides.iter_mut().take(1).for_each(|stride| *stride = 0),
            _ if word.starts_with('+') => skip = word.parse().expect("an offset is a number"),
            _ if let Some(count) = word.strip_prefix("list=") => list = count.parse().ok(),
            _ => fill = word,
        }
    }
    Some(Described { dtype, shape, strides, skip, fill, list })
}

/// The inputs of `line` that are called `names`. It makes no data, so the arrays may be of any size.
pub fn specs_of(line: &str, names: &[String]) -> Vec<InputSpec> {
    let arguments = line.split_once('@').map_or("", |(_, arguments)| arguments);
    let spec = |name: &String| {
        let value = arguments.split_whitespace().find_map(|text| text.strip_prefix(name)?.strip_prefix('='));
        let value = value.unwrap_or_else(|| panic!("the case gives no `{name}`"));
        match describe(value) {
            Some(array) if array.list.is_some() => InputSpec::list(array.dtype, array.shape[0]),
            Some(array) => InputSpec::Array(place(array.dtype, array.shape, array.strides, array.skip).0),
            None => InputSpec::Scalar(parse_scalar(value)),
        }
    };
    names.iter().map(spec).collect()
}

/// One `NAME=…` of a line.
pub fn parse_input(argument: &str) -> (String, Input) {
    let (name, value) = argument.split_once('=').expect("an argument is NAME=VALUE");
    let Some(Described { dtype, shape, strides, skip, fill, list }) = describe(value) else {
        return (name.into(), Input::Scalar(parse_scalar(value)));
    };
    let tensor = random_tensor(dtype, &shape, fill, &mut Rng::with_seed(hash(name)));
    let list = list.map(|count| crate::lists::cut(tensor.len(), count));
    (name.into(), Input::Array(Strided { list, ..Strided::new(tensor, strides, skip) }))
}

pub fn random_tensor(dtype: DType, shape: &[usize], fill: &str, rng: &mut Rng) -> Tensor {
    let len: usize = shape.iter().product();
    let (low, high) = dtype.integer_range().unwrap_or((i128::MIN, i128::MAX));
    let whole = |value: i64| encode(dtype, Scalar::Int(i128::from(value).clamp(low, high)));
    let real = |value: f64| if dtype.is_float() { encode(dtype, value.into()) } else { whole(value as i64) };
    let small =
        |rng: &mut Rng| whole(if low == 0 { rng.i64(0..=high.min(8) as i64) } else { rng.i64(-4..=4) });
    let (kind, limit) =
        fill.split_once('=').map_or((fill, 0), |(kind, limit)| (kind, limit.parse().unwrap()));
    let edges = edge_values(dtype);
    let edge = |rng: &mut Rng| encode(dtype, edges[rng.usize(..edges.len())]);
    let mut bits: Box<dyn FnMut(usize) -> u64> = match kind {
        "small" => Box::new(|_| small(rng)),
        "normal" => Box::new(|_| real((rng.f64() + rng.f64() + rng.f64() - 1.5) * 2.0)),
        "unit" => Box::new(|_| real(if dtype.is_float() { 0.5 + rng.f64() } else { 1.0 + 5.0 * rng.f64() })),
        "signs" => Box::new(|_| whole(if low < 0 && rng.bool() { -1 } else { 1 })),
        "tenths" => Box::new(|_| real(0.1)),
        "ramp" => Box::new(|index| whole(index as i64)),
        "sparse" => Box::new(|_| if rng.usize(..len) < 3 { whole(rng.i64(1..100)) } else { 0 }),
        "spiked" => Box::new(|_| if rng.usize(..len + 2) < 2 { edge(rng) } else { small(rng) }),
        "wild" => Box::new(|_| match rng.u8(..4) {
            0 => edge(rng),
            1 => small(rng),
            _ if dtype == DType::Bool => small(rng),
            _ => rng.u64(..),
        }),
        "below" => Box::new(|_| whole(rng.i64(0..limit.max(1)))),
        "around" => Box::new(|_| whole(rng.i64(-limit..limit.max(1)))),
        "offsets" => {
            // Cubes crowd towards 0, which gives empty, tiny and huge segments.
            let mut cuts: Vec<i64> =
                (0..len).map(|_| (rng.f64().powi(3) * (limit + 1) as f64) as i64).collect();
            cuts.sort_unstable();
            if !len.is_multiple_of(3) {
                (cuts[len - 1], cuts[0]) = (limit, 0);
            }
            Box::new(move |index| whole(cuts[index]))
        }
        _ => panic!("`{fill}` is neither a fill nor a layout"),
    };
    Tensor::from_bits(dtype, shape, &mut bits)
}

/// The values of a dtype at which arithmetic tends to go wrong.
pub fn edge_values(dtype: DType) -> Vec<Scalar> {
    if let Some((low, high)) = dtype.integer_range() {
        return [low, low + 1, -1, 0, 1, 2, high / 2 + 1, high - 1, high]
            .map(|n| n.clamp(low, high).into())
            .into();
    }
    let format = Format::of(dtype);
    let limits = [format.ulp(0.0), format.least_normal() / 2.0, format.least_normal(), format.greatest()];
    let magnitudes = [0.0, 0.5, 1.0, 2.5, 3.0, 255.5, 2147483648.0, f64::INFINITY, f64::NAN];
    limits.into_iter().chain(magnitudes).flat_map(|x| [x, -x]).map(|x| format.round(x).into()).collect()
}
