//! Figures for stages that sort, select or partition.

figures! {
    /// Figures for stages with a sorting. The first three set the order of a sum in such a stage.
    Sortings {
        /// The most neighbouring items that a thread takes together. Case: `sort m=1048576 n=32`.
        vector: usize = 4,
        /// A row has this many threads before each takes more than a vector. More items for each thread turn
        /// shuffles into steps within registers, but must be transposed. Case: `sort m=1048576 n=32`.
        threads_before_unrolling: usize = 4,
        /// The most items that a thread has of a row that a block can hold in that way. Case: `sort m=32768 n=1024`.
        items: usize = 16,
        /// The same where the items before a selected one are then compacted, which takes more registers for each.
        /// Case: `top_k m=256 n=128256 k=50`.
        compacted_items: usize = 8,
        /// With more gathers than this for each item, a thread takes no vectors, although a scan then takes more
        /// shuffles. Case: `nearest_neighbours m=16384 n=65536`.
        max_vector_gathers: usize = 2,
        /// The blocks of a pass that fills a histogram for each of several long rows. Case: `median_quantiles`.
        histogram_blocks: usize = 512,
        /// Where items are ranked by comparing all pairs: the threads of a team, and the fewest teams before a thread
        /// takes several rows. Case: `sort m=1 n=4096`.
        ranking_threads: usize = 128,
        ranking_teams: usize = 512,
        /// The threads of a block whose teams are smaller. Case: `expert_routing m=65536 n=256`.
        block_threads: usize = 128,
        /// Up to this many points the time is latency, so each thread takes as few items as it can, down to a vector.
        /// Case: `sort m=1 n=4096`.
        small_points: usize = 1 << 17,
        /// Up to this many short rows, each can have a warp. Case: `expert_routing m=16 n=256`.
        few_rows: usize = 1024,
        /// The threads and the items of each in a tile of a radix sort. The larger the tile, the longer its runs of
        /// stores, and the fewer its slots. Case: `sort m=1 n=67108864`.
        partition_threads: usize = 512,
        partition_items: usize = 16,
        /// A row of up to this many items has too few such tiles to fill the GPU, so its threads take at most
        /// this many items. Case: `embedding_update`.
        short_partition_max_len: usize = 1 << 19,
        short_partition_items: usize = 8,
        /// A kernel with a sorting has few resident threads, so from this many points its other stages keep as many loads in flight
        /// as large ones do. Case: `topk_logits`.
        large_neighbour_points: usize = 1 << 20,
        /// The registers that each thread of a large kernel with a sorting may have. Case: `sort m=1 n=67108864`.
        registers: usize = 64,
    }
}
