//! The manual agrees with the function table and the limits, and its programs run.

use gpu_fuse::{Arg, Device, Program};
use gpu_fuse_core::{Function, limits};

const LANGUAGE: &str = include_str!("../../docs/language.md");
const NUMPY: &str = include_str!("../../docs/numpy.md");

/// The lines of the section under `heading`.
fn section<'a>(page: &'a str, heading: &'a str) -> impl Iterator<Item = &'a str> {
    page.lines().skip_while(move |line| *line != heading).skip(1).take_while(|line| !line.starts_with("## "))
}

#[test]
fn the_function_tables_have_each_function_as_it_is_defined() {
    let row = |function: Function| {
        let options = function.options().iter().map(|option| match function.requires(option) {
            true => format!("**`{option}`**"),
            false => format!("`{option}`"),
        });
        let options = options.collect::<Vec<_>>().join(", ");
        let options = if options.is_empty() { options } else { format!(" Options: {options}.") };
        format!(
            "| `{}({})` | {}{options} |",
            function.name(),
            function.parameters().join(", "),
            function.doc()
        )
    };
    let named = Function::all().filter(|function| function.name().starts_with(char::is_alphabetic));
    let expected: Vec<_> = named.map(row).collect();
    let found: Vec<_> = section(LANGUAGE, "## Functions").filter(|line| line.starts_with("| `")).collect();
    let missing: Vec<_> = expected.iter().map(String::as_str).filter(|row| !found.contains(row)).collect();
    assert!(missing.is_empty(), "docs/language.md needs these rows:\n{}", missing.join("\n"));
    assert_eq!(found.len(), expected.len(), "docs/language.md has rows for functions that do not exist");
}

#[test]
fn the_operator_table_has_each_operator() {
    let table = section(LANGUAGE, "## Operators").collect::<String>().replace("\\|", "|");
    for symbol in Function::all().map(Function::name).filter(|name| !name.starts_with(char::is_alphabetic)) {
        assert!(table.contains(&format!("`{symbol}`")), "{symbol}");
    }
}

#[test]
fn the_limits_are_those_enforced() {
    let stated: Vec<u64> = section(LANGUAGE, "## Limits")
        .filter_map(|line| line.strip_suffix(" |")?.rsplit("| ").next()?.replace(',', "").parse().ok())
        .collect();
    let enforced = [
        limits::MAX_ARRAYS,
        limits::MAX_LIST_ARRAYS,
        limits::MAX_INPUTS,
        limits::MAX_RANK,
        limits::MAX_ELEMENTS.ilog2() as usize,
        limits::MAX_SORTED_ROW,
        limits::MAX_OPERATIONS,
        limits::MAX_NESTING,
        limits::MAX_EXPANSION,
        limits::MAX_SOURCE_BYTES,
        limits::MAX_TOKEN_BYTES,
    ];
    assert_eq!(stated, enforced.map(|limit| limit as u64));
}

#[test]
fn the_translations_from_numpy_run() {
    let rows = section(NUMPY, "## Translations").filter(|line| line.starts_with("| "));
    let programs: Vec<_> = rows.filter_map(|row| row.strip_suffix("` |")?.rsplit("| `").next()).collect();
    assert!(programs.len() > 30);
    let device = Device::auto().unwrap();
    let floats = |shape: &[usize]| device.upload_shaped(&vec![0.5f32; shape.iter().product()], shape);
    let array = |name: &String| match name.as_str() {
        "m" | "n" | "seed" => None,
        "i" | "offsets" => Some(device.upload(&[0, 1])),
        "j" => Some(device.upload_shaped(&[1; 4], &[2, 2])),
        "mask" => Some(device.upload(&[true, false])),
        "x" | "y" => Some(floats(&[2, 2])),
        "t" => Some(floats(&[2, 2, 2])),
        _ => Some(floats(&[2])),
    };
    for text in programs {
        let program = Program::parse(&text.replace("\\|", "|")).unwrap();
        let mut arrays: Vec<_> =
            program.inputs().iter().map(|name| array(name).map(Result::unwrap)).collect();
        let arguments: Vec<_> =
            arrays.iter_mut().map(|array| array.as_mut().map_or(2.into(), Arg::from)).collect();
        let outputs = program.call_on(&device, &arguments).unwrap();
        assert!(outputs.iter().all(|output| output.to_bytes().is_ok()), "{text}");
    }
}
