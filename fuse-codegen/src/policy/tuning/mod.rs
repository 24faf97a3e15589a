//! Every tuned figure of the policy, with its unit and its reason.
//!
//! The figures were chosen together, by timing the benchmarks on an H100. No record says which case set
//! which figure. So "Case" names a benchmark whose kernel changes when the figure is halved or doubled:
//! the one to time when retuning it. "No case" means that no benchmark's kernel does.
//!
//! A figure marked "Sets the order" decides an order of additions that we promise to keep, so it must
//! be the same for every GPU. A *point* is one item of one row of a stage.

/// Declares a struct of figures, and their values as its constant `H100`.
macro_rules! figures {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty = $value:expr,)* }) => {
        $(#[$doc])*
        pub(crate) struct $name { $($(#[$field_doc])* pub $field: $kind,)* }

        impl $name {
            pub const H100: $name = $name { $($field: $value,)* };
        }
    };
}

mod classes;
mod columns;
mod grid;
mod loops;
mod maps;
mod miniature;
mod pairs;
mod products;
mod rows;
mod sortings;
mod steps;

pub(crate) use products::Products;
pub(crate) use steps::Literals;

figures! {
    /// The policy's choices. Those that several kinds of stage share are here, and the others in its parts.
    Tuning {
        /// The threads of a block, unless a team needs more or the stage is small. Sets the order.
        /// Case: `stats n=268435456`.
        block_threads: usize = 256,
        /// The threads of a block that gains by covering more: one that flushes a histogram, say, or is alone.
        /// Case: `histogram n=134217728`.
        wide_block_threads: usize = 512,
        /// Enough blocks to fill a large GPU about once. Sets the order. Case: `filter n=134217728`.
        full_grid_blocks: usize = 1024,
        /// About one block for each multiprocessor of a large GPU. Sets the order.
        /// Case: `rmsnorm_backward m=32768 n=4096`.
        wave_blocks: usize = 128,
        /// Up to this many points a stage is *small*: its time is latency, so each thread does as little as it can.
        /// Case: `expert_mixture`.
        small_points: usize = 1 << 15,
        /// From this many points a stage is *large*: its time is bandwidth, so threads keep many loads in flight.
        /// Case: `bincount n=67108864 bins=4000000`.
        large_points: usize = 1 << 22,
        /// The items that a thread takes at once where they are not vectors, to have enough loads in flight.
        /// Case: `softmax m=32768 n=4096`.
        items_per_thread: usize = 16,
        /// The items of a row or column that a thread holds in registers between sweeps. Sets the order.
        /// Case: `instance_norm`.
        held_items: usize = 32,
        /// Above this many held vectors their count is rounded up to a multiple, since each count is another kernel.
        /// Case: `softmax m=2048 n=50257`.
        held_vectors_step: usize = 4,

        /// The unrolled instructions of a tile. Compile time follows them. Case: `stats n=268435456`.
        tile_instructions: usize = 640,
        /// The same where unrolling buys a wider vector, a shared load or one trip to memory fewer.
        /// Case: `argmax_error n=1048576`.
        long_tile_instructions: usize = 1280,
        /// The same where unrolling saves whole sectors: for the fields of records, and for thin held columns.
        /// No case.
        longest_tile_instructions: usize = 2560,
        /// The registers that a thread's loads for one tile may fill, so that enough threads stay resident.
        /// Case: `argmax_error n=134217728`.
        tile_load_registers: usize = 32,
        /// The same in a minor stage, since the hungriest stage sets the registers of the whole kernel.
        /// Case: `cross_entropy m=4096 n=50257`.
        minor_load_registers: usize = 16,
        /// A stage is minor beside a large one that has this many times its points. Case: `lbm_d2q9_step`.
        minor_share: usize = 16,
        /// Up to this many bytes, a fold's state is cheap to hold, combine and pass between threads.
        /// Case: `colour_moments`.
        small_state_bytes: usize = 8,
        /// Up to this stride, in elements, the L1 cache makes a vector that is loaded piecemeal as quick as a whole
        /// one. Case: `grey_scale`.
        near_stride: usize = 4,
        /// The most rows that a thread takes at once, since each has a state of its own.
        /// Case: `nearest_centroid m=1048576 n=512 d=3`.
        max_rows_per_thread: usize = 8,
        /// The neighbouring rows that a thread gathers together, so that they share the work on their index.
        /// Case: `embedding_bag`.
        gathered_rows: usize = 4,

        /// The bytes of a block's shared memory that are kept back for its ticket and its cluster's slots.
        /// Case: `bincount n=67108864 bins=4000000`.
        reserved_shared_bytes: usize = 1024,
        /// The bytes of shared memory for one exchange among a block's warps, above which the tile shrinks.
        /// Case: `filter n=134217728`.
        exchange_bytes: usize = 6 << 10,
        /// The bytes above which a schedule is refused: the exchange is double-buffered in static shared memory.
        /// Case: `histogram n=134217728`.
        max_exchange_bytes: usize = 22 << 10,

        rows: rows::Rows = rows::Rows::H100,
        scans: rows::Scans = rows::Scans::H100,
        classes: classes::Classes = classes::Classes::H100,
        columns: columns::Columns = columns::Columns::H100,
        strips: columns::Strips = columns::Strips::H100,
        loops: loops::Loops = loops::Loops::H100,
        stencils: loops::Stencils = loops::Stencils::H100,
        maps: maps::Maps = maps::Maps::H100,
        transposes: maps::Transposes = maps::Transposes::H100,
        patches: maps::Patches = maps::Patches::H100,
        pairs: pairs::Pairs = pairs::Pairs::H100,
        products: products::Products = products::Products::H100,
        product_costs: products::ProductCosts = products::ProductCosts::H100,
        sortings: sortings::Sortings = sortings::Sortings::H100,
        grid: grid::Grid = grid::Grid::H100,
        occupancy: grid::Occupancy = grid::Occupancy::H100,
        steps: steps::Steps = steps::Steps::H100,
        literals: Literals = Literals::H100,
    }
}
