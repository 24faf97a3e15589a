//! Holds the vector forms to the op table, on each instruction set that this processor has.

use std::fmt::Debug;

use gpu_fuse_core::number::Integer;
use num_traits::{AsPrimitive, Zero};

use super::*;
use crate::kernel::{BLOCK, Lanes, map};
use gpu_fuse_core::DType;

/// The most that a vector form may differ from the table's `f64` meaning, in units in the last place.
fn bound(op: Op) -> f64 {
    match op {
        Op::Erfc => 7.0,
        Op::Tan | Op::Tanh | Op::Sinh | Op::Asin | Op::Acos | Op::Expm1 | Op::Erfinv => 5.0,
        _ => 3.0,
    }
}

/// Each instruction set that this processor has.
fn arches() -> Vec<Arch> {
    let mut arches = vec![Arch::new()];
    #[cfg(target_arch = "x86_64")]
    arches.extend(pulp::x86::V3::try_new().map(Arch::V3).into_iter().chain([Arch::Scalar]));
    arches
}

fn apply<T: Zero + Copy>(kernel: Kernel, mut operands: [Vec<T>; 2]) -> Vec<T> {
    let lanes = operands[0].len();
    let mut results = vec![T::zero(); lanes.next_multiple_of(BLOCK)];
    let [a, b] = operands.each_mut().map(|operand| {
        operand.resize(results.len(), T::zero());
        Lanes::dense(operand.as_mut_ptr().cast())
    });
    // SAFETY: all three have whole blocks.
    unsafe { kernel(&Call::new([a, b, b], results.as_mut_ptr().cast(), lanes)) };
    results.truncate(lanes);
    results
}

/// Every pair of edge cases, and random pairs of every magnitude.
fn samples<T: Precision>() -> [Vec<T>; 2] {
    let (least, greatest) = (T::min_positive_value() * T::epsilon(), T::max_value());
    let edges = [0.0, 0.5, 1.0, 2.0, 3.0, f64::INFINITY, f64::NAN].map(T::of).into_iter();
    let edges = edges.chain([least, T::min_positive_value(), greatest, greatest.ln(), least.ln(), T::PI()]);
    let edges: Vec<T> = edges.flat_map(|edge| [edge, -edge]).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let count = std::env::var("FUSE_MATH_SAMPLES").map_or(40_000, |count| count.parse().unwrap());
    let mut any = || {
        let unit = random.f64() * 2.0 - 1.0;
        match random.u8(..6) {
            0 => T::of(unit.signum()) * (least.log2() * T::of(random.f64() * 2.0 - 1.0)).exp2(),
            1 => T::of((unit * 1e5).round()) * T::FRAC_PI_2(),
            2 => T::of((unit * 70.0).round()),
            _ => T::of(unit * 2f64.powi(random.i32(-3..11))),
        }
    };
    let pairs = edges.iter().flat_map(|&a| edges.iter().map(move |&b| (a, b)));
    let (a, b) = pairs.chain((0..count).map(|_| (any(), any()))).unzip();
    [a, b]
}

fn error<T: Precision + Into<f64>>(got: T, exact: f64) -> f64 {
    let (wanted, wide) = (T::of(exact), got.into());
    if wanted.is_nan() || got.is_nan() || wanted.is_sign_negative() != got.is_sign_negative() {
        return if wanted.is_nan() && got.is_nan() { 0.0 } else { f64::INFINITY };
    }
    let binade = wanted.abs().max(T::min_positive_value()).min(T::max_value()).into();
    let last_place = f64::from_bits(binade.to_bits() >> 52 << 52) * T::epsilon().into();
    if got == wanted { 0.0 } else { (wide - exact).abs() / last_place }
}

fn check_accuracy<T: Precision + Into<f64>>(dtype: DType) {
    let [a, b] = samples::<T>();
    let mut failures = Vec::new();
    for &op in Op::ALL.iter().filter(|op| op.row().cuda_float.is_some() && !op.row().compares) {
        let exact = |k: usize| meaning(op, [a[k].into(), b[k].into(), b[k].into()]);
        let exact: Vec<f64> = (0..a.len()).map(exact).collect();
        for arch in arches() {
            let results = apply(map::op(arch, op, dtype), [a.clone(), b.clone()]);
            let errors = results.iter().zip(&exact).map(|(&got, &exact)| error(got, exact));
            let (k, worst) = errors.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
            let line = format!("{dtype} {op:?}({:e}, {:e}) is off by {worst:.2}", a[k].into(), b[k].into());
            println!("{line}");
            failures.extend((worst > bound(op)).then_some(line));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn every_op_is_within_a_few_units_in_the_last_place() {
    check_accuracy::<f32>(DType::F32);
    check_accuracy::<f64>(DType::F64);
}

fn check_exact_cases<T: Precision + Into<f64>>(dtype: DType) {
    let check = |op, cases: Vec<[f64; 3]>| {
        let operands = [0, 1].map(|k| cases.iter().map(|case| T::of(case[k])).collect());
        for (got, case) in apply(map::op(Arch::new(), op, dtype), operands).into_iter().zip(cases) {
            assert_eq!(got.into(), case[2], "{dtype} {op:?} of {case:?}");
        }
    };
    let powers = (-4096..=4096i32).flat_map(|x| (0..24).map(move |y| (f64::from(x), y)));
    let powers = powers.map(|(x, y)| [x, y.into(), x.powi(y)]);
    check(Op::Pow, powers.filter(|case| case[2].abs() <= 2f64.powi(24)).collect());
    check(Op::Log10, (0..=10).map(|k| [10f64.powi(k), 0.0, k.into()]).collect());
    check(Op::Log2, (-149..128).map(|k| [2f64.powi(k), 0.0, k.into()]).collect());
    check(Op::Exp2, (-149..128).map(|k| [k.into(), 0.0, 2f64.powi(k)]).collect());
    for op in [Op::Exp, Op::Cos, Op::Cosh, Op::Erfc] {
        check(op, vec![[0.0, 0.0, 1.0]]);
    }
}

#[test]
fn whole_results_are_exact() {
    check_exact_cases::<f32>(DType::F32);
    check_exact_cases::<f64>(DType::F64);
}

#[test]
fn integer_division_agrees_with_the_table() {
    fn check<T: Integer + Debug + 'static>(dtype: DType)
    where
        i64: AsPrimitive<T>,
    {
        let mut random = fastrand::Rng::with_seed(2);
        for width in 1..=64 {
            let mut any = || random.i64(..) >> random.u32(64 - width..64);
            let edges = [
                (i32::MIN.into(), -1),
                (7, 0),
                ((1 << 50) - 1, (1 << 50) - 1),
                ((1 << 50) - 2, (1 << 50) - 1),
            ];
            let pairs = (0..500).map(|_| (any(), any())).chain(edges);
            let positive = |x: i64| if width % 2 == 0 { x } else { x.wrapping_abs() };
            let (a, b): (Vec<T>, Vec<T>) = pairs.map(|(a, b)| (positive(a).as_(), positive(b).as_())).unzip();
            for (op, arch) in
                [Op::Div, Op::Rem].into_iter().flat_map(|op| arches().into_iter().map(move |arch| (op, arch)))
            {
                let wanted = a.iter().zip(&b).map(|(&a, &b)| op.on_integers(Once([a, b, b])).unwrap());
                assert_eq!(
                    apply(map::op(arch, op, dtype), [a.clone(), b.clone()]),
                    wanted.collect::<Vec<_>>()
                );
            }
        }
    }
    check::<u8>(DType::U8);
    check::<i32>(DType::I32);
    check::<u32>(DType::U32);
    check::<i64>(DType::I64);
    check::<u64>(DType::U64);
}
