//! Figures for folds and scans whose rows run along memory.

figures! {
    /// Figures for a team that takes a row, or a part of one.
    Rows {
        /// The items of a vector where a 16-byte one does not divide the row. Sets the order.
        /// Case: `cross_entropy m=4096 n=50257`.
        short_vector: usize = 4,
        /// From this many items, a row that is only read takes vectors even if they do not divide it. Sets the order.
        /// Case: `mean_pool`.
        min_ragged_len: usize = 256,
        /// A row gets a thread for about this many items, so that the threads' fold costs little. Sets the order.
        /// Case: `cross_entropy m=4096 n=50257`.
        items_per_thread: usize = 24,
        /// The fewest threads of a row that has a vector for each, so that a load fills some sectors. Sets the order.
        /// Case: `softmax m=32 n=128`.
        min_team_size: usize = 16,
        /// The threads of a short row that is read an element at a time: they leave less of their last round empty.
        /// Sets the order. Case: `row_entropy`.
        small_team: usize = 8,
        /// The items of the longest such row. Sets the order. Case: `row_entropy`.
        small_team_max_len: usize = 96,
        /// The items that a thread of such a team takes, over several rows. Case: `row_entropy`.
        small_team_items: usize = 8,
        /// Above this many narrow elements, a row that is held an element at a time fills each thread's registers: the
        /// elements arrive too fast for a larger team to fold them. Sets the order. Case: `causal_softmax`.
        full_threads_above_len: usize = 1024,
        /// The items of the longest row that is held where a larger team's states would not fit in shared memory.
        /// No case.
        warp_held_max_len: usize = 512,
        /// From this many rows, an exact fold gives each at most a warp, which needs no barrier.
        /// Case: `row_argmax m=20000 n=1001`.
        warp_team_min_rows: usize = 1 << 14,

        /// The fewest threads of a cluster's block. Small blocks give a multiprocessor others to run while one waits
        /// for its peers. Sets the order. Case: `softmax m=2048 n=50257`.
        cluster_min_threads: usize = 128,
        /// The items that each thread of a cluster holds, so that a portable cluster holds the longest row.
        /// Sets the order. Case: `softmax m=1024 n=131072`.
        cluster_items_per_thread: usize = 64,
        /// Above this many items a row is *long*: there are seldom enough such rows to fill the GPU. Sets the order.
        /// Case: `cross_entropy m=4096 n=50257`.
        long_len: usize = 1 << 16,
        /// The fewest items of a part, since each part costs a state in global memory. Sets the order.
        /// Case: `cross_entropy m=4096 n=50257`.
        min_part_items: usize = 1 << 14,
        /// The same for a long row, whose parts must fill the GPU by themselves. Sets the order.
        /// Case: `jacobi m=1026 n=1026`.
        min_long_part_items: usize = 4096,
        /// Past one wave of blocks, a row gets more parts only once each is this many times the least.
        /// Sets the order. Case: `argmax_error n=1048576`.
        part_growth: usize = 2,
        /// A part is a multiple of this many vectors a thread, so that its tiles are whole. Sets the order.
        /// Case: `cross_entropy m=4096 n=50257`.
        part_step_vectors: usize = 4,
        /// The most parts of a row: their states must stay small, and quick for one block to fold. Sets the order.
        /// No case.
        max_parts: usize = 8192,
        /// Up to this many points, rows whose order is free take a long row's parts, to keep more of the GPU busy.
        /// Case: `segment_totals`.
        few_rows_max_points: usize = 1 << 16,
        /// The blocks of a long fold over several dimensions. With short parts, blocks that run together read
        /// neighbouring memory even as they drift apart. Case: `jacobi m=8194 n=8194`.
        strided_blocks: usize = 4096,

        /// The vectors that a thread loads at once from a row that is not held, to cover the latency of memory.
        /// Case: `stats n=268435456`.
        unroll: usize = 4,
        /// The same for narrow vectors, and in a medium stage, where a second trip to memory is much of the time.
        /// Case: `argmax_error n=1048576`.
        deep_unroll: usize = 8,
        /// The fewest in a stage that adds to a histogram, however long its code, so that loads overlap additions.
        /// Case: `confusion_matrix`.
        min_histogram_unroll: usize = 2,
        /// Up to this many bytes, a vector counts as narrow. Case: `factored_moments`.
        narrow_vector_bytes: usize = 8,
        /// Up to this many instructions an item, a medium stage with just `deep_unroll` vectors a thread takes two
        /// trips. Case: `normalize n=1048576`.
        trivial_instructions: usize = 4,
        /// The threads of a small stage's blocks, which spreads it over more multiprocessors.
        /// Case: `softmax m=32 n=128`.
        small_stage_threads: usize = 64,
        /// The threads of a block whose teams hold their rows, unless a team needs more: each barrier stops fewer.
        /// Case: `layer_norm_affine`.
        holding_threads: usize = 128,
        /// The rows that a thread takes where one load serves them all, as the vector of a matrix-vector product
        /// does. Case: `int8_matvec`.
        rows_sharing_a_load: usize = 4,
        /// How many rows ahead a team that also folds down a group of rows asks the L2 cache for.
        /// Case: `rmsnorm_backward m=32768 n=4096`.
        group_prefetch_rows: usize = 1,
        /// A kernel with such groups is *brief* unless it is large. Its stages then take a column to a thread and blocks of this
        /// many threads, which spreads them over more multiprocessors. Case: `rmsnorm_backward m=256 n=4096`.
        brief_threads: usize = 128,
    }
}

figures! {
    /// Figures for a scan with a decoupled look-back.
    Scans {
        /// Above this many items, a row is scanned by several blocks that look back, not held by one. No case.
        look_back_above_len: usize = 8192,
        /// The items that a thread takes of such a row. Half as many make a lone row a tenth quicker, and a batch of
        /// them a sixth slower. Case: `cumsum_abs n=1048576`.
        medium_items: usize = 32,
        /// The bytes of them in a kernel with few registers, where more would spill. Case: `conditional_logit_gradient`.
        frugal_bytes: usize = 64,
        /// The items for a large row. A look-back costs microseconds, so each tile fills the registers.
        /// Case: `cumsum_abs n=134217728`.
        large_items: usize = 64,
        /// The most vectors that a thread takes, since each costs a scan across the warp.
        /// Case: `cumsum_abs n=134217728`.
        max_unroll: usize = 16,
        /// The registers that a thread's items may fill. Case: `cumsum_abs n=134217728`.
        item_registers: usize = 64,
        /// A vector's state takes a register for this many of its bytes, since it is kept beside its prefix.
        /// Case: `trapezoid`.
        state_bytes_per_register: usize = 2,
        /// The threads of a large scan of 64-bit items. Fewer threads have more registers each, and spend no more of
        /// them on other things. Case: `select_keys`.
        wide_item_threads: usize = 128,
        /// From this many items, a scan asks the L2 cache for later tiles, so that they need not wait for memory.
        /// Case: `segment_totals`.
        prefetch_min_len: usize = 1 << 23,
        /// How many bytes ahead it asks. Case: `cumsum_abs n=134217728`.
        prefetch_bytes: usize = 8 << 20,
        /// The fewest bytes that a tile counts as, which keeps the distance in tiles within bounds. No case.
        prefetch_min_tile_bytes: usize = 1024,
        /// Values spill to shared memory during the look-back if that leaves at most this percentage in registers.
        /// Case: `drawdown n=134217728`.
        spill_max_percent: usize = 75,
        /// The fewest items of a vector for which a warp-compacted store repays its trip through shared memory.
        /// Case: `drop_missing`.
        compaction_min_vector: usize = 4,
        /// The most, since that memory grows with the vector. Case: `byte_filter`.
        compaction_max_vector: usize = 8,
        /// The words of tile status that a lane reads at each level of a look-back: more make the tree shallower.
        /// Case: `cumsum_abs n=134217728`.
        look_back_words: usize = 8,
        /// The same where a warp must take the tiles in order, so that its reads are not coalesced.
        /// Case: `even_segments`.
        ordered_look_back_words: usize = 4,
    }
}
