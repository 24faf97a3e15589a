//! A parsed program: postfix instructions for a stack of values, with every name resolved.

use proc_macro2::{Ident, Span};

use super::Mistake;
use crate::graph::{Place, Subscript};
use crate::limits::MAX_NESTING;
use crate::{DType, Error, ErrorKind, Function, Op, Scalar};

/// A run of tokens. Stable Rust cannot join the spans of a macro's tokens, so both ends are kept.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub first: Span,
    pub last: Span,
}

impl Extent {
    pub fn of(span: Span) -> Extent {
        Extent { first: span, last: span }
    }

    pub fn place(self) -> Place {
        Place { start: self.first.start(), end: self.last.end(), call: None }
    }

    pub fn blame(self, error: Error) -> Mistake {
        Mistake { error, first: self.first, last: self.last, calls: Vec::new() }
    }

    pub fn mistake(self, message: impl Into<String>, help: impl Into<String>) -> Mistake {
        self.blame(Error::syntax(message).with_help(help))
    }

    pub fn too_deep(self, what: &str, help: &str) -> Mistake {
        self.blame(
            Error::new(ErrorKind::Limit, format!("{what} more than {MAX_NESTING} deep")).with_help(help),
        )
    }
}

#[derive(Default)]
pub(super) struct Code {
    /// Leaves the outputs on the stack, or nothing.
    pub main: Vec<Instruction>,
    pub closures: Vec<Closure>,
    /// The closure that each defined function has become.
    pub definitions: Vec<usize>,
    pub free_names: Vec<Ident>,
    pub fast_math: bool,
}

pub(super) struct Closure {
    pub parameters: Vec<Pattern>,
    pub body: Vec<Instruction>,
}

pub(super) struct Instruction {
    pub action: Action,
    /// The whole expression or statement that it completes.
    pub extent: Extent,
}

/// What an instruction pops, last operand on top, and pushes.
pub(super) enum Action {
    /// A literal, with its suffix.
    Number(Scalar, Option<DType>),
    Text(String),
    None,
    Input(String),
    Load(Variable),
    /// The closure at this position of [`Code::closures`].
    Closure(usize),
    Tuple(usize),
    List(usize),
    Cast(DType),
    If,
    /// Pops the array and the bounds that are present.
    Slice {
        subscripts: Vec<Subscript>,
        present: Vec<bool>,
    },
    Call(Call),
    /// Pops a value and pushes nothing.
    Let(Pattern),
    /// Pops the target and its new value, and keeps the result in this slot.
    Assign(usize),
    /// Pops a loop's bounds and its variables' first values, and binds its counter and the variables' slots.
    For {
        counter: Pattern,
        variables: Vec<usize>,
    },
    /// Pops a condition, and the values of so many variables.
    Break(usize),
    /// Pops what a pass leaves in each variable, and keeps what the loop leaves in these slots. Each has its last assignment.
    Repeat(Vec<(usize, Extent)>),
    /// Pops a slice and a value, and pushes the sliced array as that assignment, with this operator, would leave it.
    Update(Option<Op>),
    /// Widens the extent of the top value to its brackets.
    Group,
}

/// Pops the arguments, then the value of each option.
pub(super) struct Call {
    /// The variable of that name. It is what is called if it holds a closure.
    pub variable: Option<Variable>,
    pub builtin: Option<Builtin>,
    pub name: Extent,
    pub arguments: usize,
    pub options: Vec<(String, Extent)>,
}

#[derive(Clone, Copy)]
pub(super) enum Builtin {
    Function(Function),
    Map,
    /// A function of `define!`, by the number that its [link](super::grammar::Parser::link) has.
    Defined(usize),
}

/// A slot of the frame that lies `hops` closures outwards. Each slot is written once.
#[derive(Clone, Copy)]
pub(super) struct Variable {
    pub hops: usize,
    pub slot: usize,
}

pub(super) enum Pattern {
    Ignore,
    Slot(usize),
    /// `(a, b)` or `[a, b]`. Either takes a tuple or a list apart.
    Tuple(Vec<Pattern>, Extent),
}

impl Action {
    /// How many values it takes from the stack.
    pub fn pops(&self) -> usize {
        match self {
            Action::Number(..)
            | Action::Text(_)
            | Action::None
            | Action::Input(_)
            | Action::Load(_)
            | Action::Closure(_) => 0,
            Action::Cast(_) | Action::Let(_) | Action::Group => 1,
            Action::Assign(_) | Action::Update(_) => 2,
            Action::If => 3,
            Action::For { variables, .. } => 2 + variables.len(),
            Action::Break(variables) => 1 + variables,
            Action::Repeat(slots) => slots.len(),
            Action::Tuple(length) | Action::List(length) => *length,
            Action::Slice { present, .. } => 1 + present.iter().filter(|&&present| present).count(),
            Action::Call(call) => call.arguments + call.options.len(),
        }
    }
}
