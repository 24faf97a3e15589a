//! Builds IR. Rust's operators make expressions, leaving out additions of 0 and multiplications by 0 and 1.

use std::cell::RefCell;

use gpu_fuse_core::plan::{BufferId, StepId};
use gpu_fuse_core::{DType, Scalar};

use super::*;

/// A call of an [`Intrinsic`] or a [`Collective`], on anything that converts to an [`Expr`].
macro_rules! call {
    ($function:expr $(, $operand:expr)* $(,)?) => { $function.of(vec![$($crate::ir::Expr::from($operand)),*]) };
}
pub(crate) use call;

macro_rules! convert {
    ($($from:ty => $to:ty, |$x:pat_param| $value:expr;)*) => {
        $(impl From<$from> for $to { fn from($x: $from) -> $to { $value } })*
    };
}

convert! {
    Var => Expr, |var| if var == Var::ZERO { Expr::Int(0) } else { Expr::Var(var, Vec::new()) };
    usize => Expr, |n| Expr::Int(n as i128);
    i64 => Expr, |n| Expr::Int(n.into());
    i32 => Expr, |n| Expr::Int(n.into());
    bool => Expr, |truth| Expr::Constant(Scalar::Bool(truth).cast(DType::Bool));
    DType => Expr, |dtype| Expr::Type(dtype.into());
    Intrinsic => Expr, |intrinsic| intrinsic.of(Vec::new());
    DType => Type, |dtype| Type::Scalar(dtype);
    &'static str => Name, |stem| Name { stem, number: None, suffix: None, stage: None };
    (&'static str, usize) => Name, |(stem, number)| Name { number: Some(number), ..stem.into() };
    (&'static str, BufferId) => Name, |(stem, id)| (stem, id.index()).into();
    (&'static str, StepId) => Name, |(stem, id)| (stem, id.index()).into();
}

fn binary(op: Binary, a: Expr, b: Expr) -> Expr {
    match (op, &a, &b) {
        (Binary::Add | Binary::Sub, _, Expr::Int(0)) | (Binary::Mul, _, Expr::Int(1)) => a,
        (Binary::Mul, Expr::Int(0), _) => a,
        (Binary::Add, Expr::Int(0), _) | (Binary::Mul, _, Expr::Int(0)) => b,
        _ => Expr::Binary(op, Box::new([a, b])),
    }
}

macro_rules! operators {
    ($operand:ty: $($op:ident $method:ident)*; $($test:ident $name:ident)*) => {
        $(impl<T: Into<Expr>> std::ops::$op<T> for $operand {
            type Output = Expr;
            fn $method(self, other: T) -> Expr { binary(Binary::$op, self.into(), other.into()) }
        })*
        impl $operand {
            $(pub fn $name(self, other: impl Into<Expr>) -> Expr { binary(Binary::$test, self.into(), other.into()) })*
        }
    };
}

operators! { Var: Add add Sub sub Mul mul Div div Rem rem BitAnd bitand; Less below AtLeast at_least Equal equals Assign set AddAssign increase }
operators! { Expr: Add add Sub sub Mul mul Div div Rem rem BitAnd bitand BitOr bitor; Less below AtMost at_most Equal equals And and Or or Assign set AddAssign increase }

pub fn lesser(a: impl Into<Expr>, b: impl Into<Expr>) -> Expr {
    Intrinsic::Lesser.of(vec![a.into(), b.into()])
}

pub fn select(condition: Expr, yes: impl Into<Expr>, no: impl Into<Expr>) -> Expr {
    Expr::Select(Box::new([condition, yes.into(), no.into()]))
}

impl Var {
    pub fn at(self, index: impl Into<Expr>) -> Expr {
        Expr::Var(self, vec![index.into()])
    }

    pub fn cast(self, dtype: DType) -> Expr {
        Expr::from(self).cast(dtype)
    }
}

impl Expr {
    pub fn zero(ty: Type) -> Expr {
        Expr::New(ty, Vec::new())
    }

    /// An element of this array.
    pub fn at(mut self, index: impl Into<Expr>) -> Expr {
        let Expr::Var(_, indices) = &mut self else { unreachable!("only variables are arrays") };
        indices.push(index.into());
        self
    }

    /// C++'s conversion.
    pub fn cast(self, dtype: DType) -> Expr {
        Intrinsic::Cast.of(vec![dtype.into(), self])
    }

    pub fn field(self, field: Field) -> Expr {
        Expr::Field(Box::new(self), field)
    }
}

/// Appends statements to the innermost open block. Its methods take `&self`, so that closures can nest.
#[derive(Default)]
pub struct Builder {
    variables: RefCell<Vec<Variable>>,
    monoids: RefCell<Vec<Monoid>>,
    statements: RefCell<Vec<Stmt>>,
}

impl Builder {
    /// A variable that no statement declares.
    pub fn variable(
        &self,
        name: impl Into<Name>,
        ty: impl Into<Type>,
        bounds: &[usize],
        space: Space,
    ) -> Var {
        let mut variables = self.variables.borrow_mut();
        variables.push(Variable { name: name.into(), ty: ty.into(), bounds: bounds.into(), space });
        Var(variables.len() as u32 - 1)
    }

    pub fn type_of(&self, var: Var) -> Type {
        self.variables.borrow()[var.index()].ty
    }

    pub fn monoid(&self, define: impl FnOnce(MonoidRef) -> Monoid) -> MonoidRef {
        let id = MonoidRef(self.monoids.borrow().len() as u32);
        let monoid = define(id);
        self.monoids.borrow_mut().push(monoid);
        id
    }

    pub fn push(&self, statement: Stmt) {
        self.statements.borrow_mut().push(statement);
    }

    pub fn run(&self, expr: Expr) {
        self.push(Stmt::Do(expr));
    }

    pub fn run_all(&self, calls: &[Expr]) {
        calls.iter().for_each(|call| self.run(call.clone()));
    }

    /// Declares a constant.
    pub fn bind(&self, name: impl Into<Name>, ty: impl Into<Type>, value: impl Into<Expr>) -> Var {
        let var = self.variable(name, ty, &[], Space::Constant);
        self.push(Stmt::Let(var, Some(value.into())));
        var
    }

    /// Declares a mutable variable or array, with no value.
    pub fn declare(&self, name: impl Into<Name>, ty: impl Into<Type>, bounds: &[usize]) -> Var {
        self.define(name.into(), ty.into(), bounds, None)
    }

    pub fn mutable(&self, name: impl Into<Name>, ty: impl Into<Type>, value: impl Into<Expr>) -> Var {
        self.define(name.into(), ty.into(), &[], Some(value.into()))
    }

    /// Declares an object, made from the variables `parts`.
    pub fn construct(&self, name: impl Into<Name>, ty: Type, parts: &[Var]) -> Var {
        self.mutable(name, ty, Expr::New(ty, parts.iter().map(|&part| part.into()).collect()))
    }

    pub fn define(&self, name: Name, ty: Type, bounds: &[usize], value: Option<Expr>) -> Var {
        let var = self.variable(name, ty, bounds, Space::Mutable);
        self.push(Stmt::Let(var, value));
        var
    }

    /// The statements that `build` appends, taken out of the open block.
    pub fn nested(&self, build: impl FnOnce()) -> Vec<Stmt> {
        let start = self.statements.borrow().len();
        build();
        self.statements.borrow_mut().split_off(start)
    }

    pub fn block(&self, build: impl FnOnce()) {
        self.push(Stmt::Block(self.nested(build)));
    }

    /// An `if` of all `conditions`, unless there are none.
    pub fn when(&self, conditions: impl IntoIterator<Item = Expr>, build: impl FnOnce()) {
        match conditions.into_iter().reduce(Expr::and) {
            Some(condition) => {
                self.push(Stmt::If { condition, then: self.nested(build), otherwise: Vec::new() })
            }
            None => build(),
        }
    }

    pub fn unrolled(&self, name: &'static str, count: usize, build: impl FnOnce(Var)) {
        let counter = self.variable(name, DType::I32, &[], Space::Constant);
        self.push(Stmt::Unrolled { counter, count, body: self.nested(|| build(counter)) });
    }

    pub fn repeat(&self, head: Loop, build: impl FnOnce()) {
        self.push(Stmt::For(Box::new(head), self.nested(build)));
    }

    /// A loop from `start` to below `end`, by `step`.
    pub fn count(
        &self,
        name: &'static str,
        dtype: DType,
        [start, end, step]: [Expr; 3],
        rolled: bool,
        build: impl FnOnce(Var),
    ) {
        let var = self.variable(name, dtype, &[], Space::Mutable);
        let (condition, step) = (Some(var.below(end)), Some(var.increase(step)));
        self.repeat(Loop { start: Some((var, start)), condition, step, rolled }, || build(var));
    }

    pub fn finish(
        &self,
        declaration: Declaration,
        parameters: Vec<Var>,
        constants: Vec<(Var, Expr)>,
    ) -> Kernel {
        let (variables, monoids, body) = (self.variables.take(), self.monoids.take(), self.statements.take());
        Kernel { declaration, variables, monoids, parameters, constants, body }
    }
}
