//! The type rules of elementwise functions, casts, `if` and assignment.

use gpu_fuse_core::DType;
use gpu_fuse_core::dtype::Kind;

use super::cell::Cell::{self, Fault, Int, Unknown};
use super::functions::{on_floats, on_integers, predicate};
use super::{Answer, Oracle, Value, comparisons, ensure, views};

/// The array API standard's promotion table, with an integer and a float giving the float.
fn promote(a: DType, b: DType) -> Answer<DType> {
    use DType::*;
    let holds = |wide: DType, narrow: DType| match (wide.integer_range(), narrow.integer_range()) {
        (Some(wide), Some(narrow)) => wide.0 <= narrow.0 && narrow.1 <= wide.1,
        (None, None) => wide == narrow || wide.size() > narrow.size(),
        (wide, _) => wide.is_none(),
    };
    let others: &[DType] = if a.is_float() { &[F16, F32] } else { &[I16, I32, I64] };
    let found =
        [a, b].into_iter().chain(others.iter().copied()).find(|&dtype| holds(dtype, a) && holds(dtype, b));
    found.ok_or(format!("{a} and {b} do not promote"))
}

/// The dtype that values meet in. A scalar follows the arrays unless it is of a later family.
pub fn common_dtype(values: &[&Value]) -> Answer<DType> {
    let of = |weak| {
        values.iter().filter(|v| v.weak == weak).try_fold(DType::Bool, |dtype, v| promote(dtype, v.dtype))
    };
    let family = |dtype: DType| u8::from(dtype != DType::Bool) + u8::from(dtype.is_float());
    let (arrays, scalars) = (of(false)?, of(true)?);
    Ok(if family(scalars) > family(arrays) { scalars } else { arrays })
}

impl Value {
    /// The type that its cells are computed in.
    pub fn working(&self) -> DType {
        if self.precise || self.weak && self.dtype.is_float() { DType::F64 } else { self.dtype.wide() }
    }

    /// The value after it has met an array of `dtype`. A narrow float is not rounded.
    pub fn promoted(&self, dtype: DType) -> Answer<Value> {
        if let (true, Some((low, high))) = (self.weak, dtype.integer_range()) {
            let fits = |cell: &Cell| matches!(cell, Int(value) if (low..=high).contains(value));
            ensure(self.cells.iter().all(fits), "a scalar does not fit")?;
        }
        let same = !self.weak && !self.precise && self.dtype.wide() == dtype.wide();
        Ok(if same {
            Value { dtype, ..self.clone() }
        } else {
            self.map(dtype, |cell| cell.cast(dtype.wide()))
        })
    }

    /// A scalar as an array of its default dtype.
    pub fn strong(&self) -> Answer<Value> {
        if self.weak { self.promoted(self.dtype) } else { Ok(self.clone()) }
    }

    pub fn cast(&self, dtype: DType) -> Value {
        self.map(dtype, |cell| cell.cast(dtype))
    }

    /// An integer as the float that a float function takes it as.
    pub fn floating(&self) -> Value {
        match self.dtype {
            dtype if dtype.is_float() => self.clone(),
            _ if self.weak => Value { dtype: DType::F32, weak: true, ..self.cast(DType::F64) },
            dtype => self.cast(if dtype.size() <= 2 { DType::F32 } else { DType::F64 }),
        }
    }
}

/// The values in one dtype. Scalars that meet only scalars stay scalars.
pub fn meet(values: &[&Value]) -> Answer<Vec<Value>> {
    let dtype = common_dtype(values)?;
    if values.iter().all(|value| value.weak && value.shape.is_empty()) {
        let weak = |value: &&Value| {
            if dtype.is_float() { value.floating() } else { Value { dtype, ..(*value).clone() } }
        };
        return Ok(values.iter().map(weak).collect());
    }
    // Integers of 32 bits or more keep their precision until they meet an array of floats.
    let arrays = || values.iter().filter(|value| !value.weak);
    if dtype == DType::F32
        && arrays().all(|value| value.precise || !value.dtype.is_float())
        && arrays().any(|value| value.dtype.size() >= 4)
    {
        return Ok(values
            .iter()
            .map(|value| Value { dtype, precise: true, ..value.cast(DType::F64) })
            .collect());
    }
    values.iter().map(|value| value.promoted(dtype)).collect()
}

/// The values in one shape.
pub fn line_up(values: &[Value]) -> Answer<Vec<Value>> {
    let filter = values.iter().find_map(|value| value.filter);
    let from_end = filter.map(|filter| (filter & super::AXIS_BITS) as usize);
    let is_repeated = |value: &Value| {
        from_end.and_then(|axis| value.shape.iter().rev().nth(axis)).is_none_or(|&extent| extent == 1)
    };
    let fits = |value: &Value| value.filter == filter || value.filter.is_none() && is_repeated(value);
    ensure(values.iter().all(fits), "a filtered value meets another array")?;
    let shape =
        values.iter().try_fold(Vec::new(), |shape, value| views::common_shape(&shape, &value.shape))?;
    values.iter().map(|value| Ok(Value { filter, ..views::broadcast(value, &shape)? })).collect()
}

impl Oracle {
    fn zip(&self, values: &[Value], dtype: DType, f: &dyn Fn(&[Cell]) -> Cell) -> Answer<Value> {
        let lined = line_up(values)?;
        if lined[0].cells.is_empty() {
            values.iter().for_each(|value| self.tolerate_faults(value));
        }
        let mut operands = vec![Unknown; lined.len()];
        let mut cells = Vec::with_capacity(lined[0].cells.len());
        for index in 0..lined[0].cells.len() {
            for position in 0..lined.len() {
                operands[position] = lined[position].cells[index];
            }
            cells.push(f(&operands));
        }
        let weak = values.iter().all(|value| value.weak);
        let precise = dtype.is_float() && values.iter().any(|value| value.precise);
        let truncated = weak && dtype.is_integer() && values.iter().any(|value| value.truncated);
        Ok(Value { dtype, weak, precise, truncated, cells: cells.into(), ..lined[0].clone() })
    }

    /// An operator or elementwise function. Negation is called `neg`.
    pub fn elementwise(&self, name: &str, operands: &[&Value]) -> Answer<Value> {
        let all_are =
            |test: fn(DType) -> bool| ensure(operands.iter().all(|x| test(x.dtype)), "an operand's dtype");
        if let [a, b] = *operands
            && let Some(meaning) = comparisons::of_mixed_types(name, a, b)
        {
            let weak = [a, b].iter().all(|x| x.weak && x.shape.is_empty());
            return Ok(Value { weak, ..self.zip(&[a.clone(), b.clone()], DType::Bool, &meaning)? });
        }
        let mut operands = match name {
            "&&" | "||" => {
                all_are(|dtype| dtype == DType::Bool)?;
                let (a, b, short) = (operands[0], operands[1], &Value::scalar((name == "||").into()));
                let chosen = if name == "&&" { self.choose(a, b, short) } else { self.choose(a, short, b) }?;
                return Ok(Value { weak: a.weak && b.weak, ..chosen });
            }
            "<<" | ">>" if !operands[0].weak => {
                all_are(DType::is_integer)?;
                vec![operands[0].clone(), operands[1].cast(operands[0].dtype)]
            }
            "<<" | ">>" => all_are(DType::is_integer).and_then(|()| meet(operands))?,
            "count_ones" | "leading_zeros" => vec![all_are(DType::is_integer).and(operands[0].strong())?],
            _ => meet(operands)?,
        };
        let logical =
            predicate(name).is_some() || ["!", "&", "|", "^", "minimum", "maximum", "clamp"].contains(&name);
        let on_integers =
            on_integers(name, Some(operands[0].dtype).filter(|t| !operands[0].weak || *t == DType::Bool));
        let meaning = match (operands[0].dtype.kind(), on_integers) {
            (Kind::Float, _) | (_, None) => {
                ensure(operands.iter().all(|x| !x.truncated), "a truncated quotient is used as a float")?;
                operands = operands.iter().map(Value::floating).collect();
                on_floats(name, operands[0].working()).ok_or(format!("`{name}` takes no floats"))?
            }
            (Kind::Bool, _) if !logical => return Err(format!("`{name}` takes no bool")),
            (_, Some(meaning)) => {
                if ["/", "%", "pow", "floor_divide", "remainder"].contains(&name) {
                    operands.iter().for_each(|operand| self.tolerate_unknowns(operand));
                }
                meaning
            }
        };
        let dtype = if predicate(name).is_some() { DType::Bool } else { operands[0].dtype };
        let mut result = self.zip(&operands, dtype, &meaning)?;
        if let (true, [Int(a)], [Int(b)]) =
            (result.weak, &operands[0].cells[..], &operands[operands.len() - 1].cells[..])
        {
            let (a, b) = (*a, *b);
            result.truncated |= name == "/" && a.checked_rem(b).is_some_and(|rest| rest != 0);
            let size = match name {
                "*" => a as f64 * b as f64,
                "pow" => (a as f64).powf(b.max(0) as f64),
                "<<" | ">>" if !(0..128).contains(&b) => f64::INFINITY,
                "<<" => a as f64 * 2f64.powi(b as i32),
                _ => 0.0,
            };
            ensure(size.abs() < 2f64.powi(126), "scalars do not wrap")?;
        }
        Ok(result)
    }

    /// `if`: a fault in the branch not taken is no fault.
    pub fn choose(&self, condition: &Value, yes: &Value, no: &Value) -> Answer<Value> {
        ensure(condition.dtype == DType::Bool, "a condition is bool")?;
        // A choice between scalars still takes the type of the array that it meets.
        let branches = meet(&[yes, no])?;
        let (dtype, condition) = (branches[0].dtype, Value { weak: true, ..condition.clone() });
        self.zip(&[vec![condition], branches].concat(), dtype, &|cells| match cells {
            [Int(0), _, chosen] | [Int(_), chosen, _] => *chosen,
            [Fault, ..] => Fault,
            [_, Fault, _] | [_, _, Fault] => {
                self.may_fault.set(true);
                Unknown
            }
            _ => cells[1].or(cells[2]),
        })
    }
}

/// What `target` holds after `target = value`.
pub fn assign(target: &Value, value: &Value) -> Answer<Value> {
    let (to, from) = (target.dtype, value.dtype);
    ensure(!target.weak && value.filter.is_none(), "an array is assigned an array")?;
    ensure(
        to.is_float() || from == DType::Bool || (to.is_integer() && from.is_integer()),
        "the family is kept",
    )?;
    let value = if value.weak { value.promoted(to)? } else { value.clone() };
    views::broadcast(&value.cast(to), &target.shape)
}
