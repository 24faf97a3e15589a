//! The grammar that `fuse!` and [`parse`] share.
//!
//! Tokens are tidied, parsed into flat postfix code with every name resolved, and expanded into a
//! graph. Nothing is a tree, so a long chain costs no stack.

mod assignment;
mod code;
mod comments;
mod custom;
mod embedded;
mod expand;
mod grammar;
mod hints;
mod literal;
mod loops;
mod paths;
mod scope;
mod statement;
mod tokens;

use std::sync::Arc;
use std::thread;

use proc_macro2::{Ident, Span, TokenStream};

use self::code::Extent;
pub(crate) use self::embedded::Library;
pub use self::embedded::{Callee, Defined, Embedded, parse_definition, parse_embedded};
use self::grammar::Parser;
pub use self::grammar::is_name;
pub(crate) use self::hints::function_meant;
pub use self::hints::{constant_meant, function_aliases};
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
    if text.len() > MAX_SOURCE_BYTES {
        return Err(Error::new(
            ErrorKind::Limit,
            format!("the program is longer than {MAX_SOURCE_BYTES} bytes"),
        ));
    }
    // Rust's lexer ends a `//` comment at `\n` only, so after a lone `\r` it would swallow the next line.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let source = Arc::new(Source { text, lines: None });
    let parse = || {
        let mut parser = Parser::default();
        parser.read(tidy(tokens::lex(&source.text)?)?, Parser::program)?;
        expand::expand(&parser.finish().0, true)
    };
    let expanded = on_own_thread(|| {
        comments::refuse_floor_division(&source)?;
        parse().map_err(|mistake| mistake.shown_in(&source))
    })?;
    Ok(expanded.graph.with_source(source))
}

/// A program, and what a macro needs to know besides.
pub struct Parsed {
    /// The program, with a stand-in for the result of each defined function.
    pub graph: Graph,
    /// Each free name with its first mention, also those that no result needs.
    pub free_names: Vec<(String, Ident)>,
    /// Whether the outputs were written as a tuple.
    pub returns_tuple: bool,
    /// Its calls of defined functions.
    pub callees: Vec<Callee>,
    /// The one of those whose result is the program's, if one is.
    pub result_of: Option<Callee>,
}

/// An error and the tokens that it blames.
pub struct Mistake {
    /// What is wrong.
    pub error: Error,
    /// The first token at fault.
    pub first: Span,
    /// The last.
    pub last: Span,
    /// The calls of defined functions that led there, innermost first.
    calls: Vec<Extent>,
}

impl Mistake {
    fn called_from(mut self, call: Extent) -> Mistake {
        self.calls.push(call);
        self
    }

    fn shown_in(self, source: &Source) -> Error {
        let Mistake { error, first, last, calls } = self;
        let error = error.with_excerpt(source.excerpt(Extent { first, last }.place()));
        source.show_calls(error, calls.into_iter().map(Extent::place))
    }
}

/// Parses the tokens of a macro.
pub fn parse_tokens(tokens: TokenStream) -> Result<Parsed, Mistake> {
    let mut parser = Parser::in_macro();
    parser.read(paths::join(tidy(tokens)?)?, Parser::program)?;
    let (code, callees) = parser.finish();
    // Places are of use only beside a text, and the compiler scans a whole line to find each column.
    let expand::Expanded { graph, returns_tuple, result_of } = expand::expand(&code, false)?;
    let free_names = code.free_names.into_iter().map(|token| (tokens::name_of(&token), token)).collect();
    let result_of = result_of.map(|callee| callees[callee].clone());
    Ok(Parsed { graph, free_names, returns_tuple, callees, result_of })
}

/// proc-macro2 keeps all that a thread lexes until the thread ends, and clearing that store would
/// break the spans of a host that uses it too. A thread of our own takes its store with it.
fn on_own_thread<T: Send>(parse: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let parser =
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, parse).map_err(|cause| {
                Error::new(ErrorKind::OutOfMemory, format!("cannot start a thread to parse on: {cause}"))
            })?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
