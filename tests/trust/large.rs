//! Programs too large for the oracle: a kernel's results are checked against the CPU device's.

use gpu_fuse::{Device, Program};
use gpu_fuse_codegen::Arch;
use gpu_fuse_core::DType;

use crate::backend::{Backend, download};
use crate::case::{Case, Input, hash, parse_scalar, parse_type};
use crate::corpus::{generate, named};
use crate::floats::Format;
use crate::tensor::{Strided, Tensor};
use crate::tools::{check_each, on_gpu, setting, skipped};

/// How far two orders of addition may part, in units of an `f32` result's last place.
const ORDER_ULPS: f64 = 64.0;

/// The name and line of each program of large.txt.
pub fn entries() -> Vec<(&'static str, &'static str)> {
    named(include_str!("large.txt"))
}

/// The most points that a kernel is run on, if the user has said. `default` is for a GPU.
pub fn most_points(default: u64) -> usize {
    setting("FUSE_TEST_POINTS").unwrap_or(if on_gpu() { default } else { 6_000_000 }) as usize
}

/// The CPU device makes the data, so it is like that of [`Case::parse`] but not the same.
fn input(argument: &str) -> (String, Input) {
    let words: Vec<&str> = argument.split(['=', ':']).collect();
    let Some((dtype, shape)) = parse_type(words[1]) else {
        return (words[0].into(), Input::Scalar(parse_scalar(words[1])));
    };
    let values = if words.contains(&"wild") { 1 << 24 } else { 9 };
    let uniform = format!("uniform({}, {shape:?})", hash(words[0]));
    let fill = Program::parse(&format!("(({uniform} * {values}) as i32 - {values} / 2) as {dtype}")).unwrap();
    let tensor = download(&fill.call_on(&Device::cpu(), &[]).unwrap()[0]).unwrap();
    (words[0].into(), Input::Array(Strided::dense(tensor)))
}

/// Runs `line` on the GPU or else in the emulator. Each of its results must `agree` with the CPU device's.
pub fn check_against_cpu(line: &str, seed: u64, agree: fn(&Tensor, &Tensor) -> bool) -> Result<(), String> {
    let Some(kernel) = (if on_gpu() { Some(Backend::Fused) } else { Backend::emulated(Arch(90), seed) })
    else {
        return Ok(());
    };
    let (program, arguments) = line.split_once(" @ ").unwrap();
    let case = Case { program: program.into(), inputs: arguments.split(' ').map(input).collect() };
    let run =
        |backend: Backend| backend.run(&case).map_err(|failure| format!("{line}\n  {backend:?}: {failure}"));
    let (found, wanted) = (run(kernel)?, run(Backend::Cpu)?);
    let same = found.len() == wanted.len() && found.iter().zip(&wanted).all(|(a, b)| agree(a, b));
    same.then_some(()).ok_or(format!("{line}\n  {kernel:?} differs from the CPU"))
}

/// Equal, but that floats may differ by their last rounding and by the order of a sum. Cancellation leaves
/// the error of a typical element on a small one, so none counts as less than the mean magnitude.
fn are_close(found: &Tensor, wanted: &Tensor) -> bool {
    if found == wanted
        || !wanted.dtype.is_float()
        || (found.dtype, &found.shape) != (wanted.dtype, &wanted.shape)
    {
        return found == wanted;
    }
    let values =
        |tensor: &Tensor| (0..tensor.len()).map(|index| tensor.get(index).to_f64()).collect::<Vec<_>>();
    let (own, wide, wanted) = (Format::of(wanted.dtype), Format::of(DType::F32), values(wanted));
    let typical = wanted.iter().map(|value| value.abs()).sum::<f64>() / wanted.len() as f64;
    let tolerance = |value: f64| own.ulp(value) + ORDER_ULPS * wide.ulp(value.abs().max(typical));
    values(found).into_iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() <= tolerance(wanted))
}

#[test]
fn results_are_right() {
    check_each(&entries(), |(name, line)| {
        let stages = generate(line, Arch(90)).plan.stages;
        if stages.iter().any(|stage| stage.row_count() * stage.row_len() > most_points(u64::MAX)) {
            skipped(&format!("running {name}, which needs a GPU or a larger FUSE_TEST_POINTS"));
            return Ok(());
        }
        check_against_cpu(line, 0, are_close)
    });
}
