//! The values of literals and named constants.

use proc_macro2::Literal;
use syn::Lit;

use crate::{DType, Error, Result, Scalar};

pub(super) fn constant(word: &str) -> Option<Scalar> {
    Some(match word {
        "true" => Scalar::Bool(true),
        "false" => Scalar::Bool(false),
        "INF" => Scalar::Float(f64::INFINITY),
        "NAN" => Scalar::Float(f64::NAN),
        "PI" => Scalar::Float(std::f64::consts::PI),
        _ => return None,
    })
}

/// The text of a string.
pub(super) fn text(literal: &Literal) -> Option<String> {
    let is_string = literal.to_string().starts_with(['"', 'r']);
    match is_string.then(|| Lit::new(literal.clone()))? {
        Lit::Str(string) if string.suffix().is_empty() => Some(string.value()),
        _ => None,
    }
}

/// A number's value, and the dtype that its suffix names.
pub(super) fn number(literal: Literal) -> Result<(Scalar, Option<DType>)> {
    let not_a_number =
        || Error::syntax("expected a number or a string").with_help("a string is written `\"edge\"`");
    if !literal.to_string().trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit()) {
        return Err(not_a_number());
    }
    let literal = Lit::new(literal);
    let (digits, integer) = match &literal {
        Lit::Int(int) => (int.base10_digits(), true),
        Lit::Float(float) => (float.base10_digits(), false),
        _ => return Err(not_a_number()),
    };
    let suffix = Some(literal.suffix()).filter(|suffix| !suffix.is_empty()).map(suffix).transpose()?;
    let value = match suffix {
        Some(dtype) if dtype == DType::Bool || (!integer && dtype.is_integer()) => {
            return Err(Error::syntax(format!("this number cannot have the suffix `{dtype}`"))
                .with_help(format!("convert it with `as {dtype}`")));
        }
        _ if integer && !suffix.is_some_and(DType::is_float) => digits.parse().ok().map(Scalar::Int),
        _ => float(digits, suffix).map(Scalar::Float),
    };
    let too_large =
        || Error::syntax("this number is too large").with_help("use a float such as `1e30`, or `INF`");
    Ok((value.ok_or_else(too_large)?, suffix))
}

fn suffix(text: &str) -> Result<DType> {
    DType::named(text).ok_or_else(|| {
        Error::syntax(format!("a number cannot end in `{text}`"))
            .with_help("a product needs its `*`, as in `2 * x`; a suffix is a dtype, as in `2u8` or `0.5f32`")
    })
}

fn float(digits: &str, suffix: Option<DType>) -> Option<f64> {
    let wide: f64 = digits.parse().ok()?;
    if suffix != Some(DType::F32) {
        return wide.is_finite().then_some(wide);
    }
    // Rounding to f64 and then to f32 can differ from rounding once, as Rust does.
    let narrow: f32 = digits.parse().ok()?;
    narrow.is_finite().then_some(if wide as f32 == narrow { wide } else { narrow.into() })
}

/// Checks that an integer, with its sign, fits its suffix.
pub(super) fn check_fits(value: Scalar, dtype: DType) -> Result<()> {
    match (value, dtype.integer_range()) {
        (Scalar::Int(n), Some((low, high))) if n < low || n > high => {
            Err(Error::syntax(format!("{n} does not fit in `{dtype}`"))
                .with_help(format!("`{dtype}` holds {low} to {high}")))
        }
        _ => Ok(()),
    }
}
