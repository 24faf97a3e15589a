//! Sortings as steps of a stage, and as work between stages for a back end that sorts rows in memory.

use typed_index_collections::TiVec;

use super::index::Index;
use super::lower::{Lowering, Request};
use super::space::Level;
use super::{Access, Action, Buffer, BufferId, Position, Role, Sorting, Stage, Step, StepId, stage};
use crate::DType;
use crate::signature::row_major_strides;
use crate::term::TermId;

impl Lowering<'_> {
    /// The step for the sorting `id`, in a stage that has its space.
    pub fn sorting(&mut self, id: TermId, sorting: Sorting, request: &Request) -> Action {
        let (stage, shape) = (request.stage, &self.typed.terms[id].shape);
        let mut indices = self.drafts.axes(stage, &request.index, shape);
        let space = &self.drafts.stages[stage].space;
        indices[shape.len() - 1] = space.coordinate(space.extents.len() - 1);
        let request = Request { stage, index: Index::Axes(indices), level: Level::Item };
        Action::Sorting(sorting, self.operands_at(id, &request))
    }
}

/// A sorting that works in place on temporaries, between two stages.
#[derive(Clone, Debug)]
pub struct Separated {
    /// Stores the operands, row after row. A selection's rank is stored once for each row.
    pub stage: Stage,
    /// What is then done to each row. A selection leaves its key at the start of the row.
    pub sorting: Sorting,
    /// A temporary for each operand.
    pub buffers: Vec<BufferId>,
}

impl Stage {
    /// What each of its sortings does.
    pub fn sortings(&self) -> impl Iterator<Item = Sorting> {
        self.steps.iter().filter_map(|step| match step.action {
            Action::Sorting(sorting, _) => Some(sorting),
            _ => None,
        })
    }

    /// Whether it has a sorting of this kind.
    pub fn has(&self, sorting: Sorting) -> bool {
        self.sortings().any(|own| own == sorting)
    }

    /// The stage's sortings in order, and a stage that does the rest. Their temporaries are added to `buffers`.
    pub fn separate_sortings(&self, buffers: &mut TiVec<BufferId, Buffer>) -> (Vec<Separated>, Stage) {
        let (mut steps, mut separated) = (self.steps.clone(), Vec::new());
        for (id, step) in self.steps.iter_enumerated() {
            let Action::Sorting(sorting, ref operands) = step.action else { continue };
            let (mut storing, mut own) = (steps.clone(), Vec::new());
            for (part, &value) in operands.iter().enumerate() {
                let per_item = sorting.varies(part);
                let (dtype, len) = (steps[value].dtype, if per_item { self.row_len() } else { 1 });
                let fresh =
                    Buffer { role: Role::Temporary, dtype, len: len * self.row_count(), misalignment: 0 };
                let buffer = match self.copy_of(id, part, buffers).filter(|_| sorting != Sorting::Select) {
                    Some((store, buffer)) => {
                        // Sorted in that buffer, the part is there already.
                        steps[store].action = Action::Part(id, part);
                        buffer
                    }
                    None => buffers.push_and_get_key(fresh),
                };
                let action = Action::Store { access: self.dense(buffer, len, per_item), value, mask: None };
                storing.push(Step { action, dtype: DType::Bool, per_item, ..step.clone() });
                for user in steps.iter_mut().filter(|user| user.action == Action::Part(id, part)) {
                    user.action = Action::Load(self.dense(buffer, len, sorting != Sorting::Select));
                }
                own.push(buffer);
            }
            let stage = self.with_effects(storing, self.steps.len(), buffers);
            separated.push(Separated {
                stage: Stage { group: 1, serial: false, ..stage },
                sorting,
                buffers: own,
            });
        }
        let rest = if separated.is_empty() { self.clone() } else { self.with_effects(steps, 0, buffers) };
        (separated, rest)
    }

    /// A step that stores a part of the sorting `id`, and the temporary that it fills with that, row after row.
    fn copy_of(
        &self,
        id: StepId,
        part: usize,
        buffers: &TiVec<BufferId, Buffer>,
    ) -> Option<(StepId, BufferId)> {
        self.steps.iter_enumerated().find_map(|(store, step)| {
            let Action::Store { access, value, mask: None } = &step.action else { return None };
            let (buffer, own) = (access.buffer, &buffers[access.buffer]);
            let users = self.steps.iter().filter(|user| user.action.buffers().contains(&buffer));
            let is_copy = self.steps[*value].action == Action::Part(id, part)
                && *access == self.dense(buffer, self.row_len(), true)
                && (own.role, own.len) == (Role::Temporary, self.row_len() * self.row_count());
            (is_copy && users.count() == 1).then_some((store, buffer))
        })
    }

    /// In a buffer that has `len` elements for each row: the element of each item, or the first of each row.
    fn dense(&self, buffer: BufferId, len: usize, per_item: bool) -> Access {
        let rows = row_major_strides(&self.rows).into_iter().map(|stride| stride as i64 * len as i64);
        let items =
            row_major_strides(&self.axis).into_iter().map(|stride| stride as i64 * i64::from(per_item));
        Access {
            buffer,
            position: Position { offset: 0, strides: rows.chain(items).collect(), dynamic: None },
        }
    }

    /// The same points, with the effects among `steps` from position `first` on, and what they need.
    fn with_effects(
        &self,
        steps: TiVec<StepId, Step>,
        first: usize,
        buffers: &TiVec<BufferId, Buffer>,
    ) -> Stage {
        let is_wanted = |(id, step): (StepId, &Step)| id.index() >= first && step.action.is_effect();
        let mut needed: TiVec<StepId, _> = steps.iter_enumerated().map(is_wanted).collect();
        for (id, step) in steps.iter_enumerated().rev() {
            if needed[id] {
                step.action.operands().into_iter().for_each(|operand| needed[operand] = true);
            }
        }
        let (mut numbers, mut kept) = (TiVec::<StepId, StepId>::new(), TiVec::new());
        for (mut step, needed) in steps.into_iter().zip(needed) {
            numbers.push(kept.next_key());
            if needed {
                step.action.for_each_operand(|operand| *operand = numbers[*operand]);
                step.per_item &= step.action.is_effect();
                kept.push(step);
            }
        }
        Stage { steps: stage::order_by_sweep(kept, self.rows.len(), buffers), ..self.clone() }
    }
}
