//! Sorts many short rows at once, each in one lane of the vectors, by Batcher's merge exchange (Knuth's algorithm 5.2.2 M).

use pulp::Arch;

use super::rows::Key;

/// The rows that are sorted together.
pub const LANES: usize = 16;

pub fn sort_rows<K: Key>(arch: Arch, keys: &mut [K], len: usize) {
    let mut columns = vec![[K::zero(); LANES]; len];
    for rows in keys.chunks_mut(LANES * len) {
        for (lane, row) in rows.chunks(len).enumerate() {
            columns.iter_mut().zip(row).for_each(|(column, &key)| column[lane] = key);
        }
        arch.dispatch(
            #[inline(always)]
            || sort_lanes(&mut columns),
        );
        for (lane, row) in rows.chunks_mut(len).enumerate() {
            columns.iter().zip(row).for_each(|(column, key)| *key = column[lane]);
        }
    }
}

#[inline(always)]
fn sort_lanes<K: Key>(columns: &mut [[K; LANES]]) {
    let (len, levels) = (columns.len(), columns.len().next_power_of_two().ilog2());
    for level in (0..levels).rev() {
        let run = 1 << level;
        // Each step compares every other run of items, from `first` on, with those that lie `gap` further.
        let later = (level + 1..levels).rev().map(|wider| (run, (1 << wider) - run));
        for (first, gap) in [(0, run)].into_iter().chain(later) {
            let mut item = first;
            while item + gap < len {
                let (a, b) = (columns[item], columns[item + gap]);
                columns[item] = std::array::from_fn(|lane| a[lane].min(b[lane]));
                columns[item + gap] = std::array::from_fn(|lane| a[lane].max(b[lane]));
                item += 1;
                item += (item ^ first) & run;
            }
        }
    }
}
