//! What a plan's walks through memory mean to its author: passes over each input, and what costs speed.

use std::collections::{BTreeMap, BTreeSet};

use gpu_fuse_core::plan::{Access, Action, BufferId, Role, Stage};

use super::time::{self, Estimate, StageTime};
use super::traffic::{self, Reach, Traffic, Walk};
use super::{Bytes, InputUse, schedules};
use crate::{ArraySpec, Compiled, Graph, InputSpec};

/// A buffer that accounts for less than this fraction of the traffic is not worth a remark.
const NOTABLE: u64 = 20;
/// A kernel is slow if it is expected to take this many times as long as its inputs and outputs need.
const SLOW: f64 = 2.0;
/// A cause is named if it takes this share of the time that is lost.
const MAIN_CAUSE: f64 = 0.25;
/// A walk with less than this fraction of an input, such as that of a border, is no pass over it.
const PART_OF_A_PASS: u64 = 8;

pub(super) struct Survey<'a> {
    graph: &'a Graph,
    compiled: &'a Compiled,
    walks: Vec<Walk>,
    pub needed: Traffic,
    pub estimate: Estimate,
}

impl<'a> Survey<'a> {
    pub fn new(graph: &'a Graph, compiled: &'a Compiled) -> Survey<'a> {
        let walks = traffic::scheduled_walks(compiled);
        let (needed, estimate) = (Traffic::needed(&compiled.plan, &walks), Estimate::of(compiled, &walks));
        Survey { graph, compiled, walks, needed, estimate }
    }

    /// The name of the input that `buffer` is, if it is one.
    fn input_name(&self, buffer: BufferId) -> Option<&'a String> {
        let Role::Input(input) = self.compiled.plan.buffers[buffer].role else { return None };
        Some(&self.graph.inputs()[input])
    }

    pub fn input_uses(&self, inputs: &[InputSpec]) -> Vec<InputUse> {
        let named = self.graph.inputs().iter().zip(inputs);
        named.filter_map(|(name, input)| Some(self.input_use(name, input.array()?))).collect()
    }

    fn input_use(&self, name: &String, spec: &ArraySpec) -> InputUse {
        let is_read = |walk: &&Walk| !walk.writes && self.input_name(walk.buffer) == Some(name);
        let reads: Vec<_> = self.walks.iter().filter(is_read).collect();
        let bytes_read = Traffic::of(reads.iter().copied()).read;
        let used = reads.iter().map(|walk| walk.reach).reduce(Reach::union).map_or(1, |used| used.bytes);
        let walked: f64 = reads.iter().map(|walk| walk.reach.bytes as f64 * walk.fetches as f64).sum();
        let passes = (walked / used as f64).round() as usize;
        let large: Vec<_> =
            reads.iter().filter(|walk| passes > 1 && walk.reach.bytes >= used / PART_OF_A_PASS).collect();
        let mut reasons: Vec<_> = large.windows(2).map(|pair| self.why_again(pair[0], pair[1])).collect();
        for Walk { stage, fetches, .. } in large.iter().filter(|walk| walk.fetches > 1) {
            reasons.push(format!(
                "stage {} broadcasts it, and the cache loses it between uses, so it is read {fetches} times",
                stage + 1
            ));
        }
        reasons.dedup();
        InputUse { name: name.clone(), spec: spec.clone(), passes, bytes_read, reasons }
    }

    fn why_again(&self, earlier: &Walk, later: &Walk) -> String {
        let (stage, sweep) = (later.stage + 1, later.sweep + 1);
        let stages = &self.compiled.plan.stages;
        if earlier.stage == later.stage {
            return match earlier.sweep == later.sweep {
                true => format!("stage {stage} reads it in more than one order"),
                false => {
                    format!("a row is not kept on chip, so sweep {sweep} of stage {stage} reads it again")
                }
            };
        }
        let own = || stages[later.stage].steps.iter().filter(|step| !step.action.is_effect());
        let loaded: BTreeSet<_> = own().flat_map(|step| step.action.buffers()).collect();
        let stores = || {
            stages[..later.stage].iter().flat_map(|stage| &stage.steps).filter(|step| step.action.is_effect())
        };
        let stored: BTreeSet<_> = stores()
            .filter(|step| step.action.buffers().iter().any(|buffer| loaded.contains(buffer)))
            .map(|step| step.origin)
            .collect();
        let awaited: Vec<_> = stored.into_iter().map(|origin| self.graph.describe(origin)).collect();
        match awaited.is_empty() {
            true if !stages[later.stage].needs.is_empty() => {
                format!("stage {stage} reads it again, after an earlier stage")
            }
            true => format!("stage {stage} reads it again, since its shape does not line up with the others"),
            false => format!("stage {stage} reads it again, after waiting for {}", awaited.join(" and ")),
        }
    }

    /// Why the kernel is expected to be slow, if it is. The cause that costs most comes first.
    fn causes(&self) -> Vec<String> {
        let (estimate, least) = (&self.estimate, time::least_us(self.needed));
        if estimate.total_us() <= SLOW * least {
            return Vec::new();
        }
        // What a limit costs in all stages, and the stage in which it costs most.
        let cost = |lost: fn(&StageTime) -> f64| {
            let each = || estimate.stages.iter().map(lost).map(|lost| lost.max(0.0));
            let worst = each().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(stage, _)| stage);
            (each().sum::<f64>(), worst)
        };
        let moved = Traffic::of(&self.walks);
        let (arithmetic, busiest) = cost(|time| time.arithmetic - time.memory.max(time.scattering));
        let (scattering, most_scattered) = cost(|time| time.scattering - time.memory);
        let (idling, idlest) = cost(|time| time.idling);
        let threads = schedules(self.compiled).nth(idlest).map_or(0, |own| own.blocks() * own.threads);
        let mut causes = [
            (time::least_us(moved) - least, self.extra_bytes(moved)),
            (
                arithmetic,
                format!(
                    "stage {} is bound by arithmetic: about {} instructions for each item",
                    busiest + 1,
                    estimate.stages[busiest].instructions
                ),
            ),
            (
                scattering,
                format!(
                    "stage {} is bound by its gathers or additions, if their indices are scattered",
                    most_scattered + 1
                ),
            ),
            (idling, format!("stage {} has only {threads} threads, too few to fill a large GPU", idlest + 1)),
            (
                estimate.waiting,
                match estimate.chain {
                    1 => "the blocks that share a row wait for each other".into(),
                    chain => format!("{chain} stages run one after another, and each waits for the last"),
                },
            ),
        ];
        causes.sort_by(|a, b| b.0.total_cmp(&a.0));
        let notable = (MAIN_CAUSE * (estimate.total_us() - least)).min(causes[0].0);
        causes.into_iter().filter(|cause| cause.0 >= notable).map(|cause| cause.1).collect()
    }

    /// Names the array that adds most to the traffic.
    fn extra_bytes(&self, moved: Traffic) -> String {
        let mut extra = BTreeMap::<_, Vec<Walk>>::new();
        for walk in &self.walks {
            let name = self.input_name(walk.buffer);
            extra.entry(name).or_default().push(walk.clone());
        }
        let excess = |walks: &[Walk]| {
            Traffic::of(walks).total().saturating_sub(Traffic::needed(&self.compiled.plan, walks).total())
        };
        let culprit = match extra.iter().max_by_key(|(_, walks)| excess(walks)) {
            Some((Some(name), walks)) if walks.iter().any(|walk| walk.gathered_sectors > 0) => {
                format!("`{name}` is too large for the cache, if its indices are scattered")
            }
            Some((Some(name), _)) => format!("`{name}` is read more than once"),
            _ => "results go through scratch memory".into(),
        };
        format!(
            "memory moves {} where {} is needed: {culprit}",
            Bytes(moved.total()),
            Bytes(self.needed.total())
        )
    }

    pub fn slowdowns(&self) -> Vec<String> {
        let least = Traffic::of(&self.walks).total() / NOTABLE;
        let mut found = self.causes();
        for walk in self.walks.iter().filter(|walk| walk.reach.bytes >= least) {
            let Some(name) = self.input_name(walk.buffer) else { continue };
            let stage = &self.compiled.plan.stages[walk.stage];
            if walk.reach.bytes > walk.wanted.saturating_add(walk.wanted / 3) {
                let (moved, wanted) = (Bytes(walk.reach.bytes), Bytes(walk.wanted));
                let cause =
                    if walk.at_most { "is gathered piecemeal" } else { "has a stride that leaves gaps" };
                found.push(format!("`{name}` {cause}: memory moves {moved} to deliver {wanted}"));
                continue;
            }
            let own = item_accesses(stage).filter(|access| access.buffer == walk.buffer);
            found.extend(
                own.filter_map(|access| self.awkwardness(stage, access))
                    .take(1)
                    .map(|it| format!("`{name}` {it}")),
            );
        }
        for schedule in schedules(self.compiled) {
            let number = schedule.stage + 1;
            if schedule.positions == crate::DType::I64 {
                found.push(format!("stage {number} is so large that it needs 64-bit positions"));
            }
        }
        let mut seen = BTreeSet::new();
        found.retain(|sentence| seen.insert(sentence.clone()));
        found
    }

    /// What keeps `access` from moving in whole, aligned 16-byte pieces.
    fn awkwardness(&self, stage: &Stage, access: &Access) -> Option<String> {
        const WIDE: i64 = ArraySpec::ALIGNMENT as i64;
        let dense = dense_dimension(access).filter(|_| access.position.dynamic.is_none())?;
        let last = access.position.strides.len() - 1;
        if dense != last && item_accesses(stage).any(|other| dense_dimension(other) == Some(last)) {
            return Some("is transposed against other arrays, so it moves in tiles".into());
        }
        let buffer = &self.compiled.plan.buffers[access.buffer];
        let size = buffer.dtype.size() as i64;
        let strides = &access.position.strides;
        let past = (buffer.misalignment as i64 + access.position.offset * size).rem_euclid(WIDE);
        // The points of a stencil cannot all be aligned, and share their lines.
        let alone = item_accesses(stage).all(|other| other.buffer != access.buffer || other == access);
        if past != 0 && strides[dense] == 1 && alone {
            return Some(format!("is misaligned: it is used from {past} bytes past a multiple of {WIDE}"));
        }
        let apart = strides
            .iter()
            .map(|stride| stride.abs() * size)
            .filter(|&step| step > WIDE && step % WIDE != 0)
            .min()?;
        Some(format!("has misaligned rows: they are {apart} bytes apart, which is no multiple of {WIDE}"))
    }
}

fn item_accesses(stage: &Stage) -> impl Iterator<Item = &Access> {
    let moves = stage.steps.iter().filter(|step| step.per_item && !matches!(step.action, Action::Add { .. }));
    moves.filter_map(|step| step.action.access())
}

/// The dimension along which neighbouring points touch neighbouring elements, unless the access is broadcast.
fn dense_dimension(access: &Access) -> Option<usize> {
    let strides = &access.position.strides;
    strides.iter().rposition(|stride| stride.abs() == 1).filter(|_| !strides.contains(&0))
}
