//! Turns a nest into a stage: orders and merges its dimensions, and finds its sweeps.

use std::cmp::Reverse;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use typed_index_collections::{TiSlice, TiVec};

use super::nest::Nest;
use super::{Access, Action, Buffer, BufferId, Monoid, Position, Role, Stage, Step, StepId};

/// A dimension shorter than this is not worth tiling for.
const SHORTEST_TILED: usize = 8;
/// Nor is a plane with fewer points than this.
const SMALLEST_PLANE: usize = 4096;
/// An array of up to this many bytes stays in the last-level cache between two sweeps of it.
const CACHED_BYTES: usize = 16 << 20;

pub(super) fn finish(
    mut nest: Nest,
    monoids: &mut IndexSet<Monoid, FxBuildHasher>,
    buffers: &TiSlice<BufferId, Buffer>,
) -> Stage {
    nest.drop_idle_inner();
    if !nest.inner.is_empty() {
        return super::inner::finish(nest, buffers);
    }
    let [rows, axis] = memory_order(&nest, monoids, buffers);
    let free = nest.is_free && !nest.keeps_order;
    let Nest { mut steps, extents, .. } = nest;
    // Out of their logical order, items that come first in the stage need not come first in the array.
    for step in steps.iter_mut().filter(|_| !axis.is_sorted()) {
        if let Action::Fold(monoid, _) = &mut step.action {
            let any_order = Monoid {
                in_order: monoids[monoid.index()].combined.clone(),
                ranking: None,
                ..monoids[monoid.index()].clone()
            };
            *monoid = monoids.insert_full(any_order).0.into();
        }
    }
    let [mut rows, mut axis] = [rows, axis].map(|dimensions| merge(&dimensions, &extents, &steps));
    if free && let Some(fastest) = rival_dimension(&axis, &steps) {
        let along = axis.split_off(axis.len() - 1);
        rows = std::mem::replace(&mut axis, along);
        rows[fastest..].rotate_left(1);
    } else if free && reads_neighbouring_planes(&axis, &steps) {
        let plane = axis.split_off(axis.len() - 2);
        rows = std::mem::replace(&mut axis, plane);
    } else if free && adds_by_rows(&axis, &steps) {
        let along = axis.split_off(1);
        rows = std::mem::replace(&mut axis, along);
    }
    for position in steps.iter_mut().filter_map(|step| step.action.position_mut()) {
        position.strides = rows.iter().chain(&axis).map(|run| position.strides[run.fastest]).collect();
    }
    let extents = |runs: &[Run]| runs.iter().map(|run| run.extent).collect();
    let steps = order_by_sweep(steps, rows.len(), buffers);
    Stage {
        rows: extents(&rows),
        axis: extents(&axis),
        products: None,
        steps,
        group: nest.group.unwrap_or(1),
        fixed_order: nest.fixed_order,
        pairwise: nest.pairwise,
        one_tree: nest.one_tree,
        serial: nest.serial,
        needs: Vec::new(),
    }
}

/// The dimensions of the rows and of the axis, each slowest first, in the order that suits memory where any is allowed.
fn memory_order(
    nest: &Nest,
    monoids: &IndexSet<Monoid, FxBuildHasher>,
    buffers: &TiSlice<BufferId, Buffer>,
) -> [Vec<usize>; 2] {
    let [mut rows, mut axis]: [Vec<_>; 2] =
        [(0..nest.rows).collect(), (nest.rows..nest.extents.len()).collect()];
    let has_folds = nest.actions().any(Action::joins_points);
    let commutes = |action: &Action| match action {
        Action::Fold(monoid, _) => monoids[monoid.index()].commutes,
        _ => !action.joins_points(),
    };
    if nest.group.is_none() && !nest.keeps_order {
        sort_by_stride(&mut rows, &nest.steps, has_folds);
        if has_folds {
            keep_sharers_together(&mut rows, nest, buffers);
        }
        if nest.pairwise
            && nest.actions().filter_map(Action::monoid).all(|monoid| monoids[monoid.index()].exact)
        {
            put_sharers_last(&mut rows, nest);
        }
        if !nest.fixed_order && nest.actions().all(commutes) {
            sort_by_stride(&mut axis, &nest.steps, has_folds);
        }
    }
    [rows, axis]
}

/// The fastest dimension of a free nest, if it will be no part of a longer run.
pub(super) fn lone_last_dimension(nest: &Nest) -> Option<usize> {
    let mut dimensions: Vec<_> = (nest.rows..nest.extents.len()).collect();
    sort_by_stride(&mut dimensions, &nest.steps, !nest.is_free);
    let runs = merge(&dimensions, &nest.extents, &nest.steps);
    let last = runs.last().filter(|last| runs.len() > 1 && last.extent == nest.extents[last.fastest])?;
    Some(last.fastest)
}

/// Puts the dimensions in the memory order of the access that matters most: a load under a fold, else a store.
fn sort_by_stride(dimensions: &mut [usize], steps: &TiSlice<StepId, Step>, loads_first: bool) {
    let spanning = steps.iter().filter_map(|step| Some((&step.action, &step.action.access()?.position)));
    let spanning =
        spanning.filter(|(_, position)| dimensions.iter().all(|&dimension| position.strides[dimension] != 0));
    if let Some((_, leader)) =
        spanning.min_by_key(|(action, _)| matches!(action, Action::Load(_)) != loads_first)
    {
        dimensions.sort_by_key(|&dimension| Reverse(leader.strides[dimension].abs()));
    }
}

/// Where several rows read each row of an array that is too large for the cache, makes those rows neighbours.
/// They then run together, so the array comes from memory once.
fn keep_sharers_together(rows: &mut [usize], nest: &Nest, buffers: &TiSlice<BufferId, Buffer>) {
    let loads = nest
        .actions()
        .filter_map(|action| if let Action::Load(access) = action { Some(access) } else { None });
    let bytes = |access: &&Access| buffers[access.buffer].len * buffers[access.buffer].dtype.size();
    let Some(Access { position, .. }) = loads.max_by_key(bytes).filter(|load| bytes(load) > CACHED_BYTES)
    else {
        return;
    };
    let (across, along) = position.strides.split_at(nest.rows);
    // A row that is read down the columns gets its wide loads from neighbouring rows.
    if position.dynamic.is_none() && along.last().is_some_and(|stride| stride.abs() == 1) {
        rows.sort_by_key(|&dimension| across[dimension] == 0);
    }
}

/// Makes rows that have the same items neighbours, so that one load can serve several.
fn put_sharers_last(rows: &mut [usize], nest: &Nest) {
    let positions = || nest.actions().filter_map(Action::access).map(|access| &access.position.strides);
    let of_items = || positions().filter(|strides| strides[nest.rows..].iter().any(|&stride| stride != 0));
    rows.sort_by_key(|&dimension| of_items().all(|strides| strides[dimension] == 0));
}

/// Neighbouring dimensions that every position steps through evenly.
pub(super) struct Run {
    pub extent: usize,
    pub fastest: usize,
}

pub(super) fn merge(dimensions: &[usize], extents: &[usize], steps: &TiSlice<StepId, Step>) -> Vec<Run> {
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
fn rival_dimension(runs: &[Run], steps: &TiSlice<StepId, Step>) -> Option<usize> {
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
fn reads_neighbouring_planes(runs: &[Run], steps: &TiSlice<StepId, Step>) -> bool {
    let [.., planes, lines, last] = runs else { return false };
    let loads: Vec<_> = steps.iter().filter_map(|step| step.action.access()).collect();
    [planes, lines, last].iter().all(|run| run.extent >= SHORTEST_TILED)
        && lines.extent * last.extent >= SMALLEST_PLANE
        && Access::any_neighbours(&loads, planes.fastest)
}

/// Whether each stretch of the last of two runs adds to elements of its own. As rows, they need smaller histograms.
fn adds_by_rows(runs: &[Run], steps: &TiSlice<StepId, Step>) -> bool {
    let [rows, items] = runs else { return false };
    steps.iter().any(|step| match &step.action {
        Action::Add { access: Access { position, .. }, .. } => {
            position.strides[rows.fastest] > 1 && position.strides[items.fastest] == 0
        }
        _ => false,
    })
}

pub(super) fn order_by_sweep(
    mut steps: TiVec<StepId, Step>,
    row_dimensions: usize,
    buffers: &TiSlice<BufferId, Buffer>,
) -> TiVec<StepId, Step> {
    for id in steps.keys() {
        let action = &steps[id].action;
        let operands = action.operands();
        let sweep = operands.iter().map(|&operand| steps[operand].sweep).max().unwrap_or(0);
        let varies = action
            .position()
            .is_some_and(|position| position.strides[row_dimensions..].iter().any(|&stride| stride != 0));
        (steps[id].per_item, steps[id].sweep) = match action {
            Action::Part(whole, _) if steps[*whole].action.reduces() => (false, sweep + 1),
            Action::Sorting(..) => (true, sweep),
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
    let overwrites = |step: &Step| matches!(&step.action, Action::Store { access, .. } if matches!(buffers[access.buffer].role, Role::Input(_)));
    // The faults of its indices wait too, since the compiler merges no loads across their report.
    let has_indices = steps
        .iter()
        .any(|step| overwrites(step) && step.action.position().is_some_and(|at| at.dynamic.is_some()));
    for step in &mut steps {
        if overwrites(step) || has_indices && matches!(step.action, Action::Raise(_)) {
            step.sweep = last_sweeps[usize::from(step.per_item)];
        }
    }
    let mut order: TiVec<StepId, StepId> = steps.keys().collect();
    order.sort_by_key(|&id| (steps[id].sweep, steps[id].per_item, steps[id].action.is_effect()));
    let mut numbers = order.clone();
    order.iter_enumerated().for_each(|(number, &id)| numbers[id] = number);
    let renumbered = order.iter().map(|&id| {
        let mut step = steps[id].clone();
        step.action.for_each_operand(|operand| *operand = numbers[*operand]);
        step
    });
    renumbered.collect()
}
