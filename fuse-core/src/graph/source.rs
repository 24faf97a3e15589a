//! The text that a program came from, and the excerpts of it that errors show.

use proc_macro2::LineColumn;

use crate::Error;
use crate::error::Excerpt;

/// How many characters an excerpt shows on either side of the blamed text, and at either end of it.
const CONTEXT: usize = 48;

/// How many of the calls that led to a defined function an error shows.
const MOST_CALLS: usize = 6;

/// A stretch of a program's text. Lines count from 1, and columns count characters from 0.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub start: LineColumn,
    pub end: LineColumn,
    /// Inside a defined function, the position of its call among the graph's.
    pub call: Option<usize>,
}

impl Place {
    pub fn within(self, call: Option<usize>) -> Place {
        Place { call, ..self }
    }
}

/// A program's text.
#[derive(Debug, Default)]
pub(crate) struct Source {
    pub text: String,
    /// For macros and tracers: the file, and the line there, of each line of `text`.
    pub lines: Option<Vec<(String, u32)>>,
}

impl Source {
    /// The first line of `place`, cut to a readable length.
    pub fn excerpt(&self, Place { start, end, .. }: Place) -> Excerpt {
        let row = start.line.saturating_sub(1);
        let line = self.text.lines().nth(row).unwrap_or_default().trim_end();
        // A terminal would act on control characters, and a tab would move the text but not the carets.
        let line: Vec<char> = line.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
        let from = start.column.min(line.len());
        let to = if end.line == start.line { end.column.clamp(from, line.len()) } else { line.len() };
        let indent = line[..from].iter().take_while(|c| c.is_whitespace()).count();
        let location = match self.lines.as_ref().and_then(|lines| lines.get(row)) {
            Some((file, line)) => format!("{file}:{line}"),
            None => format!("{}:{}", start.line, start.column + 1),
        };
        Excerpt {
            location: Some(location),
            before: shorten(&line[indent..from], 0, CONTEXT),
            blamed: shorten(&line[from..to], CONTEXT, CONTEXT),
            after: shorten(&line[to..], CONTEXT, 0),
            is_call: false,
        }
    }

    /// Adds the `calls` that led to the place of `error`, innermost first.
    pub fn show_calls(&self, error: Error, calls: impl Iterator<Item = Place>) -> Error {
        let excerpts = calls.take(MOST_CALLS).map(|call| Excerpt { is_call: true, ..self.excerpt(call) });
        excerpts.fold(error, Error::with_excerpt)
    }
}

/// `text`, or if it is long, its first `head` and last `tail` characters.
fn shorten(text: &[char], head: usize, tail: usize) -> String {
    if text.len() <= head + tail + 3 {
        return text.iter().collect();
    }
    text[..head].iter().chain(&['.'; 3]).chain(&text[text.len() - tail..]).collect()
}
