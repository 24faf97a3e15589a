//! The language's front ends: text, macro and builder.

mod builder;
mod closures;
mod defined;
mod errors;
mod front_ends;
mod layers;
mod limits;
mod loops;
mod macros;
mod manual;
mod printing;
mod syntax;
mod windows;

use gpu_fuse::{Array, Device, Result};
use gpu_fuse_core::{Error, Graph};

#[track_caller]
fn graph(text: &str) -> Graph {
    gpu_fuse_core::syntax::parse(text).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn refusal(text: &str) -> Error {
    match gpu_fuse_core::syntax::parse(text) {
        Ok(graph) => panic!("`{text:.200}` was accepted as `{:.200}`", graph.to_string()),
        Err(error) => error,
    }
}

/// The text of an error that lies over its carets, which must be ASCII.
fn underlined(error: &Error) -> String {
    let printed = error.to_string();
    let excerpt: Vec<_> = printed.lines().filter(|line| line.starts_with("  | ")).collect();
    assert_eq!(excerpt.len(), 2, "no excerpt in: {printed}");
    excerpt[0].chars().zip(excerpt[1].chars()).filter(|&(_, mark)| mark == '^').map(|(c, _)| c).collect()
}

fn array(values: &[f32]) -> Array {
    Device::auto().unwrap().upload(values).unwrap()
}

#[track_caller]
fn values(result: Result<Array>) -> Vec<f32> {
    result.unwrap().to_vec().unwrap()
}
