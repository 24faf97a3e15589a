//! The set of addresses that a layout's elements occupy, whatever their order.
//!
//! It decides what a view may reach where the rest of the storage is not the array's: the gaps of
//! a foreign array, or the unwritten tail of a filter's result.

use super::Layout;

/// The elements at each sum of `index * stride`, counted from the lowest.
pub(super) struct Footprint {
    /// Extents and strides, by rising stride. Axes that together leave no gap are merged.
    axes: Vec<(usize, usize)>,
    is_empty: bool,
}

impl Footprint {
    pub fn of(layout: &Layout) -> Footprint {
        let steps = layout.long_axes().map(|(extent, stride)| (extent, stride.unsigned_abs()));
        let mut steps: Vec<_> = steps.filter(|(_, stride)| *stride > 0).collect();
        steps.sort_unstable_by_key(|(_, stride)| *stride);
        let mut axes: Vec<(usize, usize)> = Vec::new();
        for (extent, stride) in steps {
            match axes.last_mut() {
                Some((inner, step)) if stride.is_multiple_of(*step) && stride / *step <= *inner => {
                    *inner += (extent - 1) * (stride / *step);
                }
                _ => axes.push((extent, stride)),
            }
        }
        Footprint { axes, is_empty: layout.reach.is_empty() }
    }

    /// Whether something between the lowest element and the highest may be no element.
    pub fn has_gaps(&self) -> bool {
        !matches!(self.axes[..], [] | [(_, 1)])
    }

    /// The index along each axis of the element at `offset`, if there is one.
    fn indices(&self, mut offset: usize) -> Option<Vec<i128>> {
        let mut indices = vec![0; self.axes.len()];
        for (index, &(extent, stride)) in indices.iter_mut().zip(&self.axes).rev() {
            let steps = (offset / stride).min(extent - 1);
            offset -= steps * stride;
            *index = steps as i128;
        }
        (offset == 0 && !self.is_empty).then_some(indices)
    }

    /// Whether every element of `view`, whose first is at `offset`, is in the set. It errs towards
    /// no: each axis of the view must move evenly along the set's own axes.
    pub fn contains(&self, view: &Layout, offset: usize) -> bool {
        let fits = || {
            let first = self.indices(offset)?;
            let (mut least, mut greatest) = (first.clone(), first.clone());
            for (extent, stride) in view.long_axes() {
                let second = self.indices(offset.checked_add_signed(stride)?)?;
                for axis in 0..first.len() {
                    let far = (second[axis] - first[axis]) * (extent as i128 - 1);
                    least[axis] += far.min(0);
                    greatest[axis] += far.max(0);
                }
            }
            let is_within = |axis: usize| least[axis] >= 0 && greatest[axis] < self.axes[axis].0 as i128;
            Some((0..first.len()).all(is_within))
        };
        view.reach.is_empty() || fits() == Some(true)
    }
}
