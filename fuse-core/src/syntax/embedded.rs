//! Programs and functions that stand in Rust files, and call one another by Rust's names.
//!
//! A macro sees only its own tokens, so it checks them with a stand-in for the result of each function from
//! elsewhere. At run time the texts of a program and of all that it calls are parsed as one, and each function
//! is expanded as a closure is.

use std::sync::Arc;

use proc_macro2::{Delimiter, Ident, TokenStream, TokenTree};
use syn::parse::ParseStream;

use super::code::{Closure, Code, Extent};
use super::grammar::{Parse, Parser, at_group, is_name, separated, within};
use super::hints::{expected, unknown_function};
use super::scope::Scope;
use super::tokens::{Reader, lex, name_of, tidy};
use super::{Mistake, expand, on_own_thread, paths};
use crate::graph::{Draft, Source};
use crate::{Function, Graph, NodeId, Result};

/// A way to find a function of `define!`, which works even if two of them name each other.
pub type Link = fn() -> &'static Embedded;

/// The text of a program or of a defined function, as a macro left it.
#[derive(Debug)]
pub struct Embedded {
    /// Its tokens.
    pub text: &'static str,
    /// The Rust file that it stands in.
    pub file: &'static str,
    /// The line in `file` of each line of `text`.
    pub lines: &'static [u32],
    /// The defined functions that it calls, by the names that it gives them.
    pub callees: &'static [(&'static str, Link)],
}

/// A call of a function that is not built in.
#[derive(Clone)]
pub struct Callee {
    /// Its name or path.
    pub name: String,
    /// Where that is written.
    pub token: Ident,
    /// How many arguments it is given.
    pub arguments: usize,
}

/// How a parser finds the functions that are neither built in nor closures.
#[derive(Default)]
pub(super) enum Linkage {
    /// There are none: the program is plain text.
    #[default]
    None,
    /// The Rust compiler will look for them. These are the calls so far.
    Deferred(Vec<Callee>),
    /// Each name stands for the text at this position of a [`Library`].
    Known(Vec<(&'static str, usize)>),
}

/// A function of `define!`, checked as far as it can be without its arguments.
pub struct Defined {
    /// Its name.
    pub name: Ident,
    /// The name of each parameter that is not a pattern.
    pub parameters: Vec<Option<Ident>>,
    /// How many values it gives, if they are known to be a tuple.
    pub tuple: Option<usize>,
    /// The defined functions that it calls.
    pub callees: Vec<Callee>,
}

/// Parses `fn name(parameters) { body }` in a macro.
pub fn parse_definition(tokens: TokenStream) -> Result<Defined, Mistake> {
    let mut parser = Parser::in_macro();
    let (name, parameters) = parser.read(paths::join(tidy(tokens)?)?, Parser::definition)?;
    if Function::named(&name_of(&name)).is_some() || name == "map" {
        let message = format!("`{name}` is a built-in function");
        return Err(Extent::of(name.span()).mistake(message, "give yours another name"));
    }
    let (code, callees) = parser.finish();
    if let Some(free) = code.free_names.iter().find(|free| crate::DType::named(&name_of(free)).is_none()) {
        let message = format!("`{}` is not a parameter of `{name}`", name_of(free));
        return Err(Extent::of(free.span())
            .mistake(message, "a defined function captures nothing: pass it as an argument"));
    }
    Ok(Defined { name, parameters, tuple: expand::check_definition(&code)?, callees })
}

impl Parser {
    /// Parses a function, which becomes the latest closure. Gives its name and those of its parameters.
    fn definition(&mut self, input: ParseStream) -> Parse<(Ident, Vec<Option<Ident>>)> {
        input.take_word("fn").ok_or_else(|| expected(input, "`fn`"))?;
        let name = input.cursor().ident().map(|(name, _)| name).filter(is_name);
        let name = name.ok_or_else(|| expected(input, "a name"))?;
        input.take_ident();
        if !at_group(input, Delimiter::Parenthesis) {
            return Err(expected(input, "`(`"));
        }
        let outer = std::mem::take(&mut self.code.main);
        self.scope = Scope::default();
        self.scope.enter_closure();
        let (mut parameters, mut names) = (Vec::new(), Vec::new());
        within(input, |inner| {
            separated(inner, || {
                names.push(inner.cursor().ident().map(|(name, _)| name).filter(is_name));
                self.pattern(inner, 0).map(|pattern| parameters.push(pattern))
            })
        })?;
        self.block(input)?;
        let body = std::mem::replace(&mut self.code.main, outer);
        self.code.closures.push(Closure { parameters, body });
        self.code.definitions.push(self.code.closures.len() - 1);
        Ok((name, names))
    }

    /// The number that a call of `ident`, which is neither built in nor a variable, gives its function.
    pub fn link(&mut self, ident: &Ident, arguments: usize) -> Parse<usize> {
        let name = name_of(ident);
        let found = match &mut self.linkage {
            Linkage::None => None,
            // No Rust function has this name, and NumPy's users often write it.
            Linkage::Deferred(_) if ident == "where" => None,
            Linkage::Deferred(callees) => {
                callees.push(Callee { name, token: ident.clone(), arguments });
                Some(callees.len() - 1)
            }
            Linkage::Known(known) => {
                known.iter().find(|(own, _)| *own == name).map(|&(_, position)| position)
            }
        };
        found.ok_or_else(|| unknown_function(ident, self.scope.names()))
    }
}

/// The texts that one graph comes from. They are lexed as one, each in braces, so that a line number tells them apart.
#[derive(Default)]
pub(crate) struct Library {
    program: Option<&'static Embedded>,
    functions: Vec<&'static Embedded>,
}

impl Library {
    /// The position of `function`, which is added if it is new.
    fn position(&mut self, function: &'static Embedded) -> usize {
        self.functions.iter().position(|&known| std::ptr::eq(known, function)).unwrap_or_else(|| {
            self.functions.push(function);
            self.functions.len() - 1
        })
    }

    fn texts(&self) -> impl Iterator<Item = &'static Embedded> {
        self.program.iter().chain(&self.functions).copied()
    }

    /// Adds all that its texts call, then has `expand` work on their code.
    fn with_code<T: Send>(
        &mut self,
        expand: impl FnOnce(&Code) -> Parse<T> + Send,
    ) -> Result<(T, Arc<Source>)> {
        let (mut linkages, mut source) =
            (Vec::new(), Source { text: String::new(), lines: Some(Vec::new()) });
        while let Some(next) = { self.texts().nth(linkages.len()) } {
            linkages
                .push(Vec::from_iter(next.callees.iter().map(|&(name, link)| (name, self.position(link())))));
            source.text += &format!("{{\n{}\n}}\n", next.text);
            // A string may span lines, so the text can have more of them than its tokens start on.
            let line = |row: usize| next.lines.get(row.saturating_sub(1)).or(next.lines.last()).copied();
            let rows = (0..next.text.split('\n').count() + 2)
                .map(|row| (next.file.to_owned(), line(row).unwrap_or(0)));
            source.lines.get_or_insert_default().extend(rows);
        }
        let has_program = self.program.is_some();
        let parse = || {
            let mut parser = Parser::default();
            for (position, (group, linkage)) in lex(&source.text)?.into_iter().zip(linkages).enumerate() {
                let TokenTree::Group(group) = group else { unreachable!("each text is in braces") };
                let tokens = paths::join(tidy(group.stream())?)?;
                parser.linkage = Linkage::Known(linkage);
                match position == 0 && has_program {
                    true => parser.read(tokens, Parser::program)?,
                    false => drop(parser.read(tokens, Parser::definition)?),
                }
            }
            expand(&parser.finish().0)
        };
        let result = on_own_thread(|| parse().map_err(|mistake| mistake.shown_in(&source)))?;
        Ok((result, Arc::new(source)))
    }

    /// Adds a call of `function` to `draft`. A tuple of results is given as a list.
    pub fn call(
        &mut self,
        draft: &mut Draft,
        function: &'static Embedded,
        arguments: &[NodeId],
    ) -> Result<NodeId> {
        let position = self.position(function);
        let (result, source) =
            self.with_code(|code| expand::call_definition(code, draft, position, arguments))?;
        draft.set_source(source);
        Ok(result)
    }
}

/// Parses a program that stands in a Rust file, for errors that point there.
pub fn parse_embedded(program: &'static Embedded) -> Result<Graph> {
    let mut library = Library { program: Some(program), functions: Vec::new() };
    let (expanded, source) = library.with_code(|code| expand::expand(code, true))?;
    Ok(expanded.graph.with_source(source))
}
