//! Holds a program's derivatives to central differences in `f64`, and its two modes to each other.

use fastrand::Rng;
use gpu_fuse::{Arg, Array, DType, Derivative, Device, Program, Scalar};

use crate::case::{Case, Input, hash};

const STEP: f64 = 1e-6;
/// Of a difference quotient, as a share of the derivative.
const TOLERANCE: f64 = 1e-4;

#[derive(Clone)]
pub enum Operand {
    Scalar(Scalar),
    Array(Array),
}

impl Operand {
    fn arg(&self) -> Arg<'_> {
        match self {
            Operand::Scalar(scalar) => (*scalar).into(),
            Operand::Array(array) => array.into(),
        }
    }

    /// Its elements, if it is an `f64` array or a float scalar.
    fn floats(&self) -> Option<Vec<f64>> {
        match self {
            Operand::Scalar(Scalar::Float(value)) => Some(vec![*value]),
            Operand::Array(array) if array.dtype() == DType::F64 => array.to_vec().ok(),
            _ => None,
        }
    }

    fn with(&self, values: &[f64]) -> Operand {
        match self {
            Operand::Scalar(_) => Operand::Scalar(values[0].into()),
            Operand::Array(array) => {
                Operand::Array(Device::cpu().upload_shaped(values, array.shape()).unwrap())
            }
        }
    }
}

/// The inputs of `case`, on the CPU.
pub fn operands(program: &Program, case: &Case) -> Vec<Operand> {
    let operand = |name: &String| match case.input(name) {
        Input::Scalar(scalar) => Operand::Scalar(*scalar),
        Input::Array(array) => {
            let tensor = array.read(&array.memory);
            Operand::Array(Device::cpu().upload_bytes(tensor.dtype, &tensor.bytes, &tensor.shape).unwrap())
        }
    };
    program.inputs().iter().map(operand).collect()
}

fn run(program: &Program, operands: &[Operand]) -> gpu_fuse::Result<Vec<Array>> {
    let results = program.call_on(&Device::cpu(), &operands.iter().map(Operand::arg).collect::<Vec<_>>())?;
    results.iter().try_for_each(|result| result.to_bytes().map(drop))?;
    Ok(results)
}

/// A derivative's results as `f64`, and its arguments.
fn run_derivative(derivative: &Derivative, all: &[Operand]) -> Result<(Vec<Vec<f64>>, Vec<Operand>), String> {
    let operands: Vec<_> = derivative.positions().map(|position| all[position].clone()).collect();
    let widen = |result: &Array| gpu_fuse::fuse! { result as f64 }.unwrap().to_vec().unwrap();
    let results = run(derivative.program(), &operands).map_err(|error| error.to_string())?;
    Ok((results.iter().map(widen).collect(), operands))
}

/// Checks the derivatives of every `f64` output by every float input, up to `order`, along random directions. It gives
/// the number of elements with a derivative that is smooth and not zero, for which the check is a real one.
pub fn check(program: &Program, operands: &[Operand], order: usize) -> Result<usize, String> {
    let Some(results) = run(program, operands).ok().filter(|_| order > 0) else { return Ok(0) };
    let outputs: Vec<_> =
        (0..results.len()).filter(|&output| results[output].dtype() == DType::F64).collect();
    let variables: Vec<_> = (0..operands.len()).filter(|&input| operands[input].floats().is_some()).collect();
    if outputs.is_empty() || variables.is_empty() {
        return Ok(0);
    }
    let names: Vec<_> = variables.iter().map(|&input| program.inputs()[input].as_str()).collect();
    let mut rng = Rng::with_seed(hash(&names));
    let mut like =
        |x: &Operand| x.with(&Vec::from_iter(x.floats().unwrap().iter().map(|_| rng.f64() * 2.0 - 1.0)));
    let directions: Vec<_> = variables.iter().map(|&input| like(&operands[input])).collect();
    let weights: Vec<_> =
        outputs.iter().map(|&output| like(&Operand::Array(results[output].clone()))).collect();

    let forward = program.tangents(&outputs, &names).map_err(|error| error.to_string())?;
    let (tangents, forward_operands) = run_derivative(&forward, &[operands, &directions].concat())?;
    let moved = |step: f64| {
        let mut moved = operands.to_vec();
        for (&input, direction) in variables.iter().zip(&directions) {
            let pairs = operands[input].floats().unwrap().into_iter().zip(direction.floats().unwrap());
            moved[input] = operands[input].with(&Vec::from_iter(pairs.map(|(x, dx)| x + step * dx)));
        }
        let results = run(program, &moved).ok()?;
        Some(Vec::from_iter(outputs.iter().map(|&output| results[output].to_vec::<f64>().unwrap())))
    };
    let [Some(below), Some(at), Some(above)] = [-STEP, 0.0, STEP].map(moved) else { return Ok(0) };
    let (mut telling, mut all_smooth) = (0, true);
    for (output, tangent) in tangents.iter().enumerate() {
        if [&below, &above].iter().any(|moved| moved[output].len() != tangent.len()) {
            return Ok(0);
        }
        for (index, &got) in tangent.iter().enumerate() {
            let [below, at, above] = [&below, &at, &above].map(|values| values[output][index]);
            let (left, right) = ((at - below) / STEP, (above - at) / STEP);
            let slack = TOLERANCE * left.abs() + 1e-5 * (1.0 + at.abs());
            // Where the two sides disagree there is a kink or a step, or rounding swamps the difference.
            let is_smooth = (left - right).abs() <= slack && slack < 1e6;
            all_smooth &= is_smooth && got.is_finite();
            // A chain rule may meet 0 times infinity where the whole is smooth, as in `sqrt(x - x)`.
            if is_smooth && (got - (left + right) / 2.0).abs() > 2.0 * slack && got.is_finite() {
                return Err(format!(
                    "`jvp` gives {got} for element {index} of output {output}, and differences {left}"
                ));
            }
            telling += usize::from(is_smooth && got.abs() > slack);
        }
    }

    let nested = |mode: &str, derivative: &Derivative, operands: &[Operand]| {
        check(derivative.program(), operands, order - 1)
            .map_err(|complaint| format!("of its `{mode}`: {complaint}"))
    };
    nested("jvp", &forward, &forward_operands)?;
    let backward = program.backward_from(&outputs, &names).map_err(|error| error.to_string())?;
    let (gradients, backward_operands) = match run_derivative(&backward, &[operands, &weights].concat()) {
        Err(error) if error.contains("cannot go through a `for` loop") => {
            return Ok(if all_smooth { telling } else { 0 });
        }
        other => other?,
    };
    let products = |derivatives: &[Vec<f64>], given: &[Operand]| -> Vec<f64> {
        let given = given.iter().flat_map(|given| given.floats().unwrap());
        derivatives.iter().flatten().zip(given).map(|(a, b)| a * b).collect()
    };
    let (by_forward, by_reverse) = (products(&tangents, &weights), products(&gradients, &directions));
    let size: f64 = by_forward.iter().chain(&by_reverse).map(|product| product.abs()).sum();
    let [by_forward, by_reverse] = [by_forward, by_reverse].map(|products| products.iter().sum::<f64>());
    // The gradient of a scalar is rounded to `f32`.
    let has_scalar = variables.iter().any(|&input| matches!(operands[input], Operand::Scalar(_)));
    let agree = (by_forward - by_reverse).abs() <= size * if has_scalar { 1e-6 } else { 1e-9 } + 1e-9;
    if all_smooth && !agree {
        return Err(format!("`jvp` gives {by_forward} in all, and `vjp` {by_reverse}"));
    }
    nested("vjp", &backward, &backward_operands)?;
    Ok(if all_smooth { telling } else { 0 })
}
