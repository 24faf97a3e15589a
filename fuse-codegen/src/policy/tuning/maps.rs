//! Figures for stages with no fold or scan, and for tiles of an axis that has several dimensions.

figures! {
    /// Figures for an elementwise stage. Its blocks are *costly* if each takes a ticket or flushes a histogram.
    Maps {
        /// The registers that the loads of one vector may fill, above which it is shorter. No case.
        vector_load_registers: usize = 160,
        /// The threads of a small stage's blocks, which spreads it over more multiprocessors. Case: `swiglu n=14336`.
        small_stage_threads: usize = 128,
        /// The neighbouring columns of a segment that a thread folds, which share its offsets and indices.
        /// Case: `gather_segment_max_csr`.
        segment_vector: usize = 4,
        /// The vectors of them that it takes, where a whole tile lies in one segment. Case: `embedding_update`.
        segment_unroll: usize = 2,
        /// The threads that this must leave. With fewer, the stage takes as long as one thread's loops do.
        /// Case: `edge_softmax`.
        segment_vector_min_threads: usize = 1 << 16,
        /// The most items that a thread takes at once in the other maps and minor folds of that kernel, which would
        /// otherwise set its registers. Case: `edge_softmax`.
        items_beside_segments: usize = 8,
        /// The bytes of its widest stream that a thread loads at once in a medium stage: one vector.
        /// Case: `swiglu n=1048576`.
        medium_bytes: usize = 16,
        /// The same in a large stage, to keep more loads in flight. Case: `swiglu n=268435456`.
        large_bytes: usize = 32,
        /// The same where blocks are costly, so that there are fewer. Case: `histogram n=134217728`.
        costly_bytes: usize = 64,
        /// The most vectors that a thread takes, where they are narrow or single elements. Case: `alpha_premultiply`.
        max_unroll: usize = 8,
        /// The same where blocks are costly. Case: `odd_softmax`.
        costly_max_unroll: usize = 16,
        /// From this many points, a medium map that follows another stage is cut to suit persistent blocks.
        /// Case: `normalize n=1048576`.
        persistent_min_points: usize = 1 << 20,
        /// The items that a thread then takes, so that all the blocks run at once. Case: `normalize n=1048576`.
        persistent_items: usize = 32,
        /// The planes that a thread of a medium 3-D stencil takes, so that it reuses what it has loaded. No case.
        medium_stencil_planes: usize = 2,
        /// The same in a large one. Case: `laplacian_3d`.
        large_stencil_planes: usize = 4,
    }
}

figures! {
    /// Figures for a map whose arrays disagree on the fastest dimension.
    Transposes {
        /// The threads along a row where elements are loaded as they lie: some sectors' worth.
        /// Case: `transpose_add m=64 n=64`.
        direct_team_size: usize = 16,
        /// The threads side by side across rows, so that a warp uses what it fetches of the transposed array.
        /// Case: `transpose_add m=64 n=64`.
        direct_spacing: usize = 4,
        /// The rows, and the items of each, that such a thread takes unless the stage is small. No case.
        direct_side: usize = 4,
        /// The items of each row whose loads must fit in a tile's registers for that many to be taken. No case.
        direct_items_costed: usize = 2,
        /// The items, and at most the rows, of a tile that is transposed in shared memory.
        /// Case: `transpose_add m=8192 n=8192`.
        staged_side: usize = 64,
        /// The fewest rows of such a tile, below which its loads fill too few sectors. Case: `swap_last_axes`.
        staged_min_rows: usize = 16,
        /// The fewest threads along its rows. No case.
        staged_min_team_size: usize = 8,
        /// The most items of a vector that is read back from it. Case: `transpose_f16`.
        staged_max_vector: usize = 8,
        /// The cache lines along a tile whose rows start anywhere. They share sectors with other tiles, so the tile
        /// is small and soon finished. No case.
        unaligned_lines: usize = 2,
        /// The most items along such a tile, unless it takes its rows whole. No case.
        unaligned_max_side: usize = 128,
        /// It takes rows whole, sharing no sector along them, if they have at most this many items a thread.
        /// Case: `swap_last_axes`.
        unaligned_whole_items: usize = 8,
        /// Such a tile has a row for this many threads. No case.
        unaligned_threads_per_row: usize = 16,
        /// Above this many cache lines along it, it has a row for each warp, to stay small. Case: `swap_last_axes`.
        unaligned_long_lines: usize = 4,
    }
}

figures! {
    /// Figures for a patch: a tile that covers several runs of the axis, such as some lines of an image.
    Patches {
        /// A run is padded to whole tiles if at least this percentage of the result is not padding.
        /// Case: `jacobi m=8194 n=8194`.
        min_fill_percent: usize = 75,
        /// How many times a patch's vectors may be halved to get there, since its shared loads are worth a small
        /// tile. No case.
        halvings: usize = 2,
        /// The same for a tile of one run, which saves only the arithmetic on its coordinates. Case: `downsample`.
        single_run_halvings: usize = 1,
        /// The runs of a patch, within which a stencil finds most of its neighbours in the L1 cache.
        /// Case: `jacobi m=66 n=66`.
        runs: usize = 8,
        /// The same for a large array that meets its transpose, so that both fill whole lines.
        /// Case: `symmetric_error`.
        transposed_runs: usize = 32,
        /// The bytes of a stencil's vector. Few of its loads are aligned, and a wider one spreads each over more
        /// lines. Case: `jacobi m=8194 n=8194`.
        stencil_vector_bytes: usize = 8,
        /// A stencil across planes takes full vectors instead above this many accesses. Case: `acoustic_wave_step`.
        deep_stencil_accesses: usize = 16,
        /// The items of a vector in short runs that start anywhere, for the same reason. Case: `block_motion_search`.
        unaligned_run_vector: usize = 4,
        /// The bytes that a thread of a medium stencil takes along a run. No case.
        medium_stencil_bytes: usize = 16,
        /// The same in a large one. No case.
        large_stencil_bytes: usize = 64,
        /// The most vectors that a thread of a stencil takes. Case: `jacobi m=8194 n=8194`.
        stencil_max_unroll: usize = 8,
        /// The most accesses that it makes. Most hit the cache, so they need not all be in flight together. No case.
        stencil_max_accesses: usize = 48,
        /// A stencil with at least this many accesses for each output gives every thread a column of outputs, so that
        /// the thread reuses the runs that it has loaded. Case: `jacobi m=8194 n=8194`.
        column_min_accesses: usize = 6,
        /// The items of that column in a medium stage, which needs many threads. No case.
        column_medium_items: usize = 4,
        /// Above this many points, a medium stage has threads to spare for longer columns.
        /// Case: `jacobi m=1026 n=1026`.
        column_longer_above_points: usize = 1 << 19,
        /// The items of those columns. Case: `jacobi m=1026 n=1026`.
        column_longer_items: usize = 8,
        /// The items of a column in a large stage. Case: `jacobi m=8194 n=8194`.
        column_large_items: usize = 16,
        /// The registers that the loads of a column may fill. Case: `shallow_water_step`.
        column_load_registers: usize = 80,
        /// The most threads side by side along a run. Halves are tried, down to a warp, until little is padding.
        /// Case: `jacobi m=8194 n=8194`.
        column_max_threads: usize = 128,
    }
}
