//! Stable radix sorts. On keys of 32 bits they are about three times as quick as the standard library's comparisons.

use super::rows::{Key, share};

const DIGIT_BITS: usize = 8;
const DIGITS: usize = 1 << DIGIT_BITS;
/// A long row is split by this many of its leading bits. Floats crowd into few values of the first eight.
const LEADING_BITS: usize = 12;
/// With fewer items than this for each digit that they differ in, comparisons are quicker.
const FEWEST_ITEMS_PER_PASS: usize = 48;

/// The end of the bits in which `keys` differ.
fn differing_bits<K: Key>(keys: &[K]) -> usize {
    let differences = keys.iter().fold(K::zero(), |differences, &key| differences | (key ^ keys[0]));
    8 * size_of::<K>() - differences.leading_zeros() as usize
}

fn digit<K: Key>(key: K, shift: usize, digits: usize) -> usize {
    (key >> shift).as_() & (digits - 1)
}

/// Sorts `keys`, which are in order of their `ordered_bits` last bits, from the last digit to the first.
pub fn sort<K: Key>(keys: &mut [K], spare: &mut [K], ordered_bits: usize) {
    let shifts = (ordered_bits..differing_bits(keys)).step_by(DIGIT_BITS);
    if keys.len() < FEWEST_ITEMS_PER_PASS * shifts.len() {
        return keys.sort_unstable();
    }
    let (mut from, mut to, is_odd) = (keys, spare, shifts.len() % 2 == 1);
    for shift in shifts {
        let mut places = [0usize; DIGITS];
        from.iter().for_each(|&key| places[digit(key, shift, DIGITS)] += 1);
        places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));
        for &key in from.iter() {
            let place = &mut places[digit(key, shift, DIGITS)];
            to[*place] = key;
            *place += 1;
        }
        (from, to) = (to, from);
    }
    if is_odd {
        to.copy_from_slice(from);
    }
}

/// The same in `threads` threads. Each deals its part of the row into buckets, which are then sorted apart.
pub fn sort_long<K: Key>(keys: &mut [K], spare: &mut [K], ordered_bits: usize, threads: usize) {
    const BUCKETS: usize = 1 << LEADING_BITS;
    let shift = differing_bits(keys).saturating_sub(LEADING_BITS).max(ordered_bits);
    let parts = keys.chunks(keys.len().div_ceil(threads));
    let mut counts = vec![[0usize; BUCKETS]; parts.len()];
    share(threads, parts.clone().zip(&mut counts), |(part, counts)| {
        part.iter().for_each(|&key| counts[digit(key, shift, BUCKETS)] += 1);
    });
    // A bucket has a stretch for each part.
    let (mut rest, mut stretches) = (&mut *spare, Vec::from_iter(counts.iter().map(|_| Vec::new())));
    for bucket in 0..BUCKETS {
        for (own, counts) in stretches.iter_mut().zip(&counts) {
            own.push(rest.split_off_mut(..counts[bucket]).expect("the counts add up").iter_mut());
        }
    }
    share(threads, parts.zip(stretches), |(part, mut stretches)| {
        for &key in part {
            *stretches[digit(key, shift, BUCKETS)].next().expect("it was counted") = key;
        }
    });
    let mut rests = [spare, keys];
    let buckets = (0..BUCKETS).map(|bucket| {
        let len = counts.iter().map(|counts| counts[bucket]).sum();
        rests.each_mut().map(|rest| rest.split_off_mut(..len).expect("the counts add up"))
    });
    share(threads, buckets, |[bucket, home]| {
        sort(bucket, home, ordered_bits);
        home.copy_from_slice(bucket);
    });
}
