//! What a program will do on a GPU, before it runs: as text, as a graph, and as figures to assert on.
//!
//! ```
//! use gpu_fuse::{Arch, ArraySpec, DType, InputSpec, Program};
//!
//! let x = InputSpec::Array(ArraySpec::contiguous(DType::BF16, &[32768, 4096]));
//! let explanation = Program::parse("softmax(x)")?.explain(&[x], Arch::default())?;
//! assert_eq!(explanation.passes_over("x"), Some(1));
//! assert_eq!(explanation.cost.traffic.total(), 2 * 32768 * 4096 * 2);
//! println!("{explanation}");
//! # Ok::<(), gpu_fuse::Error>(())
//! ```

mod cache;
mod dot;
mod findings;
mod loops;
mod products;
mod resources;
#[cfg(test)]
mod tests;
mod text;
mod time;
pub(crate) mod traffic;

pub use gpu_fuse_codegen::{
    Cover, Cut, Home, Loads, LoopHome, Patch, RowOrder, Schedule, Scope, Sharing, Split, Stores, Tiling, Walk,
};
pub use resources::Resources;
pub use text::Bytes;
pub use traffic::Traffic;

use crate::{Arch, ArraySpec, Compiled, InputSpec, Program, Result};

/// The outcome of [`Program::explain`]. It prints as `fuse explain` does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The architecture that it holds for.
    pub arch: Arch,
    /// The plan and its kernel, with the grid and each stage's [`Schedule`].
    pub compiled: Compiled,
    /// How each array input is read.
    pub inputs: Vec<InputUse>,
    /// What a call costs.
    pub cost: Cost,
    /// What a call would cost with a kernel for each operation, unless that is past a limit.
    pub unfused: Option<Cost>,
    /// The bytes that the inputs and outputs need: what any kernel would have to move.
    pub needed: Traffic,
    /// The device time of a kernel that only moved those bytes on an H100, in microseconds.
    pub least_us: f64,
    /// A rough estimate of this kernel's device time on an H100, in microseconds.
    pub expected_us: f64,
    /// What costs speed, a sentence for each: the causes of an expected time over twice the least, and awkward layouts.
    pub slowdowns: Vec<String>,
    program: Program,
}

/// What one call costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost {
    /// The number of kernel launches.
    pub launches: usize,
    /// The bytes that it moves through the GPU's memory: all but the repeated reads that the cache serves.
    pub traffic: Traffic,
    /// The memory that it needs beyond its inputs and outputs, in bytes.
    pub scratch_bytes: usize,
}

/// How one array input is read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InputUse {
    /// Its name in the program.
    pub name: String,
    /// Its dtype and layout.
    pub spec: ArraySpec,
    /// How many times the part of it that the program uses is gone through, whether or not the cache has it.
    pub passes: usize,
    /// The bytes of it that memory delivers, in all passes.
    pub bytes_read: u64,
    /// Why one pass is not enough. It is empty where one is.
    pub reasons: Vec<String>,
}

impl Cost {
    fn of(compiled: &Compiled) -> Cost {
        Cost {
            launches: compiled.kernels.len(),
            traffic: Traffic::of(&traffic::scheduled_walks(compiled)),
            scratch_bytes: compiled.working_bytes(),
        }
    }
}

impl Program {
    /// What a call with `inputs`, in the order of [`inputs`](Program::inputs), does on an `arch` GPU.
    /// It needs no GPU. [`Arg::spec`](crate::Arg::spec) describes an array or scalar that you have.
    pub fn explain(&self, inputs: &[InputSpec], arch: Arch) -> Result<Explanation> {
        let compiled = self.generate(inputs, arch)?;
        let survey = findings::Survey::new(self.graph(), &compiled);
        Ok(Explanation {
            arch,
            inputs: survey.input_uses(inputs),
            cost: Cost::of(&compiled),
            unfused: self.unfused().generate(inputs, arch).ok().as_ref().map(Cost::of),
            needed: survey.needed,
            least_us: time::least_us(survey.needed),
            expected_us: survey.estimate.total_us(),
            slowdowns: survey.slowdowns(),
            program: self.clone(),
            compiled,
        })
    }
}

impl Explanation {
    /// The most passes over any one input.
    pub fn passes(&self) -> usize {
        self.inputs.iter().map(|input| input.passes).max().unwrap_or(0)
    }

    /// The passes over the array input called `name`, if there is one.
    pub fn passes_over(&self, name: &str) -> Option<usize> {
        self.inputs.iter().find(|input| input.name == name).map(|input| input.passes)
    }
}

/// Each stage's schedule, in the plan's order.
fn schedules(compiled: &Compiled) -> impl Iterator<Item = &Schedule> {
    compiled.kernels.iter().flat_map(|kernel| &kernel.schedules)
}
