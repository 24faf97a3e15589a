//! The procedural half of `gpu_fuse::fuse!`. Use that macro; this crate has no stable interface.
//!
//! A program is parsed here so that its mistakes are compile errors. The expansion holds its text,
//! which the first call parses again: the macro has no path to a graph but the one that strings take.

mod define;
mod expand;
mod hygiene;
mod links;
mod text;

use proc_macro::TokenStream;

use crate::expand::Invocation;

/// Runs a program. Takes the path of the `gpu_fuse` crate as one token, and then the program.
#[doc(hidden)]
#[proc_macro]
pub fn fuse(input: TokenStream) -> TokenStream {
    Invocation::parse(input.into()).map_or_else(syn::Error::into_compile_error, Invocation::call).into()
}

/// Gives a program without running it. Takes the same tokens as `fuse!`.
#[doc(hidden)]
#[proc_macro]
pub fn program(input: TokenStream) -> TokenStream {
    Invocation::parse(input.into()).map_or_else(syn::Error::into_compile_error, Invocation::program).into()
}

/// Makes a Rust function of each function that follows the path of the `gpu_fuse` crate.
#[doc(hidden)]
#[proc_macro]
pub fn define(input: TokenStream) -> TokenStream {
    define::functions(input.into()).into()
}

/// Lists the built-in functions as Rust functions, for the compiler's suggestions.
#[doc(hidden)]
#[proc_macro]
pub fn built_in(_: TokenStream) -> TokenStream {
    links::built_in().into()
}
