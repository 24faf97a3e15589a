//! The sources that a program has printed, so that each is printed and hashed once for its whole class of layouts.

use std::sync::{Arc, Mutex, PoisonError};

use gpu_fuse_core::Graph;

use crate::{ir, print};

/// More than a sum or a softmax has over all lengths.
const REMEMBERED: usize = 64;

/// The sources of one graph's kernels, with the latest first.
#[derive(Default)]
pub(crate) struct Sources(Mutex<Vec<Arc<Source>>>);

pub(crate) struct Source {
    pub ir: ir::Kernel,
    pub text: String,
    pub digest: [u8; 32],
}

impl Sources {
    /// Equal IR is the test of a class. The printer reads nothing else but the graph, so a match cannot be wrong.
    pub fn get(&self, graph: &Graph, ir: ir::Kernel) -> Arc<Source> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known = lock();
        if let Some(position) = known.iter().position(|source| source.ir == ir) {
            known[..=position].rotate_right(1);
            return known[0].clone();
        }
        drop(known);
        let text = print::source(graph, &ir);
        let source = Arc::new(Source { digest: blake3::hash(text.as_bytes()).into(), ir, text });
        let mut known = lock();
        known.truncate(REMEMBERED - 1);
        known.insert(0, source.clone());
        source
    }
}
