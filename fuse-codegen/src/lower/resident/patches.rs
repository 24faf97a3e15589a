//! Where a thread's patch of a stencil's tile lies in the array.

use gpu_fuse_core::DType::Bool;
use gpu_fuse_core::plan::Plane;

use super::Scope;
use super::points::{Point, Points, distances};
use crate::ir::Intrinsic::LesserAs;
use crate::ir::{Expr, Var, call, select};
use crate::schedule::Blocking;

pub struct Patch<'a> {
    pub at: Points<'a>,
    /// The conditions under which the tile stores it.
    pub is_interior: Vec<Expr>,
}

/// A patch along one of the plane's axes.
struct Side {
    extent: usize,
    /// Where it starts, counted from the start of the first tile.
    start: Var,
    is_interior: Expr,
}

impl<'a> Patch<'a> {
    /// That of the thread with this warp and lane, in the tile `piece` of the stage `main`.
    pub fn place(
        scope: &'a Scope<'a>,
        main: usize,
        blocking: Blocking,
        piece: Var,
        thread: [Var; 2],
    ) -> Self {
        let axis = &scope.parameters.plan.stages[main].axis;
        let (planes, plane) = Plane::split(axis);
        let (piece, thread) = match (blocking.abreast, thread) {
            (1, _) => (piece, thread),
            (abreast, [warp, lane]) => (scope.bind("piece", piece * abreast + warp), [Var::ZERO, lane]),
        };
        let tiles = blocking.tiles.map(|count| scope.parameter(count));
        let outer = scope.unravel(scope.bind("plane", piece / tiles[1] / tiles[0]), planes);
        let tile = [piece / tiles[1] % tiles[0], piece % tiles[1]].map(|own| scope.bind("tile", own));
        let sides = [0, 1].map(|axis| {
            let (size, halo) = (blocking.size(axis), blocking.halo[axis]);
            // Where one tile spans the array, its halo may be wider than itself.
            let (inside, before_halo) = (size.saturating_sub(2 * halo), size.saturating_sub(halo));
            let within = scope.bind("within", thread[axis] * blocking.patch[axis]);
            let start = scope.bind("start", tile[axis] * inside + within);
            let (mut is_after, mut is_before) = (within.at_least(halo), within.below(before_halo));
            if !blocking.wraps {
                is_after = is_after.or(tile[axis].equals(0));
                is_before = is_before.or((tile[axis] + 1).equals(tiles[axis]));
            }
            let is_inside = start.below(scope.parameter(plane[axis] + if blocking.wraps { halo } else { 0 }));
            let is_interior = scope.b.bind("is_interior", Bool, is_after.and(is_before).and(is_inside));
            Side { extent: plane[axis], start, is_interior: is_interior.into() }
        });
        let (mut list, granules) =
            if blocking.wraps { on_ring(scope, blocking, &sides) } else { clamped(scope, blocking, &sides) };
        // A stage of one dimension has no coordinate for its line.
        let missing = planes.len() + plane.len() - axis.len();
        for point in &mut list {
            point.coordinates.splice(..missing, outer.iter().copied());
            point.distance.splice(..missing, planes.iter().map(|_| 0));
        }
        let granules = planes.iter().map(|_| 1).chain(granules).skip(missing).collect();
        Patch {
            at: Points::new(scope, main, list, granules),
            is_interior: sides.map(|own| own.is_interior).into(),
        }
    }
}

/// The points within the plane, and their granules, where the first tile starts with the array. A patch beyond its end repeats the last.
fn clamped(
    scope: &Scope<'_>,
    Blocking { patch, .. }: Blocking,
    sides: &[Side; 2],
) -> (Vec<Point>, [usize; 2]) {
    let corner = [0, 1].map(|axis| {
        let last = scope.parameter((sides[axis].extent - 1) / patch[axis] * patch[axis]);
        scope.bind(("i", axis), call!(LesserAs, scope.resident.positions, sides[axis].start, last))
    });
    let point = |distance: Vec<usize>| {
        // The last patch may pass the end of the array.
        let ragged = (0..2).filter(|&axis| distance[axis] > (sides[axis].extent - 1) % patch[axis]);
        let is_inside =
            |axis: usize| (corner[axis] + distance[axis]).below(scope.parameter(sides[axis].extent));
        let exists = ragged.map(is_inside).reduce(Expr::and);
        Point { coordinates: corner.into(), flat: None, exists, distance }
    };
    (distances(&patch).map(point).collect(), patch)
}

/// The same, where the first tile starts a halo before the array. Past the end of a line comes the next, and past the last
/// line the first. So what lies at a fixed offset in the array, modulo its size, lies at a fixed distance in every tile.
fn on_ring(scope: &Scope<'_>, blocking: Blocking, [down, across]: &[Side; 2]) -> (Vec<Point>, [usize; 2]) {
    let (Blocking { patch, halo, .. }, len) = (blocking, down.extent * across.extent);
    let origin = len - (halo[0] * across.extent + halo[1]) % len;
    let [lines, columns] = [down, across].map(|side| scope.parameter(side.extent));
    let unwrapped = scope.bind("unwrapped", across.start + scope.parameter(origin % across.extent));
    let column = scope.bind("column", unwrapped % columns);
    let first = down.start + scope.parameter(origin / across.extent) + unwrapped / columns;
    let (mut line, mut list) = (scope.bind("line", first % lines), Vec::new());
    for below in 0..patch[0] {
        let exists = (below > (down.extent - 1) % patch[0])
            .then(|| (down.start + below).below(scope.parameter(down.extent + halo[0])));
        list.extend((0..patch[1]).map(|right| Point {
            coordinates: vec![line, column],
            flat: None,
            distance: vec![0, right],
            exists: exists.clone(),
        }));
        line = scope.bind("line", select((line + 1).equals(lines), 0, line + 1));
    }
    (list, [1, patch[1]])
}
