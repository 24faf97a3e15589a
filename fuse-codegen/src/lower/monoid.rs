//! A bundle's monoid, as the operator that collectives take.

use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_core::plan::{self, Action, StepId};
use indexmap::IndexSet;

use super::address::Context;
use super::parameters::Parameters;
use super::values::elementwise;
use crate::bundle::{Bundle, Kind};
use crate::ir::{self, Body, Expr, Intrinsic, MonoidRef, Space, Type, Var, call};

/// The one value of a monoid's type.
#[derive(Clone, Copy)]
pub struct Operator {
    pub monoid: MonoidRef,
    pub var: Var,
}

impl Operator {
    pub fn define(cx: &Context<'_>, bundle: &Bundle<'_>) -> Operator {
        Operator::of_stage(cx.parameters, cx.name("").stage, bundle)
    }

    /// The same, where the number of a `stage` sets its name apart.
    pub fn of_stage(parameters: &Parameters<'_>, stage: Option<usize>, bundle: &Bundle<'_>) -> Operator {
        let (b, monoids) = (parameters.b, || bundle.members.iter().map(|member| member.1));
        let (type_name, name) = match bundle.kind {
            Kind::Fold | Kind::OrderedFold => ("Fold", "fold"),
            Kind::Scan => ("Scan", "scan"),
            Kind::Across => ("Across", "across"),
            Kind::Loop => ("Loop", "loop"),
        };
        let uniforms = monoids().flat_map(|monoid| &monoid.steps).filter_map(|step| match step.0 {
            Action::Uniform(uniform) => Some(uniform),
            _ => None,
        });
        let captures: Vec<_> = IndexSet::<_>::from_iter(uniforms)
            .into_iter()
            .map(|uniform| parameters.uniform(uniform))
            .collect();
        let parts = captures.iter().map(|&var| var.into()).collect();
        let monoid = b.monoid(|own| {
            let operands = ["a", "b"].map(|name| b.variable(name, Type::State(own), &[], Space::Constant));
            let body = |results| body(parameters, bundle, operands, results);
            ir::Monoid {
                name: ir::Name { stage, ..(type_name, bundle.id()).into() },
                members: monoids().map(|monoid| monoid.name).collect(),
                fields: bundle.fields().collect(),
                symmetric: monoids()
                    .all(|monoid| monoid.exact || monoid.commutes && monoid.identity.len() == 1),
                captures,
                operands,
                identity: body(|monoid| &monoid.identity),
                combine: body(|monoid| &monoid.combined),
                append: monoids().any(|monoid| monoid.appends()).then(|| body(|monoid| &monoid.in_order)),
            }
        });
        Operator {
            monoid,
            var: b.bind((name, bundle.id()), Type::Monoid(monoid), Expr::New(Type::Monoid(monoid), parts)),
        }
    }

    pub fn state(self) -> Type {
        Type::State(self.monoid)
    }

    pub fn identity(self) -> Expr {
        call!(Intrinsic::Identity, self.var)
    }

    /// Appends `later` to the state in `place`.
    pub fn append_to(self, place: Expr, later: Expr) -> Expr {
        place.clone().set(call!(Intrinsic::Append, self.var, place, later))
    }
}

/// The steps that give each member's `results`.
fn body(
    parameters: &Parameters<'_>,
    bundle: &Bundle<'_>,
    operands: [Var; 2],
    results: fn(&plan::Monoid) -> &Vec<StepId>,
) -> Body {
    let (mut state, mut locals) = (Vec::new(), 1..);
    let statements = parameters.b.nested(|| {
        for &(member, monoid) in &bundle.members {
            let mut needed: BTreeSet<StepId> = results(monoid).iter().copied().collect();
            for id in monoid.steps.keys().rev() {
                if needed.contains(&id) {
                    needed.extend(monoid.steps[id].0.operands());
                }
            }
            let mut values: BTreeMap<StepId, Expr> = BTreeMap::new();
            for id in needed {
                let value = match monoid.steps[id] {
                    (Action::Constant(constant), _) => Expr::Constant(constant),
                    (Action::Uniform(uniform), _) => parameters.uniform(uniform).into(),
                    (Action::State { right, part }, _) => {
                        Expr::from(operands[usize::from(right)]).field((member, part))
                    }
                    (ref action, dtype) => {
                        let value =
                            elementwise(action, dtype, |id| (values[&id].clone(), monoid.steps[id].1));
                        parameters.b.bind(("t", locals.next().unwrap_or(0)), dtype, value).into()
                    }
                };
                values.insert(id, value);
            }
            state.extend(results(monoid).iter().map(|result| values[result].clone()));
        }
    });
    (statements, state)
}
