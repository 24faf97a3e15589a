//! Programs, and the ways to call them.

mod arguments;
mod builder;
pub(crate) mod call;
mod derivative;
pub(crate) mod lists;
mod outline;
pub(crate) mod prepared;
mod sharded;
mod streaming;
mod warm_up;

use std::fmt;
use std::sync::Arc;

use gpu_fuse_codegen::{Arch, Compiled, Generator};
use gpu_fuse_core::{Graph, InputSpec, Result};

use crate::{Arg, Array, Device};
use call::{Outputs, Targets};
pub use derivative::Derivative;
pub use outline::{Kept, Outline};
use prepared::Recent;
pub use sharded::Sharded;
pub use streaming::{HostArray, HostOutput};

/// A parsed program, which remembers how to launch itself for the layouts that it has met lately.
/// Clones share that memory, and any number of threads may call one program.
///
/// ```
/// use gpu_fuse::{Device, Program};
///
/// let x = Device::auto()?.upload(&[1.0f32, -2.0, 3.0])?;
/// let program = Program::parse("sum(abs(x)) * scale")?;
/// let outputs = program.run(&[("x", (&x).into()), ("scale", 2.0.into())])?;
/// assert_eq!(outputs[0].item::<f32>()?, 12.0);
/// # Ok::<(), gpu_fuse::Error>(())
/// ```
#[derive(Clone)]
pub struct Program {
    graph: Arc<Graph>,
    fuse: bool,
    generator: Arc<Generator>,
    recent: Arc<Recent>,
}

impl From<Graph> for Program {
    fn from(graph: Graph) -> Program {
        let graph = Arc::new(graph);
        Program {
            generator: Arc::new(Generator::new(graph.clone())),
            graph,
            fuse: true,
            recent: Arc::default(),
        }
    }
}

impl Program {
    /// Parses the text of a program. Dtypes and shapes are checked when it is called.
    pub fn parse(text: &str) -> Result<Program> {
        gpu_fuse_core::syntax::parse(text).map(Program::from)
    }

    /// The program as a graph.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The names of its inputs, in the order that [`call`](Program::call) takes them.
    pub fn inputs(&self) -> &[String] {
        self.graph.inputs()
    }

    /// The same program, run as one kernel for each operation. It gives the baseline that fusing is measured against.
    pub fn unfused(&self) -> Program {
        Program { fuse: false, recent: Arc::default(), ..self.clone() }
    }

    /// Whether it runs as one kernel: all do but those from [`unfused`](Program::unfused).
    pub fn is_fused(&self) -> bool {
        self.fuse
    }

    /// Calls it with arguments by name.
    pub fn run(&self, args: &[(&str, Arg<'_>)]) -> Result<Vec<Array>> {
        self.call(&self.in_order(args)?)
    }

    /// Calls it with arguments in the order of [`inputs`](Program::inputs).
    ///
    /// It runs where its arrays are: on the stream of the first that is not on its GPU's default
    /// stream, if there is one. With no array it runs on [`Device::auto`].
    pub fn call(&self, args: &[Arg<'_>]) -> Result<Vec<Array>> {
        self.execute(None, args, Targets::default(), |outputs| outputs.collect())
    }

    /// [`call`](Program::call) on `device`, which must hold the arrays and may be another stream than theirs.
    pub fn call_on(&self, device: &Device, args: &[Arg<'_>]) -> Result<Vec<Array>> {
        self.execute(Some(device), args, Targets::default(), |outputs| outputs.collect())
    }

    /// [`call`](Program::call) for a program with `N` outputs.
    #[inline]
    pub fn call_fixed<const N: usize>(&self, args: &[Arg<'_>]) -> Result<[Array; N]> {
        self.expect_outputs(N)?;
        self.execute(None, args, Targets::default(), |mut outputs: Outputs<'_>| {
            std::array::from_fn(|_| outputs.next().expect("the outputs were counted"))
        })
    }

    /// [`call`](Program::call), with the results written over `outputs`. Each has its result's
    /// dtype and shape, is contiguous, starts at a multiple of 16 bytes and overlaps no argument.
    /// To write to any other view, assign it in the program.
    pub fn call_into(&self, args: &[Arg<'_>], outputs: &mut [&mut Array]) -> Result<()> {
        self.expect_outputs(outputs.len())?;
        self.execute(None, args, Targets { arrays: outputs, take_filtered: false }, |_| ())
    }

    /// The plan and kernels for `inputs` on `arch`. It needs no GPU.
    pub fn generate(&self, inputs: &[InputSpec], arch: Arch) -> Result<Compiled> {
        self.generate_for(inputs, arch.into())
    }

    fn generate_for(&self, inputs: &[InputSpec], gpu: gpu_fuse_codegen::Gpu) -> Result<Compiled> {
        self.expect_arguments(inputs.len())?;
        self.generator.generate(inputs, gpu, self.fuse).map_err(|error| self.graph.locate(error))
    }

    /// The CUDA source for `inputs` on `arch`. It needs no GPU.
    pub fn cuda_source(&self, inputs: &[InputSpec], arch: Arch) -> Result<String> {
        let sources: Vec<_> =
            self.generate(inputs, arch)?.kernels.into_iter().map(|kernel| kernel.source).collect();
        Ok(sources.join("\n"))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outputs: Vec<_> = self.graph.outputs().iter().map(|&id| self.graph.describe(id)).collect();
        f.debug_struct("Program")
            .field("inputs", &self.inputs())
            .field("outputs", &outputs)
            .finish_non_exhaustive()
    }
}
