//! What a plan's walks through memory mean to its author: passes over each input, and what costs speed.

use std::collections::BTreeSet;

use gpu_fuse_core::plan::{Access, Action, BufferId, Role, Stage};

use super::traffic::{self, Reach, Traffic, Walk};
use super::{Bytes, InputUse, schedules};
use crate::{ArraySpec, Compiled, Graph, InputSpec};

/// A buffer that accounts for less than this fraction of the traffic is not worth a remark.
const NOTABLE: u64 = 20;
/// A stage with fewer blocks than this and more points than that leaves much of a large GPU idle for long.
const FEW_BLOCKS: usize = 64;
const MANY_POINTS: usize = 1 << 22;

pub(super) struct Survey<'a> {
    graph: &'a Graph,
    compiled: &'a Compiled,
    walks: Vec<Walk>,
}

impl<'a> Survey<'a> {
    pub fn new(graph: &'a Graph, compiled: &'a Compiled) -> Survey<'a> {
        Survey { graph, compiled, walks: traffic::scheduled_walks(compiled) }
    }

    /// The name of the input that `buffer` is, if it is one.
    fn input_name(&self, buffer: BufferId) -> Option<&'a String> {
        let Role::Input(input) = self.compiled.plan.buffers[buffer].role else { return None };
        Some(&self.graph.inputs()[input])
    }

    pub fn input_uses(&self, inputs: &[InputSpec]) -> Vec<InputUse> {
        let arrays = self.graph.inputs().iter().zip(inputs).filter_map(|(name, input)| match input {
            InputSpec::Array(spec) => Some(self.input_use(name, spec)),
            InputSpec::Scalar(_) => None,
        });
        arrays.collect()
    }

    fn input_use(&self, name: &String, spec: &ArraySpec) -> InputUse {
        let is_read = |walk: &&Walk| !walk.writes && self.input_name(walk.buffer) == Some(name);
        let reads: Vec<_> = self.walks.iter().filter(is_read).collect();
        let bytes_read = Traffic::of(reads.iter().copied()).read;
        let used = reads.iter().map(|walk| walk.reach).reduce(Reach::union);
        let passes = used.map_or(0, |used| (bytes_read as f64 / used.bytes as f64).round() as usize);
        let again = reads.windows(2).filter(|_| passes > 1);
        let mut reasons: Vec<_> = again.map(|pair| self.why_again(pair[0], pair[1])).collect();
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
        let steps = stages[later.stage].needs.iter().flat_map(|&needed| &stages[needed].steps);
        let stored: BTreeSet<_> =
            steps.filter(|step| step.action.is_effect()).map(|step| step.origin).collect();
        let awaited: Vec<_> = stored.into_iter().map(|origin| self.graph.describe(origin)).collect();
        match awaited.is_empty() {
            true => format!("stage {stage} reads it again, since its shape does not line up with the others"),
            false => format!("stage {stage} reads it again, after waiting for {}", awaited.join(" and ")),
        }
    }

    pub fn slowdowns(&self) -> Vec<String> {
        let least = Traffic::of(&self.walks).total() / NOTABLE;
        let mut found = Vec::new();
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
        for (schedule, stage) in schedules(self.compiled).zip(&self.compiled.plan.stages) {
            let (number, blocks) = (schedule.stage + 1, schedule.blocks());
            if blocks < FEW_BLOCKS && stage.row_count().saturating_mul(stage.row_len()) > MANY_POINTS {
                found.push(format!("stage {number} has only {blocks} blocks, too few to fill a large GPU"));
            }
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
        if past != 0 && strides[dense] == 1 {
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
