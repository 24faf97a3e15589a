//! A partial sort of one stretch of keys, by the best means that the processor has.

use std::ops::Range;

use pulp::Arch;

use super::Key;
#[cfg(target_arch = "x86_64")]
use super::quick;

/// Keys of which some ranks are wanted in their places. Lesser keys then lie before those, and greater ones after.
pub struct Stretch<'a, K> {
    pub keys: &'a mut [K],
    pub wanted: Range<usize>,
    /// After so many more partitions, its pivots have been too poor for the time to stay within n log n.
    pub splits_left: u32,
}

/// `$vector` with `$set` as the processor's vector instructions, or `$plain` where the quicksort knows none.
macro_rules! by_arch {
    ($arch:expr, $set:ident => $vector:expr, $plain:expr) => {
        match $arch {
            #[cfg(target_arch = "x86_64")]
            Arch::V4($set) => $vector,
            #[cfg(target_arch = "x86_64")]
            Arch::V3($set) => $vector,
            _ => $plain,
        }
    };
}

/// Puts the keys of the `wanted` ranks in their places in each row of `len`.
pub fn arrange_rows<K: Key>(arch: Arch, keys: &mut [K], len: usize, wanted: Range<usize>) {
    let plain = |row| Stretch::new(row, wanted.clone()).arrange_by_comparisons();
    by_arch!(arch, set => quick::arrange_rows(set, keys, len, wanted), keys.chunks_mut(len).for_each(plain))
}

impl<'a, K: Key> Stretch<'a, K> {
    pub fn new(keys: &'a mut [K], wanted: Range<usize>) -> Self {
        Stretch { splits_left: 2 * (keys.len() + 1).ilog2(), keys, wanted }
    }

    pub fn arrange(self, arch: Arch) {
        by_arch!(arch, set => quick::arrange(set, self), self.arrange_by_comparisons())
    }

    /// Two stretches that can be arranged apart. This one has thousands of keys, and splits left.
    pub fn split(self, arch: Arch) -> [Self; 2] {
        by_arch!(arch, set => quick::split(set, self), {
            let middle = self.keys.len() / 2;
            self.keys.select_nth_unstable(middle);
            self.split_at(middle)
        })
    }

    /// The two sides of a partition.
    pub fn split_at(self, middle: usize) -> [Self; 2] {
        let (Range { start, end }, splits_left) = (self.wanted, self.splits_left - 1);
        let (low, high) = self.keys.split_at_mut(middle);
        [
            Stretch { keys: low, wanted: start.min(middle)..end.min(middle), splits_left },
            Stretch {
                keys: high,
                wanted: start.saturating_sub(middle)..end.saturating_sub(middle),
                splits_left,
            },
        ]
    }

    pub fn arrange_by_comparisons(self) {
        let Stretch { keys, wanted, .. } = self;
        if wanted.end < keys.len() {
            keys.select_nth_unstable(wanted.end);
        }
        if wanted.start > 0 {
            keys[..wanted.end].select_nth_unstable(wanted.start - 1);
        }
        keys[wanted].sort_unstable();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instruction_sets() -> Vec<Arch> {
        #[cfg(target_arch = "x86_64")]
        let sets = [pulp::x86::V3::try_new().map(Arch::V3), pulp::x86::V4::try_new().map(Arch::V4)];
        #[cfg(not(target_arch = "x86_64"))]
        let sets = [None];
        sets.into_iter().flatten().chain([Arch::Scalar]).collect()
    }

    fn check_rows<K: Key + std::fmt::Debug>() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in (1..=300).chain([511, 1000, 9001, 70_000]) {
            for pattern in 0..6 {
                let key = |k: u64| match pattern {
                    0 => random.u64(..),
                    1 => u64::MAX - random.u64(..3),
                    2 => k,
                    3 => !k,
                    4 => u64::MAX,
                    _ => k % 17 * random.u64(..2),
                };
                let keys: Vec<K> = (0..3 * len as u64).map(key).map(K::narrow).collect();
                let (a, b) = (random.usize(..len), random.usize(..len));
                for wanted in [0..len, 0..a + 1, a..a + 1, a.min(b)..a.max(b) + 1] {
                    for arch in instruction_sets() {
                        let mut got = keys.clone();
                        arrange_rows(arch, &mut got, len, wanted.clone());
                        for (got, row) in got.chunks_mut(len).zip(keys.chunks(len)) {
                            let mut sorted = row.to_vec();
                            sorted.sort_unstable();
                            got[..wanted.start].sort_unstable();
                            got[wanted.end..].sort_unstable();
                            assert!(got == sorted, "{arch:?}, {wanted:?} of {len}, pattern {pattern}");
                        }
                    }
                }
            }
        }
    }

    #[test]
    fn every_instruction_set_places_the_wanted_ranks() {
        check_rows::<u32>();
        check_rows::<u64>();
    }

    #[test]
    fn a_stretch_that_runs_out_of_splits_is_still_sorted() {
        for arch in instruction_sets() {
            let mut keys: Vec<u32> = (0..5000).map(|k| k * 7919 % 5000).collect();
            Stretch { splits_left: 2, ..Stretch::new(&mut keys, 0..5000) }.arrange(arch);
            assert!(keys.into_iter().eq(0..5000));
        }
    }
}
