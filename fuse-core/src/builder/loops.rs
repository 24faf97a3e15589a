//! `for` loops.

use super::{Builder, Expr, Operand};

/// One pass of a loop, while its body is being described.
#[derive(Clone, Copy, Debug)]
pub struct Pass<'b> {
    counter: Expr<'b>,
}

impl<'b> Pass<'b> {
    /// The loop's counter, an `i64` with no axes.
    pub fn counter(self) -> Expr<'b> {
        self.counter
    }

    /// `if condition { break; }` in the innermost loop, at a point where its variables hold `values`.
    pub fn break_if(self, condition: impl Into<Operand<'b>>, values: impl IntoIterator<Item = Expr<'b>>) {
        let builder = self.counter.builder;
        let (condition, values) = (builder.node(condition), builder.nodes(values));
        builder.attempt(|draft| draft.break_loop(condition, &values));
    }
}

impl Builder {
    /// `for _ in start..end`, with variables that hold `first`. The closure runs once, now, and gives what they hold
    /// after a pass. The result is what they hold after the loop.
    ///
    /// ```
    /// use gpu_fuse_core::{Graph, syntax};
    ///
    /// let graph = Graph::build(|b| {
    ///     let x = b.input("x");
    ///     let [root] = b.repeat(0, b.input("steps"), [x], |pass, [root]| {
    ///         pass.break_if((root * root - x).lt(1e-6), [root]);
    ///         [0.5 * (root + x / root)]
    ///     });
    ///     b.output(root);
    /// })?;
    /// let text = "let mut root = x;
    ///     for _ in 0..steps { if root * root - x < 1e-6 { break; } root = 0.5 * (root + x / root); }
    ///     root";
    /// assert_eq!(graph, syntax::parse(text)?);
    /// # Ok::<(), gpu_fuse_core::Error>(())
    /// ```
    pub fn repeat<'b, const N: usize>(
        &'b self,
        start: impl Into<Operand<'b>>,
        end: impl Into<Operand<'b>>,
        first: [Expr<'b>; N],
        body: impl FnOnce(Pass<'b>, [Expr<'b>; N]) -> [Expr<'b>; N],
    ) -> [Expr<'b>; N] {
        let array = |values: &[Expr<'b>]| std::array::from_fn(|part| values[part]);
        array(&self.repeat_all(start, end, &first, |pass, variables| body(pass, array(variables)).to_vec()))
    }

    /// [`Builder::repeat`], for a number of variables that is known only at run time.
    pub fn repeat_all<'b>(
        &'b self,
        start: impl Into<Operand<'b>>,
        end: impl Into<Operand<'b>>,
        first: &[Expr<'b>],
        body: impl FnOnce(Pass<'b>, &[Expr<'b>]) -> Vec<Expr<'b>>,
    ) -> Vec<Expr<'b>> {
        let exprs = |ids: Vec<_>| ids.into_iter().map(|id| Expr { builder: self, id }).collect::<Vec<_>>();
        let (bounds, ids) = ([self.node(start), self.node(end)], self.nodes(first.iter().copied()));
        let last = || {
            let (counter, variables) = self.attempt(|draft| draft.begin_loop(bounds, &ids))?;
            let next =
                self.nodes(body(Pass { counter: Expr { builder: self, id: counter } }, &exprs(variables)));
            self.attempt(|draft| draft.end_loop(&next))
        };
        last().map_or_else(|| first.to_vec(), exprs)
    }

    pub(super) fn nodes<'b>(&'b self, values: impl IntoIterator<Item = Expr<'b>>) -> Vec<crate::NodeId> {
        values.into_iter().map(|value| self.node(value)).collect()
    }
}
