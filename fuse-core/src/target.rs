//! What the checker, the rewrite pass and the planner know of a back end.

/// The longest row that one block of a GPU holds. A longer one stays on chip only in a kernel of one stage.
pub const LONGEST_BLOCK_ROW: usize = 1 << 14;
/// No back end holds a longer row on chip. On a GPU, that takes a cluster of blocks.
pub const LONGEST_HELD_ROW: usize = 8 * LONGEST_BLOCK_ROW;
/// The longest row that one block of a GPU sorts.
pub(crate) const LONGEST_SORTED_ROW: usize = 1 << 13;
/// Neighbouring columns must be held together, so only short ones stay on chip.
pub(crate) const LONGEST_HELD_COLUMN: usize = 1024;
/// Every back end folds a row of at most this many items as one balanced tree. So the planner may unroll such
/// a fold, or leave it a stage, without changing a bit.
pub const LONGEST_TREE_ROW: usize = 16;
/// The CPU reads so many items of a [span](crate::plan::Action::Span) together.
pub const SHORTEST_SPANNED_AXIS: usize = 16;
/// The most fields of a record, such as the channels of a pixel, that get code of their own.
pub(crate) const MOST_FIELDS: usize = 4;
/// The most fields of a record in an output that one thread stores.
pub(crate) const LONGEST_RECORD: usize = 16;
/// A fold this short, such as one over a pixel's channels, is best unrolled, and may be so many times over.
pub(crate) const TINY_FOLD: usize = 4;
/// With no tensor cores to lose, a GPU is quickest at a product of up to this many terms if it unrolls their sum.
pub(crate) const LONGEST_UNROLLED_INNER: usize = 8;

/// The most points that one entry of a loop may have for a GPU to keep it on chip. Ordinary stages serve a larger one better.
pub(crate) const MOST_RESIDENT_POINTS: usize = 1 << 21;

/// How a back end wants its plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PlanOptions {
    /// Whether to fuse. If not, each operation of the program stores its result, at [wide](crate::DType::wide)
    /// precision so that the arithmetic is unchanged, and the stages must run one after another.
    pub fuse: bool,
    /// The longest row that one stage may sweep more than once. A longer one is folded by one
    /// stage and used by the next, so that many threads can share it.
    pub longest_row: usize,
    /// Whether it runs [loops](crate::plan::Action::Loop). If not, such folds are unrolled.
    pub loops: bool,
    /// Whether it has threads and arithmetic to spare, as a GPU has. It then gets smaller groups of
    /// rows, and a costlier fold where that saves a pass over memory.
    pub many_threads: bool,
    /// How many neighbouring items of a row it may take together. A row whose order is fixed is cut into
    /// dimensions only at multiples of this.
    pub row_vector: usize,
    /// Whether means, variances and norms leave out the scaled sums that keep them in range. The plan then gives the same
    /// bits, or a fault where it would need one of those sums.
    pub unscaled_sums: bool,
}

/// What the checker knows of a back end, since its choices decide which faults a program has. The default suits a GPU.
#[derive(Clone, Copy, Default)]
pub(crate) struct CheckOptions {
    /// The opposite of [`PlanOptions::many_threads`].
    pub few_threads: bool,
    pub unscaled_sums: bool,
}

impl From<PlanOptions> for CheckOptions {
    fn from(PlanOptions { many_threads, unscaled_sums, .. }: PlanOptions) -> CheckOptions {
        CheckOptions { few_threads: !many_threads, unscaled_sums }
    }
}
