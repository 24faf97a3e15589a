//! Records, such as pixels or complex numbers: accesses that between them touch every field of neighbouring
//! records, and so can be one wide access.

use std::collections::BTreeMap;

use gpu_fuse_core::plan::{Access, Action, Stage, StepId};
use gpu_fuse_core::{ArraySpec, Plan};

use super::Context;
use super::budget::halves;
use super::demand::access_width;
use crate::phases::Phases;

pub struct Record {
    /// The load, or the store, of each field.
    pub fields: Vec<StepId>,
    /// Whether each item's record lies before the last one's.
    pub backwards: bool,
    /// The bytes of each access.
    pub width: usize,
}

/// The records of which a thread can move `vector` in accesses wider than a field.
pub fn find(plan: &Plan, stage: &Stage, vector: usize) -> Vec<Record> {
    let mut accesses = BTreeMap::new();
    for (id, step) in
        stage.steps.iter_enumerated().filter(|(_, step)| step.per_item && !stage.axis.is_empty())
    {
        if let Action::Load(access) | Action::Store { access, mask: None, .. } = &step.action
            && let Access { buffer, position } = access
            && position.dynamic.is_none()
            && position.strides[position.strides.len() - 1].abs() > 1
        {
            accesses
                .insert((step.action.is_effect(), *buffer, &position.strides, position.offset), (id, access));
        }
    }
    let (mut records, mut phases) = (Vec::new(), None);
    while let Some(((stores, buffer, strides, offset), (first, access))) = accesses.pop_first() {
        let (last, mut dense) = (strides.len() - 1, access.clone());
        let (count, backwards) = (strides[last].abs(), strides[last] < 0);
        let key = |field| (stores, buffer, strides, offset + field);
        let others = (1..count).map(|field| Some(accesses.get(&key(field))?.0));
        let Some(fields) = [Some(first)].into_iter().chain(others).collect::<Option<Vec<_>>>() else {
            continue;
        };
        dense.position.strides[last] = 1;
        dense.position.offset -= if backwards { count * (vector as i64 - 1) } else { 0 };
        let width = access_width(plan, &dense, last, fields.len() * vector);
        // A pack is stored at the end of the phase that fills it.
        let mut in_one_phase = || {
            let home = &phases.get_or_insert_with(|| Phases::of(stage, false)).home;
            fields.iter().all(|&field| home[field] == home[first])
        };
        if width > plan.buffers[buffer].dtype.size() && (!stores || in_one_phase()) {
            (1..count).for_each(|field| _ = accesses.remove(&key(field)));
            records.push(Record { fields, backwards, width });
        }
    }
    records
}

impl Context<'_> {
    /// For a stage that stores records, the fewest that a thread can store in the widest accesses.
    pub fn record_vector(&self) -> Option<usize> {
        let (demand, stores) = (self.demand, || self.demand.streams.iter().filter(|stream| stream.stores));
        let bytes = stores()
            .filter(|store| store.item_stride.abs() > 1)
            .map(|store| store.item_stride.unsigned_abs() as usize * store.size)
            .max()?;
        let fewest = ArraySpec::ALIGNMENT >> bytes.trailing_zeros().min(ArraySpec::ALIGNMENT.ilog2());
        let suits = |&vector: &usize| {
            let records = find(demand.plan, demand.stage, vector);
            let fields = records
                .iter()
                .flat_map(|record| &record.fields)
                .map(|&field| &demand.stage.steps[field].action);
            let others = stores().filter(|store| {
                !fields.clone().any(|field| field.is_effect() && field.access() == Some(store.access))
            });
            fields.clone().any(Action::is_effect) && self.moves_whole(vector, others)
        };
        halves(self.repeats_in_long_tile(1, fewest), 1).find(suits)
    }
}
