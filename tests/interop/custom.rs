//! Users' own functions.

use gpu_fuse::{
    Arch, ArraySpec, DType, ErrorKind, InputSpec, Program, Result, bf16, compile_cubin, custom, fuse,
};

use crate::{device, refused, skip};

/// Two of them have a helper of the same name, and one a macro that would wreck a kernel.
fn define() -> Result<()> {
    let gcd = "#define fuse @
        __device__ unsigned step(unsigned a, unsigned b) { return a % b; }
        __device__ unsigned gcd(unsigned a, unsigned b) {
            while (b) { unsigned rest = step(a, b); a = b; b = rest; }
            return a;
        }";
    let mix = "__device__ float step(float a, float b) { return b - a; }
        __device__ float mix(float a, float b, float t) { return a + step(a, b) * t; } // no newline";
    let euclid = |mut a: u32, mut b: u32| {
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a
    };
    // SAFETY: none touches memory or panics.
    unsafe {
        custom::define("gcd", gcd, euclid)?;
        custom::define("mix", mix, |a: f32, b: f32, t: f32| a + (b - a) * t)?;
        custom::define("recip", "template <class T> __device__ T recip(T x) { return 1 / x; }", f64::recip)
    }
}

#[test]
fn all_front_ends_fuse_it_into_one_kernel() -> Result<()> {
    define()?;
    let device = device();
    let values: Vec<f32> = (0..1000).map(|n| n as f32).collect();
    let (x, t) = (device.upload(&values)?, 0.25);
    assert_eq!(fuse! { sum(custom::mix(x, -x, t)) }?.item::<f32>()?, 249_750.0);
    assert_eq!(device.stats().launches, 1);

    let parsed = Program::parse("sum(custom::mix(x, -x, t))")?;
    let built = Program::build(|b| {
        let x = b.input("x");
        b.output(b.call("custom::mix", [x, -x, b.input("t")]).sum());
    })?;
    let printed = Program::parse(&parsed.graph().to_string())?;
    for program in [&built, &printed, gpu_fuse::program! { sum(custom::mix(x, -x, t)) }?, &parsed.unfused()] {
        assert_eq!(program.graph(), parsed.graph());
        assert_eq!(program.call(&[(&x).into(), t.into()])?[0].item::<f32>()?, 249_750.0);
    }
    Ok(())
}

#[test]
fn it_may_combine_a_reduction_and_map_a_filtered_value() -> Result<()> {
    define()?;
    let x = device().upload(&(0..50_000u32).map(|n| 42 * (n % 97 + 2)).collect::<Vec<_>>())?;
    let (common, some) = fuse! {
        (reduce(x, 0, |a, b| custom::gcd(a, b)), custom::gcd(filter(x[..4], x[..4] > 100), 12))
    }?;
    assert_eq!((common.item::<u32>()?, some.to_vec::<u32>()?), (42, vec![6, 12, 6]));
    Ok(())
}

#[test]
fn arguments_are_promoted_but_never_narrowed() -> Result<()> {
    define()?;
    let device = device();
    let (halves, bytes) = (device.upload(&[bf16::from_f32(2.0)])?, device.upload(&[4u8])?);
    let (narrow, wide, integer, scalar) = fuse! {
        (custom::mix(halves, 4, 0.5), custom::recip(halves), custom::gcd(bytes, 1002), custom::recip(8))
    }?;
    assert_eq!((narrow.item::<bf16>()?.to_f32(), wide.item::<f64>()?), (3.0, 0.5));
    assert_eq!((integer.item::<u32>()?, scalar.item::<f64>()?), (2, 0.125));
    refused(fuse! { custom::mix(wide, 0, 0) }, ErrorKind::Type, "that f32 can hold, found f64");
    refused(fuse! { custom::gcd(bytes as i32, 1) }, ErrorKind::Type, "that u32 can hold, found i32");
    refused(fuse! { custom::gcd(bytes, 1.5) }, ErrorKind::Type, "that u32 can hold");
    refused(fuse! { custom::gcd(bytes, -1) }, ErrorKind::Type, "-1");
    Ok(())
}

#[test]
fn mistakes_of_name_and_arity_are_errors() -> Result<()> {
    define()?;
    refused(fuse! { custom::gdc(1, 2) }, ErrorKind::Syntax, "did you mean `gcd`?");
    refused(fuse! { custom::gcd(1) }, ErrorKind::Syntax, "`custom::gcd` takes 2 arguments");
    refused(Program::parse("custom::gcd"), ErrorKind::Syntax, "expected `(`");
    // SAFETY: neither is accepted.
    unsafe {
        refused(custom::define("gcd", "", u32::min), ErrorKind::Argument, "already defined");
        refused(custom::define("a b", "", u32::min), ErrorKind::Argument, "cannot name");
    }
    Ok(())
}

#[test]
fn macros_may_call_it_from_several_contexts() -> Result<()> {
    macro_rules! with_six {
        ($value:expr) => {
            fuse! { custom::gcd($value, 6) }
        };
    }
    define()?;
    assert_eq!(with_six!(custom::gcd(8, 12))?.item::<u32>()?, 2);
    Ok(())
}

#[test]
fn nvrtc_compiles_it_and_blames_the_users_own_line() -> Result<()> {
    if let Err(error) = gpu_fuse::nvrtc_info() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "CI must have NVRTC: {error}");
        skip("NVRTC");
        return Ok(());
    }
    define()?;
    // SAFETY: it does not compile.
    unsafe {
        custom::define("broken", "__device__ float broken(float x) {\n    return x + y;\n}", f32::abs)
    }?;
    let x = ArraySpec { dtype: DType::U32, shape: vec![100], strides: vec![1], misalignment: 0 };
    let compile = |text| {
        let compiled = Program::parse(text)?.generate(&[InputSpec::Array(x.clone())], Arch::default())?;
        compile_cubin(&compiled.kernels[0], Arch::default())
    };
    compile("sum(custom::recip(custom::mix(custom::gcd(x, 6), x, 0.5)))")?;
    for words in ["custom::broken(2): error", "return x + y;"] {
        refused(compile("custom::broken(x)"), ErrorKind::Device, words);
    }
    Ok(())
}
