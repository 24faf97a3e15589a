//! Seeded random arrays, written `DTYPE[EXTENTS] FILL` and made on the device.

use anyhow::{Context, Result, bail, ensure};
use gpu_fuse::{Array, ArraySpec, DType, Device, Program};
use indexmap::IndexMap;

/// Named extents, as a suite's cases have.
pub type Dims = IndexMap<String, usize>;

/// An array that is not made yet.
pub struct Random {
    pub spec: ArraySpec,
    fill: Fill,
}

#[derive(Clone, Copy)]
enum Fill {
    Normal,
    /// Uniform on `low..low + width`, cut down to a whole number if the dtype needs one.
    Range {
        low: f64,
        width: f64,
    },
    Below(usize),
}

impl Random {
    /// Reads `f32[1024,4096]` or `i64[m,1] below:n`.
    pub fn parse(text: &str, dims: &Dims) -> Result<Random> {
        let parts =
            text.split_once('[').and_then(|(dtype, rest)| Some((dtype.trim(), rest.split_once(']')?)));
        let (dtype, (extents, fill)) = parts.context("an array is written like `f32[1024,4096]`")?;
        ensure!(
            !dtype.is_empty(),
            "an array's values cannot be written here\nhelp: give a .npy file, or random data like `f32[1024,4096]`"
        );
        let dtype: DType = dtype.parse()?;
        let extent = |text: &str| {
            let number = dims.get(text.trim()).copied().or_else(|| text.trim().replace('_', "").parse().ok());
            number.with_context(|| {
                format!(
                    "`{}` is not an extent\nhelp: write whole numbers, as in `f32[1024,4096]`",
                    text.trim()
                )
            })
        };
        let shape = extents.trim().split_terminator(',').map(extent).collect::<Result<Vec<_>>>()?;
        crate::argument::byte_count(dtype, &shape)?;
        let fill = match fill.trim() {
            "" if dtype == DType::Bool => Fill::Below(2),
            "" if dtype.is_integer() => Fill::Range { low: 1.0, width: 100.0 },
            fill @ ("normal" | "uniform") if !dtype.is_float() => {
                bail!("{dtype} cannot be filled with `{fill}`\nhelp: use `below:N`")
            }
            "" | "normal" => Fill::Normal,
            "uniform" => Fill::Range { low: 0.5, width: 1.0 },
            other => {
                let unknown =
                    || format!("`{other}` is not a fill\nhelp: use `normal`, `uniform` or `below:N`");
                let bound = extent(other.strip_prefix("below:").with_context(unknown)?)?;
                let most = counts_to(dtype) + 1;
                ensure!(
                    (1..=most).contains(&(bound as i128)),
                    "{dtype} cannot be filled with `{other}`\nhelp: its bound is from 1 to {most}"
                );
                Fill::Below(bound)
            }
        };
        Ok(Random { spec: ArraySpec::contiguous(dtype, &shape), fill })
    }

    /// Makes the array. Its values depend on `name`, so that two inputs differ and a rerun does not.
    pub fn make(&self, name: &str, device: &Device) -> Result<Array> {
        let ArraySpec { dtype, shape, .. } = &self.spec;
        let seed = name.bytes().fold(0u32, |seed, byte| seed.wrapping_mul(257).wrapping_add(byte.into()));
        let values = match self.fill {
            Fill::Normal => "normal(seed, [n])".to_owned(),
            Fill::Range { low, width } => format!("({low:?} + {width:?} * (uniform(seed, [n]) as f64))"),
            Fill::Below(bound) => format!(
                // One draw has 24 random bits.
                "let draw = |k| (uniform(seed + (k << 32), [n]) * 16777216) as u64;
                 ((draw(0) << 40 ^ draw(1) << 16 ^ draw(2)) % {bound})"
            ),
        };
        let program = Program::parse(&format!("{values} as {dtype}"))?;
        let len: usize = shape.iter().product();
        let value = |input: &String| if input == "seed" { seed.into() } else { len.into() };
        let arguments: Vec<_> = program.inputs().iter().map(value).collect();
        Ok(program.call_on(device, &arguments)?[0].reshape(shape)?)
    }
}

/// The number up to which `dtype` holds every whole number.
fn counts_to(dtype: DType) -> i128 {
    let digits = match dtype {
        DType::F8E5M2 => 3,
        DType::F8E4M3 => 4,
        DType::BF16 => 8,
        DType::F16 => 11,
        DType::F32 => f32::MANTISSA_DIGITS,
        _ => f64::MANTISSA_DIGITS,
    };
    dtype.integer_range().map_or(1 << digits, |(_, most)| most)
}
