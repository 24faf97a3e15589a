//! Figures for matrix products.

figures! {
    /// Sizes in registers are for one thread.
    Products {
        /// A product of few rows gets enough segments for this many warps of 16 columns. Sets the order.
        /// Case: `decode_step`.
        segmented_warps: usize = 1024,
        /// The most segments, and the fewest terms in one. Set the order. Case: `decode_step`.
        max_segments: usize = 8,
        min_segment_len: usize = 128,
        /// A segment of more terms than this is cut into parts, where warps are few. Sets the order.
        /// Case: `matmul(transpose(x), x)` of `f32[1000000,16]`.
        long_segment_len: usize = 256,
        /// Up to this many keys, an attention has half the most segments. Sets the order.
        /// Case: `decode_attention batch=1 n=1024`.
        few_keys: usize = 2048,
        /// The keys make a part for each warp of a block, or one for each `keys_per_part` if that is more, up to
        /// `max_key_parts`. Set the order. Case: `decode_attention batch=1 n=32768`.
        keys_per_part: usize = 2048,
        max_key_parts: usize = 64,
        /// The warps that keep enough loads in flight for a large GPU's memory. Case: `decode_attention batch=32`.
        full_warps: usize = 1500,
        /// With fewer warps than this, those with whole rows take smaller tiles even though that repeats loads. No case.
        few_warps: usize = 512,
        /// Up to this many rows, a product's time is that of loading its right operand. Case: `decode_step`.
        thin_rows: usize = 32,
        /// The warps of a block. Case: `square_product`.
        block_warps: usize = 4,
        /// The registers for the sums of a product whose warps have whole rows. Case: `assign_to_centroids`.
        sum_registers: usize = 64,
        /// The most for those of any other. Case: `square_product`.
        large_sum_registers: usize = 128,
        /// The registers for the loads of one pass, and where registers are short. Case: `gated_projection m=64`.
        load_registers: [usize; 2] = [96, 48],
        /// The same where one pass is all, so that its loads wait only once. Case: `decode_step`.
        single_pass_registers: [usize; 2] = [128, 96],
        /// Up to this many results, a thread starts the loads that they need before the product. Case: `decode_step`.
        early_load_items: usize = 8,
        /// The most pieces of earlier stages that each block repeats rather than waits for. Case: `gated_projection m=1`.
        max_replicated_pieces: usize = 1,
        /// The threads that a multiprocessor must hold, where they are many and each has at most `light_sum_registers`
        /// for its sums. Case: `gated_projection m=1`.
        resident_threads: usize = 512,
        light_sum_registers: usize = 32,
        /// The most scratch memory for the sums of blocks that share an inner axis. No case.
        max_joined_bytes: usize = 16 << 20,
        /// The registers for the sums of parts that are being gathered. Case: `decode_attention batch=1 n=1024`.
        gather_registers: usize = 96,
    }
}

figures! {
    /// What the estimate of a product's time is made from. Rates are for one cycle of one multiprocessor.
    ///
    /// They were fitted on an H200, so that the estimate picks the quickest among 2,100 timed tilings of 112 products. Those
    /// were of `bf16`, `f32` and `f64`, with 1 to a million rows, 8 to 50,000 columns and 20 to 5 million terms. On products
    /// left out of the fit, its pick took 1.11 times as long as the best. Each figure stands for more than its name says,
    /// so they must be fitted again together.
    ProductCosts {
        /// The bytes of operands that are loaded, and of those that warps read from shared memory.
        loaded_bytes: f64 = 68.0,
        staged_bytes: f64 = 83.0,
        /// What a load costs beyond that, for each further access that it takes to bring in 16 bytes.
        short_access: f64 = 0.51,
        /// The instructions that compute operands. This one is the hardware's rate.
        instructions: f64 = 128.0,
        /// How many times as quickly warpgroups get through those bytes.
        warpgroup_gain: f64 = 2.6,
        /// The multiplications of `f64`s on tensor cores, and of other dtypes without those.
        double_products: f64 = 235.0,
        plain_products: f64 = 278.0,
        /// The cycles in which a warp gets an operand for the latter, from shared memory or from another lane.
        staged_operand_cycles: f64 = 0.54,
        shuffled_operand_cycles: f64 = 1.22,
        /// The bytes of sums that are stored or joined within a block, and of those that are joined across blocks.
        result_bytes: f64 = 38.0,
        joined_bytes: f64 = 9.2,
        /// The cycles of a pass's wait for its loads, and of a meeting of blocks.
        pass_cycles: f64 = 310.0,
        meeting_cycles: f64 = 1600.0,
        /// The registers that sums and loads may take at no cost, and the share of the time that as many again add.
        free_registers: f64 = 107.0,
        spilling: f64 = 0.49,
        /// The factors for threads that need all the registers that they can have, and for a block that has
        /// its multiprocessor to itself, which is idle at each of its barriers.
        heavy_thread: f64 = 1.04,
        lone_block: f64 = 1.24,
    }
}
