//! How many bytes a plan moves through memory.
//!
//! Within one sweep, accesses that walk a buffer in step (the points of a stencil) share what they
//! fetch. Any other repeated read is counted again unless the [cache](super::cache) still has it.

use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_codegen::Compiled;
use gpu_fuse_core::plan::{Access, Action, Buffer, BufferId, Role, Stage, Step, StepId};
use gpu_fuse_core::{Plan, TiVec, ti_vec};

use super::{Home, Schedule, cache};

/// Memory moves in pieces of this many bytes, however few of them are wanted.
const SECTOR: u64 = 32;

/// Bytes moved between the processor and its memory by one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Bytes read.
    pub read: u64,
    /// Bytes written.
    pub written: u64,
    /// Whether the data decides some addresses (a gather, a filter), so that the true figure may be lower.
    pub at_most: bool,
}

impl Traffic {
    /// Bytes read plus bytes written.
    pub fn total(&self) -> u64 {
        self.read.saturating_add(self.written)
    }

    pub(crate) fn of<'a>(walks: impl IntoIterator<Item = &'a Walk>) -> Traffic {
        let mut traffic = Traffic::default();
        for walk in walks {
            let total = if walk.writes { &mut traffic.written } else { &mut traffic.read };
            *total = total.saturating_add(walk.moved());
            traffic.at_most |= walk.at_most;
        }
        traffic
    }

    /// What any plan must move: each part of an input or an output that `walks` touch, once.
    pub(crate) fn needed(plan: &Plan, walks: &[Walk]) -> Traffic {
        let (mut reaches, mut traffic) = (BTreeMap::<_, Reach>::new(), Traffic::default());
        for walk in walks {
            let role = plan.buffers[walk.buffer].role;
            if matches!(role, Role::Input(_)) || role == Role::Output && walk.writes {
                let reach = reaches.entry((walk.buffer, walk.writes));
                reach.and_modify(|reach| *reach = reach.union(walk.reach)).or_insert(walk.reach);
                traffic.at_most |= walk.at_most;
            }
        }
        for ((_, writes), reach) in reaches {
            let total = if writes { &mut traffic.written } else { &mut traffic.read };
            *total = total.saturating_add(reach.bytes);
        }
        traffic
    }
}

/// One trip through a buffer, shared by all the accesses that keep in step.
#[derive(Clone, Debug)]
pub(crate) struct Walk {
    pub buffer: BufferId,
    pub writes: bool,
    pub stage: usize,
    pub sweep: usize,
    pub reach: Reach,
    /// The bytes of the elements that it is for, which may be a small part of its reach.
    pub wanted: u64,
    pub at_most: bool,
    /// How many times it fetches its reach, which a broadcast repeats too seldom for the cache.
    pub fetches: u64,
    /// The sectors that it asks for at addresses that come from data, whether or not they repeat.
    pub gathered_sectors: u64,
    /// The bytes among which those addresses lie at any one time: a row, say, if they choose within rows.
    pub window: u64,
    /// Whether the cache still has all of it from an earlier walk.
    pub cached: bool,
}

impl Walk {
    /// The bytes that it moves to or from memory.
    pub fn moved(&self) -> u64 {
        let gathered = cache::scattered(self.gathered_sectors.saturating_mul(SECTOR), self.window);
        if self.cached { 0 } else { self.reach.bytes.saturating_mul(self.fetches).max(gathered) }
    }

    fn join(&mut self, other: &Walk) {
        self.reach = self.reach.union(other.reach);
        self.wanted = self.wanted.saturating_add(other.wanted);
        self.at_most |= other.at_most;
        self.fetches = self.fetches.max(other.fetches);
        // Gathers from one array are mostly of neighbours, such as the corners of a cell.
        self.gathered_sectors = self.gathered_sectors.max(other.gathered_sectors);
        self.window = self.window.max(other.window);
    }
}

/// A number of bytes, all of which lie in `start..end` of their buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reach {
    pub bytes: u64,
    start: i128,
    end: i128,
}

impl Reach {
    /// The most that the two can cover together.
    pub fn union(self, other: Reach) -> Reach {
        Reach::within(
            self.bytes.saturating_add(other.bytes),
            self.start.min(other.start),
            self.end.max(other.end),
        )
    }

    /// Whether all of `other` is likely to be part of it.
    pub fn covers(self, other: Reach) -> bool {
        self.start <= other.start && other.end <= self.end && self.bytes >= other.bytes
    }

    fn within(bytes: u64, start: i128, end: i128) -> Reach {
        Reach { bytes: i128::from(bytes).min(end - start) as u64, start, end }
    }

    fn whole(bytes: u64) -> Reach {
        Reach { bytes, start: 0, end: bytes.into() }
    }

    /// What `access` touches, where its dynamic part changes along the dimensions `scattered`. With it come
    /// the bytes that it asks for, which may repeat.
    fn of(access: &Access, buffer: &Buffer, extents: &[usize], scattered: &BTreeSet<usize>) -> (Reach, u64) {
        let size = buffer.dtype.size() as u64;
        let first = i128::from(access.position.offset) * i128::from(size);
        let (mut start, mut end) = (first, first + i128::from(size));
        let mut runs = 1u64;
        let mut steps = Vec::new();
        for (dimension, (&stride, &extent)) in access.position.strides.iter().zip(extents).enumerate() {
            let travel = i128::from(stride) * i128::from(size) * (extent as i128 - 1);
            (start, end) = (start + travel.min(0), end + travel.max(0));
            match scattered.contains(&dimension) {
                true => runs = runs.saturating_mul(extent as u64),
                false => steps.push((stride.unsigned_abs().saturating_mul(size), extent as u64)),
            }
        }
        steps.sort_unstable();
        let mut run = size;
        for (step, extent) in steps {
            match step < run.saturating_add(SECTOR) {
                true => run = run.saturating_add(step.saturating_mul(extent - 1)),
                false => runs = runs.saturating_mul(extent),
            }
        }
        let bytes =
            if runs == 1 { run } else { runs.saturating_mul(run.div_ceil(SECTOR).saturating_mul(SECTOR)) };
        match access.position.dynamic {
            Some(_) => (Reach::within(bytes, 0, bytes_of(buffer).into()), bytes),
            None => (Reach::within(bytes, start, end), bytes),
        }
    }
}

fn bytes_of(buffer: &Buffer) -> u64 {
    (buffer.len as u64).saturating_mul(buffer.dtype.size() as u64)
}

/// Every walk that the kernels of `compiled` make, by stage.
pub(crate) fn scheduled_walks(compiled: &Compiled) -> Vec<Walk> {
    let stages = super::schedules(compiled).map(|schedule| (schedule.stage, Some(schedule)));
    let mut walks: Vec<_> =
        stages.flat_map(|(stage, schedule)| stage_walks(&compiled.plan, stage, schedule)).collect();
    walks.retain(|walk| !compiled.plan.on_chip.contains(&walk.buffer));
    // A block takes its entries through all of a frame's stages, so it still has what it has read in one of them.
    for frame in compiled.plan.loops.iter().filter(|own| own.is_frame) {
        let mut seen: Vec<Walk> = Vec::new();
        walks.retain(|walk| {
            if !frame.stages.contains(&walk.stage) {
                return true;
            }
            let covers = |other: &Walk| {
                other.stage < walk.stage && other.buffer == walk.buffer && other.reach.covers(walk.reach)
            };
            let is_repeated = !walk.writes && seen.iter().any(covers);
            seen.push(walk.clone());
            !is_repeated
        });
    }
    cache::mark_hits(&mut walks);
    walks
}

/// Every walk of a plan for the CPU, which keeps each row in its cache.
pub(crate) fn cpu_walks(plan: &Plan) -> Vec<Walk> {
    (0..plan.stages.len()).flat_map(|stage| stage_walks(plan, stage, None)).collect()
}

/// How a walk goes through its buffer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pace<'a> {
    Strides(&'a [i64]),
    /// By arithmetic on coordinates, as for a clamped or a wrapped neighbour. It keeps near a plain walk, if there is one.
    Computed,
    Gathered,
}

/// A load or a store, where a loop's passes are one more dimension.
struct Site<'a> {
    step: StepId,
    access: Access,
    extents: Vec<usize>,
    /// The dimensions along which its dynamic part changes.
    scattered: BTreeSet<usize>,
    pace: Pace<'a>,
}

impl<'a> Site<'a> {
    fn all(stage: &'a Stage) -> Vec<Site<'a>> {
        let (varying, passes, from_data) = (varying_dimensions(stage), stage.loop_counts(), from_data(stage));
        let site = |(id, step): (StepId, &'a Step)| {
            let own = step.action.access()?;
            let axis = if step.per_item { &stage.extents()[stage.rows.len()..] } else { &[] };
            let access = along_passes(stage, own);
            let (pace, scattered) = match access.position.dynamic {
                None => (Pace::Strides(&own.position.strides), BTreeSet::new()),
                Some(id) => {
                    (if from_data[id] { Pace::Gathered } else { Pace::Computed }, varying[id].clone())
                }
            };
            Some(Site {
                step: id,
                access,
                extents: [&stage.rows, axis, passes[id].as_slice()].concat(),
                scattered,
                pace,
            })
        };
        stage.steps.iter_enumerated().filter_map(site).collect()
    }

    fn moves_along(&self, dimension: usize) -> bool {
        self.access.position.strides[dimension] != 0 || self.scattered.contains(&dimension)
    }

    /// The bytes among which its dynamic part chooses, which the stride of a slower dimension bounds.
    fn window(&self, buffer: &Buffer) -> u64 {
        let slower = &self.access.position.strides[..self.scattered.last().map_or(0, |&last| last)];
        let strides = slower.iter().map(|stride| stride.unsigned_abs()).filter(|&stride| stride > 1);
        strides.fold(buffer.len as u64, u64::min).saturating_mul(buffer.dtype.size() as u64)
    }

    /// What it touches and asks for while only the dimensions from `first` on change.
    fn reach(&self, plan: &Plan, first: usize) -> (Reach, u64) {
        let mut extents = self.extents.clone();
        extents.iter_mut().take(first).for_each(|extent| *extent = 1);
        let buffer = &plan.buffers[self.access.buffer];
        if self.pace != Pace::Computed {
            return Reach::of(&self.access, buffer, &extents, &self.scattered);
        }
        // Neighbouring points compute neighbouring addresses, so they share their sectors.
        let moving = (0..extents.len()).filter(|&d| self.moves_along(d)).map(|d| extents[d] as u64);
        let bytes = moving.fold(buffer.dtype.size() as u64, u64::saturating_mul);
        (Reach::within(bytes, 0, bytes_of(buffer).into()), bytes)
    }
}

fn stage_walks(plan: &Plan, number: usize, schedule: Option<&Schedule>) -> Vec<Walk> {
    let stage = &plan.stages[number];
    let (sites, needed) = (Site::all(stage), sweeps_that_need(stage));
    let on_chip = schedule.is_none_or(|schedule| schedule.home == Home::Row);
    let footprint = |dimension: usize| {
        let mut reaches = BTreeMap::<_, Reach>::new();
        for site in &sites {
            let own = site.reach(plan, dimension + 1).0;
            let reach = reaches.entry(site.access.buffer).or_insert(own);
            reach.bytes = reach.bytes.max(own.bytes);
        }
        reaches.values().fold(0, |total: u64, reach| total.saturating_add(reach.bytes))
    };
    let footprints: Vec<_> = (0..stage.rows.len() + stage.axis.len()).map(footprint).collect();
    let whole = |buffer: BufferId, step: &Step| Walk {
        buffer,
        writes: step.action.is_effect(),
        stage: number,
        sweep: step.sweep,
        reach: Reach::whole(bytes_of(&plan.buffers[buffer])),
        wanted: bytes_of(&plan.buffers[buffer]),
        at_most: false,
        fetches: 1,
        gathered_sectors: 0,
        window: 0,
        cached: false,
    };
    let mut shared: BTreeMap<_, Walk> = BTreeMap::new();
    for site in &sites {
        let (step, buffer) = (&stage.steps[site.step], site.access.buffer);
        let ((reach, asked), dimensions) = (site.reach(plan, 0), 0..site.extents.len());
        let elements = dimensions.clone().filter(|&d| site.moves_along(d)).map(|d| site.extents[d] as u64);
        let repeated = dimensions.filter(|&d| !site.moves_along(d));
        let gathers = site.pace == Pace::Gathered && !step.action.is_effect();
        let own = Walk {
            reach,
            wanted: elements.fold(plan.buffers[buffer].dtype.size() as u64, u64::saturating_mul),
            at_most: site.pace == Pace::Gathered
                || matches!(step.action, Action::Store { mask: Some(_), .. }),
            fetches: schedule
                .filter(|_| reach.bytes > SECTOR)
                .map_or(1, |schedule| cache::fetches(stage, schedule, repeated, |d| footprints[d])),
            gathered_sectors: if gathers { asked.div_ceil(SECTOR) } else { 0 },
            window: if gathers { site.window(&plan.buffers[buffer]) } else { 0 },
            ..whole(buffer, step)
        };
        let sweeps = if on_chip || !step.per_item { &BTreeSet::from([0]) } else { &needed[site.step] };
        for &sweep in sweeps {
            let walk = shared.entry((buffer, own.writes, sweep, site.pace));
            walk.and_modify(|walk| walk.join(&own)).or_insert(Walk { sweep, ..own.clone() });
        }
    }
    let mut walks = Vec::<Walk>::new();
    for ((.., pace), walk) in shared {
        let key = |walk: &Walk| (walk.buffer, walk.writes, walk.sweep);
        match walks.last_mut().filter(|plain| pace == Pace::Computed && key(plain) == key(&walk)) {
            Some(plain) => plain.join(&walk),
            None => walks.push(walk),
        }
    }
    for step in stage.steps.iter().filter(|step| matches!(step.action, Action::Across { .. })) {
        walks.extend(step.action.buffers().iter().map(|&buffer| whole(buffer, step)));
    }
    walks
}

/// `access`, with one more stride: from one pass of its loop to the next.
fn along_passes(stage: &Stage, access: &Access) -> Access {
    let mut access = access.clone();
    let stride = stage.pass_stride(&access.position);
    access.position.dynamic.take_if(|_| stride.is_some());
    access.position.strides.push(stride.unwrap_or(0));
    access
}

/// For each step, whether its value depends on a load.
pub(super) fn from_data(stage: &Stage) -> TiVec<StepId, bool> {
    let mut from_data = TiVec::with_capacity(stage.steps.len());
    for step in &stage.steps {
        let loads = matches!(step.action, Action::Load(_));
        from_data.push(loads || step.action.operands().into_iter().any(|operand| from_data[operand]));
    }
    from_data
}

/// For each step, the dimensions of the stage along which its value changes.
fn varying_dimensions(stage: &Stage) -> TiVec<StepId, BTreeSet<usize>> {
    let along_row = stage.rows.len()..stage.rows.len() + stage.axis.len();
    let mut varying: TiVec<StepId, BTreeSet<usize>> = TiVec::with_capacity(stage.steps.len());
    for step in &stage.steps {
        let strides = step.action.position().map_or(&[][..], |position| &position.strides);
        let mut dimensions: BTreeSet<_> = (0..strides.len()).filter(|&d| strides[d] != 0).collect();
        dimensions.extend(step.action.operands().into_iter().flat_map(|operand| &varying[operand]));
        match step.action {
            ref action if action.reduces() => dimensions.retain(|dimension| !along_row.contains(dimension)),
            Action::Scan { .. } | Action::Sorting(..) => dimensions.extend(along_row.clone()),
            Action::Counter { .. } => _ = dimensions.insert(along_row.end),
            Action::Loop { .. } => _ = dimensions.remove(&along_row.end),
            _ => {}
        }
        varying.push(dimensions);
    }
    varying
}

/// For each per-item step, the sweeps that use its value.
fn sweeps_that_need(stage: &Stage) -> TiVec<StepId, BTreeSet<usize>> {
    let mut needed = ti_vec![BTreeSet::new(); stage.steps.len()];
    for (id, step) in stage.steps.iter_enumerated().rev().filter(|(_, step)| step.per_item) {
        if step.action.is_effect() || step.action.reduces() {
            needed[id].insert(step.sweep);
        }
        let sweeps = needed[id].clone();
        step.action.operands().into_iter().for_each(|operand| needed[operand].extend(&sweeps));
    }
    needed
}
