//! Figures for folds over pairs, such as the distances from every point to every centroid.

figures! {
    /// Figures for a fold over pairs, whose time is arithmetic rather than memory.
    Pairs {
        /// The most threads of a block, unless a team needs more, so that the blocks spread evenly.
        /// Case: `nearest_centroid m=1048576 n=512 d=3`.
        block_threads: usize = 128,
        /// The threads that are kept busy before each takes several rows, which then share its loads.
        /// Case: `nearest_centroid m=1048576 n=512 d=3`.
        busy_threads: usize = 1 << 17,
        /// The most vectors that a thread loads at once. Case: `nearest_centroid m=65536 n=256 d=3`.
        unroll: usize = 4,
        /// The items of a vector in a short row and in a long one: wide loads save instructions. Sets the order.
        /// Case: `gaussian_sum m=32768 n=32768 d=3`.
        vector: usize = 4,
        /// The same in a long row of 8- or 16-bit elements. Sets the order. Case: `int4_gemv`.
        narrow_vector: usize = 8,
        /// The same in a long row with `fast_math`, whose arithmetic cannot cover the wait for wider loads.
        /// Sets the order. Case: `gaussian_sum_fast`.
        fast_math_vector: usize = 2,
        /// From this many items, a row counts as long. Sets the order. No case.
        vector_min_len: usize = 2048,
        /// A row gets a lane for this many items until it has a warp, which needs no barrier. Sets the order.
        /// Case: `gaussian_sum m=256 n=256 d=3`.
        warp_items_per_lane: usize = 8,
        /// It gets more than a warp only for this many items a thread. An exact fold never has fewer. Sets the order.
        /// Case: `nearest_centroid m=65536 n=256 d=3`.
        items_per_thread: usize = 32,
        /// The most items of a part, so that a few long rows still fill the GPU. Sets the order.
        /// Case: `gaussian_sum m=32768 n=32768 d=3`.
        max_part_items: usize = 1 << 15,
        /// From this many rows, an exact fold takes only as many threads as fill the GPU, to save their shuffles.
        /// No case.
        exact_min_rows: usize = 4096,
        /// The threads that it aims for. Case: `nearest_centroid m=65536 n=256 d=3`.
        exact_threads: usize = 1 << 19,

        /// Where each pair runs a loop, the threads that are kept busy before each takes several rows.
        /// Case: `long_distances m=2048 n=1000 d=300`.
        loop_busy_threads: usize = 1 << 15,
        /// The bytes of the states that a thread takes through that loop, which stay in registers.
        /// Case: `long_distances m=2048 n=1000 d=300`.
        loop_state_bytes: usize = 64,
        /// The unrolled instructions of such a tile. Case: `long_distances m=2048 n=1000 d=300`.
        loop_tile_instructions: usize = 1920,
        /// The rows and the items that such a thread takes, and the rows that a warp has side by side. A square of
        /// pairs needs the fewest loads. Case: `long_distances m=2048 n=1000 d=300`.
        loop_side: usize = 4,
    }
}
