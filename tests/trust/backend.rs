//! The ways to run a case: on a device or in the emulator, fused or not.

use std::fmt;

use gpu_fuse::{Arg, Array, Device, Program};
use gpu_fuse_codegen::Arch;
use gpu_fuse_core::{Error, Scalar};

use crate::case::{Case, Input};
use crate::emulator::{self, Machine};
use crate::tensor::{Strided, Tensor};
use crate::tools::{device, on_gpu};

/// The program's outputs, then the arrays that it assigns.
pub type Outcome = Result<Vec<Tensor>, Failure>;

#[derive(Debug)]
pub enum Failure {
    /// The product gave an error, which may be the right answer.
    Error(Error),
    /// Something that is never right: a crash, a deadlock, a stray write.
    Broken(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Error(error)
    }
}

impl From<String> for Failure {
    fn from(what: String) -> Failure {
        Failure::Broken(what)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failure::Error(error) => write!(f, "{error}"),
            Failure::Broken(what) => f.write_str(what),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Backend {
    /// The device under test.
    Fused,
    /// The device under test, with a kernel for each operation.
    Unfused,
    /// The CPU device, while a GPU is under test.
    Cpu,
    Emulated(Machine),
}

impl Backend {
    /// The device under test, and the other implementation that this machine can run.
    pub fn both(seed: u64) -> Vec<Backend> {
        let other = if on_gpu() { Some(Backend::Cpu) } else { Backend::emulated(Arch(90), seed) };
        [Backend::Fused].into_iter().chain(other).collect()
    }

    /// [`Backend::both`], and the unfused run.
    pub fn all(seed: u64) -> Vec<Backend> {
        [Backend::both(seed), vec![Backend::Unfused]].concat()
    }

    pub fn emulated(arch: Arch, seed: u64) -> Option<Backend> {
        emulator::available().then(|| Backend::Emulated(Machine::new(arch, seed)))
    }

    pub fn run(self, case: &Case) -> Outcome {
        let program = Program::parse(&case.program)?;
        // A fault is reported to its stream, so each run has its own.
        match self {
            Backend::Fused => Uploaded::new(&device().new_stream()?, program, case)?.run(),
            Backend::Unfused => Uploaded::new(&device().new_stream()?, program.unfused(), case)?.run(),
            Backend::Cpu => Uploaded::new(&Device::cpu(), program, case)?.run(),
            Backend::Emulated(machine) => machine.run(program.graph(), case),
        }
    }
}

pub fn download(array: &Array) -> Result<Tensor, Error> {
    Ok(Tensor { dtype: array.dtype(), bytes: array.to_bytes()?, shape: array.shape().to_vec() })
}

enum Argument {
    Scalar(Scalar),
    Array(Array),
    Assigned(Array),
}

/// A program whose inputs are on a device.
pub struct Uploaded {
    device: Device,
    program: Program,
    arguments: Vec<Argument>,
}

impl Uploaded {
    pub fn new(device: &Device, program: Program, case: &Case) -> Result<Uploaded, Error> {
        let argument = |(position, name): (usize, &String)| match case.input(name) {
            Input::Scalar(scalar) => Ok(Argument::Scalar(*scalar)),
            Input::Array(Strided { spec, first, memory }) => {
                let memory = device.upload_bytes(spec.dtype, memory, &[memory.len() / spec.dtype.size()])?;
                let array = memory.as_strided(&spec.shape, &spec.strides, *first)?;
                let assigned = program.graph().assigns(position);
                Ok(if assigned { Argument::Assigned(array) } else { Argument::Array(array) })
            }
        };
        let arguments = program.inputs().iter().enumerate().map(argument).collect::<Result<_, Error>>()?;
        Ok(Uploaded { device: device.clone(), program, arguments })
    }

    pub fn call(&mut self) -> Result<Vec<Array>, Error> {
        let arguments = self.arguments.iter_mut().map(|argument| match argument {
            Argument::Scalar(scalar) => Arg::from(*scalar),
            Argument::Array(array) => Arg::from(&*array),
            Argument::Assigned(array) => Arg::from(array),
        });
        self.program.call_on(&self.device, &arguments.collect::<Vec<_>>())
    }

    fn run(mut self) -> Outcome {
        let mut results = self.call()?;
        for &(position, _) in self.program.graph().assignments() {
            if let Argument::Assigned(array) = &self.arguments[position] {
                results.push(array.clone());
            }
        }
        Ok(results.iter().map(download).collect::<Result<_, _>>()?)
    }
}
