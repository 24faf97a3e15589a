//! Sorts and selects within each row of a buffer. Threads take bands of rows, or share one long row.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use gpu_fuse_core::Result;
use pulp::Arch;

use super::stretch::arrange_rows;
use super::{Key, Stretch};
use crate::block::HostBlock;
use crate::pool::share;

/// The items that are worth waking a thread for.
const ITEMS_PER_TASK: usize = 1 << 14;
/// A shared row is split into about this many stretches for each thread, so that the threads end together.
const STRETCHES_PER_THREAD: usize = 8;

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

    /// Runs `work` on each of `bands`, with the threads that it may use itself.
    fn each<T>(self, bands: impl ExactSizeIterator<Item = T> + Send, work: impl Fn(Rows, T) + Sync) {
        if self.len >= 4 * ITEMS_PER_TASK && bands.len() < 2 * self.threads {
            return bands.for_each(|row| work(self, row));
        }
        share(self.threads, bands, |band| work(Rows { threads: 1, ..self }, band));
    }

    /// Puts the keys of the `wanted` ranks in their places. Only a single row may have several threads.
    fn arrange<K: Key>(self, keys: &mut [K], wanted: Range<usize>) {
        if self.threads == 1 {
            return arrange_rows(self.arch, keys, self.len, wanted);
        }
        let longest = (wanted.len() / (STRETCHES_PER_THREAD * self.threads)).max(ITEMS_PER_TASK);
        let (mut stretches, mut short) = (vec![Stretch::new(keys, wanted)], Vec::new());
        while !stretches.is_empty() {
            short.extend(stretches.extract_if(.., |own| own.wanted.len() <= longest || own.splits_left == 0));
            let halves = Mutex::new(Vec::new());
            share(self.threads, stretches.into_iter(), |stretch| {
                let own = stretch.split(self.arch);
                halves.lock().expect("adding to it does not panic").extend(own);
            });
            stretches = halves.into_inner().expect("adding to it does not panic");
        }
        share(self.threads, short.into_iter(), |stretch| stretch.arrange(self.arch));
    }

    /// Puts the `count` least keys of each row first, in order. The key `tied` and the next keep the order that they have.
    pub fn sort<K: Key>(self, keys: &mut [K], count: usize, tied: Option<u64>) {
        self.each(keys.chunks_mut(self.band() * self.len), |rows, keys| {
            let has_both = |&low: &K| {
                let both = |(a, b), &key| (a | (key == low), b | (key == low + K::one()));
                self.arch.dispatch(
                    #[inline(always)]
                    || keys.iter().fold((false, false), both) == (true, true),
                )
            };
            let Some(low) = tied.map(K::narrow).filter(has_both) else { return rows.arrange(keys, 0..count) };
            let mut equals = Vec::new();
            for row in keys.chunks_mut(self.len) {
                equals.clear();
                equals.extend(row.iter().filter(|&key| (low..=low + K::one()).contains(key)));
                rows.arrange(row, 0..count);
                let first = row[..count].partition_point(|&key| key < low);
                row[first..count].iter_mut().zip(&equals).for_each(|(key, &own)| *key = own);
            }
        });
    }

    /// The same for keys and their tie-breaks, which ascend along each row.
    pub fn sort_pairs<K: Key, T: Key>(self, keys: &mut [K], ties: &mut [T], count: usize) -> Result<()> {
        let (band, failure) = (self.band() * self.len, OnceLock::new());
        self.each(keys.chunks_mut(band).zip(ties.chunks_mut(band)), |rows, (keys, ties)| {
            let sorted = match size_of::<(K, T)>() {
                8 => rows.sort_joined(keys, ties, count),
                _ => rows.sort_by_prefixes(keys, ties, count),
            };
            sorted.unwrap_or_else(|error| _ = failure.set(error));
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Calls `work` on stretches of the two, with the position of each, in vector instructions.
    fn zip<A: Send, B: Send>(self, a: &mut [A], b: &mut [B], work: impl Fn(usize, &mut A, &mut B) + Sync) {
        let pieces = a.chunks_mut(ITEMS_PER_TASK).zip(b.chunks_mut(ITEMS_PER_TASK)).enumerate();
        share(self.threads, pieces, |(piece, (a, b))| {
            self.arch.dispatch(
                #[inline(always)]
                || {
                    for (k, (a, b)) in a.iter_mut().zip(b).enumerate() {
                        work(piece * ITEMS_PER_TASK + k, a, b);
                    }
                },
            )
        });
    }

    /// A key and a tie-break of 32 bits each are sorted as one integer.
    fn sort_joined<K: Key, T: Key>(self, keys: &mut [K], ties: &mut [T], count: usize) -> Result<()> {
        let mut memory = HostBlock::new(8 * keys.len(), false)?;
        let pairs = memory.elements::<u64>(keys.len());
        self.zip(pairs, keys, |_, pair, key| *pair = key.widen() << 32);
        self.zip(pairs, ties, |_, pair, tie| *pair |= tie.widen());
        self.arrange(pairs, 0..count);
        self.zip(pairs, keys, |_, pair, key| *key = K::narrow(*pair >> 32));
        self.zip(pairs, ties, |_, pair, tie| *tie = T::narrow(*pair));
        Ok(())
    }

    /// A wider key is sorted by as many of its leading bits as fit one integer with its position. The few that
    /// share those are then sorted by the rest.
    fn sort_by_prefixes<K: Key, T: Key>(self, keys: &mut [K], ties: &mut [T], count: usize) -> Result<()> {
        let mut memory = HostBlock::new(16 * keys.len(), false)?;
        let (pairs, moved) = memory.elements::<u64>(2 * keys.len()).split_at_mut(keys.len());
        let (least, greatest) = self.arch.dispatch(
            #[inline(always)]
            || {
                keys.iter()
                    .fold((u64::MAX, 0), |(low, high), key| (key.widen().min(low), key.widen().max(high)))
            },
        );
        let position_bits = keys.len().next_power_of_two().ilog2();
        let dropped_bits = position_bits.saturating_sub((greatest - least).leading_zeros());
        let position = |pair: u64| (pair & ((1 << position_bits) - 1)) as usize;
        self.zip(pairs, keys, |k, pair, key| {
            *pair = (key.widen() - least) >> dropped_bits << position_bits | k as u64
        });
        self.arrange(pairs, 0..count);
        for row in pairs.chunks_mut(self.len).take_while(|_| dropped_bits > 0) {
            // Keys that are not wanted by their prefix and position may be by their last bits.
            let (prefix, mut end) = (row[count - 1] >> position_bits, count);
            for later in count..row.len() {
                if row[later] >> position_bits == prefix {
                    row.swap(end, later);
                    end += 1;
                }
            }
            for run in
                row[..end].chunk_by_mut(|a, b| (a ^ b) >> position_bits == 0).filter(|run| run.len() > 1)
            {
                for pair in run.iter_mut() {
                    let rest = (keys[position(*pair)].widen() - least) & ((1 << dropped_bits) - 1);
                    *pair = rest << position_bits | position(*pair) as u64;
                }
                Stretch::new(run, 0..run.len()).arrange(self.arch);
            }
        }
        self.zip(pairs, moved, |_, pair, moved| {
            (*moved, *pair) = (keys[position(*pair)].widen(), ties[position(*pair)].widen());
        });
        self.zip(moved, keys, |_, moved, key| *key = K::narrow(*moved));
        self.zip(pairs, ties, |_, moved, tie| *tie = T::narrow(*moved));
        Ok(())
    }

    /// Leaves the key of each row's rank at its start, and in place of the rank, how many equal keys precede it.
    pub fn select<K: Key>(self, keys: &mut [K], ranks: &mut [u32]) {
        let bands = keys.chunks_mut(self.band() * self.len).zip(ranks.chunks_mut(self.band()));
        share(self.threads, bands, |(keys, ranks)| {
            for (row, rank) in keys.chunks_mut(self.len).zip(ranks) {
                let place = *rank as usize;
                Stretch::new(row, place..place + 1).arrange(self.arch);
                let found = row[place];
                *rank = self.arch.dispatch(
                    #[inline(always)]
                    || row[..place].iter().map(|&key| u32::from(key == found)).sum(),
                );
                row[0] = found;
            }
        });
    }
}
