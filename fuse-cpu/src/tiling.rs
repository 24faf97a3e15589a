//! Chooses how a stage is cut into tiles, and the tiles into tasks for threads.
//!
//! The choice follows from the stage alone, never from the number of threads. Where a stage folds
//! or scans, a tile holds whole rows or a power of two of items, and so does a task. That makes
//! each a subtree of the one tree in which states are combined.

use gpu_fuse_core::TiVec;
use gpu_fuse_core::plan::{Action, LONGEST_HELD_ROW, Position, Stage, StepId};

use crate::walk::Layout;

/// The size of a tile's widest value. A handful of these fit the first-level cache.
const VALUE_BYTES: usize = 8 << 10;
/// The size of all of a tile's per-row values, of which a long unrolled fold has many. They fit the second-level cache.
const ROW_VALUES_BYTES: usize = 512 << 10;
/// The side of a square tile, for operands whose layouts disagree.
const SQUARE: usize = 64;
/// With this many rows, one item of each makes a tile.
const WIDE: usize = 256;
/// How many tasks a stage is cut into, where that leaves each a fair size.
const TASKS: usize = 64;

/// The shape of a stage's tiles and tasks. Those at the edges are smaller.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub layout: Layout,
    /// The rows of a tile.
    pub rows: usize,
    /// The items of a tile.
    pub items: usize,
    /// The rows of a task.
    pub band: usize,
    /// The items of a task.
    pub chunk: usize,
}

pub fn has(stage: &Stage, test: impl Fn(&Action) -> bool) -> bool {
    stage.steps.iter().any(|step| test(&step.action))
}

fn is_scan(action: &Action) -> bool {
    matches!(action, Action::Scan { .. })
}

fn follows_rows(action: &Action) -> bool {
    matches!(action, Action::Fold(..) | Action::Scan { .. })
}

fn is_across(action: &Action) -> bool {
    matches!(action, Action::Across { .. })
}

/// How many items of memory each point is expected to fold.
fn span_items(stage: &Stage) -> usize {
    let items = |action: &Action| if let Action::Span { span, .. } = action { span.usual } else { 0 };
    stage.steps.iter().map(|step| items(&step.action)).sum()
}

fn accesses(stage: &Stage) -> impl Iterator<Item = &Position> {
    stage.steps.iter().filter_map(|step| step.action.access()).map(|access| &access.position)
}

/// `stage`, with its dimensions dealt out afresh if its points are independent: the last is the
/// axis, and the one along which transposed operands lie is the innermost of the rows.
pub fn arrange(stage: &Stage) -> Stage {
    let mut stage = stage.clone();
    let per_row_effect = stage.steps.iter().any(|step| step.action.is_effect() && !step.per_item);
    if has(&stage, |action| follows_rows(action) || is_across(action))
        || stage.serial
        || per_row_effect && !stage.axis.is_empty()
    {
        return stage;
    }
    stage.rows.append(&mut stage.axis);
    stage.axis.extend(stage.rows.pop());
    let last = stage.rows.len();
    let votes = |dimension: &usize| {
        let nearer =
            |strides: &[i64]| (1..strides[last].unsigned_abs()).contains(&strides[*dimension].unsigned_abs());
        accesses(&stage).filter(|position| nearer(&position.strides)).count()
    };
    let inner = (0..last).max_by_key(votes).unwrap_or(0);
    let turn = usize::from(last > 0);
    stage.rows[inner..].rotate_left(turn);
    for step in &mut stage.steps {
        (step.per_item, step.sweep) = (true, 0);
        if let Some(position) = step.action.position_mut() {
            position.strides[inner..last].rotate_left(turn);
        }
    }
    stage
}

/// How many accesses lie closer together along the rows, and how many across them.
fn votes(stage: &Stage) -> (usize, usize) {
    let (mut along, mut across) = (0, 0);
    for position in accesses(stage) {
        let (rows, items) = position.strides.split_at(stage.rows.len());
        let innermost =
            |strides: &[i64]| strides.iter().rev().map(|stride| stride.unsigned_abs()).find(|&s| s > 0);
        match (innermost(rows), innermost(items)) {
            (Some(row), Some(item)) if row < item => across += 1,
            (Some(_), Some(_)) => along += 1,
            _ => {}
        }
    }
    (along, across)
}

/// Whether, wherever an access varies by row and by item, each row starts where the last one ended.
fn is_dense(stage: &Stage) -> bool {
    accesses(stage).all(|position| match position.strides.split_at(stage.rows.len()) {
        ([.., row], [item]) if *row != 0 && *item != 0 => *row == stage.row_len() as i64,
        _ => true,
    })
}

fn power_of_two_within(limit: usize) -> usize {
    1 << limit.max(1).ilog2()
}

impl Tiling {
    pub fn new(stage: &Stage) -> Tiling {
        let (layout, rows, items) = Tiling::tile(stage);
        let (row_count, row_len) = (stage.row_count(), stage.row_len());
        // A task of a scan reads its items twice, so it should fit the second-level cache.
        let largest = if stage.scans() { 1 << 16 } else { 1 << 20 };
        let smallest = (1 << 14) / span_items(stage).max(1);
        let points = (row_count.saturating_mul(row_len) / TASKS).clamp(smallest.max(1), largest);
        let least_rows = if has(stage, is_across) { stage.group.min(row_count) } else { rows };
        let band = least_rows * (points / least_rows / row_len).max(1);
        let shares_rows = stage.sweeps() == 1
            && row_count.div_ceil(band) < TASKS
            && (band == rows || !has(stage, follows_rows))
            && !scans_a_scan(stage);
        let chunk = (points / band).max(items).max(WIDE).next_power_of_two();
        let chunk = if shares_rows && items < row_len { chunk.min(row_len) } else { row_len };
        Tiling { layout, rows: rows.min(least_rows), items, band, chunk }
    }

    /// A tile's layout, rows and items.
    fn tile(stage: &Stage) -> (Layout, usize, usize) {
        let (row_count, row_len) = (stage.row_count(), stage.row_len());
        let widest = stage.steps.iter().filter(|step| step.per_item).map(|step| step.dtype.size()).max();
        let per_row = stage.steps.iter().filter(|step| !step.per_item).count();
        let bytes =
            power_of_two_within(ROW_VALUES_BYTES / per_row.max(1)).clamp(VALUE_BYTES / 4, VALUE_BYTES);
        let lanes = bytes / widest.unwrap_or(0).max(4);
        let items_within = |limit: usize| if row_len <= limit { row_len } else { power_of_two_within(limit) };
        // Tiles along the rows take the points in their order.
        let (along, across) = if stage.serial { (1, 0) } else { votes(stage) };
        if along > 0 && across > 0 && row_len > SQUARE && row_count >= 8 {
            let layout =
                if has(stage, follows_rows) || across > along { Layout::Across } else { Layout::Along };
            return (layout, row_count.min(SQUARE), SQUARE);
        }
        if along > 0 && along >= across || across == 0 && (row_count < WIDE || has(stage, is_across)) {
            let items = if row_len < 2 * lanes { row_len } else { lanes };
            let rows = if items >= WIDE && !is_dense(stage) && !has(stage, follows_rows) {
                // One row at a time can be read where it lies.
                1
            } else if has(stage, follows_rows) && items == row_len {
                // The top of each row's tree is narrow, so more rows share its cost.
                2 * lanes / items
            } else {
                lanes / items
            };
            return (Layout::Along, rows.clamp(1, row_count), items);
        }
        let run = if across > 0 { stage.rows[stage.rows.len() - 1] } else { row_count };
        if run >= WIDE {
            // Rows that are swept again should still be in cache.
            let lanes =
                if stage.sweeps() > 1 { (LONGEST_HELD_ROW / row_len).clamp(WIDE, lanes) } else { lanes };
            return (Layout::Across, if run < 2 * lanes { run } else { lanes }, 1);
        }
        let items = items_within(lanes / run);
        // A tile of one run can be read where it lies.
        let runs = if run * items >= 2 * WIDE { 1 } else { lanes / run / items };
        (Layout::Across, row_count.min(run * runs), items)
    }
}

/// Whether a scan needs the results of another, so that a chunk's totals cannot be found on their own.
fn scans_a_scan(stage: &Stage) -> bool {
    let mut depth: TiVec<StepId, usize> = TiVec::new();
    for step in &stage.steps {
        let before = step.action.operands().into_iter().map(|operand| depth[operand]).max();
        depth.push(before.unwrap_or(0) + usize::from(is_scan(&step.action)));
    }
    depth.into_iter().any(|depth| depth > 1)
}
