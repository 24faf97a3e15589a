//! A program made ready for one exact set of input layouts, and the memory of recent ones.
//!
//! Everything that depends on layouts alone is done here once, so that a warm call only compares.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use gpu_fuse_codegen::Arch;
use gpu_fuse_core::host::HostProgram;
use gpu_fuse_core::plan::{Action, BufferId, Role};
use gpu_fuse_core::{ArraySpec, DType, Error, ErrorKind, InputSpec, Plan, Result, TiVec};

use super::Program;
use super::call::Input;
use super::lists::Tables;
use crate::array::layout::Layout;
use crate::gpu::{Launches, Loaded};
use crate::storage::Access;
use crate::{Device, cpu, dump};

/// How many layouts a program remembers.
const REMEMBERED: usize = 256;

pub(crate) struct Prepared {
    /// The [`Recent::id`] of its program.
    pub program: usize,
    place: usize,
    /// Where the kernels depend on how large a cluster fits, the context that they were chosen for.
    context: Option<u64>,
    expected: Vec<Expected>,
    pub host: HostProgram,
    /// For each of the plan's buffers, the input that it is.
    pub sources: TiVec<BufferId, Option<usize>>,
    /// For each assigned input, its position, and whether its old elements are read or some are left.
    pub assigned: Vec<(usize, bool)>,
    /// The buffers that the caller gets: each output, followed by its length if it is filtered.
    pub fresh: Vec<Fresh>,
    /// The layout of each output, and its filtered axis if it has one.
    pub outputs: Vec<(Arc<Layout>, Option<usize>)>,
    pub work: Work,
    pub tables: Tables,
}

pub(crate) struct Fresh {
    pub buffer: BufferId,
    pub bytes: usize,
    /// Whether it holds the length of a filtered output.
    pub is_length: bool,
}

pub(crate) enum Work {
    Cpu(cpu::Executables),
    Cuda(Launches),
}

enum Expected {
    Array { layout: Arc<Layout>, misalignment: usize },
    Scalar(std::mem::Discriminant<gpu_fuse_core::Scalar>),
    Setting(InputSpec),
    List(DType, usize),
}

impl Prepared {
    fn new(
        program: &Program,
        device: &Device,
        inputs: &[Input<'_>],
        loaded: &mut Loaded,
    ) -> Result<Prepared> {
        device.counts().plans.add(1);
        let (specs, expected): (Vec<_>, Vec<_>) = inputs.iter().map(describe).unzip();
        let graph = program.graph();
        let (plan, work, context) = match device.stream() {
            Some(stream) => {
                let (compiled, context) = program.generate_on(stream, &specs)?;
                let fresh = fresh(&compiled.plan)?;
                let launches = Launches::new(stream, graph, &compiled, &fresh, loaded)?;
                (compiled.plan, Work::Cuda(launches), context)
            }
            None => {
                let plan = cpu::plan(program, &specs)?;
                if dump::is_on() {
                    dump::kernels(&program.generate(&specs, Arch::default())?, Arch::default())?;
                }
                let executables = cpu::Executables::new(program, &specs, &plan)?;
                (plan, Work::Cpu(executables), None)
            }
        };
        let sources: TiVec<_, _> = plan.buffers.iter().map(|buffer| input_of(buffer.role)).collect();
        let mut assigned = Vec::new();
        for &(position, _) in graph.assignments() {
            if let Input::Array { layout, .. } = &inputs[position]
                && layout.may_overlap_itself()
            {
                let name = &graph.inputs()[position];
                let message = format!("`{name}` is assigned, but its elements overlap one another");
                let help = format!(
                    "its shape is {:?} and its strides {:?}; assign a `copy()`",
                    layout.shape, layout.strides
                );
                return Err(Error::new(ErrorKind::Argument, message).with_help(help));
            }
            let keeps = actions(&plan).any(|action| {
                action.access().is_some_and(|access| sources[access.buffer] == Some(position))
                    && !matches!(action, Action::Store { mask: None, .. })
            });
            assigned.push((position, keeps || graph.assigns_part(position)));
        }
        let outputs = plan.outputs.iter().map(|output| {
            let layout = Layout::dense(plan.buffers[output.buffer].dtype, &output.shape)?;
            Ok((Arc::new(layout), output.length.map(|_| output.filtered_axis)))
        });
        let (outputs, fresh) = (outputs.collect::<Result<_>>()?, fresh(&plan)?);
        Ok(Prepared {
            program: program.recent.id,
            place: device.place(),
            context,
            expected,
            host: plan.host,
            sources,
            assigned,
            fresh,
            outputs,
            work,
            tables: Tables::default(),
        })
    }

    #[inline]
    pub fn suits(&self, device: &Device, inputs: &[Input<'_>]) -> bool {
        let same = |(expected, input): (&Expected, &Input<'_>)| match (expected, input) {
            (Expected::Array { layout: known, misalignment }, Input::Array { array, layout }) => {
                known == *layout && *misalignment == array.address() % ArraySpec::ALIGNMENT
            }
            (Expected::Scalar(kind), Input::Scalar(scalar)) => *kind == std::mem::discriminant(scalar),
            (Expected::Setting(known), Input::Setting(setting)) => known == *setting,
            (&Expected::List(known, known_len), &Input::List { dtype, len, .. }) => {
                (known, known_len) == (dtype, len)
            }
            _ => false,
        };
        self.place == device.place()
            && self.expected.iter().zip(inputs).all(same)
            && self.host.pinned.iter().all(|(position, value)| inputs[*position].scalar() == *value)
            && self
                .context
                .zip(device.stream())
                .is_none_or(|(id, stream)| stream.queue.context_id() == Ok(id))
    }

    pub fn scratch_bytes(&self) -> usize {
        match &self.work {
            Work::Cpu(_) => 0,
            Work::Cuda(launches) => launches.scratch_bytes,
        }
    }

    /// How a call uses the storage of the array at `position`.
    #[inline]
    pub fn access(&self, position: usize, array: &crate::Array) -> Access {
        match self.assigned.iter().find(|assigned| assigned.0 == position) {
            None => Access::Read,
            Some((_, true)) => Access::Update,
            Some((_, false)) => array.storage().written(array.len() * array.dtype().size()),
        }
    }
}

pub(crate) fn actions(plan: &Plan) -> impl Iterator<Item = &Action> {
    plan.stages.iter().flat_map(|stage| &stage.steps).map(|step| &step.action)
}

fn input_of(role: Role) -> Option<usize> {
    if let Role::Input(position) = role { Some(position) } else { None }
}

fn describe(input: &Input<'_>) -> (InputSpec, Expected) {
    match *input {
        Input::Scalar(scalar) => {
            (InputSpec::Scalar(scalar), Expected::Scalar(std::mem::discriminant(&scalar)))
        }
        Input::List { dtype, len, .. } => (InputSpec::list(dtype, len), Expected::List(dtype, len)),
        Input::Setting(setting) => (setting.clone(), Expected::Setting(setting.clone())),
        Input::Array { array, layout } => {
            let spec = layout.spec(array.address());
            let expected = Expected::Array { layout: layout.clone(), misalignment: spec.misalignment };
            (InputSpec::Array(spec), expected)
        }
    }
}

fn fresh(plan: &Plan) -> Result<Vec<Fresh>> {
    let buffers = plan.outputs.iter().flat_map(|output| std::iter::once(output.buffer).chain(output.length));
    let sized = |buffer: BufferId| {
        let layout = Layout::dense(plan.buffers[buffer].dtype, &[plan.buffers[buffer].len])?;
        let is_length = plan.outputs.iter().any(|output| output.length == Some(buffer));
        Ok(Fresh { buffer, bytes: layout.bytes(), is_length })
    };
    buffers.map(sized).collect()
}

/// The layouts that a program has met lately. When it is full, a new one takes the oldest's place.
pub(super) struct Recent {
    /// A number that no other program has, other than this one's clones.
    pub id: usize,
    /// They have no lock, which another thread could be holding when the process forks.
    slots: Box<[Slot; REMEMBERED]>,
    /// Where the search starts. Calls tend to repeat the last layout, or to go round several in order.
    last: AtomicUsize,
    /// How many layouts have taken a slot.
    taken: AtomicUsize,
}

#[derive(Default)]
struct Slot {
    /// The [`fingerprint`] of its inputs. It only spares the search most slots, so it need not change together with them.
    fingerprint: AtomicUsize,
    prepared: ArcSwapOption<Prepared>,
}

impl Default for Recent {
    fn default() -> Recent {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let (slots, (last, taken)) = (Box::new(std::array::from_fn(|_| Slot::default())), Default::default());
        Recent { id: NEXT.fetch_add(1, Relaxed), slots, last, taken }
    }
}

impl Recent {
    /// The entry for `inputs` on `device`, if there is one. Its kernels may have been unloaded.
    pub fn find(&self, device: &Device, inputs: &[Input<'_>]) -> Option<Arc<Prepared>> {
        self.search(device, inputs).map(|found| found.1)
    }

    /// The same, with the number of its slot.
    #[inline]
    fn search(&self, device: &Device, inputs: &[Input<'_>]) -> Option<(usize, Arc<Prepared>)> {
        let (last, len) = (self.last.load(Relaxed), self.taken.load(Relaxed).min(REMEMBERED));
        let wanted = fingerprint(inputs);
        let mut likely =
            (last..len).chain(0..last).filter(|&at| self.slots[at].fingerprint.load(Relaxed) == wanted);
        let found = likely.find_map(|at| {
            Some((at, self.slots[at].prepared.load_full().filter(|own| own.suits(device, inputs))?))
        })?;
        if found.0 != last {
            self.last.store(found.0, Relaxed);
        }
        Some(found)
    }

    /// The program prepared for `inputs` on `device`. Its kernels are put in `loaded`, which keeps them loaded.
    pub fn get(
        &self,
        program: &Program,
        device: &Device,
        inputs: &[Input<'_>],
        loaded: &mut Loaded,
    ) -> Result<Arc<Prepared>> {
        if let Some(found) = self.find(device, inputs)
            && match &found.work {
                Work::Cpu(_) => true,
                Work::Cuda(launches) => launches.hold(loaded),
            }
        {
            return Ok(found);
        }
        loaded.clear();
        let prepared = Arc::new(Prepared::new(program, device, inputs, loaded)?);
        self.insert(prepared.clone(), device, inputs);
        Ok(prepared)
    }

    #[cold]
    fn insert(&self, prepared: Arc<Prepared>, device: &Device, inputs: &[Input<'_>]) {
        let stale = self.search(device, inputs).map(|found| found.0);
        let slot = &self.slots[stale.unwrap_or_else(|| self.taken.fetch_add(1, Relaxed) % REMEMBERED)];
        slot.prepared.store(Some(prepared));
        slot.fingerprint.store(fingerprint(inputs), Relaxed);
    }
}

/// The number of elements in all. It tells most layouts apart, so a search seldom follows an entry's pointers.
fn fingerprint(inputs: &[Input<'_>]) -> usize {
    let len = |input: &Input<'_>| if let Input::Array { layout, .. } = input { layout.len() } else { 0 };
    inputs.iter().map(len).fold(0, usize::wrapping_add)
}
