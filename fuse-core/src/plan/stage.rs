//! Turns a draft into a stage: numbers its steps, arranges and merges its dimensions, and finds its sweeps.

use std::cmp::Reverse;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::draft::{Definition, Draft, Slot};
use super::space::Level;
use super::{Access, Action, Buffer, Monoid, Position, Role, Stage, Step, StepId};

/// A dimension shorter than this is not worth tiling for.
const SHORTEST_TILED: usize = 8;
/// Nor is a plane with fewer points than this.
const SMALLEST_PLANE: usize = 4096;

pub(super) fn finish(
    draft: &Draft,
    slots: &[Slot],
    monoids: &mut IndexSet<Monoid>,
    buffers: &[Buffer],
) -> Stage {
    let mut steps = number(draft, slots);
    let folds = |action: &Action| action.monoid().is_some();
    let has_folds = steps.iter().any(|step| folds(&step.action));
    let space = &draft.space;
    let has = |level| draft.effects.iter().any(|effect| effect.1 == level);
    let free = !(has_folds || has(Level::Row) && has(Level::Item));
    let (mut rows, mut axis) = match (free, has(Level::Item)) {
        (true, true) => (Vec::new(), (0..space.extents.len()).collect()),
        (true, false) => (Vec::new(), space.dimensions(false)),
        (false, _) => (space.dimensions(false), space.dimensions(true)),
    };
    let fixed_order = has_folds && axis.len() == 1 && space.runs_along_last_axis();

    if draft.group.is_none() {
        sort_by_stride(&mut rows, &steps, has_folds);
        let commutes = |step: &Step| {
            if let Action::Fold(monoid, _) = step.action {
                monoids[monoid].commutes
            } else {
                !folds(&step.action)
            }
        };
        if steps.iter().all(commutes) {
            sort_by_stride(&mut axis, &steps, has_folds);
        }
    }
    // Out of their logical order, items that come first in the stage need not come first in the array.
    for step in steps.iter_mut().filter(|_| !axis.is_sorted()) {
        if let Action::Fold(monoid, _) = &mut step.action {
            let any_order = Monoid {
                in_order: monoids[*monoid].combined.clone(),
                ranking: None,
                ..monoids[*monoid].clone()
            };
            *monoid = monoids.insert_full(any_order).0;
        }
    }
    let [mut rows, mut axis] = [rows, axis].map(|dimensions| merge(&dimensions, &space.extents, &steps));
    if free && let Some(fastest) = rival_dimension(&axis, &steps) {
        let along = axis.split_off(axis.len() - 1);
        rows = std::mem::replace(&mut axis, along);
        rows[fastest..].rotate_left(1);
    } else if free && reads_neighbouring_planes(&axis, &steps) {
        let plane = axis.split_off(axis.len() - 2);
        rows = std::mem::replace(&mut axis, plane);
    }
    for position in steps.iter_mut().filter_map(|step| step.action.position_mut()) {
        position.strides = rows.iter().chain(&axis).map(|run| position.strides[run.fastest]).collect();
    }
    let extents = |runs: &[Run]| runs.iter().map(|run| run.extent).collect();
    let steps = order_by_sweep(steps, rows.len(), buffers);
    Stage {
        rows: extents(&rows),
        axis: extents(&axis),
        steps,
        group: draft.group.unwrap_or(1),
        fixed_order,
        pairwise: draft.pairwise,
        one_tree: draft.one_tree && fixed_order,
        needs: Vec::new(),
    }
}

/// The steps that the draft's effects need, operands first and with equal ones shared.
/// For now, `per_item` marks only the effects that were asked for at each item.
fn number(draft: &Draft, slots: &[Slot]) -> Vec<Step> {
    let definition =
        |slot: StepId| slots[slot].definition.as_ref().expect("every step that was asked for is defined");
    let mut steps = IndexMap::with_hasher(FxBuildHasher);
    let mut numbers: FxHashMap<StepId, StepId> = FxHashMap::default();
    for &(effect, level) in draft.effects.iter().rev() {
        let mut pending = vec![effect];
        while let Some(&slot) = pending.last() {
            let (operands, action) = match definition(slot) {
                Definition::Step(Action::Part(fold, part))
                    if let Definition::Tuple(parts) = definition(*fold) =>
                {
                    (vec![parts[*part]], None)
                }
                Definition::Step(action) => (action.operands(), Some(action)),
                Definition::Same(other) => (vec![*other], None),
                Definition::Tuple(_) => unreachable!("only parts refer to a tuple"),
            };
            if let Some(&missing) = operands.iter().find(|operand| !numbers.contains_key(operand)) {
                pending.push(missing);
                continue;
            }
            let number = action.cloned().map_or_else(
                || numbers[&operands[0]],
                |mut action| {
                    action.for_each_operand(|operand| *operand = numbers[operand]);
                    // Two equal additions both count.
                    let unique = matches!(action, Action::Add { .. }).then_some(slot);
                    let entry = steps.entry((action, slots[slot].dtype, unique));
                    let number = entry.index();
                    entry.or_insert((slots[slot].origin, slot == effect && level == Level::Item));
                    number
                },
            );
            numbers.insert(slot, number);
            pending.pop();
        }
    }
    steps
        .into_iter()
        .map(|((action, dtype, _), (origin, per_item))| Step { action, dtype, per_item, sweep: 0, origin })
        .collect()
}

/// Puts the dimensions in the memory order of the access that matters most: a load under a fold, else a store.
fn sort_by_stride(dimensions: &mut [usize], steps: &[Step], loads_first: bool) {
    let spanning = steps.iter().filter_map(|step| Some((&step.action, &step.action.access()?.position)));
    let spanning =
        spanning.filter(|(_, position)| dimensions.iter().all(|&dimension| position.strides[dimension] != 0));
    if let Some((_, leader)) =
        spanning.min_by_key(|(action, _)| matches!(action, Action::Load(_)) != loads_first)
    {
        dimensions.sort_by_key(|&dimension| Reverse(leader.strides[dimension].abs()));
    }
}

/// Neighbouring dimensions that every position steps through evenly.
struct Run {
    extent: usize,
    fastest: usize,
}

fn merge(dimensions: &[usize], extents: &[usize], steps: &[Step]) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for &next in dimensions {
        let continues = |run: &Run, position: &Position| {
            position.strides[next].checked_mul(extents[next] as i64) == Some(position.strides[run.fastest])
        };
        match runs.last_mut() {
            Some(run)
                if steps
                    .iter()
                    .filter_map(|step| step.action.position())
                    .all(|position| continues(run, position)) =>
            {
                *run = Run { extent: run.extent * extents[next], fastest: next };
            }
            _ => runs.push(Run { extent: extents[next], fastest: next }),
        }
    }
    runs
}

/// The run along which some load is dense although it strides along the last. Making it the
/// fastest row dimension lets a back end work in tiles that suit both layouts.
fn rival_dimension(runs: &[Run], steps: &[Step]) -> Option<usize> {
    let (last, others) = runs.split_last().filter(|(last, _)| last.extent >= SHORTEST_TILED)?;
    let strided = steps
        .iter()
        .filter_map(|step| step.action.access())
        .filter(|access| access.position.strides[last.fastest].abs() >= SHORTEST_TILED as i64);
    strided.into_iter().find_map(|access| {
        others
            .iter()
            .position(|run| run.extent >= SHORTEST_TILED && access.position.strides[run.fastest].abs() == 1)
    })
}

/// Whether some array is read both in one plane of the last two runs and in the next. Making the
/// planes rows lets a back end take several at once.
fn reads_neighbouring_planes(runs: &[Run], steps: &[Step]) -> bool {
    let [.., planes, lines, last] = runs else { return false };
    let loads: Vec<_> = steps.iter().filter_map(|step| step.action.access()).collect();
    [planes, lines, last].iter().all(|run| run.extent >= SHORTEST_TILED)
        && lines.extent * last.extent >= SMALLEST_PLANE
        && Access::any_neighbours(&loads, planes.fastest)
}

fn order_by_sweep(mut steps: Vec<Step>, row_dimensions: usize, buffers: &[Buffer]) -> Vec<Step> {
    for id in 0..steps.len() {
        let action = &steps[id].action;
        let operands = action.operands();
        let sweep = operands.iter().map(|&operand| steps[operand].sweep).max().unwrap_or(0);
        let varies = action
            .position()
            .is_some_and(|position| position.strides[row_dimensions..].iter().any(|&stride| stride != 0));
        (steps[id].per_item, steps[id].sweep) = match action {
            Action::Part(whole, _) if matches!(steps[*whole].action, Action::Fold(..)) => (false, sweep + 1),
            Action::Fold(..) | Action::Scan { .. } | Action::Counter { .. } | Action::Loop { .. } => {
                (true, sweep)
            }
            _ => (
                steps[id].per_item || varies || operands.iter().any(|&operand| steps[operand].per_item),
                sweep,
            ),
        };
    }
    // An input is overwritten only when no sweep can want it again.
    let last_sweep = |per_item: bool| {
        steps.iter().filter(|step| step.per_item || !per_item).map(|step| step.sweep).max().unwrap_or(0)
    };
    let last_sweeps = [last_sweep(false), last_sweep(true)];
    for step in &mut steps {
        if matches!(&step.action, Action::Store { access, .. } if matches!(buffers[access.buffer].role, Role::Input(_)))
        {
            step.sweep = last_sweeps[usize::from(step.per_item)];
        }
    }
    let mut order: Vec<StepId> = (0..steps.len()).collect();
    order.sort_by_key(|&id| (steps[id].sweep, steps[id].per_item, steps[id].action.is_effect()));
    let mut numbers = vec![0; steps.len()];
    order.iter().enumerate().for_each(|(number, &id)| numbers[id] = number);
    let renumbered = order.iter().map(|&id| {
        let mut step = steps[id].clone();
        step.action.for_each_operand(|operand| *operand = numbers[*operand]);
        step
    });
    renumbered.collect()
}
