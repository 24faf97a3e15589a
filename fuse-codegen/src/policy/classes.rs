//! Size classes: which lengths share a kernel.
//!
//! A large stage's time is bandwidth, so its tiles fit its rows closely, and each fit is another kernel. A smaller
//! stage's time is mostly latency, and compiling for it takes as long as many thousands of its calls. So it takes a
//! tile that serves many lengths, and skips the vectors that it lacks. No class changes the order of a fold.

use gpu_fuse_core::plan::{LONGEST_BLOCK_ROW, LONGEST_TREE_ROW};

use super::gpu::WARP;
use super::rows::Order;
use super::{Context, full_vector};
use crate::{Cover, Home, Schedule, Walk};

impl Context<'_> {
    /// Whether the stage is a plain map or fold of flat rows, whose length has no kernel of its own.
    pub fn shares_a_kernel(&self) -> bool {
        let demand = self.demand;
        let [shortest, longest] = self.tuning.classes.round_lengths;
        let is_round = demand.len.is_power_of_two() && (shortest..=longest).contains(&demand.len);
        let is_involved =
            demand.scans || demand.across || demand.adds || demand.stage.pairwise || demand.loop_bytes > 0;
        demand.is_flat() && demand.commutes && !is_round && !is_involved
    }

    /// Whether a lone row that is not held takes the tests and the gather of any length. They slow a medium row by up to
    /// a quarter, so it takes them only beside other stages, whose classes multiply its own.
    pub fn is_general(&self, schedule: &Schedule) -> bool {
        let costs_little =
            self.is_small() || schedule.span >= self.tuning.grid.tail_min_tiles * schedule.tile();
        self.demand.rows == 1 && self.shares_a_kernel() && (costs_little || !self.alone)
    }

    /// Whether the stage has so few teams of `team_size` that small blocks suit it at any length that they take.
    pub fn has_few_teams(&self, team_size: usize) -> bool {
        self.shares_a_kernel()
            && self.demand.rows.saturating_mul(team_size) <= self.tuning.classes.few_threads
    }

    /// One order for a few rows of any length that is folded as a balanced tree.
    pub fn order_for_trees(&self) -> Option<Order> {
        let len = self.demand.len;
        (len <= LONGEST_TREE_ROW && self.has_few_teams(LONGEST_TREE_ROW)).then_some(Order {
            vector: 1,
            team_size: LONGEST_TREE_ROW,
            span: len,
        })
    }

    /// A whole vector is in no batch, so it need not keep the teams that suit many rows of its length.
    /// Up to a block's share, it takes a warp or a block.
    pub fn order_for_whole_vectors(&self) -> Option<Order> {
        let (len, vector) = (self.demand.len, full_vector(self.main_size));
        let is_whole = self.demand.stage.fixed_order && self.instructions_of_whole_vector().is_some();
        let fits_a_warp = len <= WARP * self.tuning.classes.items[0];
        let team_size = if fits_a_warp { WARP } else { self.tuning.block_threads };
        (is_whole && (LONGEST_TREE_ROW + 1..=LONGEST_BLOCK_ROW).contains(&len)).then_some(Order {
            vector,
            team_size,
            span: len,
        })
    }
}

/// Lengthens the one tile that covers a team's row, or its part of a held one, to the next size that lengths share.
/// Gives the vectors that all those lengths have.
pub fn round_tile(context: &Context<'_>, schedule: &mut Schedule) -> Option<usize> {
    let (demand, classes) = (context.demand, &context.tuning.classes);
    let is_one_part = schedule.home == Home::Row || schedule.span == demand.len;
    let is_plain = demand.folds && schedule.spacing == 1 && schedule.rows == 1;
    if !is_one_part || !is_plain || context.is_large() || !context.shares_a_kernel() {
        return None;
    }
    if demand.len <= LONGEST_TREE_ROW {
        return context.order_for_trees().map(|_| 0);
    }
    let own = schedule.span.div_ceil(schedule.team_size * schedule.vector) * schedule.vector;
    let most = match schedule.home {
        Home::Row => usize::MAX,
        _ => context
            .tuning
            .rows
            .items_per_thread
            .min(context.loads_in_flight(schedule.vector) * schedule.vector),
    };
    let items = classes
        .items
        .into_iter()
        .find(|&items| (own..=most).contains(&items) && items % schedule.vector == 0)?;
    let costs_little = items <= 2 * own || demand.points() / own * items <= classes.idle_points;
    (costs_little && items * demand.work <= classes.tile_instructions).then(|| {
        schedule.unroll = items / schedule.vector;
        classes.items.into_iter().rfind(|&fewer| 2 * fewer < items).unwrap_or(0) / schedule.vector
    })
}

/// Once the tiles are laid out: tests the bounds that some other length of the class would need tested.
/// `sure_vectors` is what [`round_tile`] gave.
pub fn test_bounds(context: &Context<'_>, schedule: &mut Schedule, sure_vectors: Option<usize>) {
    let demand = context.demand;
    schedule.ragged = !schedule.run_len(demand.stage).is_multiple_of(schedule.vector);
    if !context.shares_a_kernel() || schedule.cover != Cover::Flat || !demand.folds && !context.waits {
        return;
    }
    // Where there are several rows, the length also sets their alignment, and so the kernel.
    let is_streamed_alone = context.is_general(schedule)
        && schedule.home == Home::Tile
        && schedule.vector > 1
        && demand.work <= context.tuning.occupancy.light_instructions
        && !(demand.is_stencil() || demand.computes_addresses)
        && demand.streams.iter().all(|stream| matches!(stream.item_stride, 0 | 1));
    schedule.ragged |= is_streamed_alone;
    if let Some(sure) = sure_vectors {
        let shortest_part = demand.len - (schedule.parts - 1) * schedule.span;
        schedule.sure_vectors = sure.min(shortest_part / (schedule.team_size * schedule.vector));
    } else if is_streamed_alone && schedule.walk != Walk::WithTail {
        schedule.sure_vectors = 0;
    }
}
