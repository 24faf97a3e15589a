//! Any well-formed program, on any inputs, is an error or CUDA: the checker and generator never panic.
//!
//! The bytes choose productions of the grammar, so that nearly every run gets past the parser.
//! With `FUZZ_PRINT` set, each case is printed before it runs.

#![no_main]

use arbitrary::{Result, Unstructured};
use gpu_fuse_codegen::{Arch, generate};
use gpu_fuse_core::syntax::parse;
use gpu_fuse_core::{ArraySpec, DType, Function, InputSpec, Scalar};

const NAMES: &[&str] = &["x", "y", "z", "k"];
const NUMBERS: &[&str] = &[
    "0",
    "1",
    "-1",
    "2",
    "-2",
    "3",
    "64",
    "4096",
    "2147483648",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "0.5",
    "-0.0",
    "1e300",
    "INF",
    "NAN",
    "true",
    "false",
    "k",
    "size(x)",
    "shape(x)[-1]",
    "{ let [_, n] = shape(y); n }",
];
const EXTENTS: &[usize] = &[1, 2, 3, 0, 64, 33, 1000, 4096, 50257, 1 << 20, (1 << 32) + 1];

fn joined(
    u: &mut Unstructured,
    most: usize,
    mut item: impl FnMut(&mut Unstructured) -> Result<String>,
) -> Result<String> {
    Ok((0..u.int_in_range(1..=most)?).map(|_| item(u)).collect::<Result<Vec<_>>>()?.join(", "))
}

fn number(u: &mut Unstructured) -> Result<String> {
    Ok(u.choose(NUMBERS)?.to_string())
}

fn subscript(u: &mut Unstructured) -> Result<String> {
    let form = u.choose(&["..", "...", "None", "$", "$..", "..$", "..;$", "$..$;$"])?;
    (0..3).try_fold(form.to_string(), |text, _| Ok(text.replacen('$', &number(u)?, 1)))
}

fn expression(u: &mut Unstructured, names: &[&str], depth: usize) -> Result<String> {
    let inner = |u: &mut Unstructured| expression(u, names, depth - 1);
    Ok(match u.int_in_range(0..=if depth == 0 { 2 } else { 11 })? {
        0 | 1 => u.choose(names)?.to_string(),
        2 => number(u)?,
        3 => format!("({} as {})", inner(u)?, u.choose(DType::ALL)?),
        4 => format!("(if {} > 0 {{ {} }} else {{ {} }})", inner(u)?, inner(u)?, inner(u)?),
        5 => format!("({})[{}]", inner(u)?, joined(u, 3, subscript)?),
        6 => format!("({} {} {})", inner(u)?, u.choose(&["+", "*", "/", "<"])?, inner(u)?),
        _ => call(u, names, depth - 1)?,
    })
}

fn call(u: &mut Unstructured, names: &[&str], depth: usize) -> Result<String> {
    let function = *u.choose(&Function::all().collect::<Vec<_>>())?;
    let argument = |u: &mut Unstructured, role: &str| match role {
        "shape" if u.ratio(1, 5)? => Ok(format!("shape(x)[{}]", subscript(u)?)),
        "width" | "items" if u.ratio(1, 3)? => {
            Ok(format!("[{}]", joined(u, 2, |u| Ok(format!("[{}]", joined(u, 2, number)?)))?))
        }
        "width" | "size" | "step" => Ok(format!("[{}]", joined(u, 2, number)?)),
        "mode" => Ok(format!("{:?}", u.choose(&["constant", "edge", "reflect", "wrap"])?)),
        "dtype" => Ok(u.choose(&["f16", "f32", "i64"])?.to_string()),
        "shape" | "axes" => Ok(format!("[{}]", joined(u, 3, number)?)),
        "axis" if u.ratio(1, 5)? => Ok(format!("[{}]", joined(u, 2, number)?)),
        "arrays" | "items" => Ok(format!("[{}]", joined(u, 3, |u| expression(u, names, depth))?)),
        "combine" => Ok(format!("|a, b| {}", expression(u, &["a", "b", "k"], depth)?)),
        "keepdims" | "exclusive" | "reverse" => Ok("true".to_owned()),
        "axis" | "n" | "bins" | "length" | "init" => number(u),
        _ => expression(u, names, depth),
    };
    let mut arguments =
        function.parameters().iter().map(|role| argument(u, role)).collect::<Result<Vec<_>>>()?;
    for option in function.options() {
        if function.requires(option) || u.ratio(1, 3)? {
            arguments.push(format!("{option} = {}", argument(u, option)?));
        }
    }
    let name = function.name();
    Ok(match arguments.as_slice() {
        [x] if name == "shape" => format!("shape({x})[{}]", number(u)?),
        _ if name.starts_with(char::is_alphabetic) => format!("{name}({})", arguments.join(", ")),
        [operand] => format!("({name}{operand})"),
        _ => format!("({})", arguments.join(&format!(" {name} "))),
    })
}

fn program(u: &mut Unstructured) -> Result<String> {
    let mut text = String::from(if u.arbitrary()? { "#![fast_math] " } else { "" });
    for _ in 0..u.int_in_range(0..=3)? {
        text += &format!("{} = {}; ", u.choose(&["let z", "let z", "let y", "x"])?, expression(u, NAMES, 3)?);
    }
    Ok(format!("{text}({})", joined(u, 3, |u| expression(u, NAMES, 4))?))
}

/// Arrays take their extents from the end of `common`, so that they often broadcast.
fn array(u: &mut Unstructured, common: &[usize]) -> Result<InputSpec> {
    let shape = common[u.int_in_range(0..=common.len())?..].iter();
    let shape = shape.map(|&extent| Ok(if u.ratio(7, 8)? { extent } else { *u.choose(EXTENTS)? }));
    let shape = shape.collect::<Result<Vec<_>>>()?;
    let mut spec = ArraySpec::contiguous(*u.choose(DType::ALL)?, &shape);
    if u.arbitrary()? {
        spec.misalignment = spec.dtype.size();
        spec.strides.reverse();
        for stride in &mut spec.strides {
            *stride = stride.wrapping_mul(*u.choose(&[1, 0, -1, 2])?);
        }
    }
    Ok(InputSpec::Array(spec))
}

fn run(u: &mut Unstructured) -> Result<()> {
    let common =
        (0..u.int_in_range(0..=4)?).map(|_| u.choose(EXTENTS).copied()).collect::<Result<Vec<_>>>()?;
    let scalar = *u.choose(&[
        Scalar::Int(2),
        Scalar::Int(0),
        Scalar::Int(-1),
        Scalar::Float(0.5),
        Scalar::Bool(true),
    ])?;
    let specs = [array(u, &common)?, array(u, &common)?, array(u, &common)?, InputSpec::Scalar(scalar)];
    let (arch, fuse) = (Arch(*u.choose(&[90, 75])?), u.ratio(7, 8)?);
    let text = program(u)?;
    let Ok(graph) = parse(&text) else { return Ok(()) };
    let spec =
        |name: &String| NAMES.iter().position(|known| known == name).map(|position| specs[position].clone());
    let inputs: Vec<_> = graph.inputs().iter().filter_map(spec).collect();
    if std::env::var_os("FUZZ_PRINT").is_some() {
        eprintln!("{graph}\n{:?} = {inputs:?}, {arch}, fuse = {fuse}", graph.inputs());
    }
    match generate(&graph, &inputs, arch, fuse) {
        Ok(compiled) => assert!(!fuse || compiled.kernels.len() <= 1, "a fused program is one kernel"),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = run(&mut Unstructured::new(bytes));
});
