//! Tiles, and where a tile's lanes are in memory.

use gpu_fuse_core::plan::Position;

/// Consecutive rows or items.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: usize,
    pub len: usize,
}

impl Span {
    /// The first row or item alone.
    pub const FIRST: Span = Span { start: 0, len: 1 };

    pub fn end(self) -> usize {
        self.start + self.len
    }

    /// Its parts of `len` each, and a shorter last one.
    pub fn pieces(self, len: usize) -> impl Iterator<Item = Span> {
        let piece = move |start: usize| {
            (start < self.end()).then(|| Span { start, len: len.min(self.end() - start) })
        };
        std::iter::successors(piece(self.start), move |last| piece(last.end()))
    }
}

/// Which way the lanes of a tile run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Neighbouring lanes are neighbouring items of a row.
    Along,
    /// Neighbouring lanes are the same item of neighbouring rows.
    Across,
}

/// Some items of some rows. A value has a lane for each, with no gaps.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub rows: Span,
    pub items: Span,
    pub layout: Layout,
}

impl Tile {
    pub fn lanes(&self) -> usize {
        self.rows.len * self.items.len
    }

    /// Each of its rows as a tile, after that row's number within it.
    pub fn each_row(&self) -> impl Iterator<Item = (usize, Tile)> {
        self.rows.pieces(1).map(|rows| Tile { rows, ..*self }).enumerate()
    }

    /// Puts what belongs to the rows and to the items in the order slow, fast.
    pub fn order<T>(&self, rows: T, items: T) -> [T; 2] {
        if self.layout == Layout::Along { [rows, items] } else { [items, rows] }
    }
}

/// An extent, with the step that a position takes along it.
#[derive(Clone, Copy, Debug)]
struct Dimension {
    len: usize,
    stride: i64,
}

/// How a position follows the row number, or the item number.
#[derive(Clone, Debug)]
struct Side {
    /// The dimensions outside the innermost, fastest first.
    outer: Vec<Dimension>,
    inner: Dimension,
}

/// The part of a span from `lane` on that two strides describe.
#[derive(Clone, Copy)]
struct Patch {
    lane: usize,
    offset: i64,
    outer: Dimension,
    inner: Dimension,
}

impl Side {
    fn new(extents: &[usize], strides: &[i64]) -> Side {
        let mut merged: Vec<Dimension> = Vec::new();
        for (&len, &stride) in extents.iter().zip(strides).rev() {
            match merged.last_mut() {
                Some(last) if last.stride.wrapping_mul(last.len as i64) == stride => last.len *= len,
                _ => merged.push(Dimension { len, stride }),
            }
        }
        let inner = if merged.is_empty() { Dimension { len: 1, stride: 0 } } else { merged.remove(0) };
        Side { outer: merged, inner }
    }

    /// The longest patch at the start of `span`.
    #[inline]
    fn patch(&self, span: Span, lane: usize) -> Patch {
        let mut outer = Dimension { len: 1, stride: 0 };
        let Some(next) = self.outer.first() else {
            let offset = self.inner.stride.wrapping_mul(span.start as i64);
            return Patch { lane, offset, outer, inner: Dimension { len: span.len, ..self.inner } };
        };
        let (mut line, column) = (span.start / self.inner.len, span.start % self.inner.len);
        if column == 0 && span.len >= self.inner.len {
            outer = Dimension { len: (span.len / self.inner.len).min(next.len - line % next.len), ..*next };
        }
        let mut offset = self.inner.stride.wrapping_mul(column as i64);
        for dimension in &self.outer {
            offset = offset.wrapping_add(dimension.stride.wrapping_mul((line % dimension.len) as i64));
            line /= dimension.len;
        }
        Patch {
            lane,
            offset,
            outer,
            inner: Dimension { len: span.len.min(self.inner.len - column), ..self.inner },
        }
    }

    fn patches(&self, span: Span) -> impl Iterator<Item = Patch> {
        std::iter::successors(Some(self.patch(span, 0)), move |last| {
            let lane = last.lane + last.outer.len * last.inner.len;
            (lane < span.len)
                .then(|| self.patch(Span { start: span.start + lane, len: span.len - lane }, lane))
        })
    }
}

/// Lines of lanes whose positions are evenly spaced.
#[derive(Clone, Copy, Debug)]
pub struct Rectangle {
    /// The first lane.
    pub lane: usize,
    /// The lanes from one line to the next.
    pub pitch: usize,
    /// The first lane's position.
    pub offset: i64,
    /// The position's step from line to line, and along a line.
    pub strides: [i64; 2],
    /// The number of lines, and of lanes in each.
    pub counts: [usize; 2],
}

/// The static part of a [`Position`], ready to be followed through tiles.
#[derive(Clone, Debug)]
pub struct Walk {
    offset: i64,
    rows: Side,
    items: Side,
    by_tile: bool,
    /// How far ahead of a tile to ask for memory, in elements; 0 not to.
    pub lead: i64,
}

impl Walk {
    pub fn new(position: &Position, rows: &[usize], axis: &[usize]) -> Walk {
        let (row_strides, item_strides) = position.strides.split_at(rows.len());
        Walk {
            offset: position.offset,
            rows: Side::new(rows, row_strides),
            items: Side::new(axis, item_strides),
            by_tile: false,
            lead: 0,
        }
    }

    /// Sets the lead to so many rows and items.
    pub fn leading_by(self, rows: usize, items: usize) -> Walk {
        let [rows, items] = [(&self.rows, rows), (&self.items, items)]
            .map(|(side, start)| side.patch(Span { start, len: 1 }, 0).offset);
        Walk { lead: rows.wrapping_add(items), ..self }
    }

    /// The lane's number, counting on from tile to tile along the same rows.
    pub fn by_tile() -> Walk {
        Walk {
            by_tile: true,
            ..Walk::new(&Position { offset: 0, strides: Vec::new(), dynamic: None }, &[], &[])
        }
    }

    /// The first lane's position and the step to the next, if that step is the same all through `tile`.
    #[inline]
    pub fn line(&self, tile: &Tile) -> Option<(i64, i64)> {
        if self.by_tile {
            return Some(((tile.items.start * tile.rows.len) as i64, 1));
        }
        let (rows, items) = (self.rows.patch(tile.rows, 0), self.items.patch(tile.items, 0));
        if rows.inner.len < tile.rows.len || items.inner.len < tile.items.len {
            return None;
        }
        let stride = match tile.order(rows.inner, items.inner) {
            [Dimension { len: 1, .. }, Dimension { len: 1, .. }] => 0,
            [Dimension { len: 1, .. }, only] | [only, Dimension { len: 1, .. }] => only.stride,
            [slow, fast] if slow.stride == fast.stride.wrapping_mul(fast.len as i64) => fast.stride,
            _ => return None,
        };
        Some((self.offset.wrapping_add(rows.offset).wrapping_add(items.offset), stride))
    }

    /// Covers `tile` with rectangles.
    pub fn cover(&self, tile: &Tile, mut visit: impl FnMut(Rectangle)) {
        if let Some((offset, stride)) = self.line(tile) {
            return visit(Rectangle {
                lane: 0,
                pitch: 0,
                offset,
                strides: [0, stride],
                counts: [1, tile.lanes()],
            });
        }
        let [(slow_side, slow_span), (fast_side, fast_span)] =
            tile.order((&self.rows, tile.rows), (&self.items, tile.items));
        let width = fast_span.len;
        for slow in slow_side.patches(slow_span) {
            for fast in fast_side.patches(fast_span) {
                // The longest of the three outer dimensions goes to the kernel.
                let mut outer =
                    [(slow.outer, slow.inner.len * width), (slow.inner, width), (fast.outer, fast.inner.len)];
                outer.sort_unstable_by_key(|(dimension, _)| dimension.len);
                let [(a, a_pitch), (b, b_pitch), (lines, pitch)] = outer;
                let offset = self.offset.wrapping_add(slow.offset).wrapping_add(fast.offset);
                for (i, j) in (0..a.len).flat_map(|i| (0..b.len).map(move |j| (i, j))) {
                    let within =
                        a.stride.wrapping_mul(i as i64).wrapping_add(b.stride.wrapping_mul(j as i64));
                    visit(Rectangle {
                        lane: slow.lane * width + fast.lane + i * a_pitch + j * b_pitch,
                        pitch,
                        offset: offset.wrapping_add(within),
                        strides: [lines.stride, fast.inner.stride],
                        counts: [lines.len, fast.inner.len],
                    });
                }
            }
        }
    }
}
