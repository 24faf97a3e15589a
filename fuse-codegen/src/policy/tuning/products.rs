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
        /// The warps that keep enough loads in flight for a large GPU's memory. Case: `gated_projection m=1`.
        full_warps: usize = 1500,
        /// With fewer warps than this, they take smaller tiles even though that repeats loads.
        /// Case: `gated_projection m=16 d=768`.
        few_warps: usize = 512,
        /// Up to this many rows, a product's time is that of loading its right operand. Case: `decode_step`.
        thin_rows: usize = 32,
        /// The warps of a block. Case: `square_product`.
        block_warps: usize = 4,
        /// The registers for the sums of a product. Case: `assign_to_centroids`.
        sum_registers: usize = 64,
        /// The same where tensor cores set the time. Case: `square_product`.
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
        /// The registers for the sums of parts that are being gathered. Case: `decode_attention batch=1 n=1024`.
        gather_registers: usize = 96,
    }
}
