//! An `if` whose branches are tuples, which chooses for each part.

use super::{Expander, Item, Value};
use crate::error::counted;
use crate::limits::MAX_NESTING;
use crate::syntax::code::{Action, Extent};
use crate::syntax::grammar::Parse;

impl Expander<'_> {
    /// `if condition { yes } else { no }`, inside `depth` tuples.
    pub(super) fn choose(
        &mut self,
        [condition, yes, no]: [Item; 3],
        extent: Extent,
        depth: usize,
    ) -> Parse<Value> {
        let length = |item: Item| {
            if let Value::Tuple(index) = item.value { Some(self.tuples[index].len()) } else { None }
        };
        let length = match (length(yes), length(no)) {
            (None, None) => {
                self.set_places(extent, &[condition, yes, no]);
                return self.add_node(&Action::If, &[condition, yes, no], extent).map(Value::Node);
            }
            (Some(length), other) if other == Some(length) || self.is_stand_in(no) => length,
            (None, Some(length)) if self.is_stand_in(yes) => length,
            (first, second) => {
                let [first, second] = [first, second].map(|length| {
                    length.map_or("one value".into(), |length| {
                        format!("a tuple of {}", counted(length, "part"))
                    })
                });
                let message = format!("the first branch gives {first}, but this one gives {second}");
                return Err(no.extent.mistake(message, "give both branches the same parts"));
            }
        };
        if depth == MAX_NESTING {
            return Err(extent.too_deep("tuples nest", "choose their parts one by one"));
        }
        let branches =
            self.take_apart(yes, length, extent)?.into_iter().zip(self.take_apart(no, length, extent)?);
        let chosen = branches.map(|(yes, no)| {
            Ok(Item { value: self.choose([condition, yes, no], extent, depth + 1)?, extent })
        });
        let parts = chosen.collect::<Parse<_>>()?;
        Ok(self.tuple(parts))
    }
}
