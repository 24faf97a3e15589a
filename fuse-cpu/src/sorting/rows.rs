//! Sorts and selects within each row of a buffer. Threads take bands of rows, or share one long row.

use std::sync::Mutex;

use gpu_fuse_core::{Error, ErrorKind, Result};
use num_traits::{AsPrimitive, PrimInt};
use pulp::Arch;

use super::{network, radix};
use crate::pool;

/// The items that are worth waking a thread for.
const ITEMS_PER_TASK: usize = 1 << 14;
/// Up to this length a network beats a radix sort, although its steps for each item grow with the length.
const LONGEST_NETWORK_ROW: usize = 2048;
/// From this length a row outgrows the cache, so it is first split by its leading bits.
const SHORTEST_SPLIT_ROW: usize = 1 << 18;

/// An unsigned integer.
pub trait Key: PrimInt + AsPrimitive<usize> + Send + Sync {}

impl<K: PrimInt + AsPrimitive<usize> + Send + Sync> Key for K {}

/// Runs `work` on each of `tasks`, in up to `threads` threads.
pub fn share<T>(threads: usize, tasks: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let (threads, tasks) = (threads.min(tasks.len()), Mutex::new(tasks));
    let next = || tasks.lock().expect("taking a task does not panic").next();
    pool::together(threads, &|| std::iter::from_fn(next).for_each(&work), &|| ());
}

/// An empty vector with room for `len` items.
pub fn room_for<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let lacking = |error| Error::new(ErrorKind::OutOfMemory, format!("cannot sort {len} elements: {error}"));
    items.try_reserve_exact(len).map_err(lacking).map(|()| items)
}

#[derive(Clone, Copy)]
pub struct Rows {
    pub len: usize,
    pub threads: usize,
    pub arch: Arch,
}

impl Rows {
    /// The rows of a task.
    fn band(self) -> usize {
        ITEMS_PER_TASK.div_ceil(self.len)
    }

    /// Each row is in order of its `ordered_bits` last bits already.
    pub fn sort<K: Key>(self, keys: &mut [K], ordered_bits: usize) -> Result<()> {
        if self.len <= LONGEST_NETWORK_ROW
            && keys.len() >= network::LANES * self.len / 2
            && size_of::<K>() <= size_of::<u64>()
        {
            let bands = keys.chunks_mut(self.band().next_multiple_of(network::LANES) * self.len);
            share(self.threads, bands, |band| network::sort_rows(self.arch, band, self.len));
        } else if self.len < SHORTEST_SPLIT_ROW {
            share(self.threads, keys.chunks_mut(self.band() * self.len), |band| {
                let mut spare = vec![K::zero(); self.len];
                band.chunks_mut(self.len).for_each(|row| radix::sort(row, &mut spare, ordered_bits));
            });
        } else {
            let mut spare = room_for(self.len)?;
            spare.resize(self.len, K::zero());
            keys.chunks_mut(self.len)
                .for_each(|row| radix::sort_long(row, &mut spare, ordered_bits, self.threads));
        }
        Ok(())
    }

    /// Each key and its tie-break are sorted as one integer `P`.
    pub fn sort_pairs<K, T, P>(self, keys: &mut [K], ties: &mut [T]) -> Result<()>
    where
        K: Key + Into<P>,
        T: Key + Into<P>,
        P: Key + AsPrimitive<K> + AsPrimitive<T>,
    {
        let (mut pairs, shift) = (room_for::<P>(keys.len())?, 8 * size_of::<T>());
        pairs.extend(keys.iter().zip(&*ties).map(|(&key, &tie)| key.into() << shift | tie.into()));
        self.sort(&mut pairs, shift)?;
        for ((key, tie), pair) in keys.iter_mut().zip(ties).zip(pairs) {
            (*key, *tie) = ((pair >> shift).as_(), pair.as_());
        }
        Ok(())
    }

    /// Puts the `count` least of each row first, by an insertion sort that most items need not enter.
    pub fn least<K: Key>(self, keys: &mut [K], ties: &mut [u32], count: u32) {
        let (band, count) = (self.band() * self.len, count as usize);
        share(self.threads, keys.chunks_mut(band).zip(ties.chunks_mut(band)), |(keys, ties)| {
            for (keys, ties) in keys.chunks_mut(self.len).zip(ties.chunks_mut(self.len)) {
                for item in 1..keys.len() {
                    let (key, tie, mut place) = (keys[item], ties[item], item.min(count));
                    while place > 0 && key < keys[place - 1] {
                        (keys[place], ties[place]) = (keys[place - 1], ties[place - 1]);
                        place -= 1;
                    }
                    if place < count {
                        (keys[place], ties[place]) = (key, tie);
                    }
                }
            }
        });
    }

    pub fn select<K: Key>(self, keys: &mut [K], ranks: &mut [u32]) {
        let bands = keys.chunks_mut(self.band() * self.len).zip(ranks.chunks_mut(self.band()));
        share(self.threads, bands, |(keys, ranks)| {
            for (row, rank) in keys.chunks_mut(self.len).zip(ranks) {
                let (earlier, &mut found, _) = row.select_nth_unstable(*rank as usize);
                *rank = earlier.iter().filter(|&&key| key == found).count() as u32;
                row[0] = found;
            }
        });
    }
}
