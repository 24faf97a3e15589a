//! Writes a kernel: its headers, its shared memory and its signature.

mod address;
mod bundle;
mod chains;
mod collective;
mod custom;
mod expression;
mod frame;
mod handover;
mod loops;
mod packs;
mod parameters;
mod parking;
mod scatter;
mod stage;
mod staging;
mod tally;
mod text;
mod tile;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_core::plan::{Action, BufferId, Stage};
use gpu_fuse_core::{Error, ErrorKind, Graph, Plan, Result};
use handover::{Order, Point};
pub(crate) use parameters::Memory;
use parameters::{Parameters, claim};
use text::Text;

use crate::policy::Policy;
use crate::{Argument, Kernel, Schedule, Scope};

/// The line of a kernel's source that parts the included headers from what is generated.
pub const KERNEL_MARKER: &str = "// ---- generated ----";

/// The `.cuh` files, each after those that it uses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Header {
    Ptx,
    Math,
    Pack,
    Loop,
    Team,
    Grid,
    Parts,
    Crew,
    Cluster,
    Tally,
    Scatter,
}

impl Header {
    fn text(self) -> &'static str {
        match self {
            Header::Ptx => include_str!("../../cuda/ptx.cuh"),
            Header::Math => include_str!("../../cuda/math.cuh"),
            Header::Pack => include_str!("../../cuda/pack.cuh"),
            Header::Loop => include_str!("../../cuda/loop.cuh"),
            Header::Team => include_str!("../../cuda/team.cuh"),
            Header::Cluster => include_str!("../../cuda/cluster.cuh"),
            Header::Grid => include_str!("../../cuda/grid.cuh"),
            Header::Parts => include_str!("../../cuda/parts.cuh"),
            Header::Crew => include_str!("../../cuda/crew.cuh"),
            Header::Tally => include_str!("../../cuda/tally.cuh"),
            Header::Scatter => include_str!("../../cuda/scatter.cuh"),
        }
    }
}

struct KernelWriter<'a> {
    graph: &'a Graph,
    plan: &'a Plan,
    policy: Policy<'a>,
    parameters: Parameters<'a>,
    headers: BTreeSet<Header>,
    /// The definitions that precede the kernel.
    types: Text,
    /// Each stage's member of the union in shared memory.
    shared: Vec<String>,
    order: Order,
    /// For each stage that another waits for, the statement that ends it.
    signals: BTreeMap<usize, String>,
    /// What one thread of a stage's block does for the sake of other stages, once its own work is under way.
    errands: BTreeMap<(usize, Point), Vec<String>>,
    counter_bytes: usize,
    mail_bytes: usize,
}

impl KernelWriter<'_> {
    fn include(&mut self, header: Header) {
        self.headers.insert(header);
    }

    /// The parameter `name`, which points to `bytes` of memory that is zero before and after the kernel.
    fn counters(&mut self, name: String, kind: &str, bytes: usize) -> String {
        self.include(Header::Grid);
        if self.parameters.has(&name) {
            return name;
        }
        self.parameters.get(name, kind, Argument::Counters(claim(&mut self.counter_bytes, bytes)))
    }

    /// The parameter `name`, which points to `words` of stamped mail. Every kernel's first claim is its tickets.
    fn mail(&mut self, name: String, words: usize) -> String {
        self.include(Header::Grid);
        if self.parameters.has(&name) {
            return name;
        }
        self.parameters.get(name, "u64*", Argument::Mail(claim(&mut self.mail_bytes, 8 * words)))
    }

    fn define_shared(&mut self) -> bool {
        let meets = self.headers.contains(&Header::Grid);
        if self.shared.is_empty() && !meets {
            return false;
        }
        let end = self.types.open("struct Shared");
        if !self.shared.is_empty() {
            let end = self.types.open("union");
            self.shared.iter().for_each(|member| self.types.line(member));
            self.types.close_with(end, "};");
        }
        if meets {
            self.types.line("fuse::Ticket ticket;");
            self.types.line("u32 arrival;");
        }
        self.types.close_with(end, "};\n");
        true
    }
}

/// The buffers that `stage` writes.
fn written(stage: &Stage) -> impl Iterator<Item = BufferId> {
    let effects = stage.steps.iter().map(|step| &step.action).filter(|action| action.is_effect());
    effects.flat_map(|action| match action {
        Action::Across { buffers, .. } => buffers.clone(),
        _ => action.access().map(|access| access.buffer).into_iter().collect(),
    })
}

/// The kernel that runs the stages of `schedules`.
pub(crate) fn kernel(
    graph: &Graph,
    plan: &Plan,
    schedules: Vec<Schedule>,
    policy: Policy<'_>,
    memory: &mut Memory,
) -> Result<Kernel> {
    let too_large = || {
        Error::new(
            ErrorKind::Limit,
            "the program needs more than 2^31 blocks of threads, which is past what one launch can have",
        )
    };
    let blocks = schedules
        .iter()
        .try_fold(0i32, |total, schedule| total.checked_add(schedule.blocks().try_into().ok()?));
    blocks.ok_or_else(too_large)?;
    let written = schedules.iter().flat_map(|schedule| written(&plan.stages[schedule.stage]));
    let mut writer = KernelWriter {
        graph,
        plan,
        policy,
        parameters: Parameters::new(plan, memory, written.collect()),
        headers: BTreeSet::from([Header::Ptx, Header::Math, Header::Pack]),
        types: Text::default(),
        shared: Vec::new(),
        order: Order::of(policy, plan, &schedules),
        signals: BTreeMap::new(),
        errands: BTreeMap::new(),
        counter_bytes: 0,
        mail_bytes: 0,
    };
    let (body, grid) = writer.body(&schedules);
    let memory = &mut *writer.parameters.memory;
    memory.counter_bytes = memory.counter_bytes.max(writer.counter_bytes);
    memory.mail_bytes = memory.mail_bytes.max(writer.mail_bytes);
    let has_shared = writer.define_shared();
    let mut locals = Text::default();
    let (declarations, arguments) = writer.parameters.finish(&mut locals)?;

    let name = format!("fuse_{}_{}", plan.name, plan.buffers[0].dtype);
    let options = vec!["--std=c++17", if plan.fast_math { "--fmad=true" } else { "--fmad=false" }];
    let (threads, cluster) =
        (schedules[0].threads, if schedules[0].scope() == Scope::Cluster { schedules[0].parts } else { 1 });
    let mut text = writer.types;
    let clustered = if cluster > 1 { format!(" __cluster_dims__({cluster}, 1, 1)") } else { String::new() };
    let resident =
        policy.resident_blocks(plan, &schedules).map_or(String::new(), |blocks| format!(", {blocks}"));
    text.line(format_args!(
        "extern \"C\" __global__ void __launch_bounds__({threads}{resident}){clustered} {name}("
    ));
    let end = text.open(format_args!(
        "    {})",
        declarations.chunks(4).map(|line| line.join(", ")).collect::<Vec<_>>().join(",\n    ")
    ));
    text.append(&locals);
    if has_shared {
        text.line("Shared& shared = fuse::ptx::shared_memory<Shared>();");
    }
    text.line("fuse::ptx::await_previous_kernel();");
    text.append(&body);
    text.close(end);

    let arch = policy.gpu.arch;
    let mut source = format!("// Generated by gpu-fuse for {arch}. Compile with {}.\n", options.join(" "));
    source.extend(plan.fast_math.then_some("#define FUSE_FAST_MATH\n"));
    source.extend(writer.headers.iter().flat_map(|header| ["\n", header.text()]));
    let (declarations, definitions) = custom::texts(graph);
    source.extend(["\n", KERNEL_MARKER, "\n\n", &declarations, text.as_str(), &definitions]);
    Ok(Kernel {
        name,
        source,
        options,
        grid: grid as u32,
        block: threads as u32,
        cluster: cluster as u32,
        schedules,
        arguments,
    })
}
