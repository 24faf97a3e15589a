//! Programs, blocks, statements and patterns.

use proc_macro2::{Delimiter, TokenTree};
use syn::parse::ParseStream;

use super::code::{Action, Extent, Pattern};
use super::grammar::{Parse, Parser, assigned_name, assignment_symbol, at_group, is_name, separated, within};
use super::hints::expected;
use super::tokens::{Reader, name_of};
use crate::Function;

impl Parser {
    pub fn program(&mut self, input: ParseStream) -> Parse {
        while input.at_symbol("#") && input.peek2(syn::Token![!]) {
            let first = input.span();
            input.take_symbol("#");
            input.take_symbol("!");
            if !input.parse::<TokenTree>().is_ok_and(|attribute| attribute.to_string() == "[fast_math]") {
                return Err(input
                    .since(first)
                    .mistake("unknown attribute", "the only one is `#![fast_math]`"));
            }
            self.code.fast_math = true;
        }
        self.statements(input, true).map(drop)
    }

    pub fn block(&mut self, input: ParseStream) -> Parse {
        if !at_group(input, Delimiter::Brace) {
            return Err(expected(input, "`{`"));
        }
        let (extent, mark) = (Extent::of(input.cursor().span()), self.scope.mark());
        if !within(input, |inner| self.statements(inner, false))? {
            return Err(extent.mistake("this block has no value", "end it with an expression, and no `;`"));
        }
        self.scope.forget_since(mark);
        Ok(())
    }

    /// Parses to the end of `input`, and says whether that gives a value.
    fn statements(&mut self, input: ParseStream, top_level: bool) -> Parse<bool> {
        while !input.is_empty() {
            if input.take_symbol(";").is_some() {
                continue;
            } else if input.at_word("let") {
                self.binding(input)?;
            } else if !self.assignment(input, top_level)? {
                return self.result(input).map(|()| true);
            }
            if !input.is_empty() && input.take_symbol(";").is_none() {
                return Err(expected(input, "an operator or `;`"));
            }
        }
        Ok(false)
    }

    fn result(&mut self, input: ParseStream) -> Parse {
        let first = input.span();
        self.expression(input)?;
        let extent = input.since(first);
        let sliced = matches!(self.code.main.last().map(|last| &last.action), Some(Action::Slice { .. }));
        if input.is_empty() {
            Ok(())
        } else if input.at_symbol(";") {
            Err(extent
                .mistake("this value is not used", "remove the `;` to return it, or name it with `let`"))
        } else if input.at_symbol(",") {
            Err(Extent::of(input.span()).mistake("several results need brackets", "write `(a, b)`"))
        } else if sliced && assignment_symbol(input.cursor()).is_some() {
            Err(extent.mistake("only a whole input can be assigned", "pass a view of the array as the input"))
        } else {
            Err(expected(input, "an operator"))
        }
    }

    fn binding(&mut self, input: ParseStream) -> Parse {
        let first = input.span();
        input.take_word("let");
        // The value cannot see the names that it is bound to, so the pattern is read after it.
        let pattern = input.fork();
        input.take_word("mut");
        input.parse::<TokenTree>().map_err(|_| expected(input, "a name"))?;
        if input.take_symbol("=").is_none() {
            self.pattern(&pattern, self.scope.next_slot())?;
            return Err(expected(input, "`=`"));
        }
        self.expression(input)?;
        let pattern = self.pattern(&pattern, self.scope.next_slot())?;
        self.emit(Action::Let(pattern), input.since(first));
        Ok(())
    }

    /// Parses an assignment, if one comes next.
    fn assignment(&mut self, input: ParseStream, top_level: bool) -> Parse<bool> {
        let Some((target, symbol)) = assigned_name(input).filter(|(target, _)| is_name(target)) else {
            return Ok(false);
        };
        let (name, at) = (name_of(&target), Extent::of(target.span()));
        if !self.scope.is_input(&name) {
            let help = format!("give it a new value with `let {name} = ...;`");
            return Err(at.mistake(format!("`{name}` is not an input, so it cannot be assigned"), help));
        }
        if !top_level {
            let help = format!("assign at the top level, as in `{name} = if c {{ a }} else {{ {name} }};`");
            return Err(at.mistake("cannot assign inside a block or closure", help));
        }
        input.take_ident();
        input.take_symbol(symbol);
        self.emit_name(&target);
        match symbol.trim_end_matches('=') {
            "" => self.expression(input)?,
            operator => {
                self.emit_name(&target);
                self.expression(input)?;
                self.emit_operator(Function::named(operator), input.since(at.first));
            }
        }
        let slot = self.scope.bind(name, true);
        self.emit(Action::Assign(slot), input.since(at.first));
        Ok(true)
    }

    /// Parses a pattern and binds its names, which must differ from those bound since `first_slot`.
    pub fn pattern(&mut self, input: ParseStream, first_slot: usize) -> Parse<Pattern> {
        let extent = Extent::of(input.cursor().span());
        let is_list = at_group(input, Delimiter::Bracket);
        if is_list || at_group(input, Delimiter::Parenthesis) {
            let mut items = Vec::new();
            let shape = within(input, |inner| {
                separated(inner, || self.pattern(inner, first_slot).map(|item| items.push(item)))
            })?;
            return Ok(if shape == (1, false) && !is_list {
                items.remove(0)
            } else {
                Pattern::Tuple(items, extent)
            });
        }
        if input.take_word("_").is_some() {
            return Ok(Pattern::Ignore);
        }
        if input.at_word("mut") {
            return Err(
                extent.mistake("variables are never mutable", "remove `mut`, and shadow it with a new `let`")
            );
        }
        let (word, _) = input
            .cursor()
            .ident()
            .filter(|(word, _)| is_name(word))
            .ok_or_else(|| expected(input, "a name"))?;
        input.take_ident();
        let name = name_of(&word);
        if self.scope.is_bound_since(&name, first_slot) {
            return Err(extent.mistake(format!("`{name}` is bound twice"), "give one of them another name"));
        }
        Ok(Pattern::Slot(self.scope.bind(name, false)))
    }
}
