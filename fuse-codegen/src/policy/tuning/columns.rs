//! Figures for folds and scans down columns, where neighbouring threads take neighbouring columns.

figures! {
    /// Figures for columns that are held, or streamed in parts.
    Columns {
        /// The fewest threads side by side across columns: a sector of `f32` elements, or a line of vectors.
        /// Case: `rmsnorm_backward m=32768 n=4096`.
        min_spacing: usize = 8,
        /// A large held stage whose blocks are under this many sectors wide gives a thread two columns. No case.
        thin_sectors: usize = 4,
        /// From this many columns for each that a thread takes, they fill the GPU with a whole warp side by side.
        /// Case: `middle_mean a=10 b=700 c=3000`.
        plenty: usize = 8192,
        /// From this many columns, a fold's blocks are a warp's worth of columns wide, to read whole lines. No case.
        wide_min_columns: usize = 256,
        /// The bytes of the states of all a thread's columns, which stay in registers. Case: `top_class`.
        state_bytes_per_thread: usize = 64,
        /// The loads in flight in a thread that has several columns, or that folds in a small stage.
        /// Case: `rmsnorm_backward m=32768 n=4096`.
        loads: usize = 4,
        /// The same where a load of all the thread's columns is only a register wide. Case: `column_counts`.
        narrow_loads: usize = 8,
        /// With columns to spare, a thread folds up to this many chains by itself, which needs no exchange. No case.
        chains_per_thread: usize = 4,
        /// The blocks that a large fold aims for. A medium one aims for a wave, since each part costs a state.
        /// Case: `column_dot m=65536 n=1024`.
        large_blocks: usize = 512,
        /// A fold may take this many times its wanted parts, if that spares its threads a second chain.
        /// Case: `column_dot m=16777216 n=3`.
        max_part_growth: usize = 2,
        /// The items down a column that a fold's thread combines as one tree, to shorten its chain.
        /// Case: `column_dot m=65536 n=1024`.
        fold_vector: usize = 4,
        /// The same for narrow elements with a large state, much of which is constant within a vector.
        /// Case: `colour_moments`.
        large_state_vector: usize = 8,
        /// The items down a column that a scan's thread takes together, since it pays in shuffles for each vector.
        /// Case: `thin_cumsum`.
        scan_vector: usize = 8,
        /// A scan looks back only if it wants more than this many parts, since a look-back costs microseconds.
        /// No case.
        scan_look_back_above_parts: usize = 2,
    }
}

figures! {
    /// Figures for a large stage that goes in strips: runs of neighbouring columns, each taken by a block.
    Strips {
        /// The fewest columns that go in strips, which fill a warp. Case: `standardize_columns`.
        min_columns: usize = 32,
        /// The items down a column that a thread takes together, to have enough loads in flight.
        /// Case: `transposed_matvec`.
        vector: usize = 8,
        /// The items of the shortest columns that are folded in strips. Case: `nan_mean`.
        fold_min_len: usize = 256,
        /// Up to this many folded strips are *few*. They go in few blocks, which keep in step and so find the lines
        /// that they share in the cache. No case.
        few: usize = 32,
        /// Those blocks. Case: `column_ranges`.
        few_blocks: usize = 256,
        /// The vectors that a thread loads at once where strips are few, or where it scans or has two columns.
        /// Case: `transposed_matvec`.
        unroll: usize = 2,
        /// Up to this many folded strips are *very few*, and need still more loads in flight. Case: `column_ranges`.
        very_few: usize = 4,
        /// The vectors that a thread then loads at once. Case: `column_ranges`.
        very_few_unroll: usize = 4,
        /// The items of the shortest columns that are scanned in strips. No case.
        scan_min_len: usize = 128,
        /// Under this many columns, scanned strips are half a warp wide, so that there are more of them. No case.
        scan_full_width_min_columns: usize = 256,
        /// The fewest threads down a scanned strip. No case.
        scan_min_team_size: usize = 2,
        /// The most threads down a strip that one block scans from top to bottom. Past that, blocks look back.
        /// Case: `compound_growth`.
        scan_max_team_size: usize = 8,
        /// The vectors down a column of a tile that looks back, to spread the cost of doing so. No case.
        look_back_vectors: usize = 32,
    }
}
