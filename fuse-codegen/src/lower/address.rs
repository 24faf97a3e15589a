//! A stage's extents, strides and offsets, as literals or as parameters.
//!
//! Only a layout's class reaches the source: which strides are 0, tiny or equal, and how it is aligned.

use std::cell::RefCell;
use std::ops::Range;

use gpu_fuse_core::DType::{self, U32, U64};
use gpu_fuse_core::plan::{BufferId, Position, Stage};
use indexmap::IndexSet;

use super::parameters::Parameters;
use crate::Schedule;
use crate::ir::{Builder, Expr, Intrinsic, Name, Space, Type, Var, call};
use crate::schedule::StageSchedule;
use crate::schedule::run_dimension;

/// What all of a stage's code shares.
pub struct Context<'a> {
    pub b: &'a Builder,
    pub parameters: &'a Parameters<'a>,
    pub stage: &'a Stage,
    pub chosen: &'a StageSchedule<'a>,
    pub schedule: &'a Schedule,
    /// The type of positions.
    pub int: DType,
    strides: RefCell<IndexSet<(usize, i64)>>,
    bases: RefCell<IndexSet<Base>>,
}

/// An offset that is a parameter, or 0, after its buffer and strides.
type Base = (Option<BufferId>, Vec<i64>, i64);

impl<'a> Context<'a> {
    pub fn new(parameters: &'a Parameters<'a>, chosen: &'a StageSchedule<'a>) -> Self {
        let (b, schedule, (strides, bases)) = (parameters.b, &chosen.tile.schedule, Default::default());
        Context {
            b,
            parameters,
            stage: chosen.stage,
            chosen,
            schedule,
            int: schedule.positions,
            strides,
            bases,
        }
    }

    /// A name that is apart from those of the kernel's other stages.
    pub fn name(&self, name: impl Into<Name>) -> Name {
        let is_alone = self.parameters.schedule.stages.len() == 1;
        Name { stage: (!is_alone).then_some(self.schedule.stage), ..name.into() }
    }

    /// A parameter of the type of positions.
    pub fn number(&self, name: impl Into<Name>, value: usize) -> Var {
        self.parameters.number(self.name(name), self.int, value as i64)
    }

    /// A `u32` parameter.
    pub fn count(&self, name: impl Into<Name>, value: usize) -> Var {
        self.parameters.number(self.name(name), U32, value as i64)
    }

    /// Declares a position.
    pub fn bind(&self, name: impl Into<Name>, value: impl Into<Expr>) -> Var {
        self.b.bind(name, self.int, value)
    }

    pub fn shared(&self, name: impl Into<Name>, ty: Type, bounds: &[usize]) -> Var {
        self.b.variable(name, ty, bounds, Space::Shared { stage: Some(self.schedule.stage) })
    }

    pub fn stride(&self, position: &Position, dimension: usize) -> Expr {
        let stride = position.strides[dimension];
        if stride.unsigned_abs() <= self.parameters.schedule.literals.max_stride {
            return stride.into();
        }
        let number = self.strides.borrow_mut().insert_full((dimension, stride)).0;
        self.parameters.number(self.name(("stride", number)), self.int, stride).into()
    }

    pub fn item_stride(&self, position: &Position) -> Expr {
        if self.stage.axis.is_empty() { 0.into() } else { self.stride(position, position.strides.len() - 1) }
    }

    /// How many runs `position` lies below an offset that is already a parameter, if that is few.
    pub fn runs_below(&self, buffer: Option<BufferId>, position: &Position) -> i64 {
        let (stride, bases) = (position.strides[run_dimension(self.stage)] as f64, self.bases.borrow());
        let like = bases.iter().filter(|base| base.0 == buffer && base.1 == position.strides);
        let mut gaps = like.map(|base| ((position.offset - base.2) as f64 / stride).round());
        gaps.find(|runs| runs.abs() <= self.parameters.schedule.literals.max_run_gap as f64).unwrap_or(0.0)
            as i64
    }

    /// `sum + offset`, where the offset is a parameter and a small literal, so that neighbouring accesses share the first.
    pub fn add_offset(&self, sum: Expr, buffer: Option<BufferId>, strides: &[i64], offset: i64) -> Expr {
        let (mut bases, gap) = (self.bases.borrow_mut(), self.parameters.schedule.literals.max_offset_gap);
        let near = bases
            .iter()
            .rposition(|base| base.0 == buffer && base.1 == strides && base.2.abs_diff(offset) <= gap);
        let number = near.unwrap_or_else(|| bases.insert_full((buffer, strides.to_vec(), offset)).0);
        match bases[number].2 {
            0 => sum + offset,
            base => {
                sum + self.parameters.number(self.name(("offset", number)), self.int, base) + (offset - base)
            }
        }
    }

    /// The quotient, declared as `quotient`, and the remainder of a `dividend` that is not negative.
    pub fn divide(
        &self,
        dividend: Var,
        (name, divisor): (Name, usize),
        quotient: impl Into<Name>,
    ) -> (Var, Expr) {
        let extent = self.number(name, divisor);
        let value = if self.int == DType::I64 {
            dividend.cast(U64) / extent.cast(U64)
        } else {
            let shift = divisor.next_power_of_two().ilog2();
            let magic = ((((1 << shift) - divisor as u64) << 32) / divisor as u64 + 1) as usize;
            let count = |suffix, value| self.count(Name { suffix: Some(suffix), ..name }, value);
            call!(Intrinsic::DivideByMagic, dividend, count("_magic", magic), count("_shift", shift as usize))
        };
        let quotient = self.bind(quotient, value);
        (quotient, dividend - quotient * extent)
    }

    /// The coordinates of the flat position `flat` along `dimensions`.
    pub fn unravel(&self, mut flat: Var, dimensions: Range<usize>) -> Vec<Expr> {
        let (extents, mut coordinates) = (self.stage.extents(), Vec::new());
        for dimension in dimensions.clone().skip(1).rev() {
            let (above, own) =
                self.divide(flat, (("extent", dimension).into(), extents[dimension]), ("above", dimension));
            coordinates.insert(0, own);
            flat = above;
        }
        (!dimensions.is_empty()).then(|| flat.into()).into_iter().chain(coordinates).collect()
    }

    /// Declares those coordinates.
    pub fn coordinates(&self, flat: Var, dimensions: Range<usize>) -> Vec<Var> {
        let values = self.unravel(flat, dimensions.clone());
        dimensions.zip(values).map(|(dimension, value)| self.bind(("i", dimension), value)).collect()
    }
}
