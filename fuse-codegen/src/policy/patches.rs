//! Tiles of an axis that has several dimensions. A *run* is one stretch of the last, such as a line of an image.

use gpu_fuse_core::DType;

use super::Context;
use super::budget::{halves, span_for};
use super::gpu::WARP;
use crate::{Cover, Patch, Schedule};

/// Padding must not take a 32-bit position past 2^31.
const LONGEST_PADDED_ROW: usize = 1 << 30;

/// One way to tile the runs.
struct Shape {
    patch: Patch,
    unroll: usize,
    tile_runs: usize,
}

/// Pads each run to whole tiles, where that adds little. A tile then finds its coordinates once, not for each vector.
pub fn pad_runs(context: &Context<'_>, schedule: &mut Schedule) {
    let demand = context.demand;
    let [.., runs, run] = demand.stage.axis[..] else { return };
    let padded = |shape: &Shape| {
        run.next_multiple_of(shape.unroll * schedule.team_size / shape.tile_runs * schedule.vector)
    };
    let room = schedule.positions == DType::I64 || demand.len < LONGEST_PADDED_ROW;
    let mut shapes =
        shapes_down(context, schedule, runs).into_iter().chain(shapes_along(context, schedule, runs));
    let Some(shape) = shapes.find(|shape| room && pads_little(context, run, padded(shape))) else { return };
    let (parts, one_tile) = (demand.len.div_ceil(schedule.span), !schedule.loops());
    let Shape { patch, unroll, tile_runs } = shape;
    (schedule.cover, schedule.unroll) =
        (Cover::Padded { run: padded(&shape), runs: tile_runs, patch }, unroll);
    schedule.span = if one_tile && parts > 1 {
        schedule.tile()
    } else {
        span_for(schedule.padded_len(demand.stage), parts, schedule.tile())
    };
}

fn pads_little(context: &Context<'_>, len: usize, padded: usize) -> bool {
    len as u128 * 100 >= padded as u128 * context.tuning.patches.min_fill_percent as u128
}

fn suits_patches(context: &Context<'_>, schedule: &Schedule) -> bool {
    context.demand.commutes && schedule.team_size >= context.tuning.block_threads
}

/// The shapes to try in turn in which a thread takes a column of runs, because they share what they load: as the
/// fields of records do, or a stencil's many neighbours.
fn shapes_down(context: &Context<'_>, schedule: &Schedule, runs: usize) -> Vec<Shape> {
    let &Context { tuning, demand, .. } = context;
    let down = |unroll, tile_runs| Shape { patch: Patch::Down, unroll, tile_runs };
    // A thread's next tile may start above where this one ends, which would take its items out of order.
    if !suits_patches(context, schedule) || demand.appends || demand.loop_bytes > 0 {
        return Vec::new();
    }
    if demand.splits_records() && !demand.folds {
        // The code must have room for a record twice over.
        let fits = context.repeats_within(tuning.longest_tile_instructions, schedule.vector * runs, 2) > 1;
        return Vec::from_iter(fits.then(|| down(runs, runs)));
    }
    let patches = &tuning.patches;
    let items = match demand.points() {
        points if points > tuning.large_points => patches.column_large_items,
        points if points > patches.column_longer_above_points => patches.column_longer_items,
        points if points > tuning.small_points => patches.column_medium_items,
        _ => 0,
    };
    let vectors = items.div_ceil(schedule.vector).min(patches.stencil_max_unroll);
    let vectors = vectors.min(patches.column_load_registers / demand.registers_for_a_run(schedule.vector));
    let unroll = context.repeats_in_long_tile(schedule.vector, vectors);
    let is_flat_stencil = demand.is_stencil() && !demand.is_transposed_along_axis() && schedule.rows == 1;
    let gains = is_flat_stencil && demand.streams.len() >= patches.column_min_accesses && unroll > 1;
    let shapes = halves(patches.column_max_threads, WARP)
        .map(|along| down(unroll, schedule.team_size / along * unroll));
    shapes
        .filter(|shape| gains && pads_little(context, runs, runs.next_multiple_of(shape.tile_runs)))
        .collect()
}

/// The shapes to try in turn in which a thread's vectors are on one run. Each is half as long as the one before.
fn shapes_along(context: &Context<'_>, schedule: &Schedule, runs: usize) -> Vec<Shape> {
    let &Context { tuning, demand, .. } = context;
    let (patches, large, vector) = (&tuning.patches, context.is_large(), schedule.vector);
    let transposed = demand.is_transposed_along_axis();
    let (patch, wanted, tile_runs) = match transposed {
        _ if !suits_patches(context, schedule) || !transposed && !demand.is_stencil() => {
            (Patch::Along, schedule.unroll, 1)
        }
        // Only as many threads go across the runs as fill a sector of the transposed array. The rest fill those of stores.
        true if demand.stores_items() => {
            let runs = (context.gpu.sector_bytes / demand.element_size()).min(WARP / 2);
            (Patch::Alternating, schedule.unroll, runs)
        }
        true if large && runs >= patches.transposed_runs => {
            let unroll = context.repeats_in_tile(vector, tuning.items_per_thread / vector);
            (Patch::Alternating, unroll, patches.transposed_runs)
        }
        true => (Patch::Alternating, schedule.unroll, patches.runs),
        false if schedule.rows == 1 => {
            let bytes = if large { patches.large_stencil_bytes } else { patches.medium_stencil_bytes };
            let most = patches.stencil_max_unroll.min(patches.stencil_max_accesses / demand.streams.len());
            let vectors = (bytes / demand.element_size() / vector).min(most);
            (Patch::Along, context.repeats_in_tile(vector, vectors), patches.runs)
        }
        false => (Patch::Along, schedule.unroll, patches.runs),
    };
    let halvings = if tile_runs == 1 { patches.single_run_halvings } else { patches.halvings };
    (0..=halvings).map(|halving| Shape { patch, unroll: wanted.div_ceil(1 << halving), tile_runs }).collect()
}
