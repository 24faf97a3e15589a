//! Programs, blocks, statements and patterns.

use proc_macro2::{Delimiter, TokenTree};
use syn::parse::ParseStream;

use super::code::{Action, Extent, Pattern};
use super::grammar::{Parse, Parser, assignment_symbol, at_group, is_name, separated, within};
use super::hints::expected;
use super::scope::Kind;
use super::tokens::{Reader, name_of};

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
        self.statements(input).map(drop)
    }

    pub fn block(&mut self, input: ParseStream) -> Parse {
        if !at_group(input, Delimiter::Brace) {
            return Err(expected(input, "`{`"));
        }
        let (extent, mark) = (Extent::of(input.cursor().span()), self.scope.mark());
        let outer = (self.flow.block.replace(mark), std::mem::take(&mut self.flow.loops));
        if !within(input, |inner| self.statements(inner))? {
            return Err(extent.mistake("this block has no value", "end it with an expression, and no `;`"));
        }
        (self.flow.block, self.flow.loops) = outer;
        self.scope.forget_since(mark);
        Ok(())
    }

    /// Parses to the end of `input`, and says whether that gives a value.
    pub fn statements(&mut self, input: ParseStream) -> Parse<bool> {
        while !input.is_empty() {
            if input.take_symbol(";").is_some() || self.control(input)? {
                continue;
            } else if input.at_word("let") {
                self.binding(input)?;
            } else if !self.assignment(input)? {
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
            Err(extent
                .mistake("only a name, with one list of subscripts, can be assigned", "write `y[i, j] = v;`"))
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
        let kind =
            if input.take_word("mut").is_some() { Kind::Mutable(self.scope.mark()) } else { Kind::Fixed };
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
        Ok(Pattern::Slot(self.scope.bind(name, kind)))
    }
}
