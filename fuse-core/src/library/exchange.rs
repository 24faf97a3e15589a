//! The states of reductions, as they pass between the two steps of a run on [shards](crate::shards).

use std::cell::{Cell, RefCell};

use crate::term::{Expr, Terms};
use crate::{DType, Error, ErrorKind, Result};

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
        let columns = incoming.slice(1, start, words);
        as_bits(columns.cast(raw), dtype).reshape(&shape)
    }

    /// The shard's state, if this step gives one.
    pub fn finish(&self, terms: &'t Terms) -> Result<Option<Expr<'t>>> {
        let words = self.words_read.get();
        match self.incoming.map(Expr::shape) {
            None => {
                let empty = terms.literal(0).cast(DType::U64).broadcast(&[1, 0]);
                Ok(Some(Expr::join(&[&[empty], &self.outgoing.borrow()[..]].concat(), 1)))
            }
            Some(shape) if shape[1] == words => Ok(None),
            Some(shape) => Err(Error::new(
                ErrorKind::Argument,
                format!("the states have {} words each, but this program's have {words}", shape[1]),
            )),
        }
    }
}
