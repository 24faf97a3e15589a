//! Tries a user's closure on fixed samples, and refuses one that plainly breaks the laws of a monoid.
//!
//! Many right closures hold only on the states that their data can reach, such as counts that are not
//! negative, or sums below a modulus. So a closure that fails on general samples is still accepted if
//! it holds on one of several narrower domains.

use std::ops::RangeInclusive;

use typed_index_collections::TiVec;

use crate::action::{Action, Monoid, StepId};
use crate::term::Combiner;
use crate::{DType, Error, ErrorKind, Op, Result, Scalar};

/// The triples of states that are tried in each domain.
const TRIPLES: usize = 48;
/// Floats agree within this share of the larger one, or of 1. Rounding stays far below it.
const TOLERANCE: f64 = 1e-3;

type State = Vec<Scalar>;

pub(super) fn check(combiner: &Combiner<'_>) -> Result<()> {
    let (terms, monoid) = (combiner.identity[0].terms, combiner.monoid());
    let actual = |uniform| terms.uniform_value(uniform);
    Closure { monoid: &monoid, uniform: &actual }.check()?;
    // It may hold only for the scalars of this call, as `decay * a + b` does for a decay of 1. The
    // plan is then kept for those values alone, so that others are tried in their turn.
    let uniforms = monoid.steps.iter().filter_map(|(action, _)| match action {
        Action::Uniform(uniform) => Some(*uniform),
        _ => None,
    });
    let moved = |uniform| match actual(uniform) {
        Scalar::Bool(value) => (!value).into(),
        Scalar::Int(value) => (value ^ 2).into(),
        Scalar::Float(value) => (value + 0.375).into(),
    };
    if uniforms.clone().next().is_some() && (Closure { monoid: &monoid, uniform: &moved }).check().is_err() {
        uniforms.for_each(|uniform| terms.pin_uniform(uniform));
    }
    Ok(())
}

/// The values that the parts of a state are drawn from.
struct Domain {
    numbers: RangeInclusive<i32>,
    /// What a float part is multiplied by. It is a power of two, so that ties stay ties.
    unit: f64,
    /// Whether all the parts of a state are equal, as those of a single element often are.
    equal_parts: bool,
}

const GENERAL: Domain = Domain { numbers: -7..=7, unit: 0.5, equal_parts: false };

fn narrower_domains() -> impl Iterator<Item = Domain> {
    let whole = (1..=7).flat_map(|top| [(0..=top, 1.0), (1..=top + 1, 1.0)]);
    whole.chain([(0..=8, 0.125), (1..=7, 0.125)]).flat_map(|(numbers, unit)| {
        [false, true].map(|equal_parts| Domain { numbers: numbers.clone(), unit, equal_parts })
    })
}

/// What the samples of a domain show.
struct Trial {
    /// Three states, and what they give grouped from the left and from the right, where those differ.
    counterexample: Option<[State; 5]>,
    /// Whether every result was a finite number.
    conclusive: bool,
    /// For each step that chooses between two values, a bit for each way that it went.
    branches: Vec<u8>,
}

struct Closure<'a> {
    monoid: &'a Monoid,
    uniform: &'a dyn Fn(usize) -> Scalar,
}

impl Closure<'_> {
    fn check(&self) -> Result<()> {
        let general = self.try_on(&GENERAL);
        // With one part there is no relation between parts to keep, so a domain that avoids a branch
        // says nothing for it: `maximum(a + b, 0)` holds on positive numbers, where it is a plain sum.
        let vouches = |trial: Trial| {
            let covers = trial.branches.iter().zip(&general.branches).all(|(own, all)| own & all == *all);
            trial.counterexample.is_none() && trial.conclusive && (covers || self.monoid.identity.len() > 1)
        };
        if let Some(states) = &general.counterexample
            && !narrower_domains().any(|domain| vouches(self.try_on(&domain)))
        {
            let [a, b, c, left, right] = states.each_ref().map(show);
            return Err(Error::new(
                ErrorKind::Type,
                "the closure is not associative, so it cannot run in parallel",
            )
            .with_label(format!("for {a}, {b} and {c}, one grouping gives {left} and the other {right}"))
            .with_help(
                "map the elements first, as in `reduce(x * x, 0.0, |a, b| a + b)`; for the recurrence \
                     `h = a * h + b`, write `let (_, h) = scan((a, b), (1.0, 0.0), |(a1, b1), (a2, b2)| \
                     (a1 * a2, b1 * a2 + b2));`",
            ));
        }
        self.check_identity()
    }

    /// Whether `init` is an identity depends on the data's domain too. That it can be folded in twice does not.
    fn check_identity(&self) -> Result<()> {
        let (mut branches, zeros) = (vec![0; self.monoid.steps.len()], self.sample(|| 0, 1.0));
        let Some(init) = self.evaluate(&self.monoid.identity, [&zeros; 2], &mut branches) else {
            return Ok(());
        };
        match self.evaluate(&self.monoid.combined, [&init; 2], &mut branches) {
            Some(twice) if agree(&init, &twice) == Some(false) => Err(Error::new(
                ErrorKind::Type,
                "the initial value is not the identity of the closure",
            )
            .with_label(format!("{} with itself gives {}", show(&init), show(&twice)))
            .with_help(
                "start from the identity, such as 0 for a sum, and combine your value with the result",
            )),
            _ => Ok(()),
        }
    }

    fn sample(&self, mut number: impl FnMut() -> i32, unit: f64) -> State {
        let part = |&step: &StepId| match (self.monoid.steps[step].1, number()) {
            (DType::Bool, number) => (number % 2 != 0).into(),
            (dtype, number) if dtype.is_float() => (f64::from(number) * unit).into(),
            (dtype, number) if dtype.integer_range().is_some_and(|(low, _)| low == 0) => number.abs().into(),
            (_, number) => number.into(),
        };
        self.monoid.identity.iter().map(part).collect()
    }

    fn try_on(&self, domain: &Domain) -> Trial {
        let mut trial =
            Trial { counterexample: None, conclusive: true, branches: vec![0; self.monoid.steps.len()] };
        // A fixed linear congruential sequence, so that a program is accepted everywhere or nowhere.
        let mut seed = 1u32;
        let mut number = || {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            domain.numbers.start() + (seed >> 16) as i32 % (domain.numbers.end() - domain.numbers.start() + 1)
        };
        for _ in 0..TRIPLES {
            let [a, b, c] = [(); 3].map(|()| {
                let shared = domain.equal_parts.then(&mut number);
                self.sample(|| shared.unwrap_or_else(&mut number), domain.unit)
            });
            let mut combine =
                |a: &State, b: &State| self.evaluate(&self.monoid.combined, [a, b], &mut trial.branches);
            let left = combine(&a, &b).and_then(|ab| combine(&ab, &c));
            let right = combine(&b, &c).and_then(|bc| combine(&a, &bc));
            match left.zip(right).and_then(|(left, right)| Some((agree(&left, &right)?, left, right))) {
                Some((true, ..)) => {}
                Some((false, left, right)) => _ = trial.counterexample.get_or_insert([a, b, c, left, right]),
                None => trial.conclusive = false,
            }
        }
        trial
    }

    /// The values of the steps `results`, with floats in `f64`. `None` if a step is a user's own function.
    fn evaluate(&self, results: &[StepId], states: [&State; 2], branches: &mut [u8]) -> Option<State> {
        let mut values: TiVec<StepId, Scalar> = TiVec::with_capacity(self.monoid.steps.len());
        for ((action, dtype), branches) in self.monoid.steps.iter().zip(branches) {
            let mut went = |yes: bool, no: bool| *branches |= u8::from(yes) | u8::from(no) << 1;
            let value = match *action {
                Action::Constant(constant) => constant.value(),
                Action::Uniform(uniform) => (self.uniform)(uniform),
                Action::State { right, part } => states[usize::from(right)][part],
                Action::Cast(operand) => values[operand],
                Action::Select([condition, yes, no]) => {
                    let holds = values[condition] == true.into();
                    went(holds, !holds);
                    values[if holds { yes } else { no }]
                }
                Action::Map(op, ref operands) => {
                    let operand = |k: usize| match (op, values[operands[k]]) {
                        (Op::Shl | Op::Shr, count) if k == 1 => {
                            count.to_i128().rem_euclid(8 * dtype.size() as i128).into()
                        }
                        (_, value) => value,
                    };
                    if matches!(op, Op::Minimum | Op::Maximum | Op::Abs) {
                        let (a, b) =
                            (operand(0).to_f64(), if op == Op::Abs { 0.0 } else { operand(1).to_f64() });
                        went(a > b, a < b);
                    }
                    op.evaluate(operand)?
                }
                _ => return None,
            };
            values.push(if dtype.is_float() { value.to_f64().into() } else { value.cast(*dtype).value() });
        }
        Some(results.iter().map(|&step| values[step]).collect())
    }
}

/// `None` where a float that is not finite leaves it open.
fn agree(left: &State, right: &State) -> Option<bool> {
    left.iter().zip(right).try_fold(true, |all, pair| match pair {
        (a, b) if a == b && !a.to_f64().is_nan() => Some(all),
        (&Scalar::Float(a), &Scalar::Float(b)) => {
            (a - b).is_finite().then(|| all && (a - b).abs() <= TOLERANCE * a.abs().max(b.abs()).max(1.0))
        }
        _ => Some(false),
    })
}

fn show(state: &State) -> String {
    let part = |value: &Scalar| match *value {
        Scalar::Float(value) if value.is_finite() => format!("{:?}", (value * 1e4).round() / 1e4),
        other => other.to_string(),
    };
    let parts = state.iter().map(part).collect::<Vec<_>>().join(", ");
    if state.len() == 1 { parts } else { format!("({parts})") }
}
