//! Whether a program can run on [shards](crate::shards), and which of its reductions cross them.

use crate::graph::{Node, Subscript};
use crate::library::function::Reach;
use crate::library::{Argument, Call, Value, lists, views, windows};
use crate::shards::Step;
use crate::term::Terms;
use crate::{Error, ErrorKind, Result};

/// How a value relates to the shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Spread {
    /// Every shard has all of it.
    Shared,
    /// Each shard has its own rows, or for a list of extents, its own number of them.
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
    let differentiates = matches!(node, Node::Call(function) if function.result_like().is_some());
    if differentiates && spreads.iter().any(|&spread| spread != Spread::Shared) {
        return Err(refuse("it is a derivative"));
    }
    if matches!(node, Node::For(_)) {
        return Err(refuse("it is a loop").with_help("write the loop round the call"));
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
        // The results of one call, such as `topk`, all have its rows.
        Node::Item { .. }
            if matches!(arguments[0].value, Value::List(_))
                && arguments[0].items().iter().all(|item| item.node == arguments[0].node) =>
        {
            true
        }
        Node::Slice(_) | Node::Item { .. } if arguments[0].is_list() => {
            return Ok((spread_of_items(node, arguments)?, false));
        }
        Node::Slice(subscripts) if subscripts[..] == [Subscript::At] => split_only(1),
        Node::Slice(subscripts) => split_only(0) && keeps_rows(subscripts, arguments)?,
        Node::Update { .. } => false,
        Node::Call(function) if function.reach() == Reach::Shape => true,
        Node::Call(function) if function.reach() == Reach::Anywhere => false,
        Node::Call(function) if function.reach() == Reach::Product => {
            let [a, b] = [arguments[0].tensor()?.x.rank(), arguments[1].tensor()?.x.rank()];
            split_only(0) && a >= 2 && b <= 2 || a.min(b) > 2 && rows_line_up(arguments, spreads)
        }
        Node::Call(function) if function.reach() != Reach::Element => {
            let call = Call {
                terms,
                function: *function,
                arguments: arguments.to_vec(),
                exchange: None,
                tape: None,
            };
            let (items, reach) = (arguments[0].items(), function.reach());
            let rank = items.iter().filter_map(|item| Some(item.tensor().ok()?.x.rank())).max().unwrap_or(0);
            let axes = match reach {
                Reach::Row | Reach::TakeInRow => call.get("axis").axes(rank, rank.saturating_sub(1)..rank),
                Reach::NewAxis => call.get("axis").axes(rank + 1, 0..1),
                Reach::Window => windows::axes(&call, rank),
                _ => call.get("axis").axes(rank, 0..rank),
            };
            let crosses = axes?.contains(&0);
            match reach {
                Reach::Take => split_only(1) && crosses || split_only(0) && !crosses,
                Reach::TakeInRow => !crosses && rows_line_up(&arguments[..2], spreads),
                _ if ["segments", "groups"].iter().any(|option| call.get(option).given().is_some())
                    || !split_only(0) =>
                {
                    false
                }
                // Several quantiles make a new first axis.
                _ if call.get("q").tensor().is_ok_and(|q| q.x.rank() > 0) => false,
                Reach::Reduction if crosses => return Ok((Spread::Merged, true)),
                Reach::Extents if !crosses => return Ok((Spread::Shared, false)),
                _ => !crosses,
            }
        }
        _ => rows_line_up(arguments, spreads),
    };
    if within_rows {
        Ok((Spread::Split, false))
    } else {
        Err(refuse("it looks beyond one row, and is no reduction such as `sum` or `max`"))
    }
}

/// Whether a slice leaves the first axis whole, and first.
fn keeps_rows(subscripts: &[Subscript], arguments: &[Argument<'_>]) -> Result<bool> {
    let is_array = |bound: &Argument<'_>| bound.tensor().is_ok_and(|bound| bound.x.rank() > 0);
    // The axes of several arrays of indices may go first.
    if subscripts.iter().filter(|&&own| own == Subscript::At).count() > 1
        && arguments[1..].iter().any(is_array)
    {
        return Ok(false);
    }
    let is_spare = views::named_axes(subscripts) >= arguments[0].tensor()?.x.rank();
    Ok(match subscripts.iter().find(|&&subscript| !(is_spare && subscript == Subscript::Ellipsis)) {
        Some(Subscript::Ellipsis) => true,
        Some(Subscript::Range) => arguments[1..4].iter().all(|bound| matches!(bound.value, Value::Absent)),
        _ => false,
    })
}

/// The spread of what `node` takes from a list. Every extent of a split array is shared, but the first.
fn spread_of_items(node: &Node, arguments: &[Argument<'_>]) -> Result<Spread> {
    let Value::Extents(_, axes) = &arguments[0].value else {
        return Err(refuse("it takes an item from a list of arrays").with_help("name the array with `let`"));
    };
    let (chosen, is_list) = match node {
        Node::Slice(subscripts) => {
            (lists::chosen(subscripts[0], arguments)?, subscripts[0] == Subscript::Range)
        }
        Node::Item { position, .. } => (vec![*position], false),
        _ => unreachable!("only these take from a list"),
    };
    match chosen.iter().any(|&position| axes.get(position) == Some(&0)) {
        false => Ok(Spread::Shared),
        true if is_list => Ok(Spread::Split),
        true => Err(refuse("it is the number of rows, of which a shard has only some")),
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
