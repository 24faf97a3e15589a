//! What the subscripts of `x[…]` choose, by NumPy's rules: for reading here, and for writing in [`super::updates`].

use std::ops::Range;

use super::views::{Subscript, checked_index, fixed_integer, named_axes, position, range};
use super::{Argument, Tensor, Value, common_shape, masks};
use crate::limits::check_size;
use crate::term::{AxisMap, Expr, Primitive, element_count};
use crate::{DType, Error, ErrorKind, Op, Result};

/// A scalar input that picks at most this many elements is a kernel argument. One that picks more, such as a layer's
/// weights, becomes part of the plan, since a plain view can be read in more ways than a gather.
const MOST_GATHERED_BY_SCALAR: usize = 1 << 16;

/// Positions along one axis of an array that are known only when the program runs.
#[derive(Clone, Copy)]
pub(super) struct Positions<'t> {
    pub axis: usize,
    /// In range, and an error wherever the user's was not.
    pub at: Expr<'t>,
    /// As the user gave them.
    pub given: Expr<'t>,
}

/// Some elements of an array, as an array of `shape`.
#[derive(Clone)]
pub(super) struct Selection<'t> {
    /// For each axis of the array, the position along it. That of an axis with [`Positions`] is 0.
    pub maps: Vec<AxisMap>,
    pub shape: Vec<usize>,
    /// The subscripts that are one position.
    pub singles: Vec<Positions<'t>>,
    /// Those that are arrays. They broadcast to the axes `points` of `shape`.
    pub arrays: Vec<Positions<'t>>,
    pub points: Range<usize>,
    /// The axis of `shape` that a range with a start on the device gives, and its positions, with the rank of `shape`.
    pub shifted: Option<(usize, Positions<'t>)>,
    /// Which elements of `shape` exist, if a length is on the device.
    pub mask: Option<Expr<'t>>,
}

/// Whether `bound` is an array, rather than absent or a scalar.
fn is_on_device(bound: &Argument<'_>) -> bool {
    use Primitive::{Constant, Host, Uniform};
    matches!(bound.value, Value::Tensor(bound) if !matches!(bound.x.primitive(), Constant(_) | Host(_) | Uniform(_)))
}

/// Whether `index` is an integer scalar that may change from call to call.
pub(crate) fn is_scalar_input(index: Tensor<'_>) -> bool {
    index.x.host().is_some() && index.dtype.is_integer() && fixed_integer(index.x).is_none()
}

impl<'t> Selection<'t> {
    /// `bounds` has the operands of each subscript. Where `pins_scalars`, scalar inputs become part of the plan.
    pub fn new(
        x: Tensor<'t>,
        subscripts: &[Subscript],
        mut bounds: &[Argument<'t>],
        pins_scalars: bool,
    ) -> Result<Selection<'t>> {
        let (extents, used) = (x.x.shape(), named_axes(subscripts));
        if used > extents.len() {
            let rank = extents.len();
            return Err(x.shape_error(format!("{used} subscripts are too many for an array of rank {rank}")));
        }
        let (maps, shape, singles, arrays) = Default::default();
        let mut own = Selection { maps, shape, singles, arrays, points: 0..0, shifted: None, mask: None };
        let (mut indices, mut ranges) = (Vec::new(), Vec::new());
        let implied = (!subscripts.contains(&Subscript::Ellipsis)).then_some(&Subscript::Ellipsis);
        for subscript in subscripts.iter().chain(implied) {
            let axis = own.maps.len();
            match subscript {
                Subscript::NewAxis => own.shape.push(1),
                Subscript::Ellipsis => {
                    extents[axis..][..extents.len() - used].iter().for_each(|&len| own.push_range(0, 1, len))
                }
                Subscript::At => {
                    let index = bounds.split_off_first().expect("a position has an operand");
                    own.points.start = own.shape.len();
                    indices.extend(own.push_position(index, extents[axis], pins_scalars)?);
                }
                Subscript::Range => {
                    let bounds = bounds.split_off(..3).expect("a range has three operands");
                    let (offset, step, len) = if bounds[..2].iter().any(is_on_device) {
                        ranges.push((axis, bounds));
                        (0, 1, extents[axis])
                    } else {
                        range(bounds, extents[axis] as i64)?
                    };
                    own.push_range(offset, step, len);
                }
            }
        }
        // The arrays' axes take the place of the positions, unless something parts those.
        let mut later = subscripts
            .iter()
            .skip_while(|&&own| own != Subscript::At)
            .skip_while(|&&own| own == Subscript::At);
        let first = if later.any(|&own| own == Subscript::At) { 0 } else { own.points.start };
        let (points, mask) = common_shape(&indices)?;
        own.points = first..first;
        own = own.with_points(&points);
        check_size(&own.shape)?;
        own.mask = mask
            .map(|mask| masks::moved(mask, points.len(), own.shape.len(), |axis| Some(first + axis)))
            .transpose()?;
        ranges.into_iter().try_for_each(|(axis, bounds)| own.bound_on_device(axis, bounds))?;
        Ok(own)
    }

    fn push_range(&mut self, offset: i64, step: i64, len: usize) {
        self.maps.push(AxisMap::strided(self.shape.len(), offset, step));
        self.shape.push(len);
    }

    /// Takes `index` as the subscript of the next axis, and gives it back if it is an array with axes.
    fn push_position(
        &mut self,
        index: &Argument<'t>,
        extent: usize,
        pins: bool,
    ) -> Result<Option<Tensor<'t>>> {
        let (axis, tensor) = (self.maps.len(), index.tensor()?);
        let is_argument = !pins && extent > 0 && is_scalar_input(tensor);
        if !is_argument && !is_on_device(index) {
            self.maps.push(AxisMap::at(position(index, extent, &format!("an axis of extent {extent}"))?));
            return Ok(None);
        }
        if tensor.dtype == DType::Bool {
            return Err(Error::new(ErrorKind::Type, "a subscript must be an integer, not bool")
                .at(index.node)
                .with_help("choose by a mask with `filter(x, mask)`, or assign `if mask { v } else { x }`"));
        }
        if extent == 0 && tensor.x.len() > 0 {
            return Err(Error::new(ErrorKind::Shape, "every index is out of range for an axis of extent 0"));
        }
        let at = match is_argument {
            true => checked_index(Tensor::new(tensor.x.position_within(extent)), extent)?.unguarded(),
            // Two uses of one index then have the same terms, and so share the search for its equals.
            false => tensor.x.terms.blaming(index.node, || checked_index(tensor.strong(), extent))?,
        };
        // What a mask leaves out may hold anything.
        let at = tensor.mask.map_or(at, |mask| mask.select(at, 0));
        self.maps.push(AxisMap::at(0));
        let has_axes = at.rank() > 0;
        if has_axes { &mut self.arrays } else { &mut self.singles }.push(Positions {
            axis,
            at,
            given: tensor.x,
        });
        Ok(has_axes.then_some(tensor))
    }

    /// Cuts the whole axis `axis` of the array to a range whose start or end is on the device.
    fn bound_on_device(&mut self, axis: usize, bounds: &[Argument<'t>]) -> Result<()> {
        let (own, rank) = (self.maps[axis].steps[0].0, self.shape.len());
        let extent = self.shape[own];
        let blamed = bounds.iter().find(|bound| is_on_device(bound)).expect("one bound is on the device");
        if self.mask.is_some() {
            return Err(two_lengths().at(blamed.node));
        }
        let step = bounds[2].clone().given().map_or(Ok(1), |step| step.integer())?;
        if step <= 0 {
            return Err(Error::new(
                ErrorKind::Shape,
                "a slice with a bound on the device needs a positive step",
            ));
        }
        let terms = blamed.tensor()?.x.terms;
        // Equal bounds must give equal terms wherever they are used, so that their slices can be combined.
        let number = |value: usize| terms.blaming(blamed.node, || terms.number(value));
        let clipped = |bound: &Argument<'t>| {
            let Some(bound) = bound.clone().given() else { return Ok(None) };
            let bound = bound.tensor()?.unfiltered()?;
            let (index, mut shape) = (bound.index()?, bound.x.shape());
            let fits = |(&len, &entries): (&usize, &usize)| len == 1 || len == entries;
            if shape.len() > own || !shape.iter().zip(&self.shape).all(fits) {
                let leading = &self.shape[..own];
                return Err(bound.shape_error(format!(
                    "a bound must be one value, or one for each entry of the leading axes of {leading:?}"
                )));
            }
            shape.resize(rank, 1);
            Ok(Some(
                index.lt(0).select(index + number(extent), index).max(0).min(number(extent)).reshape(&shape),
            ))
        };
        let (start, end) = (clipped(&bounds[0])?, clipped(&bounds[1])?);
        let end = end.unwrap_or_else(|| number(extent));
        let len = start.map_or(end, |start| (end - start).max(0));
        let len = if step == 1 { len } else { (len + number(step as usize - 1)) / number(step as usize) };
        self.shape[own] = width(bounds).unwrap_or(extent).min(extent).div_ceil(step as usize);
        self.mask = Some(masks::prefix(len, own, self.shape[own]));
        self.maps[axis] = AxisMap::strided(own, 0, step);
        if let Some(start) = start {
            let offsets =
                terms.iota(self.shape[own], DType::I64).spread_along(own, rank) * number(step as usize);
            let at = (start + offsets).min(number(extent.saturating_sub(1)));
            (self.maps[axis], self.shifted) =
                (AxisMap::at(0), Some((own, Positions { axis, at, given: at })));
        }
        Ok(())
    }

    /// The same, with `extents` in the place of the arrays' axes. The arrays and the mask are left as they are.
    pub fn with_points(&self, extents: &[usize]) -> Selection<'t> {
        let (mut own, Range { start, end }) = (self.clone(), self.points.clone());
        own.shape.splice(start..end, extents.iter().copied());
        own.points.end = start + extents.len();
        let steps = own.maps.iter_mut().flat_map(|map| &mut map.steps).map(|step| &mut step.0);
        for axis in
            steps.chain(own.shifted.as_mut().map(|shifted| &mut shifted.0)).filter(|axis| **axis >= end)
        {
            *axis = *axis - end + own.points.end;
        }
        own
    }

    /// The same, but with the whole of each axis that an array subscripts, in an array of `extents`.
    pub fn without_arrays(&self, extents: &[usize]) -> Selection<'t> {
        let mut own =
            self.with_points(&self.arrays.iter().map(|array| extents[array.axis]).collect::<Vec<_>>());
        for (array, axis) in std::mem::take(&mut own.arrays).into_iter().zip(own.points.clone()) {
            own.maps[array.axis] = AxisMap::along(axis);
        }
        own
    }

    /// For each point, its row-major position among the axes that arrays subscript, and how many positions there are.
    pub fn keys(&self, extents: &[usize]) -> (Expr<'t>, usize) {
        let (first, others) = self.arrays.split_first().expect("some subscript is an array");
        let key =
            others.iter().fold(first.at, |key, array| key * key.terms.number(extents[array.axis]) + array.at);
        (key, self.arrays.iter().map(|array| extents[array.axis]).product())
    }

    /// A value for each point, for each element of the selection.
    pub fn spread(&self, x: Expr<'t>) -> Expr<'t> {
        let maps = self.points.clone().map(AxisMap::along).collect();
        x.broadcast(&self.shape[self.points.clone()]).view(maps, &self.shape)
    }

    /// The chosen elements of `x`.
    pub fn read(&self, x: Expr<'t>) -> Expr<'t> {
        let extents = x.shape();
        let x = self.singles.iter().fold(x, |x, single| x.take(single.axis, single.at.reshape(&[1])));
        let mut whole = if self.arrays.is_empty() { self.clone() } else { self.without_arrays(&extents) };
        if let Some((own, Positions { axis, .. })) = whole.shifted {
            (whole.maps[axis], whole.shape[own]) = (AxisMap::along(own), extents[axis]);
        }
        let mut x = x.view(whole.maps.clone(), &whole.shape);
        if !self.arrays.is_empty() {
            let (key, len) = self.keys(&extents);
            x = x.reshape(&whole.with_points(&[len]).shape).take(self.points.start, key);
        }
        self.shifted.map_or(x, |(own, shifted)| x.gather(own, shifted.at.broadcast(&self.shape)))
    }
}

/// The most positions of a range like `start..start + 4`.
fn width(bounds: &[Argument<'_>]) -> Option<usize> {
    let [start, end] = [0, 1].map(|bound| bounds[bound].tensor().ok().map(|bound| bound.x));
    let (start, end) = start.zip(end).filter(|(_, end)| end.primitive() == Primitive::Map(Op::Add))?;
    let added = end.operands().into_iter().find(|operand| operand.id != start.id)?;
    let starts_there = end.operands().iter().any(|operand| operand.id == start.id);
    usize::try_from(fixed_integer(added).filter(|_| starts_there)?).ok()
}

fn two_lengths() -> Error {
    Error::new(
        ErrorKind::Shape,
        "only one axis of a value can have a length that is not known while the program is planned",
    )
    .with_help("mask the other with `if`")
}

/// `x[…]`. `arguments` has `x`, and then the operands of each subscript.
pub(crate) fn slice<'t>(subscripts: &[Subscript], arguments: &[Argument<'t>]) -> Result<Tensor<'t>> {
    let (x, bounds) = (arguments[0].tensor()?.strong(), &arguments[1..]);
    let mut selection = Selection::new(x, subscripts, bounds, false)?;
    let has_scalars = selection.singles.iter().any(|single| single.given.host().is_some());
    if has_scalars && element_count(&selection.shape) > MOST_GATHERED_BY_SCALAR {
        selection = Selection::new(x, subscripts, bounds, true)?;
    }
    let extents = x.x.shape();
    let chosen = x.moved_to(selection.read(x.x), |axis| match selection.maps[axis] {
        AxisMap { offset: 0, ref steps } if let [(own, 1)] = steps[..] => {
            (selection.shape[own] == extents[axis]).then_some(own)
        }
        _ => None,
    })?;
    if chosen.mask.is_some() && selection.mask.is_some() {
        return Err(two_lengths());
    }
    Ok(Tensor { mask: chosen.mask.or(selection.mask), ..chosen })
}
