//! The Rust that a program becomes: a static for its call site, and one call with its captures.

use gpu_fuse_core::DType;
use gpu_fuse_core::syntax::{self, Mistake, Parsed};
use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;

use crate::hygiene::Names;
use crate::links::{embedded, path, probe, written};

pub struct Invocation {
    /// `$crate`, which finds the library whatever the user's manifest calls it.
    library: TokenTree,
    names: Names,
    parsed: Parsed,
    tokens: TokenStream,
}

impl Invocation {
    pub fn parse(input: TokenStream) -> syn::Result<Invocation> {
        let mut input = input.into_iter();
        let library =
            input.next().ok_or_else(|| syn::Error::new(Span::call_site(), "use `gpu_fuse::fuse!`"))?;
        let (names, tokens) = Names::separate(syntax::tidy(input.collect()).map_err(compile_error)?);
        let parsed = syntax::parse_tokens(tokens.clone()).map_err(compile_error)?;
        Ok(Invocation { library, names, parsed, tokens })
    }

    pub fn program(self) -> TokenStream {
        let (library, site) = (&self.library, self.site());
        quote!(#library::macros::CallSite::program(#site))
    }

    pub fn call(self) -> TokenStream {
        let Invocation {
            library,
            parsed: Parsed { graph, free_names, returns_tuple, callees, result_of },
            ..
        } = &self;
        let position = |name: &str| graph.inputs().iter().position(|input| input == name);
        let variables = free_names.iter().filter(|(name, _)| {
            DType::named(name).is_none() || callees.is_empty() && position(name).is_some()
        });
        // Which names a defined function needs, and in what order, is not known until it is called.
        let (mut used, unused): (Vec<_>, Vec<_>) =
            variables.partition(|(name, _)| !callees.is_empty() || position(name).is_some());
        used.sort_by_key(|(name, _)| position(name));
        let arguments = used.iter().map(|(name, token)| {
            self.capture(name, token, position(name).is_some_and(|input| graph.assigns(input)))
        });
        let unused = unused.iter().map(|(name, token)| self.variable(name, token).0);
        let pack = match result_of {
            Some(callee) => {
                let probe = probe(library, callee);
                quote!(#probe.1)
            }
            None => packer(graph.outputs().len(), *returns_tuple),
        };
        let (site, names) = (self.site(), used.iter().map(|(name, _)| name));
        let call = match callees.is_empty() {
            true => quote!(call(#site, &[#(#arguments),*], #pack)),
            false => quote!(call_by_name(#site, &[#(#names),*], &[#(#arguments),*], #pack)),
        };
        quote!({
            #[allow(unused_imports)]
            use #library::Element as _;
            #(let _ = &#unused;)*
            #library::macros::CallSite::#call
        })
    }

    /// The Rust for the free name `name`, whose first mention is `token`.
    fn variable(&self, name: &str, token: &Ident) -> (TokenStream, Span) {
        let (root, rest) = name.split_at(name.find(['.', ':']).unwrap_or(name.len()));
        let original =
            self.names.original(root).map_or(root.to_owned(), |original| original.unraw().to_string());
        let variable = match written(self.tokens.clone(), name).filter(|_| !rest.is_empty()) {
            Some(steps) => path(&original, token.span()).into_iter().chain(steps).collect(),
            None => path(&(original + rest), token.span()),
        };
        (variable, token.span())
    }

    fn capture(&self, name: &str, token: &Ident, is_assigned: bool) -> TokenStream {
        let (library, (variable, span)) = (&self.library, self.variable(name, token));
        if is_assigned {
            let borrowed = quote_spanned!(span=> #variable.reborrow_for_fuse());
            return quote!({
                use #library::macros::Reborrow as _;
                #library::macros::Assignable::capture(#borrowed)
            });
        }
        let borrowed = quote_spanned!(span=> &#variable);
        quote!(#library::macros::Readable::capture(#borrowed))
    }

    /// Items are not hygienic, so the static stands in a block that holds none of the user's names.
    fn site(&self) -> TokenStream {
        let library = &self.library;
        let embedded = embedded(library, self.tokens.clone(), &self.parsed.callees);
        quote!({
            static SITE: #library::macros::CallSite = #library::macros::CallSite::new(#embedded);
            &SITE
        })
    }
}

/// A closure that gives an array of `count` outputs the form in which they were written.
pub fn packer(count: usize, is_tuple: bool) -> TokenStream {
    let outputs: Vec<_> =
        (0..count).map(|n| format_ident!("__output_{n}", span = Span::mixed_site())).collect();
    let result = if count == 1 && !is_tuple { quote!(#(#outputs)*) } else { quote!((#(#outputs,)*)) };
    quote!(|[#(#outputs),*]| #result)
}

pub fn compile_error(Mistake { error, first, last, .. }: Mistake) -> syn::Error {
    let ends = [first, last].map(|span| Ident::new("_", span));
    syn::Error::new_spanned(quote!(#(#ends)*), error)
}
