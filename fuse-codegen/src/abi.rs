//! The contract between generated kernels and whatever launches them.

use std::fmt;
use std::str::FromStr;

use gpu_fuse_core::plan::BufferId;
use gpu_fuse_core::{Error, ErrorKind, Plan};

use crate::{LoopHome, Schedule};

/// A GPU architecture: `Arch(90)` is `sm_90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Arch(pub u32);

impl Arch {
    /// The oldest architecture that kernels are written for.
    pub const OLDEST: Arch = Arch(75);

    /// Whether it has thread-block clusters and programmatic dependent launch. Kernels for it wait
    /// for their predecessor themselves, so they may be launched with programmatic stream serialization.
    pub fn has_clusters(self) -> bool {
        self.0 >= 90
    }
}

impl Default for Arch {
    /// `sm_90`, which the schedules are tuned on.
    fn default() -> Arch {
        Arch(90)
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}

impl FromStr for Arch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Arch, Error> {
        let arch = text.strip_prefix("sm_").and_then(|number| number.parse().ok()).map(Arch);
        arch.filter(|arch| *arch >= Arch::OLDEST).ok_or_else(|| {
            Error::new(ErrorKind::Argument, format!("`{text}` is not a supported GPU architecture"))
                .with_help(format!("name one such as `sm_90`, from `{}` up", Arch::OLDEST))
        })
    }
}

/// How many kernels may use status memory before it must be zeroed again, so that no stamp recurs.
/// A fixed series of kernels may repeat for ever, since each round overwrites what the last wrote.
pub const STATUS_RUNS: u64 = 1 << 31;

/// A program, ready to compile and launch for inputs of one exact layout.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The plan that the kernels run. Its temporaries lie inside the scratch memory.
    pub plan: Plan,
    /// The kernels, to launch in order on one stream. A fused program has one, or none if there is nothing to write.
    pub kernels: Vec<Kernel>,
    /// The size of the scratch memory, which may hold anything before and after a run.
    pub scratch_bytes: usize,
    /// The size of the counter memory, which must be all zero before a run and is all zero after it.
    pub counter_bytes: usize,
    /// The size of the status memory, which holds tickets and the tile status of scans. It must be all zero before its
    /// first run, and nothing but kernels may write it. Any programs may then use it in turn, for up to [`STATUS_RUNS`] kernels.
    pub status_bytes: usize,
}

impl Compiled {
    /// All the memory that a run needs beside its inputs and outputs.
    pub fn working_bytes(&self) -> usize {
        self.scratch_bytes.saturating_add(self.counter_bytes).saturating_add(self.status_bytes)
    }
}

/// One kernel and its launch. Layouts of one class share `name` and `source`, and differ in the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// The name of its `extern "C"` entry point.
    pub name: String,
    /// Complete CUDA C++ that includes no header.
    pub source: String,
    /// The BLAKE3 hash of `source`.
    pub digest: [u8; 32],
    /// The NVRTC options that it needs, other than the architecture.
    pub options: Vec<&'static str>,
    /// Whether it is faster compiled for `sm_90a`, which has the tensor instructions of warpgroups.
    pub has_warpgroups: bool,
    /// The number of blocks, along x. Blocks need not be resident together, unless it is cooperative.
    pub grid: u32,
    /// Whether it needs a cooperative launch. It may then have fewer blocks than `grid`, as long as each multiprocessor
    /// of the [`Gpu`](crate::Gpu) that it was generated for has one.
    pub cooperative: bool,
    /// Set if it may overlap its neighbours in a graph.
    pub overlap: Option<Overlap>,
    /// Threads per block, along x.
    pub block: u32,
    /// The bytes of dynamic shared memory.
    pub shared_bytes: u32,
    /// Blocks per cluster; 1 for no clusters. The source declares it, so a launch need not.
    pub cluster: u32,
    /// How each stage that it runs is spread over threads.
    pub schedules: Vec<Schedule>,
    /// How it runs each of the plan's loops.
    pub loops: Vec<LoopHome>,
    /// What to pass for each parameter. Each is at most 8 bytes, so a little-endian `u64` can hold it.
    pub arguments: Vec<Argument>,
}

/// What a launcher must know to have a kernel start before the one ahead has ended. Both must have one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overlap {
    /// Blocks that start early crowd onto the multiprocessors that have room. Whether these lose nothing by that.
    pub may_crowd: bool,
    /// The positions of the inputs that [`Flag::LoadsEarly`] lets it load.
    pub early_inputs: Vec<usize>,
}

/// A `u32` parameter that is 0, unless the launcher sets it to 1 for an [`Overlap`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flag {
    /// Once the kernel ahead has ended, the next may start.
    Invites,
    /// It has started early, so it prefetches while it waits.
    IsInvited,
    /// It may load some inputs before it waits.
    LoadsEarly,
}

/// The value of one kernel parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// The address of offset 0 of an input or output buffer. Outputs are aligned to 16 bytes.
    Buffer(BufferId),
    /// The address of this byte of the scratch memory, which is aligned to 16 bytes.
    Scratch(usize),
    /// The address of this byte of the counter memory, which is aligned to 16 bytes.
    Counters(usize),
    /// The address of this byte of the status memory, which is aligned to 16 bytes.
    Status(usize),
    /// The address of a `u32` that is 0 before the run. On bad data the kernel writes there, with a
    /// plain store, a position in `Plan::faults` plus one. It may be mapped host memory.
    Fault,
    /// The bits of this uniform of the plan's host program.
    Uniform(usize),
    /// 0 or 1.
    Flag(Flag),
    /// These bits.
    Value(u64),
}
