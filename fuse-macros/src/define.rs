//! The Rust that `define!` becomes: for each function, a Rust function that holds its text.

use gpu_fuse_core::syntax::{self, Defined};
use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use quote::{format_ident, quote};

use crate::expand::{compile_error, packer};
use crate::hygiene::Names;
use crate::links::embedded;

pub fn functions(input: TokenStream) -> TokenStream {
    let tokens: Vec<_> = input.into_iter().collect();
    let Some((library, tokens)) = tokens.split_first() else { return TokenStream::new() };
    let is_body =
        |token: &TokenTree| matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
    let expand = |item| function(library, item).unwrap_or_else(syn::Error::into_compile_error);
    tokens.split_inclusive(is_body).map(expand).collect()
}

fn function(library: &TokenTree, item: &[TokenTree]) -> syn::Result<TokenStream> {
    // Attributes and the visibility are Rust's own business.
    let start = item.iter().position(|token| matches!(token, TokenTree::Ident(word) if word == "fn"));
    let (prefix, item) = item.split_at(start.unwrap_or(0));
    let (_, tokens) = Names::separate(syntax::tidy(item.iter().cloned().collect()).map_err(compile_error)?);
    let Defined { name, parameters, tuple, callees } =
        syntax::parse_definition(tokens.clone()).map_err(compile_error)?;
    let unnamed = |position| format_ident!("pattern_{position}", span = Span::mixed_site());
    let mut names =
        parameters.into_iter().enumerate().map(|(position, name)| name.unwrap_or_else(|| unnamed(position)));
    let first = names.next().unwrap_or_else(|| format_ident!("builder", span = Span::mixed_site()));
    let others: Vec<_> = names.collect();
    let (array, count) = (quote!(#library::Array), tuple.unwrap_or(1));
    let arrays = vec![&array; count];
    let result = if tuple.is_some() { quote!((#(#arrays,)*)) } else { array.clone() };
    let (embedded, pack) = (embedded(library, tokens, &callees), packer(count, tuple.is_some()));
    Ok(quote! {
        #[allow(clippy::too_many_arguments, clippy::type_complexity)]
        #(#prefix)*
        fn #name<'b, C: #library::macros::Caller<'b>>(
            #first: C,
            #(#others: impl ::core::convert::Into<#library::builder::Operands<'b>>,)*
        ) -> C::Output<fn([#array; #count]) -> #result> {
            static TEXT: #library::macros::Embedded = #embedded;
            let pack: fn([#array; #count]) -> #result = #pack;
            C::call(#first, &TEXT, ::std::vec![#(#others.into()),*], pack)
        }
    })
}
