//! The loads and stores of a resident loop, which go to registers, shared memory or global memory.

use std::collections::BTreeMap;

use gpu_fuse_core::plan::{Access, BufferId, StepId, Variable};
use gpu_fuse_core::{ArraySpec, DType};

use super::Scope;
use super::points::Points;
use crate::ir::Intrinsic::*;
use crate::ir::{Expr, Stmt, Type, Var, call};
use crate::policy::zero_bits;
use crate::schedule::{Layout, Memory, Residence, SharedArray, Spread};

/// The variables through which a block reaches the buffers that the loop writes.
pub struct State<'a> {
    scope: &'a Scope<'a>,
    registers: BTreeMap<BufferId, Var>,
    shared: BTreeMap<BufferId, Var>,
    global: BTreeMap<BufferId, Var>,
    /// The block's piece, or its group's entry, which says where its share of each buffer starts.
    piece: Var,
    /// Its number within its group, and the blocks of that.
    member: (Var, usize),
}

/// What a store has at one point.
pub struct Write {
    pub value: Expr,
    /// The dynamic part of its position, and its mask.
    pub dynamic: Option<Expr>,
    pub mask: Option<Expr>,
}

impl From<Expr> for Write {
    fn from(value: Expr) -> Write {
        Write { value, dynamic: None, mask: None }
    }
}

impl<'a> State<'a> {
    pub fn declare(scope: &'a Scope<'a>, piece: Var) -> State<'a> {
        let (b, parameters, (registers, shared, global)) = (scope.b, scope.parameters, Default::default());
        let (piece, member) = match (scope.entry_and_member(piece), scope.resident.spread) {
            ((Some(entry), member), Spread::Groups { blocks }) => (entry, (member, blocks)),
            _ => (piece, (Var::ZERO, 1)),
        };
        let mut state = State { scope, registers, shared, global, piece, member };
        for (&buffer, &Residence { owner, memory }) in &scope.resident.homes {
            let dtype = parameters.plan.buffers[buffer].dtype;
            let pointer = Type::Pointer(dtype, true, false);
            state
                .registers
                .extend(owner.map(|owner| (buffer, b.declare(("held", buffer), dtype, &[owner.items]))));
            if !parameters.plan.on_chip.contains(&buffer) {
                state
                    .global
                    .insert(buffer, b.mutable(("global", buffer), pointer, parameters.buffer(buffer)));
            }
            if let Memory::Shared(array) = memory {
                let start = call!(Reinterpret, Expr::Type(pointer), call!(DynamicShared) + array.start);
                state.shared.insert(buffer, b.mutable(("shared", buffer), pointer, start));
            }
        }
        state
    }

    fn home(&self, buffer: BufferId) -> Residence {
        self.scope.resident.homes.get(&buffer).copied().unwrap_or(Residence::GLOBAL)
    }

    pub fn pointer(&self, buffer: BufferId) -> Var {
        self.global.get(&buffer).copied().unwrap_or_else(|| self.scope.parameters.buffer(buffer))
    }

    fn len(&self, buffer: BufferId) -> usize {
        self.scope.parameters.plan.buffers[buffer].len
    }

    /// The one element of `buffer`.
    pub fn scalar(&self, buffer: BufferId) -> Expr {
        match self.home(buffer) {
            Residence { owner: Some(Layout::SCALAR), .. } => self.registers[&buffer].at(0),
            _ => Expr::Load(self.pointer(buffer), Box::new(0.into())),
        }
    }

    /// The register of `buffer`, if a thread has all its share in just one.
    pub fn lone_register(&self, buffer: BufferId) -> Option<Expr> {
        let Residence { owner: Some(Layout { items: 1, .. }), memory: Memory::None } = self.home(buffer)
        else {
            return None;
        };
        Some(self.registers[&buffer].at(0))
    }

    /// The number of the block's first element of a buffer, where each block has `span`.
    fn start(&self, buffer: BufferId, span: usize) -> Expr {
        let last = self.scope.parameter(self.len(buffer).div_ceil(span)) - 1;
        call!(LesserAs, self.scope.resident.positions, self.piece, last) * span
    }

    /// Where `array` has the element that lies `index` after the start of its margin.
    fn cell(&self, array: SharedArray, index: Expr) -> Expr {
        let index = self.scope.b.bind("index", DType::U32, index);
        index % array.group * array.pitch() + index / array.group
    }

    fn shared_offset(
        &self,
        at: &Points<'_>,
        access: &Access,
        array: SharedArray,
        item: usize,
        dynamic: Option<Expr>,
    ) -> Expr {
        let (position, start) = (&access.position, self.start(access.buffer, array.span));
        let (base, fixed) = (at.base(position, item) - start, at.fixed(position, item) + array.margin as i64);
        let (group, last) = (array.group as i64, array.span + 2 * array.margin - 1);
        let ((low, high), margin) = (at.ends(position, item), array.margin as i64);
        let is_far = low < -margin || high >= self.len(access.buffer) as i64 + margin;
        match dynamic.or(is_far.then(|| 0.into())) {
            Some(dynamic) => self.cell(array, call!(Clamp, DType::I64, base + fixed + dynamic, 0, last)),
            None if at.base_is_multiple(position, array.group) => {
                base / group + (fixed.rem_euclid(group) * array.pitch() as i64 + fixed.div_euclid(group))
            }
            None => self.cell(array, base + fixed),
        }
    }

    /// The elements of `buffer` in one entry and in all the block's entries, if other blocks may be writing the rest.
    fn confinement(&self, buffer: BufferId) -> Option<[usize; 2]> {
        let resident = self.scope.resident;
        let entries = resident
            .entries_at_once()
            .filter(|_| self.global.contains_key(&buffer) && self.len(buffer) > 1)?;
        let each = self.len(buffer) / resident.own.entries;
        Some([each, each * entries])
    }

    /// How many points from `item` on are neighbours in global memory, and are aligned for one access.
    fn vector(&self, at: &Points<'_>, access: &Access, item: usize) -> usize {
        let (buffer, position) = (&self.scope.parameters.plan.buffers[access.buffer], &access.position);
        let (size, first) = (buffer.dtype.size(), at.fixed(position, item));
        let (low, high) = self.scope.resident.ends[access.buffer];
        // A dynamic part must be aligned too, and the same for all the points.
        let is_shared = |dynamic: StepId, len: usize| {
            at.granules.last().is_some_and(|run| run.is_multiple_of(len))
                && position.strides.last() == Some(&1)
                && !at.stage.varies_within_runs()[dynamic]
                && zero_bits(self.scope.parameters.plan, at.stage, dynamic, len.ilog2()) == len.ilog2()
        };
        let is_whole = |&len: &usize| {
            let follows = |later: usize| {
                at.list.get(item + later).is_some_and(|own| {
                    own.coordinates == at.list[item].coordinates && own.exists == at.list[item].exists
                }) && at.fixed(position, item + later) == first + later as i64
            };
            let (least, greatest) = at.ends(position, item);
            // A vector that is clamped must lie wholly outside the buffer, or outside the block's entries.
            let is_inside = position.dynamic.is_none() && low <= least && greatest + len as i64 <= high + 1;
            let entry = self.confinement(access.buffer).map_or(0, |[each, _]| each as i64);
            let ends = if is_inside { [first; 4] } else { [first, low, high + 1, entry] };
            (1..len).all(follows)
                && at.base_is_multiple(position, len)
                && ends.iter().all(|end| end.rem_euclid(len as i64) == 0)
                && buffer.misalignment.is_multiple_of(len * size)
                && len * size >= size_of::<u32>()
                && position.dynamic.is_none_or(|dynamic| is_shared(dynamic, len))
        };
        let mut lens = std::iter::successors(Some(ArraySpec::ALIGNMENT / size), |len| Some(len / 2))
            .take_while(|&len| len > 1);
        lens.find(is_whole).unwrap_or(1)
    }

    fn pack(&self, buffer: BufferId, len: usize) -> Var {
        let dtype = self.scope.parameters.plan.buffers[buffer].dtype;
        self.scope.b.construct("pack", Type::Pack { dtype, len, width: len * dtype.size() }, &[])
    }

    /// A [`Loader`](super::points::Loader).
    pub fn load(
        &self,
        at: &Points<'_>,
        access: &Access,
        item: usize,
        dynamic: Option<Expr>,
    ) -> Vec<(usize, Expr)> {
        let (resident, buffer) = (self.scope.resident, access.buffer);
        if let Some(place) =
            resident.register(at.stage, resident.layouts[&at.number], (buffer, &access.position), item)
        {
            return vec![(item, self.registers[&buffer].at(place))];
        }
        match self.home(buffer).memory {
            Memory::Shared(array) => {
                vec![(
                    item,
                    Expr::Load(
                        self.shared[&buffer],
                        self.shared_offset(at, access, array, item, dynamic).into(),
                    ),
                )]
            }
            _ => self.load_global(at, access, item, dynamic),
        }
    }

    pub fn load_global(
        &self,
        at: &Points<'_>,
        access: &Access,
        item: usize,
        dynamic: Option<Expr>,
    ) -> Vec<(usize, Expr)> {
        let (scope, buffer, len) = (self.scope, access.buffer, self.vector(at, access, item));
        let (low, high) = scope.resident.ends[buffer];
        let high = high + 1 - len as i64;
        let mut bounds = [scope.signed(low), scope.parameter(high as usize).into()];
        if let Some([_, span]) = self.confinement(buffer) {
            let ([_, last], start) = (bounds, self.start(buffer, span));
            bounds = [start.clone(), call!(LesserAs, scope.resident.positions, start + (span - len), last)];
        }
        let offset = at.clamped(&access.position, item, dynamic, (low, high), bounds);
        if len == 1 {
            return vec![(item, Expr::Load(self.pointer(buffer), offset.into()))];
        }
        let pack = self.pack(buffer, len);
        scope.b.run(call!(Load, pack, self.pointer(buffer) + offset));
        (0..len).map(|later| (item + later, call!(Get, pack, later))).collect()
    }

    /// Stores a value for each of the thread's points, or for its row, wherever the buffer lives.
    pub fn store(&self, at: &Points<'_>, access: &Access, writes: &[Write], per_item: bool) {
        let (b, buffer, home) = (self.scope.b, access.buffer, self.home(access.buffer));
        if let Some(&registers) = self.registers.get(&buffer) {
            writes
                .iter()
                .enumerate()
                .for_each(|(item, own)| b.run(registers.at(item).set(own.value.clone())));
        }
        let layout = self.scope.resident.layouts[&at.number];
        let is_repeated = !per_item || layout.len == 1;
        let first_rank = (is_repeated && layout.team > 1).then(|| at.rank.equals(0));
        let [in_block, in_grid] = at.live.clone();
        match home.memory {
            Memory::None => {}
            Memory::Global => b.when([in_block, in_grid, first_rank].into_iter().flatten(), || {
                self.store_global(at, self.global[&buffer], access, writes)
            }),
            Memory::Shared(array) => b.when(in_block.into_iter().chain(first_rank), || {
                for (item, Write { value, .. }) in writes.iter().enumerate() {
                    b.when(at.list[item].exists.clone(), || {
                        let offset = self.shared_offset(at, access, array, item, None);
                        b.push(Stmt::Store { pointer: self.shared[&buffer], offset, value: value.clone() });
                    });
                }
                if array.is_mirrored {
                    let first = call!(ThreadIndex) * writes.len();
                    let is_edge = first
                        .clone()
                        .below(array.margin)
                        .or(Expr::from(array.span - array.margin).at_most(first));
                    b.when([is_edge].into_iter().chain(in_grid), || {
                        self.store_global(at, self.global[&buffer], access, writes)
                    });
                }
            }),
        }
    }

    pub fn store_global(&self, at: &Points<'_>, pointer: Var, access: &Access, writes: &[Write]) {
        let (b, mut item) = (self.scope.b, 0);
        while item < writes.len() {
            let Write { value, dynamic, mask } = &writes[item];
            let is_whole = |&len: &usize| {
                writes.get(item..item + len).is_some_and(|all| all.iter().all(|own| own.mask == *mask))
            };
            let len = Some(self.vector(at, access, item)).filter(is_whole).unwrap_or(1);
            let offset =
                dynamic.iter().fold(at.position(&access.position, item), |sum, own| sum + own.clone());
            b.when([&at.list[item].exists, mask].into_iter().flatten().cloned(), || {
                if len == 1 {
                    return b.push(Stmt::Store { pointer, offset, value: value.clone() });
                }
                let pack = self.pack(access.buffer, len);
                (0..len).for_each(|later| b.run(call!(Set, pack, later, writes[item + later].value.clone())));
                b.run(call!(Store, pack, pointer + offset));
            });
            item += len;
        }
    }

    /// Runs `each` for the thread's share of the elements of `buffer` that lie `from..to` after the block's `start`.
    fn each_element(&self, buffer: BufferId, start: Expr, [from, to]: [i64; 2], each: impl FnOnce(Var, Var)) {
        let (scope, int) = (self.scope, self.scope.resident.positions);
        let ((member, blocks), threads) = (self.member, scope.resident.threads);
        let range = [
            member * threads + scope.bind("thread", ThreadIndex) + from,
            to.into(),
            (blocks * threads).into(),
        ];
        scope.b.count("local", int, range, false, |local| {
            let element = scope.bind("element", start + local);
            scope.b.when([element.at_least(0), element.below(scope.parameter(self.len(buffer)))], || {
                each(local, element)
            });
        });
    }

    /// Copies the elements of a buffer in shared memory that lie in this `range` of the block's own, from global memory.
    fn fill(&self, buffer: BufferId, array: SharedArray, range: [i64; 2]) {
        self.each_element(buffer, self.start(buffer, array.span), range, |local, element| {
            let (offset, value) = (
                self.cell(array, local + array.margin),
                Expr::Load(self.global[&buffer], Box::new(element.into())),
            );
            self.scope.b.push(Stmt::Store { pointer: self.shared[&buffer], offset, value });
        });
    }

    /// Takes a variable's first value from global memory. `at` and `access` are those of the store of its next one.
    pub fn enter(&self, Variable { current, .. }: Variable, at: &Points<'_>, access: &Access) {
        let home = self.home(current);
        let mut item = 0;
        while item < home.owner.map_or(0, |owner| owner.items) {
            let access = Access { buffer: current, position: access.position.clone() };
            for (own, value) in self.load_global(at, &access, item, None) {
                self.scope.b.run(self.registers[&current].at(own).set(value));
                item += 1;
            }
        }
        if let Memory::Shared(array) = home.memory {
            let margin = if array.is_mirrored { array.margin as i64 } else { 0 };
            self.fill(current, array, [-margin, array.span as i64 + margin]);
        }
    }

    /// Makes a variable's next value its current one. Says whether a barrier of the block must follow.
    pub fn exchange(&self, Variable { current, next }: Variable) -> bool {
        let (b, home) = (self.scope.b, self.home(current));
        for item in 0..home.owner.map_or(0, |owner| owner.items) {
            b.run(self.registers[&current].at(item).set(self.registers[&next].at(item)));
        }
        let swap =
            |pointers: &BTreeMap<BufferId, Var>| b.run(call!(Swap, pointers[&current], pointers[&next]));
        match home.memory {
            Memory::None => {}
            Memory::Global => swap(&self.global),
            Memory::Shared(array) if array.is_mirrored => {
                [&self.shared, &self.global].into_iter().for_each(swap);
                self.fill_margins(current, array);
                return true;
            }
            Memory::Shared(_) => swap(&self.shared),
        }
        false
    }

    /// Fetches the edges of the neighbouring blocks' shares. All the loads are in flight together.
    fn fill_margins(&self, buffer: BufferId, array: SharedArray) {
        let (span, margin) = (array.span as i64, array.margin as i64);
        let (scope, b, int) = (self.scope, self.scope.b, self.scope.resident.positions);
        let (thread, last) = (scope.bind("thread", ThreadIndex), scope.parameter(self.len(buffer)) - 1);
        let load = |first: i64| {
            let within = scope.bind("within", call!(LesserAs, int, thread + first, 2 * margin - 1));
            let index = scope.bind("index", crate::ir::select(within.below(margin), within, within + span));
            // Beyond the buffer's ends any element will do, and the first is always stored.
            let wanted = scope.bind("wanted", self.start(buffer, array.span) + index - margin);
            let element = crate::ir::select(
                wanted.at_least(0).and(Expr::from(wanted).at_most(last.clone())),
                wanted,
                0,
            );
            (
                index,
                b.bind(
                    "edge",
                    scope.parameters.plan.buffers[buffer].dtype,
                    Expr::Load(self.global[&buffer], element.into()),
                ),
            )
        };
        let edges: Vec<_> = (0..2 * margin).step_by(scope.resident.threads).map(load).collect();
        for (index, value) in edges {
            b.push(Stmt::Store {
                pointer: self.shared[&buffer],
                offset: self.cell(array, index.into()),
                value: value.into(),
            });
        }
    }

    /// Stores a variable's last value in the memory that its next one had before the loop, which no block still reads.
    pub fn leave(&self, Variable { current, next }: Variable, at: &Points<'_>, access: &Access) {
        let (scope, b, home) = (self.scope, self.scope.b, self.home(current));
        let pointer = scope.parameters.temporary(next);
        let copy = |element: Var, value| b.push(Stmt::Store { pointer, offset: element.into(), value });
        match (home.owner, home.memory, scope.resident.entries_at_once()) {
            (Some(owner), ..) => {
                let writes: Vec<_> =
                    (0..owner.items).map(|item| self.registers[&current].at(item).into()).collect();
                let first_rank = (owner.len == 1).then(|| at.rank.equals(0));
                b.when(at.live.clone().into_iter().flatten().chain(first_rank), || {
                    self.store_global(at, pointer, access, &writes)
                });
            }
            (_, Memory::Shared(array), _) => {
                self.each_element(
                    current,
                    self.start(current, array.span),
                    [0, array.span as i64],
                    |local, element| {
                        copy(
                            element,
                            Expr::Load(self.shared[&current], self.cell(array, local + array.margin).into()),
                        )
                    },
                );
            }
            (_, _, Some(entries)) => {
                let span = self.len(current) / scope.resident.own.entries * entries;
                self.each_element(current, self.start(current, span), [0, span as i64], |_, element| {
                    copy(element, Expr::Load(self.global[&current], Box::new(element.into())))
                });
            }
            // All blocks have made as many passes, so it is enough to take over the addresses. They are exchanged once more.
            _ => [(current, next), (next, current)]
                .into_iter()
                .for_each(|(to, from)| b.run(scope.parameters.buffer(to).set(self.global[&from]))),
        }
    }
}
