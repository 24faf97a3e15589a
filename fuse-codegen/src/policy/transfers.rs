//! How each load and store of a tile moves its elements, and which loads share their accesses.

use std::collections::BTreeMap;

use gpu_fuse_core::plan::{Access, Action, Stage, Step, StepId};
use gpu_fuse_core::{ArraySpec, Op, Plan, TiSlice, TiVec};

use super::Policy;
use super::demand::{Demand, access_width, is_transposed};
use super::records::{self, Record};
use crate::loops::Loop;
use crate::schedule::{Edge, Instruction, Lie, MergedLoads, Packing, TileSchedule, Transfer};
use crate::{Home, Loads, RowOrder, Schedule, Stores, Walk};

impl Policy<'_> {
    pub(super) fn schedule_tile(self, plan: &Plan, schedule: Schedule) -> TileSchedule {
        let (stage, Schedule { unroll, sure_vectors, .. }) = (&plan.stages[schedule.stage], schedule);
        let ragged = schedule.ragged && schedule.walk != Walk::WithTail;
        let (varies, passes) = (stage.varies_within_runs(), stage.loop_counts());
        let gathered = |id: StepId, access: &Access| {
            let width = gathered_width(plan, stage, access, schedule.vector, &varies)?;
            let is_wide = width > plan.buffers[access.buffer].dtype.size() && schedule.tiling.is_none();
            (is_wide && !ragged && passes[id].is_none()).then_some(Transfer::Gathered { width })
        };
        let transfer = |(id, step): (StepId, &Step)| match (&step.action, schedule.loads) {
            _ if !step.per_item => Transfer::Element,
            (Action::Load(access), Loads::Staged { rows }) if is_transposed(stage, access) => {
                Transfer::Staged { width: access_width(plan, access, stage.rows.len() - 1, rows) }
            }
            (Action::Load(access) | Action::Store { access, mask: None, .. }, _)
                if access.position.dynamic.is_none() =>
            {
                Transfer::Pack(packing(plan, &schedule, ragged, step, access))
            }
            // Compacting takes whole warps.
            _ if schedule.stores == Stores::Compacted(id) && sure_vectors == unroll && !ragged => {
                Transfer::Compacted
            }
            (Action::Store { mask: Some(mask), .. }, _) if varies[*mask] => Transfer::Element,
            (Action::Load(access) | Action::Store { access, .. }, _) => {
                gathered(id, access).unwrap_or(Transfer::Element)
            }
            _ => Transfer::Element,
        };
        let mut transfers: TiVec<StepId, _> = stage.steps.iter_enumerated().map(transfer).collect();
        if schedule.row_order == RowOrder::Strided && !matches!(schedule.loads, Loads::Staged { .. }) {
            share_records(plan, &schedule, ragged, &mut transfers);
        }
        let (tested, most) = (schedule.rows * (unroll - sure_vectors), self.tuning.steps.max_tested_loads);
        // The compiler merges a stencil's equal loads only if none is tested.
        let masks = tested > 1 && unroll > 1 && !ragged && self.gains_by_masking(plan, &schedule);
        let clamps = (masks || tested > most || schedule.goes_down()) && unroll > 1 && !ragged;
        // A group's next row cannot start until this one is done, so a load that is put off costs a whole trip to memory.
        let is_grouped = stage.group > 1;
        let fences_loads =
            is_grouped || tested > 0 && schedule.home == Home::Row && unroll > most && schedule.vector > 1;
        TileSchedule {
            schedule,
            ragged,
            transfers,
            load_edge: if clamps { Edge::Clamped } else { Edge::Tested },
            work_edge: if masks { Edge::Masked } else { Edge::Tested },
            fences_loads,
        }
    }

    /// Whether a stage is a light fold whose time is latency. A branch round each vector would keep a thread from
    /// overlapping the work on them, which costs more than the idle work does.
    fn gains_by_masking(self, plan: &Plan, schedule: &Schedule) -> bool {
        let demand = Demand::of(self.tuning, plan, &plan.stages[schedule.stage]);
        let is_plain = |step: &Step| step.action.is_pointwise() || matches!(step.action, Action::Fold(..));
        demand.folds
            && demand.commutes
            && demand.is_flat()
            && schedule.row_order == RowOrder::Strided
            && !schedule.loops()
            && demand.work <= self.tuning.classes.masked_instructions
            && demand.points() < self.tuning.large_points
            && demand.stage.steps.iter().all(is_plain)
    }
}

/// For neighbouring elements.
fn dense_instruction(schedule: &Schedule, ragged: bool) -> Instruction {
    if ragged && schedule.vector > 1 { Instruction::Bounded } else { Instruction::Whole }
}

fn packing(plan: &Plan, schedule: &Schedule, ragged: bool, step: &Step, access: &Access) -> Packing {
    let (stage, size) = (&plan.stages[schedule.stage], plan.buffers[access.buffer].dtype.size());
    let (rows, axis) = access.position.strides.split_at(stage.rows.len());
    let (lie, width) = match axis.last() {
        along if schedule.row_order == RowOrder::Adjacent && rows.last() == Some(&1) && along != Some(&1) => {
            (Lie::AcrossRows, access_width(plan, access, rows.len() - 1, schedule.rows))
        }
        Some(-1) if ragged => (Lie::Forwards, size),
        None => (Lie::Forwards, size),
        Some(&along) => {
            let width = access_width(plan, access, rows.len() + axis.len() - 1, schedule.vector);
            (if along == -1 && width > size { Lie::Backwards } else { Lie::Forwards }, width)
        }
    };
    let instruction = match axis.last() {
        _ if schedule.loads == Loads::WithLines
            && !step.action.is_effect()
            && is_transposed(stage, access) =>
        {
            Instruction::StridedWithLines
        }
        _ if lie != Lie::Forwards || schedule.vector == 1 => Instruction::Whole,
        Some(1) => dense_instruction(schedule, ragged),
        _ => Instruction::Strided,
    };
    Packing { lie, instruction, width, per_row: rows.iter().any(|&stride| stride != 0) }
}

/// Serves the accesses to the fields of each record by one wide access, which the first field's step makes.
fn share_records(plan: &Plan, schedule: &Schedule, ragged: bool, transfers: &mut TiSlice<StepId, Transfer>) {
    for Record { fields, backwards, width } in
        records::find(plan, &plan.stages[schedule.stage], schedule.vector)
    {
        let Some(Transfer::Pack(own)) = Some(transfers[fields[0]]).filter(|_| !(backwards && ragged)) else {
            continue;
        };
        fields
            .iter()
            .enumerate()
            .for_each(|(field, &id)| transfers[id] = Transfer::Field { record: fields[0], field });
        let (lie, instruction) =
            (Lie::Records { fields: fields.len(), backwards }, dense_instruction(schedule, ragged));
        transfers[fields[0]] = Transfer::Pack(Packing { lie, instruction, width, ..own });
    }
}

/// See [`LoopSchedule::shared`](crate::schedule::LoopSchedule::shared) and the field after it.
pub fn share_within_vectors(
    plan: &Plan,
    stage: &Stage,
    own: &Loop<'_>,
    vector: usize,
) -> (Vec<StepId>, Vec<(StepId, usize)>) {
    if own.passes.is_none() || vector == 1 || stage.axis.last().is_none_or(|run| run % vector != 0) {
        return Default::default();
    }
    let varies = stage.varies_within_runs();
    let packed = |&id: &StepId| {
        let Action::Load(access) = &stage.steps[id].action else { return None };
        access.position.dynamic?;
        Some((id, gathered_width(plan, stage, access, vector, &varies)?))
    };
    (
        own.body.iter().copied().filter(|&id| !varies[id]).collect(),
        own.body.iter().filter_map(packed).collect(),
    )
}

/// The bytes of each access, if a whole vector is dense from a position that its items share. `varies` says which
/// steps they do not share.
fn gathered_width(
    plan: &Plan,
    stage: &Stage,
    access: &Access,
    vector: usize,
    varies: &TiSlice<StepId, bool>,
) -> Option<usize> {
    let (dynamic, last) = (access.position.dynamic, access.position.strides.len());
    // For alignment, the dynamic part is one more stride.
    let mut aligned = access.clone();
    aligned
        .position
        .strides
        .insert(0, dynamic.map_or(0, |dynamic| 1 << zero_bits(plan, stage, dynamic, vector.ilog2())));
    let is_dense = aligned.position.strides[last] == 1 && !dynamic.is_some_and(|dynamic| varies[dynamic]);
    is_dense.then(|| access_width(plan, &aligned, last, vector))
}

/// How many of the low bits of the position `id` are always 0, up to `most`.
pub fn zero_bits(plan: &Plan, stage: &Stage, id: StepId, most: u32) -> u32 {
    let of_factor = |id: StepId| match stage.steps[id].action {
        Action::Constant(constant) => Some(constant.value()),
        Action::Uniform(uniform) => plan.host.fixed(uniform),
        Action::Cast(inner)
            if let Action::Uniform(uniform) = stage.steps[inner].action
                && stage.steps[inner].dtype.is_integer() =>
        {
            plan.host.fixed(uniform)
        }
        _ => None,
    };
    match &stage.steps[id].action {
        &Action::Cast(inner) if stage.steps[inner].dtype.is_integer() => zero_bits(plan, stage, inner, most),
        Action::Map(Op::Add, terms) => {
            terms.iter().map(|&term| zero_bits(plan, stage, term, most)).fold(most, u32::min)
        }
        Action::Map(Op::Mul, factors) => {
            of_factor(factors[1]).map_or(0, |factor| factor.to_i128().trailing_zeros().min(most))
        }
        _ => 0,
    }
}

/// The loads of a loop's pass that wide accesses can serve.
pub fn merge_loads<'a>(plan: &Plan, stage: &'a Stage, own: &Loop<'_>) -> Vec<MergedLoads<'a>> {
    let (mut loads, mut merged) = (BTreeMap::new(), Vec::new());
    for &id in &own.body {
        if let Action::Load(access @ Access { buffer, position }) = &stage.steps[id].action
            && let Some(step) = stage.pass_stride(position)
        {
            loads.insert((*buffer, &position.strides, step, position.offset), (id, access));
        }
    }
    while let Some(((buffer, strides, step, offset), (id, first))) = loads.pop_first() {
        let (size, mut dense) = (plan.buffers[buffer].dtype.size(), first.clone());
        dense.position.strides.extend([step, 1]);
        let width = access_width(plan, &dense, strides.len() + 1, ArraySpec::ALIGNMENT / size);
        let others = (1..(width / size) as i64).map(|k| (buffer, strides, step, offset + k));
        if width > size && others.clone().all(|key| loads.contains_key(&key)) {
            let others = others.filter_map(|key| loads.remove(&key)).map(|load| load.0);
            merged.push(MergedLoads { first, loads: [id].into_iter().chain(others).collect(), width });
        }
    }
    merged
}
