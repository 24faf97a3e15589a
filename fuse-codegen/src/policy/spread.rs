//! Gives more threads to a fold that has few points but much work for each, as a loss over a batch does.

use super::Context;
use super::budget::{floor_power, span_for};
use super::rows::Order;

impl Context<'_> {
    /// The instructions for each item, if a fold's order may follow them. The order of a row that could be in a batch
    /// may not. That of a whole vector may follow its program's count, which ignores the layout.
    fn work_that_may_set_order(&self) -> Option<usize> {
        let demand = self.demand;
        if demand.exact || !demand.stage.fixed_order {
            let [loaded, stored] = demand.item_bytes();
            return Some(demand.work + (loaded + stored) * self.tuning.grid.byte_instructions);
        }
        self.instructions_of_whole_vector()
    }

    /// The program's instructions for each item, if the stage has inexact folds, and all are of a whole vector.
    pub fn instructions_of_whole_vector(&self) -> Option<usize> {
        let monoids = self.demand.stage.steps.iter().filter_map(|step| step.action.monoid());
        let inexact = monoids.map(|monoid| &self.demand.plan.monoids[monoid]).filter(|monoid| !monoid.exact);
        inexact.map(|monoid| monoid.item_instructions).reduce(|a, b| Some(a?.max(b?)))?
    }

    /// `order`, with larger teams and then more parts, until a thread has little work or the GPU is full.
    pub fn spread(&self, order: Order) -> Order {
        let &Context { tuning, demand, .. } = self;
        let Some(work) = self.work_that_may_set_order().filter(|_| demand.folds && demand.commutes) else {
            return order;
        };
        let (parts, items) = (demand.len.div_ceil(order.span), order.span.div_ceil(order.team_size));
        let meeting = tuning.grid.meeting_instructions / tuning.block_threads;
        let room = tuning.wave_blocks * tuning.block_threads / (demand.rows * parts * order.team_size);
        let factor = floor_power(room.min(items).min(2 * items * work / meeting));
        if factor == 1 {
            return order;
        }
        let team_size = (order.team_size * factor).min(tuning.block_threads.max(order.team_size));
        let more_parts = factor * order.team_size / team_size;
        // A row leaves its block only if that saves more than the blocks take to meet.
        let more_parts = if parts == 1 && more_parts <= 2 { 1 } else { more_parts };
        let vector = order.vector.min(floor_power(order.span / (team_size * more_parts)));
        let span = span_for(order.span, more_parts, team_size * vector).min(order.span);
        Order { vector, team_size, span }
    }
}
