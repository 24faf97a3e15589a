//! Where a thread is in its stage: which of its rows, vectors and elements, and the position that that gives.

use gpu_fuse_core::plan::{BufferId, Position};

use super::address::Context;
use super::frame::Block;
use crate::ir::{Expr, Name, Type, Var, lesser, select};
use crate::schedule::run_dimension;
use crate::schedule::{Edge, TileSchedule};
use crate::{Cover, Schedule};

/// The three counts through a thread's items. The generated code calls them `r`, `u` and `e`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    Row,
    Vector,
    Element,
}

/// A variable with an element for each count of some axes. It has no extent for an axis of one.
#[derive(Clone, Copy)]
pub struct Registers(Var, [Option<Axis>; 3]);

impl From<Var> for Registers {
    fn from(var: Var) -> Registers {
        Registers(var, [None; 3])
    }
}

impl Registers {
    pub fn at(self, at: Point<'_>) -> Expr {
        Expr::Var(self.0, self.1.iter().flatten().map(|&axis| at.counter(axis).into()).collect())
    }
}

/// The variables that place a thread. Those that are not known yet, or do not exist, are [`Var::ZERO`] or empty.
#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub cx: &'a Context<'a>,
    pub block: &'a Block,
    pub tile: &'a TileSchedule,
    pub counters: [Var; 3],
    /// The first row of the block's current turn, if it takes turns.
    pub base: Option<Var>,
    /// The coordinates of the thread's rows, and whether each exists, unless all always do.
    pub rows: &'a [Registers],
    pub live: Option<Registers>,
    /// The thread's first item in the tile, and the end of the items that it may have.
    pub first: Var,
    pub end: Var,
    /// Going down a patch, how many of its first vectors another thread has.
    pub taken: Var,
    /// The first item of the current vector, and its coordinates along the axis: the slower ones, and the last.
    pub item: Var,
    pub slower: &'a [Var],
    pub last: Var,
}

impl<'a> Point<'a> {
    pub fn new(cx: &'a Context<'a>, block: &'a Block) -> Self {
        let ([first, taken, item, last], counters) = ([Var::ZERO; 4], [Var::ZERO; 3]);
        let (tile, end) = (&cx.chosen.tile, block.end);
        Point {
            cx,
            block,
            tile,
            counters,
            base: None,
            rows: &[],
            live: None,
            first,
            end,
            taken,
            item,
            slower: &[],
            last,
        }
    }

    pub fn schedule(self) -> &'a Schedule {
        &self.tile.schedule
    }

    pub fn counter(self, axis: Axis) -> Var {
        self.counters[axis as usize]
    }

    pub fn with(mut self, axis: Axis, counter: Var) -> Self {
        self.counters[axis as usize] = counter;
        self
    }

    pub fn extent(self, axis: Axis) -> usize {
        [self.schedule().rows, self.schedule().unroll, self.schedule().vector][axis as usize]
    }

    /// The number of the current item among all of the thread's.
    pub fn item_number(self) -> Expr {
        let ([r, u, e], schedule) = (self.counters, self.schedule());
        r * (schedule.unroll * schedule.vector) + u * schedule.vector + e
    }

    /// The first of the rows that the block has now.
    pub fn first_row(self) -> Expr {
        self.base.map_or(self.block.row_block * self.schedule().block_rows(), Expr::from)
    }

    /// Declares a variable over `axes`.
    pub fn registers(self, name: impl Into<Name>, ty: impl Into<Type>, axes: &[Axis]) -> Registers {
        self.registers_with(name, ty.into(), axes, &[], None)
    }

    /// The same, with further `bounds` and a first value.
    pub fn registers_with(
        self,
        name: impl Into<Name>,
        ty: Type,
        axes: &[Axis],
        bounds: &[usize],
        value: Option<Expr>,
    ) -> Registers {
        let mut long = axes.iter().copied().filter(|&axis| self.extent(axis) > 1);
        let extents = long.clone().map(|axis| self.extent(axis)).chain(bounds.iter().copied());
        let var = self.cx.b.define(name.into(), ty, &Vec::from_iter(extents), value);
        Registers(var, [(); 3].map(|()| long.next()))
    }

    /// A loop over `axis`, even if that has one count.
    pub fn unrolled(self, axis: Axis, build: impl FnOnce(Self)) {
        let name = ["r", "u", "e"][axis as usize];
        self.cx.b.unrolled(name, self.extent(axis), |counter| build(self.with(axis, counter)));
    }

    /// A loop over `axis`, if there is one and it has several counts.
    pub fn each(self, axis: impl Into<Option<Axis>>, build: impl FnOnce(Self)) {
        match axis.into().filter(|&axis| self.extent(axis) > 1) {
            Some(axis) => self.unrolled(axis, build),
            None => build(self),
        }
    }

    /// A loop over `axis`, or a block if that has one count.
    pub fn scope(self, axis: Axis, build: impl FnOnce(Self)) {
        if self.extent(axis) > 1 { self.unrolled(axis, build) } else { self.cx.b.block(|| build(self)) }
    }

    fn unless_sure(self, test: Expr) -> Expr {
        match self.schedule().sure_vectors {
            0 => test,
            sure => self.counter(Axis::Vector).below(sure).or(test),
        }
    }

    /// The condition that the current item exists, where a row can end inside a vector or no branch skips a missing one.
    pub fn item_guard(self) -> Option<Expr> {
        let exists = || self.unless_sure((self.item + self.counter(Axis::Element)).below(self.end));
        self.tile.ragged.then(exists).or_else(|| self.vector_guard())
    }

    /// The condition that the current vector exists, where no branch skips a missing one.
    pub fn vector_guard(self) -> Option<Expr> {
        (self.tile.work_edge == Edge::Masked).then(|| self.unless_sure(self.item.below(self.end)))
    }

    pub fn row_guard(self) -> Option<Expr> {
        self.live.map(|live| live.at(self))
    }

    /// Loops over the thread's vectors, and places each.
    pub fn vectors(self, edge: Edge, build: impl FnOnce(Point<'_>)) {
        let (cx, schedule) = (self.cx, self.schedule());
        let sure = schedule.sure_vectors;
        let dimensions = cx.stage.rows.len()..cx.stage.rows.len() + cx.stage.axis.len();
        let edge = (sure < schedule.unroll).then_some(edge);
        self.scope(Axis::Vector, |at| {
            let u = at.counter(Axis::Vector);
            let (item, last_vector) = (at.first + u * schedule.round(), at.end - schedule.vector);
            let item = cx.bind(
                "item",
                match edge {
                    Some(Edge::Clamped) if sure == 0 => lesser(item, last_vector),
                    Some(Edge::Clamped) => select(u.below(sure), item.clone(), lesser(item, last_vector)),
                    _ => item,
                },
            );
            let own = schedule.goes_down().then(|| u.at_least(at.taken));
            let exists = own.into_iter().fold(item.below(at.end), Expr::and);
            cx.b.when((edge == Some(Edge::Tested)).then(|| at.unless_sure(exists)), || {
                if dimensions.len() < 2 || schedule.cover != Cover::Flat {
                    return build(Point { item, last: item, ..at });
                }
                let coordinates = cx.coordinates(item, dimensions);
                build(Point { item, slower: &coordinates, last: coordinates[coordinates.len() - 1], ..at });
            });
        });
    }

    /// The fixed part of `position`, for the current row and for `element` of the current vector.
    pub fn position(self, buffer: Option<BufferId>, position: &Position, element: impl Into<Expr>) -> Expr {
        let (cx, rows, mut offset) = (self.cx, self.cx.stage.rows.len(), position.offset);
        let down = self.schedule().goes_down().then(|| run_dimension(cx.stage));
        let mut sum = Expr::Int(0);
        for (dimension, &stride) in position.strides.iter().enumerate().filter(|(_, stride)| **stride != 0) {
            let mut coordinate = match dimension.checked_sub(rows) {
                None => self.rows[dimension].at(self),
                Some(_) if dimension + 1 == position.strides.len() => self.last.into(),
                Some(along) => self.slower[along].into(),
            };
            if down == Some(dimension) {
                // In this form, the compiler sees which of the thread's loads are equal.
                let runs = cx.runs_below(buffer, position);
                (coordinate, offset) =
                    (coordinate + (self.counter(Axis::Vector) + runs), offset - runs * stride);
            }
            sum = sum + coordinate * cx.stride(position, dimension);
        }
        cx.add_offset(sum, buffer, &position.strides, offset) + element.into() * cx.item_stride(position)
    }
}
