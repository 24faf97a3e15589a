//! The Python module. Arrays come and go through DLPack, and work is queued on the caller's stream.
//!
//! The interpreter's lock is released for whatever may compile, wait or run on the CPU.

mod arguments;
mod array;
mod error;
mod library;
mod operator;
mod program;
mod results;
mod streams;
mod tape;
mod torch;
mod tracing;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        array::Array,
        program::{Program, compile},
        streams::synchronize,
        tracing::{build, describe, dtypes, functions},
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
