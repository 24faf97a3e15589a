//! Moves values between a plan's buffers and a tile.

use gpu_fuse_core::plan::Span;

use super::Machine;
use crate::kernel::movers::{Gather, Grid, Ramp, Transfer};
use crate::kernel::span::Spans;
use crate::kernel::{self, BLOCK, Cache, Kernel, Lanes};
use crate::routine::{Instruction, Value};
use crate::walk::{Rectangle, Tile, Walk};

impl Machine<'_> {
    pub(super) fn index(&mut self, value: Value, walk: &Walk, tile: &Tile) {
        if let Some((position, 0)) = walk.line(tile) {
            return self.splat_bits(value, position as u64);
        }
        let (home, size) = self.home(value);
        self.values[value] = Lanes::dense(home);
        walk.cover(tile, |area| {
            let to = in_tile(self.values[value], size, &area);
            let ramp = Ramp { first: area.offset, steps: area.strides, to, counts: area.counts };
            self.call(self.movers(size).ramp, &ramp);
        });
    }

    pub(super) fn load(
        &mut self,
        value: Value,
        buffer: *mut u8,
        shift: i64,
        walk: &Walk,
        stable: bool,
        tile: &Tile,
    ) {
        let (home, size) = self.home(value);
        let buffer = element(buffer, shift, size);

        match walk.line(tile) {
            Some((offset, 0)) => self.splat(value, element(buffer, offset, size)),
            Some((offset, 1)) if stable && tile.lanes() >= BLOCK => {
                let start = element(buffer, offset, size);
                self.expect(walk, start, tile.lanes(), size);
                self.values[value] = Lanes::dense(start);
            }
            _ => {
                self.values[value] = Lanes::dense(home);
                walk.cover(tile, |area| {
                    let (from, to) =
                        (in_buffer(buffer, size, &area), in_tile(self.values[value], size, &area));
                    self.call(self.movers(size).copy, &Transfer { from, to, counts: area.counts });
                    prefetch_lines(from, area.counts, walk.lead, size);
                });
            }
        }
    }

    pub(super) fn gather(&mut self, value: Value, buffer: *mut u8, walk: &Walk, offsets: Lanes, tile: &Tile) {
        let (home, size) = self.home(value);
        self.values[value] = Lanes::dense(home);
        walk.cover(tile, |area| {
            let (from, to) = (in_buffer(buffer, size, &area), in_tile(self.values[value], size, &area));
            let offsets = offsets.skip(area.lane, size_of::<i64>()).start.cast();
            self.call(
                self.movers(size).gather,
                &Gather { transfer: Transfer { from, to, counts: area.counts }, offsets },
            );
        });
    }

    pub(super) fn load_rows(
        &mut self,
        value: Value,
        buffer: *mut u8,
        walk: &Walk,
        offsets: Value,
        tile: &Tile,
    ) {
        let (home, size) = self.home(value);
        self.values[value] = Lanes::dense(home);
        // The processor cannot foresee where a row starts, so all are asked for before the first is copied.
        for (row, own) in tile.each_row() {
            if let Some((offset, 1)) = walk.line(&own) {
                let start = element(buffer, offset + read::<i64>(self.values[offsets], row), size);
                kernel::prefetch(start, (own.items.len * size).min(512), Cache::First);
            }
        }
        for (row, own) in tile.each_row() {
            let buffer = element(buffer, read(self.values[offsets], row), size);
            let lanes = self.values[value].skip(row * tile.items.len, size);
            walk.cover(&own, |area| {
                let (from, to) = (in_buffer(buffer, size, &area), in_tile(lanes, size, &area));
                self.call(self.movers(size).copy, &Transfer { from, to, counts: area.counts });
            });
        }
    }

    pub(super) fn store_rows(&self, instruction: &Instruction, buffer: *mut u8, walk: &Walk, tile: &Tile) {
        let ([offsets, values, mask], size) = (self.inputs(instruction), self.home(instruction.inputs[1]).1);
        for (row, own) in tile.each_row().filter(|&(row, _)| read::<u8>(mask, row) != 0) {
            let buffer = element(buffer, read(offsets, row), size);
            let lanes = values.skip(row * tile.items.len, size);
            walk.cover(&own, |area| {
                let (from, to) = (in_tile(lanes, size, &area), in_buffer(buffer, size, &area));
                self.call(self.movers(size).copy, &Transfer { from, to, counts: area.counts });
            });
        }
    }

    pub(super) fn span(
        &mut self,
        kernel: Kernel<Spans>,
        Span { stride, extent, .. }: Span,
        instruction: &Instruction,
        buffer: *mut u8,
        lanes: usize,
    ) {
        let [offsets, start, end, identity] = [0, 1, 2, 3].map(|k| self.values[instruction.inputs[k]]);
        let (value, bounds) = (instruction.outputs[0], [start, end]);
        let output = self.home(value).0;
        self.call(kernel, &Spans { buffer, offsets, bounds, identity, stride, extent, output, lanes });
        if lanes == 1 {
            self.splat(value, output);
        } else {
            self.values[value] = Lanes::dense(output);
        }
    }

    pub(super) fn aim(&mut self, value: Value, buffer: *mut u8, walk: &Walk, tile: &Tile) {
        let (home, size) = self.home(value);
        self.targets[value] = home;
        if let Some(start) = run_of_blocks(buffer, size, walk, tile) {
            self.expect(walk, start, tile.lanes(), size);
            self.targets[value] = start;
        }
    }

    pub(super) fn store(&self, value: Value, buffer: *mut u8, walk: &Walk, tile: &Tile) {
        let (lanes, size) = (self.values[value], self.home(value).1);
        if !lanes.is_splat() && run_of_blocks(buffer, size, walk, tile) == Some(lanes.start) {
            return;
        }
        walk.cover(tile, |area| {
            let (from, to) = (in_tile(self.values[value], size, &area), in_buffer(buffer, size, &area));
            self.call(self.movers(size).copy, &Transfer { from, to, counts: area.counts });
            prefetch_lines(to, area.counts, walk.lead, size);
        });
    }

    /// Notes what the next tile will want of a walk that is at `start` in this one.
    fn expect(&mut self, walk: &Walk, start: *mut u8, lanes: usize, size: usize) {
        if walk.lead != 0 {
            self.ahead.push((element(start, walk.lead, size), lanes * size));
        }
    }

    pub(super) fn spread(&mut self, value: Value, per_row: Lanes, tile: &Tile) {
        if per_row.is_splat() || tile.items.len == 1 {
            self.values[value] = per_row;
            return;
        }
        let ((home, size), counts) = (self.home(value), tile.order(tile.rows.len, tile.items.len));
        let from = Grid { start: per_row.start, strides: tile.order(1, 0) };
        let to = Grid { start: home, strides: [counts[1] as isize, 1] };
        self.call(self.movers(size).copy, &Transfer { from, to, counts });
        self.values[value] = Lanes::dense(home);
    }
}

pub(super) fn read<T: Copy>(lanes: Lanes, lane: usize) -> T {
    // SAFETY: the callers name a lane of the tile, and the value's own type.
    unsafe { *lanes.skip(lane, size_of::<T>()).start.cast() }
}

pub(super) fn element(buffer: *mut u8, offset: i64, size: usize) -> *mut u8 {
    buffer.wrapping_offset(offset as isize * size as isize)
}

/// Where the tile starts in `buffer`, if arithmetic can write it there.
fn run_of_blocks(buffer: *mut u8, size: usize, walk: &Walk, tile: &Tile) -> Option<*mut u8> {
    let (offset, stride) = walk.line(tile)?;
    (stride == 1 && tile.lanes() >= BLOCK).then(|| element(buffer, offset, size))
}

/// Asks for the memory `lead` elements past `grid`, if its lines are too short and too far apart for the
/// processor to foresee. They would evict each other from the first-level cache.
fn prefetch_lines(grid: Grid, counts: [usize; 2], lead: i64, size: usize) {
    let Some(along) = grid.strides.iter().rposition(|&stride| stride == 1) else { return };
    let (bytes, pitch) = (counts[along] * size, grid.strides[1 - along] * size as isize);
    if lead != 0 && bytes <= 1024 && pitch.unsigned_abs() >= 2048 {
        for line in 0..counts[1 - along] as isize {
            let start = element(grid.start, lead, size).wrapping_offset(line * pitch);
            kernel::prefetch(start, start.addr() % 64 + bytes, Cache::Second);
        }
    }
}

pub(super) fn in_buffer(buffer: *mut u8, size: usize, area: &Rectangle) -> Grid {
    Grid { start: element(buffer, area.offset, size), strides: area.strides.map(|stride| stride as isize) }
}

pub(super) fn in_tile(lanes: Lanes, size: usize, area: &Rectangle) -> Grid {
    let strides = [area.pitch, 1].map(|stride| lanes.find(stride) as isize);
    Grid { start: lanes.skip(area.lane, size).start, strides }
}
