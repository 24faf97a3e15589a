//! How many bytes a plan moves through memory.
//!
//! Within one sweep, accesses that walk a buffer in step (the points of a stencil) share what they
//! fetch, and an element that is used many times (a broadcast operand) is fetched once. Anything else
//! is counted again, as it is for arrays much larger than the cache.

use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_codegen::Compiled;
use gpu_fuse_core::Plan;
use gpu_fuse_core::plan::{Access, Action, Buffer, BufferId, Stage};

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
            *total = total.saturating_add(walk.reach.bytes);
            traffic.at_most |= walk.at_most;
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

    fn within(bytes: u64, start: i128, end: i128) -> Reach {
        Reach { bytes: i128::from(bytes).min(end - start) as u64, start, end }
    }

    fn whole(bytes: u64) -> Reach {
        Reach { bytes, start: 0, end: bytes.into() }
    }

    /// What `access` touches, where its dynamic part changes along the dimensions `scattered`.
    fn of(access: &Access, buffer: &Buffer, extents: &[usize], scattered: &BTreeSet<usize>) -> Reach {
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
            Some(_) => Reach::within(bytes, 0, bytes_of(buffer).into()),
            None => Reach::within(bytes, start, end),
        }
    }
}

pub(crate) fn bytes_of(buffer: &Buffer) -> u64 {
    (buffer.len as u64).saturating_mul(buffer.dtype.size() as u64)
}

/// Every walk that the kernels of `compiled` make.
pub(crate) fn scheduled_walks(compiled: &Compiled) -> Vec<Walk> {
    let schedules: Vec<_> = super::schedules(compiled).collect();
    walks(&compiled.plan, |stage| schedules[stage].home == super::Home::Row)
}

/// Every walk of `plan`, by stage. `on_chip` says whether a stage keeps its row from one sweep to the next.
pub(crate) fn walks(plan: &Plan, on_chip: impl Fn(usize) -> bool) -> Vec<Walk> {
    (0..plan.stages.len()).flat_map(|stage| stage_walks(plan, stage, on_chip(stage))).collect()
}

fn stage_walks(plan: &Plan, number: usize, on_chip: bool) -> Vec<Walk> {
    let stage = &plan.stages[number];
    let (varying, needed, passes) = (varying_dimensions(stage), sweeps_that_need(stage), stage.loop_counts());
    let mut shared: BTreeMap<_, Walk> = BTreeMap::new();
    let mut whole = Vec::new();
    for (id, step) in stage.steps.iter().enumerate() {
        let walk = |buffer, sweep, reach, wanted, at_most| Walk {
            buffer,
            writes: step.action.is_effect(),
            stage: number,
            sweep,
            reach,
            wanted,
            at_most,
        };
        if let Action::Across { buffers, .. } = &step.action {
            let bytes = |id: BufferId| bytes_of(&plan.buffers[id]);
            whole.extend(
                buffers.iter().map(|&id| walk(id, step.sweep, Reach::whole(bytes(id)), bytes(id), false)),
            );
        }
        let Some(own) = step.action.access() else { continue };
        // A loop's passes are one more dimension.
        let extents =
            [&stage.rows[..], if step.per_item { &stage.axis[..] } else { &[] }, passes[id].as_slice()]
                .concat();
        let access = &along_passes(stage, own);
        let dynamic = access.position.dynamic;
        let scattered = dynamic.map(|dynamic| varying[dynamic].clone()).unwrap_or_default();
        let reach = Reach::of(access, &plan.buffers[access.buffer], &extents, &scattered);
        let moves = |&(d, _): &(usize, _)| access.position.strides[d] != 0 || scattered.contains(&d);
        let elements = extents.iter().enumerate().filter(moves).map(|(_, &extent)| extent as u64);
        let wanted = elements.fold(plan.buffers[access.buffer].dtype.size() as u64, u64::saturating_mul);
        let at_most = dynamic.is_some() || matches!(step.action, Action::Store { mask: Some(_), .. });
        let sweeps = if on_chip || !step.per_item { &BTreeSet::from([0]) } else { &needed[id] };
        for &sweep in sweeps {
            let pace = dynamic.is_none().then_some(&own.position.strides);
            shared
                .entry((access.buffer, step.action.is_effect(), sweep, pace))
                .and_modify(|walk| {
                    (walk.reach, walk.wanted) = (walk.reach.union(reach), walk.wanted.saturating_add(wanted))
                })
                .or_insert(walk(access.buffer, sweep, reach, wanted, at_most));
        }
    }
    shared.into_values().chain(whole).collect()
}

/// `access`, with one more stride: from one pass of its loop to the next.
fn along_passes(stage: &Stage, access: &Access) -> Access {
    let mut access = access.clone();
    let stride = stage.pass_stride(&access.position);
    access.position.dynamic.take_if(|_| stride.is_some());
    access.position.strides.push(stride.unwrap_or(0));
    access
}

/// For each step, the dimensions of the stage along which its value changes.
fn varying_dimensions(stage: &Stage) -> Vec<BTreeSet<usize>> {
    let along_row = stage.rows.len()..stage.rows.len() + stage.axis.len();
    let mut varying: Vec<BTreeSet<usize>> = Vec::with_capacity(stage.steps.len());
    for step in &stage.steps {
        let strides = step.action.position().map_or(&[][..], |position| &position.strides);
        let mut dimensions: BTreeSet<_> = (0..strides.len()).filter(|&d| strides[d] != 0).collect();
        dimensions.extend(step.action.operands().into_iter().flat_map(|operand| &varying[operand]));
        match step.action {
            Action::Fold(..) => dimensions.retain(|dimension| !along_row.contains(dimension)),
            Action::Scan { .. } => dimensions.extend(along_row.clone()),
            Action::Counter { .. } => _ = dimensions.insert(along_row.end),
            Action::Loop { .. } => _ = dimensions.remove(&along_row.end),
            _ => {}
        }
        varying.push(dimensions);
    }
    varying
}

/// For each per-item step, the sweeps that use its value.
fn sweeps_that_need(stage: &Stage) -> Vec<BTreeSet<usize>> {
    let mut needed = vec![BTreeSet::new(); stage.steps.len()];
    for (id, step) in stage.steps.iter().enumerate().rev().filter(|(_, step)| step.per_item) {
        if step.action.is_effect() || matches!(step.action, Action::Fold(..)) {
            needed[id].insert(step.sweep);
        }
        let sweeps = needed[id].clone();
        step.action.operands().into_iter().for_each(|operand| needed[operand].extend(&sweeps));
    }
    needed
}
