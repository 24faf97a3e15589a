//! The memory of one graph. Its calls reuse what earlier ones dropped, but nothing outside the
//! graph gets any until the graph and all its outputs are gone.

use std::sync::Arc;

use gpu_fuse_core::Result;
use parking_lot::Mutex;

use super::Stream;
use super::pool::{Span, class_of};

pub(crate) struct Arena {
    pub home: Arc<Stream>,
    /// Whether the graph runs on `home` only, and so may take memory that work queued there still uses.
    in_order: bool,
    free: Mutex<Vec<Span>>,
}

impl Arena {
    pub fn new(home: &Arc<Stream>, in_order: bool) -> Arc<Arena> {
        Arc::new(Arena { home: home.clone(), in_order, free: Mutex::default() })
    }

    /// Memory that no call of the graph has used.
    pub fn unused(self: &Arc<Self>, bytes: usize) -> Result<Block> {
        let span = if self.in_order { self.home.take(bytes) } else { self.home.allocate(bytes) }?;
        Ok(Block { span, arena: self.clone() })
    }

    pub fn take(self: &Arc<Self>, bytes: usize) -> Result<Block> {
        let mut free = self.free.lock();
        let found =
            free.iter().rposition(|span| span.bytes >= bytes && class_of(span.bytes) == class_of(bytes));
        let reused = found.map(|found| Block { span: free.swap_remove(found), arena: self.clone() });
        drop(free);
        reused.map_or_else(|| self.unused(bytes), Ok)
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.free.get_mut().drain(..).for_each(|span| self.home.give(span));
    }
}

/// Memory that goes back to its arena when it is dropped.
pub(crate) struct Block {
    pub span: Span,
    pub arena: Arc<Arena>,
}

impl Drop for Block {
    fn drop(&mut self) {
        self.arena.free.lock().push(Span { ..self.span });
    }
}
