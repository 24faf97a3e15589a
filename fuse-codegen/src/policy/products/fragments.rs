//! Which loads and stores of a product's stage move a thread's neighbouring elements together.

use std::collections::BTreeMap;

use gpu_fuse_core::plan::{Access, Action, Stage, StepId};
use gpu_fuse_core::{ArraySpec, DType, Plan};

use crate::policy::transfers::zero_bits;
use crate::schedule::{Packed, ProductSchedule, Region, Side, cone};

/// The longest run of columns that a thread should have. The result's stores want one access, and a right operand
/// that lies along the columns wants one for half a run.
pub(super) fn column_run(stage: &Stage, dtype: DType) -> usize {
    let rights = stage.steps.iter().filter_map(|step| match step.action {
        Action::Product { right, depth: 0, .. } => Some(right),
        _ => None,
    });
    let last = (stage.rows.len() + stage.axis.len()).checked_sub(1).filter(|_| !stage.axis.is_empty());
    let is_along = lies_along(stage, &Vec::from_iter(rights), last);
    ArraySpec::ALIGNMENT / dtype.size() * if is_along { 2 } else { 1 }
}

/// Whether `roots` are computed from a load that is dense along `dimension`.
pub(super) fn lies_along(stage: &Stage, roots: &[StepId], dimension: Option<usize>) -> bool {
    let is_dense = |id: StepId| {
        stage.steps[id]
            .action
            .access()
            .zip(dimension)
            .is_some_and(|(own, along)| own.position.strides[along] == 1)
    };
    cone(stage, roots, |_| false).into_iter().any(is_dense)
}

pub(super) fn packed(
    plan: &Plan,
    stage: &Stage,
    chosen: &ProductSchedule,
) -> BTreeMap<(Region, StepId), Packed> {
    let (varying, extents, mut packed) = (stage.varying_dimensions(), stage.extents(), BTreeMap::new());
    let operands =
        (0..chosen.contractions.len()).flat_map(|depth| [Region::Left(depth), Region::Right(depth)]);
    for region in operands.chain([Region::Result]) {
        let sides = chosen.sides(stage, region);
        let pack = |id: StepId| {
            let (access, options) = match &stage.steps[id].action {
                Action::Load(access) => (access, &[1, 0][..]),
                Action::Store { access, mask: None, .. } => (access, &[1][..]),
                _ => return None,
            };
            // A pack's address is needed before any product is known.
            let address = cone(stage, access.position.dynamic.as_slice(), |_| false);
            if address.iter().any(|&own| matches!(stage.steps[own].action, Action::Product { .. })) {
                return None;
            }
            let moves =
                |dimension| address.last().is_some_and(|&dynamic| varying[dynamic].contains(&dimension));
            let along = |&side: &usize| {
                let (repeat, width) = along(plan, stage, access, &extents, &sides[side], moves)?;
                (repeat == 1 || !stage.steps[id].action.is_effect()).then_some(Packed { side, repeat, width })
            };
            // One element for a whole run, as a group's scale is, gains nothing by a pack but to be loaded a pass ahead.
            let is_single = |own: &Packed| own.repeat == sides[own.side].cut.run;
            let changes = matches!(region, Region::Right(_))
                && sides[1].dimensions.clone().any(|dimension| access.position.strides[dimension] != 0);
            let packs = || options.iter().filter_map(along);
            packs().find(|own| !is_single(own)).or_else(|| packs().find(|own| changes && own.side == 1))
        };
        let is_packed_load = |id: StepId| !stage.steps[id].action.is_effect() && pack(id).is_some();
        let steps = cone(stage, &chosen.roots(stage, region), is_packed_load);
        packed.extend(steps.into_iter().filter_map(|id| Some(((region, id), pack(id)?))));
    }
    packed
}

/// If `access` is dense along the runs of `side`: how many neighbours use each element, and the bytes of an instruction.
/// `moves` says whether its dynamic part changes along a dimension.
fn along(
    plan: &Plan,
    stage: &Stage,
    Access { buffer, position }: &Access,
    extents: &[usize],
    side: &Side,
    moves: impl Fn(usize) -> bool,
) -> Option<(usize, usize)> {
    let (nesting, run, end) = (side.nesting?, side.cut.run, side.dimensions.end);
    let crossed = end - nesting.dimensions - usize::from(run > nesting.points)..end;
    let offset = |item: usize| {
        let digits = crossed.clone().rev().scan(item, |rest, dimension| {
            Some(std::mem::replace(rest, *rest / extents[dimension]) % extents[dimension])
        });
        crossed
            .clone()
            .rev()
            .zip(digits)
            .map(|(dimension, digit)| position.strides[dimension] * digit as i64)
            .sum::<i64>()
    };
    let repeat = (1..run).find(|&item| offset(item) != 0).unwrap_or(run);
    if !repeat.is_power_of_two()
        || crossed.clone().any(moves)
        || (0..run).any(|item| offset(item) != (item / repeat) as i64)
    {
        return None;
    }
    let (buffer, most) = (&plan.buffers[*buffer], ArraySpec::ALIGNMENT.ilog2());
    let strides =
        position.strides.iter().enumerate().filter(|own| !crossed.contains(&own.0)).map(|own| *own.1);
    let dynamic = position.dynamic.map(|dynamic| 1 << zero_bits(plan, stage, dynamic, most));
    let steps = strides.chain(dynamic).fold((run / repeat) as i64, |bits, step| bits | step);
    let size = buffer.dtype.size() as i64;
    let bits = (buffer.misalignment as i64 + position.offset * size) | (steps * size);
    Some((repeat, 1 << bits.trailing_zeros().min(most)))
}
