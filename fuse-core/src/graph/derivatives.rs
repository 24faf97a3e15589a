//! Where a graph takes derivatives, and the graphs of its own derivatives.

use super::{Draft, Graph, Node, NodeId, Options};
use crate::error::{counted, did_you_mean};
use crate::{Error, ErrorKind, Function, Result};

impl Function {
    /// For `grad`, `vjp` and `jvp`, the parameter whose form the result has: a list for a list.
    pub(crate) fn result_like(self) -> Option<usize> {
        let position = |name| self.parameters().iter().position(|&parameter| parameter == name);
        position("variables").map(|variables| position("tangents").map_or(variables, |_| 0))
    }
}

/// What a node is to the derivatives of its graph.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activity {
    Constant,
    Variable,
    /// It depends on a variable.
    Dependent,
}

impl Graph {
    /// Whether a node is a `grad`, `vjp` or `jvp`, or one of its results.
    pub fn is_derivative(&self, id: NodeId) -> bool {
        match self.node(id) {
            Node::Call(function) => function.result_like().is_some(),
            Node::Item { .. } | Node::Part(_) => self.is_derivative(self.operands(id)[0]),
            _ => false,
        }
    }

    /// The activity of each node. The nodes of a fold's closure count as constant, since it is differentiated whole.
    pub(crate) fn activities(&self) -> Vec<Activity> {
        let mut activities = vec![Activity::Constant; self.ids().len()];
        for id in self.ids() {
            if matches!(self.node(id), Node::Call(function) if function.result_like().is_some()) {
                let variables = &self.operands(id)[1..2];
                let is_written_out = *self.node(variables[0]) == Node::List;
                let variables = if is_written_out { self.operands(variables[0]) } else { variables };
                variables.iter().for_each(|variable| activities[variable.index()] = Activity::Variable);
            }
        }
        let has_variables = activities.contains(&Activity::Variable);
        for id in self.ids().filter(|&id| !self.is_open(id)) {
            let depends =
                self.operands(id).iter().any(|operand| activities[operand.index()] != Activity::Constant);
            // A loop's variable may get its dependence from a later node.
            let depends = depends || has_variables && matches!(self.node(id), Node::Variable(_));
            if depends && activities[id.index()] == Activity::Constant {
                activities[id.index()] = Activity::Dependent;
            }
        }
        activities
    }

    /// The graph of `vjp(outputs, inputs, cotangents)`, for the outputs at these positions and the inputs of these
    /// names. The cotangents are further inputs, whose names come second.
    pub fn backward(&self, outputs: &[usize], inputs: &[&str]) -> Result<(Graph, Vec<String>)> {
        self.derivative("vjp", outputs, inputs, outputs.iter().map(|output| format!("d_output{output}")))
    }

    /// The graph of `jvp(outputs, inputs, tangents)`, likewise.
    pub fn tangents(&self, outputs: &[usize], inputs: &[&str]) -> Result<(Graph, Vec<String>)> {
        self.derivative("jvp", outputs, inputs, inputs.iter().map(|input| format!("d_{input}")))
    }

    fn derivative(
        &self,
        function: &str,
        outputs: &[usize],
        inputs: &[&str],
        wanted_names: impl Iterator<Item = String>,
    ) -> Result<(Graph, Vec<String>)> {
        let mistake = |message: String| Error::new(ErrorKind::Argument, message);
        if let Some(&(input, _)) = self.assignments.first() {
            let error = mistake(format!("a program that assigns `{}` has no derivative", self.inputs[input]));
            return Err(error.with_help("return the new value instead"));
        }
        if outputs.is_empty() || inputs.is_empty() {
            return Err(mistake("a derivative needs at least one output and one input".into()));
        }
        let (mut draft, copies) = Draft::continuing(self);
        let output = |&position: &usize| {
            let message =
                || format!("there is no output {position} among {}", counted(self.outputs.len(), "output"));
            self.outputs.get(position).map(|id| copies[id.index()]).ok_or_else(|| mistake(message()))
        };
        let outputs = outputs.iter().map(output).collect::<Result<Vec<_>>>()?;
        if let Some(name) = inputs.iter().find(|&name| !self.inputs.iter().any(|input| input == name)) {
            let error = mistake(format!("the program has no input `{}`", name.escape_debug()));
            return Err(did_you_mean(name, self.inputs.iter().map(String::as_str))
                .into_iter()
                .fold(error, Error::with_help));
        }
        let mut names = Vec::new();
        for mut name in wanted_names {
            while self.inputs.contains(&name) || names.contains(&name) {
                name.push('_');
            }
            names.push(name);
        }
        let variables: Vec<_> = inputs.iter().map(|name| draft.input(name)).collect();
        let given: Vec<_> = names.iter().map(|name| draft.input(name)).collect();
        let (function, lists) =
            (Function::named(function).expect("it is in the table"), [outputs, variables, given]);
        let count = function.result_like().map_or(0, |model| lists[model].len());
        let arguments = lists.iter().map(|list| draft.list(list)).collect::<Result<Vec<NodeId>>>()?;
        let call = draft.call(&arguments, &Options::new(function))?;
        let results = draft.unpack(call, count)?;
        Ok((Graph { source: self.source.clone(), ..draft.finish(&results)? }, names))
    }
}
