//! What NVRTC makes of the kernels.

use gpu_fuse::{compile_cubin, nvrtc_info};
use gpu_fuse_codegen::Arch;

use crate::backend::Backend;
use crate::corpus::{entries, generate};
use crate::large;
use crate::oracle::check_line;
use crate::tools::{check_each, missing, on_gpu, skipped};

const UNOPTIMISED: &str = "not optimised";

/// For each generation of GPU. Only `sm_90` is held to no spills, so the large programs are compiled for it alone.
#[test]
fn the_corpus_compiles_without_spills() {
    if on_gpu() {
        return skipped("compiling the corpus for other GPUs, which does not depend on the device");
    }
    if let Err(error) = nvrtc_info() {
        return missing(&format!("compiling the corpus: {error}"));
    }
    let small = entries().into_iter().flat_map(|entry| [75, 80, 90, 120].map(|arch| (entry, Arch(arch))));
    let jobs: Vec<_> = small.chain(large::entries().into_iter().map(|entry| (entry, Arch(90)))).collect();
    check_each(&jobs, |&((name, line), arch)| {
        let kernel = &generate(line, arch).kernels[0];
        let log = compile_cubin(kernel, arch).map_err(|error| format!("{name} for {arch}: {error}"))?.log;
        if log.starts_with(UNOPTIMISED) {
            return Err(format!("{name} for {arch} is {log}"));
        }
        let mut reports = log.lines().filter(|line| line.contains("spill stores")).peekable();
        let clean = reports.peek().is_some() && reports.all(|line| line.contains(" 0 bytes spill stores"));
        (clean || arch != Arch(90)).then_some(()).ok_or(format!("{name} spills:\n{log}"))
    });
}

/// `regressions.txt` has such programs too, so that a GPU checks their results.
#[test]
fn a_negation_that_the_assembler_could_lose_is_hidden_or_not_optimised() {
    if let Err(error) = nvrtc_info() {
        return missing(&format!("compiling negations: {error}"));
    }
    let cases = [
        ("maximum(maximum(-a, b), c)", true),
        ("minimum(minimum(!a + 1, b), c)", true),
        ("most(most(-a, b), c)", true),
        ("most(!a + 1, b) + c", true),
        ("most(most(!a + 1, b), c)", false),
        // The high bit keeps the planner from narrowing the negation, which would hide it.
        ("most(most((-(a as i64 + (1 << 40))) as T, b), c)", false),
        ("most(most(!(a + -1), b), c)", false),
    ];
    let jobs: Vec<_> = cases.into_iter().flat_map(|case| ["i16", "i32"].map(|dtype| (case, dtype))).collect();
    check_each(&jobs, |&((program, optimised), dtype)| {
        let line =
            format!("let most = |p, q| if p > q {{ p }} else {{ q }}; {program} @ a=T[1] b=T[1] c=T[1]");
        let kernel = &generate(&line.replace('T', dtype), Arch(90)).kernels[0];
        let log = compile_cubin(kernel, Arch(90)).map_err(|error| error.to_string())?.log;
        (log.starts_with(UNOPTIMISED) != optimised)
            .then_some(())
            .ok_or(format!("{program} of {dtype}:\n{log}"))
    });
}

/// `count` steps on `x`, each of which is `step` with a constant of its own for `K`.
fn long_program(step: &str, count: usize, input: &str) -> String {
    let steps = (0..count).map(|k| format!("let y = {}; ", step.replace('K', &format!("0.{}", 500 + k))));
    format!("let y = x; {}y @ x={input}", steps.collect::<String>())
}

/// The compiler's time grows faster than the machine code, so the code must not have a copy of a long function for each use.
#[test]
fn many_uses_of_a_long_function_share_its_code() {
    if let Err(error) = nvrtc_info() {
        return missing(&format!("compiling long programs: {error}"));
    }
    const STEPS: usize = 300;
    const MOST_BYTES_A_STEP: usize = 256;
    let cases =
        [("sin(y) * K + x", "f32[1000000]"), ("pow(y, x) + K", "f64[1000]"), ("log(y) + K", "bf16[1000]")];
    check_each(&cases, |(step, input)| {
        let kernel = &generate(&long_program(step, STEPS, input), Arch(90)).kernels[0];
        let bytes = compile_cubin(kernel, Arch(90)).map_err(|error| error.to_string())?.bytes.len();
        (bytes < STEPS * MOST_BYTES_A_STEP).then_some(()).ok_or(format!("{step} takes {bytes} bytes"))
    });
}

#[test]
fn subroutines_give_right_results() {
    for input in ["f32[100]", "f64[100]"] {
        let line = long_program("sin(y) * K + atan2(x, K)", 70, input);
        assert!(generate(&line, Arch(90)).kernels[0].source.contains("call_sin_"));
        check_line(&line, &Backend::both(0)).unwrap();
    }
}
