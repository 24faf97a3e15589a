//! Suite files: named workloads, each a program with its inputs at several shapes.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gpu_fuse::{Program, Scalar};
use indexmap::IndexMap;
use serde::Deserialize;

use crate::argument::Source;
use crate::call::{Call, read_text};
use crate::random::{Dims, Random};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workload {
    program: String,
    #[serde(default)]
    inputs: toml::Table,
    pub shapes: Vec<Dims>,
}

/// The workloads named in `only`, or all where it is empty, in the file's order.
pub fn read(path: &Path, only: &[String]) -> Result<IndexMap<String, Workload>> {
    let mut suite: IndexMap<String, Workload> = toml::from_str(&read_text(path)?)
        .with_context(|| format!("cannot read the suite {}", path.display()))?;
    ensure!(suite.values().any(|workload| !workload.shapes.is_empty()), "{} has no cases", path.display());
    if let Some(unknown) = only.iter().find(|name| !suite.contains_key(*name)) {
        let names: Vec<_> = suite.keys().map(String::as_str).collect();
        bail!("{} has no workload `{unknown}`\nhelp: it has {}", path.display(), names.join(", "));
    }
    suite.retain(|name, _| only.is_empty() || only.contains(name));
    Ok(suite)
}

impl Workload {
    /// The case with these extents.
    pub fn call(&self, dims: &Dims) -> Result<Call> {
        let program = Program::parse(&self.program)?;
        let named: Vec<_> = self.inputs.iter().map(|(name, value)| (name.as_str(), value)).collect();
        let values = program.in_order(&named)?;
        Call::new(program, values, |value| source(value, dims))
    }
}

fn source(value: &toml::Value, dims: &Dims) -> Result<Source> {
    Ok(match value {
        toml::Value::String(text) => match dims.get(text) {
            Some(&extent) => Source::Number(extent.into()),
            None => Source::Random(Random::parse(text, dims)?),
        },
        toml::Value::Integer(number) => Source::Number(Scalar::from(*number)),
        toml::Value::Float(number) => Source::Number(Scalar::from(*number)),
        toml::Value::Boolean(truth) => Source::Number(Scalar::from(*truth)),
        toml::Value::Array(items) => Source::list(items.iter().map(|item| source(item, dims)))?,
        _ => bail!("it is neither a number nor an array like \"f32[m,n] normal\""),
    })
}
