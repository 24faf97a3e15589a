//! `custom::name(…)`: a call of a function that the user has defined.

use proc_macro2::Span;
use syn::parse::ParseStream;

use super::code::{Action, Builtin, Call};
use super::embedded::Linkage;
use super::grammar::{Parse, Parser, at_group, separated, within};
use super::hints::expected;
use super::tokens::{Reader, name_of};
use crate::custom::{Custom, PARAMETERS};
use crate::{Function, Op};

impl Parser {
    /// What follows `custom::`, which starts at `first`.
    pub fn custom_call(&mut self, input: ParseStream, first: Span) -> Parse {
        let ident = input.take_ident().ok_or_else(|| expected(input, "the name of a function"))?;
        let name = input.since(first);
        if !at_group(input, proc_macro2::Delimiter::Parenthesis) {
            return Err(expected(input, "`(`"));
        }
        let (arguments, _) = within(input, |inner| separated(inner, || self.expression(inner)))?;
        let custom = if matches!(self.linkage, Linkage::Deferred(_)) {
            Custom::assumed(arguments).ok_or_else(|| {
                let message = format!("a custom function takes 1 to {} arguments", PARAMETERS.len());
                name.mistake(message, "give one for each parameter of its closure")
            })?
        } else {
            Custom::named(&name_of(&ident)).map_err(|error| name.blame(error))?
        };
        let builtin = Some(Builtin::Function(Function::Op(Op::Custom(custom))));
        let call = Call { variable: None, builtin, name, arguments, options: Vec::new() };
        self.emit(Action::Call(call), input.since(first));
        Ok(())
    }
}
