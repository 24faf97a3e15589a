//! Runs the sortings of a plan, each on temporaries that a routine of its own has filled.

mod network;
mod radix;
mod rows;

use std::borrow::Cow;

use gpu_fuse_core::plan::{Buffer, BufferId, Separated, Sorting};
use gpu_fuse_core::{DType, Plan, Result};
use pulp::Arch;

use self::rows::Rows;
use crate::Prepared;
use crate::machine::Arguments;
use crate::product::Product;
use crate::routine::Routine;
use crate::temporary::Temporary;
use crate::{lower, pool, team};

/// A sorting, with the routine that stores its operands.
#[derive(Debug)]
pub struct Sorter {
    routine: Routine,
    sorting: Sorting,
    buffers: Vec<(BufferId, Buffer)>,
    row_len: usize,
    arch: Arch,
}

/// A routine for each stage of `plan`, the sorters that precede each, and the number of buffers with theirs.
pub fn lower(plan: &Plan, arch: Arch) -> (Vec<Prepared>, Vec<Vec<Sorter>>, usize) {
    let mut extended = Cow::Borrowed(plan);
    let stages = plan.stages.iter().map(|stage| {
        stage.sortings().next().map(|_| stage.separate_sortings(&mut extended.to_mut().buffers))
    });
    let separated: Vec<_> = stages.collect();
    let lower = |(stage, separated): (_, &Option<(Vec<Separated>, _)>)| {
        let (sortings, stage) = separated.as_ref().map_or((&[][..], stage), |(own, rest)| (own, rest));
        let sorters = sortings.iter().map(|sorting| Sorter::new(&extended, sorting, arch)).collect();
        let tiles = || Prepared::Tiles(lower::lower(&extended, stage, arch).into());
        (Product::of(stage).map_or_else(tiles, |product| Prepared::Product(product.into())), sorters)
    };
    let (routines, sorters) = plan.stages.iter().zip(&separated).map(lower).unzip();
    (routines, sorters, extended.buffers.len())
}

impl Sorter {
    fn new(plan: &Plan, separated: &Separated, arch: Arch) -> Sorter {
        Sorter {
            routine: lower::lower(plan, &separated.stage, arch),
            sorting: separated.sorting,
            buffers: separated.buffers.iter().map(|&id| (id, plan.buffers[id].clone())).collect(),
            row_len: separated.stage.row_len(),
            arch,
        }
    }

    /// Makes its temporaries, whose addresses it puts in `buffers`, and leaves its results in them.
    ///
    /// # Safety
    /// `buffers` and `uniforms` are as [`Executable::run`](crate::Executable::run) demands, with all that the stage reads.
    pub unsafe fn run(
        &self,
        buffers: &mut [*mut u8],
        uniforms: &[u64],
        threads: Option<usize>,
    ) -> Result<Vec<Temporary>> {
        let mut memory = self.buffers.iter().map(|own| Temporary::new(&own.1)).collect::<Result<Vec<_>>>()?;
        for ((id, _), memory) in self.buffers.iter().zip(&mut memory) {
            buffers[id.index()] = memory.address();
        }
        // SAFETY: the caller vouches for its buffers, and the routine's own are live.
        unsafe { team::run(&self.routine, Arguments { buffers, uniforms }, threads) }?;
        let rows =
            Rows { len: self.row_len, arch: self.arch, threads: threads.unwrap_or_else(pool::threads) };
        // SAFETY: the routine has written every element of each temporary, and nothing else has them.
        let operands =
            self.buffers.iter().map(|(id, buffer)| unsafe { Keys::of(buffers[id.index()], buffer) });
        use Keys::{Long, Short};
        match (self.sorting, &mut Vec::from_iter(operands)[..]) {
            (Sorting::Sort, [Short(keys)]) => rows.sort(keys, 0)?,
            (Sorting::Sort, [Long(keys)]) => rows.sort(keys, 0)?,
            (Sorting::Sort, [Short(keys), Short(ties)]) => rows.sort_pairs::<_, _, u64>(keys, ties)?,
            (Sorting::Sort, [Short(keys), Long(ties)]) => rows.sort_pairs::<_, _, u128>(keys, ties)?,
            (Sorting::Sort, [Long(keys), Short(ties)]) => rows.sort_pairs::<_, _, u128>(keys, ties)?,
            (Sorting::Sort, [Long(keys), Long(ties)]) => rows.sort_pairs::<_, _, u128>(keys, ties)?,
            (Sorting::Least, [Short(keys), Short(ties), Short(counts)]) => rows.least(keys, ties, counts[0]),
            (Sorting::Least, [Long(keys), Short(ties), Short(counts)]) => rows.least(keys, ties, counts[0]),
            (Sorting::Select, [Short(keys), Short(ranks)]) => rows.select(keys, ranks),
            (Sorting::Select, [Long(keys), Short(ranks)]) => rows.select(keys, ranks),
            _ => unreachable!("a plan for the CPU has no other sorting"),
        }
        Ok(memory)
    }
}

enum Keys<'a> {
    Short(&'a mut [u32]),
    Long(&'a mut [u64]),
}

impl Keys<'_> {
    /// # Safety
    /// `buffer` lies at `address` and is initialised, and nothing else uses it while the result lives.
    unsafe fn of(address: *mut u8, buffer: &Buffer) -> Self {
        // SAFETY: as the caller promises.
        unsafe {
            match buffer.dtype {
                DType::U32 => Keys::Short(std::slice::from_raw_parts_mut(address.cast(), buffer.len)),
                _ => Keys::Long(std::slice::from_raw_parts_mut(address.cast(), buffer.len)),
            }
        }
    }
}
