//! Writes a random well-typed program: it proposes statements, and keeps those that the oracle can judge.

use std::collections::BTreeMap;

use fastrand::Rng;
use gpu_fuse_codegen::policy::thresholds;
use gpu_fuse_core::{DType, syntax};

use super::sketch::{Sketch, Statement, list, tuple};
use super::steps::Step;
use crate::case::parse_input;
use crate::oracle::{Oracle, Value};

/// A name and what it holds.
#[derive(Clone)]
pub struct Named {
    pub name: String,
    pub value: Value,
}

impl std::fmt::Display for Named {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

pub struct Author {
    pub rng: Rng,
    /// The most elements that a value may have.
    pub budget: usize,
    sketch: Sketch,
    values: BTreeMap<String, Value>,
    /// The arrays that a statement may build on, oldest first.
    arrays: Vec<String>,
    /// Most inputs have this dtype, so that most programs have one vector width.
    dtype: DType,
}

impl Author {
    pub fn write(seed: u64, steps: &[(usize, Step)], most_elements: usize) -> Sketch {
        let mut rng = Rng::with_seed(seed);
        let budget = [300, 300, 5000, 5000, 5000, 5000, 40_000, 40_000, 100_000, most_elements]
            [rng.usize(..10)]
        .min(most_elements);
        let (sketch, values, arrays) = Default::default();
        let mut author = Author { rng, budget, sketch, values, arrays, dtype: DType::F32 };
        author.dtype = author.any_dtype();
        let shape = author.shape();
        author.budget = budget.max(shape.iter().map(|&extent| extent.max(1)).product());
        let first = author.array(author.dtype, &shape);
        author.arrays.push(first.name);
        let wanted = author.rng.usize(1..=if budget > 40_000 { 5 } else { 8 });
        let steps: Vec<Step> = steps.iter().flat_map(|&(weight, step)| vec![step; weight]).collect();
        for _ in 0..20 * wanted {
            if author.sketch.statements.len() < wanted {
                let x = author.recent();
                let step = author.pick(&steps);
                if let Some(text) = step(&mut author, &x) {
                    author.try_statement(text);
                }
            }
        }
        author.finish()
    }

    /// Returns the values that nothing uses, and at times one that something does.
    fn finish(mut self) -> Sketch {
        for name in self.arrays.clone().into_iter().rev().filter(|name| name.starts_with('v')) {
            let uses = self
                .sketch
                .statements
                .iter()
                .flat_map(|s| super::sketch::words(&s.text))
                .filter(|w| *w == name);
            if (uses.count() == 1 || self.one_in(6)) && self.sketch.results.len() < 4 {
                self.sketch.results.insert(0, name);
            }
        }
        if self.sketch.results.is_empty() && self.sketch.statements.iter().all(|s| !s.binds.is_empty()) {
            self.sketch.results.push(self.arrays[0].clone());
        }
        self.sketch.pruned()
    }

    /// `text` is an expression, a pair of them after `pair `, or an assignment.
    fn try_statement(&mut self, text: String) {
        let fresh = |later: usize| format!("v{}", self.values.len() + later);
        let (binds, value) = match text.strip_prefix("pair ") {
            _ if text.ends_with(';') => (Vec::new(), ""),
            Some(pair) => (vec![fresh(0), fresh(1)], pair),
            None => (vec![fresh(0)], &text[..]),
        };
        let text = if binds.is_empty() { text.clone() } else { format!("let {} = {value};", tuple(&binds)) };
        let graph =
            syntax::parse(&format!("{text} {}", tuple(&binds))).unwrap_or_else(|error| panic!("{error}"));
        let Ok(values) = Oracle::default().evaluate(&graph, |name| self.values[name].clone()) else { return };
        let keep_faults = self.one_in(4);
        let useful = |value: &Value| {
            let known = 2 * value.unknowns() <= value.cells.len() && (keep_faults || !value.has_faults());
            known && value.volume() <= 2 * self.budget && value.strong().is_ok()
        };
        if !values.iter().all(useful) {
            return;
        }
        let stand_in = |(name, value): (&String, &Value)| {
            format!("{name}={}[{}]:small", value.dtype, list(&value.shape, ","))
        };
        let stand_ins = binds.iter().zip(&values).map(stand_in).collect();
        let assigned = graph.assignments().iter().map(|&(input, _)| graph.inputs()[input].clone());
        for (name, value) in binds.iter().cloned().chain(assigned).zip(values) {
            self.arrays.push(name.clone());
            self.values.insert(name, value);
        }
        self.sketch.statements.push(Statement { binds, stand_ins, text });
    }

    /// Lets [`Author::evaluate`] use a name that a step binds itself.
    pub fn bind(&mut self, local: &Named) {
        self.values.insert(local.name.clone(), local.value.clone());
    }

    /// What `expression` is worth, if the oracle knows.
    pub fn evaluate(&self, expression: &str) -> Option<Named> {
        let graph = syntax::parse(expression).unwrap_or_else(|error| panic!("{error}"));
        let value = Oracle::default().evaluate(&graph, |name| self.values[name].clone()).ok()?.pop()?;
        (value.volume() <= 2 * self.budget).then(|| Named { name: expression.into(), value })
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.rng.usize(..chances) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// `text` with a chance of one in `chances`, and otherwise nothing.
    pub fn maybe(&mut self, chances: usize, text: &str) -> String {
        if self.one_in(chances) { text.into() } else { String::new() }
    }

    pub fn any_dtype(&mut self) -> DType {
        if self.one_in(2) {
            self.pick(DType::ALL)
        } else {
            self.pick(&[DType::F32, DType::F32, DType::I32, DType::BF16])
        }
    }

    /// An extent of at most `most`: tiny, or at or beside a threshold, or anything.
    pub fn extent(&mut self, most: usize) -> usize {
        let within: Vec<usize> = thresholds().into_iter().filter(|&threshold| threshold <= most).collect();
        let extent = match self.rng.usize(..40) {
            0 => usize::from(self.rng.bool()),
            1 | 2 => 1,
            _ if most < 8 => self.rng.usize(2..=most.max(2) + 1),
            3..8 => self.rng.usize(2..=12),
            8..12 => self.rng.usize(1..=most),
            12..16 => self.rng.usize(1..=most).next_multiple_of(8),
            _ => {
                let skipped = self.rng.usize(..within.len());
                (self.pick(&within[skipped..]) + self.pick(&[0, 1, 1, 2, 9])).saturating_sub(1)
            }
        };
        extent.min(most + 8)
    }

    pub fn shape(&mut self) -> Vec<usize> {
        let (mut shape, mut left) = (Vec::new(), self.budget);
        let rank = if self.one_in(30) { self.rng.usize(..=7) } else { self.pick(&[1, 1, 2, 2, 2, 3, 3, 4]) };
        for later in (0..rank).rev() {
            // Each axis takes about its share of what is left, or less, so that the last may be long.
            let share = (left as f64).powf(1.0 / (later + 1) as f64) as usize;
            let most = if later > 0 && self.one_in(2) { share.min(5) } else { share };
            shape.push(self.extent(most));
            left /= shape[shape.len() - 1].max(1);
        }
        self.rng.shuffle(&mut shape);
        shape
    }

    fn named(&self, name: &str) -> Named {
        Named { name: name.into(), value: self.values[name].clone() }
    }

    fn recent(&mut self) -> Named {
        let is_single = self.values[&self.arrays[self.arrays.len() - 1]].shape.is_empty();
        let back = if self.one_in(3) || (is_single && self.one_in(2)) {
            self.rng.usize(..self.arrays.len())
        } else {
            0
        };
        self.named(&self.arrays[self.arrays.len() - 1 - back])
    }

    /// An earlier array that passes `test`.
    pub fn earlier(&mut self, test: impl Fn(&Named) -> bool) -> Option<Named> {
        let found: Vec<Named> = self.arrays.iter().map(|name| self.named(name)).filter(test).collect();
        (!found.is_empty()).then(|| self.pick(&found))
    }

    /// Whether `x` is an input that may be assigned.
    pub fn is_assignable(&self, x: &Named) -> bool {
        self.sketch
            .inputs
            .iter()
            .any(|input| input.starts_with(&format!("{x}=")) && !input.contains("repeated"))
    }

    fn declare(&mut self, letter: char, description: &str) -> Named {
        let argument = format!("{letter}{}={description}", self.values.len());
        let (name, input) = parse_input(&argument);
        self.values.insert(name.clone(), Value::of(&input));
        self.sketch.inputs.push(argument);
        self.named(&name)
    }

    /// A new input with this fill, in any layout.
    pub fn filled(&mut self, dtype: DType, shape: &[usize], fill: &str) -> Named {
        let mut description = format!("{dtype}[{}]:{fill}", list(shape, ","));
        if shape.len() == 1 && self.one_in(8) {
            let count = self.pick(&[1, 2, 5, 40]);
            return self.declare('x', &format!("{description}:list={count}"));
        }
        if self.one_in(4) {
            let layouts = ["transposed", "transposed", "padded", "stepped", "flipped", "repeated"];
            description += &format!(":{}", self.pick(&layouts[if shape.len() > 4 { 3 } else { 0 }..]));
        }
        if self.one_in(4) {
            description += &format!(":+{}", self.rng.usize(1..8));
        }
        self.declare('x', &description)
    }

    pub fn array(&mut self, dtype: DType, shape: &[usize]) -> Named {
        let fills = [
            "small", "small", "small", "normal", "normal", "unit", "signs", "spiked", "sparse", "wild",
            "wild", "ramp",
        ];
        let fill = self.pick(&fills);
        self.filled(dtype, shape, fill)
    }

    /// `text`, as a literal or as a scalar input.
    pub fn scalar(&mut self, text: impl ToString) -> String {
        let text = text.to_string();
        if self.one_in(3) {
            self.declare('s', &text).name
        } else {
            text.replace("inf", "INF").replace("nan", "NAN")
        }
    }

    pub fn number(&mut self, float: bool) -> String {
        let choices: &[&str] = match float {
            true => &[
                "0.0", "-0.0", "1.0", "-1.0", "0.5", "2.0", "0.1", "-2.5", "3.0", "1e-40", "1e30", "inf",
                "-inf", "nan",
            ],
            false => &[
                "0",
                "1",
                "1",
                "-1",
                "2",
                "2",
                "3",
                "7",
                "-5",
                "31",
                "64",
                "127",
                "255",
                "65537",
                "-2147483648",
            ],
        };
        let number = self.pick(choices);
        self.scalar(number)
    }

    /// Something that `x` may broadcast with: a scalar, an earlier array or a new input.
    pub fn partner(&mut self, x: &Named) -> String {
        let (mut shape, dtype) = (x.value.shape.clone(), x.value.dtype);
        let fits = |other: &Named| {
            let mut pairs = other.value.shape.iter().rev().zip(x.value.shape.iter().rev());
            other.name != x.name && pairs.all(|(&a, &b)| a == b || a == 1 || b == 1)
        };
        match self.rng.usize(..10) {
            0..5 if let Some(earlier) = self.earlier(fits) => return earlier.name,
            kind if kind == 5 || kind == 6 || x.value.filter.is_some() => {
                let float = dtype.is_float() ^ self.one_in(6);
                return self.number(float);
            }
            7 => {
                shape.drain(..self.rng.usize(..=shape.len()));
                shape.iter_mut().for_each(|extent| *extent = if self.rng.u8(..3) == 0 { 1 } else { *extent });
            }
            8 => {
                // An outer product, where there is room for one.
                let room = self.budget / x.value.volume();
                match shape.iter().position(|&extent| extent == 1) {
                    Some(axis) => shape[axis] = self.extent(room),
                    None if room > 1 => shape.insert(0, self.extent(room)),
                    None => {}
                }
            }
            _ => {}
        }
        let dtype = if self.one_in(4) { self.any_dtype() } else { self.pick(&[dtype, self.dtype]) };
        self.array(dtype, &shape).name
    }

    /// A `bool` expression of about the shape of `x`.
    pub fn condition(&mut self, x: &Named) -> String {
        let (operator, partner) = (self.pick(&["<", "<=", ">", ">=", "==", "!="]), self.partner(x));
        if x.value.dtype == DType::Bool && self.one_in(2) {
            x.name.clone()
        } else {
            format!("{x} {operator} {partner}")
        }
    }
}
