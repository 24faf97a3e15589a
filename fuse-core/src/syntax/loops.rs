//! `for`, `break`, and the `if` statements of a loop's body.
//!
//! A loop's variables are whatever it assigns that was declared before it. They must be bound before the body uses them,
//! so a body is read twice: once to find them, and once for its code. An `if` statement runs both its branches, and then
//! chooses for each variable that they assign.

use proc_macro2::Delimiter;
use syn::parse::ParseStream;

use super::assignment::Target;
use super::code::{Action, Extent, Pattern, Variable};
use super::grammar::{Parse, Parser, at_group, within};
use super::hints::expected;
use super::scope::Kind;
use super::tokens::{Reader, name_of};
use crate::limits::{MAX_LOOP_NESTING, MAX_NESTING};
use crate::{Error, ErrorKind, Function, Scalar};

/// Where the parser is among blocks, loops and `if` statements.
#[derive(Default)]
pub(super) struct Flow {
    /// The scope's mark at the start of the innermost block that has a value. Nothing older can be assigned.
    pub block: Option<usize>,
    /// The loops that are open within that block, innermost last.
    pub loops: Vec<OpenLoop>,
    /// Every assignment so far.
    pub assigned: Vec<(Target, Extent)>,
    /// Whether a body is being read only for what it assigns.
    pub is_scouting: bool,
}

pub(super) struct OpenLoop {
    variables: Vec<Target>,
    /// The slot of each `if` round the current statement, and whether its condition holds here.
    path: Vec<(usize, bool)>,
    /// Whether the current branch has met a `break`.
    has_left: bool,
}

/// What a branch of an `if` statement leaves in the variables that it assigns, as slots. `None` if it breaks.
type Branch = Option<Vec<(Target, usize)>>;

impl Parser {
    /// Parses a `for`, or in a loop an `if` or a `break`, if one comes next.
    pub fn control(&mut self, input: ParseStream) -> Parse<bool> {
        if input.at_word("for") {
            self.for_loop(input)?;
        } else if input.at_word("break") {
            self.leave(input)?;
        } else if input.at_word("if") && !self.flow.loops.is_empty() {
            self.branches(input)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    pub fn emit_slot(&mut self, slot: usize, extent: Extent) {
        self.emit(Action::Load(Variable { hops: 0, slot }), extent);
    }

    /// Gives the value on top of the stack a slot with no name.
    fn keep(&mut self, extent: Extent) -> usize {
        let slot = self.scope.new_slot();
        self.emit(Action::Let(Pattern::Slot(slot)), extent);
        slot
    }

    fn for_loop(&mut self, input: ParseStream) -> Parse {
        let first = input.span();
        input.take_word("for");
        let counter = input.fork();
        input.take_ident().ok_or_else(|| expected(input, "a name or `_`"))?;
        input.take_word("in").ok_or_else(|| expected(input, "`in`"))?;
        self.expression(input)?;
        if input.at_symbol("..=") || input.take_symbol("..").is_none() {
            return Err(expected(input, "`..`, as in `for i in 0..n`"));
        }
        self.expression(input)?;
        let (head, mark) = (input.since(first), self.scope.mark());
        if self.flow.loops.len() == MAX_LOOP_NESTING {
            return Err(head.blame(Error::new(
                ErrorKind::Limit,
                format!("loops nest more than {MAX_LOOP_NESTING} deep"),
            )));
        }
        if self.flow.is_scouting {
            return self.body(input, &counter, Vec::new(), head);
        }
        let variables = self.scout(&input.fork(), &counter.fork(), head)?;
        variables.iter().for_each(|variable| self.emit_target(variable));
        let assignments = self.flow.assigned.len();
        self.body(input, &counter, variables.clone(), head)?;
        self.scope.forget_since(mark);
        // An error in a variable's type is shown at its last assignment.
        let last = |variable: &Target| {
            let own = self.flow.assigned[assignments..].iter().rfind(|(other, _)| other.is(variable));
            own.map_or(head, |&(_, extent)| extent)
        };
        let extents: Vec<_> = variables.iter().map(last).collect();
        let slots: Vec<_> = variables.iter().map(|_| self.scope.new_slot()).collect();
        self.emit(Action::Repeat(slots.iter().copied().zip(extents).collect()), head);
        for (variable, slot) in variables.iter().zip(slots) {
            self.begin_assignment(variable);
            self.emit_slot(slot, head);
            self.rebind(variable, head);
        }
        Ok(())
    }

    /// The variables of the loop whose body comes next: inputs, and then others in the order of their declarations.
    fn scout(&mut self, input: ParseStream, counter: ParseStream, head: Extent) -> Parse<Vec<Target>> {
        let (mark, assignments) = (self.scope.mark(), self.flow.assigned.len());
        let instructions = self.code.main.len();
        self.flow.is_scouting = true;
        self.body(input, counter, Vec::new(), head)?;
        self.flow.is_scouting = false;
        self.code.main.truncate(instructions);

        let mut variables = self.assigned_since(assignments, mark);
        self.flow.assigned.truncate(assignments);
        variables.sort_by_key(|variable| variable.kind);
        Ok(variables)
    }

    /// What was declared before `mark`, and is assigned after so many `assignments`.
    fn assigned_since(&self, assignments: usize, mark: usize) -> Vec<Target> {
        let mut targets = indexmap::IndexMap::new();
        for (target, _) in
            self.flow.assigned[assignments..].iter().filter(|own| own.0.kind.is_older_than(mark))
        {
            targets.entry((name_of(&target.ident), target.kind)).or_insert_with(|| target.clone());
        }
        targets.into_values().collect()
    }

    /// Parses a loop's braces. The code takes the bounds and the first values from the stack, and leaves the next ones.
    fn body(
        &mut self,
        input: ParseStream,
        counter: ParseStream,
        variables: Vec<Target>,
        head: Extent,
    ) -> Parse {
        let mark = self.scope.mark();
        let slots = variables.iter().map(|own| self.scope.bind(name_of(&own.ident), own.kind)).collect();
        let counter = self.pattern(counter, self.scope.next_slot())?;
        self.emit(Action::For { counter, variables: slots }, head);
        self.flow.loops.push(OpenLoop { variables: variables.clone(), path: Vec::new(), has_left: false });
        self.braces(input)?;
        self.flow.loops.pop();
        variables.iter().for_each(|variable| self.emit_target(variable));
        self.scope.forget_since(mark);
        Ok(())
    }

    /// Parses statements in braces, which give no value.
    fn braces(&mut self, input: ParseStream) -> Parse {
        if !at_group(input, Delimiter::Brace) {
            return Err(expected(input, "`{`"));
        }
        if within(input, |inner| self.statements(inner))? {
            let value = self.code.main.last().expect("a value has code").extent;
            return Err(
                value.mistake("this value is not used", "a loop gives no value: assign a `mut` variable")
            );
        }
        Ok(())
    }

    fn open_loop(&mut self) -> &mut OpenLoop {
        self.flow.loops.last_mut().expect("only a loop has such statements")
    }

    /// `break`, which stops the elements for which the conditions round it hold.
    fn leave(&mut self, input: ParseStream) -> Parse {
        let extent = Extent::of(input.span());
        let Some(OpenLoop { variables, path, .. }) = self.flow.loops.last() else {
            let help = "write `if condition { break; }` among the statements of a `for`";
            return Err(extent.mistake("this `break` is in no loop's statements", help));
        };
        let (variables, path) = (variables.clone(), path.clone());
        input.take_word("break");
        input.take_symbol(";");
        if !input.is_empty() {
            return Err(
                Extent::of(input.span()).mistake("this follows a `break`, so it never runs", "remove it")
            );
        }
        if path.is_empty() {
            self.emit(Action::Number(Scalar::Bool(true), None), extent);
        }
        for (position, &(slot, holds)) in path.iter().enumerate() {
            self.emit_slot(slot, extent);
            let operators = [(!holds).then_some("!"), (position > 0).then_some("&&")];
            operators
                .into_iter()
                .flatten()
                .for_each(|name| self.emit_operator(Function::named(name), extent));
        }
        variables.iter().for_each(|variable| self.emit_target(variable));
        self.emit(Action::Break(variables.len()), extent);
        self.open_loop().has_left = true;
        Ok(())
    }

    /// An `if` statement, with any `else`.
    fn branches(&mut self, input: ParseStream) -> Parse {
        let first = input.span();
        if self.open_loop().path.len() == MAX_NESTING {
            return Err(
                Extent::of(first).too_deep("`if` statements nest", "choose values with `if` expressions")
            );
        }
        input.take_word("if");
        self.expression(input)?;
        let extent = input.since(first);
        let condition = self.keep(extent);
        let then = self.branch((condition, true), extent, |this| this.braces(input))?;
        let otherwise = self.branch((condition, false), extent, |this| match input.take_word("else") {
            None => Ok(()),
            Some(_) if input.at_word("if") => this.branches(input),
            Some(_) => this.braces(input),
        })?;
        let branches: Vec<_> = [then, otherwise].into_iter().flatten().collect();
        let mut targets: Vec<&Target> = Vec::new();
        for (target, _) in branches.iter().flatten() {
            if !targets.iter().any(|other| other.is(target)) {
                targets.push(target);
            }
        }
        // The elements that take a branch with a `break` have stopped, so there is nothing to choose for them.
        let chooses = branches.len() == 2;
        for target in targets {
            if chooses {
                self.emit_slot(condition, extent);
            }
            for branch in &branches {
                match branch.iter().find(|(own, _)| own.is(target)) {
                    Some(&(_, slot)) => self.emit_slot(slot, extent),
                    None => self.emit_target(target),
                }
            }
            if chooses {
                self.emit(Action::If, extent);
            }
            self.rebind(target, extent);
        }
        Ok(())
    }

    fn branch(
        &mut self,
        test: (usize, bool),
        extent: Extent,
        parse: impl FnOnce(&mut Self) -> Parse,
    ) -> Parse<Branch> {
        let (mark, assignments) = (self.scope.mark(), self.flow.assigned.len());
        self.open_loop().path.push(test);
        parse(self)?;
        self.open_loop().path.pop();
        let has_left = std::mem::take(&mut self.open_loop().has_left);
        let targets = self.assigned_since(assignments, mark);
        let keep = |target: Target| {
            self.emit_target(&target);
            (target, self.keep(extent))
        };
        let values = targets.into_iter().map(keep).collect();
        self.scope.forget_since(mark);
        Ok((!has_left).then_some(values))
    }
}

impl Kind {
    /// Whether it was declared before the scope's `mark`.
    pub fn is_older_than(self, mark: usize) -> bool {
        !matches!(self, Kind::Mutable(declared) if declared >= mark)
    }
}
