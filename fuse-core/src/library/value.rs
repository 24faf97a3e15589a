//! What a node is worth to the checker, and how values of different types and shapes meet.

use crate::dtype::Kind;
use crate::term::{Expr, broadcast_shapes};
use crate::{DType, Error, ErrorKind, NodeId, Result};

/// An array or scalar of the user's program.
#[derive(Clone, Copy)]
pub(crate) struct Tensor<'t> {
    /// Its elements, in the [wide](DType::wide) form of `dtype`, or in `f64` if it [has extra
    /// precision](Tensor::has_extra_precision).
    pub x: Expr<'t>,
    /// The type that promotion and stores see.
    pub dtype: DType,
    /// For a filtered value, or a slice with a bound on the device, [which elements](super::masks) of `x` it consists of.
    /// Only an output is compacted.
    pub mask: Option<Expr<'t>>,
    /// The node to blame for it.
    pub node: NodeId,
}

#[derive(Clone)]
pub(crate) enum Value<'t> {
    Tensor(Tensor<'t>),
    List(Vec<Value<'t>>),
    /// The list of an array's extents along these axes. Each becomes a scalar only where it is used, as a `size` does.
    Extents(Tensor<'t>, Vec<usize>),
    Text(String),
    Absent,
}

impl<'t> Tensor<'t> {
    /// `x`, of its own dtype, as the value of the node being checked.
    pub fn new(x: Expr<'t>) -> Tensor<'t> {
        Tensor { x, dtype: x.dtype(), mask: None, node: x.terms.origin.get() }
    }

    /// `x`, computed from this value: a result in the same wide type keeps the narrow one.
    pub fn with(self, x: Expr<'t>) -> Tensor<'t> {
        Tensor { x, dtype: if x.dtype() == self.x.dtype() { self.dtype } else { x.dtype() }, ..self }
    }

    /// Whether it is an `f32` that is still held as `f64`, because it comes from integers that `f32` would round.
    pub fn has_extra_precision(self) -> bool {
        (self.dtype, self.x.dtype()) == (DType::F32, DType::F64)
    }

    /// The value as the result of a reduction or scan. A total of 8-bit floats would soon pass their range.
    pub fn as_total(self) -> Tensor<'t> {
        let is_byte = self.dtype.is_float() && self.dtype.size() == 1;
        Tensor { dtype: if is_byte { DType::F32 } else { self.dtype }, ..self }
    }

    pub fn strong(self) -> Tensor<'t> {
        self.with(self.x.strong())
    }

    /// Rust's `as`: a narrow float is rounded now.
    pub fn cast(self, dtype: DType) -> Tensor<'t> {
        Tensor { x: self.x.cast(dtype).cast(dtype.wide()), dtype, ..self }
    }

    /// The value in `dtype`. A scalar stays one.
    pub fn promoted(self, dtype: DType) -> Tensor<'t> {
        let x = if self.x.host().is_some() { self.x.host_as(dtype) } else { self.x.convert(dtype.wide()) };
        Tensor { x, dtype, ..self }
    }

    /// The value as a float that holds it: NumPy's choice, but never under 32 bits.
    pub fn floating(self) -> Tensor<'t> {
        match self.dtype {
            dtype if dtype.is_float() => self,
            dtype => {
                self.promoted(if dtype.size() <= 2 || self.x.is_weak() { DType::F32 } else { DType::F64 })
            }
        }
    }

    pub fn unfiltered(self) -> Result<Tensor<'t>> {
        if self.mask.is_none() {
            return Ok(self);
        }
        Err(Error::new(ErrorKind::Shape, "the length of a filtered value is not known while the program is planned")
            .at(self.node)
            .with_label("this is filtered")
            .with_help("map, scan or reduce it, combine it with values under the same mask, or return it and use it in another program"))
    }

    /// The value, if its dtype passes `test`.
    pub fn expect(self, wanted: &str, test: impl Fn(DType) -> bool) -> Result<Tensor<'t>> {
        if test(self.dtype) {
            return Ok(self);
        }
        let help = if test(DType::Bool) && !test(DType::I32) {
            "compare it, as in `x != 0`"
        } else {
            "convert it with `as`"
        };
        Err(Error::new(ErrorKind::Type, format!("expected {wanted}, found {}", self.dtype))
            .at(self.node)
            .with_label(format!("this is {}", self.dtype))
            .with_help(help))
    }

    /// The value, if an array of `dtype` can take it with no `as`: it is of that family or an earlier one.
    pub fn storable_in(self, dtype: DType) -> Result<Tensor<'t>> {
        let keeps_kind = |from: DType| {
            dtype.is_float() || from == DType::Bool || (dtype.is_integer() && from.is_integer())
        };
        self.expect(&format!("a value that {dtype} can hold"), keeps_kind)
    }

    pub fn boolean(self) -> Result<Tensor<'t>> {
        self.expect("bool", |dtype| dtype == DType::Bool)
    }

    pub fn numeric(self) -> Result<Tensor<'t>> {
        self.expect("a number", |dtype| dtype != DType::Bool)
    }

    /// An integer value as `i64`, in which a `u64` too large stays out of every range.
    pub fn index(self) -> Result<Expr<'t>> {
        let x = self.expect("an integer", DType::is_integer)?.x.strong();
        Ok(if x.dtype() == DType::U64 { x.min(i64::MAX) } else { x }.cast(DType::I64))
    }

    pub fn shape_error(self, message: String) -> Error {
        Error::new(ErrorKind::Shape, message)
            .at(self.node)
            .with_label(format!("this has shape {:?}", self.x.shape()))
    }
}

/// The dtype that `values` meet in: arrays promote, and scalars follow within their family.
pub(crate) fn common_dtype(values: &[Tensor<'_>]) -> Result<DType> {
    let promote = |weak: bool| {
        values.iter().filter(|value| value.x.is_weak() == weak).try_fold(DType::Bool, |dtype, value| {
            dtype.promote(value.dtype).ok_or_else(|| {
                Error::new(ErrorKind::Type, format!("no integer type holds both {dtype} and {}", value.dtype))
                    .with_help("convert one of them with `as`")
            })
        })
    };
    let rank = |dtype: DType| match dtype.kind() {
        Kind::Bool => 0,
        Kind::Signed | Kind::Unsigned => 1,
        Kind::Float => 2,
    };
    let (arrays, scalars) = (promote(false)?, promote(true)?);
    Ok(if rank(scalars) > rank(arrays) { scalars } else { arrays })
}

/// The dtype in which `values`, which meet in `dtype`, are computed.
pub(crate) fn working_dtype(values: &[Tensor<'_>], dtype: DType) -> DType {
    let arrays = || values.iter().filter(|value| !value.x.is_weak());
    let needs_f64 = arrays().any(|value| value.dtype.size() >= 4);
    let meets_float_array = arrays().any(|value| value.dtype.is_float() && !value.has_extra_precision());
    if dtype == DType::F32 && needs_f64 && !meets_float_array { DType::F64 } else { dtype.wide() }
}

/// The shape that `values` broadcast to, and the mask that the filtered ones share.
pub(crate) fn common_shape<'t>(values: &[Tensor<'t>]) -> Result<(Vec<usize>, Option<Expr<'t>>)> {
    let filtered = values.iter().find(|value| value.mask.is_some());
    let mut shape = Vec::new();
    for value in values {
        let own = value.x.shape();
        if let Some(filtered) = filtered
            && let Some((mask, axis)) = filtered.mask.zip(filtered.masked_axis())
        {
            let is_repeated =
                || own.iter().rev().nth(filtered.x.rank() - 1 - axis).is_none_or(|&extent| extent == 1);
            if !value.mask.map_or_else(is_repeated, |own| own.id == mask.id) {
                filtered.unfiltered()?;
            }
        }
        shape = broadcast_shapes(&shape, &own).ok_or_else(|| mismatch(values, &shape, *value))?;
    }
    crate::limits::check_size(&shape)?;
    Ok((shape, filtered.and_then(|value| value.mask)))
}

fn mismatch(values: &[Tensor<'_>], shape: &[usize], culprit: Tensor<'_>) -> Error {
    use crate::term::Primitive;
    let own = culprit.x.shape();
    let message = format!("cannot broadcast {shape:?} with {own:?}");
    let (long, short) = if shape.len() > own.len() { (shape, &own[..]) } else { (&own[..], shape) };
    // A reduction without `keepdims` is a view of the shape that would have fitted.
    let reduced = values.iter().filter(|value| value.x.term().shape[..] == *short).find_map(|value| {
        let kept =
            matches!(value.x.primitive(), Primitive::View(_)).then(|| value.x.operands()[0].shape())?;
        (kept.len() == long.len()
            && kept.iter().product::<usize>() == value.x.len()
            && broadcast_shapes(&kept, long).is_some())
        .then_some((value, kept))
    });
    match reduced {
        Some((value, kept)) => value.shape_error(message).with_help(format!("add `keepdims = true` to get {kept:?}")),
        None if short.len() < long.len() && long.starts_with(short) => culprit
            .shape_error(message)
            .with_help("shapes line up from the right: reduce with `keepdims = true`, or add an axis with `x[.., None]`"),
        None => culprit.shape_error(message).with_help("counted from the right, extents must be equal or 1"),
    }
}

/// `values` in one dtype, each carrying the mask of all. They are known to broadcast.
pub(crate) fn meet<'t, const N: usize>(values: [Tensor<'t>; N]) -> Result<[Tensor<'t>; N]> {
    let (dtype, mask) = (common_dtype(&values)?, common_shape(&values)?.1);
    let on_host = values.iter().all(|value| value.x.host().is_some());
    let working = working_dtype(&values, dtype);
    Ok(values.map(|value| {
        let x = if on_host { value.x.host_as(dtype) } else { value.x.convert(working) };
        Tensor { x, dtype, mask, node: value.node }
    }))
}
