//! Every elementwise function and every cast, on edge values and random ones, against the oracle.
//!
//! The oracle's reference is correctly rounded, and docs/promises.md must state its bounds. Run
//! with `--nocapture` to see the worst error of each approximate function.

use fastrand::Rng;
use gpu_fuse_codegen::Arch;
use gpu_fuse_core::{DType, Function, Scalar};

use crate::backend::Backend;
use crate::case::{Case, Input, edge_values, random_tensor};
use crate::floats::{Format, two_to};
use crate::oracle::functions::{ULP_BOUNDS, error_unit, reference, ulp_bound};
use crate::oracle::{Expected, check_line, is_elementwise, random};
use crate::tensor::{Strided, Tensor};
use crate::tools::{check_each, on_gpu, setting};

const OPERANDS: [&str; 3] = ["x", "y", "z"];

fn case(program: String, operands: &[Tensor]) -> Case {
    let input = |(name, tensor): (&str, &Tensor)| (name.into(), Input::Array(Strided::dense(tensor.clone())));
    Case { program, inputs: OPERANDS.into_iter().zip(operands).map(input).collect() }
}

/// Three operands: every pair of edge values, then `count` random ones of every magnitude.
fn operands(dtype: DType, count: usize) -> Vec<Tensor> {
    let (edges, mut rng) = (edge_values(dtype), Rng::with_seed(1));
    let operand = |position: usize| {
        let wild = random_tensor(dtype, &[count], "wild", &mut rng);
        Tensor::from_fn(dtype, &[edges.len().pow(2) + count], |index| {
            match index.checked_sub(edges.len().pow(2)) {
                None if position < 2 => edges[[index / edges.len(), index % edges.len()][position]],
                None => edges[rng.usize(..edges.len())],
                Some(index) if index % 4 == 0 || !dtype.is_float() => wild.get(index),
                Some(index) => ((2.0 * rng.f64() - 1.0)
                    * two_to(if index % 4 == 1 { rng.i32(-30..12) } else { rng.i32(0..8) }))
                .into(),
            }
        })
    };
    (0..OPERANDS.len()).map(operand).collect()
}

/// A call of each elementwise function that takes `dtype`, guarded where it could fault.
fn calls(dtype: DType) -> Vec<(&'static str, String)> {
    let call = |function: Function| {
        let (name, operands) = (function.name(), &OPERANDS[..function.parameters().len()]);
        let call = match operands {
            _ if name.starts_with(char::is_alphabetic) => format!("{name}({})", operands.join(", ")),
            [x] => format!("{name}{x}"),
            _ => operands.join(&format!(" {name} ")),
        };
        match name {
            "pow" if dtype.is_integer() => (name, format!("if y >= 0 {{ {call} }} else {{ x }}")),
            "/" | "%" | "floor_divide" | "remainder" if dtype.is_integer() => {
                (name, format!("if y != 0 {{ {call} }} else {{ x }}"))
            }
            _ => (name, call),
        }
    };
    let is_valid = |(_, call): &(&str, String)| {
        Expected::of(&case(call.clone(), &vec![Tensor::filled(dtype, &[1], 1.into()); 3])).is_ok()
    };
    Function::all().filter(|function| is_elementwise(*function)).map(call).filter(is_valid).collect()
}

fn check(case: &Case, observe: impl Fn(Backend, &[Tensor])) -> Result<(), String> {
    let expected = Expected::of(case)?;
    let judge = |backend: Backend| {
        let outcome = backend.run(case);
        outcome.iter().for_each(|results| observe(backend, results));
        expected.judge(&outcome).err().map(|what| format!("{backend:?}: {what}"))
    };
    // The oldest GPUs lack some conversions and comparisons, which have a fallback.
    let backends = Backend::both(0).into_iter().chain(Backend::emulated(Arch::OLDEST, 0));
    let complaints: Vec<String> = backends.filter_map(judge).collect();
    if complaints.is_empty() { Ok(()) } else { Err(format!("{}\n{}", case.program, complaints.join("\n"))) }
}

fn report_worst_error(name: &str, operands: &[Tensor], results: &Tensor, backend: Backend) {
    let (dtype, unit) = (results.dtype, error_unit(name));
    let Some(reference) = reference(name).filter(|_| dtype == operands[0].dtype && dtype.is_float()) else {
        return;
    };
    let error = |index: usize| {
        let x = [0, 1].map(|position| operands[position].get(index).to_f64());
        let want = Format::of(dtype).round(reference(&x));
        ((results.get(index).to_f64() - want).abs() / unit(Format::of(dtype), &x, want), x)
    };
    let errors = (0..results.len()).map(error).filter(|(error, _)| error.is_finite());
    let ((worst, x), bound) =
        (errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap(), ulp_bound(name, dtype).unwrap());
    let device = if let Backend::Emulated(_) = backend { "Emulated".into() } else { format!("{backend:?}") };
    println!("{device} {dtype} {name}: {worst:.1} of {bound} ULP, at {x:?}");
}

#[test]
fn the_manual_states_the_bounds() {
    let row = |(names, single, double): &(&str, u8, u8)| {
        format!("| `{}` | {single} | {double} |\n", names.replace(' ', "` `"))
    };
    let table = format!(
        "| Function | `f32` | `f64` |\n|---|---|---|\n{}\n",
        String::from_iter(ULP_BOUNDS.iter().map(row))
    );
    assert!(include_str!("../../docs/promises.md").contains(&table), "docs/promises.md needs:\n{table}");
}

/// Small literal exponents become products.
#[test]
fn literal_powers_keep_the_bound_of_pow() {
    let powers =
        String::from_iter((-8..=13).map(|halves| format!("pow(x, {:?}), ", f64::from(halves) / 2.0)));
    check_each(&[DType::F32, DType::F64], |&dtype| {
        check(&case(format!("({powers}pow(x, 2))"), &operands(dtype, 20_000)[..1]), |_, _| ())
    });
}

#[test]
fn functions_keep_their_bounds() {
    let samples = setting("FUSE_TEST_SAMPLES").unwrap_or(if on_gpu() { 100_000 } else { 8000 }) as usize;
    let mut groups = Vec::new();
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.wide() == **dtype) {
        let size = if dtype.is_float() { 16 } else { 64 };
        groups.extend(calls(dtype).chunks(size).map(|calls| (dtype, calls.to_vec())));
    }
    check_each(&groups, |(dtype, calls)| {
        let operands = operands(*dtype, if dtype.is_float() { samples } else { 500 });
        let texts: Vec<&str> = calls.iter().map(|(_, text)| text.as_str()).collect();
        let report = |backend: Backend, results: &[Tensor]| {
            calls
                .iter()
                .zip(results)
                .for_each(|((name, _), results)| report_worst_error(name, &operands, results, backend));
        };
        check(&case(format!("({},)", texts.join(", ")), &operands), report)
            .map_err(|what| format!("{dtype}: {what}"))
    });
}

/// Values at and beside the ties of every narrower format, and the limits of every integer type.
fn hard_to_round(dtype: DType) -> Tensor {
    let mut rng = Rng::with_seed(2);
    let edges = edge_values(dtype);
    Tensor::from_fn(dtype, &[12_000], |index| {
        let (bits, sign) = (rng.choice([1, 4, 5, 9, 12, 25, 54]).unwrap(), if rng.bool() { 1 } else { -1 });
        let tie = sign * (rng.i128(1 << (bits - 1)..1 << bits) | 1);
        match edges.get(index) {
            Some(edge) => *edge,
            None if dtype.is_integer() => Scalar::Int((tie << rng.u32(..64 - bits)) + rng.i128(-1..=1)),
            None => {
                let exponent = if index % 8 == 0 { rng.i32(-155..130) } else { rng.i32(-27..66) };
                let tie = tie as f64 * two_to(exponent + 1 - bits as i32);
                (tie + f64::from(rng.i32(-1..=1)) * Format::of(dtype).ulp(tie)).into()
            }
        }
    })
}

#[test]
fn casts_round_once_and_saturate() {
    let casts: Vec<String> = DType::ALL.iter().map(|dtype| format!("x as {dtype}")).collect();
    check_each(DType::ALL, |&dtype| {
        let x = match dtype.size() {
            _ if dtype == DType::Bool => Tensor::from_bits(dtype, &[2], |bits| bits as u64),
            size @ (1 | 2) => Tensor::from_bits(dtype, &[1 << (8 * size)], |bits| bits as u64),
            _ => hard_to_round(dtype),
        };
        check(&case(format!("({})", casts.join(", ")), &[x]), |_, _| {})
            .map_err(|what| format!("{dtype}: {what}"))
    });
}

#[test]
fn bits_are_reinterpreted() {
    check_each(&[DType::F8E4M3, DType::BF16, DType::F32, DType::F64], |&dtype| {
        let signed = format!("i{}", 8 * dtype.size());
        let program = format!(
            "let bits = from_bits(to_bits(x), {signed}); \
             (bits, to_bits(x * 3), to_bits(bits), from_bits(bits + 1, {dtype}) * 2, from_bits(64, {dtype}))"
        );
        check(&case(program, &operands(dtype, 500)[..1]), |_, _| {})
    });
}

#[test]
fn random_numbers_depend_on_seed_and_position_alone() {
    assert_eq!(random::uniform(0, 0), f64::from(0x6627e8) * two_to(-24));
    let lines = [
        "(uniform(0, [4]), uniform(s, [70001]), normal(s, [70001])) @ s=18446744073709551557",
        "(transpose(uniform(s, [37, 41]))[3..;2], sum(uniform(s + 1, [5, 3000]) < 0.5, axis = 0)) @ s=-7",
    ];
    check_each(&lines, |line| check_line(line, &Backend::all(0)));
}
