//! Positions as C++: which numbers are written into the source, and which are parameters.
//!
//! Only a layout's class reaches the source: which strides are 0, tiny or equal, and how it is aligned.

use gpu_fuse_core::plan::{Access, Position};
use indexmap::IndexSet;

use super::stage::StageWriter;
use super::text::{counter, product, subscript, sum};
use crate::Patch;
use crate::demand::{access_width, run_dimension};

/// Strides up to this size are written into the source, so that neighbouring accesses share their arithmetic.
const TINY_STRIDE: i64 = 4;
/// The same, for an offset from another access to the same buffer.
const NEAR_OFFSET: i64 = 128;
/// The same, in runs, where a thread goes down a patch.
const NEAR_RUNS: f64 = 8.0;

/// The numbers of a stage's layout that are parameters.
#[derive(Default)]
pub(super) struct Layout {
    strides: IndexSet<(usize, i64)>,
    offsets: IndexSet<(Option<usize>, Vec<i64>, i64)>,
}

/// How a thread moves its elements of one access.
#[derive(Clone, Copy)]
pub(super) struct Packing {
    /// Whether a pack holds one item of several rows, rather than several items of one.
    pub across_rows: bool,
    /// Whether the thread's rows have different elements.
    pub per_row: bool,
    /// Whether the pack lies backwards in memory, and is moved whole.
    pub reversed: bool,
    pub width: usize,
}

impl StageWriter<'_, '_> {
    pub fn position_type(&self) -> &'static str {
        if self.schedule.wide_positions { "i64" } else { "i32" }
    }

    /// A count or a position that is a parameter.
    pub fn number(&mut self, name: &str, value: usize) -> String {
        self.kernel.parameters.number(format!("{name}{}", self.suffix), self.position_type(), value as i64)
    }

    pub fn count(&mut self, name: &str, value: usize) -> String {
        self.kernel.parameters.number(format!("{name}{}", self.suffix), "u32", value as i64)
    }

    pub fn stride(&mut self, position: &Position, dimension: usize) -> String {
        let stride = position.strides[dimension];
        if stride.abs() <= TINY_STRIDE {
            return stride.to_string();
        }
        let name = format!("stride{}{}", self.layout.strides.insert_full((dimension, stride)).0, self.suffix);
        self.kernel.parameters.number(name, self.position_type(), stride)
    }

    /// For a thread that goes down a patch: how many runs below a known one `position` lies, and the position without those.
    fn runs_below(&self, buffer: Option<usize>, position: &Position) -> (i64, Position) {
        let stride = position.strides[run_dimension(self.stage)];
        let like =
            self.layout.offsets.iter().filter(|known| known.0 == buffer && known.1 == position.strides);
        let mut gaps = like.map(|known| ((position.offset - known.2) as f64 / stride as f64).round());
        let runs = gaps.find(|runs| runs.abs() <= NEAR_RUNS).unwrap_or(0.0) as i64;
        (runs, Position { offset: position.offset - runs * stride, ..position.clone() })
    }

    fn offset(&mut self, buffer: Option<usize>, position: &Position) -> Option<String> {
        let near = |known: &(Option<usize>, Vec<i64>, i64)| {
            known.0 == buffer
                && known.1 == position.strides
                && (known.2 - position.offset).abs() <= NEAR_OFFSET
        };
        let known = self.layout.offsets.iter().rposition(near);
        let number = known.unwrap_or_else(|| {
            self.layout.offsets.insert_full((buffer, position.strides.clone(), position.offset)).0
        });
        let base = self.layout.offsets[number].2;
        let kind = self.position_type();
        let parameter = (base != 0)
            .then(|| self.kernel.parameters.number(format!("offset{number}{}", self.suffix), kind, base));
        Some(sum([parameter, (position.offset != base).then(|| (position.offset - base).to_string())]))
            .filter(|text| text != "0")
    }

    /// Declares `quotient` and gives the remainder of `dividend`, which is not negative, by `divisor`.
    pub fn divide(&mut self, dividend: &str, (name, divisor): (&str, usize), quotient: &str) -> String {
        let (kind, extent) = (self.position_type(), self.number(name, divisor));
        let value = if self.schedule.wide_positions {
            format!("u64({dividend}) / u64({extent})")
        } else {
            let shift = divisor.next_power_of_two().ilog2();
            let magic = ((((1 << shift) - divisor as u64) << 32) / divisor as u64 + 1) as usize;
            format!(
                "fuse::divide_by({dividend}, {}, {})",
                self.count(&format!("{name}_magic"), magic),
                self.count(&format!("{name}_shift"), shift as usize)
            )
        };
        self.text.line(format_args!("const {kind} {quotient} = {value};"));
        format!("{dividend} - {quotient} * {extent}")
    }

    /// The coordinates of the flat position `flat` along `dimensions`, declaring what they need.
    pub fn unravel(&mut self, flat: &str, dimensions: std::ops::Range<usize>) -> Vec<String> {
        let extents: Vec<usize> = self.stage.rows.iter().chain(&self.stage.axis).copied().collect();
        let (mut rest, mut coordinates) = (flat.to_string(), Vec::new());
        for dimension in dimensions.clone().skip(1).rev() {
            let quotient = format!("above{dimension}");
            coordinates.push(self.divide(
                &rest,
                (&format!("extent{dimension}"), extents[dimension]),
                &quotient,
            ));
            rest = quotient;
        }
        coordinates.extend((!dimensions.is_empty()).then_some(rest));
        coordinates.reverse();
        coordinates
    }

    /// Whether each vector must find its own coordinates along the axis.
    pub fn divides_items(&self) -> bool {
        self.stage.axis.len() > 1 && self.schedule.padded_run.is_none()
    }

    /// The name of the coordinate along `dimension`, for row `row` of the thread and the first item of a vector.
    fn coordinate(&self, dimension: usize, row: &str) -> String {
        let is_item = dimension + 1 == self.stage.rows.len() + self.stage.axis.len() && !self.divides_items();
        match (dimension < self.stage.rows.len(), is_item) {
            (true, _) => format!("i{dimension}{}", subscript(row, self.schedule.rows)),
            (false, true) => "item".into(),
            (false, _) => format!("i{dimension}"),
        }
    }

    /// The position for row `row` of the thread, and element `element` of the current vector.
    pub fn position(
        &mut self,
        buffer: Option<usize>,
        position: &Position,
        row: &str,
        element: &str,
    ) -> String {
        let down = (self.schedule.patch == Patch::Down).then(|| self.runs_below(buffer, position));
        let mut terms = Vec::new();
        for dimension in 0..position.strides.len() {
            let coordinate = match down {
                // In this form, the compiler sees which of the thread's loads are equal.
                Some((runs, _)) if dimension == run_dimension(self.stage) => {
                    format!("(i{dimension} + (u + {runs}))")
                }
                _ => self.coordinate(dimension, row),
            };
            terms.push(product(&coordinate, self.stride(position, dimension)));
        }
        terms.push(self.offset(buffer, down.as_ref().map_or(position, |down| &down.1)));
        terms.push(product(element, self.item_stride(position)));
        terms.push(position.dynamic.map(|step| self.value(step)));
        sum(terms)
    }

    pub fn item_stride(&mut self, position: &Position) -> String {
        if self.stage.axis.is_empty() {
            "0".into()
        } else {
            self.stride(position, position.strides.len() - 1)
        }
    }

    /// The element that the current row and item access.
    pub fn element(&mut self, access: &Access) -> String {
        let element = counter("e", self.schedule.vector);
        let position = self.position(Some(access.buffer), &access.position, "r", element);
        format!("{}[{position}]", self.kernel.parameters.buffer(access.buffer))
    }

    pub fn packing(&self, access: &Access) -> Packing {
        let (rows, axis) = access.position.strides.split_at(self.stage.rows.len());
        let (schedule, plan) = (self.schedule, self.kernel.plan);
        if schedule.adjacent_rows && rows.last() == Some(&1) && axis.last() != Some(&1) {
            return Packing {
                across_rows: true,
                per_row: true,
                reversed: false,
                width: access_width(plan, access, rows.len() - 1, schedule.rows),
            };
        }
        let size = plan.buffers[access.buffer].dtype.size();
        let backwards = axis.last() == Some(&-1);
        let width = if axis.is_empty() || backwards && self.is_ragged() {
            size
        } else {
            access_width(plan, access, rows.len() + axis.len() - 1, schedule.vector)
        };
        Packing {
            across_rows: false,
            per_row: rows.iter().any(|&stride| stride != 0),
            reversed: backwards && width > size,
            width,
        }
    }
}
