//! What `explain` says of a stage that has matrix products.

use std::fmt::{self, Formatter};

use gpu_fuse_core::DType;
use gpu_fuse_core::error::counted;
use gpu_fuse_core::plan::{Action, Stage, Step};

use super::Tiling;

/// Multiplications that `mma.sync` does in the time of one ordinary instruction.
const TENSOR_RATE: f64 = 10.0;
/// The instructions of a multiplication without tensor cores, with its share of the shuffles.
const PLAIN_INSTRUCTIONS: f64 = 2.0;

/// The instructions of the whole stage, if it has products. Each step runs once for each element that it has.
pub(super) fn instructions(stage: &Stage, of_step: impl Fn(&Step) -> usize) -> Option<f64> {
    let (products, extents) = (stage.products.as_ref()?, stage.extents());
    let each = |step: &Step| match step.action {
        Action::Product { depth, right, .. } => {
            let each = match stage.steps[right].dtype {
                DType::F16 | DType::BF16 => 1.0 / TENSOR_RATE,
                DType::F64 => 1.0,
                _ => PLAIN_INSTRUCTIONS,
            };
            products.inner[depth].len() as f64 * each
        }
        _ => of_step(step) as f64,
    };
    let steps = stage.steps.iter().zip(stage.varying_dimensions());
    Some(
        steps
            .map(|(step, own)| own.iter().map(|&own| extents[own] as f64).product::<f64>() * each(step))
            .sum(),
    )
}

pub(super) fn write_tiling(f: &mut Formatter<'_>, stage: &Stage, tiling: Tiling) -> fmt::Result {
    let ([rows, columns], inner) =
        (tiling.block(), stage.products.iter().flat_map(|products| &products.inner));
    let terms: Vec<_> = inner.rev().map(|inner| inner.len().to_string()).collect();
    write!(
        f,
        "\n  products of {} terms; a block takes {rows} x {columns} results",
        terms.join(" and then ")
    )?;
    let sharers = [(tiling.inner_warps, "warp"), (tiling.inner_blocks, "block")];
    let sharers: Vec<_> =
        sharers.iter().filter(|own| own.0 > 1).map(|&(count, name)| counted(count, name)).collect();
    if sharers.is_empty() {
        writeln!(f)
    } else {
        writeln!(f, "; {} share each sum", sharers.join(" in each of "))
    }
}
