//! Moves values between a tile and a list of arrays, whose buffer's address is that of its [table](list).

use gpu_fuse_core::list;

use super::Machine;
use super::memory::{element, in_buffer, in_tile, read};
use crate::kernel::Lanes;
use crate::kernel::movers::Transfer;
use crate::routine::{Instruction, Work};
use crate::walk::{Rectangle, Tile, Walk};

impl Machine<'_> {
    /// Runs a load, store or scatter of the list with `table`.
    pub(super) fn run_on_list(&mut self, instruction: &Instruction, table: *mut u8, tile: &Tile) {
        let Instruction { work, inputs, outputs } = instruction;
        let operand = |position: usize| self.values[inputs[position]];
        match *work {
            Work::Load { ref walk, stable, .. } => {
                let (value, offsets) = (outputs[0], (!inputs.is_empty()).then(|| operand(0)));
                // A value that is alike in all lanes must come as a splat, which `load` makes.
                let shift = offsets.map_or(Some(0), |offsets| offsets.is_splat().then(|| read(offsets, 0)));
                if let Some(shift) = shift
                    && let Some(array) = only_array(table, shift, walk, tile)
                {
                    return self.load(value, array, shift, walk, stable, tile);
                }
                let (home, size) = self.home(value);
                self.values[value] = Lanes::dense(home);
                runs(table, walk, offsets, tile, |array, run| {
                    let (from, to) = (in_buffer(array, size, &run), in_tile(Lanes::dense(home), size, &run));
                    self.call(self.movers(size).copy, &Transfer { from, to, counts: run.counts });
                });
            }
            Work::Store { ref walk, .. } => {
                if let Some(array) = only_array(table, 0, walk, tile) {
                    return self.store(inputs[0], array, walk, tile);
                }
                let size = self.home(inputs[0]).1;
                runs(table, walk, None, tile, |array, run| {
                    let (from, to) = (in_tile(operand(0), size, &run), in_buffer(array, size, &run));
                    self.call(self.movers(size).copy, &Transfer { from, to, counts: run.counts });
                });
            }
            Work::Scatter(_) => {
                let size = self.home(inputs[1]).1;
                for lane in (0..tile.lanes()).filter(|&lane| read::<u8>(operand(2), lane) != 0) {
                    let position = read::<i64>(operand(0), lane);
                    self.copy(
                        operand(1).skip(lane, size),
                        element(find(table, position).1, position, size),
                        1,
                        size,
                    );
                }
            }
            _ => unreachable!("a plan only loads from a list and stores to it"),
        }
    }
}

/// The first and last position of the array that holds `position`, and the address of position 0 in it.
fn find(table: *mut u8, position: i64) -> ([i64; 2], *mut u8) {
    // SAFETY: the machine's maker vouches for the table, and a plan's accesses are in bounds.
    let (positions, array) = unsafe { list::find(table, position as usize) };
    ([positions.start as i64, positions.end as i64 - 1], array)
}

/// The array that holds the whole of `tile`, if that is one line. Most tiles are such, and move as for any buffer.
fn only_array(table: *mut u8, shift: i64, walk: &Walk, tile: &Tile) -> Option<*mut u8> {
    let (first, stride) = walk.line(tile).map(|(offset, stride)| (offset + shift, stride))?;
    let ([low, high], array) = find(table, first);
    (low..=high).contains(&(first + stride * (tile.lanes() as i64 - 1))).then_some(array)
}

/// Covers `tile` with lines that each lie in one array. With `offsets`, each lane is a line.
fn runs(
    table: *mut u8,
    walk: &Walk,
    offsets: Option<Lanes>,
    tile: &Tile,
    mut visit: impl FnMut(*mut u8, Rectangle),
) {
    walk.cover(tile, |area| {
        let ([lines, len], [line_stride, stride]) = (area.counts, area.strides);
        for line in 0..lines {
            let mut done = 0;
            while done < len {
                let lane = area.lane + line * area.pitch + done;
                let shift = offsets.map_or(0, |offsets| read::<i64>(offsets, lane));
                let offset = area.offset + line as i64 * line_stride + done as i64 * stride + shift;
                let ([low, high], array) = find(table, offset);
                let room = (if stride > 0 { high } else { low } - offset).checked_div(stride);
                let count = if offsets.is_some() { 1 } else { room.map_or(len, |room| room as usize + 1) };
                let count = count.min(len - done);
                visit(array, Rectangle { lane, offset, counts: [1, count], ..area });
                done += count;
            }
        }
    });
}
