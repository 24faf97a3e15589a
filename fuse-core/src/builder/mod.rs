//! Programs made at run time, through methods, operators and closures.
//!
//! The builder makes the same graph as the equivalent text. No method fails or panics: the first
//! mistake is kept, and [`Graph::build`] returns it.

mod defined;
mod expr;
mod functions;
mod lines;
mod loops;
mod operand;
mod operators;
mod slice;

use std::cell::{OnceCell, RefCell};
use std::fmt;

#[doc(hidden)]
pub use self::defined::{Caller, Probe};
pub use self::expr::Expr;
pub use self::loops::Pass;
use self::operand::Term;
pub use self::operand::{Operand, Operands};
pub use self::slice::{Index, Indices};
use crate::graph::notation::token_too_long;
use crate::graph::{Draft, Options, Source};
use crate::limits::MAX_TOKEN_BYTES;
use crate::syntax::{Library, function_meant};
use crate::{Error, Function, Graph, NodeId, Result, Scalar};

impl Graph {
    /// The program that `describe` builds.
    ///
    /// ```
    /// use gpu_fuse_core::{Graph, syntax};
    ///
    /// let graph = Graph::build(|b| {
    ///     let x = b.input("x");
    ///     b.output(x - x.max().axis(-1).keepdims(true));
    /// })?;
    /// assert_eq!(graph, syntax::parse("x - max(x, axis = -1, keepdims = true)")?);
    /// # Ok::<(), gpu_fuse_core::Error>(())
    /// ```
    pub fn build(describe: impl FnOnce(&Builder)) -> Result<Graph> {
        let builder = Builder {
            draft: RefCell::new(Draft::new()),
            outputs: RefCell::default(),
            library: RefCell::default(),
            lines: RefCell::default(),
            mistake: OnceCell::new(),
        };
        describe(&builder);
        let (mut draft, traced) = (builder.draft.into_inner(), builder.lines.into_inner());
        if traced.lines.is_some() {
            draft.set_source(traced.into());
        }
        let graph = builder.mistake.into_inner().map_or_else(|| draft.finish(&builder.outputs.take()), Err);
        graph.map_err(|error| draft.graph().locate(error))
    }
}

/// A program under construction. It makes inputs and sources, and takes outputs and assignments;
/// the other functions are methods of [`Expr`].
pub struct Builder {
    draft: RefCell<Draft>,
    outputs: RefCell<Vec<NodeId>>,
    /// The defined functions that have been called.
    library: RefCell<Library>,
    /// The lines that a tracer has named.
    lines: RefCell<Source>,
    mistake: OnceCell<Error>,
}

impl Builder {
    /// The input `name`, an array or a scalar, after any assignments to it so far. The name must be an identifier.
    pub fn input(&self, name: &str) -> Expr<'_> {
        let mut letters = name.chars();
        let starts_well = letters.next().is_some_and(|c| c == '_' || unicode_ident::is_xid_start(c));
        self.add(|draft| {
            if name.len() > MAX_TOKEN_BYTES {
                return Err(token_too_long());
            }
            if starts_well && letters.all(unicode_ident::is_xid_continue) && name != "_" {
                return Ok(draft.latest(name));
            }
            Err(Error::syntax(format!("{name:?} cannot name an input"))
                .with_help("use letters, digits and `_`, and do not start with a digit"))
        })
    }

    /// A constant that is part of the program. A number that changes between calls should be an input.
    pub fn literal(&self, value: impl Into<Scalar>) -> Expr<'_> {
        let value = value.into();
        self.add(|draft| draft.literal(value))
    }

    /// Adds `value` to what the program returns.
    pub fn output<'b>(&'b self, value: impl Into<Operand<'b>>) {
        let id = self.node(value);
        self.outputs.borrow_mut().push(id);
    }

    /// `target = value;`, in place on an input. Returns the new value; `target` still stands for the old one.
    pub fn assign<'b>(&'b self, target: Expr<'b>, value: impl Into<Operand<'b>>) -> Expr<'b> {
        let (target, value) = (self.node(target), self.node(value));
        self.add(|draft| draft.assign(target, value))
    }

    /// `#![fast_math]`: allows contraction and approximate functions in the whole program.
    pub fn fast_math(&self) {
        self.draft.borrow_mut().set_fast_math();
    }

    /// Calls the function or binary operator that is spelled `name`. [`Expr::option`] adds its options.
    pub fn call<'b>(
        &'b self,
        name: &str,
        arguments: impl IntoIterator<Item: Into<Operands<'b>>>,
    ) -> Expr<'b> {
        let error = match Function::named(name) {
            Some(function) if !function.is_fold() => return self.apply(function, arguments),
            Some(_) => {
                Error::syntax(format!("`{name}` takes a closure")).with_help("use the method of that name")
            }
            None => function_meant(name, std::iter::empty())
                .into_iter()
                .fold(Error::syntax(format!("unknown function `{}`", name.escape_debug())), Error::with_help),
        };
        self.add(|_| Err(error))
    }

    /// `reduce` with a tuple for its state. Give each part the same options.
    ///
    /// ```
    /// # gpu_fuse_core::Graph::build(|b| {
    /// let x = b.input("x");
    /// let ends = b.reduce([x, x], [f64::INFINITY, -f64::INFINITY], |[low, high], [next_low, next_high]| {
    ///     [low.minimum(next_low), high.maximum(next_high)]
    /// });
    /// let [low, high] = ends.map(|part| part.axis(0));
    /// b.output(high - low);
    /// # })?;
    /// # Ok::<(), gpu_fuse_core::Error>(())
    /// ```
    pub fn reduce<'b, const N: usize>(
        &'b self,
        data: [Expr<'b>; N],
        init: [impl Into<Operand<'b>>; N],
        combine: impl FnOnce([Expr<'b>; N], [Expr<'b>; N]) -> [Expr<'b>; N],
    ) -> [Expr<'b>; N] {
        self.fold("reduce", data, init.map(Into::into), combine)
    }

    /// `scan` with a tuple for its state, as [`Builder::reduce`].
    pub fn scan<'b, const N: usize>(
        &'b self,
        data: [Expr<'b>; N],
        init: [impl Into<Operand<'b>>; N],
        combine: impl FnOnce([Expr<'b>; N], [Expr<'b>; N]) -> [Expr<'b>; N],
    ) -> [Expr<'b>; N] {
        self.fold("scan", data, init.map(Into::into), combine)
    }

    fn fold<'b, const N: usize>(
        &'b self,
        name: &str,
        data: [Expr<'b>; N],
        init: [Operand<'b>; N],
        combine: impl FnOnce([Expr<'b>; N], [Expr<'b>; N]) -> [Expr<'b>; N],
    ) -> [Expr<'b>; N] {
        let array = |parts: &[Expr<'b>]| std::array::from_fn(|part| parts[part]);
        array(&self.fold_all(name, &data, &init, |left, right| combine(array(left), array(right)).to_vec()))
    }

    /// [`Builder::reduce`] or [`Builder::scan`], as `name` says, for a state whose length is known only at run time.
    pub fn fold_all<'b>(
        &'b self,
        name: &str,
        data: &[Expr<'b>],
        init: &[impl Into<Operand<'b>> + Copy],
        combine: impl FnOnce(&[Expr<'b>], &[Expr<'b>]) -> Vec<Expr<'b>>,
    ) -> Vec<Expr<'b>> {
        let exprs = |ids: &[NodeId]| Vec::from_iter(ids.iter().map(|&id| Expr { builder: self, id }));
        let (ids, init) =
            (self.nodes(data.iter().copied()), Vec::from_iter(init.iter().map(|&part| self.node(part))));
        let parts = || {
            let function = Function::named(name).filter(|function| function.is_fold());
            let unknown =
                || Error::syntax(format!("`{}` is neither `reduce` nor `scan`", name.escape_debug()));
            let options = Options::new(self.attempt(|_| function.ok_or_else(unknown))?);
            let fold = self.attempt(|draft| draft.begin_fold(&ids, &init))?;
            let results = self.nodes(combine(&exprs(&fold.left), &exprs(&fold.right)));
            self.attempt(|draft| draft.end_fold(&fold, &results, &options))
        };
        parts().map_or_else(|| data.to_vec(), |parts| exprs(&parts))
    }

    fn apply<'b>(
        &'b self,
        function: Function,
        arguments: impl IntoIterator<Item: Into<Operands<'b>>>,
    ) -> Expr<'b> {
        let arguments: Vec<_> = arguments.into_iter().map(|argument| self.node_or_list(argument)).collect();
        self.add(|draft| draft.call(&arguments, &Options::new(function)))
    }

    fn node<'b>(&'b self, operand: impl Into<Operand<'b>>) -> NodeId {
        match operand.into().0 {
            Term::Number(value) => self.literal(value).id,
            Term::Expr(expr) if std::ptr::eq(expr.builder, self) => expr.id,
            Term::Expr(_) => self.add(|_| Err(Error::syntax("an expression belongs to another program"))).id,
        }
    }

    fn node_or_list<'b>(&'b self, operands: impl Into<Operands<'b>>) -> NodeId {
        match operands.into() {
            Operands::One(operand) => self.node(operand),
            Operands::Text(text) => self.add(|draft| draft.text(&text)).id,
            Operands::List(items) => {
                let items: Vec<_> = items.into_iter().map(|item| self.node_or_list(item)).collect();
                self.add(|draft| draft.list(&items)).id
            }
        }
    }

    /// The node that `make` adds, or after a mistake, a stand-in that is never part of a program.
    fn add(&self, make: impl FnOnce(&mut Draft) -> Result<NodeId>) -> Expr<'_> {
        Expr { builder: self, id: self.attempt(make).unwrap_or_else(|| self.draft.borrow_mut().absent()) }
    }

    /// `step` must run none of the user's code, which could use the builder again.
    fn attempt<T>(&self, step: impl FnOnce(&mut Draft) -> Result<T>) -> Option<T> {
        step(&mut self.draft.borrow_mut()).map_err(|error| self.mistake.set(error)).ok()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("mistake", &self.mistake.get()).finish_non_exhaustive()
    }
}
