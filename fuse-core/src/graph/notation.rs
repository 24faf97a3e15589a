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
    "loop", "match", "fn", "return", "break",
];

/// How an identifier spells the punctuation of a Rust field or path.
const JOINTS: [(&str, &str); 2] = [(".", "__dot__"), ("::", "__path__")];

/// `name`, which may be a field or a path, as one identifier.
pub(crate) fn as_identifier(name: &str) -> String {
    JOINTS.iter().fold(name.to_owned(), |name, (joint, spelling)| name.replace(joint, spelling))
}

pub(crate) fn from_identifier(identifier: &str) -> String {
    JOINTS.iter().fold(identifier.to_owned(), |name, (joint, spelling)| name.replace(spelling, joint))
}

pub(crate) fn token_too_long() -> Error {
    Error::new(ErrorKind::Limit, format!("a name, number or string is longer than {MAX_TOKEN_BYTES} bytes"))
}
