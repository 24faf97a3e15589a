//! The invariants of a [`Program`]. Builds with debug assertions, and so all tests, check them after each pass.
//!
//! - A term's operands come before it.
//! - The operands of an elementwise term have its shape or a single element. Those of an op have one wide dtype.
//! - A view stays inside its operand, and a reshape keeps the number of elements. The pieces of a join fit together.
//! - The operands of a fold, a scan or an `Across` have one shape, and the dtypes of its monoid's state.
//! - A loop's variables have the dtypes and shapes of their first and next values.
//! - A term's fault codes are `u32`, in its shape.
//! - No result is a scalar that lacks a dtype.

use super::{Primitive, Program, Term, TermId, element_count};
use crate::DType;

impl Program {
    pub(super) fn verify(&self) -> Result<(), String> {
        for (id, term) in self.terms.iter_enumerated() {
            let fault = self.facts[id].fault.map(|fault| &self.terms[fault]);
            let broken = if term.operands.iter().any(|&operand| operand >= id) {
                "comes before an operand"
            } else if !self.has_right_dtypes(term) {
                "has the wrong dtypes"
            } else if !self.has_right_shapes(term) {
                "has the wrong shapes"
            } else if fault.is_some_and(|fault| (fault.dtype, &fault.shape) != (DType::U32, &term.shape)) {
                "has malformed fault codes"
            } else {
                continue;
            };
            return Err(format!("{id} {broken}"));
        }
        let is_untyped =
            |id: &TermId| matches!(self.terms[*id].primitive, Primitive::Host(_) | Primitive::Choice(_));
        let untyped = self.results.clone().terms_mut().map(|id| *id).find(is_untyped);
        untyped.map_or(Ok(()), |id| Err(format!("{id} is a result with no dtype")))
    }

    fn has_right_dtypes(&self, term: &Term) -> bool {
        let dtypes: Vec<_> = term.operands.iter().map(|&operand| self.terms[operand].dtype).collect();
        match (&term.primitive, &dtypes[..]) {
            (Primitive::Map(op), &[first, ..]) => {
                dtypes.iter().all(|&dtype| dtype == first.wide())
                    && term.dtype == if op.row().compares { DType::Bool } else { first }
            }
            (Primitive::Select, &[DType::Bool, yes, no]) => yes == term.dtype && no == term.dtype,
            (Primitive::Choice(_), [DType::Bool, _, _]) | (Primitive::Cast, [_]) => true,
            (Primitive::Join(_), [_, _, ..]) => dtypes.iter().all(|&dtype| dtype == term.dtype),
            (Primitive::Product(..), [a, b] | [a, b, DType::I64]) => {
                a.wide() == term.dtype && b.wide() == term.dtype
            }
            (Primitive::Bits, [from]) => from.size() == term.dtype.size(),
            (Primitive::View(_) | Primitive::Reshape | Primitive::Mark(_), &[from])
            | (Primitive::Guard, &[from] | &[from, DType::U32])
            | (Primitive::Gather(_), &[from, DType::I64])
            | (Primitive::Rows { .. }, &[from, ..]) => from == term.dtype,
            (
                Primitive::Fold { monoid, .. }
                | Primitive::Scan { monoid, .. }
                | Primitive::Across { monoid, .. },
                _,
            ) => self.monoids[*monoid].part_dtypes().eq(dtypes),
            (Primitive::Segments { monoid, .. }, [state @ .., DType::I64, DType::I64]) => {
                let parts = self.monoids[*monoid].part_dtypes();
                parts.clone().chain(parts).eq(state.iter().copied())
            }
            (Primitive::Positions(_), _) => term.dtype == DType::I64,
            (Primitive::Sorting(sorting), _) => sorting.takes(&dtypes),
            (Primitive::Groups { monoid, .. }, [state @ .., DType::I64]) => {
                self.monoids[*monoid].part_dtypes().eq(state.iter().copied())
            }
            (Primitive::Update(update), [base, value, others @ ..]) => {
                let (indices, mask) = others.split_at(update.axes.len());
                [*base, *value] == [term.dtype; 2]
                    && indices.iter().all(|&index| index == DType::I64)
                    && matches!(mask, [] | [DType::Bool])
            }
            (Primitive::Prefix(_), [DType::I64]) => term.dtype == DType::Bool,
            (Primitive::Part(part), [_]) => {
                let state = &self.terms[term.operands[0]].operands;
                state.get(*part).is_some_and(|&part| self.terms[part].dtype == term.dtype)
            }
            (Primitive::Repeat { .. }, [DType::I64, ..]) | (Primitive::Carried { .. }, []) => true,
            (Primitive::Final(part), [_]) => {
                self.terms[self.terms[term.operands[0]].loop_terms().carried[*part]].dtype == term.dtype
            }
            (Primitive::Scatter(_), _) => {
                dtypes.chunks(3).all(|write| write == [DType::I64, term.dtype, DType::Bool])
            }
            (
                Primitive::Input(_) | Primitive::Constant(_) | Primitive::Uniform(_) | Primitive::Host(_),
                [],
            )
            | (Primitive::State { .. } | Primitive::Iota, []) => true,
            _ => false,
        }
    }

    fn has_right_shapes(&self, term: &Term) -> bool {
        let shapes: Vec<_> = term.operands.iter().map(|&operand| &self.terms[operand].shape).collect();
        let are_equal = shapes.iter().all(|shape| *shape == shapes[0]);
        match &term.primitive {
            Primitive::Input(_) | Primitive::Choice(_) => true,
            Primitive::Constant(_) | Primitive::Uniform(_) | Primitive::Host(_) | Primitive::State { .. } => {
                term.shape.is_empty()
            }
            Primitive::Iota => term.shape.len() == 1,
            Primitive::Carried { .. } | Primitive::Final(_) => true,
            Primitive::Repeat { .. } => {
                let (own, of) =
                    (term.loop_terms(), |id: &TermId| (self.terms[*id].dtype, &self.terms[*id].shape));
                [own.first, own.next]
                    .iter()
                    .all(|values| values.iter().map(of).eq(own.carried.iter().map(of)))
            }
            Primitive::Map(_) | Primitive::Select | Primitive::Cast | Primitive::Bits => {
                shapes.iter().all(|shape| **shape == term.shape || element_count(shape) == 1)
            }
            Primitive::Guard | Primitive::Mark(_) | Primitive::Part(_) | Primitive::Scan { .. } => {
                are_equal && *shapes[0] == term.shape
            }
            Primitive::Rows { .. } => shapes.iter().all(|shape| **shape == term.shape || shape.is_empty()),
            Primitive::View(maps) => {
                let is_inside = |(map, &extent): (&super::AxisMap, &usize)| {
                    let (low, high) = map.ends(&term.shape);
                    0 <= low && high < extent as i64
                };
                maps.len() == shapes[0].len()
                    && (term.len() == 0 || maps.iter().zip(shapes[0]).all(is_inside))
            }
            Primitive::Join(axis) => {
                let others = |shape: &[usize]| [&shape[..*axis], &shape[axis + 1..]].concat();
                shapes.iter().all(|shape| element_count(shape) > 0 && others(shape) == others(&term.shape))
                    && shapes.iter().map(|shape| shape[*axis]).sum::<usize>() == term.shape[*axis]
            }
            Primitive::Product(..) => {
                let ([batch @ .., m, n], Some(k)) = (&term.shape[..], shapes[0].last()) else { return false };
                shapes[0][..] == [batch, &[*m, *k]].concat()
                    && shapes[1][..] == [batch, &[*k, *n]].concat()
                    && shapes[2..].iter().all(|length| length[..] == [batch, &[1, 1]].concat())
            }
            Primitive::Positions(_) | Primitive::Sorting(_) => {
                let rows = |shape: &[usize]| shape.split_last().map(|(_, rows)| rows.to_vec());
                shapes.iter().all(|shape| rows(shape) == rows(&term.shape) && element_count(shape) > 0)
            }
            Primitive::Reshape => element_count(shapes[0]) == term.len(),
            Primitive::Gather(axis) => {
                *shapes[1] == term.shape
                    && term.shape.starts_with(&shapes[0][..*axis])
                    && term.shape.ends_with(&shapes[0][axis + 1..])
            }
            Primitive::Fold { axes, .. } => {
                let kept = shapes[0]
                    .iter()
                    .enumerate()
                    .map(|(axis, &extent)| if axes.contains(&axis) { 1 } else { extent });
                are_equal && kept.eq(term.shape.iter().copied())
            }
            Primitive::Segments { axis, .. } => {
                let (state, others) = shapes.split_at(term.state_operands().len());
                let (before, bounds) = others.split_at(state.len());
                let mut source = term.shape.clone();
                source[*axis] = state[0][*axis];
                state.iter().all(|shape| **shape == source && element_count(shape) > 0)
                    && before.iter().all(|shape| **shape == term.shape)
                    && bounds.iter().all(|shape| shape[..] == [term.shape[*axis]])
            }
            Primitive::Across { row_axes, group, .. } => {
                let (rows, row) = shapes[0].split_at(*row_axes);
                are_equal && term.shape[..] == [element_count(rows).div_ceil(*group), element_count(row)]
            }
            Primitive::Scatter(_) => {
                let rows = &term.shape[..term.shape.len() - 1];
                are_equal && (rows.is_empty() || rows == &shapes[0][..shapes[0].len() - 1])
            }
            Primitive::Groups { axis, .. } => {
                let (key, state) = shapes.split_last().expect("the key comes last");
                let mut source = term.shape.clone();
                source[*axis] = element_count(key);
                key.len() == 1 && state.iter().all(|shape| **shape == source && element_count(shape) > 0)
            }
            Primitive::Update(update) => {
                *shapes[0] == term.shape
                    && update.maps.len() == term.shape.len()
                    && shapes[1..].iter().all(|shape| *shape == shapes[1] && element_count(shape) > 0)
            }
            Primitive::Prefix(axis) => {
                let mut lengths = term.shape.clone();
                lengths[*axis] = 1;
                *shapes[0] == lengths
            }
        }
    }
}
