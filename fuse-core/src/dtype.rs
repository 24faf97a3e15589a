//! Element types, and how two of them promote.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::error::did_you_mean;

/// The family that a [`DType`] belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// `bool`, stored as one byte. Any byte but 0 is true.
    Bool,
    /// Two's-complement integers.
    Signed,
    /// Unsigned integers.
    Unsigned,
    /// Binary floating point.
    Float,
}

/// The precision and range of a float dtype.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub fraction_bits: i32,
    /// The exponent of the least normal value.
    pub least_exponent: i32,
    /// The greatest finite value.
    pub greatest: f64,
}

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident $name:literal $kind:ident $size:literal,)*) => {
        /// The type of an array's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $(#[$doc])* $variant,)*
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            /// The name that programs use.
            pub const fn name(self) -> &'static str {
                match self { $(DType::$variant => $name,)* }
            }

            /// The family.
            pub const fn kind(self) -> Kind {
                match self { $(DType::$variant => Kind::$kind,)* }
            }

            /// Bytes per element.
            pub const fn size(self) -> usize {
                match self { $(DType::$variant => $size,)* }
            }
        }
    };
}

dtypes! {
    Bool "bool" Bool 1,
    I8 "i8" Signed 1,
    I16 "i16" Signed 2,
    I32 "i32" Signed 4,
    I64 "i64" Signed 8,
    U8 "u8" Unsigned 1,
    U16 "u16" Unsigned 2,
    U32 "u32" Unsigned 4,
    U64 "u64" Unsigned 8,
    /// has no infinity: a cast saturates at ±448.
    F8E4M3 "f8e4m3" Float 1,
    /// overflows to infinity, as IEEE formats do.
    F8E5M2 "f8e5m2" Float 1,
    F16 "f16" Float 2,
    BF16 "bf16" Float 2,
    F32 "f32" Float 4,
    F64 "f64" Float 8,
}

impl DType {
    /// The dtype that programs call `name`.
    pub fn named(name: &str) -> Option<DType> {
        DType::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The dtype that `name` probably means: it knows what NumPy, C and Rust call the types.
    pub(crate) fn suggestion(name: &str) -> Option<String> {
        let meant = match name {
            "usize" => "u64".to_owned(),
            "isize" | "int" | "long" => "i64".to_owned(),
            "half" => "f16".to_owned(),
            "float" => "f32".to_owned(),
            "double" => "f64".to_owned(),
            _ => name.replace("float", "f").replace("uint", "u").replace("int", "i"),
        };
        did_you_mean(&meant, DType::ALL.iter().map(|dtype| dtype.name()))
    }

    /// Whether this is a float of any width.
    pub const fn is_float(self) -> bool {
        matches!(self.kind(), Kind::Float)
    }

    /// Whether this is a signed or unsigned integer.
    pub const fn is_integer(self) -> bool {
        matches!(self.kind(), Kind::Signed | Kind::Unsigned)
    }

    /// The type that arithmetic happens in: `f32` for the narrower floats, otherwise the type itself.
    pub const fn wide(self) -> DType {
        if self.is_float() && self.size() < 4 { DType::F32 } else { self }
    }

    /// The format of a float dtype.
    pub(crate) fn format(self) -> Format {
        let (fraction_bits, least_exponent, greatest) = match self {
            DType::F8E4M3 => (3, -6, 448.0),
            DType::F8E5M2 => (2, -14, 57344.0),
            DType::F16 => (10, -14, 65504.0),
            DType::BF16 => (7, -126, f32::from_bits(0x7f7f << 16).into()),
            DType::F32 => (23, -126, f32::MAX.into()),
            DType::F64 => (52, -1022, f64::MAX),
            _ => unreachable!("{self} is not a float"),
        };
        Format { fraction_bits, least_exponent, greatest }
    }

    /// The nearest value with the precision of this float dtype, ties to even. It may be past the greatest.
    pub(crate) fn round(self, value: f64) -> f64 {
        let Format { fraction_bits, least_exponent, .. } = self.format();
        if !value.is_finite() {
            return value;
        }
        let last_place = libm::ilogb(value).max(least_exponent) - fraction_bits;
        libm::scalbn(libm::scalbn(value, -last_place).round_ties_even(), last_place)
    }

    /// The least and greatest value of an integer type or `bool`.
    pub const fn integer_range(self) -> Option<(i128, i128)> {
        let bits = 8 * self.size();
        match self.kind() {
            Kind::Bool => Some((0, 1)),
            Kind::Signed => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            Kind::Unsigned => Some((0, (1 << bits) - 1)),
            Kind::Float => None,
        }
    }

    /// The type that two arrays meet in. There is none for `u64` with a signed integer.
    pub fn promote(self, other: DType) -> Option<DType> {
        let (small, large) = if self.size() <= other.size() { (self, other) } else { (other, self) };
        match (small.kind(), large.kind()) {
            _ if small == large => Some(small),
            (Kind::Float, Kind::Float) if small.size() == large.size() => {
                Some(if small.size() == 1 { DType::F16 } else { DType::F32 })
            }
            (Kind::Bool, _) | (_, Kind::Float) => Some(large),
            (_, Kind::Bool) | (Kind::Float, _) => Some(small),
            (Kind::Unsigned, Kind::Signed) if small.size() < large.size() => Some(large),
            (Kind::Unsigned, Kind::Signed) | (Kind::Signed, Kind::Unsigned) => {
                [DType::I16, DType::I32, DType::I64].into_iter().find(|signed| signed.size() > large.size())
            }
            _ => Some(large),
        }
    }
}

/// [`DType::named`], with an error that suggests a name.
impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<DType, Error> {
        DType::named(name).ok_or_else(|| {
            let names: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
            let help =
                DType::suggestion(name).unwrap_or_else(|| format!("the dtypes are {}", names.join(", ")));
            Error::syntax(format!("unknown dtype `{name}`")).with_help(help)
        })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
