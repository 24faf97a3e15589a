//! Runs the sortings of a plan, each on temporaries that a routine of its own has filled.

#[cfg(target_arch = "x86_64")]
mod quick;
mod rows;
mod stretch;
#[cfg(target_arch = "x86_64")]
mod vectors;

use std::borrow::Cow;

use gpu_fuse_core::plan::{Buffer, BufferId, Separated, Sorting};
use gpu_fuse_core::{DType, Plan, Result};
use num_traits::PrimInt;
use pulp::Arch;

use self::rows::Rows;
use self::stretch::Stretch;
use crate::Prepared;
use crate::block::HostBlock;
use crate::machine::Arguments;
use crate::product::Product;
use crate::routine::Routine;
use crate::{lower, pool, team};

/// An unsigned integer of 32 or 64 bits.
trait Key: PrimInt + Into<u64> + Send + Sync {
    /// The low bits of `wide`.
    fn narrow(wide: u64) -> Self;

    #[inline(always)]
    fn widen(self) -> u64 {
        self.into()
    }
}

impl Key for u32 {
    fn narrow(wide: u64) -> u32 {
        wide as u32
    }
}

impl Key for u64 {
    fn narrow(wide: u64) -> u64 {
        wide
    }
}

/// A sorting, with the routine that stores its operands.
#[derive(Debug)]
pub struct Sorter {
    routine: Routine,
    sorting: Sorting,
    /// A buffer for each operand. Those from `first_own` on are not the plan's, so it makes them itself.
    buffers: Vec<(BufferId, Buffer)>,
    first_own: BufferId,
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
        let sorters = sortings
            .iter()
            .map(|sorting| Sorter::new(&extended, sorting, plan.buffers.next_key(), arch))
            .collect();
        let tiles = || Prepared::Tiles(lower::lower(&extended, stage, arch).into());
        (Product::of(stage, arch).map_or_else(tiles, |product| Prepared::Product(product.into())), sorters)
    };
    let (routines, sorters) = plan.stages.iter().zip(&separated).map(lower).unzip();
    (routines, sorters, extended.buffers.len())
}

impl Sorter {
    fn new(plan: &Plan, separated: &Separated, first_own: BufferId, arch: Arch) -> Sorter {
        Sorter {
            routine: lower::lower(plan, &separated.stage, arch),
            sorting: separated.sorting,
            buffers: separated.buffers.iter().map(|&id| (id, plan.buffers[id].clone())).collect(),
            first_own,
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
    ) -> Result<Vec<HostBlock>> {
        let mut memory = Vec::new();
        for (id, buffer) in self.buffers.iter().filter(|own| own.0 >= self.first_own) {
            buffers[id.index()] = memory.push_mut(HostBlock::for_buffer(buffer)?).address();
        }
        // SAFETY: the caller vouches for its buffers, and the routine's own are live.
        unsafe { team::run(&self.routine, Arguments { buffers, uniforms }, threads) }?;
        let rows =
            Rows { len: self.row_len, arch: self.arch, threads: threads.unwrap_or_else(pool::threads) };
        // SAFETY: the routine has written every element of each temporary, and nothing else has them.
        let operands =
            self.buffers.iter().map(|(id, buffer)| unsafe { Keys::of(buffers[id.index()], buffer) });
        use Keys::{Long, Short};
        use Sorting::{First, Select};
        match (self.sorting, &mut Vec::from_iter(operands)[..]) {
            (Select, [Short(keys), Short(ranks)]) => rows.select(keys, ranks),
            (Select, [Long(keys), Short(ranks)]) => rows.select(keys, ranks),
            (First { count, tied }, [Short(keys)]) => rows.sort(keys, count, tied),
            (First { count, tied }, [Long(keys)]) => rows.sort(keys, count, tied),
            (First { count, .. }, [Short(keys), Short(ties)]) => rows.sort_pairs(keys, ties, count)?,
            (First { count, .. }, [Short(keys), Long(ties)]) => rows.sort_pairs(keys, ties, count)?,
            (First { count, .. }, [Long(keys), Short(ties)]) => rows.sort_pairs(keys, ties, count)?,
            (First { count, .. }, [Long(keys), Long(ties)]) => rows.sort_pairs(keys, ties, count)?,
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
