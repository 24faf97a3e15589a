//! Whether two results agree, decided on their device so that no large array travels.
//!
//! Integers must be equal. Floats may differ by what another order of additions explains.

use crate::{Array, DType, Result, fuse};

/// The allowed difference, as a share of an element's size plus the mean size of its array's elements.
fn tolerance(dtype: DType) -> Option<f64> {
    match dtype {
        DType::F64 => Some(1e-10),
        DType::F32 => Some(1e-4),
        DType::F16 => Some(1.0 / 1024.0),
        DType::BF16 => Some(1.0 / 128.0),
        DType::F8E4M3 | DType::F8E5M2 => Some(0.25),
        _ => None,
    }
}

/// How `got` differs from `expected`, if it does. Both are dense, and on one device.
pub(super) fn difference(got: &Array, expected: &Array) -> Result<Option<String>> {
    let kind = |array: &Array| format!("{}{:?}", array.dtype(), array.shape());
    if kind(got) != kind(expected) {
        return Ok(Some(format!("it is {}, not {}", kind(got), kind(expected))));
    }
    let len = got.len();
    let (a, b) = (&got.reshape(&[len])?, &expected.reshape(&[len])?);
    // Counting those that agree means that a kernel that wrote nothing cannot pass.
    let agreeing = match tolerance(got.dtype()) {
        None => fuse! { count_nonzero(a == b) }?,
        Some(tolerance) => {
            let scale: f64 = fuse! { mean(if isfinite(b) { abs(b as f64) } else { 0.0 }) }?.item()?;
            fuse! {
                let (a, b) = (a as f64, b as f64);
                let close = isfinite(b) && abs(a - b) <= tolerance * (abs(b) + scale);
                count_nonzero(close || a == b || (isnan(a) && isnan(b)))
            }?
        }
    };
    let differing = len as i64 - agreeing.item::<i64>()?;
    Ok((differing != 0).then(|| format!("{differing} of its {len} elements differ")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn rounding_agrees_and_anything_more_does_not() -> Result<()> {
        let device = Device::auto()?;
        let expected = device.upload(&[1.0f32, 0.0, f32::NAN, f32::INFINITY])?;
        let differ = |got: &[f32]| difference(&device.upload(got)?, &expected);
        assert_eq!(differ(&[1.000001, 1e-7, f32::NAN, f32::INFINITY])?, None);
        assert_eq!(differ(&[1.01, f32::NAN, 0.0, f32::MAX])?.as_deref(), Some("4 of its 4 elements differ"));
        assert_eq!(differ(&[1.0])?.as_deref(), Some("it is f32[1], not f32[4]"));
        let (a, b) = (device.upload(&[1i64 << 60, 5])?, device.upload(&[(1i64 << 60) + 1, 5])?);
        assert_eq!(difference(&a, &b)?.as_deref(), Some("1 of its 2 elements differ"));
        Ok(())
    }
}
