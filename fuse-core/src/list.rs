//! The table through which both back ends find the elements of a list of arrays.
//!
//! A list is one buffer of a plan, whose positions run through its arrays in turn. The buffer's address is that of its
//! table, so no kernel depends on how many arrays there are, or on their sizes. `list.cuh` reads the same layout.

use std::ops::Range;

/// The positions are cut into at most this many equal buckets, so that a search covers only the arrays of one bucket.
const BUCKETS: usize = 1024;

/// The start of a table. An [`Entry`] for each array that has elements follows it.
#[repr(C, align(16))]
struct Header {
    /// The logarithm of a bucket's size.
    shift: u64,
    /// The entry that holds the first position of each bucket. Past the list's end, it is the last entry.
    firsts: [u16; BUCKETS + 4],
}

#[repr(C)]
struct Entry {
    /// The position after the array's last.
    end: u64,
    /// Where position 0 would be if the array reached back to it, in bytes from the table.
    origin: u64,
}

/// The size of the table for a list of `arrays` that have elements.
pub fn table_bytes(arrays: usize) -> usize {
    size_of::<Header>() + arrays * size_of::<Entry>()
}

/// The table to put at `address`, which is aligned to 16 bytes. `arrays` has the address and the length of each
/// array that has elements, each of `size` bytes.
pub fn table(address: usize, arrays: &[(usize, usize)], size: usize) -> Vec<u8> {
    let ends = arrays.iter().scan(0, |end, &(_, len)| {
        *end += len;
        Some(*end)
    });
    let ends: Vec<usize> = ends.collect();
    let shift = ends.last().map_or(0, |len| len.div_ceil(BUCKETS).next_power_of_two().ilog2());
    let mut bytes = Vec::from(u64::from(shift).to_ne_bytes());
    let mut first = 0;
    for bucket in 0..BUCKETS + 4 {
        while first + 1 < ends.len() && ends[first] <= bucket << shift {
            first += 1;
        }
        bytes.extend((first as u16).to_ne_bytes());
    }
    for (&(start, len), end) in arrays.iter().zip(ends) {
        let origin = start.wrapping_sub((end - len) * size).wrapping_sub(address);
        bytes.extend([end, origin].into_iter().flat_map(|word| (word as u64).to_ne_bytes()));
    }
    bytes
}

/// The positions of the array that holds `position`, and the address at which position 0 would be in it.
///
/// # Safety
/// `address` holds a [`table`], and `position` is inside its list.
pub unsafe fn find(address: *const u8, position: usize) -> (Range<usize>, *mut u8) {
    // SAFETY: a table starts with its header.
    let header = unsafe { &*address.cast::<Header>() };
    let [first, last] = [0, 1].map(|next| usize::from(header.firsts[(position >> header.shift) + next]));
    // SAFETY: the header names only entries that follow it.
    let entries =
        unsafe { std::slice::from_raw_parts(address.add(size_of::<Header>()).cast::<Entry>(), last + 1) };
    let found = first + entries[first..last].partition_point(|entry| entry.end <= position as u64);
    let start = found.checked_sub(1).map_or(0, |before| entries[before].end as usize);
    let origin = address.addr().wrapping_add(entries[found].origin as usize);
    (start..entries[found].end as usize, std::ptr::with_exposed_provenance_mut(origin))
}
