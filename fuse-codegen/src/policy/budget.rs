//! What a thread can afford: vectors, code, registers and shared memory.

use std::iter::successors;

use gpu_fuse_core::ArraySpec;

use super::demand::{Demand, Stream, access_width};
use super::gpu::REGISTER_BYTES;
use super::{Context, full_vector};
use crate::{Home, Schedule};

/// The greatest power of two up to `n`, or 1.
pub fn floor_power(n: usize) -> usize {
    1 << n.max(1).ilog2()
}

/// `most`, its half and so on, down to `least`.
pub fn halves(most: usize, least: usize) -> impl Iterator<Item = usize> {
    successors(Some(most), |count| Some(count / 2)).take_while(move |&count| count >= least)
}

/// The span that cuts `len` items into about `parts` parts, each a multiple of `granule`.
pub fn span_for(len: usize, parts: usize, granule: usize) -> usize {
    len.div_ceil(parts.max(1)).next_multiple_of(granule)
}

/// At most, the bytes of shared memory for the largest exchange among the block's warps.
pub fn exchange_bytes(demand: &Demand<'_>, schedule: &Schedule) -> usize {
    schedule.exchanged_states(demand.scans || !demand.commutes) * demand.state_bytes
}

impl Context<'_> {
    /// The vectors that a thread sets aside to hold `rounds` of them.
    pub fn held_vectors(&self, rounds: usize) -> usize {
        let step = self.tuning.held_vectors_step;
        if rounds > step { rounds.next_multiple_of(step) } else { rounds }
    }

    /// How many times, up to `wanted`, a thread can repeat the work on `items` items within `instructions`.
    pub fn repeats_within(&self, instructions: usize, items: usize, wanted: usize) -> usize {
        floor_power(wanted.min(instructions / (self.demand.work * items).max(1)))
    }

    /// The same within a tile's usual code.
    pub fn repeats_in_tile(&self, items: usize, wanted: usize) -> usize {
        self.repeats_within(self.tuning.tile_instructions, items, wanted)
    }

    /// The same within a long tile's code.
    pub fn repeats_in_long_tile(&self, items: usize, wanted: usize) -> usize {
        self.repeats_within(self.tuning.long_tile_instructions, items, wanted)
    }

    /// How many times a thread's registers can hold the loads for `items` items.
    pub fn loads_in_flight(&self, items: usize) -> usize {
        let registers =
            if self.is_minor() { self.tuning.minor_load_registers } else { self.tuning.tile_load_registers };
        registers / self.demand.load_registers(items).max(1)
    }

    /// For how many rows a thread's registers can hold the loads of `items` items, apart from those that rows share.
    pub fn rows_in_flight(&self, items: usize) -> usize {
        let own = self.demand.streams.iter().filter(|stream| stream.row_stride != 0 && !stream.stores);
        let bytes: usize = own.map(|stream| items * stream.size).sum();
        self.tuning.tile_load_registers * REGISTER_BYTES / bytes.max(1)
    }

    /// How many times, up to `wanted`, a thread's registers can hold what `items` items gather, which they do not share.
    pub fn gathering(&self, items: usize, wanted: usize) -> usize {
        wanted.min(self.tuning.tile_load_registers.checked_div(items * self.demand.gathers).unwrap_or(wanted))
    }

    /// How many times, up to `wanted`, a thread can repeat both the work and the loads for `items` items.
    pub fn affordable(&self, items: usize, wanted: usize) -> usize {
        self.repeats_in_tile(items, wanted.min(self.loads_in_flight(items)))
    }

    /// The most blocks for a stage whose blocks each take a ticket or flush a histogram.
    pub fn most_costly_blocks(&self) -> usize {
        let grid = &self.tuning.grid;
        let Demand { stage, plan, adds, .. } = *self.demand;
        match adds {
            true => grid.max_flushing_blocks,
            false
                if self.demand.points() >= self.tuning.steps.guarded_min_points
                    && stage.guard(&plan.monoids).is_some() =>
            {
                (self.demand.points() / grid.guarded_block_points)
                    .clamp(grid.guarded_blocks[0], grid.guarded_blocks[1])
            }
            false if plan.stages.iter().any(|own| own.products.is_some()) => {
                grid.max_threads_beside_products / self.threads.unwrap_or(self.tuning.block_threads)
            }
            false => grid.max_ticket_blocks,
        }
    }

    /// The items, up to `most`, for each of a block's `threads` in a stage whose accesses are scattered. A multiprocessor
    /// makes those one at a time, so a short stage is spread over several.
    pub fn scattered_items(&self, threads: usize, most: usize) -> usize {
        let grid = &self.tuning.grid;
        floor_power(self.demand.points() / (threads * grid.scattered_blocks))
            .max(grid.min_scattered_items)
            .min(most)
    }

    /// The items in the widest access to the stage's widest stream.
    pub fn widest_vector(&self) -> usize {
        full_vector(self.demand.element_size())
    }

    /// Whether neighbouring items of every main stream lie so near that the L1 cache merges their loads.
    pub fn items_are_near(&self) -> bool {
        let near = self.tuning.near_stride as u64;
        self.demand.main_streams().all(|stream| stream.item_stride.unsigned_abs() <= near)
    }

    /// Whether `vector` items never cross from one run of the axis to the next, and each of `streams` can move them whole.
    pub fn moves_whole<'s>(&self, vector: usize, mut streams: impl Iterator<Item = &'s Stream<'s>>) -> bool {
        let (demand, axis) = (self.demand, &self.demand.stage.axis);
        let last = demand.last_dimension();
        (axis.len() == 1 || axis.last().is_some_and(|run| run % vector == 0))
            && streams.all(|stream| stream.item_stride == 0 || demand.is_aligned(stream, last, vector))
    }

    /// The vector for a stage whose order is free. Stores must be whole, since no cache merges them.
    pub fn free_vector(&self) -> usize {
        let demand = self.demand;
        let stores = || demand.streams.iter().filter(|stream| stream.stores);
        let most = match self.items_are_near() {
            false if demand.is_transposed_along_axis() && demand.stores_items() => self.widest_vector(),
            false => 1,
            true if demand.is_stencil() || demand.computes_addresses => {
                // No store is whole with less than a register of elements.
                let fewest = stores().map(|stream| REGISTER_BYTES / stream.size).max().unwrap_or(1);
                // Planes as rows make a thread's loads many, and wide ones keep them in few instructions.
                let is_deep =
                    demand.rows > 1 && demand.streams.len() > self.tuning.patches.deep_stencil_accesses;
                let bytes =
                    if is_deep { ArraySpec::ALIGNMENT } else { self.tuning.patches.stencil_vector_bytes };
                (bytes / demand.element_size()).max(fewest)
            }
            true if self.loads_short_runs_singly() => self.tuning.patches.unaligned_run_vector,
            true => self.widest_vector(),
        };
        let mut vectors = halves(self.repeats_in_long_tile(1, most), 2);
        let fits =
            |vector| vector == 2 || demand.load_registers(vector) <= self.tuning.maps.vector_load_registers;
        vectors.find(|&vector| fits(vector) && self.moves_whole(vector, stores())).unwrap_or(1)
    }

    /// Whether a warp would take several runs at once, one element at a time, so that each load touched many lines.
    fn loads_short_runs_singly(&self) -> bool {
        let (demand, vector) = (self.demand, self.widest_vector());
        let last = demand.last_dimension();
        let is_single = |stream: &Stream<'_>| {
            stream.item_stride == 1
                && !stream.stores
                && access_width(demand.plan, stream.access, last, vector) == stream.size
        };
        vector > self.tuning.patches.unaligned_run_vector
            && matches!(demand.stage.axis[..], [.., _, run] if run <= 2 * vector)
            && demand.main_streams().any(is_single)
    }

    /// How many neighbouring rows the streams that are dense across rows can move in one access.
    pub fn row_vector(&self) -> usize {
        let &Context { tuning, demand, .. } = self;
        let dense: Vec<_> = demand.streams.iter().filter(|stream| stream.row_stride == 1).collect();
        let gathered = if demand.gathers_columns() { tuning.gathered_rows } else { 1 };
        let most = if dense.is_empty() { gathered } else { tuning.max_rows_per_thread };
        let Some((extent, slower)) = demand.stage.rows.split_last() else { return 1 };
        let whole = |stream: &Stream<'_>, rows: usize| {
            rows * stream.size <= ArraySpec::ALIGNMENT && demand.is_aligned(stream, slower.len(), rows)
        };
        let suits = |&rows: &usize| extent % rows == 0 && dense.iter().all(|stream| whole(stream, rows));
        halves(most, 2).find(suits).unwrap_or(1)
    }

    /// Shrinks a schedule whose states would crowd shared memory.
    pub fn fit_exchange(&self, schedule: &mut Schedule) {
        let demand = self.demand;
        let crowded = |schedule: &Schedule| exchange_bytes(demand, schedule) > self.tuning.exchange_bytes;
        let can_shorten = (demand.scans || !demand.commutes) && schedule.home != Home::Row;
        while can_shorten && crowded(schedule) && schedule.unroll > 1 {
            schedule.unroll = floor_power(schedule.unroll - 1);
            if demand.scans && schedule.span < demand.len {
                schedule.span = schedule.tile();
            }
        }
        while crowded(schedule) && schedule.spacing > 1 {
            schedule.spacing /= 2;
        }
    }
}
