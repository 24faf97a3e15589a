//! A program with a source for each of its inputs: what `PROGRAM ARG...` means to every command.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gpu_fuse::{Arg, Device, InputSpec, Program};

use crate::argument::{Source, Value};

pub struct Call {
    pub program: Program,
    /// In the order of the program's inputs.
    sources: Vec<Source>,
}

impl Call {
    /// Reads `PROGRAM`, which is text or `@FILE`, and the `NAME=VALUE` arguments.
    pub fn parse(program: &str, arguments: &[String]) -> Result<Call> {
        let program = match program.strip_prefix('@') {
            Some(path) => {
                Program::parse(&read_text(Path::new(path))?).with_context(|| format!("in {path}"))?
            }
            None => Program::parse(program)?,
        };
        let named = arguments.iter().map(|argument| {
            let Some((name, value)) = argument.split_once('=') else {
                bail!("`{argument}` is not NAME=VALUE\nhelp: write x=data.npy, x=0.5 or 'x=f32[1024,4096]'");
            };
            Ok((name.trim(), Source::parse(value).with_context(|| format!("argument `{name}`"))?))
        });
        Call::new(program, named.collect::<Result<_>>()?)
    }

    /// Matches `named` to the program's inputs, one to one.
    pub fn new(program: Program, mut named: Vec<(&str, Source)>) -> Result<Call> {
        let inputs = program.inputs();
        let place = |name: &str| inputs.iter().position(|input| input == name);
        if let Some((name, _)) = named.iter().find(|(name, _)| place(name).is_none()) {
            let known = if inputs.is_empty() { "none".to_owned() } else { inputs.join(", ") };
            bail!("the program has no input `{name}`\nhelp: its inputs are: {known}");
        }
        for input in inputs {
            let count = named.iter().filter(|(name, _)| name == input).count();
            ensure!(count < 2, "`{input}` is given {count} times");
            ensure!(
                count > 0,
                "the input `{input}` has no value\nhelp: add {input}=FILE.npy, {input}=NUMBER or '{input}=f32[1024]'"
            );
        }
        named.sort_by_key(|(name, _)| place(name));
        let sources = named.into_iter().map(|(_, source)| source).collect();
        Ok(Call { program, sources })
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

/// The text of a file: UTF-8, or whatever its byte-order mark says, with any kind of line ending.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !malformed,
        "cannot read {}: it is not valid {}\nhelp: save it as UTF-8",
        path.display(),
        encoding.name()
    );
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
