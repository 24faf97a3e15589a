//! `x[…]` for the builder.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use super::{Builder, Expr, Operand};
use crate::graph::Subscript;
use crate::{Error, Function, Op};

/// One subscript of [`Expr::slice`]. A position or a Rust range converts into it.
#[derive(Clone, Copy, Debug)]
pub struct Index<'b> {
    subscript: Subscript,
    /// The position or start, the end, and the step.
    bounds: [Option<Operand<'b>>; 3],
}

impl<'b> Index<'b> {
    /// `None`: a new axis of extent 1.
    pub const NEW_AXIS: Index<'b> = Index { subscript: Subscript::NewAxis, bounds: [None; 3] };

    /// `...`: the axes that the other subscripts leave.
    pub const ELLIPSIS: Index<'b> = Index { subscript: Subscript::Ellipsis, bounds: [None; 3] };

    /// `start..end`, for ends of different types, or such as `1..-1` that Clippy takes for empty.
    pub fn range(start: impl Into<Operand<'b>>, end: impl Into<Operand<'b>>) -> Index<'b> {
        Index::between(Some(start.into()), Some(end.into()))
    }

    /// This range with `;step`.
    pub fn step(mut self, step: impl Into<Operand<'b>>) -> Index<'b> {
        self.bounds[2] = Some(step.into());
        self
    }

    fn between(start: Option<Operand<'b>>, end: Option<Operand<'b>>) -> Index<'b> {
        Index { subscript: Subscript::Range, bounds: [start, end, None] }
    }
}

impl<'b, T: Into<Operand<'b>>> From<T> for Index<'b> {
    fn from(position: T) -> Index<'b> {
        Index { subscript: Subscript::At, bounds: [Some(position.into()), None, None] }
    }
}

impl<'b, T: Into<Operand<'b>>> From<Range<T>> for Index<'b> {
    fn from(range: Range<T>) -> Index<'b> {
        Index::range(range.start, range.end)
    }
}

impl<'b, T: Into<Operand<'b>>> From<RangeFrom<T>> for Index<'b> {
    fn from(range: RangeFrom<T>) -> Index<'b> {
        Index::between(Some(range.start.into()), None)
    }
}

impl<'b, T: Into<Operand<'b>>> From<RangeTo<T>> for Index<'b> {
    fn from(range: RangeTo<T>) -> Index<'b> {
        Index::between(None, Some(range.end.into()))
    }
}

impl From<RangeFull> for Index<'_> {
    fn from(_: RangeFull) -> Self {
        Index::between(None, None)
    }
}

/// All the subscripts of [`Expr::slice`]: one [`Index`], or a tuple or `Vec` of them.
#[derive(Clone, Debug)]
pub struct Indices<'b>(Vec<Index<'b>>);

impl<'b, T: Into<Index<'b>>> From<T> for Indices<'b> {
    fn from(index: T) -> Indices<'b> {
        Indices(vec![index.into()])
    }
}

impl<'b> From<Vec<Index<'b>>> for Indices<'b> {
    fn from(indices: Vec<Index<'b>>) -> Indices<'b> {
        Indices(indices)
    }
}

/// Implements the conversion for the tuple of these items, and for each shorter one.
macro_rules! from_tuples {
    ($last:ident $_type:ident) => {};
    ($first:ident $first_type:ident $($item:ident $type:ident)+) => {
        impl<'b, $first_type: Into<Index<'b>>, $($type: Into<Index<'b>>),+> From<($first_type, $($type),+)>
            for Indices<'b>
        {
            fn from(($first, $($item),+): ($first_type, $($type),+)) -> Indices<'b> {
                Indices(vec![$first.into(), $($item.into()),+])
            }
        }

        from_tuples!($($item $type)+);
    };
}

from_tuples!(a A b B c C d D e E f F g G h H);

impl<'b> Expr<'b> {
    /// `self[…]`.
    ///
    /// ```
    /// use gpu_fuse_core::builder::Index;
    /// use gpu_fuse_core::{Graph, syntax};
    ///
    /// let graph = Graph::build(|b| {
    ///     b.output(b.input("x").slice((1.., Index::NEW_AXIS, -1, Index::from(..).step(2))));
    /// })?;
    /// assert_eq!(graph, syntax::parse("x[1.., None, -1, ..;2]")?);
    /// # Ok::<(), gpu_fuse_core::Error>(())
    /// ```
    pub fn slice(self, indices: impl Into<Indices<'b>>) -> Expr<'b> {
        let (mut subscripts, mut operands) = (Vec::new(), Vec::new());
        for Index { subscript, bounds } in indices.into().0 {
            let (used, unused) = bounds.split_at(match subscript {
                Subscript::NewAxis | Subscript::Ellipsis => 0,
                Subscript::At => 1,
                Subscript::Range => 3,
            });
            if unused.iter().any(Option::is_some) {
                return self.builder.add(|_| Err(Error::syntax("only a range can have a step").at(self.id)));
            }
            subscripts.push(subscript);
            operands.extend(used.iter().map(|bound| bound.map(|bound| self.builder.node(bound))));
        }
        self.builder.add(|draft| draft.slice(self.id, &subscripts, &operands))
    }
}

/// The operators of compound assignments.
const COMPOUND: [&str; 10] = ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"];

impl Builder {
    /// `target[…] = value;`, in place on an input, after any assignments so far. Returns the input's new value.
    pub fn assign_at<'b>(
        &'b self,
        target: Expr<'b>,
        indices: impl Into<Indices<'b>>,
        value: impl Into<Operand<'b>>,
    ) -> Expr<'b> {
        self.assign(target, self.latest(target).set_at(indices, value))
    }

    /// `target[…] += value;` and the like, where `operator` is the symbol before the `=`.
    ///
    /// ```
    /// use gpu_fuse_core::{Graph, syntax};
    ///
    /// let graph = Graph::build(|b| _ = b.combine_at(b.input("table"), b.input("token"), "-", b.input("g")))?;
    /// assert_eq!(graph, syntax::parse("table[token] -= g;")?);
    /// # Ok::<(), gpu_fuse_core::Error>(())
    /// ```
    pub fn combine_at<'b>(
        &'b self,
        target: Expr<'b>,
        indices: impl Into<Indices<'b>>,
        operator: &str,
        value: impl Into<Operand<'b>>,
    ) -> Expr<'b> {
        self.assign(target, self.latest(target).combine_at(indices, operator, value))
    }

    fn latest<'b>(&'b self, target: Expr<'b>) -> Expr<'b> {
        let target = self.node(target);
        self.add(|draft| Ok(draft.latest_version(target)))
    }
}

impl<'b> Expr<'b> {
    /// `{ let mut copy = self; copy[…] = value; copy }`: a new value, which assigns no input.
    pub fn set_at(self, indices: impl Into<Indices<'b>>, value: impl Into<Operand<'b>>) -> Expr<'b> {
        self.update(indices.into(), None, value.into())
    }

    /// The same for `copy[…] += value` and the like, where `operator` is the symbol before the `=`.
    pub fn combine_at(
        self,
        indices: impl Into<Indices<'b>>,
        operator: &str,
        value: impl Into<Operand<'b>>,
    ) -> Expr<'b> {
        if !COMPOUND.contains(&operator) {
            let error = Error::syntax(format!("there is no assignment `{}=`", operator.escape_debug()));
            return self.builder.add(|_| Err(error.with_help(format!("use one of {}", COMPOUND.join(" ")))));
        }
        self.update(indices.into(), Function::named(operator).and_then(Function::op), value.into())
    }

    fn update(self, indices: Indices<'b>, op: Option<Op>, value: Operand<'b>) -> Expr<'b> {
        let (value, chosen) = (self.builder.node(value), self.slice(indices).id);
        self.builder.add(|draft| draft.update(chosen, op, value))
    }
}
