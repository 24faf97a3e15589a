//! Assignments to inputs and to `mut` variables.
//!
//! An assignment binds its name afresh, so each slot is still written once, and a closure keeps the value that it saw.

use proc_macro2::{Delimiter, Ident};
use syn::parse::ParseStream;

use super::code::{Action, Extent, Pattern};
use super::grammar::{
    Parse, Parser, assigned_name, assigned_part, assignment_symbol, at_group, is_name, separated, within,
};
use super::hints::expected;
use super::scope::Kind;
use super::tokens::{Reader, name_of};
use crate::Function;

/// An input or a `mut` variable, where it is assigned.
#[derive(Clone)]
pub(super) struct Target {
    pub ident: Ident,
    pub kind: Kind,
}

impl Target {
    pub fn is(&self, other: &Target) -> bool {
        self.kind == other.kind && name_of(&self.ident) == name_of(&other.ident)
    }
}

impl Parser {
    /// Parses an assignment, if one comes next.
    pub fn assignment(&mut self, input: ParseStream) -> Parse<bool> {
        let after_group = input.cursor().group(Delimiter::Parenthesis).map(|(.., rest)| rest);
        if after_group.and_then(assignment_symbol) == Some("=") {
            return self.tuple_assignment(input).map(|()| true);
        }
        let Some((ident, symbol)) =
            assigned_name(input).or_else(|| assigned_part(input)).filter(|(ident, _)| is_name(ident))
        else {
            return Ok(false);
        };
        let target = self.target(&ident)?;
        input.take_ident();
        self.begin_assignment(&target);
        let is_partial = at_group(input, Delimiter::Bracket);
        if is_partial {
            self.emit_name(&ident);
            let slice = within(input, |inner| self.subscripts(inner))?;
            self.emit(slice, input.since(ident.span()));
        }
        input.take_symbol(symbol);
        match symbol.trim_end_matches('=') {
            operator if is_partial => {
                self.expression(input)?;
                self.emit(
                    Action::Update(Function::named(operator).and_then(Function::op)),
                    input.since(ident.span()),
                );
            }
            "" => self.expression(input)?,
            operator => {
                self.emit_name(&ident);
                self.expression(input)?;
                self.emit_operator(Function::named(operator), input.since(ident.span()));
            }
        }
        self.rebind(&target, input.since(ident.span()));
        Ok(true)
    }

    /// `(a, b) = value`. All of the value is computed before any name changes.
    fn tuple_assignment(&mut self, input: ParseStream) -> Parse {
        let (first, mut parts) = (input.span(), Vec::new());
        let pattern = self.targets(input, &mut parts)?;
        input.take_symbol("=");
        self.expression(input)?;
        let extent = input.since(first);
        self.emit(Action::Let(pattern), extent);
        for (target, slot) in parts {
            self.begin_assignment(&target);
            self.emit_slot(slot, extent);
            self.rebind(&target, extent);
        }
        Ok(())
    }

    /// Parses the left side of a tuple's assignment. Each of its `parts` gets a slot for its new value.
    fn targets(&mut self, input: ParseStream, parts: &mut Vec<(Target, usize)>) -> Parse<Pattern> {
        let extent = Extent::of(input.cursor().span());
        if at_group(input, Delimiter::Parenthesis) {
            let mut items = Vec::new();
            let shape = within(input, |inner| {
                separated(inner, || self.targets(inner, parts).map(|item| items.push(item)))
            })?;
            return Ok(if shape == (1, false) { items.remove(0) } else { Pattern::Tuple(items, extent) });
        }
        if input.take_word("_").is_some() {
            return Ok(Pattern::Ignore);
        }
        let word = input.cursor().ident().map(|(word, _)| word).filter(is_name);
        let target = self.target(&word.ok_or_else(|| expected(input, "a name"))?)?;
        input.take_ident();
        if parts.iter().any(|(other, _)| other.is(&target)) {
            let message = format!("`{}` is assigned twice", name_of(&target.ident));
            return Err(extent.mistake(message, "write `_` for a part that is not wanted"));
        }
        let slot = self.scope.new_slot();
        parts.push((target, slot));
        Ok(Pattern::Slot(slot))
    }

    /// What `ident` names, if it can be assigned here.
    pub fn target(&self, ident: &Ident) -> Parse<Target> {
        let (name, at) = (name_of(ident), Extent::of(ident.span()));
        let kind = self.scope.kind(&name);
        if kind == Kind::Fixed {
            let help = format!("declare it with `let mut {name}`, or shadow it with `let {name} = ...;`");
            return Err(
                at.mistake(format!("`{name}` is no input and is not `mut`, so it cannot be assigned"), help)
            );
        }
        if self.flow.block.is_some_and(|mark| kind.is_older_than(mark)) {
            let help = format!("assign it outside, as in `{name} = if c {{ a }} else {{ {name} }};`");
            return Err(at.mistake("cannot assign inside a block or closure", help));
        }
        Ok(Target { ident: ident.clone(), kind })
    }

    /// Whether an assignment to `target` goes to memory. In a loop an input is a variable, which is stored afterwards.
    fn is_stored(&self, target: &Target) -> bool {
        target.kind == Kind::Input && self.flow.loops.is_empty()
    }

    /// Comes before the code of the new value of `target`.
    pub fn begin_assignment(&mut self, target: &Target) {
        if self.is_stored(target) {
            self.emit_target(target);
        }
    }

    /// Comes after that code, and gives the value to `target`.
    pub fn rebind(&mut self, target: &Target, extent: Extent) {
        let slot = self.scope.bind(name_of(&target.ident), target.kind);
        let action =
            if self.is_stored(target) { Action::Assign(slot) } else { Action::Let(Pattern::Slot(slot)) };
        self.emit(action, extent);
        self.flow.assigned.push((target.clone(), extent));
    }

    /// Pushes what `target` holds now, even if its name is shadowed.
    pub fn emit_target(&mut self, Target { ident, kind }: &Target) {
        self.emit_variable(ident, self.scope.find_kind(&name_of(ident), *kind));
    }
}
