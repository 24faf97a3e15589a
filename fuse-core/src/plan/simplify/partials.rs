//! Folds along a row that is peeled. Each piece folds its own items, and a closing nest folds the pieces' states.

use typed_index_collections::TiVec;

use super::Simplifier;
use crate::DType;
use crate::plan::nest::Nest;
use crate::plan::{Access, Action, Buffer, BufferId, MonoidId, Position, Role, Step, StepId};
use crate::signature::row_major_strides;

/// Below this many points, the closing stage costs more than the tests do.
const FEWEST_POINTS: usize = 1 << 20;
/// The borders of a shorter row would leave most of their threads idle.
const SHORTEST_ROW: usize = 1 << 16;

impl Simplifier<'_> {
    /// Whether the nest is one sweep of folds that may take their items in any order.
    pub(super) fn folds_in_pieces(&self, nest: &Nest) -> bool {
        let mut after_a_fold: TiVec<StepId, bool> = TiVec::new();
        let is_free = |step: &Step| {
            let follows = step.action.operands().into_iter().any(|operand| after_a_fold[operand]);
            after_a_fold.push(follows || matches!(step.action, Action::Fold(..)));
            match step.action {
                Action::Fold(monoid, _) => {
                    let monoid = &self.monoids[monoid];
                    !follows && monoid.takes_any_order() && (monoid.exact || !nest.fixed_order)
                }
                ref action => action.is_pointwise() && !(follows && step.per_item),
            }
        };
        !nest.is_free
            && nest.points() >= FEWEST_POINTS
            && nest.row_len() >= SHORTEST_ROW
            && nest.steps.iter().all(is_free)
    }

    /// Has each of `pieces` store the states of its folds, and leave its rows' own effects to the nest that this gives.
    /// They must all have the folds of `whole`, in the same order.
    pub(super) fn close(&mut self, whole: &Nest, pieces: &mut [Nest]) -> Nest {
        let shape = [&[pieces.len()], &whole.extents[..whole.rows]].concat();
        let mut temporary = |dtype| {
            let len = shape.iter().product();
            self.buffers.push_and_get_key(Buffer { role: Role::Temporary, dtype, len, misalignment: 0 })
        };
        let states: Vec<Vec<_>> = folds(whole)
            .map(|(_, monoid)| self.monoids[monoid].part_dtypes().map(&mut temporary).collect())
            .collect();
        let strides: Vec<_> = row_major_strides(&shape).into_iter().map(|stride| stride as i64).collect();
        let access = |buffer: BufferId, piece: usize, axis: Vec<i64>| {
            let (offset, strides) = (piece as i64 * strides[0], [&strides[1..], &axis].concat());
            Access { buffer, position: Position { offset, strides, dynamic: None } }
        };

        for (number, piece) in pieces.iter_mut().enumerate() {
            let own: Vec<_> = folds(piece).collect();
            for (&(fold, _), buffers) in own.iter().zip(&states) {
                for (part, &buffer) in buffers.iter().enumerate() {
                    let like = Step { per_item: false, ..piece.steps[fold].clone() };
                    let (action, dtype) = (Action::Part(fold, part), self.buffers[buffer].dtype);
                    let value = piece.steps.push_and_get_key(Step { action, dtype, ..like });
                    let access = access(buffer, number, vec![0; piece.extents.len() - piece.rows]);
                    let action = Action::Store { access, value, mask: None };
                    piece.steps.push(Step { action, dtype: DType::Bool, ..like });
                }
            }
            let is_stored_state =
                |step: &Step| states.iter().flatten().any(|b| step.action.buffers() == [*b]);
            piece.steps = copied(piece, |step, _| step.per_item || is_stored_state(step));
        }

        let mut states = states.iter();
        let mut closing =
            Nest { extents: [&shape[1..], &shape[..1]].concat(), fixed_order: false, ..whole.clone() };
        for position in closing.steps.iter_mut().filter_map(|step| step.action.position_mut()) {
            position.strides.splice(whole.rows.., [0]);
        }
        closing.steps = copied(&closing, |step, steps| {
            if let Action::Fold(_, operands) = &mut step.action {
                for (operand, &buffer) in operands.iter_mut().zip(states.next().expect("a fold has states")) {
                    let action = Action::Load(access(buffer, 0, vec![strides[0]]));
                    let dtype = self.buffers[buffer].dtype;
                    *operand = steps.push_and_get_key(Step { action, dtype, ..steps[*operand] });
                }
            }
            !step.per_item
        });
        closing
    }
}

pub(super) fn folds(nest: &Nest) -> impl Iterator<Item = (StepId, MonoidId)> {
    nest.steps.iter_enumerated().filter_map(|(id, step)| Some((id, step.action.monoid()?)))
}

/// The nest's steps, each as `edit` leaves it after any steps that it adds. It says which effects to keep.
fn copied(
    nest: &Nest,
    mut edit: impl FnMut(&mut Step, &mut TiVec<StepId, Step>) -> bool,
) -> TiVec<StepId, Step> {
    let (mut steps, mut numbers) = (TiVec::new(), TiVec::<StepId, StepId>::new());
    for mut step in nest.steps.iter().cloned() {
        step.action.for_each_operand(|operand| *operand = numbers[*operand]);
        let is_kept = edit(&mut step, &mut steps) || !step.action.is_effect();
        numbers.push(steps.next_key());
        steps.extend(is_kept.then_some(step));
    }
    steps
}
