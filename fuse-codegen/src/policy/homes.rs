//! Where a resident loop keeps each buffer: in its writers' registers, in shared memory, or in global memory.

use std::cmp::Reverse;

use gpu_fuse_core::plan::{Access, Action, BufferId, Role, Stage, Step};
use gpu_fuse_core::{ArraySpec, InputSpec, Plan, TiVec};
use num_integer::gcd;

use super::Policy;
use super::gpu::REGISTER_BYTES;
use crate::schedule::{Dimensions, Layout, Memory, Residence, Resident, SharedArray, Spread};

/// The most registers that a thread can have.
const MOST_REGISTERS: usize = 255;

/// The least and the greatest offset of each buffer.
pub(super) fn ends(plan: &Plan, inputs: &[InputSpec]) -> TiVec<BufferId, (i64, i64)> {
    let ends = plan.buffers.iter().map(|buffer| match buffer.role {
        Role::Input(position) if let InputSpec::Array(spec) = &inputs[position] => Dimensions(
            spec.shape.iter().copied().zip(spec.strides.iter().map(|&stride| stride as i64)).collect(),
        )
        .ends(0),
        _ => (0, buffer.len as i64 - 1),
    });
    ends.collect()
}

/// A load or a store in a loop.
#[derive(Clone, Copy)]
struct Use<'a> {
    stage: &'a Stage,
    step: &'a Step,
    access: &'a Access,
    /// The layout of its stage, and that of the points at which it is evaluated.
    layout: Layout,
    points: Layout,
}

impl<'a> Use<'a> {
    fn new(stage: &'a Stage, step: &'a Step, access: &'a Access, layout: Layout) -> Use<'a> {
        Use { stage, step, access, layout, points: if step.per_item { layout } else { layout.per_row() } }
    }

    /// Whether each thread has the same elements in both.
    fn is_alike(&self, other: &Use<'_>) -> bool {
        let key = |own: &Use<'_>| (own.access.buffer, own.points, own.shift());
        self.shift().is_some() && key(self) == key(other)
    }

    fn dimensions(&self) -> Dimensions {
        Dimensions::of(self.stage, &self.access.position)
    }

    /// Whether each of its points has the element of the same number, less this offset.
    fn shift(&self) -> Option<i64> {
        let (outer, inner) = self.dimensions().split(self.layout.len)?;
        let is_dense = outer.steps_by(self.points.len as i64) && inner.steps_by((self.points.len > 1).into());
        (is_dense && self.access.position.dynamic.is_none()).then_some(self.access.position.offset)
    }

    fn is_in_registers(&self, resident: &Resident<'_>) -> bool {
        let access = (self.access.buffer, &self.access.position);
        (0..self.points.items).all(|item| resident.register(self.stage, self.layout, access, item).is_some())
    }
}

impl Policy<'_> {
    /// Fills in the homes of `resident`, and the loads that it hoists.
    pub(super) fn find_homes(self, plan: &Plan, resident: &mut Resident<'_>) {
        let tuning = &self.tuning.loops;
        let registers = (self.gpu.registers_per_multiprocessor / resident.threads).min(MOST_REGISTERS);
        let mut spare = (registers - tuning.spare_registers).min(tuning.max_held_registers);
        let mut afford = |buffer: BufferId, items: usize| {
            let left = spare.checked_sub(items * plan.buffers[buffer].dtype.size().div_ceil(REGISTER_BYTES));
            left.inspect(|&left| spare = left).is_some()
        };
        let is_tiled = matches!(resident.spread, Spread::Tiles(_));
        let keeps_points = !is_tiled && resident.spread != Spread::GridInPieces;
        let (updated, mut shares_memory) = (resident.updated(plan), false);
        for group in groups(plan, resident) {
            let uses = uses(plan, resident, &group);
            let (stores, loads): (Vec<_>, Vec<_>) =
                uses.into_iter().partition(|own| own.step.action.is_effect());
            if group.iter().any(|buffer| updated.contains(buffer)) {
                resident.homes.extend(group.iter().map(|&buffer| (buffer, Residence::GLOBAL)));
                shares_memory |= !loads.is_empty();
                continue;
            }
            let owner_of = |store: &Use<'_>| match store.points {
                Layout::SCALAR => Some(Layout::SCALAR),
                _ if !keeps_points => None,
                Layout { rows: 1, len: 1, .. } => Some(Layout::SCALAR),
                points => (store.shift() == Some(0)).then_some(points),
            };
            let owner = owner_of(&stores[0])
                .filter(|&owner| stores.iter().all(|store| owner_of(store) == Some(owner)));
            let settle = |resident: &mut Resident<'_>, owner, memory| {
                resident.homes.extend(group.iter().map(|&buffer| (buffer, Residence { owner, memory })));
            };
            settle(resident, owner, Memory::None);
            let is_private = owner.is_some() && loads.iter().all(|load| load.is_in_registers(resident));
            let is_used = loads.iter().any(|load| {
                resident
                    .register(load.stage, load.layout, (load.access.buffer, &load.access.position), 0)
                    .is_some()
            });
            let owner = owner.filter(|&owner| {
                owner == Layout::SCALAR || (is_private || is_used) && afford(group[0], owner.items)
            });
            if !is_private || owner.is_none() {
                let array = self.shared_array(plan, resident, &group, owner, &[stores, loads].concat());
                settle(resident, owner, Memory::Global);
                shares_memory = true;
                for (&buffer, array) in group.iter().zip(array.into_iter().flatten()) {
                    resident.homes.insert(buffer, Residence { owner, memory: Memory::Shared(array) });
                }
            }
        }
        if let Spread::Blocks { by_threads, .. } = &mut resident.spread {
            *by_threads &= !shares_memory;
        }
        let mut invariant = Vec::new();
        for (&number, &layout) in resident.layouts.iter().filter(|_| keeps_points || is_tiled) {
            let stage = &plan.stages[number];
            for (id, step) in stage.steps.iter_enumerated() {
                if let Action::Load(access) = &step.action
                    && access.position.dynamic.is_none()
                    && !resident.homes.contains_key(&access.buffer)
                {
                    invariant.push(((number, id), Use::new(stage, step, access, layout)));
                }
            }
        }
        // The largest arrays gain most, since the cache cannot keep them. A tile's size leaves room for all.
        invariant.sort_by_key(|(_, load)| Reverse(plan.buffers[load.access.buffer].len));
        let repeats =
            |stage: usize| plan.loops.iter().any(|own| !own.is_frame && own.stages.contains(&stage));
        let (mut hoisted, once): (Vec<_>, Vec<_>) = invariant.into_iter().partition(|own| repeats(own.0.0));
        hoisted.retain(|(_, load)| is_tiled || afford(load.access.buffer, load.points.items));
        // A frame's own stages gain only by a load that the loop has too, since the compiler then makes it once.
        let shared = once.iter().filter(|(_, load)| hoisted.iter().any(|own| own.1.is_alike(load)));
        resident.hoisted = hoisted.iter().chain(shared).map(|own| own.0).collect();
        if let Spread::Tiles(blocking) = resident.spread {
            resident.shared_bytes = super::stencils::edge_bytes(plan, resident.own, &blocking);
        }
    }

    /// An array in shared memory for each buffer of `group`, if that serves all their `uses` and there is room.
    fn shared_array(
        self,
        plan: &Plan,
        resident: &mut Resident<'_>,
        group: &[BufferId],
        owner: Option<Layout>,
        uses: &[Use<'_>],
    ) -> Option<Vec<SharedArray>> {
        let buffer = &plan.buffers[group[0]];
        let (span, reach) = match (resident.spread, owner) {
            (Spread::Blocks { entries, .. }, _) => {
                let ends = uses
                    .iter()
                    .filter(|own| own.access.position.dynamic.is_none())
                    .map(|own| own.dimensions().ends(own.access.position.offset));
                let reaches = ends.map(|(low, high)| (-low).max(high + 1 - buffer.len as i64).max(0));
                let reach = reaches.filter(|&reach| reach <= self.tuning.loops.max_margin as i64).max()?;
                (buffer.len / resident.own.entries * entries, reach)
            }
            // A block needs only the edges of its neighbours' shares of a variable.
            (Spread::Grid, Some(owner))
                if resident.own.variables.iter().any(|own| own.current == group[0])
                    && (owner.rows == 1 || owner.len == owner.team * owner.items)
                    && !owner.is_ragged() =>
            {
                let shifts = uses.iter().map(|own| {
                    own.shift()
                        .filter(|&shift| own.points == owner && (shift == 0 || own.access.buffer == group[0]))
                        .map(i64::abs)
                });
                (resident.threads * owner.items, shifts.collect::<Option<Vec<_>>>()?.into_iter().max()?)
            }
            _ => return None,
        };
        let items = uses.iter().map(|own| gcd(span, own.points.items)).max().unwrap_or(1);
        let (margin, is_mirrored) =
            ((reach as usize).next_multiple_of(items), resident.spread == Spread::Grid);
        let bytes = ((span + 2 * margin) * buffer.dtype.size()).next_multiple_of(ArraySpec::ALIGNMENT);
        let (start, end) = (resident.shared_bytes, resident.shared_bytes + group.len() * bytes);
        (end <= self.gpu.dynamic_shared_bytes && !(is_mirrored && margin > span)).then(|| {
            resident.shared_bytes = end;
            (start..end)
                .step_by(bytes)
                .map(|start| SharedArray { start, span, margin, group: items, is_mirrored })
                .collect()
        })
    }
}

/// The buffers that must have one kind of home: the two of each variable, and then each other that is written.
fn groups(plan: &Plan, resident: &Resident<'_>) -> Vec<Vec<BufferId>> {
    let loops = plan.loops.iter().filter(|inner| resident.own.holds(inner));
    let mut groups: Vec<_> =
        loops.flat_map(|own| &own.variables).map(|own| vec![own.current, own.next]).collect();
    let paired = groups.concat();
    groups.extend(
        resident
            .written(plan)
            .into_iter()
            .filter(|buffer| !paired.contains(buffer))
            .map(|buffer| vec![buffer]),
    );
    groups
}

fn uses<'a>(plan: &'a Plan, resident: &Resident<'_>, buffers: &[BufferId]) -> Vec<Use<'a>> {
    let mut uses = Vec::new();
    for (&number, &layout) in &resident.layouts {
        let stage = &plan.stages[number];
        for step in &stage.steps {
            let access = step.action.access().filter(|access| buffers.contains(&access.buffer));
            uses.extend(access.map(|access| Use::new(stage, step, access, layout)));
        }
    }
    uses
}
