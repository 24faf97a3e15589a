//! A stage as a plain nest of loops: its steps are final, but its dimensions are not yet ordered or merged.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use typed_index_collections::{TiSlice, TiVec};

use super::draft::{Definition, Draft, Slot};
use super::space::Level;
use super::{Action, Inner, Position, Step, StepId};

#[derive(Clone)]
pub(super) struct Nest {
    /// The extents of the row dimensions, and then of those along a row.
    pub extents: Vec<usize>,
    /// How many of them are row dimensions.
    pub rows: usize,
    /// The axes of its products, whose dimensions are the last.
    pub inner: Vec<Inner>,
    /// Operands first. For now `per_item` marks only the effects that were asked for at each item, and no step has a sweep.
    pub steps: TiVec<StepId, Step>,
    /// Whether its points are independent. It then has no row dimensions.
    pub is_free: bool,
    /// The draft's own marks: see the fields of [`Stage`](super::Stage) and [`Draft`].
    pub fixed_order: bool,
    pub group: Option<usize>,
    pub pairwise: bool,
    pub one_tree: bool,
    pub windowed: bool,
    pub serial: bool,
    /// Whether its dimensions must stay in their order.
    pub keeps_order: bool,
}

impl Nest {
    pub fn of(draft: &Draft, slots: &TiSlice<StepId, Slot>) -> Nest {
        let (mut steps, space) = (number(draft, slots), &draft.space);
        let has_folds = steps.iter().any(|step| step.action.joins_points());
        let has = |level| draft.effects.iter().any(|effect| effect.1 == level);
        let is_free = !(has_folds || has(Level::Row) && has(Level::Item));
        let (rows, axis) = match (is_free, has(Level::Item)) {
            (true, true) => (Vec::new(), (0..space.extents.len()).collect()),
            (true, false) => (Vec::new(), space.dimensions(false)),
            (false, _) => (space.dimensions(false), space.dimensions(true)),
        };
        let dimensions = || rows.iter().chain(&axis);
        for position in steps.iter_mut().filter_map(|step| step.action.position_mut()) {
            // A position that is older than a product has no stride along its axis.
            position.strides.resize(space.extents.len(), 0);
            position.strides = dimensions().map(|&dimension| position.strides[dimension]).collect();
        }
        let fixed_order = has_folds && axis.len() == 1 && space.runs_along_last_axis();
        Nest {
            extents: dimensions().map(|&dimension| space.extents[dimension]).collect(),
            rows: rows.len(),
            inner: draft.contractions.iter().map(|own| own.inner.clone()).collect(),
            steps,
            is_free,
            fixed_order,
            group: draft.group,
            pairwise: draft.pairwise,
            one_tree: draft.one_tree && fixed_order,
            windowed: draft.windowed,
            serial: draft.serial,
            keeps_order: draft.serial,
        }
    }

    pub fn points(&self) -> usize {
        self.extents.iter().product()
    }

    pub fn row_len(&self) -> usize {
        self.extents[self.rows..].iter().product()
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> + Clone {
        self.steps.iter().map(|step| &step.action)
    }

    /// The same points, with `dimension` replaced by dimensions of these `(extent, step)`, from its position `start`.
    pub fn reindexed(&self, dimension: usize, start: usize, parts: &[(usize, usize)]) -> Nest {
        let (mut nest, parts) = (self.clone(), parts.iter().filter(|part| part.0 > 1));
        for Position { offset, strides, .. } in
            nest.steps.iter_mut().filter_map(|step| step.action.position_mut())
        {
            let stride = strides[dimension];
            *offset += stride * start as i64;
            strides.splice(dimension..=dimension, parts.clone().map(|&(_, step)| stride * step as i64));
        }
        nest.split_inner(dimension, parts.clone().map(|part| part.0));
        nest.extents.splice(dimension..=dimension, parts.clone().map(|part| part.0));
        if dimension < nest.rows {
            nest.rows = nest.rows + parts.count() - 1;
        }
        nest
    }
}

/// The steps that the draft's effects need, operands first and with equal ones shared.
fn number(draft: &Draft, slots: &TiSlice<StepId, Slot>) -> TiVec<StepId, Step> {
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
                Definition::Step(action) => (action.operands().into_vec(), Some(action)),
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
                    let number = StepId::from(entry.index());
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
