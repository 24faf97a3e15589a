//! The instructions of each kind of step.

use gpu_fuse_core::plan::{Access, Action, Position, Role, Step, StepId};
use gpu_fuse_core::{DType, Op};

use super::{List, Lowering};
use crate::kernel::accumulate::Accumulation;
use crate::kernel::{self, Kernel};
use crate::routine::{Value, Work};
use crate::walk::{Layout, Walk};

/// A smaller buffer is likely to be in cache.
const CACHED_BYTES: usize = 2 << 20;
/// From this many items, copying a row costs less than an offset for each item does.
const SHORTEST_COPIED_ROW: usize = 16;

impl Lowering<'_> {
    pub fn map(&mut self, kernel: Kernel, inputs: &[Value], dtype: DType) -> Value {
        let inputs = (0..3).map(|k| inputs[k.min(inputs.len() - 1)]).collect();
        self.define(self.list, Work::Map(kernel), inputs, dtype)
    }

    fn cast(&mut self, value: Value, from: DType, to: DType) -> Value {
        if let Some(via) = kernel::cast::via(from, to) {
            let value = self.cast(value, from, via);
            return self.cast(value, via, to);
        }
        kernel::cast::cast(self.arch, from, to).map_or(value, |kernel| self.map(kernel, &[value], to))
    }

    /// The value of step `id`, with as many lanes as the current list works on.
    fn operand(&mut self, id: StepId) -> Value {
        let value = self.values[id][0];
        if matches!(self.list, List::PerRow(_)) || !matches!(self.lists[id], List::PerRow(_)) {
            return value;
        }
        let spread = self.spread[id]
            .unwrap_or_else(|| self.define(self.list, Work::Spread, vec![value], self.stage.steps[id].dtype));
        *self.spread[id].insert(spread)
    }

    pub fn operands(&mut self, ids: &[StepId]) -> Vec<Value> {
        ids.iter().map(|&id| self.operand(id)).collect()
    }

    /// Emits an action that a monoid may hold too. `from` is the dtype of its first operand.
    pub fn arithmetic(&mut self, action: &Action, inputs: &[Value], from: DType, dtype: DType) -> Value {
        match *action {
            Action::Constant(constant) => {
                self.define(List::Setup, Work::Constant(constant.bits), Vec::new(), dtype)
            }
            Action::Uniform(position) => self.define(List::Setup, Work::Uniform(position), Vec::new(), dtype),
            Action::Map(op, _) => {
                let value = self.map(kernel::map::op(self.arch, op, from), inputs, dtype);
                self.ops.insert(value, (op, from));
                value
            }
            Action::Select(_) => {
                // A monoid's results must be written where it is told to put them.
                let work = if matches!(self.list, List::Monoid(_)) { Work::Map } else { Work::Select };
                self.define(
                    self.list,
                    work(kernel::map::select(self.arch, dtype.size())),
                    inputs.to_vec(),
                    dtype,
                )
            }
            Action::Cast(_) => self.cast(inputs[0], from, dtype),
            Action::Bits(_) => inputs[0],
            _ => unreachable!("{action:?} is not arithmetic"),
        }
    }

    fn walk(&self, position: &Position) -> Walk {
        Walk::new(position, &self.stage.rows, &self.stage.axis)
    }

    /// A walk through a buffer, which looks ahead unless the buffer is small enough to be in cache.
    fn access(&self, access: &Access) -> Walk {
        let (walk, tiling, buffer) =
            (self.walk(&access.position), self.routine.tiling, &self.plan.buffers[access.buffer]);
        // Later sweeps find their own row in cache, so they ask for the next.
        let first_pass = match self.list {
            List::PerItem(sweep) => sweep == 0 || tiling.layout == Layout::Across,
            list => list == List::Preview,
        };
        if buffer.len.saturating_mul(buffer.dtype.size()) < CACHED_BYTES {
            walk
        } else if first_pass && tiling.items < self.routine.row_len {
            walk.leading_by(0, tiling.items)
        } else {
            walk.leading_by(tiling.rows, 0)
        }
    }

    fn index(&mut self, position: &Position, dtype: DType) -> Value {
        let dynamic = position.dynamic.map(|id| {
            let value = self.operand(id);
            self.cast(value, DType::I64, dtype)
        });
        if let Some(dynamic) = dynamic
            && position.offset == 0
            && position.strides.iter().all(|&stride| stride == 0)
        {
            return dynamic;
        }
        let fixed = self.define(self.list, Work::Index(self.walk(position)), Vec::new(), dtype);
        dynamic.map_or(fixed, |dynamic| {
            self.map(kernel::map::op(self.arch, Op::Add, dtype), &[fixed, dynamic], dtype)
        })
    }

    /// Whether an access whose offset and mask are `steps` can move a whole row at a time.
    fn moves_rows(&self, access: &Access, mut steps: impl Iterator<Item = StepId>) -> bool {
        let tiling = self.routine.tiling;
        matches!(self.list, List::PerItem(_) | List::Preview)
            && tiling.layout == Layout::Along
            && tiling.items >= SHORTEST_COPIED_ROW
            && !self.plan.lists.contains(&access.buffer)
            && steps.all(|id| matches!(self.lists[id], List::Setup | List::PerRow(_)))
    }

    /// The value of step `id` as it was made, or else the constant `bits`.
    fn value_or(&mut self, id: Option<StepId>, bits: u64, dtype: DType) -> Value {
        id.map(|id| self.values[id][0])
            .unwrap_or_else(|| self.define(List::Setup, Work::Constant(bits), Vec::new(), dtype))
    }

    fn scatter(&mut self, work: Work, access: &Access, value: StepId, mask: Option<StepId>) {
        let mask = match mask {
            Some(mask) => self.operand(mask),
            None => self.define(List::Setup, Work::Constant(1), Vec::new(), DType::Bool),
        };
        let inputs = vec![self.index(&access.position, DType::I64), self.operand(value), mask];
        self.push(self.list, work, inputs, Vec::new());
    }

    /// Whether the load `id` must turn its bytes into 0 and 1. Any byte but 0 is true in a `bool` input,
    /// while only selections, logic and widening casts take any byte.
    fn needs_zero_or_one(&self, id: StepId, access: &Access) -> bool {
        let relies_on_it = |step: &Step| match &step.action {
            Action::Map(Op::And | Op::Or | Op::Xor, _) => false,
            Action::Cast(_) if step.dtype.size() > 1 => false,
            Action::Select([_, branches @ ..]) => branches.contains(&id),
            action => action.operands().contains(&id),
        };
        let buffer = &self.plan.buffers[access.buffer];
        buffer.dtype == DType::Bool
            && matches!(buffer.role, Role::Input(_))
            && self.stage.steps.iter().any(relies_on_it)
    }

    /// Emits step `id`, and gives its values.
    pub fn step(&mut self, id: StepId) -> Vec<Value> {
        let (step, list) = (&self.stage.steps[id], self.list);
        if let Some(buffer) = self.kept[id] {
            let work = Work::Load { buffer, walk: Walk::by_tile(), stable: true };
            return vec![self.define(list, work, Vec::new(), step.dtype)];
        }
        match &step.action {
            Action::Index(position) => return vec![self.index(position, step.dtype)],
            Action::Load(access) => {
                let stable = !self.meets(access.buffer, Action::is_effect);
                let (buffer, walk) = (access.buffer, self.access(access));
                let mut value = match access.position.dynamic {
                    // An offset that a whole tile shares lets it be read where it lies.
                    Some(offset)
                        if self.routine.tiling.rows > 1
                            && self.lists[offset] != List::Setup
                            && self.moves_rows(access, [offset].into_iter()) =>
                    {
                        self.define(
                            list,
                            Work::LoadRows { buffer, walk },
                            vec![self.values[offset][0]],
                            step.dtype,
                        )
                    }
                    offsets => {
                        let offsets = self.operands(offsets.as_slice());
                        self.define(list, Work::Load { buffer, walk, stable }, offsets, step.dtype)
                    }
                };
                if self.needs_zero_or_one(id, access) {
                    value = self.cast(value, DType::U8, DType::Bool);
                }
                return vec![value];
            }
            Action::Store { access, value, mask: None } if access.position.dynamic.is_none() => {
                let (value, walk) = (self.operand(*value), self.access(access));
                if !self.meets(access.buffer, |action| !action.is_effect())
                    && !self.plan.lists.contains(&access.buffer)
                {
                    self.aim(value, access.buffer, &walk);
                }
                self.push(list, Work::Store { buffer: access.buffer, walk }, vec![value], Vec::new());
            }
            &Action::Store { ref access, value, mask }
                if self.moves_rows(access, access.position.dynamic.into_iter().chain(mask)) =>
            {
                let work = Work::StoreRows { buffer: access.buffer, walk: self.walk(&access.position) };
                let offsets = self.value_or(access.position.dynamic, 0, DType::I64);
                let inputs = vec![offsets, self.operand(value), self.value_or(mask, 1, DType::Bool)];
                self.push(list, work, inputs, Vec::new());
            }
            Action::Store { access, value, mask } => {
                self.scatter(Work::Scatter(access.buffer), access, *value, *mask)
            }
            Action::Add { op, compensated, access, value, mask } => {
                let buffer = &self.plan.buffers[access.buffer];
                let how = match (op, buffer.dtype) {
                    (Op::Add, DType::F64) => Accumulation::FloatSum { compensated: *compensated },
                    (Op::Add, _) => Accumulation::Sum,
                    (_, DType::U32) => Accumulation::Maximum32,
                    _ => Accumulation::Maximum64,
                };
                let sum = (access.buffer, buffer.len, how);
                if !self.routine.sums.contains(&sum) {
                    self.routine.sums.push(sum);
                }
                self.scatter(Work::Add(access.buffer, how), access, *value, *mask);
            }
            Action::Span { span, access, bounds: [start, end], identity } => {
                let mut inputs = vec![self.index(&access.position, DType::I64)];
                inputs.extend(self.operands(&[*start, *end, *identity]));
                let kernel = kernel::span::kernel(self.arch, span.op, step.dtype);
                let work = Work::Span { buffer: access.buffer, span: **span, kernel };
                return vec![self.define(list, work, inputs, step.dtype)];
            }
            Action::Raise(code) => {
                let inputs = vec![self.operand(*code)];
                self.push(list, Work::Raise, inputs, Vec::new());
            }
            Action::Across { monoid, operands, buffers, .. } => {
                self.combiner(*monoid);
                let inputs = self.operands(operands);
                self.push(
                    list,
                    Work::Across { monoid: *monoid, buffers: buffers.clone() },
                    inputs,
                    Vec::new(),
                );
            }
            Action::Fold(monoid, operands) => {
                let (accumulator, parts) = (self.fold(*monoid, operands), self.parts(*monoid));
                self.push(List::PerRow(step.sweep + 1), Work::Finish(accumulator), Vec::new(), parts.clone());
                return parts;
            }
            &Action::Scan { monoid, ref operands, exclusive } => {
                let (accumulator, inputs, parts) =
                    (self.accumulator(monoid), self.operands(operands), self.parts(monoid));
                self.push(list, Work::Scan { accumulator, exclusive }, inputs, parts.clone());
                return parts;
            }
            &Action::Cast(wide)
                if step.dtype == DType::U32
                    && let Some(half) = self.half_of_product(wide) =>
            {
                return vec![half];
            }
            Action::Part(whole, part) => return vec![self.values[*whole][*part]],
            action => {
                let operands = action.operands();
                let from = operands.first().map_or(step.dtype, |&operand| self.stage.steps[operand].dtype);
                let inputs = self.operands(&operands);
                return vec![self.arithmetic(action, &inputs, from, step.dtype)];
            }
        }
        Vec::new()
    }
}
