//! The kernel IR: structured, typed code between a schedule and its text.
//!
//! It is thin on purpose. It knows variables, loops, memory and the calls of [`functions`], and nothing of stages'
//! rows, tiles or schedules. NVRTC does the scalar optimisation. [`mod@verify`] states its invariants.

mod build;
mod functions;
mod verify;

pub(crate) use build::call;
pub use build::{Builder, lesser, select};
pub use functions::{Collective, Header, Intrinsic, Row};
use gpu_fuse_core::plan::StepId;
use gpu_fuse_core::scalar::Constant;
use gpu_fuse_core::{DType, NodeId, Op};
use smallvec::SmallVec;
pub use verify::verify;

use crate::Arch;

/// With the program's graph, it is all that the source depends on. So layouts of one class have equal kernels.
///
/// Each new layout compares two, so they hold no empty string or `Vec` of numbers. Those point at no memory, over which
/// glibc's `memcmp` for AVX-512 takes a hundred nanoseconds.
#[derive(Debug, PartialEq)]
pub struct Kernel {
    pub declaration: Declaration,
    pub variables: Vec<Variable>,
    pub monoids: Vec<Monoid>,
    pub parameters: Vec<Var>,
    /// What would be parameters, if there were room for them.
    pub constants: Vec<(Var, Expr)>,
    pub body: Vec<Stmt>,
}

/// What the source says of the kernel as a whole.
#[derive(Debug, Default, PartialEq)]
pub struct Declaration {
    pub name: String,
    pub arch: Arch,
    pub fast_math: bool,
    /// These four are the [schedule](crate::schedule::KernelSchedule)'s.
    pub threads: usize,
    pub min_resident_blocks: Option<usize>,
    pub cluster: usize,
    pub subroutines: Vec<(Op, DType)>,
}

impl Declaration {
    /// The NVRTC options, other than the architecture.
    pub fn options(&self) -> Vec<&'static str> {
        vec!["--std=c++17", if self.fast_math { "--fmad=true" } else { "--fmad=false" }]
    }
}

/// A position in [`Kernel::variables`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Var(u32);

/// A position in [`Kernel::monoids`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MonoidRef(u32);

impl Var {
    /// Stands for the number 0, as the counter of a loop that runs once does.
    pub const ZERO: Var = Var(u32::MAX);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Kernel {
    pub fn vars(&self) -> impl Iterator<Item = Var> {
        (0..self.variables.len() as u32).map(Var)
    }

    pub fn variable(&self, var: Var) -> &Variable {
        &self.variables[var.index()]
    }

    pub fn monoid(&self, monoid: MonoidRef) -> &Monoid {
        &self.monoids[monoid.0 as usize]
    }
}

/// What the printer should call something. It has no bearing on meaning, and need not be unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub stem: &'static str,
    pub number: Option<usize>,
    pub suffix: Option<&'static str>,
    pub stage: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub struct Variable {
    pub name: Name,
    pub ty: Type,
    /// Its extents, if it is an array.
    pub bounds: SmallVec<[usize; 3]>,
    pub space: Space,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// A thread's own, and never assigned.
    Constant,
    Mutable,
    /// The block's. Those of different stages overlap.
    Shared {
        stage: Option<usize>,
    },
}

/// Beyond the first six, these are the classes of `cuda/*.cuh`, with their template arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Void,
    Scalar(DType),
    /// To global memory: whether the kernel may write there, and whether it holds bytes, which a load converts.
    Pointer(DType, bool, bool),
    /// A list of arrays, which is used as the `Pointer` with the same fields is.
    List(DType, bool, bool),
    State(MonoidRef),
    /// A pointer to a thread's own states.
    States(MonoidRef),
    Monoid(MonoidRef),
    Pack {
        dtype: DType,
        len: usize,
        width: usize,
    },
    Flags(usize),
    Passes {
        monoid: MonoidRef,
        items: usize,
        levels: usize,
    },
    Exchange(usize),
    Team {
        size: usize,
        spacing: usize,
        bytes: usize,
    },
    ClusterExchange(usize),
    Cluster {
        blocks: usize,
        words: usize,
    },
    Carried(MonoidRef),
    LookBack(usize),
    Ticket,
    PersistentBlocks,
    GridBarrier,
    Histogram {
        bins: usize,
        wide: bool,
        hashed: bool,
        copies: usize,
    },
    /// The dtype and number of its bins, and whether they are hashed.
    Maxima(DType, usize, bool),
    /// `tile` has the threads of a block and of a team, and a thread's vectors and their items.
    Workspace {
        tile: [usize; 4],
        words: usize,
    },
    Fragment(Fragment),
    Sums(Sums),
    /// For so many warps in each of so many groups.
    SumExchange(Sums, usize, usize),
    IndexedItems(DType, usize),
    WarpCompactor {
        dtype: DType,
        len: usize,
        threads: usize,
    },
}

/// A lane's share of an operand of a matrix product, or in shared memory its warp's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment {
    pub dtype: DType,
    pub lines: usize,
    pub tiles: usize,
    pub run: usize,
    pub home: FragmentHome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FragmentHome {
    Registers,
    Shared,
    /// In shared memory, where a warpgroup's tensor instructions read it.
    Group,
}

/// A lane's share of the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sums {
    pub dtype: DType,
    pub rows: usize,
    pub columns: usize,
    pub softmax: bool,
}

/// A part of a monoid's state: the step that it belongs to, and its position in that step's tuple.
pub type Field = (StepId, usize);

/// The operator that collectives take.
#[derive(Debug, PartialEq)]
pub struct Monoid {
    pub name: Name,
    /// The plan's names for the monoids that it joins.
    pub members: Vec<&'static str>,
    pub fields: Vec<(Field, DType)>,
    /// Whether swapping the operands changes no bit.
    pub symmetric: bool,
    /// The kernel's parameters that it reads.
    pub captures: Vec<Var>,
    pub operands: [Var; 2],
    pub identity: Body,
    pub combine: Body,
    /// A cheaper `combine`, for where all of the first operand's items precede the second's.
    pub append: Option<Body>,
}

/// Statements, and then the value of each field of a state.
pub type Body = (Vec<Stmt>, Vec<Expr>);

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// A count or a position. It takes the integer type that it meets.
    Int(i128),
    /// A value of the program's.
    Constant(Constant),
    /// A template argument.
    Type(Type),
    /// A variable, with an index for each of its first extents.
    Var(Var, Vec<Expr>),
    /// An element of global memory.
    Load(Var, Box<Expr>),
    Field(Box<Expr>, Field),
    /// Arithmetic on positions, tests of them, and assignment.
    Binary(Binary, Box<[Expr; 2]>),
    Select(Box<[Expr; 3]>),
    /// An op of the program's, on operands of this dtype.
    Map(Op, DType, Vec<Expr>),
    /// A value made from its parts. With none, all its bits are zero.
    New(Type, Vec<Expr>),
    Intrinsic(Intrinsic, Vec<Expr>),
    Collective(Collective, Vec<Expr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub enum Binary {
    Add, Sub, Mul, Div, Rem, BitAnd, BitOr,
    Less, AtMost, AtLeast, Equal, And, Or,
    Assign, AddAssign,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stmt {
    Let(Var, Option<Expr>),
    /// An assignment, or a call for its effect.
    Do(Expr),
    Store {
        pointer: Var,
        offset: Expr,
        value: Expr,
    },
    Block(Vec<Stmt>),
    If {
        condition: Expr,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// A loop that is unrolled in full, so that the arrays which it indexes stay in registers.
    Unrolled {
        counter: Var,
        count: usize,
        body: Vec<Stmt>,
    },
    For(Box<Loop>, Vec<Stmt>),
    Break,
    /// Waits for the block's other threads.
    Barrier,
    /// A remark: the last statement computes part of this node of the user's program.
    Origin(NodeId),
    /// A remark: a stage begins, and each thread takes this many rows, vectors and elements at once.
    Heading {
        stage: usize,
        team_size: usize,
        share: [usize; 3],
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loop {
    pub start: Option<(Var, Expr)>,
    pub condition: Option<Expr>,
    pub step: Option<Expr>,
    /// Whether the compiler must not unroll it, because its body is already as large as it should be.
    pub rolled: bool,
}
