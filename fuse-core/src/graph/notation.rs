//! The operators and reserved words, which the parser reads and the printer writes.

use crate::limits::MAX_TOKEN_BYTES;
use crate::{Error, ErrorKind};

/// How tightly a form holds its operands, loosest first. The order is Rust's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Precedence {
    Lowest,
    Or,
    And,
    Comparison,
    BitOr,
    BitXor,
    BitAnd,
    Shift,
    Sum,
    Product,
    Cast,
    Prefix,
    Atom,
}

/// The binary operators. A symbol comes before those that it starts with.
pub(crate) const BINARY: &[(&str, Precedence)] = &[
    ("||", Precedence::Or),
    ("&&", Precedence::And),
    ("<<", Precedence::Shift),
    (">>", Precedence::Shift),
    ("==", Precedence::Comparison),
    ("!=", Precedence::Comparison),
    ("<=", Precedence::Comparison),
    (">=", Precedence::Comparison),
    ("<", Precedence::Comparison),
    (">", Precedence::Comparison),
    ("|", Precedence::BitOr),
    ("^", Precedence::BitXor),
    ("&", Precedence::BitAnd),
    ("+", Precedence::Sum),
    ("-", Precedence::Sum),
    ("*", Precedence::Product),
    ("/", Precedence::Product),
    ("%", Precedence::Product),
];

/// The words that are names only when written `r#word`.
pub(crate) const RESERVED: &[&str] = &[
    "let", "mut", "move", "if", "else", "as", "true", "false", "None", "INF", "NAN", "PI", "for", "while",
    "loop", "match", "fn", "return",
];

pub(crate) fn token_too_long() -> Error {
    Error::new(ErrorKind::Limit, format!("a name, number or string is longer than {MAX_TOKEN_BYTES} bytes"))
}
