//! Figures for which lengths share a kernel.

figures! {
    /// Figures for the size classes of stages that are not large.
    Classes {
        /// The items that a thread's one tile may have. Case: `cross_entropy m=1024 n=1000`.
        items: [usize; 4] = [8, 24, 32, 64],
        /// Between these lengths, a power of two has a kernel with no bounds tests: such lengths are common, and few.
        /// Case: `sum_abs n=4096`.
        round_lengths: [usize; 2] = [2048, 1 << 23],
        /// A tile may be more than half empty if all the stage's tiles have at most this many points. No case.
        idle_points: usize = 1 << 18,
        /// Up to this many threads in all, a stage's blocks are those of a small stage. Case: `cross_entropy m=64 n=10`.
        few_threads: usize = 1 << 13,
        /// Up to this many instructions an item, a fold works on the vectors that its threads lack, and leaves their
        /// results out. Case: `softmax m=32 n=128`.
        masked_instructions: usize = 64,
        /// The most unrolled instructions of such a tile, since compile time follows them. No case.
        tile_instructions: usize = 1600,
    }
}
