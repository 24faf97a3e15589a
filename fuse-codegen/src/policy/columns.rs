//! Stages whose rows lie side by side in memory, as an array's columns do: neighbouring threads take neighbouring rows.

use super::budget::{floor_power, span_for};
use super::gpu::{REGISTER_BYTES, WARP};
use super::{Context, LONGEST_CHAIN, side_by_side};
use crate::{Home, Loads, Schedule};

pub fn schedule(context: &Context<'_>, base: Schedule) -> Schedule {
    let (demand, strips) = (context.demand, &context.tuning.strips);
    let large = context.is_large() && demand.rows >= strips.min_columns;
    let misaligned = large && context.row_vector() == 1;
    let (flat, loads) = (demand.is_flat(), if misaligned { Loads::WithLines } else { Loads::Direct });
    if base.home == Home::Row {
        held(context, Schedule { loads, ..base })
    } else if large && flat && demand.scans && demand.len >= strips.scan_min_len {
        scanned_strips(context, Schedule { loads, ..base })
    } else if misaligned && flat && !demand.scans && demand.len >= strips.fold_min_len {
        folded_strips(context, base)
    } else {
        streamed(context, teams(context, base))
    }
}

/// Columns that stay in registers. Where they start anywhere, wide blocks leave fewer sectors for others to finish.
/// Where a block would be thin, a thread takes two columns.
fn held(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { gpu, tuning, demand, .. } = context;
    let team_size = demand.len.div_ceil(tuning.held_items).next_power_of_two();
    let wanted = if base.loads == Loads::WithLines && context.alone {
        tuning.wide_block_threads
    } else {
        base.threads
    };
    let threads = wanted.max(tuning.columns.min_spacing * team_size);
    let unroll = context.held_vectors(demand.len.div_ceil(team_size));
    let spacing = (threads / team_size).min(WARP);
    let thin = spacing * demand.element_size() < tuning.columns.thin_sectors * gpu.sector_bytes;
    let has_room = demand.load_registers(1) == 1 && !demand.scans && threads == tuning.block_threads;
    let rows = match thin && has_room && context.is_large() {
        true => context.repeats_within(tuning.longest_tile_instructions, unroll, context.row_vector().min(2)),
        false => 1,
    };
    Schedule { threads, team_size, spacing, unroll, rows, row_order: side_by_side(rows), ..base }
}

/// A large scan. With columns to spare, a block takes a strip from top to bottom, and needs no look-back.
fn scanned_strips(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    let (strips, threads) = (&tuning.strips, context.threads.unwrap_or(tuning.wide_block_threads));
    let spacing = if demand.rows < strips.scan_full_width_min_columns { WARP / 2 } else { WARP };
    let vector = context.affordable(1, strips.vector);
    let for_one_chain =
        if demand.exact { 1 } else { demand.len.div_ceil(strips.unroll * vector * LONGEST_CHAIN) };
    let for_one_wave = (tuning.wave_blocks * threads).div_ceil(demand.rows);
    let wanted = for_one_wave.max(for_one_chain).next_power_of_two().max(strips.scan_min_team_size);
    if wanted <= strips.scan_max_team_size {
        let unroll = context.affordable(vector, strips.unroll);
        return Schedule { threads, team_size: wanted, spacing, vector, unroll, ..base };
    }
    let team_size = threads / spacing;
    let unroll = context.affordable(vector, (strips.look_back_vectors / team_size).max(strips.unroll));
    Schedule { threads, team_size, spacing, vector, unroll, span: team_size * vector * unroll, ..base }
}

/// A large fold of columns that start anywhere, in strips a cache line wide.
fn folded_strips(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { gpu, tuning, demand, .. } = context;
    let spacing = (gpu.line_bytes / demand.element_size()).min(WARP);
    let (team_size, vector) = (base.threads / spacing, context.affordable(1, tuning.strips.vector));
    // A warp of narrow elements is less than a line wide, so each thread takes two columns.
    let rows =
        context.repeats_in_long_tile(vector, if demand.element_size() < REGISTER_BYTES { 2 } else { 1 });
    let (strips, count) = (&tuning.strips, demand.rows.div_ceil(spacing * rows));
    let blocks = if count <= strips.few { strips.few_blocks } else { tuning.full_grid_blocks };
    let wanted = match rows {
        1 if count <= strips.very_few => strips.very_few_unroll,
        1 if count > strips.few => 1,
        _ => strips.unroll,
    };
    let unroll =
        context.repeats_in_long_tile(rows * vector, wanted.min(context.loads_in_flight(rows * vector)));
    let span = span_for(demand.len, blocks / count, team_size * vector * unroll);
    Schedule { team_size, spacing, vector, unroll, rows, span, loads: Loads::WithLines, ..base }
}

/// Gives the teams of `schedule` their vectors and parts.
fn streamed(context: &Context<'_>, mut schedule: Schedule) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    let (columns, large) = (&tuning.columns, context.is_large());
    let blocks = if large { columns.large_blocks } else { tuning.wave_blocks };
    let wanted_parts = blocks / demand.rows.div_ceil(schedule.block_rows());
    if demand.scans && schedule.team_size > 1 {
        if schedule.unroll >= columns.scan_vector && demand.is_flat() {
            (schedule.vector, schedule.unroll) = (columns.scan_vector, schedule.unroll / columns.scan_vector);
        }
        if wanted_parts > columns.scan_look_back_above_parts {
            schedule.span = schedule.tile();
        }
    } else if !demand.scans && !context.is_small() {
        if (context.items_are_near() || large) && schedule.unroll >= columns.fold_vector && demand.is_flat() {
            let outweighs_items =
                demand.state_bytes > tuning.small_state_bytes && demand.element_size() < REGISTER_BYTES;
            let vector =
                if outweighs_items && large { columns.large_state_vector } else { columns.fold_vector };
            (schedule.vector, schedule.unroll) = (vector, schedule.unroll.div_ceil(vector));
        }
        // More parts are quicker than a second chain, but each thread of the block that gathers them makes a chain too.
        let for_one_chain = demand.len.div_ceil(schedule.team_size * schedule.vector * LONGEST_CHAIN);
        let most = (columns.max_part_growth * wanted_parts).min(schedule.team_size * LONGEST_CHAIN);
        let grows = !demand.exact && (wanted_parts..=most).contains(&for_one_chain);
        schedule.span =
            span_for(demand.len, if grows { for_one_chain } else { wanted_parts }, schedule.tile());
    }
    schedule
}

/// How many columns a thread takes, how many threads lie side by side, and how many share each column.
fn teams(context: &Context<'_>, base: Schedule) -> Schedule {
    let &Context { tuning, demand, .. } = context;
    let (columns, small) = (&tuning.columns, context.alone && context.is_small());
    let by_state = floor_power(columns.state_bytes_per_thread / demand.all_state_bytes.max(1));
    let rows = if demand.scans || small || context.is_brief {
        1
    } else {
        context.repeats_in_tile(1, context.row_vector().min(by_state))
    };
    let narrow = rows > 1 && rows * demand.element_size() <= REGISTER_BYTES && context.is_large();
    let widest = if narrow || demand.rows >= columns.plenty * rows {
        WARP
    } else if !demand.scans && !context.is_brief && demand.rows >= columns.wide_min_columns {
        (WARP / rows).max(columns.min_spacing)
    } else {
        columns.min_spacing
    };
    let spacing = demand.rows.div_ceil(rows).next_power_of_two().min(widest);
    let loads = match rows > 1 || small && !demand.scans {
        _ if narrow => columns.narrow_loads,
        true => columns.loads,
        false => tuning.items_per_thread,
    };
    let unroll = context.affordable(rows, loads).min(demand.len.next_power_of_two());
    // With columns to spare, a thread needs no help with its own, unless that is long.
    let longest = LONGEST_CHAIN * if demand.scans { 1 } else { columns.chains_per_thread };
    let for_full_grid = (tuning.full_grid_blocks * tuning.block_threads * rows).div_ceil(demand.rows);
    let wanted = for_full_grid.max(demand.len.div_ceil(longest)).min(demand.len.div_ceil(unroll));
    let team_size = (base.threads / spacing).min(wanted.next_power_of_two());
    let spacing = if team_size == 1 { 1 } else { spacing };
    Schedule { team_size, spacing, unroll, rows, row_order: side_by_side(rows), ..base }
}
