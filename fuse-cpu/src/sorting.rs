//! Sorts and selects within rows that a routine has stored, with the standard library's algorithms.
//!
//! Threads take whole rows. Where there are too few to go round, a row is first split round its median, and the
//! halves are sorted apart.

use std::borrow::Cow;
use std::sync::Mutex;

use gpu_fuse_core::plan::{Buffer, BufferId, Separated, Sorting};
use gpu_fuse_core::{DType, Plan, Result};
use pulp::Arch;

use crate::Prepared;
use crate::machine::Arguments;
use crate::product::Product;
use crate::routine::Routine;
use crate::temporary::Temporary;
use crate::{lower, pool, team};

/// The items that are worth waking a thread for.
const ITEMS_PER_TASK: usize = 1 << 14;

/// A sorting, with the routine that stores its operands.
#[derive(Debug)]
pub struct Sorter {
    routine: Routine,
    sorting: Sorting,
    buffers: Vec<(BufferId, Buffer)>,
    row_len: usize,
}

/// A routine for each stage of `plan`, the sorters that precede each, and the number of buffers with theirs.
pub fn lower(plan: &Plan, arch: Arch) -> (Vec<Prepared>, Vec<Vec<Sorter>>, usize) {
    let mut extended = Cow::Borrowed(plan);
    let stages = plan.stages.iter().map(|stage| match stage.sortings().next() {
        Some(_) => Some(stage.separate_sortings(&mut extended.to_mut().buffers)),
        None => None,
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
        let rows = Rows { len: self.row_len, threads: threads.unwrap_or_else(pool::threads) };
        // SAFETY: the routine has written every element of each temporary, and nothing else has them.
        let mut operands =
            self.buffers.iter().map(|(id, buffer)| unsafe { Keys::of(buffers[id.index()], buffer) });
        use Keys::{Long, Short};
        match (self.sorting, operands.next(), operands.next()) {
            (Sorting::Sort, Some(Short(keys)), None) => rows.sort(keys),
            (Sorting::Sort, Some(Long(keys)), None) => rows.sort(keys),
            (Sorting::Sort, Some(Short(keys)), Some(Short(ties))) => {
                rows.sort_pairs::<_, _, u64>(keys, ties)?
            }
            (Sorting::Sort, Some(Short(keys)), Some(Long(ties))) => {
                rows.sort_pairs::<_, _, u128>(keys, ties)?
            }
            (Sorting::Sort, Some(Long(keys)), Some(Short(ties))) => {
                rows.sort_pairs::<_, _, u128>(keys, ties)?
            }
            (Sorting::Sort, Some(Long(keys)), Some(Long(ties))) => {
                rows.sort_pairs::<_, _, u128>(keys, ties)?
            }
            (Sorting::Select, Some(Short(keys)), Some(Short(ranks))) => rows.select(keys, ranks),
            (Sorting::Select, Some(Long(keys)), Some(Short(ranks))) => rows.select(keys, ranks),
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

#[derive(Clone, Copy)]
struct Rows {
    len: usize,
    threads: usize,
}

impl Rows {
    /// The rows of a task.
    fn band(self) -> usize {
        ITEMS_PER_TASK.div_ceil(self.len)
    }

    fn share<T>(self, tasks: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(T) + Sync) {
        let (threads, tasks) = (self.threads.min(tasks.len()), Mutex::new(tasks));
        let next = || tasks.lock().expect("taking a task does not panic").next();
        pool::together(threads, &|| std::iter::from_fn(next).for_each(&work), &|| ());
    }

    fn sort<K: Ord + Send>(self, keys: &mut [K]) {
        if self.len < ITEMS_PER_TASK {
            let sort_band = |band: &mut [K]| band.chunks_mut(self.len).for_each(<[K]>::sort_unstable);
            return self.share(keys.chunks_mut(self.band() * self.len), sort_band);
        }
        let mut pieces: Vec<_> = keys.chunks_mut(self.len).collect();
        while pieces.len() < self.threads && pieces[0].len() >= 2 * ITEMS_PER_TASK {
            self.share(pieces.iter_mut(), |piece| _ = piece.select_nth_unstable(piece.len() / 2));
            let halves = pieces.into_iter().map(|piece| piece.split_at_mut(piece.len() / 2));
            pieces = halves.flat_map(<[_; 2]>::from).collect();
        }
        self.share(pieces.into_iter(), <[K]>::sort_unstable);
    }

    /// Each key and its tie-break are sorted as one integer `P`.
    fn sort_pairs<K, T, P>(self, keys: &mut [K], ties: &mut [T]) -> Result<()>
    where
        K: Copy + Into<P> + 'static,
        T: Copy + Into<P> + 'static,
        P: num_traits::PrimInt + num_traits::AsPrimitive<K> + num_traits::AsPrimitive<T> + Send,
    {
        let (mut pairs, shift) = (Vec::<P>::new(), 8 * size_of::<T>());
        pairs.try_reserve_exact(keys.len()).map_err(|error| {
            gpu_fuse_core::Error::new(gpu_fuse_core::ErrorKind::OutOfMemory, format!("cannot sort: {error}"))
        })?;
        pairs.extend(keys.iter().zip(&*ties).map(|(&key, &tie)| key.into() << shift | tie.into()));
        self.sort(&mut pairs);
        for ((key, tie), pair) in keys.iter_mut().zip(ties).zip(pairs) {
            (*key, *tie) = ((pair >> shift).as_(), pair.as_());
        }
        Ok(())
    }

    fn select<K: Ord + Copy + Send>(self, keys: &mut [K], ranks: &mut [u32]) {
        let bands = keys.chunks_mut(self.band() * self.len).zip(ranks.chunks_mut(self.band()));
        self.share(bands, |(keys, ranks)| {
            for (row, rank) in keys.chunks_mut(self.len).zip(ranks) {
                let (earlier, &mut found, _) = row.select_nth_unstable(*rank as usize);
                *rank = earlier.iter().filter(|&&key| key == found).count() as u32;
                row[0] = found;
            }
        });
    }
}
