//! The grammar that `fuse!` and [`parse`] share.
//!
//! Tokens are tidied, parsed into flat postfix code with every name resolved, and expanded into a
//! graph. Nothing is a tree, so a long chain costs no stack.

mod code;
mod comments;
mod custom;
mod expand;
mod grammar;
mod hints;
mod literal;
mod scope;
mod statement;
mod tokens;

use std::sync::Arc;
use std::thread;

use proc_macro2::{Ident, Span, TokenStream};

use self::code::Extent;
pub use self::grammar::is_name;
pub use self::hints::constant_meant;
pub(crate) use self::hints::function_meant;
pub use self::tokens::tidy;
use crate::graph::Source;
use crate::limits::MAX_SOURCE_BYTES;
use crate::{Error, ErrorKind, Graph, Result};

/// Enough for the deepest program in an unoptimised build, several times over.
const STACK_BYTES: usize = 8 << 20;

/// Parses a program.
///
/// ```
/// let graph = gpu_fuse_core::syntax::parse("let d = x - y; sum(d * d)")?;
/// assert_eq!(graph.inputs(), ["x", "y"]);
/// # Ok::<(), gpu_fuse_core::Error>(())
/// ```
pub fn parse(text: &str) -> Result<Graph> {
    parse_source(text, None)
}

/// Parses a program that stands in a Rust file, for errors that point there. `lines` has the line
/// in `file` of each line of `text`.
pub fn parse_embedded(text: &str, file: &str, lines: &[u32]) -> Result<Graph> {
    parse_source(text, Some((file.to_owned(), lines.to_vec())))
}

/// A program, and what a macro needs to know besides.
pub struct Parsed {
    /// The program.
    pub graph: Graph,
    /// The first mention of each free name, also of those that no result needs.
    pub free_names: Vec<Ident>,
    /// Whether the outputs were written as a tuple.
    pub returns_tuple: bool,
}

/// An error and the tokens that it blames.
pub struct Mistake {
    /// What is wrong.
    pub error: Error,
    /// The first token at fault.
    pub first: Span,
    /// The last.
    pub last: Span,
}

/// Parses the tokens of a macro.
pub fn parse_tokens(tokens: TokenStream) -> Result<Parsed, Mistake> {
    // Places are of use only beside a text, and the compiler scans a whole line to find each column.
    parse_stream(tokens, true)
}

fn parse_stream(tokens: TokenStream, is_in_macro: bool) -> Result<Parsed, Mistake> {
    let code = grammar::parse(tidy(tokens)?, is_in_macro)?;
    let (graph, returns_tuple) = expand::expand(&code, !is_in_macro)?;
    Ok(Parsed { graph, free_names: code.free_names, returns_tuple })
}

fn parse_source(text: &str, file: Option<(String, Vec<u32>)>) -> Result<Graph> {
    if text.len() > MAX_SOURCE_BYTES {
        return Err(Error::new(
            ErrorKind::Limit,
            format!("the program is longer than {MAX_SOURCE_BYTES} bytes"),
        ));
    }
    // Rust's lexer ends a `//` comment at `\n` only, so after a lone `\r` it would swallow the next line.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let source = Arc::new(Source { text, file });
    let parse = || {
        comments::refuse_floor_division(&source)?;
        let parsed = tokens::lex(&source.text).and_then(|tokens| parse_stream(tokens, false));
        parsed.map(|parsed| parsed.graph).map_err(|Mistake { error, first, last }| {
            error.with_excerpt(source.excerpt(Extent { first, last }.place()))
        })
    };
    // proc-macro2 keeps all that a thread lexes until the thread ends, and clearing that store would
    // break the spans of a host that uses it too. A thread of our own takes its store with it.
    let graph = thread::scope(|scope| {
        let parser =
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, parse).map_err(|cause| {
                Error::new(ErrorKind::OutOfMemory, format!("cannot start a thread to parse on: {cause}"))
            })?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    Ok(graph.with_source(source))
}
