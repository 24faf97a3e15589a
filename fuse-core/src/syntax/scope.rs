//! Which binding each name stands for, at the point that the parser has reached.

use std::collections::HashMap;

use super::code::Variable;

#[derive(Clone, Copy)]
struct Binding {
    /// How many closures enclose it.
    level: usize,
    slot: usize,
    kind: Kind,
}

/// What a name stands for. An assignment gives it a new binding of the same kind.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Kind {
    Input,
    /// A `mut` variable, with the scope's [mark](Scope::mark) at its declaration.
    Mutable(usize),
    Fixed,
}

#[derive(Default)]
pub(super) struct Scope {
    /// The bindings of each name, innermost last.
    bindings: HashMap<String, Vec<Binding>>,
    /// The names in the order of their binding.
    order: Vec<String>,
    /// How many slots the current frame has handed out.
    slots: usize,
    /// The same for the frames around it.
    outer_slots: Vec<usize>,
}

impl Scope {
    /// Gives `name` a new slot, shadowing any earlier one.
    pub fn bind(&mut self, name: String, kind: Kind) -> usize {
        let binding = Binding { level: self.outer_slots.len(), slot: self.new_slot(), kind };
        self.bindings.entry(name.clone()).or_default().push(binding);
        self.order.push(name);
        binding.slot
    }

    /// A slot that no name has yet.
    pub fn new_slot(&mut self) -> usize {
        self.slots += 1;
        self.slots - 1
    }

    pub fn find(&self, name: &str) -> Option<Variable> {
        self.find_kind(name, self.kind(name))
    }

    /// The latest binding of `name` that is of this `kind`, whether or not another shadows it.
    pub fn find_kind(&self, name: &str, kind: Kind) -> Option<Variable> {
        let binding = self.bindings.get(name)?.iter().rfind(|binding| binding.kind == kind)?;
        Some(Variable { hops: self.outer_slots.len() - binding.level, slot: binding.slot })
    }

    pub fn kind(&self, name: &str) -> Kind {
        self.innermost(name).map_or(Kind::Input, |binding| binding.kind)
    }

    /// Whether `name` was bound in this frame at or after `slot`.
    pub fn is_bound_since(&self, name: &str, slot: usize) -> bool {
        self.find(name).is_some_and(|variable| variable.hops == 0 && variable.slot >= slot)
    }

    pub fn next_slot(&self) -> usize {
        self.slots
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.order.iter().map(String::as_str)
    }

    /// A mark for [`Scope::forget_since`].
    pub fn mark(&self) -> usize {
        self.order.len()
    }

    pub fn forget_since(&mut self, mark: usize) {
        for name in self.order.drain(mark..) {
            self.bindings.get_mut(&name).and_then(Vec::pop);
        }
    }

    pub fn enter_closure(&mut self) {
        self.outer_slots.push(std::mem::take(&mut self.slots));
    }

    pub fn leave_closure(&mut self) {
        self.slots = self.outer_slots.pop().unwrap_or_default();
    }

    fn innermost(&self, name: &str) -> Option<Binding> {
        self.bindings.get(name)?.last().copied()
    }
}
