//! Temporal blocking of a loop that is a stencil, by overlapped tiles.
//!
//! A block loads a tile with a halo, takes it through as many passes as leave its interior right, and stores that. The
//! halo is computed twice, but there is one trip through memory and one barrier for all those passes.

use gpu_fuse_core::plan::{Action, Form, Loop, Plane, Stage};
use gpu_fuse_core::{ArraySpec, Plan};

use super::gpu::{REGISTER_BYTES, WARP};
use super::loops::{Chooser, points};
use crate::schedule::{Blocking, Dimensions, Resident, shift_of};

/// The lines and the columns that a thread's patch may have, and the passes of a trip.
const LINES: [usize; 4] = [2, 4, 8, 16];
const COLUMNS: [usize; 2] = [2, 4];
const PASSES: [usize; 7] = [1, 2, 4, 8, 16, 24, 32];
/// The columns that it may have where the array is a single line.
const RUNS: [usize; 4] = [4, 8, 16, 32];

fn main_stage<'a>(plan: &'a Plan, own: &Loop) -> Option<&'a Stage> {
    let mut large = plan.stages[own.stages.clone()].iter().filter(|stage| points(stage) > 1);
    large.next().filter(|stage| large.next().is_none() && stage.rows.is_empty())
}

/// How many planes a tiled loop has, each with tiles of its own.
pub(super) fn planes(plan: &Plan, resident: &Resident<'_>) -> usize {
    main_stage(plan, resident.own).map_or(1, |stage| Plane::split(&stage.axis).0.iter().product())
}

/// The shared memory through which warps pass the top and bottom lines of their patches, in two halves.
pub(super) fn edge_bytes(plan: &Plan, own: &Loop, blocking: &Blocking) -> usize {
    let arrays = own.variables.iter().map(|own| &plan.buffers[own.current]).filter(|buffer| buffer.len > 1);
    arrays
        .map(|buffer| (2 * blocking.edge_len() * buffer.dtype.size()).next_multiple_of(ArraySpec::ALIGNMENT))
        .sum()
}

/// Whether `action` is an index, or has one within so many `steps`, as a comparison with it and a choice by that do.
fn is_test(stage: &Stage, action: &Action, steps: usize) -> bool {
    let first = action.operands().first().map(|&id| &stage.steps[id].action);
    matches!(action, Action::Index(_))
        || steps > 0 && first.is_some_and(|first| is_test(stage, first, steps - 1))
}

impl Chooser<'_> {
    /// The quickest blocking, after the time of its pass, if the loop is a stencil that tiles can take.
    pub fn blocking(self) -> Option<(usize, Blocking)> {
        let (plan, own, tuning) = (self.plan, self.own, &self.policy.tuning.stencils);
        let stage = main_stage(plan, own).filter(|_| own.running.is_none())?;
        let Form::Resident { plane: Some(plane) } = own.form else { return None };
        let ([lines, columns], warps) = (Plane::split(&stage.axis).1, self.threads / WARP);
        let abreast = if lines == 1 { warps } else { 1 };
        let (mut radius, mut registers, mut bytes, mut arithmetic, mut shifted) = ([0, 0], 0, 0, 0, 0);
        let mut wraps = plane.wraps;
        for step in stage.steps.iter().filter(|step| step.per_item) {
            let Some(access) = step.action.access() else {
                // Tests for the array's edges are left only at the edges of a patch.
                arithmetic += if is_test(stage, &step.action, 2) { 0 } else { step.action.instructions() };
                continue;
            };
            let size = plan.buffers[access.buffer].dtype.size();
            let is_state = own.variables.iter().any(|own| [own.current, own.next].contains(&access.buffer));
            let is_dense =
                Dimensions::of(stage, &access.position).steps_by(1) && access.position.dynamic.is_none();
            let distance =
                shift_of(access.position.offset, [lines, columns]).map(|own| own.unsigned_abs() as usize);
            match step.action {
                Action::Load(_) if is_state && is_dense => {
                    radius = [0, 1].map(|axis| distance[axis].max(radius[axis]));
                    wraps |= 2 * access.position.offset.unsigned_abs() as usize >= lines * columns;
                    shifted += usize::from(distance != [0, 0]);
                }
                Action::Load(_) if !is_state => {
                    (registers, bytes) = (registers + size.div_ceil(REGISTER_BYTES), bytes + size)
                }
                Action::Store { .. } if is_state && is_dense && access.position.offset == 0 => {
                    (registers, bytes) = (registers + 2 * size.div_ceil(REGISTER_BYTES), bytes + 2 * size)
                }
                _ => return None,
            }
        }
        let needs_lines = radius[0] > 0 || wraps;
        if radius == [0, 0] || columns != plane.extents[1] || needs_lines && lines != plane.extents[0] {
            return None;
        }
        let is_cached = points(stage).saturating_mul(bytes) <= tuning.cached_bytes;
        let byte = if is_cached { tuning.cached_byte_instructions } else { tuning.byte_instructions };
        let timed = |patch: [usize; 2], passes: usize| {
            let (threads, extents) = ([warps / abreast, WARP], [lines, columns]);
            let halo = [0, 1].map(|axis| (passes * radius[axis]).next_multiple_of(patch[axis]));
            let tiles = |axis: usize| {
                let size = threads[axis] * patch[axis];
                let inside = size.checked_sub(2 * halo[axis]).filter(|&inside| inside > 0);
                match extents[axis] {
                    1 => Some(1),
                    extent if wraps || lines == 1 => Some(extent.div_ceil(inside?).next_multiple_of(abreast)),
                    extent if extent <= size => Some(1),
                    extent => inside.map(|inside| (extent - 2 * halo[axis]).div_ceil(inside)),
                }
            };
            let blocking = Blocking {
                patch,
                threads,
                radius,
                halo,
                wraps,
                tiles: [tiles(0)?, tiles(1)?],
                abreast,
                passes,
            };
            let (items, count) = (patch[0] * patch[1], points(stage) / (lines * columns) * blocking.pieces());
            let exchanged = (2 * (radius[0] * patch[1] + radius[1] * patch[0])).min(shifted * items);
            let pass = self.threads * (items * arithmetic + exchanged * tuning.exchange_instructions)
                + if radius[0] > 0 { tuning.pass_instructions } else { tuning.shuffled_pass_instructions };
            let trip =
                count.div_ceil(self.multiprocessors) * (passes * pass + self.threads * items * bytes * byte);
            let fits = items * registers
                <= tuning.patch_registers.max(items.min(LINES[0] * COLUMNS[0]) * registers)
                && (0..2).all(|axis| radius[axis] <= patch[axis])
                && (!wraps || columns.is_multiple_of(patch[1]))
                && edge_bytes(plan, own, &blocking) <= self.policy.gpu.dynamic_shared_bytes;
            fits.then_some(((trip + tuning.trip_instructions) / passes, blocking))
        };
        let (down, across): (&[_], &[_]) = if lines == 1 { (&[1], &RUNS) } else { (&LINES, &COLUMNS) };
        down.iter()
            .flat_map(|&lines| across.iter().map(move |&columns| [lines, columns]))
            .flat_map(|patch| PASSES.into_iter().filter_map(move |passes| timed(patch, passes)))
            .min_by_key(|own| own.0)
    }
}
