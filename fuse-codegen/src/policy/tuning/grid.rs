//! Figures for how a kernel's blocks meet, and how many share a multiprocessor.

figures! {
    /// Figures for blocks that take tickets, pass states or flush histograms.
    Grid {
        /// The most blocks of a stage whose blocks each take a ticket, since all tickets come from one atomic.
        /// Case: `normalize n=134217728`.
        max_ticket_blocks: usize = 1 << 15,
        /// The most of one whose blocks each flush a histogram, or have too little work to repay a ticket.
        /// Case: `histogram n=134217728`.
        max_flushing_blocks: usize = 4096,
        /// The most of one with a guard. A block may skip all its tiles, and its ticket and its wait are then all its time.
        /// It rises from the first figure to the second where blocks have more points than `guarded_block_points`, since the
        /// last such block would run long after the others. Case: `embedding_update`.
        guarded_blocks: [usize; 2] = [1024, 2048],
        guarded_block_points: usize = 1 << 15,
        /// The blocks that a stage with scattered accesses should have, and the fewest items that each thread then takes.
        /// Case: `embedding_update`.
        scattered_blocks: usize = 16,
        min_scattered_items: usize = 2,
        /// The most threads of one in a kernel with products. So few of its blocks are resident that none hides
        /// another's ticket. Case: `vector_search`.
        max_threads_beside_products: usize = 1 << 17,
        /// The most persistent blocks that go on from one stage to the next. They should all run at once.
        /// Case: `bincount n=67108864 bins=4000000`.
        max_persistent_blocks: usize = 512,
        /// They go on only if the later stages have at most this many times the blocks of the first. No case.
        max_later_work: usize = 2,
        /// The stages after a cluster's may have one point for this many of its own, since a single block runs them.
        /// Case: `cross_entropy_step m=4096 n=128256`.
        cluster_tail_share: usize = 4096,
        /// The instructions, over all its items, that a block gets through in the time that blocks take to meet. A lone
        /// row with more than this for each sweep is shared among blocks. Case: a step of `conjugate_gradient n=128`.
        meeting_instructions: usize = 1 << 17,
        /// The instructions that a multiprocessor gets through in the time that it moves a byte. Case: `izhikevich_step`.
        byte_instructions: usize = 2,
        /// A row of up to this many items is too short to gain by that. No case.
        unshared_len: usize = 4096,
        /// The bytes of scratch that a kernel may take beyond the least, so that independent stages need not wait for
        /// each other's places. A wait costs about as much as moving a few times this. No case.
        scratch_slack_bytes: usize = 1 << 20,
        /// From this many bytes, a pass over an array may push its own start out of the L2 cache.
        /// Case: `normalize n=134217728`.
        evicting_bytes: usize = 16 << 20,
        /// The most blocks of a kernel that overlaps its neighbours, unless it is a thin product. A larger one gains
        /// little, and would leave the next one few multiprocessors. No case.
        overlapping_blocks: usize = 256,
        /// The instructions, over all its items, of a block that may share a multiprocessor for an early start. No case.
        brief_block_instructions: usize = 48 << 10,
        /// The most bytes that a kernel prefetches while it waits for the previous one, whose own data must stay in the
        /// cache. Case: `decode_step`.
        early_bytes: usize = 6 << 20,
        /// The same where a length on the device may leave them unread. Case: `decode_step`.
        early_bounded_bytes: usize = 4 << 20,
        /// The most persistent blocks of a long scan for each multiprocessor. More would start only to leave.
        /// Case: `filter n=134217728`.
        scan_blocks_per_multiprocessor: usize = 8,
        /// From this many tiles to a part, a separate loop for the row's tail costs less than bounds tests in every
        /// tile. Case: `cross_entropy m=4096 n=50257`.
        tail_min_tiles: usize = 4,
        /// The bounds of this many of a tile's last vectors are tested, or of twice as many, or of all. Each further
        /// choice would be another kernel. Case: `softmax m=2048 n=50257`.
        tested_vectors: usize = 4,
        /// The words of other parts' states that a thread asks for at once. Each request is a trip to memory, and each
        /// word takes registers. Case: `stats n=268435456`.
        gathered_words: usize = 4,
        /// The same where states are one word, and a thread has more than `gathered_words` of them.
        /// Case: `sum_abs n=268435456`.
        many_gathered_words: usize = 16,
        /// The fewest bins of a privatised histogram, so that short ones share a kernel.
        /// Case: `histogram n=134217728`.
        histogram_min_bins: usize = 256,
        /// Items of up to this many bytes arrive faster than one privatised histogram can count them.
        /// Case: `confusion_matrix`.
        histogram_narrow_item_bytes: usize = 2,
        /// The most copies that the histogram then has: one for each lane, in its own bank. Case: `grey_levels`.
        histogram_max_copies: usize = 32,
        /// The additions that each copy of a bin must get to repay its flush. No case.
        histogram_additions_per_copy: usize = 4,
    }
}

figures! {
    /// Figures for the second number of `__launch_bounds__`.
    Occupancy {
        /// Up to this many blocks, a grid leaves registers to spare, so the compiler may use all that it likes.
        /// Case: `rmsnorm_backward m=32768 n=4096`.
        small_grid_blocks: usize = 256,
        /// Up to this many instructions an item, a stage is bound by memory and its registers can be estimated.
        /// Case: `softmax m=1024 n=131072`.
        light_instructions: usize = 32,
        /// Above this many items, a held row's blocks are so large that a few registers decide how many fit.
        /// Case: `quantize_rows`.
        long_held_len: usize = 8192,
        /// The registers that a thread needs beside its items, while it loads or does plain work.
        /// Case: `filter n=134217728`.
        plain_spare_registers: usize = 16,
        /// The same with a scan, a subroutine, a large state or an axis of several dimensions.
        /// Case: `cumsum_abs n=134217728`.
        spare_registers: usize = 38,
        /// The registers of a thread that holds many narrow elements, one to a register, beside a large state.
        /// Case: `instance_norm`.
        held_singles_registers: usize = 64,
        /// The registers of a thread that folds segments. It waits for load after load, so many threads must share a
        /// multiprocessor. Case: `gather_segment_max_csr`.
        segment_registers: usize = 64,
        /// A kernel that adds at indices gets as few if it has this many stages. Case: `pillar_features`.
        many_stages: usize = 5,
        /// The blocks of a large scan of 64-bit items that a multiprocessor holds, so that some load while others
        /// wait. Case: `select_keys`.
        wide_scan_blocks: usize = 3,
    }
}
