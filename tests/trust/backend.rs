//! The ways to run a case: on a device or in the emulator, fused or not.

use std::fmt;
use std::iter::zip;

use gpu_fuse::{Arg, Array, Device, Program};
use gpu_fuse_codegen::Arch;
use gpu_fuse_core::{Error, Scalar};

use crate::case::{Case, Input};
use crate::emulator::{self, Machine};
use crate::partitions::PARTITIONS;
use crate::tensor::{Strided, Tensor};
use crate::tools::{device, on_gpu, setting};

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
        match self {
            Backend::Fused => run_on_device(program, case),
            Backend::Unfused => run_on_device(program.unfused(), case),
            Backend::Cpu => Uploaded::new(&Device::cpu(), program, case)?.run(),
            Backend::Emulated(machine) => machine.run(program.graph(), case),
        }
    }
}

/// Runs on the device under test. With `FUSE_TEST_PARTITIONS=1`, each of its green contexts must give the same.
fn run_on_device(program: Program, case: &Case) -> Outcome {
    // A fault is reported to its stream, so each run has its own.
    let run = |device: &Device| Uploaded::new(&device.new_stream()?, program.clone(), case)?.run();
    let whole = run(device());
    if setting("FUSE_TEST_PARTITIONS") != Some(1) {
        return whole;
    }
    for (multiprocessors, share) in &*PARTITIONS {
        let complaint = match (&whole, run(share)) {
            (Ok(whole), Ok(results)) if zip(whole, &results).all(same_bits) => continue,
            (Err(Failure::Error(whole)), Err(Failure::Error(error))) if whole.kind() == error.kind() => {
                continue;
            }
            (_, Ok(_)) => "the results differ from the whole GPU's".to_string(),
            (_, Err(failure)) => failure.to_string(),
        };
        return Err(format!("on {multiprocessors} multiprocessors, {complaint}").into());
    }
    whole
}

/// The sign and payload of a NaN are not specified.
fn same_bits((a, b): (&Tensor, &Tensor)) -> bool {
    let elements = || zip(a.bytes.chunks(a.dtype.size()), b.bytes.chunks(b.dtype.size())).enumerate();
    let both_nan = |index| a.get(index).to_f64().is_nan() && b.get(index).to_f64().is_nan();
    a == b || a.shape == b.shape && elements().all(|(index, (a, b))| a == b || both_nan(index))
}

pub fn download(array: &Array) -> Result<Tensor, Error> {
    Ok(Tensor { dtype: array.dtype(), bytes: array.to_bytes()?, shape: array.shape().to_vec() })
}

enum Argument {
    Scalar(Scalar),
    Array(Array),
    Assigned(Array),
    List(Vec<Array>),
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
            Input::Array(array) if let Some(list) = array.upload_list(device) => list.map(Argument::List),
            Input::Array(Strided { spec, first, memory, .. }) => {
                let memory = device.upload_bytes(spec.dtype, memory, &[memory.len() / spec.dtype.size()])?;
                let array = memory.as_strided(&spec.shape, &spec.strides, *first)?;
                let assigned = program.graph().assigns(position);
                Ok(if assigned { Argument::Assigned(array) } else { Argument::Array(array) })
            }
        };
        let arguments = program.inputs().iter().enumerate().map(argument).collect::<Result<_, Error>>()?;
        Ok(Uploaded { device: device.clone(), program, arguments })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn call(&mut self) -> Result<Vec<Array>, Error> {
        let arguments = self.arguments.iter_mut().map(|argument| match argument {
            Argument::Scalar(scalar) => Arg::from(*scalar),
            Argument::Array(array) => Arg::from(&*array),
            Argument::Assigned(array) => Arg::from(array),
            Argument::List(arrays) => Arg::from(&mut arrays[..]),
        });
        self.program.call_on(&self.device, &arguments.collect::<Vec<_>>())
    }

    pub fn run(mut self) -> Outcome {
        let mut results = self.call()?.iter().map(download).collect::<Result<Vec<_>, _>>()?;
        for &(position, _) in self.program.graph().assignments() {
            match &self.arguments[position] {
                Argument::Assigned(array) => results.push(download(array)?),
                Argument::List(arrays) => {
                    let bytes = arrays.iter().map(Array::to_bytes).collect::<Result<Vec<_>, _>>()?.concat();
                    let shape = vec![arrays.iter().map(Array::len).sum()];
                    results.push(Tensor { dtype: arrays[0].dtype(), shape, bytes });
                }
                _ => {}
            }
        }
        Ok(results)
    }
}
