//! A program with a source for each of its inputs: what `PROGRAM ARG...` means to every command.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use gpu_fuse::{Arg, Device, InputSpec, Program};

use crate::ARGUMENT_HELP;
use crate::argument::{Source, Value};

pub struct Call {
    pub program: Program,
    /// In the order of the program's inputs.
    sources: Vec<Source>,
}

impl Call {
    /// Reads `PROGRAM`, which is text or `@FILE`, and the `NAME=VALUE` arguments.
    pub fn parse(program: &str, arguments: &[String]) -> Result<Call> {
        let program = parse_program(program)?;
        let named = arguments.iter().map(|argument| {
            let (name, value) = argument.split_once('=').with_context(|| {
                format!("`{argument}` is not NAME=VALUE\nhelp: write x=data.npy, x=0.5 or 'x=f32[1024,4096]'")
            })?;
            Ok((name.trim(), value))
        });
        let values = program
            .in_order(&named.collect::<Result<Vec<_>>>()?)
            .map_err(|error| anyhow!("{error}\nnote: give each input as {ARGUMENT_HELP}"))?;
        Call::new(program, values, Source::parse)
    }

    /// Reads each of `values`, which are in the order of the program's inputs.
    pub fn new<T>(program: Program, values: Vec<T>, read: impl Fn(T) -> Result<Source>) -> Result<Call> {
        let named = program.inputs().iter().zip(values);
        let sources = named.map(|(name, value)| read(value).with_context(|| format!("argument `{name}`")));
        Ok(Call { sources: sources.collect::<Result<_>>()?, program })
    }

    pub fn specs(&self) -> Vec<InputSpec> {
        self.sources.iter().map(Source::spec).collect()
    }

    /// Reads or makes every input on `device`.
    pub fn load(&self, device: &Device) -> Result<Vec<Value>> {
        let inputs = self.program.inputs().iter().zip(&self.sources);
        inputs
            .map(|(name, source)| source.load(name, device).with_context(|| format!("argument `{name}`")))
            .collect()
    }

    pub fn lend<'a>(&self, values: &'a mut [Value]) -> Vec<Arg<'a>> {
        let graph = self.program.graph();
        values.iter_mut().enumerate().map(|(input, value)| value.lend(graph.assigns(input))).collect()
    }
}

fn parse_program(text: &str) -> Result<Program> {
    if let Some(path) = text.strip_prefix('@') {
        return Program::parse(&read_text(Path::new(path))?).with_context(|| format!("in {path}"));
    }
    Program::parse(text).map_err(|error| match Path::new(text).is_file() {
        true => {
            anyhow!("`{text}` is a file, not a program\nhelp: to read the program from it, write @{text}")
        }
        false => error.into(),
    })
}

/// The text of a file: UTF-8, or whatever its byte-order mark says.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !malformed,
        "cannot read {}: it is not valid {}\nhelp: save it as UTF-8",
        path.display(),
        encoding.name()
    );
    Ok(text.into_owned())
}
