//! Functions that give a number another dtype: with the same bits, or with the same value.

use super::{Call, Tensor};
use crate::{DType, Error, ErrorKind, Result};

/// The unsigned integer type that is as wide as `dtype`.
fn unsigned(dtype: DType) -> DType {
    match dtype.size() {
        1 => DType::U8,
        2 => DType::U16,
        4 => DType::U32,
        _ => DType::U64,
    }
}

pub(crate) fn astype<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    Ok(call.get("x").tensor()?.cast(call.get("dtype").dtype()?))
}

pub(crate) fn to_bits<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let x = call.array("x")?.numeric()?;
    let (stored, dtype) = (x.x.cast(x.dtype), unsigned(x.dtype));
    Ok(Tensor { x: if x.dtype.is_float() { stored.bits(dtype) } else { stored.cast(dtype) }, dtype, ..x })
}

pub(crate) fn from_bits<'t>(call: &Call<'t>) -> Result<Tensor<'t>> {
    let (x, dtype) = (call.get("x").tensor()?, call.get("dtype").dtype()?);
    if dtype == DType::Bool {
        return Err(Error::new(ErrorKind::Type, "bits cannot be read as a bool").with_help("write `x != 0`"));
    }
    let fits = |own: DType| own.is_integer() && (x.x.is_weak() || own.size() == dtype.size());
    let bits = x.expect(&format!("an integer of {} bits", 8 * dtype.size()), fits)?.x;
    let bits = if bits.is_weak() { bits.convert(unsigned(dtype)) } else { bits.cast(unsigned(dtype)) };
    Ok(Tensor { x: if dtype.is_float() { bits.bits(dtype) } else { bits }, ..x }.cast(dtype))
}
