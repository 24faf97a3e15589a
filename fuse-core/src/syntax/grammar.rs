//! Expressions. Chains of operators, methods and `else if` are loops; only nesting recurses.

use indexmap::IndexMap;
use proc_macro2::{Delimiter, Ident, Literal, Span, TokenStream, TokenTree};
use syn::buffer::Cursor;
use syn::parse::discouraged::AnyDelimiter;
use syn::parse::{ParseStream, Parser as _};

use super::code::{Action, Builtin, Call, Closure, Code, Extent, Instruction, Variable};
use super::embedded::{Callee, Linkage};
use super::hints::{expected, no_fields, unknown_function};
use super::loops::Flow;
use super::scope::Scope;
use super::tokens::{Reader, name_of, symbol_at};
use super::{Mistake, literal, paths};
use crate::graph::Subscript;
use crate::graph::notation::{BINARY, Precedence, RESERVED, as_identifier};
use crate::limits::MAX_NESTING;
use crate::{DType, Function, Op, Scalar};

pub(super) type Parse<T = ()> = Result<T, Mistake>;

#[derive(Default)]
pub(super) struct Parser {
    /// `main` holds the instructions of the innermost closure while that is being parsed.
    pub code: Code,
    pub scope: Scope,
    pub flow: Flow,
    pub linkage: Linkage,
    free_names: IndexMap<String, Ident>,
    depth: usize,
}

impl Parser {
    pub fn in_macro() -> Parser {
        Parser { linkage: Linkage::Deferred(Vec::new()), ..Parser::default() }
    }

    /// Parses all of `tokens` by `rule`.
    pub fn read<T>(
        &mut self,
        tokens: TokenStream,
        rule: fn(&mut Parser, ParseStream) -> Parse<T>,
    ) -> Parse<T> {
        let mut outcome = None;
        // All that syn can add is that tokens are left over, which happens only after a mistake of our own.
        let _ = (|input: ParseStream| {
            outcome = Some(rule(self, input));
            Ok(())
        })
        .parse2(tokens);
        outcome.expect("syn has run the rule")
    }

    /// The code, and the calls that the Rust compiler must resolve.
    pub fn finish(self) -> (Code, Vec<Callee>) {
        let callees = if let Linkage::Deferred(callees) = self.linkage { callees } else { Vec::new() };
        (Code { free_names: self.free_names.into_values().collect(), ..self.code }, callees)
    }

    pub fn emit(&mut self, action: Action, extent: Extent) {
        self.code.main.push(Instruction { action, extent });
    }

    pub fn emit_operator(&mut self, function: Option<Function>, extent: Extent) {
        let arguments = function.map_or(0, |function| function.parameters().len());
        let builtin = function.map(Builtin::Function);
        let call = Call { variable: None, builtin, name: extent, arguments, options: Vec::new() };
        self.emit(Action::Call(call), extent);
    }

    pub fn emit_name(&mut self, ident: &Ident) {
        self.emit_variable(ident, self.scope.find(&name_of(ident)));
    }

    /// Pushes `variable`, or if there is none, the input `ident`.
    pub fn emit_variable(&mut self, ident: &Ident, variable: Option<Variable>) {
        let name = name_of(ident);
        let action = variable.map(Action::Load).unwrap_or_else(|| {
            self.free_names.entry(name.clone()).or_insert_with(|| ident.clone());
            Action::Input(name)
        });
        self.emit(action, Extent::of(ident.span()));
    }

    pub fn expression(&mut self, input: ParseStream) -> Parse {
        if self.depth > MAX_NESTING {
            return Err(Extent::of(input.span()).too_deep("expressions nest", "name inner parts with `let`"));
        }
        self.depth += 1;
        if input.at_symbol("|") || input.at_word("move") { self.closure(input) } else { self.binary(input) }?;
        self.depth -= 1;
        Ok(())
    }

    fn closure(&mut self, input: ParseStream) -> Parse {
        let first = input.span();
        input.take_word("move");
        input.take_symbol("|").ok_or_else(|| expected(input, "`|`"))?;
        let (outer, mark) = (std::mem::take(&mut self.code.main), self.scope.mark());
        self.scope.enter_closure();
        let mut parameters = Vec::new();
        while input.take_symbol("|").is_none() {
            parameters.push(self.pattern(input, 0)?);
            if input.take_symbol(",").is_none() && !input.at_symbol("|") {
                return Err(expected(input, "`,` or `|`"));
            }
        }
        self.expression(input)?;
        self.scope.leave_closure();
        self.scope.forget_since(mark);
        let body = std::mem::replace(&mut self.code.main, outer);
        self.code.closures.push(Closure { parameters, body });
        self.emit(Action::Closure(self.code.closures.len() - 1), input.since(first));
        Ok(())
    }

    fn binary(&mut self, input: ParseStream) -> Parse {
        // The operators that wait for their right operand, each with the start of its left one.
        let mut waiting: Vec<(&str, Precedence, Span)> = Vec::new();
        loop {
            let mut first = input.span();
            self.unary(input)?;
            let next = binary_operator(input);
            let operator = next.and_then(|(symbol, _)| symbol_at(input.cursor(), symbol));
            let level = next.map_or(Precedence::Lowest, |(_, level)| level);
            while let Some((symbol, held, start)) = waiting.pop_if(|&mut (_, held, _)| held >= level) {
                if let (Precedence::Comparison, Precedence::Comparison, Some((operator, _))) =
                    (held, level, operator)
                {
                    return Err(operator.mistake("comparisons cannot be chained", "write `a < b && b < c`"));
                }
                self.emit_operator(Function::named(symbol), input.since(start));
                first = start;
            }
            let Some((symbol, _)) = next else { return Ok(()) };
            input.take_symbol(symbol);
            waiting.push((symbol, level, first));
        }
    }

    /// Prefix operators, an operand, and casts.
    fn unary(&mut self, input: ParseStream) -> Parse {
        let first = input.span();
        let mut prefixes = Vec::new();
        while let Some(prefix) =
            ["-", "!"].into_iter().find_map(|symbol| Some((symbol, input.take_symbol(symbol)?)))
        {
            prefixes.push(prefix);
        }
        self.postfix(input)?;
        for (symbol, at) in prefixes.into_iter().rev() {
            let whole = input.since(at.first);
            match (symbol, self.code.main.last_mut()) {
                // The sign belongs to the literal, so that `-128i8` fits its suffix.
                ("-", Some(Instruction { action: Action::Number(Scalar::Int(n), _), extent })) => {
                    (*n, *extent) = (-*n, whole);
                }
                ("-", Some(Instruction { action: Action::Number(Scalar::Float(x), _), extent })) => {
                    (*x, *extent) = (-*x, whole);
                }
                ("-", _) => self.emit_operator(Some(Function::Op(Op::Neg)), whole),
                _ => self.emit_operator(Function::named(symbol), whole),
            }
        }
        while input.take_word("as").is_some() {
            self.cast(input, first)?;
        }
        Ok(())
    }

    /// What follows `as`: a dtype, or a variable that holds one. In a Rust file it may also be a type.
    fn cast(&mut self, input: ParseStream, first: Span) -> Parse {
        let ident = input.take_ident().ok_or_else(|| expected(input, "a dtype"))?;
        let (name, is_in_rust) = (name_of(&ident), !matches!(self.linkage, Linkage::None));
        match name.parse() {
            Ok(dtype) => {
                self.emit(Action::Cast(dtype), input.since(first));
                return Ok(());
            }
            Err(_) if self.scope.find(&name).is_some() => self.emit_name(&ident),
            Err(_) if is_in_rust && paths::is_type(&name) => {
                self.emit_name(&Ident::new(&as_identifier(&format!("{name}::DTYPE")), ident.span()))
            }
            Err(_) if is_in_rust && DType::suggestion(&name).is_none() => self.emit_name(&ident),
            Err(error) => return Err(Extent::of(ident.span()).blame(error)),
        }
        self.emit_operator(Function::named("astype"), input.since(first));
        Ok(())
    }

    /// An operand with its slices and method calls.
    fn postfix(&mut self, input: ParseStream) -> Parse {
        let first = input.span();
        self.primary(input)?;
        loop {
            if at_group(input, Delimiter::Bracket) {
                let slice = within(input, |inner| self.subscripts(inner))?;
                self.emit(slice, input.since(first));
            } else if !input.at_symbol("..") && input.take_symbol(".").is_some() {
                let owner = self.code.main.last().map(|last| &last.action);
                match input.take_ident() {
                    Some(name) if at_group(input, Delimiter::Parenthesis) => {
                        self.call(input, &name, 1, first)?
                    }
                    Some(name) => return Err(no_fields(owner, Some(&name), input.since(first))),
                    None if input.parse::<Literal>().is_ok() => {
                        return Err(no_fields(owner, None, input.since(first)));
                    }
                    None => return Err(expected(input, "the name of a function")),
                }
            } else {
                return Ok(());
            }
        }
    }

    fn primary(&mut self, input: ParseStream) -> Parse {
        let first = input.span();
        let action = match input.cursor().token_tree().map(|(token, _)| token) {
            Some(TokenTree::Ident(word)) if word == "if" => return self.conditional(input),
            Some(TokenTree::Ident(word)) => return self.word(input, &word),
            Some(TokenTree::Literal(token)) => {
                let _ = input.parse::<TokenTree>();
                if let Some(text) = literal::text(&token) {
                    Action::Text(text)
                } else {
                    let (value, suffix) =
                        literal::number(token).map_err(|error| Extent::of(first).blame(error))?;
                    Action::Number(value, suffix)
                }
            }
            Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
                return self.block(input);
            }
            Some(TokenTree::Group(group)) => {
                let items = within(input, |inner| separated(inner, || self.expression(inner)))?;
                match (group.delimiter(), items) {
                    (Delimiter::Bracket, (length, _)) => Action::List(length),
                    (_, (1, false)) => Action::Group,
                    (_, (length, _)) => Action::Tuple(length),
                }
            }
            _ => return Err(expected(input, "an expression")),
        };
        self.emit(action, input.since(first));
        Ok(())
    }

    /// A constant, a variable or a call.
    fn word(&mut self, input: ParseStream, word: &Ident) -> Parse {
        let action = match literal::constant(&word.to_string()) {
            Some(value) => Some(Action::Number(value, None)),
            None if word == "None" => Some(Action::None),
            None if !is_name(word) => return Err(expected(input, "an expression")),
            None => None,
        };
        input.take_ident();
        match action {
            Some(action) => self.emit(action, Extent::of(word.span())),
            None if word == "custom" && input.take_symbol("::").is_some() => {
                self.custom_call(input, word.span())?
            }
            None if at_group(input, Delimiter::Parenthesis) => self.call(input, word, 0, word.span())?,
            None if word == "not" && input.cursor().ident().is_some_and(|(next, _)| is_name(&next)) => {
                return Err(Extent::of(word.span()).mistake("`not` is no operator", "write `!x`"));
            }
            None if name_of(word)
                .split_once('.')
                .is_some_and(|(root, _)| self.scope.find(root).is_some()) =>
            {
                return Err(no_fields(None, None, Extent::of(word.span())));
            }
            None => self.emit_name(word),
        }
        Ok(())
    }

    /// The brackets of a call, after `arguments` that came before its name.
    fn call(&mut self, input: ParseStream, ident: &Ident, mut arguments: usize, first: Span) -> Parse {
        let name = name_of(ident);
        let variable = self.scope.find(&name);
        let mut builtin =
            if name == "map" { Some(Builtin::Map) } else { Function::named(&name).map(Builtin::Function) };
        let is_defined = variable.is_none() && builtin.is_none();
        if is_defined && matches!(self.linkage, Linkage::None) {
            return Err(unknown_function(ident, self.scope.names()));
        }
        let mut options = Vec::new();
        within(input, |inner| {
            separated(inner, || {
                match assigned_name(inner) {
                    Some((option, "=")) => {
                        inner.take_ident();
                        inner.take_symbol("=");
                        options.push((name_of(&option), Extent::of(option.span())));
                    }
                    _ if options.is_empty() => arguments += 1,
                    _ => {
                        return Err(Extent::of(inner.span()).mistake(
                            "an argument follows an option",
                            "put the options last, each with its name",
                        ));
                    }
                }
                self.expression(inner)
            })
        })?;
        // Only a built-in has options, so with one the name is a mistake.
        if is_defined && !options.is_empty() {
            return Err(unknown_function(ident, self.scope.names()));
        } else if is_defined {
            builtin = Some(Builtin::Defined(self.link(ident, arguments)?));
        }
        let call = Call { variable, builtin, name: Extent::of(ident.span()), arguments, options };
        self.emit(Action::Call(call), input.since(first));
        Ok(())
    }

    pub fn subscripts(&mut self, input: ParseStream) -> Parse<Action> {
        let (mut subscripts, mut present) = (Vec::new(), Vec::new());
        separated(input, || {
            if input.take_word("None").is_some() {
                subscripts.push(Subscript::NewAxis);
                return Ok(());
            }
            if input.take_symbol("...").is_some() {
                subscripts.push(Subscript::Ellipsis);
                return Ok(());
            }
            let mut bound = |given: bool| {
                present.push(given);
                if given { self.expression(input) } else { Ok(()) }
            };
            bound(!input.at_symbol(".."))?;
            if input.at_symbol("..=") || input.at_symbol("...") {
                return Err(expected(input, "`..`"));
            }
            if input.take_symbol("..").is_none() {
                subscripts.push(Subscript::At);
                return Ok(());
            }
            subscripts.push(Subscript::Range);
            bound(!(input.is_empty() || input.at_symbol(",") || input.at_symbol(";")))?;
            bound(input.take_symbol(";").is_some())
        })?;
        Ok(Action::Slice { subscripts, present })
    }

    fn conditional(&mut self, input: ParseStream) -> Parse {
        let mut starts = Vec::new();
        while let Some(start) = input.take_word("if") {
            starts.push(start);
            self.expression(input)?;
            self.block(input)?;
            if input.take_word("else").is_none() {
                return Err(input
                    .since(start)
                    .mistake("this `if` has no `else`", "every element needs a value"));
            }
        }
        self.block(input)?;
        starts.into_iter().rev().for_each(|start| self.emit(Action::If, input.since(start)));
        Ok(())
    }
}

/// The binary operator that comes next. `**` and `+=` are none.
fn binary_operator(input: ParseStream) -> Option<(&'static str, Precedence)> {
    let &(symbol, level) = BINARY.iter().find(|(symbol, _)| input.at_symbol(symbol))?;
    (!input.at_symbol("**") && !input.at_symbol("->") && !input.at_symbol(&format!("{symbol}=")))
        .then_some((symbol, level))
}

/// The name and the symbol, if the next tokens are `name =` or `name +=` and the like.
pub(super) fn assigned_name(input: ParseStream) -> Option<(Ident, &'static str)> {
    let (name, rest) = input.cursor().ident()?;
    Some((name, assignment_symbol(rest)?))
}

/// The same, if they are `name[…] =` and the like.
pub(super) fn assigned_part(input: ParseStream) -> Option<(Ident, &'static str)> {
    let (name, rest) = input.cursor().ident()?;
    Some((name, assignment_symbol(rest.group(Delimiter::Bracket)?.2)?))
}

pub(super) fn assignment_symbol(cursor: Cursor) -> Option<&'static str> {
    let symbols = ["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="];
    let symbol = symbols.into_iter().find(|symbol| symbol_at(cursor, symbol).is_some())?;
    symbol_at(cursor, "==").is_none().then_some(symbol)
}

/// Whether `word` can name a variable, rather than being a keyword or a constant.
pub fn is_name(word: &Ident) -> bool {
    word != "_" && !RESERVED.iter().any(|reserved| word == reserved)
}

pub(super) fn at_group(input: ParseStream, delimiter: Delimiter) -> bool {
    input.cursor().group(delimiter).is_some()
}

/// Parses what is inside the brackets that come next.
pub(super) fn within<T>(input: ParseStream, parse: impl FnOnce(ParseStream) -> Parse<T>) -> Parse<T> {
    let (_, _, inner) = input.parse_any_delimiter().map_err(|_| expected(input, "a bracket"))?;
    parse(&inner)
}

/// Parses items and commas to the end of `input`. Gives their number, and whether a comma came last.
pub(super) fn separated(input: ParseStream, mut item: impl FnMut() -> Parse) -> Parse<(usize, bool)> {
    let (mut length, mut comma) = (0, false);
    while !input.is_empty() {
        item()?;
        length += 1;
        comma = input.take_symbol(",").is_some();
        if !comma && !input.is_empty() {
            return Err(expected(input, "an operator or `,`"));
        }
    }
    Ok((length, comma))
}
