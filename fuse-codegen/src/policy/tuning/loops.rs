//! The figures for loops that keep their state on chip. None changes the order of a fold in such a loop.

figures! {
    /// How a loop's entries are spread over threads.
    Loops {
        /// The multiprocessors that a kernel's size of block is chosen for, whatever the GPU has. Sets the order of the
        /// stages round a loop. Case: `conjugate_gradient n=1024`.
        multiprocessors: usize = 132,
        /// The points of a stage that a thread takes where there are enough to go round. They share the cost of a fold's
        /// shuffles. Case: `sinkhorn batch=4096`.
        items: usize = 32,
        /// The most points of an entry with no fold that one thread takes whole. No case.
        thread_entry_points: usize = 16,
        /// The most that it takes of a stage that the whole grid holds. Case: `conjugate_gradient n=1024`.
        grid_items: usize = 16,
        /// The fewest that it takes however few there are. Case: `sinkhorn batch=1`.
        min_items: usize = 4,
        /// The most that it takes, so that an entry fits a block or a stage fits the grid. Case: `conjugate_gradient n=128`.
        max_items: usize = 32,
        /// Where blocks take many pieces in each pass, the points of a thread in each. Case: a stencil on `f32[100,100,100]`.
        streamed_items: usize = 4,
        /// The instructions that a multiprocessor could issue in the time of a barrier over the grid and a load from the
        /// L2 cache. Case: `conjugate_gradient n=128`.
        barrier_instructions: usize = 350_000,
        /// The same for a barrier among the few blocks that share an entry. Case: `sinkhorn` with 256 entries of 256 × 256.
        group_barrier_instructions: usize = 250_000,
        /// The most elements of shared memory beside a block's entries, so that reads there need no clamp. No case.
        max_margin: usize = 1024,
        /// The registers of a thread that hold neither state nor operands. Case: `conjugate_gradient n=128`.
        spare_registers: usize = 32,
        /// The most that hold those. Case: `sinkhorn batch=4096`.
        max_held_registers: usize = 96,
    }
}

figures! {
    /// What a tile of a stencil costs, in the time that a multiprocessor takes to issue one thread's instruction.
    Stencils {
        /// A pass, beside its arithmetic: a barrier, and a trip through shared memory. Case: `heat n=128`.
        pass_instructions: usize = 12_000,
        /// The same, where threads exchange only by shuffles. No case.
        shuffled_pass_instructions: usize = 4_000,
        /// A trip through memory, however small the tile. Case: `heat n=1024`.
        trip_instructions: usize = 450_000,
        /// Each byte that a trip loads or stores, if the arrays fit the L2 cache and if they do not. Case: `heat n=8192`.
        cached_byte_instructions: usize = 4,
        byte_instructions: usize = 9,
        /// The bytes of arrays that fit it. Case: `heat n=1024`.
        cached_bytes: usize = 24 << 20,
        /// Each value that a thread takes from another: the shuffle or load, and the test for the array's edge. Case: `heat n=128`.
        exchange_instructions: usize = 3,
        /// The most registers that a thread's patches of all arrays may fill. Case: `heat n=8192`.
        patch_registers: usize = 64,
    }
}
