//! Running a program on data that is cut into shards along its first axis.
//!
//! A reduction along that axis is done in two steps. [`Step::Partial`] gives one shard's raw states,
//! and [`Step::Merge`] combines the states of all shards in order and finishes the program. States
//! are exact, so `var`, `argmax` and closures that do not commute come out right.

use std::cell::{Cell, RefCell};

use crate::check::{Argument, Call, Value};
use crate::graph::{Node, Subscript};
use crate::library::views::join;
use crate::term::{AxisMap, Expr, Terms};
use crate::{DType, Error, ErrorKind, Function, Result};

/// How a program is run on shards: see [`Graph::sharded`](crate::Graph::sharded).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    /// For each of the program's inputs, whether it is cut. The others are the same for every shard.
    pub split: Vec<bool>,
    /// Which part of the work the program does.
    pub step: Step,
}

/// One part of the work on shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// The program as it is. It is refused unless each row of every output comes from the same row of the shard.
    Rows,
    /// The one output is the shard's state, a `u64` array of shape `[1, words]`.
    Partial,
    /// The program's own outputs. One more input, the last, holds every shard's state in order, as
    /// `[shards, words]`. The split inputs are not read, so they may have no rows.
    Merge,
}

/// How a value relates to the shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Spread {
    /// Every shard has all of it.
    Shared,
    /// Each shard has its own rows.
    Split,
    /// It needs the states of all shards.
    Merged,
}

fn refuse(what: &str) -> Error {
    Error::new(ErrorKind::Shape, format!("this cannot be computed a shard at a time: {what}"))
        .with_help("a sharded program may work within rows, reduce along the first axis, and then compute with the totals")
}

/// The spread of `node`, given those of its operands, and whether it is a reduction across shards.
pub(crate) fn spread<'t>(
    terms: &'t Terms,
    node: &Node,
    arguments: &[Argument<'t>],
    spreads: &[Spread],
) -> Result<(Spread, bool)> {
    if matches!(node, Node::State { .. }) {
        return Ok((Spread::Shared, false));
    }
    if !spreads.contains(&Spread::Split) {
        return Ok((spreads.iter().copied().max().unwrap_or(Spread::Shared), false));
    }
    if spreads.contains(&Spread::Merged) {
        return Err(refuse("it needs a total over all rows before it can go through them"));
    }
    let split_only = |position: usize| {
        (0..spreads.len()).all(|other| (spreads[other] == Spread::Split) == (other == position))
    };
    let within_rows = match node {
        Node::Slice(subscripts) => {
            subscripts.first() == Some(&Subscript::Range)
                && arguments[1..4].iter().all(|bound| matches!(bound.value, Value::Absent))
        }
        Node::Call(function) if function.options().contains(&"axis") => {
            let call = Call { terms, function: *function, arguments: arguments.to_vec(), exchange: None };
            let rank = arguments[0]
                .items()
                .iter()
                .filter_map(|item| item.tensor().ok())
                .map(|tensor| tensor.x.rank())
                .max()
                .unwrap_or(0);
            let along_last = matches!(
                function.name(),
                "softmax" | "log_softmax" | "layer_norm" | "rms_norm" | "take_along_axis"
            );
            let crosses = call
                .get("axis")
                .axes(rank, if along_last { rank.saturating_sub(1)..rank } else { 0..rank })?
                .contains(&0);
            match function.name() {
                "take" => split_only(1) && crosses || split_only(0) && !crosses,
                "take_along_axis" => !crosses && rows_line_up(&arguments[..2], spreads),
                "concatenate" => false,
                _ if call.get("segments").given().is_some() || !split_only(0) => false,
                _ if crosses && function.options().contains(&"segments") => {
                    return Ok((Spread::Merged, true));
                }
                "size" if !crosses => return Ok((Spread::Shared, false)),
                _ => !crosses,
            }
        }
        Node::Call(function @ Function::Library(_))
            if !function.options().is_empty()
                || matches!(
                    function.name(),
                    "reshape" | "broadcast_to" | "full" | "filter" | "flatnonzero"
                ) =>
        {
            false
        }
        _ => rows_line_up(arguments, spreads),
    };
    if within_rows {
        Ok((Spread::Split, false))
    } else {
        Err(refuse("it looks beyond one row, and is no reduction such as `sum` or `max`"))
    }
}

/// Whether broadcasting keeps each split operand's first axis first, and repeats the others along it.
fn rows_line_up(arguments: &[Argument<'_>], spreads: &[Spread]) -> bool {
    let shapes: Vec<_> = arguments
        .iter()
        .map(|argument| argument.tensor().map_or(Vec::new(), |tensor| tensor.x.shape()))
        .collect();
    let rank = shapes.iter().map(Vec::len).max().unwrap_or(0);
    shapes.iter().zip(spreads).all(|(shape, &spread)| {
        if spread == Spread::Split {
            shape.len() == rank
        } else {
            shape.len() < rank || shape.first().is_none_or(|&rows| rows == 1)
        }
    })
}

/// Refuses a result that `step` cannot deliver.
pub(crate) fn check_result(step: Step, spread: Spread) -> Result<()> {
    match (step, spread) {
        (Step::Rows, Spread::Split) | (Step::Partial | Step::Merge, Spread::Shared | Spread::Merged) => {
            Ok(())
        }
        (Step::Rows, _) => Err(refuse("it does not have a row for each row of the shard")
            .with_help("for totals over all rows, use `stream`")),
        _ => Err(refuse("it is not reduced along the first axis")
            .with_help("reduce it, or for a result with a row for each row, use `stream_into`")),
    }
}

/// Where the states of a shard leave the program, or those of all shards enter it.
pub(crate) struct Exchange<'t> {
    /// The stacked states, in the merging step.
    incoming: Option<Expr<'t>>,
    words_read: Cell<usize>,
    outgoing: RefCell<Vec<Expr<'t>>>,
}

impl<'t> Exchange<'t> {
    pub fn new(incoming: Option<Expr<'t>>) -> Exchange<'t> {
        Exchange { incoming, words_read: Cell::new(0), outgoing: RefCell::default() }
    }

    /// `own`, whose first axis has extent 1, stacked along that axis for every shard that this step knows.
    pub fn stack(&self, own: Expr<'t>) -> Expr<'t> {
        let (dtype, words) = (own.dtype(), own.len());
        let raw = match dtype {
            DType::F32 => DType::U32,
            DType::F64 => DType::U64,
            other => other,
        };
        let as_bits = |x: Expr<'t>, to| if raw == dtype { x } else { x.bits(to) };
        let start = self.words_read.replace(self.words_read.get() + words);
        let Some(incoming) = self.incoming else {
            self.outgoing.borrow_mut().push(as_bits(own, raw).cast(DType::U64).reshape(&[1, words]));
            return own;
        };
        let mut shape = own.shape();
        shape[0] = incoming.shape()[0];
        let columns = incoming.view(
            vec![AxisMap::along(0), AxisMap { offset: start as i64, ..AxisMap::along(1) }],
            &[shape[0], words],
        );
        as_bits(columns.cast(raw), dtype).reshape(&shape)
    }

    /// The shard's state, if this step gives one.
    pub fn finish(&self, terms: &'t Terms) -> Result<Option<Expr<'t>>> {
        let words = self.words_read.get();
        match self.incoming.map(Expr::shape) {
            None => Ok(Some(join(terms, &self.outgoing.borrow(), 1, DType::U64, &[1, words]))),
            Some(shape) if shape[1] == words => Ok(None),
            Some(shape) => Err(Error::new(
                ErrorKind::Argument,
                format!("the states have {} words each, but this program's have {words}", shape[1]),
            )),
        }
    }
}
