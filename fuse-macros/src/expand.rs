//! The Rust that a program becomes: a static for its call site, and one call with its captures.

use gpu_fuse_core::DType;
use gpu_fuse_core::syntax::{self, Mistake, Parsed};
use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;

use crate::hygiene::Names;
use crate::text::Text;

pub struct Invocation {
    /// `$crate`, which finds the library whatever the user's manifest calls it.
    library: Option<TokenTree>,
    names: Names,
    parsed: Parsed,
    text: Text,
}

impl Invocation {
    pub fn parse(input: TokenStream) -> syn::Result<Invocation> {
        let mut input = input.into_iter();
        let library = input.next();
        let (names, tokens) = Names::separate(syntax::tidy(input.collect()).map_err(compile_error)?);
        let parsed = syntax::parse_tokens(tokens.clone()).map_err(compile_error)?;
        Ok(Invocation { library, names, parsed, text: Text::of(tokens) })
    }

    pub fn program(self) -> TokenStream {
        let (library, site) = (&self.library, self.site());
        quote!(#library::macros::CallSite::program(#site))
    }

    pub fn call(self) -> TokenStream {
        let Invocation { library, names, parsed: Parsed { graph, free_names, returns_tuple }, .. } = &self;
        let mut arguments = vec![TokenStream::new(); graph.inputs().len()];
        let mut unused = Vec::new();
        for name in free_names {
            let (variable, name) = (names.original(name), name.unraw());
            match graph.inputs().iter().position(|input| name == input) {
                Some(input) if graph.assigns(input) => {
                    let borrowed = quote_spanned!(variable.span()=> #variable.reborrow_for_fuse());
                    arguments[input] = quote!({
                        use #library::macros::Reborrow as _;
                        #library::macros::Assignable::capture(#borrowed)
                    });
                }
                Some(input) => {
                    let borrowed = quote_spanned!(variable.span()=> &#variable);
                    arguments[input] = quote!(#library::macros::Readable::capture(#borrowed));
                }
                None if DType::named(&name.to_string()).is_some() => {}
                None => unused.push(variable),
            }
        }
        let output = |n| format_ident!("__output_{n}", span = Span::mixed_site());
        let outputs: Vec<_> = (0..graph.outputs().len()).map(output).collect();
        let result =
            if outputs.len() == 1 && !returns_tuple { quote!(#(#outputs)*) } else { quote!((#(#outputs,)*)) };
        let site = self.site();
        quote!({
            #(let _ = &#unused;)*
            #library::macros::CallSite::call(#site, &[#(#arguments),*], |[#(#outputs),*]| #result)
        })
    }

    /// Items are not hygienic, so the static stands in a block that holds none of the user's names.
    fn site(&self) -> TokenStream {
        let Invocation { library, text: Text { text, file, lines, .. }, .. } = self;
        quote!({
            static SITE: #library::macros::CallSite = #library::macros::CallSite::new(#text, #file, &[#(#lines),*]);
            &SITE
        })
    }
}

fn compile_error(Mistake { error, first, last }: Mistake) -> syn::Error {
    let ends = [first, last].map(|span| Ident::new("_", span));
    syn::Error::new_spanned(quote!(#(#ends)*), error)
}
