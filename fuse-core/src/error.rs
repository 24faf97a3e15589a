//! The one error type, and how it prints.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::NodeId;

/// The result of anything in gpu-fuse that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The program's text is malformed, or names a function or option that does not exist.
    Syntax,
    /// A dtype does not suit its use.
    Type,
    /// A shape, axis or slice does not suit its use.
    Shape,
    /// The program or an input is past a stated limit.
    Limit,
    /// An argument is missing, unknown, on the wrong device or overlaps one that is assigned.
    Argument,
    /// The data held a bad value: an index out of range, a zero integer divisor.
    Data,
    /// The device has too little memory.
    OutOfMemory,
    /// The driver, NVRTC or the GPU is missing, too old or failed.
    Device,
    /// The caller stopped a call on the CPU before it had finished.
    Interrupted,
}

/// A mistake or failure, with its place in the program and a remedy where there is one.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    node: Option<NodeId>,
    /// The node that was being checked, if the blame is on one of its operands.
    user: Option<NodeId>,
    label: Option<String>,
    help: Option<String>,
    /// Where the blamed value is used, and then where it comes from if that is elsewhere.
    excerpts: Vec<Excerpt>,
}

/// The line of a program that an error points at.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Excerpt {
    /// `file:line` or `line:column`. A built program has neither.
    pub location: Option<String>,
    pub before: String,
    pub blamed: String,
    pub after: String,
    /// Whether it is the call of the defined function that holds the excerpt before it.
    pub is_call: bool,
}

impl Error {
    /// An error that says `message`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        let (node, user, label, help, excerpts) = Default::default();
        Error(Box::new(Details { kind, message: message.into(), node, user, label, help, excerpts }))
    }

    /// Blames `node`. If a node is blamed already, `node` is taken to be the one that uses it.
    /// [`Graph::locate`](crate::Graph::locate) finds the text.
    pub fn at(mut self, node: NodeId) -> Error {
        if *self.0.node.get_or_insert(node) != node {
            self.0.user.get_or_insert(node);
        }
        self
    }

    /// Adds the words that stand beside the underlined text.
    pub fn with_label(mut self, label: impl Into<String>) -> Error {
        self.0.label = Some(label.into());
        self
    }

    /// Adds what to do about it.
    pub fn with_help(mut self, help: impl Into<String>) -> Error {
        self.0.help = Some(help.into());
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What went wrong, without the place or the remedy.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do about it.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// A mistake in how a program is written.
    pub(crate) fn syntax(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Syntax, message)
    }

    /// The blamed node and its user, unless the error has its excerpts already.
    pub(crate) fn unlocated(&self) -> Option<(NodeId, Option<NodeId>)> {
        self.0.node.filter(|_| self.0.excerpts.is_empty()).map(|node| (node, self.0.user))
    }

    /// This error, at the place that `other` shows.
    pub(crate) fn placed_like(mut self, other: &Error) -> Error {
        (self.0.node, self.0.user, self.0.excerpts) = (other.0.node, other.0.user, other.0.excerpts.clone());
        self
    }

    pub(crate) fn with_excerpt(mut self, excerpt: Excerpt) -> Error {
        self.0.excerpts.push(excerpt);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, label, help, excerpts, .. } = &*self.0;
        f.write_str(message)?;
        for (position, Excerpt { location, before, blamed, after, is_call }) in excerpts.iter().enumerate() {
            let note = if *is_call { "in this call" } else { "it comes from here" };
            let label = if position == 0 { label.as_deref() } else { Some(note) };
            location.iter().try_for_each(|location| write!(f, "\n --> {location}"))?;
            write!(f, "\n  | {before}{blamed}{after}")?;
            write!(f, "\n  | {}{}", " ".repeat(before.width()), "^".repeat(blamed.width().max(1)))?;
            label.iter().try_for_each(|label| write!(f, " {label}"))?;
        }
        help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// A number with its noun, for a message: `1 input`, `2 inputs`, `2 passes`.
pub fn counted(count: usize, noun: &str) -> String {
    let plural = if noun.ends_with('s') || noun.ends_with("ch") { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { plural })
}

/// Suggests the candidate that is nearest to `word`, if one is near.
pub(crate) fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let word = word.to_lowercase();
    let tolerance = word.len().div_ceil(3).min(3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= tolerance)
        .map(|candidate| (strsim::osa_distance(&word, candidate), candidate))
        .filter(|&(distance, _)| distance <= tolerance && distance < word.len())
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| format!("did you mean `{candidate}`?"))
}
