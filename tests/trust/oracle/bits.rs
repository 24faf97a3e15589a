//! `to_bits` and `from_bits`.

use gpu_fuse_core::DType;

use super::cell::Cell::{self, Between, Float, Int, Unknown};
use super::{Answer, Call, Item, Value, ensure};
use crate::floats::Format;

fn unsigned(dtype: DType) -> DType {
    DType::named(&format!("u{}", 8 * dtype.size())).expect("each width has an unsigned type")
}

impl Call<'_> {
    pub fn dtype(&self) -> Answer<DType> {
        let Item::Text(name) = self.item("dtype") else { return Err("a dtype".into()) };
        DType::named(name).ok_or("a dtype".into())
    }
}

pub fn to_bits(call: &Call) -> Answer<Value> {
    let x = call.array("x")?;
    ensure(x.dtype != DType::Bool, "a bool has no bits to give")?;
    Ok(x.map(unsigned(x.dtype), |cell| match cell.cast(x.dtype) {
        Float(value) if !value.is_nan() => Int(Format::of(x.dtype).encode(value).into()),
        Float(_) | Between(..) => Unknown,
        other => other.cast(unsigned(x.dtype)),
    }))
}

pub fn from_bits(call: &Call) -> Answer<Value> {
    let (x, dtype) = (call.item("x").one()?, call.dtype()?);
    let suits = x.dtype.is_integer() && dtype != DType::Bool && (x.weak || x.dtype.size() == dtype.size());
    ensure(suits, "bits are an integer of the same width")?;
    let bits = if x.weak { x.promoted(unsigned(dtype))? } else { x.cast(unsigned(dtype)) };
    Ok(bits.map(dtype, |cell: Cell| match cell {
        Int(bits) if dtype.is_float() => Float(Format::of(dtype).decode(bits as u64)),
        other => other.cast(dtype),
    }))
}
