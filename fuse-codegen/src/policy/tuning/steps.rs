//! Figures for a stage's single steps: what they cost, how they run, and which of their numbers reach the source.

figures! {
    /// Figures for how steps run once a stage has its teams and tiles.
    Steps {
        /// From this many points, a thread tests a stage's guard before it loads a tile. A smaller stage's time is
        /// latency, to which the test would add a trip to memory. Case: `embedding_update`.
        guarded_min_points: usize = 1 << 20,
        /// Folds are joined until their state has this many bytes. They share barriers, but a larger state spills.
        /// Case: `stats n=268435456`.
        full_state_bytes: usize = 36,
        /// A fold may join one of this many of the latest bundles, so that a long program is scheduled in linear
        /// time. No case.
        open_bundles: usize = 4,
        /// The levels of a tree of chains are a multiple of this, since each count is another kernel.
        /// Case: `rmsnorm_backward m=32768 n=4096`.
        chain_levels_step: usize = 2,
        /// The same for a tree of a loop's passes. Case: `long_distances m=8192 n=500 d=64`.
        pass_levels_step: usize = 3,
        /// A thread has few predicate registers. With more bounds-tested loads than this, it would wait for some
        /// before it starts the rest. Case: `softmax m=2048 n=50257`.
        max_tested_loads: usize = 4,
        /// The fewest items of a row, runs of an axis, or elements of a stride for which a tile of several is worth
        /// making: a sector of `f32` elements. Fewer runs than this are the fields of records. No case.
        min_tiled_side: usize = 8,
        /// From this stride, in elements, neighbouring items of a gather never share a cache line, whatever their indices
        /// add. Case: `normal_moveout_stack`.
        far_stride: u64 = 512,
        /// Two loads at most this many elements apart bring nearly the same lines into the cache. No case.
        overlap_elements: u64 = 32,
        /// How many earlier loads each is compared with, so that a long program is scheduled in linear time. No case.
        overlap_candidates: usize = 32,
        /// The instructions of an integer division by a constant, which becomes a multiplication. Case: `blend_u8`.
        constant_division_instructions: usize = 4,
        /// The instructions of a kernel's long functions that are inlined: 60 sines, which NVRTC compiles in under
        /// a second. Past this, they become subroutines. No case.
        max_inlined_instructions: usize = 4800,
        /// The most of a thread's results of a matrix product that count towards that. Case: `square_product`.
        counted_product_items: usize = 48,
    }
}

figures! {
    /// Which numbers are written into the source. A literal lets accesses share their arithmetic, but is another kernel.
    Literals {
        /// Strides of up to this many elements. Case: `column_dot m=16777216 n=3`.
        max_stride: u64 = 4,
        /// The distance from one access to another of the same buffer and strides, up to this many elements.
        /// Case: `jacobi m=66 n=66`.
        max_offset_gap: u64 = 128,
        /// The same, in runs, where a thread goes down a patch. No case.
        max_run_gap: u64 = 8,
        /// Past this many parameters, all that can be, since each adds to the time of a launch.
        /// Case: `clip_grad_norm_48_tensors`.
        past_parameters: usize = 256,
    }
}
