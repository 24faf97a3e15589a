//! Runs generated CUDA with no GPU: the very text, with the very launch arguments.
//!
//! Each run is a process of its own (runner.cpp). Outputs and scratch start poisoned, inputs are
//! read-only unless they are assigned, and every buffer lies between guards.

mod compiler;
mod self_test;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use gpu_fuse_codegen::{Arch, Argument, Compiled, Gpu, generate, generate_miniature};
use gpu_fuse_core::plan::{BufferId, Role};
use gpu_fuse_core::{Graph, Scalar, TiVec};

use crate::backend::{Failure, Outcome};
use crate::case::{Case, Input};
use crate::lists::Packed;
use crate::tensor::Tensor;
use crate::tools::{missing, on_gpu, skipped};

/// From this many points, optimising a kernel takes less time than it saves.
const LONG_RUN_POINTS: usize = 1 << 20;
/// As a float or an integer it is far from any value that a test expects.
const POISON: u8 = 0x7b;

/// Whether kernels are emulated in this run. If not, it says why.
pub fn available() -> bool {
    if on_gpu() {
        skipped("the emulator, because a GPU runs the kernels");
        return false;
    }
    if !compiler::compiler_is_present() {
        missing("the emulated kernels, which need Linux and g++ 12 or later");
    }
    compiler::compiler_is_present()
}

/// An emulated GPU.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub arch: Arch,
    /// Decides the order of blocks, warps and lanes.
    pub seed: u64,
    /// The most blocks, or clusters, that run at once.
    pub resident: u64,
    pub fuse: bool,
    /// Whether small arrays get the schedules of large ones.
    pub miniature: bool,
}

struct Region {
    name: String,
    writable: bool,
    /// Whether it starts as poison, so that it must be written before it is read. Races are sought in these.
    fresh: bool,
    bytes: Vec<u8>,
}

impl Region {
    fn filled(name: &str, byte: u8, len: usize) -> Region {
        Region { name: name.into(), writable: true, fresh: byte == POISON, bytes: vec![byte; len] }
    }
}

/// A kernel argument: bits, added to the address of a region if there is one.
type Word = (Option<usize>, u64);

struct Launch {
    library: PathBuf,
    /// Blocks, threads per block, blocks per cluster, and bytes of dynamic shared memory.
    geometry: [u32; 4],
    words: Vec<Word>,
}

impl Machine {
    pub fn new(arch: Arch, seed: u64) -> Machine {
        Machine { arch, seed, resident: [3, 1, 2, 5][seed as usize % 4], fuse: true, miniature: false }
    }

    /// Status memory that is new, or else full of what the previous kernel wrote.
    fn used_status(self, bytes: usize) -> Region {
        let mut status = Region::filled("the status memory", 0, bytes);
        let kernels = self.seed % 3;
        for (number, word) in status.bytes.chunks_exact_mut(8).enumerate().filter(|_| kernels > 0) {
            let stale = !(kernels - 1) << 32 | u64::from(u32::from_le_bytes([POISON; 4]));
            word.copy_from_slice(&if number == 0 { kernels << 32 } else { stale }.to_le_bytes());
        }
        status
    }

    /// A cooperative kernel is made for this machine, each of whose multiprocessors holds one block.
    pub fn generate(self, graph: &Graph, case: &Case) -> gpu_fuse_core::Result<Compiled> {
        let (specs, mut gpu) = (case.specs(graph.inputs()), Gpu::from(self.arch));
        let generate = if self.miniature { generate_miniature } else { generate };
        let mut compiled = generate(graph, &specs, gpu, self.fuse)?;
        if compiled.kernels.iter().any(|kernel| kernel.cooperative) {
            gpu.multiprocessors = Some(self.resident as usize);
            compiled = generate(graph, &specs, gpu, self.fuse)?;
            compiled
                .kernels
                .iter_mut()
                .for_each(|kernel| kernel.grid = kernel.grid.min(self.resident as u32));
        }
        Ok(compiled)
    }

    pub fn run(self, graph: &Graph, case: &Case) -> Outcome {
        let Compiled { plan, kernels, scratch_bytes, counter_bytes, status_bytes } =
            self.generate(graph, case)?;
        if self.fuse && kernels.len() > 1 {
            return Err(format!("a fused program has {} kernels", kernels.len()).into());
        }
        let input = |position: usize| case.input(&graph.inputs()[position]);
        let scalar =
            |position| if let Input::Scalar(scalar) = input(position) { *scalar } else { Scalar::Int(0) };
        let mut uniforms = Vec::new();
        plan.host.evaluate(scalar, &mut Vec::new(), &mut uniforms)?;

        // The regions: one for each input, one for each output buffer, then four more.
        let mut regions = Vec::new();
        for (position, name) in graph.inputs().iter().enumerate() {
            let bytes = match input(position) {
                Input::Array(array) => {
                    Packed::of(array).map_or_else(|| array.memory.clone(), |list| list.bytes)
                }
                Input::Scalar(_) => Vec::new(),
            };
            let writable = graph.assigns(position);
            regions.push(Region { name: format!("input `{name}`"), writable, fresh: false, bytes });
        }
        let mut places: TiVec<BufferId, Word> = TiVec::new();
        for (id, buffer) in plan.buffers.iter_enumerated() {
            let size = buffer.dtype.size();
            places.push(match buffer.role {
                Role::Input(position) => match input(position) {
                    Input::Array(array) => (Some(position), (array.first * size) as u64),
                    Input::Scalar(_) => (None, 0),
                },
                Role::Output => {
                    regions.push(Region::filled(&format!("output buffer {id}"), POISON, buffer.len * size));
                    (Some(regions.len() - 1), 0)
                }
                Role::Temporary => (None, 0),
            });
        }
        let [scratch, counters, status, fault] = [0, 1, 2, 3].map(|later| regions.len() + later);
        regions.push(Region::filled("the scratch memory", POISON, scratch_bytes));
        regions.push(Region::filled("the counters", 0, counter_bytes));
        regions.push(self.used_status(status_bytes));
        regions.push(Region::filled("the fault word", 0, 4));

        let word = |argument: &Argument| match *argument {
            Argument::Buffer(id) => places[id],
            Argument::Scratch(offset) => (Some(scratch), offset as u64),
            Argument::Counters(offset) => (Some(counters), offset as u64),
            Argument::Status(offset) => (Some(status), offset as u64),
            Argument::Fault => (Some(fault), 0),
            Argument::Uniform(index) => (None, uniforms[index]),
            // As in a graph, so that what it prefetches is checked.
            Argument::Flag(_) => (None, 1),
            Argument::Value(bits) => (None, bits),
        };
        let points: usize = plan.stages.iter().map(|stage| stage.row_count() * stage.row_len()).sum();
        let (runs_long, mut launches) = (points >= LONG_RUN_POINTS, Vec::new());
        for kernel in &kernels {
            launches.push(Launch {
                library: compiler::kernel_library(&kernel.name, &kernel.source, self.arch, runs_long)?,
                geometry: [kernel.grid, kernel.block, kernel.cluster, kernel.shared_bytes],
                words: kernel.arguments.iter().map(word).collect(),
            });
        }
        self.launch(&mut regions, &launches)?;

        if let Some(byte) = regions[counters].bytes.iter().position(|&byte| byte != 0) {
            return Err(format!("byte {byte} of the counters is not zero after the run").into());
        }
        if regions[status].bytes.iter().take(4).any(|&byte| byte != 0) {
            return Err("the next kernel's tickets would not start from zero".to_string().into());
        }
        let raised = u32::from_le_bytes(regions[fault].bytes[..].try_into().unwrap()) as usize;
        if raised != 0 {
            let error =
                plan.faults.get(raised - 1).ok_or(format!("the kernel raised the unknown fault {raised}"))?;
            return Err(Failure::Error(graph.locate(error.clone())));
        }
        let contents = |id: BufferId| &regions[places[id].0.expect("an output has a region")].bytes;
        let mut results = Vec::new();
        for output in &plan.outputs {
            let (dtype, mut shape) = (plan.buffers[output.buffer].dtype, output.shape.clone());
            if let Some(length) = output.length {
                shape[output.filtered_axis] =
                    u64::from_le_bytes(contents(length)[..8].try_into().unwrap()) as usize;
            }
            let bytes =
                contents(output.buffer).get(..shape.iter().product::<usize>().saturating_mul(dtype.size()));
            let bytes =
                bytes.ok_or(format!("an output of shape {shape:?} is longer than its buffer"))?.to_vec();
            results.push(Tensor { dtype, shape, bytes });
        }
        for &(position, _) in graph.assignments() {
            if let Input::Array(array) = input(position) {
                let after = &regions[position].bytes;
                let unpacked = Packed::of(array).map(|list| list.unpack(after)).transpose()?;
                results.push(array.read_assigned(unpacked.as_ref().unwrap_or(after))?);
            }
        }
        Ok(results)
    }

    /// Runs the kernels in order, and updates the writable regions.
    fn launch(self, regions: &mut [Region], launches: &[Launch]) -> Result<(), String> {
        let mut job = Job(Vec::new());
        job.words([self.seed, self.resident, self.arch.has_clusters().into(), regions.len() as u64]);
        for region in regions.iter() {
            job.bytes(region.name.as_bytes());
            job.words([region.writable.into(), region.fresh.into()]);
            job.bytes(&region.bytes);
        }
        job.words([launches.len() as u64]);
        for Launch { library, geometry, words } in launches {
            job.bytes(library.as_os_str().as_encoded_bytes());
            job.words(geometry.map(u64::from));
            job.words([words.len() as u64]);
            for &(region, bits) in words {
                job.words([region.map_or(u64::MAX, |region| region as u64), bits]);
            }
        }
        let mut command = Command::new(compiler::runner());
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A runner that fails stops reading, and its message says more than the broken pipe does.
        let written = child.stdin.take().unwrap().write_all(&job.0);
        let output = child.wait_with_output().unwrap();
        if !output.status.success() || written.is_err() {
            let sources: Vec<_> = launches.iter().map(|launch| launch.library.with_extension("cu")).collect();
            return Err(format!("{} {sources:?}", String::from_utf8_lossy(&output.stderr)));
        }
        let mut rest = &output.stdout[..];
        for region in regions.iter_mut().filter(|region| region.writable) {
            let len = region.bytes.len();
            region.bytes.copy_from_slice(rest.split_off(..len).unwrap());
        }
        Ok(())
    }
}

/// The runner's input.
struct Job(Vec<u8>);

impl Job {
    fn words<const N: usize>(&mut self, words: [u64; N]) {
        self.0.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.words([bytes.len() as u64]);
        self.0.extend_from_slice(bytes);
    }
}
