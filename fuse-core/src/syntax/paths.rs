//! Rust's fields and paths, such as `self.weight` and `T::DTYPE`, which a program in a Rust file may use as names.
//!
//! Each becomes one identifier before the grammar sees it, so it can stand wherever a name can.

use proc_macro2::{Delimiter, Group, Ident, Spacing, TokenStream, TokenTree};

use super::code::Extent;
use super::grammar::{Parse, is_name};
use super::tokens::name_of;
use crate::graph::notation::{as_identifier, token_too_long};
use crate::limits::MAX_TOKEN_BYTES;

/// `tokens`, which must be tidy, with each field or path as one identifier.
pub(super) fn join(tokens: TokenStream) -> Parse<TokenStream> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let (mut joined, mut rest) = (Vec::new(), &tokens[..]);
    while let [token, after @ ..] = rest {
        rest = after;
        joined.push(match token {
            TokenTree::Group(group) => {
                let mut rebuilt = Group::new(group.delimiter(), join(group.stream())?);
                rebuilt.set_span(group.span());
                rebuilt.into()
            }
            TokenTree::Ident(root) if is_name(root) && !is_custom(root, rest) && step(rest).is_some() => {
                let (mut name, mut span) = (name_of(root), root.span());
                while let Some((text, length)) = step(rest) {
                    // Only the tokens of a text can be joined, and only their spans are shown.
                    span = span.join(rest[length - 1].span()).unwrap_or(span);
                    (name, rest) = (name + &text, &rest[length..]);
                }
                if name.len() > MAX_TOKEN_BYTES {
                    return Err(Extent::of(span).blame(token_too_long()));
                }
                Ident::new(&as_identifier(&name), span).into()
            }
            other => other.clone(),
        });
    }
    Ok(joined.into_iter().collect())
}

fn is_custom(root: &Ident, rest: &[TokenTree]) -> bool {
    root == "custom" && matches!(rest.first(), Some(TokenTree::Punct(punct)) if punct.as_char() == ':')
}

/// The `.field` or `::item` that starts `tokens`, and how many tokens it takes. `.f(…)` is a call.
fn step(tokens: &[TokenTree]) -> Option<(String, usize)> {
    let [TokenTree::Punct(first), rest @ ..] = tokens else { return None };
    match (first.as_char(), rest) {
        ('.', [TokenTree::Ident(_), TokenTree::Group(next), ..])
            if next.delimiter() == Delimiter::Parenthesis =>
        {
            None
        }
        ('.', [TokenTree::Ident(field), ..]) => Some((format!(".{}", name_of(field)), 2)),
        // `pair.0.1` has the number `0.1`.
        ('.', [TokenTree::Literal(fields), ..]) => {
            let fields = fields.to_string();
            fields.split('.').all(|field| field.parse::<u32>().is_ok()).then(|| (format!(".{fields}"), 2))
        }
        (':', [TokenTree::Punct(second), TokenTree::Ident(item), ..]) => (first.spacing() == Spacing::Joint
            && second.as_char() == ':')
            .then(|| (format!("::{}", name_of(item)), 3)),
        _ => None,
    }
}

/// Whether Rust's conventions make `name` a type, as `T` and `Self::Item` are, rather than a variable or a constant.
pub(super) fn is_type(name: &str) -> bool {
    let last = name.rsplit("::").next().unwrap_or(name);
    let is_constant =
        last.chars().filter(|c| c.is_uppercase()).count() > 1 && !last.contains(char::is_lowercase);
    last.starts_with(char::is_uppercase) && !is_constant && !name.contains('.')
}
