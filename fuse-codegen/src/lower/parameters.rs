//! A kernel's parameters, each added at its first use, and the working memory that they point to.

use std::cell::{Cell, OnceCell, RefCell};

use gpu_fuse_core::host::HostStep;
use gpu_fuse_core::plan::{BufferId, Role, Scratch};
use gpu_fuse_core::{ArraySpec, DType, Error, ErrorKind, Plan, Result};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use crate::ir::{self, Builder, Expr, Intrinsic, Name, Space, Stmt, Type, Var, call};
use crate::schedule::written;
use crate::schedule::{Dispatch, KernelSchedule};
use crate::{Argument, Flag};

/// CUDA allows 32,764 bytes of parameters.
const MAX_PARAMETERS: usize = 4000;

/// The scratch, counter and status memory that a program's kernels share.
pub(crate) struct Memory {
    pub scratch: Scratch,
    line_bytes: usize,
    /// What stages keep for themselves, after the temporaries.
    pub private_bytes: usize,
    pub counter_bytes: usize,
    pub status_bytes: usize,
}

impl Memory {
    pub fn new(scratch: Scratch, line_bytes: usize) -> Memory {
        Memory { scratch, line_bytes, private_bytes: 0, counter_bytes: 0, status_bytes: 0 }
    }

    /// Takes `bytes` at the end of a region. Each claim starts a cache line, so that it shares none.
    fn claim(&self, region: &Cell<usize>, bytes: usize) -> usize {
        region.replace(region.get() + bytes.next_multiple_of(self.line_bytes))
    }
}

/// The shared memory through which one thread tells its block what it drew from a counter.
pub struct Cells {
    pub ticket: Var,
    pub arrival: Var,
}

pub struct Parameters<'a> {
    pub b: &'a Builder,
    pub plan: &'a Plan,
    pub schedule: &'a KernelSchedule<'a>,
    memory: &'a Memory,
    list: RefCell<IndexMap<Name, (Var, Argument), FxBuildHasher>>,
    uniforms: RefCell<IndexSet<usize>>,
    private_bytes: Cell<usize>,
    counter_bytes: Cell<usize>,
    status_bytes: Cell<usize>,
    cells: OnceCell<Cells>,
    written: IndexSet<BufferId>,
    /// The earlier stages that a product's block runs for itself, once its first loads have started.
    pub prologue: RefCell<Vec<Stmt>>,
    /// The pointers that are no parameters: to loops' variables, which change places, and to shared memory.
    movable: RefCell<IndexMap<BufferId, Var>>,
    /// In a cooperative kernel, the stamped words that have not been zeroed again, with their number.
    stamped: RefCell<IndexMap<Name, (Var, usize)>>,
}

impl<'a> Parameters<'a> {
    pub fn new(b: &'a Builder, plan: &'a Plan, schedule: &'a KernelSchedule<'a>, memory: &'a Memory) -> Self {
        let (list, uniforms, private_bytes, counter_bytes, status_bytes, cells) = Default::default();
        let resident = schedule.loops.iter().flat_map(|own| &plan.stages[own.own.stages.clone()]);
        let written = schedule.stages.iter().map(|own| own.stage).chain(resident).flat_map(written).collect();
        let (prologue, movable, stamped) = Default::default();
        Parameters {
            b,
            plan,
            schedule,
            memory,
            prologue,
            movable,
            stamped,
            list,
            uniforms,
            private_bytes,
            counter_bytes,
            status_bytes,
            cells,
            written,
        }
    }

    fn get(&self, name: impl Into<Name>, ty: Type, argument: impl FnOnce() -> Argument) -> Var {
        let name = name.into();
        let add = || (self.b.variable(name, ty, &[], Space::Constant), argument());
        self.list.borrow_mut().entry(name).or_insert_with(add).0
    }

    pub fn number(&self, name: impl Into<Name>, dtype: DType, value: i64) -> Var {
        let (name, argument) = (name.into(), Argument::Value(value as u64));
        let earlier = self.list.borrow().get(&name).map(|parameter| parameter.1);
        debug_assert!(earlier.is_none_or(|earlier| earlier == argument), "{name:?} has two values");
        self.get(name, dtype.into(), || argument)
    }

    /// No pointer is `__restrict__`: the compiler would then move loads above the wait for the previous kernel.
    pub fn buffer(&self, id: BufferId) -> Var {
        if let Some(&pointer) = self.movable.borrow().get(&id) {
            return pointer;
        }
        let buffer = &self.plan.buffers[id];
        let (name, argument) = match buffer.role {
            Role::Input(_) => ("in", Argument::Buffer(id)),
            Role::Output => ("out", Argument::Buffer(id)),
            Role::Temporary => ("temporary", Argument::Scratch(self.memory.scratch.offsets[id])),
        };
        // Any byte but 0 is true in an input, while a C++ `bool` must be 0 or 1.
        let as_bytes = buffer.dtype == DType::Bool && matches!(buffer.role, Role::Input(_));
        let ty = if self.plan.lists.contains(&id) { Type::List } else { Type::Pointer };
        self.get((name, id), ty(buffer.dtype, self.written.contains(&id), as_bytes), || argument)
    }

    /// A temporary, through a pointer that may be written.
    pub fn temporary(&self, id: BufferId) -> Var {
        let ty = Type::Pointer(self.plan.buffers[id].dtype, true, false);
        let fixed = || self.get(("temporary", id), ty, || Argument::Scratch(self.memory.scratch.offsets[id]));
        self.movable.borrow().get(&id).copied().unwrap_or_else(fixed)
    }

    /// Has [`Parameters::buffer`] give a variable from now on, which may be pointed at other memory.
    pub fn make_movable(&self, id: BufferId) {
        let start = self.temporary(id);
        self.movable.borrow_mut().insert(id, self.b.mutable(("state", id), self.b.type_of(start), start));
    }

    /// Has it point to the block's shared memory from now on.
    pub fn make_shared(&self, id: BufferId) {
        let (dtype, width) = (self.plan.buffers[id].dtype, ArraySpec::ALIGNMENT);
        let ty = Type::Pack {
            dtype,
            len: self.plan.buffers[id].len.next_multiple_of(width / dtype.size()),
            width,
        };
        let memory = self.b.variable(("temporary", id), ty, &[], Space::Shared { stage: None });
        let pointer = Type::Pointer(dtype, true, false);
        let start =
            self.b.mutable(("own", id), pointer, call!(Intrinsic::Elements, Expr::Type(pointer), memory));
        self.movable.borrow_mut().insert(id, start);
    }

    pub fn uniform(&self, uniform: usize) -> Var {
        let number = self.uniforms.borrow_mut().insert_full(uniform).0;
        self.get(("scalar", number), self.plan.host.uniforms[uniform].1.into(), || Argument::Uniform(uniform))
    }

    pub fn flag(&self, flag: Flag) -> Var {
        let name = match flag {
            Flag::Invites => "invites",
            Flag::IsInvited => "is_invited",
            Flag::LoadsEarly => "loads_early",
        };
        self.get(name, DType::U32.into(), || Argument::Flag(flag))
    }

    pub fn fault(&self) -> Var {
        self.get("fault", Type::Pointer(DType::U32, true, false), || Argument::Fault)
    }

    /// Points to `count` elements of scratch memory that nothing else uses.
    pub fn scratch(&self, name: impl Into<Name>, dtype: DType, count: usize) -> Var {
        let claim =
            || self.memory.scratch.bytes + self.memory.claim(&self.private_bytes, count * dtype.size());
        self.get(name, Type::Pointer(dtype, true, false), || Argument::Scratch(claim()))
    }

    /// Points to `count` elements that are zero before and after the kernel.
    pub fn counters(&self, name: impl Into<Name>, dtype: DType, count: usize) -> Var {
        self.cells();
        let claim = || Argument::Counters(self.memory.claim(&self.counter_bytes, count * dtype.size()));
        self.get(name, Type::Pointer(dtype, true, false), claim)
    }

    /// Points to `count` stamped words of status memory. Every kernel's first claim is its tickets.
    /// A stage in a loop would need a stamp for each pass, so a cooperative kernel takes counters, and zeroes them after use.
    pub fn status(&self, name: impl Into<Name>, count: usize) -> Var {
        if let Dispatch::Cooperative = self.schedule.dispatch {
            let name = name.into();
            return self
                .stamped
                .borrow_mut()
                .entry(name)
                .or_insert((self.counters(name, DType::U64, count), count))
                .0;
        }
        self.cells();
        let claim = || Argument::Status(self.memory.claim(&self.status_bytes, count * DType::U64.size()));
        self.get(name, Type::Pointer(DType::U64, true, false), claim)
    }

    /// The stamped words that have been asked for since the last call, with their number.
    pub fn take_stamped(&self) -> Vec<(Var, usize)> {
        self.stamped.take().into_values().collect()
    }

    pub fn cells(&self) -> &Cells {
        let cell = |name, ty| self.b.variable(name, ty, &[], Space::Shared { stage: None });
        self.cells.get_or_init(|| Cells {
            ticket: cell("ticket", Type::Ticket),
            arrival: cell("arrival", DType::U32.into()),
        })
    }

    /// The bytes of private scratch memory, of counter memory and of status memory.
    pub fn claimed(&self) -> (usize, usize, usize) {
        (self.private_bytes.get(), self.counter_bytes.get(), self.status_bytes.get())
    }

    /// The value of `argument`, if it is the same at every call or lies at a fixed place in the [`Memory`].
    fn constant(&self, ty: Type, argument: Argument) -> Option<Expr> {
        let within = |name: &'static str, start: Argument, offset: usize| {
            let region = self.get(name, Type::Pointer(DType::U8, true, false), || start);
            Some(call!(Intrinsic::Reinterpret, Expr::Type(ty), region + offset))
        };
        match argument {
            Argument::Value(bits) => Some(call!(Intrinsic::Truncate, Expr::Type(ty), Expr::Int(bits.into()))),
            Argument::Scratch(offset) => within("scratch", Argument::Scratch(0), offset),
            Argument::Counters(offset) => within("counters", Argument::Counters(0), offset),
            Argument::Status(offset) => within("status", Argument::Status(0), offset),
            Argument::Uniform(uniform) => {
                let (step, dtype) = self.plan.host.uniforms[uniform];
                let HostStep::Value(value) = self.plan.host.steps[step] else { return None };
                Some(Expr::Constant(value.cast(dtype)))
            }
            Argument::Buffer(_) | Argument::Fault | Argument::Flag(_) => None,
        }
    }

    /// The kernel and its arguments, with pointers first. Of those past the schedule's limit, all that can be are constants.
    pub fn finish(self, declaration: ir::Declaration) -> Result<(ir::Kernel, Vec<Argument>)> {
        let passed = self.list.borrow().len().min(self.schedule.literals.past_parameters);
        let (rest, mut constants) = (self.list.borrow_mut().split_off(passed), Vec::new());
        for (name, (var, argument)) in rest {
            match self.constant(self.b.type_of(var), argument) {
                Some(value) => constants.push((var, value)),
                None => _ = self.list.borrow_mut().insert(name, (var, argument)),
            }
        }
        let mut list: Vec<_> = self.list.take().into_values().collect();
        if list.len() > MAX_PARAMETERS {
            let message = format!(
                "the program computes more than {MAX_PARAMETERS} values from its scalars, which is past the limit of a kernel's arguments"
            );
            return Err(
                Error::new(ErrorKind::Limit, message).with_help("pass the scalars as arrays with no axes")
            );
        }
        list.sort_by_key(|&(var, _)| !matches!(self.b.type_of(var), Type::Pointer(..) | Type::List(..)));
        let (parameters, arguments) = list.into_iter().unzip();
        Ok((self.b.finish(declaration, parameters, constants), arguments))
    }
}
