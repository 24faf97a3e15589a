//! A quicksort on vector instructions, after Bramas (2017) and Blacher, Giesen and Kühne (2021).
//!
//! It partitions a vector at a time, in place, and sorts short stretches by a bitonic network. It leaves alone any
//! stretch that holds no wanted rank, so it is a quickselect too.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::vectors::Vectors;
use super::{Key, Stretch};

/// The most vectors that the network sorts.
const NETWORK_VECTORS: usize = 16;
/// The vectors that a partition reads between two choices of the end to read from.
const RUN: usize = 4;
/// A stretch from this length on is worth a pivot from a larger sample.
const LONG: usize = 1 << 13;

const fn lanes<V: Vectors, K>() -> usize {
    size_of::<V::Vector>() / size_of::<K>()
}

/// Puts the keys of the `wanted` ranks in their places in each row of `len`.
pub fn arrange_rows<V: Vectors, K: Key>(set: V, keys: &mut [K], len: usize, wanted: Range<usize>) {
    if len <= lanes::<V, K>() {
        return set.vectorize(
            #[inline(always)]
            || {
                // A masked store makes an overlapping load wait, so each row is loaded before the last is stored.
                let mut sorted = set.load_padded::<K>(&[]);
                for first in (0..=keys.len()).step_by(len) {
                    let row = set.load_padded(&keys[first..keys.len().min(first + len)]);
                    set.store_first(sorted, &mut keys[first.saturating_sub(len)..first]);
                    sorted = sort_lanes::<V, K>(set, row, len);
                }
            },
        );
    }
    keys.chunks_mut(len).for_each(|keys| arrange(set, Stretch::new(keys, wanted.clone())));
}

pub fn arrange<V: Vectors, K: Key>(set: V, mut stretch: Stretch<'_, K>) {
    while !stretch.wanted.is_empty() {
        if stretch.keys.len() <= NETWORK_VECTORS * lanes::<V, K>() {
            return network(set, stretch.keys);
        } else if stretch.splits_left == 0 {
            return stretch.arrange_by_comparisons();
        }
        let [low, high] = split(set, stretch);
        arrange(set, low);
        stretch = high;
    }
}

/// Partitions a stretch that is too long for the network round the median of a sample.
pub fn split<V: Vectors, K: Key>(set: V, stretch: Stretch<'_, K>) -> [Stretch<'_, K>; 2] {
    let (keys, mut sample) = (&mut *stretch.keys, [K::zero(); 64]);
    let sample = &mut sample[..if keys.len() < LONG { 16 } else { 64 }];
    let step = keys.len() / sample.len();
    sample.iter_mut().enumerate().for_each(|(k, key)| *key = keys[k * step + step / 2]);
    network(set, sample);
    // A selection aims just past its ranks, on the side of the middle, so that little is left.
    let (wanted, middle) = (&stretch.wanted, sample.len() / 2);
    let margin = sample.len() / 8;
    let place = middle.min(wanted.end / step + margin).max((wanted.start / step).saturating_sub(margin));
    let pivot = sample[place.min(sample.len() - 2)];
    match partition(set, keys, pivot) {
        // The pivot is the least key. Its equals are set apart, and are then in their places.
        0 => {
            let equals = pivot.checked_add(&K::one()).map_or(keys.len(), |next| partition(set, keys, next));
            let [equals, greater] = stretch.split_at(equals);
            [Stretch { wanted: 0..0, ..equals }, greater]
        }
        below => stretch.split_at(below),
    }
}

/// Moves the keys below `pivot` to the start, and gives their number. There are at least two runs of vectors.
///
/// Setting a run aside at each end leaves room there. Each vector is stored whole at both ends, and each end keeps
/// its own lanes. The next run comes from the end with less room, so neither runs out.
fn partition<V: Vectors, K: Key>(set: V, keys: &mut [K], pivot: K) -> usize {
    assert!(keys.len() >= 2 * RUN * lanes::<V, K>());
    set.vectorize(
        #[inline(always)]
        // SAFETY: all ranges are within the slice. Reads are of `unread`, and writes are to the room round it.
        || unsafe {
            let (len, lanes, run) = (keys.len(), lanes::<V, K>(), RUN * lanes::<V, K>());
            let (start, pivots) = (keys.as_mut_ptr(), set.splat(pivot));
            let read = |first: usize| start.add(first).cast::<[V::Vector; RUN]>().read_unaligned();
            let (mut unread, mut unwritten) = (run..len - run, 0..len);
            let ends = [read(0), read(unread.end)];
            macro_rules! deal {
                ($vector:expr) => {{
                    let (vector, below) = set.split::<K>($vector, pivots);
                    start.add(unwritten.start).cast::<V::Vector>().write_unaligned(vector);
                    start.add(unwritten.end - lanes).cast::<V::Vector>().write_unaligned(vector);
                    unwritten = unwritten.start + below..unwritten.end + below - lanes;
                }};
            }
            while unread.end - unread.start >= run {
                let vectors = if unread.start - unwritten.start <= unwritten.end - unread.end {
                    unread.start += run;
                    read(unread.start - run)
                } else {
                    unread.end -= run;
                    read(unread.end)
                };
                for vector in vectors {
                    deal!(vector);
                }
            }
            // Less than a run is left. Once that is read too, all between the ends is room.
            let (rest, count) = (read(unread.start), unread.end - unread.start);
            let odd = std::slice::from_raw_parts(start.add(unread.end - count % lanes), count % lanes);
            let odd = set.load_padded(odd);
            for &key in std::slice::from_raw_parts((&raw const odd).cast::<K>(), count % lanes) {
                let below = usize::from(key < pivot);
                (*start.add(unwritten.start), *start.add(unwritten.end - 1)) = (key, key);
                unwritten = unwritten.start + below..unwritten.end + below - 1;
            }
            for &vector in &rest[..count / lanes] {
                deal!(vector);
            }
            for &vector in ends.as_flattened() {
                deal!(vector);
            }
            unwritten.start
        },
    )
}

/// Sorts up to [`NETWORK_VECTORS`] of keys. Every comparison puts the lesser key first, so one with a vector past
/// the end would change nothing, and is left out.
fn network<V: Vectors, K: Key>(set: V, keys: &mut [K]) {
    set.vectorize(
        #[inline(always)]
        || {
            let lanes = lanes::<V, K>();
            let count = keys.len().div_ceil(lanes);
            let mut room = [MaybeUninit::<V::Vector>::uninit(); NETWORK_VECTORS];
            for (k, vector) in room[..count].iter_mut().enumerate() {
                vector.write(sort_lanes::<V, K>(set, set.load_padded(&keys[k * lanes..]), lanes));
            }
            // SAFETY: these have just been written.
            let vectors = unsafe { room[..count].assume_init_mut() };
            let mut run = 1;
            while run < count {
                // The second run of each pair is compared backwards, which leaves two bitonic halves.
                for high in with_bit(run, count) {
                    let low = high ^ (2 * run - 1);
                    let reversed = set.swap::<K>(vectors[high], lanes - 1);
                    [vectors[low], vectors[high]] = set.order::<K>(vectors[low], reversed);
                }
                let mut gap = run / 2;
                while gap > 0 {
                    for high in with_bit(gap, count) {
                        [vectors[high - gap], vectors[high]] =
                            set.order::<K>(vectors[high - gap], vectors[high]);
                    }
                    gap /= 2;
                }
                for vector in vectors.iter_mut() {
                    *vector = merge_lanes::<V, K>(set, *vector, lanes);
                }
                run *= 2;
            }
            // SAFETY: the vectors are made of keys.
            let sorted = unsafe { std::slice::from_raw_parts(vectors.as_ptr().cast::<K>(), keys.len()) };
            // The last store overlaps the one before. One that reached past the end would make the next load wait.
            let last = keys.len().saturating_sub(lanes);
            for first in (0..count).map(|k| last.min(k * lanes)) {
                set.store_first(set.load_padded(&sorted[first..]), &mut keys[first..]);
            }
        },
    );
}

/// The numbers below `count` that have `bit`.
#[inline(always)]
fn with_bit(bit: usize, count: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(bit), move |number| Some((number + 1) | bit))
        .take_while(move |&number| number < count)
}

/// Orders each lane with the one whose number differs by `flip`.
#[inline(always)]
fn exchange<V: Vectors, K: Key>(set: V, keys: V::Vector, flip: usize) -> V::Vector {
    let [lesser, greater] = set.order::<K>(keys, set.swap::<K>(keys, flip));
    set.blend::<K>(lesser, greater, 1 << flip.ilog2())
}

/// Sorts each bitonic run of `len` lanes.
#[inline(always)]
fn merge_lanes<V: Vectors, K: Key>(set: V, mut keys: V::Vector, len: usize) -> V::Vector {
    for gap in [8, 4, 2, 1] {
        if gap < len {
            keys = exchange::<V, K>(set, keys, gap);
        }
    }
    keys
}

/// Sorts a vector whose lanes from `len` on are padding.
#[inline(always)]
fn sort_lanes<V: Vectors, K: Key>(set: V, mut keys: V::Vector, len: usize) -> V::Vector {
    macro_rules! merge_runs {
        ($($run:literal)*) => {$(
            if $run < len.min(lanes::<V, K>()) {
                keys = merge_lanes::<V, K>(set, exchange::<V, K>(set, keys, 2 * $run - 1), $run);
            }
        )*};
    }
    merge_runs!(1 2 4 8);
    keys
}
