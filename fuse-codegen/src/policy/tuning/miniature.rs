//! Figures with which arrays of thousands of elements get the schedules that those of millions do.
//!
//! The tests' emulator is too slow for many large programs, so it reaches those schedules in this way. Only the figures
//! that say what is large, or what fills a GPU, differ.

use super::{Tuning, classes, columns, grid, loops, maps, pairs, products, rows, sortings, steps};

impl Tuning {
    pub const MINIATURE: Tuning = Tuning {
        full_grid_blocks: 16,
        wave_blocks: 2,
        small_points: 1 << 7,
        large_points: 1 << 11,
        rows: rows::Rows {
            warp_team_min_rows: 32,
            few_rows_max_points: 1 << 9,
            strided_blocks: 16,
            ..rows::Rows::H100
        },
        scans: rows::Scans { prefetch_min_len: 1 << 13, prefetch_bytes: 32 << 10, ..rows::Scans::H100 },
        classes: classes::Classes { idle_points: 1 << 9, few_threads: 1 << 6, ..classes::Classes::H100 },
        columns: columns::Columns { plenty: 128, large_blocks: 8, ..columns::Columns::H100 },
        maps: maps::Maps {
            segment_vector_min_threads: 1 << 8,
            persistent_min_points: 1 << 10,
            ..maps::Maps::H100
        },
        loops: loops::Loops { group_barrier_instructions: 0, ..loops::Loops::H100 },
        patches: maps::Patches { column_longer_above_points: 1 << 9, ..maps::Patches::H100 },
        pairs: pairs::Pairs {
            busy_threads: 1 << 9,
            exact_min_rows: 64,
            exact_threads: 1 << 11,
            loop_busy_threads: 1 << 8,
            ..pairs::Pairs::H100
        },
        products: products::Products { full_warps: 12, few_warps: 4, ..products::Products::H100 },
        sortings: sortings::Sortings {
            histogram_blocks: 8,
            ranking_teams: 8,
            small_points: 1 << 9,
            few_rows: 16,
            ..sortings::Sortings::H100
        },
        grid: grid::Grid {
            max_ticket_blocks: 64,
            max_flushing_blocks: 16,
            guarded_blocks: [8, 16],
            scattered_blocks: 2,
            max_persistent_blocks: 32,
            scratch_slack_bytes: 0,
            evicting_bytes: 8 << 10,
            ..grid::Grid::H100
        },
        steps: steps::Steps { guarded_min_points: 1 << 8, ..steps::Steps::H100 },
        ..Tuning::H100
    };
}
