//! The lines of another language that a builder's calls stand for, so that errors can show them.

use std::ops::Range;

use proc_macro2::LineColumn;

use super::Builder;
use crate::graph::Place;

impl Builder {
    /// Says that the calls which follow stand for the `characters` of `text`, which is that `line` of `file`.
    ///
    /// It is for a tracer, whose errors should point at the code that was traced. Such a builder calls no function
    /// of `define!`.
    #[doc(hidden)]
    pub fn written_at(&self, file: &str, line: u32, text: &str, characters: Range<usize>) {
        let mut source = self.lines.borrow_mut();
        source.text += text.lines().next().unwrap_or_default();
        source.text.push('\n');
        let lines = source.lines.get_or_insert_default();
        lines.push((file.to_owned(), line));
        let at = |column| LineColumn { line: lines.len(), column };
        self.draft.borrow_mut().place =
            Some(Place { start: at(characters.start), end: at(characters.end), call: None });
    }
}
