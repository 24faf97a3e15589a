//! Keeps apart variables that are spelled alike but come from different `macro_rules!` expansions.
//!
//! The grammar knows a variable by its spelling alone, so all but the first such variable are respelled.

use std::collections::{HashMap, HashSet};

use gpu_fuse_core::{DType, syntax};
use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use syn::ext::IdentExt;

/// A key that is equal for two spans just when a name would resolve alike at both.
///
/// Stable Rust cannot compare spans. Their `Debug` form holds the context, so this moves each to one
/// place and prints it. Were that form to lose the context, names would be matched by spelling alone.
pub fn context(span: Span) -> String {
    format!("{:?}", Span::call_site().resolved_at(span))
}

#[derive(Default)]
pub struct Names {
    /// Every spelling in the program, old and new.
    taken: HashSet<String>,
    /// The spellings that some variable keeps.
    kept: HashSet<String>,
    /// The new spelling, if any, of each spelling and context.
    variables: HashMap<(String, String), Option<String>>,
    /// The first token of each variable that was respelled, by its new spelling.
    originals: HashMap<String, Ident>,
}

impl Names {
    /// Respells `tokens`, which must be [tidy](syntax::tidy), so that no two variables are spelled alike.
    pub fn separate(tokens: TokenStream) -> (Names, TokenStream) {
        let mut names = Names::default();
        names.collect(tokens.clone());
        let tokens = names.respell(tokens, Delimiter::Brace);
        (names, tokens)
    }

    /// The token that the user wrote for `name`, if that was respelled.
    pub fn original(&self, name: &str) -> Option<&Ident> {
        self.originals.get(name)
    }

    fn collect(&mut self, tokens: TokenStream) {
        for token in tokens {
            match token {
                TokenTree::Group(group) => self.collect(group.stream()),
                TokenTree::Ident(ident) => drop(self.taken.insert(ident.unraw().to_string())),
                _ => {}
            }
        }
    }

    fn respell(&mut self, tokens: TokenStream, delimiter: Delimiter) -> TokenStream {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let is =
            |at: usize, c| matches!(tokens.get(at), Some(TokenTree::Punct(punct)) if punct.as_char() == c);
        let respelled = tokens.iter().enumerate().map(|(at, token)| match token {
            TokenTree::Group(group) => {
                let mut rebuilt = Group::new(group.delimiter(), self.respell(group.stream(), group.delimiter()));
                rebuilt.set_span(group.span());
                rebuilt.into()
            }
            TokenTree::Ident(ident) => {
                let is_dtype = matches!(&tokens[..at], [.., TokenTree::Ident(word)] if word == "as")
                    && DType::named(&ident.to_string()).is_some();
                let follows_dot = is(at.wrapping_sub(1), '.') && !is(at.wrapping_sub(2), '.');
                let is_option = delimiter == Delimiter::Parenthesis && is(at + 1, '=') && !is(at + 2, '=');
                let is_called =
                    matches!(tokens.get(at + 1), Some(TokenTree::Group(next)) if next.delimiter() == Delimiter::Parenthesis);
                let is_in_path = is(at + 1, ':') || is(at.wrapping_sub(1), ':');
                if is_dtype || is_option || is_in_path || follows_dot && !is_called || !syntax::is_name(ident) {
                    return token.clone();
                }
                self.spelling(ident, is_called).map_or(token.clone(), |name| Ident::new(&name, ident.span()).into())
            }
            _ => token.clone(),
        });
        respelled.collect()
    }

    /// The new spelling of `ident`, if it needs one.
    fn spelling(&mut self, ident: &Ident, is_called: bool) -> Option<String> {
        let name = ident.unraw().to_string();
        let key = (name.clone(), context(ident.span()));
        // A call that follows no binding in its own context is of a function, which every context shares.
        if is_called || self.variables.contains_key(&key) {
            return self.variables.get(&key)?.clone();
        }
        let fresh = (!self.kept.insert(name.clone()))
            .then(|| (2..).map(|n| format!("{name}_{n}")).find(|fresh| self.taken.insert(fresh.clone())))
            .flatten();
        self.originals.extend(fresh.clone().map(|fresh| (fresh, ident.clone())));
        self.variables.insert(key, fresh.clone());
        fresh
    }
}
