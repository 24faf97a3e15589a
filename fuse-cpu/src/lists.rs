//! Joins lists of arrays for a matrix product, whose routine takes each operand as one run of memory.

use gpu_fuse_core::plan::{Buffer, BufferId};
use gpu_fuse_core::{Result, list};

use crate::block::HostBlock;

/// `buffers`, with a copy in place of each of `lists`, and the memory of those copies.
///
/// # Safety
/// `buffers` has the table of each list, as [`Executable::run`](crate::Executable::run) demands.
pub unsafe fn joined<'a>(
    buffers: &[*mut u8],
    lists: impl Iterator<Item = &'a (BufferId, Buffer)>,
) -> Result<(Vec<*mut u8>, Vec<HostBlock>)> {
    let (mut buffers, mut copies) = (buffers.to_vec(), Vec::new());
    for (id, buffer) in lists {
        let (copy, size) = (copies.push_mut(HostBlock::for_buffer(buffer)?).address(), buffer.dtype.size());
        let (table, mut done) = (std::mem::replace(&mut buffers[id.index()], copy), 0);
        while done < buffer.len {
            // SAFETY: the position is inside the list, and the copy has room for the whole list.
            unsafe {
                let (positions, origin) = list::find(table, done);
                copy.add(done * size)
                    .copy_from_nonoverlapping(origin.wrapping_add(done * size), positions.len() * size);
                done = positions.end;
            }
        }
    }
    Ok((buffers, copies))
}
