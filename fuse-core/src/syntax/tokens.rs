//! From text to tokens that are safe to hand to syn, and the small readers that the grammar is made of.

use proc_macro2::{Delimiter, Group, Ident, Spacing, Span, TokenStream, TokenTree};
use syn::buffer::Cursor;
use syn::parse::ParseStream;

use super::code::Extent;
use super::{Mistake, hints};
use crate::graph::notation::{from_identifier, token_too_long};
use crate::limits::{MAX_NESTING, MAX_TOKEN_BYTES};

pub(super) fn lex(text: &str) -> Result<TokenStream, Mistake> {
    text.parse().map_err(|error: proc_macro2::LexError| {
        let span = error.span();
        let rest = text.get(span.byte_range().start..).unwrap_or_default();
        let (message, help) = match rest.chars().next().unwrap_or(' ') {
            open @ ('(' | '[' | '{') => (format!("this `{open}` is never closed"), "add the closing bracket"),
            close @ (')' | ']' | '}') => {
                (format!("this `{close}` closes nothing"), "check the brackets before it")
            }
            '/' => ("this comment is never closed".to_owned(), "end it with `*/`"),
            '0'..='9' => {
                ("this number is malformed".to_owned(), "numbers look like `12`, `0xff` or `1.5e-3`")
            }
            other => (format!("unexpected character {other:?}"), hints::for_character(other)),
        };
        Extent::of(span).mistake(message, help)
    })
}

/// Drops doc comments, and makes the invisible brackets round a `macro_rules!` fragment real.
///
/// It also enforces the limits that syn needs: syn recurses into brackets, and reads a number in quadratic time.
pub fn tidy(tokens: TokenStream) -> Result<TokenStream, Mistake> {
    tidy_within(tokens, 0)
}

fn tidy_within(tokens: TokenStream, depth: usize) -> Result<TokenStream, Mistake> {
    let mut tidied = Vec::new();
    for token in tokens {
        let extent = Extent::of(token.span());
        match token {
            TokenTree::Group(group) if depth == MAX_NESTING => {
                return Err(
                    Extent::of(group.span_open()).too_deep("brackets nest", "name inner parts with `let`")
                );
            }
            TokenTree::Group(group) => {
                if let Some(start) = doc_comment_start(&tidied, &group) {
                    tidied.truncate(start);
                    continue;
                }
                let inner = tidy_within(group.stream(), depth + 1)?;
                let delimiter = match group.delimiter() {
                    Delimiter::None if !needs_brackets(&inner) => {
                        tidied.extend(inner);
                        continue;
                    }
                    Delimiter::None => Delimiter::Parenthesis,
                    visible => visible,
                };
                let mut rebuilt = Group::new(delimiter, inner);
                rebuilt.set_span(group.span());
                tidied.push(rebuilt.into());
            }
            word if word.to_string().trim_start_matches("r#").len() > MAX_TOKEN_BYTES => {
                return Err(extent.blame(token_too_long()));
            }
            other => tidied.push(other),
        }
    }
    Ok(tidied.into_iter().collect())
}

/// Whether a fragment is an expression of several tokens, rather than one token or a statement.
fn needs_brackets(fragment: &TokenStream) -> bool {
    let mut tokens = fragment.clone().into_iter();
    !matches!(tokens.next(), Some(TokenTree::Ident(word)) if word == "let") && tokens.next().is_some()
}

/// Where the `#` or `#!` is, if `group` is the `[doc = "…"]` that a doc comment is lexed as.
fn doc_comment_start(before: &[TokenTree], group: &Group) -> Option<usize> {
    let is = |token: &TokenTree, c| matches!(token, TokenTree::Punct(punct) if punct.as_char() == c);
    let length = match before {
        [.., hash] if is(hash, '#') => 1,
        [.., hash, bang] if is(hash, '#') && is(bang, '!') => 2,
        _ => return None,
    };
    let is_doc = matches!(group.stream().into_iter().next(), Some(TokenTree::Ident(word)) if word == "doc");
    (is_doc && group.delimiter() == Delimiter::Bracket).then_some(before.len() - length)
}

/// The extent of `symbol` and what follows it, if the tokens at `cursor` spell it with no space inside.
pub(super) fn symbol_at<'a>(mut cursor: Cursor<'a>, symbol: &str) -> Option<(Extent, Cursor<'a>)> {
    let mut extent = Extent::of(cursor.span());
    for (position, c) in symbol.char_indices() {
        let (punct, rest) = cursor.punct()?;
        if punct.as_char() != c || (position + 1 < symbol.len() && punct.spacing() == Spacing::Alone) {
            return None;
        }
        (extent.last, cursor) = (punct.span(), rest);
    }
    Some((extent, cursor))
}

/// Readers that fail with `None`, so that the grammar words its own errors.
pub(super) trait Reader {
    fn at_symbol(&self, symbol: &str) -> bool;
    fn at_word(&self, word: &str) -> bool;
    fn take_symbol(&self, symbol: &str) -> Option<Extent>;
    fn take_word(&self, word: &str) -> Option<Span>;
    fn take_ident(&self) -> Option<Ident>;
    /// The tokens from `first` to the last one taken.
    fn since(&self, first: Span) -> Extent;
}

impl Reader for ParseStream<'_> {
    fn at_symbol(&self, symbol: &str) -> bool {
        symbol_at(self.cursor(), symbol).is_some()
    }

    fn at_word(&self, word: &str) -> bool {
        self.cursor().ident().is_some_and(|(ident, _)| ident == word)
    }

    fn take_symbol(&self, symbol: &str) -> Option<Extent> {
        let (extent, _) = symbol_at(self.cursor(), symbol)?;
        symbol.chars().try_for_each(|_| self.parse::<TokenTree>().map(drop)).ok()?;
        Some(extent)
    }

    fn take_word(&self, word: &str) -> Option<Span> {
        self.at_word(word).then(|| self.take_ident())?.map(|ident| ident.span())
    }

    fn take_ident(&self) -> Option<Ident> {
        self.call(syn::ext::IdentExt::parse_any).ok()
    }

    fn since(&self, first: Span) -> Extent {
        Extent { first, last: self.cursor().prev_span() }
    }
}

/// The name that `ident` spells, without any `r#`.
pub(super) fn name_of(ident: &Ident) -> String {
    let text = ident.to_string();
    from_identifier(text.trim_start_matches("r#"))
}
