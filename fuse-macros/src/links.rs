//! The Rust that finds what a program names: its variables, fields and constants, and the functions of `define!`.

use gpu_fuse_core::syntax::{self, Callee};
use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};

use crate::text::Text;

/// `name`, which may be a field or a path, as Rust at `span`.
pub fn path(name: &str, span: Span) -> TokenStream {
    let word = |word: &str| match word.parse() {
        Ok(index) => syn::Index { index, span }.into_token_stream(),
        _ if ["self", "Self", "super", "crate"].contains(&word) || syn::parse_str::<Ident>(word).is_ok() => {
            Ident::new(word, span).into_token_stream()
        }
        _ => Ident::new_raw(word, span).into_token_stream(),
    };
    let fields = name.split('.').map(|field| {
        let items = field.split("::").map(word);
        quote_spanned!(span=> #(#items)::*)
    });
    quote_spanned!(span=> #(#fields).*)
}

/// The tokens that follow the first word of the field or path `name`, where `tokens` first spell it. Their spans let
/// the compiler point at the field that is wrong.
pub fn written(tokens: TokenStream, name: &str) -> Option<Vec<TokenTree>> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    (0..tokens.len()).find_map(|start| {
        if let TokenTree::Group(group) = &tokens[start] {
            return written(group.stream(), name);
        }
        let mut rest = name;
        for (length, token) in tokens[start..].iter().enumerate() {
            rest = rest.strip_prefix(token.to_string().trim_start_matches("r#"))?;
            if rest.is_empty() {
                return Some(tokens[start + 1..=start + length].to_vec());
            }
        }
        None
    })
}

/// Asks a defined function for its text and for the form of its result. That has Rust check its name and arity.
pub fn probe(library: &TokenTree, Callee { name, token, arguments }: &Callee) -> TokenStream {
    let (function, others) = (path(name, token.span()), vec![0; arguments.saturating_sub(1)]);
    let call = quote_spanned!(token.span()=> #function(#library::macros::Probe #(, #others)*));
    quote!({
        // Where the name is a mistake, the compiler suggests one of these.
        #[allow(unused_imports)]
        use #library::macros::built_in::*;
        #call
    })
}

/// The `Embedded` for `tokens`, as a constant expression.
pub fn embedded(library: &TokenTree, tokens: TokenStream, callees: &[Callee]) -> TokenStream {
    let Text { text, file, lines, .. } = Text::of(tokens);
    let (names, probes) =
        (callees.iter().map(|callee| &callee.name), callees.iter().map(|callee| probe(library, callee)));
    quote!(#library::macros::Embedded {
        text: #text,
        file: #file,
        lines: &[#(#lines),*],
        callees: &[#((#names, || #probes.0)),*],
    })
}

/// An empty Rust function for each built-in one, with the names that other libraries give it as aliases.
pub fn built_in() -> TokenStream {
    let function = |(name, aliases): (&str, Vec<&str>)| {
        let name = path(name, Span::call_site());
        quote!(#(#[doc(alias = #aliases)])* pub fn #name() {})
    };
    syntax::function_aliases().map(function).collect()
}
